"""The ledger: which counts are stored, of which files and days, and which of them are the only copy."""

import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from binmetrics_spark.counts.groups import NULL
from binmetrics_spark.counts.periods import Calendar, day_of
from binmetrics_spark.counts.restating import Gaps, lacking_models, lacking_slicings
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.scan_stats import RowCount, ScanStats, StatKey, add_stats, rows_in
from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.layout import COMPARED, PARTITIONS, RunFolders
from binmetrics_spark.store.parquet import read_checksummed, write_checksummed
from binmetrics_spark.store.signature import Signature, input_name
from binmetrics_spark.tables.schemas import FLAG, TEXT, TEXTS, WHOLE

_STAT = pa.struct({"period": TEXT, "kind": TEXT, "subject": TEXT, "rows": WHOLE, "example_file": TEXT})
# Columns that hold a field of `Entry` as it is.
_PLAIN = {
    **dict.fromkeys(("partition", "fingerprint", "reading", "set_aside", "shared_with"), TEXT),
    **dict.fromkeys(("files", "filtered", "cells"), WHOLE),
    **dict.fromkeys(("hourly", "expired"), FLAG),
    **dict.fromkeys(("sums", "hidden", "by_feature"), TEXTS),
}
_SCHEMA = pa.schema(
    {
        **_PLAIN,
        "signature": TEXT,
        "arrival_chunks": TEXTS,
        "counts": pa.list_(pa.struct({"file": TEXT, "bytes": WHOLE, "own_bytes": WHOLE})),
        "tally": pa.list_(_STAT),
        "listing": pa.list_(pa.struct({"name": TEXT, "size": WHOLE, "modified": WHOLE, "deleted": WHOLE})),
        "ids": pa.struct({"numbers": pa.list_(WHOLE), "texts": pa.list_(pa.binary())}),
        "labels": pa.struct(
            {"numeric": FLAG, "oldest": WHOLE, "as_of": WHOLE, "closed_through": WHOLE}
            | dict.fromkeys(("counted", "placed"), pa.uint64())
            | {"first_step": WHOLE, "joined": pa.uint64(), "by_id": pa.list_(pa.uint64())}
        ),
        "id_sample": pa.list_(pa.uint64()),
    }
)
# The fingerprint of counts that must be made again, if their files are there and in range.
STALE = "stale"


class FileStamp(NamedTuple):
    """What a file keeps when it is moved."""

    name: str
    size: int
    modified: int
    deleted: int = 0  # a checksum of the rows that its table has deleted


class IdRange(NamedTuple):
    """Whole numbers or bytes, as the labels' ids are."""

    low: Any
    high: Any

    def overlaps(self, other: "IdRange") -> bool:
        return bool(self.low <= other.high and other.low <= self.high)

    def with_range(self, other: "IdRange") -> "IdRange":
        return IdRange(min(self.low, other.low), max(self.high, other.high))


# The smallest hashes of a partition's ids. If two partitions share many ids, they share some of these.
IdSample = tuple[int, ...]
SAMPLED_IDS = 128


def joint_sample(one: IdSample, other: IdSample) -> IdSample:
    return tuple(sorted({*one, *other})[:SAMPLED_IDS])


class LabelStamp(NamedTuple):
    """What a partition was joined with. Other times are steps of the label window."""

    numeric: bool  # the form of the ids
    oldest: int  # of all labels
    as_of: int | None  # the watermark, in microseconds
    closed_through: int
    counted: int  # the checksum of the labels that shape its counts
    placed: int  # and of those that shape its labels by age
    first_step: int | None = None  # before it, rows were left unlabelled
    # The checksum of the late labels too. None once those have changed, since they cause no new join.
    joined: int | None = None
    # Like `counted` and `placed`, of the labels within its range of ids, where that rules out many.
    by_id: Sequence[int] | None = None

    def is_like(self, other: "LabelStamp") -> tuple[bool, bool]:
        """Whether the labels are the same that shape its counts, and its labels by age."""
        if self.by_id and other.by_id:
            return self.by_id[0] == other.by_id[0], self.by_id[1] == other.by_id[1]
        return self.counted == other.counted, self.placed == other.placed


class WrittenStateFile(NamedTuple):
    name: str
    size: int
    partitions: Mapping[str, int]  # each one's part of the size
    cells: Mapping[str, int]  # by partition
    has_arrivals: bool
    has_features: bool


@dataclass(frozen=True)
class Entry:
    """The counts of one partition's files, for all of their days or for some."""

    partition: str
    signature: Signature
    fingerprint: str = ""  # of its files; empty if it was not read from files
    files: int = 0
    listing: tuple[FileStamp, ...] = ()  # empty in format version 1
    hourly: bool = False
    reading: str = ""  # what shaped its counts beside the settings: see `reading_of`
    # The names of the sums that its cells have. By default those of format version 1.
    sums: Sequence[str] = ("rows", "weights", "squares", "log_loss", "brier", "calibration_gaps")
    # The files that hold its cells, and each one's whole size in memory. Small partitions share a file.
    state_files: dict[str, int] = field(default_factory=dict)
    own_bytes: dict[str, int] = field(default_factory=dict)  # its part of each; unknown in version 1
    by_age: Sequence[str] = ()  # those of them that hold its labels by age, and nothing else
    by_feature: Sequence[str] = ()  # likewise for the bins of its features
    cells: int = 0  # at most; unknown before version 3
    stats: ScanStats = field(default_factory=dict)  # cells of other periods than these are never read
    filtered: int = 0  # the rows that `where` took out
    shared_with: str = ""  # with `deduplicate`, a checksum of the other partitions that have rows of its days
    ids: IdRange | None = None
    id_sample: IdSample = ()
    labels: LabelStamp | None = None
    expired: bool = False  # it is history
    hidden: Sequence[str] = ()  # its periods for which history stands in
    set_aside: str = ""  # since which run it has been left out of the results

    @property
    def folder(self) -> str:
        """Format version 2 added `//` and an id to the name of history whose folder was still there."""
        return self.partition.partition("//")[0]

    @property
    def can_be_history(self) -> bool:
        return self.expired or bool(self.signature.values["period"])

    @cached_property
    def rows_by_period(self) -> dict[str, int]:
        by_period: dict[str, ScanStats] = defaultdict(dict)
        for key, count in self.stats.items():
            by_period[key.period][key] = count
        return {period: rows_in(stats) for period, stats in by_period.items()}

    @property
    def periods(self) -> set[str]:
        return {*self.rows_by_period}

    @property
    def labelled_periods(self) -> set[str]:
        return {key.period for key in self.stats if key.kind == "label" and key.subject is not None}

    @property
    def shown(self) -> Self:
        return self.only(lambda period: period not in self.hidden) if self.hidden else self

    def only(self, is_wanted: Callable[[str], bool]) -> Self:
        """The counts of some of its periods."""
        kept = {period: rows for period, rows in self.rows_by_period.items() if is_wanted(period)}
        if len(kept) == len(self.rows_by_period):
            return self
        share = sum(kept.values()) / max(sum(self.rows_by_period.values()), 1)
        return replace(
            self,
            fingerprint=STALE,
            stats={key: count for key, count in self.stats.items() if key.period in kept},
            own_bytes={
                name: int(share * self.own_bytes.get(name, size)) for name, size in self.state_files.items()
            },
        )

    def without_state_files(self, names: Container[str]) -> Self:
        return replace(
            self,
            state_files={name: size for name, size in self.state_files.items() if name not in names},
            by_age=[name for name in self.by_age if name not in names],
            by_feature=[name for name in self.by_feature if name not in names],
        )

    def with_state_files(self, files: Sequence[WrittenStateFile]) -> Self:
        """Beside its own. Only what a successful task reported is listed, so a retry counts no row twice."""
        plain = (file for file in files if not (file.has_arrivals or file.has_features))
        return replace(
            self,
            state_files=self.state_files | {file.name: file.size for file in files},
            own_bytes=self.own_bytes | {file.name: file.partitions[self.partition] for file in files},
            by_age=[*self.by_age, *(file.name for file in files if file.has_arrivals)],
            by_feature=[*self.by_feature, *(file.name for file in files if file.has_features)],
            cells=self.cells + sum(file.cells[self.partition] for file in plain),
        )

    def with_counts_of(self, old: Self | None) -> Self:
        """This describes some files, and has counted those of them that `old` has not."""
        if not old:
            return self
        ids = [part.ids for part in (old, self) if part.ids]
        return replace(
            self,
            state_files=old.state_files | self.state_files,
            own_bytes=old.own_bytes | self.own_bytes,
            by_age=[*old.by_age, *self.by_age],
            by_feature=[*old.by_feature, *self.by_feature],
            cells=old.cells + self.cells,
            stats=add_stats([old.stats, self.stats]),
            filtered=old.filtered + self.filtered,
            ids=reduce(IdRange.with_range, ids) if ids else None,
            id_sample=joint_sample(old.id_sample, self.id_sample),
        )


@dataclass(frozen=True)
class Ledger:
    """The counts of an input, fresh or stored: what every step after the first scan starts from."""

    entries: Sequence[Entry]
    home: StoragePath | Any  # the output folder that stores the counts, or what an engine persisted them in

    @cached_property
    def stats(self) -> ScanStats:
        return add_stats(entry.stats for entry in self.entries)

    @cached_property
    def present_stats(self) -> ScanStats:
        return add_stats(entry.stats for entry in self.present)

    @property
    def present(self) -> list[Entry]:
        """Those whose rows are in the input."""
        return [entry for entry in self.entries if not entry.expired]

    @property
    def history(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.expired]

    @property
    def files(self) -> int:
        return sum(entry.files for entry in self.entries)

    @property
    def state_file_sizes(self) -> dict[str, int]:
        return {name: size for entry in self.entries for name, size in entry.state_files.items()}

    @property
    def without_features(self) -> Self:
        entries = (one.without_state_files(one.by_feature) if one.by_feature else one for one in self.entries)
        return replace(self, entries=[*entries])

    def gaps(self, calendar: Calendar, plan: Plan) -> Gaps:
        gaps = Gaps(plan.heads.column_of)
        for entry in self.history:
            periods = {at for base in entry.periods for at in calendar.get(base, ())}
            for model in lacking_models(entry.signature.plan.heads, plan.heads):
                gaps.by_model.setdefault(model, set()).update(periods)
            for slicing in lacking_slicings(entry.signature.plan.segmenting, plan.segmenting):
                gaps.by_slicing.setdefault(tuple(dict.fromkeys(slicing)), set()).update(periods)
        return gaps

    def within(self, calendar: Calendar) -> Self:
        return replace(self, entries=[entry for entry in self.entries if entry.periods & calendar.keys()])

    def growing_periods(self, calendar: Calendar) -> set[str]:
        """The newest, and all that share a partition with it. Whatever is made of them is soon outdated."""
        newest = max(calendar.keys() - {NULL}, default=NULL)
        of_each = (entry.periods for entry in self.entries)
        return {period for periods in of_each if newest in periods for period in periods} & calendar.keys()

    def rolled_up_bytes(self, calendar: Calendar) -> float:
        """About how much all groups' counts weigh; rolling windows repeat each day many times."""
        repeats = sum(map(len, calendar.values())) / len(calendar) - 1
        return sum(self.state_file_sizes.values()) * max(repeats, 1)


def save_ledger(run: RunFolders, ledger: Ledger, folder: str = PARTITIONS) -> None:
    rows = [
        {
            **vars(entry),
            "signature": entry.signature.text,
            "arrival_chunks": entry.by_age,
            "counts": [(name, size, entry.own_bytes.get(name)) for name, size in entry.state_files.items()],
            "ids": entry.ids and {"numbers" if isinstance(entry.ids.low, int) else "texts": entry.ids},
            "tally": [
                (*key[1:], count.rows, count.example_file if key.kind in Status.__members__ else "")
                for key, count in entry.stats.items()
            ],
        }
        for entry in ledger.entries
    ]
    write_checksummed(run.folder(folder), pa.Table.from_pylist(rows, _SCHEMA))


def load_ledger(run: RunFolders, settings: Settings) -> Ledger:
    """The run's `settings` name its input, which a ledger before format version 3 does not."""
    table, signature = _stored(run).read(), cache(Signature)
    rows = table.to_pylist()
    if shared := table.schema.metadata.get(b"signature"):
        text = json.dumps(json.loads(shared) | {"inputs": [*filter(None, [input_name(settings)])]})
        rows = [row | {"signature": text} for row in rows]
    entries = [_entry(row, signature(row["signature"])) for row in rows]
    return Ledger(_with_hidden_days(entries) if shared else entries, run.output)


def load_compared_ledger(run: RunFolders | None) -> list[Entry]:
    """No entries if the run has none, or a damaged one."""
    try:
        rows, signature = _stored(run, COMPARED).read().to_pylist() if run else [], cache(Signature)
    except DamagedCountsError:
        return []
    return [_entry(row, signature(row["signature"])) for row in rows]


def state_files_in_ledger(run: RunFolders) -> set[str]:
    return {*_stored(run).read(["counts"])["counts"].combine_chunks().flatten().field("file").to_pylist()}


def _stored(run: RunFolders, folder: str = PARTITIONS) -> pq.ParquetFile:
    if not (files := run.files(folder)):
        raise DamagedCountsError(f"the index of stored counts in {run.folder(folder)} is missing")
    return read_checksummed(files[0])


def _entry(row: Mapping[str, Any], signature: Signature) -> Entry:
    return Entry(
        **{name: row[name] for name in _PLAIN if name in row},
        signature=signature,
        by_age=row.get("arrival_chunks", ()),
        listing=tuple(FileStamp(**file) for file in row.get("listing", ())),
        state_files={file["file"]: file["bytes"] for file in row["counts"]},
        own_bytes={
            file["file"]: file["own_bytes"] for file in row["counts"] if file.get("own_bytes") is not None
        },
        stats={
            StatKey(row["partition"], period, kind, subject): RowCount(*count)
            for period, kind, subject, *count in map(dict.values, row["tally"])
        },
        ids=row.get("ids") and IdRange(*row["ids"]["numbers"] or row["ids"]["texts"]),
        id_sample=tuple(row.get("id_sample", ())),
        labels=row.get("labels") and LabelStamp(**row["labels"]),
    )


def _with_hidden_days(entries: Iterable[Entry]) -> list[Entry]:
    """In format version 2, history with `//` in its name stood in for those days of its folder."""
    days = {
        (entry.folder, day_of(at))
        for entry in entries
        if entry.folder != entry.partition
        for at in entry.periods
    }
    return [
        replace(entry, hidden=[at for at in entry.periods if (entry.partition, day_of(at)) in days])
        for entry in entries
    ]
