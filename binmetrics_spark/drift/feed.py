"""The feed of labels: the last step through which they have come, and whether they have stalled."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import pdtr

from binmetrics_spark.counts.arrays import Floats, sum_by
from binmetrics_spark.counts.label_window import WHOLE_STEP, silent_steps
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.clock import LabelClock
from binmetrics_spark.drift.series import Series

# Older labels are left out on both sides, which bounds the memory.
_MOST_AGES = 120
# A stall opens an incident, so it takes more evidence than calling a period provisional does.
_LEAST_EXPECTED = 15


class Feed(NamedTuple):
    through: int
    is_stalled: bool = False
    arrived: float = 0  # since then
    expected: float = 0

    @classmethod
    def of_each(cls, series: Series, clock: LabelClock) -> list[Self]:
        """Each step's labels, for whichever period, against those that the usual delays would bring."""
        by_age, stack = series.counts.arrivals, series.stack
        last = max(clock.newest, min(clock.due, clock.newest + _MOST_AGES))
        is_kept = (by_age.low >= 0) & (by_age.low < _MOST_AGES)
        ages = int(by_age.low[is_kept].max(initial=0)) + 1
        cell = by_age.group_of_bin * ages + by_age.low.astype(np.int64)
        arrived = sum_by(cell[is_kept], by_age.sum("rows")[is_kept], len(stack) * ages).reshape(-1, ages)
        baselines = Baselines.of(stack, ~series.lacks_labels & arrived.any(axis=1), series.monitoring)
        baselines = baselines.by_weekday()
        usual = baselines.alike(arrived) / np.maximum(baselines.alike(series.rows), 1)[:, None]
        expected = usual * (series.rows * baselines.is_enough)[:, None]

        # From here on, the last step comes first.
        back = last - (clock.steps[clock.grain][stack.position][:, None] + np.arange(ages))
        width = len(series.timeline) + _MOST_AGES + 1
        is_past = (back >= 0) & (back < width)
        cell = (back + width * stack.series[:, None])[is_past]
        came, due = (
            sum_by(cell, values[is_past], stack.count * width).reshape(-1, width)
            for values in (arrived, expected)
        )
        return [cls._of(*its, last, clock) for its in zip(came, due, strict=True)]

    @classmethod
    def _of(cls, came: Floats, due: Floats, last: int, clock: LabelClock) -> Self:
        whole = clock.newest - (not clock.is_whole)
        # Labels with a date and no time cannot say how much of their day has passed, but their number can.
        newest = last - clock.newest
        whole = clock.newest if due[newest] and came[newest] >= WHOLE_STEP * due[newest] else whole
        unripe = last - max(min(clock.due, last), whole)
        came, due = came[unripe:], due[unripe:]
        if not (silent := silent_steps(came, due, _LEAST_EXPECTED)):
            return cls(whole)
        through = min(last - unripe - silent, whole)
        return cls(through, silent >= clock.patience, float(came[:silent].sum()), float(due[:silent].sum()))

    @property
    def p_value(self) -> float:
        return float(pdtr(self.arrived, self.expected))
