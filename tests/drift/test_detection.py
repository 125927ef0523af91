"""Real changes must be found, each by the signal that is meant for it, and worded plainly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import precision_score, recall_score

from tests.drift.simulation import (
    daily_rates,
    day,
    exactly,
    labelled,
    measured,
    monitor,
    monitor_rows,
    scored,
)

DAYS = 36
LAST = day(DAYS - 1)
IS_LAST = np.arange(DAYS) == DAYS - 1


@pytest.fixture
def random():
    return np.random.default_rng(11)


def signals(result) -> set[tuple[str, str, str]]:
    return {(row["signal"], row["segment"], row["period"]) for row in result.alerts()}


@pytest.mark.parametrize("factor", [2, 0.5])
@pytest.mark.parametrize("weekend", [1, 1.5])
@pytest.mark.simulation
def test_a_doubled_or_halved_rare_rate_is_caught_on_its_first_day(random, factor, weekend):
    # Thirty days apart, the changes fall on every weekday, and none is in another's baseline.
    rates = daily_rates(random, 0.001, 30 * 200, weekend)
    rates[29::30] *= factor
    assert measured(monitor(labelled(random, 200_000, rates)).column("alert")[29::30].mean()) >= 0.95


@pytest.mark.parametrize("days_before", [1, 7, 14])
@pytest.mark.simulation
def test_a_past_spike_does_not_blind_the_following_weeks(random, days_before):
    rates = daily_rates(random, 0.001, 50 * 60, 1.5)
    rates[49 - days_before :: 50] *= 20
    rates[49::50] *= 2
    alerts = monitor(labelled(random, 200_000, rates)).column("alert").reshape(-1, 50)
    assert measured(alerts[:, [49 - days_before, 49]].mean(axis=0).min()) >= 0.95
    assert np.delete(alerts, [49 - days_before, 49], axis=1).mean() <= 0.01


def test_only_a_reference_catches_the_slowest_creep(random):
    rates = daily_rates(random, 0.01, 228) * np.append(np.ones(28), np.geomspace(1, 1.6, 200))
    counts = labelled(random, 1_000_000, rates)
    assert monitor(counts).column("alert")[-30:].mean() < 0.1
    assert monitor(counts, reference_until=day(27)).column("alert")[-30:].all()


def test_an_alert_is_one_plain_sentence():
    positives = np.where(IS_LAST, 420, 200)
    result = monitor(
        exactly(positives, 200_000 - positives, segment="country=BR"),
        exactly([9000] * DAYS, 9_000_000, segment="country=US"),
    )
    assert result.latest_alerts == [
        "country=BR: 0.21% of the rows were positive on 2026-02-09, 2.1 times the usual 0.10%"
    ]


def test_a_class_that_vanishes_is_reported_as_down():
    positives = np.where(IS_LAST, 0, 10)
    row = monitor(exactly(positives, 1_000_000 - positives)).row("positive_rate", LAST)
    assert np.isfinite([row[name] for name in ("p_value", "psi", "chi_square", "expected_upper")]).all()
    assert (row["ratio"], row["alert"]) == (0, True)
    assert row["message"] == "all: 0% of the rows were positive on 2026-02-09, down from the usual 0.0010%"


def test_a_class_that_appears_is_reported_as_up():
    positives = np.where(IS_LAST, 30, 0)
    assert monitor(exactly(positives, 1_000_000 - positives)).latest_alerts == [
        "all: 0.0030% of the rows were positive on 2026-02-09, up from the usual 0%"
    ]


def test_swapping_the_classes_changes_no_p_value(random):
    positives = random.poisson(50, DAYS)
    rare, common = monitor(exactly(positives, 10_000)), monitor(exactly(10_000, positives))
    np.testing.assert_allclose(common.column("p_value"), rare.column("p_value"), rtol=1e-6)


def test_the_band_holds_the_values_that_raise_no_alert(random):
    rates = daily_rates(random, 0.001, 2000) * random.choice([1, 1, 1, 1, 1, 1, 0.7, 1.4], 2000)
    result = monitor(labelled(random, 200_000, rates))
    value, lower, upper, alert = (
        result.column(name)[7:] for name in ("value", "expected_lower", "expected_upper", "alert")
    )
    assert alert.sum() > 10
    assert alert[(value < 0.995 * lower) | (value > 1.005 * upper)].all()
    assert not alert[(value >= lower) & (value <= upper)].any()


def test_shifted_scores_are_found_without_labels_and_leave_no_echo(random):
    shift = np.where(np.arange(60) == 30, 1.0, 0)
    result = monitor(scored(random, 50_000, np.full(60, 0.02), shift=shift, coverage=0.0), label=())
    assert signals(result) == {("score_psi", "all", day(30)), ("predicted_positive_rate", "all", day(30))}
    assert set(result.drift["signal"].to_pylist()) == {
        "rows",
        "predicted_positive_rate",
        "score_psi",
        "score_js",
        "score_ks",
    }
    assert result.column("value", "score_psi")[31:].max() < 0.01
    assert not any(result.drift["provisional"].to_pylist())
    assert len(result.causes) == 0


def test_a_worse_ranking_is_found(random):
    result = monitor(scored(random, 50_000, np.full(DAYS, 0.02), auc=np.where(IS_LAST, 0.75, 0.85)))
    assert "down from the usual 0.8" in result.row("roc_auc", LAST)["message"]
    assert [incident["cause"] for incident in result.incidents] == ["model"]


def test_precision_recall_and_the_calibration_ratio_are_scikit_learns_and_alert(random):
    days = np.repeat([day(index) for index in range(DAYS)], 4000)
    scores = expit(random.normal(-1, 1.5, len(days)))
    labels = random.random(len(days)) < np.where(days == LAST, scores**3, scores)
    columns = {"day": days, "label": labels, "score": scores}
    result = monitor_rows(columns, threshold=(0.3, 0.6), production_threshold=0.3)
    labels, scores = labels[days == LAST], scores[days == LAST]
    actual = {
        "precision": precision_score(labels, scores >= 0.3),
        "recall": recall_score(labels, scores >= 0.3),
        "calibration_ratio": scores.sum() / labels.sum(),
    }
    for signal, value in actual.items():
        row = result.row(signal, LAST)
        assert (row["value"], row["alert"]) == (pytest.approx(value), True)
        assert row["expected_lower"] < row["expected"] < row["expected_upper"]
    assert result.row("calibration_ratio", LAST)["expected"] == pytest.approx(1, abs=0.03)
    assert result.row("recall", LAST)["threshold"] == 0.3
    logits = monitor_rows(columns | {"score": 4 * columns["score"] - 2})
    assert len(logits.column("value", "calibration_ratio")) == 0


def test_segments_that_are_new_missing_or_thin():
    def segment(name, rows):
        return exactly(0, np.broadcast_to(rows, DAYS), segment=f"country={name}")

    result = monitor(
        segment("US", 1_000_000),
        segment("BR", np.where(IS_LAST, 0, 5000)),
        segment("DE", np.where(IS_LAST, 2500, 5000)),
        segment("NZ", np.where(IS_LAST, 700, 0)),
        segment("VA", np.where(IS_LAST, 1, 0)),
    )
    assert sorted(result.latest_alerts) == [
        "country=BR: no rows on 2026-02-09, where 5,000 were expected",
        "country=DE: 2,500 rows on 2026-02-09, 0.50 times the usual 5,000",
        "country=NZ: a new segment, with 700 rows on 2026-02-09",
    ]
    assert result.row("rows", LAST, segment="country=VA")["message"] == "a new segment"


def test_a_new_segment_alerts_once():
    rows = np.where(np.arange(DAYS) >= 15, 700, 0)
    result = monitor(
        exactly(0, [90_000] * DAYS, segment="country=US"), exactly(0, rows, segment="country=NZ")
    )
    assert signals(result) == {("rows", "country=NZ", day(15))}


def test_a_missing_day_is_one_alert_however_many_segments_it_has():
    rows = np.where(np.arange(DAYS) == 30, 0, 5000)
    result = monitor(*(exactly(0, rows, segment=f"country={name}") for name in "ABC"))
    assert [row["message"] for row in result.alerts()] == [
        "all: no rows on 2026-02-04, where 15,000 were expected"
    ]


def test_weekends_without_rows_are_not_missing(random):
    rows = np.where(np.arange(70) % 7 < 5, random.poisson(5000, 70), 0)
    rows[58] = 0
    assert signals(monitor(exactly(0, rows))) == {("rows", "all", day(58))}


def test_late_labels_raise_no_alert_and_stay_out_of_baselines(random):
    is_late = np.arange(DAYS) >= DAYS - 9
    result = monitor(scored(random, 50_000, np.full(DAYS, 0.02), coverage=np.where(is_late, 0.3, 1)))
    assert not result.alerts()
    assert result.column("provisional").tolist() == is_late.tolist()
    assert (result.column("baseline_periods")[is_late] == DAYS - 9).all()

    early_positives = monitor(exactly([100] * DAYS, np.where(is_late, 100, 9900), np.where(is_late, 9800, 0)))
    assert not early_positives.alerts()
    assert early_positives.row("positive_rate", LAST)["expected"] == pytest.approx(0.01)


def test_labels_that_later_days_have_overtaken_are_overdue(random):
    coverage = np.where(np.arange(DAYS) == 30, 0.4, 0.99)
    result = monitor(labelled(random, 50_000, np.full(DAYS, 0.02), coverage=coverage))
    assert signals(result) == {("label_coverage", "all", day(30))}


def test_too_little_history_is_said_instead_of_alerting():
    result = monitor(exactly([100] * 6 + [5000], 100_000))
    assert not result.alerts()
    assert set(result.column("message")) == {"not tested: too little history"}
    assert monitor(exactly([100] * 7 + [5000], 100_000)).row("positive_rate", day(7))["alert"]


def test_with_two_models_the_labels_alert_once_and_each_model_for_itself(random):
    rates = np.where(IS_LAST, 0.04, 0.02)

    def model(name, auc):
        counts = scored(random, 50_000, rates, auc=auc)
        return replace(counts, keys=[key._replace(model=name) for key in counts.keys])

    result = monitor(model("old", 0.85), model("new", np.where(IS_LAST, 0.7, 0.85)))
    assert [row["model"] for row in result.alerts(signal="positive_rate")] == ["old"]
    assert result.row("positive_rate", LAST, model="new")["ratio"] > 1.8
    (row,) = result.alerts(signal="roc_auc")
    assert row["message"].startswith("all, model new: ROC AUC was 0.")


def test_frequency_weights_equal_repeated_rows(random):
    days = np.repeat([day(index) for index in range(DAYS)], 6)
    columns = {
        "day": days,
        "label": np.tile([0, 0, 0, 1, 1, 1], DAYS),
        "score": np.tile([0.1, 0.4, 0.8], 2 * DAYS),
    }
    weights = random.poisson(np.tile([300, 100, 20, 5, 20, 40], DAYS)) + 1
    weighted = monitor_rows(columns | {"n": weights}, weight="n", weight_kind="frequency")
    repeated = monitor_rows({name: np.repeat(values, weights) for name, values in columns.items()})
    for name in ("value", "expected", "expected_upper", "p_value"):
        np.testing.assert_allclose(
            weighted.drift[name].to_numpy(), repeated.drift[name].to_numpy(), atol=1e-9
        )


def test_logged_decisions_are_watched_without_a_score(random):
    days = np.repeat([day(index) for index in range(DAYS)], 2000)
    decisions = random.random(len(days)) < np.where(days == LAST, 0.3, 0.1)
    columns = {"day": days, "label": random.random(len(days)) < 0.1, "decision": decisions}
    result = monitor_rows(columns, score=(), prediction="decision")
    assert signals(result) == {("predicted_positive_rate", "all", LAST), ("recall", "all", LAST)}
    assert result.row("predicted_positive_rate", LAST)["threshold"] is None


def test_all_classes_together_have_only_volume_and_coverage(random):
    days = np.repeat([day(index) for index in range(10)], 30)
    columns = {"day": days, **{name: random.choice(list("abc"), len(days)) for name in ("label", "guess")}}
    result = monitor_rows(columns, score=(), prediction="guess")
    together = result.drift.filter(result.drift["head"].to_numpy() == "all")
    assert set(together["signal"].to_pylist()) == {"rows", "label_coverage"}
