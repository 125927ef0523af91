"""The one form that every tested signal takes: a share of some number of independent trials per period."""

from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.intervals import effective_rows

# A count is a share of so many trials that its log-odds are its logarithm and its noise is Poisson's.
COUNT_TRIALS = 2.0**50
# The variation between periods, in log-odds, that is assumed where too few periods can show it.
ASSUMED_VARIATION = 0.05


class Shares(NamedTuple):
    value: Floats
    trials: Floats

    @classmethod
    def of_rate(cls, rate: Rate, squares: Rate) -> Self:
        """Each period is lent a typical hit and miss, in case it lacks the heavy rows that others have."""
        weights, squared = np.array(rate), np.array(squares)
        typical = ratio(squared.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True))
        typical[np.isnan(typical)] = ratio(squared.sum(), weights.sum())
        rows = effective_rows(Rate(*(weights + typical)), Rate(*(squared + typical**2)))
        total = weights.sum(axis=0)
        return cls(rate.value, np.where(total > 0, rows * total / (total + typical.sum()), np.nan))

    @classmethod
    def of_count(cls, count: Floats) -> Self:
        return cls(count / COUNT_TRIALS, np.full(len(count), COUNT_TRIALS))

    @property
    def table(self) -> Floats:
        """Periods x [hits, misses]."""
        return np.stack([self.value * self.trials, (1 - self.value) * self.trials], axis=-1)

    @property
    def inside(self) -> Floats:
        """The value, kept half a trial away from 0 and 1 so that its log-odds are finite."""
        margin = np.minimum(ratio(0.5, self.trials), 0.5)
        return np.asarray(np.clip(self.value, margin, 1 - margin))
