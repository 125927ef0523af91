"""Each series' scores on one grid of its own quantiles, on which its periods can be compared."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.series import Series, quantile_levels
from binmetrics_spark.drift.stack import Stack

DECILES = 10
# The signals whose past values move with the grid.
ON_THE_GRID = ("score_psi", "score_js", "score_ks")
# About this many bins, from evenly spaced periods, are enough to place the quantiles.
_SAMPLE_BINS = 1 << 16
_LEVELS = quantile_levels(100)
# A series with fewer leaves its last ones empty, so that no sum depends on the other series of its block.
_CELLS = len(_LEVELS) + 1


@dataclass(frozen=True)
class ScoreGrid:
    """Weights, as entries x cells in ascending order of score."""

    series: Series
    labelled_cell: Ints  # of each bin, numbered on from one entry to the next
    unlabelled_cell: Ints

    @classmethod
    def of(cls, series: Series) -> Self:
        parts = series.counts.labelled, series.counts.unlabelled
        edges = _edges(*parts, series.stack)
        labelled, unlabelled = (_cell_of_bin(part, edges, series.stack) for part in parts)
        return cls(series, labelled, unlabelled)

    @property
    def classes(self) -> tuple[Floats, Floats]:
        """The positives and the negatives."""
        labelled = self.series.counts.labelled
        return self._table(self.labelled_cell, labelled.sum("positives")), self._table(
            self.labelled_cell, labelled.sum("negatives")
        )

    @cached_property
    def scored(self) -> Floats:
        """Labelled or not."""
        counts = self.series.counts
        table = self._table(self.labelled_cell, _weights(counts.labelled))
        np.add.at(table.reshape(-1), self.unlabelled_cell, _weights(counts.unlabelled))
        return table

    @cached_property
    def in_trials(self) -> Floats:
        """`scored`, scaled to as many unweighted rows as each period's are worth."""
        weights, squares = (self.series.counts.sums[name].sum(axis=(1, 2)) for name in ("weights", "squares"))
        return np.asarray(self.scored * np.nan_to_num(ratio(weights, squares))[:, None])

    @cached_property
    def usual_ranks(self) -> Floats:
        """Series x cells, among the scores of all periods."""
        own = np.split(self.in_trials, self.series.stack.offsets[1:-1])
        return mid_ranks(np.array([cells.sum(axis=0) for cells in own]))

    @cached_property
    def usual_deciles(self) -> Floats:
        """`in_trials`, by the deciles of `usual_ranks`."""
        return by_bin(decile_of(self.usual_ranks)[self.series.stack.series], DECILES, self.in_trials)[0]

    def _table(self, cell: Ints, weights: Floats) -> Floats:
        return sum_by(cell, weights, len(self.series.stack) * _CELLS).reshape(-1, _CELLS)


def mid_ranks(weights: Floats) -> Floats:
    """The share of each row's weight below the middle of each cell, or 0 if it has none."""
    total = weights.sum(axis=1, keepdims=True)
    ranks = np.cumsum(weights, axis=1)
    ranks -= weights / 2
    ranks /= np.where(total > 0, total, np.inf)
    return ranks


def decile_of(ranks: Floats) -> Ints:
    return np.minimum((ranks * DECILES).astype(np.int64), DECILES - 1)


def by_bin(bin_of_cell: Ints, bins: int, *tables: Floats) -> list[Floats]:
    """The results lie column by column, since NumPy is slow to sum short rows."""
    rows = len(bin_of_cell)
    code = (bin_of_cell * rows + np.arange(rows)[:, None]).ravel()
    return [sum_by(code, table.ravel(), bins * rows).reshape(bins, rows).T for table in tables]


def _weights(histograms: Histograms) -> Floats:
    return histograms.sum("positives") + histograms.sum("negatives")


def _edges(labelled: Histograms, unlabelled: Histograms, stack: Stack) -> list[Floats]:
    stride = 1 + stack.total(labelled.sizes + unlabelled.sizes + 0.0) // _SAMPLE_BINS
    from_last = stack.offsets[stack.series + 1] - 1 - np.arange(len(stack))
    entries = np.flatnonzero(from_last % stride == 0)
    offsets = stack.take(entries).offsets
    samples = (_by_series(part.take(entries), offsets) for part in (labelled, unlabelled))
    return [_quantiles(*np.concatenate(both, axis=1)) for both in zip(*samples, strict=True)]


def _by_series(histograms: Histograms, offsets: Ints) -> list[Floats]:
    """Each as [scores, weights] x bins."""
    table = np.array([histograms.low, _weights(histograms)])
    return [table[:, start:stop] for start, stop in pairwise(histograms.offsets[offsets].tolist())]


def _quantiles(scores: Floats, weights: Floats) -> Floats:
    if not len(scores):
        return scores
    order = scores.argsort()
    running = weights[order].cumsum()
    edges = scores[order[running.searchsorted(_LEVELS * running[-1])]]
    # A score that many rows share gets a cell to itself.
    repeated = edges[1:][edges[1:] == edges[:-1]]
    return np.union1d(edges, np.nextafter(repeated, np.inf))


def _cell_of_bin(histograms: Histograms, edges: list[Floats], stack: Stack) -> Ints:
    middle = histograms.low + (histograms.high / 2 - histograms.low / 2)
    cell = np.repeat(np.arange(len(stack)) * _CELLS, histograms.sizes)
    bounds = histograms.offsets[stack.offsets].tolist()
    for its, (start, stop) in zip(edges, pairwise(bounds), strict=True):
        if start < stop:
            cell[start:stop] += its.searchsorted(middle[start:stop], side="right")
    return cell
