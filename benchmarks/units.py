"""What `unit` adds to a job's time, and to its stored counts."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import contenders as run
from benchmarks.measuring import bytes_on_disk, medians_by_turns, peak_megabytes, print_peaks, verdict
from benchmarks.workloads import Workload

_USERS = 1_000_000


def units(spark):
    for users_as_text in (False, True):
        workload = Workload(100_000_000, 20, users=_USERS, users_as_text=users_as_text)
        _compare(spark, workload, "text ids" if users_as_text else "numeric ids", rounds=5)
    _compare(spark, Workload(10_000_000, 10, countries=1000, users=_USERS), "10,000 groups", rounds=3)


def _compare(spark, workload: Workload, name: str, rounds: int) -> None:
    path, auc = workload.path, run.rapid(workload.path)
    for engine in run.ENGINES:
        with peak_megabytes() as peaks:
            plain, with_unit, column = medians_by_turns(
                {
                    f"the plain job, {engine}": (partial(run.job, path, engine=engine), auc),
                    f"with unit, {name}": (partial(run.job, path, engine=engine, unit="user"), auc),
                    "reading that column": (
                        partial(run.read_column, spark, engine, path, "user"),
                        workload.rows,
                        0,
                    ),
                },
                rounds,
            ).values()
        print_peaks(peaks)
        if workload.countries == Workload.countries:
            allowed = 1.6 * plain + column
            verdict(f"with unit / (1.6 x plain + reading), {engine}", with_unit / allowed, at_most=1)
        else:
            print(f"with unit / plain, {engine}: {with_unit / plain:.2f}")
    without, by_bucket = (_stored_bytes(path, unit) for unit in ("", "user"))
    verdict(f"stored counts, {by_bucket / 1e6:.1f} / {without / 1e6:.1f} MB", by_bucket / without, at_most=3)


def _stored_bytes(path: Path, unit: str) -> int:
    with tempfile.TemporaryDirectory() as output:
        run.job(path, output=output, engine="local", unit=unit)
        return sum(bytes_on_disk(Path(output, "counts")).values())


CASES = (units,)
