"""Accuracy on score distributions that stress the histogram."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.metrics.oracles import ranking_metrics
from tests.support.jobs import evaluate_scores
from tests.support.shapes import HARD_SHAPES, SHAPES

ROWS = 2_000_000


@pytest.fixture(scope="module")
def full_size(request):
    labels, scores = (SHAPES | HARD_SHAPES)[request.param](ROWS)
    truth = {
        "roc_auc": roc_auc_score(labels, scores),
        "average_precision": average_precision_score(labels, scores),
    }
    return labels, scores, truth


@pytest.mark.simulation
@pytest.mark.parametrize("full_size", SHAPES, indirect=True)
class TestOrdinaryShapes:
    def test_one_scan_is_close(self, full_size):
        labels, scores, truth = full_size
        result = evaluate_scores(labels, scores, partitions=4)
        auc, precision = result.metric("roc_auc"), result.metric("average_precision")
        assert not result.rescanned
        assert auc["value"] == pytest.approx(truth["roc_auc"], abs=1e-5)
        assert auc["value"] - 1e-3 <= auc["value_min"] <= truth["roc_auc"]
        assert truth["roc_auc"] <= auc["value_max"] <= auc["value"] + 1e-3
        assert precision["value"] == pytest.approx(truth["average_precision"], abs=1e-3)
        assert precision["value_min"] <= truth["average_precision"] <= precision["value_max"]

    def test_exact_mode_is_exact(self, full_size):
        labels, scores, truth = full_size
        result = evaluate_scores(labels, scores, partitions=4, exact=True)
        assert {name: result.value(name) for name in truth} == pytest.approx(truth, abs=1e-12)


@pytest.mark.simulation
@pytest.mark.parametrize("full_size", HARD_SHAPES, indirect=True)
def test_a_hard_shape_gets_a_second_scan_by_itself(full_size):
    labels, scores, truth = full_size
    result = evaluate_scores(labels, scores, partitions=4)
    assert result.rescanned
    assert {name: result.value(name) for name in truth} == pytest.approx(truth, abs=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("weighted", "error"), [(False, 1e-12), (True, 1e-10)])
@pytest.mark.parametrize(("skewed", "range_rows"), [(False, 15_000), (True, 500)])
def test_every_ranking_metric_is_exact_in_exact_mode(shape, weighted, error, skewed, range_rows):
    labels, scores = SHAPES[shape](40_000)
    weights = np.random.default_rng(0).lognormal(0, 1, len(labels)) if weighted else None
    if skewed:
        scores[::2] = np.quantile(scores, 0.7)
    result = evaluate_scores(labels, scores, weights, 3, exact=True, range_rows=range_rows, max_fpr=0.1)
    assert result.rescanned
    for name, truth in ranking_metrics(labels, scores, weights).items():
        row = result.metric(name)
        assert row["value_min"] == row["value"] == row["value_max"] == pytest.approx(truth, abs=error), name


def test_an_exact_histogram_needs_no_second_scan():
    labels, scores = SHAPES["balanced"](50_000)
    result = evaluate_scores(labels, scores.round(3), exact=True)
    assert not result.rescanned
    assert result.value("roc_auc") == pytest.approx(roc_auc_score(labels, scores.round(3)), abs=1e-12)
