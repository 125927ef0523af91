"""A table of positives that begins after the predictions do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score

import binmetrics_spark as bm
from tests.labels.chargebacks import JOINS, SETTINGS, arrow, day
from tests.support.files import assert_same_tables, predictions, row_of, rows_of, run_of, write

DAYS, ROWS = 40, 150
PAID = predictions(DAYS * ROWS).to_pandas().reset_index(names="id")
PAID["day"] = np.repeat(list(map(day, range(DAYS))), ROWS)
WINDOW = SETTINGS | {"label_window": "7d", "as_of": day(DAYS + 8)}


def chargebacks(least_delay=0):
    fraud = PAID[PAID.label == 1]
    hours = np.random.default_rng(0).integers(24 * least_delay, 24 * 8, len(fraud))
    return pd.DataFrame({"id": fraud.id, "reported": pd.to_datetime(fraud.day) + pd.to_timedelta(hours, "h")})


def assert_judged_from(first, result):
    """Each earlier day is unlabelled, and the others are right."""
    judged = PAID[PAID.day >= day(first)]
    balances = [row for row in rows_of(result, "class_balance", period=...) if row["period"] != "all"]
    assert {row["period"] for row in balances if not row["unlabelled"]} == {*judged.day}
    assert all(
        row["provisional"] and row["unlabelled"] == ROWS for row in balances if row["period"] < day(first)
    )
    assert result.value("precision") == pytest.approx(precision_score(judged.label, judged.score >= 0.5))
    assert row_of(result, "class_balance")["positives"] == judged.label.sum()
    assert ("`labels` begins too late" in str(run_of(result)["warnings"])) == bool(first)


@JOINS
@pytest.mark.parametrize(
    ("least_delay", "kept_from", "first"),
    [
        (0, day(0), 0),
        (3, day(0), 0),
        (0, day(10), 10),
        (0, f"{day(10)}T18", 11),
        (3, day(10), 7),
        (0, day(2), 2),
    ],
)
def test_days_whose_labels_may_be_gone_are_left_unlabelled(least_delay, kept_from, first, join):
    labels = chargebacks(least_delay)
    result = bm.evaluate(PAID, labels=labels[labels.reported >= kept_from], **WINDOW, **join)
    assert_judged_from(first, result)


def test_a_team_that_began_to_collect_labels_later_gets_its_other_days():
    assert_judged_from(10, bm.evaluate(PAID, labels=chargebacks().query(f"id >= {10 * ROWS}"), **WINDOW))


def test_without_times_the_first_days_that_have_no_label_are_left_unlabelled():
    settings = SETTINGS | {"label_time": None}
    assert_judged_from(10, bm.evaluate(PAID, labels=chargebacks().query(f"id >= {10 * ROWS}"), **settings))


def test_so_are_the_days_after_them_that_are_clearly_short_of_labels():
    labels = chargebacks().query(f"reported >= '{day(10)}'")
    result = bm.evaluate(PAID, labels=labels, **SETTINGS | {"label_time": None})
    assert [result.value("label_coverage", period=day(index)) for index in (0, 7, 11)] == [0, 0, 1]


@pytest.mark.parametrize("stray", [{"id": 0, "reported": day(0)}, {"id": -1, "reported": "1970-01-01"}])
def test_a_stray_old_label_hides_nothing(stray):
    labels = chargebacks().query(f"reported >= '{day(10)}'")
    labels = pd.concat([labels, pd.DataFrame([stray]).astype(labels.dtypes)])
    assert_judged_from(10, bm.evaluate(PAID, labels=labels, **WINDOW))


@pytest.mark.parametrize("loaded", ["weekly", "monthly", "once", "backfill"])
def test_labels_that_are_all_there_but_come_in_batches_cost_no_day(loaded):
    times = (labels := chargebacks()).reported.dt.floor("D")
    labels["reported"] = {
        "weekly": times + pd.offsets.Week(weekday=2),
        "monthly": times + pd.offsets.MonthEnd(0),
        "once": times.max(),
        "backfill": times.clip(lower=pd.Timestamp(day(12))),
    }[loaded]
    assert_judged_from(
        0, bm.evaluate(PAID, labels=labels, **WINDOW | {"label_window": "60d", "as_of": day(200)})
    )


def test_few_labels_that_merely_begin_late_cost_no_day():
    labels = chargebacks().iloc[60::40]
    assert labels.reported.min() > pd.Timestamp(day(2))
    assert bm.evaluate(PAID, labels=labels, **WINDOW).value("label_coverage") == 1


def test_every_night_and_every_job_agrees_with_a_run_from_scratch(engine, tmp_path):
    for name, rows in PAID.groupby("day"):
        write(tmp_path / f"in/day={name}/f.parquet", arrow(rows.drop(columns=["day", "label"])))
    settings, labels = WINDOW | {"labels": tmp_path / "labels.parquet"}, chargebacks()
    for night, first in enumerate((0, 10, 10, 11, 0)):
        write(settings["labels"], arrow(labels[labels.reported >= day(first)]))
        chosen = {"engine": engine if night == 1 else "local"}
        result = bm.evaluate(tmp_path / "in", output=tmp_path / "out", **settings | chosen)
        assert_judged_from(first, result)
        assert_same_tables(result, bm.evaluate(tmp_path / "in", **settings))
        if night == 2:
            assert run_of(result)["files_read"] == 0
            monitored = bm.monitor(tmp_path / "out", engine="local", expect_labels_within="30d")
            assert not len(monitored.to_arrow("incidents"))
            del settings["curve_points"]
            compared = bm.compare(tmp_path / "in", score=["score", "other"], **settings)
            assert row_of(compared, "comparison", metric="roc_auc")["rows"] == 30 * ROWS
