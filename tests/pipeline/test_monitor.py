"""The monitor through the real job. Its statistics are tested without Spark, in tests/drift."""

import logging
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from tests.drift.simulation import day, monitor_rows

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
def output(spark, predictions, tmp_path_factory) -> str:
    """An evaluation whose predictions are gone."""
    folder = tmp_path_factory.mktemp("monitor")
    pq.write_to_dataset(pa.table(predictions), folder / "predictions", partition_cols=["day"])
    bm.evaluate(folder / "predictions", output=folder / "results", **SETTINGS)
    shutil.rmtree(folder / "predictions")
    return str(folder / "results")


def assert_same_rows(frame, expected: pa.Table, key: str):
    keys = ["model", "segment", "grain", "period", key]
    found = frame.drop("segment_values").orderBy(keys).collect()
    wanted = expected.drop_columns("segment_values").sort_by([(name, "ascending") for name in keys])
    assert len(found) == len(wanted)
    for row, reference in zip(found, wanted.to_pylist(), strict=True):
        assert {name: row[name] for name in reference} == {
            name: pytest.approx(value) if isinstance(value, float) else value
            for name, value in reference.items()
        }


def test_the_job_gives_what_one_process_gives_and_warns_of_a_blind_gate(output, predictions, caplog):
    with caplog.at_level(logging.WARNING, "binmetrics_spark"):
        result = bm.monitor(output, fail_on_alert=True)
    expected = monitor_rows(predictions, **SETTINGS)
    assert_same_rows(result.drift, expected.drift, "signal")
    assert_same_rows(result.drift_causes, expected.causes, "slicing")
    assert expected.row("positive_rate", INCIDENT, segment="country=BR")["alert"]
    assert result.failures == []
    assert 'the grain "day" are not fully labelled' in caplog.text


def test_an_alert_in_the_latest_periods_exits_with_3_only_if_asked(output, capsys):
    arguments = ["monitor", "--output", output, "--alert-periods", "2"]
    assert main(arguments) == 0
    assert main([*arguments, "--fail-on-alert"]) == 3
    assert any(failure.startswith("country=BR: positive rate") for failure in bm.load(output).failures)
    assert main([*arguments, "--reference-until", "2020-01-01"]) == 2
    assert "no period lies between" in capsys.readouterr().err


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
    assert sorted(result.failures) == sorted(row.message for row in alerts)


def test_the_demo_finds_its_incident_and_nothing_before_it(demo_output):
    alerts = bm.load(demo_output).drift.where("alert").collect()
    of_rate = {row.period for row in alerts if (row.signal, row.segment) == ("positive_rate", "country=BR")}
    assert len(of_rate) == 2
    assert min(row.period for row in alerts) == min(of_rate)
    assert {row.segment for row in alerts if row.segment.startswith("country")} == {"country=BR"}
