"""The first scan: rows to chunks of counts, which stay with the tasks, and statistics for the driver."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from binmetrics_spark.counts.checksums import Checksums
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.kernel import count_rows, sum_shapes
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.scan_stats import ScanStats, add_stats, refuse_above, stats_of
from binmetrics_spark.counts.state import Counts, merge_stream
from binmetrics_spark.engine.dataset import Collect, Engine, Persist
from binmetrics_spark.errors import counted, quoted
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.decoding import Batch, decode
from binmetrics_spark.sources.listing import DataFile, fingerprint
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.count_files import CHUNK, write_chunk
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import FileStamp, Manifest, Partition
from binmetrics_spark.store.reuse import signature_of

# Decoded rows -> the rows to validate, and the rows to count.
Preparation = Callable[[Rows], tuple[Rows, Rows]]


@dataclass
class _Seen:
    """What one task has seen."""

    stats: ScanStats = field(default_factory=dict)
    checksums: Checksums = field(default_factory=Checksums)
    blank: set[tuple[str, str]] = field(default_factory=set)
    segments: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    cells_by_period: Counter[str] = field(default_factory=Counter)


def count_partitions(
    engine: Engine,
    source: Source,
    names: Collection[str],
    stored_in: RunFolders | None,
    prepare: Preparation = lambda rows: (rows, rows),
) -> Manifest:
    settings, partitions = source.settings, partitions_of(source, names)
    manifest = Manifest(signature_of(settings), partitions, stored_in and stored_in.output)
    if not names:
        return manifest

    def work(batches: Iterator[Batch]) -> Iterator[Collect | Persist]:
        seen = _Seen()
        for counts in merge_stream(_count(batches, prepare, seen, settings), settings.bins):
            if len(counts):
                yield from write_chunk(stored_in, counts)
        yield Collect("seen", seen)

    doing = f"counting {counted(manifest.files, 'file')}" if manifest.files else "counting the rows"
    collected, persisted = engine.run(source.batches(names).through(work), doing, persists=not stored_in)
    seen: list[_Seen] = collected["seen"]
    source.review_blank({pair for task in seen for pair in task.blank})
    _refuse_too_many(seen, settings)
    for key, rows in add_stats(task.stats for task in seen).items():
        partitions[key.partition].stats[key] = rows
    checksums = Checksums()
    for task in seen:
        checksums.merge(task.checksums)
    for name, partition in partitions.items():
        partitions[name] = replace(
            partition, checksums=checksums.by_day(name), varied=checksums.is_varied(name)
        )
    return replace(manifest, home=manifest.home or persisted).with_chunks(collected[CHUNK])


def partitions_of(source: Source, names: Iterable[str]) -> dict[str, Partition]:
    hourly, sums = PeriodRule(source.settings).hourly, tuple(sum_shapes(source.settings))
    files = {name: source.partitions[name] for name in names}
    return {
        name: Partition(fingerprint(its) if its else "", len(its), hourly, sums=sums, listing=_stamps(its))
        for name, its in files.items()
    }


def _stamps(files: Iterable[DataFile]) -> tuple[FileStamp, ...]:
    return tuple(FileStamp(file.location.name, file.size, file.modified) for file in files)


def _count(
    batches: Iterator[Batch], prepare: Preparation, seen: _Seen, settings: Settings
) -> Iterator[Counts[Cell]]:
    cells: set[tuple[str, str, str]] = set()
    for batch in batches:
        validated, rows = prepare(decode(batch, settings))
        add_stats([stats_of(validated)], into=seen.stats)
        if settings.keep_expired:
            seen.checksums.add(validated)
        seen.blank |= batch.blank
        for counts in count_rows(rows, settings):
            for cell in counts.keys:
                if (key := (cell.model, cell.segment, cell.period)) not in cells:
                    cells.add(key)
                    seen.segments[cell.slicing].add(cell.segment)
                    seen.cells_by_period[cell.period] += 1
            _refuse_too_many([seen], settings)
            yield counts


def _refuse_too_many(tasks: Collection[_Seen], settings: Settings) -> None:
    for slicing, name in enumerate(settings.segment):
        segments = {segment for task in tasks for segment in task.segments[slicing]}
        refuse_above("max_segments", len(segments), f"column {quoted(name)} has", "values", settings)
    at_least: Counter[str] = Counter()
    for task in tasks:
        at_least |= task.cells_by_period
    refuse_above(
        "max_periods", len(at_least), f"column {quoted(settings.period or '')} has", "periods", settings
    )
    columns = ", ".join(map(quoted, [*settings.segment, *filter(None, [settings.period])]))
    refuse_above("max_groups", at_least.total(), f"slicing by {columns} gives", "groups", settings)
