"""Agreement with scikit-learn on arbitrary small inputs, and bounds that always hold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy, ks_2samp
from sklearn import metrics as sk

from tests.counts.strategies import PROBABILITIES, samples, seeded
from tests.metrics.oracles import counts_at, pair_outcomes, ranking_metrics
from tests.support.jobs import evaluate_scores
from tests.support.shapes import SHAPES


def assert_values(result, expected):
    for name, value in expected.items():
        assert result.value(name) == (None if value is None else pytest.approx(value, 1e-11, 1e-10)), name


@seeded(60)
@given(samples(), st.sampled_from([0.1, 0.5, 1.0]))
def test_ranking_metrics_equal_scikit_learn(sample, max_fpr):
    assert_values(evaluate_scores(*sample, partitions=2, max_fpr=max_fpr), ranking_metrics(*sample, max_fpr))


@seeded(40)
@given(samples(), st.sampled_from([1, 3, 100]))
def test_exact_mode_equals_scikit_learn_with_two_bins(sample, range_rows):
    result = evaluate_scores(*sample, partitions=2, max_fpr=0.1, bins=2, exact=True, range_rows=range_rows)
    assert_values(result, ranking_metrics(*sample))


@seeded(100)
@given(samples(), st.sampled_from([2, 3, 6, 12]), st.sampled_from([0.1, 0.6]))
def test_the_true_value_lies_within_the_bounds(sample, bins, max_fpr):
    result = evaluate_scores(*sample, bins=bins, tolerance=1, max_fpr=max_fpr)
    assert not result.rescanned
    for name, truth in ranking_metrics(*sample, max_fpr).items():
        row = result.metric(name)
        if name not in ("pr_auc", "equal_error_rate") or row["value_min"] is not None:
            assert row["value_min"] - 1e-12 <= truth <= row["value_max"] + 1e-12, name
            assert row["value_min"] <= row["value"] <= row["value_max"], name


@seeded(40)
@given(samples(scores=PROBABILITIES), st.sampled_from([0.0, 0.3, 0.5, 1.0]))
def test_threshold_metrics_equal_scikit_learn(sample, threshold):
    labels, scores, weights = sample
    flagged = (scores >= threshold).astype(int)

    def of(function, **options):
        value = function(labels, flagged, sample_weight=weights, **options)
        return None if np.isnan(value) else value

    expected = {
        "accuracy": of(sk.accuracy_score),
        "precision": of(sk.precision_score, zero_division=np.nan),
        "npv": of(sk.precision_score, zero_division=np.nan, pos_label=0),
        "recall": of(sk.recall_score),
        "specificity": of(sk.recall_score, pos_label=0),
        "f1": of(sk.f1_score),
        "f_beta": of(sk.fbeta_score, beta=0.5),
        "balanced_accuracy": of(sk.balanced_accuracy_score),
        "mcc": of(sk.matthews_corrcoef) if np.ptp(flagged) else None,
        "cohen_kappa": of(sk.cohen_kappa_score),
        "predicted_positive_rate": np.average(flagged, weights=weights),
        "flagged_rate": np.average(flagged, weights=weights),
    }
    expected |= {"fpr": 1 - expected["specificity"], "fnr": 1 - expected["recall"]}
    assert_values(evaluate_scores(*sample, bins=2, tolerance=1, threshold=(threshold,), beta=0.5), expected)


@seeded(50)
@given(samples(scores=PROBABILITIES))
def test_probability_and_balance_metrics_equal_their_definitions(sample):
    labels, scores, weights = sample

    def mean(values):
        return np.average(values, weights=weights)

    rate, log_loss = mean(labels), sk.log_loss(labels, scores, sample_weight=weights)
    band = np.digitize(scores, np.arange(1, 10) / 10)
    expected = {
        "log_loss": log_loss,
        "brier": sk.brier_score_loss(labels, scores, sample_weight=weights),
        "normalized_entropy": log_loss / entropy([rate, 1 - rate]),
        "calibration_ratio": mean(scores) / rate,
        "ece": sum(abs(mean((scores - labels) * (band == index))) for index in range(10)),
        "positive_rate": rate,
        "majority_accuracy": max(rate, 1 - rate),
    }
    assert_values(evaluate_scores(*sample, partitions=2, bins=2, tolerance=1), expected)


@seeded(30)
@given(samples())
def test_auc_is_the_share_of_pairs_in_order_and_swapping_classes_mirrors_it(sample):
    labels, scores, _ = sample
    share = pair_outcomes(labels, scores).mean()
    assert evaluate_scores(labels, scores).value("roc_auc") == pytest.approx(share)
    assert evaluate_scores(1 - labels, scores).value("roc_auc") == pytest.approx(1 - share)


def test_repeating_negatives_keeps_the_roc_curve_and_lowers_precision():
    labels, scores = SHAPES["balanced"](150)
    repeats = np.where(labels, 1, 5)
    before, after = (
        evaluate_scores(labels, scores),
        evaluate_scores(labels.repeat(repeats), scores.repeat(repeats)),
    )
    roc = ["threshold", "tpr", "fpr"]
    assert after.table("curves").select(roc) == before.table("curves").select(roc)
    assert after.value("precision") < before.value("precision")


def test_ks_is_the_two_sample_statistic():
    labels, scores = SHAPES["logit"](500)
    expected = ks_2samp(scores[labels == 1], scores[labels == 0]).statistic
    assert evaluate_scores(labels, -scores).value("ks") == pytest.approx(expected)


@pytest.mark.parametrize("count", [3, 200])
def test_confusion_is_exact_at_every_threshold_whatever_the_bins(count):
    labels, scores = SHAPES["balanced"](1000)
    thresholds = tuple(np.sort(scores[:count]).tolist())
    rows = evaluate_scores(labels, scores, threshold=thresholds, bins=2, tolerance=1).rows("confusion")
    assert tuple(row["threshold"] for row in rows) == thresholds
    for row in rows:
        assert row.items() >= counts_at(row["threshold"], labels, scores).items()
