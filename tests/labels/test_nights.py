"""Night after night: the tables are right, and only what can have changed is read."""

import ast
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import binmetrics_spark as bm
from binmetrics_spark.join.index import LabelIndex
from binmetrics_spark.pipeline import updating
from binmetrics_spark.sources import arrow_reader
from tests.labels.chargebacks import JOINS, SETTINGS, arrow, assert_agrees, day, joined, payments
from tests.store.nights import warnings
from tests.support.files import assert_same_tables, row_of, run_of, write


def random_ids(numbers):
    return [f"{number * 0x9E3779B97F4A7C15 % 2**64:x}" for number in numbers.tolist()]


class Warehouse:
    def __init__(self, folder, monkeypatch):
        self.folder, self.counted, self.probed = folder, set(), set()
        self.settings = SETTINGS | {"labels": folder / "labels", "label_window": "3d"}
        read, place, placing = arrow_reader._FileReader.parts_of, updating.scan, []

        def spy(reading, piece):
            if piece.file.partition.startswith("day="):
                (self.probed if placing else self.counted).add(piece.file.partition[4:])
            return read(reading, piece)

        def spy_on_placing(*arguments, **options):
            placing.extend(options.keys() & {"doing"})
            try:
                return place(*arguments, **options)
            finally:
                placing.clear()

        monkeypatch.setattr(arrow_reader._FileReader, "parts_of", spy)
        monkeypatch.setattr(updating, "scan", spy_on_placing)

    def log(self, paid):
        for name, rows in paid.groupby("day"):
            write(self.folder / f"in/day={name}/f.parquet", arrow(rows.drop(columns="day")))

    def report(self, labels, name="all"):
        write(self.folder / f"labels/{name}.parquet", arrow(labels))

    def night(self, **settings):
        self.counted, self.probed = set(), set()
        return bm.evaluate(
            self.folder / "in", output=self.folder / "out", keep_runs=1, **self.settings | settings
        )

    def from_scratch(self, **settings):
        return bm.evaluate(self.folder / "in", **self.settings | settings)


@pytest.fixture
def warehouse(tmp_path, monkeypatch):
    return Warehouse(tmp_path, monkeypatch)


@pytest.fixture
def week(warehouse):
    """Days 0 to 3 are closed and 4 to 7 open."""
    paid, labels = payments(days=8, rows=40, median_delay=1.5)
    labels = labels[labels.reported < day(8)]
    warehouse.log(paid)
    warehouse.report(labels)
    return paid, labels


def days(*indices):
    return set(map(day, indices))


def one_more(labels, paid, of_day, on_day):
    unlisted = paid[(paid.day == day(of_day)) & ~paid.id.isin(labels.id)].id.iloc[0]
    return labels.head(1).assign(id=unlisted, label=1, reported=np.datetime64(day(on_day), "ns"))


def with_rows(labels, *more):
    return pd.concat([labels, *more])


def simulate(warehouse, nights, window, median_delay, stalled, withheld, backfill, rows, ids, join):
    """Nothing is sent on the `stalled` nights, and the labels of night `withheld` on night `backfill`."""
    paid, labels = payments(nights, rows, median_delay, ids)
    sent = np.maximum((labels.reported - np.datetime64(day(0))).dt.days, 0)
    sent = sent.mask(sent.isin(stalled), stalled.stop).mask(sent == withheld, backfill)
    warehouse.settings |= {"label_window": f"{window}d"} | join
    closed = set()
    for night in range(nights):
        warehouse.log(paid[paid.day == day(night)])
        if (sent == night).any():
            warehouse.report(labels[sent == night], night)
        if not (sent <= night).any():
            continue
        is_first = not (warehouse.folder / "out").exists()
        result = warehouse.night()
        counted, probed = set(warehouse.counted), set(warehouse.probed)
        rows = joined(paid[paid.day <= day(night)], labels[sent <= night], window)
        assert_agrees(result, rows)
        assert_same_tables(result, warehouse.from_scratch())
        closing = set(rows.day[rows.closed]) - closed
        if night == backfill:
            assert counted & closed
            assert min(counted) >= day(withheld - window)
        elif not is_first:
            assert counted == closing | days(night)
            assert not probed & closed
        assert not (closing and night in stalled)
        closed |= closing
    assert len(closed) == nights - window - 1


def test_nine_nights(warehouse):
    simulate(warehouse, 9, 2, 0.7, range(4, 6), 2, 7, rows=40, ids=random_ids, join={})


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("ids", "join"),
    [(random_ids, {}), (lambda numbers: numbers, {"probe_megabytes": 0})],
    ids=["probing", "shuffle"],
)
def test_sixty_nights(warehouse, ids, join):
    simulate(warehouse, 60, 45, 12, range(49, 53), 20, 56, rows=200, ids=ids, join=join)


@JOINS
def test_a_new_label_reopens_only_the_days_that_it_can_belong_to(warehouse, week, join):
    paid, labels = week
    warehouse.settings |= join
    warehouse.night()
    warehouse.report(labels.iloc[::-1])
    result = warehouse.night()
    assert (warehouse.counted, warehouse.probed) == (set(), set())
    assert run_of(result)["labels_unmatched"] == len(set(labels.id) - set(paid.id))
    # A backfill, a label that is too late, one of an open day, and one that is dated before its prediction.
    new = [one_more(labels, paid, *pair) for pair in ((1, 2), (0, 7), (5, 7), (3, 0))]
    warehouse.report(with_rows(*new), "new")
    result = warehouse.night()
    assert (warehouse.counted, warehouse.probed) == (days(1, 3), days(5))
    assert [run_of(result)[f"files_{how}"] for how in ("read", "probed", "reused")] == [2, 1, 6]
    assert_agrees(result, joined(paid, with_rows(labels, *new), 3))


def test_a_label_that_is_removed_or_changes_places_within_a_day_is_noticed(warehouse, week):
    paid, labels = week
    morning = one_more(labels, paid, 2, 3)
    evening = morning.assign(reported=morning.reported + np.timedelta64(9, "h"))
    for changes in ([morning, evening.assign(label=0)], [morning.assign(label=0), evening], []):
        warehouse.report(with_rows(labels, *changes))
        assert_agrees(warehouse.night(), joined(paid, with_rows(labels, *changes), 3))
    assert warehouse.counted == days(2)


def test_the_clock_may_go_back_and_labels_may_be_a_frame(warehouse, week):
    paid, labels = week
    warehouse.night()
    assert_agrees(warehouse.night(labels=labels, as_of=day(5)), joined(paid, labels, 3, day(5)))
    assert warehouse.counted == days(2, 3)


def test_a_first_text_id_among_numbers_recounts(warehouse, week):
    paid, labels = week
    warehouse.log(paid.assign(id=["first", *paid.id[1:].astype(str)]))
    before = row_of(warehouse.night(), "class_balance")["positives"]
    warehouse.report(one_more(labels, paid, 0, 1).assign(id="first"), "new")
    assert row_of(warehouse.night(), "class_balance")["positives"] == before + 1


def test_without_positives_only_new_labels_recount_their_open_day(warehouse, week):
    paid, labels = week
    warehouse.settings |= {"positives_only": False}
    warehouse.night()
    warehouse.report(one_more(labels, paid, 6, 8), "new")
    result = warehouse.night()
    assert (warehouse.counted, warehouse.probed) == (days(6), set())
    assert_same_tables(result, warehouse.from_scratch())


def test_one_folder_with_open_and_closed_days(warehouse, week):
    paid, labels = week
    shutil.rmtree(warehouse.folder / "in")
    write(warehouse.folder / "in/f.parquet", arrow(paid))
    read = []
    for name, on_day in (("a", 7), ("b", 7), ("c", 8)):
        warehouse.report(new := one_more(labels, paid, 6, on_day), name)
        labels, result = with_rows(labels, new), warehouse.night()
        assert_agrees(result, joined(paid, labels, 3))
        read.append(run_of(result)["files_read"])
    assert read == [1, 0, 1]


def test_a_result_that_is_written_later_goes_on_like_any_other(warehouse, week):
    paid, labels = week
    warehouse.from_scratch().write(warehouse.folder / "out")
    warehouse.report(new := one_more(labels, paid, 6, 7), "new")
    assert_agrees(warehouse.night(), joined(paid, with_rows(labels, new), 3))
    assert (warehouse.counted, warehouse.probed) == (set(), days(6))


def test_a_day_that_expires_while_open_stays_provisional(warehouse, week):
    paid, labels = week
    before = warehouse.night(keep_expired=True).to_pandas("label_arrivals").query("period <= @day(4)")
    for index in range(5):
        shutil.rmtree(warehouse.folder / f"in/day={day(index)}")
    warehouse.report(one_more(labels, paid, 7, 9), "new")
    result = warehouse.night(keep_expired=True)
    assert warnings(result).startswith("1 period left the input while still waiting for labels (2026-01-05)")
    provisional = [row_of(result, "class_balance", period=day(index))["provisional"] for index in range(8)]
    assert provisional == [False] * 4 + [True, False, True, True]
    after = result.to_pandas("label_arrivals").query("period <= @day(4)")
    assert after.reset_index(drop=True).equals(before.reset_index(drop=True))


def test_labels_that_expire_before_their_predictions_do_not_silently_turn_negative(warehouse, week):
    _, labels = week
    recall = warehouse.night(keep_expired=True).value("recall", period=day(3))
    warehouse.report(labels[labels.reported >= day(2)])
    with pytest.raises(bm.OutputError, match="had a label that is no longer in `labels`") as refusal:
        warehouse.night(keep_expired=True)
    named = ast.literal_eval(str(refusal.value).partition("forget=")[2])
    assert named == [f"day={day(0)}", f"day={day(1)}"]
    result = warehouse.night(keep_expired=True, forget=named)
    assert [result.value("label_coverage", period=day(index)) for index in (0, 1, 3)] == [0, 0, 1]
    assert result.value("recall", period=day(3)) == recall


@pytest.mark.parametrize("index", [2, 5], ids=["closed", "open"])
def test_any_other_loss_of_a_label_gets_a_warning(warehouse, week, index):
    paid, labels = week
    warehouse.report(one_more(labels, paid, index, index + 1), "new")
    warehouse.night(keep_expired=True)
    (warehouse.folder / "labels/new.parquet").unlink()
    assert warnings(warehouse.night(keep_expired=True)).startswith(f"1 row in day={day(index)} had a label")


def test_history_hides_neither_a_broken_id_nor_a_later_clock(warehouse, week):
    _, labels = week
    warehouse.night(keep_expired=True)
    shutil.rmtree(warehouse.folder / f"in/day={day(3)}")
    found = warnings(warehouse.night(keep_expired=True, as_of=day(5)))
    assert found.startswith(f"the stored counts of 1 period ({day(3)}) may include labels from after")
    warehouse.report(labels.assign(id="pay_" + labels.id.astype(str)))
    with pytest.raises(bm.InputError, match="no label matches a prediction"):
        warehouse.night(keep_expired=True)


def test_ids_that_every_day_has_still_match_when_one_day_is_left_out(warehouse, week):
    paid, _ = week
    warehouse.log(paid.assign(id=paid.id % 40))
    settings = {"labels": pd.DataFrame({"id": [1, 2]}), "label_time": None, "label_window": None}
    warehouse.night(**settings)
    assert row_of(warehouse.night(until=day(0), **settings), "class_balance")["positives"] == 2


def test_counts_by_the_hour_keep_their_arrivals_in_a_run_by_the_day(warehouse, week):
    paid, labels = week
    warehouse.log(paid.assign(time=pd.to_datetime(paid.day) + pd.to_timedelta(paid.id % 2, "h")))
    warehouse.night(period="time", grain="hour")
    warehouse.report(new := one_more(labels, paid, 6, 7), "new")
    assert_agrees(warehouse.night(period="time"), joined(paid, with_rows(labels, new), 3))


def test_the_monitor_waits_for_open_days(warehouse, week):
    drift = bm.monitor(warehouse.night(label=""), min_history=2).to_pandas("drift")
    rates = drift.query("signal == 'positive_rate' and segment == 'all'")
    assert rates.provisional.tolist() == [False] * 4 + [True] * 4
    assert not drift.query("signal in ('positive_rate', 'label_coverage')").alert.any()


def unreadable(file):
    """With the same size and time, so that only a run that opens it can notice."""
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@JOINS
@pytest.mark.parametrize("period", ["day", "time"], ids=["folders", "column"])
@pytest.mark.parametrize("ids", [random_ids, lambda numbers: numbers], ids=["random", "growing"])
def test_a_night_opens_no_file_of_old_labels(warehouse, join, period, ids):
    paid, labels = payments(days=17, rows=30, median_delay=1, ids=ids)
    paid, sent = paid.assign(time=pd.to_datetime(paid.day)), (labels.reported - pd.Timestamp(day(0))).dt.days
    warehouse.settings |= join | {"period": period}
    warehouse.log(paid[paid.day < day(14)])
    for night in sorted({*sent[sent < 14]}):
        warehouse.report(labels[sent == night], night)
    warehouse.night(as_of=day(13))
    for night in range(14, 17):
        # The day that closes takes labels from a week before it.
        for file in warehouse.folder.glob("labels/*"):
            if int(file.stem) < night - 4 - 7:
                unreadable(file)
        warehouse.log(paid[paid.day == day(night)])
        warehouse.report(labels[sent == night], night)
        result = warehouse.night(as_of=day(night))
        known = paid[paid.day <= day(night)].drop(columns="time")
        assert_agrees(result, joined(known, labels, 3, day(night)))
        assert run_of(result)["newest_labels"] == labels[sent.between(night - 1, night)].id.nunique()
    with pytest.raises(bm.InputError, match="in `labels`, cannot read"):
        warehouse.night(full=True)


def test_a_file_with_labels_after_as_of_is_read_again(warehouse, week):
    paid, labels = week
    for as_of in (day(5), day(7), day(6)):
        assert_agrees(warehouse.night(as_of=as_of), joined(paid, labels, 3, as_of))


@pytest.mark.parametrize("source", ["files", "frame", "deduplicated"])
def test_a_second_scan_does_not_join_again(warehouse, week, monkeypatch, source):
    paid, labels = week
    indexed, index = [], LabelIndex.of
    monkeypatch.setattr(LabelIndex, "of", lambda *given: indexed.append(len(given[0].ids)) or index(*given))
    settings = warehouse.settings | {"probe_megabytes": 0, "exact": True, "bins": 8, "group": "country"}
    predictions = paid if source == "frame" else warehouse.folder / "in"
    result = bm.evaluate(predictions, deduplicate=source == "deduplicated", **settings)
    assert_agrees(result, joined(paid, labels, 3))
    assert result.value("group_auc") is not None
    assert sum(indexed) == len(labels)


@JOINS
@pytest.mark.parametrize("ids", [random_ids, lambda numbers: numbers], ids=["random", "growing"])
def test_every_night_warns_of_labels_with_the_wrong_year_until_they_are_gone(warehouse, join, ids):
    paid, labels = payments(days=6, rows=30, median_delay=1, ids=ids)
    is_wrong = labels.id.isin(paid.id[paid.day == day(5)])
    warehouse.settings |= join
    warehouse.log(paid)
    warehouse.report(labels[~is_wrong])

    def is_warned(as_of):
        return f"the label of {labels[is_wrong].id.nunique()} rows is dated before" in warnings(
            warehouse.night(as_of=as_of)
        )

    assert not is_warned(day(6))
    warehouse.report(labels[is_wrong].assign(reported=labels.reported - pd.Timedelta(days=365)), "wrong")
    assert [is_warned(day(night)) for night in (6, 7, 10)] == [True] * 3  # on the last, their day closes
    (warehouse.folder / "labels/wrong.parquet").unlink()
    assert "by more than a week" not in warnings(warehouse.night(as_of=day(10)))


@JOINS
def test_old_labels_that_are_sent_again_count_as_in_a_run_from_scratch(warehouse, join):
    paid, labels = payments(days=8, rows=30, median_delay=1)
    warehouse.settings |= join | {"as_of": day(9)}
    warehouse.log(paid)
    warehouse.report(labels)
    warehouse.night()
    once = labels.drop_duplicates("id", keep=False)
    again = once[once.reported < day(4)].assign(reported=pd.Timestamp(day(9)))
    warehouse.report(again, "again")
    night, first = run_of(warehouse.night()), run_of(warehouse.from_scratch())
    assert night["newest_labels"] == first["newest_labels"] >= again.id.nunique()
    assert night["newest_labels_matched"] == first["newest_labels_matched"]
