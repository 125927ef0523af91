"""Folders that format version 1 wrote. They must never be written again by newer code.

`format_1/out` comes from `format_1/in` and the settings below, and `format_1_expired` from `make_fixture.py`.
"""

import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.metrics.registry import METRICS, metric
from binmetrics_spark.tables.schemas import SCHEMAS
from tests.support.files import assert_same_tables, documented_sql, predictions, row_of, run_of, write

FIXTURE = Path(__file__).parent / "format_1"
COMMON = {
    "score": ["score", "other"],
    "weight": "weight",
    "segment": "country",
    "period": "day",
    "output": "out",
}
EVALUATION = COMMON | {"prediction": "decision", "check": "roc_auc >= 0.5", "keep_expired": True}


def assert_right(result, rows):
    labelled = rows.dropna()
    truth, weights = labelled.label.astype(int), {"sample_weight": labelled.weight}
    found = [result.value("roc_auc"), result.value("log_loss"), result.value("f1", model="decision")]
    expected = [
        sk.roc_auc_score(truth, labelled.score, **weights),
        sk.log_loss(truth, labelled.score, **weights),
        sk.f1_score(truth, labelled.decision, **weights),
    ]
    assert found == pytest.approx(expected, abs=1e-12)
    assert row_of(result, "class_balance", model="score")["unlabelled"] == len(rows) - len(labelled)


def test_every_table_opens_whole(tmp_path):
    result = bm.load(FIXTURE / "out")
    assert_right(result, pq.read_table(FIXTURE / "in").to_pandas())
    for folder in (folder for folder in (FIXTURE / "out").iterdir() if folder.name in SCHEMAS):
        stored = sum(pq.read_metadata(file).num_rows for file in folder.glob("*/*.parquet"))
        assert len(result._tables.read(folder.name)) == stored > 0
    assert not len(result.to_arrow("label_arrivals"))
    assert result.to_arrow("runs")["engine"].to_pylist() == [None] * 3
    assert not any(
        len(result.to_arrow(name)) for name in ("incidents", "fairness", "class_metrics", "summary")
    )
    assert result.plot("roc_auc").data[0].y[0] == result.value("roc_auc", period="2026-01-01")
    copied = result.write(tmp_path / "copy").to_arrow("metrics")
    assert copied["n_rows"].null_count == len(copied) == len(result.to_arrow("metrics"))
    result.report(tmp_path / "report.html")
    assert run_of(result)["run_id"] in (tmp_path / "report.html").read_text()


def test_its_counts_serve_as_history(engine, tmp_path, monkeypatch):
    shutil.copytree(FIXTURE / "out", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    assert len(bm.monitor("out").to_arrow("drift")) > 0
    write(tmp_path / "in/day=2026-02-01/f.parquet", pq.ParquetFile(min(FIXTURE.glob("in/*/*"))).read())
    result = bm.evaluate("in", **EVALUATION)
    assert (run_of(result)["files_read"], run_of(result)["files_reused"]) == (1, 3)
    assert row_of(result, "summary", model="score")["roc_auc"] == result.value("roc_auc")
    assert sorted(documented_sql("out")) == [
        (m, result.value("roc_auc", model=m)) for m in ("other", "score")
    ]
    assert_right(
        result,
        pq.ParquetDataset([*FIXTURE.glob("in/*/*"), *tmp_path.glob("in/*/*")], partitioning=None)
        .read()
        .to_pandas(),
    )


@pytest.mark.parametrize("has_expired", [False, True])
def test_counts_that_lack_a_sum_are_recounted_or_give_null(tmp_path, monkeypatch, has_expired):
    shutil.copytree(FIXTURE / "out", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in/day=2026-02-01/f.parquet", pq.ParquetFile(min(FIXTURE.glob("in/*/*"))).read())
    settings = EVALUATION | {"keep_expired": has_expired}
    bm.evaluate("in", **settings)

    def absolute_error(m):
        return m.counts.sum("absolute_error") / m.labelled_weight

    # As a later release would add it.
    monkeypatch.setitem(LOSSES, "absolute_error", lambda score, label: abs(score - label))
    monkeypatch.setitem(METRICS, "absolute_error", None)
    metric("probability", better="lower")(absolute_error)
    write(tmp_path / "in/day=2026-02-02/f.parquet", pq.ParquetFile(max(FIXTURE.glob("in/*/*"))).read())
    result = bm.evaluate("in", **settings)
    assert run_of(result)["files_read"] == 2
    rows = pq.read_table(tmp_path / "in").to_pandas().dropna()
    day = rows[rows.day == "2026-02-01"]
    expected = [sk.mean_absolute_error(p.label, p.score, sample_weight=p.weight) for p in (day, rows)]
    assert result.value("absolute_error", period="2026-02-01") == pytest.approx(expected[0])
    # A copy, and the run after it, must not take the expired counts for complete.
    result.write("copy")
    for each in (result, bm.evaluate("in", **settings | {"output": "copy"})):
        total = row_of(each, "metrics", metric="absolute_error", model="score")
        assert total["value"] == (None if has_expired else pytest.approx(expected[1]))
        assert ("before this metric was added" in (total["note"] or "")) == has_expired
        assert each.value("log_loss") > 0


@pytest.fixture
def continued(tmp_path, monkeypatch):
    """The next night of a folder in which two of four days have expired."""
    monkeypatch.chdir(shutil.copytree(FIXTURE.with_name("format_1_expired"), tmp_path / "copy"))
    for path in Path("in").glob("*/*"):
        os.utime(path, (0, 0))  # as they were, older than the last run

    def run(source="in", **changes):
        settings = {"weight": "weight", "segment": "country", "period": "day", "keep_runs": 1}
        return bm.evaluate(source, **settings | {"output": "out", "keep_expired": True} | changes)

    return run


@pytest.mark.parametrize("change", ["none", "half deleted", "expired"])
def test_expired_history_is_continued_without_loss(engine, continued, change):
    for folder in ("in", "seen"):
        write(Path(folder, "day=2026-01-05/a.parquet"), predictions(40, seed=99))
    for path in sorted(Path("in/day=2026-01-03").iterdir())[: {"none": 0, "half deleted": 1}.get(change)]:
        path.unlink()
    expected, rows = continued("seen", output="expected", engine="local"), pq.read_table("seen")
    assert len(rows) == 280
    auc = sk.roc_auc_score(rows["label"], rows["score"], sample_weight=rows["weight"])
    for day in ("04", "03"):
        result = continued()
        assert result.value("roc_auc") == pytest.approx(auc, abs=1e-12)
        assert_same_tables(result, expected)
        shutil.rmtree(f"in/day=2026-01-{day}")
    assert_same_tables(continued(full=True), expected)
    assert {row["period"] for row in bm.monitor("out").to_arrow("drift").to_pylist()} >= {"2026-01-01"}


def test_a_rename_on_the_night_of_the_upgrade_counts_once(continued):
    Path("in/day=2026-01-03").rename("in/day=20260103")
    assert_same_tables(continued(), continued("seen", output="expected"))


def test_its_history_needs_no_flag_and_takes_a_new_threshold(continued):
    change = {"keep_expired": None, "threshold": [0.2, 0.5]}
    assert_same_tables(continued(**change), continued("seen", output="expected", **change))


@pytest.mark.slow
def test_its_catalog_tables_gain_the_new_columns(spark, tmp_path):
    output = shutil.copytree(FIXTURE / "out", tmp_path / "out")
    spark.sql("CREATE DATABASE released")
    spark.sql(f"""
        CREATE TABLE released.runs (
            job string, started_at timestamp, finished_at timestamp, format_version bigint,
            binmetrics_version string, spark_version string, settings string, reader string,
            files_read bigint, files_reused bigint, files_rescanned bigint, rows_read bigint,
            source_run_id string, warnings array<string>, failures array<string>, run_id string
        ) USING parquet PARTITIONED BY (run_id) LOCATION '{output}/runs'
        TBLPROPERTIES ('binmetrics.output' = 'file://{output}')
    """)
    owner = f"TBLPROPERTIES ('binmetrics.output' = 'file://{output}')"
    spark.sql(f"""
        CREATE TABLE released.metrics_history (model string, metric string, value double, run_id string)
        USING parquet PARTITIONED BY (run_id) LOCATION '{output}/metrics' {owner}
    """)
    spark.sql(f"CREATE VIEW released.metrics {owner} AS SELECT * FROM released.metrics_history")
    for _ in range(2):  # the view is still ours afterwards
        bm.monitor(output, database="released", engine="local", keep_runs=2)
    counted = spark.sql("SELECT count(*), count(n_rows) FROM released.metrics").first()
    assert counted == (len(bm.load(output).to_arrow("metrics")), 0)
    found = spark.sql("SELECT job, engine FROM released.runs ORDER BY run_id").collect()
    assert found == [("evaluate", None), ("compare", None), ("monitor", "local"), ("monitor", "local")]
