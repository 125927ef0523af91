"""Past spikes. Left in a baseline, they would shift the expected value and widen the band."""

import numpy as np
from scipy.special import logit

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.drift.baselines import WEEKDAYS, Members
from binmetrics_spark.drift.shares import Shares

# The variation between periods, in log-odds, that is assumed where too few periods can show it.
ASSUMED_VARIATION = 0.05
_DEVIATIONS = 4.5
_MEDIAN_ABSOLUTE_NORMAL = 0.6745
# Wider than any log-odds, so that one sort orders a baseline by weekday and then by value.
_WEEKDAY_GAP = 256.0
# Up to this gap in log-odds a distance grows with the gap. Beyond it, the noise may grow faster.
_GROWS_UP_TO = 4


def find_spikes(shares: Shares, members: Members) -> Bools:
    """For each member, whether it lies far from the median of its weekday."""
    odds, is_spike = logit(shares.inside), np.zeros(len(members.entry), bool)
    if not len(suspects := _wide_baselines(odds, shares.trials, members)):
        return is_spike
    places, members = members.places(suspects), members.take(suspects)
    is_member = np.arange(members.sizes.max()) < members.sizes[:, None]
    entry = np.zeros(is_member.shape, np.int64)
    entry[is_member] = members.entry
    values = np.where(is_member, odds[entry], np.nan)
    residuals = values - _weekday_medians(values, members.weekday[entry], members.weekday_sizes.T)
    distances = _distance(values, residuals, shares.trials[entry])
    # A member that is its weekday's median says nothing about the spread.
    spread = _row_medians(np.where(np.abs(residuals) > 1e-9, distances, np.nan)) / _MEDIAN_ABSOLUTE_NORMAL
    is_spike[places] = (distances > _DEVIATIONS * np.fmax(spread, 1))[is_member]
    return is_spike


def _wide_baselines(odds: Floats, trials: Floats, members: Members) -> Ints:
    """Medians are dear, and no member is further from one than its baseline's extremes are apart."""
    filled = np.flatnonzero(members.sizes)
    starts, values = members.offsets[filled], odds[members.entry]
    high = np.fmax.reduceat(values, starts)
    gap = high - np.fmin.reduceat(values, starts)
    most = _distance(high, gap, np.fmax.reduceat(trials[members.entry], starts))
    return filled[(most > _DEVIATIONS - 1e-6) | (gap > _GROWS_UP_TO)]


def _distance(values: Floats, residuals: Floats, trials: Floats) -> Floats:
    # Sampling noise is taken half-way to the median, since it is overstated at a count of zero.
    noise = ratio(2 + 2 * np.cosh(values - residuals / 2), trials)
    return np.asarray(np.abs(residuals) / np.sqrt(noise + ASSUMED_VARIATION**2))


def _weekday_medians(values: Floats, weekday: Ints, sizes: Ints) -> Floats:
    """Between two middle values the baseline's own median decides, so that one spike in two is found."""
    ordered = np.sort(values + _WEEKDAY_GAP * weekday, axis=1)
    middle = _middle(ordered, sizes.cumsum(axis=1) - sizes, sizes)
    low, high = (side - _WEEKDAY_GAP * np.arange(WEEKDAYS) for side in middle)
    return _in_rows(np.clip(_row_medians(values), low, high), weekday)


def _row_medians(values: Floats) -> Floats:
    """Like `nanmedian`, which is many times slower and warns of empty rows."""
    sizes = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    low, high = _middle(np.sort(values, axis=1), np.zeros_like(sizes), sizes)
    return (low + high) / 2


def _middle(ordered: Floats, starts: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    low, high = (
        _in_rows(ordered, np.minimum(np.maximum(starts + step, 0), ordered.shape[1] - 1))
        for step in ((sizes - 1) // 2, sizes // 2)
    )
    return low, high


def _in_rows(table: Floats, columns: Ints) -> Floats:
    return np.asarray(table.take(columns + table.shape[1] * np.arange(len(table))[:, None]))
