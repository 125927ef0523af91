"""A column of label times as instants, in microseconds since 1970."""

from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Ints, enumerate_values
from binmetrics_spark.counts.categorical import DENSE_VALUES
from binmetrics_spark.counts.label_window import EPOCH, MICROSECOND, LabelWindow
from binmetrics_spark.counts.periods import parse_time
from binmetrics_spark.errors import quoted
from binmetrics_spark.sources.values import (
    NO_TIME,
    STEP_SECONDS,
    TICKS_PER_SECOND,
    UnsuitableColumnError,
    nulls_of,
    plain,
    texts_of,
)

_PER_SECOND = TICKS_PER_SECOND["us"]
_QUARTER_HOUR = STEP_SECONDS * _PER_SECOND
# Placeholders beyond these would leave the calendar in some zones.
_FIRST, _LAST = ((datetime(year, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND for year in (2, 9999))


def instants_of(column: pa.Array, window: LabelWindow) -> Ints:
    """`NO_TIME` for NULL."""
    column = plain(column)
    if pa.types.is_date(column.type):
        _refuse_dates(window)
        column = column.cast(pa.timestamp("ms"))
    if not pa.types.is_timestamp(column.type):
        return texts_of(column).expand(lambda text: _of_text(text, window), np.int64)
    ticks, per_second = column.view(pa.int64()).fill_null(0).to_numpy(), TICKS_PER_SECOND[column.type.unit]
    if per_second > _PER_SECOND:
        instants = ticks // (per_second // _PER_SECOND)
    else:
        factor = _PER_SECOND // per_second
        instants = np.clip(ticks, _FIRST // factor, _LAST // factor) * factor
    if not column.type.tz:
        naive = EPOCH.replace(tzinfo=None)
        instants += _by_quarter_hour(instants, lambda at: window.instant(naive + at * MICROSECOND) - at)
    return np.where(nulls_of(column), NO_TIME, instants)


def steps_of(instants: Ints, window: LabelWindow) -> Ints:
    return _by_quarter_hour(instants, window.step_at)


def _by_quarter_hour(instants: Ints, rule: Callable[[int], int]) -> Ints:
    codes, quarters = enumerate_values(instants // _QUARTER_HOUR, DENSE_VALUES)
    return np.array([rule(quarter * _QUARTER_HOUR) for quarter in quarters.tolist()], np.int64).take(codes)


def _of_text(text: str | None, window: LabelWindow) -> int:
    if not (text and text.strip()):
        return NO_TIME
    if not (moment := parse_time(text)):
        raise UnsuitableColumnError(
            f"has the value {quoted(text[:60])}, which is ambiguous or not a time. "
            "Use a date or timestamp column, or text such as 2026-01-31"
        )
    if not isinstance(moment, datetime):
        _refuse_dates(window)
    return min(max(window.instant(moment), _FIRST), _LAST)


def _refuse_dates(window: LabelWindow) -> None:
    if window.hourly:
        raise UnsuitableColumnError("holds dates, and a `label_window` in hours needs times")
