"""Each period's share, and the earlier periods that it is compared with, less their past incidents."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.special import logit

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, sum_by
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.intervals import effective_rows
from binmetrics_spark.settings import Settings

# A count is a share of so many trials that its log-odds are its logarithm and its noise is Poisson's.
COUNT_TRIALS = 2.0**50
# The variation between periods, in log-odds, that is assumed where too few periods can show it.
ASSUMED_VARIATION = 0.05
WEEKDAYS = 7
# Seasons use up degrees of freedom. With fewer than this left, the variation cannot be judged.
ENOUGH_FREEDOM = 5
# Weekday -> season, coarsest first: no seasons, the weekend against the rest, each day on its own.
_SEASONS = np.array([[0] * WEEKDAYS, [0, 0, 0, 0, 0, 1, 1], range(WEEKDAYS)])
_DEVIATIONS = 4.5
_MEDIAN_ABSOLUTE_NORMAL = 0.6745
# Wider than any log-odds, so that one sort orders a baseline by weekday and then by value.
_WEEKDAY_GAP = 256.0


class Shares(NamedTuple):
    """The one form that every tested signal takes: a share of some independent trials per period."""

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

    def take(self, positions: Ints) -> Self:
        return type(self)(self.value[positions], self.trials[positions])

    @property
    def table(self) -> Floats:
        """Periods x [hits, misses]."""
        return np.stack([self.value * self.trials, (1 - self.value) * self.trials], axis=-1)

    @property
    def inside(self) -> Floats:
        """The value, kept half a trial away from 0 and 1 so that its log-odds are finite."""
        margin = np.minimum(ratio(0.5, self.trials), 0.5)
        return np.asarray(np.clip(self.value, margin, 1 - margin))


@dataclass(frozen=True)
class Baselines:
    """One row for each distinct baseline, since all the periods tested against a reference share theirs."""

    members: Ints  # baselines x places: positions in the timeline
    is_member: Bools  # false for padding, and for members that were dropped
    of_period: Ints
    weekday: Ints
    periods: Ints  # for each period, the size of its baseline before any member was dropped
    is_enough: Bools  # and whether that allows a test
    is_by_weekday: Bools | bool = False  # for each baseline

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        is_usable: Bools,
        settings: Settings,
        restart: Ints | None = None,
        lag: int = 0,
    ) -> Self:
        """The reference, or the latest usable periods however far back they lie, at least `lag` before.

        A period with a `restart` above 0 looks back no further than that, where a new reference begins.
        """
        length, reference = len(timeline), timeline.in_reference
        restart = np.zeros(length, np.int64) if restart is None else restart
        lane_start, position = timeline.lane * length, np.arange(length)
        may_serve = (
            is_usable & timeline.is_complete & (True if reference is None else reference | (restart > 0))
        )
        usable = np.sort((lane_start + position)[may_serve])
        start = np.searchsorted(usable, lane_start + restart)
        stop = np.searchsorted(usable, lane_start + np.maximum(position - lag, restart))
        least = least_history(settings)
        if reference is None:
            start = np.maximum(start, stop - settings.baseline_periods)
            is_enough = stop - start >= least
        else:
            end = np.searchsorted(usable, lane_start + np.flatnonzero(reference).max(initial=-1) + 1)
            stop = np.where(restart > 0, np.minimum(stop, start + settings.baseline_periods), end)
            is_enough = stop - start >= np.where(restart > 0, least, 1)
        sizes = stop - start
        _, first, of_period = np.unique(start * (length + 1) + sizes, return_index=True, return_inverse=True)
        steps = np.arange(sizes.max(initial=1))
        members = np.append(usable % length, 0).take(start[first, None] + steps, mode="clip")
        return cls(members, steps < sizes[first, None], of_period, timeline.weekday, sizes, is_enough)

    def __len__(self) -> int:
        return len(self.members)

    def apart(self, periods: Ints) -> tuple[Ints, Self]:
        """For values that depend on the period under test: a row of positions for each, and baselines.

        A row has the members and then the period itself. The baselines are those of the flattened rows.
        """
        rows = np.column_stack([self.members[self.of_period[periods]], periods])
        count, width = rows.shape
        of_row = np.repeat(np.arange(count), width)
        return rows, type(self)(
            np.arange(rows.size).reshape(count, width)[:, :-1],
            self.is_member[self.of_period[periods]],
            of_row,
            self.weekday[rows.ravel()],
            self.periods[periods][of_row],
            self.is_enough[periods][of_row],
        )

    def by_weekday(self, where: Bools | bool = True) -> Self:
        """However few the members, since labels may come on some weekdays only."""
        return replace(self, is_by_weekday=where)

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
        return np.asarray(_SEASONS[np.where(self.is_by_weekday, 2, choice)])

    @cached_property
    def _membership(self) -> Any:
        day = self.weekday_of_member[self.is_member]
        season = day - day % WEEKDAYS + self._season_of_weekday.ravel()[day]
        shape = (len(self) * WEEKDAYS, len(self.weekday))
        return coo_array((np.ones(len(day)), (season, self.members[self.is_member])), shape=shape).tocsr()


def least_history(settings: Settings) -> int:
    return min(settings.min_history, settings.baseline_periods)


def with_history(
    timeline: Timeline, is_usable: Bools, start: int, stop: int, settings: Settings, lag: int = 0
) -> Ints:
    """These positions, and the others that their baselines can draw on. `lag` is within a lane."""
    if timeline.in_reference is None:
        usable = np.flatnonzero((is_usable & timeline.is_complete)[:start])
        lanes = (usable[timeline.lane[usable] == lane] for lane in np.unique(timeline.lane))
        before = np.concatenate([its[-settings.baseline_periods - lag :] for its in lanes])
    else:
        before = np.flatnonzero(is_usable & (timeline.in_reference | (np.arange(len(timeline)) < start)))
    return np.union1d(before, np.arange(start, min(stop, len(timeline))))


def find_spikes(shares: Shares, baselines: Baselines) -> Bools:
    """The members that lie far from the median of their weekday, as baselines x places.

    Left in, a past incident would shift the expected value and widen the band.
    """
    values = np.where(baselines.is_member, logit(shares.inside)[baselines.members], np.nan)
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
