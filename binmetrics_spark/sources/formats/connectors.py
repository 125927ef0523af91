"""Reading a table or a streaming sink through Spark."""

from urllib.parse import unquote

from binmetrics_spark.engine.session import DataFrame, SparkSession, release_of
from binmetrics_spark.errors import InputError
from binmetrics_spark.filesystems.paths import StoragePath, path_of_uri
from binmetrics_spark.sources.formats.detection import DELTA, HUDI, ICEBERG, Managed

# By the first release of Spark that each serves.
_PACKAGES = {
    DELTA: {
        (3, 5, 0): "io.delta:delta-spark_{scala}:3.2.0",
        (3, 5, 3): "io.delta:delta-spark_{scala}:3.3.2",
        (4, 0, 0): "io.delta:delta-spark_{scala}:4.0.0",
        (4, 0, 1): "io.delta:delta-spark_{spark}_{scala}:4.4.1",
    },
    HUDI: {(3, 5, 0): "org.apache.hudi:hudi-spark{spark}-bundle_{scala}:1.1.1"},
    ICEBERG: {(3, 5, 0): "org.apache.iceberg:iceberg-spark-runtime-{spark}_{scala}:1.11.0"},
}
_NEWEST_SPARK_SERVED = {DELTA: (4, 2), HUDI: (4, 0), ICEBERG: (4, 1)}
_DELTA_SETTINGS = (
    " --conf spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension"
    " --conf spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog"
)


def read_table(spark: SparkSession, table: Managed, why: str) -> DataFrame:
    """`why` we do not read it ourselves, as a sentence."""
    try:
        reader = spark.read.format(table.format.lower())
        frame = spark.table(table.name) if table.name else reader.load((table.metadata or table.root).uri)
        frame.schema  # noqa: B018 (Connect resolves a frame only when asked)
    except Exception as error:
        if not lacks_connector(error):
            raise
        raise InputError(
            f"{table.name or table.root} is a table in the {table.format} format, whose files include "
            f"deleted rows. {why and why + ' '}Spark has no connector for it, which takes "
            f"spark-submit {submit_options(table.format, release_of(spark))}"
        ) from None
    return frame


def lacks_connector(error: Exception) -> bool:
    return "DATA_SOURCE_NOT_FOUND" in str(error)


def submit_options(table_format: str, release: tuple[int, ...]) -> str:
    packages, spark = _PACKAGES[table_format], f"{release[0]}.{release[1]}"
    package = packages[max((first for first in packages if first <= release), default=min(packages))]
    options = "--packages " + package.format(spark=spark, scala="2.12" if release < (4,) else "2.13")
    options += _DELTA_SETTINGS if table_format == DELTA else ""
    is_known = release[:2] <= _NEWEST_SPARK_SERVED[table_format]
    return options if is_known else f"{options} (for Spark {spark}, it takes a later release than this one)"


def committed_by_stream(spark: SparkSession, root: StoragePath) -> set[str]:
    return input_paths(spark.read.schema("unused int").parquet(root.uri))


def input_paths(frame: DataFrame) -> set[str]:
    return {path_of_uri(unquote(uri)) for uri in frame.inputFiles()}
