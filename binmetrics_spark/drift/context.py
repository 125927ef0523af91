"""What the driver tells every task of a monitor run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from binmetrics_spark.counts.arrays import Bools
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.restating import Gaps
from binmetrics_spark.drift.clock import LabelClock
from binmetrics_spark.drift.episodes import Detector, DetectorKey, Episode, Followed, Search, T
from binmetrics_spark.drift.panel import Panel
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.drift.trace import Trace
from binmetrics_spark.heads import Heads
from binmetrics_spark.plan import Measuring, Monitoring
from binmetrics_spark.tables.schemas import OF_THE_DATA

Episodes = Mapping[DetectorKey, Sequence[Episode]]

# `false_discovery_rate` is the level of one test, and nine signals with several each can open an incident.
# The positive rate gets the largest part.
_STRICTER_FOR_THE_RATE, _STRICTER = 10, 30


@dataclass(frozen=True)
class Context:
    timelines: Mapping[str, Timeline]
    monitoring: Monitoring
    heads: Heads
    measuring: Measuring
    is_binary: bool
    segments: int  # of all of a head's models together
    label_clock: LabelClock | None
    gaps: Gaps
    features: Sequence[str]
    has_classes_from_pairs: bool = False  # see `class_heads`
    known: Episodes = field(default_factory=dict)
    accepted: Episodes = field(default_factory=dict)
    followed: Mapping[DetectorKey, Sequence[Followed]] = field(default_factory=dict)  # in reused blocks
    trace: Trace = field(default_factory=Trace)  # each task has its own

    @property
    def projected_grain(self) -> str | None:
        return self.label_clock.grain if self.label_clock else None

    def is_uncounted(self, keys: Sequence[Group]) -> Bools:
        """Series x periods, where history was counted without the series' model or slicing."""
        timeline = self.timelines[keys[0].grain]
        uncounted = np.zeros((len(keys), len(timeline)), bool)
        for series, key in enumerate(keys):
            if gaps := self.gaps.periods_of(key.model, key.segment):
                uncounted[series] = [(key.grain, period) in gaps for period in timeline.periods]
        return uncounted

    def level(self, key: Group, signal: str) -> float:
        """That opens an episode, by Bonferroni's rule, which needs no other segment's result."""
        tests = _STRICTER_FOR_THE_RATE if signal == "positive_rate" else _STRICTER
        tests *= (1 if key.segment == ALL else self.segments) * (24 if key.grain == "hour" else 1)
        tests *= self.heads.bonferroni_factor(key.model)
        return self.monitoring.false_discovery_rate / tests

    def follow(self, keys: Sequence[Group], panel: Panel, detector: Detector[T]) -> tuple[T, list[Episode]]:
        levels = np.array([self.level(key, detector.signal) for key in keys])
        known, accepted = (
            self.by_series(episodes, keys, detector.signal) for episodes in (self.known, self.accepted)
        )
        # The values of `model_column` share the search of their rows, whichever of them comes first.
        name_of = self.heads.column_of if detector.signal == "rows" else str
        names = [(name_of(key.model), key.segment, key.grain, detector.signal) for key in keys]
        earlier = {series: self.followed[name] for series, name in enumerate(names) if name in self.followed}
        search = Search(detector, panel, keys, self.monitoring, levels, known, accepted)
        test, found = search.run(earlier)
        self.trace.followed |= {names[series]: of_series for series, of_series in found.items()}
        self.trace.add_roles(names, panel, search.roles(found))
        return test, [each.episode for of_series in found.values() for each in of_series]

    def by_series(
        self, episodes: Episodes, keys: Sequence[Group], signal: str
    ) -> dict[int, Sequence[Episode]]:
        wanted = (detector_key(key, signal, self.heads) for key in keys) if episodes else ()
        return {series: episodes[key] for series, key in enumerate(wanted) if key in episodes}


def detector_key(series: Group | Episode, signal: str, heads: Heads) -> DetectorKey:
    """With the head in place of the model where all of its models share the signal."""
    is_shared = signal == "rows" or (signal in OF_THE_DATA and not heads.is_long)
    return heads.named(series.model).head if is_shared else series.model, series.segment, series.grain, signal


def alerting_column(signal: str, model: str, heads: Heads) -> str:
    """Of the columns that share a signal of the data, the one that raises its alerts."""
    return heads.first_of_rows(model) if signal in ("rows", "label_coverage") else heads.first_of_head(model)


def scope_of(model: str, heads: Heads) -> str:
    """An incident keeps to one head, except among classes that exclude each other, which move together."""
    return "" if heads.has_exclusive_classes else heads.named(model).head


def by_detector(episodes: Iterable[Episode], heads: Heads) -> Episodes:
    found = defaultdict(list)
    for episode in episodes:
        found[detector_key(episode, episode.signal, heads)].append(episode)
    return dict(found)
