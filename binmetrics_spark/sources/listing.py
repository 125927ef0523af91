"""Which files are predictions, and which partition each belongs to."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from binmetrics_spark.counts.groups import segment_values
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.errors import InputError, counted, log, some
from binmetrics_spark.sources.table_formats import STREAM, Managed, committed_by_stream, managed_folders
from binmetrics_spark.sources.walking import Entry, Walker
from binmetrics_spark.store.paths import StoragePath

_BOOKKEEPING = re.compile(r"(^|/)(\.|_[^=/]*(/|$))|\._COPYING_$|_\$folder\$$")
_DATA_NAME = re.compile(
    r"^[^.]*$|\.c\d+$|\.(parquet|parq|pqt?)(\.(gz|gzip|snappy|zstd?|lz4|br))?$", re.IGNORECASE
)
_WILDCARD = re.compile(r"[*?\[{]")


class DataFile(NamedTuple):
    location: StoragePath
    size: int
    modified: int
    # Its folder below the input, so that moving the whole input does not make history look expired.
    partition: str

    @property
    def folder_values(self) -> dict[str, str | None]:
        return segment_values(self.partition)


@dataclass
class Listing:
    files: list[DataFile] = field(default_factory=list)
    not_data: list[str] = field(default_factory=list)
    empty: list[DataFile] = field(default_factory=list)
    table: Managed | None = None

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

    def add(self, location: StoragePath, entry: Entry, partition: str, named: bool = False) -> None:
        file = location.at(entry.path)
        if not (named or _DATA_NAME.search(file.name)):
            self.not_data.append(str(file))
        else:
            (self.files if entry.size else self.empty).append(
                DataFile(file, entry.size, entry.modified, partition)
            )

    def review(self, source: str) -> None:
        """Refuse a listing without data, and warn of what was odd in it."""
        empty = [str(file.location) for file in self.empty]
        if not self.files:
            others = [*self.not_data, *(f"{name} (empty)" for name in empty)]
            raise InputError(
                f"no Parquet files in {source}" + (f", only {some(others, 3)}" if others else "")
            )
        for files, what in ((self.not_data, "not named like Parquet"), (empty, "of zero bytes")):
            if files:
                log.warning("skipped %s %s: %s", counted(len(files), "file"), what, some(sorted(files), 5))
        columns = len({column.casefold() for column in self.folder_columns})
        if outside := [str(file.location) for file in self.files if len(file.folder_values) < columns]:
            log.warning(
                "NULL partition values for %s outside the partition folders: %s",
                counted(len(outside), "file"),
                some(sorted(outside), 5),
            )


def list_inputs(
    inputs: Sequence[StoragePath], output: StoragePath | None, walker: Walker, engine: Engine
) -> Listing:
    listing, seen = Listing(), set()
    for location in inputs:
        base, patterns, entries = _walk(location, walker)
        if (
            output
            and base.contains(output)
            and _matches(output.real_path[len(base.real_path) :].lstrip("/"), patterns)
        ):
            raise InputError(f"the output folder {output} lies inside the input {location}. Put it elsewhere")
        wanted = [entry for entry in entries if _matches(_below(base, entry.path), patterns)]
        for managed in managed_folders(base, entries, walker):
            inside = {entry for entry in wanted if entry.path.startswith(f"{managed.root.path}/")}
            if managed.format == STREAM:
                spark = engine.spark_to(f"read the log of the streaming sink {managed.root}")
                committed = committed_by_stream(spark, managed.root)
                wanted = [entry for entry in wanted if entry not in inside or entry.path in committed]
            elif [managed.root] == list(inputs):
                return Listing(table=managed)
            elif inside:
                raise InputError(
                    f"{managed.root} is a table in the {managed.format} format, whose files include deleted "
                    "rows. Give exactly that folder as the only input, and narrow it with --since and --until"
                )
        if not wanted and (patterns or not walker.exists(location)):
            raise InputError(f"no file matches {location}" if patterns else f"{location} does not exist")
        root = _root(base.parent if [entry.path for entry in wanted] == [base.path] else base)
        real = base.real_path
        for entry in without_bookkeeping(base, wanted):
            # A file that several inputs name counts once.
            if (identity := (base.authority, real + entry.path[len(base.path) :])) not in seen:
                seen.add(identity)
                partition = _below(root, entry.path).rpartition("/")[0]
                listing.add(base, entry, partition, named=entry.path == base.path)
    return listing


def without_bookkeeping(folder: StoragePath, entries: Iterable[Entry]) -> Iterator[Entry]:
    return (entry for entry in entries if not _BOOKKEEPING.search(_below(folder, entry.path)))


def fingerprint(files: Iterable[DataFile]) -> str:
    described = [(file.location.authority, file.location.path, file.size, file.modified) for file in files]
    return hashlib.sha256(ascii(described).encode()).hexdigest()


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
