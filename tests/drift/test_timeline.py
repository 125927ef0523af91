"""Grains, gaps, references and periods that are not dates."""

import numpy as np
import pytest

from binmetrics_spark.counts.groups import NULL
from binmetrics_spark.counts.periods import build_calendar
from binmetrics_spark.drift.timeline import build_timelines
from binmetrics_spark.errors import InputError, SettingsError
from tests.drift.simulation import daily_rates, day, exactly, labelled, monitor, scored
from tests.support.jobs import plan_of


def periods_of(base_periods, **options) -> list[str]:
    settings = plan_of(period="day", **options)
    (timeline,) = build_timelines(build_calendar(base_periods, settings.timing), settings).values()
    return timeline.periods


@pytest.mark.parametrize(
    ("present", "missing"),
    [
        (["2025-11", "2025-12", "2026-02", "2026-03"], ["2026-01"]),
        (["8", "9", "11", "12"], ["10"]),
        (["2026-01-05", "2026-01-12", "2026-01-26", "2026-02-02"], ["2026-01-19"]),
        (["2026-01-31", "2026-02-28", "2026-03-31", "2026-04-30"], []),
        (["202510", "202511", "202512", "202601"], []),
        (["2025-Q3", "2025-Q4", "2026-Q2"], []),
    ],
)
def test_only_a_regular_series_has_missing_periods(present, missing):
    assert periods_of([*present, NULL]) == sorted(present + missing, key=lambda name: (len(name), name))


def test_a_missing_week_at_the_turn_of_the_year():
    days = ["2026-12-14", "2026-12-21", "2027-01-04", "2027-01-11"]
    assert periods_of(days, grain=("week",)) == ["2026-W51", "2026-W52", "2026-W53", "2027-W01", "2027-W02"]


def test_the_hour_that_clocks_skip_is_not_missing():
    hours = [f"2026-03-29T{hour:02}" for hour in (0, 1, 3, 4, 5)]
    assert periods_of(hours, grain=("hour",), timezone="Europe/Berlin") == hours
    assert "2026-03-29T02" in periods_of(hours, grain=("hour",))


def test_a_stray_date_does_not_fill_the_decades_between():
    assert len(periods_of(["1970-01-01", *map(day, range(10))])) == 1 + 28 + 10


def test_an_hour_is_compared_with_the_same_hour_of_other_days():
    random, hours = np.random.default_rng(51), np.arange(24 * 20)
    rates = daily_rates(random, 0.01, len(hours)) * np.where(hours % 24 < 3, 4, 1)
    rates[-10] *= 3
    names = [f"{day(hour // 24)}T{hour % 24:02}" for hour in hours]
    result = monitor(labelled(random, 100_000, rates, periods=names), grain=("hour",))
    alerts = result.column("alert")
    assert alerts[-10]
    assert alerts.sum() <= 1 + 0.01 * len(hours)
    assert f"at {day(19)}T14, " in result.row("positive_rate", names[-10])["message"]


def test_partial_weeks_months_and_windows_raise_no_alert():
    random = np.random.default_rng(52)
    # From a Saturday to a Tuesday, and from the 10th of one month to the 12th of another.
    rates, names = daily_rates(random, 0.01, 373, 1.5)[5:], [day(index) for index in range(5, 373)]
    result = monitor(labelled(random, 100_000, rates, periods=names), grain=("week", "month", "7d"))
    assert not result.alerts()
    for grain, partial in {"week": [0, 53], "month": [0, 12], "7d": [0, 1, 2, 3, 4, 5]}.items():
        assert np.flatnonzero(result.column("provisional", "rows", grain=grain)).tolist() == partial


def test_the_last_complete_week_is_the_latest():
    positives = np.where(np.arange(72) >= 63, 400, 200)
    result = monitor(exactly(positives, 200_000 - positives), grain=("week", "7d"))
    latest = [*result.alerts(grain="week"), *result.alerts(period=day(71))]
    assert [row["message"].split(",")[0] for row in latest] == [
        "all: 0.20% of the rows were positive in 2026-W11",
        "all: 0.20% of the rows were positive in the 7 days to 2026-03-17",
    ]


def test_overlapping_windows_are_not_taken_for_independent_ones():
    random = np.random.default_rng(53)
    result = monitor(labelled(random, 1_000_000, daily_rates(random, 0.1, 3000, noise=0.3)), grain=("7d",))
    assert np.nanmean(result.column("p_value") < 0.005) <= 0.01


def test_numbered_periods_go_in_numeric_order():
    names = [str(number) for number in range(1, 13)]
    result = monitor(exactly([200] * 11 + [600], 200_000, periods=names))
    assert result.latest_alerts == ["all: 0.30% of the rows were positive in 12, 3.0 times the usual 0.10%"]


def test_the_reference_is_not_tested_and_a_segment_outside_it_says_so():
    result = monitor(
        exactly([200] * 20, 200_000, segment="country=US"),
        exactly([0] * 20, [0] * 18 + [500] * 2, segment="country=NZ"),
        reference_since=day(2),
        reference_until=day(9),
    )
    assert np.flatnonzero(np.isnan(result.column("p_value"))).tolist() == list(range(2, 10))
    assert "no usable period" in result.row("positive_rate", day(19), segment="country=NZ")["message"]
    assert [row["message"] for row in result.alerts()] == [
        "country=NZ: a new segment, with 500 rows on 2026-01-23"
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference_since": day(0)}, "Add `reference_until`"),
        ({"reference_until": "2020-01-01"}, 'The periods run from "2026-01-05" to "2026-01-07"'),
        ({"reference_until": "last week"}, "must look like the periods"),
        ({"production_threshold": 0.7}, "not one of the evaluation's thresholds: 0.5"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        monitor(scored(np.random.default_rng(54), 100, np.full(3, 0.5)), **options)


def test_periods_must_exist_and_have_an_order():
    with pytest.raises(SettingsError, match="--period"):
        build_timelines(build_calendar([], plan_of().timing), plan_of())
    with pytest.raises(InputError, match="ambiguous"):
        periods_of(["spring", "summer"])
