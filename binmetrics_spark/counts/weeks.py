"""Weeks: the unit in which result files are laid out and cached, and in which old counts are rolled up."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from datetime import date

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import AS_IS, Calendar, days_of, week_of

Period = tuple[str, str]  # (grain, period)

_UNDATED = "other"
# A run has a file for each table and week, so over very many weeks they give way to months and years.
_MOST_FILES = 300
_LENGTHS: dict[str, Callable[[date], str]] = {
    "week": lambda day: week_of(day).lower(),
    "month": lambda day: day.isoformat()[:7],
    "year": lambda day: day.isoformat()[:4],
    "ever": lambda day: _UNDATED,
}
# Each holds four of the one before it, so the total is a merge of at most three of each.
_MERGED_WEEKS = (4, 16, 64, 256)
_FEWEST_MERGED = 8  # base periods


def periods_in(calendar: Calendar) -> set[Period]:
    return {period for periods in calendar.values() for period in periods}


def only_periods(calendar: Calendar, wanted: Container[Period]) -> Calendar:
    """Without the base periods that are in none of them."""
    narrowed = {
        base: [period for period in periods if period in wanted] for base, periods in calendar.items()
    }
    return {base: periods for base, periods in narrowed.items() if periods}


def weeks_of(periods: Collection[Period]) -> dict[Period, str]:
    """The name of each one's week. A period goes by its first day, and a window by its last."""
    days = {period: _first_day(*period) for period in periods}
    for name_of in _LENGTHS.values():
        if len({name_of(day) for day in days.values() if day}) <= _MOST_FILES:
            break

    def week(grain: str, day: date | None) -> str:
        if not day:
            return ALL if grain == ALL else _UNDATED
        # A month that is still open would hold back the days of its first week.
        return f"{name_of(day)}-month" if grain == "month" else name_of(day)

    return {period: week(period[0], day) for period, day in days.items()}


def is_dated(week: str) -> bool:
    """Such a file has no row of the total of all time."""
    return week[:4].isdecimal()


def rollups(base_periods: Iterable[str], still_open: Collection[str]) -> list[frozenset[str]]:
    """The base periods of each aligned run of weeks that time has passed, the longest first. They nest."""
    week_number = {base: (days[0].toordinal() - 1) // 7 for base in base_periods if (days := days_of(base))}
    newest, found = max(week_number.values(), default=0), {}
    for length in _MERGED_WEEKS:
        members = defaultdict(set)
        for base, week in week_number.items():
            members[week // length].add(base)
        for number, bases in members.items():
            if number < newest // length and len(bases) >= _FEWEST_MERGED and bases.isdisjoint(still_open):
                found[frozenset(bases)] = (-len(bases), min(bases))
    return sorted(found, key=found.__getitem__)


def _first_day(grain: str, period: str) -> date | None:
    if grain in (ALL, AS_IS):
        return None
    days = days_of(f"{period}-01" if grain == "month" else period)
    return days[0] if days else None
