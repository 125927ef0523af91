"""The numbers of the `drift` table against SciPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon
from scipy.special import logit

from tests.drift.simulation import daily_rates, day, exactly, labelled, monitor, monitor_rows
from tests.support.shapes import SHAPES


def naive_psi(now, before):
    now, before = np.divide(now, sum(now)), np.divide(before, sum(before))
    return sum((now - before) * np.log(now / before))


def test_chi_square_psi_and_the_interval_of_a_rate():
    row = monitor(exactly([120, 190], [9880, 11_810]), reference_until=day(0)).row("positive_rate", day(1))
    test = stats.chi2_contingency([[120, 9880], [190, 11_810]], correction=False)
    assert (row["chi_square"], row["chi_square_p_value"]) == pytest.approx((test.statistic, test.pvalue))
    assert row["psi"] == pytest.approx(naive_psi([190, 11_810], [120, 9880]))
    interval = stats.binomtest(190, 12_000).proportion_ci(method="wilson")
    assert (row["ci_lower"], row["ci_upper"]) == pytest.approx(interval)


def test_with_huge_samples_the_rule_is_a_t_test_against_the_same_weekdays():
    random = np.random.default_rng(41)
    rates = daily_rates(random, 0.1, 29, 1.5, noise=0.01)
    rates[28] *= 1.03
    weeks = logit(rates[:28]).reshape(4, 7)
    information = rates[:7] * (1 - rates[:7])
    error = np.sqrt(np.average(weeks.var(axis=0, ddof=1), weights=information) * (1 + 1 / 4))
    p_value = 2 * stats.t(21).sf(abs(logit(rates[28]) - weeks[:, 0].mean()) / error)
    row = monitor(labelled(random, 10**12, rates)).row("positive_rate", day(28))
    assert row["p_value"] == pytest.approx(p_value, rel=0.1)
    assert row["expected"] == pytest.approx(rates[:28:7].mean(), rel=1e-4)


def test_segments_are_adjusted_together_and_the_total_alone():
    random, names = np.random.default_rng(42), [f"country={index}" for index in range(12)]
    result = monitor(*(labelled(random, 50_000, daily_rates(random, 0.01, 20), name) for name in names))
    rows = [result.row("positive_rate", day(19), segment=name) for name in names]
    adjusted = stats.false_discovery_control([row["p_value"] for row in rows])
    assert [row["p_adjusted"] for row in rows] == pytest.approx(adjusted)
    total = result.row("positive_rate", day(19))
    assert total["p_adjusted"] == total["p_value"]


def distances(before, after):
    columns = {
        "day": np.repeat([20260105, 20260106], [len(before), len(after)]),
        "score": np.append(before, after),
    }
    result = monitor_rows(columns, label=(), reference_until=day(0))
    return {name: result.row(f"score_{name}", day(1)) for name in ("psi", "js", "ks")}


@pytest.mark.parametrize("shape", ["rare", "saturated", "logit", "narrow", "credit", "tiny"])
def test_score_distances_on_the_deciles_of_the_baseline(shape):
    _, scores = SHAPES[shape](120_000)
    before, after = scores[:40_000], np.maximum(scores[40_000:80_000], scores[80_000:])
    after[::2] = scores[40_000:80_000:2]
    cuts = np.quantile(before, np.arange(1, 10) / 10)
    then, now = (np.bincount(np.searchsorted(cuts, side), minlength=10) for side in (before, after))
    rows = distances(before, after)
    assert rows["psi"]["value"] == pytest.approx(naive_psi(now, then), rel=0.05)
    assert rows["js"]["value"] == pytest.approx(jensenshannon(now, then, base=2), rel=0.03)
    assert rows["ks"]["value"] == pytest.approx(stats.ks_2samp(before, after).statistic, abs=0.005)


@pytest.mark.parametrize("after", [0.0, 0.5, 0.9])
def test_a_score_that_sticks_at_one_value_is_an_alert(after):
    rows = distances(np.random.default_rng(43).uniform(0.1, 0.8, 5000), np.full(5000, after))
    assert rows["psi"]["alert"]
    assert np.isfinite(rows["psi"]["value"])


def test_a_constant_score_has_no_distance_until_it_moves():
    assert [row["value"] for row in distances(np.full(99, 0.3), np.full(500, 0.3)).values()] == [0, 0, 0]
    assert distances(np.full(99, 0.3), np.full(500, 0.4))["ks"]["value"] == 1
