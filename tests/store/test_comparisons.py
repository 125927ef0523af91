"""`compare` night after night: it reads what is new, and gives what a first run does."""

import shutil

import numpy as np
import pytest

import binmetrics_spark as bm
from tests.labels.chargebacks import SETTINGS as JOINED
from tests.labels.chargebacks import arrow, payments
from tests.store.nights import day, logged
from tests.support.files import assert_same_tables, run_of, write

SETTINGS = {"score": ["score", "other"], "period": "day", "segment": "country", "engine": "local"}


class Log:
    def __init__(self, folder, days):
        self.path, self.output = folder / "in", folder / "out"
        for number in range(days):
            self.add(number)

    def add(self, number, name="a", change=lambda rows: rows):
        rows = change(logged(number, 60, seed=number + 100 * len(name)))
        write(self.path / f"day={day(number)}/{name}.parquet", arrow(rows.drop(columns="day")))

    def night(self, **settings):
        """The files read and read again."""
        self.result = bm.compare(self.path, output=self.output, keep_runs=1, **SETTINGS | settings)
        assert_same_tables(self.result, bm.compare(self.path, **SETTINGS | settings), ["comparison"])
        run = run_of(self.result, "compare")
        return run["files_read"], run["files_rescanned"]

    def files(self):
        return {file.name: file.stat().st_ino for file in self.output.glob("comparison/*/*")}


def test_closed_weeks_keep_their_files_and_the_total_needs_no_old_row(tmp_path):
    log = Log(tmp_path, 40)
    assert log.night() == (40, 0)
    before = log.files()
    log.add(40)
    assert log.night() == (1, 0)
    assert len(before.items() & log.files().items()) == 6
    log.add(3, "more")
    shutil.rmtree(log.path / f"day={day(20)}")
    assert log.night() == (1, 0)


def test_each_job_keeps_the_others_counts(tmp_path):
    log = Log(tmp_path, 2)
    for read in (2, 0):
        assert log.night()[0] == read
        assert run_of(bm.evaluate(log.path, output=log.output, keep_runs=1, **SETTINGS))["files_read"] == read
    log.night(full=True)
    assert len([*log.output.glob("counts/*")]) == 2


@pytest.mark.parametrize(
    "change",
    [{"score": ["other", "score"]}, {"baseline": "other"}, {"threshold": 0.2}, {"unit": "user"}],
    ids=str,
)
def test_other_settings_recount(tmp_path, change):
    log = Log(tmp_path, 2)
    assert [log.night(**settings)[0] for settings in ({}, change, change, {})] == [2, 2, 0, 2]


@pytest.mark.parametrize("folder", ["counts", "compared", "stretches", "comparison"])
def test_damage_costs_only_time(tmp_path, folder):
    log = Log(tmp_path, 9)
    log.night()
    for file in log.output.glob(f"{folder}/*/*.parquet"):
        file.write_bytes(b"damaged")
    assert log.night()[0] == (9 if folder in ("counts", "compared") else 0)


def test_arms_stay_unpaired_until_they_share_rows(tmp_path):
    def as_arms(rows):
        is_new = np.arange(len(rows)) % 2 == 1
        return rows.assign(score=rows.score.mask(is_new), other=rows.other.where(is_new))

    log, found = Log(tmp_path, 0), []
    for number, change in enumerate([as_arms, as_arms, lambda rows: rows]):
        log.add(number, change=change)
        found.append((log.night()[0], log.result.to_pandas("comparison").paired.all()))
    assert found == [(1, False), (1, False), (3, True)]


def test_labels_that_arrive_later(tmp_path):
    log, (paid, labels) = Log(tmp_path, 0), payments(9, 40, 1.5)
    settings = JOINED | {"labels": tmp_path / "labels", "label_window": "2d"}
    settings.pop("curve_points")
    for night in range(9):
        write(
            log.path / f"day={day(night)}/a.parquet", arrow(paid[paid.day == day(night)].drop(columns="day"))
        )
        write(
            tmp_path / f"labels/{night}.parquet", arrow(labels[labels.reported.dt.floor("D") == day(night)])
        )
        if night >= 6:
            assert log.night(**settings)[0] == (7 if night == 6 else 2)


def test_stored_buckets_keep_their_finer_bins(tmp_path):
    log = Log(tmp_path, 0)
    for number in range(2):
        rows = logged(number, 3000, seed=number).assign(user=np.arange(3000) % 500)
        write(log.path / f"day={day(number)}/a.parquet", arrow(rows.drop(columns="day")))
        assert log.night(unit="user", exact=True) == (1, 0)
