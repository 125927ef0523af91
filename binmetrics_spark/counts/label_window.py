"""The time rules of labels that are kept apart: their age, the window, and which periods are closed.

Time is counted in steps: the days of `timezone`, or its hours if the window is given in hours.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints
from binmetrics_spark.counts.groups import NULL
from binmetrics_spark.counts.periods import TOO_EARLY, TOO_LATE, grain_of, parse_time
from binmetrics_spark.errors import InputError, SettingsError, quoted
from binmetrics_spark.plan import Joining

# Steps beyond any calendar. A label without a time has `BEFORE_ALL`, and so is within every window.
BEFORE_ALL, AFTER_ALL = -(2**30), 2**30
# The step of a prediction whose period is no time.
UNDATED = BEFORE_ALL - 1
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

# A step has had its labels once this much of it has passed, or this much of those that were due have come.
WHOLE_STEP = 0.9
_TRICKLE = 0.05
# The labels of so many steps up to the clock are the newest. The last one alone may have only begun.
NEWEST_STEPS = 2
# However short the window is, a label may be dated so long before its prediction.
_DAYS_AHEAD = 7

_DURATION = re.compile(r"(\d{1,5}) ?([dh])")
_HOUR = timedelta(hours=1)


def duration_of(setting: str, text: str) -> timedelta:
    if not (match := _DURATION.fullmatch(text)):
        raise SettingsError(f"`{setting}` cannot be {quoted(text)}. Give days or hours: 45d, 6h")
    return int(match[1]) * (1 if match[2] == "h" else 24) * _HOUR


def silent_steps(came: Floats, due: Floats, least_due: float) -> int:
    """For how many steps next to none of the labels that were due have come. The last step comes first."""
    came, due = np.cumsum(came), np.cumsum(due)
    # The likeliest run in which a hundredth of them came.
    run = int(np.argmax(came * np.log(0.01) + 0.99 * due))
    return run + 1 if due[run] >= least_due and came[run] <= _TRICKLE * due[run] else 0


@dataclass(frozen=True)
class LabelWindow:
    length: int | None  # in steps; None for no limit
    hourly: bool
    zone: ZoneInfo
    period_column: str
    has_times: bool = False  # whether the labels do
    as_of: int | None = None  # in microseconds since 1970
    first_step: int | None = None  # earlier predictions may have lost their labels

    @classmethod
    def of(cls, joining: Joining) -> Self:
        text = joining.label_window or ""
        hourly = text.endswith("h")
        length = duration_of("label_window", text) // (_HOUR if hourly else 24 * _HOUR) if text else None
        columns = joining.period or "", bool(joining.label_time)
        window = cls(length, hourly, ZoneInfo(joining.timezone), *columns, first_step=joining.labels_from)
        if not joining.as_of:
            return window
        if not (moment := parse_time(joining.as_of)) or not date.min.year < moment.year < date.max.year:
            raise SettingsError(
                f"`as_of` cannot be {quoted(joining.as_of)}. Give 2026-01-31 or 2026-01-31T09:00"
            )
        whole_day = moment if isinstance(moment, datetime) else datetime.combine(moment, time.max)
        return replace(window, as_of=window.instant(whole_day))

    def instant(self, moment: date | datetime) -> int:
        """A date, or a time without a zone, is one of `timezone`."""
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, time.min)
        return ((moment if moment.tzinfo else moment.replace(tzinfo=self.zone)) - EPOCH) // MICROSECOND

    def local_time(self, instant: int) -> datetime:
        return (EPOCH + instant * MICROSECOND).astimezone(self.zone)

    def step_at(self, instant: int) -> int:
        return self._step(self.local_time(instant))

    def steps_at(self, instants: Ints, offsets: Ints) -> Ints:
        """`step_at` of many, given how far the local time of each is ahead."""
        day, hour = 24 * _HOUR // MICROSECOND, _HOUR // MICROSECOND
        local = instants + offsets
        return (local // hour * hour - offsets) // hour if self.hourly else local // day + EPOCH.toordinal()

    def part_of_step(self, instant: int) -> float:
        """How much of its step has passed, from 0 to 1."""
        local = self.local_time(instant)
        return local.minute / 60 if self.hourly else (local.hour + local.minute / 60) / 24

    @lru_cache(maxsize=1 << 16)  # noqa: B019 (a window is a few numbers)
    def step_of(self, period: str) -> int:
        """Of a base period."""
        grain = grain_of(period)
        if grain == "hour" or (grain == "day" and not self.hourly):
            moment = datetime.fromisoformat(period)
            return self._step(moment if moment.tzinfo else moment.replace(tzinfo=self.zone))
        if self.length is None or period in (NULL, TOO_EARLY, TOO_LATE):
            return UNDATED
        unit = "hour" if self.hourly else "day"
        raise InputError(
            f"column {quoted(self.period_column)} has the value {quoted(period)}, which names no {unit}. "
            f"`label_window` needs each prediction's {unit}. Give a column that has it as --period"
        )

    def last_step(self, step: int) -> int:
        """The last whose labels count for a prediction. With no date, none is known to be in the window."""
        return AFTER_ALL if self.length is None else UNDATED if step == UNDATED else step + self.length

    def first_step_for(self, step: int) -> int:
        """The first whose labels count for a prediction. With such a limit, a night can skip old labels."""
        if self.length is None or not self.has_times or step == UNDATED:
            return BEFORE_ALL
        return step - max(self.length, _DAYS_AHEAD * (24 if self.hourly else 1))

    @cached_property
    def closed_through(self) -> int:
        """The last step whose window has passed."""
        if self.length is None:
            return AFTER_ALL
        return BEFORE_ALL if self.as_of is None else self.step_at(self.as_of) - self.length - 1

    @property
    def newest_from(self) -> int:
        return AFTER_ALL if self.as_of is None else self.step_at(self.as_of) - NEWEST_STEPS + 1

    def is_closed(self, period: str, through: int | None = None) -> bool:
        """`through` stands in for `closed_through`, to ask about an earlier run."""
        last = self.closed_through if through is None else through
        return self.length is None or UNDATED < self.step_of(period) <= last

    def lacks_labels(self, period: str) -> bool:
        return self.first_step is not None and UNDATED < self.step_of(period) < self.first_step

    def _step(self, local: datetime) -> int:
        if not self.hourly:
            return local.toordinal()
        # Real hours, so that a window is as long when the clocks change.
        return (local.replace(minute=0, second=0, microsecond=0) - EPOCH) // _HOUR
