"""What surrounds every job: its run id, its tables, the commit, the catalog and the vacuum."""

import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.choice import Choice, choose_engine
from binmetrics_spark.engine.dataset import Collected, Dataset, Engine
from binmetrics_spark.engine.session import SparkSession, start_session
from binmetrics_spark.errors import (
    DamagedCountsError,
    OutputChangedError,
    OutputError,
    SettingsError,
    counted,
    log,
    quoted,
    recorded_warnings,
    some,
    warn,
)
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error, locate
from binmetrics_spark.heads import Heads
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import SCANS, Settings
from binmetrics_spark.sources.columns import is_among
from binmetrics_spark.store.cache import Cache, FolderCache, Memo, ResultFile, reuse_files
from binmetrics_spark.store.commits import RunRow, heartbeat, newest_runs, require_live, write_commit
from binmetrics_spark.store.layout import COMPARED, RunFolders, new_run_id
from binmetrics_spark.store.ledger import Ledger, load_compared_ledger, load_ledger, save_ledger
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
from binmetrics_spark.store.state_files import compacted
from binmetrics_spark.store.vacuum import (
    newest_ledger,
    remove_counts,
    remove_run,
    surplus_runs,
    vacuum,
    warn_of_old_runs,
)
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.naming import Naming, read_by_model
from binmetrics_spark.tables.reading import Where
from binmetrics_spark.tables.schemas import FORMAT_VERSION, RUNS, SCHEMAS, TABLES_OF_FORMAT_1, TABLES_OF_JOB
from binmetrics_spark.version import VERSION

if TYPE_CHECKING:
    from binmetrics_spark.store.catalog import Database

_GARBAGE_THRESHOLD = 100_000  # of new objects before Python looks for cycles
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
    """A run that is at work, and whose tables and counts stay with the engine."""

    output: StoragePath | None = None
    folders: RunFolders | None = None  # where tasks write
    previous: RunFolders | None = None  # the newest run of the same job
    codes_keys = False  # as dictionaries, which pays only in files

    def __init__(self, job: str, engine: Engine, after: str | None = None) -> None:
        self.job, self.engine, self.run_id = job, engine, new_run_id(after)
        self.earlier: dict[str, RunRow] = {}  # each job's newest run
        self.warnings: list[str] = []
        self.is_guessing = True  # whether the plan's `inferred` has yet to be confirmed by a scan
        self.trusts_counts = True  # until an attempt has met a damaged file of them
        self.weeks: Mapping[Period, str] = {}  # by which the tables' files are laid out
        self.naming: Naming | None = None  # without one, rows have their `head` already
        self.memo = Memo()
        self._started, self._persisted = datetime.now(UTC), list[Any]()

    @property
    def tables(self) -> FolderTables | MemoryTables:
        return MemoryTables(self.engine, self._persisted)

    def read(self, name: str, where: Where | None, columns: Sequence[str] | None) -> pa.Table:
        """Its own rows, with the models' names as they were before they were written."""
        assert self.naming
        return read_by_model(self.tables, self.naming.heads, name, where, columns)

    def write_tables(self, dataset: Dataset[Any], doing: str) -> Collected:
        """Runs a dataset whose stages also yield `TablePart`s."""
        keeping = dataset.after_each_stage(lambda: partial(_named, self.naming, persist_parts))
        collected, persisted = self.engine.run(keeping, doing, True)
        self._persisted.append(persisted)
        return collected

    def write_rows(self, parts: Sequence[TablePart], by_time: bool = False) -> None:
        """For the few rows that the driver makes. Those `by_time` are cached with their week."""
        self.write_tables(Dataset.of([parts]), "keeping the tables")

    def complete_tables(self, names: Sequence[str]) -> None:
        """Before they are read."""

    def discard_tables(self) -> None:
        """Before they are written once more."""

    def cache(self, ledger: Ledger, calendar: Calendar, settings: Settings, more: object) -> Cache:
        """`more` is whatever else the cached things are made from."""
        return Cache()

    def reuse(self, files: Collection[ResultFile]) -> None:
        """Of the previous run."""

    def earlier_ledger(self, settings: Settings) -> Ledger:
        if settings.keep_expired:
            raise SettingsError("`keep_expired` needs `output`, the folder that holds the history")
        return Ledger([], None)

    def compared_ledger(self) -> Ledger:
        """That of the comparison before."""
        return Ledger(load_compared_ledger(self.previous), self.output)

    def store_compared_ledger(self, ledger: Ledger) -> None:
        if self.folders and any(entry.fingerprint for entry in ledger.entries):
            save_ledger(self.folders, ledger, COMPARED)

    def compacted(self, ledger: Ledger, damaged: Set[str]) -> Ledger:
        return ledger

    def store_ledger(self, ledger: Ledger) -> None:
        """Just before the commit."""

    def commit(self, plan: Plan, ledger: Ledger | None = None, **columns: Any) -> Run:
        """A job's last step. `columns` are those of the `runs` row that the job knows."""
        return Run(self._row(plan, columns), self.tables, ledger)

    def _row(self, plan: Plan, columns: Mapping[str, Any]) -> RunRow:
        engine = self.engine
        row: RunRow = {**dict.fromkeys(RUNS.names), "inferred": plan.inferred.as_json(), **columns}
        return row | {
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


class FolderTransaction(Transaction):
    output: StoragePath
    folders: RunFolders
    codes_keys = True

    def __init__(self, job: str, engine: Engine, output: StoragePath) -> None:
        super().__init__(
            job, engine, max((row["run_id"] for row in newest_runs(output).values()), default=None)
        )
        self.output, self.folders = output, RunFolders(output, self.run_id)
        self._files, self._stages = set[str](), count()  # of results, as the commit lists them

    def look_back(self) -> None:
        """Once the run is marked as live: from then on, nobody removes the counts that it builds on."""
        self.earlier = newest_runs(self.output)
        if row := self.earlier.get(self.job):
            self.previous = RunFolders(self.output, row["run_id"])
            self.memo = Memo(self.previous)

    @property
    def tables(self) -> FolderTables:
        return FolderTables(self.folders, self._files)

    def write_tables(self, dataset: Dataset[Any], doing: str) -> Collected:
        layout = FileLayout(self.folders, self.weeks, self.previous)
        writing = dataset.after_each_stage(
            lambda: partial(_named, self.naming, partial(write_parts, layout, next(self._stages)))
        )
        collected = self.engine.run(writing, doing).collected
        self._files.update(*collected[WRITTEN])
        return collected

    def write_rows(self, parts: Sequence[TablePart], by_time: bool = False) -> None:
        layout = FileLayout(self.folders, self.weeks if by_time else {}, None)
        written = _named(self.naming, partial(write_parts, layout, next(self._stages)), iter(parts))
        self._files.update(*(files for _, files in written))

    def complete_tables(self, names: Sequence[str]) -> None:
        self._files.update(complete_tables(self.folders, names, self._files))

    def discard_tables(self) -> None:
        self._files.clear()

    def cache(self, ledger: Ledger, calendar: Calendar, settings: Settings, more: object) -> Cache:
        earlier = self.previous if self.trusts_counts else None
        return FolderCache(self.folders, earlier, ledger, calendar, settings, more, self.memo)

    def reuse(self, files: Collection[ResultFile]) -> None:
        if files and self.previous:
            log.info("reusing %s of the result tables", counted(len(files), "unchanged file"))
            reuse_files(self.engine, files, self.previous, self.folders)
            self._files.update(listed_name(file.table, file.name) for file in files)

    def earlier_ledger(self, settings: Settings) -> Ledger:
        if not (newest := newest_ledger(self.output)):
            return Ledger([], self.output)
        row = self.earlier.get("evaluate", {})
        before = Settings.of_json(row["settings"]) if row.get("run_id") == newest.run_id else settings
        try:
            return load_ledger(newest, before)
        except DamagedCountsError as error:
            may_have_history = before.keep_expired or (before.period and before.keep_expired is None)
            if may_have_history and settings.keep_expired is not False:
                raise OutputError(
                    f"{error}, and it may list history. Restore it, or start afresh with --no-keep-expired"
                ) from None
            warn("%s; recounting everything", error)
            return Ledger([], self.output)

    def compacted(self, ledger: Ledger, damaged: Set[str]) -> Ledger:
        return compacted(self.engine, ledger, self.folders, damaged)

    def store_ledger(self, ledger: Ledger) -> None:
        """It must not bury the history that another run has counted meanwhile."""
        if any(entry.can_be_history for entry in ledger.entries):
            seen, newest = (
                runs.get("evaluate", {}).get("run_id") for runs in (self.earlier, newest_runs(self.output))
            )
            if seen != newest:
                raise OutputChangedError(f"another evaluation was written to {self.output} during this one")
        save_ledger(self.folders, ledger)

    def commit(self, plan: Plan, ledger: Ledger | None = None, **columns: Any) -> Run:
        if self.job in SCANS and (earlier := self.earlier.get(self.job)):
            _warn_of_hiding(earlier, plan.heads)
        if not plan.settings.keep_runs:
            with suppress(OutputError):  # as when another run is removing them
                warn_of_old_runs(self.output, self.job)
        require_live(self.folders)  # first too, because it explains files that are gone
        if self.job == "diagnose":  # no later run builds on its counts
            remove_counts(self.folders)
        self.complete_tables(list(TABLES_OF_JOB[self.job]))
        row = self._row(plan, columns) | {"result_files": sorted(self._files)}
        require_live(self.folders)
        write_commit(self.folders, row)
        return Run(row, self.tables)


@contextmanager
def transaction(job: str, settings: Settings, engine: Engine) -> Iterator[Transaction]:
    """A block that fails leaves nothing behind."""
    if not settings.output:
        in_memory = Transaction(job, engine)
        with _collecting_rarely(), recorded_warnings() as in_memory.warnings:
            yield in_memory
        return
    run = FolderTransaction(job, engine, locate(settings.output, engine.session))
    with _collecting_rarely(), heartbeat(run.folders):
        with _removed_on_failure(run.folders), recorded_warnings() as run.warnings:
            run.look_back()
            database = _prepared_database(run, settings.database) if settings.database else None
            yield run
        _after_commit(run.folders, job, database, settings)


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """By default, Python's search for cycles takes a sixth of a job of many groups."""
    before = gc.get_threshold()
    if not 0 < before[0] < _GARBAGE_THRESHOLD:  # then whoever set it also resets it
        yield
        return
    gc.set_threshold(_GARBAGE_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _named(
    naming: Naming | None, write: Callable[[Iterator[Any]], Iterator[Any]], outputs: Iterator[Any]
) -> Iterator[Any]:
    return write(naming.of_outputs(outputs) if naming else outputs)


def engine_for(run: Run, settings: Settings, session: SparkSession | None) -> Engine:
    """The engine of a job that reads a finished run."""
    if not isinstance(run.tables, MemoryTables):
        return choose_engine(settings, None, session)
    holder = run.tables.engine
    why = f"the {holder.name} engine holds this result, which was not written"
    return choose_engine(settings, Choice(holder.name, why), holder.session)


def _prepared_database(run: FolderTransaction, name: str) -> "Database":
    from binmetrics_spark.store.catalog import Database

    session = run.engine.session or start_session("`database` is in Spark's catalog")
    database = Database(session, name, run.output)
    database.prepare()
    return database


def _after_commit(run: RunFolders, name: str, database: "Database | None", settings: Settings) -> None:
    surplus = set(surplus_runs(run.output, name, settings.keep_runs)) - {run.run_id}
    if database:
        database.publish(leaving=surplus)
    try:
        with as_output_error(run.output):
            vacuum(run.output, run.run_id, surplus)
    except OutputError as error:
        warn("old runs were not removed, and the next run tries again: %s", error)


def _warn_of_hiding(earlier: RunRow, heads: Heads) -> None:
    before = Plan.of_json(earlier["settings"])
    labels = [name for name in before.heads.label if not is_among(name, heads.label)]
    columns = filter(None, [*dict.fromkeys(before.heads.score), before.heads.prediction])
    if labels or (heads.label and not before.heads.label):
        what = f"the label {some(map(quoted, labels))}" if labels else "rows without labels"
    elif left := [name for name in columns if not is_among(name, [*heads.score, heads.prediction or ""])]:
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
def _removed_on_failure(run: RunFolders) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):
            run.marker.remove()  # first, so that tasks that are still running stop writing
            remove_run(run)
        raise
