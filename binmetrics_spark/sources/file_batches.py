"""Rows of files, joined with what their folders' names say."""

from collections.abc import Mapping

import pyarrow as pa

from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.columns import find_in_folders
from binmetrics_spark.sources.decoding import Batch, Column
from binmetrics_spark.sources.listing import DataFile


def in_folders(file: DataFile, settings: Settings) -> tuple[str, ...]:
    """The wanted columns that the file's folders give. As in Spark, they hide the file's own."""
    return tuple(name for name in settings.columns if find_in_folders(name, file.folder_values))


def batch_of_files(
    columns: Mapping[str, pa.Array],
    files: Categorical[DataFile],
    settings: Settings,
    blank: frozenset[tuple[str, str]],
) -> Batch:
    """A wanted column that is not among `columns` comes from the folders, or is NULL."""
    partitions = files.map(lambda file: file.partition)
    values = {file.partition: file.folder_values for file in files.values}

    def from_folders(name: str) -> Column:
        return partitions.map(lambda at: values[at].get(find_in_folders(name, values[at]) or ""))

    filled = {name: columns[name] if name in columns else from_folders(name) for name in settings.columns}
    return Batch(filled, files.map(lambda file: str(file.location)), partitions, blank)
