"""History beside the other features, and on other layouts than a folder for each day."""

import re
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.sources.source import FileSource
from tests.store.nights import dated, day, logged, total, warnings
from tests.support.files import assert_same_tables, predictions, row_of, rows_by, run_of, write, write_days

DAYS = [*map(day, range(6))]


@pytest.fixture
def counted(warehouse):
    """Three days of two files and 100 rows each. Returns their result, from another folder."""
    for number in range(3):
        for part, name in enumerate("ab"):
            write(warehouse.day(number) / f"{name}.parquet", predictions(50, seed=2 * number + part))
    warehouse.run(engine="local")
    return warehouse.from_scratch(engine="local")


def test_what_needs_rows_says_so_on_expired_days(warehouse):
    write_days(warehouse.input, days=3, rows=300)
    warehouse.run(bins=64)
    shutil.rmtree(warehouse.day(0))
    result = warehouse.run(bins=64, exact=True, group="user")
    for metric in ("roc_auc", "group_auc"):
        assert "no longer in the input" in row_of(result, "metrics", metric=metric)["note"]
        assert row_of(result, "metrics", metric=metric, period=DAYS[1])["note"] is None


def test_a_second_scan_passes_over_the_rest_of_a_partial_day(warehouse):
    for seed, name in enumerate(["1a", "1b", "2a"]):
        write(warehouse.input / f"{name}.parquet", dated(f"2026-01-0{name[0]}", 200, seed))
    settings = {"bins": 8, "exact": True, "group": "user"}
    whole = warehouse.from_scratch(**settings)
    warehouse.run(**settings)
    (warehouse.input / "1a.parquet").unlink()
    result = warehouse.run(**settings)
    for metric in ("roc_auc", "group_auc"):
        assert result.value(metric, period=DAYS[1]) == pytest.approx(whole.value(metric, period=DAYS[1]))
        assert "no longer in the input" in row_of(result, "metrics", metric=metric, period=DAYS[0])["note"]
    result.write(warehouse.output.with_name("copy"))
    assert total(warehouse.run(**settings, output=warehouse.output.with_name("copy"))) == 600


@pytest.mark.parametrize("how", ["a frame", "a result"])
def test_other_results_in_the_folder_only_set_its_history_aside(warehouse, counted, how):
    shutil.rmtree(warehouse.day(0))
    warehouse.run()
    rows = dated(DAYS[1], 30, 9)
    if how == "a frame":
        result = bm.evaluate(rows, period="day", output=warehouse.output, keep_runs=1)
    else:
        result = bm.evaluate(rows, period="day").write(warehouse.output, keep_runs=1)
    assert (
        total(result),
        bool(re.search("leave out the stored counts|hides the earlier days", warnings(result))),
    ) == (30, True)
    assert_same_tables(warehouse.run(), counted)


def test_frames_keep_their_history_if_it_is_asked_for(tmp_path):
    for number in range(3):
        result = bm.evaluate(logged(number), period="day", output=tmp_path, keep_expired=True)
    assert (sorted(rows_by(result, "period")), warnings(result)) == (DAYS[:3], "")


def test_an_input_is_the_same_however_it_is_spelt(warehouse, counted, monkeypatch):
    shutil.rmtree(warehouse.day(0))
    monkeypatch.chdir(warehouse.input.parent)
    warehouse.input = "./in/"
    assert_same_tables(warehouse.run(), counted)


def test_a_full_run_of_a_range_keeps_the_days_outside_it(warehouse, counted):
    assert total(warehouse.run(full=True, since=DAYS[2])) == 100
    shutil.rmtree(warehouse.day(0))
    result = warehouse.run()
    assert run_of(result)["files_read"] == 2  # the second day's, which `full` had not reached
    assert_same_tables(result, counted)


def test_days_that_move_and_expire_out_of_range_are_kept_once(warehouse, counted):
    warehouse.day(1).rename(warehouse.input / "day=20260102")
    assert total(warehouse.run(since=DAYS[2], threshold=0.3)) == 100
    shutil.rmtree(warehouse.day(0))
    warehouse.run(since=DAYS[2])
    assert_same_tables(warehouse.run(), counted)


def test_a_folder_that_is_renamed_to_another_day_takes_its_rows_along(warehouse, counted):
    warehouse.day(0).rename(warehouse.day(3))
    assert_same_tables(warehouse.run(), warehouse.from_scratch())


def test_the_only_day_is_the_inputs_when_it_is_rewritten(warehouse):
    for rows in (100, 60):
        write(warehouse.day(0) / "a.parquet", predictions(rows))
        assert total(warehouse.run()) == rows


def test_a_rolling_file_keeps_all_days_in_little_space(warehouse):
    days = [dated(day(number), 2000, number) for number in range(12)]
    for night in range(7):
        write(warehouse.input / "last.parquet", pa.concat_tables(days[night : night + 6]))
        result = warehouse.run(keep_runs=1)
    assert_same_tables(
        result, bm.evaluate(pa.concat_tables(days), period="day", output=warehouse.input.with_name("all"))
    )
    sizes = [
        sum(path.stat().st_size for path in warehouse.input.with_name(name).glob("counts/*/*"))
        for name in ("out", "all")
    ]
    assert (warnings(result), sizes[0] < 1.5 * sizes[1]) == ("", True)


def test_loads_with_late_rows_keep_whole_days(warehouse):
    for night in range(1, 6):
        rows = pa.concat_tables([dated(DAYS[night], 50, night), dated(DAYS[night - 1], 2, 10 + night)])
        write(warehouse.input / f"load{night}/a.parquet", rows)
        shutil.rmtree(warehouse.input / f"load{night - 2}", ignore_errors=True)
        result = warehouse.run()
    assert total(result) == 5 * 52


def test_one_country_may_be_kept_for_less_time_than_another(warehouse):
    for number in range(6):
        for country in ("DE", "US"):
            write(warehouse.day(number) / f"site={country}/a.parquet", predictions(30, number))
    warehouse.run()
    for gone in ((0, 1), (2,)):
        for number in gone:
            shutil.rmtree(warehouse.day(number) / "site=DE")
        assert total(warehouse.run()) == 360
    for folder in warehouse.input.glob("*/site=DE"):  # from every day that had it, which is a correction
        shutil.rmtree(folder)
    assert rows_by(warehouse.run(), "period") == dict(zip(DAYS, [60] * 3 + [30] * 3, strict=True))


def test_a_wrong_old_date_does_not_hide_which_day_is_the_oldest(warehouse):
    rows = pd.concat([*map(logged, range(3)), logged(-9000, rows=1, seed=9)])
    for condition in ("minute >= 0", f"day != '{DAYS[0]}' or minute >= 30"):
        write(warehouse.input / "all.parquet", pa.table(rows.query(condition)))
        assert total(warehouse.run()) == 301


def timed(hours, seed):
    return predictions(20, seed).append_column(
        "at", [np.datetime64("2026-01-01T00:00:00") + [3600 * hours] * np.ones(20, int)]
    )


def test_with_the_grain_hour_an_hour_is_kept_whole(warehouse):
    for hour in range(5):
        write(warehouse.input / f"{hour}.parquet", timed(hour, hour))
        (warehouse.input / f"{hour - 2}.parquet").unlink(missing_ok=True)
        result = warehouse.run(period="at", grain="hour", bins=4, exact=True)
    assert (rows_by(result, "period"), warnings(result)) == (
        {f"{DAYS[0]}T0{hour}": 20 for hour in range(5)},
        "4 groups cannot be made exact, because some of their days are no longer in the input. "
        "Go by `value_min` and `value_max`, or give a later --since",
    )
    assert rows_by(warehouse.run(period="at", bins=4, exact=True), "period") == {DAYS[0]: 100}


def test_a_finer_grain_covers_the_days_in_the_input(warehouse):
    for number in range(3):
        write(warehouse.input / f"{number}.parquet", timed(24 * number, number))
    warehouse.run(period="at")
    (warehouse.input / "0.parquet").unlink()
    result = warehouse.run(period="at", grain=["hour", "day"])
    assert sorted(rows_by(result, "period")) == [DAYS[0], DAYS[1], f"{DAYS[1]}T00", DAYS[2], f"{DAYS[2]}T00"]
    assert "the figures by hour cover only the days in the input" in warnings(result)
    assert total(warehouse.run(period="at", grain="hour")) == 60
    assert len(bm.monitor(warehouse.output).to_arrow("drift"))
    bm.load(warehouse.output).report(warehouse.output / "report.html")


def test_the_monitor_takes_no_segment_for_new_or_silent_that_was_only_not_counted(warehouse):
    write_days(warehouse.input, days=40, rows=600)
    for expiring, segment in ((range(10), "country"), (range(10, 20), ()), ((), "country")):
        warehouse.run(segment=segment)
        for number in expiring:
            shutil.rmtree(warehouse.day(number))
    result = bm.monitor(warehouse.output)
    assert not len(result.to_arrow("incidents"))
    assert not result.to_pandas("drift").query("signal == 'rows' and segment != 'all'").alert.any()
    shares = result.to_pandas("drift_causes").query("segment != 'all'").dropna(subset="expected_share")
    assert shares.expected_share.between(0.25, 0.42).all()


def test_faults_of_expired_rows_refuse_no_stricter_run(warehouse):
    write(warehouse.day(0) / "a.parquet", label=[0, 1, 1], score=[0.1, 0.9, None])
    write(warehouse.day(1) / "a.parquet", label=[0, 1], score=[0.1, 0.9])
    warehouse.run(max_invalid=0.5)
    shutil.rmtree(warehouse.day(0))
    assert row_of(warehouse.run(), "class_balance")["invalid"] == 1


def test_forgetting_counts_the_files_as_they_are(warehouse, counted, capsys):
    (warehouse.day(0) / "a.parquet").unlink()
    shutil.rmtree(warehouse.day(1))
    assert total(warehouse.run()) == 300
    command = f"evaluate --input {warehouse.input} --output {warehouse.output} --period day"
    assert main([*command.split(), "--forget", "day=2026-01-01", "day=1999-*"]) == 0
    assert 'matches --forget "day=1999-*"' in capsys.readouterr().out
    assert rows_by(warehouse.run(), "period") == dict(zip(DAYS, [50, 100, 100], strict=False))


@pytest.mark.parametrize(
    ("folder", "remedy"), [("counts", {"forget": DAYS[0]}), ("partitions", {"keep_expired": False})]
)
def test_damaged_history_is_refused_until_it_is_given_up(warehouse, counted, folder, remedy):
    shutil.rmtree(warehouse.day(0))
    for path in warehouse.output.glob(f"{folder}/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(bm.OutputError, match=r"damaged.*Restore"):
        warehouse.run()
    assert_same_tables(warehouse.run(**remedy), warehouse.from_scratch())


def test_settings_that_change_every_night_do_not_fill_the_folder(warehouse, counted):
    for user in range(8):
        warehouse.run(where=f"user <> {user}", keep_runs=1)
    assert len([*warehouse.output.glob("counts/*/*")]) == 4


def test_history_that_another_run_counts_meanwhile_is_not_buried(warehouse, counted, monkeypatch):
    review, nights = FileSource.review_blank, [warehouse.day(3)]

    def count_a_day_that_expires_at_once(source, blank):
        review(source, blank)
        if nights:
            folder = write(nights.pop() / "a.parquet", predictions(40, seed=9)).parent
            warehouse.run()
            shutil.rmtree(folder)

    monkeypatch.setattr(FileSource, "review_blank", count_a_day_that_expires_at_once)
    assert total(warehouse.run(full=True)) == 340


def test_a_run_during_a_compaction_leaves_no_doubled_day(warehouse, counted):
    parts = [*warehouse.day(1).iterdir()]
    write(warehouse.day(1) / "all.parquet", pq.read_table(parts, partitioning=None))
    assert total(warehouse.run()) == 400
    for part in parts:
        part.unlink()
    assert_same_tables(warehouse.run(), counted)
