"""The periods of many series of one grain, end to end, so that one NumPy call serves them all."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, sum_by
from binmetrics_spark.drift.timeline import Timeline


@dataclass(frozen=True)
class Stack:
    """Each entry is one period of one series. They go by series, then by time, and may leave periods out."""

    timeline: Timeline
    count: int  # of series
    series: Ints
    position: Ints  # in the timeline
    # Of each series: the position before which its entries are borrowed, and from which. See `launches`.
    launch: Ints
    predecessor: Ints  # -1 where the stack has none

    @classmethod
    def full(cls, timeline: Timeline, count: int) -> Self:
        series, position = np.divmod(np.arange(count * len(timeline)), len(timeline))
        return cls(timeline, count, series, position, np.zeros(count, np.int64), np.full(count, -1))

    def __len__(self) -> int:
        return len(self.series)

    def take(self, entries: Ints) -> Self:
        return replace(self, series=self.series[entries], position=self.position[entries])

    @cached_property
    def offsets(self) -> Ints:
        return np.searchsorted(self.series, np.arange(self.count + 1))

    def entries_of(self, series: int) -> Ints:
        return np.arange(self.offsets[series], self.offsets[series + 1])

    def first_from(self, series: Ints, position: Ints) -> Ints:
        """The first entry of each series at that position or later, or else the end of the series."""
        periods = len(self.timeline)
        places = self.series * periods + self.position
        return np.asarray(np.searchsorted(places, series * periods + position.clip(max=periods)))

    @cached_property
    def lane(self) -> Ints:
        """Numbered on from one series to the next, so that no series is compared with another."""
        return self.series * (int(self.timeline.lane.max()) + 1) + self.timeline.lane[self.position]

    @cached_property
    def is_borrowed(self) -> Bools:
        return self.position < self.launch[self.series]

    @property
    def is_complete(self) -> Bools:
        return self.timeline.is_complete[self.position]

    def total(self, values: Floats | Bools) -> Floats:
        """For each entry, the sum over its series."""
        return sum_by(self.series, values, self.count)[self.series]

    def total_until(self, values: Floats) -> Floats:
        """For each entry, the sum over itself and the earlier ones of its series."""
        return np.cumsum(self.laid_out(values), axis=1)[self.series, self.position]

    def total_from(self, values: Floats | Bools) -> Floats:
        """For each entry, the sum over itself and the later ones of its series."""
        return np.cumsum(self.laid_out(values)[:, ::-1], axis=1)[:, ::-1][self.series, self.position]

    def laid_out(self, values: Floats | Bools) -> Floats:
        """As series x periods, with zeros for those that are left out."""
        result = np.zeros((self.count, len(self.timeline)))
        result[self.series, self.position] = values
        return result

    def runs(self, length: int) -> Ints:
        """[Itself, the period before it in its lane, ...] x entries, and -1 for a period that is left out."""
        if not len(self):
            return np.empty((length, 0), np.int64)
        # The gaps keep a run from reaching into another lane.
        place = self.series * len(self.timeline) + self.timeline.by_lane[self.position] + length * self.lane
        place += length - place.min()
        entry = np.full(place.max() + 1, -1)
        entry[place] = np.arange(len(self))
        return entry[place - np.arange(length)[:, None]]
