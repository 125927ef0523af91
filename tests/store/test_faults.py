"""Whatever goes wrong, readers see one whole run, and the next run is right."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark import TaskContext

import binmetrics_spark as bm
from binmetrics_spark.engine.spark import SparkEngine
from binmetrics_spark.store.commits import DEAD_AFTER_SECONDS
from tests.support.files import (
    ROOT,
    assert_same_tables,
    documented_sql,
    predictions,
    row_of,
    run_of,
    write,
    write_days,
)
from tests.support.processes import run

SETTINGS = {"period": "day", "segment": "country", "keep_runs": 1}
FLAGS = ["--period", "day", "--segment", "country", "--keep-runs", "1"]
# On Spark, steps 1-2 mark the run, 3-4 write the ledger, 5-13 link a week, 14-15 write the index, 16-25 the
# empty tables and 26-27 the commit; the rest vacuum. The local engine's tasks write in the driver's process,
# so it has more steps before the commit.
COMMIT_STEP = {"spark": 27, "local": 65}
FILES = (2, 4, 6, 9, 12, 15, 18)
KILL_POINTS = [
    *(("spark", "step", number) for number in (*range(1, 31), 33, 36, 44, 54)),
    *(("local", "step", number) for number in range(1, COMMIT_STEP["local"] + 19)),
    *(("spark", "file", number) for number in FILES),
]
IN_EVERY_RUN = [
    ("spark", "file", 6),
    *(("local", "step", COMMIT_STEP["local"] + after) for after in (-20, -1, 2)),
]


def kill_point(engine, kind, number):
    marks = [pytest.mark.cluster] * (engine == "spark")
    marks += [pytest.mark.exhaustive] * ((engine, kind, number) not in IN_EVERY_RUN)
    return pytest.param(engine, kind, number, marks=marks)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Last night's output, and what tonight's should be."""
    folder = tmp_path_factory.mktemp("nights")
    write_days(folder / "in", days=3, rows=200)
    write(folder / "in/day=2025-12-28/part-0.parquet", predictions(200, seed=8))  # a week that is taken over
    old = bm.evaluate(folder / "in", output=folder / "old", **SETTINGS)
    write(folder / "in/day=2026-01-04/part-0.parquet", predictions(200, seed=9))
    return folder, old, bm.evaluate(folder / "in", output=folder / "new", **SETTINGS)


@pytest.fixture
def output(nights, tmp_path):
    return shutil.copytree(nights[0] / "old", tmp_path / "out")


def assert_whole(output, expected):
    assert_same_tables(bm.load(output), expected)
    assert documented_sql(output) == [("score", pytest.approx(expected.value("roc_auc"), abs=1e-12))]


@pytest.mark.parametrize(("killed_engine", "kind", "number"), [kill_point(*point) for point in KILL_POINTS])
def test_a_killed_driver_leaves_one_whole_run(nights, output, killed_engine, kind, number):
    folder, old, new = nights
    arguments = ["evaluate", "--input", folder / "in", "--output", output, "--engine", killed_engine, *FLAGS]
    killed = run(sys.executable, ROOT / "tests/support/dying.py", kind, number, *arguments)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    has_committed = run_of(bm.load(output))["run_id"] != run_of(old)["run_id"]
    assert kind == "file" or has_committed == (number >= COMMIT_STEP[killed_engine])
    assert_whole(output, new if has_committed else old)

    for marker in output.glob("_live/2*"):
        os.utime(marker, (0, time.time() - DEAD_AFTER_SECONDS - 1))
    latest = run_of(bm.evaluate(folder / "in", output=output, **SETTINGS))
    assert_whole(output, new)
    assert {path.parent.name for path in output.glob("metrics/*/*")} == {f"run_id={latest['run_id']}"}


def test_tasks_that_fail_after_writing_count_nothing_twice(spark, nights, output, monkeypatch):
    stage = SparkEngine._stage

    def fail_once(batches):
        finished = list(batches)
        if TaskContext.get().attemptNumber() == 0:
            raise RuntimeError("lost")
        yield from finished

    def unreliable(*arguments):
        frame = stage(*arguments)
        return frame.mapInArrow(fail_once, frame.schema)

    with monkeypatch.context() as patch:
        patch.setattr(SparkEngine, "_stage", unreliable)
        bm.evaluate(nights[0] / "in", output=output, full=True, **SETTINGS)
    assert_whole(output, nights[2])


def test_two_runs_at_once(engine, nights, output):
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(bm.evaluate, nights[0] / "in", output=output, full=f, **SETTINGS)
            for f in (True, False)
        ]
    assert run_of(bm.load(output))["run_id"] == max(run_of(run.result())["run_id"] for run in runs)
    assert {run_of(run.result())["engine"] for run in runs} == {engine}
    assert_whole(output, nights[2])
    after = bm.evaluate(nights[0] / "in", output=output, **SETTINGS)
    assert (run_of(after)["files_read"], run_of(after)["warnings"]) == (0, [])
    assert_whole(output, nights[2])


def test_all_that_a_commit_names_is_on_disk_before_it(nights, tmp_path, monkeypatch):
    output, fsync, before, after = tmp_path / "new/out", os.fsync, set(), set()

    def watched(descriptor):
        (after if any(output.glob("runs/*/*.parquet")) else before).add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    bm.evaluate(nights[0] / "in", output=output, **SETTINGS)
    (commit,), files = output.glob("runs/*/*.parquet"), list(output.glob("*/*/*.parquet"))
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(tmp_path)}
    assert [path for path in {*files, *folders} if path.stat().st_ino not in before] == [commit.parent]
    assert commit.parent.stat().st_ino in after


def test_a_full_disk(nights, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        output = shutil.copytree(nights[0] / "old", disk / "out")
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 60_000))
        with pytest.raises(bm.OutputError, match=r"(?i)no space left"):
            bm.evaluate(nights[0] / "in", output=output, **SETTINGS)
        assert_whole(output, nights[1])
        (disk / "ballast").unlink()
        bm.evaluate(nights[0] / "in", output=output, **SETTINGS)
        assert_whole(output, nights[2])
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_the_vacuum_spares_live_runs_and_other_peoples_files(nights, output):
    live, dead = (f"20260101T000000000000Z-0000000{number}" for number in (1, 2))
    (old_folder,) = output.glob("metrics/*")
    (output / "_live").mkdir(exist_ok=True)
    (output / "_live" / live).touch()
    spared = [
        old_folder / "mine.parquet",
        output / "metrics/notes/binmetrics-0.parquet",
        output / f"curves/run_id={live}/binmetrics-0.parquet",
    ]
    removed = [*old_folder.iterdir(), output / f"curves/run_id={dead}/binmetrics-0.parquet"]
    for path in [*spared, removed[-1]]:
        write(path, a=[1])
    result = bm.evaluate(nights[0] / "in", output=output, **SETTINGS)
    assert all(path.exists() for path in spared)
    assert not any(path.exists() for path in removed)
    assert row_of(result, "class_balance")["rows"] == 1000
