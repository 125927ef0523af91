"""Delta and Iceberg tables, changed by their own libraries. What those cannot write follows the specs."""

import json
import struct
import time
import uuid
import zlib
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyroaring import BitMap

from tests.support.files import predictions


def scored(day, rows=120, seed=None):
    """Of that day of January, with ids that no other day or seed has."""
    seed = day if seed is None else seed
    start = datetime(2026, 1, day, tzinfo=UTC)
    times = [start + timedelta(minutes=int(m)) for m in np.random.default_rng(seed).integers(1440, size=rows)]
    table = predictions(rows, seed).select(["label", "score", "other", "country"])
    more = {
        "id": np.arange(rows) + 10_000 * seed,
        "ts": pa.array(times),
        "day": pa.repeat(start.date(), rows),
    }
    return pa.table({**{name: table[name] for name in table.column_names}, **more})


def roaring(positions):
    """A deletion vector as both formats store it: length, magic number, bitmaps and checksum."""
    body = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(positions).serialize()
    return struct.pack(">i", len(body)) + body + struct.pack(">I", zlib.crc32(body))


class Delta:
    def __init__(self, folder, partition_by=None, **configuration):
        self.path, self._new = folder, {"partition_by": partition_by}
        self._new["configuration"] = {f"delta.{key.replace('_', '.')}": v for key, v in configuration.items()}

    @property
    def table(self):
        return DeltaTable(self.path)

    @property
    def snapshot(self):
        return str(self.table.version())

    def read(self):
        return pa.table(self.table.scan())

    def files(self):
        return {*self.table.file_uris()}

    def append(self, rows, **options):
        write_deltalake(
            self.path, rows, mode="append", **({} if self.path.exists() else self._new), **options
        )

    def overwrite(self, rows, where):
        write_deltalake(self.path, rows, mode="overwrite", predicate=where)

    def delete(self, where):
        self.table.delete(where)

    def compact(self):
        self.table.optimize.compact()

    def rename(self, **new_names):
        """It turns column mapping on, as Spark's ALTER TABLE would have to."""
        about, protocol = (self.actions(kind)[-1] for kind in ("metaData", "protocol"))
        schema = json.loads(about["schemaString"])
        for number, field in enumerate(schema["fields"], 1):
            mapped = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": field["name"]}
            field |= {
                "name": new_names.get(field["name"], field["name"]),
                "metadata": mapped | field["metadata"],
            }
        about["partitionColumns"] = [new_names.get(name, name) for name in about["partitionColumns"]]
        about["configuration"] |= {
            "delta.columnMapping.mode": "name",
            "delta.columnMapping.maxColumnId": str(number),
        }
        features = {
            key: sorted({*protocol.get(key, ()), "columnMapping"})
            for key in ("readerFeatures", "writerFeatures")
        }
        self.commit(
            {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
            {"metaData": about | {"schemaString": json.dumps(schema)}},
        )

    def delete_by_vector(self, positions):
        """In the file that was added last."""
        added, vector = self.actions("add")[-1], roaring(positions)
        (file := self.path / f"deletion_vector_{uuid.uuid4()}.bin").write_bytes(b"\x01" + vector)
        about = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
        about |= {"sizeInBytes": len(vector) - 8, "cardinality": len(positions)}
        removed = {"path": added["path"], "dataChange": True, "deletionVector": added.get("deletionVector")}
        self.commit({"remove": removed}, {"add": added | {"deletionVector": about}})
        return self.path / unquote(added["path"])

    def actions(self, kind):
        lines = (line for log in sorted(self.path.glob("_delta_log/*.json")) for line in log.open())
        return [action[kind] for action in map(json.loads, lines) if kind in action]

    def commit(self, *actions):
        info = {"commitInfo": {"timestamp": int(time.time() * 1000), "operation": "WRITE"}}
        log = self.path / f"_delta_log/{self.table.version() + 1:020}.json"
        log.write_text("\n".join(map(json.dumps, (info, *actions))))


class Iceberg:
    def __init__(self, folder, schema=None):
        folder.mkdir(parents=True)
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        self.catalog.create_namespace("db")
        self.path = folder / "scores"
        self.table = self.catalog.create_table("db.scores", schema or scored(1).schema, f"file://{self.path}")

    @property
    def snapshot(self):
        return str(self.table.current_snapshot().snapshot_id)

    def read(self):
        return self.table.scan().to_arrow()

    def files(self):
        return {task.file.file_path for task in self.table.scan().plan_files()}

    def append(self, rows):
        self.table.append(rows)

    def overwrite(self, rows, where):
        self.table.overwrite(rows, where)

    def delete(self, where):
        self.table.delete(where)

    def compact(self):
        self.table.overwrite(self.read())

    def rename(self, **new_names):
        with self.table.update_schema() as change:
            for old, new in new_names.items():
                change.rename_column(old, new)

    def delete_by_file(self, positions, kind=FileFormat.PARQUET, content=DataFileContent.POSITION_DELETES):
        """In the largest data file."""
        data = max((task.file for task in self.table.scan().plan_files()), key=lambda file: file.record_count)
        file = self.path / f"data/deletes-{uuid.uuid4()}.{kind.name.lower()}"
        if kind == FileFormat.PARQUET:
            pq.write_table(pa.table({"file_path": [data.file_path] * len(positions), "pos": positions}), file)
        else:
            vector, about = roaring(positions), {"referenced-data-file": data.file_path}
            blob = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
            footer = json.dumps({"blobs": [blob | {"offset": 4, "length": len(vector), "properties": about}]})
            file.write_bytes(
                b"PFA1%bPFA1%b%bPFA1" % (vector, footer.encode(), struct.pack("<ii", len(footer), 0))
            )
        deletes = DataFile.from_args(
            content=content,
            file_path=f"file://{file}",
            file_format=kind,
            partition=data.partition,
            record_count=len(positions),
            file_size_in_bytes=file.stat().st_size,
        )
        deletes.spec_id = data.spec_id
        with self.table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(deletes)
