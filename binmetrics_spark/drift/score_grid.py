"""Scores on grids of quantiles, on which a period can be compared with its baseline.

A baseline's grid comes from the blocks of periods that it lies in. So it stays fine where the scores have
moved, and a period's rows are final when its block ends.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, offsets_of, spans, sum_by
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.series import Series, quantile_levels

DECILES = 10
# About this many bins, from evenly spaced periods of at most so many, are enough to place the quantiles.
_SAMPLE_BINS, _SAMPLE_PERIODS = 1 << 14, 128
_LEVELS = quantile_levels(100)
# A grid with fewer leaves its last ones empty, so that no sum depends on the other series of its block.
_CELLS = len(_LEVELS) + 1


@dataclass(frozen=True)
class ScoreGrid:
    """Weights, as copies x cells in ascending order of score. An entry has a copy on each grid it serves."""

    series: Series
    entries: Ints  # of each copy
    grid: Ints  # of each copy, ascending
    is_sampled: Bools
    baselines: Baselines  # among the copies

    @classmethod
    def of(cls, series: Series, view: Ints, baselines: Baselines) -> Self:
        """`baselines` are among the entries of the `view`."""
        baselines, size = baselines.trimmed(), len(series.stack)
        members, tested = baselines.members, view[baselines.tested]
        starts, sizes, grid_of = _sources(series, view, baselines)
        of_tests = grid_of[baselines.baseline]
        sources, of_sources = spans(starts, sizes), np.repeat(np.arange(len(sizes)), sizes)
        bins = sum_by(of_sources, series.bins[sources].astype(np.float64), len(sizes)).astype(np.int64)
        stride = 1 + np.maximum(bins // _SAMPLE_BINS, sizes // _SAMPLE_PERIODS)
        is_sampled = ((starts + sizes - 1)[of_sources] - sources) % stride[of_sources] == 0
        wanted = (
            (of_sources * size + sources)[is_sampled],
            of_tests * size + tested,
            grid_of[members.baseline] * size + view[members.entry],
        )
        copies, places = np.unique(np.concatenate(wanted), return_inverse=True)
        sampled, own, of_members = np.split(places, np.cumsum([len(its) for its in wanted[:-1]]))
        grid, entries = np.divmod(copies, size)
        weekday = series.timeline.weekday[series.stack.position[entries]]
        among_copies = replace(
            baselines, members=replace(members, entry=of_members, weekday=weekday), tested=own
        )
        return cls(series, entries, grid, np.bincount(sampled, minlength=len(copies)) > 0, among_copies)

    @property
    def classes(self) -> tuple[Floats, Floats]:
        """The positives and the negatives."""
        labelled, cell = self._placed[0]
        return self._table(cell, labelled.sum("positives")), self._table(cell, labelled.sum("negatives"))

    @cached_property
    def scored(self) -> Floats:
        """Labelled or not."""
        (labelled, cell), (unlabelled, unlabelled_cell) = self._placed
        table = self._table(cell, _weights(labelled))
        np.add.at(table.reshape(-1), unlabelled_cell, _weights(unlabelled))
        return table

    @cached_property
    def in_trials(self) -> Floats:
        """`scored`, scaled to as many unweighted rows as each period's are worth."""
        return np.asarray(self.scored * self.series.trials_per_weight[self.entries, None])

    @cached_property
    def usual_ranks(self) -> Floats:
        """Grids x cells, among the scores that each was made from."""
        own = np.split(self.in_trials[self.is_sampled], self._sample_offsets[1:-1])
        return mid_ranks(np.array([cells.sum(axis=0) for cells in own]))

    @cached_property
    def usual_deciles(self) -> Floats:
        """`in_trials`, by the deciles of `usual_ranks`."""
        return by_bin(decile_of(self.usual_ranks)[self.grid], DECILES, self.in_trials)[0]

    @cached_property
    def _offsets(self) -> Ints:
        return offsets_of(np.bincount(self.grid))

    @cached_property
    def _sample_offsets(self) -> Ints:
        return offsets_of(self.is_sampled.view(np.int8))[self._offsets]

    @cached_property
    def _placed(self) -> list[tuple[Histograms, Ints]]:
        """The labelled and the unlabelled bins, with their cells, numbered on from one copy to the next."""
        parts = self.series.counts.labelled, self.series.counts.unlabelled
        sampled = self.entries[self.is_sampled]
        samples = (_by_grid(part.take(sampled), self._sample_offsets) for part in parts)
        edges = [_quantiles(*np.concatenate(both, axis=1)) for both in zip(*samples, strict=True)]
        copies = (part.take(self.entries) for part in parts)
        return [(bins, _cell_of_bin(bins, edges, self._offsets)) for bins in copies]

    def _table(self, cell: Ints, weights: Floats) -> Floats:
        return sum_by(cell, weights, len(self.entries) * _CELLS).reshape(-1, _CELLS)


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


def _sources(series: Series, view: Ints, baselines: Baselines) -> tuple[Ints, Ints, Ints]:
    """The first entry that each grid is made from, the number of them, and the grid of each baseline."""
    stack, members, timeline = series.stack, baselines.members, series.timeline
    filled, length = np.flatnonzero(members.sizes), timeline.block_length
    first, last = (view[members.entry[members.offsets[filled + side] - side]] for side in (0, 1))
    # Through the period that follows it, so that the trailing baselines of one block share a grid.
    end = ((stack.position[last] + timeline.lanes) // length + 1) * length
    starts, stops = np.zeros((2, len(members)), np.int64)
    starts[filled] = stack.first_from(stack.series[first], stack.position[first] // length * length)
    stops[filled] = stack.first_from(stack.series[first], end)
    _, distinct, grid = np.unique(starts * (len(stack) + 1) + stops, return_index=True, return_inverse=True)
    return starts[distinct], (stops - starts)[distinct], grid


def _weights(histograms: Histograms) -> Floats:
    return histograms.sum("positives") + histograms.sum("negatives")


def _by_grid(histograms: Histograms, offsets: Ints) -> list[Floats]:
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
    is_repeated = edges[1:] == edges[:-1]
    return np.union1d(edges, np.nextafter(edges[1:][is_repeated], np.inf)) if is_repeated.any() else edges


def _cell_of_bin(histograms: Histograms, edges: list[Floats], offsets: Ints) -> Ints:
    low, high = histograms.low, histograms.high
    middle = low if high is low else low + (high / 2 - low / 2)
    cell = np.repeat(np.arange(len(histograms)) * _CELLS, histograms.sizes)
    for its, (start, stop) in zip(edges, pairwise(histograms.offsets[offsets].tolist()), strict=True):
        if start < stop:
            cell[start:stop] += its.searchsorted(middle[start:stop], side="right")
    return cell
