import pyarrow as pa
import pytest
from chispa import assert_approx_df_equality, assert_df_equality
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.engine.spark import spark_schema
from binmetrics_spark.tables.schemas import SCHEMAS
from tests.support.files import assert_same_tables, rows_of, run_of, write, write_days

SETTINGS = {
    "score": ["score", "other"],
    "weight": "weight",
    "segment": "country",
    "period": "day",
    "threshold": [0.2, 0.5],
    "grain": ["day", "week", "2d"],
}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    rows = write_days(folder / "in", days=6, rows=600).to_pandas()
    return folder / "in", rows, bm.evaluate(folder / "in", output=folder / "out", **SETTINGS)


def test_every_group_equals_scikit_learn(days):
    _, rows, result = days
    periods = {("all", "all"): rows, ("week", "2026-W01"): rows[rows.day <= "2026-01-04"]}
    periods |= {("2d", "2026-01-03"): rows[rows.day.between("2026-01-02", "2026-01-03")]}
    periods |= {("day", day): part for day, part in rows.groupby("day")}
    for (grain, period), of_period in periods.items():
        for segment, part in {"all": of_period, "country=FR": of_period[of_period.country == "FR"]}.items():
            for model in SETTINGS["score"]:
                found = rows_of(result, "metrics", model=model, segment=segment, grain=grain, period=period)
                found = {(row["metric"], row["threshold"]): row["value"] for row in found}
                weights = {"sample_weight": part.weight}
                expected = {
                    ("roc_auc", None): sk.roc_auc_score(part.label, part[model], **weights),
                    ("log_loss", None): sk.log_loss(part.label, part[model], **weights),
                    ("f1", 0.2): sk.f1_score(part.label, part[model] >= 0.2, **weights),
                }
                assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-12)


def test_a_dataframe_gives_the_same_tables_and_leaves_the_session_alone(spark, days, tmp_path):
    folder, _, expected = days
    before = dict(spark.sql("SET").collect())
    result = bm.evaluate(spark.read.parquet(str(folder)).repartition(3), **SETTINGS)
    assert dict(spark.sql("SET").collect()) == before
    assert_approx_df_equality(
        *(
            r.confusion.drop("segment_values").orderBy("model", "segment", "grain", "period", "threshold")
            for r in (result, expected)
        ),
        precision=1e-9,
    )
    result.write(tmp_path / "out")
    assert_same_tables(bm.load(tmp_path / "out"), expected)


def test_the_tables_are_dataframes_with_fixed_schemas(spark, days):
    result = days[2]
    for name, schema in SCHEMAS.items():
        assert getattr(result, name).schema.simpleString() == spark_schema(schema).simpleString()
    assert result.checks.count() == result.drift.count() == 0
    run = result.runs.first()
    assert (run.job, run.files_read, run.rows_read, run.format_version) == ("evaluate", 6, 3600, 3)


def test_value_says_what_is_missing_or_ambiguous(days):
    _, rows, result = days
    day = rows[rows.day == "2026-01-02"]
    expected = sk.recall_score(day.label, day.other >= 0.5, sample_weight=day.weight)
    assert result.value("recall", model="other", period="2026-01-02", threshold=0.5) == pytest.approx(
        expected
    )
    for arguments, message in [
        ({"metric": "recall"}, "which threshold"),
        ({"metric": "roc_acu"}, 'Did you mean "roc_auc"'),
        ({"metric": "roc_auc", "segment": "country=XX"}, "no roc_auc for"),
    ]:
        with pytest.raises(bm.SettingsError, match=message):
            result.value(**arguments)


def test_three_classes_give_the_whole_matrix(spark):
    pairs = [("cat", "cat")] * 3 + [("cat", "dog"), ("dog", "dog"), ("owl", "cat")]
    result = bm.evaluate(spark.createDataFrame(pairs, "label string, guess string"), prediction="guess")
    expected = [("cat", "cat", 3.0), ("cat", "dog", 1.0), ("dog", "dog", 1.0), ("owl", "cat", 1.0)]
    assert_df_equality(
        result.class_confusion.select("actual", "predicted", "count"),
        spark.createDataFrame(expected, "actual string, predicted string, count double"),
        ignore_row_order=True,
    )
    assert result.value("accuracy") == 4 / 6


def test_scores_that_leave_the_unit_interval_in_one_partition(tmp_path):
    write(tmp_path / "in/p=1/f.parquet", label=[0, 0], score=[0.85, 0.9])
    write(tmp_path / "in/p=2/f.parquet", label=[1, 1], score=[1.1, 1.5])
    result = bm.evaluate(tmp_path / "in", output=tmp_path / "out")
    assert (result.value("roc_auc"), result.value("log_loss")) == (1, None)


def test_decisions_passed_as_scores_get_a_warning(tmp_path):
    path = write(tmp_path / "f.parquet", label=[0, 0, 1, 0, 1, 1], score=[0, 0, 0, 0, 0, 1])
    result = bm.evaluate(path, output=tmp_path / "out")
    assert result.value("roc_auc") == pytest.approx(2 / 3)
    assert "only two values" in run_of(result)["warnings"][0]


def test_checks_fail_without_data_and_labels_that_are_late_are_provisional(tmp_path):
    write(tmp_path / "in/day=2026-01-01/f.parquet", label=[0, 1], score=[0.1, 0.9])
    write(tmp_path / "in/day=2026-01-02/f.parquet", label=pa.array([None, 1]), score=[0.1, 0.9])
    checks = ["roc_auc >= 0.8", "roc_auc >= 0.8 in latest period", "label_coverage >= 0.9 in latest period"]
    result = bm.evaluate(tmp_path / "in", period="day", check=checks)
    assert {row["check"]: row["passed"] for row in result.to_arrow("checks").to_pylist()} == dict(
        zip(checks, [True, False, False], strict=True)
    )
    assert len(result.failures) == 2
    balance = rows_of(result, "class_balance", period=..., grain="day")
    assert {row["period"]: row["provisional"] for row in balance} == {"2026-01-01": False, "2026-01-02": True}


def test_a_value_is_found_by_its_segments_values(tmp_path):
    columns = {
        "sex": ["F", "F", "a/b", None],
        "age": [30, 40, 30, 30],
        "label": [1, 0, 0, 1],
        "score": [0.5] * 4,
    }
    result = bm.evaluate(write(tmp_path / "f.parquet", **columns), segment=["sex", "sex,age"])
    segments = [
        {"sex": "F"},
        {"sex": "a/b"},
        {"sex": None},
        {"age": 40, "sex": "F"},
        {"sex": "F", "age": 30.0},
        {},
    ]
    assert [result.value("positive_rate", segment=values) for values in segments] == [0.5, 0, 1, 0, 1, 0.5]
    for values, message in [({"age": 30}, 'not by "age"'), ({"sex": "X"}, "sex=X")]:
        with pytest.raises(bm.SettingsError, match=message):
            result.value("positive_rate", segment=values)
