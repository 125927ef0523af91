"""Models that are values of a column, or that score only some rows, in every job."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.report.findings import findings_of
from binmetrics_spark.report.headline import key_table, scope
from binmetrics_spark.report.view import View
from tests.labels.chargebacks import arrow, day
from tests.logs.scored import LONG, PAIRED, long_form, requests, write_log
from tests.support.files import assert_same_tables, row_of, rows_of, run_of, write
from tests.support.jobs import in_tasks

WIDE = requests()
ROWS = long_form(WIDE)
SLICED = {"segment": "country", "period": "day", "threshold": {"v1": 0.4, "v2": [0.3, 0.6]}}


@pytest.mark.parametrize(
    "settings",
    [
        SLICED | {"weight": "weight", "negatives_kept_in_training": 0.5, "bins": 4, "range_rows": 50},
        {"where": "age > 20", "band": "age=50", "negatives_kept": 0.1, "lower_is_positive": True},
        {"labels": WIDE[["id", "label"]].iloc[::2], "id": "id", "period": "day", "since": day(1)},
        {"labels": WIDE[["id", "label"]], "id": "id", "probe_megabytes": 0, "where": "age > 20"},
    ],
    ids=["sliced", "prepared", "probed", "shuffled"],
)
def test_the_long_form_is_compared_like_the_wide_form(tmp_path, settings):
    with in_tasks(3):
        found = bm.compare(write_log(tmp_path, ROWS, ["version", "day"]), **PAIRED | settings)
    assert_same_tables(found, bm.compare(WIDE, score=["v2", "v1"], baseline="v1", **settings), ["comparison"])
    halved = [
        "The comparison is provisional, because only 50.0% of the rows have a label. "
        "Wait for more before you decide"
    ]
    assert run_of(found, "compare")["warnings"] == halved * ("since" in settings)
    assert run_of(found, "compare")["rows_filtered"] == (
        len(ROWS) - (ROWS.age > 20).sum() if "where" in settings else None
    )


def test_rows_pair_across_types_and_the_run_says_how_many(tmp_path):
    """One model is even named like a column."""
    old = {"id": [1, 2, 3, 4, None], "label": [0, 1, 0, 1, 1], "score": [0.1, 0.9, 0.6, 0.4, 0.5]}
    new = {"id": ["3", "2", "4", "9", None], "label": [False, True, True, True, True]}
    write(tmp_path / "version=v1/f.parquet", **old)
    write(
        tmp_path / "version=label/f.parquet", **new, score=pa.array([0.1, 0.7, 0.7, 0.2, 0.3], pa.float32())
    )
    result = bm.compare(tmp_path, **PAIRED, threshold=0.7)
    row = row_of(result, "comparison", metric="recall")
    assert (row["model"], row["rows"], row["value"], row["baseline_value"]) == ("label", 3, 1, 0.5)
    assert run_of(result, "compare")["rows_read"] == 10
    texts = [finding.text for finding in findings_of(View(result._tables))]
    assert any(text.startswith('3 of the 5 rows of "label" are paired') for text in texts)
    assert "label and v1 both scored 3 labelled rows." in texts


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"baseline": "V1"}, '`baseline` is "V1".*Did you mean "v1"'),
        (ROWS, {"baseline": None}, "needs `baseline`"),
        (ROWS, {"threshold": {"v3": 0.1}}, '`threshold` names the model "v3"'),
        (ROWS, {"threshold": [0.1, 0.2, "v2=0.3"]}, '"v2" needs as many as "v1"'),
        (ROWS, {"where": "version = 'v1'"}, "nothing to compare"),
        (ROWS, {"where": "age > 99"}, "`where` leaves no row"),
        (ROWS, {"model_column": "id", "max_models": 10}, "`max_models`"),
        (ROWS.assign(id=ROWS.id // 2), {}, "has several rows with the id"),
        (ROWS.assign(label=(ROWS.version == "v1") * 1), {}, 'different labels for "v1" and "v2"'),
    ],
)
def test_a_comparison_that_cannot_pair_is_refused(rows, settings, message):
    with pytest.raises(bm.BinmetricsError, match=message):
        bm.compare(rows, **PAIRED | settings)


def test_a_shadow_score_is_judged_on_its_rows_once_the_baseline_is_named():
    with pytest.raises(bm.InputError, match=r"NULL score.*baseline='v1'"):
        bm.evaluate(WIDE, score=["v1", "v2"])
    result, scored = bm.evaluate(WIDE, score=["v2", "v1"], baseline="v1"), WIDE.dropna(subset="v2")
    assert_same_tables(result, bm.evaluate(ROWS, **LONG))
    assert result.value("roc_auc", model="v2") == pytest.approx(roc_auc_score(scored.label, scored.v2))
    with pytest.raises(bm.InputError, match=r'for "v2".*NULL score'):
        bm.evaluate(WIDE, score=["v1", "v2"], baseline="v2")


def test_each_value_equals_a_run_on_its_rows_alone():
    settings = {"group": "country", "bins": 8, "exact": True, "labels": WIDE[["id", "label"]], "id": "id"}
    together = bm.evaluate(ROWS, **LONG, **settings)
    alone = bm.evaluate(WIDE.dropna(subset="v2"), score="v2", **settings)
    for table in ("metrics", "curves", "label_arrivals"):
        pd.testing.assert_frame_equal(
            together.to_pandas(table).query("model == 'v2'").reset_index(drop=True), alone.to_pandas(table)
        )
    with pytest.raises(bm.SettingsError, match="say which model= is meant: v1, v2"):
        together.value("roc_auc")


def test_logged_decisions_have_versions_too():
    rows = ROWS.assign(decided=ROWS.score >= 0.5)
    decided = bm.evaluate(rows.drop(columns="score"), **LONG, prediction="decided", amount="amount")
    scored = bm.evaluate(rows, **LONG, amount="amount")
    for name in ("f1", "amount_recall"):
        assert decided.value(name, model="v2") == scored.value(name, model="v2")
    with pytest.raises(bm.SettingsError, match="a `score` or a `prediction`, not both"):
        bm.evaluate(rows, **LONG, prediction="decided")


def test_invalid_rows_are_a_share_of_their_own_model():
    rows = {"version": ["a"] * 98 + ["b"] * 2, "label": [0, 1] * 50, "score": [0.5] * 99 + [None]}
    with pytest.raises(bm.InputError, match='1 invalid row of 2 for "b"'):
        bm.evaluate(pa.table(rows), **LONG, max_invalid=0.1)


def test_a_retired_model_fails_no_check_and_may_keep_its_threshold(tmp_path):
    rows = ROWS.query("version == 'v2' or day < '2026-01-03'")
    settings = LONG | {"period": "day", "threshold": {"v1": 0.4}, "output": tmp_path}
    checks = ["recall > 0 in every period", "recall@0.4 > 0", "recall > 0 of v1 in latest period"]
    result = bm.evaluate(rows, **settings, check=checks)
    assert [row["passed"] for row in rows_of(result, "checks", period=...)].count(True) == 6
    assert [failure.partition(": ")[2] for failure in result.failures] == [
        "recall of v1, 2026-01-03 is undefined (no data)"
    ]
    assert bm.evaluate(rows.query("version == 'v2'"), **settings).value("recall") > 0
    with pytest.raises(bm.SettingsError, match='names the model "v11"'):
        bm.evaluate(rows, **settings | {"threshold": {"v11": 0.4}})


def traffic(rows_by_model):
    """Each model's rows on each day. Every run of 20 rows has the same labels and scores."""
    parts = [
        pd.DataFrame({"version": model, "day": day(index), "n": np.arange(rows)})
        for model, by_day in rows_by_model.items()
        for index, rows in enumerate(by_day)
    ]
    rows = pd.concat(parts)
    return arrow(rows.assign(label=rows.n % 5 == 0, score=rows.n % 20 / 20, country=rows.n % 2))


def alerts(rows, **settings):
    drift = bm.monitor(bm.evaluate(rows, period="day", segment="country", **LONG, **settings)).to_pandas(
        "drift"
    )
    return {(row.model, row.segment, row.period, row.signal) for row in drift[drift.alert].itertuples()}


@pytest.mark.parametrize(
    "rows_by_model",
    [
        {"v1": [1000] * 10, "v2": [0] * 10 + [1000] * 10},
        {"v1": [900] * 10 + [500] * 3 + [0] * 3, "v2": [100] * 10 + [500] * 3 + [1000] * 3},
        {"v1": [1000] * 16, "v2": [200] * 10 + [1000] * 3},
    ],
    ids=["switch", "rollout", "shadow"],
)
def test_versions_come_and_go_without_alerts(rows_by_model):
    assert alerts(traffic(rows_by_model)) == set()


def test_lost_traffic_still_alerts_for_the_models_at_work():
    gap, dip = (traffic({"v0": [200] * 9, "v1": [1000] * 10 + [rows, 1000]}) for rows in (0, 400))
    assert alerts(gap) == {("v1", "all", day(10), "rows")}
    assert alerts(dip) == {("v1", segment, day(10), "rows") for segment in ("all", "country=0", "country=1")}


def test_volume_is_watched_through_a_release_and_in_each_segment():
    cut_over = traffic({"v1": [1000] * 10, "v2": [0] * 10 + [1000, 100]})
    assert ("v2", "all", day(11), "rows") in alerts(cut_over)
    rows = traffic({"v1": [1000] * 12}).to_pandas().assign(country=lambda rows: 1 * (rows.n >= 900))
    moved = rows.assign(version=np.where((rows.day >= day(9)) & (rows.country == 1), "v2", "v1"))
    assert alerts(moved) == set()
    assert alerts(moved[(moved.day < day(11)) | (moved.country == 0)]) == {
        ("v2", "country=1", day(11), "rows")
    }


def test_models_are_named_by_their_values_and_a_misspelt_baseline_is_refused():
    rows = ROWS.assign(version=np.where(ROWS.version == "v1", 1.0, 1.1))
    assert bm.evaluate(rows, **LONG, baseline=1.0, threshold={1.0: 0.3}).value("f1", model="1", threshold=0.3)
    with pytest.raises(bm.SettingsError, match='`baseline` names the model "v9"'):
        bm.evaluate(rows, **LONG, baseline="v9")


def test_the_monitor_watches_each_models_own_threshold():
    thresholds = {"v1": [0.2, 0.7], "v2": 0.9}
    rows = traffic({"v1": [100] * 3, "v2": [100] * 3})
    evaluated = bm.evaluate(rows, period="day", threshold=thresholds, lower_is_positive=True, **LONG)
    result = bm.monitor(evaluated, production_threshold=0.2)
    found = rows_of(result, "drift", signal="predicted_positive_rate", period=day(2))
    assert {(row["model"], row["threshold"], row["value"]) for row in found} == {
        ("v1", 0.2, 0.25),
        ("v2", 0.9, 0.95),
    }
    view = View(result._tables)
    table = key_table(view, 0)
    assert (table.models, [cell.value for cell in table.setting[-1].cells]) == (["v1", "v2"], ["0.2", "0.9"])
    assert scope(view) == "600 rows of 2 models, 120 positive (20.0%)"


def test_days_that_wait_for_labels_are_not_held_against_reweighted_ones():
    rows = traffic({"v1": [1000] * 12}).to_pandas()
    rows = rows.assign(score=rows.score / 2 + rows.label / 2, label=rows.label.where(rows.day < day(10)))
    assert alerts(rows, negatives_kept=0.05) == set()
