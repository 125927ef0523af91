"""Each class's figures and their means, against scikit-learn and MLlib."""

import numpy as np
import pytest
from sklearn import metrics as sk

from tests.support.jobs import evaluate

_RANDOM = np.random.default_rng(0)
# Class 4 is never predicted, and class 5 never occurs.
LABEL = _RANDOM.integers(5, size=600)
GUESS = np.where((_RANDOM.random(600) < 0.6) & (LABEL != 4), LABEL, _RANDOM.choice([0, 1, 2, 3, 5], 600))
COLUMNS = {"label": LABEL, "guess": GUESS, "w": _RANDOM.uniform(0.5, 3, 600), "shop": 1 * (LABEL + GUESS < 3)}
FIGURES = ("precision", "recall", "f1")


@pytest.mark.parametrize("weight", [None, "w"])
def test_they_equal_scikit_learns(weight):
    result = evaluate(COLUMNS, 3, prediction="guess", weight=weight, segment="shop")
    for segment, rows in (("all", slice(None)), ("shop=1", COLUMNS["shop"] == 1)):
        given = {"y_true": LABEL[rows], "y_pred": GUESS[rows], "sample_weight": weight and COLUMNS["w"][rows]}
        found = sorted(result.rows("class_metrics", segment=segment), key=lambda row: row["class"])
        assert [int(row["class"]) for row in found] == np.union1d(LABEL[rows], GUESS[rows]).tolist()
        np.testing.assert_allclose(
            np.array([[row[name] for row in found] for name in (*FIGURES, "support")], float),
            sk.precision_recall_fscore_support(**given, zero_division=np.nan),
        )
        for mean in ("macro", "weighted"):
            expected = sk.precision_recall_fscore_support(**given, average=mean, zero_division=0)[:3]
            assert [result.value(f"{mean}_{name}", segment=segment) for name in FIGURES] == pytest.approx(
                expected
            )


def test_checks_gate_on_the_means_and_two_classes_have_none():
    assert len(evaluate(COLUMNS, prediction="guess", check="macro_f1 >= 0.9").result.failures) == 1
    binary = evaluate({"label": LABEL % 2, "guess": GUESS % 2}, prediction="guess")
    assert binary.rows("class_metrics") == binary.rows("metrics", metric="macro_f1") == []


def test_they_equal_mllibs(spark):
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator

    frame = spark.createDataFrame(
        np.column_stack([LABEL, GUESS]).astype(float).tolist(), "label double, prediction double"
    )
    result = evaluate(COLUMNS, prediction="guess")
    found = [
        result.value("weighted_precision"),
        result.value("weighted_f1"),
        result.row("class_metrics", **{"class": "2"})["f1"],
    ]
    names = ("weightedPrecision", "weightedFMeasure", "fMeasureByLabel")
    expected = [
        MulticlassClassificationEvaluator(metricName=name, metricLabel=2).evaluate(frame) for name in names
    ]
    assert found == pytest.approx(expected)


def test_two_spellings_of_the_negative_class_are_pointed_out():
    columns, settings = {"label": [-1, -1, 1], "guess": [0, 0, 1]}, {"score": (), "prediction": "guess"}
    assert any("--positive 1 --negative 0 -1" in line for line in evaluate(columns, **settings).log)
    assert evaluate(columns, positive=1, negative=[0, -1], **settings).value("accuracy") == 1
