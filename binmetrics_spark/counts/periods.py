"""Period values: one spelling for each, their order, and how days roll up to longer grains.

Rows are counted by base period: an hour if some setting needs hours, else a day, or the value as it is.
"""

import re
from calendar import monthrange
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from binmetrics_spark.counts.groups import ALL, NULL
from binmetrics_spark.errors import InputError, quoted
from binmetrics_spark.plan import Timing

AS_IS = "value"
GRAINS = ("hour", "day", "week", "month")
WINDOW = re.compile(r"([1-9]\d{0,2})d")
WEEK = re.compile(r"(\d{4})-W(\d\d)", re.IGNORECASE)
# The base periods of times that no calendar has, such as a database's infinity. Only a range gets past them.
TOO_EARLY, TOO_LATE = "before the year 1", "after the year 9999"

# Base period -> the (grain, period) pairs that it adds to. Periods out of range are absent.
Calendar = dict[str, list[tuple[str, str]]]

_SHAPES = {
    "hour": re.compile(r"\d{4}-\d\d-\d\dT\d\d([+-]\d\d:\d\d)?"),
    "day": re.compile(r"\d{4}-\d\d-\d\d"),
    "month": re.compile(r"\d{4}-(0[1-9]|1[0-2])"),
}
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)([T ].+)?|((?:19|2\d)\d\d)(\d\d)(\d\d)")
_DATE_AND_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+,?[T ]+\d\d?:\d\d[^,/]*")
_YEAR = re.compile(r"\d{4}")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class PeriodRule:
    """Turns column values into base periods."""

    def __init__(self, timing: Timing) -> None:
        self.zone = ZoneInfo(timing.timezone)
        bounds = [parse_time(bound) for bound in (timing.since, timing.until) if bound]
        self.hourly = "hour" in timing.grain or any(isinstance(bound, datetime) for bound in bounds)
        self.hourly |= (timing.label_window or "").endswith("h")
        self.since, self.until = (bound and self.of_text(bound) for bound in (timing.since, timing.until))

    def of_time(self, moment: datetime) -> str:
        """An instant falls in the zone's day. A time without a zone is taken as written."""
        try:
            local = moment.astimezone(self.zone) if moment.tzinfo else moment
        except OverflowError:  # the zone moves a placeholder, such as 9999-12-31T23:59:59Z, off the calendar
            local = datetime.max if moment.year > 1 else datetime.min
        text = local.isoformat(timespec="hours")
        # When clocks go back an hour comes twice; the second keeps its offset, and so sorts after the first.
        return (text if local.fold else text[:13]) if self.hourly else text[:10]

    def of_text(self, text: str | None) -> str:
        if text is None or not text.strip():
            return NULL
        moment = parse_time(text)
        if isinstance(moment, datetime):
            return self.of_time(moment)
        if _DATE_AND_TIME.fullmatch(text.strip()):  # as a name, every minute would be a period of its own
            raise InputError(
                f"the time {quoted(text[:60])} is ambiguous or not valid, so its day is unknown. "
                "Use a timestamp column, or text with the year first, such as 2026-01-31 09:00"
            )
        return moment.isoformat() if moment else text

    def of_parts(self, parts: Sequence[str]) -> str:
        """Join the base periods of several columns: year, month, day and hour, or a date and an hour."""
        if len(parts) == 1 or grain_of(parts[-1]) != AS_IS:
            return parts[-1]
        if parts[0] in (TOO_EARLY, TOO_LATE):
            return parts[0]
        if NULL in parts:
            return NULL
        dated = [index for index, part in enumerate(parts) if grain_of(part) in ("day", "month")]
        numbers = [*parts[dated[-1]].split("-"), *parts[dated[-1] + 1 :]] if dated else parts
        with suppress(ValueError, OverflowError, TypeError):  # not the numbers of a time, or too many
            year, month, *rest = map(int, numbers)
            moment = datetime(year, month, *(rest or [1]))  # type: ignore[arg-type]
            return self.of_time(moment) if len(rest) > 1 else moment.isoformat()[: 10 if rest else 7]
        return "/".join(parts)

    def in_range(self, period: str) -> bool:
        if not (self.since or self.until):
            return True
        if period in (NULL, TOO_EARLY, TOO_LATE):
            return period != NULL and not (self.since if period == TOO_EARLY else self.until)
        after_start = not self.since or _compare(period, self.since) >= 0
        return after_start and (not self.until or _compare(period, self.until) <= 0)


@lru_cache(maxsize=1 << 16)
def grain_of(period: str) -> str:
    """The finest grain that a base period can give."""
    grain = next((grain for grain, shape in _SHAPES.items() if shape.fullmatch(period)), AS_IS)
    return AS_IS if grain in ("hour", "day") and not parse_time(period[:10]) else grain


def day_of(period: str) -> str:
    """An hour's day, and any other period itself."""
    return period[:10] if _SHAPES["hour"].fullmatch(period) else period


def week_of(day: date) -> str:
    year, week, _ = day.isocalendar()
    return f"{year:04}-W{week:02}"


def days_of(period: str) -> tuple[date, date] | None:
    """The first and last day of an hour, a day or a week. None for anything else."""
    if week := WEEK.fullmatch(period):
        with suppress(ValueError):
            monday = date.fromisocalendar(int(week[1]), int(week[2]), 1)
            return monday, date.fromordinal(min(monday.toordinal() + 6, date.max.toordinal()))
    if grain_of(period) in ("hour", "day"):
        return date.fromisoformat(period[:10]), date.fromisoformat(period[:10])
    return None


@lru_cache(maxsize=1 << 16)
def dates_of(grain: str, period: str) -> tuple[date, date] | None:
    """The first and last day of a result's period. None for the total, and for values that are no dates."""
    if grain_of(period) == "month" and (first := parse_time(f"{period}-01")):
        return first, first.replace(day=monthrange(first.year, first.month)[1])
    if (days := days_of(period)) and (window := WINDOW.fullmatch(grain)):
        return date.fromordinal(max(days[1].toordinal() - int(window[1]) + 1, 1)), days[1]
    return days


def hour_of(period: str) -> int:
    return int(period[11:13])


def period_order(period: str) -> tuple[tuple[float, ...], str]:
    """A sort key. Only numbers, and text that starts with a year, have an order that cannot be misread."""
    if _NUMBER.fullmatch(period):
        return (float(period),), period
    if re.match(r"\d{4}\D", period):
        return tuple(map(float, re.findall(r"\d+", period))), period
    raise InputError(
        f"the period {quoted(period)} is ambiguous, so periods cannot be put in order. "
        "Use a date column, or text with the year first, such as 2026-01-31"
    )


def build_calendar(base_periods: Collection[str], timing: Timing) -> Calendar:
    if not timing.period:
        return {ALL: [(ALL, ALL)]}
    rule = PeriodRule(timing)
    periods = sorted(period for period in base_periods if rule.in_range(period))
    if beyond := {TOO_EARLY, TOO_LATE}.intersection(periods):
        raise InputError(
            f"column {quoted(timing.period)} holds a time {min(beyond)}. "
            f"Leave such rows out with {'--until' if TOO_LATE in beyond else '--since'}"
        )
    finest = {grain_of(period) for period in periods if period != NULL}
    grains = timing.grain or (("day",) if finest & {"hour", "day"} else ("month",) * (finest == {"month"}))
    days = {period[:10] for period in periods}
    return {period: [(ALL, ALL), *_roll_up(period, grains, days, timing)] for period in periods}


def short_windows(calendar: Calendar) -> dict[tuple[str, str], int]:
    """The windows that reach back before the range's first day, and how many of their days lie in it."""
    windows = {pair for pairs in calendar.values() for pair in pairs if WINDOW.fullmatch(pair[0])}
    last_days = {period: date.fromisoformat(period) for _, period in windows}
    first = min(last_days.values(), default=date.min)
    days = {(grain, period): (last_days[period] - first).days + 1 for grain, period in windows}
    return {(grain, period): held for (grain, period), held in days.items() if held < int(grain[:-1])}


def _roll_up(period: str, grains: Sequence[str], days: set[str], timing: Timing) -> list[tuple[str, str]]:
    if period == NULL or not grains:
        return [(AS_IS, period)]
    finest = grain_of(period)
    pairs = []
    for grain in dict.fromkeys(grains):
        if (finest, grain) != ("day", "hour"):  # history that was counted by day has no hours
            require_grain(period, grain, timing)
            pairs += [(grain, name) for name in _periods_at(grain, period, days)]
    return pairs


def require_grain(period: str, grain: str, timing: Timing) -> None:
    finest = grain_of(period)
    if finest == AS_IS or GRAINS.index(finest) > GRAINS.index(grain if grain in GRAINS else "day"):
        problem = "ambiguous or not a date" if finest == AS_IS else f"a whole {finest}"
        raise InputError(
            f"column {quoted(timing.period or '')} has the value {quoted(period)}, which is {problem}, "
            f"so it has no {grain}. Use a date or timestamp column, or text such as 2026-01-31"
        )


def _periods_at(grain: str, period: str, days: set[str]) -> list[str]:
    if grain == "week":
        return [week_of(date.fromisoformat(period[:10]))]
    if window := WINDOW.fullmatch(grain):
        first = date.fromisoformat(period[:10])
        length = min(int(window[1]), (date.max - first).days + 1)  # 9999-12-31 is a common placeholder
        last_days = ((first + timedelta(ahead)).isoformat() for ahead in range(length))
        return [day for day in last_days if day in days]
    return [{"hour": period, "day": period[:10], "month": period[:7]}[grain]]


def _compare(period: str, bound: str) -> int:
    """Compare as far as both go, so that `until = 2026-01` takes in all of January."""
    if WEEK.fullmatch(bound) and (week := days_of(bound)) and (days := days_of(period)):
        return (days[0] > week[1]) - (days[1] < week[0])
    left, right = period_order(period)[0], period_order(bound)[0]
    if grain_of(period) != AS_IS:
        comparable = grain_of(bound) != AS_IS or bool(_YEAR.fullmatch(bound))
    else:
        comparable = re.sub(r"[\d.+]|^-", "", period).startswith(re.sub(r"[\d.+]|^-", "", bound))
        comparable = comparable or bool(_YEAR.fullmatch(period))
    if not comparable:
        raise InputError(
            f"since and until must look like the periods. You gave {quoted(bound)}, and a period is "
            f"{quoted(period)}"
        )
    shared = min(len(left), len(right))
    return (left[:shared] > right[:shared]) - (left[:shared] < right[:shared])


@lru_cache(maxsize=1 << 16)
def parse_time(text: str) -> date | datetime | None:
    """None unless the text is a date or a time with the year first."""
    match = _YEAR_FIRST.fullmatch(text.strip())
    if not match:
        return None
    with suppress(ValueError):
        year, month, day = map(int, match.group(1, 3, 4) if match[1] else match.group(6, 7, 8))
        moment = date(year, month, day)
        return datetime.fromisoformat(f"{moment}{match[5]}".replace(" UTC", "Z")) if match[5] else moment
    return None
