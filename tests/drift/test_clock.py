"""Periods that are late, and periods that are still being written."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.config import plan_for
from tests.drift.simulation import day, exactly, monitor

DAYS = exactly(0, [5000] * 30)
NEXT = day(30)


def failures(counts=DAYS, **options):
    return monitor(counts, **options).failures


@pytest.mark.parametrize("counts", [DAYS, exactly(0, [3], periods=[day(29)])])
def test_a_period_is_late_once_its_time_has_passed(counts):
    assert failures(counts, as_of=day(40)) == []
    assert failures(counts, expect_within="6h", as_of=f"{day(31)}T05:59") == []
    late = [
        f"all: no rows on {NEXT}, although `expect_within` has passed. "
        "Rows are missing, so the fault is in the data"
    ]
    assert failures(counts, expect_within="6h", as_of=f"{day(31)}T06:00") == late
    assert monitor(counts, expect_within="6h", as_of=day(31)).failures == late


def test_a_dead_feed_is_one_incident_until_rows_come():
    result = None
    for as_of in (day(31), day(35), day(300)):
        result = monitor(DAYS, after=result, expect_within="6h", as_of=as_of)
        assert [(row["first_period"], row["open"]) for row in result.incidents] == [(NEXT, True)]
    for rows in ([5000] * 36, [5000] * 30 + [0] * 4 + [5000] * 2):
        after = monitor(exactly(0, rows), after=result, expect_within="6h", as_of=day(36))
        assert [(row["incident_id"], row["open"]) for row in after.incidents] == [
            (result.incidents[0]["incident_id"], False)
        ]


def test_accepting_an_outage_silences_it_and_leaves_the_baseline_alone():
    options = {"expect_within": "6h"}
    result = monitor(DAYS, as_of=day(32), **options)
    result = monitor(
        DAYS, after=result, as_of=day(33), accept=(result.incidents[0]["incident_id"],), **options
    )
    assert monitor(DAYS, after=result, as_of=day(34), **options).failures == []
    resumed = exactly(0, [5000] * 30 + [0] * 4 + [5000] * 3 + [1250])
    (failure,) = monitor(resumed, after=result, as_of=f"{day(38)}T08:00", **options).failures
    assert "0.25 times the usual 5,000" in failure


def test_the_first_hours_of_a_day_open_no_incident():
    begun = exactly([100] * 29 + [90], [5000] * 29 + [500])
    assert failures(begun, as_of=f"{day(29)}T03:00") == []
    assert "were positive" in failures(begun, as_of=day(29), expect_within="6h")[0]


def test_the_deadline_is_in_the_time_zone():
    options = {"expect_within": "6h", "as_of": f"{day(31)}T00:00Z"}
    assert failures(**options) == []
    assert len(failures(timezone="Asia/Tokyo", **options)) == 1


def test_a_weekend_without_rows_is_not_late_but_the_monday_is():
    weekdays = exactly(0, np.where(np.arange(33) % 7 < 5, 5000, 0))
    assert failures(weekdays, expect_within="6h", as_of=day(35)) == []
    assert failures(weekdays, expect_within="6h", as_of=day(36))[0].startswith(f"all: no rows on {day(35)}")


@pytest.mark.parametrize(
    ("grain", "as_of", "late"),
    [
        ("hour", "2026-01-05T13:00", "2026-01-05T10"),
        ("week", "2026-01-19", "2026-W03"),
        ("month", "2026-03-01", "2026-02"),
    ],
)
def test_each_grain_can_be_late(grain, as_of, late):
    hours = exactly(0, [50] * 10, periods=[f"2026-01-05T{hour:02}" for hour in range(10)])
    (incident,) = monitor(hours, grain=(grain,), expect_within="2h", as_of=as_of).incidents
    assert (incident["first_period"], incident["last_period"], incident["open"]) == (late, late, True)


def test_the_hours_of_a_weekend_without_rows_are_not_late():
    hours = [f"{day(index)}T{hour:02}" for index in range(26) if index % 7 < 5 for hour in range(24)]
    options = {"grain": ("hour",), "expect_within": "2h"}
    assert failures(exactly(0, [50] * len(hours), periods=hours), as_of=day(27), **options) == []


def test_what_until_leaves_out_is_not_late():
    assert failures(expect_within="6h", until=day(29), as_of=day(40)) == []
    assert len(failures(expect_within="6h", until=NEXT, as_of=day(40))) == 1


def test_a_period_that_is_still_being_written_is_not_tested_for_volume():
    begun = exactly(0, [5000] * 29 + [900])
    row = monitor(begun, as_of=f"{day(29)}T04:00").row("rows", day(29))
    assert (row["alert"], row["provisional"], row["p_value"]) == (False, True, None)
    assert len(failures(begun, as_of=day(29))) == 1
    assert failures(begun, as_of=f"{NEXT}T04:00", expect_within="6h") == []


def test_without_as_of_the_clock_is_the_walls():
    def incidents(last_rows, days_ago, **options):
        ago = np.repeat(np.arange(20)[::-1] + days_ago, [500] * 19 + [last_rows])
        today = datetime.now(UTC).date()
        frame = pa.table({"day": [today - timedelta(int(days)) for days in ago], "label": ago * 0})
        return bm.monitor(bm.evaluate(frame, score=(), period="day"), **options).to_pandas("incidents")

    assert incidents(50, 0, expect_within="1h").empty
    assert incidents(500, 4, expect_within="1h").open.tolist() == [True]


def test_a_clock_that_cannot_work_is_refused(tmp_path):
    with pytest.raises(bm.SettingsError, match="needs periods that are dates"):
        monitor(exactly(0, [5] * 3, periods=["1", "2", "3"]), expect_within="6h")
    with pytest.raises(bm.SettingsError, match='`expect_within` cannot be "soon"'):
        plan_for("monitor", {"expect_within": "soon"})
    (tmp_path / "both.toml").write_text('expect_within = "6H"\nas_of = 2026-01-31\n')
    assert plan_for("monitor", {}, tmp_path / "both.toml").monitoring.expect_within == "6h"
    assert plan_for("evaluate", {}, tmp_path / "both.toml").joining.as_of == "2026-01-31"
