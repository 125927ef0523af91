"""Why the positive rate moved in a period, and what to do about an incident."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.wording import Cause, when
from binmetrics_spark.report import wording
from binmetrics_spark.report.view import Place, Row, View

# Of pairs of a model and a period, at each grain. Each takes a row of `drift_causes` for every segment.
_FEWEST, _MOST, _MOST_ROWS = 4, 100, 60_000
ADVICE = {
    Cause.TRAFFIC: "Review the threshold, and accept the incident if this traffic is here to stay.",
    Cause.MODEL: "Look at the model's version and its features. Run diagnose to see where it is wrong.",
    Cause.DATA: "Look at the jobs that write the predictions and the labels.",
    Cause.UNKNOWN: "Do not assume that the model is sound. Look at what changed when it began.",
}


class Explanation(NamedTuple):
    """Of one model's period, by one slicing."""

    total: Row
    segments: dict[str, Row]  # by rank

    @property
    def message(self) -> str:
        return wording.readable(self.total["message"] or "", *list(self.segments)[:1])

    @property
    def strength(self) -> float:
        """A change of mix, or of one segment, looks like an even change of rates in every other slicing."""
        leader = next(iter(self.segments.values()), None)
        if not leader or leader["contribution"] is None:
            return 0.0
        even = (leader["share"] + leader["expected_share"]) / 2 * self.total["contribution"]
        return float(max(abs(self.total["mix_effect"]), abs(leader["contribution"] - even)))

    def part_of(self, segment: str) -> str:
        row = self.segments[segment]
        own, overall = (wording.difference("positive_rate", of["contribution"]) for of in (row, self.total))
        is_mix = abs(row["mix_effect"] or 0) > abs(row["rate_effect"] or 0)
        rate, share = (
            f"stayed at {now}" if now == before else f"went from {before} to {now}"
            for before, now in changes(row)
        )
        return (
            f"{wording.segment_title(segment)} moved the overall positive rate by {own} "
            f"{when(row['grain'], row['period'], row['period'])} (all segments together: {overall}), "
            f"mostly through its {'share of the rows' if is_mix else 'own rate'}. "
            f"Its rate {rate}, and its share {share}."
        )


class Explanations:
    """Those of one grain. `first` are the periods that most deserve one; the newest follow."""

    def __init__(
        self, view: View, grain: str, periods: Sequence[str], first: Sequence[str], segments: int
    ) -> None:
        self.totals = view.rows("drift_causes", segment=ALL, grain=grain, period=periods)
        rank = {period: at for at, period in enumerate(dict.fromkeys([*first, *reversed(periods)]))}
        pairs = sorted(
            {(row["model"], row["period"]) for row in self.totals}, key=lambda of: (rank[of[1]], of)
        )
        wanted = set(pairs[: min(max(_MOST_ROWS // (segments + 1), _FEWEST), _MOST)])
        models, chosen = ({pair[at] for pair in wanted} for at in (0, 1))
        parts: dict[tuple[str, ...], dict[str, Row]] = defaultdict(dict)
        rows = view.rows("drift_causes", grain=grain, model=models, period=chosen)
        for row in sorted(rows, key=lambda row: (row["rank"] is None, row["rank"] or 0)):
            if row["segment"] != ALL:
                parts[row["model"], row["period"], row["slicing"]][row["segment"]] = row
        self._found: dict[tuple[str, str], list[Explanation]] = defaultdict(list)
        for row in self.totals:
            if (pair := (row["model"], row["period"])) in wanted:
                self._found[pair].append(Explanation(row, parts[*pair, row["slicing"]]))
        for found in self._found.values():
            found.sort(key=lambda of: (-of.strength, of.total["slicing"]))

    def of(self, model: str, period: str) -> list[Explanation]:
        """One for each slicing, the one that explains most first."""
        return self._found.get((model, period), [])

    def sentence(self, model: str, segment: str, period: str) -> str:
        """Empty for a period that has no explanation."""
        found = self.of(model, period)
        if segment == ALL:
            return found[0].message if found else ""
        return next((of.part_of(segment) for of in found if segment in of.segments), "")


def traced(alert: Place | None, by_grain: Mapping[str, Explanations]) -> str:
    """A sentence, or nothing. Only the positive rate can be traced, and only where it is more than noise."""
    explanations = by_grain.get(alert.grain) if alert and alert.signal == "positive_rate" else None
    return explanations.sentence(alert.model, alert.segment, alert.period) if alert and explanations else ""


def changes(row: Row) -> list[list[str]]:
    """Of a segment's positive rate and of its share of the rows: what was expected, and what came."""
    pairs = (("expected_rate", "positive_rate"), ("expected_share", "share"))
    return [[wording.metric_value("rate", row[name]) for name in pair] for pair in pairs]
