"""The joint histogram of two models' scores, which tells a paired test how alike their rankings are.

A group's cells are the distinct pairs of `score_keys >> level`, at the finest level at which they fit the
budget. So, as with a histogram of one score, the level does not depend on how the rows were split or merged.

They are held as the bins of `Histograms`, in no order, and a pair may come twice. A cell has the scores
of any one of its rows: the baseline's as `low`, and the challenger's beside the level and its classes' sums.
"""

import numpy as np

from binmetrics_spark.counts.arrays import Codes, Floats, Hashes, Ints, offsets_of, order_by_code, sum_by
from binmetrics_spark.counts.binning import score_keys
from binmetrics_spark.counts.histogram import Histograms

CHALLENGER, LEVEL = "challenger", "level"
_CELLS_PER_BIN = 8
_TRIAL_BITS = 19


def pairs_of(
    group: Codes, groups: int, baseline: Floats, challenger: Floats, sums: dict[str, Floats], bins: int
) -> Histograms:
    """Of rows."""
    order, offsets = order_by_code(group, groups)
    scores, columns = baseline.take(order), sums | {CHALLENGER: challenger}
    sums = {name: values.take(order) for name, values in columns.items()}
    return _fitted(Histograms(offsets, scores, scores, sums | {LEVEL: np.zeros(len(order), np.uint8)}), bins)


def merge_pairs(parts: Histograms, sources: Ints, targets: Ints, groups: int, bins: int) -> Histograms:
    """Add each group `sources[i]` of `parts` into group `targets[i]`. The targets ascend."""
    sizes = np.bincount(targets, parts.sizes[sources], groups).astype(np.int64)
    whole = parts.take(sources)
    return _fitted(Histograms(offsets_of(sizes), whole.low, whole.high, whole.sums), bins)


def level_of(cells: Histograms) -> int:
    """Of one group. At 0, every cell is one pair of scores."""
    return int(cells.sum(LEVEL).max(initial=0))


def _fitted(pairs: Histograms, bins: int) -> Histograms:
    budget, parts, start = _CELLS_PER_BIN * bins, [], 0
    for group in np.flatnonzero(pairs.sizes > budget).tolist():
        parts += [pairs.take(np.arange(start, group)), _joined(pairs.group(group), budget)]
        start = group + 1
    whole = Histograms.concat([*parts, pairs.take(np.arange(start, len(pairs)))])
    sums = {name: np.asarray(values, np.float64) for name, values in whole.sums.items()}
    return Histograms(whole.offsets, whole.low, whole.low, sums)


def _joined(items: Histograms, budget: int) -> Histograms:
    """Of one group."""
    scores = (items.low, items.sums[CHALLENGER])
    keys = [score_keys(of_model).view(np.uint64) for of_model in scores]
    level, cell, cells = _cells(keys, level_of(items), budget)
    any_item = np.empty(cells, np.int64)
    any_item[cell] = np.arange(len(cell))
    sums = {
        name: sum_by(cell, items.sums[name], cells) for name in items.sums if name not in (CHALLENGER, LEVEL)
    }
    baseline, challenger = (of_model.take(any_item) for of_model in scores)
    return Histograms.of_one_group(
        baseline, baseline, sums | {CHALLENGER: challenger, LEVEL: np.full(cells, level)}
    )


def _cells(keys: list[Hashes], finest: int, budget: int) -> tuple[int, Ints, int]:
    """The level, each item's cell, and their number. Each round cuts the cells in use into squares."""
    level = max(finest, *(int(key.min() ^ key.max()).bit_length() for key in keys))
    cell, cells = np.zeros(len(keys[0]), np.int64), 1
    while level > finest:
        bits = min(max((_TRIAL_BITS - (cells - 1).bit_length()) // 2, 1), level - finest)
        level -= bits
        for key in keys:
            cell <<= bits
            cell |= (key >> np.uint64(level)).view(np.int64) & ((1 << bits) - 1)
        is_used = np.zeros((cells, 1 << bits, 1 << bits), bool)
        is_used.reshape(-1)[cell] = True
        too_fine = 0
        while np.count_nonzero(is_used) > budget:
            is_used = is_used[:, ::2] | is_used[:, 1::2]
            is_used, too_fine = is_used[:, :, ::2] | is_used[:, :, 1::2], too_fine + 1
        numbers = np.cumsum(is_used, dtype=np.int32).reshape(is_used.shape) - 1
        cells, coarse = int(numbers[-1, -1, -1]) + 1, np.arange(1 << bits) >> too_fine
        cell = numbers.take(coarse, axis=2).take(coarse, axis=1).take(cell).astype(np.int64)
        if too_fine:
            return level + too_fine, cell, cells
    return finest, cell, cells
