"""Folders whose files must not be read loosely, because a log says which of them count."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from binmetrics_spark.engine.session import DataFrame, SparkSession
from binmetrics_spark.errors import InputError
from binmetrics_spark.sources.walking import Entry, Walker, path_of_uri
from binmetrics_spark.store.paths import StoragePath

STREAM = "streaming sink"
_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": STREAM}
_CONNECTORS = {
    "Delta": "io.delta:delta-spark",
    "Hudi": "org.apache.hudi:hudi-spark-bundle",
    "Iceberg": "org.apache.iceberg:iceberg-spark-runtime",
}


class Managed(NamedTuple):
    format: str
    root: StoragePath


def managed_folders(location: StoragePath, entries: Iterable[Entry], walker: Walker) -> set[Managed]:
    """The table that the place lies in, or else those that lie in it."""
    folder = location
    while folder.path != "/":
        for marker, name in _MARKERS.items():
            if walker.exists(folder / marker):
                return {Managed(name, folder)}
        log = folder.parent / "metadata"
        if folder.name == "data" and walker.exists(log) and _in_paths(location, walker.files(log)):
            return {Managed("Iceberg", folder.parent)}
        folder = folder.parent
    return _in_paths(location, entries)


def read_table(spark: SparkSession, table: Managed) -> DataFrame:
    try:
        frame = spark.read.format(table.format.lower()).load(table.root.uri)
        frame.schema  # noqa: B018 (Connect resolves a frame only when asked)
    except Exception as error:
        if "DATA_SOURCE_NOT_FOUND" not in str(error):
            raise
        raise InputError(
            f"{table.root} is a table in the {table.format} format, whose files include deleted rows, and "
            f"Spark has no connector for it. Add {_CONNECTORS[table.format]} with spark-submit --packages"
        ) from None
    return frame


def committed_by_stream(spark: SparkSession, root: StoragePath) -> set[str]:
    return input_paths(spark.read.schema("unused int").parquet(root.uri))


def input_paths(frame: DataFrame) -> set[str]:
    return {path_of_uri(unquote(uri)) for uri in frame.inputFiles()}


def _in_paths(location: StoragePath, entries: Iterable[Entry]) -> set[Managed]:
    markers = {f"/{marker}/": name for marker, name in _MARKERS.items()}
    found = set()
    for entry in entries:
        is_iceberg_log = entry.path.endswith((".metadata.json", ".metadata.json.gz"))
        for marker, name in ({"/metadata/": "Iceberg"} if is_iceberg_log else markers).items():
            if marker in entry.path:
                found.add((name, entry.path.rpartition(marker)[0]))
    return {Managed(name, location.at(root)) for name, root in found}
