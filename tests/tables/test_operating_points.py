"""Every goal against a search of all thresholds."""

import shutil
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

import binmetrics_spark as bm
from tests.counts.strategies import PROBABILITIES, WHOLE_WEIGHTS, samples, seeded
from tests.metrics.oracles import counts_at
from tests.support.files import predictions, row_of, write, write_days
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


@pytest.mark.parametrize("mode", [{}, {"bins": 16}, {"bins": 16, "exact": True}], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_budget_is_of_all_rows(sign, mode):
    labels, scores = SHAPES["balanced"](30_000)
    day, weights = np.arange(30_000) % 3, np.tile([1.0, 2.0], 15_000)
    columns = {"label": pa.array(labels, mask=day == 2), "score": sign * scores, "day": day, "w": weights}
    result = evaluate(
        columns, 3, period="day", weight="w", top_k=(40, 3000), lower_is_positive=sign < 0, **mode
    )
    rows = result.rows("operating_points", goal="top_k", period=...)
    assert len(rows) == 8
    for row in rows:
        is_own = (row["period"] == "all") | (day.astype(str) == row["period"])
        flagged = weights * is_own * (scores >= sign * row["threshold"])
        assert row["value"] == flagged.sum() <= row["target"]
        assert [row["tp"], row["fp"]] == [flagged[(labels == of) & (day < 2)].sum() for of in (1, 0)]
        assert row["tn"] + row["fp"] == weights[is_own & (labels == 0) & (day < 2)].sum()
        running = weights[is_own][np.argsort(-scores[is_own])].cumsum()
        best = running[running <= row["target"]].max()
        assert row["value"] >= (best if mode.get("exact") else min(best, 0.992 * row["target"]))
        assert row["note"] == ("no labelled rows" if row["period"] == "2" else None)


def test_budgets_are_settled_in_files_on_each_engine_and_say_so_once_rows_have_expired(engine, tmp_path):
    rows = write_days(tmp_path / "in", 2, 2000)
    unlabelled = predictions(2000, 7).set_column(0, "label", pa.nulls(2000, pa.int32()))
    write(tmp_path / "in/day=2025-12-31/f.parquet", unlabelled)
    settings = {"period": "day", "top_k": 500, "bins": 64, "keep_expired": True, "output": tmp_path / "out"}
    row = row_of(bm.evaluate(tmp_path / "in", engine=engine, **settings), "operating_points", goal="top_k")
    scores = np.append(rows["score"], unlabelled["score"])
    assert (row["threshold"], row["value"]) == (np.sort(scores)[-500], 500)
    shutil.rmtree(tmp_path / "in/day=2025-12-31")
    row = row_of(bm.evaluate(tmp_path / "in", engine="local", **settings), "operating_points", goal="top_k")
    assert row["value"] == (scores >= row["threshold"]).sum() < 500
    assert "no longer in the input" in row["note"]


def face_pairs(impostors):
    """Most scores lie near 0, where they use up the bins."""
    random = np.random.default_rng(3)
    labels = np.repeat([0, 1], [impostors, 20_000])
    return labels, np.append(random.normal(0, 0.08, impostors), random.normal(0.55, 0.12, 20_000))


@pytest.mark.parametrize(
    "goal", [{"max_fpr": 1e-4}, {"min_recall": 0.999}, {"min_precision": 0.999}, {"fp_cost": 2, "fn_cost": 5}]
)
def test_a_goal_that_the_bins_leave_loose_gets_the_second_scan(goal):
    sample, name = face_pairs(400_000), "min_cost" if "fp_cost" in goal else next(iter(goal))
    values, qualifies = measure(name, goal.get(name), *counts_at_every_score(*sample, None))
    best = values.min() if name == "min_cost" else values[qualifies].max()
    row = evaluate_scores(*sample, **goal).row("operating_points", goal=name)
    assert (row["value"], row["note"]) == (pytest.approx(best, rel=1e-12), None)
    assert evaluate_scores(*sample, **goal, tolerance=1).row("operating_points", goal=name)["value"] != best


def test_a_goal_that_nobody_asked_for_gets_a_note_and_no_scan():
    result = evaluate_scores(*face_pairs(400_000))
    assert not result.rescanned
    assert "`exact` tries every score" in result.row("operating_points", goal="best_f1")["note"]


@pytest.mark.parametrize(
    ("goal", "target", "note"),
    [
        (
            "max_fpr",
            1e-7,
            "too few negatives to show that this limit holds on new rows: that takes 29,957,322",
        ),
        ("max_fpr", 0.0029, "too few negatives to show that this limit holds on new rows: that takes 1,032"),
        ("max_fpr", 0.003, None),  # the rule of three
        (
            "min_recall",
            0.999,
            "too few positives to show that this limit holds on new rows: that takes 2,995",
        ),
        ("min_recall", 1, "100% on these rows does not show that it holds on new ones"),
        (
            "min_precision",
            0.99,
            "too few flagged rows to show that this limit holds on new rows: that takes 299",
        ),
        ("min_precision", 0.9, None),
    ],
)
def test_a_limit_that_so_few_rows_cannot_show_says_so(goal, target, note):
    result = evaluate_scores([0] * 1000 + [1] * 100, np.arange(1100.0), np.full(1100, 50), **{goal: target})
    assert result.row("operating_points", goal=goal)["note"] == note
