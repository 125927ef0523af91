"""The manifest of stored counts: for each partition, what was read and where its counts are."""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from binmetrics_spark.counts.checksums import MODULUS
from binmetrics_spark.counts.groups import NULL
from binmetrics_spark.counts.periods import Calendar, day_of
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.scan_stats import RowCount, ScanStats, StatKey, add_stats, rows_in
from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.store.layout import PARTITIONS, RunFolders
from binmetrics_spark.store.parquet import read_checksummed, write_checksummed
from binmetrics_spark.store.paths import StoragePath
from binmetrics_spark.tables.schemas import FLAG, TEXT, TEXTS, WHOLE

_STAT = pa.struct({"period": TEXT, "kind": TEXT, "subject": TEXT, "rows": WHOLE, "example_file": TEXT})
_SCHEMA = pa.schema(
    {
        "partition": TEXT,
        "fingerprint": TEXT,
        "files": WHOLE,
        "hourly": FLAG,
        "expired": FLAG,
        "counts": pa.list_(pa.struct({"file": TEXT, "bytes": WHOLE, "own_bytes": WHOLE})),
        "tally": pa.list_(_STAT),
        "sums": TEXTS,
        "listing": pa.list_(pa.struct({"name": TEXT, "size": WHOLE, "modified": WHOLE})),
        "checksums": pa.list_(pa.struct({"day": TEXT, "checksum": WHOLE})),
        "varied": FLAG,
        "filtered": WHOLE,
        "cells": WHOLE,
        "reading": TEXT,
        "arrival_chunks": TEXTS,
        "ids": pa.struct({"numbers": pa.list_(WHOLE), "texts": pa.list_(pa.binary())}),
        "labels": pa.struct(
            {"numeric": FLAG, "oldest": WHOLE, "as_of": WHOLE, "closed_through": WHOLE}
            | dict.fromkeys(("counted", "placed"), pa.uint64())
            | {"first_step": WHOLE}
        ),
    }
)
# What a manifest without the column `sums` has.
_FIRST_SUMS = ("rows", "weights", "squares", "log_loss", "brier", "calibration_gaps")


# The fingerprint of counts that must be made again, if their files are there and in range.
STALE = "stale"
# Between a folder's name and what tells its entries of history apart. No path has it.
_HISTORY = "//"


class FileStamp(NamedTuple):
    """What a file keeps when it is moved."""

    name: str
    size: int
    modified: int


class IdRange(NamedTuple):
    """Whole numbers or bytes, as the labels' ids are."""

    low: Any
    high: Any

    def with_range(self, other: "IdRange") -> "IdRange":
        return IdRange(min(self.low, other.low), max(self.high, other.high))


class LabelStamp(NamedTuple):
    """What a partition was joined with. Other times are steps of the label window."""

    numeric: bool  # the form of the ids
    oldest: int  # of all labels
    as_of: int | None  # the clock, in microseconds
    closed_through: int
    counted: int  # the checksum of the labels that shape its counts
    placed: int  # and of those that shape its arrivals
    first_step: int | None = None  # before it, rows were left unlabelled


class WrittenChunk(NamedTuple):
    name: str
    size: int
    partitions: Mapping[str, int]  # each one's part of the size
    cells: Mapping[str, int]  # by partition
    has_arrivals: bool


@dataclass(frozen=True)
class Partition:
    fingerprint: str  # of its files; empty if it was not read from files
    files: int
    hourly: bool
    expired: bool = False
    # The chunks that hold its cells, and each one's whole size in memory. Small partitions share a chunk.
    chunks: dict[str, int] = field(default_factory=dict)
    stats: ScanStats = field(default_factory=dict)
    sums: tuple[str, ...] = ()  # the names of those that its cells have
    listing: tuple[FileStamp, ...] = ()  # empty in format version 1
    checksums: dict[str, int] = field(default_factory=dict)  # of each day's scores, where they are known
    varied: bool = False  # whether it has enough different scores for checksums to tell rows apart
    arrival_chunks: tuple[str, ...] = ()  # those of its chunks that hold its labels by age, and nothing else
    ids: IdRange | None = None
    labels: LabelStamp | None = None
    filtered: int = 0  # the rows that `where` took out
    own_bytes: dict[str, int] = field(default_factory=dict)  # its part of each chunk; unknown in version 1
    cells: int = 0  # at most; unknown before version 3
    reading: str = ""  # what shaped its counts beside the settings: see `reading_of`

    @property
    def periods(self) -> set[str]:
        return {key.period for key in self.stats}

    @property
    def labelled_periods(self) -> set[str]:
        return {key.period for key in self.stats if key.kind == "label" and key.subject is not None}

    @cached_property
    def rows_by_day(self) -> Counter[str]:
        """By day, because counts by the hour and by the day must be comparable."""
        days: dict[str, ScanStats] = defaultdict(dict)
        for key, count in self.stats.items():
            days[day_of(key.period)][key] = count
        return Counter({day: rows_in(stats) for day, stats in days.items()})

    def without_chunks(self, names: Container[str]) -> Self:
        return replace(
            self,
            chunks={name: size for name, size in self.chunks.items() if name not in names},
            arrival_chunks=tuple(name for name in self.arrival_chunks if name not in names),
        )

    def with_chunks_of(self, other: Self) -> Self:
        """Beside its own."""
        return replace(
            self,
            chunks=self.chunks | other.chunks,
            arrival_chunks=self.arrival_chunks + other.arrival_chunks,
            own_bytes=self.own_bytes | other.own_bytes,
        )

    def with_counts_of(self, parts: Sequence[Self]) -> Self:
        """This describes some files, and `parts` have counted each of them once."""
        days = {day for part in parts for day in part.checksums}
        known = (day for day in days if all(day in p.checksums or not p.rows_by_day[day] for p in parts))
        ids = [part.ids for part in parts if part.ids]
        return replace(
            reduce(lambda whole, part: whole.with_chunks_of(part), parts, self),
            stats=add_stats(part.stats for part in parts),
            checksums={day: sum(part.checksums.get(day, 0) for part in parts) % MODULUS for day in known},
            varied=any(part.varied for part in parts),
            ids=reduce(IdRange.with_range, ids) if ids else None,
            filtered=sum(part.filtered for part in parts),
            cells=sum(part.cells for part in parts),
        )

    def on(self, days: Container[str]) -> Self:
        """Only these days. Cells that the statistics do not list are never read."""
        stats = {key: count for key, count in self.stats.items() if day_of(key.period) in days}
        if len(stats) == len(self.stats):
            return self
        checksums = {day: checksum for day, checksum in self.checksums.items() if day in days}
        return replace(self, stats=stats, fingerprint=STALE, checksums=checksums)


def history_name(folder: str, suffix: str) -> str:
    """For days that lost files while their folder stayed. The entry hides the folder's rows of those days."""
    return f"{folder}{_HISTORY}{suffix}"


def folder_of(name: str) -> str:
    return name.partition(_HISTORY)[0]


def counted_once(partitions: Mapping[str, Partition]) -> dict[str, Partition]:
    hidden: dict[str, set[str]] = defaultdict(set)
    for name, found in partitions.items():
        if name != folder_of(name):
            hidden[folder_of(name)].update(found.rows_by_day)
    return {
        name: found.on(found.rows_by_day.keys() - hidden[name]) if name in hidden else found
        for name, found in partitions.items()
    }


@dataclass(frozen=True)
class Manifest:
    """The counts of an input, fresh or stored: what every step after the first scan starts from."""

    signature: dict[str, Any]  # the settings that shaped the counts
    partitions: dict[str, Partition]
    # The output folder that stores the chunks, or what an engine persisted them in.
    home: StoragePath | Any
    kernel: str | None = None  # of the scan that has just made it

    @property
    def stats(self) -> ScanStats:
        return add_stats(partition.stats for partition in self.partitions.values())

    @property
    def files(self) -> int:
        return sum(partition.files for partition in self.partitions.values())

    @property
    def filtered(self) -> int:
        return sum(found.filtered for found in self.partitions.values() if not found.expired)

    @property
    def chunk_sizes(self) -> dict[str, int]:
        return {chunk: size for found in self.partitions.values() for chunk, size in found.chunks.items()}

    def only(self, names: Iterable[str]) -> Self:
        return replace(self, partitions={name: self.partitions[name] for name in sorted(names)})

    def within(self, calendar: Calendar) -> Self:
        return self.only(name for name, found in self.partitions.items() if found.periods & calendar.keys())

    def growing_periods(self, calendar: Calendar) -> set[str]:
        """The newest, and all that share a partition with it. Whatever is made of them is soon outdated."""
        newest = max(calendar.keys() - {NULL}, default=NULL)
        of_each = (found.periods for found in self.partitions.values())
        return {period for periods in of_each if newest in periods for period in periods} & calendar.keys()

    def rolled_up_bytes(self, calendar: Calendar) -> float:
        """About how much all groups' counts weigh; rolling windows repeat each day many times."""
        repeats = sum(map(len, calendar.values())) / len(calendar) - 1
        return sum(self.chunk_sizes.values()) * max(repeats, 1)

    def with_chunks(self, chunks: Iterable[WrittenChunk]) -> Self:
        """Only what a successful task reported is listed, so a retry never counts a row twice."""
        of_partition = defaultdict(list)
        for chunk in chunks:
            for name in chunk.partitions:
                of_partition[name].append(chunk)
        partitions = {
            name: replace(
                found,
                chunks={chunk.name: chunk.size for chunk in of_partition[name]},
                own_bytes={chunk.name: chunk.partitions[name] for chunk in of_partition[name]},
                arrival_chunks=tuple(chunk.name for chunk in of_partition[name] if chunk.has_arrivals),
            )
            for name, found in self.partitions.items()
        }
        return replace(self, partitions=partitions)


def save_manifest(run: RunFolders, manifest: Manifest) -> None:
    rows = [
        {
            **vars(partition),
            "partition": name,
            "counts": [
                (chunk, size, partition.own_bytes.get(chunk)) for chunk, size in partition.chunks.items()
            ],
            "checksums": list(partition.checksums.items()),
            "ids": partition.ids
            and {"numbers" if isinstance(partition.ids.low, int) else "texts": partition.ids},
            "tally": [
                (*key[1:], count.rows, count.example_file if key.kind in Status.__members__ else "")
                for key, count in partition.stats.items()
            ],
        }
        for name, partition in manifest.partitions.items()
    ]
    schema = _SCHEMA.with_metadata({"signature": json.dumps(manifest.signature)})
    write_checksummed(run.folder(PARTITIONS), pa.Table.from_pylist(rows, schema))


def chunks_in_manifest(run: RunFolders) -> set[str]:
    return {*_stored(run).read(["counts"])["counts"].combine_chunks().flatten().field("file").to_pylist()}


def _stored(run: RunFolders) -> pq.ParquetFile:
    if not (files := run.files(PARTITIONS)):
        raise DamagedCountsError(f"the index of stored counts in {run.folder(PARTITIONS)} is missing")
    return read_checksummed(files[0])


def load_manifest(run: RunFolders) -> Manifest:
    table = _stored(run).read()
    partitions = {
        row["partition"]: Partition(
            row["fingerprint"],
            row["files"],
            row["hourly"],
            row["expired"],
            {chunk["file"]: chunk["bytes"] for chunk in row["counts"]},
            {
                StatKey(row["partition"], key["period"], key["kind"], key["subject"]): RowCount(
                    key["rows"], key["example_file"]
                )
                for key in row["tally"]
            },
            tuple(row.get("sums", _FIRST_SUMS)),
            tuple(FileStamp(**file) for file in row.get("listing", ())),
            {found["day"]: found["checksum"] for found in row.get("checksums", ())},
            row.get("varied", False),
            tuple(row.get("arrival_chunks", ())),
            row.get("ids") and IdRange(*row["ids"]["numbers"] or row["ids"]["texts"]),
            row.get("labels") and LabelStamp(**row["labels"]),
            row.get("filtered", 0),
            {chunk["file"]: chunk["own_bytes"] for chunk in row["counts"] if chunk.get("own_bytes")},
            row.get("cells", 0),
            row.get("reading", ""),
        )
        for row in table.to_pylist()
    }
    return Manifest(json.loads(table.schema.metadata[b"signature"]), partitions, run.output)
