"""Each run is read back from a real store on local disk, with MLflow's own client."""

import logging
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.report import tracking
from tests.heads.logs import MODERATION, posts
from tests.support.files import predictions, run_of, write_days
from tests.support.processes import free_port


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    import mlflow

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home := tmp_path_factory.mktemp("mlflow"))  # artifacts go to the working directory
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
        yield mlflow


@pytest.fixture
def client(mlflow):
    return mlflow.MlflowClient()


def history(client, run_id, key):
    return sorted(client.get_metric_history(run_id, key), key=lambda point: point.step)


def test_the_setting_logs_settings_totals_steps_and_the_report(client, tmp_path):
    rows = write_days(tmp_path / "in", days=3, rows=100).to_pandas()
    flags = "--period day --grain day week --threshold 0.1 0.4 --segment country --mlflow-experiment nightly"
    assert main(f"evaluate --input {tmp_path / 'in'} --output {tmp_path / 'out'} {flags}".split()) == 0
    (run,) = client.search_runs([client.get_experiment_by_name("nightly").experiment_id])
    ours, run_id, totals = run_of(bm.load(tmp_path / "out"))["run_id"], run.info.run_id, run.data.metrics
    assert (run.info.status, run.data.tags["binmetrics.evaluate"]) == ("FINISHED", ours)
    assert (
        run.data.params.items() >= {"label": "label", "grain": "day; week", "threshold": "0.1; 0.4"}.items()
    )
    assert totals["roc_auc"] == pytest.approx(sk.roc_auc_score(rows.label, rows.score))
    assert totals["recall"] == pytest.approx(sk.recall_score(rows.label, rows.score >= 0.4))
    assert totals["threshold"] == 0.4
    assert (totals["rows"], totals["provisional"], totals["by_week/rows"]) == (300, 0, 300)
    steps = history(client, run_id, "by_day/log_loss")
    assert [point.value for point in steps] == pytest.approx(
        [sk.log_loss(day.label, day.score) for _, day in rows.groupby("day")]
    )
    assert [(point.step, datetime.fromtimestamp(point.timestamp / 1000, UTC)) for point in steps] == [
        (step, datetime(2026, 1, 1 + step, tzinfo=UTC)) for step in range(3)
    ]
    assert ours in Path(client.download_artifacts(run_id, "report.html", tmp_path)).read_text()


def test_results_join_the_active_run_and_leave_it_active(mlflow, client):
    rows = predictions(200)
    train, test = bm.evaluate(rows), bm.compare(rows, score=["score", "other"])
    with mlflow.start_run() as active:
        mlflow.log_param("score", "the user's own")
        assert train.log_mlflow(prefix="train_") == test.log_mlflow(prefix="test/") == active.info.run_id
        with pytest.raises(bm.OutputError, match="prefix="):
            train.log_mlflow()
        assert train.log_mlflow("apart") != mlflow.active_run().info.run_id == active.info.run_id
    data = client.get_run(active.info.run_id).data
    aucs = [sk.roc_auc_score(rows["label"], rows[name]) for name in ("score", "other")]
    assert data.metrics["train_roc_auc"] == pytest.approx(aucs[0])
    assert data.metrics["test/other/roc_auc_difference"] == pytest.approx(aucs[1] - aucs[0])
    assert (data.params["score"], data.params["train_score"]) == ("the user's own", "score")


def test_a_later_jobs_settings_do_not_pass_for_the_evaluations(client, tmp_path):
    bm.evaluate(rows := predictions(100), output=tmp_path)
    bm.compare(rows, score=["score", "other"], weight="weight", output=tmp_path)
    params = client.get_run(bm.load(tmp_path).log_mlflow("night")).data.params
    assert (params["score"], params.get("weight"), params["compare.weight"]) == ("score", None, "weight")


def test_any_model_has_keys_of_its_own_and_an_undefined_period_has_no_step(
    mlflow, client, monkeypatch, caplog
):
    models = ["..", "v/1", "V?1"]
    rows = predictions(120).to_pandas().assign(model=models * 40, day=sorted([*"1234"] * 30))
    rows.loc[rows.day == "3", "label"] = 0
    result = bm.evaluate(rows, model_column="model", period="day")
    monkeypatch.setattr(tracking, "MOST_STEPS", 9)
    run_id = result.log_mlflow()
    assert mlflow.active_run() is None
    assert "the latest 3 of 4 periods" in caplog.text
    for model, name in {"..": "_.", "V?1": "V_1", "v/1": "v_1_"}.items():
        steps = {point.step: point.value for point in history(client, run_id, f"{name}/by_value/roc_auc")}
        assert steps == {step: result.value("roc_auc", model=model, period=step + 1) for step in (1, 3)}


def test_a_server_that_is_down_loses_no_result(mlflow, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://team:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    result = bm.evaluate(predictions(50), output=tmp_path, mlflow_experiment="nightly")
    assert bm.load(tmp_path).value("roc_auc") == result.value("roc_auc")
    (warning,) = (r for r in caplog.records if r.name == "binmetrics_spark" and r.levelno == logging.WARNING)
    assert "cannot log to MLflow" in warning.message
    assert "hunter2" not in warning.message
    with pytest.raises(bm.OutputError, match="cannot log to MLflow"):
        result.log_mlflow("nightly")
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


def test_a_missing_library_is_refused_before_the_scan(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(bm.SettingsError, match='pip install "mlflow-skinny'):
        bm.evaluate(tmp_path / "absent", output=tmp_path / "out", mlflow_experiment="nightly")


def test_each_head_has_its_own_names(client):
    result = bm.evaluate(posts(300), **MODERATION, engine="local")
    logged = client.get_run(result.log_mlflow("heads")).data.metrics
    assert logged["all/macro_roc_auc"] == pytest.approx(result.value("macro_roc_auc"))
    assert logged["spam/roc_auc"] == pytest.approx(result.value("roc_auc", head="spam"))
