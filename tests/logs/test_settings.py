"""Each setting for logs against scikit-learn: alone, together, and from one night to the next."""

import shutil
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.config import plan_for
from binmetrics_spark.demo import write_logs
from tests.labels.chargebacks import arrow
from tests.logs.scored import LONG, assert_values, expected_values, long_form, requests, write_log
from tests.support.files import (
    PUBLIC_DATA,
    ROOT,
    assert_same_tables,
    needs_public_data,
    row_of,
    rows_by,
    run_of,
)
from tests.support.jobs import evaluate, evaluate_scores

CHOICES = {
    "model_column": LONG,
    "threshold": LONG | {"threshold": [0.4, {"v2": 0.6}]},
    "where": {"where": "age >= 18 AND (country <> 'FR' OR amount > 20) AND day > '2026-01-01'"},
    "band": {"band": "age=30,60"},
    "lower_is_positive": {"lower_is_positive": True},
    "negatives_kept": {"negatives_kept": 0.05},
    "negatives_kept_in_training": {"negatives_kept_in_training": 0.1},
    "amount": {"amount": "amount"},
    "since": {"since": "2d", "until": "today", "as_of": "2026-01-04"},
    "weight": {"weight": "weight"},
    "exact": {"bins": 8, "exact": True, "range_rows": 100},
    "labels": {"id": "id"},
    "shuffle": {"id": "id", "probe_megabytes": 0},
}
WIDE = requests(900)
ROWS = long_form(WIDE)


def prepared(settings):
    rows = ROWS.assign(model=ROWS.version if "model_column" in settings else "score")
    if "where" in settings:
        rows = rows[((rows.age >= 18) & ((rows.country != "FR") | (rows.amount > 20))).fillna(False)]
    if "where" in settings or "since" in settings:
        rows = rows[rows.day >= "2026-01-02"]
    bands = pd.cut(rows.age, [0, 30, 60, 100], right=False, labels=["under 30", "30 to 60", "60 and over"])
    return rows.assign(band="age=" + bands.astype(object).fillna("__HIVE_DEFAULT_PARTITION__"))


def combination(seed):
    names = [name for name in CHOICES if np.random.default_rng([seed, *name.encode()]).random() < 0.5]
    return [
        name for name in names if name != "negatives_kept_in_training" or "lower_is_positive" not in names
    ]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), ROWS)


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in list(CHOICES)[:9]),
        *map(combination, range(8)),
        *(pytest.param(combination(seed), marks=pytest.mark.simulation) for seed in range(8, 200)),
    ],
    ids="+".join,
)
def test_settings_equal_scikit_learn_on_prepared_rows(log, names):
    settings = {key: value for name in names for key, value in CHOICES[name].items()}
    labels = {"labels": WIDE[["id", "label"]]} if "id" in settings else {}
    found = bm.evaluate(log, period="day", **settings, **labels).to_pandas("metrics").query("period == 'all'")
    rows, groups = prepared(settings), {}
    for model, its in rows.groupby("model"):
        groups |= {(model, "all"): its}
        groups |= {(model, name): part for name, part in its.groupby("band") if "band" in settings}
    assert {*zip(found.model, found.segment, strict=True)} == groups.keys()
    for (model, segment), its in groups.items():
        threshold = (0.6 if model == "v2" else 0.4) if "threshold" in settings else 0.5
        of_group = found[(found.model == model) & (found.segment == segment)]
        assert {*of_group.threshold.dropna()} == {threshold}
        assert_values(of_group, expected_values(its, threshold, settings))


@needs_public_data
def test_the_census_log_by_age(tmp_path):
    def run(*flags):
        folder = PUBLIC_DATA / "census_log"
        common = ["--labels", folder / "labels", "--id", "id", "--label", "employed", "--exact"]
        common += [
            "--input",
            folder / "predictions",
            "--score",
            "predicted_probability",
            "--output",
            tmp_path,
        ]
        assert main(["evaluate", *map(str, common), *flags]) == 0
        return bm.load(tmp_path)

    adults = run("--where", "AGEP >= 16")
    assert (row_of(adults, "class_balance")["rows"], run_of(adults)["rows_filtered"]) == (233_408, 44_269)
    assert adults.value("roc_auc") == pytest.approx(0.8589409959163525, abs=1e-12)
    banded = run("--band", "AGEP=16,25,65")
    for band, (rows, positives, auc) in {
        "under 16": (44_269, 0, None),
        "16 to 25": (36_366, 17_990, 0.7545052903913387),
        "25 to 65": (144_294, 110_131, 0.7910602787992579),
        "65 and over": (52_748, 11_078, 0.7889317206311526),
    }.items():
        balance = row_of(banded, "class_balance", segment=f"AGEP={band}")
        assert (balance["rows"], balance["positives"]) == (rows, positives)
        assert banded.value("roc_auc", segment={"AGEP": band}) == pytest.approx(auc, abs=1e-12)


@pytest.mark.parametrize(
    ("change", "files_read"),
    [
        ({"where": "age > 19"}, 3),
        ({"where": " (age>18)  -- adults"}, 0),
        ({"band": "age=40"}, 3),
        ({"band": {"age": [30.0]}}, 0),
        ({"model_column": "country", "threshold": 0.5}, 3),
        ({"lower_is_positive": True}, 3),
        ({"negatives_kept": 0.5}, 3),
        ({"negatives_kept": 1}, 0),
        ({"negatives_kept_in_training": 0.5}, 3),
        ({"amount": "weight"}, 3),
        ({"amount": None}, 0),
        ({"threshold": {"v2": 0.3}}, 1),
        ({"threshold": [0.5, "v2=0.60"]}, 0),
        ({"threshold": {"v2": [0.3, 0.6]}}, 3),
        ({"baseline": "v2", "id": "id"}, 0),
        ({"since": "1d", "as_of": "2026-01-03"}, 0),
    ],
    ids=str,
)
def test_a_change_recounts_exactly_what_it_must(first_night, tmp_path, change, files_read):
    folder, settings = first_night
    shutil.copytree(folder / "out", tmp_path / "out")
    result = bm.evaluate(folder / "in", output=tmp_path / "out", **settings | change)
    assert run_of(result)["files_read"] == files_read
    if files_read < 3:
        scratch = bm.evaluate(folder / "in", **settings | change)
        assert_same_tables(result, scratch)
        assert run_of(result)["rows_filtered"] == run_of(scratch)["rows_filtered"]


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    """v2 begins on the last of three days."""
    folder = tmp_path_factory.mktemp("nights")
    write_log(folder / "in", long_form(requests(150)).query("version == 'v1' or day == '2026-01-03'"))
    settings = LONG | {"where": "age > 18", "band": "age=30", "amount": "amount", "period": "day"}
    settings |= {"threshold": {"v2": 0.6}, "keep_expired": True}
    bm.evaluate(folder / "in", output=folder / "out", **settings)
    return folder, settings | {"keep_expired": False}


def test_history_allows_each_models_new_threshold_and_an_amount(first_night, tmp_path):
    shutil.copytree(first_night[0], tmp_path, dirs_exist_ok=True)
    settings = first_night[1] | {"keep_expired": True, "output": tmp_path / "new"}
    days = rows_by(bm.evaluate(tmp_path / "in", **settings), "period")
    shutil.rmtree(tmp_path / "in/day=2026-01-01")
    result = bm.evaluate(tmp_path / "in", **settings | {"threshold": {"v2": 0.3}, "amount": "weight"})
    assert rows_by(result, "period").keys() == days.keys()
    assert (
        "before this metric was added"
        in row_of(result, "metrics", metric="amount_recall", model="v1")["note"]
    )
    result = bm.evaluate(tmp_path / "in", **settings | {"threshold": {"v1": 0.3}})
    whole = bm.evaluate(
        first_night[0] / "in", **settings | {"threshold": {"v1": 0.3}, "output": None, "keep_expired": None}
    )
    assert_same_tables(result, whole, ["confusion", "class_balance"])
    assert (
        "before this metric was added"
        in row_of(result, "metrics", metric="amount_recall", model="v1")["note"]
    )


@pytest.mark.parametrize("mode", [{}, {"bins": 8, "exact": True}])
def test_with_lower_is_positive_every_table_is_in_the_users_scale(mode):
    label, score = WIDE.label.to_numpy(), (850 - 550 * WIDE.v1.to_numpy()).round()
    goals = {"threshold": (500, 575), "min_recall": 0.8, "fp_cost": 1e9, "fn_cost": 1e-9}
    result = evaluate_scores(label, score, lower_is_positive=True, **goals, **mode)
    for table in ("confusion", "curves", "gains", "operating_points"):
        assert len(result.rows(table)) > 1
        for row in result.rows(table):
            _, fp, _, tp = confusion_matrix(label, score <= row["threshold"]).ravel()
            assert (row["tp"], row["fp"]) == (tp, fp), (table, row)
    for table in ("score_distribution", "calibration"):
        for row in result.rows(table):
            inside = (score >= row["score_min"]) & (score <= row["score_max"])
            assert row["positives"] == label[inside].sum()
            assert row.get("mean_score", score[inside].mean()) == pytest.approx(score[inside].mean())
    bins = sorted((row["bin"], row["score_min"]) for row in result.rows("calibration"))
    assert bins[0] == (1, score.min())


@pytest.mark.parametrize("mode", [{}, {"bins": 8, "exact": True}])
def test_calibration_has_corrected_probabilities_beside_the_logged_scores(mode):
    score = WIDE.v1.to_numpy()
    for row in evaluate_scores(WIDE.label, score, negatives_kept_in_training=0.1, **mode).rows("calibration"):
        inside = score[(score >= row["score_min"]) & (score <= row["score_max"])]
        assert row["mean_score"] == pytest.approx(np.mean(inside / (inside + (1 - inside) / 0.1)))


def test_negatives_kept_gives_the_intervals_of_sampling_weights_and_leaves_coverage_alone():
    label = pa.array(WIDE.label, mask=np.arange(len(WIDE)) % 4 == 0)
    weights = np.where(label.fill_null(1), 1, 20)
    found, expected = (
        evaluate_scores(label, WIDE.v1, negatives_kept=0.05),
        evaluate_scores(label, WIDE.v1, weights),
    )
    for name in ("roc_auc", "average_precision", "precision", "log_loss"):
        for column in ("value", "ci_lower", "ci_upper"):
            assert found.metric(name)[column] == pytest.approx(expected.metric(name)[column])
    assert found.value("label_coverage") == pytest.approx(0.75)


def test_faulty_amounts_are_refused_or_count_as_nothing_and_change_no_other_metric():
    columns = {"label": [1, 1, 1, 0, 0], "score": [0.9, 0.8, 0.1, 0.7, 0.2], "paid": [30, None, 10, 20, -5]}
    with pytest.raises(
        bm.InputError, match=r'2 rows have a NULL.*negative value in "paid".*max_invalid=0.44'
    ):
        evaluate(columns, amount="paid")
    result = evaluate(columns, amount="paid", max_invalid=0.4)
    assert [result.value(name) for name in ("amount_recall", "amount_precision", "recall")] == [
        0.75,
        0.6,
        2 / 3,
    ]


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.decimal128(5, 2), pa.string()], ids=str)
def test_a_band_includes_its_lower_edge_whatever_the_type(kind):
    values = pa.array(["-1", "0.69", "0.7", "2.5", None]).cast(kind)
    result = evaluate(
        {"label": [1] * 5, "score": [0.5] * 5, "x": values, "y": [1] * 5}, band="X=0,0.7", segment="x,y"
    )
    assert rows_by(result.result, "segment") == {
        f"x={band}/y=1": rows
        for band, rows in {
            "under 0": 1,
            "0 to 0.7": 1,
            "0.7 and over": 2,
            "__HIVE_DEFAULT_PARTITION__": 1,
        }.items()
    }


def test_days_ago_go_by_the_time_zone_and_by_as_of():
    def bounds(**given):
        plan = plan_for("evaluate", {"period": "day", "since": "45D", "until": "Yesterday"} | given)
        return plan.timing.since, plan.timing.until

    assert bounds(as_of="2026-03-01") == ("2026-01-15", "2026-02-28")
    assert bounds(as_of="2026-03-01T20:00Z", timezone="Asia/Tokyo") == ("2026-01-16", "2026-03-01")
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        before, (_, until) = datetime.now(ZoneInfo(zone)), bounds(timezone=zone)
        assert until in {str(now.date() - timedelta(1)) for now in (before, datetime.now(ZoneInfo(zone)))}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"band": "age=25,16"}, "edges of `band` must rise"),
        ({"band": "age=1,000"}, "edges of `band` must rise"),
        ({"band": "age=16;25"}, "`band` is '16;25'"),
        ({"band": "age"}, "`band` takes one column and its edges"),
        ({"band": ["age=16", "AGE=25"]}, "names a column twice"),
        ({"negatives_kept": 5}, "`negatives_kept` is 5"),
        ({"negatives_kept_in_training": 0}, "`negatives_kept_in_training` is 0"),
        ({"negatives_kept_in_training": 0.1, "lower_is_positive": True}, "probability of a positive"),
        ({"threshold": "scor=0.4"}, 'model "scor", which is no `score`. Did you mean "score"'),
        ({"threshold": {"score": "high"}}, "`threshold` is 'high'"),
        ({"baseline": "v1"}, '`baseline` names the model "v1"'),
        (LONG | {"score": ["a", "b"]}, "a row has one score"),
        ({"lower_is_positive": True, "check": "log_loss < 1"}, "`lower_is_positive` rules out"),
        ({"check": "amount_recall > 0.5"}, "needs the setting `amount`"),
        ({"score": ["a", "b"], "threshold": "b=0.3", "check": "recall@0.3 > 0 of a"}, "threshold 0.3"),
        ({"period": "day", "since": "today", "until": "yesterday"}, "after `until`"),
        ({"period": "day", "since": "6 weeks"}, "45d, today or yesterday"),
    ],
    ids=str,
)
def test_a_wrong_use_is_refused_before_the_input_is_opened(tmp_path, given, message):
    with pytest.raises(bm.SettingsError, match=message):
        bm.evaluate(tmp_path / "absent", **given)


def test_text_that_is_no_number_has_no_band():
    with pytest.raises(bm.InputError, match=r'"age" meets "n/a", which is not a number'):
        bm.evaluate(arrow(ROWS.assign(age="n/a")), band="age=16")


def test_thresholds_by_model_as_people_write_them(tmp_path):
    (tmp_path / "a.toml").write_text('model_column = "m"\n[threshold]\nv1.2 = 0.3\n"a=b" = [0.2, 0.1]\n')
    flags = LONG | {"threshold": ["a=b=0.1", "v1.2 = .3", "a=b=0.2"]}
    for plan in (plan_for("evaluate", {}, tmp_path / "a.toml"), plan_for("evaluate", flags)):
        assert plan.heads.thresholds == {"v1.2": (0.3,), "a=b": (0.1, 0.2), None: (0.5,)}


@pytest.mark.parametrize(
    ("team", "jobs", "printed"),
    [
        ("fraud", ["evaluate", "compare", "monitor"], ["Amount recall", "v2 ranks better than v1"]),
        (
            "ads",
            ["evaluate"],
            ["calibration_ratio <= 1.1; normalized_entropy < 1 per placement.", "`where` left out"],
        ),
    ],
)
def test_a_teams_file_runs(team, jobs, printed, tmp_path, monkeypatch, capsys):
    write_logs(tmp_path / "binmetrics-demo")
    monkeypatch.chdir(tmp_path)
    for job in jobs:
        assert main([job, "--config", str(ROOT / f"conf/{team}.toml")]) == 0
    output = capsys.readouterr().out
    assert [text for text in printed if text not in output] == []


def test_a_written_result_is_continued_with_its_condition(log, tmp_path):
    settings = LONG | {"where": "age > 18", "amount": "amount", "period": "day"}
    written = bm.evaluate(log, **settings).write(tmp_path)
    continued = bm.evaluate(log, output=tmp_path, **settings)
    assert [run_of(continued)[name] for name in ("files_read", "rows_filtered")] == [
        0,
        run_of(written)["rows_filtered"],
    ]
    assert_same_tables(continued, written)
