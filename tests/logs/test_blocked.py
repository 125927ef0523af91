"""Blocked rows against a published table, scikit-learn, and logs whose hidden labels are known."""

import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.counts import compiled
from tests.labels.chargebacks import arrow, day
from tests.logs.blocked import BLOCKED, WEIGHTED, payments, values_of
from tests.logs.scored import write_log
from tests.support.files import assert_same_tables, row_of, rows_of, run_of
from tests.support.jobs import settings_of

ROWS = payments(30_000, 0.2, days=3)
ALLOWED = ROWS[ROWS.status == "allowed"]
CHARGEBACKS = {"id": "id", "positives_only": True, "label_time": "reported", "label_window": "5d"}


def metrics_of(result, **wanted):
    return {row["metric"]: row for row in rows_of(result, "metrics", **wanted)}


def chargebacks_of(rows, until):
    frauds = rows[rows.label == 1]
    delays = np.random.default_rng(0).integers(1, 5, len(frauds))
    found = pd.DataFrame(
        {"id": frauds.id, "reported": pd.to_datetime(frauds.day.astype(str)) + pd.to_timedelta(delays, "D")}
    )
    return found[found.reported <= day(until)]


def test_the_hepatic_scans_give_begg_and_greenes_correction():
    lines = {1: (231, 32, 166), 0: (27, 54, 140)}
    scans = pd.DataFrame(
        {"score": flagged, "label": label, "verified": sum(sizes[:2]) / sum(sizes)}
        for flagged, sizes in lines.items()
        for label in np.repeat([1, 0, np.nan], sizes)
    )
    corrected, plain = (
        bm.evaluate(scans, blocked="label IS NULL", engine="local", **more)
        for more in ({"propensity": "verified"}, {})
    )
    assert corrected.value("recall") == pytest.approx(0.8364667154, abs=1e-10)
    assert corrected.value("specificity") == pytest.approx(0.7383980182, abs=1e-10)
    assert (plain.value("recall"), plain.value("specificity")) == pytest.approx((0.895, 0.628), abs=5e-4)
    recall = metrics_of(plain)["recall"]
    assert (recall["value_min"], recall["value_max"]) == pytest.approx((231 / (258 + 140), 397 / (258 + 166)))
    assert recall["note"] == "allowed rows only (47.1% blocked)"
    assert metrics_of(corrected)["recall"]["note"] is None


@pytest.mark.parametrize("more", [{}, {"exact": True, "bins": 16, "unit": "id"}], ids=["plain", "exact"])
@pytest.mark.parametrize("settings", [BLOCKED, WEIGHTED], ids=["blocked", "propensity"])
def test_labels_go_by_the_allowed_rows_and_scores_by_all(settings, more):
    result = bm.evaluate(ROWS, period="day", top_k=500, **{"exact": True} | settings | more)
    weight = 1 / ALLOWED.propensity if "propensity" in settings else np.ones(len(ALLOWED))
    expected = values_of(ALLOWED.label, ALLOWED.score, weight) | {"flagged_rate": np.mean(ROWS.score >= 0.1)}
    assert {name: result.value(name) for name in expected} == pytest.approx(expected, rel=1e-9)
    balance = row_of(result, "class_balance")
    assert (balance["rows"], balance["blocked"], balance["unlabelled"]) == (
        len(ROWS),
        len(ROWS) - len(ALLOWED),
        0,
    )
    assert (balance["label_coverage"], balance["provisional"]) == (1, False)
    budget, lowest = row_of(result, "operating_points", goal="top_k"), np.sort(ROWS.score)[-500]
    assert (budget["threshold"], budget["value"]) == (lowest, 500)
    assert budget["tp"] == pytest.approx(weight @ (ALLOWED.label * (ALLOWED.score >= lowest)))
    assert run_of(result)["blocked_share"] == pytest.approx(1 - len(ALLOWED) / len(ROWS))


def test_the_compiled_loops_and_spark_give_the_same_tables(tmp_path, monkeypatch, engine):
    log = write_log(tmp_path / "log", ROWS.astype({"day": str}))
    for settings in (BLOCKED, WEIGHTED):
        settings = settings | {"period": "day", "amount": "amount", "bins": 64, "tolerance": 1}
        expected = bm.evaluate(log, **settings)
        with monkeypatch.context() as patched:
            patched.setattr(compiled, "COMPILED_FROM_BYTES", 0)
            assert_same_tables(bm.evaluate(log, **settings | {"engine": engine}), expected)


@pytest.mark.parametrize("threshold", [0.05, 0.15, 0.3])
def test_bounds_hold_however_the_blocked_rows_are_labelled(threshold):
    rows, random = payments(4000, 0), np.random.default_rng(0)
    rows.loc[:40, "label"] = np.nan  # still to come
    found = metrics_of(bm.evaluate(rows, **BLOCKED | {"threshold": threshold}))
    hidden = [rows.truth, 0, 1, 1 * (rows.score >= threshold), 1 * (rows.score < threshold)]
    hidden += [pd.Series(1 * (random.random(len(rows)) < share)) for share in (0.2, 0.8)]
    logs = pd.concat(rows.assign(label=rows.label.fillna(labels), log=at) for at, labels in enumerate(hidden))
    truths = bm.evaluate(logs, segment="log", threshold=threshold, engine="local").to_pandas("metrics")
    for name, values in truths.query("segment != 'all' and threshold.notna()").groupby("metric").value:
        assert (
            found[name]["value_min"] - 1e-12
            <= values.min()
            <= values.max()
            <= found[name]["value_max"] + 1e-12
        )
        if name in ("precision", "recall"):
            assert (found[name]["value_min"], found[name]["value_max"]) == pytest.approx(
                (values.min(), values.max())
            )


@pytest.mark.parametrize(
    ("propensity", "note"),
    [
        (
            lambda rows: np.where(rows.score > 0.3, 0, rows.propensity),
            "in a range of scores, nothing was let through",
        ),
        (lambda rows: np.where(rows.score.between(0.18, 0.25), 0, rows.propensity), "in a range of scores"),
        (lambda rows: np.floor(rows.propensity), "nothing was let through"),
        (lambda rows: np.full(len(rows), 0.2), "does not fit the number of blocked rows"),
    ],
    ids=["top", "middle", "all", "wrong"],
)
def test_blocked_rows_for_which_none_stands_get_bounds_and_no_interval(propensity, note):
    rows = ROWS.assign(propensity=propensity(ROWS))
    rows.loc[rows.propensity == 0, "status"] = "blocked"
    result = bm.evaluate(rows, max_fpr=0.05, **WEIGHTED)
    found, truth = metrics_of(result), values_of(rows.truth, rows.score)
    for name in ("precision", "recall"):
        assert found[name]["value_min"] <= truth[name] <= found[name]["value_max"]
    for row in (found["recall"], found["roc_auc"], row_of(result, "operating_points", goal="max_fpr")):
        assert row["ci_lower"] is None
        assert note in row["note"]
    assert found["flagged_rate"]["note"] is None
    assert found["flagged_rate"]["ci_lower"] < np.mean(rows.score >= 0.1)


@pytest.mark.parametrize("value", [0, -0.1, 1.5, np.nan, None])
def test_a_propensity_is_read_only_on_allowed_rows(value):
    of_blocked = ROWS.assign(propensity=ROWS.propensity.astype(object).where(ROWS.status == "allowed", value))
    assert bm.evaluate(of_blocked, **WEIGHTED).value("recall") == bm.evaluate(ROWS, **WEIGHTED).value(
        "recall"
    )
    of_blocked.loc[ALLOWED.index[0], "propensity"] = value
    with pytest.raises(bm.InputError, match=r"1 row with a propensity that is NULL or outside \(0, 1\]"):
        bm.evaluate(of_blocked, **WEIGHTED)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"propensity": "propensity"}, "`propensity` needs `blocked`"),
        ({"blocked": "status ="}, "`blocked` is not a SQL condition"),
        ({"blocked": "status = blocked"}, "`blocked` takes a word without quotes for a column"),
        ({"blocked": "status > 1"}, "in `blocked`, the test of"),
        (BLOCKED | {"label": ""}, "`blocked` needs a label"),
        (
            BLOCKED | {"label": ["label", "truth"], "score": ["score", "other"]},
            "`blocked` does not work with",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(bm.BinmetricsError, match=message):
        bm.evaluate(ROWS[:100], **{"engine": "local"} | settings)


def test_with_a_table_of_positives_a_blocked_row_is_no_negative_and_waits_for_nothing():
    rows = payments(40_000, 0.2, days=10)
    stray = pd.DataFrame({"id": rows.id[rows.status == "blocked"][:1], "reported": pd.Timestamp(day(2))})
    labels = pd.concat([chargebacks_of(rows, 9), stray])
    result = bm.evaluate(rows.drop(columns="label"), labels=labels, period="day", **CHARGEBACKS, **WEIGHTED)
    closed = rows[rows.day.astype(str) <= day(3)]
    expected = metrics_of(bm.evaluate(closed, **WEIGHTED))
    for name in ("precision", "recall", "positive_rate"):
        for column in ("value", "value_min", "value_max"):
            assert metrics_of(result)[name][column] == pytest.approx(expected[name][column])
    provisional = {
        row["period"] for row in rows_of(result, "class_balance", period=...) if row["provisional"]
    }
    assert provisional - {"all"} == {*map(day, range(4, 10))}
    assert run_of(result)["labels_unmatched"] == 0


def test_history_keeps_blocked_rows_and_follows_a_new_threshold(tmp_path):
    log = write_log(tmp_path / "log", ROWS.astype({"day": str}).round({"score": 2}))
    settings = WEIGHTED | {"period": "day", "feature": "amount"}
    expected = [bm.evaluate(log, **settings | {"threshold": threshold}) for threshold in (0.1, 0.205)]
    bm.evaluate(log, output=tmp_path / "out", **settings)
    shutil.rmtree(log / f"day={day(0)}")
    assert_same_tables(bm.evaluate(log, output=tmp_path / "out", **settings), expected[0])
    restated = bm.evaluate(log, output=tmp_path / "out", **settings | {"threshold": 0.205})
    for name in ("recall", "flagged_rate"):
        for column in ("value", "value_min", "ci_lower"):
            assert metrics_of(restated)[name][column] == pytest.approx(metrics_of(expected[1])[name][column])


def test_the_summary_and_checks_say_which_rows_they_describe(tmp_path, capsys):
    rows = payments(20_000, 0)
    log = write_log(tmp_path / "log", rows.astype({"day": str}))
    flags = ["--input", str(log), "--output", str(tmp_path / "out"), "--blocked", BLOCKED["blocked"]]
    assert (
        main(["evaluate", *flags, "--threshold", "0.1", "--check", "recall >= 0.3", "--engine", "local"]) == 3
    )
    printed = capsys.readouterr().out
    is_blocked, is_flagged = rows.status == "blocked", rows.score >= 0.1
    caught, frauds = (rows.label[is_flagged].sum(), rows.label.sum())
    assert f"blocked: {is_blocked.mean():.1%} of the rows were blocked" in printed
    assert "describe only the allowed rows" in printed
    highest = (caught + is_blocked.sum()) / (frauds + is_blocked.sum())
    assert f"a recall of {caught / frauds:.1%} to {highest:.1%}" in printed
    assert "allowed rows only" in next(line for line in printed.splitlines() if line.startswith("failed:"))


def test_every_job_and_the_report_take_segments_without_an_interval(tmp_path):
    rows = ROWS.assign(shop=ROWS.id % 3, user=ROWS.id // 7)
    rows.loc[(rows.shop == 0) & (rows.propensity < 1), "status"] = "blocked"
    settings = WEIGHTED | {"protected": "shop", "period": "day", "unit": "user", "output": tmp_path}
    for more in ({"lower_is_positive": True}, {}):
        result = bm.evaluate(rows, **settings | more)
        gap = row_of(result, "fairness", metric="equal_opportunity_difference")
        assert (gap["ci_lower"], gap["note"]) == (
            None,
            "no interval: in a range of scores, nothing was let through",
        )
    bm.monitor(tmp_path, engine="local")
    bm.load(tmp_path).report(tmp_path / "report.html")
    assert "of the rows were blocked" in (tmp_path / "report.html").read_text()


def test_a_comparison_says_so_too_and_needs_enough_rows_let_through():
    def auc_of(rows, settings):
        return row_of(
            bm.compare(rows, score=["score", "other"], **settings_of("compare", settings)),
            "comparison",
            metric="roc_auc",
        )

    assert auc_of(ROWS, BLOCKED)["note"] == "allowed rows only"
    weighted = auc_of(ROWS, WEIGHTED)
    new, old = (
        values_of(ALLOWED.label, ALLOWED[name], 1 / ALLOWED.propensity) for name in ("other", "score")
    )
    assert weighted["difference"] == pytest.approx(new["roc_auc"] - old["roc_auc"])
    assert weighted["ci_lower"] < 0 < weighted["ci_upper"]
    few = auc_of(payments(30_000, 0.01), WEIGHTED)
    assert (few["verdict"], few["ci_lower"], few["note"]) == (
        None,
        None,
        "no interval: too few rows were let through",
    )


def incidents_of(seed, settings, let_through=0.1, later_risk=-5.5):
    """The blocking threshold falls from 0.15 to 0.02 after 30 days of 20,000 rows."""
    before = payments(600_000, let_through, [seed, 0], days=30)
    log = pd.concat([before, payments(160_000, let_through, [seed, 1], 0.02, 8, 30, later_risk)])
    log = log.assign(id=np.arange(len(log))).astype({"day": str})
    if "label_window" in settings:
        settings = settings | {"labels": chargebacks_of(log, 37), "as_of": day(37)}
    evaluated = bm.evaluate(arrow(log), period="day", bins=256, tolerance=1, **settings)
    return bm.monitor(evaluated, engine="local").to_pandas("incidents")


def test_a_lower_blocking_threshold_is_no_incident_with_propensity():
    assert incidents_of(0, BLOCKED).ratio.max() < 0.8
    assert incidents_of(0, WEIGHTED).empty


@cache
def true_values():
    rows = payments(20_000_000, 1, seed=10**6)
    return values_of(rows.truth.to_numpy(), rows.score.to_numpy())


@pytest.mark.simulation
@pytest.mark.parametrize("rows", [10_000, 50_000, 400_000])
@pytest.mark.parametrize("let_through", [0.2, 0.05, 0.01])
def test_500_logs_are_covered_bounded_and_when_large_unbiased(let_through, rows):
    found = []
    for seeds in np.split(np.arange(500), 50):
        logs = [payments(rows, let_through, seed).assign(log=seed) for seed in seeds.tolist()]
        result = bm.evaluate(pd.concat(logs), segment="log", tolerance=1, **WEIGHTED)
        for seed, log in zip(seeds, logs, strict=True):
            own, hidden = metrics_of(result, segment=f"log={seed}"), values_of(log.truth, log.score)
            found += [own[name] | {"hidden": value} for name, value in hidden.items()]
    for name, own in pd.DataFrame(found).groupby("metric"):
        given, errors, truth = own.dropna(subset="ci_lower"), own.value - own.hidden, true_values()[name]
        covered = ((given.ci_lower <= truth) & (truth <= given.ci_upper)).mean()
        print(f"{name}: bias {errors.mean():+.4f} ({errors.sem():.4f}), {covered:.1%} of {len(given)}")
        assert covered >= 0.92
        if name in ("precision", "recall"):
            assert own.hidden.between(own.value_min, own.value_max).all()
        if name in ("roc_auc", "precision", "recall") and rows == 400_000:
            assert abs(errors.mean()) < 3 * errors.sem()


@pytest.mark.simulation
@pytest.mark.parametrize("let_through", [0.2, 0.05, 0.01])
@pytest.mark.parametrize("settings", [WEIGHTED, WEIGHTED | CHARGEBACKS], ids=["labels", "chargebacks"])
def test_lowering_the_threshold_seldom_opens_an_incident_and_twice_the_fraud_does(let_through, settings):
    false = sum(not incidents_of(seed, settings, let_through).empty for seed in range(30))
    real = sum(not incidents_of(seed, settings, let_through, later_risk=-4.7).empty for seed in range(5))
    print(f"{false} of 30 false, {real} of 5 real")
    assert false <= 1
    assert real == 5


@pytest.mark.simulation
def test_blocking_makes_no_weak_spot():
    found = 0
    for seed in range(40):
        rows, random = payments(100_000, 0.05, seed), np.random.default_rng([seed, 1])
        labels = np.where(rows.status == "blocked", np.nan, random.random(len(rows)) < rows.score)
        rows = rows.assign(label=labels, shop=random.choice([*"abcdefgh"], len(rows)))
        result = bm.diagnose(rows, feature=["shop", "amount"], **settings_of("diagnose", WEIGHTED))
        found += bool(len(result.to_arrow("weak_spots")))
    print(f"{found} of 40")
    assert found <= 3


@pytest.mark.simulation
@pytest.mark.parametrize("let_through", [0.2, 0.1, 0.05])
def test_equal_models_are_seldom_told_apart(let_through):
    logs = pd.concat(payments(50_000, let_through, seed).assign(log=seed) for seed in range(400))
    settings = settings_of("compare", WEIGHTED)
    rows = bm.compare(logs, score=["score", "other"], segment="log", **settings).to_pandas("comparison")
    tested = rows.query("segment != 'all' and metric in ('roc_auc', 'log_loss', 'brier')").dropna(
        subset="p_value"
    )
    print(len(tested) // 3, tested.groupby("metric").p_value.agg(lambda p: (p < 0.05).mean()))
    assert (tested.p_value < 0.05).mean() <= 0.08
