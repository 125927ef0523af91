"""The first scan: rows to chunks of counts, which stay with the executors, and a tally for the driver."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pyspark.sql import DataFrame

from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.kernel import count_rows
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.scan_stats import ScanStats, add_stats, refuse_above, rows_in, stats_of
from binmetrics_spark.counts.state import Counts, merge_stream
from binmetrics_spark.errors import counted, quoted
from binmetrics_spark.pipeline.cluster import Cluster, Kept, Note, Output
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.decoding import Batch, decode
from binmetrics_spark.sources.listing import fingerprint
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.count_files import save_counts
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Partition

CHUNK = "chunk"
# Decoded rows -> the rows to judge, and the rows to count.
Preparation = Callable[[Rows], tuple[Rows, Rows]]


class Chunk(NamedTuple):
    name: str
    counts: Counts[Cell]


class Scan(NamedTuple):
    partitions: dict[str, Partition]
    frame: DataFrame | None  # holds the chunks if they were not stored

    @property
    def facts(self) -> dict[str, int]:
        """For the `runs` row."""
        return {
            "files_read": sum(found.files for found in self.partitions.values()),
            "rows_read": sum(rows_in(found.stats) for found in self.partitions.values()),
        }


@dataclass
class _Seen:
    """What one task has seen."""

    stats: ScanStats = field(default_factory=dict)
    blank: set[tuple[str, str]] = field(default_factory=set)
    segments: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    cells_by_period: Counter[str] = field(default_factory=Counter)


def count_partitions(
    cluster: Cluster,
    source: Source,
    names: Collection[str],
    stored_in: RunFolders | None,
    prepare: Preparation = lambda rows: (rows, rows),
) -> Scan:
    if not names:
        return Scan({}, None)
    settings, files = source.settings, sum(len(source.partitions[name]) for name in names)

    def work(batches: Iterator[Batch]) -> Iterator[Output]:
        seen = _Seen()
        for counts in merge_stream(_count(batches, prepare, seen, settings), settings.bins):
            if len(counts):
                name = save_counts(stored_in, counts) if stored_in else uuid.uuid4().hex
                if not stored_in:
                    yield Kept(CHUNK, Chunk(name, counts))
                yield chunk_note(name, counts)
        yield Note("seen", seen)

    doing = f"counting {counted(files, 'file')}" if files else "counting the rows"
    finished = cluster.start(source.batches(names), work).finish(doing, keeps=not stored_in)
    seen: list[_Seen] = finished.notes["seen"]
    source.review_blank({pair for task in seen for pair in task.blank})
    _refuse_too_many(seen, settings)
    partitions = partitions_of(source, names)
    for fact, rows in add_stats(task.stats for task in seen).items():
        partitions[fact.partition].stats[fact] = rows
    return Scan(with_chunks(partitions, finished.notes[CHUNK]), finished.frame)


def partitions_of(source: Source, names: Iterable[str]) -> dict[str, Partition]:
    hourly = PeriodRule(source.settings).hourly
    files = {name: source.partitions[name] for name in names}
    return {name: Partition(fingerprint(its) if its else "", len(its), hourly) for name, its in files.items()}


def chunk_note(name: str, counts: Counts[Cell]) -> Note:
    return Note(CHUNK, (name, counts.nbytes, {cell.partition for cell in counts.keys}))


def with_chunks(
    partitions: Mapping[str, Partition], chunks: Iterable[tuple[str, int, set[str]]]
) -> dict[str, Partition]:
    """Only what a successful task reported is listed, so a retry never counts a row twice."""
    result = {name: replace(partition, chunks={}) for name, partition in partitions.items()}
    for chunk, size, names in chunks:
        for name in names & result.keys():
            result[name].chunks[chunk] = size
    return result


def _count(
    batches: Iterator[Batch], prepare: Preparation, seen: _Seen, settings: Settings
) -> Iterator[Counts[Cell]]:
    cells: set[tuple[str, str, str]] = set()
    for batch in batches:
        with_alerts, rows = prepare(decode(batch, settings))
        add_stats([stats_of(with_alerts)], into=seen.stats)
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
