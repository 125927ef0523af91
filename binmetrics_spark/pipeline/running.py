"""What surrounds every job: its run id, retries, the commit, the catalog, and tidying up."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from binmetrics_spark.errors import DamagedCountsError, InputChangedError, OutputError, UnreachableError, log
from binmetrics_spark.pipeline.cluster import Cluster
from binmetrics_spark.pipeline.counted import Counted
from binmetrics_spark.pipeline.memory_tables import MemoryTables
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source, open_source
from binmetrics_spark.store.catalog import Database
from binmetrics_spark.store.commits import RunRow, newest_runs, write_commit
from binmetrics_spark.store.heartbeat import heartbeat, require_live
from binmetrics_spark.store.layout import RunFolders, new_run_id
from binmetrics_spark.store.paths import StoragePath, as_output_error, locate
from binmetrics_spark.store.table_files import FolderTables, write_missing_tables
from binmetrics_spark.store.vacuum import remove_run, surplus_runs, vacuum
from binmetrics_spark.tables.schemas import FORMAT_VERSION, RUNS, TABLES_OF_JOB
from binmetrics_spark.version import VERSION

_ATTEMPTS = 3
_MOST_MESSAGES = 100  # in a `runs` row; the tables hold all failures


@dataclass
class Job:
    """One attempt. The job's work fills in the last three fields."""

    cluster: Cluster
    earlier: dict[str, RunRow]  # each job's newest run in the output folder
    suspects_damage: bool
    settings: Settings
    counted: Counted | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # for the `runs` row

    @property
    def tables(self) -> FolderTables | MemoryTables:
        return FolderTables(self.cluster.run) if self.cluster.run else MemoryTables(self.cluster.table_frames)


@dataclass(frozen=True)
class Run:
    row: RunRow
    tables: FolderTables | MemoryTables
    counted: Counted | None = None  # of an evaluation that was not stored

    @property
    def settings(self) -> Settings:
        return Settings.of_json(self.row["settings"])


def run_scan(
    spark: SparkSession,
    name: str,
    frame: DataFrame | None,
    settings: Settings,
    work: Callable[[Job, Source], None],
) -> Run:
    """Start afresh after a fault that another attempt can get around."""
    use_hadoop, suspects_damage, attempts = False, False, 1

    def scan(job: Job) -> None:
        output = job.cluster.run.output if job.cluster.run else None
        source = open_source(spark, frame, output, settings, use_hadoop)
        job.settings, job.facts["reader"], job.suspects_damage = (
            source.settings,
            source.reader,
            suspects_damage,
        )
        work(job, source)

    while True:
        try:
            return run_job(spark, name, settings, scan)
        except UnreachableError as error:
            if use_hadoop or settings.reader == "arrow":
                raise
            log.info("%s; using the Spark reader", error)
            use_hadoop = True
        except (InputChangedError, DamagedCountsError) as error:
            if (attempts := attempts + 1) > _ATTEMPTS:
                raise
            log.info("%s; starting again", error)
            suspects_damage |= isinstance(error, DamagedCountsError)


def run_job(spark: SparkSession, name: str, settings: Settings, work: Callable[[Job], None]) -> Run:
    started, output = datetime.now(UTC), locate(settings.output, spark) if settings.output else None
    run_id = new_run_id(max((row["run_id"] for row in _newest(output).values()), default=None))
    run = RunFolders(output, run_id) if output else None
    with heartbeat(run) if run else nullcontext():
        with _removed_on_failure(run), _warnings() as warnings:
            # Read again now that the run is marked: from here on, nobody removes the counts it builds on.
            job = Job(Cluster(spark, run), _newest(output), False, settings)
            database = Database(spark, settings.database, output) if settings.database and output else None
            if database:
                database.prepare()
            work(job)
            row: RunRow = dict.fromkeys(RUNS.names) | {"failures": [], **job.facts}
            row |= {
                "job": name,
                "started_at": started,
                "finished_at": datetime.now(UTC),
                "format_version": FORMAT_VERSION,
                "binmetrics_version": VERSION,
                "spark_version": spark.version,
                "settings": json.dumps(asdict(job.settings)),
                "warnings": _shortened([*(row["warnings"] or []), *warnings]),
                "failures": _shortened(row["failures"]),
            }
            if run:
                write_missing_tables(run, list(TABLES_OF_JOB[name]))
                require_live(run)
                write_commit(run, row)
        if run:
            _after_commit(run, name, database, settings)
    return Run({"run_id": run_id, **row}, job.tables, None if run else job.counted)


def _newest(output: StoragePath | None) -> dict[str, RunRow]:
    return newest_runs(output) if output else {}


def _after_commit(run: RunFolders, name: str, database: Database | None, settings: Settings) -> None:
    surplus = set(surplus_runs(run.output, name, settings.keep_runs)) - {run.run_id}
    if database:
        database.publish(leaving=surplus)
    try:
        with as_output_error(run.output):
            vacuum(run.output, run.run_id, surplus)
    except OutputError as error:
        log.warning("old runs were not removed: %s", error)


def _shortened(messages: list[str]) -> list[str]:
    rest = len(messages) - _MOST_MESSAGES
    return [*messages[:_MOST_MESSAGES], f"and {rest:,} more"] if rest > 0 else messages


@contextmanager
def _removed_on_failure(run: RunFolders | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if run:
            with suppress(OSError):
                run.marker.remove()  # first, so that tasks that are still running stop writing
                remove_run(run)
        raise


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Those of this thread, since jobs may run side by side."""
    messages: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.thread == thread:
            messages.append(record.getMessage())
        return True

    log.addFilter(note)
    try:
        yield messages
    finally:
        log.removeFilter(note)
