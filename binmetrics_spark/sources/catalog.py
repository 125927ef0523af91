"""The files of a catalog table, where it is plain Parquet, or else its format."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote

from binmetrics_spark.counts.groups import NULL, segment_values
from binmetrics_spark.engine.configuration import spark_setting
from binmetrics_spark.engine.session import SparkSession
from binmetrics_spark.engine.sql import details, identifier, is_redacted, literal, properties
from binmetrics_spark.errors import InputError, quoted
from binmetrics_spark.filesystems.paths import StoragePath, locate
from binmetrics_spark.sources.formats.connectors import input_paths, lacks_connector
from binmetrics_spark.sources.formats.detection import (
    DELTA,
    HUDI,
    ICEBERG,
    Managed,
    NeedsConnectorError,
    table_at,
)
from binmetrics_spark.sources.listing import Listing, data_files, refuse_output_inside
from binmetrics_spark.sources.table_types import types_in
from binmetrics_spark.sources.walking import Walker

_ICEBERG_SELECTOR = re.compile(r"(branch|tag)_.+|(snapshot_id|at_timestamp)_\d+")


def list_table(spark: SparkSession, name: str, output: StoragePath | None, walker: Walker) -> Listing | None:
    """None for a view or any other format, which only Spark can read."""
    from binmetrics_spark.sources.spark_reader import columns_with_defaults

    try:
        table = spark.catalog.getTable(name)
    except Exception as error:
        if not (lacks_connector(error) and (managed := _without_its_jar(spark, name))):
            raise
        return Listing(table=managed)
    if table.tableType not in ("MANAGED", "EXTERNAL"):
        return None
    target = identifier(*filter(None, [table.catalog, *(table.namespace or []), table.name]))
    about, marked = details(spark, target), properties(spark, target)
    if marked.get("transactional", "").lower() == "true":
        raise InputError(
            f"{name} is a Hive ACID table, which Spark misreads. Let Hive copy it to plain Parquet"
        )
    provider = about.get("Provider", "").lower()
    is_parquet = provider == "parquet" or (
        provider == "hive" and "ParquetHiveSerDe" in about.get("Serde Library", "")
    )
    is_iceberg = provider == "iceberg" or "metadata_location" in marked
    # Unity Catalog's filters and masks hold only for rows that Spark reads.
    if not (is_parquet or is_iceberg or provider == "delta") or {"Row Filter", "# Column Masks"} & {*about}:
        return None
    root = locate(about["Location"], spark)
    if is_iceberg:
        iceberg = _iceberg(spark, root, marked, name if provider == "iceberg" else None)
        _require_main_branch(spark, name, iceberg)
        return Listing(table=iceberg)
    if managed := Managed(DELTA, root, name=name) if provider == "delta" else table_at(root, walker):
        return Listing(table=managed)
    refuse_output_inside(output, root, f"the table {name}")
    listing = _list_parquet(spark, target, root, about, walker)
    frame = spark.table(target)
    types = types_in(frame.schema.jsonValue())
    return listing and replace(listing, columns=tuple(columns_with_defaults(frame)), types=types)


def _iceberg(spark: SparkSession, root: StoragePath, marked: Mapping[str, str], name: str | None) -> Managed:
    file, snapshot = marked.get("metadata_location"), marked.get("current-snapshot-id")
    metadata = locate(file, spark) if file and not is_redacted(file) else None
    return Managed(ICEBERG, root, metadata, None if metadata else snapshot, name)


def _require_main_branch(spark: SparkSession, name: str, table: Managed) -> None:
    """The catalog reports the main branch's snapshot, whichever one the name or the session chooses."""
    *above, last = name.replace("`", "").strip().split(".")
    if above and _ICEBERG_SELECTOR.fullmatch(last) and not table.root.name.lower().startswith(last.lower()):
        raise NeedsConnectorError(table, f"{quoted(last)} chooses a branch, tag or snapshot.")
    if branch := spark_setting(spark, "spark.wap.branch"):
        raise NeedsConnectorError(table, f"spark.wap.branch chooses the branch {quoted(branch)}.")


def _without_its_jar(spark: SparkSession, name: str) -> Managed | None:
    """Spark then refuses to describe a table, but still lists it."""
    *database, table = name.replace("`", "").split(".")
    place = f"IN {identifier(*database)}" if database else ""
    for row in spark.sql(f"SHOW TABLE EXTENDED {place} LIKE {literal(table)}").collect():
        about = dict(line.partition(": ")[::2] for line in row["information"].splitlines())
        if table_format := {"delta": DELTA, "hudi": HUDI}.get(about.get("Provider", "").lower()):
            return Managed(table_format, locate(about["Location"], spark), name=name)
    return None


def _list_parquet(
    spark: SparkSession, target: str, root: StoragePath, about: Mapping[str, str], walker: Walker
) -> Listing | None:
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
        entries = set(by_folder[location])
        for entry in data_files(location, entries, entries):
            if entry.path in visible or not entry.size:
                listing.add(location, entry, partition)
    return listing


def _location(spark: SparkSession, target: str, partition: str) -> StoragePath:
    values = segment_values(partition).items()
    spec = ", ".join(f"{identifier(column)} = {literal(NULL if v is None else v)}" for column, v in values)
    return locate(unquote(details(spark, f"{target} PARTITION ({spec})")["Location"], errors="strict"), spark)
