"""From chunks of cells to whole groups, as a tree, so that no task hears from more than a few others."""

import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import bundles, rows_by_code
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.membership import roll_up
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, merge, merge_stream
from binmetrics_spark.pipeline.cluster import Cluster, Flow, Output, Routed, Slots, task_index
from binmetrics_spark.pipeline.counted import Counted
from binmetrics_spark.pipeline.counting import Chunk

K = TypeVar("K", bound=Hashable)

FAN_IN = 64
# A task works through its slots one at a time, so more of them mean less memory and a more even load.
_SLOTS_PER_TASK = 16


def slot_of(key: object, slots: int) -> int:
    """The same on every executor, which Python's own hash is not."""
    return zlib.crc32(repr(key).encode()) % slots


@dataclass(frozen=True)
class MergeTree(Generic[K]):
    """Keys with the same `family` come out in one piece."""

    senders: int
    tasks: int
    bins: int
    family: Callable[[K], object] | None = None

    def send(self, counts: Counts[K]) -> Iterator[Routed]:
        branch = task_index() % self.senders // FAN_IN
        families = map(self.family, counts.keys) if self.family else counts.keys
        slots = np.array([slot_of(family, self._slots) for family in families], np.int64)
        for slot, rows in rows_by_code(slots, self._slots):
            yield Routed(branch * self._slots + slot, counts.take(rows))

    def send_all(self, parts: Iterable[Counts[K]]) -> Iterator[Routed]:
        return (routed for counts in merge_stream(parts, self.bins) for routed in self.send(counts))

    def gather(self, flow: Flow, work: Callable[[Iterator[Counts[K]]], Iterable[Output]]) -> Flow:
        branches = math.ceil(self.senders / FAN_IN)
        while branches > 1:
            flow = flow.then(max(self.tasks, branches), self._climb)
            branches = math.ceil(branches / FAN_IN)
        return flow.then(self.tasks, lambda slots: work(self._merged(slots)))

    @property
    def _slots(self) -> int:
        return self.tasks * _SLOTS_PER_TASK

    def _climb(self, slots: Slots) -> Iterator[Routed]:
        for slot, parts in slots:
            branch, own = divmod(slot, self._slots)
            for counts in merge_stream(parts, self.bins):
                yield Routed(branch // FAN_IN * self._slots + own, counts)

    def _merged(self, slots: Slots) -> Iterator[Counts[K]]:
        whole = (merge(list(merge_stream(parts, self.bins)), self.bins) for _, parts in slots)
        return map(Counts.concat, bundles(whole, lambda counts: counts.nbytes, MERGE_BYTES / 4))


def merge_groups(
    cluster: Cluster,
    counted: Counted,
    work: Callable[[Iterator[Counts[Group]]], Iterable[Output]],
    family: Callable[[Group], object] | None = None,
    more: Callable[[MergeTree[Group]], Flow] | None = None,
) -> Flow:
    """Hand every group's merged counts to `work`, once, and the groups of one `family` in one piece.

    Without a `family`, `work` also runs before the shuffle, on groups that are whole already, and so must
    not route anything. `more` builds a flow that sends further sums to the groups.
    """
    chunks, calendar, bins = counted.chunks(cluster), counted.verdict.calendar, counted.settings.bins
    tree = MergeTree(chunks.tasks, chunks.tasks, bins, family)
    whole_already = set() if family or more else counted.periods_within_one_chunk()

    def roll_up_chunks(chunks: Iterator[Chunk]) -> Iterator[Output]:
        parts = (part for chunk in chunks for part in roll_up(chunk.counts, calendar, bins))
        for counts in merge_stream(parts, bins):
            is_whole = np.array([(group.grain, group.period) in whole_already for group in counts.keys], bool)
            if is_whole.any():
                yield from work(iter([counts.take(np.flatnonzero(is_whole))]))
            yield from tree.send(counts.take(np.flatnonzero(~is_whole)))

    flow = cluster.start(chunks, roll_up_chunks)
    return tree.gather(flow.beside(more(tree)) if more else flow, work)
