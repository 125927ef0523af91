"""The self-scaling histogram: the finest level `key >> level` at which a group fits its budget of bins.

The result depends only on the group's scores, never on how they were split or in what order they were
merged. The level needs no storing: it is the level that the widest bin needs.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import (
    Bools,
    Floats,
    Ints,
    cache_sized,
    enumerate_values,
    offsets_of,
    order_by_code,
    sum_by,
)
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.score_keys import joining_level, score_keys

_LEVELS = 65
# A trial grid aims at this many cells per bin of the budget, so that most groups overflow it at once.
_OVERSHOOT = 4


class Items(NamedTuple):
    """What gets binned, in any order: rows (whose `low` is their `high`) or the bins of other histograms."""

    group: Ints
    low: Floats
    high: Floats
    sums: dict[str, Any]  # floats, or booleans for rows that weigh 1

    def of_groups(self, wanted: Bools) -> Self:
        return self.take(np.flatnonzero(wanted.take(self.group)))

    def take(self, index: Ints) -> Self:
        low = self.low.take(index)
        high, *sums = (low if v is self.low else v.take(index) for v in (self.high, *self.sums.values()))
        return type(self)(self.group.take(index), low, high, dict(zip(self.sums, sums, strict=True)))


def build_histograms(items: Items, groups: int, bins: int, sizes: Floats | Ints | None = None) -> Histograms:
    """`sizes` is each group's number of items, if that is known already."""
    sizes = np.bincount(items.group, minlength=groups) if sizes is None else sizes
    is_large = sizes > _OVERSHOOT * bins
    small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large)
    if not len(large):
        return _fit(_sorted(items, groups), bins)
    parts = []
    if len(small):
        parts.append((small, _sorted(_only(items, ~is_large), len(small))))
        items = _only(items, is_large)
    # Sorting costs several times more per row than counting on a grid, so large groups try grids first.
    keys = score_keys(items.low)
    level = ((int(keys.max()) - int(keys.min())) // (_OVERSHOOT * bins)).bit_length()
    while True:
        keys >>= min(level, 63)
        trial = _on_grid(items, keys, len(large))
        fine_enough = (trial.sizes > bins) | trial.is_exact | (_levels(trial) > level) | (level == 0)
        if fine_enough.all():
            return _fit(_in_group_order([*parts, (large, trial)]), bins)
        parts.append((large[fine_enough], trial.take(np.flatnonzero(fine_enough))))
        level = max(0, level - (_OVERSHOOT * bins // int(trial.sizes[~fine_enough].min())).bit_length())
        large, items = large[~fine_enough], _only(items, ~fine_enough)
        keys = score_keys(items.low)


def merge_histograms(parts: Histograms, sources: Ints, targets: Ints, groups: int, bins: int) -> Histograms:
    """Add each group `sources[i]` of `parts` into group `targets[i]` of the result."""
    if not len(parts.low):
        return Histograms(np.zeros(groups + 1, np.int64), parts.low, parts.high, parts.sums)
    alone = np.bincount(targets, minlength=groups) == 1
    copied = alone[targets]
    merged = parts.take(sources[~copied])
    group = np.repeat((np.cumsum(~alone) - 1)[targets[~copied]], merged.sizes)
    merged = build_histograms(Items(group, merged.low, merged.high, merged.sums), int((~alone).sum()), bins)
    return _in_group_order([(targets[copied], parts.take(sources[copied])), (np.flatnonzero(~alone), merged)])


def _only(items: Items, wanted: Bools) -> Items:
    """The items of the wanted groups, which are numbered afresh."""
    if wanted.all():
        return items
    kept = items.of_groups(wanted)
    return kept._replace(group=(np.cumsum(wanted) - 1).take(kept.group))


def _in_group_order(parts: Sequence[tuple[Ints, Histograms]]) -> Histograms:
    filled = [part for part in parts if len(part[0])] or parts[:1]
    whole = Histograms.concat([histograms for _, histograms in filled])
    groups = np.concatenate([groups for groups, _ in filled])
    return whole if (np.diff(groups) > 0).all() else whole.take(np.argsort(groups))


def _sorted(items: Items, groups: int) -> Histograms:
    order, offsets = order_by_code(items.group, groups)
    low = items.low.take(order)
    # Bins come in sorted runs, which a merge sort profits from.
    kind: Literal["stable"] | None = None if items.low is items.high else "stable"
    for start, stop in pairwise(offsets.tolist()):
        if stop - start > 1:
            order[start:stop] = order[start:stop].take(low[start:stop].argsort(kind=kind))
    ordered = items.take(order)
    sums = {name: values.astype(np.float64, copy=False) for name, values in ordered.sums.items()}
    return Histograms(offsets, ordered.low, ordered.high, sums)


def _on_grid(items: Items, positions: Ints, groups: int) -> Histograms:
    """Uses `positions` up."""
    dense_limit, lowest = 2 * len(positions), int(positions.min())
    width = int(positions.max()) - lowest + 1
    if groups * width <= dense_limit:
        cell, cells = positions, np.arange(groups * width)
        for rows in cache_sized(len(cell)):
            cell[rows] += items.group[rows] * width - lowest
    else:
        column, columns = enumerate_values(positions, dense_limit // groups)
        width = len(columns)
        cell, cells = enumerate_values(items.group * width + column, dense_limit)
    low, high = np.full(len(cells), np.inf), np.full(len(cells), -np.inf)
    np.minimum.at(low, cell, items.low)
    np.maximum.at(high, cell, items.high)
    filled = np.flatnonzero(low < np.inf)
    sums = {name: sum_by(cell, values, len(cells))[filled] for name, values in items.sums.items()}
    sizes = np.bincount(cells[filled] // width, minlength=groups)
    return Histograms(offsets_of(sizes), low[filled], high[filled], sums)


def _levels(histograms: Histograms) -> Ints:
    """The level of the widest bin of each group that has any."""
    widths = joining_level(score_keys(histograms.low), score_keys(histograms.high))
    return np.maximum.reduceat(widths, histograms.offsets[:-1][histograms.sizes > 0])


def _fit(ordered: Histograms, bins: int) -> Histograms:
    """Coarsen bins that are ordered by `low`, and may overlap, to each group's own level."""
    if not len(ordered.low):
        return ordered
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
    return ordered.join_bins(np.flatnonzero(starts_bin))
