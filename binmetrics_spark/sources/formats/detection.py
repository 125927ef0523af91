"""Telling a table's folder from a folder of plain files."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from binmetrics_spark.errors import InputError
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.sources.walking import Entry, Walker

DELTA, HUDI, ICEBERG, STREAM = "Delta", "Hudi", "Iceberg", "streaming sink"
ICEBERG_METADATA = (".metadata.json", ".metadata.json.gz")
_MARKERS = {"_delta_log": DELTA, ".hoodie": HUDI, "_spark_metadata": STREAM}
# Write ids have seven digits, which no date has.
_HIVE_ACID = re.compile(r"/(base_\d{7}|(delete_)?delta_\d{7}_\d{7}(_\d{4})?)(_v\d{7,})?(?=/)")


class Managed(NamedTuple):
    format: str
    root: StoragePath
    metadata: StoragePath | None = None  # Iceberg's file of it, once that is known
    snapshot: str | None = None  # the one that a catalog says is current
    name: str | None = None  # in the catalog, if Spark reads it there in this format

    def holds(self, path: str) -> bool:
        return path.startswith(self.root.path.rstrip("/") + "/")


class NeedsConnectorError(Exception):
    """A table that only Spark's connector can read."""

    def __init__(self, table: Managed, why: str = "") -> None:
        self.table, self.why = table, why


def table_at(location: StoragePath, walker: Walker) -> Managed | None:
    """Without listing its data, which may be millions of files."""
    if location.name.endswith(ICEBERG_METADATA):
        return Managed(ICEBERG, location.parent.parent, location)
    return next((found for found in _marked(location, walker) if found.format != STREAM), None)


def managed_folders(location: StoragePath, entries: Iterable[Entry], walker: Walker) -> set[Managed]:
    """The table that the place lies in, or else those that lie in it."""
    folder, below = location, ""
    while not (found := {*_marked(folder, walker, may_be_iceberg=below == "data")}) and folder.path != "/":
        folder, below = folder.parent, folder.name
    return found or _in_paths(location, entries)


def tables_behind_links(folder: StoragePath, entries: Iterable[Entry], walker: Walker) -> set[Managed]:
    """Those that a symbolic link leads into, from the folder or from one below it."""
    if not folder.is_local:
        return set()
    real = folder.real_path

    @cache
    def real_path(path: str) -> str:
        """Resolving a whole path would look at each folder above it again."""
        above, _, name = path.rpartition("/")
        return (
            f"{real_path(above)}/{name}"
            if above and not os.path.islink(path)
            else folder.at(path or "/").real_path
        )

    targets = {real_path(entry.path.rpartition("/")[0]) for entry in entries}
    places = {path for path in targets if not f"{path}/".startswith(f"{real.rstrip('/')}/")} | {real}
    found = (managed_folders(folder.at(path), (), walker) for path in places - {folder.path})
    return {table for tables in found for table in tables if table.format != STREAM}


def refuse_hive_acid(folder: StoragePath, entries: Iterable[Entry]) -> None:
    start = len(folder.path.rstrip("/"))
    if match := next(filter(None, (_HIVE_ACID.search(entry.path, start) for entry in entries)), None):
        raise InputError(
            f"{folder.at(match.string[: match.end()])} is a folder of a Hive ACID table, whose files include "
            "replaced, deleted and uncommitted rows. Let Hive copy the table to plain Parquet"
        )


def _marked(folder: StoragePath, walker: Walker, may_be_iceberg: bool = True) -> Iterator[Managed]:
    yield from (Managed(name, folder) for marker, name in _MARKERS.items() if walker.exists(folder / marker))
    log = folder / "metadata"
    if may_be_iceberg and walker.exists(log):
        yield from (found for found in _in_paths(folder, walker.files(log)) if found.root == folder)


def _in_paths(location: StoragePath, entries: Iterable[Entry]) -> set[Managed]:
    markers = {f"/{marker}/": name for marker, name in _MARKERS.items()}
    found = set()
    for entry in entries:
        is_iceberg_log = entry.path.endswith(ICEBERG_METADATA)
        for marker, name in ({"/metadata/": ICEBERG} if is_iceberg_log else markers).items():
            if marker in entry.path:
                found.add((name, entry.path.rpartition(marker)[0] or "/"))
    return {Managed(name, location.at(root)) for name, root in found}
