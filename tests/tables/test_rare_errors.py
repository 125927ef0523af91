"""Operating points and curves where errors are rare, and the intervals of all operating points."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import det_curve, roc_auc_score, roc_curve

import binmetrics_spark as bm
from tests.support.jobs import evaluate, evaluate_scores
from tests.units.repeated import down_sampled, repeated_users, samples

GOALS = {"max_fpr": (0.01, 0.1), "min_precision": 0.5, "min_recall": 0.9, "fp_cost": 1, "fn_cost": 5}


def faces(impostors, genuine, seed=0):
    """Cosine similarities."""
    random = np.random.default_rng(seed)
    scores = np.append(random.normal(0, 0.08, impostors), random.normal(0.5, 0.13, genuine))
    order = random.permutation(len(scores))
    return (order >= impostors).astype(np.int8), scores[order].astype(np.float32)


@pytest.mark.parametrize(
    "size", [(1_000_000, 20_000), pytest.param((10_000_000, 100_000), marks=pytest.mark.simulation)]
)
def test_false_reject_rates_equal_those_of_a_full_sort_by_default(size):
    labels, scores = faces(*size)
    limits = (1e-3, 1e-4, 1e-5)
    result = evaluate_scores(labels, scores, partitions=2, max_fpr=limits)
    impostors, genuine = np.sort(scores[labels == 0])[::-1], scores[labels == 1]
    for limit in limits:
        first_beyond = impostors[round(limit * len(impostors))]
        row = result.row("operating_points", goal="max_fpr", target=limit)
        assert row["fn"] == (genuine <= first_beyond).sum()
        assert row["ci_lower"] < row["value"] < row["ci_upper"]


def test_partial_auc_takes_the_largest_limit():
    labels, scores = faces(2000, 100)
    found = evaluate_scores(labels, scores, max_fpr=(0.01, 0.2, 0.05)).value("partial_auc")
    assert found == pytest.approx(roc_auc_score(labels, scores, max_fpr=0.2))


def test_a_limit_that_the_rows_cannot_show_has_no_interval():
    row = evaluate_scores(*faces(2000, 100), max_fpr=1e-4).row("operating_points", goal="max_fpr")
    assert (row["ci_lower"], row["ci_upper"]) == (None, None)
    assert row["note"].startswith("too few negatives")


@pytest.mark.parametrize("settings", [{}, {"exact": True, "range_rows": 100_000}])
@pytest.mark.parametrize("weight", [None, 1e-3])
def test_a_curve_has_points_in_every_decade_of_both_error_rates(settings, weight):
    labels, scores = faces(1_000_000, 100_000)
    rows = evaluate_scores(labels, scores, weight and np.full(len(labels), weight), **settings).rows("curves")
    assert len(rows) <= 200
    fp, tp = (np.array([row[name] for row in rows]) / (weight or 1) for name in ("fp", "tp"))
    for errors, decades in ((fp, 6), (tp[-1] - tp, 5)):
        assert 1 in errors.round()
        assert np.histogram(errors.round(), 10 ** np.arange(decades + 1))[0].min() >= 5


def test_the_det_plot_is_scikit_learns_curve_with_the_equal_error_rate():
    labels, scores = faces(120, 60)
    result = evaluate_scores(labels, scores := scores + np.random.default_rng(0).normal(0, 0.3, 180))
    figure = result.result.plot("det")
    curve, mark = figure.data
    fpr, fnr, _ = det_curve(labels, scores)
    is_drawn = (fpr > 0) & (fnr > 0)
    assert curve.x == pytest.approx(fpr[is_drawn][::-1])
    assert curve.y == pytest.approx(fnr[is_drawn][::-1])
    assert mark.x == mark.y == (result.value("equal_error_rate"),)
    assert figure.layout.xaxis.type == figure.layout.yaxis.type == "log"


@cache
def true_points(most_rows):
    """By goal and target, from so many rows that their own noise does not matter. A cost is per row."""
    rows = repeated_users(np.random.default_rng(2**20), 10**6 if most_rows > 1 else 10**7, most_rows)
    fpr, tpr, thresholds = (values[1:] for values in roc_curve(rows["label"], rows["old"]))
    rate = rows["label"].mean()
    tp, fp, fn = rate * tpr, (1 - rate) * fpr, rate * (1 - tpr)
    best = {
        ("best_f1", 0): (2 * tp / (2 * tp + fp + fn)).max(),
        ("best_f_beta", 2): (5 * tp / (5 * tp + fp + 4 * fn)).max(),
        ("youden", 0): (tpr - fpr).max(),
        ("min_precision", 0.5): tpr[tp >= fp].max(),
        ("min_recall", 0.9): (tp / (tp + fp))[tpr >= 0.9].max(),
        ("min_cost", 0): (fp + 5 * fn).min(),
    } | {("max_fpr", limit): tpr[fpr <= limit].max() for limit in GOALS["max_fpr"]}
    return best, lambda at: np.interp(-at, -thresholds, np.abs(fpr + tpr - 1))


def coverage(rows, most_rows, **settings):
    result = bm.evaluate(pa.table(rows), engine="local", score="old", segment="sample", **GOALS, **settings)
    found = result.to_pandas("operating_points").query("segment != 'all'").fillna({"target": 0})
    best, gap_at = true_points(most_rows)
    truth = np.array([best.get(key, np.nan) for key in zip(found.goal, found.target, strict=True)])
    truth = np.where(found.goal == "min_cost", truth * found[["tp", "fp", "fn", "tn"]].sum(axis=1), truth)
    truth = np.where(found.goal == "equal_error_rate", gap_at(found.threshold), truth)
    assert (found.ci_lower.notna() | found.note.notna()).mean() > 0.95
    holds = ((found.ci_lower <= truth) & (truth <= found.ci_upper))[found.ci_lower.notna()]
    return holds.groupby([found.goal, found.target]).mean()


@pytest.mark.simulation
@pytest.mark.parametrize("users", [1000, 10_000])
@pytest.mark.parametrize("kind", ["plain", "weighted", "units"])
def test_intervals_cover_the_true_value(kind, users):
    most_rows, settings = (300, {"unit": "user"}) if kind == "units" else (1, {})
    rows = samples(users, 1000 if users * most_rows < 10**6 else 300, users, most_rows)
    if kind == "weighted":
        rows, settings = down_sampled(rows, 0), {"weight": "w"}
    found = coverage(rows, most_rows, **settings)
    print(kind, users, found.round(3).to_dict())
    assert found.between(0.925, 0.995 if kind != "units" else 1).all(), found


def test_random_units_hardly_widen_the_intervals_where_a_threshold_has_no_misses():
    random = np.random.default_rng(0)
    labels = random.random(50_000) < 0.1
    rows = {"label": labels, "score": random.normal(5 * labels), "user": random.integers(1000, size=50_000)}
    plain, by_user = (
        evaluate(rows, unit=unit).row("operating_points", goal="equal_error_rate") for unit in ("", "user")
    )
    assert by_user["ci_upper"] < 1.5 * plain["ci_upper"]


def test_classes_that_do_not_overlap_have_no_det_curve():
    with pytest.raises(bm.SettingsError, match="errors of both kinds"):
        evaluate_scores([0, 0, 1], [0.1, 0.2, 0.9]).result.plot("det")
