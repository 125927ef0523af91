"""The session's time zone is UTC+14, so any use of it would move a day."""

from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

import binmetrics_spark as bm
from tests.support.files import rows_by, rows_of, run_of, write, write_days

LATE = datetime(2026, 1, 31, 23, 30)
ROW = {"label": [1], "score": [0.5]}


def test_every_form_of_a_day_is_the_same_day(evaluate, reader, folder):
    forms = {
        "date": [date(2026, 1, 31)],
        "naive": pa.array([LATE], pa.timestamp("ms")),
        "zoned": pa.array([LATE.replace(tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo")),
        "text": ["2026-01-31"],
        "number": [20260131],
    }
    if reader == "arrow":
        for name, form in (forms | {"nanos": pa.array([LATE], pa.timestamp("ns"))}).items():
            write(folder / f"{name}.parquet", at=form, **ROW)
        assert rows_by(evaluate(period="at"), "period") == {"2026-01-31": 6}
    else:
        write(folder / "f.parquet", **forms, **ROW)
        for name in forms:
            assert rows_by(evaluate(period=name), "period") == {"2026-01-31": 1}, name


def test_sparks_own_timestamps_on_the_day_that_clocks_change(evaluate, spark, folder):
    hours = [datetime(2026, 10, 24, 21, tzinfo=UTC) + timedelta(hours=hour) for hour in range(27)]
    frame = spark.createDataFrame([(1, 0.5, hour) for hour in hours], "label int, score double, at timestamp")
    frame.coalesce(1).write.parquet(str(folder))
    result = evaluate(period="at", timezone="Europe/Berlin", grain=["day", "hour"])
    days = {row["period"]: row["rows"] for row in rows_of(result, "class_balance", period=..., grain="day")}
    assert days == {"2026-10-24": 1, "2026-10-25": 25, "2026-10-26": 1}
    assert len(rows_of(result, "class_balance", period=..., grain="hour")) == 27


def test_year_month_and_day_folders_are_pruned_unopened(evaluate, folder):
    for month, day in (("1", "31"), ("02", "01"), ("3", "1")):
        write(folder / "year=2026" / f"month={month}" / f"day={day}" / "f.parquet", **ROW)
    (folder / "year=2026/month=3/day=1/f.parquet").write_text("not Parquet")
    result = evaluate(period="day", since="2026-01-31", until="2026-02")
    assert rows_by(result, "period") == {"2026-01-31": 1, "2026-02-01": 1}
    assert run_of(result)["files_read"] == 2


def test_ambiguous_dates_are_refused_where_their_order_matters(evaluate, folder):
    write(folder / "f.parquet", at=["01/02/2026"], **ROW)
    with pytest.raises(bm.InputError, match="ambiguous"):
        evaluate(period="at", grain="week")


@pytest.mark.parametrize(
    "time",
    ["1/2/2026 10:00", "01.02.2026, 10:00:05", "1/2/26 9:00 PM", "2026-01-31 9:00", "2026-02-30T09:00"],
)
def test_times_whose_day_is_unknown_do_not_each_become_a_period(evaluate, folder, time):
    write(folder / "f.parquet", at=[time], **ROW)
    with pytest.raises(bm.InputError, match=f"{time}.* its day is unknown"):
        evaluate(period="at")


def test_numeric_periods_sort_as_numbers(evaluate, folder):
    for week in (9, 10, 100):
        write(folder / f"week={week}" / "f.parquet", **ROW)
    assert rows_by(evaluate(period="week", since=9, until=99), "period") == {"9": 1, "10": 1}


def test_a_range_on_a_dataframe(spark, folder, tmp_path):
    write_days(folder, days=8, rows=10)
    frame = spark.read.parquet(str(folder))
    result = bm.evaluate(frame, period="day", since="2026-01-04", until="2026-01-04", output=tmp_path / "out")
    assert rows_by(result, "period") == {"2026-01-04": 10}
    assert run_of(result)["rows_read"] < 80


def test_a_range_of_weeks(evaluate, folder):
    write_days(folder, days=40, rows=2)
    result = evaluate(period="day", grain="week", since="2026-W05", until="2026-W06")
    assert rows_by(result, "period") == {"2026-W05": 14, "2026-W06": 14}
    assert run_of(result)["files_read"] == 14


def test_a_range_of_weeks_on_a_dataframe(spark):
    days = [(1, 0.5, date(2026, 1, 1) + timedelta(ahead)) for ahead in range(40)]
    frame = spark.createDataFrame(days, "label int, score double, day date")
    result = bm.evaluate(frame, period="day", grain="week", since="2026-W05", until="2026-W05")
    assert rows_by(result, "period") == {"2026-W05": 7}


@pytest.mark.parametrize(
    ("placeholder", "zone", "bound"),
    [("9999-12-31T23:59:59", "Asia/Tokyo", "until"), ("0001-01-01T00:00:00", "America/Lima", "since")],
)
def test_a_placeholder_time_out_of_range_is_left_out(evaluate, folder, placeholder, zone, bound):
    texts = [f"{placeholder}Z", "2026-01-31T12:00:00Z"]
    instants = pa.array(texts).cast(pa.timestamp("us", "UTC"))
    write(folder / "f.parquet", label=[1, 1], score=[0.5, 0.5], text=texts, instant=instants)
    for period in ("instant", "text"):
        result = evaluate(period=period, timezone=zone, **{bound: "2026-01-31"})
        assert rows_by(result, "period") == {"2026-01-31": 1}


@pytest.mark.parametrize(("kind", "bits"), [(pa.timestamp("us", "UTC"), 64), (pa.date32(), 32)])
def test_a_databases_infinity_needs_a_range(folder, kind, bits):
    moments = pa.array([2 ** (bits - 1) - 1, 0], f"int{bits}").view(kind)
    write(folder / "f.parquet", label=[1, 1], score=[0.5, 0.5], at=moments)
    assert rows_by(bm.evaluate(folder, period="at", until="2026"), "period") == {"1970-01-01": 1}
    with pytest.raises(bm.InputError, match=r'"at" holds a time after the year 9999.*`until`'):
        bm.evaluate(folder, period="at")


@pytest.mark.parametrize(
    ("stored_as", "zone"), [("INT96", "America/Los_Angeles"), ("TIMESTAMP_MICROS", "UTC")]
)
def test_dates_in_sparks_legacy_calendar(spark, folder, stored_as, zone):
    days = ["0001-01-02", "0100-02-28", "0100-03-01", "1000-02-28", "1000-03-01", "1500-02-28", "1500-03-01"]
    days += ["1582-10-04", "1582-10-15", "1850-06-01", "1900-01-02", "2026-01-01"]
    frame = spark.createDataFrame([(day,) for day in days], "text string").selectExpr(
        "1 AS label", "0.5d AS score", "date(text) AS day", "timestamp(text || ' 12:00:00Z') AS time"
    )
    legacy = {f"spark.sql.parquet.{kind}RebaseModeInWrite": "LEGACY" for kind in ("datetime", "int96")}
    legacy |= {"spark.sql.parquet.outputTimestampType": stored_as, "spark.sql.session.timeZone": zone}
    with ExitStack() as undo:
        for key, value in legacy.items():
            undo.callback(spark.conf.set, key, spark.conf.get(key))
            spark.conf.set(key, value)
        frame.coalesce(1).write.parquet(str(folder))
    result = bm.evaluate(folder, engine="local", period="day", segment="time")
    assert sorted(rows_by(result, "period")) == days
    assert sorted(rows_by(result, "segment")) == [f"time={day} 12%3A00%3A00.000000Z" for day in days]
