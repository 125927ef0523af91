"""The periods of each grain in order, with what the calendar alone can say about them."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Ints
from binmetrics_spark.counts.groups import ALL, NULL
from binmetrics_spark.counts.periods import (
    AS_IS,
    WINDOW,
    Calendar,
    PeriodRule,
    dates_of,
    hour_of,
    period_order,
    week_of,
)
from binmetrics_spark.errors import InputError, SettingsError, quoted
from binmetrics_spark.plan import Monitoring, Plan

# Just below 28 / 31, so that February is as complete as January.
_COMPLETE = 0.9
_YEAR_AND_MORE = re.compile(r"(19|20)\d{3,}")  # not a count: the quarter 20264 is followed by 20271
_HOUR = timedelta(hours=1)
_BLOCK_PERIODS = 28  # of each phase


@dataclass(frozen=True)
class Timeline:
    """`periods` includes those that are due between two others but have no rows."""

    grain: str
    periods: list[str]
    weekday: Ints  # 0 for Monday, and for every period of a grain without weekdays
    # Periods are compared only within a phase: the same hour of other days, or windows that do not overlap.
    phase: Ints
    is_complete: Bools
    in_reference: Bools | None  # None for a trailing baseline
    is_running: Bools  # it had not ended when it was read
    is_filling: Bools  # that, or its rows may still have been on their way
    is_late: Bools  # it has no rows, none after it has, and `expect_within` has passed
    reused: int = 0  # the first so many periods keep their rows of the run before

    def __len__(self) -> int:
        return len(self.periods)

    @cached_property
    def position(self) -> dict[str, int]:
        return {period: index for index, period in enumerate(self.periods)}

    @cached_property
    def phases(self) -> int:
        return int(np.count_nonzero(np.bincount(self.phase)))

    @property
    def block_length(self) -> int:
        """So many periods share a grid of scores, and their rows a file."""
        return _BLOCK_PERIODS * self.phases

    @cached_property
    def blocks(self) -> list[str]:
        return [f"{self.grain}-{number:03}" for number in range(-(-len(self) // self.block_length))]

    def block_of(self, period: str) -> str:
        return self.blocks[self.position[period] // self.block_length]

    @cached_property
    def by_phase(self) -> Ints:
        """Each period's rank when they go by phase, and then by time."""
        return np.argsort(np.argsort(self.phase, kind="stable"))

    def place(self, period: str) -> int:
        """Its position, or the one that it would have."""
        return bisect_left(self.periods, period_order(period), key=period_order)

    def between(self, first: str, last: str) -> slice:
        return slice(self.place(first), self.place(last) + (last in self.position))


class Deadline(NamedTuple):
    """In the days of `span_of`."""

    read_at: float = np.inf
    filling_after: float = np.inf  # periods that end later may have lacked rows then
    filling_before: float = np.inf  # unless they start later than this, which no time zone explains
    due_by: float = -np.inf  # periods that end by then must have rows


def moment_in_days(moment: datetime) -> float:
    """As the wall clock shows it."""
    return 1 + (moment.replace(tzinfo=None) - datetime.min) / timedelta(1)


def span_of(grain: str, period: str) -> tuple[float, float]:
    """The start and end of an hour, day, week, month or window, in days."""
    if grain == "hour":
        hour = 24 + _CLOCKS["hour"].number(period)
        return hour / 24, (hour + 1) / 24
    if not (days := dates_of(grain, period)):
        raise ValueError(f"{period} is no {grain}")
    return days[0].toordinal(), days[1].toordinal() + 1


class _Clock(NamedTuple):
    """Numbers a grain's periods consecutively."""

    number: Callable[[str], int]
    name: Callable[[int], str]


_CLOCKS = {
    "hour": _Clock(
        lambda name: (datetime.fromisoformat(name[:13]) - datetime.min) // _HOUR,
        lambda number: (datetime.min + number * _HOUR).isoformat(timespec="hours"),
    ),
    "day": _Clock(
        lambda name: date.fromisoformat(name).toordinal(), lambda number: date.fromordinal(number).isoformat()
    ),
    "week": _Clock(
        lambda name: date.fromisoformat(name).toordinal() // 7,
        lambda number: week_of(date.fromordinal(7 * number + 1)),
    ),
    "month": _Clock(
        lambda name: 12 * int(name[:4]) + int(name[5:]) - 1,
        lambda number: f"{number // 12:04}-{number % 12 + 1:02}",
    ),
}


def build_timelines(calendar: Calendar, plan: Plan, deadline: Deadline | None = None) -> dict[str, Timeline]:
    """The finest grain comes first, and only it has late periods."""
    base_periods: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for base_period, pairs in calendar.items():
        for grain, period in pairs:
            if grain != ALL and period != NULL:
                base_periods[grain][period].append(base_period)
    if not base_periods:
        raise SettingsError("the evaluation has no periods to compare. Run it again with --period COLUMN")
    reference = reference_periods(calendar, plan)
    if plan.monitoring.expect_within and AS_IS in base_periods:
        raise SettingsError("`expect_within` needs periods that are dates or times")
    timelines: dict[str, Timeline] = {}
    deadline = deadline or Deadline()
    for grain in sorted(base_periods, key=_fineness):
        timelines[grain] = _timeline(grain, base_periods[grain], reference, deadline, plan)
        deadline = deadline._replace(due_by=-np.inf)
    return timelines


def _fineness(grain: str) -> tuple[float, str]:
    """A window has a period for each day."""
    return {"hour": 0, "day": 1, "week": 3, "month": 4}.get(grain, 2), grain


def reference_periods(calendar: Calendar, plan: Plan) -> set[str] | None:
    """The base periods of the fixed baseline."""
    since, until = plan.monitoring.reference_since, plan.monitoring.reference_until
    if not (since or until):
        return None
    if not until:
        raise SettingsError(
            "the fixed baseline has no end, which leaves nothing to test. Add --reference-until"
        )
    periods = sorted(set(calendar) - {NULL}, key=period_order)
    known = f"The periods run from {quoted(periods[0])} to {quoted(periods[-1])}"
    try:
        chosen = set(filter(PeriodRule(replace(plan.timing, since=since, until=until)).in_range, periods))
    except InputError:
        problem = "reference_since and reference_until must look like the periods"
        raise SettingsError(f"{problem}. {known}") from None
    if not chosen:
        raise SettingsError(f"no period lies between reference_since and reference_until. {known}")
    return chosen


def _timeline(
    grain: str, base_periods: dict[str, list[str]], reference: set[str] | None, deadline: Deadline, plan: Plan
) -> Timeline:
    late = _late(grain, base_periods, deadline.due_by, plan)
    periods = sorted([*base_periods, *_missing(grain, base_periods, plan), *late], key=period_order)
    last, position = len(periods) - len(late) - 1, np.arange(len(periods))
    window = int(match[1]) if (match := WINDOW.fullmatch(grain)) else 0
    day = phase = np.zeros(len(periods), np.int64)
    if window or grain in ("hour", "day"):
        day = np.array([date.fromisoformat(period[:10]).toordinal() - 1 for period in periods])
    if grain == "hour":
        phase = np.array([hour_of(period) for period in periods])
    elif window:
        phase = day % window

    sizes = np.array([len(base_periods.get(period, ())) for period in periods])
    at_edge = day < day[0] + window - 1 if window else np.isin(position, [0, last])
    inner_sizes = sizes[~at_edge & (sizes > 0)]
    is_complete = ~at_edge | (
        sizes >= _COMPLETE * (np.median(inner_sizes) if len(inner_sizes) else sizes.max())
    )

    in_reference = None
    if reference is not None:
        inside = np.array([reference.issuperset(base_periods.get(period, [NULL])) for period in periods])
        in_reference = np.logical_or.accumulate(inside) & np.logical_or.accumulate(inside[::-1])[::-1]
    is_running = is_filling = np.zeros(len(periods), bool)
    if grain != AS_IS:
        start, end = np.transpose([span_of(grain, period) for period in periods])
        is_filling = (end > deadline.filling_after) & (start < deadline.filling_before) & (position <= last)
        is_running = is_filling & (end > deadline.read_at)
    is_late = position > last
    return Timeline(
        grain, periods, day % 7, phase, is_complete | is_late, in_reference, is_running, is_filling, is_late
    )


def _missing(grain: str, periods: Collection[str], plan: Plan) -> list[str]:
    """The gaps in a regular series. A long one is cut short, so that one stray date costs little."""
    if not (clock := _clock_of(grain, periods)):
        return []
    numbers = sorted({clock.number(period) for period in periods})
    if not (step := _regular_step(numbers)):
        return []
    names = [
        clock.name(number)
        for earlier, later in pairwise(numbers)
        for number in range(earlier + step, later, step)[: _longest_gap(grain, plan.monitoring)]
    ]
    return [name for name in names if not _is_skipped(grain, name, plan.timing.timezone)]


class Outages(NamedTuple):
    periods: list[str]
    are_whole: bool


def outages(grain: str, periods: Collection[str], timezone: str, most: int) -> Outages:
    """The periods that a chart must leave empty. Past `most`, the longest gaps keep only their two ends.

    A test needs a regular series, but no line may bridge an outage, so any usual step will do for dates.
    """
    clock = _clock_of("day" if WINDOW.fullmatch(grain) else grain, periods)
    numbers = sorted({clock.number(period) for period in periods}) if clock else []
    steps = sorted(later - earlier for earlier, later in pairwise(numbers))
    usual = steps[len(steps) // 4] if len(steps) > 1 else 1
    step = _regular_step(numbers) if grain == AS_IS else usual
    if not (clock and steps and step) or all(map(_YEAR_AND_MORE.fullmatch, periods)):
        return Outages([], True)
    gaps = [range(earlier + step, later - step // 2, step) for earlier, later in pairwise(numbers)]
    # Once a gap cannot be drawn to scale, it need not crowd out the periods that have rows.
    at_each_end = room = most if sum(len(gap[: most + 1]) for gap in gaps) <= most else len(periods)
    while at_each_end > 1 and sum(len(gap[: 2 * at_each_end]) for gap in gaps) > room:
        at_each_end //= 2
    kept = {number for gap in gaps for number in (*gap[:at_each_end], *gap[-at_each_end:])}
    names = [name for name in map(clock.name, kept) if not _is_skipped(grain, name, timezone)]
    return Outages(names, not any(gap[2 * at_each_end :] for gap in gaps))


def _clock_of(grain: str, periods: Collection[str]) -> _Clock | None:
    if grain in _CLOCKS:
        return _CLOCKS[grain]
    are_numbers = all(period.isdecimal() and period == str(int(period)) for period in periods)
    # Numbers such as 202612 are followed by 202701.
    return _Clock(int, str) if are_numbers and any(len(period) != 6 for period in periods) else None


def _late(grain: str, periods: Collection[str], due_by: float, plan: Plan) -> list[str]:
    """Those that are due after the last one."""
    if due_by == -np.inf:
        return []
    clock = _CLOCKS.get(grain, _CLOCKS["day"])
    numbers = sorted({clock.number(period) for period in periods})
    step = _regular_step(numbers) or 1
    names = (
        clock.name(numbers[-1] + step * ahead) for ahead in range(1, _longest_gap(grain, plan.monitoring) + 1)
    )
    if span_of(grain, clock.name(numbers[-1]))[1] >= due_by:  # the calendar may have no period after it
        return []
    due = takewhile(lambda name: span_of(grain, name)[1] <= due_by, names)
    return [name for name in due if not _is_skipped(grain, name, plan.timing.timezone)]


def _longest_gap(grain: str, monitoring: Monitoring) -> int:
    """At least a week, so that the baselines learn of every weekday and hour that has no rows."""
    return max(monitoring.baseline_periods, 7 * 24 if grain == "hour" else 7)


def _regular_step(numbers: list[int]) -> int | None:
    steps = sorted(later - earlier for earlier, later in pairwise(numbers))
    if len(steps) < 2 or steps[len(steps) // 2] != steps[0] or any(other % steps[0] for other in steps):
        return None
    return steps[0]


def _is_skipped(grain: str, period: str, timezone: str) -> bool:
    """Whether the clocks went forward over this hour."""
    if grain != "hour":
        return False
    moment = datetime.fromisoformat(period).replace(tzinfo=ZoneInfo(timezone))
    return moment.timestamp() > moment.replace(fold=1).timestamp()
