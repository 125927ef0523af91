"""The rules of history, one by one, on plain folders and on Delta."""

import shlex
import shutil

import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import binmetrics_spark as bm
from tests.store.nights import LOGS, FlatDelta, Folders, assert_holds, day, logged, total, warnings
from tests.support.files import assert_same_tables, row_of, rows_by, rows_of, run_of

ROWS = pd.concat(map(logged, range(5)), ignore_index=True)


@pytest.fixture(params=LOGS, ids=lambda kind: kind.__name__)
def log(request, tmp_path):
    """Five days that have been counted."""
    log = request.param(tmp_path)
    log.add(ROWS)
    log.run(engine="local")
    return log


@pytest.fixture
def expired(log):
    """The first two have left the input."""
    log.delete(f"day < '{day(2)}'")
    log.run(engine="local")
    return log


def advice(result):
    return shlex.split(warnings(result).partition("--forget")[2].removesuffix("once"))


def test_the_oldest_days_are_kept_as_counted(log):
    for first in (1, 3):
        log.delete(f"day < '{day(first)}'")
        result = log.run()
        assert_same_tables(result, bm.evaluate(ROWS, period="day"))
        assert warnings(result) == ""
    assert_holds(log.run(full=True), ROWS)


@pytest.mark.parametrize("minute", [20, 50], ids=["inside a file", "between files"])
def test_a_day_that_retention_has_cut_is_kept_whole(log, minute):
    rows = ROWS
    for night in range(3):
        log.delete(f"day < '{day(night)}' or (day == '{day(night)}' and minute < {minute})")
        log.add(new := logged(5 + night))
        result, rows = log.run(), pd.concat([rows, new])
        assert_holds(result, rows)
        assert advice(result) == [day(0)] * (night == 0)  # until it is seen to do so every night


@pytest.mark.parametrize("step", [-1, 1], ids=["late events", "late loads"])
def test_retention_by_another_column_may_cut_several_days(tmp_path, step):
    def load(number):
        days = [day(number + 2 * step)] * 2 + [day(number + step)] * 10 + [day(number)] * 88
        return logged(number).assign(day=days, load=number)

    log = FlatDelta(tmp_path)
    for last in range(6, 11):
        rows = pd.concat(map(load, range(last + 1)))
        log.reorganise(rows[rows.load > last - 7])
        assert_holds(log.run(), rows)


def test_retention_is_told_from_an_erasure_on_the_same_night(log):
    log.delete(f"user == 7 or (day == '{day(0)}' and minute < 12)")
    assert_holds(log.run(), ROWS[(ROWS.day == day(0)) | (ROWS.user != 7)])


@pytest.mark.parametrize("moved", ["never", "at once", "when the day is restored"])
def test_rows_without_a_period_are_kept_with_their_folder_and_count_once(tmp_path, moved):
    log, rows = Folders(tmp_path), ROWS.assign(event=ROWS.day.where(ROWS.user != 7))
    log.add(rows)
    log.run(period="event")
    log.delete(f"day == '{day(0)}'")
    if moved == "at once":
        log.reorganise(rows[rows.event != day(0)])
    assert [total(log.run(period="event")) for _ in range(2)] == [500, 500]
    if moved == "when the day is restored":
        log.reorganise(rows)
        assert total(log.run(period="event")) == 500


def test_a_period_that_outlasts_retention_is_warned_of(tmp_path):
    log = Folders(tmp_path)
    rows = pd.concat([ROWS, logged(5, rows=60)]).assign(month="2026-01")
    log.add(rows[rows.day < day(5)])
    log.run(period="month")
    log.replace(f"day == '{day(0)}'", rows[rows.day == day(5)])
    assert "460 of the 500 rows of 2026-01, and the results lose the others" in warnings(
        log.run(period="month")
    )


def test_the_days_that_leave_a_frame_are_set_aside_until_they_are_asked_for(tmp_path):
    def run(first, **settings):
        return bm.evaluate(
            ROWS[ROWS.day >= day(first)], period="day", output=tmp_path, keep_runs=1, **settings
        )

    assert warnings(run(0)) == warnings(run(0)) == ""
    for first in (1, 2):
        assert_holds(result := run(first), ROWS[ROWS.day >= day(first)])
        assert f"({day(first - 1)}), because a DataFrame may hold other data" in warnings(result)
    assert_holds(run(3, keep_expired=True), ROWS)


def test_a_day_in_the_middle_is_kept_with_a_warning(log):
    log.delete(f"day == '{day(2)}'")
    for _ in range(2):
        assert_holds(result := log.run(), ROWS)
        assert f"the input now has only 0 of the 100 rows of {day(2)}" in warnings(result)
    assert_holds(log.run(forget=advice(result)), log.read())
    assert_holds(result := log.run(), log.read())
    assert warnings(result) == ""


def test_late_rows_do_not_replace_an_expired_day(expired):
    expired.add(logged(1, rows=3, seed=9))
    assert_holds(result := expired.run(), ROWS)
    assert f"the input now has only 3 of the 100 rows of {day(1)}" in warnings(result)


def test_an_expired_day_that_is_restored_is_the_inputs(expired):
    expired.add(restored := logged(1, seed=9))
    assert_holds(result := expired.run(), pd.concat([ROWS[ROWS.day != day(1)], restored]))
    assert warnings(result) == ""


@pytest.mark.parametrize("is_rescored", [False, True])
def test_rows_that_are_moved_count_once(expired, is_rescored):
    rows = ROWS.assign(score=ROWS.score.where((ROWS.day < day(2)) | (not is_rescored), ROWS.other))
    expired.reorganise(rows[rows.day >= day(2)])
    assert_holds(result := expired.run(), rows)
    assert warnings(result) == ""


def test_a_day_that_is_rewritten_with_fewer_rows_is_the_inputs(log):
    log.replace(f"day == '{day(2)}'", logged(2, rows=60, seed=9))
    assert_holds(result := log.run(), log.read())
    assert warnings(result) == ""


def test_a_correction_of_the_first_days_is_no_retention(log):
    log.delete(f"day < '{day(3)}' and user < 5")
    assert_holds(log.run(), log.read())


def test_a_duplicate_file_that_is_removed_no_longer_counts(log):
    log.add(logged(2, rows=50).assign(minute=100))
    assert total(log.run()) == 550
    log.delete("minute == 100")
    assert_holds(log.run(), ROWS)


@pytest.mark.parametrize("keep_expired", [None, True])
def test_a_user_who_is_deleted_leaves_every_day_of_the_input(expired, keep_expired):
    expired.delete("user == 7")
    result = expired.run(keep_expired=keep_expired)
    assert_holds(result, ROWS[(ROWS.day < day(2)) | (ROWS.user != 7)])
    assert warnings(result) == ""


def test_open_days_go_on_taking_labels_after_a_user_is_deleted(log, tmp_path):
    log.reorganise(rows := ROWS.assign(minute=range(len(ROWS))))
    labels = rows.query("label == 1")[["minute", "day"]].rename(columns={"day": "reported"})
    join = {"id": "minute", "positives_only": True, "label_time": "reported", "label_window": "3d"}
    log.run(labels=labels[::2], keep_expired=True, as_of=day(5), **join)
    log.delete("user == 7")
    result = log.run(labels=labels, keep_expired=True, as_of=day(9), **join)
    assert row_of(result, "class_balance")["positives"] == rows.query("user != 7").label.sum()


def test_a_half_written_input_loses_nothing(expired):
    expired.reorganise(ROWS[(ROWS.day >= day(2)) & (ROWS.user < 10)])
    expired.run()
    expired.reorganise(ROWS[ROWS.day >= day(3)])  # and the next day has expired meanwhile
    assert_holds(expired.run(), ROWS)


def test_an_empty_input_loses_nothing(expired):
    expired.delete("minute >= 0")
    with pytest.raises(bm.InputError):
        expired.run()
    expired.add(ROWS[ROWS.day >= day(3)])
    assert_holds(expired.run(), ROWS)


def test_a_new_threshold_has_bounds_on_expired_days(log):
    log.run(bins=8)
    log.delete(f"day < '{day(2)}'")
    result = log.run(bins=8, threshold=[0.3, 0.5])
    for period, rows in [*ROWS.groupby("day"), ("all", ROWS)]:
        rows_at = {
            row["threshold"]: row for row in rows_of(result, "metrics", metric="recall", period=period)
        }
        old, new = rows_at[0.5], rows_at[0.3]
        assert (old["value"], old["note"]) == (
            pytest.approx(recall_score(rows.label, rows.score >= 0.5)),
            None,
        )
        assert new["value_min"] <= recall_score(rows.label, rows.score >= 0.3) <= new["value_max"]
        has_history = period in (day(0), day(1), "all")
        assert (new["value_min"] < new["value_max"], "not exact" in (new["note"] or "")) == (has_history,) * 2
    assert_same_tables(log.run(bins=8, tolerance=1), bm.evaluate(ROWS, period="day", bins=8, tolerance=1))


def test_a_new_segment_and_model_cover_the_days_in_the_input(expired):
    result = expired.run(segment="country", score=["score", "other"])
    assert "the figures by country, other cover only the days in the input" in warnings(result)
    present = ROWS[ROWS.day >= day(2)]
    cases = {
        ("score", "all"): (ROWS, False),
        ("score", "country=DE"): (present.query("country == 'DE'"), True),
        ("other", "all"): (present, True),
    }
    for (model, segment), (rows, has_note) in cases.items():
        found = row_of(result, "metrics", metric="roc_auc", model=model, segment=segment)
        assert found["value"] == pytest.approx(roc_auc_score(rows.label, rows[model]))
        assert ("leaves out the days" in (found["note"] or "")) == has_note
    assert row_of(result, "metrics", metric="roc_auc", model="other", period=day(2))["note"] is None
    later = expired.run(protected="country", score=["score", "other"], check="roc_auc > 0 of other")
    assert warnings(later) == ""
    assert "The totals by other, country leave out the days" in later._repr_html_()
    assert "leaves out the days" in rows_of(later, "checks")[0]["message"]
    assert (
        "leaves out the days" in rows_of(later, "fairness", metric="demographic_parity_difference")[0]["note"]
    )
    expired.delete(f"day < '{day(3)}'")
    assert_same_tables(expired.run(), bm.evaluate(ROWS, period="day"))


@pytest.mark.parametrize(
    "change",
    [
        {"where": "user > 3"},
        {"weight": "weight"},
        {"timezone": "Asia/Tokyo"},
        {"positive": 0},
        {"score": "other"},
    ],
    ids=lambda change: next(iter(change)),
)
@pytest.mark.slow
def test_history_of_other_settings_is_set_aside_and_comes_back(expired, change):
    result = expired.run(**change)
    assert_same_tables(result, bm.evaluate(expired.read(), period="day", **change))
    name = next(iter(change))
    assert f"the stored counts of 2 periods ({day(0)} to {day(1)}), because `{name}`" in warnings(result)
    expired.delete(f"day < '{day(3)}'")
    assert warnings(expired.run(**change)) == ""
    assert_holds(result := expired.run(), ROWS)
    assert "stored counts" not in warnings(result)
    assert sorted(rows_by(expired.run(**change), "period")) == [day(2), day(3), day(4)]


@pytest.mark.parametrize("change", [{"where": f"day > '{day(1)}' AND user > 3"}, {"timezone": "Asia/Tokyo"}])
def test_a_change_of_settings_is_not_taken_for_expiry(log, change):
    result = log.run(**change)
    assert_same_tables(result, bm.evaluate(ROWS, period="day", **change))
    assert warnings(result) == ""


def test_another_input_sets_history_aside_unless_it_is_asked_for(expired, tmp_path):
    other = Folders(tmp_path / "other")
    other.add(new := logged(4, seed=9))
    assert_holds(result := other.run(output=expired.output), new)
    assert "because `input` changed. They come back if you undo that, or give --keep-expired" in warnings(
        result
    )
    assert_holds(expired.run(), ROWS)
    both = pd.concat([ROWS[ROWS.day < day(4)], new])
    assert_holds(other.run(output=expired.output, keep_expired=True), both)
    assert_holds(other.run(output=expired.output), both)


def test_only_the_user_discards_history(expired):
    assert_holds(expired.run(forget=day(0)), ROWS[ROWS.day > day(0)])
    expired.run(weight="weight")
    result = expired.run(keep_expired=False)
    assert_holds(result, expired.read())
    assert f"discarded the history of 1 period ({day(1)})" in warnings(result)
    assert_holds(expired.run(), expired.read())


def test_keep_expired_also_keeps_a_day_in_the_middle_that_lost_a_file(log):
    if log.__class__.__name__ == "FlatDelta":  # its files hold several days each
        log.reorganise(ROWS.query(f"day != '{day(2)}' or minute >= 50"))
        log.add(ROWS.query(f"day == '{day(2)}' and minute < 50"))
        log.run()
    log.delete(f"day == '{day(2)}' and minute < 50")
    log.add(new := logged(5))
    assert_holds(log.run(keep_expired=True), pd.concat([ROWS, new]))


def test_without_a_period_the_results_mirror_the_input(log):
    log.run(period=None)
    log.delete(f"day < '{day(2)}'")
    assert total(log.run(period=None)) == 300
    assert "To keep their counts, give --period" in warnings(log.run(period=None, keep_expired=True))


def test_history_on_spark(spark, tmp_path):
    log = Folders(tmp_path)
    log.add(ROWS)
    log.run(engine="local", segment="country")
    log.delete(f"day < '{day(1)}' or (day == '{day(1)}' and minute < 50)")
    result = log.run(engine="spark", threshold=0.3)
    assert run_of(result)["engine"] == "spark"
    assert_same_tables(result, bm.evaluate(ROWS, period="day", threshold=0.3, engine="local"))


@pytest.mark.parametrize("harm", ["a damaged commit", "no commits", "no commits, and another job"])
def test_lost_commits_lose_no_counts(tmp_path, harm):
    log = Folders(tmp_path)
    log.add(ROWS)
    log.run()
    log.delete(f"day < '{day(2)}'")
    log.run()
    if harm == "a damaged commit":
        (commit,) = log.output.glob("runs/*/*")
        commit.write_bytes(b"damaged")
        with pytest.raises(bm.OutputError, match="delete it and run the job again"):
            log.run()
        commit.unlink()
    else:
        shutil.rmtree(log.output / "runs")
    if "another job" in harm:
        bm.compare(log.path, score=["score", "other"], output=log.output)
    for _ in range(2):
        assert_holds(log.run(), ROWS)
