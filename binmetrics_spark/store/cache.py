"""The one cache: what a run has derived, under a fingerprint of all that it was made from.

Losing it costs only time.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.periods import Calendar, short_windows
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.dataset import Collect, Collected, Dataset, Engine, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.settings import FIELDS, Settings
from binmetrics_spark.store.layout import CACHE, RunFolders, week_of_file
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.parquet import read_checksummed, write_checksummed
from binmetrics_spark.store.state_files import load_state_file, save_state_file
from binmetrics_spark.tables.schemas import TABLES_OF_JOB, TEXT, WHOLE
from binmetrics_spark.version import VERSION

_SCHEMA = pa.schema(
    {
        "fingerprint": TEXT,
        "files": pa.list_(pa.struct({"table": TEXT, "name": TEXT, "size": WHOLE, "modified": WHOLE})),
        "counts": pa.list_(pa.struct({"file": TEXT, "bytes": WHOLE})),
        "facts": TEXT,
    }
)
# These choose rows and periods, which a fingerprint has anyway, or they reach no group's figures.
_HARMLESS = {
    *("input", "table", "labels", "labels_table", "as_of", "grain", "since", "until"),
    *("full", "keep_expired", "forget", "output", "engine", "reader", "probe_megabytes", "keep_runs"),
    *("database", "check", "accept", "reopen", "mlflow_experiment"),
}
_CACHED = "cached"


class ResultFile(NamedTuple):
    table: str
    name: str
    size: int
    modified: int


@dataclass(frozen=True)
class Cached:
    """Result files, or counts."""

    files: list[ResultFile] = field(default_factory=list)
    facts: Any = None  # what else a job must know of them, in the types of JSON
    state_files: dict[str, int] = field(default_factory=dict)  # as in the ledger


class Memo:
    """Facts that a job needs before it has a ledger. The next run gets those that this one has put."""

    def __init__(self, earlier: RunFolders | None = None) -> None:
        self._earlier, self.items = earlier, dict[str, Cached]()

    def get(self, key: str) -> Any:
        return self._stored.get(digest(_code(), key))

    def put(self, key: str, facts: Any) -> None:
        self.items[digest(_code(), key)] = Cached(facts=facts)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        rows = _stored_rows(self._earlier) if self._earlier else []
        return {row["fingerprint"]: _cached(row).facts for row in rows}


class Cache:
    """That of a run without a folder. It gives nothing a fingerprint, and so holds nothing."""

    def __init__(self) -> None:
        self.items: dict[str, Cached] = {}  # by fingerprint

    def of_weeks(self, weeks: Mapping[Period, str], open_periods: Collection[Period] = ()) -> dict[str, str]:
        """The fingerprint of each week's groups. The total has none, since it is always made afresh."""
        return {}

    def of_rollups(self, rollups: Iterable[frozenset[str]]) -> dict[str, frozenset[str]]:
        """The base periods of each, by its fingerprint."""
        return {}

    def intact_results(self, keys: Mapping[str, str], run: RunFolders | None, job: str) -> dict[str, Cached]:
        """Of these weeks or blocks, the cached ones whose files `run` still has as they were written."""
        present = files_by_week(run if self.items else None, job)
        cached = {week: self.items[key] for week, key in keys.items() if key in self.items}
        return {week: found for week, found in cached.items() if found.files == present[week]}

    def writer(self, fingerprints: Mapping[Period, str]) -> Callable[[Counts[Group]], Iterable[Collect]]:
        """For tasks. It caches the groups of these periods, and they must yield what it returns."""
        return lambda counts: ()

    def read(self, engine: Engine, state_files: Mapping[str, int]) -> Dataset[Counts[Group]]:
        return Dataset.of([])

    def save(self, kept: Mapping[str, Cached], collected: Collected) -> None:
        """For the next run, with the counts that tasks have cached."""


class FolderCache(Cache):
    """What a fingerprint leaves out could outlive a change, so it has the code and nearly every setting."""

    def __init__(
        self,
        run: RunFolders,
        earlier: RunFolders | None,
        ledger: Ledger,
        calendar: Calendar,
        settings: Settings,
        more: object,
        memo: Memo,
    ) -> None:
        self.items = {row["fingerprint"]: _cached(row) for row in _stored_rows(earlier)} if earlier else {}
        self._run, self._calendar, self._sources = run, calendar, defaultdict(list)
        for entry in ledger.entries:
            # A recount gives a partition's state files new names, so those stand for its rows.
            source = digest(entry.partition, entry.expired, sorted(entry.state_files))
            for base in entry.periods:
                self._sources[base].append(source)
        self._shared, self._memo = digest(_code(), shaping_settings(settings), more), memo

    def of_weeks(self, weeks: Mapping[Period, str], open_periods: Collection[Period] = ()) -> dict[str, str]:
        bases, periods, short = defaultdict(set), defaultdict(list), short_windows(self._calendar)
        for base, of_base in self._calendar.items():
            for period in weeks.keys() & of_base:
                bases[weeks[period]].add(base)
        for period, week in sorted(weeks.items()):
            periods[week].append((period, period in open_periods, short.get(period)))
        return {week: self._of(bases[week], (week, periods[week])) for week in sorted(bases.keys() - {ALL})}

    def of_rollups(self, rollups: Iterable[frozenset[str]]) -> dict[str, frozenset[str]]:
        return {self._of(bases, "rollup"): bases for bases in rollups}

    def writer(self, fingerprints: Mapping[Period, str]) -> Callable[[Counts[Group]], Iterable[Collect]]:
        return partial(_write, self._run, fingerprints)

    def read(self, engine: Engine, state_files: Mapping[str, int]) -> Dataset[Counts[Group]]:
        shares = share_out(
            [*state_files], [*state_files.values()], engine.tasks_for(sum(state_files.values()))
        )
        return Dataset.of(shares).map(partial(_read, self._run.output))

    def save(self, kept: Mapping[str, Cached], collected: Collected) -> None:
        new: dict[str, Cached] = defaultdict(Cached)
        for fingerprint, name, size in collected[_CACHED]:
            new[fingerprint].state_files[name] = size
        rows = [
            {
                "fingerprint": key,
                "files": cached.files,
                "counts": [*cached.state_files.items()],
                "facts": json.dumps(cached.facts),
            }
            for key, cached in {**kept, **new, **self._memo.items}.items()
        ]
        write_checksummed(self._run.folder(CACHE), pa.Table.from_pylist(rows, _SCHEMA))

    def _of(self, base_periods: Iterable[str], more: object) -> str:
        return digest(self._shared, [(at, sorted(self._sources[at])) for at in sorted(base_periods)], more)


def shaping_settings(settings: Settings) -> list[tuple[str, Any]]:
    return [(name, getattr(settings, name)) for name in FIELDS if name not in _HARMLESS]


def state_files_in_cache(run: RunFolders) -> set[str]:
    return {file["file"] for row in _stored_rows(run, ["counts"]) for file in row["counts"]}


def files_of_table(run: RunFolders, table: str) -> list[ResultFile]:
    with as_output_error(folder := run.folder(table)):
        found = [info for info in folder.children() if info.is_file]
    return sorted(ResultFile(table, info.base_name, info.size, info.mtime_ns) for info in found)


def files_by_week(run: RunFolders | None, job: str) -> dict[str | None, list[ResultFile]]:
    """A monitor's files go by block instead. A week or block without files gives an empty list."""
    by_week = defaultdict(list)
    for file in (file for table in TABLES_OF_JOB[job] if run for file in files_of_table(run, table)):
        by_week[week_of_file(file.name)].append(file)
    return by_week


def reuse_files(engine: Engine, wanted: Collection[ResultFile], earlier: RunFolders, run: RunFolders) -> None:
    """As hard links where the filesystem has them, and else as copies. Nothing is decoded."""
    names: dict[str, list[str]] = defaultdict(list)
    for file in wanted:
        names[file.table].append(file.name)
    left = [
        (earlier.folder(table) / name, run.folder(table) / name)
        for table, of_table in names.items()
        for name in run.folder(table).link_from(earlier.folder(table), of_table)
    ]

    def copy(pairs: Iterator[tuple[StoragePath, StoragePath]]) -> Iterator[None]:
        for original, target in pairs:
            with as_output_error(target):
                if not original.exists():
                    raise OutputChangedError(f"{original} was removed during this run")
                target.copy_from(original)
        yield from ()

    if left:
        shares = share_out(left, [1] * len(left), engine.cores)
        engine.run(Dataset.of(shares).through(copy), "copying the unchanged tables")


def _write(run: RunFolders, fingerprints: Mapping[Period, str], counts: Counts[Group]) -> Iterator[Collect]:
    """As cells whose partition is the grain. With no first slicing, they do not add to `all` again."""
    of_row = np.array([fingerprints.get(group[2:], "") for group in counts.keys])
    for fingerprint in filter(None, np.unique(of_row).tolist()):
        own = counts.take(np.flatnonzero(of_row == fingerprint))
        cells = own.renamed([Cell(grain, model, -1, segment, at) for model, segment, grain, at in own.keys])
        yield Collect(_CACHED, (fingerprint, save_state_file(run, cells), cells.nbytes))


def _read(output: StoragePath, name: str) -> Counts[Group]:
    try:
        cells = load_state_file(output, name)
    except DamagedCountsError as error:  # unlike the ledger's counts, these can be made again at once
        raise OutputChangedError(str(error)) from None
    return cells.renamed([Group(model, segment, grain, at) for grain, model, _, segment, at in cells.keys])


def _cached(row: Mapping[str, Any]) -> Cached:
    state_files = {file["file"]: file["bytes"] for file in row["counts"]}
    return Cached(
        [ResultFile(**file) for file in row["files"]], json.loads(row.get("facts", "null")), state_files
    )


def _stored_rows(run: RunFolders, columns: list[str] | None = None) -> list[dict[str, Any]]:
    """None if the run has no cache, or a damaged one."""
    try:
        tables = [read_checksummed(file).read(columns, use_threads=False) for file in run.files(CACHE)]
    except DamagedCountsError:
        return []
    return [row for table in tables for row in table.to_pylist()]


@cache
def _code() -> str:
    """A release that corrects a metric must not reuse the wrong values."""
    return digest(VERSION, *_modules(files("binmetrics_spark")))


def _modules(folder: Traversable) -> Iterator[bytes]:
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.is_dir():
            yield from _modules(item)
        elif item.name.endswith(".py"):
            yield hashlib.sha256(item.read_bytes()).digest()


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
