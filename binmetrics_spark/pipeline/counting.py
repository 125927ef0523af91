"""The first scan: rows to chunks of counts, which stay with the tasks, and statistics for the driver."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from binmetrics_spark.counts.arrivals import count_arrivals
from binmetrics_spark.counts.checksums import Checksums
from binmetrics_spark.counts.compiled import load_loops
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.kernel import Kernel, sum_shapes
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.scan_stats import (
    OF_THE_JOIN,
    ScanStats,
    add_stats,
    refuse_above,
    require_few_groups,
    require_few_segments,
    stats_of,
)
from binmetrics_spark.counts.state import Counts, Merger
from binmetrics_spark.engine.dataset import Collect, Engine, Persist, Shuffle
from binmetrics_spark.errors import counted, quoted
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode
from binmetrics_spark.sources.labels.source import LabelledSource
from binmetrics_spark.sources.listing import DataFile, fingerprint
from binmetrics_spark.sources.source import Source, files_of
from binmetrics_spark.store.count_files import CHUNK, write_chunk
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import FileStamp, Manifest, Partition
from binmetrics_spark.store.reuse import reading_of, signature_of

# Decoded rows -> the rows to validate, and the rows to count.
Preparation = Callable[[Rows], tuple[Rows, Rows]]
# For less, NumPy is done before Numba has loaded. A frame has no files, so each task goes by its rows.
COMPILED_FROM_BYTES, COMPILED_FROM_ROWS = 64 << 20, 1 << 22


@dataclass
class _Seen:
    """What one task has seen."""

    stats: ScanStats = field(default_factory=dict)
    checksums: Checksums = field(default_factory=Checksums)
    blank: set[tuple[str, str]] = field(default_factory=set)
    filtered: Counter[str] = field(default_factory=Counter)
    cells: set[tuple[str, str, str]] = field(default_factory=set)
    segments: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    periods: set[str] = field(default_factory=set)
    rows: int = 0
    kernels: set[str] = field(default_factory=set)


class _Chunks:
    """Merges a task's counts, and writes them whenever they fill a chunk."""

    def __init__(self, stored_in: RunFolders | None, settings: Settings) -> None:
        self._stored_in, self._merger = stored_in, Merger[Cell](settings.bins)

    def add(self, parts: Iterable[Counts[Cell]]) -> Iterator[Collect | Persist]:
        return self._written(counts for part in parts for counts in self._merger.add(part))

    def close(self) -> Iterator[Collect | Persist]:
        return self._written(self._merger.close())

    def _written(self, merged: Iterable[Counts[Cell]]) -> Iterator[Collect | Persist]:
        return (output for counts in merged if len(counts) for output in write_chunk(self._stored_in, counts))


def count_partitions(
    engine: Engine,
    source: Source,
    names: Collection[str],
    stored_in: RunFolders | None,
    prepare: Preparation = lambda rows: (rows, rows),
    with_arrivals: bool = True,
    without: Container[DataFile] = (),
    reads: Settings | None = None,
) -> Manifest:
    """`reads` may name fewer columns than the source's own settings."""
    settings = reads or source.settings
    partitions = uncounted({name: files_of(source, [name], without) for name in names}, settings)
    manifest = Manifest(signature_of(settings), partitions, stored_in and stored_in.output)
    if not names:
        return manifest
    is_large = sum(file.size for file in files_of(source, names, without)) >= COMPILED_FROM_BYTES

    def work(batches: Iterator[Batch]) -> Iterator[Collect | Persist | Shuffle]:
        seen, cells, arrivals = _Seen(), _Chunks(stored_in, settings), _Chunks(stored_in, settings)
        kernel = Kernel(settings, load_loops() if is_large else None)
        for batch in batches:
            seen.blank |= batch.blank
            seen.filtered += batch.filtered
            if not len(batch):
                continue
            seen.rows += len(batch)
            if not kernel.loops and seen.rows >= COMPILED_FROM_ROWS:
                kernel.loops = load_loops()
            seen.kernels.add("numba" if kernel.loops else "numpy")
            rows = decode(batch, settings)
            yield from cells.add(_count(*prepare(rows), seen, kernel))
            if batch.joined:
                yield from batch.joined.found
            if batch.joined and with_arrivals:
                yield from arrivals.add(count_arrivals(rows, batch.joined.arrivals, settings))
        yield from cells.add(kernel.close())
        yield from (*cells.close(), *arrivals.close(), Collect("seen", replace(seen, cells=set())))

    doing = f"counting {counted(manifest.files, 'file')}" if manifest.files else "counting the rows"
    scan = source.batches(names, settings, without).through(work)
    scan = source.with_tally(scan) if isinstance(source, LabelledSource) else scan
    collected, persisted = engine.run(scan, doing, persists=not stored_in)
    seen: list[_Seen] = collected["seen"]
    source.review_blank({pair for task in seen for pair in task.blank})
    slicings = range(len(settings.segment))
    require_few_segments(
        {at: {name for task in seen for name in task.segments[at]} for at in slicings}, settings
    )
    of_join, id_ranges = source.found_by(collected) if isinstance(source, LabelledSource) else ({}, {})
    for key, rows in add_stats([*(task.stats for task in seen), of_join]).items():
        partitions[key.partition].stats[key] = rows
    checksums, filtered = Checksums(), Counter[str]()
    for task in seen:
        filtered.update(task.filtered)
        checksums.merge(task.checksums)
    cells: Counter[str] = Counter()
    for chunk in collected[CHUNK]:
        cells.update(() if chunk.has_arrivals else chunk.cells)
    for name, partition in partitions.items():
        partitions[name] = replace(
            partition,
            checksums=checksums.by_day(name),
            varied=checksums.is_varied(name),
            ids=id_ranges.get(name),
            filtered=filtered[name],
            cells=cells[name],
        )
    kernel = ", ".join(sorted({name for task in seen for name in task.kernels})) or None
    return replace(manifest, home=manifest.home or persisted, kernel=kernel).with_chunks(collected[CHUNK])


def place_labels(
    engine: Engine, source: LabelledSource, stored: Mapping[str, Partition], stored_in: RunFolders | None
) -> dict[str, Partition]:
    """Renews the arrivals of partitions whose other counts still hold."""
    if not stored:
        return {}
    settings = source.settings
    needed = replace(settings, group=None, amount=None)

    def work(batches: Iterator[Batch]) -> Iterator[Collect | Persist | Shuffle]:
        arrivals = _Chunks(stored_in, settings)
        for batch in filter(len, batches):
            assert batch.joined
            yield from batch.joined.found
            yield from arrivals.add(count_arrivals(decode(batch, needed), batch.joined.arrivals, settings))
        yield from arrivals.close()

    doing = f"placing new labels in {counted(len(stored), 'open partition')}"
    collected = engine.run(source.with_tally(source.batches(stored, needed).through(work)), doing).collected
    placed = Manifest({}, dict(stored), None).with_chunks(collected[CHUNK]).partitions
    for name, before in stored.items():
        placed[name] = replace(
            before.without_chunks(before.arrival_chunks).with_chunks_of(placed[name]),
            stats={key: rows for key, rows in before.stats.items() if key.kind not in OF_THE_JOIN},
        )
    for key, rows in source.found_by(collected)[0].items():
        placed[key.partition].stats[key] = rows
    return placed


def uncounted(partitions: Mapping[str, Collection[DataFile]], settings: Settings) -> dict[str, Partition]:
    """As a manifest describes the files of each."""
    hourly, sums, reading = PeriodRule(settings).hourly, tuple(sum_shapes(settings)), reading_of(settings)
    return {
        name: Partition(
            fingerprint(files) if files else "",
            len(files),
            hourly,
            sums=sums,
            reading=reading,
            listing=tuple(map(stamp_of, files)),
        )
        for name, files in partitions.items()
    }


def stamp_of(file: DataFile) -> FileStamp:
    return FileStamp(file.location.name, file.size, file.modified)


def _count(validated: Rows, rows: Rows, seen: _Seen, kernel: Kernel) -> Iterator[Counts[Cell]]:
    settings = kernel.settings
    add_stats([stats_of(validated, settings)], into=seen.stats)
    if settings.keep_expired:
        seen.checksums.add(validated)
    for counts in kernel.count(rows):
        for cell in counts.keys:
            if (key := (cell.model, cell.segment, cell.period)) not in seen.cells:
                seen.cells.add(key)
                seen.segments[cell.slicing].add(cell.segment)
                seen.periods.add(cell.period)
        _refuse_too_many(seen, settings)
        yield counts


def _refuse_too_many(seen: _Seen, settings: Settings) -> None:
    """Before one task's counts fill its memory. The limits of all tasks together are applied later."""
    require_few_segments(seen.segments, settings)
    refuse_above(
        "max_periods", len(seen.periods), f"column {quoted(settings.period or '')} has", "periods", settings
    )
    require_few_groups(len(seen.cells), settings)
