"""Class probabilities and lists of classes against scikit-learn, on models trained on its digits."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import binmetrics_spark as bm
from tests.heads.logs import CLASSES, MODERATION, posts, vectors
from tests.support.jobs import evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TAGS = np.array(["even", "large", "prime", "round"])


@cache
def digits(model):
    """Four pixels in five are hidden, so that the models err. The forest's scores have many ties."""
    pixels, digit = load_digits(return_X_y=True)
    pixels = pixels[:, ::5] / 16
    tags = np.stack([digit % 2 == 0, digit > 6, np.isin(digit, [2, 3, 5, 7]), np.isin(digit, [0, 8])], axis=1)
    learner = (
        LogisticRegression(max_iter=500) if model == "linear" else RandomForestClassifier(10, random_state=0)
    )
    actual = (tags if model == "tags" else digit).astype(np.int8)
    scores = learner.fit(pixels[:900], actual[:900]).predict_proba(pixels[900:])
    return actual[900:], np.array(scores)[..., 1].T.copy() if model == "tags" else scores


def weighted(is_weighted, rows):
    weights = np.random.default_rng(0).uniform(0.1, 5, rows) if is_weighted else np.ones(rows)
    return weights, {"weight": "w"} if is_weighted else {}, {"sample_weight": weights}


def assert_each_head(result, names, flags, scores, by):
    for at, name in enumerate(names):
        labels, own = flags[:, at], scores[:, at]
        expected = {
            "roc_auc": sk.roc_auc_score(labels, own, **by),
            "average_precision": sk.average_precision_score(labels, own, **by),
            "brier": sk.brier_score_loss(labels, own, **by),
            "log_loss": sk.log_loss(labels, own, **by),
            "precision": sk.precision_score(labels, own >= 0.5, **by, zero_division=np.nan),
            "recall": sk.recall_score(labels, own >= 0.5, **by),
        }
        found = {metric: result.value(metric, head=name) for metric in expected}
        assert found == pytest.approx({k: None if np.isnan(v) else v for k, v in expected.items()}, rel=1e-9)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "layout", "mode"),
    [("linear", "vector", {}), ("forest", "columns", {}), ("linear", "vector", {"bins": 8, "exact": True})],
)
def test_every_figure_of_class_probabilities_is_scikit_learns(model, layout, mode, is_weighted):
    digit, scores = digits(model)
    weights, settings, by = weighted(is_weighted, len(digit))
    columns = {"p": vectors(scores)} if layout == "vector" else {f"p{at}": scores[:, at] for at in range(10)}
    run = evaluate(
        columns | {"label": digit * 1.0, "w": weights},
        3,
        score=[*columns],
        classes=range(10),
        **settings,
        **mode,
    )
    likeliest, flags = scores.argmax(axis=1), np.eye(10)[digit]
    expected = {
        "macro_roc_auc": sk.roc_auc_score(digit, scores, multi_class="ovr", **by),
        "weighted_roc_auc": sk.roc_auc_score(digit, scores, multi_class="ovr", average="weighted", **by),
        "macro_average_precision": sk.average_precision_score(flags, scores, **by),
        "log_loss": sk.log_loss(digit, scores, **by),
        "accuracy": sk.accuracy_score(digit, likeliest, **by),
        "majority_accuracy": np.bincount(digit, weights).max() / weights.sum(),
        "label_coverage": 1,
    }
    expected |= {f"top_{k}_accuracy": sk.top_k_accuracy_score(digit, scores, k=k, **by) for k in (2, 5)}
    for mean in ("macro", "weighted"):
        figures = sk.precision_recall_fscore_support(digit, likeliest, average=mean, **by)
        expected |= {
            f"{mean}_{name}": value
            for name, value in zip(("precision", "recall", "f1"), figures, strict=False)
        }
    rows = run.rows("metrics", head="all")
    assert {row["metric"]: row["value"] for row in rows} == pytest.approx(expected, rel=1e-9)
    assert all(row["ci_lower"] <= row["value"] <= row["ci_upper"] for row in rows)
    assert run.result.value("macro_roc_auc") == pytest.approx(expected["macro_roc_auc"])
    assert_each_head(run.result, range(10), flags, scores, by)
    matrix = np.zeros((10, 10))
    for row in run.rows("class_confusion"):
        matrix[int(row["actual"]), int(row["predicted"])] += row["count"]
    assert matrix == pytest.approx(sk.confusion_matrix(digit, likeliest, **by))
    assert [row["f1"] for row in run.rows("class_metrics")] == pytest.approx(
        sk.f1_score(digit, likeliest, average=None, **by)
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("form", ["names", "numbers", "flags", "booleans"])
def test_every_figure_of_a_multi_label_set_is_scikit_learns(form, is_weighted):
    flags, scores = digits("tags")
    weights, settings, by = weighted(is_weighted, len(flags))
    names = np.arange(4) if form in ("numbers", "flags") else TAGS
    label = {"flags": vectors(flags), "booleans": vectors(flags > 0)}.get(form) or [
        names[row > 0].tolist() for row in flags
    ]
    run = evaluate({"label": label, "score": vectors(scores), "w": weights}, 3, classes=names, **settings)
    assert {row["metric"]: row["value"] for row in run.rows("metrics", head="all")} == pytest.approx(
        {
            "macro_roc_auc": sk.roc_auc_score(flags, scores, **by),
            "weighted_roc_auc": sk.roc_auc_score(flags, scores, average="weighted", **by),
            "macro_average_precision": sk.average_precision_score(flags, scores, **by),
            "label_coverage": 1,
        }
    )
    assert_each_head(run.result, names, flags, scores, by)
    assert not run.rows("class_confusion")


def test_an_empty_list_is_negative_and_a_null_is_unlabelled():
    scores = vectors(np.full((3, 2), 0.5))
    for label, unlabelled in (([["a"], [], None], [1, 1, 1]), ([[1, None], [0, 0], None], [1, 2, 2])):
        run = evaluate({"label": label, "score": scores}, classes=["a", "b"])
        assert [run.row("class_balance", head=head)["unlabelled"] for head in ("a", "b", "all")] == unlabelled
        assert run.row("class_balance", head="a")["positives"] == 1


def test_a_mean_leaves_out_a_class_without_rows_and_says_so():
    rows = posts(500, shares=np.array([1, 1, 1, 1, 0.0]))
    run = evaluate(rows, **MODERATION)
    mean = np.mean([run.value("roc_auc", head=name) for name in CLASSES[:4]])
    row = run.metric("macro_roc_auc")
    assert (row["value"], row["note"]) == (
        pytest.approx(mean),
        "leaves out 1 of the classes, which have no value here",
    )
    assert run.metric("weighted_roc_auc")["note"] is None


@pytest.mark.parametrize("scores", [[[0.9, 0.9, 0.9], [0.1, 0.8, 0.1]], [[2.0, -1.0, 0.0], [0.1, 0.8, 0.1]]])
def test_scores_that_are_no_distribution_have_no_log_loss(scores):
    run = evaluate({"label": [0, 1], "score": scores}, classes=range(3))
    row = run.metric("log_loss", head="all")
    assert (row["value"], row["note"]) == (None, "some rows' scores are not probabilities that add up to 1")
    assert run.result.value("accuracy") == 1


def test_distances_give_the_nearest_class():
    run = evaluate(
        {"label": [0, 2], "score": [[1.0, 5, 6], [4, 2, 3]]}, classes=range(3), lower_is_positive=True
    )
    assert (run.result.value("accuracy"), run.result.value("top_2_accuracy")) == (0.5, 1)


def test_labels_match_classes_however_they_are_typed_unless_the_classes_differ_so():
    scores = vectors(np.eye(3))
    for label, classes in (([" Cat", "DOG", "1.0"], ["cat", "Dog", 1]), (["a", "A", "b"], ["a", "A", "b"])):
        result = bm.evaluate(pa.table({"label": label, "score": scores}), classes=classes, engine="local")
        assert result.value("accuracy") == result.value("recall", head=classes[1]) == 1


@pytest.mark.simulation
@pytest.mark.parametrize("rows", [500, 5000])
def test_the_intervals_of_all_classes_together_cover_the_truth(rows):
    whole = posts(1000 * rows, seed=rows, signal=1.5).select(["kind", "probability"])
    whole = whole.append_column("sample", pa.array(np.arange(len(whole)) // rows))
    found = bm.evaluate(whole, segment="sample", engine="local", curve_points=10, **MODERATION).to_pandas(
        "metrics"
    )
    found = found.query("head == 'all' and segment != 'all'")
    other = posts(4_000_000, seed=1, signal=1.5)
    kind = np.array([*map(CLASSES.index, other["kind"].to_pylist())])
    scores = np.column_stack([other[f"p_{name}"] for name in CLASSES])
    truths = {
        "macro_roc_auc": sk.roc_auc_score(kind, scores, multi_class="ovr"),
        "macro_average_precision": sk.average_precision_score(np.eye(5)[kind], scores),
        "log_loss": sk.log_loss(kind, scores),
        "top_2_accuracy": sk.top_k_accuracy_score(kind, scores, k=2),
    }
    for name, truth in truths.items():
        own = found[found.metric == name]
        covered = ((own.ci_lower <= truth) & (truth <= own.ci_upper)).mean()
        print(rows, name, covered, (own.ci_upper - own.ci_lower).mean() / (2 * 1.96 * own.value.std()))
        assert 0.93 <= covered <= (1 if name.startswith("macro") else 0.97), name


def test_sparse_and_dense_vectors_of_spark_ml_may_share_a_column():
    def vector(values, indices=None):
        return {"type": int(indices is None), "size": indices and 3, "indices": indices, "values": values}

    scores = [vector([0.2, 0.8], [0, 2]), vector([0.1, 0.6, 0.3]), None, vector([1.0], [0])]
    run = evaluate({"label": [2, 1, 0, 1], "score": scores}, classes=range(3), max_invalid=0.3)
    assert run.result.value("accuracy") == pytest.approx(2 / 3)
    assert run.result.value("brier", head=2) == pytest.approx((0.2**2 + 0.3**2) / 3)
