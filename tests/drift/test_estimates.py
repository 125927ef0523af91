import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from tests.drift.simulation import daily_rates, day, measured, monitor, monitor_rows, scored


def two_days(before, after, **options):
    """Each day is (labels, scores). The second day's labels are hidden."""
    sizes = len(before[0]), len(after[0])
    columns = {
        "day": np.repeat([20260105, 20260106], sizes),
        "label": np.append(before[0].astype(float), np.full(sizes[1], np.nan)),
        "score": np.append(before[1], after[1]),
    }
    return monitor_rows(columns, **options)


@pytest.mark.simulation
def test_a_hidden_label_shift_is_estimated_to_within_a_tenth():
    random = np.random.default_rng(31)

    def draw(rate):
        labels = random.random(1_000_000) < rate
        return labels, expit(random.normal(labels * 2**0.5 * norm.ppf(0.85)) - 2)

    before, after = draw(0.02), draw(0.04)
    result = two_days(before, after)
    row = result.row("estimated_positive_rate", day(1))
    assert measured(row["value"]) == pytest.approx(0.04, rel=0.1)
    assert 0.036 < measured(row["ci_lower"]) < after[0].mean() < measured(row["ci_upper"]) < 0.044
    assert (row["estimated"], row["provisional"], row["alert"]) == (True, True, False)
    assert "label shift" in row["message"]
    implied = result.row("implied_precision", day(1))
    assert implied["estimated"]
    assert implied["value"] == pytest.approx(precision_score(after[0], after[1] >= 0.5), abs=0.01)
    assert implied["expected"] == pytest.approx(precision_score(before[0], before[1] >= 0.5))
    assert result.row("estimated_precision", day(1))["value"] == implied["value"]
    recall = result.row("estimated_recall", day(1))
    assert (recall["value"], recall["reason"]) == (None, "assumed")


@pytest.mark.simulation
def test_the_interval_covers_the_hidden_rate_as_often_as_it_claims():
    random = np.random.default_rng(32)
    is_hidden = np.arange(2000) % 5 == 4
    counts = scored(random, 1_000_000, np.where(is_hidden, 0.04, 0.02), coverage=1.0 * ~is_hidden)
    result = monitor(counts, baseline_periods=4)
    value, low, high = (
        result.column(name, "estimated_positive_rate") for name in ("value", "ci_lower", "ci_upper")
    )
    assert measured(np.abs(value / 0.04 - 1).max()) < 0.1
    assert 0.92 <= measured(np.mean((low <= 0.04) & (high >= 0.04))) <= 0.99


def test_performance_under_covariate_shift_is_estimated_from_scores_that_are_no_probabilities():
    random = np.random.default_rng(33)

    def draw(mean, spread):
        z = random.normal(mean, spread, 300_000)
        return random.random(len(z)) < expit(z), 600 + 30 * z

    before, after = draw(-2, 2), draw(-1, 1.2)
    result = two_days(before, after, threshold=(500, 600), production_threshold=600)
    for name, (labels, scores) in {"expected": before, "value": after}.items():
        actual = {
            "estimated_precision": precision_score(labels, scores >= 600),
            "estimated_recall": recall_score(labels, scores >= 600),
            "estimated_roc_auc": roc_auc_score(labels, scores),
        }
        assert {signal: result.row(signal, day(1))[name] for signal in actual} == pytest.approx(
            actual, abs=0.01
        )
    assert "covariate shift" in result.row("estimated_recall", day(1))["message"]
    assert result.row("estimated_positive_rate", day(1))["value"] == pytest.approx(after[0].mean(), abs=0.01)
    assert len(result.column("value", "implied_precision", period=day(1))) == 0


@pytest.mark.parametrize("fault", ["uniform", "stuck", "inverted", "scaled", "a few at 1"])
def test_broken_scores_get_no_estimate(fault):
    random = np.random.default_rng(36)
    scores = expit(random.normal(-4, 1.5, (2, 50_000)))
    labels = random.random(scores.shape) < scores
    broken = {
        "uniform": random.random(50_000),
        "stuck": np.full(50_000, 0.02),
        "inverted": 1 - scores[1],
        "a few at 1": np.where(random.random(50_000) < 0.02, 1, scores[1]),
        "scaled": 100 * scores[1],
    }
    result = two_days((labels[0], scores[0]), (labels[1], broken[fault]))
    rows = [row for row in result.drift.to_pylist() if row["estimated"]]
    assert len(rows) == 4
    assert all(row["value"] is None and "unlike any in the baseline" in row["message"] for row in rows)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("factor", "shift", "assumption"), [(1, 0, "label"), (3, 0, "label"), (1, 0.5, "covariate")]
)
def test_the_assumption_that_holds_is_chosen(factor, shift, assumption):
    random, is_hidden = np.random.default_rng(37), np.arange(2000) % 5 == 4
    rates = daily_rates(random, 0.02, 2000) * np.where(is_hidden, factor, 1)
    shifts = random.normal(shift * is_hidden, 0.03)
    result = monitor(scored(random, 50_000, rates, shift=shifts, coverage=1.0 * ~is_hidden))
    messages = result.column("message", "estimated_precision")
    assert measured(np.mean([f"({assumption} shift)" in message for message in messages])) >= 0.95


@pytest.mark.parametrize(("rows", "auc"), [(100, 0.85), (100_000, 0.5)])
def test_few_labels_or_useless_scores_give_no_estimate_of_the_rate(rows, auc):
    counts = scored(np.random.default_rng(34), rows, np.full(3, 0.02), auc=auc, coverage=np.array([1, 1, 0]))
    row = monitor(counts).row("estimated_positive_rate", day(2))
    assert row["value"] is None
    assert row["message"].startswith("no estimate")


def test_an_evaluation_whose_labels_have_not_come_at_all():
    result = monitor(scored(np.random.default_rng(35), 1000, np.full(10, 0.02), coverage=0.0))
    assert not result.alerts()
    assert len(result.causes) == 0
    assert np.isnan(result.column("value", "estimated_roc_auc")).all()
