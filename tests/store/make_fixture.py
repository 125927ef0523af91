"""Writes a fixture with the code of a released commit. It needs the git history, and Java for 81eed65.

python -m tests.store.make_fixture expired 81eed65 tests/store/format_1_expired --period day
python -m tests.store.make_fixture expired 522061d tests/store/format_2_undated --curve-points 10
python -m tests.store.make_fixture accepted 522061d tests/store/format_2_accepted
python -m tests.store.make_fixture tables 522061d tests/store/format_2_tables

`seen` gets all rows that ever were in the input, and `in` those that remain.
"""

import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from binmetrics_spark.tables.schemas import SCHEMAS
from tests.support.files import ROOT, predictions, write
from tests.support.processes import run

NIGHTLY = "evaluate --input in --output out --segment country --keep-expired --keep-runs 1"
_SLICED = "--input in.parquet --segment country --period day --grain week"
_APART = "--labels labels.parquet --id id --label-time reported --label-window 3d --positives-only"
# Each runs in a folder of its own, with `--output` added.
PINNED = {
    "sliced": [
        f"evaluate {_SLICED} --curve-points 10 --weight weight --threshold 0.3 0.5 --amount other"
        " --group user --protected country --min-recall 0.8 --top-k 50 --bins 16 --exact",
        f"compare {_SLICED} --score score other",
    ],
    "versions": [
        "evaluate --input in.parquet --model-column version --where 'user > 3' --curve-points 10",
        "compare --input in.parquet --model-column version --baseline v1 --id request",
    ],
    "classes": ["evaluate --input in.parquet --label country --prediction guess --score ''"],
    "labels": [f"evaluate --input in.parquet --period day --curve-points 10 {_APART}"],
    "spots": ["diagnose --input in.parquet --score skewed --feature country user"],
}


def expired(binmetrics, folder, *flags):
    for arriving, expiring in [((1, 2, 3), ()), ((4,), (1,)), ((), (2,))]:
        for day in arriving:
            for part, name in enumerate("ab"):
                rows = predictions(30, seed=2 * day + part).select(["label", "score", "weight", "country"])
                for copy in ("in", "seen"):
                    write(folder / copy / f"day=2026-01-0{day}/{name}.parquet", rows)
        for day in expiring:
            shutil.rmtree(folder / f"in/day=2026-01-0{day}")
        binmetrics(f"{NIGHTLY} --weight weight", *flags)


def accepted(binmetrics, folder):
    """The positive rate triples on the 12th. Three days expire, and one of the fourth's two files."""
    for day in range(1, 15):
        for part, name in enumerate("ab"):
            rows = payments(day, part)
            for copy in ("in", "seen"):
                write(folder / copy / f"day=2026-01-{day:02}/{name}.parquet", rows)
    binmetrics(f"{NIGHTLY} --period day --curve-points 10")
    for day in (1, 2, 3):
        shutil.rmtree(folder / f"in/day=2026-01-0{day}")
    (folder / "in/day=2026-01-04/a.parquet").unlink()
    binmetrics(f"{NIGHTLY} --period day --curve-points 10")
    binmetrics("monitor --output out --keep-runs 1")
    incidents = pq.read_table(folder / "out/incidents")["incident_id"].to_pylist()
    binmetrics("monitor --output out --keep-runs 1 --accept", *incidents)


def payments(day, part):
    random = np.random.default_rng([day, part])
    label = random.random(300) < (0.1 if day < 12 else 0.3)
    score = np.clip(random.normal(0.3 + 0.3 * label, 0.2), 0, 1).round(1)
    return pa.table({"label": label, "score": score, "country": ["DE"] * len(label)})


def tables(binmetrics, folder):
    """Each table as one file, beside the input."""
    rows, random = predictions(1200), np.random.default_rng(1)
    ids, country = np.arange(len(rows)), rows["country"].to_numpy()
    label, days = rows["label"].to_numpy(), np.datetime64("2026-01-01") + ids // 150
    more = {"id": ids, "day": days, "request": ids // 2, "version": np.where(ids % 2, "v2", "v1")}
    more["guess"] = np.where(random.random(len(ids)) < 0.7, country, "DE")
    more["skewed"] = np.where(country == "FR", rows["score"].to_numpy() / 8, rows["score"])
    more["label"] = np.repeat(label[::2], 2)  # a request has one label
    write(folder / "in.parquet", pa.table({name: rows[name] for name in rows.column_names} | more))
    reported = {"id": ids, "reported": days + random.integers(3, size=len(ids))}
    write(folder / "labels.parquet", pa.table(reported).filter(more["label"] == 1))
    for name, commands in PINNED.items():
        for command in commands:
            binmetrics(f"{command} --output out")
        for table in (path for path in (folder / "out").iterdir() if path.name in SCHEMAS):
            if len(found := pq.read_table(table, partitioning=None)):
                write(folder / name / f"{table.name}.parquet", found, {"compression": "zstd"})
        shutil.rmtree(folder / "out")


def make_fixture(kind, commit, folder, *flags):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "binmetrics_spark"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as code, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(code, filter="data")

        def binmetrics(command, *more):
            arguments = [sys.executable, "-m", "binmetrics_spark", *shlex.split(command), *more]
            finished = run(*arguments, cwd=folder, PYTHONPATH=code, SPARK_LOCAL_IP="127.0.0.1")
            if finished.returncode:
                sys.exit(finished.stderr)

        {"expired": expired, "accepted": accepted, "tables": tables}[kind](binmetrics, folder, *flags)


if __name__ == "__main__":
    make_fixture(*sys.argv[1:3], Path(sys.argv[3]).resolve(), *sys.argv[4:])
