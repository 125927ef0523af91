"""Episodes: the runs of periods in which one signal of one series stays away from its usual level.

An episode needs stronger evidence than an alert, and its periods join no baseline.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, takewhile
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, run_starts
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.drift.baselines import WEEKDAYS, Baselines, history
from binmetrics_spark.drift.panel import Panel
from binmetrics_spark.drift.significance import Deviations, ShareTest
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.plan import Monitoring

T = TypeVar("T")
# (model, segment, grain, signal)
DetectorKey = tuple[str, str, str, str]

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
_STEP_RUNS = (1, 3, 7)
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
    note: str | None = None  # the name of a `Reason`
    is_sudden: bool = True  # a step from the periods just before it
    held_to: str | None = None  # the model whose periods were its baseline
    worse_since: str | None = None  # the period of its last further step, and its value from there on
    worse_value: float | None = None
    # From `evidence`. None where the labels cannot tell.
    has_rate_moved: bool | None = None
    has_held: bool | None = None  # the model's ranking, by this signal and its figures:
    measure: str | None = None
    measured: float | None = None
    usual: float | None = None
    # From `grouping`.
    head: str = ""  # where there are several
    is_mixed: bool = False  # it has the rows of several events, so it cannot name one
    history: int = 0  # how many periods the range had before it
    outlasts_baseline: bool = False
    returned: str | None = None  # the period from which one that did so is back at its old level

    @property
    def is_rise(self) -> bool:
        return self.change > 0

    @property
    def has_no_rows(self) -> bool:
        return self.signal == "rows" and self.value == 0

    @property
    def strength(self) -> float:
        return abs(self.change) / self.noise


class Followed(NamedTuple):
    """An episode, and what the search needs to go on after it. The numbers are positions in the timeline."""

    episode: Episode
    stop: int  # where baselines resume, or the timeline's end
    decided: int  # the last period that had a say in it


@dataclass(frozen=True)
class Detector(Generic[T]):
    """One signal of a panel, as a test that any of its entries can be put to, against any baselines.

    `test` gets a view, which is some entries, and baselines within it. `deviations` gets the tested entries.
    """

    signal: str
    test: Callable[[Ints, Baselines], T]
    deviations: Callable[[Ints, T], Deviations]
    is_usable: Bools
    is_tested: Bools
    is_cumulative: bool = False
    shown: Callable[[float], float] = float
    least_after_launch: int | None = None  # periods of baseline, if fewer than `min_history` will do


class _Trigger(NamedTuple):
    series: int
    start: int  # a position in the timeline
    detected: int
    is_sudden: bool


@dataclass(frozen=True)
class Search(Generic[T]):
    """All series are scanned at once. Only those that trigger are then followed, one at a time."""

    detector: Detector[T]
    panel: Panel
    keys: Sequence[Group]  # of each series
    monitoring: Monitoring
    levels: Floats  # of each series
    known: Mapping[int, Sequence[Episode]]  # by series, from the run before
    accepted: Mapping[int, Sequence[Episode]]

    def run(self, earlier: Mapping[int, Sequence[Followed]]) -> tuple[T, dict[int, list[Followed]]]:
        """The test of every entry that gets a row, against baselines without the episodes.

        `earlier` has those that were detected in the periods whose rows are reused.
        """
        whole, is_usable = np.arange(len(self.panel)), self.detector.is_usable.copy()
        found: dict[int, list[Followed]] = defaultdict(list)
        since, resumed = self._timeline.reused, dict[int, list[_Trigger]]()

        def add(series: int, followed: Followed) -> None:
            found[series].append(followed)
            is_usable[self._entries_in(series, followed)] = False

        def follow(triggers: list[_Trigger]) -> None:
            while triggers:
                trigger = triggers.pop()
                if followed := self._followed(trigger, is_usable):
                    add(trigger.series, followed)
                    triggers += self._next_trigger(trigger.series, is_usable, followed.stop)

        for series, of_series in earlier.items():
            for followed in takewhile(partial(self._is_final, series), of_series):
                add(series, followed)
            if unfinished := of_series[len(found[series]) :]:
                episode, position = unfinished[0].episode, self._timeline.position
                start, detected = position[episode.first], position[episode.detected]
                resumed[series] = [_Trigger(series, start, detected, episode.is_sudden)]
            elif (stop := of_series[-1].stop) > since - 2 * self._lag:  # its lagged baselines differ
                resumed[series] = self._next_trigger(series, is_usable, stop)
        test, triggers = self._scan(whole, is_usable, 0, since)
        triggers = [*(new for new in triggers if new.series not in resumed), *chain(*resumed.values())]
        is_changed = bool(triggers)
        follow(triggers)
        for series in self._with_less_to_borrow(is_usable):
            is_changed = True
            found.pop(series, None)
            follow(self._next_trigger(series, is_usable, int(self.panel.launch[series])))
        return self._test(whole, is_usable, whole, since=since) if is_changed else test, found

    def roles(self, found: Mapping[int, Sequence[Followed]]) -> Ints:
        """All that the search knows of each entry beside its counts, as one number."""
        in_episode = np.zeros(len(self.panel), bool)
        for series, of_series in found.items():
            for followed in of_series:
                in_episode[self._entries_in(series, followed)] = True
        flags = (self._is_tested, self.detector.is_usable, self._inside(self.known), in_episode)
        roles = sum((flag * 2**bit for bit, flag in enumerate(flags)), self._restart << len(flags))
        return np.where(self.panel.is_borrowed, 0, roles)

    def _is_final(self, series: int, followed: Followed) -> bool:
        since = self._timeline.reused
        if followed.episode.is_open:  # only if its series has ended
            return followed.decided < since and not len(self._between(series, since, len(self._timeline)))
        return max(followed.decided, followed.stop) < since

    def _entries_in(self, series: int, followed: Followed) -> Ints:
        return self._between(series, self._timeline.position[followed.episode.first], followed.stop)

    def _with_less_to_borrow(self, is_usable: Bools) -> Iterator[int]:
        """The new models that must be searched again, since what they borrow had an episode or a restart."""
        panel, new = self.panel, np.flatnonzero(self.panel.predecessor >= 0)
        for series in new[np.argsort(panel.launch[new])].tolist():
            own, copies = panel.entries_of(series), self._between(series, 0, panel.launch[series])
            position = panel.position[copies]
            originals = panel.first_from(panel.predecessor[[series]], position)
            is_lost = ~is_usable[originals] | (position < self._restart[originals].max(initial=0))
            if (is_lost & is_usable[copies]).any():
                is_usable[own] = self.detector.is_usable[own]
                is_usable[copies[is_lost]] = False
                yield series

    def _next_trigger(self, series: int, is_usable: Bools, cursor: int) -> list[_Trigger]:
        later = (self._scan(view, is_usable, cursor)[1] for view in self._views(series, is_usable, cursor))
        return next(filter(None, later), [])

    def _between(self, series: int, start: int, stop: int) -> Ints:
        own = self.panel.entries_of(series)
        return own[slice(*np.searchsorted(self.panel.position[own], [start, stop]))]

    def _views(self, series: int, is_usable: Bools, start: int) -> Iterator[Ints]:
        """Ever more periods from `start`, so that an episode does not cost a test of the whole series."""
        own, ahead = self.panel.entries_of(series), self._between(series, start, len(self._timeline))
        earlier = own[history(self.panel.take(own), is_usable[own], start, self.monitoring, _LAG)]
        size = 0
        while size < len(ahead):
            size += max(size, _FIRST_HORIZON * self._timeline.phases)
            yield np.union1d(earlier, ahead[:size])

    def _test(
        self, view: Ints, is_usable: Bools, tested: Ints, before: Ints | None = None, since: int = 0
    ) -> T:
        return self.detector.test(view, self._baselines(view, is_usable, tested, before, since))

    def _baselines(
        self, view: Ints, is_usable: Bools, tested: Ints, before: Ints | None = None, since: int = 0
    ) -> Baselines:
        panel, restart, least = self.panel.take(view), self._restart[view], self.detector.least_after_launch
        return Baselines.of(panel, is_usable[view], self.monitoring, tested, restart, before, least, since)

    def _scan(self, view: Ints, is_usable: Bools, cursor: int, since: int = 0) -> tuple[T, list[_Trigger]]:
        """The test of the view's entries from `cursor` on, and each series' first trigger from `since` on."""
        position, run_up = self.panel.position[view], since - self._lag
        tested = np.flatnonzero(position >= cursor)
        if not self.detector.is_cumulative:
            test = self._test(view, is_usable, tested, since=run_up)
            return test, self._triggers(view[tested], test, None, since)
        # Before the cursor, the lag counts only the periods that can serve.
        earlier, lagged = position[position < cursor], position[tested] - self._lag
        reached = np.append(0, earlier).take(len(earlier) + 1 + lagged - cursor, mode="clip")
        before = np.append(position[tested], np.where(lagged < cursor, reached, lagged))
        # As one test, since a period's lagged baseline is mostly the plain one of an earlier period.
        both = self._test(view, is_usable, np.tile(tested, 2), before, run_up)
        assert isinstance(both, ShareTest)
        plain, of_lagged = (both.take(half) for half in np.arange(len(before)).reshape(2, -1))
        return plain, self._triggers(view[tested], plain, of_lagged, since)

    def _triggers(self, entries: Ints, test: T, lagged: ShareTest | None, since: int) -> list[_Trigger]:
        """The first period of each series that is unlikely: alone, as two of three, or in a pooled run."""
        alone = self.detector.deviations(entries, test)
        level, panel = self._levels[entries], self.panel.take(entries)
        is_tested = self._is_tested[entries] & ~np.isnan(alone.p_value)
        flagged = np.flatnonzero(is_tested & alone.is_large & (alone.p_value <= _LAXER * level))
        signs = np.sign(alone.change[flagged])
        is_repeated = np.abs(_run_sums(panel.take(flagged).runs(3), signs)) >= 2
        hits = flagged[(np.abs(signs) > 0) & ((alone.p_value <= level)[flagged] | is_repeated)]
        found = [(hits, alone.change[hits])]
        if lagged:
            found += _pooled_hits(lagged, np.flatnonzero(is_tested & lagged.has_p_value), panel, level)
        tests, changes = map(np.concatenate, zip(*found, strict=True))
        # The sort is stable, so a period that is unlikely alone counts before the runs that end with it.
        order, triggers = np.argsort(tests, kind="stable"), []
        order = order[panel.position[tests[order]] >= since]
        for hit in order[run_starts(panel.series[tests[order]])]:
            series, detected = int(panel.series[tests[hit]]), int(panel.position[tests[hit]])
            back = np.arange(panel.offsets[series], tests[hit] + 1)[::-1]
            back = back[is_tested[back] & (panel.position[back] > detected - self._lag)]
            each = lagged.take(back).deviations if lagged and hit >= len(hits) else alone.take(back)
            is_known = ~np.isnan(each.change)
            change, noise = each.change[is_known], each.noise[is_known]
            length = self._change_point(change, noise, float(changes[hit])) if len(change) else 0
            start = int(panel.position[back[is_known][length - 1]]) if length else detected
            is_sudden = start == panel.launch[series] or self._is_step(change, noise, length)
            triggers.append(_Trigger(series, start, detected, bool(is_sudden)))
        return triggers

    def _is_step(self, changes: Floats, noises: Floats, length: int) -> bool:
        after, before = changes[:length], changes[length:][: WEEKDAYS * self._timeline.phases]
        if not (len(after) and len(before)):
            return False
        step = abs(after.mean() - before.mean())
        return bool(step >= max(_STEP * noises[:length].mean(), np.log(self.monitoring.min_ratio)))

    def _change_point(self, changes: Floats, noises: Floats, change: float) -> int:
        """How many periods back it likeliest began. The size is taken again: a run may begin too early."""
        changes, weights, size = np.sign(change) * changes, noises**-2.0, abs(change)
        for _ in range(2):
            length = 1 + int(np.cumsum(weights * (changes - max(size / 2, self._no_change))).argmax())
            size = float(np.average(changes[:length], weights=weights[:length]))
        return length

    def _followed(self, trigger: _Trigger, is_usable: Bools) -> Followed | None:
        """Against the baseline of its first period. None for an earlier run's that cannot be tested now."""
        series, start, timeline = trigger.series, trigger.start, self._timeline
        frozen = is_usable & ((self.panel.position < start) | self.panel.in_reference)
        # Accepting a later episode ends this one.
        stop = int(np.searchsorted(_restarts(timeline, self.accepted.get(series, ())), start, side="right"))
        for view in self._views(series, frozen, start):
            position = self.panel.position[view]
            tested = np.flatnonzero((position >= start) & (position < stop) & self._is_tested[view])
            position, baselines = position[tested], self._baselines(view, frozen, tested)
            deviations = self.detector.deviations(view[tested], self.detector.test(view, baselines))
            if not len(seen := np.flatnonzero(~np.isnan(deviations.change))):
                return None
            certain = max(int(np.searchsorted(position[seen], trigger.detected, side="right")), 1)
            lasts, returned = self._duration(deviations.change[seen], deviations.noise[seen], certain)
            if returned:
                break
        own, is_open = seen[:lasts], not returned and stop == len(timeline)
        value, expected, trials, change, noise = (values[own] for values in deviations[:5])
        now, before = (float(np.average(values, weights=trials)) for values in (value, expected))
        first, detected, last = (timeline.periods[at] for at in (start, trigger.detected, position[own[-1]]))
        step = _last_further_step(change, noise, self.monitoring) if is_open else 0
        lately = float(np.average(value[step:], weights=trials[step:]))
        shown = [x if math.isfinite(x) else None for x in map(self.detector.shown, (now, before, lately))]
        episode = Episode(
            *self.keys[series][:3],
            self.detector.signal,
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
            held_to=self.keys[self.panel.predecessor[series]].model if baselines.is_borrowed[0] else None,
            worse_since=timeline.periods[position[own[step]]] if step else None,
            worse_value=shown[2] if step else None,
        )
        if returned:
            stop = max(int(position[own[-1]]), trigger.detected) + 1
        return Followed(episode, stop, int(position[seen[returned or -1]]))

    def _duration(self, changes: Floats, noises: Floats, certain: int) -> tuple[int, int | None]:
        """How many periods it lasts, and at which it is over: a CUSUM of the evidence for a return."""
        weights = noises**-2.0
        sums = np.cumsum(weights * changes)
        sizes = (sums / np.cumsum(weights) * np.sign(sums[certain - 1])).tolist()
        changes = changes * np.sign(sums[certain - 1])
        lasts, evidence = certain, 0.0
        for at in range(certain, len(changes)):
            half_way = max(min(sizes[lasts - 1], _STILL_AWAY * noises[at]) / 2, self._no_change)
            evidence = max(evidence + 2 * half_way * (half_way - changes[at]) * weights[at], 0)
            if evidence >= _RETURNED:
                return lasts, at
            lasts = lasts if evidence else at + 1
        return lasts, None

    @property
    def _no_change(self) -> float:
        return _NO_CHANGE * float(np.log(self.monitoring.min_ratio))

    @property
    def _lag(self) -> int:
        return _LAG * self._timeline.phases

    @property
    def _timeline(self) -> Timeline:
        return self.panel.timeline

    def _inside(self, episodes: Mapping[int, Sequence[Episode]]) -> Bools:
        is_inside = np.zeros(len(self.panel), bool)
        for series, of_series in episodes.items():
            for episode in of_series:
                span = self._timeline.between(episode.first, episode.last)
                is_inside[self._between(series, span.start, span.stop)] = True
        return is_inside

    @cached_property
    def _restart(self) -> Ints:
        return restarts(self.panel, self.accepted)

    @cached_property
    def _is_tested(self) -> Bools:
        # A day's first hours are not typical of it.
        is_whole = self.panel.is_complete & ~self._timeline.is_running[self.panel.position]
        is_exempt = self._inside(self.accepted) | self.panel.in_reference | self.panel.is_borrowed
        return self.detector.is_tested & is_whole & ~is_exempt

    @cached_property
    def _levels(self) -> Floats:
        return self.levels[self.panel.series] * np.where(self._inside(self.known), _LAXER, 1.0)


def _last_further_step(changes: Floats, noises: Floats, monitoring: Monitoring) -> int:
    """Where an episode last went clearly beyond all that it had been, or 0. So a weekly peak counts once."""
    weights = noises**-2.0
    changes, found = changes * np.sign(np.dot(weights, changes)), []
    sums, totals = (np.append(0, np.cumsum(values)) for values in (weights * changes, weights))
    highest = np.maximum.accumulate(changes - 2 * noises)
    for length in (length for length in _STEP_RUNS if 2 * length <= len(changes)):
        weight = totals[length:] - totals[:-length]
        means = (sums[length:] - sums[:-length]) / weight
        record = np.maximum(np.maximum.accumulate(means)[:-length], highest[length - 1 : -length])
        needed = np.maximum(np.log(monitoring.min_ratio), _STEP * weight[length:] ** -0.5)
        starts = length + np.flatnonzero(means[length:] - record >= needed)
        found += [(start + length, length) for start in starts.tolist()]
    step = 0
    for end, length in sorted(found):  # a run that begins close to the last step shows that one again
        step = end - length if not step or end - length > step + length else step
    return step


def restarts(panel: Panel, accepted: Mapping[int, Sequence[Episode]]) -> Ints:
    """For each entry, the position at which the newest accepted level before it began, or 0."""
    starts = np.zeros(len(panel), np.int64)
    for series, episodes in accepted.items():
        own = panel.entries_of(series)
        starts[own] = _restarts(panel.timeline, episodes)[panel.position[own]]
    return starts


def _restarts(timeline: Timeline, accepted: Sequence[Episode]) -> Ints:
    starts = np.zeros(len(timeline) + 1, np.int64)
    for episode in accepted:
        starts[timeline.place(episode.first)] = timeline.place(episode.first)
    return np.maximum.accumulate(starts[:-1])


def _pooled_hits(
    lagged: ShareTest, tests: Ints, panel: Panel, level: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """For each length, the tests that end an unlikely run of these, and the changes of those runs."""
    if not len(tests):
        return
    each, runs = lagged.take(tests), panel.take(tests).runs(_LAG)
    for length in _RUNS:
        run = each.pooled(partial(_run_sums, runs[:length]))
        if len(hits := np.flatnonzero(run.is_large & run.is_unlikely(level[tests]))):
            yield tests[hits], run.take(hits).deviations.change


def _run_sums(runs: Ints, values: Floats) -> Floats:
    return np.asarray(np.append(values, 0)[runs].sum(axis=0))
