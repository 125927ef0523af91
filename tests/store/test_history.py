"""With `keep_expired`, a row is counted once, and history shrinks only when the user says so."""

import shutil

import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.sources.source import FileSource
from tests.store.nights import KEPT, dated, total, warnings
from tests.support.files import assert_same_tables, predictions, row_of, rows_by, run_of, write, write_days

DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]


@pytest.fixture
def counted(warehouse):
    """Three days of two files and 100 rows each. Returns their result, from another folder."""
    for day in range(3):
        for part, name in enumerate("ab"):
            write(warehouse.day(day) / f"{name}.parquet", predictions(50, seed=2 * day + part))
    warehouse.run(**KEPT, engine="local")
    return warehouse.from_scratch(engine="local")


def test_expired_history_is_kept_and_never_dropped_silently(warehouse):
    write_days(warehouse.input, days=3, rows=300)
    kept = {"bins": 64, "tolerance": 1, "keep_expired": True, "keep_runs": 1}
    whole = warehouse.from_scratch(**kept)
    warehouse.run(**kept)
    shutil.rmtree(warehouse.day(0))
    assert_same_tables(warehouse.run(**kept, full=True), whole)

    result = warehouse.run(**kept, exact=True, group="user")
    for metric in ("roc_auc", "group_auc"):
        assert "expired" in row_of(result, "metrics", metric=metric)["note"]
        assert row_of(result, "metrics", metric=metric, period="2026-01-02")["note"] is None

    for change in ({"keep_expired": None}, {"segment": "country"}):
        with pytest.raises(bm.OutputError, match=r"history of 1 expired partition.*--no-keep-expired"):
            warehouse.run(**kept | change)
    with pytest.raises(bm.OutputError, match="history of 3 expired partitions"):
        bm.evaluate(pq.read_table(warehouse.input), output=warehouse.output)
    with pytest.raises(bm.SettingsError, match="`keep_expired` needs"):
        bm.evaluate(pq.read_table(warehouse.input), output=warehouse.output, keep_expired=True)
    dropped = warehouse.run(**kept | {"keep_expired": False})
    assert "discarded the history of 1 expired partition" in run_of(dropped)["warnings"][0]
    assert sorted(rows_by(dropped, "period")) == ["2026-01-02", "2026-01-03"]


def test_a_renamed_folder_counts_once(engine, warehouse):
    write_days(warehouse.input / "v1", days=3, rows=100)
    before = warehouse.from_scratch(engine="local")
    warehouse.run(**KEPT)
    (warehouse.input / "v1").rename(warehouse.input / "v2")
    result = warehouse.run(**KEPT)
    assert (total(result), warnings(result)) == (300, "")
    assert_same_tables(result, before)


@pytest.mark.parametrize("period", ["day", None])
@pytest.mark.parametrize("how", ["moved", "compacted", "copied a night before"])
def test_a_respelled_day_counts_once(warehouse, counted, how, period):
    warehouse.run(**KEPT, period=period)
    for old in sorted(warehouse.input.iterdir()):
        new = old.with_name(old.name.replace("-", ""))
        if how == "moved":
            old.rename(new)
        else:
            write(new / "all.parquet", pq.read_table(old).sort_by("score"))
    if how == "copied a night before":
        warehouse.run(**KEPT, period=period)
    for old in warehouse.input.glob("*-*"):
        shutil.rmtree(old)
    result = warehouse.run(**KEPT, period=period)
    assert total(result) == 300
    assert result.value("brier") == pytest.approx(counted.value("brier"))


@pytest.mark.parametrize(("answer", "rows"), [("forget", 270), ("not_renamed", 370)])
def test_other_rows_under_a_like_name_are_refused_until_the_user_decides(warehouse, counted, answer, rows):
    shutil.rmtree(warehouse.day(0))
    write(warehouse.input / "day=20260101/a.parquet", predictions(70, seed=9))
    with pytest.raises(bm.OutputError, match=r"day=2026-01-01 and day=20260101.*--forget.*--not-renamed"):
        warehouse.run(**KEPT)
    assert_same_tables(bm.load(warehouse.output), counted)
    assert total(warehouse.run(**KEPT, **{answer: "day=2026-01-01"})) == rows
    assert total(warehouse.run(**KEPT)) == rows


def test_a_day_that_is_split_into_subfolders_counts_once(warehouse, counted):
    for day in sorted(warehouse.input.iterdir()):
        rows = pq.read_table(day)
        shutil.rmtree(day)
        pq.write_to_dataset(rows, day, partition_cols=["country"])
    assert_same_tables(warehouse.run(**KEPT), counted)


def test_a_new_hour_beside_an_expired_one_is_no_rename(warehouse):
    write(warehouse.day(0) / "hour=1/a.parquet", predictions(50, seed=1))
    warehouse.run(**KEPT)
    shutil.rmtree(warehouse.day(0))
    write(warehouse.day(0) / "hour=2/a.parquet", predictions(20, seed=2))
    result = warehouse.run(**KEPT)
    assert (total(result), warnings(result)) == (70, "")


def test_a_moved_input_is_followed(warehouse, counted):
    shutil.rmtree(warehouse.day(0))
    warehouse.run(**KEPT)
    warehouse.input = warehouse.input.rename(warehouse.input.with_name("moved"))
    assert_same_tables(warehouse.run(**KEPT), counted)


def test_a_full_run_of_a_range_keeps_the_days_outside_it(warehouse, counted):
    assert total(warehouse.run(**KEPT, full=True, since=DAYS[2])) == 100
    shutil.rmtree(warehouse.day(0))
    result = warehouse.run(**KEPT)
    assert total(result) == 300
    assert run_of(result)["files_read"] == 2  # the second day's, which `full` had not reached
    assert_same_tables(result, counted)


def test_a_day_deleted_in_two_steps_is_kept_whole(engine, warehouse, counted):
    (warehouse.day(0) / "a.parquet").unlink()
    for _ in range(2):
        partial = warehouse.run(**KEPT)
        assert total(partial) == 300
        assert "partial partition: day=2026-01-01 has 50 of 100 rows" in warnings(partial)
    (warehouse.day(0) / "b.parquet").unlink()
    result = warehouse.run(**KEPT)
    assert_same_tables(result, counted)
    assert warnings(result) == ""


def test_a_second_scan_passes_over_the_rest_of_a_partial_day(warehouse):
    for seed, name in enumerate(["1a", "1b", "2a"]):
        write(warehouse.input / f"{name}.parquet", dated(f"2026-01-0{name[0]}", 200, seed))
    settings = KEPT | {"bins": 8, "exact": True, "group": "user"}
    whole = warehouse.from_scratch(**settings)
    warehouse.run(**settings)
    (warehouse.input / "1a.parquet").unlink()
    result = warehouse.run(**settings)
    for metric in ("roc_auc", "group_auc"):
        assert result.value(metric, period=DAYS[1]) == pytest.approx(whole.value(metric, period=DAYS[1]))
        assert "expired" in row_of(result, "metrics", metric=metric, period=DAYS[0])["note"]
    result.write(warehouse.output.with_name("copy"))
    assert total(warehouse.run(**settings, output=warehouse.output.with_name("copy"))) == 600


@pytest.mark.parametrize("files", [1, 2])
def test_one_folder_that_holds_the_last_days_keeps_them_all(warehouse, files):
    days = [f"2026-01-0{number}" for number in range(1, 6)]
    for night, day in enumerate(days):
        write(warehouse.input / f"{day}.parquet", dated(day, 30 + night, night))
        for old in sorted(warehouse.input.iterdir())[:-files]:
            old.unlink()
        result = warehouse.run(**KEPT)
    assert rows_by(result, "period") == {day: 30 + night for night, day in enumerate(days)}
    assert warnings(result) == ""
    assert sorted(rows_by(warehouse.run(**KEPT, forget="2026-01-0[12]"), "period")) == days[2:]


def test_a_late_file_does_not_replace_an_expired_day_but_a_backfill_does(warehouse, counted):
    shutil.rmtree(warehouse.day(0))
    warehouse.run(**KEPT)
    write(warehouse.day(0) / "late.parquet", predictions(3, seed=9))
    late = warehouse.run(**KEPT)
    assert_same_tables(late, counted)
    assert "has 3 of 100 rows" in warnings(late)
    write(warehouse.day(0) / "backfill.parquet", predictions(100, seed=10))
    assert_same_tables(warehouse.run(**KEPT), warehouse.from_scratch())


def test_a_rewrite_replaces_a_day_and_tells_if_it_shrank(warehouse, counted):
    shutil.rmtree(warehouse.day(0))
    write(warehouse.day(0) / "c.parquet", predictions(80, seed=9))
    result = warehouse.run(**KEPT)
    assert_same_tables(result, warehouse.from_scratch())
    assert "day=2026-01-01 (100 rows, now 80)" in warnings(result)


def test_forgetting_counts_the_files_as_they_are(warehouse, counted, capsys):
    (warehouse.day(0) / "a.parquet").unlink()
    shutil.rmtree(warehouse.day(1))
    assert total(warehouse.run(**KEPT)) == 300
    command = f"evaluate --input {warehouse.input} --output {warehouse.output} --period day --keep-expired"
    assert main([*command.split(), "--forget", "day=2026-01-01", "day=1999-*"]) == 0
    assert 'matches --forget "day=1999-*"' in capsys.readouterr().err
    assert rows_by(warehouse.run(**KEPT), "period") == dict(zip(DAYS, [50, 100, 100], strict=True))


@pytest.mark.parametrize("change", [{"keep_expired": None}, {"segment": "country"}])
def test_a_partial_day_is_guarded_like_an_expired_one(warehouse, counted, change):
    (warehouse.day(0) / "a.parquet").unlink()
    with pytest.raises(bm.OutputError, match=r"day=2026-01-01.*--no-keep-expired"):
        warehouse.run(**KEPT | change)
    assert_same_tables(warehouse.run(**KEPT), counted)


def test_history_that_another_run_counts_meanwhile_is_not_buried(warehouse, counted, monkeypatch):
    review, nights = FileSource.review_blank, [warehouse.day(3)]

    def count_a_day_that_expires_at_once(source, blank):
        review(source, blank)
        if nights:
            day = write(nights.pop() / "a.parquet", predictions(40, seed=9)).parent
            warehouse.run(**KEPT)
            shutil.rmtree(day)

    monkeypatch.setattr(FileSource, "review_blank", count_a_day_that_expires_at_once)
    assert total(warehouse.run(**KEPT, full=True)) == 340
