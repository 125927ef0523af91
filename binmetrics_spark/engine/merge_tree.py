"""Merging counts by key as a tree, so that no task hears from more than a few others."""

import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import rows_by_code
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces, merge, merge_stream
from binmetrics_spark.engine.dataset import Dataset, Shuffle, Slots, task_index

K = TypeVar("K", bound=Hashable)

FAN_IN = 64
# A task works through its slots one at a time, so more of them mean less memory and a more even load.
_SLOTS_PER_TASK = 8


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

    def send(self, counts: Counts[K]) -> Iterator[Shuffle]:
        branch = task_index() % self.senders // FAN_IN
        families = map(self.family, counts.keys) if self.family else counts.keys
        slots = np.array([slot_of(family, self.slots) for family in families], np.int64)
        for slot, rows in rows_by_code(slots, self.slots):
            yield Shuffle(branch * self.slots + slot, counts.take(rows))

    def send_all(self, parts: Iterable[Counts[K]]) -> Iterator[Shuffle]:
        return (routed for counts in merge_stream(parts, self.bins) for routed in self.send(counts))

    def gather(self, *senders: Dataset[Any]) -> Dataset[Counts[K]]:
        """Each key comes out once."""
        branches = math.ceil(self.senders / FAN_IN)
        while branches > 1:
            senders = (senders[0].shuffle(max(self.tasks, branches), *senders[1:]).through(self._climb),)
            branches = math.ceil(branches / FAN_IN)
        return senders[0].shuffle(self.tasks, *senders[1:], in_turn=True).through(self._merged)

    @property
    def slots(self) -> int:
        return self.tasks * _SLOTS_PER_TASK

    def _climb(self, slots: Slots) -> Iterator[Shuffle]:
        for slot, parts in slots:
            branch, own = divmod(slot, self.slots)
            for counts in merge_stream(parts, self.bins):
                yield Shuffle(branch // FAN_IN * self.slots + own, counts)

    def _merged(self, slots: Slots) -> Iterator[Counts[K]]:
        whole = (merge(list(merge_stream(parts, self.bins)), self.bins) for _, parts in slots)
        return in_pieces(whole, MERGE_BYTES)
