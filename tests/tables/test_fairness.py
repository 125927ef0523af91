"""The gaps equal Fairlearn's, their intervals hold, and checks gate on them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

import binmetrics_spark as bm
from tests.support.files import (
    PUBLIC_DATA,
    assert_same_tables,
    needs_public_data,
    predictions,
    rows_of,
    run_of,
    write,
    write_days,
)
from tests.support.jobs import evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = predictions(3000).to_pandas()
ROWS["score"] **= ROWS.country.map({"DE": 1.0, "FR": 1.3, "US": 0.8})
COLUMNS = {name: ROWS[name] for name in ROWS}


def fairlearns(label, score, group, threshold=0.5, weight=None):
    import fairlearn.metrics as fl  # not installed beside Spark 3.5

    given = {"sensitive_features": group, "sample_weight": weight}
    expected = {
        f"{name}_{form}": getattr(fl, f"{name}_{form}")(label, score >= threshold, **given)
        for name in ("demographic_parity", "equal_opportunity", "false_positive_rate", "equalized_odds")
        for form in ("difference", "ratio")
    }

    def calibration(y, p, sample_weight=None):
        return np.average(p, weights=sample_weight) / np.average(y, weights=sample_weight)

    for name, metric, predicted in (
        ("predictive_parity", sk.precision_score, score >= threshold),
        ("calibration_parity", calibration, score),
    ):
        weights = {"sample_weight": weight}
        frame = fl.MetricFrame(
            metrics=metric, y_true=label, y_pred=predicted, sensitive_features=group, sample_params=weights
        )
        expected |= {f"{name}_difference": frame.difference(), f"{name}_ratio": frame.ratio()}
    return expected


def values(rows, threshold=0.5):
    assert all(row["ci_lower"] <= row["value"] <= row["ci_upper"] for row in rows)
    return {row["metric"]: row["value"] for row in rows if row["threshold"] in (threshold, None)}


@pytest.mark.parametrize("weight", [None, "weight"])
def test_the_gaps_are_fairlearns(weight):
    rows = evaluate(COLUMNS, 2, protected="country", threshold=(0.3, 0.5), weight=weight).rows("fairness")
    for threshold in (0.3, 0.5):
        expected = fairlearns(ROWS.label, ROWS.score, ROWS.country, threshold, weight and ROWS.weight)
        assert values(rows, threshold) == pytest.approx(expected)
    assert {(row["lowest"], row["highest"]) for row in rows if "demographic" in row["metric"]} == {
        ("FR", "US")
    }


@pytest.mark.simulation
@needs_public_data
def test_the_census_by_sex_is_fairlearns():
    folder = PUBLIC_DATA / "census_log"
    rows = pq.read_table(folder / "predictions").join(pq.read_table(folder / "labels"), "id").to_pandas()
    settings = {
        "labels": folder / "labels",
        "id": "id",
        "label": "employed",
        "score": "predicted_probability",
    }
    found = values(rows_of(bm.evaluate(folder / "predictions", protected="SEX", **settings), "fairness"))
    expected = fairlearns(rows.employed, rows.predicted_probability, rows.SEX.astype(int))
    assert found == pytest.approx(expected, abs=1e-12)


def test_two_groups_have_newcombes_interval():
    """56 of 70 against 48 of 80."""
    columns = {"score": np.repeat([1.0, 0, 1, 0], [56, 14, 48, 32]), "sex": np.repeat(["f", "m"], [70, 80])}
    result = evaluate(columns, label="", protected="sex")
    row = result.row("fairness", metric="demographic_parity_difference")
    (low_f, high_f), (low_m, high_m) = (
        binomtest(*its).proportion_ci(method="wilson") for its in ((56, 70), (48, 80))
    )
    expected = (0.2 - np.hypot(0.8 - low_f, high_m - 0.6), 0.2 + np.hypot(high_f - 0.8, 0.6 - low_m))
    assert (row["ci_lower"], row["ci_upper"]) == pytest.approx(expected)
    assert len(result.rows("fairness")) == 2


def test_small_groups_are_named_and_left_out_of_the_rates_that_they_cannot_support():
    country = ROWS.country.where(ROWS.index >= 65, np.where(ROWS.index < 5, "LI", "LU"))
    result = evaluate(COLUMNS | {"country": country}, protected="country")
    left_out = {row["metric"]: row["left_out"] for row in result.rows("fairness")}
    assert (left_out["demographic_parity_ratio"], left_out["equal_opportunity_ratio"]) == (
        ["LI"],
        ["LI", "LU"],
    )
    expected = fairlearns(ROWS.label[65:], ROWS.score[65:], country[65:])["equal_opportunity_difference"]
    assert values(result.rows("fairness"))["equal_opportunity_difference"] == pytest.approx(expected)
    none = evaluate(COLUMNS, protected="country", min_group_rows=500).row(
        "fairness", metric="equalized_odds_ratio"
    )
    assert (none["value"], none["note"]) == (None, "fewer than two groups have 500 positives")


def test_crosses_bands_missing_values_and_logged_decisions():
    columns = COLUMNS | {
        "decision": 1 * (ROWS.score >= 0.5),
        "sex": pa.array(["f", None]).take(np.arange(len(ROWS)) % 2),
    }
    settings = {"segment": "SEX", "band": "user=100", "prediction": "decision", "score": ()}
    result = evaluate(columns, protected=("sex", "user", "sex,country"), **settings)
    for column, group in (("SEX", ROWS.index % 2), ("user", ROWS.user >= 100), ("sex,country", None)):
        group = ROWS.country + (ROWS.index % 2).astype(str) if group is None else np.asarray(group)
        expected = fairlearns(ROWS.label, ROWS.score, group)
        expected = {name: value for name, value in expected.items() if "calibration" not in name}
        assert values(result.rows("fairness", column=column)) == pytest.approx(expected)


def test_undefined_gaps_say_why():
    rows = evaluate(COLUMNS | {"score": ROWS.score - 2}, protected="country").rows("fairness")
    notes = {row["metric"]: row["note"] for row in rows}
    assert notes["demographic_parity_difference"] is None
    assert notes["demographic_parity_ratio"] == "the rate is 0 in every group"
    assert notes["calibration_parity_ratio"].endswith("scores within [0, 1]")


def test_a_group_that_lacks_its_predicted_positives_fails_a_check_of_calibration():
    columns = COLUMNS | {"label": ROWS.label * (ROWS.country != "FR")}
    (failure,) = evaluate(
        columns, protected="country", check="calibration_parity_ratio >= 0.1"
    ).result.failures
    assert "the scores predict positives for FR, and none came" in failure


def test_equalized_odds_go_by_recall_where_no_negative_is_flagged():
    found = evaluate(COLUMNS | {"score": ROWS.score * ROWS.label}, protected="country")
    odds, opportunity = (
        found.row("fairness", metric=f"{its}_ratio") for its in ("equalized_odds", "equal_opportunity")
    )
    assert odds["value"] == opportunity["value"] < 1
    tie = found.row("fairness", metric="false_positive_rate_difference")
    assert (tie["value"], tie["lowest"], tie["highest"]) == (0, "DE", "US")


def test_checks_gate_on_the_gaps():
    checks = ("demographic_parity_ratio >= 0.8", "equalized_odds_difference@0.5 <= 0.2 per half")
    result = evaluate(COLUMNS | {"half": ROWS.index % 2}, protected=("country", "half"), check=checks)
    assert sorted(row["passed"] for row in result.rows("checks")) == [False, True, True]
    (failure,) = result.result.failures
    assert "of score by country is 0." in failure
    assert failure.endswith("between FR and US")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"check": "demographic_parity_ratio > 0.8"}, "needs the setting `protected`"),
        ({"protected": "country", "check": "equalized_odds_ratio > 0.8 per user"}, "write: per country"),
        ({"protected": "country", "check": "equalized_odds_ratio > 0.8 for country=DE"}, "whole `protected`"),
        ({"protected": "country", "check": "calibration_parity_ratio@0.5 > 0.8"}, "not computed at"),
        ({"protected": "country", "label": "", "check": "equalized_odds_ratio > 0.8"}, "needs a label"),
        ({"protected": "country", "score": ()}, "needs a score or a prediction"),
        ({"protected": "user"}, '"user" has more than 100 values'),
        ({"protected": "country", "label": "user", "prediction": "user", "score": ()}, "needs two classes"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(bm.BinmetricsError, match=message):
        evaluate(COLUMNS, **settings)


def test_it_comes_from_stored_counts_night_after_night(engine, tmp_path):
    write_days(tmp_path / "in", 9, 400)
    settings = {"segment": "country", "period": "day", "engine": engine, "output": tmp_path / "out"}
    bm.evaluate(tmp_path / "in", **settings | {"engine": "local"})
    settings |= {"protected": "country", "check": "demographic_parity_difference < 0 in latest period"}
    assert run_of(bm.evaluate(tmp_path / "in", **settings | {"engine": "local"}))["files_read"] == 0
    write(tmp_path / "in/day=2026-01-10/f.parquet", predictions(400, seed=50))
    night = bm.evaluate(tmp_path / "in", **settings)
    assert (run_of(night)["files_read"], len(night.to_arrow("fairness"))) == (1, 12 * 11)
    assert "2026-01-10 by country" in night.failures[0]
    assert_same_tables(night, bm.evaluate(tmp_path / "in", **settings | {"output": None, "engine": "local"}))


@pytest.mark.simulation
@pytest.mark.parametrize("rates", [(0.3, 0.3), (0.2, 0.3), (0.3,) * 6, (0.05, 0.1, 0.1, 0.2, 0.3, 0.3)])
def test_the_intervals_cover_the_true_gap(rates):
    """Each sample is a period. A group's rate is its share of scores of 0.8. The others are 0.2."""
    random, samples, rates = np.random.default_rng(0), 1000, np.array(rates)
    size = samples * len(rates) * 400
    group = random.integers(len(rates), size=size)
    score = np.where(random.random(size) < rates[group], 0.8, 0.2)
    columns = {
        "label": random.random(size) < score,
        "score": score,
        "g": group,
        "n": np.arange(size) % samples,
    }
    found = evaluate(columns, protected="g", period="n", min_group_rows=5).table("fairness").to_pandas()
    recalls = 0.8 * rates / (0.2 + 0.6 * rates)
    truths = {"demographic_parity": rates, "equal_opportunity": recalls, "calibration_parity": np.ones(2)}
    for name, truth in truths.items():
        for form, gap in (("difference", np.ptp(truth)), ("ratio", truth.min() / truth.max())):
            own = found[(found.metric == f"{name}_{form}") & (found.period != "all")]
            covered = ((own.ci_lower <= gap + 1e-12) & (gap - 1e-12 <= own.ci_upper)).mean()
            print(f"{name}_{form}: {covered:.1%}")
            assert covered >= 0.93
