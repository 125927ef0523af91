"""The split of each change in the overall positive rate into segment mix and rates within segments."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from binmetrics_spark.report import wording
from binmetrics_spark.report.charts.encoding import Json, rounded
from binmetrics_spark.report.explanations import Explanation, Explanations, changes
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import Row

_MOST_SLICINGS = 8
_MOST_CONTRIBUTORS = 5
_EFFECTS = ("mix_effect", "rate_effect")


def cause_charts(explanations: Explanations, models: Sequence[str], periods: Sequence[str]) -> list[Json]:
    """For each model: each slicing's effects in all periods, and the explanations by their period's slot."""
    totals: dict[str, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in explanations.totals:
        totals[row["model"]][row["slicing"]][row["period"]] = row
    charts = []
    for model in models:
        explained = {
            slot: [_explanation(of) for of in found[:_MOST_SLICINGS]]
            for slot, period in enumerate(periods)
            if (found := explanations.of(model, period))
        }
        effects = {visible(slicing): _effects(rows, periods) for slicing, rows in totals[model].items()}
        charts.append({"effects": effects, "explained": explained})
    return charts


def segment_causes(
    explanations: Explanations, segment: str, model: str, periods: Sequence[str], series: Json
) -> dict[int, str]:
    """A segment's own part, in the periods in which it has an alert and in the newest that is explained."""
    explained = [slot for slot, period in enumerate(periods) if explanations.of(model, period)]
    slots = {slot for of_name in series.values() for slot, _ in of_name.get("alerts", ())} | {*explained[-1:]}
    return {
        slot: text for slot in sorted(slots) if (text := explanations.sentence(model, segment, periods[slot]))
    }


def _effects(totals: dict[str, Row], periods: Sequence[str]) -> Json:
    return {
        effect: rounded([totals.get(period, {}).get(effect, math.nan) for period in periods], 4)
        for effect in _EFFECTS
    }


def _explanation(explanation: Explanation) -> Json:
    return {
        "slicing": visible(explanation.total["slicing"]),
        "message": explanation.message,
        "contributors": list(map(_contributor, islice(explanation.segments.values(), _MOST_CONTRIBUTORS))),
    }


def _contributor(row: Row) -> list[str]:
    return [
        wording.segment_title(row["segment"]),
        wording.difference("positive_rate", row["contribution"]),
        *map(" \u2192 ".join, changes(row)),
    ]
