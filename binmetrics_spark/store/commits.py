"""A run exists only if its row in `runs` does. Until then it renews a marker, to show that it is alive."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from binmetrics_spark.errors import OutputError, first_line
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.store.layout import LIVE, RUN_ID, RUNS, RunFolders, file_name
from binmetrics_spark.store.parquet import parquet_bytes
from binmetrics_spark.tables import schemas

RunRow = dict[str, Any]
DEAD_AFTER_SECONDS = 3600
_RENEWAL_SECONDS = 60


def write_commit(run: RunFolders, row: Mapping[str, Any]) -> None:
    # The name tells the job, so that one listing finds each job's newest run.
    (run.folder(RUNS) / file_name(row["job"])).put(parquet_bytes(pa.Table.from_pylist([row], schemas.RUNS)))


def committed(output: StoragePath) -> dict[str, str]:
    """Run id -> job, oldest first."""
    jobs = {file_name(job): job for job in schemas.TABLES_OF_JOB}
    with as_output_error(output):
        paths = [info.path.split("/")[-2:] for info in (output / RUNS).children(recursive=True)]
    runs = {folder.removeprefix("run_id="): jobs[name] for folder, name in paths if name in jobs}
    return {run_id: runs[run_id] for run_id in sorted(runs) if RUN_ID.fullmatch(run_id)}


def newest_runs(output: StoragePath) -> dict[str, RunRow]:
    """Job -> its newest run."""
    newest = {job: run_id for run_id, job in committed(output).items()}
    return {job: read_commit(RunFolders(output, run_id), job) for job, run_id in newest.items()}


def read_commit(run: RunFolders, job: str) -> RunRow:
    location = run.folder(RUNS) / file_name(job)
    with as_output_error(location):
        content = location.get()
    try:
        (row,) = pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()
    except (OSError, ValueError) as error:
        raise OutputError(
            f"{location} is damaged ({first_line(error)}). Restore it, or delete it and run the job again. "
            "That loses no history"
        ) from None
    if row["format_version"] > schemas.FORMAT_VERSION:
        raise OutputError(
            f"{run.output} has format version {row['format_version']}, and this release reads up to "
            f"{schemas.FORMAT_VERSION}. Upgrade binmetrics-spark, or use another output folder"
        )
    return {"run_id": run.run_id, **dict.fromkeys(schemas.RUNS.names), **row}  # it may predate a column


@contextmanager
def heartbeat(run: RunFolders) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with suppress(OSError, OutputError):
                if run.marker.exists():  # a run that was taken for dead has lost its files, and stays dead
                    run.marker.put(b"")

    run.marker.put(b"")
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(OSError):
            run.marker.remove()


def require_live(run: RunFolders) -> None:
    with as_output_error(run.output):
        if not run.marker.exists():
            raise OutputError("this run stood still for so long that another removed its files. Run it again")


def live_runs(output: StoragePath) -> set[str]:
    """Also removes the stale markers."""
    live = set()
    for info in (output / LIVE).children():
        if RUN_ID.fullmatch(info.base_name):
            if time.time() - info.mtime_ns / 1e9 < DEAD_AFTER_SECONDS:
                live.add(info.base_name)
            else:
                RunFolders(output, info.base_name).marker.remove()
    return live
