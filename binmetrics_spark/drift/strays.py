"""Stray periods: a few rows with a wrong date, or a placeholder such as 1970-01-01.

Left in, the gap between them and the others would pass for the usual volume, or for an outage.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from itertools import pairwise
from statistics import median_low

from binmetrics_spark.counts.periods import Calendar, build_calendar, day_of, grain_of, period_order
from binmetrics_spark.counts.scan_stats import ScanStats, rows_by_period
from binmetrics_spark.drift.timeline import reference_periods
from binmetrics_spark.errors import counted, some, warn
from binmetrics_spark.plan import Plan

_WEEK, _YEAR = 7, 365
# Of periods that are whole numbers. Larger ones stand for dates.
_LARGEST_NUMBER = 9999
# Of the usual day's rows.
_FEW_ROWS = 0.01


def without_strays(calendar: Calendar, stats: ScanStats, plan: Plan, today: float) -> Calendar:
    """`today` is in the days of `timeline.span_of`."""
    rows = rows_by_period(stats, calendar)
    strays = _strays(rows, today)
    # A reference with nothing but such days is meant: a small test set, or one from long ago.
    if strays and (reference := reference_periods(calendar, plan)) and reference <= strays:
        strays -= reference - _strays({period: rows[period] for period in reference}, today)
    if not strays:
        return calendar
    warn(
        "checks and the monitor skip %s with dates far from all the others: %s. Leave them out with "
        "--since or --until, or correct their dates and --forget these",
        counted(sum(rows[period] for period in strays), "row"),
        some(sorted(strays, key=period_order), 5),
    )
    return build_calendar(calendar.keys() - strays, plan.timing)


def _strays(rows: Mapping[str, int], today: float) -> set[str]:
    """Only days, hours and whole numbers can be stray, and only before or after all the others."""
    number_of = {period: number for period in rows if (number := _number(period)) is not None}
    sizes: Counter[int] = Counter()
    for period, number in number_of.items():
        sizes[number] += rows[period]
    if len(sizes) < 3:
        return set()
    # Neither many stray days nor a few huge ones move it.
    few = _FEW_ROWS * sorted(sizes.values(), reverse=True)[min(_WEEK - 1, len(sizes) // 2)]
    runs = list(_runs(sorted(sizes)))
    least = min(_WEEK, max(map(len, runs)))
    large = [number for run in runs if len(run) >= least for number in run if sizes[number] >= few]
    first, last = min(large, default=min(sizes)), max(large, default=max(sizes))
    # After a short outage, the first rows to come are real. So are full days after any, once they have come.
    reach = max(_WEEK, 2 * median_low(later - earlier for earlier, later in pairwise(sorted(sizes))))
    for number in sorted(sizes):
        is_full_day = number > _LARGEST_NUMBER and sizes[number] >= few
        if last < number <= today + 1 and (is_full_day or number <= last + min(reach, _YEAR)):
            last = number
    return {period for period, number in number_of.items() if not first <= number <= last}


def _number(period: str) -> int | None:
    if grain_of(period) in ("hour", "day"):
        return date.fromisoformat(day_of(period)).toordinal()
    return int(period) if period.isdecimal() and len(period) <= len(str(_LARGEST_NUMBER)) else None


def _runs(numbers: list[int]) -> Iterator[list[int]]:
    """Those that lie within a year of each other."""
    run = numbers[:1]
    for number in numbers[1:]:
        if number - run[-1] > _YEAR:
            yield run
            run = []
        run.append(number)
    yield run
