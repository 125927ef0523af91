"""An Iceberg table's current snapshot, through `pyiceberg`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import DataFile as IcebergFile
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform, TimeTransform
from pyiceberg.types import StructType

from binmetrics_spark.counts.arrays import Ints, rows_by_code
from binmetrics_spark.counts.groups import segment_name
from binmetrics_spark.engine.session import running_session
from binmetrics_spark.errors import BinmetricsError, InputError, first_line, log, some
from binmetrics_spark.filesystems.paths import StoragePath, locate, split_uri
from binmetrics_spark.sources.formats.deleted_rows import with_deleted
from binmetrics_spark.sources.formats.detection import ICEBERG_METADATA, Managed, NeedsConnectorError
from binmetrics_spark.sources.listing import DataFile, Listing, TableColumn
from binmetrics_spark.sources.values import spelled, texts_of

_SPARK_TYPES = {"timestamptz": "timestamp", "timestamp": "timestamp_ntz", "int": "integer"}
_NUMBERED = re.compile(r"v?(\d+)[-.]")


class _Storage(PyArrowFileIO):
    """Opens the log as we open the files, so that one set of settings serves both."""

    def __init__(self, root: StoragePath) -> None:
        super().__init__()
        self.root, self._filesystems = root, {"": root, split_uri(root.uri)[0]: root}

    def place(self, uri: str) -> StoragePath:
        filesystem, path = split_uri(uri)
        if filesystem not in self._filesystems:
            self._filesystems[filesystem] = locate(filesystem, running_session())
        return self._filesystems[filesystem].at(path)

    def new_input(self, location: str) -> PyArrowFile:
        file = self.place(location)
        return PyArrowFile(location, file.arrow_path, file.filesystem)


def list_snapshot(table: Managed) -> Listing:
    storage = _Storage(table.root)
    try:
        file = table.metadata or _current_metadata(storage)
        table, metadata = table._replace(metadata=file), _read_metadata(storage, file)
        if table.snapshot not in (None, str(metadata.current_snapshot_id)):
            raise NeedsConnectorError(table, f"{file} is not at the catalog's snapshot.")
        opened = StaticTable(("table",), metadata, file.uri, storage, NoopCatalog("none"))
        tasks = list(opened.scan().plan_files())
        if others := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
            raise NeedsConnectorError(table, f"It has {min(others)} files.")
        mapping = metadata.name_mapping()
        columns = tuple(
            _columns(metadata.schema().as_struct(), (), None if mapping is None else [((), mapping.root)])
        )
        deleted, partition_of = _deleted_rows(storage, tasks), cache(partial(_partition, opened))
        files = [
            DataFile(
                storage.place(file.file_path),
                file.file_size_in_bytes,
                0,  # the log has no time for it, and needs none: a file never changes
                partition_of(file.spec_id, tuple(file.partition[at] for at in range(len(file.partition)))),
                deleted.get(file.file_path, b""),
            )
            for file in (task.file for task in tasks)
        ]
    except (NeedsConnectorError, BinmetricsError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"cannot read the Iceberg table {table.root}: {first_line(error)}") from None
    except Exception as error:  # its parsers have errors of their own
        raise NeedsConnectorError(table, f"pyiceberg cannot read it ({first_line(error)}).") from None
    schema = metadata.schema()
    kinds = {column.path: str(schema.find_type(column.field_id or 0)) for column in columns}
    types = {path: _SPARK_TYPES.get(kind.removesuffix("_ns"), kind) for path, kind in kinds.items()}
    return Listing(files, columns=columns, snapshot=str(metadata.current_snapshot_id), types=types)


def _current_metadata(storage: _Storage) -> StoragePath:
    """Only a catalog knows for sure. Without one, Iceberg's numbers tell, unless a commit has failed."""
    folder = storage.root / "metadata"
    infos = [info for info in folder.children() if info.base_name.endswith(ICEBERG_METADATA)]
    number: dict[str, int] = {
        i.base_name: int(match[1]) for i in infos if (match := _NUMBERED.match(i.base_name))
    }
    most = max(number.values(), default=None)
    highest = [name for name in number if number[name] == most]
    newest = max(infos, key=lambda info: (info.mtime_ns, info.base_name in highest)).base_name

    def table_of(name: str) -> UUID:
        return _read_metadata(storage, folder / name).table_uuid

    # A table that was dropped and created again starts from 0, beside the files of the old one.
    if len(highest) != 1 or (newest != highest[0] and table_of(newest) != table_of(highest[0])):
        raise InputError(
            f"{folder} has {some(sorted({*highest, newest}), 3)}, and only the catalog knows which is "
            "current. Give that file as the input, or the table's name as `table`"
        )
    log.info("with no catalog to ask, taking %s for the current metadata", highest[0])
    return folder / highest[0]


def _read_metadata(storage: _Storage, file: StoragePath) -> TableMetadata:
    return FromInputFile.table_metadata(storage.new_input(file.uri))


def _columns(
    struct: StructType, above: tuple[str, ...], mapped: Sequence[tuple[tuple[str, ...], Any]] | None
) -> Iterator[TableColumn]:
    """`mapped` has the struct's names in files without field ids, each with the mapping of its fields."""
    for field in struct.fields:
        own = mapped and [
            ((*path, name), entry.fields)
            for path, entries in mapped
            for entry in entries
            if entry.field_id == field.field_id
            for name in entry.names
        ]
        default = None
        if field.initial_default is not None:
            if above:
                raise NotImplementedError(f"the nested column {field.name} has a default")
            default = _scalar(field.initial_default, field.field_type)
        stored_as = None if own is None else tuple(path for path, _ in own)
        yield TableColumn((*above, field.name), stored_as, field.field_id, default)
        if isinstance(field.field_type, StructType):
            yield from _columns(field.field_type, (*above, field.name), own)


def _scalar(value: object, kind: Any) -> pa.Scalar:
    return pa.array([getattr(value, "bytes", value)], schema_to_pyarrow(kind, include_field_ids=False))[0]


def _partition(table: StaticTable, spec: int, values: tuple[Any, ...]) -> str:
    """A hidden partition is named as in Iceberg's SQL, `day(ts)`, so that it passes for no column."""
    schema, names, texts = table.schema(), [], []
    for field, value in zip(table.specs()[spec].fields, values, strict=True):
        column, transform = schema.find_column_name(field.source_id), field.transform
        if column and isinstance(transform, IdentityTransform):
            names.append(column)
            texts.append(spelled(pa.repeat(_scalar(value, schema.find_type(field.source_id)), 1))[0].as_py())
        else:
            names.append(f"{transform}({column or field.source_id})".replace("[", "").replace("]", ""))
            is_time = isinstance(transform, TimeTransform) and column
            text = transform.to_human_string(schema.find_type(field.source_id), value) if is_time else value
            texts.append(None if value is None else str(text))
    return segment_name(names, texts)


def _deleted_rows(storage: _Storage, tasks: Sequence[FileScanTask]) -> dict[str, bytes]:
    """By data file. Each delete file is read once."""
    concerned: dict[IcebergFile, set[str]] = defaultdict(set)
    for task in tasks:
        for deletes in task.delete_files:
            concerned[deletes].add(task.file.file_path)
    rows = {task.file.file_path: task.file.record_count for task in tasks}
    deleted: dict[str, bytes] = {}
    for deletes, files in concerned.items():
        for file, positions in _positions(storage.place(deletes.file_path), deletes.file_format):
            if file in files:
                deleted[file] = with_deleted(deleted.get(file, b""), positions, rows[file])
    return deleted


def _positions(deletes: StoragePath, kind: FileFormat) -> Iterator[tuple[str, Ints]]:
    if kind == FileFormat.PUFFIN:
        for vector in deletion_vectors_from_puffin_file(PuffinFile(deletes.get().to_pybytes())):
            yield vector.referenced_data_file, vector.to_vector().to_numpy().astype(np.int64)
    elif kind == FileFormat.PARQUET:
        rows = pq.read_table(
            pa.BufferReader(deletes.get()), columns=["file_path", "pos"], read_dictionary=["file_path"]
        )
        files, positions = texts_of(rows["file_path"].combine_chunks()), rows["pos"].to_numpy()
        for code, of_file in rows_by_code(files.codes, len(files.values)):
            yield files.values[code] or "", positions[of_file]
    else:
        raise NotImplementedError(f"it has delete files in {kind.name}")
