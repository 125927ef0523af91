"""Score histograms of many groups, held in flat arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, offsets_of, picking_spans, sums_between

# What a bin sums. Without weights the last three follow from the first two and are not kept.
PLAIN = ("negatives", "positives", "score_sum")
WEIGHTED = (*PLAIN, "negative_squares", "positive_squares", "rows")
# Begins the name of a sum whose rows weigh what they do in the log. Without it, the plain sum is that too.
LOGGED = "logged_"
# `reduceat` pays for each run, so shorter ones, as in a merge, are cheaper bin by bin.
_SHORT_RUN = 16
_WORTH_PACKING = 1 << 12  # bins
# These follow from the other columns where a bin holds a single score.
_GUESSED = ("high", "score_sum")

Packed = NDArray[Any] | None


@dataclass(frozen=True)
class Histograms:
    """Group g owns bins `offsets[g]:offsets[g + 1]`, in ascending order of score, none of them empty.

    Where every bin is one row, `low`, `high` and the sum of scores may be one array. No array is changed.
    """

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
        filled = [part for part in parts if len(part.low)] or parts
        names = max((tuple(part.sums) for part in filled), key=len)
        columns = [[part.low, part.high, *map(part.sum, names)] for part in filled]
        joined = _once_each(np.concatenate, list(zip(*columns, strict=True)))
        offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
        return cls(offsets, joined[0], joined[1], dict(zip(names, joined[2:], strict=True)))

    @classmethod
    def unpacked(cls, offsets: Ints, columns: dict[str, Packed]) -> Self:
        """Columns of plain floats are taken as they are."""
        sums = {name: _restored(values, None) for name, values in columns.items() if name not in _GUESSED}
        low = sums.pop("low")
        if "score_sum" in columns:
            sums["score_sum"] = _restored(columns["score_sum"], _sum_if_tied(low, sums))
        return cls(
            offsets,
            low,
            _restored(columns["high"], low),
            {name: sums[name] for name in columns if name in sums},
        )

    def packed(self) -> dict[str, Packed]:
        """Its columns without loss, in a form in which a bin of one row costs little more than its score."""
        columns = {"low": self.low, "high": _unexpected(self.high, self.low)}
        for name, values in self.sums.items():
            is_guessed = name in _GUESSED
            columns[name] = (
                _unexpected(values, _sum_if_tied(self.low, self.sums)) if is_guessed else _narrowed(values)
            )
        return columns

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self.low) < _WORTH_PACKING:
            return type(self), (self.offsets, self.low, self.high, self.sums)
        return self.unpacked, (self.offsets, self.packed())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def group_of_bin(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def bytes_per_bin(self) -> int:
        return 8 * len({id(values) for values in (self.low, self.high, *self.sums.values())})

    @property
    def is_exact(self) -> Bools:
        """Whether each of a group's bins holds a single score."""
        if self.high is self.low:
            return np.ones(len(self), bool)
        inexact_before = offsets_of((self.low != self.high).view(np.int8))
        return np.asarray(np.diff(inexact_before[self.offsets]) == 0)

    def sum(self, name: str) -> Floats:
        if name in self.sums:
            return self.sums[name]
        if not len(self.low):
            return np.empty(0)
        if name.startswith(LOGGED):
            return self.sum(name.removeprefix(LOGGED))
        if name == "rows":
            return self.sums["negatives"] + self.sums["positives"]
        if name.endswith("_squares"):
            return self.sums[name.replace("_squares", "s")]
        return np.zeros(len(self.low))  # the labels by age of format version 2 have no sums of scores

    @property
    def as_logged(self) -> Self:
        return replace(self, sums=logged_sums(self.sums))

    def total(self, values: Floats) -> Floats:
        """Each group's sum of a value for each bin."""
        totals, is_filled = np.zeros(len(self)), self.sizes > 0
        totals[is_filled] = np.add.reduceat(values, self.offsets[:-1][is_filled])
        return totals

    def take(self, groups: Ints) -> Self:
        if not len(self.low):
            return replace(self, offsets=np.zeros(len(groups) + 1, np.int64))
        starts, sizes = self.offsets[groups], self.sizes[groups]
        return self._with(offsets_of(sizes), picking_spans(starts, sizes))

    def only(self, is_wanted: Bools) -> Self:
        """The other groups are left empty."""
        return self.with_bins(np.flatnonzero(is_wanted[self.group_of_bin]))

    def with_bins(self, bins: Ints) -> Self:
        """Only these, which ascend."""
        return self._with(np.searchsorted(bins, self.offsets), lambda values: values.take(bins))

    def slice_bins(self, start: int, stop: int) -> Self:
        """Some consecutive bins, as one group."""
        return self._with(np.array([0, len(self.low[start:stop])]), lambda values: values[start:stop])

    def group(self, index: int) -> Self:
        return self.slice_bins(self.offsets[index], self.offsets[index + 1])

    def join_bins(self, starts: Ints) -> Self:
        """Join each bin to the one before it, except at `starts`, which include each group's first bin."""
        if len(starts) == len(self.low):
            return self
        low, is_exact = self.low.take(starts), self.high is self.low
        # Where bins are single scores in ascending order, the last of a run is its highest.
        high = self.low.take(np.append(starts[1:], len(self.low)) - 1) if is_exact else None
        if len(self.low) < _SHORT_RUN * len(starts):
            sums = {name: sums_between(values, starts) for name, values in self.sums.items()}
            if high is None:
                joined = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(self.low)))
                np.maximum.at(high := self.high[starts], joined, self.high)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                sums = {name: np.add.reduceat(values, starts) for name, values in self.sums.items()}
            high = np.maximum.reduceat(self.high, starts) if high is None else high
        high = low if is_exact and np.array_equal(low, high) else high
        return type(self)(np.searchsorted(starts, self.offsets), low, high, sums)

    def _with(self, offsets: Ints, pick: Callable[[Floats], Floats]) -> Self:
        low, high, *sums = _once_each(
            lambda only: pick(*only), [[self.low], [self.high], *([v] for v in self.sums.values())]
        )
        return type(self)(offsets, low, high, dict(zip(self.sums, sums, strict=True)))


def logged_sums(sums: dict[str, Floats]) -> dict[str, Floats]:
    return {name: sums.get(LOGGED + name, sums[name]) for name in sums if not name.startswith(LOGGED)}


def _once_each(
    make: Callable[[Sequence[Floats]], Floats], columns: Sequence[Sequence[Floats]]
) -> list[Floats]:
    """Columns that consist of the same arrays come out as one array."""
    keys = [tuple(map(id, arrays)) for arrays in columns]
    made = {key: make(arrays) for key, arrays in dict(zip(keys, columns, strict=True)).items()}
    return [made[key] for key in keys]


def _sum_if_tied(scores: Floats, sums: dict[str, Floats]) -> Floats:
    weights = sums["negatives"] + sums["positives"]
    with np.errstate(over="ignore"):
        return scores if (weights == 1).all() else scores * weights


def _unexpected(values: Floats, guess: Floats) -> Packed:
    """The bits in which they differ, or None if there are none."""
    if values is guess:
        return None
    bits = values.view(np.uint64) ^ guess.view(np.uint64)
    return bits if bits.any() else None


def _restored(packed: Packed, guess: Floats | None) -> Floats:
    if guess is None or (packed is not None and packed.dtype != np.uint64):
        return np.asarray(packed, np.float64)
    return guess if packed is None else (packed ^ guess.view(np.uint64)).view(np.float64)


def _narrowed(values: Floats) -> NDArray[Any]:
    """Counts of rows are whole, and mostly small."""
    if len(values) and (most := values.max()) < 2**31 and values.min() >= 0:
        narrow = values.astype(np.min_scalar_type(int(most)))
        return narrow if np.array_equal(narrow, values) else values
    return values
