"""An incident: which of its episodes leads it, and which others that one explains."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from binmetrics_spark.counts.groups import ALL, segment_values
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.wording import Cause, Reason, ranking_sentence
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.tables.schemas import OF_THE_DATA

# Causes before their effects. A period without rows comes before them all.
SIGNALS = (
    "label_coverage",
    "positive_rate",
    "roc_auc",
    "score_psi",
    "recall",
    "predicted_positive_rate",
    "precision",
    "calibration_ratio",
    "rows",
)
# These move with the positive rate, and the same way, although the model is as good as it was.
_FOLLOW_THE_RATE = ("predicted_positive_rate", "precision", "calibration_ratio")
# An effect may be this many times its cause. The root of PSI is a few times the change of the rate.
_MOST_OF_ITS_CAUSE, _SHIFT_PER_RATE = 1.5, 4
# A segment is named if it has this part of the total's change, and has changed this many times more.
_MOST_OF_THE_TOTAL, _STANDS_OUT = 0.6, 1.1


@dataclass
class Incident:
    episodes: list[Episode]
    id: str = ""
    is_accepted: bool = False
    is_gone: bool = False  # the counts no longer show it, and its episodes are those of an earlier run
    alerts: int = 0
    is_open: bool = False
    worse_since: str | None = None
    kinds: set[tuple[str, bool]] = field(default_factory=set)  # (signal, is_rise)

    def __post_init__(self) -> None:
        self.kinds |= {(episode.signal, episode.is_rise) for episode in self.episodes}

    def add(self, episodes: Sequence[Episode]) -> None:
        self.episodes += episodes
        self.kinds |= {(episode.signal, episode.is_rise) for episode in episodes}
        vars(self).pop("lead", None)

    @cached_property
    def lead(self) -> Episode:
        """Of the first signal: the segment that is behind the total's change, or else the total."""
        first = min(self.episodes, key=precedence)
        alike = [episode for episode in self.episodes if kind_of(episode) == kind_of(first)]
        if first.segment != ALL:
            return first
        parts = [episode for episode in alike if episode.segment != ALL]
        # One segment's scores can sink below the others', and so lower the total's AUC and not its own.
        rest = [episode for episode in self.episodes if episode.signal != first.signal]
        if first.signal == "roc_auc" and rest and not parts and (other := Incident(rest).lead).segment != ALL:
            return other
        largest = defaultdict[tuple[str, ...], float](float)
        for episode in parts:
            largest[_slicing(episode)] = max(largest[_slicing(episode)], abs(episode.change))
        peers = Counter(_slicing(e) for e in parts if abs(e.change) >= largest[_slicing(e)] / 2)
        behind = [
            episode
            for episode in parts
            if abs(episode.excess) >= _MOST_OF_THE_TOTAL * abs(first.excess)
            and abs(episode.change) >= _STANDS_OUT * abs(first.change)
            and (peers[_slicing(episode)], largest[_slicing(episode)]) == (1, abs(episode.change))
        ]
        return max(behind, key=lambda episode: (abs(episode.change), episode.segment), default=first)


def precedence(episode: Episode) -> tuple[int, int, bool, bool, float, tuple[str, ...]]:
    signal = -1 if episode.has_no_rows else SIGNALS.index(episode.signal)
    grain = {"day": 0, "hour": 1}.get(episode.grain, 2)
    return signal, grain, episode.is_mixed, episode.segment != ALL, -round(episode.strength, 6), episode[:5]


def mixtures(total: Episode, alike: Sequence[Episode]) -> list[Episode]:
    """Those that only add up changes which began in different periods, each in a segment of its own.

    `alike` began with the total, and are of its kind. A change everywhere may reach some segments a day later
    too, but then they do not all stand out from the total.
    """
    by_slicing = defaultdict(list)
    for episode in alike:
        by_slicing[_slicing(episode)].append(episode)
    for slicing, parts in sorted(by_slicing.items(), key=lambda pair: -max(abs(e.change) for e in pair[1])):
        starts = {part.first for part in parts if part.is_sudden}
        stand_out = [abs(part.change) - 2 * part.noise >= _STANDS_OUT * abs(total.change) for part in parts]
        is_most = abs(sum(part.excess for part in parts)) >= _MOST_OF_THE_TOTAL * abs(total.excess)
        if len(starts) > 1 and is_most and (all(stand_out) or len(parts) == 2):
            return [episode for episode in alike if _slicing(episode) != slicing]
    return []


def kind_of(episode: Episode) -> tuple[str, str, str, bool]:
    return "" if episode.signal == "rows" else episode.model, episode.grain, episode.signal, episode.is_rise


def _slicing(episode: Episode) -> tuple[str, ...]:
    return tuple(segment_values(episode.segment))


def share_rows(one: str, other: str) -> bool:
    """Whether two segments can."""
    values = segment_values(one)
    return all(values.get(column, value) == value for column, value in segment_values(other).items())


def explains(cause: Episode, effect: Episode) -> bool:
    if cause.head != effect.head and ALL_CLASSES not in (cause.head, effect.head):
        return _crowds_out(cause, effect)
    is_other_model = cause.model != effect.model and cause.signal not in OF_THE_DATA
    if is_other_model or not share_rows(cause.segment, effect.segment):
        return False
    if cause.note == Reason.STALLED.name:
        return effect.signal in ("positive_rate", "precision", "calibration_ratio") and not effect.is_rise
    # How far two slicings overlap is unknown, but the cause was there the day before too.
    if effect.is_sudden and len({cause.segment, effect.segment} - {ALL}) > 1:
        return False
    is_within = abs(effect.change) - 2 * effect.noise <= _MOST_OF_ITS_CAUSE * abs(cause.change)
    if effect.signal == cause.signal:
        most = _MOST_OF_ITS_CAUSE**2 * abs(cause.excess)
        is_within &= effect.grain != cause.grain or abs(effect.excess) <= most
        return is_within and effect.is_rise == cause.is_rise
    if cause.signal != "positive_rate":
        return (
            is_within and cause.signal not in OF_THE_DATA and effect.signal not in (*OF_THE_DATA, "roc_auc")
        )
    if effect.signal == "score_psi":
        change = (cause.value or 0.0) - (cause.expected or 0.0)
        return (effect.value or 0.0) <= (_SHIFT_PER_RATE * change) ** 2
    return is_within and effect.signal in _FOLLOW_THE_RATE and effect.is_rise == cause.is_rise


def _crowds_out(cause: Episode, effect: Episode) -> bool:
    """Whether one class's rate explains a change in another class. What one gains, the others lose."""
    if cause.signal != "positive_rate" or not share_rows(cause.segment, effect.segment):
        return False
    if effect.signal not in ("positive_rate", *_FOLLOW_THE_RATE):
        return explains(cause, effect._replace(head=cause.head))
    if effect.signal != "positive_rate":  # a class that looks like it is flagged more often, too
        return abs(effect.change) - 2 * effect.noise <= _MOST_OF_ITS_CAUSE * abs(cause.change)
    left = max(1 - (cause.value or 0.0), 1e-9) / max(1 - (cause.expected or 0.0), 1e-9)
    fair_change = abs(math.log(left)) / max(1 - (effect.expected or 0.0), 1e-9)
    is_within = abs(effect.change) - 2 * effect.noise <= _MOST_OF_ITS_CAUSE * fair_change
    return is_within and effect.is_rise != cause.is_rise


def cause_of(incident: Incident, heads: Heads, has_broken_feature: bool) -> tuple[Cause, str]:
    """By its own segment and periods, with the reason as a clause."""
    lead, episodes = incident.lead, incident.episodes
    falls = {e.signal for e in episodes if not e.is_rise and (e.model, e.segment) == lead[:2]}
    if falls & {"rows", "label_coverage"}:
        return Cause.DATA, f"{'rows' if 'rows' in falls else 'labels'} are missing"
    if has_broken_feature:
        return Cause.DATA, "a feature is broken"
    if lead.has_held is False:
        return Cause.MODEL, ranking_sentence(lead._asdict())
    if "roc_auc" in falls:
        return Cause.MODEL, "the model ranks worse than before"
    if (lead.signal, lead.segment) == ("rows", ALL):
        return Cause.UNKNOWN, "more traffic looks the same as rows that were written twice"
    if not (heads.has_labels and heads.models):
        lacking = "scores" if heads.has_labels else "labels"
        return Cause.UNKNOWN, f"it takes {lacking} to tell a change in the traffic from one in the model"
    has_moved = lead.has_rate_moved or any(
        e.signal == "positive_rate"
        or (e.signal == "rows" and share_rows(e.segment, lead.segment) and e.segment != ALL)
        for e in episodes
    )
    if has_moved and lead.has_held:
        return Cause.TRAFFIC, ranking_sentence(lead._asdict())
    if not has_moved and lead.has_rate_moved is False:
        return Cause.MODEL, "the share of positives did not change"
    awaited = "the model ranks as well as before" if has_moved else "the share of positives changed too"
    return Cause.UNKNOWN, f"there are not enough labels to tell whether {awaited}"
