"""What the tests leave to the next run, so that it can reuse the rows of old blocks of periods.

A block's rows follow from the counts up to its end, and from which of its periods each detector tests, may
use and finds in an episode. Later periods can change the latter, so every run works it out for all blocks.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Ints, mixed, sum_by
from binmetrics_spark.drift.episodes import DetectorKey, Followed
from binmetrics_spark.drift.panel import Panel


@dataclass
class Trace:
    """The counters and the set go by the name of a block."""

    followed: dict[DetectorKey, list[Followed]] = field(default_factory=dict)
    checksums: Counter[str] = field(default_factory=Counter)
    pending: set[str] = field(default_factory=set)
    # The position from which on no test needed the block's histograms.
    needed_until: Counter[str] = field(default_factory=Counter)

    @classmethod
    def join(cls, traces: Iterable[Self]) -> Self:
        whole = cls()
        for trace in traces:
            whole.followed |= trace.followed
            whole.checksums.update(trace.checksums)
            whole.pending |= trace.pending
            whole.needed_until |= trace.needed_until
        return whole

    def add_roles(self, detectors: Sequence[DetectorKey], panel: Panel, roles: Ints) -> None:
        """Of each entry, as a number that is 0 for one that plays no part."""
        names = [
            (key, detectors[old] if old >= 0 else None)
            for key, old in zip(detectors, panel.predecessor, strict=True)
        ]
        seeds = np.array([zlib.crc32(ascii(name).encode()) for name in names], np.uint64) << np.uint64(32)
        places = mixed(seeds[panel.series] + panel.position.astype(np.uint64))
        # Of 32 bits each, so that their sum is exact in any order.
        hashes = (mixed(places + roles.astype(np.uint64)) >> np.uint64(32)) * (roles > 0)
        blocks = panel.timeline.blocks
        sums = sum_by(panel.block, hashes.astype(np.float64), len(blocks))
        self.checksums.update(dict(zip(blocks, map(int, sums), strict=True)))

    def add_pending(self, panel: Panel, is_pending: Bools) -> None:
        self.pending.update(panel.timeline.blocks[at] for at in np.unique(panel.block[is_pending]))

    def add_histograms(self, panel: Panel, entries: Ints, tested_at: Ints) -> None:
        """Of entries whose histograms served a test at those positions."""
        until = np.zeros(len(panel.timeline.blocks), np.int64)
        np.maximum.at(until, panel.block[entries], tested_at + 1)
        self.needed_until |= Counter(dict(zip(panel.timeline.blocks, until.tolist(), strict=True)))
