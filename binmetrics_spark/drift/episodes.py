"""Episodes: the runs of periods in which one signal of one series stays away from its usual level.

An episode needs stronger evidence than an alert, and its periods join no baseline.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.drift.baselines import WEEKDAYS, Baselines, with_history
from binmetrics_spark.drift.significance import Deviations, ShareTest
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.settings import Settings

T = TypeVar("T")

# The cumulative test pools this many periods, against a baseline that ends before the longest run begins.
_RUNS = (3, 7, 14)
_LAG = max(_RUNS)
# Two periods of three open an episode at a level this many times laxer, and one that is known stays so.
_LAXER = 10
# The log-likelihood ratio at which a value has returned, and the deviations that it is told apart from.
_RETURNED, _STILL_AWAY = 7.0, 3.0
# Below this part of `min_ratio`'s logarithm, a change counts as none. The gap prevents flickering.
_NO_CHANGE = 0.75
# In deviations of one period.
_STEP = 5
_FIRST_HORIZON = 64


class Episode(NamedTuple):
    """Stored by its field names, so a new field needs a default."""

    model: str
    segment: str
    grain: str
    signal: str
    first: str
    detected: str  # it began no later than this
    last: str
    is_open: bool
    change: float
    noise: float
    value: float | None
    expected: float | None
    excess: float  # its part in a change of the total, in hits for each period
    note: str | None = None  # the name of a `Message`
    is_sudden: bool = True  # a step from the periods just before it

    @property
    def is_rise(self) -> bool:
        return self.change > 0

    @property
    def has_no_rows(self) -> bool:
        return self.signal == "rows" and self.value == 0

    @property
    def strength(self) -> float:
        return abs(self.change) / self.noise


@dataclass(frozen=True)
class Chart(Generic[T]):
    """One signal of a series, as a test that any of its positions can be put to, against any baselines."""

    signal: str
    test: Callable[[Ints, Baselines], T]
    deviations: Callable[[Ints, T], Deviations]
    is_usable: Bools
    is_tested: Bools
    is_cumulative: bool = False
    shown: Callable[[float], float] = float


class _Trigger(NamedTuple):
    start: int
    detected: int
    is_sudden: bool


@dataclass(frozen=True)
class Search(Generic[T]):
    chart: Chart[T]
    key: Group
    timeline: Timeline
    settings: Settings
    level: float
    known: Sequence[Episode]  # from the run before
    accepted: Sequence[Episode]

    def run(self) -> tuple[T, list[Episode]]:
        """The test of every period, against baselines without the episodes."""
        whole, is_usable, episodes = np.arange(len(self.timeline)), self.chart.is_usable.copy(), []
        test = self._test(whole, is_usable)
        trigger = self._trigger(whole, is_usable, 0, test)
        while trigger:
            episode, stop = self._followed(trigger, is_usable)
            episodes.append(episode)
            is_usable[trigger.start : stop] = False
            triggers = (
                self._trigger(view, is_usable, stop, self._test(view, is_usable))
                for view in self._views(is_usable, stop)
            )
            trigger = next(filter(None, triggers), None)
        return self._test(whole, is_usable) if episodes else test, episodes

    def _views(self, is_usable: Bools, start: int) -> Iterator[Ints]:
        """Ever more periods from `start`, so that an episode does not cost a test of the whole series."""
        stop, lanes = start, self.timeline.lanes
        while stop < len(self.timeline):
            stop += max(stop - start, _FIRST_HORIZON * lanes)
            yield with_history(self.timeline, is_usable, start, stop, self.settings, _LAG)

    def _test(self, view: Ints, is_usable: Bools, lag: int = 0) -> T:
        restart = np.searchsorted(view, self._restart[view])
        baselines = Baselines.of(self.timeline.take(view), is_usable[view], self.settings, restart, lag)
        return self.chart.test(view, baselines)

    def _trigger(self, view: Ints, is_usable: Bools, cursor: int, test: T) -> _Trigger | None:
        """The first period from `cursor` that is unlikely: alone, as two of three, or in a pooled run."""
        alone, level = self.chart.deviations(view, test), self._levels[view]
        is_tested = self._is_tested[view] & (view >= cursor) & ~np.isnan(alone.p_value)
        earlier = _earlier_in_lane(self.timeline.lane[view])
        flags = np.sign(alone.change) * (is_tested & alone.is_large & (alone.p_value <= _LAXER * level))
        is_repeated = np.abs(_run_sums(earlier[:, :3], is_tested, flags)) >= 2
        found = [(alone, alone.change, (np.abs(flags) > 0) & ((alone.p_value <= level) | is_repeated))]
        if self.chart.is_cumulative:
            lagged = self._test(view, is_usable, _LAG * self.timeline.lanes)
            assert isinstance(lagged, ShareTest)
            each = lagged.deviations
            is_pooled = is_tested & ~np.isnan(each.p_value)
            for length in _RUNS:
                run = lagged.pooled(partial(_run_sums, earlier[:, :length], is_pooled)).deviations
                found.append((each, run.change, is_pooled & run.is_large & (run.p_value <= level)))
        firsts = [(int(is_hit.argmax()), kind) for kind, (_, _, is_hit) in enumerate(found) if is_hit.any()]
        if not firsts:
            return None
        at, kind = min(firsts)
        deviations, change, _ = found[kind]
        back = np.arange(at, max(at - _LAG * self.timeline.lanes, -1), -1)
        back = back[is_tested[back] & ~np.isnan(deviations.change[back])]
        start = self._change_point(deviations, back, float(change[at])) if len(back) else at
        return _Trigger(int(view[start]), int(view[at]), self._is_step(deviations, back, start))

    def _is_step(self, deviations: Deviations, back: Ints, start: int) -> bool:
        after, before = back[back >= start], back[back < start][: WEEKDAYS * self.timeline.lanes]
        if not (len(after) and len(before)):
            return False
        step = abs(deviations.change[after].mean() - deviations.change[before].mean())
        return bool(step >= max(_STEP * deviations.noise[after].mean(), np.log(self.settings.min_ratio)))

    def _change_point(self, deviations: Deviations, back: Ints, change: float) -> int:
        """The likeliest start. The size is taken again, since a pooled run may begin too early."""
        changes, weights = np.sign(change) * deviations.change[back], deviations.noise[back] ** -2.0
        size = abs(change)
        for _ in range(2):
            length = 1 + int(np.cumsum(weights * (changes - max(size / 2, self._no_change))).argmax())
            size = float(np.average(changes[:length], weights=weights[:length]))
        return int(back[length - 1])

    def _followed(self, trigger: _Trigger, is_usable: Bools) -> tuple[Episode, int]:
        """Against the baseline of its first period. Also gives the position at which baselines resume."""
        start, length, reference = trigger.start, len(self.timeline), self.timeline.in_reference
        frozen = is_usable & ((np.arange(length) < start) | (False if reference is None else reference))
        # Accepting a later episode ends this one.
        stop = int(np.searchsorted(self._restart, start, side="right"))
        for view in self._views(frozen, start):
            deviations = self.chart.deviations(view, self._test(view, frozen))
            is_seen = (view >= start) & (view < stop) & self._is_tested[view] & ~np.isnan(deviations.change)
            seen = np.flatnonzero(is_seen)
            certain = max(int(np.searchsorted(view[seen], trigger.detected, side="right")), 1)
            lasts, has_returned = self._duration(deviations.change[seen], deviations.noise[seen], certain)
            if has_returned:
                break
        own, is_open = seen[:lasts], not has_returned and stop == length
        value, expected, trials, change, noise = (values[own] for values in deviations[:5])
        now, before = (float(np.average(values, weights=trials)) for values in (value, expected))
        first, detected, last = (self.timeline.periods[at] for at in (start, trigger.detected, view[own[-1]]))
        shown = [x if math.isfinite(x) else None for x in map(self.chart.shown, (now, before))]
        episode = Episode(
            self.key.model,
            self.key.segment,
            self.key.grain,
            self.chart.signal,
            first,
            detected,
            last,
            is_open,
            change=float(np.average(change, weights=noise**-2.0)),
            noise=float(np.sum(noise**-2.0) ** -0.5),
            value=shown[0],
            expected=shown[1],
            excess=float(np.nan_to_num((now - before) * trials.max())),
            is_sudden=trigger.is_sudden,
        )
        return episode, max(int(view[own[-1]]), trigger.detected) + 1 if has_returned else stop

    def _duration(self, changes: Floats, noises: Floats, certain: int) -> tuple[int, bool]:
        """How many periods it lasts, and whether it is over: a CUSUM of the evidence for a return."""
        weights = noises**-2.0
        sums = np.cumsum(weights * changes)
        sizes = (sums / np.cumsum(weights) * np.sign(sums[certain - 1])).tolist()
        changes = changes * np.sign(sums[certain - 1])
        lasts, evidence = certain, 0.0
        for at in range(certain, len(changes)):
            half_way = max(min(sizes[lasts - 1], _STILL_AWAY * noises[at]) / 2, self._no_change)
            evidence = max(evidence + 2 * half_way * (half_way - changes[at]) * weights[at], 0)
            if evidence >= _RETURNED:
                return lasts, True
            lasts = lasts if evidence else at + 1
        return lasts, False

    @property
    def _no_change(self) -> float:
        return _NO_CHANGE * float(np.log(self.settings.min_ratio))

    def _inside(self, episodes: Sequence[Episode]) -> Bools:
        is_inside = np.zeros(len(self.timeline), bool)
        for episode in episodes:
            is_inside[self.timeline.between(episode.first, episode.last)] = True
        return is_inside

    @cached_property
    def _restart(self) -> Ints:
        return restarts(self.timeline, self.accepted)

    @cached_property
    def _is_tested(self) -> Bools:
        # A day's first hours are not typical of it.
        is_whole = self.timeline.is_complete & ~self.timeline.is_running
        is_tested = self.chart.is_tested & is_whole & ~self._inside(self.accepted)
        return is_tested if self.timeline.in_reference is None else is_tested & ~self.timeline.in_reference

    @cached_property
    def _levels(self) -> Floats:
        return self.level * np.where(self._inside(self.known), _LAXER, 1.0)


def restarts(timeline: Timeline, accepted: Sequence[Episode]) -> Ints:
    """For each period, the position at which the newest accepted level before it began, or 0."""
    starts = np.zeros(len(timeline) + 1, np.int64)
    for episode in accepted:
        starts[timeline.place(episode.first)] = timeline.place(episode.first)
    return np.maximum.accumulate(starts[:-1])


def _earlier_in_lane(lane: Ints) -> Ints:
    """Periods x [itself, the one before it in its lane, ...], and -1 where there is none."""
    order = np.argsort(lane, kind="stable")
    ranks = np.argsort(order)[:, None] - np.arange(_LAG)
    earlier = order[np.maximum(ranks, 0)]
    return np.where((ranks >= 0) & (lane[earlier] == lane[:, None]), earlier, -1)


def _run_sums(runs: Ints, counts: Bools, values: Floats) -> Floats:
    return np.asarray(np.append(np.where(counts, values, 0), 0)[runs].sum(axis=1))
