"""Bad labels and bad settings: exit code 2, the cause, and nothing published."""

from datetime import date, timedelta

import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from tests.support.files import write

DATED = "--positives-only --label-time at"
SOON = str(date.today() + timedelta(3))


def run(tmp_path, labels, flags, job="evaluate"):
    columns = {"id": [1, 2], "score": [0.9, 0.1], "other": [0.5, 0.6], "year": [2026, 2026]}
    write(tmp_path / "in/day=2026-01-01/f.parquet", **columns)
    write(tmp_path / "labels/f.parquet", **labels)
    paths = [
        f"--{flag}={tmp_path / name}"
        for flag, name in (("input", "in"), ("labels", "labels"), ("output", "out"))
    ]
    return main([job, *paths, "--id", "id", *flags.split()])


@pytest.mark.parametrize(
    ("labels", "flags", "cause"),
    [
        ({"id": [1, 1], "label": [0, 1]}, "", 'the id 1 has the conflicting labels "0" and "1", and no time'),
        ({"id": [1, 7, 7], "label": [1, 0, 1]}, "--probe-megabytes 0", "the id 7 has the conflicting labels"),
        (
            {"id": [1] * 3, "label": [1, 0, 1], "at": ["2026-01-02"] * 3},
            DATED,
            "at the same time, 2026-01-02",
        ),
        ({"id": [1.5], "label": [1]}, "", "holds double values such as 1.5, which may have been rounded"),
        ({"id": [2.0**53], "label": [1]}, "", "may have been rounded and so cannot be matched"),
        ({"id": [[1]], "label": [1]}, "", "not single values"),
        ({"id": ["x" * 5000], "label": [1]}, "", "has an id of more than 4,096 bytes"),
        ({"id": ["p-1"], "label": [1]}, "", 'Column "id" has ids such as 1, and "id" in `labels` has "p-1"'),
        ({"id": [date(2026, 1, 1)]}, "--positives-only --probe-megabytes 0", "no label matches a prediction"),
        ({"id": [None], "label": [1]}, "", "in `labels` has NULL"),
        ({"id": [1, 9], "at": ["2026-01-02", SOON]}, DATED, f"1 label dated in the future, such as {SOON}"),
        ({"id": [1], "at": pa.array([2**31 - 1], pa.date32())}, DATED, "dated in the future"),
        ({"id": [1, 2], "at": ["2026-01-02", None]}, DATED, "1 label without a time"),
        ({"id": [1], "at": ["01/02/2026"]}, DATED, '"01/02/2026", which is ambiguous or not a time'),
        ({"id": [1], "at": [1767225600]}, DATED, "ambiguous or not a time"),
        (
            {"id": [1], "at": ["2026-01-02"]},
            f"{DATED} --period day --label-window 6h",
            "in hours needs times",
        ),
        ({"id": [1], "at": ["2026-01-02 10:00"]}, f"{DATED} --period day --label-window 6h", "names no hour"),
        ({"id": [1], "at": ["2026-01-02"]}, f"{DATED} --period year --label-window 1d", "names no day"),
        ({"id": [1]}, "", "give --positives-only if being listed means positive"),
        ({"id": [1]}, "--positives-only --label fraud", 'in `labels`, there is no column "fraud"'),
        ({"key": [1]}, "--positives-only", "Name it with --label-id"),
        ({"id": [1, 2], "label": ["won", "lost"]}, "--positives-only", "Say which is positive"),
        ({"id": [1]}, "--positives-only --prediction year", "name both of its classes"),
        ({"id": pa.array([], pa.int64())}, "--positives-only", "in `labels`, the table has no rows"),
        ({"id": [1]}, f"{DATED} --label-window 45d", "`label_window` needs `period`"),
        ({"id": [1]}, f"{DATED} --period day --label-window 45", "Give days or hours: 45d, 6h"),
        ({"id": [1]}, "--period day --label-window 45d", "needs `label_time` or `as_of`"),
        ({"id": [1]}, f"{DATED} --as-of 1/2/2026", '`as_of` cannot be "1/2/2026"'),
        ({"id": [1]}, "--label-id a,b", "the same number of each"),
        ({"id": [1]}, "--labels-table t", "give `labels` or `labels_table`, not both"),
    ],
)
def test_the_cause_is_named_and_nothing_is_published(labels, flags, cause, tmp_path, capsys):
    assert run(tmp_path, labels, flags) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("out/**/*.parquet"))


def test_as_of_leaves_out_a_label_from_the_future(tmp_path):
    assert run(tmp_path, {"id": [1, 2], "at": ["2026-01-02", SOON]}, f"{DATED} --as-of {date.today()}") == 0
    assert bm.load(tmp_path / "out").value("roc_auc") == 1


def test_a_range_of_open_days_may_have_no_match_yet(tmp_path, capsys):
    flags = f"{DATED} --period day --label-window 9d --since 2026-01-01"
    assert run(tmp_path, {"id": [0], "at": ["2026-01-02"]}, flags) == 0
    assert "warning: no label matches a prediction" in capsys.readouterr().out


def test_a_comparison_needs_a_closed_day(tmp_path, capsys):
    flags = f"{DATED} --period day --label-window 9d --score score other"
    assert run(tmp_path, {"id": [1], "at": ["2026-01-02"]}, flags, "compare") == 2
    assert "every period is still waiting for labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"id": "id"}, "`id` needs the labels to join"),
        ({"labels": "somewhere"}, "`labels` is for a join, which needs `id`"),
        ({"labels": pa.table({"id": [1]})}, "`labels` is for a join, which needs `id`"),
        ({"positives_only": True}, "`positives_only` is for a join"),
        ({"labels": {1}, "id": "id"}, "`labels` must be a path"),
        ({"labels": "s3://key:secret@bucket/labels", "id": "id"}, "[Cc]redentials"),
    ],
)
def test_half_a_join_is_refused(settings, cause):
    with pytest.raises(bm.SettingsError, match=cause):
        bm.evaluate(pa.table({"id": [1], "score": [0.5], "label": [1]}), **settings)
