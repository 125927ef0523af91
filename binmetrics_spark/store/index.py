"""The index of stored counts: for each partition, what was read and where its counts are."""

import json
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.tally import Fact, Seen, Tally
from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.store.layout import PARTITIONS, RunFolders
from binmetrics_spark.store.parquet import get_sealed, put_sealed
from binmetrics_spark.tables.schemas import FLAG, TEXT, WHOLE

_FACT = pa.struct({"period": TEXT, "kind": TEXT, "subject": TEXT, "rows": WHOLE, "example_file": TEXT})
_SCHEMA = pa.schema(
    {
        "partition": TEXT,
        "fingerprint": TEXT,
        "files": WHOLE,
        "hourly": FLAG,
        "expired": FLAG,
        "counts": pa.list_(pa.struct({"file": TEXT, "bytes": WHOLE})),
        "tally": pa.list_(_FACT),
    }
)


@dataclass(frozen=True)
class Partition:
    fingerprint: str  # of its files; empty if it was not read from files
    files: int
    hourly: bool
    expired: bool = False
    # The chunks that hold its cells, and each one's whole size in memory. Small partitions share a chunk.
    chunks: dict[str, int] = field(default_factory=dict)
    tally: Tally = field(default_factory=dict)

    @property
    def periods(self) -> set[str]:
        return {fact.period for fact in self.tally}


@dataclass(frozen=True)
class Index:
    signature: dict[str, Any]  # the settings that shaped the counts
    partitions: dict[str, Partition]


def save_index(run: RunFolders, index: Index) -> None:
    rows = [
        {
            **vars(partition),
            "partition": name,
            "counts": list(partition.chunks.items()),
            "tally": [
                (*fact[1:], seen.rows, seen.example_file if fact.kind in Status.__members__ else "")
                for fact, seen in partition.tally.items()
            ],
        }
        for name, partition in index.partitions.items()
    ]
    schema = _SCHEMA.with_metadata({"signature": json.dumps(index.signature)})
    put_sealed(run.folder(PARTITIONS), pa.Table.from_pylist(rows, schema))


def load_index(run: RunFolders) -> Index:
    if not (files := run.files(PARTITIONS)):
        raise DamagedCountsError(f"the index of stored counts in {run.folder(PARTITIONS)} is missing")
    table = get_sealed(files[0]).read()
    partitions = {
        row["partition"]: Partition(
            row["fingerprint"],
            row["files"],
            row["hourly"],
            row["expired"],
            {chunk["file"]: chunk["bytes"] for chunk in row["counts"]},
            {
                Fact(row["partition"], fact["period"], fact["kind"], fact["subject"]): Seen(
                    fact["rows"], fact["example_file"]
                )
                for fact in row["tally"]
            },
        )
        for row in table.to_pylist()
    }
    return Index(json.loads(table.schema.metadata[b"signature"]), partitions)
