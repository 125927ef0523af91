"""The one cache: what a run has derived, under a fingerprint of all that it was made from.

Losing it costs only time.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import pyarrow as pa

from binmetrics_spark.counts.groups import ALL, Cell
from binmetrics_spark.counts.periods import short_windows
from binmetrics_spark.counts.scan_stats import InputSummary
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.dataset import Collect, Collected, Dataset, Engine, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.settings import FIELDS, Settings
from binmetrics_spark.store.layout import CACHE, RunFolders, week_of_file
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.parquet import read_checksummed, write_checksummed
from binmetrics_spark.store.state_files import save_state_file
from binmetrics_spark.tables.schemas import TABLES_OF_JOB, TEXT, WHOLE
from binmetrics_spark.version import VERSION

_SCHEMA = pa.schema(
    {
        "fingerprint": TEXT,
        "files": pa.list_(pa.struct({"table": TEXT, "name": TEXT, "size": WHOLE, "modified": WHOLE})),
        "inexact_groups": WHOLE,
        "counts": pa.list_(pa.struct({"file": TEXT, "bytes": WHOLE})),
    }
)
# These choose rows and periods, which a fingerprint has anyway, or they reach no group's figures.
_HARMLESS = {
    *("input", "table", "labels", "labels_table", "as_of", "grain", "since", "until"),
    *("full", "keep_expired", "forget", "output", "engine", "reader", "probe_megabytes", "keep_runs"),
    *("database", "check", "accept", "reopen", "mlflow_experiment"),
}
_CODE = ("counts", "metrics", "tables", "drift", "exact", "pipeline")
_CACHED = "cached"


class ResultFile(NamedTuple):
    table: str
    name: str
    size: int
    modified: int


@dataclass(frozen=True)
class Cached:
    """A week's result files, or counts."""

    files: list[ResultFile] = field(default_factory=list)
    inexact_groups: int = 0  # in those files, that cannot be made exact
    state_files: dict[str, int] = field(default_factory=dict)  # as in the ledger


# By fingerprint.
Cache = dict[str, Cached]


class Fingerprints:
    """Whatever one leaves out could outlive a change, so it takes in the code and nearly every setting."""

    def __init__(
        self, ledger: Ledger, summary: InputSummary, settings: Settings, more: object = None
    ) -> None:
        self._calendar, self._sources = summary.calendar, defaultdict(list)
        for entry in ledger.entries:
            # A recount gives a partition's files of counts new names, so those stand for its rows.
            source = _digest(entry.partition, entry.expired, sorted(entry.state_files))
            for base in entry.periods:
                self._sources[base].append(source)
        chosen = [(name, getattr(settings, name)) for name in FIELDS if name not in _HARMLESS]
        self._shared = _digest(_code(), chosen, summary.is_binary, more)

    def of(self, base_periods: Iterable[str], more: object) -> str:
        return _digest(self._shared, [(at, sorted(self._sources[at])) for at in sorted(base_periods)], more)

    def by_week(self, weeks: Mapping[Period, str], open_periods: Collection[Period] = ()) -> dict[str, str]:
        """Of each week's groups. The total has none, since it is always made afresh."""
        bases, periods, short = defaultdict(set), defaultdict(list), short_windows(self._calendar)
        for base, of_base in self._calendar.items():
            for period in weeks.keys() & of_base:
                bases[weeks[period]].add(base)
        for period, week in sorted(weeks.items()):
            periods[week].append((period, period in open_periods, short.get(period)))
        return {week: self.of(bases[week], (week, periods[week])) for week in sorted(bases.keys() - {ALL})}


def save_cache(run: RunFolders, items: Cache, collected: Collected) -> None:
    """With the counts that tasks have cached."""
    new: Cache = defaultdict(Cached)
    for fingerprint, state_file, size in collected[_CACHED]:
        new[fingerprint].state_files[state_file] = size
    rows = [
        {**vars(cached), "fingerprint": key, "counts": [*cached.state_files.items()]}
        for key, cached in (items | new).items()
    ]
    write_checksummed(run.folder(CACHE), pa.Table.from_pylist(rows, _SCHEMA))


def load_cache(run: RunFolders) -> Cache:
    """Empty if the run has none, or a damaged one."""
    return {
        row["fingerprint"]: Cached(
            [ResultFile(**file) for file in row["files"]],
            row["inexact_groups"],
            {state_file["file"]: state_file["bytes"] for state_file in row["counts"]},
        )
        for row in _stored_rows(run)
    }


def state_files_in_cache(run: RunFolders) -> set[str]:
    return {state_file["file"] for row in _stored_rows(run, ["counts"]) for state_file in row["counts"]}


def cache_counts(run: RunFolders, fingerprint: str, counts: Counts[Cell]) -> Collect:
    """For a task to yield."""
    return Collect(_CACHED, (fingerprint, save_state_file(run, counts), counts.nbytes))


def files_of_table(run: RunFolders, table: str) -> list[ResultFile]:
    with as_output_error(folder := run.folder(table)):
        found = [info for info in folder.children() if info.is_file]
    return sorted(ResultFile(table, info.base_name, info.size, info.mtime_ns) for info in found)


def files_by_week(run: RunFolders) -> dict[str | None, list[ResultFile]]:
    """Of an evaluation. A week without files gives an empty list."""
    by_week = defaultdict(list)
    for file in (file for table in TABLES_OF_JOB["evaluate"] for file in files_of_table(run, table)):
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


def _stored_rows(run: RunFolders, columns: list[str] | None = None) -> list[dict[str, Any]]:
    try:
        tables = [read_checksummed(file).read(columns, use_threads=False) for file in run.files(CACHE)]
    except DamagedCountsError:
        return []
    return [row for table in tables for row in table.to_pylist()]


@cache
def _code() -> str:
    """A release that corrects a metric must not reuse the wrong values."""
    package = files("binmetrics_spark")
    sources = {f"{name}/{file.name}": file for name in _CODE for file in (package / name).iterdir()}
    modules = (sources[name].read_bytes() for name in sorted(sources) if name.endswith(".py"))
    return _digest(VERSION, *(hashlib.sha256(module).digest() for module in modules))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
