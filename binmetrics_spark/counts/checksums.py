"""Checksums of scores, by which rows are known again in other files, in another order or with new labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Hashes, Selection, mixed
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.periods import day_of
from binmetrics_spark.counts.rows import Rows

# Checksums of parts add up to that of the whole, modulo this.
MODULUS = 2**63
# With fewer rows, or fewer different scores, other rows may have the same scores by chance.
TELLING = 10
# For each partition of a batch, to look for different scores in.
_SAMPLE_ROWS = 256


@dataclass
class Checksums:
    _sums: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    _different: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, rows: Rows) -> None:
        hashes, partition = _row_hashes(rows), rows.partition
        keys = cross(partition, rows.period.map(day_of))
        sums = np.zeros(len(keys.values), np.uint64)
        if len(sums) == 1:
            sums[0] = hashes.sum()
        else:
            np.add.at(sums, keys.codes, hashes)
        for (name, day), total in zip(keys.values, sums.tolist(), strict=True):
            if total:
                self._sums[name][day] += total
        steps = 1 + partition.row_counts() // _SAMPLE_ROWS
        sample: Selection = (
            slice(None, None, steps[0])
            if len(steps) == 1
            else np.arange(len(hashes)) % steps[partition.codes] == 0
        )
        for code, value in zip(partition.codes[sample].tolist(), hashes[sample].tolist(), strict=True):
            if len(different := self._different[partition.values[code]]) < TELLING:
                different.add(value)

    def merge(self, other: Self) -> None:
        for name, sums in other._sums.items():
            self._sums[name].update(sums)
            self._different[name] |= other._different[name]

    def by_day(self, partition: str) -> dict[str, int]:
        return {day: total % MODULUS for day, total in self._sums[partition].items()}

    def is_varied(self, partition: str) -> bool:
        return len(self._different[partition]) >= TELLING


def _row_hashes(rows: Rows) -> Hashes:
    """Plain bits would not do: 0.25 and 1 sum to the same as 0.5 and 0.5."""
    hashes = np.ones(len(rows.partition.codes), np.uint64)
    for _, model in sorted(rows.models.items()):
        if model.scores is not None:
            hashes += model.scores.view(np.uint64)
            hashes = mixed(hashes)
    return hashes
