"""A period is final once its labels have had their time, and enough have come. Everything goes by that."""

import numpy as np
import pandas as pd
import pytest

import binmetrics_spark as bm
from binmetrics_spark.report.findings import findings_of
from binmetrics_spark.report.view import View
from tests.labels.chargebacks import JOINS, day
from tests.support.files import run_of

DAYS, ROWS = 60, 500
SETTINGS = {"id": "id", "label_time": "reported", "label_window": "14d", "period": "day", "engine": "local"}
LATEST = "positive_rate > 0.08 in latest final period"


@pytest.fixture(scope="module")
def payments():
    """12% are positive. Negatives are labelled at once, and positives after up to 14 days."""
    random, days = np.random.default_rng(131), np.repeat(np.arange(DAYS), ROWS)
    label = (random.random(len(days)) < 0.12).astype(int)
    rows = pd.DataFrame({"id": np.arange(len(days)), "day": [*map(day, days)], "label": label})
    reported = days + label * random.integers(0, 15, len(days))
    return rows.assign(score=random.normal(label), reported=[*map(day, reported)])


def evaluated(payments, through, **settings):
    labels = payments.loc[payments.reported <= day(through), ["id", "label", "reported"]]
    labels = labels.query("label == 1") if settings.get("positives_only") else labels
    return bm.evaluate(payments[["id", "day", "score"]], labels=labels, **SETTINGS | settings)


def final_days(result, table):
    rows = result.to_pandas(table).query("grain == 'day'")
    rows = rows.query("signal == 'positive_rate'") if table == "drift" else rows
    return sorted({*rows.period[~rows.provisional]})


def assert_final_through(result, last):
    assert run_of(result)["final_through"] == day(last)
    assert final_days(result, "class_balance") == [*map(day, range(last + 1))]
    assert final_days(bm.monitor(result), "drift") == [*map(day, range(last + 1))]
    (check,) = result.to_pandas("checks").query("grain == 'day'").itertuples()
    assert (check.period, check.passed) == (day(last), True)
    assert any(f"final through {day(last)}." in found.text for found in findings_of(View(result._tables)))


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"grain": ("day", "week")}])
def test_a_day_with_most_of_its_labels_is_not_final_within_its_window(payments, options):
    result = evaluated(payments, DAYS - 1, check=LATEST, **options)
    assert_final_through(result, DAYS - 16)
    balance = result.to_pandas("class_balance").set_index("period")
    assert balance.label_coverage[day(DAYS - 7)] > 0.9
    assert balance.provisional["all"]
    if "grain" in options:
        assert balance.query("grain == 'week'").sort_index().provisional.tolist() == [False] * 6 + [True] * 3


@pytest.mark.parametrize("positives_only", [True, False])
def test_without_a_window_days_wait_for_as_long_as_positives_take(payments, positives_only):
    result = evaluated(payments, DAYS - 1, label_window=None, positives_only=positives_only, check=LATEST)
    assert_final_through(result, DAYS - 1 - 14)


@JOINS
@pytest.mark.parametrize("positives_only", [True, False])
def test_as_of_makes_no_day_final_whose_labels_have_stalled(payments, positives_only, join):
    result = evaluated(payments, 35, as_of=day(90), positives_only=positives_only, check=LATEST, **join)
    assert_final_through(result, 35 - 14)
    assert run_of(result)["warnings"][0].startswith("the labels seem to have stalled, so 38 periods")


def test_as_of_makes_the_last_days_final_once_their_labels_are_in(payments):
    result = evaluated(payments, 90, as_of=day(90), positives_only=True, check=LATEST)
    assert_final_through(result, DAYS - 1)
    assert not run_of(result)["warnings"]


def test_stored_days_follow_a_feed_that_stalls_and_resumes(payments, tmp_path):
    payments[["id", "day", "score"]].to_parquet(tmp_path / "in", partition_cols=["day"])
    settings = SETTINGS | {"positives_only": True, "check": LATEST, "output": tmp_path / "out"}
    for through, as_of, last in ((35, 35, 20), (35, 60, 21), (60, 60, 45)):
        labels = payments[payments.reported <= day(through)].query("label == 1")[["id", "reported"]]
        assert_final_through(bm.evaluate(tmp_path / "in", labels=labels, as_of=day(as_of), **settings), last)


@JOINS
def test_early_recall_is_among_the_positives_that_have_come(payments, tmp_path, join):
    """The second night reads the new labels into days that are stored."""
    payments[["id", "day", "score"]].to_parquet(tmp_path / "in", partition_cols=["day"])
    settings = SETTINGS | join | {"positives_only": True, "threshold": (0.5, 2), "output": tmp_path / "out"}
    for through in (DAYS - 3, DAYS - 1):
        known = payments[payments.reported <= day(through)].query("label == 1")
        bm.evaluate(tmp_path / "in", labels=known[["id", "reported"]], as_of=day(through), **settings)
    for threshold in (0.5, 2):
        drift = bm.monitor(tmp_path / "out", production_threshold=threshold).to_pandas("drift")
        early = drift.query("signal == 'early_recall'").set_index("period").value.dropna()
        recall = (known.score >= threshold).groupby(known.day).mean()
        assert early.to_dict() == pytest.approx(recall[day(DAYS - 15) :].to_dict())
