"""Each class's figures and their means, against scikit-learn and MLlib."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import binmetrics_spark as bm
from tests.support.files import run_of, write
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


@pytest.mark.parametrize("named", [{}, {"positive": 1}, {"positive": 1, "negative": [0, -1]}], ids=str)
@pytest.mark.parametrize(("actual", "decided"), [(-1, 0), (0, -1)])
def test_minus_one_on_one_side_and_zero_on_the_other_are_one_class(actual, decided, named):
    columns = {"label": [actual, actual, 1, 1], "guess": [decided, 1, 1, decided], "score": [1.0, 2, 3, 4]}
    result = evaluate(columns, 2, prediction="guess", **named)
    assert (result.value("accuracy", model="guess"), result.value("recall", model="guess")) == (0.5, 0.5)
    pairs = {(row["actual"], row["predicted"]) for row in result.rows("class_confusion")}
    assert pairs == set(product([str(actual), "1"], repeat=2))


def decided(labels, guesses, partitions=1, **settings):
    return evaluate({"label": labels, "guess": guesses}, partitions, prediction="guess", **settings)


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize(
    ("labels", "guesses"),
    [
        (["250.1", "250.10", "250.1", "250.10"], ["250.1", "250.1", "250.10", "250.10"]),
        (["250.1", "250.10", "401.10", "401.1"], ["250.1", "250.10", "401.1", "401.1"]),
        (["250.1", "250.10", "3", "4"], ["250.1", "250.1", "3", "4"]),
        (["a", "A", "a", "A"], ["a", "a", "A", "A"]),
        (["a", "A", "b", "c"], ["A", "a", "b", "c"]),
        (["nan", "nan", "en", "de"], ["nan", "en", "nan", "de"]),
    ],
)
def test_spellings_that_the_predictions_keep_apart_are_classes(labels, guesses, partitions):
    result = decided(labels, guesses, partitions)
    assert result.value("accuracy") == sk.accuracy_score(labels, guesses)
    assert result.value("macro_f1") == pytest.approx(sk.f1_score(labels, guesses, average="macro"))
    assert {row["class"] for row in result.rows("class_metrics")} == {*labels}
    assert result.value("label_coverage") == 1


@pytest.mark.parametrize(
    ("labels", "guesses", "settings"),
    [
        (["CAT", "cat ", "a", "A", "NaN"], ["Cat", "Cat", "a", "A", "a"], {}),
        (["1.0", "2", "3.00", "nan"], [1, 2, 3, 3], {}),
        (["1", "0", "1", "0"], ["true", "0", "1", "False"], {}),
        (["fraud", "ok", "fraud", "nan"], ["Fraud", "ok", "fraud", "ok"], {"positive": "fraud"}),
        (
            ["spam", "ham", "spam", "ham"],
            ["SPAM", "ham", "spam", "ham"],
            {"positive": "spam", "negative": "*"},
        ),
        (["1", "2", "3", "nan"], ["1", "2", "3", "nan"], {"max_invalid": 0.25}),
    ],
)
def test_labels_that_are_only_typed_otherwise_still_match(labels, guesses, settings):
    assert decided(labels, guesses, **settings).value("accuracy") == 1


def test_two_models_may_each_have_their_own_spelling():
    columns = {"label": ["cat", "dog", "owl"] * 2, "guess": ["cat", "dog", "owl", "Cat", "Dog", "Owl"]}
    result = evaluate(columns | {"v": [1] * 3 + [2] * 3}, prediction="guess", model_column="v")
    assert [result.value("accuracy", model=model) for model in "12"] == [1, 1]


def test_a_spelling_that_no_label_has_is_pointed_out():
    result = decided(["cat", "cat", "dog", "owl"], ["cat", "Cat", "dog", "owl"])
    assert result.value("accuracy") == 0.75
    assert 'the prediction "Cat" and the label "cat" count as different classes' in str(result.log)


def test_so_is_a_label_nan_that_is_never_predicted():
    assert '"nan" counts as missing' in str(decided(["nan", "en", "de", "fr"], ["en", "en", "de", "fr"]).log)


def test_the_positive_class_may_be_one_of_two_spellings():
    labels, guesses = ["a", "A", "b", "a"], ["a", "a", "A", "b"]
    assert '"A", "a" all count as positive' in str(decided(labels, guesses, positive="a").log)
    for result in (
        decided(labels, guesses, positive="a", negative=["A", "b"]),
        decided([*labels, "c"], [*guesses, "c"], positive="a", negative="*"),
    ):
        assert (result.value("precision"), result.value("recall")) == (0.5, 0.5)
    scored = {"label": ["250.1", "250.10", "nan"], "score": [0.9, 0.1, 0.95]}
    assert evaluate(scored, positive="250.1", negative=["250.10", "nan"]).value("roc_auc") == 0.5


@pytest.mark.parametrize("apart", [False, True], ids=["joined", "labels apart"])
def test_a_positive_code_is_kept_apart_from_one_with_a_last_0(engine, tmp_path, apart):
    labels, scores = ["250.1", "250.10", "401", "250.1"], [0.9, 0.1, 0.5, 0.3]
    rows = pa.table({"id": range(4), "label": labels, "score": scores})
    source, settings = write(tmp_path / "in/f.parquet", rows), {"positive": "250.1"}
    settings |= {"labels": write(tmp_path / "labels.parquet", rows), "id": "id"} if apart else {}
    with pytest.raises(bm.InputError, match=r'"250\.10" \(1 row\)'):
        bm.evaluate(source, engine="local", **settings)
    expected = sk.roc_auc_score([label == "250.1" for label in labels], scores)
    for on, files in ((engine, 1), ("local", 0)):
        result = bm.evaluate(source, negative="*", engine=on, output=tmp_path / "out", **settings)
        assert (result.value("roc_auc"), run_of(result)["files_read"]) == (expected, files)


@pytest.mark.parametrize("apart", [False, True], ids=["joined", "labels apart"])
def test_nights_follow_what_the_predictions_show_of_their_classes(engine, tmp_path, apart):
    labels = ["a", "A", "b", "c"] * 3
    guesses = ["a", "a", "b", "c", "a", "A", "b", "b", "a", "a", "c", "c"]
    rows = pa.table({"id": range(12), "label": labels, "guess": guesses})
    settings = {"prediction": "guess", "output": tmp_path / "out"}
    settings |= {"labels": write(tmp_path / "labels.parquet", rows), "id": "id"} if apart else {}
    for night, files in enumerate([1, 2, 1]):
        write(tmp_path / f"in/night={night}/f.parquet", rows.slice(4 * night, 4))
        result = bm.evaluate(tmp_path / "in", engine=engine if night == 1 else "local", **settings)
        seen = slice(4 * night + 4)
        assert result.value("accuracy") == (sk.accuracy_score(labels[seen], guesses[seen]) if night else 1)
        assert run_of(result)["files_read"] == files
