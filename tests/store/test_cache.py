"""A night makes only the weeks that changed, and its tables equal those of a run from scratch."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.counts.weeks import rollups, weeks_of
from binmetrics_spark.store import cache, state_files, vacuum
from binmetrics_spark.tables.schemas import MONITORING
from tests.store.nights import warnings
from tests.support.files import assert_same_tables, documented_sql, predictions, run_of, write, write_days
from tests.support.jobs import in_tasks

SLICED = {"segment": "country", "bins": 64, "tolerance": 1}


def files_of(warehouse, result, table="metrics", job="evaluate"):
    return sorted(warehouse.output.glob(f"{table}/run_id={run_of(result, job)['run_id']}/*"))


def made_afresh(warehouse, result, table="metrics", job="evaluate"):
    """The weeks whose files no earlier run shares."""
    own = [path for path in files_of(warehouse, result, table, job) if path.stat().st_nlink == 1]
    return {"-".join(path.stem.split("-")[1:-3]) for path in own}


def add_day(warehouse, day, rows=60):
    write(warehouse.day(day) / "part-0.parquet", predictions(rows, seed=1000 + day + rows))


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.parquet")) / 1e6


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.fixture
def loaded(monkeypatch):
    """The periods of an evaluation's cells that tasks of the local engine decode."""
    periods, load = set(), state_files.load_state_file

    def watched(*place):
        counts = load(*place)
        periods.update(cell.period for cell in counts.keys)
        return counts

    assert cache.load_state_file is load  # imported already, so the monitor's own counts are not watched
    monkeypatch.setattr(state_files, "load_state_file", watched)
    return periods


def test_a_new_day_makes_its_week_and_the_total_and_the_folder_holds_the_whole_table(engine, warehouse):
    write_days(warehouse.input, days=50, rows=60)
    warehouse.run(**SLICED, engine=engine)
    add_day(warehouse, 50)
    result = warehouse.run(**SLICED, engine=engine)
    assert made_afresh(warehouse, result) == {"2026-w08", "all"}
    expected = warehouse.from_scratch(**SLICED, engine="local")
    assert_same_tables(result, expected)
    warehouse.run(**SLICED, engine="local", keep_runs=1)
    assert_same_tables(bm.load(warehouse.output), expected)
    assert documented_sql(warehouse.output) == [("score", pytest.approx(expected.value("roc_auc")))]


def test_the_total_decodes_no_day_of_a_rollup_until_one_is_rewritten(warehouse, loaded):
    def days_decoded():
        loaded.clear()
        result, days = (
            warehouse.run(**SLICED, keep_runs=1),
            {its for its in loaded if its.startswith("2026-")},
        )
        assert_same_tables(result, warehouse.from_scratch(**SLICED))
        return days

    write_days(warehouse.input, days=150, rows=60)
    with in_tasks(20):  # so that a file holds about a week
        warehouse.run(**SLICED)
    add_day(warehouse, 150)
    assert min(days_decoded()) > "2026-05"
    add_day(warehouse, 40, rows=90)
    months = {day[:7] for day in days_decoded()}
    assert "2026-02" in months
    assert "2026-04" not in months
    add_day(warehouse, 151)
    assert min(days_decoded()) > "2026-05"


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"grain": ["day", "week", "month", "10d"], "weight": "weight"}, marks=pytest.mark.slow),
        {"exact": True, "group": "user", "bins": 16, "keep_expired": True, "grain": "week"},
    ],
    ids=["grains", "second scans"],
)
def test_any_night_equals_a_run_from_scratch(warehouse, settings):
    settings = SLICED | {"keep_runs": 1} | settings
    write_days(warehouse.input, days=57, rows=40)
    warehouse.run(**settings)
    nights = [
        (lambda: add_day(warehouse, 57), {}),
        (lambda: [add_day(warehouse, day) for day in range(58, 66)], {}),  # four weeks close
        (lambda: add_day(warehouse, 12, rows=70), {"since": "2026-01-07"}),
        (lambda: None, {"since": "2026-01-08", "confidence": 0.8}),
        (lambda: add_day(warehouse, 66), {"since": None}),
    ]
    for change, changed in nights:
        change()
        settings |= changed
        with in_tasks(2):
            result = warehouse.run(**settings)
        assert_same_tables(result, warehouse.from_scratch(**settings))


def test_expired_days_in_an_unchanged_week_keep_their_notes_and_their_warning(warehouse):
    settings = {"exact": True, "bins": 16, "keep_expired": True}
    write_days(warehouse.input, days=45, rows=40)
    warehouse.run(**settings)
    shutil.rmtree(warehouse.day(9))
    expired, again = warehouse.run(**settings), warehouse.run(**settings)
    assert "2 groups cannot be made exact" in warnings(expired)
    assert warnings(again) == warnings(expired)
    assert_same_tables(again, expired)
    notes = again.to_pandas("metrics").query("metric == 'roc_auc' and note.notna()")
    assert sorted(notes.period) == ["2026-01-10", "all"]


def test_one_folder_for_all_days_stores_nothing_that_the_next_night_would_outdate(warehouse, tmp_path):
    write(warehouse.input / "part-0.parquet", write_days(tmp_path / "days", days=70, rows=20))
    warehouse.run()
    bm.monitor(warehouse.output)
    assert len(list(warehouse.output.glob("counts/*/*"))) == 1


def test_other_code_reuses_nothing(warehouse, monkeypatch, caplog):
    write_days(warehouse.input, days=10, rows=40)
    warehouse.run()
    with caplog.at_level("INFO", "binmetrics_spark"):
        warehouse.run(check="roc_auc > 0")
        assert caplog.text.count("unchanged files of the result tables") == 1
        monkeypatch.setattr(cache, "_code", lambda: "a later release")
        warehouse.run()
        assert caplog.text.count("unchanged files of the result tables") == 1


@pytest.mark.parametrize("harm", [flip_a_bit, os.remove])
@pytest.mark.parametrize("files", ["curves/*/*w02*", "stretches/*/*", "merged counts"])
def test_what_can_be_made_again_is_not_reused_once_harmed(warehouse, files, harm):
    write_days(warehouse.input, days=40, rows=40)
    expected = warehouse.from_scratch()
    warehouse.run()
    if files == "merged counts":
        harm(max(warehouse.output.glob("counts/*/*"), key=lambda path: path.stat().st_mtime_ns))
    else:
        harm(*warehouse.output.glob(files))
    result = warehouse.run()
    assert (run_of(result)["files_read"], warnings(result)) == (0, "")
    assert_same_tables(result, expected)


def test_damage_to_old_counts_shows_although_no_table_needs_them(warehouse):
    write_days(warehouse.input, days=20, rows=40)
    warehouse.run(since="2026-01-05")
    (old,) = warehouse.output.glob("counts/*/*")
    add_day(warehouse, 40)
    warehouse.run(since="2026-01-05")
    flip_a_bit(old)
    assert "recounting 16 partitions whose stored counts are damaged" in warnings(
        warehouse.run(since="2026-01-05")
    )


def test_a_mount_without_links_gets_copies(warehouse, monkeypatch):
    def refuse(*_):
        raise PermissionError

    write_days(warehouse.input, days=10, rows=40)
    first = warehouse.run()
    monkeypatch.setattr(os, "link", refuse)
    second = warehouse.run()
    assert made_afresh(warehouse, second) == {"2026-w01", "2026-w02", "all"}
    assert_same_tables(second, first)


def test_late_rewrites_leave_no_state_file_mostly_unused(warehouse):
    for night in range(8):
        for day in range(night, night + 6):
            add_day(warehouse, day, rows=4000 + night)
        result = warehouse.run(keep_runs=1)
    assert_same_tables(result, warehouse.from_scratch())
    assert megabytes(warehouse.output / "counts") < 2 * megabytes(warehouse.output.parent / "scratch0/counts")


def test_small_groups_are_stored_in_less_than_their_rows_even_beside_a_large_one(warehouse):
    rows = predictions(120_000).select(["label", "score"])
    country = np.maximum(np.arange(len(rows)) // 1000, 20)
    write(warehouse.day(0) / "part-0.parquet", rows.append_column("country", pa.array(country)))
    warehouse.run(segment="country")
    assert megabytes(warehouse.output / "counts") < megabytes(warehouse.input)


def test_old_runs_that_fill_the_folder_are_warned_of_and_kept(warehouse, monkeypatch):
    monkeypatch.setattr(vacuum, "_WORTH_A_WARNING", 0)
    write_days(warehouse.input, days=20, rows=200)
    assert [warnings(warehouse.run()) for _ in range(4)] == [""] * 4  # they share their files
    for confidence in (0.8, 0.81, 0.82, 0.83):
        for points in (10, 200):
            result = warehouse.run(confidence=confidence, curve_points=points + int(100 * confidence))
    assert "10 old runs of `evaluate` take about" in warnings(result)
    assert "--keep-runs" in warnings(result)
    assert len(list(warehouse.output.glob("runs/*"))) == 12
    assert warnings(warehouse.run(keep_runs=30)) == ""


def test_the_monitor_merges_only_what_changed_and_shares_its_old_files(engine, warehouse):
    settings = SLICED | {"grain": ["day", "week"], "engine": "local"}
    write_days(warehouse.input, days=70, rows=90)
    warehouse.run(**settings)
    bm.monitor(warehouse.output, engine=engine)
    add_day(warehouse, 70)
    warehouse.run(**settings)
    result = bm.monitor(warehouse.output, engine=engine)
    assert made_afresh(warehouse, result, "drift", "monitor") == {"day-002", "week-000"}
    add_day(warehouse, 3, rows=200)
    warehouse.run(**settings, keep_runs=1)
    expected = bm.monitor(warehouse.from_scratch(**settings), engine="local")
    assert_same_tables(bm.monitor(warehouse.output, engine=engine, keep_runs=1), expected, MONITORING)


def test_the_monitor_decodes_no_old_day(warehouse, loaded):
    write_days(warehouse.input, days=30, rows=90)
    with in_tasks(5):
        warehouse.run(**SLICED)
    first = bm.monitor(warehouse.output)
    warehouse.run(**SLICED, keep_runs=1)  # its vacuum leaves the monitor's counts
    loaded.clear()
    assert_same_tables(bm.monitor(warehouse.output), first, MONITORING)
    assert min(loaded) > "2026-01-18"


def test_the_monitor_mends_its_own_counts(warehouse):
    write_days(warehouse.input, days=30, rows=90)
    warehouse.run(**SLICED)
    first = bm.monitor(warehouse.output)
    harmed = files_of(warehouse, first, "counts", "monitor")
    assert harmed
    for path in harmed:
        flip_a_bit(path)
    assert_same_tables(bm.monitor(warehouse.output), first, MONITORING)
    assert not any(path.exists() for path in harmed)


def test_weeks_give_way_to_months_so_that_a_run_never_has_very_many_files():
    days = [("day", str(np.datetime64("2000-01-03") + day)) for day in range(0, 9000, 7)]
    assert [len({*weeks_of(days[:weeks]).values()}) for weeks in (300, 301, len(days))] == [300, 70, 296]
    assert weeks_of([("day", "9999-12-31"), ("value", "7"), ("month", "2026-03"), ("all", "all")]) == {
        ("day", "9999-12-31"): "9999-w52",
        ("value", "7"): "other",
        ("month", "2026-03"): "2026-w09-month",
        ("all", "all"): "all",
    }


def test_the_total_of_three_years_is_a_short_merge():
    days = {str(np.datetime64("2024-01-01") + day) for day in range(1100)}
    left, parts = set(days), 0
    for rollup in rollups(days, still_open=()):
        parts += rollup <= left
        left -= rollup
    assert parts <= 9
    assert len(left) <= 28 + 7
