"""How much a baseline's periods differ beyond what sampling and the day of the week explain."""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.drift.baselines import ENOUGH_FREEDOM, Baselines
from binmetrics_spark.drift.shares import ASSUMED_VARIATION, Shares

# A baseline of one period has no estimate of its variation whose error the test could allow for.
_ASSUMED_FREEDOM = 1000.0


class Variation(NamedTuple):
    """For each period: the variance of its difference from what is expected, and how well that is known."""

    variance: Floats
    freedom: Floats


def share_variation(shares: Shares, baselines: Baselines) -> Variation:
    """In log-odds."""
    trials = baselines.by_season(shares.trials)
    pooled = Shares(ratio(baselines.by_season(shares.value * shares.trials), trials), trials)
    squares = baselines.by_season(shares.value**2 * shares.trials) - trials * pooled.value**2
    information = pooled.inside * (1 - pooled.inside)
    excess = ratio(squares, information) - (baselines.sizes - 1)
    return _by_moments(excess, information, shares.trials, baselines)


def distribution_variation(table: Floats, baselines: Baselines) -> Variation:
    """In units of PSI, from periods x bins of trials."""
    trials, pooled = table.sum(axis=1), baselines.by_season(table)
    squares = baselines.by_season(ratio(table**2, trials[:, None]))
    pearson = pooled.sum(axis=2) * (np.nansum(ratio(squares, pooled), axis=2) - 1)
    excess = pearson - (baselines.sizes - 1) * (np.count_nonzero(pooled, axis=2) - 1)
    return _by_moments(excess, np.ones_like(excess), trials, baselines)


def _by_moments(excess: Floats, information: Floats, trials: Floats, baselines: Baselines) -> Variation:
    """DerSimonian and Laird's estimate, from how far each season's chi-square exceeds its mean."""
    total = baselines.by_season(trials)
    weight = information * (total - ratio(baselines.by_season(trials**2), total))
    is_informative = baselines.sizes > 1
    estimate = ratio(excess.sum(axis=1, where=is_informative), weight.sum(axis=1, where=is_informative))
    is_known = baselines.freedom >= ENOUGH_FREEDOM
    variance = np.fmax(estimate, np.where(is_known, 0, ASSUMED_VARIATION**2))
    freedom = np.where(baselines.freedom > 0, np.maximum(baselines.freedom, ENOUGH_FREEDOM), _ASSUMED_FREEDOM)
    # The expected value is a mean of periods that vary too.
    of_expected = ratio(baselines.alike(trials**2), baselines.alike(trials) ** 2)
    return Variation(variance[baselines.of_period] * (1 + of_expected), freedom[baselines.of_period])
