"""A Delta table's newest version, through `deltalake`."""

import json
from collections.abc import Iterator
from itertools import compress
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from binmetrics_spark.counts.groups import segment_name
from binmetrics_spark.counts.periods import parse_time
from binmetrics_spark.errors import first_line
from binmetrics_spark.filesystems.cloud_access import AZURE_SCHEMES, S3_SCHEMES, options_of
from binmetrics_spark.filesystems.paths import StoragePath, has_scheme, split_uri
from binmetrics_spark.sources.formats.deleted_rows import packed
from binmetrics_spark.sources.formats.detection import Managed, NeedsConnectorError
from binmetrics_spark.sources.listing import DataFile, Listing, TableColumn
from binmetrics_spark.sources.table_types import types_in
from binmetrics_spark.sources.values import UnsuitableColumnError, spelled

# Any other feature may change which rows count.
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
    *("variantShredding", "variantShredding-preview"),
}
_STORAGE_OPTIONS = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
    "region": "AWS_REGION",
    "anonymous": "AWS_SKIP_SIGNATURE",
    "role_arn": "AWS_IAM_ROLE_ARN",
    "session_name": "AWS_IAM_ROLE_SESSION_NAME",
    "proxy_options": "proxy_url",
    **{name: f"azure_storage_{name}" for name in ("account_name", "account_key", "sas_token")},
    **{name: f"azure_storage_{name}" for name in ("client_id", "client_secret", "tenant_id")},
}


def list_snapshot(table: Managed) -> Listing:
    try:
        uri, options = _address(table.root)
        log = DeltaTable(uri, storage_options=options)
        if unknown := {*(log.protocol().reader_features or ())} - _KNOWN_FEATURES:
            raise NeedsConnectorError(table, f"It has the reader feature {min(unknown)}.")
        mapping = log.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        schema = json.loads(log.schema().to_json())
        columns = tuple(_columns(schema, mapping, TableColumn((), ((),))))
        return Listing(
            _files(table, log), columns=columns, snapshot=str(log.version()), types=types_in(schema)
        )
    except (DeltaError, OSError, pa.ArrowException, UnsuitableColumnError) as error:
        raise NeedsConnectorError(table, f"deltalake cannot read it ({first_line(error)}).") from None


def _files(table: Managed, log: DeltaTable) -> list[DataFile]:
    added = pa.table(log.get_add_actions())
    if not len(added):
        return []
    paths, deleted = added["path"].to_pylist(), _deleted_rows(log)
    names = log.metadata().partition_columns
    values = [
        _partition_values(pc.struct_field(added["partition"], [name]).combine_chunks(), name, log)
        for name in names
    ]
    partitions = [segment_name(names, row) for row in zip(*(v.to_pylist() for v in values), strict=True)]
    if any(map(has_scheme, paths)):
        raise NeedsConnectorError(table, "It lists files outside its folder, as a shallow clone does.")
    # A path may also be absolute, without a scheme.
    paths = [unquote(path).removeprefix(f"{table.root.path}/") for path in paths]
    has_vector = (
        added["deletion_vector"].is_valid().to_pylist() if "deletion_vector" in added.schema.names else []
    )
    if {*compress(paths, has_vector)} != deleted.keys():
        raise NeedsConnectorError(table, "Its deletion vectors do not fit its files.")
    locations = [table.root.at(path) if path.startswith("/") else table.root / path for path in paths]
    bitmaps = [deleted.get(path, b"") for path in paths]
    sizes, times = (added[name].to_pylist() for name in ("size_bytes", "modification_time"))
    times = [milliseconds * 10**6 for milliseconds in times]
    return list(map(DataFile, locations, sizes, times, partitions or [""] * len(paths), bitmaps))


def _partition_values(values: pa.Array, name: str, log: DeltaTable) -> pa.Array:
    """`deltalake` takes a time that the log has without a zone for UTC. As in a plain folder, it has none."""
    if not getattr(values.type, "tz", None):
        return spelled(values)
    logged = (parse_time(partition.get(name) or "") for partition in log.partitions())
    instants = pa.array([time for time in logged if getattr(time, "tzinfo", None)], values.type)
    return pc.if_else(pc.is_in(values, instants), spelled(values), spelled(values.cast(pa.timestamp("us"))))


def _deleted_rows(log: DeltaTable) -> dict[str, bytes]:
    """By the file's path below the table, or else its absolute path."""
    if "deletionVectors" not in (log.protocol().reader_features or ()):
        return {}
    root = unquote(log.table_uri).rstrip("/") + "/"
    return {
        split_uri(unquote(uri.as_py()).removeprefix(root))[1]: packed(
            ~kept.values.to_numpy(zero_copy_only=False)
        )
        for batch in pa.RecordBatchReader.from_stream(log.deletion_vectors())
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _columns(struct: dict[str, Any], mapping: str, parent: TableColumn) -> Iterator[TableColumn]:
    assert parent.stored_as
    for field in struct["fields"]:
        name, about = field["name"], field["metadata"]
        stored = name if mapping == "none" else about["delta.columnMapping.physicalName"]
        field_id = about["delta.columnMapping.id"] if mapping == "id" else None
        yield (column := TableColumn((*parent.path, name), ((*parent.stored_as[0], stored),), field_id))
        if isinstance(field["type"], dict) and field["type"]["type"] == "struct":
            yield from _columns(field["type"], mapping, column)


def _address(root: StoragePath) -> tuple[str, dict[str, str]]:
    """`deltalake` opens the storage by itself, and has other names for all of it."""
    if root.scheme in ("file", "dbfs"):
        return f"file://{quote(root.arrow_path)}", {}
    ours = options_of(root.scheme, root.authority, root.access)
    options = {theirs: ours[name] for name, theirs in _STORAGE_OPTIONS.items() if name in ours}
    place = f"{root.scheme}://{root.authority}"
    if root.scheme in S3_SCHEMES:
        place = f"s3://{root.authority}"
        if endpoint := ours.get("endpoint_override"):
            endpoint = endpoint if "://" in endpoint else f"{ours.get('scheme', 'https')}://{endpoint}"
            options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint[:5] == "http:").lower()}
    elif root.scheme in AZURE_SCHEMES and ours:
        place = f"az://{root.authority.partition('@')[0]}"
        account, host, scheme = (
            ours[k] for k in ("account_name", "blob_storage_authority", "blob_storage_scheme")
        )
        endpoint = f"{scheme}://{account}{host}" if host.startswith(".") else f"{scheme}://{host}/{account}"
        options |= {"azure_storage_endpoint": endpoint, "allow_http": str(scheme == "http").lower()}
    return place + quote(root.path), options
