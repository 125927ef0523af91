"""Every job on both engines. What the local engine gives is held to scikit-learn elsewhere."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from chispa import assert_approx_df_equality

import binmetrics_spark as bm
from binmetrics_spark.tables.schemas import SCHEMAS
from tests.labels.chargebacks import SETTINGS as JOINED
from tests.labels.chargebacks import arrow, payments
from tests.logs.scored import PAIRED, long_form, requests, write_log
from tests.support.files import assert_same_tables, predictions, row_keys, run_of, write
from tests.support.jobs import in_tasks, settings_of

SHARED = {
    "score": ["score", "other"],
    "weight": "weight",
    "segment": "country",
    "period": "day",
    "threshold": [0.2, 0.5],
    # So few that ranges are split and groups are scanned again.
    "bins": 4,
    "range_rows": 300,
}
TESTED_APART = ("label_arrivals", "incidents", "class_metrics", "weak_spots", "incident_features")
EVALUATION = SHARED | {
    "grain": ["day", "3d"],
    "prediction": "decision",
    "group": "user",
    "protected": "country",
    "feature": ["weight", "country"],
    "min_recall": 0.9,
    "curve_points": 10,
    "check": "roc_auc >= 0.75 per country",
}


@pytest.fixture(scope="module")
def results(spark, tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("engines"), {}
    for day in range(1, 5):
        rows = predictions(400, seed=day)
        rows = rows.append_column("decision", pc.greater(rows["other"], 0.4))
        labels = pa.array(rows["label"].to_numpy(), mask=np.arange(400) < 100 * (day == 4))
        write(folder / f"in/day=2026-01-0{day}/f.parquet", rows.set_column(0, "label", labels))
    for engine in ("local", "spark"):
        with in_tasks(2):
            bm.evaluate(folder / "in", engine=engine, output=folder / engine, **EVALUATION)
            bm.compare(folder / "in", engine=engine, output=folder / engine, **SHARED)
            found[engine] = bm.monitor(folder / engine, engine=engine, min_history=2)
    return found


@pytest.mark.parametrize("name", [name for name in SCHEMAS if name not in TESTED_APART])
def test_every_table_is_the_same(results, name):
    local, on_spark = (getattr(result, name).orderBy(row_keys(name)) for result in results.values())
    assert len(results["local"].to_arrow(name))
    assert_approx_df_equality(local, on_spark, precision=1e-9)


def test_runs_say_which_engine_ran_and_agree_otherwise(spark, results):
    local, on_spark = (result.to_pandas("runs") for result in results.values())
    assert (set(local.engine), set(local.spark_version)) == ({"local"}, {None})
    assert (set(on_spark.engine), set(on_spark.spark_version)) == ({"spark"}, {spark.version})
    same = ["job", "reader", "files_read", "files_rescanned", "rows_read", "warnings", "failures"]
    pd.testing.assert_frame_equal(local[same], on_spark[same])


def test_a_projected_wave_and_a_late_day_are_the_same_incidents(spark, tmp_path):
    random, days = np.random.default_rng(15), np.repeat(np.arange(20), 2000)
    rows = pd.DataFrame(
        {"id": range(len(days)), "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D")}
    )
    rows["country"] = random.choice(["BR", "US"], len(days))
    frauds = rows[random.random(len(days)) < np.where((days >= 17) & (rows.country == "BR"), 0.4, 0.1)]
    labels = frauds.assign(at=frauds.day + pd.to_timedelta(random.integers(4, size=len(frauds)), "D"))
    joined = {
        "id": "id",
        "positives_only": True,
        "label_time": "at",
        "label_window": "5d",
        "as_of": "2026-01-22",
    }
    bm.evaluate(
        rows,
        labels=labels,
        score=(),
        period="day",
        segment="country",
        engine="local",
        output=tmp_path,
        **joined,
    )
    options = {"expect_within": "6h", "expect_labels_within": "9d"}
    with in_tasks(2):
        local = bm.monitor(bm.load(tmp_path), engine="local", **options)
        on_spark = bm.monitor(tmp_path, engine="spark", **options)
        found = on_spark.to_pandas("incidents")
        accepted = bm.monitor(bm.load(tmp_path), engine="spark", accept=found.incident_id[1], **options)
    assert found[["segment", "signal"]].values.tolist() == [
        ["all", "rows"],
        ["country=BR", "projected_positive_rate"],
    ]
    assert_approx_df_equality(
        *(each.incidents.drop("episodes").orderBy("segment") for each in (local, on_spark)), 1e-9
    )
    assert accepted.to_pandas("incidents").open.tolist() == [True, False]


def test_each_engine_continues_the_others_folder(spark, tmp_path):
    settings = {"period": "day", "segment": "country", "keep_runs": 1}
    for day, engine in enumerate(["local", "spark", "local"]):
        write(tmp_path / f"in/day=2026-01-0{day + 1}/f.parquet", predictions(200, seed=day))
        result = bm.evaluate(tmp_path / "in", output=tmp_path / "out", engine=engine, **settings)
        assert [run_of(result)[name] for name in ("engine", "files_read", "files_reused")] == [engine, 1, day]
    assert_same_tables(result, bm.evaluate(tmp_path / "in", engine="local", **settings))


@pytest.fixture
def chargebacks(tmp_path):
    paid, labels = payments(days=6, rows=100, median_delay=1)
    for name, rows in paid.groupby("day"):
        write(tmp_path / f"in/day={name}/f.parquet", arrow(rows.drop(columns="day")))
    labels = labels.astype({"id": str, "reported": "datetime64[us]"})
    write(tmp_path / "labels/f.parquet", arrow(labels))
    return JOINED | {"labels": tmp_path / "labels", "label_window": "2d", "as_of": "2026-01-06", "bins": 4}


@pytest.mark.parametrize("join", [{"reader": "arrow"}, {"reader": "spark", "probe_megabytes": 0}], ids=str)
def test_spark_continues_a_join(spark, chargebacks, join, tmp_path):
    settings = chargebacks | {
        "weight": "weight",
        "probe_megabytes": join.get("probe_megabytes", 1),
        "tolerance": 1,
    }
    bm.evaluate(tmp_path / "in", output=tmp_path / "out", **settings | {"as_of": "2026-01-05"})
    with in_tasks(2):
        result = bm.evaluate(
            tmp_path / "in", output=tmp_path / "out", **settings | join | {"engine": "spark"}
        )
    assert [run_of(result)[name] for name in ("files_read", "files_probed")] == [1, 3]
    local = bm.evaluate(tmp_path / "in", **settings)
    assert_same_tables(result, local)
    assert run_of(result)["labels_matched"] == run_of(local)["labels_matched"]
    assert result.label_arrivals.count() == len(local.to_arrow("label_arrivals")) > 0


def test_a_comparison_with_labels_in_a_view(spark, chargebacks, tmp_path):
    spark.read.parquet(str(chargebacks["labels"])).createOrReplaceTempView("chargebacks")
    settings = settings_of("compare", chargebacks) | {"score": ["score", "other"], "probe_megabytes": 0}
    from_view = {"labels": None, "labels_table": "chargebacks", "engine": "auto"}
    result = bm.compare(spark.read.parquet(str(tmp_path / "in")), **settings | from_view)
    assert_same_tables(result, bm.compare(tmp_path / "in", **settings), ["comparison"])


def test_spark_continues_a_log_and_pairs_its_models(spark, tmp_path):
    log = write_log(tmp_path / "in", long_form(requests()))
    settings = PAIRED | {"where": "age > 20 OR country = 'DE'", "band": "age=50", "amount": "amount"}
    settings |= {"threshold": {"v2": 0.3}, "negatives_kept": 0.5, "lower_is_positive": True, "period": "day"}
    bm.evaluate(log, output=tmp_path / "out", engine="local", until="2026-01-02", **settings)
    result = bm.evaluate(log, output=tmp_path / "out", reader="spark", **settings)
    assert [run_of(result)[name] for name in ("engine", "files_read", "files_reused")] == ["spark", 1, 2]
    assert_same_tables(result, bm.evaluate(log, engine="local", **settings))
    settings = settings_of("compare", settings)
    result = bm.compare(spark.read.parquet(str(log)), output=tmp_path / "out", **settings)
    assert_same_tables(result, bm.compare(log, engine="local", **settings), ["comparison"])


def test_a_frame_in_memory_is_sent_to_spark(spark, tmp_path):
    rows = predictions(500).to_pandas().astype({"country": "category"})
    with in_tasks(2):
        result = bm.evaluate(rows, segment="country", output=tmp_path)
    assert run_of(result)["engine"] == "spark"
    assert_same_tables(result, bm.evaluate(rows, segment="country", engine="local"))


def test_a_local_result_in_memory_gives_spark_dataframes(spark):
    result = bm.evaluate(predictions(100), segment="country", engine="local")
    found = result.class_balance.orderBy("segment").collect()
    expected = result.to_arrow("class_balance").to_pylist()
    assert [row.asDict() for row in found] == [
        row | {"segment_values": dict(row["segment_values"])} for row in expected
    ]
    assert result.checks.count() == 0
    assert result.runs.first().engine == "local"
