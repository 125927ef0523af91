"""The `runs` table. A run exists only if its row does."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from binmetrics_spark.errors import OutputError, first_line
from binmetrics_spark.store.layout import RUN_ID, RUNS, RunFolders, file_name
from binmetrics_spark.store.parquet import parquet_bytes
from binmetrics_spark.store.paths import StoragePath, as_output_error
from binmetrics_spark.tables import schemas

RunRow = dict[str, Any]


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
