"""What a run leaves to the next, so that it need not test the settled stretches again.

A stretch's rows follow from the counts up to its end, but for what is noted here.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Ints, mixed
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.drift.episodes import ChartKey, Followed
from binmetrics_spark.drift.stack import Stack

StretchKey = tuple[str, int]  # a grain, and a number in its timeline


@dataclass
class Trace:
    followed: dict[ChartKey, list[Followed]] = field(default_factory=dict)
    checksums: Counter[StretchKey] = field(default_factory=Counter)
    pending: set[StretchKey] = field(default_factory=set)
    # The number of the first stretch from which on no test needed this one's histograms.
    needed_until: Counter[StretchKey] = field(default_factory=Counter)

    @classmethod
    def join(cls, traces: Iterable[Self]) -> Self:
        whole = cls()
        for trace in traces:
            whole.followed |= trace.followed
            whole.checksums.update(trace.checksums)
            whole.pending |= trace.pending
            whole.needed_until |= trace.needed_until
        return whole

    def note_hindsight(self, fact: str, keys: Sequence[Group], stack: Stack, holds: Bools) -> None:
        """Of a fact that later periods decide. If it changes, so does the checksum of its stretch."""
        if len(stack := stack.take(np.flatnonzero(holds))):
            of_series = np.array([zlib.crc32(ascii((fact, key)).encode()) << 32 for key in keys], np.uint64)
            hashes = mixed(of_series[stack.series] + stack.position.astype(np.uint64))
            sums = np.zeros(stack.timeline.stretches, np.uint64)
            np.add.at(sums, stack.stretch, hashes >> np.uint64(24))  # with room to add up
            self.checksums.update({(stack.timeline.grain, at): its for at, its in enumerate(sums.tolist())})

    def note_pending(self, stack: Stack, is_pending: Bools) -> None:
        """Of entries whose rows change as time passes."""
        self.pending.update(
            (stack.timeline.grain, at) for at in np.unique(stack.stretch[is_pending]).tolist()
        )

    def note_histograms(self, stack: Stack, tested_stretch: Ints) -> None:
        """Of entries whose histograms served a test in that stretch."""
        until = np.zeros(stack.timeline.stretches, np.int64)
        np.maximum.at(until, stack.stretch, tested_stretch + 1)
        self.needed_until |= Counter(
            {(stack.timeline.grain, at): its for at, its in enumerate(until.tolist())}
        )
