"""The buckets in stored counts, and what the monitor and the diagnosis make of units."""

import shutil
from itertools import product

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

import binmetrics_spark as bm
from binmetrics_spark.tables.metric_rows import UNITS_PREDATED
from binmetrics_spark.tables.schemas import EVALUATION, MONITORING
from tests.support.files import assert_same_tables, row_of, rows_of, run_of, write
from tests.units.repeated import calibrated_users, days_of_users

NIGHTLY = {"period": "day", "segment": "shop", "threshold": 0.3, "unit": "user"}
DAYS = days_of_users(0, 17, 150, 2, returning=0.5)


def add_days(folder, numbers, name="a", rows=DAYS):
    for day in (np.datetime64("2026-01-05") + number for number in numbers):
        own = rows.filter(pc.field("day") == day.item()).drop_columns("day")
        write(folder / f"day={day}" / f"{name}.parquet", own)


def width(result, metric="roc_auc", **wanted):
    row = row_of(result, "metrics", metric=metric, **wanted)
    return row["ci_upper"] - row["ci_lower"]


def test_a_night_reads_only_new_files_and_equals_a_run_from_scratch(tmp_path, engine):
    def night(output):
        evaluated = bm.evaluate(tmp_path / "in", output=tmp_path / output, engine=engine, **NIGHTLY)
        return run_of(evaluated)["files_read"], run_of(evaluated)["files_rescanned"]

    add_days(tmp_path / "in", range(16))
    assert night("out") == (16, 0)
    bm.monitor(tmp_path / "out", engine=engine)
    add_days(tmp_path / "in", [16])
    add_days(tmp_path / "in", [15], "late", days_of_users(1, 17, 20, 2))
    assert night("out") == (2, 0)
    bm.evaluate(tmp_path / "in", output=tmp_path / "scratch", engine="local", **NIGHTLY)
    found, expected = (
        bm.monitor(tmp_path / "out", engine=engine),
        bm.monitor(tmp_path / "scratch", engine="local"),
    )
    assert_same_tables(found, expected, [*EVALUATION, *MONITORING])


def test_another_unit_is_counted_afresh_and_none_reuses_the_counts(tmp_path):
    add_days(tmp_path / "in", range(2))
    for unit, files in (("", 2), ("user", 2), ("score", 2), ("", 0), ("score", 0)):
        result = bm.evaluate(tmp_path / "in", output=tmp_path / "out", **NIGHTLY | {"unit": unit})
        assert run_of(result)["files_read"] == files
        assert_same_tables(result, bm.evaluate(tmp_path / "in", **NIGHTLY | {"unit": unit}))


@pytest.mark.parametrize("before", ["", "score"])
def test_history_that_lacks_the_unit_has_no_interval(tmp_path, before):
    add_days(tmp_path / "in", range(16))
    bm.evaluate(tmp_path / "in", output=tmp_path / "out", **NIGHTLY | {"unit": before})
    expected = bm.evaluate(tmp_path / "in", **NIGHTLY)
    shutil.rmtree(tmp_path / "in/day=2026-01-05")
    for _ in range(2):  # the second time from the cache
        result = bm.evaluate(tmp_path / "in", output=tmp_path / "out", **NIGHTLY)
        for period in ("all", "2026-01-05"):
            rows = rows_of(result, "metrics", period=period)
            assert {(row["ci_lower"], row["note"]) for row in rows} == {(None, UNITS_PREDATED)}
        assert width(result, period="2026-01-06") == pytest.approx(width(expected, period="2026-01-06"))
    assert len(bm.monitor(tmp_path / "out").to_arrow("drift"))


def test_history_keeps_its_buckets_through_a_new_threshold(tmp_path):
    add_days(tmp_path / "in", range(4))
    bm.evaluate(tmp_path / "in", output=tmp_path / "out", **NIGHTLY)
    changed = NIGHTLY | {"threshold": [0.2, 0.3]}
    expected = bm.evaluate(tmp_path / "in", **changed)
    for day in (5, 6, 7):
        shutil.rmtree(tmp_path / f"in/day=2026-01-0{day}")
    result = bm.evaluate(tmp_path / "in", output=tmp_path / "out", **changed)
    assert width(result) == pytest.approx(width(expected))
    found, wanted = (pd.DataFrame(rows_of(each, "metrics", metric="recall")) for each in (result, expected))
    assert found.ci_lower.tolist() == pytest.approx(wanted.ci_lower.tolist(), rel=0.01)


def test_labels_that_are_kept_apart_give_the_intervals_of_joined_ones():
    rows = DAYS.to_pandas().assign(id=np.arange(len(DAYS)))
    labels = rows[rows.label].assign(known=lambda own: pd.to_datetime(own.day) + pd.Timedelta("1D"))
    joining = {"id": "id", "positives_only": True, "label_time": "known", "label_window": "3d"}
    result = bm.monitor(
        bm.evaluate(rows.drop(columns="label"), labels=labels[["id", "known"]], **joining, **NIGHTLY)
    )
    expected = bm.evaluate(rows, **NIGHTLY)
    assert width(result, period="2026-01-10") == pytest.approx(width(expected, period="2026-01-10"))
    assert result.to_pandas("drift").query("signal == 'projected_positive_rate'").value.notna().any()


def monitored(rows, unit):
    return bm.monitor(bm.evaluate(rows, engine="local", **NIGHTLY | {"unit": unit}))


def test_one_heavy_user_opens_no_incident():
    rows = days_of_users(2, 15, 1500, 1, returning=1).to_pandas()
    bot = rows[rows.day == rows.day.max()].head(3000).assign(user=-1, label=True, score=0.01)
    signals = {
        unit: set(monitored(pd.concat([rows, bot]), unit).to_pandas("drift").query("alert").signal)
        for unit in ("", "user")
    }
    assert {"positive_rate", "recall", "roc_auc", "calibration_ratio", "score_psi"} <= signals[""]
    assert signals["user"] <= {"rows"}


def test_users_who_return_hide_no_change_and_the_intervals_are_the_evaluations():
    result = monitored(days_of_users(3, 15, 500, 1, returning=1, odds=1.5), "user")
    found = row_of(result, "drift", signal="positive_rate", period="2026-01-19")
    assert found["alert"]
    assert found["ci_upper"] - found["ci_lower"] == pytest.approx(
        width(result, "positive_rate", period="2026-01-19")
    )


@pytest.mark.simulation
@pytest.mark.parametrize(("users", "returning"), [(200, 0.9), (300, 0), (2000, 0)])
def test_units_spare_the_monitor_false_alerts_and_cost_it_few_true_ones(users, returning):
    false, found = {}, {}
    for unit in ("", "user"):
        logs = (days_of_users(seed, 30, users, 5, returning, odds=1.6) for seed in range(20))
        drift = pd.concat(monitored(rows, unit).to_pandas("drift") for rows in logs)
        is_last = drift.period == drift.period.max()
        false[unit] = drift.alert[~is_last].sum()
        found[unit] = drift.alert[is_last & (drift.signal == "positive_rate")].mean()
    print(f"false alerts: {false}, share of the changes found: {found}")
    assert false["user"] <= false[""] / 3
    assert found["user"] >= found[""] - 0.15


def spots(seed, users, unit, odds=1.0):
    rows = calibrated_users(seed, users, odds)
    found = bm.diagnose(rows, engine="local", feature=["country", "age", "hour"], unit=unit)
    return found.to_pandas("weak_spots").condition.tolist()


def test_a_few_heavy_users_make_no_weak_spot_and_a_real_one_is_found():
    assert spots(0, 20_000, "")
    assert spots(0, 20_000, "user") == []
    assert spots(0, 20_000, "user", odds=2.2) == ["country = 3"]


def test_a_diagnosis_of_too_few_units_is_refused_and_not_called_ok():
    rows = calibrated_users(0, 1000, odds=2).to_pandas().assign(user=lambda rows: rows.user % 2)
    with pytest.raises(bm.InputError, match='column "user" has too few values'):
        bm.diagnose(rows, engine="local", feature="country", unit="user")


@pytest.mark.simulation
@pytest.mark.parametrize("users", [300, 3000, 20_000])
def test_right_scores_of_repeated_users_seldom_get_a_weak_spot(users):
    found = {"": [], "user": []}
    for unit, seed in product(found, range(200)):
        try:
            found[unit].append(bool(spots(seed, users, unit)))
        except bm.InputError as refusal:
            if "too few values" not in str(refusal):
                raise
    print({unit: f"a false weak spot in {sum(own)} of {len(own)} searched" for unit, own in found.items()})
    assert len(found["user"]) >= 150
    assert np.mean(found["user"]) <= 0.05
