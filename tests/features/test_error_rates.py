"""How often the right feature is named, and a wrong one. `pytest -rP` prints the manual's figures."""

import numpy as np
import pyarrow as pa
import pytest

from tests.drift.simulation import day, measured
from tests.features.broken import FAULTS, IGNORED, Fault, harmless, incidents, log, monitored, planted

pytestmark = pytest.mark.simulation
SEEDS = range(1000, 1100)


@pytest.mark.parametrize("kind", FAULTS)
def test_the_planted_feature_is_named_first(kind):
    """Beside harmless drift in another. A trial that opens no incident counts as a miss."""

    def is_named(seed):
        fault, other = planted(kind, seed), harmless(seed)
        found = incidents(
            log(seed, fault, *[other] * (other.feature != fault.feature), labels=kind == "outcome")
        )
        return bool(found) and found[0]["feature"] == fault.feature

    assert measured(sum(map(is_named, SEEDS))) >= 95


@pytest.mark.parametrize("kind", ["model", "rate", "missed"])
def test_harmless_drift_is_seldom_named_in_other_incidents(kind):
    found = [incidents(log(seed, Fault(kind), harmless(seed), rows=5000)) for seed in SEEDS]
    assert all(found)
    assert measured(sum(any(incident["feature"] for incident in own) for own in found)) <= 5


def test_only_a_correlated_feature_that_changes_with_the_model_is_mistaken_for_its_cause():
    """The worst case: the counts of one feature at a time cannot tell the two apart."""
    named = [
        incidents(log(seed, Fault("model"), harmless(seed, 3), rows=5000))[0]["feature"] for seed in SEEDS
    ]
    measured(sum(name in IGNORED for name in named))
    assert {*named} <= {None, "x3", "x13"}


def test_harmless_drift_opens_no_incident():
    """The same logs without their features open the same ones."""
    opened, listed = 0, 0
    for seed in SEEDS:
        table = log(seed, drift := harmless(seed), rows=3000, days=24)
        result = monitored(table)
        ids = result.to_arrow("incidents")["incident_id"].to_pylist()
        assert ids == [incident["incident_id"] for incident in incidents(table, feature=[])]
        opened += bool(ids)
        listed += drift.feature in set(result.to_pandas("feature_drift").query("alert").feature)
    measured(opened)
    assert measured(listed) >= 95


@pytest.mark.parametrize("rows", [300, 6000])
def test_stable_nights(rows):
    alerts, opened, nights = 0, 0, 0
    for seed in range(10):
        result = monitored(log(seed, rows=rows, days=107))
        by_night = result.to_pandas("feature_drift").dropna(subset="p_value").groupby("period").alert.any()
        alerts, nights, opened = (
            alerts + by_night.sum(),
            nights + len(by_night),
            opened + len(result.to_arrow("incidents")),
        )
    assert nights == 1000
    assert measured(alerts / nights) <= 0.01
    assert measured(opened / nights) <= 0.01


@pytest.mark.parametrize("rows", [100, 400, 5000])
def test_stable_nights_of_texts_with_many_values(rows):
    random, days = np.random.default_rng(rows), np.repeat(np.arange(507), rows)
    size = len(days)
    texts = {"even": random.integers(25, size=size), "many": random.integers(2000, size=size)}
    texts |= {"skewed": np.minimum(random.zipf(1.5, size), 5000), "rare": random.random(size) < 0.005}
    columns = {name: codes.astype(str) for name, codes in texts.items()} | {"codes": texts["even"]}
    table = pa.table(
        columns | {"score": random.random(size), "day": pa.array([*map(day, range(507))]).take(days)}
    )
    found = monitored(table, feature=[*columns], segment=[]).to_pandas("feature_drift")
    assert measured(found.dropna(subset="p_value").groupby("period").alert.any().mean()) <= 0.01
