"""An input as the jobs see it."""

import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.aggregator import Aggregator, State
from binmetrics_spark.counts.periods import Calendar, PeriodRule
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.scan_stats import DUPLICATE, RowCount, StatKey, by_partition
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.errors import InputChangedError, InputError, SettingsError, counted, quoted, warn
from binmetrics_spark.plan import Plan, Timing
from binmetrics_spark.sources.arrow_reader import ArrowReader
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.columns import (
    Path,
    find,
    find_in_folders,
    fitted,
    folder_values,
    is_among,
    may_be_absent,
    missing,
    table_column,
    with_calendar_parts,
    with_types,
)
from binmetrics_spark.sources.frames import MemoryFrame
from binmetrics_spark.sources.keys import periods_in
from binmetrics_spark.sources.listing import DataFile, Listing, TableColumn
from binmetrics_spark.sources.table_types import UNTYPED
from binmetrics_spark.sources.where.filtering import filtered, may_match
from binmetrics_spark.store.ledger import Entry, Ledger

if TYPE_CHECKING:
    from binmetrics_spark.sources.spark_reader import SparkFrame, SparkReader

# How many files are searched for a column before it is taken for a misspelling.
_FILES_SEARCHED = 50
_CLOCK_SKEW_SECONDS = 2  # between this machine and the storage
_HIDDEN_UNITS = {"hour": "D", "day": "D", "month": "M", "year": "Y"}


class Scanned(NamedTuple):
    batch: Batch
    rows: Rows | None  # None if `where` has left none


class EntryAggregator(Aggregator[Scanned, State]):
    """Of the first scan."""

    @abstractmethod
    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those of the scanned partitions, with what it has found. It may also refuse that."""


class Finality(NamedTuple):
    """How far the labels have come. Those that lie in the rows themselves are not waited for."""

    open_periods: frozenset[Period] = frozenset()
    provisional: frozenset[Period] = frozenset()  # the same, but for a total to which they add no label
    final: Sequence[str] = ()  # the base periods whose labels have had their time, in order
    has_closed: bool = True
    columns: Mapping[str, Any] = {}  # of `runs`


class Source(ABC):
    """It lists its partitions and yields their batches. A join or a pairing is a source around another."""

    reader: str
    plan: Plan
    # Every partition's files. A frame has one partition, without a name or files.
    partitions: dict[str, list[DataFile]]
    in_range: list[str]  # the partitions that `since`, `until` and `where` do not rule out
    places: Sequence[str] = ()  # the input's absolute paths
    files_pruned = 0  # by `where`
    empty_files: Sequence[DataFile] = ()  # of zero bytes, and so in no partition
    snapshot: str | None = None  # of a Delta or Iceberg table
    label_spellings: Collection[str] = ()  # those that no batch shows
    is_incremental = True  # whether a partition's counts can be made from its own files
    repeats_rows = False  # whether a task's share gives the same rows in order, whichever columns are read

    @abstractmethod
    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        """`plan` may name fewer columns than the source's own."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """Surrounds all scans: words Spark's errors, and raises if what was read has changed."""

    def periods(self, engine: Engine, partitions: Collection[str], without: Container[DataFile]) -> set[str]:
        """The base periods of these rows. Where the folders' names do not tell, it takes a scan."""
        plan, named = (
            self.plan.of_periods,
            {name: period_of_folder(name, self.plan.timing) for name in partitions},
        )
        found = [[period] for period in named.values() if period is not None]
        if unnamed := [name for name, period in named.items() if period is None]:
            batches = self.batches(unnamed, plan, without)
            periods = batches.map(lambda batch: [*periods_in(batch, plan).pruned().values])
            found += engine.collect(periods, "finding each file's days")
        return set[str]().union(*found)

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:  # noqa: B027 (only files can lack a column)
        """Refuse, or warn of, the (column, file) pairs that a scan found no values for."""

    def aggregators(self) -> list[EntryAggregator[Any]]:
        """What it must learn from a first scan."""
        return [_Unread(self.review_blank)]

    # The rest is for counts that go by labels or copies elsewhere, and so change while their files do not.

    def reusable(self, stored: dict[str, Entry]) -> tuple[dict[str, Entry], list[str]]:
        """The entries that need no recount, and which of them need their labels by age renewed."""
        return stored, []

    def stamped(self, fresh: dict[str, Entry]) -> dict[str, Entry]:
        """With what a later run needs to tell that."""
        return fresh

    def review_recount(self, before: Mapping[str, Entry], now: Mapping[str, Entry]) -> None:  # noqa: B027
        """Refuse, or warn of, labels that have gone."""

    def labels_from(self, ledger: Ledger) -> int | None:
        """As in `Inferred`."""
        return None

    def finality(self, ledger: Ledger, calendar: Calendar) -> Finality:
        return Finality()


class WrappingSource(Source):
    """It has the files of another source, and changes the batches."""

    def __init__(self, inner: Source) -> None:
        self.reader, self.plan, self.places, self.snapshot = (
            inner.reader,
            inner.plan,
            inner.places,
            inner.snapshot,
        )
        self.partitions, self.in_range, self._inner = inner.partitions, inner.in_range, inner
        self.is_incremental = inner.is_incremental
        self.files_pruned, self.empty_files = inner.files_pruned, inner.empty_files

    def reading(self) -> AbstractContextManager[None]:
        return self._inner.reading()

    def periods(self, engine: Engine, partitions: Collection[str], without: Container[DataFile]) -> set[str]:
        return self._inner.periods(engine, partitions, without)

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:
        self._inner.review_blank(blank)


_Missing = tuple[set[tuple[str, str]], Counter[tuple[str, str | None]]]


class _Unread(EntryAggregator[_Missing]):
    """The columns that files lack, and the rows that were dropped."""

    def __init__(self, review_blank: Callable[[Iterable[tuple[str, str]]], None]) -> None:
        self.state, self._review_blank = (set(), Counter()), review_blank

    def __getstate__(self) -> dict[str, Any]:
        return {"state": self.state}  # the source stays on the driver

    def add(self, item: Scanned) -> None:
        self.merge(({*item.batch.blank}, item.batch.dropped))

    def merge(self, other: _Missing) -> None:
        self.state[0].update(other[0])
        self.state[1].update(other[1])

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        blank, dropped = self.state
        self._review_blank(blank)
        copies = by_partition(
            {
                StatKey(name, at, DUPLICATE, None): RowCount(rows, "")
                for (name, at), rows in dropped.items()
                if at
            }
        )
        return [
            replace(
                entry, filtered=dropped[entry.partition, None], stats=entry.stats | copies[entry.partition]
            )
            for entry in entries
        ]


class FrameSource(Source):
    def __init__(self, frame: "MemoryFrame | SparkFrame", plan: Plan) -> None:
        if plan.settings.reader not in ("auto", frame.name):
            raise SettingsError(f"only {frame.name.title()} can read {frame.subject}. Use --reader auto")
        available = frame.paths()
        self.plan = with_types(fitted(plan, available), frame.types())
        self.partitions, self.in_range = {"": []}, [""]
        self._frame, paths = frame, dict[str, Path]()
        for column in self.plan.reading.columns:
            if path := find(column, available, frame.subject):
                paths[column] = path
            elif column not in self.plan.reading.optional_columns:
                raise missing(column, available, frame.subject, self.plan.reading)
        self._batches = frame.batches(paths, self.plan)
        self.repeats_rows = isinstance(self._batches.origin, list) and frame.name == "spark"
        self.reader = "arrow" if self.repeats_rows else frame.name

    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        if not partitions:
            return Dataset.of([])
        return _matching(self._batches, plan or self.plan)

    def reading(self) -> AbstractContextManager[None]:
        return self._frame.reading(self.plan.reading)


class FileSource(Source):
    def __init__(
        self,
        listing: Listing,
        list_again: Callable[[], Listing | None],
        reader: "ArrowReader | SparkReader",
        plan: Plan,
        places: Sequence[str],
    ) -> None:
        self.places, self.repeats_rows = places, reader.name == "arrow"
        self.reader, self.partitions, self.snapshot = reader.name, listing.partitions, listing.snapshot
        self._reader, self._list_again, self._folders = reader, list_again, listing.folder_columns
        self._paths_in = cache(reader.paths_in)
        self._table_paths = [column.path for column in listing.columns]
        self._read: set[DataFile] = set()
        plan = with_types(with_calendar_parts(plan, self._folders), listing.types)
        self.empty_files = [file for file in listing.empty if may_match(file.partition, plan.reading)]
        timely = [name for name in self.partitions if may_be_in_range(name, plan.timing)]
        self.in_range = [name for name in timely if may_match(name, plan.reading)]
        self.files_pruned = sum(len(self.partitions[name]) for name in {*timely} - {*self.in_range})
        # With nothing in range, history from stored counts may still be.
        files = files_of(self, self.in_range)
        of_snapshot = self._table_paths if self.snapshot else []
        available = self._available(files[-1]) if files else of_snapshot
        plan, types = fitted(plan, available) if available else plan, listing.types
        if (plan.condition or plan.blocking) and files and not types:
            last = files[-1]
            noted = dict.fromkeys(available, UNTYPED) if last.is_text else reader.text_types_in(last)
            types = {
                path: kind for path, kind in noted.items() if not find_in_folders(path[0], self._folders)
            }
        self.plan = with_types(plan, types)
        if columns := tuple(self._wanted(listing.columns)):
            self.partitions = {
                name: [file._replace(columns=columns) for file in of_partition]
                for name, of_partition in self.partitions.items()
            }
        if not self.snapshot:  # `_wanted` has checked its columns
            for name in self.plan.reading.descriptive_columns:
                self._require_somewhere(name, files[:: -(len(files) // _FILES_SEARCHED + 1)])

    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        if not (files := files_of(self, sorted(partitions), without)):  # Spark cannot read an empty list
            return Dataset.of([])
        if not self.snapshot:
            _let_the_second_pass({*files} - self._read)
        self._read.update(files)
        plan = plan or self.plan
        return _matching(self._reader.batches(files, self._folders, plan.reading), plan)

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:
        files, lacking = {str(file.location): file for file in self._read}, defaultdict(list)
        for name, where in sorted(blank):
            is_absent = self.reader == "arrow" or not find(name, self._available(files[where]), where)
            if is_absent and not may_be_absent(name, self.plan.reading, self._folders):
                raise missing(name, self._available(files[where]), where, self.plan.reading)
            if is_absent and not is_among(name, self._folders):
                lacking[name].append(where)
        for name, locations in lacking.items():
            number = counted(len(locations), "file")
            warn(
                "column %s is missing from %s, such as %s. It counts as NULL there",
                quoted(name),
                number,
                locations[0],
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with self._reader.reading(self.plan.reading):
                yield
        except InputError:
            self._verify_unchanged()  # a file that is being replaced looks damaged or missing
            raise
        if not self.snapshot:  # its files stay as they are, whatever is committed later
            self._verify_unchanged()

    def _verify_unchanged(self) -> None:
        read = {file._replace(columns=()) for file in self._read}
        if read and (changed := read - set((self._list_again() or Listing()).files)):
            raise InputChangedError(
                f"{min(str(file.location) for file in changed)} changed while it was read"
            )

    def _available(self, file: DataFile) -> list[Path]:
        if self.snapshot:
            return self._table_paths
        folders = ((name,) for name in self._folders)
        return list(dict.fromkeys([*self._paths_in(file), *self._table_paths, *folders]))

    def _wanted(self, columns: Collection[TableColumn]) -> Iterator[TableColumn]:
        """Only these, so that a change to any other column keeps the stored counts."""
        for name in sorted(self.plan.reading.columns):
            if column := table_column(name, columns):
                yield column
            elif self.snapshot and name in self.plan.reading.optional_columns:
                yield TableColumn((name,), ())  # old files may still have it
            elif self.snapshot:
                raise missing(name, self._table_paths, "the table", self.plan.reading)

    def _require_somewhere(self, name: str, files: list[DataFile]) -> None:
        if not files or is_among(name, self._folders):
            return
        if not any(find(name, self._available(file), str(file.location)) for file in files):
            available = (path for file in files for path in self._available(file))
            raise missing(name, available, "the input", self.plan.reading)


def files_of(source: Source, partitions: Iterable[str], without: Container[DataFile] = ()) -> list[DataFile]:
    return [file for name in partitions for file in source.partitions[name] if file not in without]


def _let_the_second_pass(files: Iterable[DataFile]) -> None:
    """Where times are whole seconds, a rewrite in a file's own second would never show."""
    newest = max((file.modified for file in files if not file.modified % 10**9), default=0) / 1e9
    time.sleep(min(max(newest + 1 + _CLOCK_SKEW_SECONDS - time.time(), 0), 1))


def _matching(batches: Dataset[Batch], plan: Plan) -> Dataset[Batch]:
    if not plan.condition:
        return batches
    return batches.map(partial(filtered, plan.reading, plan.without("where").reading.columns))


def period_of_folder(partition: str, timing: Timing) -> str | None:
    """None if the folders' names do not tell."""
    values, rule = folder_values(partition, timing.period_columns), PeriodRule(timing)
    if not values or values.keys() != {*timing.period_columns}:
        return None
    return rule.of_parts([rule.of_text(values[name]) for name in timing.period_columns])


def may_be_in_range(partition: str, timing: Timing) -> bool:
    if not (timing.since or timing.until):
        return True
    period = period_of_folder(partition, timing)
    periods = _days_of_hidden(partition, timing) if period is None else [period]
    return not periods or any(map(PeriodRule(timing).in_range, periods))


def _days_of_hidden(partition: str, timing: Timing) -> list[str]:
    """Those that Iceberg's `day(ts)` and its like may hold. They go by UTC, so each end has a day more."""
    for transform, unit in _HIDDEN_UNITS.items():
        name = f"{transform}({timing.period})"
        if text := folder_values(partition, [name]).get(name):
            with suppress(ValueError):
                start = np.datetime64(text[:10]).astype(f"datetime64[{unit}]")
                first, after = (edge.astype("datetime64[D]") for edge in (start, start + 1))
                return list(map(str, np.arange(first - 1, after + 1)))
    return []
