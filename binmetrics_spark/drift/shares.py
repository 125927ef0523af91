"""The one form that every tested signal takes: a share of some independent trials for each period."""

from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio
from binmetrics_spark.drift.stack import Stack
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.intervals import effective_rows

# A count is a share of so many trials that its log-odds are its logarithm and its noise is Poisson's.
COUNT_TRIALS = 2.0**50


class Shares(NamedTuple):
    value: Floats
    trials: Floats

    @classmethod
    def of_rate(cls, rate: Rate, squares: Rate, stack: Stack) -> Self:
        """Each period is lent a typical hit and miss, in case it lacks heavy rows that earlier ones had."""
        weights, squared = np.array(rate), np.array(squares)
        all_weights, all_squared = (np.array([*map(stack.total_until, sides)]) for sides in (rate, squares))
        of_either = ratio(all_squared.sum(axis=0), all_weights.sum(axis=0))
        typical = np.where(all_weights == 0, of_either, ratio(all_squared, all_weights))
        rows = effective_rows(Rate(*(weights + typical)), Rate(*(squared + typical**2)))
        total = weights.sum(axis=0)
        return cls(rate.value, np.where(total > 0, rows * total / (total + typical.sum(axis=0)), np.nan))

    @classmethod
    def of_count(cls, count: Floats) -> Self:
        return cls(count / COUNT_TRIALS, np.full(len(count), COUNT_TRIALS))

    def take(self, entries: Ints) -> Self:
        return type(self)(self.value[entries], self.trials[entries])

    @property
    def table(self) -> Floats:
        """Periods x [hits, misses]. It lies column by column, since NumPy is slow to sum short rows."""
        return np.stack([self.value * self.trials, (1 - self.value) * self.trials]).T

    @property
    def inside(self) -> Floats:
        """The value, kept half a trial away from 0 and 1 so that its log-odds are finite."""
        margin = np.minimum(ratio(0.5, self.trials), 0.5)
        return np.asarray(np.minimum(np.maximum(self.value, margin), 1 - margin))
