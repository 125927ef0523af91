"""The self-scaling histogram: the finest level `key >> level` at which a group fits its budget of bins.

The result depends only on the group's scores, never on how they were split or in what order they were
merged. The level needs no storing: it is the level that the widest bin needs.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import (
    Bools,
    Codes,
    Floats,
    Ints,
    cache_sized,
    enumerate_values,
    offsets_of,
    order_by_code,
    sum_by,
)
from binmetrics_spark.counts.compiled import loops_for
from binmetrics_spark.counts.histogram import Histograms

_LEVELS = 65
# A trial grid aims at this many cells per bin of the budget, so that most groups overflow it at once.
_OVERSHOOT = 4
_FEW_PER_GROUP = 64  # for fewer, one sort of all is quicker than one for each group


def _bits(values: Floats | float) -> Ints:
    return np.asarray(values, np.float64).view(np.int64)


_HALF = int(_bits(0.5))
_ONE = int(_bits(1.0))
_BELOW_SMALLEST_GAP = 2.0**-54
# Mirroring spends 52 of the key's powers of two, so scores above this (2e292) share one key.
_LARGEST = 2.0**971


def score_keys(scores: Floats) -> Ints:
    keys = _bits(scores + 0.0)  # adding zero copies, and turns -0.0 into 0.0
    # Up to 0.5 the bits are the key already. As unsigned numbers, negative scores are above it too.
    others = np.flatnonzero(keys.view(np.uint64) > _HALF)
    if len(others):
        rest = scores[others]
        gap_to_one = np.clip(1 - rest, _BELOW_SMALLEST_GAP, 0.5)
        above_one = _bits(np.clip(rest, 1, _LARGEST)) - _ONE
        keys[others] = np.where(rest < 0, -_bits(-rest), 2 * _HALF - _bits(gap_to_one) + above_one)
    return keys


def joining_level(left: Ints, right: Ints) -> Ints:
    """The finest level at which two keys share a bin: 0 for equal keys, 64 across the sign."""
    differing = (left ^ right).view(np.uint64)
    # Without neighbouring ones, the conversion to a float cannot round up to the next power of two.
    exponent = _bits((differing & ~(differing >> np.uint64(1))).astype(np.float64)) >> 52
    return np.maximum(exponent - 1022, 0)


class Items(NamedTuple):
    """What gets binned, in any order: rows (whose `low` is their `high`) or the bins of other histograms."""

    group: Codes
    low: Floats
    high: Floats
    sums: dict[str, Any]  # floats, or booleans for rows that weigh 1

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        group, low, high = (np.concatenate([part[at] for part in parts]) for at in range(3))
        sums = {name: np.concatenate([part.sums[name] for part in parts]) for name in parts[0].sums}
        return cls(group, low, high, sums)

    def of_groups(self, wanted: Bools) -> Self:
        return self.take(np.flatnonzero(wanted.take(self.group)))

    def take(self, index: Ints) -> Self:
        return type(self)(self.group.take(index), *self.values_at(index))

    def values_at(self, index: Ints) -> tuple[Floats, Floats, dict[str, Any]]:
        low = self.low.take(index)
        high, *sums = (low if v is self.low else v.take(index) for v in (self.high, *self.sums.values()))
        return low, high, dict(zip(self.sums, sums, strict=True))


class _Grid(NamedTuple):
    """The cells `key >> level` of one group. They come in columns, so that empty stretches take no room."""

    level: int
    lowest: int  # the first column
    fine_bits: int  # of a cell's place in its column
    start_of_column: Ints

    @property
    def width(self) -> int:
        return int(self.start_of_column[-1]) + (1 << self.fine_bits)

    def cells(self, scores: Floats) -> Ints:
        positions = score_keys(scores) >> self.level
        starts = self.start_of_column.take((positions >> self.fine_bits) - self.lowest)
        return starts + (positions & ((1 << self.fine_bits) - 1))


def build_histograms(items: Items, groups: int, bins: int, sizes: Floats | Ints | None = None) -> Histograms:
    """`sizes` is each group's number of items, if that is known already."""
    sizes = np.bincount(items.group, minlength=groups) if sizes is None else sizes
    is_left = sizes > _OVERSHOOT * bins
    if not is_left.any():
        return fit(_sorted(items, groups), bins)
    parts = []
    if len(small := np.flatnonzero(~is_left)):
        parts.append((small, _sorted(_only(items, ~is_left, sizes), len(small))))
    # Sorting costs several times more per row than counting on a grid, so large groups try grids first.
    lowest, highest = score_keys(np.array([items.low.min(), items.low.max()])).tolist()
    level = coarsest = min(((highest - lowest) // (_OVERSHOOT * bins)).bit_length(), 63)
    lowest >>= coarsest
    is_used = np.ones((highest >> coarsest) - lowest + 1, bool)
    while True:
        large, fine_bits = np.flatnonzero(is_left), coarsest - level
        if (len(large) * int(is_used.sum())) << fine_bits <= 2 * sizes[large].sum():
            starts = (np.cumsum(is_used) - 1) << fine_bits
            trial = _on_grid(items, is_left, _Grid(level, lowest, fine_bits, starts))
        else:
            trial = _on_occupied_cells(_only(items, is_left, sizes), len(large), level)
        fine_enough = (trial.sizes > bins) | (level == 0)
        if not fine_enough.all():
            fine_enough |= trial.is_exact | (_levels(trial) > level)
        if fine_enough.all():
            return fit(_in_group_order([*parts, (large, trial)]), bins)
        parts.append((large[fine_enough], trial.take(np.flatnonzero(fine_enough))))
        level = max(0, level - (_OVERSHOOT * bins // int(trial.sizes[~fine_enough].min())).bit_length())
        is_left[large[fine_enough]] = False
        is_used[:] = False
        is_used[(score_keys(trial.low[~fine_enough[trial.group_of_bin]]) >> coarsest) - lowest] = True


def merge_histograms(parts: Histograms, sources: Ints, targets: Ints, groups: int, bins: int) -> Histograms:
    """Add each group `sources[i]` of `parts` into group `targets[i]` of the result."""
    if not len(parts.low):
        return Histograms(np.zeros(groups + 1, np.int64), parts.low, parts.high, parts.sums)
    is_filled = parts.sizes[sources] > 0
    sources, targets = sources[is_filled], targets[is_filled]
    alone = np.bincount(targets, minlength=groups) == 1
    copied = alone[targets]
    if alone.all():
        return parts.take(sources[np.argsort(targets)])
    merged = parts.take(sources[~copied])
    target, wanted = (np.cumsum(~alone, dtype=np.int32) - 1)[targets[~copied]], int((~alone).sum())
    items = Items(np.repeat(target, merged.sizes), merged.low, merged.high, merged.sums)
    merged = build_histograms(items, wanted, bins, np.bincount(target, merged.sizes, wanted))
    return _in_group_order([(targets[copied], parts.take(sources[copied])), (np.flatnonzero(~alone), merged)])


def _only(items: Items, wanted: Bools, sizes: Floats | Ints) -> Items:
    """The items of the wanted groups, which are numbered afresh."""
    if wanted.all():
        return items
    kept = items.of_groups(wanted) if sizes[wanted].any() else items.take(np.empty(0, np.int64))
    return kept._replace(group=(np.cumsum(wanted, dtype=np.int32) - 1).take(kept.group))


def _in_group_order(parts: Sequence[tuple[Ints, Histograms]]) -> Histograms:
    filled = [part for part in parts if len(part[0])] or parts[:1]
    whole = Histograms.concat([histograms for _, histograms in filled])
    groups = np.concatenate([groups for groups, _ in filled])
    return whole if (np.diff(groups) > 0).all() else whole.take(np.argsort(groups))


def order_by_score(group: Codes, scores: Floats, groups: int, is_stable: bool = True) -> tuple[Ints, Ints]:
    """By group and score, and each group's offset in it."""
    if loops := loops_for(len(scores)):
        found: tuple[Ints, Ints] = loops.sorting_order(loops.frozen(group), loops.frozen(scores), groups)
        return found
    kind: Literal["stable"] | None = "stable" if is_stable else None
    if len(scores) < _FEW_PER_GROUP * groups:
        by_score = scores.argsort(kind=kind)
        order, offsets = order_by_code(group.take(by_score), groups)
        return by_score.take(order), offsets
    order, offsets = order_by_code(group, groups)
    scores = scores.take(order)
    for start, stop in pairwise(offsets.tolist()):
        if stop - start > 1:
            order[start:stop] = order[start:stop].take(scores[start:stop].argsort(kind=kind))
    return order, offsets


def _sorted(items: Items, groups: int) -> Histograms:
    # The order of ties shows in the last digits of their sums, unless they are rows that weigh 1.
    are_plain_rows = any(values.dtype == bool for values in items.sums.values()) and len(items.sums) == 3
    order, offsets = order_by_score(items.group, items.low, groups, not are_plain_rows)
    low, high, sums = items.values_at(order)
    return Histograms(
        offsets, low, high, {name: np.asarray(values, np.float64) for name, values in sums.items()}
    )


def _on_grid(items: Items, wanted: Bools, grid: _Grid) -> Histograms:
    """Of the wanted groups alone."""
    start_of_group, groups = np.where(wanted, (np.cumsum(wanted) - 1) * grid.width, -1), int(wanted.sum())
    loops = loops_for(len(items.low)) if len(items.sums) % 3 == 0 else None
    if not loops:
        items = items if wanted.all() else items.of_groups(wanted)
        cell = np.concatenate(
            [
                start_of_group.take(items.group[rows]) + grid.cells(items.low[rows])
                for rows in cache_sized(len(items.low))
            ]
        )
        return _in_cells(items, cell, np.arange(groups * grid.width) // grid.width, groups)
    columns = [loops.frozen(values) for values in (items.group, items.low, items.high, *items.sums.values())]
    sums: dict[str, Floats] = {}
    for first in range(0, len(items.sums), 3):
        table = empty_table(groups, grid.width, 3)
        loops.add_to_grid(*columns[:3], *columns[3 + first : 6 + first], *grid, start_of_group, table)
        found = histograms_in(table, [*items.sums][first : first + 3])
        sums |= found.sums
    return replace(found, sums=sums)


def empty_table(groups: int, cells: int, sums: int) -> Floats:
    """Groups x cells x [low, high, each sum], for the compiled loops."""
    table = np.empty((groups, cells, 2 + sums))
    table[:] = np.tile([np.inf, -np.inf, *[0] * sums], (cells, 1))
    return table


def histograms_in(table: Floats, names: Sequence[str]) -> Histograms:
    groups, cells, size = table.shape
    filled = np.flatnonzero(table[:, :, 0] < np.inf)
    low, high, *sums = np.ascontiguousarray(table.reshape(-1, size).take(filled, axis=0).T)
    offsets = np.searchsorted(filled, np.arange(groups + 1) * cells)
    return Histograms(offsets, low, high, dict(zip(names, sums, strict=True)))


def _on_occupied_cells(items: Items, groups: int, level: int) -> Histograms:
    """Where a whole grid would outweigh the items."""
    dense_limit = 2 * len(items.low)
    column, columns = enumerate_values(score_keys(items.low) >> level, dense_limit // groups)
    cell, cells = enumerate_values(
        np.multiply(items.group, len(columns), dtype=np.int64) + column, dense_limit
    )
    return _in_cells(items, cell, cells // len(columns), groups)


def _in_cells(items: Items, cell: Ints, group_of_cell: Ints, groups: int) -> Histograms:
    low, high = np.full(len(group_of_cell), np.inf), np.full(len(group_of_cell), -np.inf)
    np.minimum.at(low, cell, items.low)
    np.maximum.at(high, cell, items.high)
    filled = np.flatnonzero(low < np.inf)
    sums = {name: sum_by(cell, values, len(low))[filled] for name, values in items.sums.items()}
    sizes = np.bincount(group_of_cell[filled], minlength=groups)
    return Histograms(offsets_of(sizes), low[filled], high[filled], sums)


def _levels(histograms: Histograms) -> Ints:
    """The level of the widest bin of each group that has any."""
    widths = joining_level(score_keys(histograms.low), score_keys(histograms.high))
    return np.maximum.reduceat(widths, histograms.offsets[:-1][histograms.sizes > 0])


def fit(ordered: Histograms, bins: int) -> Histograms:
    """Coarsen bins that are ordered by `low`, and may overlap, to each group's own level."""
    if not len(ordered.low):
        return ordered
    if loops := loops_for(len(ordered.low)):
        columns = map(loops.frozen, (ordered.offsets, ordered.low, ordered.high))
        return ordered.join_bins(loops.bin_starts(*columns, bins))
    return ordered.join_bins(_bin_starts(ordered, bins))


def _bin_starts(ordered: Histograms, bins: int) -> Ints:
    filled = ordered.sizes > 0
    firsts, sizes = ordered.offsets[:-1][filled], ordered.sizes[filled]
    keys = score_keys(ordered.low)
    level = _levels(ordered)

    joins_previous = joining_level(keys, np.roll(keys, 1))
    joins_previous[firsts] = 0
    if sizes.max() > bins:
        cell = np.repeat(np.arange(len(sizes)) * _LEVELS, sizes) + joins_previous
        joins = np.bincount(cell, minlength=len(sizes) * _LEVELS).reshape(-1, _LEVELS)
        bins_at_level = 1 + sizes[:, None] - joins.cumsum(axis=1)
        level = np.maximum(level, (bins_at_level <= bins).argmax(axis=1))

    starts_bin = joins_previous > np.repeat(level, sizes)
    starts_bin[firsts] = True
    return np.flatnonzero(starts_bin)
