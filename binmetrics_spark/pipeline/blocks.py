"""The blocks of periods whose rows a monitor finds in the cache: each grain's first, up to a change."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.drift.context import Context
from binmetrics_spark.drift.episodes import Episode, Followed
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.drift.trace import Trace
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.store.cache import Cache, Cached, digest, files_by_week


class _Facts(NamedTuple):
    """A block's part of the `Trace`."""

    checksum: int
    needed_until: int
    followed: list[Any]  # the episodes that were detected in it, each with its detector


def blocks_of(context: Context) -> dict[Period, str]:
    timelines = context.timelines.values()
    return {(line.grain, period): line.block_of(period) for line in timelines for period in line.periods}


class Blocks:
    def __init__(self, run: Transaction, cache: Cache, context: Context) -> None:
        self._run, self._context, self._trace = run, context, Trace()
        self._keys = dict(_fingerprints(context, cache.of_weeks(run.weeks, context.measuring.open_periods)))
        self._keep(cache.intact_results(self._keys, run.previous, run.job))
        self.without_histograms = {
            block
            for timeline in self.context.timelines.values()
            for block in self._kept.keys() & timeline.blocks
            # The search for episodes looks back into the last reused block.
            if self._facts(block).needed_until <= timeline.reused - timeline.block_length
        }

    def confirm(self, trace: Trace) -> bool:
        """Reuses the files, or else gives up what this trace contradicts. Then the tests must be repeated."""
        lacked_histograms = not self.without_histograms.isdisjoint(trace.needed_until)
        changed = {
            block
            for block in self._kept
            if block in trace.pending or self._facts(block).checksum != trace.checksums[block]
        }
        if lacked_histograms or changed:
            self._keep({block: found for block, found in self._kept.items() if block not in changed})
            self.without_histograms = set()
            return False
        self._trace = trace
        self._run.reuse([file for found in self._kept.values() for file in found.files])
        return True

    def to_cache(self) -> dict[str, Cached]:
        """Once the tables are complete."""
        files, trace = files_by_week(self._run.folders, self._run.job), self._trace
        until = trace.needed_until | Counter({block: self._facts(block).needed_until for block in self._kept})
        followed = defaultdict(list)
        for detector, of_detector in trace.followed.items():
            for each in of_detector:
                followed[self._run.weeks[each.episode.grain, each.episode.detected]].append((detector, each))
        return {
            key: Cached(files[block], _Facts(trace.checksums[block], until[block], followed[block]))
            for block, key in self._keys.items()
            if block not in trace.pending
        }

    def _keep(self, usable: Mapping[str, Cached]) -> None:
        self._kept, timelines, followed = dict[str, Cached](), {}, defaultdict(list)
        for grain, timeline in self._context.timelines.items():
            blocks = [*takewhile(usable.__contains__, timeline.blocks)]
            blocks = blocks if len(blocks) * timeline.block_length > _end_of_reference(timeline) else []
            self._kept |= {block: usable[block] for block in blocks}
            timelines[grain] = replace(timeline, reused=len(blocks) * timeline.block_length)
        for block in self._kept:
            for detector, (episode, *positions) in self._facts(block).followed:
                followed[tuple(detector)].append(Followed(Episode(*episode), *positions))
        self.context = replace(self._context, timelines=timelines, followed=dict(followed))

    def _facts(self, block: str) -> _Facts:
        return _Facts(*self._kept[block].facts)


def _fingerprints(context: Context, of_counts: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each takes in those before it. The block of the latest period has none, and is tested every time."""
    for timeline in context.timelines.values() if of_counts else ():
        values = (getattr(timeline, field.name) for field in fields(timeline))
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        key, length = digest(timeline.phases, context.segments), timeline.block_length
        latest = np.flatnonzero(timeline.is_complete & ~timeline.is_late).max(initial=0)
        for number, block in enumerate(timeline.blocks[: latest // length]):
            own = slice(number * length, (number + 1) * length)
            calendar = [timeline.periods[own], *(array[own].tolist() for array in arrays)]
            yield block, (key := digest(key, block, of_counts.get(block), calendar))


def _end_of_reference(timeline: Timeline) -> int:
    """Every period is compared with it, so no rows are reused unless those of it and of its grid are."""
    reference = timeline.in_reference
    return 0 if reference is None else int(np.flatnonzero(reference).max(initial=0)) + timeline.phases
