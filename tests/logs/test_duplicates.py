"""A log with retried writes against the clean one: at once, and night by night."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.sources import batch
from tests.labels.chargebacks import JOINS, SETTINGS, arrow, day, payments
from tests.logs.scored import PAIRED, long_form, requests, write_log
from tests.support.files import assert_same_tables, row_of, run_of, write

ROWS = requests().rename(columns={"v1": "score"})
PLAIN = {"period": "day", "segment": "country", "curve_points": 10, "engine": "local"}
ONCE = PLAIN | {"id": "id", "deduplicate": True}


def repeats_in(result):
    return [text for text in run_of(result)["warnings"] or () if "deduplicate" in text]


@pytest.mark.parametrize("reader", ["arrow", "spark", "frame"])
def test_copies_count_once_wherever_they_lie_and_however_their_ids_are_stored(
    tmp_path, engine, reader, monkeypatch
):
    if (engine, reader) == ("local", "spark"):
        reader, _ = "arrow", monkeypatch.setattr(batch, "BATCH_ROWS", 50)
    again, thrice = ROWS.sample(frac=0.3, random_state=0), ROWS[:10]
    write(tmp_path / "batch=1/a.parquet", arrow(pd.concat([ROWS, thrice])))
    write(tmp_path / "batch=2/b.parquet", arrow(again.astype({"id": str if reader == "arrow" else int})))
    source = pd.concat([ROWS, thrice, again]) if reader == "frame" else tmp_path
    settings = {"where": "amount > 5", "weight": "weight", "exact": True, "bins": 8}
    result = bm.evaluate(
        source, **ONCE | settings | {"engine": engine, "reader": reader.replace("frame", "auto")}
    )
    assert_same_tables(result, bm.evaluate(ROWS, **PLAIN | settings))
    dropped = pd.concat([thrice, again]).amount > 5
    assert run_of(result)["rows_duplicate"] == dropped.sum()
    assert run_of(result)["rows_filtered"] == (ROWS.amount <= 5).sum() + (~dropped).sum()


def test_another_day_another_model_a_similar_id_and_no_id_make_no_copy():
    rows = pd.DataFrame(
        {
            "id": ["7", "7", "7", "007", None, None, "", "", "7"],
            "day": [day(0), day(1), *[day(0)] * 7],
            "version": ["v1", "v1", "v2", *["v1"] * 6],
            "label": 1,
            "score": 0.5,
        }
    )
    result = bm.evaluate(rows, model_column="version", **ONCE | {"segment": []})
    assert (run_of(result)["rows_duplicate"], row_of(result, "class_balance", model="v1")["rows"]) == (1, 7)


@pytest.mark.parametrize(
    "change", [{"score": 0.123}, {"label": 1 - ROWS.label}, {"label": None}, {"score": None}]
)
def test_copies_that_disagree_are_refused_with_the_id_and_both_files(tmp_path, change):
    write(tmp_path / "log/a.parquet", arrow(ROWS))
    write(tmp_path / "log/b.parquet", arrow(ROWS.assign(**change)[41:42]))
    with pytest.raises(
        bm.InputError, match=r"the id 41 .* disagree in score or label.*/a\.parquet.*/b\.parquet"
    ):
        bm.evaluate(tmp_path / "log", output=tmp_path / "out", **ONCE)
    assert not (tmp_path / "out/runs").exists()


def test_the_first_copy_gives_the_columns_that_may_differ(tmp_path):
    write(tmp_path / "b.parquet", arrow(ROWS.assign(country="later")))
    write(tmp_path / "a.parquet", arrow(ROWS))
    assert_same_tables(bm.evaluate(tmp_path, **ONCE), bm.evaluate(ROWS, **PLAIN))


def test_compare_pairs_rows_that_were_written_twice():
    log, settings = long_form(requests()), PAIRED | {"period": "day", "engine": "local"}
    result = bm.compare(pd.concat([log, log[:200]]), deduplicate=True, **settings)
    assert_same_tables(result, bm.compare(log, **settings), ["comparison"])
    assert run_of(result, "compare")["rows_duplicate"] == 200


def test_it_needs_an_id_and_the_summary_counts_the_copies(tmp_path, capsys):
    flags = ["evaluate", "--input", str(write(tmp_path / "a.parquet", arrow(pd.concat([ROWS, ROWS[:3]]))))]
    flags += ["--output", str(tmp_path / "out"), "--engine", "local", "--deduplicate"]
    assert main(flags) == 2
    assert "`deduplicate` needs `id`" in capsys.readouterr().err
    assert main([*flags, "--id", "id"]) == 0
    assert "duplicates: 3 rows repeated an id" in capsys.readouterr().out


@pytest.mark.slow
def test_twenty_nights_with_retries_equal_the_clean_log_and_open_no_incident(tmp_path):
    paid, labels = payments(20, 300, 1)
    settings = SETTINGS | {"label_window": "3d", "segment": []}
    clean, log, random = tmp_path / "clean", tmp_path / "log", np.random.default_rng(0)
    copies = 0
    for night in range(20):
        for folder in (clean, log):
            write_log(folder, paid[paid.day == day(night)])
        if night % 3:
            retried = day(random.integers(max(night - 6, 0), night + 1))
            again = paid[paid.day == retried].sample(frac=random.choice([0.1, 1]), random_state=night)
            write(log / f"day={retried}/retry-{night}.parquet", arrow(again.drop(columns="day")))
            copies += len(again)
        for folder in (clean, log):
            shutil.rmtree(folder / f"day={day(night - 8)}", ignore_errors=True)
        known = settings | {"labels": labels, "as_of": day(night)}
        result = bm.evaluate(log, output=tmp_path / "out", deduplicate=True, **known)
        expected = bm.evaluate(clean, output=tmp_path / "expected", **known)
        assert_same_tables(result, expected)
        assert (run_of(result)["rows_duplicate"], repeats_in(result)) == (copies, [])
    assert bm.monitor(tmp_path / "out", as_of=day(19), engine="local").to_pandas("incidents").empty


def test_an_append_recounts_only_its_day(tmp_path, engine):
    log = write_log(tmp_path / "log", ROWS)
    bm.evaluate(log, output=tmp_path / "out", **ONCE)
    shutil.copy(log / f"day={day(1)}/part-0.parquet", log / f"day={day(1)}/part-1.parquet")
    result = bm.evaluate(log, output=tmp_path / "out", **ONCE | {"engine": engine})
    assert (run_of(result)["files_read"], run_of(result)["rows_duplicate"]) == (2, 200)
    assert_same_tables(result, bm.evaluate(ROWS, **PLAIN))


def test_copies_in_other_partitions_are_followed_as_files_come_and_go(tmp_path):
    rows, random, files = requests(900, 9).rename(columns={"v1": "score"}), np.random.default_rng(1), {}
    for night in range(14):
        if night % 4 == 3:
            (path := sorted(files)[random.integers(len(files))]).unlink()
            del files[path]
        else:
            path = tmp_path / f"log/batch={random.integers(6)}/{night}.parquet"
            files[path] = rows[(start := random.integers(750)) : start + 150]
            write(path, arrow(files[path]))
        result = bm.evaluate(tmp_path / "log", output=tmp_path / "out", keep_expired=False, **ONCE)
        present = pd.concat(files.values())
        assert_same_tables(
            result, bm.evaluate(present.drop_duplicates("id"), **PLAIN), ["confusion", "class_balance"]
        )
        assert run_of(result)["rows_duplicate"] == present.duplicated("id").sum()


def test_a_partition_that_gains_a_new_day_still_has_the_first_copies_of_another(tmp_path):
    write(tmp_path / "log/batch=1/a.parquet", arrow(ROWS[:200]))
    write(tmp_path / "log/batch=2/a.parquet", arrow(ROWS[:50]))
    bm.evaluate(tmp_path / "log", output=tmp_path / "out", **ONCE)
    write(tmp_path / "log/batch=1/b.parquet", arrow(ROWS[200:]))
    assert_same_tables(
        bm.evaluate(tmp_path / "log", output=tmp_path / "out", **ONCE), bm.evaluate(ROWS, **PLAIN)
    )


def test_a_new_day_in_one_flat_folder_is_read_alone(tmp_path):
    for index, (name, rows) in enumerate(ROWS.groupby("day")):
        write(tmp_path / f"log/{name}.parquet", arrow(rows))
        result = bm.evaluate(tmp_path / "log", output=tmp_path / "out", **ONCE)
        assert (run_of(result)["files_read"], run_of(result)["files_reused"]) == (1, index)


def test_switching_it_on_keeps_history_and_mends_even_the_oldest_day(tmp_path):
    log = write_log(tmp_path / "log", ROWS)
    shutil.copy(log / f"day={day(1)}/part-0.parquet", log / f"day={day(1)}/part-1.parquet")
    bm.evaluate(log, output=tmp_path / "out", **PLAIN)
    shutil.rmtree(log / f"day={day(0)}")
    assert_same_tables(bm.evaluate(log, output=tmp_path / "out", **ONCE), bm.evaluate(ROWS, **PLAIN))


@JOINS
def test_without_it_the_join_names_the_days_whose_ids_repeat(tmp_path, join):
    paid, labels = payments(8, 100, 1)
    log = write_log(tmp_path / "log", paid)
    settings = SETTINGS | join | {"labels": labels, "output": tmp_path / "out", "label_window": "3d"}
    assert not repeats_in(bm.evaluate(log, **settings))
    shutil.copy(log / f"day={day(2)}/part-0.parquet", log / f"day={day(2)}/part-1.parquet")
    (warning,) = repeats_in(bm.evaluate(log, **settings))
    assert f"on 1 day ({day(2)}), and on no other" in warning


@pytest.mark.parametrize("kind", ["always twice", "users", "shadow model"])
def test_ids_that_repeat_by_design_bring_no_warning(kind):
    paid, labels = payments(8, 100, 1)
    logs = {
        "always twice": pd.concat([paid, paid]).assign(version="v1"),
        "users": paid.assign(id=np.minimum(np.random.default_rng(0).zipf(1.2, len(paid)), 799), version="v1"),
        "shadow model": pd.concat([paid.assign(version="v1"), paid[-200:].assign(version="v2")]),
    }
    assert not repeats_in(
        bm.evaluate(pa.table(logs[kind]), labels=labels, model_column="version", **SETTINGS)
    )
