"""Score histograms of many groups, held in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, offsets_of, picking_spans, sum_by

# What a bin sums. Without weights the last three follow from the first two and are not kept.
PLAIN = ("negatives", "positives", "score_sum")
WEIGHTED = (*PLAIN, "negative_squares", "positive_squares", "rows")
# `reduceat` pays for each run, so shorter ones, as in a merge, are cheaper bin by bin.
_SHORT_RUN = 4


@dataclass(frozen=True)
class Histograms:
    """Group g owns bins `offsets[g]:offsets[g + 1]`, in ascending order of score, none of them empty."""

    offsets: Ints
    low: Floats
    high: Floats
    sums: dict[str, Floats]

    @classmethod
    def empty(cls, groups: int) -> Self:
        return cls(
            np.zeros(groups + 1, np.int64), np.empty(0), np.empty(0), dict.fromkeys(PLAIN, np.empty(0))
        )

    @classmethod
    def of_one_group(cls, low: Floats, high: Floats, sums: dict[str, Floats]) -> Self:
        return cls(np.array([0, len(low)]), low, high, sums)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        names = max((tuple(part.sums) for part in parts), key=len)
        return cls(
            offsets_of(np.concatenate([part.sizes for part in parts])),
            np.concatenate([part.low for part in parts]),
            np.concatenate([part.high for part in parts]),
            {name: np.concatenate([part.sum(name) for part in parts]) for name in names},
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def group_of_bin(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def bytes_per_bin(self) -> int:
        return 8 * (2 + len(self.sums))

    @property
    def is_exact(self) -> Bools:
        """Whether each of a group's bins holds a single score."""
        inexact_before = offsets_of((self.low != self.high).view(np.int8))
        return np.asarray(np.diff(inexact_before[self.offsets]) == 0)

    def sum(self, name: str) -> Floats:
        if name in self.sums:
            return self.sums[name]
        if not len(self.low):
            return np.empty(0)
        if name == "rows":
            return self.sums["negatives"] + self.sums["positives"]
        return self.sums[name.replace("_squares", "s")]

    def take(self, groups: Ints) -> Self:
        sizes = self.sizes[groups]
        pick = picking_spans(self.offsets[groups], sizes)
        sums = {name: pick(values) for name, values in self.sums.items()}
        return type(self)(offsets_of(sizes), pick(self.low), pick(self.high), sums)

    def slice_bins(self, start: int, stop: int) -> Self:
        """Some consecutive bins, as one group."""
        sums = {name: values[start:stop] for name, values in self.sums.items()}
        return self.of_one_group(self.low[start:stop], self.high[start:stop], sums)

    def group(self, index: int) -> Self:
        return self.slice_bins(self.offsets[index], self.offsets[index + 1])

    def join_bins(self, starts: Ints) -> Self:
        """Join each bin to the one before it, except at `starts`, which include each group's first bin."""
        if len(starts) == len(self.low):
            return self
        if len(self.low) < _SHORT_RUN * len(starts):
            joined = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(self.low)))
            sums = {name: sum_by(joined, values, len(starts)) for name, values in self.sums.items()}
            np.maximum.at(high := self.high[starts], joined, self.high)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                sums = {name: np.add.reduceat(values, starts) for name, values in self.sums.items()}
            high = np.maximum.reduceat(self.high, starts)
        return type(self)(np.searchsorted(starts, self.offsets), self.low[starts], high, sums)
