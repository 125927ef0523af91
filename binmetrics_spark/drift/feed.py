"""The feed of labels: the last step through which they have come, and whether they have stalled."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import pdtr

from binmetrics_spark.counts.arrays import sum_by
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.clock import WHOLE_STEP, LabelClock
from binmetrics_spark.drift.series import Series

# Older labels are left out on both sides, which bounds the memory.
_MOST_AGES = 120
# A stall is a run of steps with at most this share of the expected labels, of which there must be enough.
_TRICKLE, _LEAST_EXPECTED = 0.05, 15
_NEARLY_ALL = 0.97


class Feed(NamedTuple):
    through: int
    longest_delay: int = 0  # but for the last few positives
    is_stalled: bool = False
    arrived: float = 0  # since then
    expected: float = 0

    @classmethod
    def of(cls, series: Series, clock: LabelClock) -> Self:
        """Each step's labels, for whichever period, against those that the usual delays would bring."""
        by_age, steps = series.counts.arrivals, clock.steps[clock.grain]
        first, delay = int(steps[series.positions[0]]), _longest_delay(series)
        whole = clock.newest - (not clock.is_whole)
        last = max(clock.newest, min(clock.due, clock.newest + _MOST_AGES))
        is_kept = (by_age.low >= 0) & (by_age.low < _MOST_AGES)
        if not is_kept.any() or last < first:
            return cls(whole, delay)
        ages, periods = int(by_age.low[is_kept].max()) + 1, len(series.timeline)
        cell = series.positions[by_age.group_of_bin] * ages + by_age.low.astype(np.int64)
        arrived = sum_by(cell[is_kept], by_age.sum("rows")[is_kept], periods * ages).reshape(periods, ages)
        baselines = Baselines.of(series.timeline, ~series.lacks_labels & arrived.any(axis=1), series.settings)
        baselines = baselines.by_weekday()
        usual = baselines.alike(arrived) / np.maximum(baselines.alike(series.rows), 1)[:, None]
        expected = usual * (series.rows * baselines.is_enough)[:, None]

        # From here on, the last step comes first.
        back = last - (steps[:, None] + np.arange(ages))
        is_past = (back >= 0) & (back <= min(last - first, periods + _MOST_AGES))
        came, due = (
            sum_by(back[is_past], values[is_past], last - whole + 1) for values in (arrived, expected)
        )
        # Labels with a date and no time cannot say how much of their day has passed, but their number can.
        newest = last - clock.newest
        whole = clock.newest if due[newest] and came[newest] >= WHOLE_STEP * due[newest] else whole
        unripe = last - max(min(clock.due, last), whole)
        came, due = np.cumsum(came[unripe:]), np.cumsum(due[unripe:])
        # The likeliest run in which a hundredth of the labels came.
        run = int(np.argmax(came * np.log(0.01) + 0.99 * due))
        if due[run] < _LEAST_EXPECTED or came[run] > _TRICKLE * due[run]:
            return cls(whole, delay)
        through = min(last - unripe - run - 1, whole)
        return cls(through, delay, run + 1 >= clock.patience, float(came[run]), float(due[run]))

    @property
    def p_value(self) -> float:
        return float(pdtr(self.arrived, self.expected))


def _longest_delay(series: Series) -> int:
    """By the older half of the periods, which have had the time to show it."""
    by_age = series.counts.arrivals.take(np.arange((len(series.counts) + 1) // 2))
    if not (weights := by_age.sum("positive_weight")).any():
        return 0
    order = np.argsort(by_age.low)
    return int(by_age.low[order][np.searchsorted(np.cumsum(weights[order]), _NEARLY_ALL * weights.sum())])
