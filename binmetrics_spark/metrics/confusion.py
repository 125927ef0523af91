"""The confusion matrix, at one threshold or at each point of a curve."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.rows import Status


@dataclass(frozen=True)
class Confusion:
    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats

    @classmethod
    def at_thresholds(cls, sums: Floats) -> Self:
        """From the kernel's `weights` or `squares`, to arrays of groups x thresholds."""
        flagged, passed = split_at_thresholds(sums)
        positive, negative = Status.POSITIVE, Status.NEGATIVE
        return cls(flagged[:, positive], flagged[:, negative], passed[:, positive], passed[:, negative])

    @property
    def positives(self) -> Floats:
        return self.tp + self.fn

    @property
    def negatives(self) -> Floats:
        return self.fp + self.tn

    @property
    def flagged(self) -> Floats:
        return self.tp + self.fp

    @property
    def total(self) -> Floats:
        return self.positives + self.negatives


class Rate(NamedTuple):
    """A share of rows. Keeping both parts lets one formula give the value and its interval."""

    hits: Floats
    misses: Floats

    @property
    def value(self) -> Floats:
        return ratio(self.hits, self.hits + self.misses)


def split_at_thresholds(sums: Floats) -> tuple[Floats, Floats]:
    """What is at or above each threshold, and what is below. Both are sums, so neither loses digits."""
    return np.cumsum(sums[..., :0:-1], axis=-1)[..., ::-1], np.cumsum(sums[..., :-1], axis=-1)
