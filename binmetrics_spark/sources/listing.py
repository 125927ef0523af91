"""Which files are predictions, and which partition each belongs to."""

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import pyarrow as pa

from binmetrics_spark.counts.groups import segment_values
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.errors import InputError, counted, some, warn
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.sources.formats.commit_markers import uncommitted_or_removed
from binmetrics_spark.sources.formats.connectors import committed_by_stream
from binmetrics_spark.sources.formats.detection import (
    STREAM,
    Managed,
    managed_folders,
    refuse_hive_acid,
    table_at,
    tables_behind_links,
)
from binmetrics_spark.sources.table_types import TableTypes
from binmetrics_spark.sources.walking import Entry, Walker
from binmetrics_spark.store.layout import RUN_ID, RUNS
from binmetrics_spark.store.ledger import FileStamp

_BOOKKEEPING = re.compile(r"(^|/)(\.|_[^=/]*(/|$))|\._COPYING_$|_\$folder\$$")
_DATA_NAME = re.compile(
    r"^[^.]*$|\.c\d+$|\.(parquet|parq|pqt?)(\.(gz|gzip|snappy|zstd?|lz4|br))?$", re.IGNORECASE
)
_A_COMMIT = re.compile(f"{RUNS}/run_id={RUN_ID.pattern}/")
_TEXT_NAME = re.compile(r"\.([ct]sv|jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[{]")


class TableColumn(NamedTuple):
    """A column as its table knows it today, and how to find it in a file of any age."""

    path: tuple[str, ...]
    stored_as: tuple[tuple[str, ...], ...] | None  # in files without field ids; None if unknown
    field_id: int | None = None
    default: pa.Scalar | None = None  # for files that lack it


class DataFile(NamedTuple):
    location: StoragePath
    size: int
    modified: int
    # Its folder below the input, so that moving the whole input does not make history look expired.
    partition: str
    deleted: bytes = b""  # the rows that its table has deleted
    columns: tuple[TableColumn, ...] = ()  # the wanted ones, where its table knows more of them than the file
    is_text: bool = False


@dataclass
class Listing:
    files: list[DataFile] = field(default_factory=list)
    not_data: list[str] = field(default_factory=list)
    empty: list[DataFile] = field(default_factory=list)
    table: Managed | None = None  # in place of the files, which only its log can tell
    columns: tuple[TableColumn, ...] = ()  # a snapshot has no others
    snapshot: str | None = None
    types: TableTypes = field(default_factory=dict)

    @property
    def partitions(self) -> dict[str, list[DataFile]]:
        partitions = defaultdict(list)
        for file in sorted(self.files, key=lambda file: file.location.path):
            partitions[file.partition].append(file)
        return dict(sorted(partitions.items()))

    @property
    def folder_columns(self) -> list[str]:
        partitions = dict.fromkeys(file.partition for file in self.files)
        return list(dict.fromkeys(column for name in partitions for column in segment_values(name)))

    def add(self, location: StoragePath, entry: Entry, partition: str, is_text: bool | None = None) -> None:
        """With `is_text` the file is data, whatever its name."""
        file = location.at(entry.path)
        if is_text is None and not _DATA_NAME.search(file.name):
            self.not_data.append(str(file))
        else:
            (self.files if entry.size else self.empty).append(
                DataFile(file, entry.size, entry.modified, partition, is_text=bool(is_text))
            )

    def review(self, source: str) -> None:
        """Refuse a listing without data, and warn of what was odd in it."""
        empty = [str(file.location) for file in self.empty]
        if self.snapshot:
            if not self.files:
                raise InputError(f"{source} has no rows")
            return
        if not self.files:
            others = [*self.not_data, *(f"{name} (empty)" for name in empty)]
            raise InputError(
                f"no Parquet, CSV or JSON Lines files in {source}"
                + (f", only {some(others, 3)}" if others else "")
            )
        named = "not named like " + ("CSV or JSON Lines" if self.files[0].is_text else "Parquet")
        for files, what in ((self.not_data, named), (empty, "of zero bytes")):
            if files:
                warn(
                    "skipped %s %s: %s. Any rows in them are not counted",
                    counted(len(files), "file"),
                    what,
                    some(sorted(files), 5),
                )
        columns = len({column.casefold() for column in self.folder_columns})
        outside = [str(file.location) for file in self.files if len(segment_values(file.partition)) < columns]
        if outside:
            warn(
                "the partition columns are NULL for %s outside the partition folders: %s. Move them, or "
                "delete them if they are copies",
                counted(len(outside), "file"),
                some(sorted(outside), 5),
            )


def list_inputs(
    inputs: Sequence[StoragePath], output: StoragePath | None, walker: Walker, engine: Engine
) -> Listing:
    if len(inputs) == 1 and (table := table_at(inputs[0], walker)):
        return Listing(table=table)
    listing, seen = Listing(), set()
    for location in inputs:
        base, patterns, entries = _walk(location, walker)
        if output and _matches(output.real_path[len(base.real_path) :].lstrip("/"), patterns):
            refuse_output_inside(output, base, f"the input {location}")
        wanted = [entry for entry in entries if _matches(_below(base, entry.path), patterns)]
        if any(_A_COMMIT.match(_below(base, entry.path)) for entry in wanted):
            raise InputError(
                f"{location} holds results, and this job reads predictions. "
                "Give the input that `evaluate` was given"
            )
        linked = tables_behind_links(base, wanted, walker)
        for managed in managed_folders(base, entries, walker) | linked:
            inside = {entry for entry in wanted if managed.holds(entry.path)}
            if managed.format == STREAM:
                spark = engine.spark_to(f"read the log of the streaming sink {managed.root}")
                committed = committed_by_stream(spark, managed.root)
                wanted = [entry for entry in wanted if entry not in inside or entry.path in committed]
            elif inside or managed in linked:
                raise InputError(
                    f"{managed.root} is a table in the {managed.format} format, whose files include deleted "
                    "rows. Give exactly that folder as the only input, and narrow it with --since and --until"
                )
        if not wanted and (patterns or not walker.exists(location)):
            raise InputError(f"no file matches {location}" if patterns else f"{location} does not exist")
        root = _root(base.parent if [entry.path for entry in wanted] == [base.path] else base)
        real, files = base.real_path, data_files(base, wanted, entries)
        formats = _formats(base, files)
        for entry in files:
            # A file that several inputs name counts once.
            if (identity := (base.authority, real + entry.path[len(base.path) :])) not in seen:
                seen.add(identity)
                partition = _below(root, entry.path).rpartition("/")[0]
                listing.add(base, entry, partition, formats.get(entry))
    return listing


def _formats(base: StoragePath, files: Sequence[Entry]) -> dict[Entry, bool]:
    """Whether a file is text, where that is not told by the rule for Parquet's names."""
    if [entry.path for entry in files] == [base.path]:
        return {files[0]: bool(_TEXT_NAME.search(re.sub(r"(?i)\.txt", ".csv", base.name)))}
    # Beside Parquet files, a CSV is an export of the same rows or a note about them.
    if any(_DATA_NAME.search(entry.path.rpartition("/")[2]) for entry in files):
        return {}
    return {entry: True for entry in files if _TEXT_NAME.search(entry.path)}


def refuse_output_inside(output: StoragePath | None, folder: StoragePath, subject: str) -> None:
    if output and folder.contains(output):
        raise InputError(f"the output folder {output} lies inside {subject}. Put it elsewhere")


def data_files(folder: StoragePath, wanted: Iterable[Entry], beside: Collection[Entry]) -> list[Entry]:
    """Without bookkeeping, and without the files that markers `beside` them rule out."""
    files = [entry for entry in wanted if not _BOOKKEEPING.search(_below(folder, entry.path))]
    refuse_hive_acid(folder, files)
    hidden = uncommitted_or_removed(folder, beside)
    return [entry for entry in files if entry.path not in hidden]


def stamp_of(file: DataFile) -> FileStamp:
    return FileStamp(file.location.name, file.size, file.modified, zlib.crc32(file.deleted))


def fingerprint(files: Iterable[DataFile]) -> str:
    def described(file: DataFile) -> tuple[object, ...]:
        columns = [(*column[:-1], str(column.default)) for column in file.columns]
        deleted = file.deleted and hashlib.sha256(file.deleted).hexdigest()
        of_table = filter(None, (columns, deleted))
        return file.location.authority, file.location.path, file.size, file.modified, *of_table

    return hashlib.sha256(ascii(list(map(described, files))).encode()).hexdigest()


def _walk(location: StoragePath, walker: Walker) -> tuple[StoragePath, list[str], list[Entry]]:
    """The folder above any wildcard, the patterns below it, and its files. A real name is never a pattern."""
    base, patterns = location, list[str]()
    while _WILDCARD.search(base.path) and not walker.exists(base):
        base, patterns = base.parent, [base.name, *patterns]
    return base, patterns, walker.files(base)


def _matches(path: str, patterns: Sequence[str]) -> bool:
    names = path.split("/")
    return len(names) >= len(patterns) and all(
        name == pattern or any(fnmatchcase(name, choice) for choice in _choices(pattern))
        for name, pattern in zip(names, patterns, strict=False)
    )


def _choices(pattern: str) -> list[str]:
    """Hadoop's {a,b}."""
    if not (match := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [choice for option in match[1].split(",") for choice in _choices(before + option + after)]


def _root(folder: StoragePath) -> StoragePath:
    """An input that is itself a partition keeps its partition values."""
    return _root(folder.parent) if "=" in folder.name else folder


def _below(folder: StoragePath, path: str) -> str:
    return path[len(folder.path) :].lstrip("/")
