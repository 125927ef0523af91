"""What surrounds every job: its run id, its tables, the commit, the catalog and the vacuum."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.choice import Choice, choose_engine
from binmetrics_spark.engine.dataset import Collected, Dataset, Engine, Step
from binmetrics_spark.engine.session import SparkSession, start_session
from binmetrics_spark.errors import OutputError, counted, log, quoted, recorded_warnings, some, warn
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error, locate
from binmetrics_spark.plan import Head, Plan
from binmetrics_spark.settings import SCANS, Settings
from binmetrics_spark.store.cache import Cache, ResultFile, load_cache, reuse_files
from binmetrics_spark.store.commits import RunRow, heartbeat, newest_runs, require_live, write_commit
from binmetrics_spark.store.layout import RunFolders, new_run_id
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.result_tables import (
    WRITTEN,
    FileLayout,
    FolderTables,
    MemoryTables,
    complete_tables,
    listed_name,
    persist_parts,
    write_parts,
)
from binmetrics_spark.store.vacuum import remove_counts, remove_run, surplus_runs, vacuum, warn_of_old_runs
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.schemas import FORMAT_VERSION, RUNS, SCHEMAS, TABLES_OF_FORMAT_1, TABLES_OF_JOB
from binmetrics_spark.version import VERSION

if TYPE_CHECKING:
    from binmetrics_spark.store.catalog import Database

_MOST_MESSAGES = 100  # in a `runs` row; the tables hold all failures


@dataclass(frozen=True)
class Run:
    row: RunRow
    tables: FolderTables | MemoryTables
    ledger: Ledger | None = None  # of an evaluation that was not stored

    @property
    def plan(self) -> Plan:
        return Plan.of_json(self.row["settings"])


def stored_run(output: StoragePath, row: RunRow) -> Run:
    """A table that its commit does not list is newer than the run."""
    run, listed = RunFolders(output, row["run_id"]), row["result_files"]
    present = {file.partition("/")[0] for file in listed} if listed else TABLES_OF_FORMAT_1
    return Run(row, FolderTables(run, listed, SCHEMAS.keys() - present))


class Transaction:
    """A run that is at work. Without `folders`, its tables and counts stay with the engine."""

    def __init__(self, job: str, engine: Engine, output: StoragePath | None) -> None:
        self.job, self.engine, self.output = job, engine, output
        self.run_id = new_run_id(max((row["run_id"] for row in _newest(output).values()), default=None))
        self.folders = RunFolders(output, self.run_id) if output else None
        self.earlier: dict[str, RunRow] = {}  # each job's newest run in the output folder
        self.warnings: list[str] = []
        self.is_guessing = True  # whether the settings' `inferred` has yet to be confirmed by a scan
        self.trusts_counts = True  # until an attempt has met a damaged file of them
        self.files: set[str] = set()  # of results, as the commit lists them
        self.weeks: Mapping[Period, str] = {}  # by which the tables' files are laid out
        self._started, self._stages, self._persisted = datetime.now(UTC), count(), list[Any]()

    @property
    def tables(self) -> FolderTables | MemoryTables:
        if self.folders:
            return FolderTables(self.folders, self.files)
        return MemoryTables(self.engine, self._persisted)

    @property
    def previous(self) -> RunFolders | None:
        """The newest run of the same job."""
        row = self.earlier.get(self.job)
        return RunFolders(self.output, row["run_id"]) if self.output and row else None

    def write_tables(self, dataset: Dataset[Any], doing: str) -> Collected:
        """Runs a dataset whose stages also yield `TablePart`s."""
        outputs = self.engine.run(dataset.after_each_stage(self._table_step), doing, not self.folders)
        if not self.folders:
            self._persisted.append(outputs.persisted)
        self.files.update(*outputs.collected[WRITTEN])
        return outputs.collected

    def write_rows(self, parts: Sequence[TablePart], by_time: bool = False) -> None:
        """For the few rows that the driver makes. Those `by_time` are cached with their week."""
        if self.folders:
            layout = FileLayout(self.folders, self.weeks if by_time else {}, None)
            written = write_parts(layout, next(self._stages), iter(parts))
            self.files.update(*(files for _, files in written))
        else:
            self.write_tables(Dataset.of([parts]), "keeping the tables")

    def cache(self) -> Cache:
        return load_cache(self.previous) if self.previous and self.trusts_counts else {}

    def reuse(self, files: Collection[ResultFile]) -> None:
        """Of the previous run."""
        if files and self.previous and self.folders:
            log.info("reusing %s of the tables", counted(len(files), "unchanged file"))
            reuse_files(self.engine, files, self.previous, self.folders)
            self.files.update(listed_name(file.table, file.name) for file in files)

    def complete_tables(self, names: Sequence[str]) -> None:
        if self.folders:
            self.files.update(complete_tables(self.folders, names, self.files))

    def commit(self, plan: Plan, ledger: Ledger | None = None, **columns: Any) -> Run:
        """A job's last step. `columns` are those of the `runs` row that the job knows."""
        engine = self.engine
        if self.job in SCANS and (earlier := self.earlier.get(self.job)):
            _warn_of_hiding(earlier, plan.head)
        if self.output and not plan.settings.keep_runs:
            with suppress(OutputError):  # as when another run is removing them
                warn_of_old_runs(self.output, self.job)
        row: RunRow = dict.fromkeys(RUNS.names) | {"inferred": plan.inferred.as_json()} | columns
        row |= {
            "run_id": self.run_id,
            "job": self.job,
            "started_at": self._started,
            "finished_at": datetime.now(UTC),
            "format_version": FORMAT_VERSION,
            "binmetrics_version": VERSION,
            "spark_version": engine.session.version if engine.session and engine.name == "spark" else None,
            "engine": engine.name,
            "settings": plan.settings.as_json(),
            "warnings": _shortened(list(dict.fromkeys([*(row["warnings"] or []), *self.warnings]))),
            "failures": _shortened(row["failures"] or []),
        }
        if self.folders:
            require_live(self.folders)  # first too, because it explains files that are gone
            if self.job in ("compare", "diagnose"):  # no later run builds on their counts
                remove_counts(self.folders)
            self.complete_tables(list(TABLES_OF_JOB[self.job]))
            row["result_files"] = sorted(self.files)
            require_live(self.folders)
            write_commit(self.folders, row)
        return Run(row, self.tables, None if self.folders else ledger)

    def _table_step(self) -> Step:
        if not self.folders:
            return persist_parts
        return partial(write_parts, FileLayout(self.folders, self.weeks, self.previous), next(self._stages))


@contextmanager
def transaction(job: str, settings: Settings, engine: Engine) -> Iterator[Transaction]:
    """A block that fails leaves nothing behind."""
    run = Transaction(job, engine, locate(settings.output, engine.session) if settings.output else None)
    with heartbeat(run.folders) if run.folders else nullcontext():
        with _removed_on_failure(run.folders), recorded_warnings() as run.warnings:
            # Read now that the run is marked: from here on, nobody removes the counts that it builds on.
            run.earlier = _newest(run.output)
            database = _prepared_database(run, settings)
            yield run
        if run.folders:
            _after_commit(run.folders, job, database, settings)


def engine_for(run: Run, settings: Settings, session: SparkSession | None) -> Engine:
    """The engine of a job that reads a finished run."""
    if not isinstance(run.tables, MemoryTables):
        return choose_engine(settings, None, session)
    holder = run.tables.engine
    why = f"the {holder.name} engine holds this result, which was not written"
    return choose_engine(settings, Choice(holder.name, why), holder.session)


def _prepared_database(run: Transaction, settings: Settings) -> "Database | None":
    if not (settings.database and run.output):
        return None
    from binmetrics_spark.store.catalog import Database

    session = run.engine.session or start_session("`database` is in Spark's catalog")
    database = Database(session, settings.database, run.output)
    database.prepare()
    return database


def _newest(output: StoragePath | None) -> dict[str, RunRow]:
    return newest_runs(output) if output else {}


def _after_commit(run: RunFolders, name: str, database: "Database | None", settings: Settings) -> None:
    surplus = set(surplus_runs(run.output, name, settings.keep_runs)) - {run.run_id}
    if database:
        database.publish(leaving=surplus)
    try:
        with as_output_error(run.output):
            vacuum(run.output, run.run_id, surplus)
    except OutputError as error:
        warn("old runs were not removed: %s", error)


def _warn_of_hiding(earlier: RunRow, head: Head) -> None:
    before = Plan.of_json(earlier["settings"])
    if (before.head.label or "").casefold() != (head.label or "").casefold():
        what = f"the label {quoted(before.head.label)}" if before.head.label else "rows without labels"
    elif left := [
        name for name in before.head.models if name.casefold() not in map(str.casefold, head.models)
    ]:
        what = some(map(quoted, left))
    else:
        return
    warn(
        "this run hides the results for %s (run %s), since readers take the newest run. "
        "Give each its own output folder",
        what,
        earlier["run_id"],
    )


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
