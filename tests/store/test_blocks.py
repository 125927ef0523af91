"""A monitor that reuses the rows of old blocks writes the tables of one that tests every period."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import binmetrics_spark as bm
from binmetrics_spark.drift import timeline
from binmetrics_spark.pipeline import blocks
from binmetrics_spark.store import cache
from binmetrics_spark.store.layout import CACHE
from tests.support.files import assert_same_tables, run_of, write

DAYS, COUNTRIES = 130, ("BR", "DE", "US")
FIRST = np.datetime64("2026-01-01")
SETTINGS = {"segment": "country", "bins": 64, "tolerance": 1, "threshold": 0.3, "keep_runs": 1}
APART = {"id": "id", "label_time": "reported", "label_window": "6d", "positives_only": True}
KINDS = {
    "plain": ({"grain": ["day", "week"]}, {}),
    "weighted": ({"weight": "weight", "grain": ["day", "2d"]}, {"fail_on_alert": True}),
    "versions": ({"model_column": "version"}, {}),
    "reference": ({}, {"reference_until": "2026-01-20"}),
    "features": ({"feature": ["weight", "version"], "grain": ["day", "week"]}, {}),
    "late labels": (APART, {}),
}


class Log:
    """Days of payments. In each of a few spans, something is wrong in one country."""

    FAULTS = ("rate", "scores", "silence", "no labels", "rate", "scores")

    def __init__(self, warehouse, seed, faults=FAULTS, rows=900):
        self.warehouse, self.random, self.rows, self.days = warehouse, np.random.default_rng(seed), rows, 0
        starts, lengths = (
            self.random.integers(20, DAYS, len(faults)),
            self.random.geometric(0.08, len(faults)),
        )
        self.faults = [
            *zip(faults, self.random.choice(COUNTRIES, len(faults)), starts, starts + lengths, strict=True)
        ]
        self.labels = warehouse.input.with_name("labels")

    def add(self, days):
        for day in range(self.days, self.days + days):
            self.write(day)
        self.days += days

    def write(self, day):
        random, rows = self.random, self.rows
        country = random.choice(COUNTRIES, rows, p=[0.5, 0.45, 0.05])
        has = {kind: np.zeros(rows, bool) for kind in self.FAULTS}
        for kind, where, start, stop in self.faults:
            has[kind] |= (country == where) & (start <= day < stop)
        odds = random.normal(-1.5, 1.2, rows)
        label = random.random(rows) < expit(odds + 1.5 * has["rate"])
        columns = {
            "id": day * rows + np.arange(rows),
            "country": country,
            "version": np.where(random.random(rows) < (day - 60) / 20, "a", "b"),
            "score": expit(odds + 1.5 * has["scores"]),
            "label": pa.array(label.astype(np.int8), mask=has["no labels"]),
            "weight": random.uniform(0.5, 3, rows),
        }
        write(self.warehouse.day(day) / "part-0.parquet", pa.table(columns).filter(~has["silence"]))
        reported = {"id": columns["id"], "reported": FIRST + day + random.integers(6, size=rows)}
        is_told = label & ~has["no labels"] & ~has["silence"]
        write(self.labels / f"{day}.parquet", pa.table(reported).filter(is_told))

    def evaluate(self, **settings):
        if "id" in settings:
            settings |= {"labels": self.labels, "as_of": str(FIRST + self.days - 1)}
        self.warehouse.run(**SETTINGS | settings)


@pytest.fixture
def passes(monkeypatch):
    """For each time that a monitor tests, the days that it leaves out."""
    found, confirm = [], blocks.Blocks.confirm

    def noting(self, trace):
        found.append(self.context.timelines["day"].reused)
        return confirm(self, trace)

    monkeypatch.setattr(blocks.Blocks, "confirm", noting)
    return found


def incidents_of(result):
    """All their values in one list, with those of their episodes."""
    rows = result.to_arrow("incidents").drop_columns("segment_values").sort_by("incident_id").to_pylist()
    parts = (part for row in rows for part in (*json.loads(row.pop("episodes")), row))
    return [value for part in parts for value in part.values()]


def checked_night(output, passes, **settings):
    """Returns the result, and its passes."""
    twin = shutil.copytree(output, output.with_name("twin"))
    shutil.rmtree(twin / CACHE)
    expected = bm.monitor(twin, **settings | {"engine": "local"})
    passes.clear()
    result = bm.monitor(output, keep_runs=1, **settings)
    assert_same_tables(result, expected, ["drift", "drift_causes", "feature_drift", "incident_features"])
    assert incidents_of(result) == [
        pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
        for value in incidents_of(expected)
    ]
    assert run_of(result, "monitor")["failures"] == run_of(expected, "monitor")["failures"]
    shutil.rmtree(twin)
    return result, [*passes]


@pytest.mark.simulation
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_any_night_equals_a_test_of_every_period(warehouse, passes, monkeypatch, kind, seed):
    monkeypatch.setattr(timeline, "_BLOCK_PERIODS", 5)  # so that much happens at their ends
    log, (of_evaluate, of_monitor) = Log(warehouse, seed), KINDS[kind]
    settings, left_out = of_monitor | {"baseline_periods": 10}, []
    log.add(50 if seed else 85)
    log.evaluate(**of_evaluate)
    result = bm.monitor(warehouse.output, **settings)
    while log.days < DAYS:
        log.add(int(log.random.integers(1, 7 if seed else 14)))
        if log.random.random() < 0.15:
            log.write(int(log.random.integers(log.days)))
        log.evaluate(**of_evaluate)
        still_open = result.to_pandas("incidents").query("open")["incident_id"]
        accept = [*still_open[:1]] if log.random.random() < 0.2 else []
        result, of_night = checked_night(warehouse.output, passes, accept=accept, **settings)
        left_out.append(of_night[-1])
    assert max(left_out) > 60
    assert len(result.to_arrow("incidents"))


def test_later_labels_reopen_the_block_whose_labels_were_waited_for(engine, warehouse, passes):
    log = Log(warehouse, seed=1, faults=())
    log.faults = [("no labels", "DE", 50, 58)]
    log.add(57)
    log.evaluate()
    bm.monitor(warehouse.output)
    for expected in ([56], [56, 28]):
        log.add(1)
        log.evaluate()
        result, of_night = checked_night(warehouse.output, passes, engine=engine)
        assert of_night == expected
    (incident,) = result.to_arrow("incidents").to_pylist()
    assert (incident["signal"], incident["first_period"]) == ("label_coverage", str(FIRST + 50))


def test_an_old_estimate_that_was_withdrawn_does_not_keep_later_blocks_open(warehouse, passes):
    log = Log(warehouse, seed=2, faults=())
    log.faults = [("scores", "DE", 16, 27), ("no labels", "DE", 20, 23)]
    for new in (58, 1):
        log.add(new)
        log.evaluate()
        bm.monitor(warehouse.output)
    result, of_night = checked_night(warehouse.output, passes)
    assert "contradicted" in result.to_arrow("drift")["reason"].to_pylist()
    assert of_night == [56]


def test_a_segment_that_left_during_a_shift_and_returns_gets_its_old_histograms(
    warehouse, passes, monkeypatch
):
    monkeypatch.setattr(timeline, "_BLOCK_PERIODS", 5)
    log = Log(warehouse, seed=3, faults=())
    log.faults = [("scores", "DE", 20, 99), ("silence", "DE", 24, 78)]
    for new in (59, 1, 16, 1, 1):
        log.add(new)
        log.evaluate()
        bm.monitor(warehouse.output)
    log.add(1)
    log.evaluate()
    result, of_night = checked_night(warehouse.output, passes)
    assert of_night == [75, 75]
    shift = result.to_pandas("drift").query("signal == 'score_psi' and segment == 'country=DE'")
    assert shift.sort_values("period")["alert"].iloc[-1]


def test_a_night_after_a_long_history_loads_only_the_latest_histograms(warehouse, monkeypatch):
    log, files, load = Log(warehouse, seed=2, faults=(), rows=300), [], cache.load_state_file

    def watched(*place):
        counts = load(*place)
        sizes = zip(counts.keys, counts.labelled.sizes, strict=True)
        files.append({cell.period for cell, size in sizes if size})
        return counts

    monkeypatch.setattr(cache, "load_state_file", watched)
    for new in (141, 1, 1):
        log.add(new)
        log.evaluate()
        files.clear()
        bm.monitor(warehouse.output)
    assert [*map(len, files)].count(0) == 3  # one file for each old block
    assert min(set().union(*files)) == str(FIRST + 84)
