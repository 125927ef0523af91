"""The stretches whose rows a monitor takes over from the run before: each grain's first, up to a change."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.stretches import Period
from binmetrics_spark.drift.episodes import ChartKey, Episode, Followed
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.drift.trace import StretchKey, Trace
from binmetrics_spark.drift.watch import Watch
from binmetrics_spark.pipeline.fingerprints import Fingerprints, digest
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.store.stretch_index import (
    ResultFile,
    Stretch,
    StretchIndex,
    files_by_stretch,
    is_intact,
)


class _Kept(NamedTuple):
    files: list[ResultFile]
    outcome: str  # of all that later periods decide
    needed_until: int
    followed: list[tuple[ChartKey, Followed]]  # the episodes that were detected in it

    @classmethod
    def of(cls, stored: Stretch) -> Self:
        outcome, until, found = json.loads(stored.trace)
        followed = [(tuple(chart), Followed(Episode(*episode), *rest)) for chart, (episode, *rest) in found]
        return cls(stored.files, outcome, until, followed)


def stretches_of_rows(watch: Watch) -> dict[Period, str]:
    return {
        (grain, period): _name(grain, position // timeline.stretch_length)
        for grain, timeline in watch.timelines.items()
        for position, period in enumerate(timeline.periods)
    }


@dataclass(frozen=True)
class Settled:
    watch: Watch
    fingerprints: dict[str, list[str]]  # by grain; each takes in those before it
    kept: dict[str, list[_Kept]]
    without_histograms: set[str]

    @classmethod
    def of(cls, run: Transaction, watch: Watch, known: Fingerprints | None, index: StretchIndex) -> Self:
        of_counts = known.by_name(run.stretches, watch.settings.open_periods) if known else {}
        present = files_by_stretch(run.previous, run.job) if run.previous and index else {}
        fingerprints, kept = {}, {}
        for grain, timeline in watch.timelines.items() if known else ():
            fingerprints[grain] = list(_fingerprints(watch, timeline, of_counts))
            intact = []
            for number, key in enumerate(fingerprints[grain][: _first_open(timeline)]):
                if not is_intact(index.get(key), present.get(_name(grain, number), [])):
                    break
                intact.append(_Kept.of(index[key]))
            kept[grain] = _past_the_reference(intact, timeline)
        # The search for episodes looks back into the last settled stretch.
        unneeded = {
            _name(grain, number)
            for grain, its in kept.items()
            for number, stretch in enumerate(its)
            if stretch.needed_until < len(its)
        }
        return cls(watch, fingerprints, kept, unneeded)

    @property
    def for_tasks(self) -> Watch:
        followed = defaultdict(list)
        for chart, found in (pair for its in self.kept.values() for kept in its for pair in kept.followed):
            followed[chart].append(found)
        return replace(self.watch, settled=self.periods, followed=dict(followed))

    @property
    def periods(self) -> dict[str, int]:
        """How many are settled, by grain."""
        return {
            grain: len(its) * self.watch.timelines[grain].stretch_length for grain, its in self.kept.items()
        }

    @property
    def files(self) -> list[ResultFile]:
        return [file for its in self.kept.values() for kept in its for file in kept.files]

    def reopened(self, trace: Trace) -> Self | None:
        """What is left to take over, if the tests that gave this trace must be repeated."""
        if any(_name(*stretch) in self.without_histograms for stretch in +trace.needed_until):
            return replace(self, without_histograms=set())  # and no outcome of those tests counts
        outcomes, kept = self._outcomes(trace), {}
        for grain, its in self.kept.items():
            changed = (
                number for number, old in enumerate(its) if old.outcome != outcomes.get((grain, number))
            )
            kept[grain] = _past_the_reference(its[: next(changed, None)], self.watch.timelines[grain])
        return None if kept == self.kept else replace(self, kept=kept, without_histograms=set())

    def index(self, run: Transaction, trace: Trace) -> StretchIndex:
        """For the next run, once the tables are complete."""
        files = files_by_stretch(run.folders, run.job) if run.folders else {}
        until, followed = trace.needed_until.copy(), defaultdict(list)
        for grain, its in self.kept.items():
            for number, kept in enumerate(its):
                until[grain, number] = max(until[grain, number], kept.needed_until)
        for chart, found in sorted(trace.followed.items()):
            timeline = self.watch.timelines[chart[2]]
            for each in found:
                number = timeline.position[each.episode.detected] // timeline.stretch_length
                followed[timeline.grain, number].append((chart, each))
        return {
            self.fingerprints[grain][number]: Stretch(
                files[_name(grain, number)],
                trace=json.dumps([outcome, until[grain, number], followed[grain, number]]),
            )
            for (grain, number), outcome in self._outcomes(trace).items()
        }

    def _outcomes(self, trace: Trace) -> dict[StretchKey, str]:
        """A stretch that is pending has none."""
        spans = (
            (chart, self.watch.timelines[chart[2]].position[each.episode.first], each.stop)
            for chart, found in trace.followed.items()
            for each in found
        )
        excluded = _by_stretch(spans, self.watch)
        stretches = (
            (grain, number) for grain, its in self.fingerprints.items() for number in range(len(its))
        )
        return {
            its: digest(trace.checksums[its], excluded[its]) for its in stretches if its not in trace.pending
        }


def _name(grain: str, number: int) -> str:
    return f"{grain}-{number:03}"


def _fingerprints(watch: Watch, timeline: Timeline, of_counts: dict[str, str]) -> Iterator[str]:
    """Of all that the driver tells the tasks about each stretch."""
    of_incidents = [
        _by_stretch(
            (
                (chart, (span := timeline.between(episode.first, episode.last)).start, span.stop)
                for chart, its in episodes.items()
                if chart[2] == timeline.grain
                for episode in its
            ),
            watch,
        )
        for episodes in (watch.known, watch.accepted)
    ]
    arrays = [
        its for field in fields(timeline) if isinstance(its := getattr(timeline, field.name), np.ndarray)
    ]
    fingerprint, length = digest(timeline.grain, timeline.lanes, watch.segments), timeline.stretch_length
    for number in range(timeline.stretches):
        own = slice(number * length, (number + 1) * length)
        fingerprint = digest(
            fingerprint,
            of_counts.get(_name(timeline.grain, number)),
            timeline.periods[own],
            [values[own].tolist() for values in arrays],
            [its[timeline.grain, number] for its in of_incidents],
        )
        yield fingerprint


def _by_stretch(
    spans: Iterable[tuple[ChartKey, int, int | None]], watch: Watch
) -> dict[StretchKey, list[tuple[ChartKey, int, int]]]:
    """Spans of positions, cut where the stretches end. One without an end goes on to the last."""
    parts = defaultdict(list)
    for chart, start, stop in spans:
        timeline = watch.timelines[chart[2]]
        stop, length = len(timeline) if stop is None else stop, timeline.stretch_length
        for number in range(start // length, max(stop - 1, start) // length + 1):
            part = (chart, max(start, number * length), min(stop, (number + 1) * length))
            parts[timeline.grain, number].append(part)
    return defaultdict(list, {stretch: sorted(its) for stretch, its in parts.items()})


def _first_open(timeline: Timeline) -> int:
    """The stretch of the latest period is tested every time."""
    latest = np.flatnonzero(timeline.is_complete & ~timeline.is_late).max(initial=0)
    return int(latest) // timeline.stretch_length


def _past_the_reference(kept: list[_Kept], timeline: Timeline) -> list[_Kept]:
    """Every period is compared with it, so none is settled before it and its grid are."""
    if timeline.in_reference is None:
        return kept
    end = np.flatnonzero(timeline.in_reference).max(initial=0) + timeline.lanes
    return kept if end < len(kept) * timeline.stretch_length else []
