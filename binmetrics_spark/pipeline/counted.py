"""The counts of a whole input, fresh or stored: what every later step starts from."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from pyspark.sql import DataFrame

from binmetrics_spark.counts.scan_stats import InputSummary, add_stats, validate
from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.pipeline.cluster import Cluster, Note, kept
from binmetrics_spark.pipeline.counting import CHUNK, Chunk
from binmetrics_spark.settings import Settings
from binmetrics_spark.spread import Spread, share_out, spread
from binmetrics_spark.store.count_files import load_counts
from binmetrics_spark.store.layout import COUNTS
from binmetrics_spark.store.manifest import Partition
from binmetrics_spark.store.parquet import read_checksummed
from binmetrics_spark.store.paths import StoragePath


@dataclass(frozen=True)
class Counted:
    settings: Settings
    partitions: dict[str, Partition]
    # The output folder that stores the chunks, or the frame that holds them.
    home: StoragePath | DataFrame | None

    @cached_property
    def verdict(self) -> InputSummary:
        return validate(add_stats(partition.stats for partition in self.partitions.values()), self.settings)

    @cached_property
    def in_range(self) -> dict[str, Partition]:
        calendar = self.verdict.calendar
        return {name: found for name, found in self.partitions.items() if found.periods & calendar.keys()}

    @cached_property
    def chunk_sizes(self) -> dict[str, int]:
        return {chunk: size for found in self.in_range.values() for chunk, size in found.chunks.items()}

    @property
    def rolled_up_bytes(self) -> float:
        """About how much all groups' counts weigh; rolling windows repeat each day many times."""
        calendar = self.verdict.calendar
        repeats = sum(map(len, calendar.values())) / len(calendar) - 1
        return sum(self.chunk_sizes.values()) * max(repeats, 1)

    def chunks(self, cluster: Cluster) -> Spread[Chunk]:
        """The cells of the partitions in range, and no others: a chunk may also hold outdated ones."""
        tasks = cluster.tasks_for(self.rolled_up_bytes)
        owners: dict[str, dict[str, bool]] = defaultdict(dict)
        for name, partition in self.in_range.items():
            for chunk in partition.chunks:
                owners[chunk][name] = partition.expired
        if not isinstance(output := self.home, StoragePath):
            assert output is not None  # the verdict has refused an input without rows
            return kept(output, [CHUNK], tasks).through(
                lambda chunks: (c for c in chunks if c.name in owners)
            )
        shares = share_out(list(owners.items()), [self.chunk_sizes[chunk] for chunk in owners], tasks)
        return spread(cluster.spark, shares).map(lambda owned: _load(output, *owned))

    def periods_within_one_chunk(self) -> set[tuple[str, str]]:
        """The (grain, period) pairs that are one base period in one chunk, and so need no shuffle."""
        sources: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
        for partition in self.in_range.values():
            for base_period in partition.periods:
                for period in self.verdict.calendar.get(base_period, []):
                    sources[period].update((base_period, chunk) for chunk in islice(partition.chunks, 2))
        return {period for period, found in sources.items() if len(found) == 1}

    def partitions_with(self, periods: Collection[tuple[str, str]]) -> list[str]:
        """Those that still have their rows."""
        bases = {base for base, pairs in self.verdict.calendar.items() if any(p in periods for p in pairs)}
        return [name for name, found in self.in_range.items() if not found.expired and found.periods & bases]


def damaged_chunks(cluster: Cluster, output: StoragePath, partitions: Collection[Partition]) -> set[str]:
    def check(chunks: Iterator[str]) -> Iterator[Note]:
        for chunk in chunks:
            try:
                read_checksummed(output / COUNTS / chunk)
            except DamagedCountsError:
                yield Note("damaged", chunk)

    sizes = {chunk: size for partition in partitions for chunk, size in partition.chunks.items()}
    shares = share_out(list(sizes), list(sizes.values()), cluster.tasks_for(sum(sizes.values())))
    return set(
        cluster.start(spread(cluster.spark, shares), check)
        .finish("checking the stored counts")
        .notes["damaged"]
    )


def _load(output: StoragePath, name: str, is_expired: dict[str, bool]) -> Chunk:
    counts = load_counts(output, name).where(lambda cell: cell.partition in is_expired)
    expired = np.array([is_expired[cell.partition] for cell in counts.keys])
    counts.sums["expired_rows"] = counts.labelled_rows * expired
    return Chunk(name, counts)
