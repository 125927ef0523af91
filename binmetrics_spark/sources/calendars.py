"""Old dates in files that Spark 2, or a later Spark in its legacy mode, wrote in the Julian calendar."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Ints
from binmetrics_spark.engine.session import numbers_in
from binmetrics_spark.sources.values import TICKS_PER_SECOND, nulls_of, ticks_of

_GREGORIAN_FROM = np.datetime64("1582-10-15").astype(np.int64)
# Until then, Java's old calendar gave a zone its present standard offset, and not its local mean time.
_SAME_OFFSETS_FROM = int(np.datetime64("1900-01-01", "s").astype(np.int64))
_JULIAN_EPOCH = 719_470  # the days from the Julian 1 March of the year 0 to 1970
_DAY = 86_400


class LegacyCalendar(NamedTuple):
    of_dates: bool  # and of timestamps that are not INT96
    of_int96: bool
    zone: str  # the writer's

    @classmethod
    def of(cls, footer: Mapping[bytes, bytes]) -> "LegacyCalendar":
        release = numbers_in(footer.get(b"org.apache.spark.version", b"").decode())
        return cls(
            b"org.apache.spark.legacyDateTime" in footer or () < release < (3, 0),
            b"org.apache.spark.legacyINT96" in footer or () < release < (3, 1),
            footer.get(b"org.apache.spark.timeZone", b"UTC").decode(),
        )

    def rebased(self, column: pa.Array, is_int96: bool) -> pa.Array:
        """With the dates and times that the writer's users saw."""
        kind, is_legacy = column.type, self.of_int96 if is_int96 else self.of_dates
        if is_legacy and pa.types.is_date32(kind):
            days = _gregorian(ticks_of(column).astype(np.int64))
            return pa.array(days.astype(np.int32), mask=nulls_of(column)).view(kind)
        if not (is_legacy and pa.types.is_timestamp(kind) and kind.tz):
            return column
        ticks, per_second = ticks_of(column), TICKS_PER_SECOND[kind.unit]
        if not len(old := np.flatnonzero(ticks < _SAME_OFFSETS_FROM * per_second)):
            return column
        ticks = ticks.copy()
        ticks[old] += self._shifts(ticks[old] // per_second) * per_second
        return pa.array(ticks, mask=nulls_of(column)).view(kind)

    def _shifts(self, seconds: Ints) -> Ints:
        zone = _zone(self.zone)
        now = datetime.now(zone)
        standard = _seconds(now.utcoffset()) - _seconds(now.dst())
        days, rows = np.unique((seconds + standard) // _DAY, return_inverse=True)
        new_days = _gregorian(days)
        dates = np.maximum(new_days.astype("datetime64[D]"), np.datetime64("0001-01-01"))
        offsets = [_seconds(zone.utcoffset(day)) for day in dates.astype("datetime64[s]").tolist()]
        shifts: Ints = ((new_days - days) * _DAY + standard - np.array(offsets))[rows]
        return shifts


def _gregorian(days: Ints) -> Ints:
    """Of the same year, month and day. Only the leap days of centuries set the calendars apart."""
    centuries = (days + _JULIAN_EPOCH) // 36_525
    return np.where(days < _GREGORIAN_FROM, days + 2 - centuries + centuries // 4, days)


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):  # a fixed offset, which both calendars agree on
        return UTC


def _seconds(offset: timedelta | None) -> int:
    return int(offset.total_seconds()) if offset else 0
