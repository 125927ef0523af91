"""The rules of the join, in one run."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from binmetrics_spark.counts import hashing
from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.join import labelling as joining
from binmetrics_spark.sources.values import instants_of, steps_of
from tests.labels.chargebacks import JOINS, SETTINGS, arrow, assert_agrees, day, joined, payments
from tests.support.files import assert_same_tables, run_of, write
from tests.support.jobs import evaluate, in_tasks

WINDOW = {"label_window": "4d"}
FATES = ("labels_matched", "labels_late", "labels_unmatched")


@pytest.fixture(scope="module")
def data():
    paid, labels = payments(days=8, rows=100, median_delay=2)
    return paid, labels[labels.reported < day(10)]


def classes(predicted, labels, **settings):
    """Each prediction's class (1, 0 or None), and the number of labels with each of the `FATES`."""
    rows = len(next(iter(predicted.values())))
    columns = predicted | {"row": range(rows)}
    finished = evaluate(
        columns, labels=pa.table(labels), **{"id": "id", "score": "", "segment": "row"} | settings
    )
    found = [finished.row("class_balance", segment=f"row={row}") for row in range(rows)]
    run = run_of(finished.result)
    return [None if row["unlabelled"] else row["positives"] for row in found], [run[name] for name in FATES]


@JOINS
@pytest.mark.parametrize("as_of", [None, day(6)])
def test_closed_days_equal_duckdbs_join_with_weights_and_exact_ranks(data, join, as_of, monkeypatch):
    paid, labels = data
    monkeypatch.setattr(joining, "_SHARD_BYTES", 2_000)
    with in_tasks(3):
        settings = SETTINGS | WINDOW | join | {"weight": "weight", "bins": 8, "exact": True, "as_of": as_of}
        result = bm.evaluate(paid, labels=labels, **settings)
    rows = joined(paid, labels, 4, as_of)
    assert_agrees(result, rows, weighted=True)
    totals = result.to_pandas("label_arrivals").query("segment == 'all' and period == 'all'")
    assert totals.positive_weight.sum() == pytest.approx(rows.weight[rows.label == 1].sum())


@JOINS
def test_groups_and_comparisons_equal_those_of_joined_rows(data, join):
    paid, labels = data
    rows = joined(paid, labels, 4)
    rows = rows.assign(label=rows.label.astype(float).fillna(0).where(rows.closed))
    shared = {"period": "day", "engine": "local", "bins": 8}
    apart = {"labels": labels, "id": "id", "positives_only": True, "label_time": "reported"} | WINDOW | join
    for job, settings, table in (
        (bm.evaluate, {"group": "user"}, "metrics"),
        (bm.compare, {"score": ["score", "other"]}, "comparison"),
    ):
        assert_same_tables(job(paid, **apart, **shared, **settings), job(rows, **shared, **settings), [table])


def test_without_positives_only_labels_count_as_they_come(data):
    paid, labels = data
    result = bm.evaluate(paid, labels=pl.from_pandas(labels), **SETTINGS | WINDOW | {"positives_only": False})
    rows = joined(paid, labels, 4)
    known = rows[rows.label.notna()]
    assert not known.closed.all()
    assert result.value("roc_auc") == pytest.approx(roc_auc_score(known.label.astype(int), known.score))
    assert result.value("label_coverage") == pytest.approx(len(known) / len(rows))


@pytest.mark.parametrize(("newest", "expected"), [("2026-02-15", [None] * 3), ("2026-02-16", [1, 0, 0])])
def test_the_first_of_january_takes_labels_through_the_15th_of_february(newest, expected):
    labels = {"id": [1, 2, 9], "at": ["2026-02-15T23:59:59", newest, newest]}
    settings = {"positives_only": True, "label_time": "at", "label_window": "45d", "period": "day"}
    assert classes({"id": [1, 2, 3], "day": ["2026-01-01"] * 3}, labels, **settings)[0] == expected


@JOINS
def test_the_latest_label_within_each_rows_window_wins_and_repeats_count_once(join):
    predicted = {"id": [1, 1, 2, 3, 4, 4, None], "day": [day(0), day(3), *[day(0)] * 5]}
    labels = [
        (1, "fraud", 1),
        (1, "reversed", 4),
        (2, None, 2),
        (2, "fraud", 2),
        (2, "fraud", 5),
        (3, "fraud", 3),
    ]
    labels += [(4, "fraud", 0), (5, "fraud", 9), (None, "fraud", 0)]
    columns = dict(zip(("key", "state", "at"), zip(*labels, strict=True), strict=True))
    columns["at"] = [day(index) for index in columns["at"]]
    settings = {"positives_only": True, "label_time": "at", "label_window": "2d", "period": "day"}
    found = classes(predicted, columns, label="state", label_id="key", positive="fraud", **settings | join)
    assert found == ([1, 0, 1, 0, 1, 1, 0], [4, 1, 2])


def test_with_no_window_every_day_is_closed_and_ages_may_be_unknown():
    finished = evaluate(
        {"id": [1, 2], "score": [0.9, 0.1]},
        labels=pa.table({"id": [1]}),
        id="id",
        positives_only=True,
        label="",
    )
    assert finished.value("roc_auc") == 1
    row = finished.row("label_arrivals")
    assert [row[name] for name in ("age", "positives", "negatives", "rows", "closed")] == [
        None,
        1,
        0,
        2,
        True,
    ]


def test_an_open_day_makes_its_week_provisional_and_a_row_without_a_date_stays_open():
    columns = {"id": range(41), "day": [day(0)] * 39 + [day(1), None]}
    settings = {
        "positives_only": True,
        "label_time": "at",
        "label_window": "1d",
        "period": "day",
        "grain": "week",
    }
    finished = evaluate(
        columns, labels=pa.table({"id": [0, 40], "at": [day(1), day(2)]}), id="id", score="", **settings
    )
    found = {
        r["grain"]: (r["unlabelled"], r["provisional"]) for r in finished.rows("class_balance", period=...)
    }
    assert found == {"all": (2, False), "week": (1, True), "value": (1, True)}


@pytest.mark.parametrize(
    "times",
    [
        pa.array([datetime(2026, 1, 2, 14, 59, tzinfo=UTC), datetime(2026, 1, 2, 15, tzinfo=UTC)]),
        pa.array([datetime(2026, 1, 2, 23, 59), datetime(2026, 1, 3)], pa.timestamp("ns")),
        pa.array([date(2026, 1, 2), date(2026, 1, 3)]),
        pa.array(["2026-01-02T09:59:00-05:00", "2026-01-03 00:00:00"]).dictionary_encode(),
        pa.array([20260102, 20260103]),
    ],
    ids=lambda times: str(times.type)[:13],
)
def test_ages_are_in_days_of_the_time_zone(times):
    settings = {"positives_only": True, "label_time": "at", "label_window": "1d", "period": "day"}
    found = classes(
        {"id": [1, 2], "day": [day(0)] * 2}, {"id": [1, 2], "at": times}, timezone="Asia/Tokyo", **settings
    )
    assert found == ([1, 0], [1, 1, 0])


def test_a_window_in_hours_keeps_its_length_when_the_clocks_go_back():
    times = pd.to_datetime(["2025-10-25T23:30Z"] * 2 + ["2025-10-26T00:30Z"])
    labels = {
        "id": [1, 2, 3],
        "at": pd.to_datetime(["2025-10-26T02:59Z", "2025-10-26T03:00Z", "2025-10-26T03:00Z"]),
    }
    settings = {"positives_only": True, "label_time": "at", "label_window": "3H", "period": "time"}
    found = classes({"id": [1, 2, 3], "time": times}, labels, timezone="Europe/Berlin", **settings)
    assert found == ([1, 0, None], [2, 1, 0])


def test_a_row_without_a_class_does_not_move_the_clock():
    labels = pa.table({"id": [1, 2], "label": [1, None], "at": [day(1), "2099-12-31"]})
    settings = {"id": "id", "label_time": "at", "label_window": "2d", "period": "day", "score": ""}
    assert not evaluate({"id": [1, 2], "day": [day(0)] * 2}, labels=labels, **settings).row("label_arrivals")[
        "closed"
    ]


@JOINS
def test_an_id_of_several_days_is_credited_to_one_in_range(join):
    columns, labels = {"id": [1, 1], "day": [day(0), day(1)]}, pa.table({"id": [1], "label": [1]})
    finished = evaluate(columns, labels=labels, id="id", score="", period="day", until=day(0), **join)
    assert [run_of(finished.result)[name] for name in FATES] == [1, 0, 0]


@pytest.mark.parametrize(
    ("at", "as_of", "warning"),
    [
        (day(-3), day(-1), "the label of 1 row is dated before the prediction"),
        (day(5), None, "the rows of 1 period (2026-01-01) are left unlabelled"),
        (day(5), day(1), "no label is known as of 2026-01-02"),
    ],
)
def test_doubtful_times_get_a_warning(at, as_of, warning):
    settings = {
        "positives_only": True,
        "label_time": "at",
        "label_window": "2d",
        "period": "day",
        "as_of": as_of,
    }
    finished = evaluate(
        {"id": [1], "day": [day(0)]}, labels=pa.table({"id": [1], "at": [at]}), id="id", score="", **settings
    )
    (found,) = run_of(finished.result)["warnings"]
    assert found.startswith(warning)
    assert [row["age"] for row in finished.rows("label_arrivals")] == [0]


LARGEST = 2**63 - 1
AN_ID = UUID(int=7)


@pytest.mark.parametrize(
    ("predicted", "listed", "expected"),
    [
        (
            ["7", "007", "7.0", " 7", "-0", str(LARGEST), str(LARGEST + 1)],
            [7, 0, LARGEST],
            [1, 0, 0, 0, 0, 1, 0],
        ),
        (pa.array([7, 8, None], pa.int8()), ["7", "08", None], [1, 0, 0]),
        ([7.0, np.nan, 0.0], [Decimal("7.00"), None], [1, 0, 0]),
        (pa.array([2**64 - 1, 7], pa.uint64()), [-1, 7], [0, 1]),
        ([Decimal(2**64 - 1), Decimal(5)], pa.array([2**64 - 1], pa.uint64()), [1, 0]),
        (
            pa.array(["a", "A", "a ", "", None]).dictionary_encode(),
            pa.array(["a", ""], pa.string_view()),
            [1, 0, 0, 0, 0],
        ),
        (pa.array([b"\xff\x00", b"\xff\x01"], pa.binary(2)), [b"\xff\x00", b"\xff"], [1, 0]),
        (pa.array([AN_ID.bytes, bytes(16)], pa.uuid()), [str(AN_ID)], [1, 0]),
    ],
)
def test_a_whole_number_matches_its_decimal_text_and_other_text_only_itself(predicted, listed, expected):
    assert classes({"id": predicted}, {"id": listed}, positives_only=True)[0] == expected


@JOINS
def test_an_id_of_several_columns(join):
    predicted = {"a": ["x,y", "x", "x", "x\\", None], "b": ["z", "y,z", "1", ",z", "1"]}
    labels = {"c": ["x,y", "x", "x\\,", None], "d": ["z", "1", "z", "1"]}
    found = classes(predicted, labels, id="a, b", label_id=["c", "d"], positives_only=True, **join)
    assert found == ([1, 0, 1, 0, 0], [2, 0, 2])


@JOINS
def test_a_hash_alone_never_decides(join, monkeypatch):
    paid, labels = payments(days=6, rows=30, median_delay=1, ids=lambda numbers: [f"id{n}" for n in numbers])
    hashes = hashing._text_hashes
    monkeypatch.setattr(hashing, "_text_hashes", lambda texts: hashes(texts) & np.uint64(7 << 61))
    assert_agrees(bm.evaluate(paid, labels=labels, **SETTINGS | WINDOW | join), joined(paid, labels, 4))


def test_a_texts_hash_depends_on_all_of_it_and_on_nothing_around_it():
    texts = sorted({b"x" * size + end for size in range(40) for end in (b"", b"\x00", b"a", b"b")})
    together = hashing.hashes_of(pa.array([b"before", *texts], pa.large_binary())[1:]).tolist()
    assert together == [hashing.hashes_of(pa.array([text], pa.large_binary())).item() for text in texts]
    assert len(set(together)) == len(texts)


def test_label_files_may_differ_in_their_types_and_take_their_time_from_folders(tmp_path, capsys):
    write(tmp_path / f"in/day={day(0)}/f.parquet", id=[1, 2, 3, 4], score=[0.9, 0.8, 0.2, 0.1])
    write(tmp_path / f"labels/at={day(1)}/f.parquet", id=[1, 3])
    write(tmp_path / f"labels/at={day(2)}/f.parquet", ID=["3", "x"], label=[False, True])
    write(tmp_path / f"labels/at={day(3)}/f.parquet", id=[4.0])
    (tmp_path / "labels/_SUCCESS").touch()
    flags = "--id id --positives-only --label-time at --label-window 2d --period day"
    paths = [
        f"--{flag}={tmp_path / name}"
        for flag, name in (("input", "in"), ("labels", "labels"), ("output", "out"))
    ]
    assert main(["evaluate", *paths, *flags.split()]) == 0
    printed, result = capsys.readouterr().out, bm.load(tmp_path / "out")
    summary = "3 matched, 1 came too late, 1 matched nothing. The figures are final through 2026-01-01."
    assert f"labels: {summary}\n" in printed
    assert "4 rows, 1 positive" in printed
    assert not run_of(result)["warnings"]
    result.report(tmp_path / "report.html")
    assert summary in (tmp_path / "report.html").read_text()


def test_logged_decisions_meet_the_classes_that_the_join_gives(data):
    paid, labels = data
    paid = paid.assign(decision=np.where(paid.score > 0.5, "block", "pass"))
    settings = {
        "id": "id",
        "positives_only": True,
        "prediction": "decision",
        "positive": "block",
        "negative": "pass",
    }
    finished = evaluate(arrow(paid).to_pydict(), labels=labels[["id"]], **settings)
    expected = (
        pd.crosstab(np.where(paid.id.isin(labels.id), "block", "pass"), paid.decision).stack().to_dict()
    )
    assert {(r["actual"], r["predicted"]): r["count"] for r in finished.rows("class_confusion")} == expected


def test_parts_of_dates_that_meet_in_no_row_name_no_day(tmp_path):
    for number, path in enumerate(["month=1/day=30", "month=2/day=1"]):
        write(tmp_path / f"year=2026/{path}/f.parquet", id=[number], score=[0.9 - number / 2])
    settings = {"positives_only": True, "label_window": "1d", "as_of": "2026-03-01", "period": "day"}
    assert bm.evaluate(tmp_path, labels=pa.table({"id": [0]}), id="id", **settings).value("roc_auc") == 1


def latest_by_hand(history, step, window):
    """The class and age of a prediction's label. A repeat counts from its first time in the window."""
    within = [(at, label) for at, label in sorted(history) if -max(window, 7) <= at - step <= window]
    while len(within) > 1 and within[-2][1] == within[-1][1]:
        within.pop()
    return (within[-1][1], max(within[-1][0] - step, 0)) if within else None


@JOINS
@pytest.mark.parametrize("window", [2, 10])
def test_long_histories_of_shared_ids_equal_a_search_by_hand(join, window):
    random = np.random.default_rng(window)
    histories = [
        [(int(at), int(random.random() < 0.7)) for at in random.choice(40, random.integers(6), replace=False)]
        for _ in range(60)
    ]
    ids, steps = random.integers(60, size=150), random.integers(40, size=150)
    labels = [
        {"id": id_, "label": label, "at": day(at)} for id_, own in enumerate(histories) for at, label in own
    ]
    finished = evaluate(
        {"id": ids, "day": [*map(day, steps)], "row": range(150)},
        labels=pa.Table.from_pylist(labels),
        **{"id": "id", "score": "", "segment": "row", "period": "day", "label_time": "at"},
        **join | {"label_window": f"{window}d"},
    )
    arrivals = finished.result.to_pandas("label_arrivals").query("grain == 'all' and segment != 'all'")
    found = {
        row.segment: (row.positives, row.age)
        for row in arrivals.itertuples()
        if row.positives + row.negatives
    }
    expected = (latest_by_hand(histories[id_], step, window) for id_, step in zip(ids, steps, strict=True))
    assert found == {f"row={row}": label for row, label in enumerate(expected) if label}
    too_early = sum(
        bool(histories[id_]) and max(histories[id_])[0] < step - max(window, 7)
        for id_, step in zip(ids, steps, strict=True)
    )
    warnings = "\n".join(run_of(finished.result)["warnings"])
    assert f"the label of {too_early} rows is dated before the prediction by more than a week" in warnings


@JOINS
def test_labels_that_are_all_far_too_early_are_refused(join):
    settings = {"id": "id", "score": "", "period": "day", "label_time": "at", "label_window": "2d"} | join
    with pytest.raises(
        bm.InputError, match=r"no label counts .* Check `label_time`, or give a longer window"
    ):
        evaluate(
            {"id": [1], "day": [day(8)]},
            labels=pa.table({"id": [1], "label": [1], "at": [day(0)]}),
            **settings,
        )


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"]
)
@pytest.mark.parametrize("hourly", [False, True])
def test_many_instants_get_the_steps_of_each_alone(zone, hourly):
    window = LabelWindow(1, hourly, ZoneInfo(zone), "")
    instants = np.arange("2018-01-01", "2019-01-01", 97, "datetime64[m]").astype("datetime64[us]")
    expected = [window.instant(moment) for moment in instants.tolist()]
    assert instants_of(pa.array(instants), window).tolist() == expected
    assert steps_of(np.array(expected), window).tolist() == [*map(window.step_at, expected)]
