"""Groups with more pairs of scores than the joint histogram has cells, against their exact ranks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, roc_auc_score

from binmetrics_spark.counts.binning import score_keys
from binmetrics_spark.counts.score_pairs import CHALLENGER, level_of, merge_pairs, pairs_of
from tests.support.jobs import compare
from tests.support.shapes import HARD_SHAPES, SHAPES

RANKING = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}
SCORES = st.one_of(st.floats(0, 1), st.floats(-1e300, 1e300), st.sampled_from([0.0, 0.5, 1.0]))


def two_models(rows, noise, seed=0, mean=-2.0):
    """They are equally good."""
    random = np.random.default_rng(seed)
    z = random.normal(mean, 1.6, rows)
    old, new = expit(z + random.normal(0, noise, (2, rows)))
    return {"label": random.random(rows) < expit(z), "old": old, "new": new}


def was_rescanned(finished):
    return "ranking the rows" in finished.log


def errors_against_exact(found, exact):
    """For each metric: that of the difference in standard errors, and the share by which those differ."""
    for metric in RANKING:
        ours, true = (each.row("comparison", metric=metric) for each in (found, exact))
        error, width = true["difference"] / true["z"], true["ci_upper"] - true["ci_lower"]
        yield (
            abs((ours["difference"] - true["difference"]) / error),
            abs((ours["ci_upper"] - ours["ci_lower"]) / width - 1),
        )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(SCORES, SCORES), min_size=1, max_size=90), st.integers(1, 5))
def test_merged_parts_have_the_cells_that_counting_by_hand_gives(pairs, parts):
    old, new = np.array(pairs).T

    def cells_at(level, old, new):
        return [*zip(*(score_keys(scores) >> level for scores in (old, new)), strict=True)]

    ones = {"negatives": np.ones(len(old)), "positives": np.zeros(len(old))}
    split = pairs_of(np.arange(len(old)) % parts, parts, old, new, ones, bins=2)
    merged = merge_pairs(split, np.arange(parts), np.zeros(parts, np.int64), 1, bins=2)
    level = next(level for level in range(64) if len({*cells_at(level, old, new)}) <= 16)
    assert level_of(merged) == level
    found = np.repeat(
        cells_at(level, merged.low, merged.sum(CHALLENGER)), merged.sum("rows").astype(int), axis=0
    )
    assert sorted(map(tuple, found)) == sorted(cells_at(level, old, new))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_group_needs_no_second_scan(weighted):
    columns = two_models(100_000, 0.5)
    weight = np.random.default_rng(1).lognormal(0, 0.5, 100_000) if weighted else None
    columns, settings = (columns | {"w": weight}, {"weight": "w"}) if weighted else (columns, {})
    found, exact = compare(columns, 3, **settings), compare(columns, exact=True, **settings)
    assert (was_rescanned(found), was_rescanned(exact)) == (False, True)
    for metric, score in RANKING.items():
        true = score(columns["label"], columns["new"], sample_weight=weight)
        assert exact.row("comparison", metric=metric)["value"] == pytest.approx(true, abs=1e-12)
    for of_difference, of_width in errors_against_exact(found, exact):
        assert of_difference < 0.05
        assert of_width < 0.01


def test_rare_positives_need_no_second_scan():
    columns = two_models(600_000, 0.3, mean=-8)
    found = compare(columns)
    assert not was_rescanned(found)
    assert (np.max([*errors_against_exact(found, compare(columns, exact=True))], axis=0) < [0.05, 0.01]).all()


def test_a_small_group_is_exact_without_one():
    columns = two_models(20_000, 0.01)
    found = compare(columns, 3, exact=True)
    assert not was_rescanned(found)
    for metric, score in RANKING.items():
        difference = score(columns["label"], columns["new"]) - score(columns["label"], columns["old"])
        assert found.row("comparison", metric=metric)["difference"] == pytest.approx(difference, abs=1e-12)


def with_users(columns, users):
    """The challenger errs alike on all rows of a user."""
    random = np.random.default_rng(2)
    user = random.integers(users, size=len(columns["new"]))
    return columns | {"user": user, "new": expit(logit(columns["new"]) + random.normal(0, 0.4, users)[user])}


@pytest.mark.parametrize("rows", [25_000, 100_000])
def test_repeated_users_need_no_second_scan(rows):
    columns = with_users(two_models(rows, 0.5), 300)
    found, exact = compare(columns, 3, unit="user"), compare(columns, exact=True, unit="user")
    assert (was_rescanned(found), was_rescanned(exact)) == (False, True)
    for of_difference, of_width in errors_against_exact(found, exact):
        assert of_difference < 0.05
        assert of_width < 0.03


def test_a_small_group_of_repeated_users_is_exact_without_one():
    columns = with_users(two_models(3_000, 0.5), 300)
    found, ranked = (compare(columns, 3, exact=True, unit="user", bins=bins) for bins in (4096, 16))
    assert (was_rescanned(found), was_rescanned(ranked)) == (False, True)
    assert np.max([*errors_against_exact(found, ranked)]) < 1e-9


def test_a_model_that_was_only_calibrated_ranks_the_same():
    columns = two_models(60_000, 0.5)
    found = compare(columns | {"new": expit(0.7 * logit(columns["old"]) - 1)})
    for metric in RANKING:
        row = found.row("comparison", metric=metric)
        assert (row["difference"], row["p_value"], row["verdict"]) == (0, 1, "no clear difference")


def test_a_period_that_has_both_kinds_of_group_is_adjusted_as_a_whole():
    columns, country = two_models(130_000, 0.5), np.arange(130_000) % 13 // 6
    columns |= {"country": country, "day": ["2026-01-01"] * 130_000}
    columns["new"] = np.where(country == 0, np.sqrt(columns["old"]), columns["new"])
    found, exact = (
        compare(columns, 2, segment="country", period="day", exact=exact) for exact in (False, True)
    )
    for period in ("all", "2026-01-01"):
        ours, true = (
            sorted(
                (row["segment"], row["p_adjusted"])
                for row in each.rows("comparison", metric="roc_auc", segment=..., period=period)
            )
            for each in (found, exact)
        )
        assert dict(ours) == pytest.approx(dict(true), abs=0.02)
        assert len(ours) == 4
        assert dict(ours)["country=0"] == 1


@pytest.mark.simulation
@pytest.mark.parametrize("unit", ["", "user"])
@pytest.mark.parametrize("shape", [*SHAPES, *HARD_SHAPES])
def test_errors_on_every_shape_and_likeness(shape, unit):
    labels, scores = (SHAPES | HARD_SHAPES)[shape](2_000_000)
    order, random = np.argsort(scores), np.random.default_rng(0)
    quantiles = logit((np.arange(len(scores)) + 0.5) / len(scores))
    for noise in (0.02, 0.1, 0.3, 1):
        # The same scores, moved among the rows.
        new = np.empty(len(scores))
        new[order[np.argsort(quantiles + random.normal(0, noise, len(scores)))]] = scores[order]
        columns = {"label": labels, "old": scores, "new": new, "user": random.integers(50_000, size=len(new))}
        found, exact = (compare(columns, 2, unit=unit, exact=exact) for exact in (False, True))
        errors = np.array([*errors_against_exact(found, exact)])
        print(shape, unit, noise, "rescanned" if was_rescanned(found) else errors.round(4).tolist())
        assert (errors.max(axis=0) < [0.1, 0.05 if unit else 0.02]).all()


@pytest.mark.simulation
def test_equally_good_models_differ_in_one_sample_of_twenty():
    samples = [compare(two_models(100_000, 0.3, seed, -3)) for seed in range(400)]
    assert not any(map(was_rescanned, samples))
    for metric in RANKING:
        rate = np.mean([found.row("comparison", metric=metric)["p_value"] < 0.05 for found in samples])
        print(metric, rate)
        assert 0.02 < rate < 0.08
