from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.tables.schemas import SUMMARY_METRICS
from tests.support.files import assert_same_tables, predictions, write, write_days
from tests.support.jobs import evaluate

KEYS = ("model", "segment", "grain", "period")


@pytest.mark.parametrize("exact", [False, True])
def test_each_group_has_one_row_with_the_figures_of_the_long_tables(exact):
    rows = predictions(600).to_pandas()
    rows = rows.assign(
        day=np.tile(["2026-01-31", "2026-02-01", "2026-02-02"], 200), decision=rows.other > 0.4
    )
    rows.loc[(rows.day == "2026-02-02") & (rows.index < 300), "label"] = None
    found = evaluate(
        rows,
        **{"score": ["score", "other"], "prediction": "decision", "weight": "weight", "amount": "user"},
        **{"segment": "country", "period": "day", "threshold": [0.1, 0.4, 0.8, "other=0.2"]},
        **{"exact": exact, "bins": 32, "tolerance": 1},
    )
    summary, balance = (found.table(name).to_pydict() for name in ("summary", "class_balance"))
    for name in (*KEYS, "rows", "positives", "negatives", "unlabelled", "invalid", "provisional"):
        assert summary[name] == balance[name]
    assert {*zip(summary["period"], summary["provisional"], strict=True)} >= {("2026-02-02", True)}
    assert dict(zip(summary["model"], summary["threshold"], strict=True)) == {
        **{"score": 0.4, "other": 0.2, "decision": None}
    }
    long = {
        (*map(row.get, KEYS), row["metric"]): row
        for row in found.table("metrics").to_pylist()
        if row["threshold"] not in (0.1, 0.8)
    }
    for row in found.table("summary").to_pylist():
        of = {name: long.get((*map(row.get, KEYS), name), {}) for name in SUMMARY_METRICS}
        assert [row[name] for name in of] == [its.get("value") for its in of.values()]
        assert [row["roc_auc_ci_lower"], row["roc_auc_ci_upper"]] == [
            *map(of["roc_auc"].get, ("ci_lower", "ci_upper"))
        ]
    known, total = rows.dropna(), found.row("summary", model="score")
    cells = sk.confusion_matrix(known.label, known.score >= 0.4, sample_weight=known.weight).ravel()
    assert [total[cell] for cell in ("tn", "fp", "fn", "tp")] == pytest.approx(cells)


@pytest.mark.parametrize(
    ("value", "settings", "start", "end", "hour"),
    [
        ("2024-02-10", {}, "2024-02-10", "2024-02-10", None),
        ("2024-02-10", {"grain": "month"}, "2024-02-01", "2024-02-29", None),
        ("2026-01-01", {"grain": "week"}, "2025-12-29", "2026-01-04", None),
        ("2026-03-02", {"grain": "7d"}, "2026-02-24", "2026-03-02", None),
        ("0001-01-02", {"grain": "7d"}, "0001-01-01", "0001-01-02", None),
        ("9999-12-31", {"grain": "week"}, "9999-12-27", "9999-12-31", None),
        ("2026-W05", {}, "2026-01-26", "2026-02-01", None),
        ("2026-12", {}, "2026-12-01", "2026-12-31", None),
        (20260131, {}, "2026-01-31", "2026-01-31", None),
        (
            datetime(2026, 1, 31, 23, 30, tzinfo=UTC),
            {"grain": "hour", "timezone": "Europe/Berlin"},
            *("2026-02-01", "2026-02-01", 0),
        ),
        ("spring", {}, None, None, None),
        (7, {}, None, None, None),
    ],
)
def test_a_period_has_its_real_dates(value, settings, start, end, hour):
    columns = {"label": [1, 0, 1], "score": [0.9, 0.2, 0.4], "at": [value, value, None]}
    rows = evaluate(columns, period="at", **settings).rows("summary", period=...)
    dates = {row["rows"]: (row["period_start"], row["period_end"], row["period_hour"]) for row in rows}
    assert dates.pop(2) == (start and date.fromisoformat(start), end and date.fromisoformat(end), hour)
    assert dates == dict.fromkeys((1, 3), (None, None, None))


def test_a_segment_is_plain_text():
    columns = {"label": [1, 0], "score": [0.9, 0.2], "shop": ["a/b=c", None], "size": [1, 1]}
    rows = evaluate(columns, segment=["shop", "shop,size"]).rows("summary", segment=...)
    assert {(row["slicing"], row["segment_value"]) for row in rows} == {
        *[("all", "all"), ("shop", "a/b=c"), ("shop", "(missing)")],
        *[("shop,size", "a/b=c,1"), ("shop,size", "(missing),1")],
    }


def test_runs_without_two_classes_or_a_model_fill_what_they_can():
    classes = {"label": list("aabc"), "guess": list("abbc")}
    row = evaluate(classes, score=(), prediction="guess").row("summary")
    assert row["macro_f1"] == pytest.approx(sk.f1_score(*classes.values(), average="macro"))
    assert (row["accuracy"], row["rows"], row["positives"], row["tp"]) == (0.75, 4, None, None)
    row = evaluate({"label": [1, 0, 0, 0]}, score=()).row("summary")
    assert (row["positive_rate"], row["threshold"], row["tp"]) == (0.25, None, None)
    row = evaluate({"score": [0.9, 0.1]}, label=None).row("summary")
    assert (row["flagged_rate"], row["unlabelled"], row["roc_auc"]) == (0.5, 2, None)


def test_a_night_takes_over_the_rows_of_unchanged_weeks(tmp_path):
    write_days(tmp_path / "in", days=6, rows=30)
    first = bm.evaluate(tmp_path / "in", period="day", output=tmp_path / "out")
    write(tmp_path / "in/day=2026-01-07/f.parquet", predictions(30))
    second = bm.evaluate(tmp_path / "in", period="day", output=tmp_path / "out")
    assert_same_tables(second, bm.evaluate(tmp_path / "in", period="day"), ["summary"])
    assert len(second.to_arrow("summary")) == len(first.to_arrow("summary")) + 1
    assert any(file.stat().st_nlink == 2 for file in tmp_path.glob("out/summary/*/*"))


def test_spark_reads_a_placeholder_date(spark, tmp_path):
    rows = pa.table({"label": [1], "score": [0.5], "day": ["0001-01-01"]})
    result = bm.evaluate(rows, period="day", engine="local", output=tmp_path)
    assert result.summary.selectExpr("string(max(period_start))").first()[0] == "0001-01-01"
