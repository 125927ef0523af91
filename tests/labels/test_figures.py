"""What the join says became of the labels is true on every night, or it is not said."""

import shutil

import pandas as pd
import pytest

import binmetrics_spark as bm
from binmetrics_spark.report.findings import findings_of
from binmetrics_spark.report.view import View
from tests.labels.chargebacks import JOINS, SETTINGS, day, payments
from tests.logs.scored import write_log
from tests.support.files import run_of

PAID, LABELS = payments(12, 100, 2)
LABELS = LABELS[LABELS.label == 1].sort_values("reported").drop_duplicates("id").drop(columns="label")
WINDOW = SETTINGS | {"label_window": "3d"}


def true_figures(labels, night):
    known = labels.assign(on=labels.reported.dt.floor("D")).query(f"on <= '{day(night)}'")
    ages = (known.on - pd.to_datetime(known.id.map(PAID.set_index("id").day))).dt.days
    is_newest = known.on >= day(night - 1)
    return {
        "labels_matched": (ages <= 3).sum(),
        "labels_late": (ages > 3).sum(),
        "labels_unmatched": ages.isna().sum(),
        "newest_labels": is_newest.sum(),
        "newest_labels_matched": (is_newest & (ages <= 3)).sum(),
    }


def sentence_of(result):
    return next(found.text for found in findings_of(View(result._tables, 10)) if found.level == "labels")


@JOINS
def test_each_night_gives_true_figures_and_shows_a_join_that_breaks(tmp_path, join):
    is_broken = LABELS.reported >= day(10)
    labels = LABELS.assign(id=LABELS.id + 10**6 * is_broken)
    for night in range(4, 12):
        write_log(
            tmp_path / "log", PAID[(PAID.day <= day(night)) & (PAID.day >= day(night if night > 4 else 0))]
        )
        shutil.rmtree(tmp_path / f"log/day={day(night - 7)}", ignore_errors=True)
        result = bm.evaluate(
            tmp_path / "log", labels=labels, output=tmp_path / "out", as_of=day(night), **WINDOW | join
        )
        expected = true_figures(labels, night)
        found = {name: run_of(result)[name] for name in expected if run_of(result)[name] is not None}
        assert found == {name: expected[name] for name in found}
        assert found.keys() >= (
            expected.keys() if night == 4 else {"labels_matched", "newest_labels_matched"}
        )
    newest = f"In the last 2 days {expected['newest_labels']} came, and 0 of those matched."
    assert sentence_of(result).startswith(f"{expected['labels_matched']} matched. {newest}")


@pytest.mark.parametrize("choice", [{"where": "country = 'DE'"}, {"since": day(3)}])
def test_labels_of_rows_that_were_left_out_are_not_said_to_match_nothing(tmp_path, choice):
    result = bm.evaluate(write_log(tmp_path, PAID), labels=LABELS, **WINDOW | choice)
    assert run_of(result)["labels_unmatched"] is None
    assert "matched nothing" not in sentence_of(result)


def test_an_id_in_partitions_that_are_read_apart_does_not_count_twice(tmp_path):
    settings = SETTINGS | {"labels": LABELS[LABELS.id < 100], "output": tmp_path / "out"}
    log = PAID.assign(id=PAID.id % 100)
    first = bm.evaluate(write_log(tmp_path / "log", log[:300]), **settings)
    assert run_of(first)["labels_matched"] == len(settings["labels"])
    later = bm.evaluate(write_log(tmp_path / "log", log[300:400]), **settings)
    assert run_of(later)["labels_matched"] is None


@JOINS
def test_nor_does_it_if_no_run_reads_two_of_them_and_most_labels_match_nothing(tmp_path, join):
    labels = pd.DataFrame({"id": range(1000), "label": 1})
    settings = {"labels": labels, "id": "id", "period": "day", "output": tmp_path / "out", "engine": "local"}
    log, found = PAID.assign(id=PAID.id % 190), []
    for rows in (log[:100], log[100:200]):
        found.append(run_of(bm.evaluate(write_log(tmp_path / "log", rows), **settings | join)))
    assert [run["labels_matched"] for run in found] == [100, None]
