"""The histograms of large cells, kept on one grid for as long as a task's batches bring the same cells.

Once a cell fills more of a grid than its budget of bins, its level can only be coarser. So its later rows
need no trial grids, and no histogram of each batch. Without this, the kernel gives the same bins.
"""

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Codes, Floats, Ints
from binmetrics_spark.counts.binning import empty_table, fit, histograms_in, score_keys
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.histogram import PLAIN, WEIGHTED, Histograms
from binmetrics_spark.counts.rows import ModelRows, Status, Weights

# In a batch, for each bin of the budget. For fewer, the grid would outweigh the rows.
_LEAST_ROWS_PER_BIN = 6
# The bulk of the scores gets from half this many cells per bin to all of them, and a margin on both sides.
_CELLS_PER_BIN, _BULK, _MARGIN = 2.25, (0.01, 0.99), 0.75
_SAMPLE_ROWS = 4096
_MOST_HALVINGS = 2


class RunningGrid:
    """For one slicing and column of scores."""

    def __init__(self, loops: ModuleType, bins: int, most_bytes: float) -> None:
        self._loops, self._bins, self._most_bytes = loops, bins, most_bytes
        self._slots: dict[Cell, int] = {}
        self._level = self._lowest = 0
        self._sums: Sequence[str] = PLAIN
        self._table = empty_table(0, 0, len(PLAIN))
        self._too_coarse: set[tuple[str, str]] = set()  # for these models and segments
        self._closed: list[tuple[list[Cell], Histograms]] = []

    def add(
        self,
        keys: list[Cell],
        sizes: Floats,
        cell: Codes,
        model: ModelRows,
        to_sum: Floats,
        weights: Weights | None,
    ) -> Ints | None:
        """`sizes` counts each key's labelled rows. Returns those that it did not take, or None for all."""
        assert model.scores is not None
        large = np.flatnonzero(sizes >= _LEAST_ROWS_PER_BIN * self._bins).tolist()
        large = [at for at in large if (keys[at].model, keys[at].segment) not in self._too_coarse]
        is_new = sizes[large].sum() > 2 * sum(sizes[at] for at in large if keys[at] in self._slots)
        if is_new:
            self.close()
            self._open([keys[at] for at in sorted(large, key=lambda at: -sizes[at])], model.scores, weights)
        if not self._slots:
            return None
        slots = np.array([self._slots.get(key, -1) for key in keys], np.int32)
        if (slots < 0).all():
            return None
        columns = (cell, slots, model.status, model.scores, to_sum)
        optional = (weights and weights.values, weights and weights.squares)
        left: Ints = self._loops.add_rows_to_grid(
            *(values if values is None else self._loops.frozen(values) for values in (*columns, *optional)),
            self._level,
            self._lowest,
            self._table,
        )
        if not is_new:
            return left
        refused = self._refuse_too_coarse()
        self._coarsen()
        if not len(refused):
            return left
        is_left = np.isin(slots, refused).take(cell) & (model.status <= Status.POSITIVE.value)
        is_left[left] = True
        return np.flatnonzero(is_left)

    def close(self) -> None:
        if self._slots:
            histograms = histograms_in(self._table, self._sums).take(np.array([*self._slots.values()]))
            self._closed.append(([*self._slots], fit(histograms, self._bins)))
        self._slots, self._table = {}, self._table[:0].copy()

    def closed(self) -> Iterator[tuple[list[Cell], Histograms]]:
        """Each is handed out once."""
        while self._closed:
            yield self._closed.pop(0)

    def _open(self, keys: list[Cell], scores: Floats, weights: Weights | None) -> None:
        sample = scores[:: len(scores) // _SAMPLE_ROWS + 1]
        low, high = score_keys(np.quantile(sample, _BULK, method="nearest")).tolist()
        self._level = min(((high - low) // int(_CELLS_PER_BIN * self._bins)).bit_length(), 63)
        low, high = low >> self._level, high >> self._level
        margin, step = int(_MARGIN * (high - low)), 1 << _MOST_HALVINGS
        self._lowest = (low - margin) // step * step
        width = ((high + margin - self._lowest) // step + 1) * step
        self._sums = WEIGHTED if weights else PLAIN
        # Scores that are all but one number need no grid.
        room = int(self._most_bytes / (8 * width * (2 + len(self._sums)))) if width > self._bins else 0
        self._slots = {key: slot for slot, key in enumerate(keys[:room])}
        self._table = empty_table(len(self._slots), width, len(self._sums))

    def _refuse_too_coarse(self) -> Ints:
        """Returns their slots."""
        is_fine = self._exceed_the_budget()
        self._too_coarse |= {
            (key.model, key.segment) for key, slot in self._slots.items() if not is_fine[slot]
        }
        self._slots = {key: slot for key, slot in self._slots.items() if is_fine[slot]}
        return np.flatnonzero(~is_fine)

    def _coarsen(self) -> None:
        """As far as every cell would be anyway, since a small grid stays in the CPU's cache."""
        for _ in range(min(_MOST_HALVINGS, 63 - self._level)):
            if not (self._slots and self._exceed_the_budget()[[*self._slots.values()]].all()):
                return
            even, odd = self._table[:, 0::2], self._table[:, 1::2]
            with np.errstate(over="ignore", invalid="ignore"):
                self._table = even + odd
            np.minimum(even[..., 0], odd[..., 0], out=self._table[..., 0])
            np.maximum(even[..., 1], odd[..., 1], out=self._table[..., 1])
            self._level, self._lowest = self._level + 1, self._lowest >> 1

    def _exceed_the_budget(self) -> Bools:
        return np.asarray(np.count_nonzero(self._table[:, :, 0] < np.inf, axis=1) > self._bins)
