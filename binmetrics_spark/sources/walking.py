"""Two ways to see what a folder holds: through PyArrow, or through Hadoop where only Spark can."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from binmetrics_spark.errors import InputError, UnreachableError, first_line
from binmetrics_spark.sources.spark_errors import as_input_error
from binmetrics_spark.store.paths import StoragePath, locate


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


@dataclass(frozen=True)
class HadoopWalker:
    """It does not see hidden or empty files."""

    spark: SparkSession

    def exists(self, location: StoragePath) -> bool:
        try:
            with as_input_error(str(location), unless=AnalysisException):
                return bool(self._binary_files(location).schema)
        except AnalysisException:
            return False

    def files(self, location: StoragePath) -> list[Entry]:
        if not self.exists(location):
            return []
        with as_input_error(str(location)):
            listed = self._binary_files(location).select("path", "length", F.unix_micros("modificationTime"))
            rows = listed.collect()
        return [Entry(path_of_uri(uri), size, modified * 1000) for uri, size, modified in rows]

    def _binary_files(self, location: StoragePath) -> DataFrame:
        return self.spark.read.format("binaryFile").load(location.spark_path, recursiveFileLookup=True)


def path_of_uri(uri: str) -> str:
    return locate(uri, None).path
