"""The files of a catalog table, where it is plain Parquet."""

from collections import defaultdict
from urllib.parse import unquote

from binmetrics_spark.counts.groups import NULL, segment_values
from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.engine.sql import details, identifier, literal
from binmetrics_spark.errors import InputError
from binmetrics_spark.sources.listing import Listing, without_bookkeeping
from binmetrics_spark.sources.table_formats import input_paths
from binmetrics_spark.sources.walking import Walker
from binmetrics_spark.store.paths import StoragePath, locate


def list_table(spark: SparkSession, name: str, output: StoragePath | None, walker: Walker) -> Listing | None:
    """None for a view or any other format, which only Spark can read."""
    table = spark.catalog.getTable(name)
    if table.tableType not in ("MANAGED", "EXTERNAL"):
        return None
    target = identifier(*filter(None, [table.catalog, *(table.namespace or []), table.name]))
    about = details(spark, target)
    provider = about.get("Provider", "").lower()
    if provider != "parquet" and not (
        provider == "hive" and "ParquetHiveSerDe" in about.get("Serde Library", "")
    ):
        return None
    root = locate(about["Location"], spark)
    if output and root.contains(output):
        raise InputError(f"the output folder {output} lies inside the table {name}. Put it elsewhere")
    spark.catalog.refreshTable(target)
    visible = input_paths(spark.table(target))
    if not visible:  # empty, or read through Hive's own reader
        return None
    partitions = [""]
    if any(column.isPartition for column in spark.catalog.listColumns(target)):
        if about.get("Partition Provider") != "Catalog":
            return None
        partitions = [row[0] for row in spark.sql(f"SHOW PARTITIONS {target}").collect()]
    locations = {partition: root / partition for partition in partitions}
    # Asking for each location is slow, and needless if the files are exactly in the usual folders.
    if partitions != [""] and {path.rpartition("/")[0] for path in visible} != {
        p.path for p in locations.values()
    }:
        locations = {partition: _location(spark, target, partition) for partition in partitions}
    return _list(root, locations, visible, walker)


def _list(
    root: StoragePath, locations: dict[str, StoragePath], visible: set[str], walker: Walker
) -> Listing | None:
    by_folder = defaultdict(list)
    for top in {root, *(location for location in locations.values() if not root.contains(location))}:
        for entry in walker.files(top):
            by_folder[top.at(entry.path).parent].append(entry)
    if len(set(locations.values())) < len(locations) or not visible <= {
        entry.path for location in locations.values() for entry in by_folder[location]
    }:
        return None  # shared or nested folders: leave the layout to Spark
    listing = Listing()
    for partition, location in locations.items():
        for entry in without_bookkeeping(location, set(by_folder[location])):
            if entry.path in visible or not entry.size:
                listing.add(location, entry, partition)
    return listing


def _location(spark: SparkSession, target: str, partition: str) -> StoragePath:
    values = segment_values(partition).items()
    spec = ", ".join(f"{identifier(column)} = {literal(NULL if v is None else v)}" for column, v in values)
    return locate(unquote(details(spark, f"{target} PARTITION ({spec})")["Location"], errors="strict"), spark)
