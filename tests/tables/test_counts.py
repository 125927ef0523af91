"""The tables that show counts: class balance, score distribution and logged decisions."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, confusion_matrix

from binmetrics_spark.metrics import METRICS
from tests.support.jobs import evaluate, evaluate_scores
from tests.support.shapes import SHAPES


def test_class_balance_accounts_for_every_row():
    result = evaluate_scores([1, 0, 0, None, 1], [0.9, 0.1, 0.2, 0.3, None], [2, 1, 5, 2, 9], max_invalid=0.2)
    expected = {"rows": 5, "positives": 1, "negatives": 2, "unlabelled": 1, "invalid": 1}
    expected |= {"positive_weight": 2, "negative_weight": 6, "positive_rate": 0.25, "label_coverage": 0.8}
    assert result.row("class_balance").items() >= expected.items()


@pytest.mark.parametrize("weight", [1, 0.1, 0.3, 0.7])
def test_a_period_with_late_labels_is_provisional(weight):
    labels = [1] * 9 + [None] + [1] * 8 + [None] * 12
    columns = {"label": labels, "score": [0.5] * 30, "day": np.repeat([1, 2, 3], 10), "w": [weight] * 30}
    result = evaluate(columns, period="day", weight="w")
    rows = [result.metric("label_coverage", period=day) for day in "123"]
    assert [row["value"] for row in rows] == pytest.approx([0.9, 0.8, 0])
    assert [row["provisional"] for row in rows] == [False, True, True]
    assert result.metric("accuracy", period="3")["note"] == "no labelled rows"


@pytest.mark.parametrize("unlabelled_share", [0, 0.3, 0.99, 1])
def test_the_score_distribution_holds_each_row_in_its_range(unlabelled_share):
    labels, scores = SHAPES["logit"](20_000)
    unlabelled = np.random.default_rng(0).random(len(labels)) < unlabelled_share
    rows = evaluate_scores(pa.array(labels, mask=unlabelled), scores, partitions=2).rows("score_distribution")
    kinds, names = np.where(unlabelled, 2, labels), ("negatives", "positives", "unlabelled")
    assert 20 < len(rows) <= 50
    assert sum(row[name] for row in rows for name in names) == len(labels)
    for row in rows:
        inside = (scores >= row["score_min"]) & (scores <= row["score_max"])
        assert [row[name] for name in names] == np.bincount(kinds[inside], minlength=3).tolist()


def test_many_classes_get_their_matrix_and_accuracy():
    random = np.random.default_rng(0)
    actual, predicted = random.choice(["cat", "dog", "fox"], (2, 300))
    weights = random.integers(1, 4, 300)
    result = evaluate(
        {"label": actual, "p": predicted, "w": weights}, 3, score=(), prediction="p", weight="w"
    )
    matrix = confusion_matrix(actual, predicted, sample_weight=weights)
    assert [row["count"] for row in result.rows("class_confusion")] == matrix.ravel().tolist()
    others = (row for row in result.rows("metrics") if METRICS[row["metric"]].kind != "classes")
    assert {row["metric"]: row["value"] for row in others} == pytest.approx(
        {
            "accuracy": accuracy_score(actual, predicted, sample_weight=weights),
            "majority_accuracy": matrix.sum(axis=1).max() / matrix.sum(),
            "label_coverage": 1,
        }
    )


@pytest.mark.parametrize("thresholds", [(0.5,), (0.1, 0.5, 0.9)])
def test_logged_decisions_get_the_metrics_of_the_threshold_that_made_them(thresholds):
    labels, scores = SHAPES["balanced"](300)
    result = evaluate(
        {"label": labels, "score": scores, "p": scores >= 0.5},
        prediction="p",
        threshold=thresholds,
        amount="score",
    )
    for name in (name for name, metric in METRICS.items() if metric.kind == "threshold"):
        assert result.value(name, model="p", threshold=None) == result.value(name, threshold=0.5), name


def test_each_metric_says_how_many_rows_it_rests_on():
    columns = {"label": [1, 1, 0, 0, 0, None, 1], "score": [0.9, 0.2, 0.4, 0.1, 0.6, 0.7, None], "w": [5] * 7}
    rows = evaluate(columns, weight="w", max_invalid=1).rows("metrics")
    of_all = {"flagged_rate": (6, 2), "label_coverage": (6, 2)}
    assert {row["metric"]: (row["n_rows"], row["n_positives"]) for row in rows} == {
        row["metric"]: of_all.get(row["metric"], (5, 2)) for row in rows
    }
