"""A new value of `model_column` is watched from its first day."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import recall_score, roc_auc_score

from binmetrics_spark.report.view import View
from tests.drift.simulation import daily_rates, day, measured, monitor, monitor_rows, scored

LAUNCH, COUNTRIES = 30, ("BR", "DE", "US")
VERSIONS = {"model_column": "model", "segment": "country"}


def log(days, auc=0.92, new_share=1.0, launch=LAUNCH):
    """Rows of v1, and from the launch of v2, which has this AUC and this share of them."""
    random, of_row = np.random.default_rng(101), np.repeat(np.arange(days), 12_000)
    is_new = (of_row >= launch) & (random.random(len(of_row)) < new_share)
    labels = random.random(len(of_row)) < 0.05
    return {
        "day": np.array([*map(day, range(days))])[of_row],
        "country": random.choice(COUNTRIES, len(of_row)),
        "model": np.where(is_new, "v2", "v1"),
        "label": labels,
        "score": expit(random.normal(labels * 2**0.5 * norm.ppf(np.where(is_new, auc, 0.92))) - 2.5),
    }


def told(result):
    return [
        tuple(row[name] for name in ("model", "segment", "first_period", "cause", "open"))
        for row in result.incidents
    ]


@pytest.mark.parametrize("days", [LAUNCH + 5, LAUNCH + 25])
def test_scores_that_break_on_the_fifth_day_in_one_country_never_become_the_baseline(days):
    rows = log(days)
    rows["score"][(rows["country"] == "BR") & (rows["day"] >= day(LAUNCH + 4))] /= 10
    assert told(monitor_rows(rows, **VERSIONS)) == [("v2", "country=BR", day(LAUNCH + 4), "model", True)]


@pytest.mark.parametrize("new_share", [1, 0.3])
@pytest.mark.parametrize("options", [{}, {"reference_until": day(27)}])
def test_a_version_that_ranks_worse_is_held_to_the_one_before(new_share, options):
    rows = log(LAUNCH + 12, auc=0.81, new_share=new_share)
    result = monitor_rows(rows, **VERSIONS | options)
    assert told(result) == [("v2", "all", day(LAUNCH), "model", True)]
    assert " of model v1. The model ranks worse" in result.failures[0]
    assert not any("as well as" in (text or "") for text in result.causes["message"].to_pylist())
    (incident,), is_old = result.incidents, (rows["model"] == "v1") & (rows["day"] < day(LAUNCH))
    assert (incident["value"], incident["expected"]) == pytest.approx(
        [roc_auc_score(rows["label"][its], rows["score"][its]) for its in (rows["model"] == "v2", is_old)],
        abs=0.005,
    )


def test_a_version_on_another_scale_is_compared_at_its_own_threshold():
    rows = log(LAUNCH + 10)
    is_old = rows["model"] == "v1"
    recall = recall_score(rows["label"][is_old], rows["score"][is_old] >= 0.5)
    rows["score"] = np.where(is_old, rows["score"], rows["score"] ** 0.25)
    result = monitor_rows(rows, threshold={"v1": 0.5, "v2": 0.5**0.25}, **VERSIONS)
    assert result.incidents == []
    row = result.row("recall", day(LAUNCH), model="v2")
    assert (row["reason"], row["expected"]) == ("new_model", pytest.approx(recall, abs=0.03))
    assert row["p_value"] is not None
    assert result.row("recall", day(LAUNCH + 7), model="v2")["reason"] is None
    assert result.row("score_psi", day(LAUNCH), model="v2")["reason"] == "too_little_history"
    assert result.row("score_psi", day(LAUNCH + 1), model="v2")["value"] < 0.01
    assert not result.alerts(model="v2", period=day(LAUNCH - 1))

    (forgotten,) = monitor_rows(rows, **VERSIONS).incidents
    assert (forgotten["model"], forgotten["first_period"]) == ("v2", day(LAUNCH))


@pytest.mark.parametrize(("new_share", "models"), [(1, "v2 v1"), (0.9, "v2 v1"), (0.52, "v1 v2")])
def test_the_model_in_use_comes_first(new_share, models):
    result = monitor_rows(log(5, new_share=new_share, launch=4), **VERSIONS).result
    assert View(result._tables).models == models.split()


def launched(random, launch, days, coverage, auc=0.85, **broken):
    """Eight countries. v2 takes over during its first day, and its scores are the square roots of v1's.

    `broken` changes its scores in country 0.
    """
    is_weekend, segments = np.arange(days) % 7 >= 5, []
    share = np.clip(np.arange(days) - launch + random.uniform(0.2, 1), 0, 1)
    for index, size in enumerate(random.permutation(np.geomspace(10_000, 200_000, 8))):
        rows = size * np.where(is_weekend, 0.6, 1) * random.lognormal(0, 0.1, days)
        rates, shift = daily_rates(random, 0.02, days, 1.5), random.normal(0.2 * is_weekend, 0.05)
        noise, name = random.normal(0, 0.005, days), f"country={index}"
        old = scored(random, rows * (1 - share), rates, name, 0.85 + noise, shift, model="v1")
        change = {"shift": 0, "missed": 0} | (broken if index == 0 else {})
        new = scored(
            *(random, rows * share, rates, name, auc + noise, shift + change["shift"]),
            *(coverage, change["missed"], "v2"),
        )
        roots = {
            kind: replace(bins, low=bins.low**0.5, high=bins.high**0.5)
            for kind, bins in (("labelled", new.labelled), ("unlabelled", new.unlabelled))
        }
        for bins in roots.values():
            bins.sums["score_sum"] = bins.low * bins.sum("rows")
        segments += [old, replace(new, **roots)]
    return segments


def night(segments, last, after=None):
    counts = (each.where(lambda cell: cell.period <= day(last)) for each in segments)
    return monitor(*counts, after=after, model_column="model", threshold=(0.5, f"v2={0.5**0.5}"))


@pytest.mark.simulation
@pytest.mark.parametrize("age", [0, 2, 4])
@pytest.mark.parametrize(("fault", "coverage"), [("shift", 1.0), ("shift", 0.0), ("missed", 1.0)])
def test_a_break_in_a_new_versions_first_days_is_an_incident_within_two(age, fault, coverage):
    """All its scores fall, with labels or without, or its positives score like negatives."""
    random, found = np.random.default_rng(102), []
    for trial in range(100):
        launch = LAUNCH + trial % 7
        is_broken = np.arange(days := launch + age + 2) >= launch + age
        change = {fault: is_broken * (-2.2 if fault == "shift" else 1.0)}
        result = night(launched(random, launch, days, coverage, **change), days - 1)
        found.append(("v2", "country=0", True) in [(*its[:2], its[-1]) for its in told(result)])
    assert measured(np.mean(found)) >= 0.95


@pytest.mark.simulation
def test_a_sound_launch_opens_no_incident_in_its_first_ten_nights():
    random, opened = np.random.default_rng(103), []
    for trial in range(100):
        launch, result = LAUNCH + trial % 7, None
        segments = launched(random, launch, launch + 10, 1.0, auc=0.85 + 0.01 * (trial % 2))
        for last in range(launch, launch + 10):
            result = night(segments, last, result)
        opened.append(any(row["last_period"] >= day(launch) for row in result.incidents))
    assert measured(np.mean(opened)) <= 0.03
