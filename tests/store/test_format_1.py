"""`format_1/out` was written from `format_1/in` with the settings below. It must never be regenerated."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.tables.schemas import SCHEMAS
from tests.support.files import row_of, run_of, write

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
    assert result.to_arrow("runs")["engine"].to_pylist() == [None] * 3
    result.report(tmp_path / "report.html")
    assert run_of(result)["run_id"] in (tmp_path / "report.html").read_text()


def test_its_counts_serve_as_history(engine, tmp_path, monkeypatch):
    shutil.copytree(FIXTURE / "out", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    assert len(bm.monitor("out").to_arrow("drift")) > 0
    write(tmp_path / "in/day=2026-02-01/f.parquet", pq.ParquetFile(min(FIXTURE.glob("in/*/*"))).read())
    result = bm.evaluate("in", **EVALUATION)
    assert (run_of(result)["files_read"], run_of(result)["files_reused"]) == (1, 3)
    assert_right(
        result,
        pq.ParquetDataset([*FIXTURE.glob("in/*/*"), *tmp_path.glob("in/*/*")], partitioning=None)
        .read()
        .to_pandas(),
    )


def test_its_catalog_table_of_runs_gains_the_engine(spark, tmp_path):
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
    bm.monitor(output, database="released", engine="local")
    found = spark.sql("SELECT job, engine FROM released.runs ORDER BY run_id").collect()
    assert found == [("evaluate", None), ("compare", None), ("monitor", None), ("monitor", "local")]
