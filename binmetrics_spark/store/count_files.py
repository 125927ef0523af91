"""Chunks of counts, held by an engine or stored as Parquet: a row per cell, a list per histogram column."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Floats, Ints
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.histogram import Histograms, Packed
from binmetrics_spark.counts.kernel import sum_shapes
from binmetrics_spark.counts.rows import FIRST_INVALID
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine, Persist, share_out
from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.layout import COUNTS, RunFolders
from binmetrics_spark.store.manifest import Manifest, WrittenChunk
from binmetrics_spark.store.parquet import checked_content, read_checksummed, write_checksummed
from binmetrics_spark.store.paths import StoragePath

_PAIR = pa.struct(
    {"actual": pa.string(), "predicted": pa.string(), "weight": pa.float64(), "squares": pa.float64()}
)
_WIDE = 8  # bytes
CHUNK = "chunk"
# Checking a chunk, as a part of what merging it costs.
CHECKING_COST = 0.02
# A chunk is written again once less than this part of it is in use.
_LEAST_IN_USE = 0.5


class Chunk(NamedTuple):
    name: str
    counts: Counts[Cell]


class _Owner(NamedTuple):
    periods: set[str]
    is_expired: bool


def write_chunk(run: RunFolders | None, counts: Counts[Cell]) -> Iterator[Collect | Persist]:
    """To the run's folder, or else to the engine. The driver gets what `Manifest.with_chunks` needs."""
    name = save_chunk(run, counts) if run else uuid.uuid4().hex
    if not run:
        yield Persist(CHUNK, Chunk(name, counts))
    partitions: Counter[str] = Counter()
    for cell, size in zip(counts.keys, counts.bytes_per_key.tolist(), strict=True):
        partitions[cell.partition] += size
    cells = Counter(cell.partition for cell in counts.keys)
    yield Collect(
        CHUNK, WrittenChunk(name, partitions.total(), partitions, cells, bool(len(counts.arrivals.low)))
    )


def read_chunks(
    engine: Engine,
    manifest: Manifest,
    tasks: int,
    settings: Settings,
    to_check: Mapping[str, int] | None = None,
) -> Dataset[Chunk]:
    """The cells of the manifest's partitions, and no others: a stored chunk may also hold outdated ones.

    `to_check` has further chunks and their sizes. Their damage must show while the input can still repair it.
    """
    owners: dict[str, dict[str, _Owner]] = defaultdict(dict)
    for name, partition in manifest.partitions.items():
        owner = _Owner(partition.periods, partition.expired)
        for chunk in partition.chunks:
            owners[chunk][name] = owner
    if not isinstance(output := manifest.home, StoragePath):
        held = engine.read([manifest.home], [CHUNK], tasks)
        return held.through(lambda chunks: (chunk for chunk in chunks if chunk.name in owners))

    shapes = sum_shapes(settings)

    def read(owned: tuple[str, dict[str, _Owner]]) -> Chunk | None:
        name, its = owned
        if not its:
            checked_content(output / COUNTS / name)
            return None
        counts = load_chunk(output, name).where(
            lambda cell: cell.partition in its and cell.period in its[cell.partition].periods
        )
        for lacking in shapes.keys() - counts.sums.keys():  # as zeros, it would dilute the newer partitions
            counts.sums[lacking] = np.full((len(counts), *shapes[lacking]), np.nan)
        expired = np.array([its[cell.partition].is_expired for cell in counts.keys])
        of_expired = counts.sums["rows"][:, :FIRST_INVALID] * expired[:, None]
        counts.sums.setdefault("expired_rows", of_expired)  # merged counts have their own
        return Chunk(name, counts)

    sizes = manifest.chunk_sizes | {name: CHECKING_COST * size for name, size in (to_check or {}).items()}
    shares = share_out([(name, owners[name]) for name in sizes], list(sizes.values()), tasks)
    return Dataset.of(shares).through(lambda share: filter(None, map(read, share)))


def copy_chunks(
    engine: Engine, manifest: Manifest, run: RunFolders, new_names: Mapping[str, str], settings: Settings
) -> Manifest:
    """The same counts as files of this run. Some partitions may get another name."""

    def save(chunks: Iterator[Chunk]) -> Iterator[Collect | Persist]:
        for _, counts in chunks:
            counts.sums.pop("expired_rows", None)
            keys = [
                cell._replace(partition=new_names.get(cell.partition, cell.partition)) for cell in counts.keys
            ]
            if keys:
                yield from write_chunk(run, counts.renamed(keys))

    chunks = read_chunks(engine, manifest, engine.tasks_for(sum(manifest.chunk_sizes.values())), settings)
    saved = engine.run(chunks.through(save), "writing the counts").collected[CHUNK]
    partitions = {}
    for name, found in manifest.partitions.items():
        name = new_names.get(name, name)
        partitions[name] = replace(
            found, stats={key._replace(partition=name): count for key, count in found.stats.items()}
        )
    return Manifest(manifest.signature, partitions, run.output).with_chunks(saved)


def compacted(engine: Engine, manifest: Manifest, run: RunFolders, settings: Settings) -> Manifest:
    """With new chunks for those that recounts have left mostly unused, and which the vacuum then removes."""
    in_use, sizes = Counter[str](), manifest.chunk_sizes
    for found in manifest.partitions.values():
        in_use.update({chunk: found.own_bytes.get(chunk, size) for chunk, size in found.chunks.items()})
    if not (sparse := {chunk for chunk, size in sizes.items() if in_use[chunk] < _LEAST_IN_USE * size}):
        return manifest
    moving = {
        name: found.without_chunks(found.chunks.keys() - sparse)
        for name, found in manifest.partitions.items()
        if not sparse.isdisjoint(found.chunks)
    }
    moved = copy_chunks(engine, replace(manifest, partitions=moving), run, {}, settings).partitions
    renewed = {
        name: manifest.partitions[name].without_chunks(sparse).with_chunks_of(its)
        for name, its in moved.items()
    }
    return replace(manifest, partitions=manifest.partitions | renewed)


def damaged_chunks(engine: Engine, manifest: Manifest) -> set[str]:
    output, sizes = manifest.home, manifest.chunk_sizes

    def check(chunks: Iterator[str]) -> Iterator[Collect]:
        for chunk in chunks:
            try:
                checked_content(output / COUNTS / chunk)
            except DamagedCountsError:
                yield Collect("damaged", chunk)

    shares = share_out(list(sizes), list(sizes.values()), engine.tasks_for(sum(sizes.values())))
    checks = Dataset.of(shares).through(check)
    return set(engine.run(checks, "checking the stored counts").collected["damaged"])


def save_chunk(run: RunFolders, counts: Counts[Cell]) -> str:
    """Returns the file's path below the folder of counts."""
    columns = {name: pa.array([key[at] for key in counts.keys]) for at, name in enumerate(Cell._fields)}
    columns |= {f"sum_{name}": _nested(values) for name, values in counts.sums.items()}
    for kind in ("labelled", "unlabelled", *["arrivals"] * bool(len(counts.arrivals.low))):
        histograms: Histograms = getattr(counts, kind)
        offsets = histograms.offsets
        for name, values in histograms.packed().items():
            columns[f"{kind}_{name}"] = pa.nulls(len(counts)) if values is None else _by_cell(offsets, values)
    pairs = [[(*pair, *amounts) for pair, amounts in cell.items()] for cell in counts.class_pairs]
    columns["class_pairs"] = pa.array(pairs, pa.list_(_PAIR))
    folder = run.folder(COUNTS)
    name = write_checksummed(folder, pa.table(columns), **_encodings(columns))
    return f"{folder.name}/{name}"


def _by_cell(offsets: Ints, values: NDArray[Any]) -> pa.Array:
    """Counts of rows go as their little-endian bytes: Parquet takes 20 times as long for lists of them."""
    if values.itemsize == _WIDE:
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
    content = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    buffers = [None, pa.py_buffer((offsets * values.itemsize).astype(np.int32)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _encodings(columns: Mapping[str, pa.Array]) -> dict[str, Any]:
    """Sorted scores share their leading bytes."""
    lists = [
        name for name, array in columns.items() if pa.types.is_list(array.type) and name != "class_pairs"
    ]
    return {
        "use_dictionary": [*Cell._fields],
        "column_encoding": {f"{name}.list.element": "BYTE_STREAM_SPLIT" for name in lists},
        "write_statistics": False,
    }


def load_chunk(output: StoragePath, name: str) -> Counts[Cell]:
    table = read_checksummed(output / COUNTS / name).read(use_threads=False)
    families: dict[str, dict[str, pa.Array]] = defaultdict(dict)
    for column in table.column_names:
        family, _, member = column.partition("_")
        families[family][member] = table[column].combine_chunks()
    return Counts(
        list(map(Cell, *(table[field].to_pylist() for field in Cell._fields))),
        {member: _unnested(values) for member, values in families["sum"].items()},
        _histograms(families["labelled"]),
        _histograms(families["unlabelled"]),
        [
            {(pair["actual"], pair["predicted"]): (pair["weight"], pair["squares"]) for pair in cell}
            for cell in table["class_pairs"].to_pylist()
        ],
        _histograms(families["arrivals"]) if "arrivals" in families else Histograms.empty(len(table)),
    )


def _nested(values: Floats) -> pa.Array:
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _unnested(array: pa.Array) -> Floats:
    shape = [len(array)]
    while pa.types.is_fixed_size_list(array.type):
        shape.append(array.type.list_size)
        array = array.flatten()
    return np.reshape(array.to_numpy(), shape)


def _histograms(columns: dict[str, pa.Array]) -> Histograms:
    offsets = columns["low"].offsets.to_numpy().astype(np.int64)

    def values_of(column: pa.Array) -> Packed:
        if pa.types.is_binary(column.type):
            _, ends, content = column.buffers()
            size = np.frombuffer(ends, np.int32)[len(column)]
            return np.frombuffer(content, f"<u{size // offsets[-1]}", offsets[-1])
        return None if pa.types.is_null(column.type) else column.flatten().to_numpy()

    return Histograms.unpacked(offsets, {name: values_of(column) for name, column in columns.items()})
