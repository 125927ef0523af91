"""The earlier periods that each period is compared with, and sums over them by season."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, offsets_of, spans, sum_by
from binmetrics_spark.drift.panel import Panel
from binmetrics_spark.plan import Monitoring

WEEKDAYS = 7
# Seasons use up degrees of freedom. With fewer than this left, the variation cannot be judged.
ENOUGH_FREEDOM = 5
# Weekday -> season, coarsest first: no seasons, the weekend against the rest, each day on its own.
_SEASONS = np.array([[0] * WEEKDAYS, [0, 0, 0, 0, 0, 1, 1], range(WEEKDAYS)])


@dataclass(frozen=True)
class Members:
    """Those of some distinct baselines, end to end. Seasons are numbered on from one baseline to the next."""

    entry: Ints  # in the panel
    sizes: Ints  # of each baseline
    weekday: Ints  # of each entry of the panel
    is_by_weekday: Bools  # for each baseline

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.sizes)

    @cached_property
    def baseline(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.sizes)

    def places(self, baselines: Ints) -> Ints:
        """Where the members of these baselines are."""
        return spans(self.offsets[baselines], self.sizes[baselines])

    def take(self, baselines: Ints) -> Self:
        entry = self.entry[self.places(baselines)]
        return type(self)(entry, self.sizes[baselines], self.weekday, self.is_by_weekday[baselines])

    def without(self, dropped: Bools) -> Self:
        lost = np.bincount(self.baseline[dropped], minlength=len(self))
        return replace(self, entry=self.entry[~dropped], sizes=self.sizes - lost)

    def by_season(self, values: Floats) -> Floats:
        """Sums of the members' values, as seasons x any further axis of `values`."""
        sums: Floats = self.matrix @ _without_nan(values)
        return sums

    def by_baseline(self, of_seasons: Floats) -> Floats:
        return sum_by(self._baseline_of_season, of_seasons, len(self))

    @cached_property
    def season_sizes(self) -> Ints:
        return np.asarray(np.diff(self.matrix.indptr), np.int64)

    @cached_property
    def freedom(self) -> Floats:
        return self.by_baseline(np.maximum(self.season_sizes - 1.0, 0))

    @cached_property
    def weekday_sizes(self) -> Ints:
        """Weekdays x baselines."""
        return np.bincount(self._day, minlength=WEEKDAYS * len(self)).reshape(WEEKDAYS, len(self))

    @cached_property
    def season_offsets(self) -> Ints:
        return offsets_of(_SEASONS[self._fineness, -1] + 1)

    @cached_property
    def season_of_weekday(self) -> Ints:
        """Weekdays x baselines."""
        return np.asarray(_SEASONS.T.take(self._fineness, axis=1) + self.season_offsets[:-1])

    @cached_property
    def matrix(self) -> Any:
        """Seasons x entries."""
        season, shape = self.season_of_weekday.take(self._day), (self.season_offsets[-1], len(self.weekday))
        return coo_array((np.ones(len(season)), (season, self.entry)), shape=shape).tocsr()

    @cached_property
    def _day(self) -> Ints:
        return (self.weekday * len(self))[self.entry] + self.baseline

    @cached_property
    def _fineness(self) -> Ints:
        """The finest seasons that each baseline can afford."""
        days = np.count_nonzero(self.weekday_sizes, axis=0)
        by_weekday = self.is_by_weekday | (self.sizes - days > ENOUGH_FREEDOM)
        return np.where(by_weekday, 2, self.sizes - 2 >= ENOUGH_FREEDOM)

    @cached_property
    def _baseline_of_season(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.season_offsets))


@dataclass(frozen=True)
class Baselines:
    """For some entries of a panel. Many share theirs: all that are tested against a reference do."""

    members: Members
    tested: Ints  # the entries. The other arrays, and all results, have one value for each
    baseline: Ints
    periods: Ints  # the size of its baseline before any member was dropped
    is_enough: Bools  # and whether that allows a test
    is_borrowed: Bools  # from the model whose traffic the series took over

    @classmethod
    def of(
        cls,
        panel: Panel,
        is_usable: Bools,
        monitoring: Monitoring,
        tested: Ints | None = None,
        restart: Ints | None = None,
        before: Ints | None = None,
        least_after_launch: int | None = None,
        since: int = 0,
    ) -> Self:
        """The reference, or the latest usable periods however far back they lie.

        They lie `before` a position, by default that of the tested entry. An entry of the panel with a
        `restart` above 0 looks back no further than that, where a new reference begins. A launch is a restart
        too, but borrowed periods serve until there are enough of its own. Entries before the position
        `since` get an empty baseline, which costs next to nothing.
        """
        timeline, reference = panel.timeline, panel.timeline.in_reference
        tested = np.arange(len(panel)) if tested is None else tested
        restart = np.zeros(len(panel), np.int64) if restart is None else restart
        before = panel.position[tested] if before is None else before
        launch, may_serve = panel.launch[panel.series], is_usable & panel.is_complete
        if reference is not None:
            may_serve &= panel.in_reference | (restart > 0) | ((launch > 0) & ~panel.is_borrowed)
        phase_start, usable = panel.phase * len(timeline), np.flatnonzero(may_serve)
        usable = usable[np.argsort(phase_start[usable], kind="stable")]
        places, least = (phase_start + panel.position)[usable], least_history(monitoring)
        phase_start, restart, launch = phase_start[tested], restart[tested], launch[tested]

        def between(first: Ints, before: Ints) -> tuple[Ints, Ints, Bools]:
            start = np.searchsorted(places, phase_start + first)
            stop = np.searchsorted(places, phase_start + np.maximum(before, first))
            if reference is None:
                return np.maximum(start, stop - monitoring.baseline_periods), stop, stop - start >= least
            end = np.searchsorted(places, phase_start + np.flatnonzero(reference).max(initial=-1) + 1)
            stop = np.where(first > 0, np.minimum(stop, start + monitoring.baseline_periods), end)
            return start, stop, stop - start >= np.where(first > 0, least, 1)

        start, stop, is_enough = between(np.maximum(restart, launch), before)
        is_borrowed, is_new = np.zeros(len(tested), bool), (launch > restart) & ~is_enough
        if is_new.any():
            old_start, old_stop, is_lent = between(restart, np.minimum(before, launch))
            is_borrowed = is_new & is_lent
            start, stop = np.where(is_borrowed, old_start, start), np.where(is_borrowed, old_stop, stop)
            is_enough |= is_borrowed | (is_new & (stop - start >= (least_after_launch or least)))
        is_wanted = panel.position[tested] >= np.maximum(launch, since)
        start, sizes, is_enough = start * is_wanted, (stop - start) * is_wanted, is_enough & is_wanted
        _, first, baseline = np.unique(
            start * (len(panel) + 1) + sizes, return_index=True, return_inverse=True
        )
        entry, weekday = usable[spans(start[first], sizes[first])], timeline.weekday[panel.position]
        members = Members(entry, sizes[first], weekday, np.zeros(len(first), bool))
        return cls(members, tested, baseline, sizes, is_enough, is_borrowed)

    def take(self, tests: Ints) -> Self:
        of_tests: Iterable[Any] = (self.tested, self.baseline, self.periods, self.is_enough, self.is_borrowed)
        return type(self)(self.members, *(values[tests] for values in of_tests))

    def trimmed(self) -> Self:
        """Without the baselines that nothing is tested against, whose sums then cost nothing."""
        kept, baseline = np.unique(self.baseline, return_inverse=True)
        return replace(self, members=self.members.take(kept), baseline=baseline)

    def apart(self) -> tuple[Ints, Ints, Self]:
        """For values that depend on the period under test: each test gets copies of its own entries.

        Returns each copy's entry, the test that it serves, and the baselines among the copies.
        """
        members, tests = self.members.take(self.baseline), np.arange(len(self.tested))
        entries, count = np.append(members.entry, self.tested), len(members.entry)
        copies = replace(members, entry=np.arange(count), weekday=members.weekday[entries])
        apart = replace(self, members=copies, tested=count + tests, baseline=tests)
        return entries, np.append(members.baseline, tests), apart

    def by_weekday(self, where: Bools | bool = True) -> Self:
        """However few the members, since labels may come on some weekdays only."""
        return replace(self, members=replace(self.members, is_by_weekday=self.members.is_by_weekday | where))

    def without(self, dropped: Bools) -> Self:
        """`dropped` has a value for each member."""
        return replace(self, members=self.members.without(dropped)) if dropped.any() else self

    def whole(self, values: Floats) -> Floats:
        """The sum over all the members."""
        members = self.members
        sums: Floats = _summing(members.entry, members.sizes, len(values)) @ _without_nan(values)
        return sums[self.baseline]

    def alike(self, values: Floats) -> Floats:
        """The sum over the members of the tested period's season, or over all if that has none."""
        return self.of_own_season(self.members.by_season(values))

    def of_own_season(self, of_seasons: Floats) -> Floats:
        sums: Floats = self._seasons @ of_seasons
        return sums

    @cached_property
    def _seasons(self) -> Any:
        """Tests x seasons."""
        members = self.members
        own = members.season_of_weekday[members.weekday[self.tested], self.baseline]
        first, end = members.season_offsets[self.baseline], members.season_offsets[self.baseline + 1]
        is_seen = members.season_sizes[own] > 0
        sizes = np.where(is_seen, 1, end - first)
        return _summing(spans(np.where(is_seen, own, first), sizes), sizes, len(members.season_sizes))


def least_history(monitoring: Monitoring) -> int:
    return min(monitoring.min_history, monitoring.baseline_periods)


def history(panel: Panel, is_usable: Bools, start: int, monitoring: Monitoring, lag: int) -> Ints:
    """The entries of one series that its baselines from `start` on can draw on. `lag` is within a phase."""
    is_earlier = panel.position < start
    if panel.timeline.in_reference is not None:
        return np.flatnonzero(is_usable & (panel.in_reference | is_earlier))
    usable = np.flatnonzero(is_usable & panel.is_complete & is_earlier)
    usable = usable[np.argsort(panel.phase[usable], kind="stable")]
    phase = panel.phase[usable]
    from_end = np.searchsorted(phase, phase, side="right") - np.arange(len(usable))
    return usable[from_end <= monitoring.baseline_periods + lag]


def _summing(columns: Ints, sizes: Ints, width: int) -> Any:
    """The matrix whose rows add up so many of these columns each."""
    return csr_array((np.ones(len(columns)), columns, offsets_of(sizes)), shape=(len(sizes), width))


def _without_nan(values: Floats) -> Floats:
    return np.where(is_nan, 0, values) if (is_nan := np.isnan(values)).any() else values
