"""Merging counts by key as a tree, so that no task hears from more than a few others."""

import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import rows_by_code
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces, merge, merge_stream
from binmetrics_spark.engine.dataset import Dataset, Shards, Shuffle, task_index

K = TypeVar("K", bound=Hashable)

FAN_IN = 64
# A task works through its shards one at a time, so more of them mean less memory and a more even load.
_SHARDS_PER_TASK = 8


def shard_of(key: object, shards: int) -> int:
    """The same on every executor, which Python's own hash is not."""
    return zlib.crc32(repr(key).encode()) % shards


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
        shards = np.array([shard_of(family, self.shards) for family in families], np.int64)
        for shard, rows in rows_by_code(shards, self.shards):
            yield Shuffle(branch * self.shards + shard, counts.take(rows))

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
    def shards(self) -> int:
        return self.tasks * _SHARDS_PER_TASK

    def _climb(self, shards: Shards) -> Iterator[Shuffle]:
        for shard, parts in shards:
            branch, own = divmod(shard, self.shards)
            for counts in merge_stream(parts, self.bins):
                yield Shuffle(branch // FAN_IN * self.shards + own, counts)

    def _merged(self, shards: Shards) -> Iterator[Counts[K]]:
        whole = (merge(list(merge_stream(parts, self.bins)), self.bins) for _, parts in shards)
        return in_pieces(whole, MERGE_BYTES)
