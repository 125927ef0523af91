import pickle
import re

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from scipy.stats import chisquare, norm, ttest_rel
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import binmetrics_spark as bm
from binmetrics_spark.engine.local import LocalEngine
from tests.metrics.oracles import delong_variance, pair_outcomes
from tests.support.files import rows_of, write_days
from tests.support.jobs import compare

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NUMBERS = ("value", "baseline_value", "difference", "ci_lower", "ci_upper", "z", "p_value")


def two_models(rows, old_noise=1.0, new_noise=0.5, mean=-1, seed=0):
    random = np.random.default_rng(seed)
    logit = random.normal(mean, 1.5, rows)
    return {
        "label": (random.random(rows) < expit(logit)).astype(int),
        "old": expit(random.normal(logit, old_noise)),
        "new": expit(random.normal(logit, new_noise)),
    }


def numbers(result):
    return [row[field] for row in result.rows("comparison") for field in NUMBERS]


@pytest.mark.parametrize("settings", [{}, {"bins": 2, "range_rows": 20}])
def test_auc_has_the_paired_delong_test(settings):
    columns = two_models(500)
    columns["old"], columns["new"][::2] = columns["old"].round(2), 0.3
    old, new = (pair_outcomes(columns["label"], columns[name]) for name in ("old", "new"))
    difference, error = (new - old).mean(), np.sqrt(delong_variance(new - old))
    z = difference / error
    expected = [
        new.mean(),
        old.mean(),
        difference,
        *norm.interval(0.95, difference, error),
        z,
        2 * norm.sf(abs(z)),
    ]
    row = compare(columns, 3, **settings).row("comparison", metric="roc_auc")
    assert [row[field] for field in NUMBERS] == pytest.approx(expected, abs=1e-10)
    assert row["verdict"] == "worse"


@pytest.mark.parametrize(
    ("name", "loss"), [("log_loss", lambda p: -np.log(p)), ("brier", lambda p: (1 - p) ** 2)]
)
def test_losses_have_a_paired_test(name, loss):
    columns = two_models(1000)
    old, new = (loss(np.where(columns["label"], columns[side], 1 - columns[side])) for side in ("old", "new"))
    row = compare(columns, 2).row("comparison", metric=name)
    expected = [new.mean(), old.mean(), ttest_rel(new, old).statistic]
    assert [row["value"], row["baseline_value"], row["z"]] == pytest.approx(expected)
    assert row["verdict"] == "better"


def test_accuracy_has_mcnemars_test_at_each_threshold():
    columns = two_models(1000)
    result = compare(columns, 2, threshold=(0.3, 0.5))
    for threshold in (0.3, 0.5):
        old, new = ((columns[side] >= threshold) == columns["label"] for side in ("old", "new"))
        expected = chisquare([(old & ~new).sum(), (new & ~old).sum()])
        row = result.row("comparison", metric="accuracy", threshold=threshold)
        assert (row["z"] ** 2, row["p_value"]) == pytest.approx(tuple(expected))
        assert (row["value"], row["baseline_value"]) == pytest.approx((new.mean(), old.mean()))


def test_recall_and_precision_are_tested_at_each_models_own_threshold():
    columns = two_models(1000)
    result = compare(columns, 2, threshold={"old": 0.3, "new": 0.4})
    label, old, new = columns["label"] == 1, columns["old"] >= 0.3, columns["new"] >= 0.4
    row = result.row("comparison", metric="recall", threshold=0.4)
    mcnemar = chisquare([(label & old & ~new).sum(), (label & new & ~old).sum()])
    assert (row["z"] ** 2, row["p_value"]) == pytest.approx(tuple(mcnemar))
    assert (row["value"], row["baseline_value"]) == pytest.approx((new[label].mean(), old[label].mean()))

    # The weighted generalised score statistic, from the counts of the paired table.
    row, flagged, both = result.row("comparison", metric="precision"), old.sum() + new.sum(), old & new
    pooled = ((old & label).sum() + (new & label).sum()) / flagged
    shared = ((both & label).sum() * (1 - pooled) ** 2 + (both & ~label).sum() * pooled**2) / flagged
    variance = (pooled * (1 - pooled) - 2 * shared) * (1 / old.sum() + 1 / new.sum())
    difference = label[new].mean() - label[old].mean()
    assert (row["difference"], row["z"]) == pytest.approx((difference, difference / np.sqrt(variance)))
    error = influence_error(
        lambda w: np.average(label[new], weights=w[new]) - np.average(label[old], weights=w[old]), 1000
    )
    assert row["ci_upper"] == pytest.approx(difference + norm.ppf(0.975) * error, rel=1e-4)


def influence_error(statistic, rows):
    """The delta method's standard error, by nudging each row's weight."""
    usual = statistic(np.ones(rows))
    return np.hypot.reduce(
        [(statistic(1 + 1e-6 * (np.arange(rows) == row)) - usual) / 1e-6 for row in range(rows)]
    )


def test_average_precision_has_a_paired_test_however_the_scores_are_cut():
    columns = two_models(120, mean=0.5)
    columns["old"] = columns["old"].round(1)

    def difference(weights):
        old, new = (
            average_precision_score(columns["label"], columns[name], sample_weight=weights)
            for name in ("old", "new")
        )
        return new - old

    whole, cut = (
        compare(columns, 2, **settings).row("comparison", metric="average_precision")
        for settings in ({}, {"bins": 2, "range_rows": 5})
    )
    assert [cut[field] for field in NUMBERS] == pytest.approx([whole[field] for field in NUMBERS], abs=1e-12)
    assert whole["value"] == pytest.approx(
        average_precision_score(columns["label"], columns["new"]), abs=1e-12
    )
    assert whole["difference"] == pytest.approx(difference(None), abs=1e-12)
    # Ours divides the positives' part by one row fewer, as a sample variance does.
    assert whole["difference"] / whole["z"] == pytest.approx(influence_error(difference, 120), rel=0.01)


def test_p_values_are_adjusted_across_the_segments_of_each_period():
    columns = two_models(2400) | {"shop": np.arange(2400) % 6, "year": np.arange(2400) // 1200}
    result = compare(columns, segment=("shop",), period="year")
    for period in ("0", "1", "all"):
        rows = result.rows("comparison", metric="roc_auc", segment=..., period=period)
        shops = sorted((row["p_value"], row["p_adjusted"]) for row in rows if row["segment"] != "all")
        stepped = [p_value * 6 / rank for rank, (p_value, _) in enumerate(shops, 1)]
        assert [adjusted for _, adjusted in shops] == pytest.approx([min(stepped[at:]) for at in range(6)])
        total = result.row("comparison", metric="roc_auc", period=period)
        assert total["p_adjusted"] == total["p_value"]


def test_each_challenger_is_compared_on_the_rows_that_both_scored():
    columns, unscored = two_models(400), np.arange(400) % 3 == 0
    columns["partial"] = pa.array(columns["new"], mask=unscored)
    result = compare(columns, score=("old", "new", "partial"))
    for model, rows in (("new", np.full(400, True)), ("partial", ~unscored)):
        row = result.row("comparison", metric="roc_auc", model=model)
        assert row["rows"] == rows.sum()
        assert row["baseline_value"] == pytest.approx(
            roc_auc_score(columns["label"][rows], columns["old"][rows])
        )


def test_frequency_weights_equal_repeated_rows_and_sampling_weights_have_no_scale():
    columns, weights = two_models(300), np.random.default_rng(1).integers(1, 5, 300)
    repeated = compare({name: column.repeat(weights) for name, column in columns.items()})
    frequency = compare(columns | {"w": weights}, weight="w", weight_kind="frequency")
    assert numbers(frequency) == pytest.approx(numbers(repeated))
    sampled, scaled = (compare(columns | {"w": weights * factor}, weight="w") for factor in (1, 1000))
    assert numbers(scaled) == pytest.approx(numbers(sampled))


@pytest.mark.parametrize(("weighted", "seed"), [(False, 0), (True, 5), (True, 6), (True, 7)])
def test_a_recalibrated_model_has_the_same_auc_and_rounding_is_no_evidence(weighted, seed):
    columns = two_models(5000, seed=seed) | {"w": np.random.default_rng(1).lognormal(0, 1, 5000)}
    columns["new"] = columns["old"] ** 3
    result = compare(columns, weight="w" if weighted else None, bins=64, range_rows=700)
    for metric in ("average_precision", "roc_auc"):
        row = result.row("comparison", metric=metric)
        assert (row["difference"], row["p_value"], row["verdict"]) == (0, 1, "no clear difference")
    assert row["roc_relation"] == "indistinguishable"


@pytest.mark.parametrize(
    ("labels", "new", "metric", "note"),
    [
        ([0, 0, 0], [0.3, 0.2, 0.1], "roc_auc", "only one class"),
        ([0, 0, 1], [0.3, 0.2, 0.1], "roc_auc", "too few rows to estimate a variance"),
        ([0, 0, 1], [0.3, 0.2, 0.1], "average_precision", "too few rows to estimate a variance"),
        ([0, 0, 1], [0.9, 0.2, 0.1], "precision", "one of the models flags no row"),
        ([0, 0, 0], [0.9, 0.2, 0.1], "recall", "no positives"),
        ([0, 0, 1], [3.0, 0.2, 0.1], "log_loss", "some scores are outside [0, 1]"),
    ],
)
def test_an_undefined_test_has_no_verdict_and_says_why(labels, new, metric, note):
    row = compare({"label": labels, "old": [0.1, 0.2, 0.3], "new": new}).row("comparison", metric=metric)
    assert (row["p_value"], row["verdict"], row["note"]) == (None, None, note)


def relation(labels, old, new, **settings):
    row = compare({"label": labels, "old": old, "new": new}, **settings).row("comparison", metric="roc_auc")
    return row["roc_relation"], row["roc_crossings"]


def test_a_straight_curve_and_a_stepped_one_cross_where_they_meet():
    assert relation([1, 0, 0, 1], [1, 1, 1, 1], [4, 3, 2, 1]) == ("crosses", [0.5])


def test_dominance_agrees_with_scikit_learns_curves_and_bins_never_invent_a_lead():
    random, seen = np.random.default_rng(0), set()
    labels = np.repeat([0, 1], 4)
    grid = np.add.outer(np.arange(4) / 4, [1e-6, 0.25 - 1e-6]).ravel()  # beside each possible corner
    for _ in range(60):
        old, new = random.integers(0, 5, (2, 8))
        lead = np.subtract(*(np.interp(grid, *roc_curve(labels, scores)[:2]) for scores in (new, old)))
        ahead, behind = lead.max() > 1e-4, lead.min() < -1e-4
        expected = [["indistinguishable", "dominated"], ["dominates", "crosses"]][int(ahead)][int(behind)]
        assert relation(labels, old, new)[0] == expected
        possible = {expected, "indistinguishable", *(["dominates", "dominated"] * int(ahead and behind))}
        assert relation(labels, old, new, bins=3)[0] in possible
        seen.add(expected)
    assert seen >= {"dominates", "dominated", "crosses"}


def crossing_note(random, rows, spread, shift, negative_weight=1):
    """Binormal scores. The old positives are N(1.5, 1), and the new ones N(shift, spread)."""
    labels = (random.random(rows) < 0.1).astype(int)
    old, other = random.normal(size=(2, rows))
    columns = {"label": labels, "old": old + 1.5 * labels, "w": np.where(labels, 1, negative_weight)}
    new = np.where(labels, shift + spread * other, other)
    return compare(columns | {"new": new}, weight="w").row("comparison", metric="roc_auc")["note"]


def test_a_real_crossing_is_noted_with_a_rate_on_each_side_of_it():
    note = crossing_note(np.random.default_rng(0), 50_000, spread=2, shift=2)
    ahead, behind = (float(rate) / 100 for rate in re.findall(r"([\d.]+)%", note))
    # The curves meet where (2 - t) / 2 = 1.5 - t, at the threshold 1.
    assert ahead < norm.sf(1) < behind


@pytest.mark.simulation
@pytest.mark.parametrize(("rows", "negative_weight"), [(300, 1), (20_000, 1), (20_000, 10)])
@pytest.mark.parametrize("shift", [1.5, 2])
def test_curves_that_do_not_cross_are_seldom_said_to(rows, negative_weight, shift):
    random = np.random.default_rng(0)
    said = sum(bool(crossing_note(random, rows, 1, shift, negative_weight)) for _ in range(200))
    print(f"{said} of 200")
    assert said <= 200 * 0.05


def rejection_rates(negative_weight, replicates=1000, rows=500):
    """Of two models that are equally noisy. One negative in `negative_weight` is kept."""
    drawn = two_models(
        replicates * rows * (12 if negative_weight > 1 else 1), 1, 1, -4 if negative_weight > 1 else -1
    )
    drawn["w"] = np.where(drawn["label"], 1, negative_weight)
    kept = np.flatnonzero(np.random.default_rng(1).random(len(drawn["w"])) * drawn["w"] < 1)
    columns = {name: column[kept[: replicates * rows]] for name, column in drawn.items()}
    columns["replicate"] = np.arange(replicates * rows) // rows
    result = compare(
        columns, segment=("replicate",), weight="w" if negative_weight > 1 else None, threshold=(0.2,)
    )
    found = result.table("comparison").to_pandas().query("segment != 'all'")
    assert found.p_value.notna().all()
    return (found.p_value < 0.05).groupby(found.metric).mean().to_dict()


@pytest.mark.parametrize("negative_weight", [1, 20])
@pytest.mark.simulation
def test_equally_good_models_are_told_apart_3_to_7_percent_of_the_time(negative_weight):
    rates = rejection_rates(negative_weight)
    names = ["roc_auc", "average_precision", "log_loss", "brier", "accuracy", "precision", "recall"]
    print(rates)
    # Two tests must both reject, so near a ratio of 1 it errs less often.
    assert rates.pop("calibration_distance") <= 0.07
    assert rates == pytest.approx(dict.fromkeys([*names, "normalized_entropy"], 0.05), abs=0.02)


def test_the_driver_gets_nothing_for_each_small_group(tmp_path, monkeypatch):
    sizes, run = [], LocalEngine._run

    def measured(*arguments):
        outputs = run(*arguments)
        sizes.append(len(pickle.dumps(outputs.collected)))
        return outputs

    monkeypatch.setattr(LocalEngine, "_run", measured)
    write_days(tmp_path / "in", days=10, rows=400)
    result = bm.compare(
        tmp_path / "in", score=["score", "other"], segment="user", period="day", output=tmp_path / "out"
    )
    groups = len(rows_of(result, "comparison", metric="roc_auc", segment=..., period=...))
    assert groups > 500
    assert sum(sizes) < 20 * groups


def test_a_group_without_valid_rows_leaves_the_others_their_own_curves():
    good, bad = [0.1, 0.2, 0.8, 0.9], [0.9, 0.8, 0.2, 0.1]
    columns = {"label": [0, 0, 1, 1] * 3, "old": [*bad, *good, *good], "new": [*good, *bad, *[np.inf] * 4]}
    table = pa.table(columns | {"shop": [*"aaaabbbbcccc"]})
    result = bm.compare(table, score=["old", "new"], segment="shop", max_invalid=0.5)
    relations = {
        r["segment"]: r["roc_relation"] for r in rows_of(result, "comparison", metric="roc_auc", segment=...)
    }
    assert [relations[f"shop={name}"] for name in "abc"] == ["dominates", "dominated", None]
