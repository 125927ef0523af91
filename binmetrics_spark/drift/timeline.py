"""The periods of each grain in order, with what the calendar alone can say about them."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Ints
from binmetrics_spark.counts.groups import ALL, NULL
from binmetrics_spark.counts.periods import WINDOW, Calendar, PeriodRule, period_order
from binmetrics_spark.errors import InputError, SettingsError, quoted
from binmetrics_spark.settings import Settings

# Just below 28 / 31, so that February is as complete as January.
_COMPLETE = 0.9
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Timeline:
    """`periods` includes those that are due between two others but have no rows."""

    grain: str
    periods: list[str]
    weekday: Ints  # 0 for Monday, and for every period of a grain without weekdays
    # Periods are compared only within a lane: the same hour of other days, or windows that do not overlap.
    lane: Ints
    is_complete: Bools
    in_reference: Bools | None  # None for a trailing baseline

    def __len__(self) -> int:
        return len(self.periods)

    @cached_property
    def position(self) -> dict[str, int]:
        return {period: index for index, period in enumerate(self.periods)}

    def latest(self, count: int) -> list[str]:
        """A week or month that is still filling up raises no alert, so it does not use up a place."""
        return [self.periods[index] for index in np.flatnonzero(self.is_complete)[-count:]]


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
        lambda number: date.fromordinal(7 * number + 1).strftime("%G-W%V"),
    ),
    "month": _Clock(
        lambda name: 12 * int(name[:4]) + int(name[5:]) - 1,
        lambda number: f"{number // 12:04}-{number % 12 + 1:02}",
    ),
}


def build_timelines(calendar: Calendar, settings: Settings) -> dict[str, Timeline]:
    base_periods: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for base_period, pairs in calendar.items():
        for grain, period in pairs:
            if grain != ALL and period != NULL:
                base_periods[grain][period].append(base_period)
    if not base_periods:
        raise SettingsError("the evaluation has no periods to compare. Run it again with --period COLUMN")
    reference = _reference(calendar, settings)
    return {grain: _timeline(grain, parts, reference, settings) for grain, parts in base_periods.items()}


def _reference(calendar: Calendar, settings: Settings) -> set[str] | None:
    """The base periods of the fixed baseline."""
    since, until = settings.reference_since, settings.reference_until
    if not (since or until):
        return None
    if not until:
        raise SettingsError("the reference has no end, which leaves nothing to test. Add --reference-until")
    periods = sorted(set(calendar) - {NULL}, key=period_order)
    known = f"The periods run from {quoted(periods[0])} to {quoted(periods[-1])}"
    try:
        chosen = set(filter(PeriodRule(replace(settings, since=since, until=until)).in_range, periods))
    except InputError:
        problem = "reference_since and reference_until must look like the periods"
        raise SettingsError(f"{problem}. {known}") from None
    if not chosen:
        raise SettingsError(f"no period lies between reference_since and reference_until. {known}")
    return chosen


def _timeline(
    grain: str, base_periods: dict[str, list[str]], reference: set[str] | None, settings: Settings
) -> Timeline:
    periods = sorted([*base_periods, *_missing(grain, base_periods, settings)], key=period_order)
    window = int(match[1]) if (match := WINDOW.fullmatch(grain)) else 0
    day = lane = np.zeros(len(periods), np.int64)
    if window or grain in ("hour", "day"):
        day = np.array([date.fromisoformat(period[:10]).toordinal() - 1 for period in periods])
    if grain == "hour":
        lane = np.array([int(period[11:13]) for period in periods])

    sizes = np.array([len(base_periods.get(period, ())) for period in periods])
    at_edge = day < day[0] + window - 1 if window else np.isin(np.arange(len(sizes)), [0, len(sizes) - 1])
    inner_sizes = sizes[~at_edge & (sizes > 0)]
    is_complete = ~at_edge | (
        sizes >= _COMPLETE * (np.median(inner_sizes) if len(inner_sizes) else sizes.max())
    )

    in_reference = None
    if reference is not None:
        inside = np.array([reference.issuperset(base_periods.get(period, [NULL])) for period in periods])
        in_reference = np.logical_or.accumulate(inside) & np.logical_or.accumulate(inside[::-1])[::-1]
    if window:
        lane = day % window
    return Timeline(grain, periods, day % 7, lane, is_complete, in_reference)


def _missing(grain: str, periods: Collection[str], settings: Settings) -> list[str]:
    """The gaps in a regular series. A long one is cut short, so that one stray date costs little."""
    clock = _CLOCKS.get(grain)
    if clock is None and all(period.isdecimal() and period == str(int(period)) for period in periods):
        clock = _Clock(int, str)
        # Numbers such as 202612 are followed by 202701.
        if all(len(period) == 6 for period in periods):
            return []
    if clock is None or len(periods) < 3:
        return []
    numbers = sorted({clock.number(period) for period in periods})
    steps = sorted(later - earlier for earlier, later in pairwise(numbers))
    step = steps[0]
    if steps[len(steps) // 2] != step or any(other % step for other in steps):
        return []
    names = [
        clock.name(number)
        for earlier, later in pairwise(numbers)
        for number in range(earlier + step, later, step)[: settings.baseline_periods]
    ]
    return [name for name in names if grain != "hour" or not _is_skipped(name, settings.timezone)]


def _is_skipped(hour: str, timezone: str) -> bool:
    """Whether the clocks went forward over this hour."""
    moment = datetime.fromisoformat(hour).replace(tzinfo=ZoneInfo(timezone))
    return moment.timestamp() > moment.replace(fold=1).timestamp()
