"""Writes an output folder with expired history, using the code of a released commit.

python -m tests.store.make_fixture 81eed65 tests/store/format_1_expired

Further arguments go to `evaluate`.
It needs the git history and Java. `seen` gets all rows that ever were in the input, `in` those that remain.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

from tests.support.files import ROOT, predictions, write
from tests.support.processes import run

FLAGS = "--input in --output out --weight weight --segment country --period day --keep-expired --keep-runs 1"
# The days that arrive and the days that expire before each run.
NIGHTS = [((1, 2, 3), ()), ((4,), (1,)), ((), (2,))]


def make_fixture(commit, folder, *flags):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "binmetrics_spark"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as code, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(code, filter="data")
        for arriving, expiring in NIGHTS:
            for day in arriving:
                for part, name in enumerate("ab"):
                    rows = predictions(30, seed=2 * day + part).select(
                        ["label", "score", "weight", "country"]
                    )
                    for copy in ("in", "seen"):
                        write(folder / copy / f"day=2026-01-0{day}/{name}.parquet", rows)
            for day in expiring:
                shutil.rmtree(folder / f"in/day=2026-01-0{day}")
            command = [sys.executable, "-m", "binmetrics_spark", "evaluate", *FLAGS.split(), *flags]
            finished = run(*command, cwd=folder, PYTHONPATH=code, SPARK_LOCAL_IP="127.0.0.1")
            if finished.returncode:
                sys.exit(finished.stderr)


if __name__ == "__main__":
    make_fixture(sys.argv[1], Path(sys.argv[2]).resolve(), *sys.argv[3:])
