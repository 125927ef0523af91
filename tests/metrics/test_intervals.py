"""Intervals equal their textbook forms, and cover the truth as often as they claim."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn import metrics as sk

from tests.metrics.oracles import counts_at, delong_variance, pair_outcomes
from tests.support.jobs import evaluate, evaluate_scores
from tests.support.shapes import SHAPES

REPLICATES = 2000


def interval(result, name):
    row = result.metric(name)
    return row["ci_lower"], row["ci_upper"]


@pytest.mark.parametrize(("found", "missed"), [(0, 10), (3, 7), (10, 0), (81, 182)])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_rates_have_wilsons_interval(found, missed, confidence):
    result = evaluate_scores([1] * (found + missed), [0.9] * found + [0.1] * missed, confidence=confidence)
    expected = binomtest(found, found + missed).proportion_ci(confidence, "wilson")
    assert interval(result, "recall") == pytest.approx(tuple(expected))


@pytest.mark.parametrize("settings", [{}, {"bins": 4, "exact": True, "range_rows": 30}])
def test_auc_has_delongs_interval(settings):
    labels, scores = SHAPES["logit"](400)
    outcomes = pair_outcomes(labels, scores.round(1))
    expected = norm.interval(0.9, outcomes.mean(), np.sqrt(delong_variance(outcomes)))
    result = evaluate_scores(labels, scores.round(1), confidence=0.9, **settings)
    assert interval(result, "roc_auc") == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("positives", "negatives"), [(3, 3), (2, 50), (400, 100)])
@pytest.mark.parametrize("weight", [None, 0.3])
def test_separated_classes_leave_room_for_chance(positives, negatives, weight):
    labels, pairs = np.repeat([0, 1], [negatives, positives]), min(positives, negatives)
    scores, weights = np.arange(len(labels), dtype=float), weight and np.full(len(labels), weight)
    for sign, in_order in ((1, pairs), (-1, 0)):
        expected = binomtest(in_order, pairs).proportion_ci(0.95, "exact")
        assert interval(evaluate_scores(labels, sign * scores, weights), "roc_auc") == pytest.approx(expected)


@pytest.mark.parametrize("shape", ["click-through", "saturated"])
@pytest.mark.parametrize("exact", [False, True])
def test_binning_hardly_changes_an_intervals_width(shape, exact):
    labels, scores = SHAPES[shape](100_000)
    binned, unbinned = (
        evaluate_scores(labels, scores, exact=exact),
        evaluate_scores(labels, scores, bins=10**5),
    )
    for name in ("roc_auc", "average_precision", "log_loss", "brier"):
        assert np.ptp(interval(binned, name)) == pytest.approx(np.ptp(interval(unbinned, name)), rel=0.01), (
            name
        )


def test_a_constant_score_has_the_calibration_interval_of_its_positive_rate():
    low, high = binomtest(30, 400).proportion_ci(0.95, "wilson")
    result = evaluate_scores([1] * 30 + [0] * 370, [0.1] * 400)
    assert interval(result, "calibration_ratio") == pytest.approx((0.1 / high, 0.1 / low))


def test_scores_that_tell_much_narrow_the_calibration_interval_as_the_delta_method_does():
    labels, scores = SHAPES["balanced"](20_000)
    value = scores.sum() / labels.sum()
    error = np.sqrt(((scores - value * labels) ** 2).sum()) / labels.sum()
    found = interval(evaluate_scores(labels, scores), "calibration_ratio")
    assert np.ptp(found) == pytest.approx(np.ptp(norm.interval(0.95, value, error)), rel=1e-3)


def population(mean, spread):
    """Labels, scores and shares of a calibrated model whose logits are normal."""
    scores = np.tile(expit(norm.ppf((np.arange(20_000) + 0.5) / 20_000, mean, spread)), 2)
    labels = np.repeat([0, 1], 20_000)
    return labels, scores, np.where(labels, scores, 1 - scores) / 20_000


def true_values(labels, scores, shares, threshold):
    tp, fp, fn, tn = counts_at(threshold, labels, scores, shares).values()
    return {
        "roc_auc": sk.roc_auc_score(labels, scores, sample_weight=shares),
        "average_precision": sk.average_precision_score(labels, scores, sample_weight=shares),
        "log_loss": sk.log_loss(labels, scores, sample_weight=shares),
        "brier": sk.brier_score_loss(labels, scores, sample_weight=shares),
        "calibration_ratio": shares @ scores / (tp + fn),
        "accuracy": tp + tn,
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "npv": tn / (tn + fn),
        "f1": 2 * tp / (2 * tp + fp + fn),
        "predicted_positive_rate": tp + fp,
        "flagged_rate": tp + fp,
        "positive_rate": tp + fn,
    }


def coverage(mean, spread, threshold, negative_weight, rows=1000, seed=0):
    """One negative in `negative_weight` is kept. Each replicate is a segment."""
    labels, scores, shares = population(mean, spread)
    weights = np.where(labels, 1, negative_weight)
    kept = shares / weights
    drawn = np.random.default_rng(seed).choice(len(labels), REPLICATES * rows, p=kept / kept.sum())
    columns = {"label": labels[drawn], "score": scores[drawn], "w": weights[drawn]}
    columns["replicate"] = np.arange(len(drawn)) // rows
    weight = "w" if negative_weight > 1 else None
    result = evaluate(columns, segment=("replicate",), threshold=(threshold,), weight=weight, curve_points=10)
    found = result.table("metrics").to_pandas().query("segment != 'all'")
    covered = {}
    for name, truth in true_values(labels, scores, shares, threshold).items():
        own = found[found.metric == name]
        covered[name] = ((own.ci_lower <= truth) & (truth <= own.ci_upper)).sum() / REPLICATES
    return covered


@pytest.mark.simulation
@pytest.mark.parametrize(
    "design",
    [(-1, 1.5, 0.5, 1), (-4, 1.5, 0.1, 20)],
    ids=["unweighted", "negatives down-sampled 1:20"],
)
def test_95_percent_intervals_cover_93_to_97_percent(design):
    assert {name: share for name, share in coverage(*design).items() if not 0.93 <= share <= 0.97} == {}


@pytest.mark.simulation
def test_intervals_stay_wide_where_a_sample_often_has_no_heavy_false_positive():
    # About one false positive per sample: too few outcomes for an upper limit on coverage to hold.
    assert {name: share for name, share in coverage(-4, 1.5, 0.5, 20).items() if share < 0.93} == {}
