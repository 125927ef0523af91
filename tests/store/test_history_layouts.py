"""The rule of history on other layouts than a folder for each day."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.store.folder_names import Lookalikes
from tests.store.nights import KEPT, dated, total, warnings
from tests.support.files import assert_same_tables, predictions, rows_by, write

DAYS = [f"2026-01-0{number}" for number in range(1, 7)]


def replacing(rows, **columns):
    return pa.table({name: rows[name] for name in rows.column_names} | columns)


@pytest.mark.parametrize("scores", ["constant", "three values", "the same every day"])
def test_a_new_day_with_the_scores_of_an_expired_one_is_no_rename(warehouse, scores):
    values = {"constant": np.full(40, 0.5), "three values": np.arange(40) % 3 / 2}.get(
        scores, np.arange(40) / 40
    )
    for night, day in enumerate(DAYS[:3]):
        shutil.rmtree(warehouse.input, ignore_errors=True)
        write(warehouse.input / f"day={day}/a.parquet", replacing(predictions(40, night), score=values))
        result = warehouse.run(**KEPT, period=None)
    assert (total(result), warnings(result)) == (120, "")


def test_the_same_scores_without_a_date_are_in_doubt(warehouse):
    write(warehouse.input / "batch=1/a.parquet", predictions(40))
    warehouse.run(**KEPT, period=None)
    shutil.rmtree(warehouse.input)
    write(warehouse.input / "batch=2/b.parquet", predictions(40))
    with pytest.raises(bm.OutputError, match="batch=1 and batch=2"):
        warehouse.run(**KEPT, period=None)


def test_half_of_a_day_of_constant_scores_is_no_copy_of_the_other_half(warehouse):
    for name in "ab":
        write(warehouse.day(0) / f"{name}.parquet", label=[0, 1] * 20, score=[0.5] * 40)
    warehouse.run(**KEPT)
    (warehouse.day(0) / "a.parquet").unlink()
    assert total(warehouse.run(**KEPT)) == 80


@pytest.mark.parametrize(
    ("recent", "later"),
    [("recent/{}/a", "archive/{}"), ("staging/{}", "load={}/a"), ("new/{}", "old/{}")],
)
def test_days_that_are_rewritten_elsewhere_count_once(engine, warehouse, recent, later):
    def path(pattern, night):
        return warehouse.input / f"{pattern.format(DAYS[night])}.parquet"

    for night in range(4):
        write(path(recent, night), dated(DAYS[night], 50, night))
        if night:
            write(path(later, night - 1), dated(DAYS[night - 1], 50, night - 1).sort_by("score"))
            path(recent, night - 1).unlink()
        if night == 3:
            path(later, 0).unlink()
        result = warehouse.run(**KEPT)
    assert rows_by(result, "period") == dict.fromkeys(DAYS[:4], 50)
    assert "stored" not in warnings(result)


@pytest.mark.parametrize("period", ["day", None])
def test_hours_that_are_folded_into_their_day_count_once(warehouse, period):
    hours = [predictions(30, seed) for seed in range(6)]
    for done in range(0, 8, 2):
        shutil.rmtree(warehouse.day(0), ignore_errors=True)
        if done:
            write(warehouse.day(0) / "all.parquet", pa.concat_tables(hours[:done]))
        for hour, rows in enumerate(hours[done : done + 2], done):
            write(warehouse.day(0) / f"hour={hour}/a.parquet", rows)
        result = warehouse.run(**KEPT, period=period)
        assert_same_tables(result, warehouse.from_scratch(period=period))


def test_a_run_during_a_compaction_leaves_no_doubled_day(warehouse):
    parts = [write(warehouse.day(0) / f"{seed}.parquet", predictions(30, seed)) for seed in range(2)]
    write(warehouse.day(0) / "all.parquet", pq.read_table(warehouse.day(0)))
    assert total(warehouse.run(**KEPT)) == 120
    for part in parts:
        part.unlink()
    assert_same_tables(warehouse.run(**KEPT), warehouse.from_scratch())


def test_history_follows_a_folder_that_is_renamed_while_it_expires(engine, warehouse):
    for seed, name in enumerate(["1a", "2a", "2b", "3a"]):
        write(warehouse.input / f"v1/{name}.parquet", dated(DAYS[int(name[0]) - 1], 30, seed))
    whole = warehouse.from_scratch(engine="local")
    for version, name in enumerate(["1a", "2a", "2b"], 1):
        warehouse.run(**KEPT)
        (warehouse.input / f"v{version}/{name}.parquet").unlink()
        (warehouse.input / f"v{version}").rename(warehouse.input / f"v{version + 1}")
    assert_same_tables(warehouse.run(**KEPT), whole)


@pytest.mark.parametrize("names", ["a file for each day", "one file"])
def test_a_folder_of_the_last_days_that_is_written_anew_keeps_them_all(warehouse, names):
    for night in range(1, 4):
        shutil.rmtree(warehouse.input, ignore_errors=True)
        days = {DAYS[number]: dated(DAYS[number], 30, number) for number in (night - 1, night)}
        for name, rows in ({"all": pa.concat_tables(days.values())} if names == "one file" else days).items():
            write(warehouse.input / f"{name}.parquet", rows)
        result = warehouse.run(**KEPT)
    assert (rows_by(result, "period"), warnings(result)) == (dict.fromkeys(DAYS[:4], 30), "")


@pytest.mark.parametrize("shift", [1, 3])
def test_corrected_dates_replace_the_wrong_ones(warehouse, shift):
    for first in (0, shift):
        rows = [dated(DAYS[first + number], 30, number) for number in range(2)]
        write(warehouse.input / f"{first}.parquet", pa.concat_tables(rows))
        result = warehouse.run(**KEPT)
        (warehouse.input / f"{first}.parquet").unlink()
    assert rows_by(result, "period") == dict.fromkeys(DAYS[shift : shift + 2], 30)


@pytest.mark.parametrize(
    ("top", "period"), [("load_{day}", "day"), ("load_{day}", None), ("n{night}", "day")]
)
def test_loads_with_late_rows_are_no_renames(warehouse, top, period):
    for night in range(1, 4):
        shutil.rmtree(warehouse.input, ignore_errors=True)
        rows = pa.concat_tables([dated(DAYS[night], 50, night), dated(DAYS[night - 1], 2, 10 + night)])
        write(warehouse.input / top.format(day=DAYS[night], night=night) / "site=1/a.parquet", rows)
        result = warehouse.run(**KEPT, period=period)
    assert (total(result), warnings(result)) == (156, "")


@pytest.mark.parametrize("folder", [".", "site=1"])
def test_the_advice_to_forget_spares_other_days_and_folders(warehouse, folder):
    for seed, (name, day) in enumerate(
        [(f"{folder}/a", 0), (f"{folder}/b", 1), (f"{folder}/c", 1), ("site=2/d", 1)]
    ):
        write(warehouse.input / f"{name}.parquet", dated(DAYS[day], 30, seed))
    warehouse.run(**KEPT)
    for path in warehouse.input.rglob("[abd].parquet"):
        path.unlink()
    advised = warnings(warehouse.run(**KEPT)).split('"')[-2]
    assert rows_by(warehouse.run(**KEPT, forget=advised), "period") == {DAYS[0]: 30, DAYS[1]: 60}


def test_small_partitions_are_found_with_the_large_ones_that_they_joined(warehouse):
    parts = [dated(DAYS[0], rows, rows) for rows in (9000, 60, 3)] + [dated(DAYS[2], 2, 2)]
    write(warehouse.input / "archive/old.parquet", dated(DAYS[1], 30, 0))
    for number, rows in enumerate(parts):
        write(warehouse.input / f"recent/{number}/a.parquet", rows)
    expiring = write(warehouse.input / "recent/9/a.parquet", dated(DAYS[0], 20, 1))
    warehouse.run(**KEPT)
    expiring.unlink()
    warehouse.run(**KEPT)
    shutil.rmtree(warehouse.input / "recent")
    write(warehouse.input / "archive/new.parquet", pa.concat_tables(parts))
    assert total(warehouse.run(**KEPT)) == 9065 + 30 + 20


def test_a_copy_counts_once_when_the_originals_have_gone(warehouse):
    parts = [
        write(warehouse.input / f"hourly/{seed}/a.parquet", dated(DAYS[0], 30, seed)) for seed in range(2)
    ]
    write(warehouse.input / "monthly/a.parquet", pq.read_table(parts))
    assert total(warehouse.run(**KEPT)) == 120
    for part in parts:
        part.unlink()
        result = warehouse.run(**KEPT)
    assert total(result) == 60


def test_history_follows_a_rename_by_copying(warehouse):
    for name, rows in {"1/a": 9000, "2/a": 30, "2/b": 40}.items():
        write(warehouse.input / f"v1/site={name}.parquet", dated(DAYS[0], rows, rows))
    warehouse.run(**KEPT)
    (warehouse.input / "v1/site=2/a.parquet").unlink()
    warehouse.run(**KEPT)
    shutil.copytree(warehouse.input / "v1", warehouse.input / "v2", copy_function=shutil.copyfile)
    shutil.rmtree(warehouse.input / "v1")
    assert total(warehouse.run(**KEPT)) == 9070


@pytest.mark.parametrize(
    "nights",
    [
        [{"last": [0, 1]}, {"last": [1]}, {"last": [2]}],
        [{"even": [0], "odd": [1]}, {"even": [2]}],
        [{"backfill": [0], "last": [1]}, {"last": [2]}],
    ],
    ids=["a night without news", "files in turn", "beside a file that stays"],
)
def test_days_that_drop_out_of_an_overwritten_file_are_kept(warehouse, nights):
    for files in nights:
        for name, days in files.items():
            write(warehouse.input / f"{name}.parquet", pa.concat_tables(dated(DAYS[n], 30, n) for n in days))
        result = warehouse.run(**KEPT)
    assert (rows_by(result, "period"), warnings(result)) == (dict.fromkeys(DAYS[:3], 30), "")


def test_the_rest_of_a_partial_day_is_not_counted_again_elsewhere(warehouse):
    for seed, (name, day) in enumerate({"new/a": 1, "new/b": 1, "new/c": 2, "old/d": 0}.items()):
        write(warehouse.input / f"{name}.parquet", dated(DAYS[day], 30, seed))
    warehouse.run(**KEPT)
    (warehouse.input / "new/a.parquet").unlink()
    warehouse.run(**KEPT)
    (warehouse.input / "new/b.parquet").rename(warehouse.input / "old/b.parquet")
    with pytest.raises(bm.OutputError, match="new and old"):
        warehouse.run(**KEPT)


def test_moved_files_need_no_checksum(warehouse):
    for name, day in {"new/a": DAYS[1], "new/b": DAYS[2], "old/c": DAYS[0]}.items():
        write(warehouse.input / f"{name}.parquet", label=[0, 1], score=[0.5, 0.5], day=[day] * 2)
    warehouse.run(**KEPT)
    (warehouse.input / "new/a.parquet").rename(warehouse.input / "old/a.parquet")
    result = warehouse.run(**KEPT)
    assert total(result) == 6
    assert "stored" not in warnings(result)


def test_names_that_look_alike():
    alike = ["v2/day=20260107/site=01", "site=1/day=2026-01-07", "2026-01-07/1", "day=2026-01-07", ""]
    alike += ["day=2026-01-07/hour=3/site=1"]
    unlike = ["day=2026-01-07/site=2", "day=2026-01-08/site=1", "day=2026-01-07/hour=3", "at_20260108/site=1"]
    old = "v1/day=2026-01-07/site=1"
    assert Lookalikes(alike + unlike, [old]).of(old) == {*alike}
