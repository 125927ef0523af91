"""The monitor on output folders and on Spark's results. Its statistics are tested in tests/drift."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import binmetrics_spark as bm
from binmetrics_spark import demo
from binmetrics_spark.cli import main
from tests.drift.simulation import day, measured, monitor_rows

DAYS, ROWS_PER_DAY = 24, 6000
INCIDENT, UNLABELLED = day(DAYS - 2), day(DAYS - 1)
SETTINGS = {"period": "day", "segment": ("country", "device"), "grain": ("day", "week")}


@pytest.fixture(scope="module")
def predictions() -> dict:
    """The rate of country=BR triples on the last labelled day."""
    random, rows = np.random.default_rng(61), DAYS * ROWS_PER_DAY
    days = np.repeat([day(index) for index in range(DAYS)], ROWS_PER_DAY)
    country = random.choice(["US", "BR", "DE"], rows)
    labels = random.random(rows) < np.where((country == "BR") & (days == INCIDENT), 0.15, 0.05)
    return {
        "day": days,
        "country": country,
        "device": random.choice(["ios", "web"], rows),
        "label": pa.array(labels, mask=days == UNLABELLED),
        "score": expit(random.normal(1.5 * labels) - 2),
    }


@pytest.fixture(scope="module")
def output(predictions, tmp_path_factory) -> str:
    """An evaluation whose predictions are gone."""
    folder = tmp_path_factory.mktemp("monitor")
    pq.write_to_dataset(pa.table(predictions), folder / "predictions", partition_cols=["day"])
    bm.evaluate(folder / "predictions", output=folder / "results", **SETTINGS)
    shutil.rmtree(folder / "predictions")
    return str(folder / "results")


def assert_same_rows(table: pa.Table, expected: pa.Table, key: str):
    keys = [(name, "ascending") for name in ("model", "segment", "grain", "period", key)]
    found, wanted = table.sort_by(keys).to_pylist(), expected.sort_by(keys)
    assert len(found) == len(wanted)
    for row, reference in zip(found, wanted.to_pylist(), strict=True):
        assert {name: row[name] for name in reference} == {
            name: pytest.approx(value) if isinstance(value, float) else value
            for name, value in reference.items()
        }


def test_stored_counts_give_what_rows_in_memory_give(output, predictions):
    result = bm.monitor(output)
    expected = monitor_rows(predictions, **SETTINGS)
    assert_same_rows(result.to_arrow("drift"), expected.drift, "signal")
    assert_same_rows(result.to_arrow("drift_causes"), expected.causes, "slicing")
    assert expected.row("positive_rate", INCIDENT, segment="country=BR")["alert"]


def test_an_open_incident_exits_with_3_only_if_asked(output, capsys):
    arguments = ["monitor", "--output", output]
    assert main(arguments) == 0
    assert main([*arguments, "--fail-on-alert"]) == 3
    assert main([*arguments, "--reference-until", "2020-01-01"]) == 2
    assert "no period lies between" in capsys.readouterr().err


def test_an_open_incident_fails_the_run_whatever_the_labels_delay_until_it_is_accepted(
    output, tmp_path, capsys
):
    arguments = ["monitor", "--output", str(shutil.copytree(output, tmp_path / "out")), "--fail-on-alert"]
    # Twice, because a first run adds up the scores in another order than those that reuse its sums.
    assert [main(arguments), main(arguments)] == [3, 3]
    (incident,) = bm.load(tmp_path / "out").to_arrow("incidents").to_pylist()
    assert (incident["segment"], incident["first_period"]) == ("country=BR", INCIDENT)
    assert bm.load(tmp_path / "out").failures == [incident["message"]]
    assert f"alert: {incident['message']} ({incident['incident_id']})" in capsys.readouterr().out

    assert main([*arguments, "--accept", "inc-0"]) == 2
    assert f"no such incident. The open ones are: {incident['incident_id']}" in capsys.readouterr().err
    assert main([*arguments, "--accept", incident["incident_id"].upper()]) == 0
    assert main(arguments) == 0

    assert main([*arguments, "--accept", incident["incident_id"], "--reopen", incident["incident_id"]]) == 2
    for more in (["--reopen", incident["incident_id"]], []):
        assert main([*arguments, *more]) == 3
        assert bm.load(tmp_path / "out").to_arrow("incidents").to_pylist() == [incident]


def test_a_reference_given_in_weeks(output):
    sunday = day(13)
    by_week, by_day = (
        bm.monitor(bm.load(output), reference_until=end).to_arrow("drift")
        for end in (f"{date.fromisoformat(sunday):%G-W%V}", sunday)
    )
    assert_same_rows(by_week, by_day, "signal")


def test_a_result_in_memory_with_scores_alone(spark):
    scores = np.random.default_rng(62).random((2, 500)) * [[1], [0.5]]
    rows = [
        (year, float(score)) for year, of_year in zip((2015, 2016), scores, strict=True) for score in of_year
    ]
    evaluation = bm.evaluate(spark.createDataFrame(rows, "year int, score double"), label="", period="year")
    result = bm.monitor(evaluation, reference_until=2015, fail_on_alert=True)
    alerts = result.drift.where("alert").collect()
    assert {(row.signal, row.period) for row in alerts} == {
        ("score_psi", "2016"),
        ("predicted_positive_rate", "2016"),
    }
    assert result.failures == [row.message for row in result.incidents.collect()]
    assert result.incidents.select("signal", "first_period", "open", "alerts").collect() == [
        ("score_psi", "2016", True, 2)
    ]


def test_the_demo_finds_its_incidents_and_nothing_else(demo_output):
    alerts = bm.load(demo_output).to_pandas("drift").query("alert")
    closed, incident = bm.load(demo_output).to_pandas("incidents").sort_values("open").itertuples()
    assert (closed.segment, closed.feature, closed.cause) == ("country=GB", "device_risk", "data")
    assert (closed.first_period, closed.last_period, closed.open) == ("2026-02-24", "2026-02-25", False)
    is_of_feature = alerts.period.between(closed.first_period, closed.last_period)
    assert closed.alerts == is_of_feature.sum()
    alerts = list(alerts[~is_of_feature].itertuples())
    of_rate = {row.period for row in alerts if (row.signal, row.segment) == ("positive_rate", "country=BR")}
    assert len(of_rate) == 2
    assert min(row.period for row in alerts) == min(of_rate)
    assert {row.segment for row in alerts if row.segment.startswith("country")} == {"country=BR"}
    assert (incident.segment, incident.signal, incident.open) == ("country=BR", "positive_rate", True)
    assert (incident.first_period, incident.alerts) == (min(of_rate), len(alerts))


def test_the_demos_estimated_precision_follows_its_incident(demo_output):
    folder, days = Path(demo_output).parent, ("2026-03-07", "2026-03-08")
    drift = bm.load(demo_output).to_pandas("drift").query("segment == 'all' and model == 'champion'")
    estimates = drift.query("signal == 'estimated_precision'").set_index("period").value
    rows = pq.read_table(folder / "predictions", filters=[("day", "in", days), ("champion", ">=", 0.2)])
    frauds = pa.concat_tables(
        demo._payments(date.fromisoformat(day), 2 - at)[1] for at, day in enumerate(days)
    )
    true = np.isin(rows["payment_id"], frauds["payment_id"]).mean()
    assert measured(estimates[[*days]].mean()) == pytest.approx(measured(true), abs=0.04)
