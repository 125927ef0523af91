"""Databricks writes Parquet in place, and markers in each folder say which files count."""

import json
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from binmetrics_spark.errors import InputChangedError, InputError, first_line
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.sources.walking import Entry

_MARKER = re.compile(r"(?P<folder>.*)/_(?P<kind>started|committed)_(?P<id>\w+)", re.DOTALL)
_OF_A_WRITE = re.compile(r"(?P<folder>.*)/[^/]*?-tid-(?P<id>\d+)-[^/]*", re.DOTALL)
_REQUESTS_AT_ONCE = 16


class _Commit(NamedTuple):
    added: set[str]
    removed: set[str]


def uncommitted_or_removed(storage: StoragePath, entries: Collection[Entry]) -> set[str]:
    """Their paths. A file whose markers have been vacuumed was committed."""
    markers = {entry: match for entry in entries if (match := _MARKER.fullmatch(entry.path))}
    if not markers:
        return set()
    # A commit of zero bytes is still being written.
    finished = [entry for entry, match in markers.items() if match["kind"] == "committed" and entry.size]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        commits = list(pool.map(lambda entry: _read(storage.at(entry.path)), finished))
    added = {match.group("folder", "id"): set[str]() for match in markers.values()}
    for entry, commit in zip(finished, commits, strict=True):
        added[markers[entry].group("folder", "id")] = commit.added
    writes = filter(None, (_OF_A_WRITE.fullmatch(entry.path) for entry in entries))
    failed = {
        write[0] for write in writes if write[0] not in added.get(write.group("folder", "id"), {write[0]})
    }
    return failed.union(*(commit.removed for commit in commits))


def _read(marker: StoragePath) -> _Commit:
    try:
        changes = json.loads(marker.get().to_pybytes())
        return _Commit(*({(marker.parent / name).path for name in changes[key]} for key in _Commit._fields))
    except FileNotFoundError:
        raise InputChangedError(f"{marker} was removed while it was read") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read the commit marker {marker}: {first_line(error)}") from None
