"""The index of what a run made of each stretch of time, and taking that over into the next run."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Collect, Collected, Dataset, Engine, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.store.count_files import save_chunk
from binmetrics_spark.store.layout import STRETCHES, RunFolders, stretch_of_file
from binmetrics_spark.store.parquet import read_checksummed, write_checksummed
from binmetrics_spark.store.paths import StoragePath, as_output_error
from binmetrics_spark.tables.schemas import TABLES_OF_JOB, TEXT, WHOLE

_SCHEMA = pa.schema(
    {
        "fingerprint": TEXT,
        "files": pa.list_(pa.struct({"table": TEXT, "name": TEXT, "size": WHOLE, "modified": WHOLE})),
        "inexact_groups": WHOLE,
        "counts": pa.list_(pa.struct({"file": TEXT, "bytes": WHOLE})),
    }
)
_STORED = "stored"


class ResultFile(NamedTuple):
    table: str
    name: str
    size: int
    modified: int


@dataclass(frozen=True)
class Stretch:
    """Either its result files, or counts that were merged or condensed."""

    files: list[ResultFile] = field(default_factory=list)
    inexact_groups: int = 0  # that cannot be made exact
    chunks: dict[str, int] = field(default_factory=dict)  # as in a manifest


# By the fingerprint of all that a stretch was made from.
StretchIndex = dict[str, Stretch]


def save_index(run: RunFolders, index: StretchIndex) -> None:
    rows = [
        {**vars(its), "fingerprint": key, "counts": list(its.chunks.items())} for key, its in index.items()
    ]
    write_checksummed(run.folder(STRETCHES), pa.Table.from_pylist(rows, _SCHEMA))


def load_index(run: RunFolders) -> StretchIndex:
    """Empty if the run has none, or a damaged one: all that it lists can be made again."""
    return {
        row["fingerprint"]: Stretch(
            [ResultFile(**file) for file in row["files"]],
            row["inexact_groups"],
            {chunk["file"]: chunk["bytes"] for chunk in row["counts"]},
        )
        for row in _stored_rows(run)
    }


def chunks_in_index(run: RunFolders) -> set[str]:
    return {chunk["file"] for row in _stored_rows(run, ["counts"]) for chunk in row["counts"]}


def _stored_rows(run: RunFolders, columns: list[str] | None = None) -> list[dict[str, Any]]:
    try:
        tables = [read_checksummed(file).read(columns, use_threads=False) for file in run.files(STRETCHES)]
    except DamagedCountsError:
        return []
    return [row for table in tables for row in table.to_pylist()]


def store_chunk(run: RunFolders, fingerprint: str, counts: Counts[Cell]) -> Collect:
    return Collect(_STORED, (fingerprint, save_chunk(run, counts), counts.nbytes))


def stored_chunks(collected: Collected) -> StretchIndex:
    index: StretchIndex = defaultdict(Stretch)
    for fingerprint, chunk, size in collected[_STORED]:
        index[fingerprint].chunks[chunk] = size
    return index


def files_of_table(run: RunFolders, table: str) -> list[ResultFile]:
    with as_output_error(folder := run.folder(table)):
        found = [info for info in folder.children() if info.is_file]
    return sorted(ResultFile(table, info.base_name, info.size, info.mtime_ns) for info in found)


def files_by_stretch(run: RunFolders, job: str) -> dict[str | None, list[ResultFile]]:
    """A stretch without files gives an empty list."""
    files = defaultdict(list)
    for file in (file for table in TABLES_OF_JOB[job] for file in files_of_table(run, table)):
        files[stretch_of_file(file.name)].append(file)
    return files


def is_intact(stored: Stretch | None, present: list[ResultFile]) -> bool:
    """Files that were changed or removed since they were written are made again."""
    return stored is not None and stored.files == present


def take_over(engine: Engine, files: Collection[ResultFile], earlier: RunFolders, run: RunFolders) -> None:
    """As hard links where the filesystem has them, and else as copies. Nothing is decoded."""
    names: dict[str, list[str]] = defaultdict(list)
    for file in files:
        names[file.table].append(file.name)
    left = [
        (earlier.folder(table) / name, run.folder(table) / name)
        for table, its in names.items()
        for name in run.folder(table).link_from(earlier.folder(table), its)
    ]

    def copy(pairs: Iterator[tuple[StoragePath, StoragePath]]) -> Iterator[None]:
        for original, target in pairs:
            with as_output_error(target):
                if not original.exists():
                    raise OutputChangedError(f"{original} was removed during this run")
                target.copy_from(original)
        yield from ()

    if left:
        shares = share_out(left, [1] * len(left), engine.cores)
        engine.run(Dataset.of(shares).through(copy), "copying the unchanged tables")
