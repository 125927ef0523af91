"""An incident's cause goes by its own segment and periods, and is unknown until labels can tell."""

import numpy as np
import pytest

from tests.drift.simulation import (
    Chargebacks,
    daily_rates,
    day,
    delays,
    measured,
    monitor,
    monitor_night,
    scored,
)

START, BR = 80, "country=BR"


@pytest.fixture
def random():
    return np.random.default_rng(121)


def wave(random, days, missed, start=START, positives=200, factor=3):
    """BR's fraud grows by that factor, and the model misses this share of what is new."""
    is_on, is_weekend = np.arange(days) >= start, np.arange(days) % 7 >= 5
    return [
        scored(
            random,
            rows * np.where(is_weekend, 0.6, 1) * random.lognormal(0, 0.1, days),
            daily_rates(random, 0.02, days, 1.5) * np.where(is_on & (name == BR), factor, 1),
            name,
            auc=random.normal(0.92, 0.003, days),
            shift=random.normal(0.2 * is_weekend, 0.05),
            missed=missed * (1 - 1 / factor) * (is_on & (name == BR)),
        )
        for name, rows in ((BR, 50 * positives), ("country=DE", 40_000), ("country=US", 400_000))
    ]


def late(random, segments):
    return [Chargebacks.of(random, each) for each in segments]


def told(result):
    return [(row["segment"], row["cause"]) for row in result.incidents]


@pytest.mark.parametrize(
    ("missed", "cause", "how"), [(0, "traffic", "as well as"), (1, "model", "worse than")]
)
def test_the_cause_goes_by_the_segment_and_follows_what_and_where(random, missed, cause, how):
    result = monitor(*wave(random, START + 5, missed))
    assert told(result) == [(BR, cause)]
    what, why, *_ = result.failures[0].split(". ")
    assert what.startswith("country=BR: ")
    assert "of the rows have been positive" in what
    assert why.startswith(f"The model ranks {how} before (ROC AUC 0.")
    assert {"traffic": "), so the traffic changed", "model": "), so the fault is in the model"}[cause] in why
    assert not any("as well as" in (text or "") for text in result.causes["message"].to_pylist())


def test_the_cause_is_unknown_and_says_what_it_waits_for(random):
    is_new = np.arange(45) >= 40
    shifted = monitor(scored(random, 50_000, np.full(45, 0.02), shift=1.0 * is_new, coverage=1.0 * ~is_new))
    assert "The cause is unknown, because there are not enough labels to tell whether" in shifted.failures[0]
    few = monitor(scored(random, 1000, np.where(np.arange(41) >= 40, 0.06, 0.01)))
    assert told(few) == [("all", "unknown")]


def test_early_recall_is_that_of_the_positives_so_far_against_closed_days_of_the_same_age(random):
    (chargebacks,) = late(random, wave(random, START + 11, missed=1)[:1])
    row = monitor_night([chargebacks], START + 10).row("early_recall", day(START), segment=BR)
    unflagged, flagged = chargebacks.by_age[:, :, :11].sum(axis=2)
    closed = np.arange(START % 7, START + 10 - 45, 7)[-4:]
    assert row["value"] == pytest.approx(flagged[START] / (flagged + unflagged)[START])
    assert row["expected"] == pytest.approx(flagged[closed].sum() / (flagged + unflagged)[closed].sum())
    assert (row["alert"], row["provisional"]) == (True, True)


def test_positives_whose_labels_come_soonest_may_be_the_easiest_to_find(random):
    (final,) = wave(random, START + 1, missed=0, factor=1, positives=2000)[:1]
    result = monitor_night([Chargebacks.of(random, final, np.array([[delays(20)], [delays(5)]]))], START)
    assert result.row("early_recall", day(START - 5), segment=BR)["value"] > 0.8
    assert result.incidents == []


@pytest.mark.parametrize("missed", [0, 1])
def test_an_estimate_that_the_first_labels_contradict_is_withdrawn(random, missed):
    result = monitor_night(late(random, wave(random, START + 11, missed)), START + 10)
    rows = [row for row in result.drift.to_pylist() if row["segment"] == BR and row["period"] >= day(START)]
    estimates = [row for row in rows if row["signal"].startswith("estimated_")]
    assert len(estimates) == 44
    published = {row["signal"] for row in estimates if row["value"] is not None}
    if missed:
        assert (published, {row["reason"] for row in estimates}) == (set(), {"contradicted"})
    else:
        assert published == {"estimated_positive_rate", "estimated_precision"}
        assert "assumed" in result.column("reason", "estimated_roc_auc", segment=BR)[-11:]


def test_a_contradiction_passes_to_later_days_only_until_one_has_its_labels(random):
    days = np.arange(40)
    is_wrong, coverage = days == 20, np.select([days == 20, np.isin(days, [21, 39])], [0.6, 0], 1)
    rates = np.where(is_wrong, 0.1, 0.02)
    result = monitor(scored(random, 200_000, rates, missed=0.8 * is_wrong, coverage=coverage))
    assert [*result.column("reason", "estimated_positive_rate")] == [*["contradicted"] * 2, "label_shift"]
    assert result.row("estimated_positive_rate", day(39))["value"] == pytest.approx(0.02, rel=0.15)


@pytest.mark.simulation
@pytest.mark.parametrize(("missed", "right"), [(1, "model"), (0, "traffic")])
def test_with_late_labels_the_cause_is_right_or_unknown(random, missed, right):
    """Every night until it is right, and on the twentieth. Measures the median and 95% of those ages too."""
    causes, ages = [], []
    for trial in range(100):
        start, result, by_age = START + trial % 7, None, {}
        segments = late(random, wave(random, start + 21, missed, start, positives=100))
        for age in range(1, 21):
            if age == 20 or not any(right in its for its in by_age.values()):
                result = monitor_night(segments, start + age, after=result)
                of_wave = [row for row in result.incidents if row["last_period"] >= day(start)]
                by_age[age] = {row["cause"] for row in of_wave if row["segment"] in (BR, "all")}
        causes.append(set().union(*by_age.values()))
        ages.append(min((age for age, its in by_age.items() if right in its), default=99))
    is_right = measured(np.mean([bool(its) and its <= {right, "unknown"} for its in causes]))
    measured(np.median(ages))
    assert measured(np.quantile(ages, 0.95, method="higher")) <= 20
    assert is_right >= 0.95
    assert not (missed and any("traffic" in its for its in causes))
