"""Every goal against a search of all thresholds."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from tests.counts.strategies import PROBABILITIES, WHOLE_WEIGHTS, samples, seeded
from tests.metrics.oracles import counts_at
from tests.support.jobs import evaluate, evaluate_scores
from tests.support.shapes import SHAPES

GOALS = {
    "beta": 0.5,
    "max_fpr": 0.25,
    "min_precision": (0.5, 0.75, 1.0),
    "min_recall": (0.5, 0.9, 1.0),
    "top_k": (3, 7777),
    "fp_cost": 2.0,
    "fn_cost": 5.0,
}


def measure(goal, target, tp, fp, fn, tn):
    """What the goal measures, and whether the threshold qualifies."""
    recall, fpr, precision = tp / (tp + fn), fp / (fp + tn), tp / (tp + fp)
    match goal:
        case "best_f1":
            return 2 * tp / (2 * tp + fp + fn), True
        case "best_f_beta":
            return 5 * tp / (5 * tp + fn + 4 * fp), True
        case "youden":
            return recall - fpr, True
        case "equal_error_rate":
            return abs(fpr - fn / (tp + fn)), True
        case "max_fpr":
            return recall, fpr <= target
        case "min_precision":
            return recall, precision >= target
        case "min_recall":
            return precision, recall >= target
        case "top_k":
            return tp + fp, tp + fp <= target
        case "min_cost":
            return 2 * fp + 5 * fn, True


def counts_at_every_score(labels, scores, weights):
    weights = np.ones(len(labels)) if weights is None else weights
    rank = np.unique(scores, return_inverse=True)[1]
    tp, fp = (np.bincount(rank, weights * (labels == label))[::-1].cumsum() for label in (1, 0))
    return tp, fp, tp[-1] - tp, fp[-1] - fp


def assert_counts_are_real(result, *sample):
    for row in result.rows("operating_points"):
        if row["met"]:
            expected = counts_at(row["threshold"], *sample)
            assert {cell: row[cell] for cell in expected} == pytest.approx(expected, abs=1e-7), row


def assert_best(result, *sample):
    assert_counts_are_real(result, *sample)
    counts, rows = counts_at_every_score(*sample), result.rows("operating_points")
    assert len(rows) == 14
    for row in rows:
        values, qualifies = measure(row["goal"], row["target"], *counts)
        values = values[np.broadcast_to(qualifies, values.shape)]
        if row["goal"] == "min_cost":
            values = np.append(values, 5 * counts[0][-1])
        if not len(values):
            assert (row["met"], row["threshold"], row["note"]) == (
                False,
                None,
                "no threshold meets this goal",
            )
            continue
        best = values.min() if row["goal"] in ("equal_error_rate", "min_cost") else values.max()
        assert row["value"] == pytest.approx(best, rel=1e-10, abs=1e-12), row
        if np.isfinite(row["threshold"]):
            there = measure(row["goal"], row["target"], row["tp"], row["fp"], row["fn"], row["tn"])
            assert there == (pytest.approx(best, rel=1e-10, abs=1e-12), True), row


@seeded(80)
@given(
    samples(PROBABILITIES | st.floats(-1e290, 1e290), WHOLE_WEIGHTS),
    st.sampled_from([{}, {"bins": 2, "exact": True, "range_rows": 3}]),
)
def test_each_goal_finds_the_best_threshold(sample, mode):
    assert_best(evaluate_scores(*sample, **GOALS, **mode), *sample)


def best_thresholds(goal, target, labels, scores, weights):
    """In exact fractions: all that are equally good, from the highest down."""
    merits, sign = {}, -1 if goal in ("equal_error_rate", "min_cost") else 1
    for threshold in sorted({*scores}, reverse=True):
        cells = counts_at(threshold, labels, scores, weights)
        counts = (Fraction(int(cells[name])) for name in ("tp", "fp", "fn", "tn"))
        value, qualifies = measure(goal, target and Fraction(str(target)), *counts)
        merits |= {threshold: sign * value} if qualifies else {}
    if goal == "min_cost":  # last, because a real threshold wins a tie
        merits[np.inf] = -5 * weights[labels == 1].sum()
    return [threshold for threshold, merit in merits.items() if merit == max(merits.values())]


@pytest.mark.parametrize("mode", [{}, {"bins": 2, "exact": True, "range_rows": 3}], ids=["bins", "exact"])
@pytest.mark.parametrize(("weight_unit", "cost_unit"), [(None, 1), (1, 0.1), (0.1, 1 / 3), (1e6 / 7, 1e-9)])
def test_ties_are_broken_as_in_exact_fractions(weight_unit, cost_unit, mode):
    random, groups = np.random.default_rng(12), {}
    for number in range(150):
        size = random.integers(2, 13)
        labels = random.permutation([0, 1, *random.integers(2, size=size - 2)])
        weights = random.integers(1, 4 if weight_unit else 2, size=size)
        groups[f"sample={number}"] = labels, random.integers(1, 20, size=size) / 20, weights
    labels, scores, weights = map(np.concatenate, zip(*groups.values(), strict=True))
    columns = {"label": labels, "score": scores, "weight": weights * (weight_unit or 1)}
    columns["sample"] = np.repeat(range(len(groups)), [len(group[0]) for group in groups.values()])
    goals = GOALS | {
        "fp_cost": 2 * cost_unit,
        "fn_cost": 5 * cost_unit,
        "top_k": (3,) * (weight_unit in (None, 1)),
    }
    result = evaluate(columns, segment="sample", weight=weight_unit and "weight", **goals, **mode)
    rows = [row for row in result.rows("operating_points", segment=...) if row["segment"] != "all"]
    assert {row["segment"] for row in rows} == groups.keys()
    for row in rows:
        best = best_thresholds(row["goal"], row["target"], *groups[row["segment"]]) or [None]
        assert row["threshold"] == best[-1 if row["goal"] == "min_recall" else 0], row


def test_youden_takes_the_highest_of_equals():
    result = evaluate_scores([1, 1, 0, 1, 0, 0], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    assert result.row("operating_points", goal="youden")["threshold"] == 0.8


@pytest.mark.parametrize("shape", ["rare", "click-through", "balanced", "zero-heavy"])
@pytest.mark.parametrize("weighted", [False, True])
def test_exact_mode_keeps_each_best_threshold_of_a_long_curve(shape, weighted):
    labels, scores = SHAPES[shape](60_000)
    weights = np.random.default_rng(0).lognormal(0, 1, len(labels)) if weighted else None
    result = evaluate_scores(labels, scores, weights, 3, exact=True, range_rows=20_000, **GOALS)
    assert_best(result, labels, scores, weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_thresholds_from_the_histogram_give_their_counts_on_the_raw_rows(dtype):
    labels, scores = SHAPES["balanced"](50_000)
    result = evaluate_scores(labels, scores.astype(dtype), partitions=3, **GOALS)
    assert not result.rescanned
    assert_counts_are_real(result, labels, scores.astype(dtype))
    fpr, tpr, _ = roc_curve(labels, scores)
    assert result.row("operating_points", goal="youden")["value"] == pytest.approx(max(tpr - fpr), abs=1e-3)


@pytest.mark.parametrize("mode", [{}, {"bins": 2, "exact": True, "range_rows": 7}])
@pytest.mark.parametrize("weight", [0.1, 0.3, 1 / 7, 1000.1])
def test_a_goal_that_is_just_met_survives_the_rounding_of_weights(weight, mode):
    labels, scores = np.tile([0, 1], 20), -np.arange(40.0)
    labels[:10] = [1, 1, 1, 0] * 2 + [0, 0]
    goals = {"max_fpr": 0.5, "min_precision": (0.5, 0.75), "min_recall": (1 / 3, 2 / 3, 1.0)}
    weighted = evaluate_scores(labels, scores, np.full(40, weight), **goals, **mode)
    plain = evaluate_scores(labels, scores, **goals)
    for goal in goals:
        found, expected = (
            [row["value"] for row in result.rows("operating_points", goal=goal)]
            for result in (weighted, plain)
        )
        assert found == pytest.approx(expected), goal


def test_a_budget_that_is_just_met_survives_the_rounding_of_weights():
    result = evaluate_scores([0, 1] * 20, np.arange(40.0), np.full(40, 0.1), top_k=(2, 3))
    assert [row["threshold"] for row in result.rows("operating_points", goal="top_k")] == [20, 10]


def test_flagging_nothing_can_be_cheapest():
    row = evaluate_scores([0, 1], [0.9, 0.1], fp_cost=10.0, fn_cost=1.0).row(
        "operating_points", goal="min_cost"
    )
    assert (row["threshold"], row["value"], row["note"]) == (np.inf, 1, "flagging no row is best")


def test_a_goal_that_bins_hide_points_to_exact_mode():
    result = evaluate_scores([0, 0, 1], [0.1, 0.8, 0.81], bins=2, tolerance=1, min_precision=(1.0,))
    row = result.row("operating_points", goal="min_precision")
    assert not row["met"]
    assert "`exact`" in row["note"]


@pytest.mark.parametrize(("label", "note"), [(0, "only one class"), (None, "no labelled rows")])
def test_without_positives_no_goal_is_met(label, note):
    rows = evaluate_scores([label] * 2, [0.1, 0.9]).rows("operating_points")
    assert {(row["met"], row["note"]) for row in rows} == {(False, note)}
