"""Stable data must stay quiet."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.drift.simulation import (
    countries,
    daily_rates,
    day,
    exactly,
    labelled,
    measured,
    monitor,
    monitor_rows,
)

pytestmark = pytest.mark.simulation

CENSUS = Path(__file__).parents[3] / "shared" / "data" / "census"
HISTORY = 7


@pytest.mark.parametrize(
    ("rows", "rate", "weekend", "noise"),
    [
        (100_000_000, 0.1, 1, 0.05),
        (200_000, 0.001, 1, 0.05),
        (200_000, 0.001, 1.5, 0.05),
        (2_000, 0.001, 1, 0.05),
        (200_000, 0.001, 1.5, 0.2),
    ],
)
def test_at_most_one_stable_day_in_a_hundred_alerts(rows, rate, weekend, noise):
    random = np.random.default_rng(1)
    result = monitor(labelled(random, rows, daily_rates(random, rate, 4000, weekend, noise)))
    assert not np.isnan(result.column("p_value")[HISTORY:]).any()
    assert measured(result.column("alert")[HISTORY:].mean()) <= 0.01


def test_the_first_weeks_are_quiet_although_the_weekend_is_barely_known():
    random = np.random.default_rng(2)
    runs = [monitor(labelled(random, 200_000, daily_rates(random, 0.001, 28, 1.5))) for _ in range(40)]
    assert measured(np.mean([run.column("alert")[HISTORY:] for run in runs])) <= 0.01


def test_two_hundred_stable_segments_alert_on_at_most_one_day_in_twenty():
    random, days = np.random.default_rng(3), 207
    sizes = np.geomspace(2_000, 20_000_000, 200)
    result = monitor(
        *(
            labelled(random, rows, daily_rates(random, 0.001, days, 1.5), f"country={index}")
            for index, rows in enumerate(sizes)
        )
    )
    alerting = {row["period"] for row in result.alerts(signal="positive_rate")}
    assert measured(len(alerting) / (days - HISTORY)) <= 0.05


def test_all_signals_together_alert_on_one_day_in_twenty_and_open_an_incident_on_one_in_a_hundred_at_most():
    random, days = np.random.default_rng(4), 3000
    coverage = np.append(np.full(days - 3, 0.98), [0.6, 0.2, 0])
    result = monitor(*countries(random, np.geomspace(100, 1_000_000, 8), np.full((8, days), 0.02), coverage))
    assert measured(len({row["period"] for row in result.alerts()}) / (days - HISTORY)) <= 0.05
    assert measured(len(result.incidents) / (days - HISTORY)) <= 0.01


def test_a_huge_sample_does_not_make_a_trivial_change_an_alert():
    result = monitor(exactly([10_000_000, 10_050_000], [90_000_000, 89_950_000]), reference_until=day(0))
    row = result.row("positive_rate", day(1))
    assert row["chi_square_p_value"] == pytest.approx(5e-32, rel=0.2, abs=0)
    assert row["p_value"] is not None
    assert not result.alerts()


def test_a_change_that_is_certain_but_small_is_no_alert():
    counts = exactly([10_000_000] * 28 + [11_000_000], [90_000_000] * 28 + [89_000_000])
    assert monitor(counts).row("positive_rate", day(28))["p_value"] < 1e-20
    assert not monitor(counts).alerts()
    assert len(monitor(counts, min_ratio=1.1).alerts()) == 1


def test_sampling_weights_add_no_certainty():
    random, days, rows = np.random.default_rng(5), 300, 400
    labels = random.random(days * rows) < 0.02
    columns = {
        "label": labels,
        "day": np.repeat([day(index) for index in range(days)], rows),
        "weight": np.where(labels, 1.0, 50.0) * random.choice([1, 3], len(labels)),
    }
    plain = monitor_rows(columns, score=(), weight="weight")
    scaled = monitor_rows(columns | {"weight": 1000 * columns["weight"]}, score=(), weight="weight")
    np.testing.assert_allclose(scaled.column("p_value"), plain.column("p_value"), rtol=1e-6)
    assert plain.column("alert")[HISTORY:].mean() <= 0.01


@pytest.mark.skipif(not CENSUS.is_dir(), reason="the census predictions are not beside the repository")
@pytest.mark.parametrize("segment", [(), ("SEX", "RAC1P")])
def test_the_census_years_raise_no_alert_against_2015(segment):
    census = pq.read_table(CENSUS)
    result = monitor_rows(
        {name: census[name] for name in ("employed", "predicted_probability", "SEX", "RAC1P")}
        | {"year": census["year"].cast("int32")},
        label="employed",
        score=("predicted_probability",),
        period="year",
        segment=segment,
        reference_since="2015",
        reference_until="2015",
    )
    assert result.column("value") == pytest.approx([0.4958, 0.5010, 0.5032, 0.5051], abs=5e-5)
    assert result.column("value", "roc_auc") == pytest.approx(
        [0.903361, 0.902026, 0.905076, 0.905704], abs=1e-5
    )
    for signal in ("positive_rate", "predicted_positive_rate", "score_psi", "rows", "roc_auc"):
        assert np.isnan(result.column("p_value", signal)).tolist() == [True, False, False, False]
    assert not result.alerts()


def test_heavy_negatives_that_are_seldom_flagged_raise_no_alarm():
    """One negative in 200 is kept, so that on many days no false positive is among them."""
    random, days, rows = np.random.default_rng(6), 500, 500
    labels = random.random(days * rows) < 0.5
    columns = {
        "label": labels,
        "score": random.normal(2.0 * labels) - 2.1,
        "day": np.repeat([day(index) for index in range(days)], rows),
        "weight": np.where(labels, 1.0, 200.0),
    }
    assert len(monitor_rows(columns, weight="weight").alerts()) <= 0.01 * days
