"""The first scan: rows to files of counts, which stay with the tasks, and their entries in the ledger."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.aggregators import aggregators_of, sum_shapes
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.kernel import Kernel
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.scan_stats import (
    ScanStats,
    add_stats,
    by_partition,
    refuse_above,
    require_few_groups,
    require_few_segments,
    rows_in,
    stats_of,
)
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, Merger, Pieces
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Persist
from binmetrics_spark.errors import counted, quoted
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.decoding import decoded
from binmetrics_spark.sources.listing import DataFile, fingerprint, stamp_of
from binmetrics_spark.sources.source import EntryAggregator, Scanned, Source, files_of
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.ledger import Entry, Ledger, WrittenStateFile
from binmetrics_spark.store.signature import Signature, reading_of
from binmetrics_spark.store.state_files import write_state_file

_BYTES_PER_BIN = 42  # with a little room for a cell's sums


@dataclass
class Profile:
    stats: ScanStats = field(default_factory=dict)
    kernels: set[str] = field(default_factory=set)
    written_to: set[str] = field(default_factory=set)  # the periods that have rows in new files


class Profiler(EntryAggregator[Profile]):
    """All that the driver needs to validate the rows."""

    def __init__(self, plan: Plan, old_files: Container[str] = ()) -> None:
        self.state, self._plan, self._old_files = Profile(), plan, old_files

    def add(self, item: Scanned) -> None:
        if rows := item.rows:
            stats = stats_of(rows, self._plan.heads)
            written_to = {key.period for key in stats}
            if any(file in self._old_files for file in rows.file.values):
                pairs = cross(rows.file, rows.period).pruned().values
                written_to = {period for file, period in pairs if file not in self._old_files}
            self.merge(Profile(stats, {"numba" if rows.loops else "numpy"}, written_to))

    def merge(self, other: Profile) -> None:
        add_stats([other.stats], into=self.state.stats)
        self.state.kernels |= other.kernels
        self.state.written_to |= other.written_to

    @property
    def columns(self) -> dict[str, Any]:
        """Of `runs`."""
        return {
            "kernel": ", ".join(sorted(self.state.kernels)) or None,
            "rows_read": rows_in(self.state.stats),
        }

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        stats = by_partition(self.state.stats)
        return [replace(entry, stats=entry.stats | stats[entry.partition]) for entry in entries]


class _Written(NamedTuple):
    state_files: list[WrittenStateFile]
    segments: dict[int, set[str]]  # by slicing


class Stored(EntryAggregator[_Written]):
    """Merges what a task has counted for its cells, and writes it whenever it fills a file."""

    def __init__(
        self,
        cells: CellAggregator,
        folders: RunFolders | None,
        prepare: Callable[[Rows], Rows] = lambda rows: rows,
    ) -> None:
        self.state, self._plan = _Written([], defaultdict(set)), cells.plan
        self._cells, self._folders, self._prepare = cells, folders, prepare
        # With one for all, a batch of a thousand classes would be written before the next could join it.
        self._mergers: dict[str, Merger[Cell]] = {}
        self._pieces = Pieces[Cell](MERGE_BYTES / 2)
        self._seen, self._periods = set[object](), set[str]()

    def add(self, item: Scanned) -> Iterator[Persist]:
        for counts in self._cells.add(self._prepare(item.rows)) if item.rows else ():
            self._refuse_too_many(counts.keys)
            yield from self._merge(counts)

    def close(self) -> Iterator[Persist]:
        for counts in self._cells.close():
            yield from self._merge(counts)
        for merged in (counts for merger in self._mergers.values() for counts in merger.close()):
            yield from self._write(self._pieces.add(merged))
        yield from self._write(self._pieces.close())

    def merge(self, other: _Written) -> None:
        self.state.state_files.extend(other.state_files)
        for slicing, segments in other.segments.items():
            self.state.segments[slicing] |= segments

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        require_few_segments(self.state.segments, self._plan)
        state_files = defaultdict(list)
        for state_file in self.state.state_files:
            for partition in state_file.partitions:
                state_files[partition].append(state_file)
        return [entry.with_state_files(state_files[entry.partition]) for entry in entries]

    def _merge(self, counts: Counts[Cell]) -> Iterator[Persist]:
        if not len(counts):
            return
        heads, bins = self._plan.heads, self._plan.measuring.bins
        if (head := heads.named(counts.keys[0].model).head) not in self._mergers:
            one_cell = min(bins * _BYTES_PER_BIN * (1 + heads.is_weighted), MERGE_BYTES / 2)
            self._mergers[head] = Merger(bins, max(MERGE_BYTES / 2 / (len(heads.names) or 1), one_cell))
        for merged in self._mergers[head].add(counts):
            yield from self._write(self._pieces.add(merged))

    def _write(self, merged: Iterable[Counts[Cell]]) -> Iterator[Persist]:
        for counts in filter(len, merged):
            written, to_persist = write_state_file(self._folders, counts)
            self.state.state_files.append(written)
            yield from to_persist

    def _refuse_too_many(self, cells: Iterable[Cell]) -> None:
        """Before one task's counts fill its memory. The limits of all tasks together are applied later."""
        plan = self._plan
        for cell in cells:
            if (key := (cell.model, cell.segment, cell.period)) not in self._seen:
                self._seen.add(key)
                self._periods.add(cell.period)
                self.state.segments[cell.slicing].add(cell.segment)
        require_few_segments(self.state.segments, plan)
        subject = f"column {quoted(plan.timing.period or '')} has"
        refuse_above("max_periods", len(self._periods), subject, "periods", plan.limits)
        require_few_groups(len(self._seen), plan)


def scan(
    run: Transaction,
    source: Source,
    entries: Sequence[Entry],
    aggregators: Sequence[EntryAggregator[Any]],
    plan: Plan | None = None,
    without: Container[DataFile] = (),
    prepare: Callable[[Rows], Rows] = lambda rows: rows,
    doing: str = "counting",
) -> Ledger:
    """Adds what the aggregators find in the entries' partitions. `plan` may name fewer columns."""
    plan, partitions = plan or source.plan, [entry.partition for entry in entries]
    if not entries:
        return Ledger([], run.output)
    files = files_of(source, partitions, without)
    size = sum(file.size for file in files)
    doing = f"{doing} {counted(len(files), 'file') if files else 'the rows'}"
    batches = decoded(plan, size, source.batches(partitions, plan, without))
    batches = batches.map(lambda item: item._replace(rows=item.rows and prepare(item.rows)))
    aggregators = [*aggregators, *source.aggregators()]
    persisted = aggregate(run.engine, batches, aggregators, doing, persists=not run.output).persisted
    for aggregator in reversed(aggregators):  # a missing column explains more than a limit does
        entries = aggregator.record(entries)
    return Ledger(entries, run.output or persisted)


def count_input(run: Transaction, source: Source, plan: Plan) -> tuple[Ledger, dict[str, Any]]:
    """For a job that builds on no earlier counts. Also its columns of `runs`."""
    entries = uncounted(source, {name: source.partitions[name] for name in source.in_range})
    # In the output, where there is one, because counts that an executor holds are lost with it.
    cells = [Stored(aggregator, run.folders) for aggregator in aggregators_of(plan, [Kernel])]
    profiler = Profiler(plan)
    ledger = scan(run, source, [*entries.values()], [profiler, *cells], plan)
    return ledger, profiler.columns | {"files_read": ledger.files}


def uncounted(source: Source, partitions: Mapping[str, Collection[DataFile]]) -> dict[str, Entry]:
    """As the ledger describes the files of each."""
    plan = source.plan
    signature, hourly = Signature.of(plan, source.places), PeriodRule(plan.timing).hourly
    blank = Entry("", signature, hourly=hourly, reading=reading_of(plan), sums=[*sum_shapes(plan)])
    return {
        name: replace(
            blank,
            partition=name,
            fingerprint=fingerprint(files) if files else "",
            files=len(files),
            listing=tuple(map(stamp_of, files)),
        )
        for name, files in partitions.items()
    }
