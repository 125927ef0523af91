"""`evaluate` with ten features, a night of it, and Evidently on two of its days."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import binmetrics_spark as bm
from benchmarks import contenders as run
from benchmarks.diagnosis import bare_scan, feature_log
from benchmarks.measuring import (
    bytes_on_disk,
    medians_by_turns,
    peak_megabytes,
    print_peaks,
    require,
    verdict,
)
from benchmarks.workloads import DATA, day_name
from tests.diagnosis.planted import FEATURES

# It reads the files, and then times PSI of each feature, as its own bins have it.
_EVIDENTLY = """
import sys, time, pandas as pd
from evidently import Report
from evidently.presets import DataDriftPreset
started = time.perf_counter()
before, now = (pd.read_parquet(path, columns=sys.argv[3:]) for path in sys.argv[1:3])
found = Report([DataDriftPreset(method="psi")]).run(now, before).dict()["metrics"]
print(time.perf_counter() - started, found[0]["value"]["count"])
"""


def features(spark):
    path = feature_log(100_000_000, 20)
    auc = run.job(path)
    for _ in range(2):  # the JVM compiles its reader only now
        bare_scan(spark, path)
    with peak_megabytes() as peaks:
        on_spark, bare, _, _ = medians_by_turns(
            {
                "evaluate with ten features": (partial(run.job, path, feature=FEATURES), auc),
                "Spark's bare scan": (partial(bare_scan, spark, path), 100_000_000, 0),
                "evaluate without them": (partial(run.job, path), auc),
                "with them, on the local engine": (
                    partial(run.job, path, feature=FEATURES, engine="local"),
                    auc,
                ),
            },
            rounds=3,
        ).values()
    print_peaks(peaks)
    verdict("evaluate with ten features / the bare scan", on_spark / bare, at_most=1.5)
    verdict("a worker's GB", peaks["worker"] / 1024, at_most=1)
    _night(path)
    _beside_evidently(path)


def _night(path: Path) -> None:
    for names in ([], FEATURES):
        with tempfile.TemporaryDirectory() as output:
            run.job(path, output=output, feature=names, until=day_name(18))
            run.job(path, output=output, feature=names)
            require("the night's files", bm.load(output).to_arrow("runs")["files_read"].to_pylist(), [1])
            size = sum(bytes_on_disk(Path(output, "counts")).values())
            name = f"monitor, {len(names)} features, {size / 1e6:.1f} MB of counts"
            medians_by_turns({name: (lambda: len(bm.monitor(output).failures), 0)}, rounds=3)


def _beside_evidently(path: Path) -> None:
    """The second day against the first, without segments. It gets an environment of its own."""
    if not (python := DATA / "evidently/bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", DATA / "evidently"], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "evidently", "pandas<3", "pyarrow"], check=True
        )
    days = [path / f"day={day_name(index)}" for index in range(2)]

    def ours() -> int:
        settings = {"period": "day", "until": day_name(1), "feature": FEATURES, "engine": "local"}
        result = bm.monitor(bm.evaluate(path, **settings), reference_until=day_name(0))
        return result.to_pandas("feature_drift")["alert"].sum()

    (seconds,) = medians_by_turns({"evaluate and monitor, two days": (ours, 0)}, rounds=3).values()
    command, quiet = [python, "-c", _EVIDENTLY, *days, *FEATURES], os.environ | {"DO_NOT_TRACK": "1"}
    with peak_megabytes() as peaks:
        theirs, drifted = map(float, subprocess.check_output(command, env=quiet).split())
    require("Evidently", drifted, 0)
    print(f"Evidently / ours: {theirs:.1f} s / {seconds:.1f} s = {theirs / seconds:.1f}")
    print_peaks({"Evidently": peaks["worker"]})


CASES = (features,)
