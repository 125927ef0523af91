"""Two ways to see what a folder holds: through PyArrow, or through Hadoop where only Spark can."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from binmetrics_spark.errors import InputError, UnreachableError, first_line
from binmetrics_spark.sources.spark_errors import as_input_error
from binmetrics_spark.storage import Place, locate


class Entry(NamedTuple):
    path: str
    size: int
    modified: int


class Walker(Protocol):
    def exists(self, place: Place) -> bool: ...

    def files(self, place: Place) -> list[Entry]:
        """Every file under a folder, or the one file that the place is."""


class ArrowWalker:
    def exists(self, place: Place) -> bool:
        try:
            return place.exists()
        except OSError:  # one may be allowed to read a folder and not to look around it
            return False

    def files(self, place: Place) -> list[Entry]:
        try:
            info = place.info()
            found = [info] if info.is_file else place.children(recursive=True)
        except OSError as error:
            kind = InputError if place.is_local else UnreachableError
            raise kind(f"cannot list {place}: {first_line(error)}") from None
        prefix = len(place.arrow_path) - len(place.path)
        return [Entry(info.path[prefix:], info.size, info.mtime_ns) for info in found if info.is_file]


@dataclass(frozen=True)
class HadoopWalker:
    """It does not see hidden or empty files."""

    spark: SparkSession

    def exists(self, place: Place) -> bool:
        try:
            with as_input_error(str(place), unless=AnalysisException):
                return bool(self._binary_files(place).schema)
        except AnalysisException:
            return False

    def files(self, place: Place) -> list[Entry]:
        if not self.exists(place):
            return []
        with as_input_error(str(place)):
            listed = self._binary_files(place).select("path", "length", F.unix_micros("modificationTime"))
            rows = listed.collect()
        return [Entry(path_of_uri(uri), size, modified * 1000) for uri, size, modified in rows]

    def _binary_files(self, place: Place) -> DataFrame:
        return self.spark.read.format("binaryFile").load(place.spark_path, recursiveFileLookup=True)


def path_of_uri(uri: str) -> str:
    return locate(uri, None).path
