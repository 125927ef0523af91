"""Parquet files whose name holds their checksum, for what a later run builds on."""

import uuid
import zlib
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.store.layout import file_name
from binmetrics_spark.tables.schemas import FORMAT_VERSION


def parquet_bytes(table: pa.Table, **options: Any) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def write_checksummed(folder: StoragePath, table: pa.Table, **options: Any) -> str:
    """Returns the file's name, which is new even for a retried task."""
    metadata = {**(table.schema.metadata or {}), "format_version": str(FORMAT_VERSION)}
    content = parquet_bytes(table.replace_schema_metadata(metadata), **options)
    name = file_name(f"{uuid.uuid4().hex}-{zlib.crc32(content):08x}")
    (folder / name).put(content)
    return name


def read_checksummed(location: StoragePath) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(checked_content(location)), pre_buffer=False)


def checked_content(location: StoragePath) -> pa.Buffer:
    with as_output_error(location):
        try:
            content = location.get()
        except FileNotFoundError:
            raise DamagedCountsError(f"the stored counts {location} are missing") from None
    if not location.name.endswith(f"-{zlib.crc32(content):08x}.parquet"):
        raise DamagedCountsError(f"the stored counts {location} are damaged")
    return content
