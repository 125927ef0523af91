"""Features from night to night, and on both engines."""

import logging
import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.store import state_files
from tests.drift.simulation import day
from tests.features.broken import DAYS, Fault, log
from tests.support.files import assert_same_tables, run_of, write
from tests.support.jobs import in_tasks

ROWS = log(0, Fault("null", "x4"), rows=4000)
SETTINGS = {"period": "day", "segment": "country", "threshold": 0.1, "feature": ["x0", "x4", "x15"]}
TABLES = ["feature_drift", "incident_features"]


def add(folder, *days):
    for index in days:
        rows = ROWS.filter(pc.field("day") == day(index)).drop_columns("day")
        write(folder / "in" / f"day={day(index)}" / "f.parquet", rows)


def night(folder, output="out", engine="local", **settings):
    bm.evaluate(folder / "in", output=folder / output, engine=engine, **SETTINGS | settings)
    return bm.monitor(folder / output, engine=engine)


def test_a_night_reads_only_its_new_files_and_equals_a_run_from_scratch(engine, tmp_path):
    add(tmp_path, *range(DAYS - 1))
    night(tmp_path)
    add(tmp_path, DAYS - 1)
    with in_tasks(2):
        result = night(tmp_path, engine=engine)
    assert [run_of(result)[name] for name in ("files_read", "files_reused")] == [1, DAYS - 1]
    assert_same_tables(result, night(tmp_path, "scratch"), TABLES)
    assert result.to_pandas("incidents").feature.tolist() == ["x4"]


def test_spark_counts_a_frame_as_the_local_engine_does(spark, tmp_path):
    add(tmp_path, *range(6, DAYS))
    frame = spark.read.parquet(str(tmp_path / "in"))
    result = bm.monitor(bm.evaluate(frame, **SETTINGS))
    assert_same_tables(result, night(tmp_path), TABLES)
    assert result.incident_features.where("named").first()["bins"][0] == "NULL"
    with pytest.raises(bm.InputError, match="looks like an id"):
        bm.evaluate(frame.selectExpr("*", "string(x0) AS name"), feature="name")


def test_an_unchanged_incident_is_not_examined_again(tmp_path, caplog):
    add(tmp_path, *range(DAYS))
    first = night(tmp_path).to_arrow("incident_features")
    with caplog.at_level(logging.INFO, "binmetrics_spark"):
        assert night(tmp_path).to_arrow("incident_features") == first
        assert "behind the incidents" not in caplog.text
        add(tmp_path, 10)
        night(tmp_path)
        assert "behind the incidents" in caplog.text


def test_an_incident_keeps_its_feature_when_the_days_before_it_leave_the_range(tmp_path):
    add(tmp_path, *range(DAYS))
    night(tmp_path)
    (incident,) = night(tmp_path, since=day(14)).to_arrow("incidents").to_pylist()
    assert (incident["open"], incident["feature"], incident["cause"]) == (True, "x4", "data")


def test_a_feature_that_is_added_covers_the_days_in_the_input_and_history_keeps_the_others(tmp_path):
    add(tmp_path, *range(DAYS))
    night(tmp_path, feature=["x0", "x9"], grain=["day", "week"])
    for index in range(4):
        shutil.rmtree(tmp_path / "in" / f"day={day(index)}")
    result = night(tmp_path, grain=["day", "week"], threshold=0.12)
    rows = result.to_pandas("feature_drift").query("segment == 'all'").groupby(["grain", "feature"]).size()
    assert rows["day"].to_dict() == {"x0": DAYS, "x4": DAYS - 4, "x15": DAYS - 4}
    assert rows["week"].to_dict() == {"x0": 3, "x4": 2, "x15": 2}
    assert result.to_pandas("incidents").feature.tolist() == ["x4"]
    assert not len(night(tmp_path, feature=[]).to_arrow("feature_drift"))


def test_a_feature_that_turns_into_an_id_is_reported_and_stops_no_night(tmp_path):
    add(tmp_path, *range(10))
    night(tmp_path)
    rows = (
        ROWS.slice(0, 4000).drop_columns(["day", "x15"]).append_column("x15", [np.arange(4000).astype(str)])
    )
    write(tmp_path / "in" / f"day={day(10)}" / "f.parquet", rows)
    alerts = night(tmp_path).to_pandas("feature_drift").query("alert and segment == 'all'")
    assert alerts.message.tolist() == ["x15 is a rare value in 100% of these rows (usually 0%)"]


def test_evaluate_loads_no_features_and_still_repairs_them(tmp_path, monkeypatch):
    add(tmp_path, *range(DAYS))
    expected = night(tmp_path, "scratch")
    loaded, load = [], state_files.load_state_file
    monkeypatch.setattr(state_files, "load_state_file", lambda *at: loaded.append(load(*at)) or loaded[-1])
    bm.evaluate(tmp_path / "in", output=tmp_path / "out", engine="local", **SETTINGS)
    assert {counts.features for counts in loaded} == {None}
    for path in (tmp_path / "out/counts").rglob("*.parquet"):
        if "features" in pq.read_schema(path).names:
            path.write_bytes(path.read_bytes()[:-9])
    assert_same_tables(night(tmp_path), expected, TABLES)


def test_a_result_in_memory_can_be_written_and_monitored(tmp_path):
    add(tmp_path, *range(DAYS))
    bm.evaluate(tmp_path / "in", engine="local", **SETTINGS).write(tmp_path / "copy")
    assert_same_tables(night(tmp_path, "copy"), night(tmp_path), TABLES)
