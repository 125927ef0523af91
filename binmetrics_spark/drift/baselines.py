"""Which periods each period is compared with."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, sum_by
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.settings import Settings

WEEKDAYS = 7
# Seasons use up degrees of freedom. With fewer than this left, the variation cannot be judged.
ENOUGH_FREEDOM = 5
# Weekday -> season, coarsest first: no seasons, the weekend against the rest, each day on its own.
_SEASONS = np.array([[0] * WEEKDAYS, [0, 0, 0, 0, 0, 1, 1], range(WEEKDAYS)])


@dataclass(frozen=True)
class Baselines:
    """One row for each distinct baseline, since all the periods tested against a reference share theirs."""

    members: Ints  # baselines x places: positions in the timeline
    is_member: Bools  # false for padding, and for members that were dropped
    of_period: Ints
    weekday: Ints
    periods: Ints  # for each period, the size of its baseline before any member was dropped

    @classmethod
    def of(cls, timeline: Timeline, is_usable: Bools, settings: Settings) -> Self:
        """The reference, or the latest usable periods however far back they lie."""
        length, reference = len(timeline), timeline.in_reference
        lane_start = timeline.lane * length
        place = lane_start + np.arange(length)
        usable = np.sort(place[is_usable & timeline.is_complete & (True if reference is None else reference)])
        start = np.searchsorted(usable, lane_start)
        if reference is None:
            stop = np.searchsorted(usable, place)
            start = np.maximum(start, stop - settings.baseline_periods)
        else:
            stop = np.searchsorted(usable, lane_start + length)
        sizes = stop - start
        _, first, of_period = np.unique(start * (length + 1) + sizes, return_index=True, return_inverse=True)
        steps = np.arange(sizes.max(initial=1))
        members = np.append(usable % length, 0).take(start[first, None] + steps, mode="clip")
        return cls(members, steps < sizes[first, None], of_period, timeline.weekday, sizes)

    def __len__(self) -> int:
        return len(self.members)

    def without(self, dropped: Bools) -> Self:
        return replace(self, is_member=self.is_member & ~dropped)

    @cached_property
    def sizes(self) -> Floats:
        """Baselines x seasons."""
        return self.by_season(np.ones(len(self.weekday)))

    @cached_property
    def freedom(self) -> Floats:
        return np.asarray(np.maximum(self.sizes - 1, 0).sum(axis=1))

    def by_season(self, values: Floats) -> Floats:
        """Sums of the members' values, as baselines x seasons x any further axis of `values`."""
        sums: Floats = self._membership @ np.where(np.isnan(values), 0, values)
        return sums.reshape(len(self), WEEKDAYS, *values.shape[1:])

    def whole(self, values: Floats) -> Floats:
        """For each baseline, the sum over all its members."""
        return np.asarray(self.by_season(values).sum(axis=1))

    def alike(self, values: Floats) -> Floats:
        """For each period, the sum over the members of its season, or over all if its season has none."""
        sums = self.by_season(values)
        season = self._season_of_weekday[self.of_period, self.weekday]
        is_unseen = self.sizes[self.of_period, season] == 0
        result = sums[self.of_period, season]
        result[is_unseen] = sums[self.of_period[is_unseen]].sum(axis=1)
        return result

    def mean_alike(self, values: Floats, weights: Floats) -> Floats:
        return ratio(self.alike(values * weights), self.alike(weights))

    @cached_property
    def weekday_of_member(self) -> Ints:
        """Numbered on from one baseline to the next."""
        return self.weekday[self.members] + WEEKDAYS * np.arange(len(self))[:, None]

    @cached_property
    def weekday_sizes(self) -> Ints:
        sizes = sum_by(self.weekday_of_member[self.is_member], None, len(self) * WEEKDAYS)
        return sizes.astype(np.int64).reshape(len(self), WEEKDAYS)

    @cached_property
    def _season_of_weekday(self) -> Ints:
        """The finest seasons that each baseline can afford."""
        size, days = self.weekday_sizes.sum(axis=1), np.count_nonzero(self.weekday_sizes, axis=1)
        choice = np.select([size - days > ENOUGH_FREEDOM, size - 2 >= ENOUGH_FREEDOM], [2, 1])
        return np.asarray(_SEASONS[choice])

    @cached_property
    def _membership(self) -> Any:
        from scipy.sparse import coo_array

        day = self.weekday_of_member[self.is_member]
        season = day - day % WEEKDAYS + self._season_of_weekday.ravel()[day]
        shape = (len(self) * WEEKDAYS, len(self.weekday))
        return coo_array((np.ones(len(day)), (season, self.members[self.is_member])), shape=shape).tocsr()
