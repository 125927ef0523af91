"""Finds past incidents in a baseline. Left in, one would shift the expected value and widen the band."""

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, log_odds, ratio
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.shares import ASSUMED_VARIATION, Shares

_DEVIATIONS = 4.5
_MEDIAN_ABSOLUTE_NORMAL = 0.6745
# Wider than any log-odds, so that one sort orders a baseline by weekday and then by value.
_WEEKDAY_GAP = 256.0


def find_spikes(shares: Shares, baselines: Baselines) -> Bools:
    """The members that lie far from the median of their weekday, as baselines x places."""
    values = np.where(baselines.is_member, log_odds(shares.inside)[baselines.members], np.nan)
    residuals = values - _weekday_medians(values, baselines)
    # Sampling noise is taken half-way to the median, since it is overstated at a count of zero.
    noise = ratio(2 + 2 * np.cosh(values - residuals / 2), shares.trials[baselines.members])
    distances = np.abs(residuals) / np.sqrt(noise + ASSUMED_VARIATION**2)
    # A member that is its weekday's median says nothing about the spread.
    spread = _row_medians(np.where(np.abs(residuals) > 1e-9, distances, np.nan)) / _MEDIAN_ABSOLUTE_NORMAL
    return np.asarray(distances > _DEVIATIONS * np.fmax(spread, 1))


def _weekday_medians(values: Floats, baselines: Baselines) -> Floats:
    """Between two middle values the baseline's own median decides, so that one spike in two is found."""
    sizes = baselines.weekday_sizes
    ordered = np.sort(values + _WEEKDAY_GAP * baselines.weekday[baselines.members], axis=1)
    middle = _middle(ordered, sizes.cumsum(axis=1) - sizes, sizes)
    low, high = (side - _WEEKDAY_GAP * np.arange(sizes.shape[1]) for side in middle)
    return np.asarray(np.clip(_row_medians(values), low, high).ravel()[baselines.weekday_of_member])


def _row_medians(values: Floats) -> Floats:
    """Like `nanmedian`, which is many times slower and warns of empty rows."""
    sizes = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    low, high = _middle(np.sort(values, axis=1), np.zeros_like(sizes), sizes)
    return (low + high) / 2


def _middle(ordered: Floats, starts: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    low, high = (
        np.take_along_axis(ordered, np.clip(starts + step, 0, ordered.shape[1] - 1), axis=1)
        for step in ((sizes - 1) // 2, sizes // 2)
    )
    return low, high
