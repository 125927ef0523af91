"""Folders of format version 2, from `make_fixture.py` with 522061d. `expired` has the `where` below."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.pipeline import counting
from binmetrics_spark.tables.schemas import SCHEMAS
from tests.formats.lakes import Delta, scored
from tests.store.make_fixture import payments
from tests.support.files import assert_same_tables, predictions, rows_by, run_of, write

FIXTURE = Path(__file__).parent / "format_2_expired"
WHERE = "weight > 0.750 AND score > 1e-2 AND day >= DATE '2026-01-01'"


def test_every_table_opens_whole():
    result, rows = bm.load(FIXTURE / "out"), pq.read_table(FIXTURE / "seen").to_pandas()
    rows = rows.query("weight > 0.75 and score > 0.01")
    assert run_of(result)["format_version"] == 2
    assert result.value("roc_auc") == pytest.approx(
        roc_auc_score(rows.label, rows.score, sample_weight=rows.weight)
    )
    for folder in (folder for folder in (FIXTURE / "out").iterdir() if folder.name in SCHEMAS):
        assert len(result.to_arrow(folder.name)) == sum(
            pq.read_metadata(f).num_rows for f in folder.glob("*/*")
        )


def test_its_history_is_continued(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "copy"))
    for folder in ("in", "seen"):
        write(Path(folder, "day=2026-01-05/a.parquet"), predictions(40, seed=99))
    settings = {"weight": "weight", "segment": "country", "period": "day", "where": WHERE}
    result = bm.evaluate("in", output="out", keep_expired=True, engine=engine, **settings)
    assert_same_tables(result, bm.evaluate("seen", engine="local", **settings))


def test_its_partial_day_and_its_accepted_incident_carry_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE.with_name("format_2_accepted"), tmp_path / "copy"))
    (accepted,) = bm.load("out").to_arrow("incidents").to_pylist()
    settings = {"segment": "country", "period": "day", "curve_points": 10}
    for night, gone in ((15, "01"), (16, "04")):
        for folder in ("in", "seen"):
            write(
                Path(folder, f"day=2026-01-{night}/a.parquet"),
                pa.concat_tables(payments(night, n) for n in (0, 1)),
            )
        shutil.rmtree(f"in/day=2026-01-{gone}", ignore_errors=True)
        assert_same_tables(
            bm.evaluate("in", output="out", keep_runs=1, **settings), bm.evaluate("seen", **settings)
        )
        (incident,) = bm.monitor("out", keep_runs=1).to_arrow("incidents").to_pylist()
        assert (incident["incident_id"], incident["accepted"], incident["open"]) == (
            accepted["incident_id"],
            True,
            False,
        )


def test_its_history_without_a_period_stays_as_one_block(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE.with_name("format_2_undated"), tmp_path / "copy"))
    settings = {"weight": "weight", "segment": "country"}
    assert_same_tables(bm.evaluate("in", output="out", **settings), bm.evaluate("seen", **settings))
    for folder in ("in", "seen"):
        shutil.rmtree(f"{folder}/day=2026-01-03")
    assert_same_tables(bm.evaluate("in", output="out", **settings), bm.evaluate("seen", **settings))
    shutil.copytree("seen/day=2026-01-01", "in/day=2026-01-01")
    assert_same_tables(bm.evaluate("in", output="out", **settings), bm.evaluate("seen", **settings))


@pytest.mark.parametrize(
    ("settings", "files"),
    [({}, 0), ({"where": "score > 0"}, 1), ({"prediction": "guess"}, 1), ({"positive": 1}, 1)],
)
def test_counts_that_it_may_have_got_wrong_are_made_again_once(tmp_path, monkeypatch, settings, files):
    rows = predictions(20)
    write(tmp_path / "in/f.parquet", rows.append_column("guess", rows["label"]))
    with monkeypatch.context() as patch:
        patch.setattr(counting, "reading_of", lambda _: "")  # as version 2 left it
        bm.evaluate(tmp_path / "in", output=tmp_path / "out", **settings)
    runs = [run_of(bm.evaluate(tmp_path / "in", output=tmp_path / "out", **settings)) for _ in range(2)]
    assert [run["files_read"] for run in runs] == [files, 0]


def test_rows_that_now_fall_on_another_day_leave_no_history_behind(tmp_path, monkeypatch):
    delta, rows = Delta(tmp_path / "t"), scored(3, rows=4).set_column(1, "score", [[0.5] * 4])
    delta.append(rows)
    (path,) = delta.path.glob("*.parquet")
    write(path, rows.set_column(5, "ts", rows["ts"].cast(pa.timestamp("us"))))
    settings = {
        "period": "ts",
        "timezone": "Pacific/Kiritimati",
        "output": tmp_path / "out",
        "keep_expired": True,
    }
    with monkeypatch.context() as patch:
        patch.setattr("binmetrics_spark.sources.formats.delta.types_in", lambda _: {})
        before = rows_by(bm.evaluate(delta.path, **settings), "period")
    delta.append(scored(5, rows=1))
    rows = pa.concat_tables([rows, scored(5, rows=1)])
    now = rows_by(bm.evaluate(delta.path, **settings), "period")
    assert not before.items() <= now.items()
    assert now == rows_by(bm.evaluate(rows, period="ts", timezone=settings["timezone"]), "period")


def test_naming_the_element_that_was_guessed_keeps_the_history(tmp_path):
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/f.parquet", label=[0, 1], score=[[0.9, 0.1], [0.2, 0.8 * day]])
    settings = {"period": "day", "output": tmp_path / "out", "keep_expired": True}
    bm.evaluate(tmp_path / "in", **settings)
    shutil.rmtree(tmp_path / "in/day=1")
    assert rows_by(bm.evaluate(tmp_path / "in", score_element=1, **settings), "period") == {"1": 2, "2": 2}


def test_a_folder_that_is_now_ruled_out_loses_its_counts(tmp_path, monkeypatch):
    for month, train in ((9, 10), (10, 9)):
        write(tmp_path / f"in/month={month}/train={train}/f.parquet", predictions(month))
    settings = {"where": "month > train", "segment": "month", "output": tmp_path / "out"}
    with monkeypatch.context() as patch:
        patch.setattr(counting, "reading_of", lambda _: "")
        patch.setattr("binmetrics_spark.sources.where.types._all_match", lambda *_: False)  # as text
        assert rows_by(bm.evaluate(tmp_path / "in", **settings), "segment") == {"month=9": 9}
    assert rows_by(bm.evaluate(tmp_path / "in", **settings), "segment") == {"month=10": 10}
