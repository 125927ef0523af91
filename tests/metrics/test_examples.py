"""Worked examples, and small inputs that each stand for a kind of fault."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from tests.support.jobs import evaluate_scores


def of_confusion(tp, fp, fn, tn):
    return evaluate_scores([1, 0, 1, 0], [0.9, 0.9, 0.1, 0.1], [tp, fp, fn, tn], weight_kind="frequency")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((1, 1, 5, 93), [0.94, 0.5, 1 / 6, 0.25]),
        ((318, 75, 182, 415), [733 / 990, 318 / 393, 0.636, 636 / 893]),
        ((0, 0, 1, 9999), [0.9999, None, 0, 0]),
    ],
    ids=["tumours", "cats and dogs", "always no"],
)
def test_worked_examples(cells, expected):
    result = evaluate_scores(np.repeat([1, 0, 1, 0], cells), np.repeat([0.9, 0.9, 0.1, 0.1], cells))
    assert tuple(result.row("confusion")[cell] for cell in ("tp", "fp", "fn", "tn")) == cells
    assert [result.value(name) for name in ("accuracy", "precision", "recall", "f1")] == pytest.approx(
        expected
    )


def test_the_tumour_model_is_no_more_accurate_than_always_saying_benign():
    assert of_confusion(1, 1, 5, 93).value("majority_accuracy") == pytest.approx(0.94)


def test_f1_prefers_balance():
    assert of_confusion(6, 4, 4, 1).value("f1") == pytest.approx(0.6)
    assert of_confusion(7, 7, 3, 1).value("f1") == pytest.approx(0.5833, abs=5e-5)


SMALL_INPUTS = {
    "small probabilities": ([0, 0, 0, 1, 1], [1e-5, 2e-5, 3e-5, 4e-5, 5e-5], {"roc_auc": 1}),
    "tiny scores": ([0, 1, 0, 1], [0, 1e-300, 1e-200, 1e-100], {"roc_auc": 0.75}),
    "few positives": (
        np.arange(4000) >= 3997,
        np.arange(4000) / 4000,
        {"roc_auc": 1, "average_precision": 1},
    ),
    "one partition leaves [0, 1]": ([0, 0, 1, 1], [0.85, 0.9, 1.1, 1.5], {"roc_auc": 1, "log_loss": None}),
    "two PR areas": ([1, 0, 1, 0], [0.9, 0.9, 0.5, 0.1], {"average_precision": 7 / 12, "pr_auc": 13 / 24}),
    "constant score": ([1] + [0] * 9, [0.5] * 10, {"average_precision": 0.1, "roc_auc": 0.5}),
    "only negatives": (
        [0, 0, 0],
        [0.1, 0.2, 0.3],
        {"specificity": 1, "roc_auc": None, "precision": None, "recall": None},
    ),
    "only positives": ([1, 1, 1], [0.9, 0.8, 0.6], {"brier": 0.07}),
    "decisions as scores": ([0, 0, 1, 0, 1, 1], [0, 0, 0, 0, 0, 1], {"roc_auc": 2 / 3}),
    "a backwards model is not flipped": ([1, 0], [0.2, 0.7], {"roc_auc": 0}),
}


@pytest.mark.parametrize("case", SMALL_INPUTS)
def test_small_inputs(case):
    labels, scores, expected = SMALL_INPUTS[case]
    result = evaluate_scores(labels, scores, partitions=2)
    assert {name: result.value(name) for name in expected} == pytest.approx(expected, abs=1e-15)


def test_only_negatives_are_true_negatives():
    assert evaluate_scores([0, 0, 0], [0.1, 0.2, 0.3]).row("confusion")["tn"] == 3


def test_ties_count_half_in_any_row_order():
    labels, scores = np.array([1, 1, 0, 0, 1, 0]), np.array([0.5, 0.5, 0.5, 0.5, 0.9, 0.1])
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(6)
        assert evaluate_scores(labels[order], scores[order], partitions=2).value("roc_auc") == pytest.approx(
            7 / 9
        )


@pytest.mark.parametrize("unit", [10**4, 10**12])
def test_mcc_does_not_overflow(unit):
    mcc = of_confusion(9 * unit, 2 * unit, unit, 8 * unit).value("mcc")
    assert mcc == pytest.approx(0.7035264706814484, abs=1e-15)


def test_one_row_per_class_has_no_interval():
    auc = evaluate_scores([0, 1], [0.2, 0.7]).metric("roc_auc")
    assert (auc["value"], auc["ci_lower"], auc["ci_upper"]) == (1, None, None)


def test_a_float32_score_meets_its_own_threshold():
    assert evaluate_scores([1], np.float32([0.7]), threshold=(0.7,)).row("confusion")["tp"] == 1


def test_the_last_calibration_band_is_closed():
    assert evaluate_scores([0, 1], [1.0, 0.9]).value("ece") == pytest.approx(0.45)


def test_log_loss_clips_float32_scores_as_it_does_float64():
    result = evaluate_scores([0, 1], np.float32([1, 1]))
    assert result.value("log_loss") == pytest.approx(log_loss([0, 1], np.float64([1, 1])))
    assert (result.value("log_loss"), log_loss([0, 1], np.float32([1, 1]))) == pytest.approx(
        (18.0, 8.0), abs=0.05
    )
