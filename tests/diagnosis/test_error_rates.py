"""How often a planted fault comes first, and how often anything is reported where there is none."""

import re

import numpy as np
import pytest

import binmetrics_spark as bm
from binmetrics_spark.report.evidence import evidence_by_model
from binmetrics_spark.report.view import View
from tests.diagnosis.planted import FAULTS, FEATURES, advertisers, calibrated, one_percent, planted, spots_of

pytestmark = pytest.mark.simulation


def test_a_fault_in_one_percent_of_2m_rows_ranks_first():
    first = once = 0
    for seed in range(60):
        log, fault = calibrated(2_000_000, seed), FAULTS[seed % 3]
        features, rows = one_percent(log, seed)
        spots = spots_of(planted(log, rows(), fault).table, feature=FEATURES)
        named = {*re.findall(r"\w+", spots[0]["condition"])} & {*FEATURES} if spots else None
        first += named == features and spots[0]["kind"] == fault and 12_000 < spots[0]["rows"] < 30_000
        once += len(spots) == 1
    print(f"first in {first} of 60, and alone in {once}")
    assert min(first, once) >= 57


@pytest.mark.parametrize(
    ("rows", "seeds", "level", "weights"),
    [
        (2_000_000, 60, -4, None),
        (5_000, 200, -1, None),
        (50_000, 100, -7, None),
        (200_000, 100, -4, "negatives 1:20"),
        (50_000, 100, -2, "log-normal"),
        (50_000, 100, -2, "equal rows"),
    ],
)
def test_without_a_fault_little_is_reported(rows, seeds, level, weights):
    reported = 0
    for seed in range(seeds):
        log, random = calibrated(rows, 1000 + seed, level), np.random.default_rng(seed)
        table, settings = log.table, {"feature": FEATURES if rows > 1e6 else FEATURES[:7]}
        if weights == "negatives 1:20":
            table = table.filter((log.columns["label"] == 1) | (random.random(rows) < 0.05))
            settings["negatives_kept"] = 0.05
        elif weights == "log-normal":
            table, settings["weight"] = table.append_column("w", [random.lognormal(0, 1.5, rows)]), "w"
        elif weights == "equal rows":
            score = random.beta(2, 10, (12, 4))[log.columns["country"], log.columns["device"]]
            table = log._replace(
                columns=log.columns | {"score": score, "label": random.random(rows) < score}
            ).table
            settings["feature"] = ["country", "device"]
        reported += bool(spots_of(table, **settings))
    print(f"{reported} of {seeds} report anything")
    assert reported <= 0.05 * seeds


def test_three_advertisers_come_first_in_the_search_and_among_the_segments():
    searched = ranked = by_ratio = 0
    for seed in range(20):
        table, faulty = advertisers(2_000_000, seed)
        spots = spots_of(table, feature=["advertiser", "hour"])
        searched += {spot["condition"] for spot in spots[:3]} == {f"advertiser = '{name}'" for name in faulty}
        result = bm.evaluate(table, segment="advertiser", engine="local", curve_points=10)
        segments = {f"advertiser={name}" for name in faulty}
        ranked += {*list(evidence_by_model(View(result._tables))["score"])[:3]} == segments
        ratios = result.to_pandas("metrics").query("metric == 'calibration_ratio'")
        by_ratio += bool({*ratios.nlargest(50, "value").segment} & segments)
    print(f"first three in {searched} and {ranked} of 20; by raw ratio, one is in the first 50 in {by_ratio}")
    assert min(searched, ranked) >= 19
