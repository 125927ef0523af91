"""A series' histograms on one grid of quantiles, so that its periods can be added and compared."""

from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio, sum_by
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.series import Series

# About this many bins, from evenly spaced periods, are enough to place the quantiles.
_SAMPLE_BINS = 1 << 16


class ScoreGrid(NamedTuple):
    """Weights, as periods x cells in ascending order of score."""

    positives: Floats
    negatives: Floats
    scored: Floats  # labelled or not

    @classmethod
    def of(cls, series: Series) -> Self:
        labelled, unlabelled = series.counts.labelled, series.counts.unlabelled
        edges = _edges(labelled, unlabelled)
        positives, negatives = _on_grid(labelled, edges, "positives", "negatives")
        (unknown,) = _on_grid(unlabelled, edges, "negatives")
        tables = (positives, negatives, positives + negatives + unknown)
        return cls(*(series.laid_out(table, 0) for table in tables))


def quantile_levels(steps: int) -> Floats:
    """Rare classes live in the tails, so those are cut finer than the even steps."""
    tail = np.geomspace(1e-6, 1 / steps, steps // 5, endpoint=False)
    return np.concatenate([tail, np.arange(1, steps) / steps, 1 - tail[::-1]])


def mid_ranks(weights: Floats) -> Floats:
    """The share of the weight below the middle of each cell."""
    return ratio(np.cumsum(weights, axis=-1) - weights / 2, weights.sum(axis=-1, keepdims=True))


def _edges(labelled: Histograms, unlabelled: Histograms) -> Floats:
    stride = 1 + (len(labelled.low) + len(unlabelled.low)) // _SAMPLE_BINS
    periods = np.arange(len(labelled))[::-stride]
    sample = Histograms.concat([labelled.take(periods), unlabelled.take(periods)])
    if not len(sample.low):
        return np.empty(0)
    order = np.argsort(sample.low)
    low = sample.low[order]
    running = np.cumsum((sample.sum("positives") + sample.sum("negatives"))[order])
    edges = low[np.searchsorted(running, quantile_levels(100) * running[-1])]
    # A score that many rows share gets a cell to itself.
    distinct, repeats = np.unique(edges, return_counts=True)
    return np.union1d(distinct, np.nextafter(distinct[repeats > 1], np.inf))


def _on_grid(histograms: Histograms, edges: Floats, *names: str) -> list[Floats]:
    groups, cells = len(histograms), len(edges) + 1
    middle = histograms.low + (histograms.high / 2 - histograms.low / 2)
    code = histograms.group_of_bin * cells + np.searchsorted(edges, middle, side="right")
    return [sum_by(code, histograms.sum(name), groups * cells).reshape(groups, cells) for name in names]
