"""Seeing what a folder holds, through PyArrow. The Spark reader has a walker for where only Hadoop can."""

from typing import NamedTuple, Protocol

from binmetrics_spark.errors import InputError, UnreachableError, first_line
from binmetrics_spark.filesystems.paths import StoragePath


class Entry(NamedTuple):
    path: str
    size: int
    modified: int


class Walker(Protocol):
    def exists(self, location: StoragePath) -> bool: ...

    def files(self, location: StoragePath) -> list[Entry]:
        """Every file under a folder, or the one file that the place is."""


class ArrowWalker:
    def exists(self, location: StoragePath) -> bool:
        try:
            return location.exists()
        except OSError:  # one may be allowed to read a folder and not to look around it
            return False

    def files(self, location: StoragePath) -> list[Entry]:
        try:
            info = location.info()
            found = [info] if info.is_file else location.children(recursive=True)
        except OSError as error:
            kind = InputError if location.is_local else UnreachableError
            raise kind(f"cannot list {location}: {first_line(error)}") from None
        prefix = len(location.arrow_path) - len(location.path)
        return [Entry(info.path[prefix:], info.size, info.mtime_ns) for info in found if info.is_file]
