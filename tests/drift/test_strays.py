"""A few rows with a wrong date are named, and change nothing."""

import numpy as np
import pytest

from binmetrics_spark.counts.state import Counts
from tests.drift.simulation import day, exactly, monitor
from tests.support.files import run_of
from tests.support.jobs import evaluate

STRAYS = pytest.mark.parametrize(
    "strays",
    [["1970-01-01"], ["2099-12-31"], ["1970-01-01", "1970-01-02", "2099-12-31"], [day(-30)]],
    ids=str,
)


def with_strays(rows, strays):
    usual = exactly(0, np.random.default_rng(111).poisson(rows))
    return Counts.concat([usual, exactly(0, [1] * len(strays), periods=strays)]) if strays else usual


@STRAYS
@pytest.mark.parametrize("grain", [("day",), ("day", "week", "7d")])
def test_a_loss_of_rows_is_found_as_if_they_were_not_there(strays, grain):
    rows, options = [50_000] * 60 + [10_000], {"as_of": day(61), "grain": grain}
    assert monitor(with_strays(rows[:-1], strays), **options).incidents == []
    result, clean = (monitor(with_strays(rows, its), **options) for its in (strays, []))
    assert result.failures[0].startswith("all: ")
    assert f"rows on {day(60)}, 0.20 times the usual" in result.failures[0]
    assert (result.drift, result.failures) == (clean.drift, clean.failures)
    (warning,) = run_of(result.result, "monitor")["warnings"]
    assert all(period in warning for period in strays)


@STRAYS
def test_they_hide_no_lateness(strays):
    (failure,) = monitor(with_strays([50_000] * 60, strays), as_of=day(62), expect_within="6h").failures
    assert failure.startswith(f"all: no rows since {day(60)}")


@pytest.mark.parametrize(("first", "rows"), [(-500, 50_000), (-5, 400)])
@pytest.mark.parametrize("strays", [[], ["1970-01-01"]], ids=str)
def test_a_test_set_can_be_the_reference_however_old_or_small(first, rows, strays):
    periods = [*map(day, range(first, first + 5)), *strays]
    test_set = exactly([rows // 10] * 5 + [0] * len(strays), [rows] * 5 + [1] * len(strays), periods=periods)
    counts = Counts.concat([test_set, exactly([5000] * 29 + [15_000], [50_000] * 30)])
    result = monitor(counts, reference_until=day(first + 4))
    row = result.row("positive_rate", day(29))
    assert (row["expected"], row["baseline_periods"], row["alert"]) == (pytest.approx(1 / 11), 5, True)
    assert len(run_of(result.result, "monitor")["warnings"] or ()) == len(strays)


def test_a_check_does_not_take_one_for_the_latest_period():
    days = [*np.repeat([day(index) for index in range(10)], 200), "2099-12-31"]
    rows = {"day": days, "label": [period == day(9) for period in days]}
    finished = evaluate(rows, score=(), period="day", check="positive_rate < 0.5 in latest period")
    assert [(row["period"], row["passed"]) for row in finished.result.to_arrow("checks").to_pylist()] == [
        (day(9), False)
    ]
    assert "2099-12-31" in run_of(finished.result)["warnings"][0]


def test_full_days_after_a_pause_of_years_are_the_latest():
    old, new = ([*map(day, range(first, first + count))] for first, count in ((-1000, 10), (-100, 2)))
    days = np.repeat([*old, *new, "2099-12-31"], 200)
    rows = {"day": days, "label": np.isin(days, new)}
    finished = evaluate(rows, score=(), period="day", check="positive_rate < 0.5 in latest period")
    (check,) = finished.result.to_arrow("checks").to_pylist()
    assert (check["period"], check["passed"]) == (new[-1], False)


@pytest.mark.parametrize("gap", [0, 3])
def test_the_last_few_rows_of_a_dying_feed_are_no_strays(gap):
    result = monitor(exactly(0, [50_000] * 60 + [0] * gap + [2]), as_of=day(61 + gap))
    assert [(row["first_period"], row["last_period"]) for row in result.incidents] == [
        (day(60), day(60 + gap))
    ]
    assert not run_of(result.result, "monitor")["warnings"]
