"""What the time says: which periods are still being written, which are late, and how far the labels reach."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Ints
from binmetrics_spark.counts.label_window import MICROSECOND, WHOLE_STEP, LabelWindow, duration_of
from binmetrics_spark.counts.periods import PeriodRule, days_of, grain_of
from binmetrics_spark.drift.timeline import Deadline, Timeline, moment_in_days, span_of
from binmetrics_spark.plan import Plan, Timing


def deadline_of(plan: Plan, read_at: datetime, now: datetime) -> Deadline:
    """`read_at` is when the evaluation began. An explicit `as_of` stands in for both times."""
    window = LabelWindow.of(plan.joining)
    expect_within = plan.monitoring.expect_within
    grace = duration_of("expect_within", expect_within) if expect_within else timedelta()
    read, present = (
        window.instant(moment) if window.as_of is None else window.as_of + 1 for moment in (read_at, now)
    )

    def days(instant: int) -> float:
        return moment_in_days(window.local_time(instant))

    filling_after, due_by = (days(instant - grace // MICROSECOND) for instant in (read, present))
    # What `until` left out is not late, but an evaluation that has stopped running must still be noticed.
    due_by = min(due_by, _end_of_range(plan.timing) + (present - read) * MICROSECOND / timedelta(1))
    filling_before = days(read) + 1 if window.as_of is None else np.inf
    return Deadline(days(read), filling_after, filling_before, due_by if expect_within else -np.inf)


def _end_of_range(timing: Timing) -> float:
    until = PeriodRule(timing).until or ""
    until = f"{until}-12" if len(until) == 4 else until
    grain = "week" if "W" in until.upper() and days_of(until) else grain_of(until)
    return span_of(grain, until.upper())[1] if grain in ("hour", "day", "week", "month") else np.inf


class LabelClock(NamedTuple):
    """In steps of the label window."""

    grain: str  # the one whose periods are projected
    steps: dict[str, Ints]  # by grain, each period's last
    wait: int  # for how many a period is provisional
    newest: int  # that of the labels' clock
    is_whole: bool  # whether that step has all but passed
    due: int  # the last that should have brought labels
    patience: int  # how many may bring none

    @classmethod
    def of(
        cls, plan: Plan, timelines: Mapping[str, Timeline], labels_at: datetime | None, read_at: datetime
    ) -> Self | None:
        window = LabelWindow.of(plan.joining)
        grain = next((grain for grain in ("day", "hour")[window.hourly :] if grain in timelines), None)
        if not (grain and labels_at and plan.joining.label_time):
            return None
        step, timeline = timedelta(hours=1 if window.hourly else 24), timelines[grain]
        steps = {name: _last_steps(timeline, window) for name, timeline in timelines.items()}

        def last_whole(instant: int) -> int:
            return window.step_at(instant + (1 - WHOLE_STEP) * step // MICROSECOND) - 1

        clock = window.instant(labels_at)
        if window.as_of is None:  # labels are due for as long as predictions went on
            due = min(int(steps[grain][~timeline.is_late][-1]), last_whole(window.instant(read_at)))
        else:
            due = last_whole(window.as_of)
        patience = -(-duration_of("expect_labels_within", plan.monitoring.expect_labels_within) // step)
        newest = window.step_at(clock)
        waiting = sum(open_grain == grain for open_grain, _ in plan.measuring.open_periods)
        wait = waiting if window.length is None else window.length
        return cls(grain, steps, wait, newest, last_whole(clock) == newest, due, patience)


def _last_steps(timeline: Timeline, window: LabelWindow) -> Ints:
    hours = timeline.periods
    if timeline.grain != "hour":
        days = (
            min(int(span_of(timeline.grain, name)[1]) - 1, date.max.toordinal()) for name in timeline.periods
        )
        hours = [f"{date.fromordinal(day)}T23" for day in days]
    return np.array([window.step_of(hour) for hour in hours])
