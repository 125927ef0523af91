"""Files of counts, held by an engine or stored as Parquet: a row per cell, a list per histogram column.

The counts by bucket follow as further rows, each with its `bucket`, and the row of its cell as `owner`.
Whole counts are packed as little-endian unsigned integers of one width. A bin's `high` and `score_sum` are
the bits in which they differ from those of a bin of one score, or a column of NULLs if none differ. Labels by
age and the bins of features are in files of their own, with the same keys.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from binmetrics_spark.counts.aggregators import sum_shapes
from binmetrics_spark.counts.arrays import Floats, Ints
from binmetrics_spark.counts.buckets import units_name
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.feature_bins import FeatureBins, Value
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.histogram import Histograms, Packed
from binmetrics_spark.counts.restating import restated
from binmetrics_spark.counts.rows import FIRST_INVALID
from binmetrics_spark.counts.state import BUCKET_BINS, Buckets, Counts
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine, Persist, share_out
from binmetrics_spark.errors import DamagedCountsError
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.layout import COUNTS, RunFolders
from binmetrics_spark.store.ledger import Entry, Ledger, WrittenStateFile
from binmetrics_spark.store.parquet import checked_content, read_checksummed, write_checksummed
from binmetrics_spark.store.signature import Signature

_PAIR = pa.struct(
    {"actual": pa.string(), "predicted": pa.string(), "weight": pa.float64(), "squares": pa.float64()}
)
_WIDE = 8  # bytes
_STATE_FILE = "state_file"
# Checking a file, as a part of what merging it costs.
CHECKING_COST = 0.02
# A file is written again once less than this part of it is in use.
_LEAST_IN_USE = 0.5


class StateFile(NamedTuple):
    name: str
    counts: Counts[Cell]


class _Owner(NamedTuple):
    """What some entries that share a file have in common."""

    signature: Signature
    sums: frozenset[str]
    is_expired: bool


# The (partition, period) pairs whose cells each has.
_Owners = dict[_Owner, set[tuple[str, str]]]


def write_state_file(run: RunFolders | None, counts: Counts[Cell]) -> tuple[WrittenStateFile, list[Persist]]:
    """To the run's folder. Without one, the task must yield it for its engine to keep."""
    name = save_state_file(run, counts) if run else uuid.uuid4().hex
    partitions: Counter[str] = Counter()
    for cell, size in zip(counts.keys, counts.bytes_per_key.tolist(), strict=True):
        partitions[cell.partition] += size
    cells = Counter(cell.partition for cell in counts.keys)
    holds = bool(len(counts.arrivals.low)), bool(counts.features)
    written = WrittenStateFile(name, partitions.total(), partitions, cells, *holds)
    return written, [] if run else [Persist(_STATE_FILE, StateFile(name, counts))]


def read_state_files(
    engine: Engine, ledger: Ledger, tasks: int, plan: Plan, to_check: Mapping[str, int] | None = None
) -> Dataset[Counts[Cell]]:
    """The cells of the ledger's entries, as these settings would have counted them.

    `to_check` has further files and their sizes. Their damage must show while the input can still repair it.
    """
    shapes = sum_shapes(plan)

    def as_wanted(counts: Counts[Cell], owner: _Owner) -> Counts[Cell]:
        counts = restated(counts, owner.signature.plan, plan) if owner.is_expired else counts
        sums = dict(counts.sums)
        for name in shapes.keys() - sums.keys():  # as zeros, a sum that history lacks would dilute the others
            sums[name] = np.full((len(counts), *shapes[name]), 0.0 if name in owner.sums else np.nan)
        if owner.is_expired:
            sums["expired_rows"] = sums["rows"][:, :FIRST_INVALID]
        has_buckets = units_name(plan.heads) in shapes.keys() & (owner.sums | counts.sums.keys())
        return replace(counts, sums=sums, buckets=counts.buckets if has_buckets else None)

    def of_owners(state_file: StateFile, owners: _Owners) -> Counts[Cell]:
        parts = [as_wanted(_cells_in(state_file.counts, places), owner) for owner, places in owners.items()]
        return Counts.concat([*filter(len, parts)] or parts[:1])

    return _state_files(engine, ledger, tasks, to_check or {}).map(lambda pair: of_owners(*pair))


def copy_state_files(engine: Engine, ledger: Ledger, run: RunFolders, names: Set[str]) -> Ledger:
    """With these files replaced by files of this run, which hold only the cells that are in use."""

    def save(state_file: StateFile, owners: _Owners) -> tuple[str, WrittenStateFile | None]:
        counts = _cells_in(state_file.counts, set().union(*owners.values()))
        return state_file.name, write_state_file(run, counts)[0] if len(counts) else None

    moving = [entry.without_state_files(entry.state_files.keys() - names) for entry in ledger.entries]
    ledger_of_moving = replace(ledger, entries=moving)
    state_files = _state_files(
        engine, ledger_of_moving, engine.tasks_for(sum(ledger_of_moving.state_file_sizes.values())), {}
    )
    copies = dict(engine.collect(state_files.map(lambda pair: save(*pair)), "writing the counts"))

    def moved(entry: Entry) -> Entry:
        own = [
            copy
            for name in entry.state_files
            if (copy := copies.get(name)) and entry.partition in copy.partitions
        ]
        return replace(entry.without_state_files(names).with_state_files(own), cells=entry.cells)

    return Ledger([*map(moved, ledger.entries)], run.output)


def compacted(engine: Engine, ledger: Ledger, run: RunFolders, damaged: Set[str]) -> Ledger:
    """With new files for those that recounts have left mostly unused, and which the vacuum then removes."""
    in_use = Counter[str]()
    for entry in ledger.entries:
        in_use.update(
            {
                state_file: entry.own_bytes.get(state_file, size)
                for state_file, size in entry.state_files.items()
            }
        )
    sparse = {
        state_file
        for state_file, size in ledger.state_file_sizes.items()
        if in_use[state_file] < _LEAST_IN_USE * size
    }
    return copy_state_files(engine, ledger, run, sparse - damaged) if sparse - damaged else ledger


def _state_files(
    engine: Engine, ledger: Ledger, tasks: int, to_check: Mapping[str, int]
) -> Dataset[tuple[StateFile, _Owners]]:
    owners: dict[str, _Owners] = defaultdict(lambda: defaultdict(set))
    for entry in ledger.entries:
        owner = _Owner(entry.signature, frozenset(entry.sums), entry.expired)
        for state_file in entry.state_files:
            owners[state_file][owner].update((entry.partition, period) for period in entry.rows_by_period)
    if not isinstance(output := ledger.home, StoragePath):
        held = engine.read([ledger.home], [_STATE_FILE], tasks)
        return held.through(
            lambda state_files: ((file, owners[file.name]) for file in state_files if file.name in owners)
        )

    def read(share: Iterator[tuple[str, _Owners]]) -> Iterator[tuple[StateFile, _Owners]]:
        for name, of_state_file in share:
            if of_state_file:
                yield StateFile(name, load_state_file(output, name)), of_state_file
            else:
                checked_content(output / COUNTS / name)

    sizes = ledger.state_file_sizes | {name: CHECKING_COST * size for name, size in to_check.items()}
    shares = share_out([(name, dict(owners[name])) for name in sizes], list(sizes.values()), tasks)
    return Dataset.of(shares).through(read)


def _cells_in(counts: Counts[Cell], places: Set[tuple[str, str]]) -> Counts[Cell]:
    """A file may also hold outdated ones."""
    return counts.where(lambda cell: (cell.partition, cell.period) in places)


def damaged_state_files(engine: Engine, ledger: Ledger) -> set[str]:
    output, sizes = ledger.home, ledger.state_file_sizes

    def check(state_files: Iterator[str]) -> Iterator[Collect]:
        for state_file in state_files:
            try:
                checked_content(output / COUNTS / state_file)
            except DamagedCountsError:
                yield Collect("damaged", state_file)

    shares = share_out(list(sizes), list(sizes.values()), engine.tasks_for(sum(sizes.values())))
    checks = Dataset.of(shares).through(check)
    return set(engine.run(checks, "checking the stored counts").collected["damaged"])


def save_state_file(run: RunFolders, counts: Counts[Cell]) -> str:
    """Returns the file's path below the folder of counts."""
    columns = {name: pa.array([key[at] for key in counts.keys]) for at, name in enumerate(Cell._fields)}
    if buckets := counts.buckets:
        cells, rows = pa.nulls(len(counts), pa.int64()), np.append(np.arange(len(counts)), buckets.owners)
        columns = {name: column.take(rows) for name, column in columns.items()}
        columns["owner"] = pa.concat_arrays([cells, pa.array(buckets.owners)])
        columns["bucket"] = pa.concat_arrays([cells, pa.array(buckets.numbers)])
        if buckets.bins != BUCKET_BINS:
            columns["bins"] = pa.repeat(buckets.bins, len(rows))
        counts = Counts.concat([replace(counts, buckets=None), cast("Counts[Cell]", buckets.parts)])
    columns |= {f"sum_{name}": _nested(values) for name, values in counts.sums.items()}
    optional = {"arrivals": counts.arrivals, "pairs": counts.score_pairs}
    filled = {kind: bins for kind, bins in optional.items() if bins and len(bins.low)}
    for kind, histograms in ({"labelled": counts.labelled, "unlabelled": counts.unlabelled} | filled).items():
        offsets = histograms.offsets
        for name, values in histograms.packed().items():
            columns[f"{kind}_{name}"] = pa.nulls(len(counts)) if values is None else _by_cell(offsets, values)
    pairs = [[(*pair, *amounts) for pair, amounts in cell.items()] for cell in counts.class_pairs]
    columns["class_pairs"] = pa.array(pairs, pa.list_(_PAIR))
    if counts.features:
        columns["features"] = _listed(counts.features)
    folder = run.folder(COUNTS)
    name = write_checksummed(folder, pa.table(columns), **_encodings(columns))
    return f"{folder.name}/{name}"


def _listed(features: FeatureBins) -> pa.Array:
    bins, values = features.bins, features.values
    fields = (
        pa.array(field).take(np.ascontiguousarray(values.codes)) for field in zip(*values.values, strict=True)
    )
    columns = dict(zip(Value._fields, fields, strict=True)) | {
        "low": bins.low,
        "high": bins.high,
        **bins.sums,
    }
    structs = pa.StructArray.from_arrays([*columns.values()], [*columns])
    return pa.ListArray.from_arrays(pa.array(bins.offsets, pa.int32()), structs)


def _features(lists: pa.Array) -> FeatureBins:
    columns = dict(zip(lists.type.value_type.names, lists.flatten().flatten(), strict=True))
    coded = (columns.pop(name).dictionary_encode() for name in Value._fields)
    values = cross(*(Categorical(field.indices.to_numpy(), field.dictionary.to_pylist()) for field in coded))
    sums = {name: column.to_numpy() for name, column in columns.items()}
    bins = Histograms(lists.offsets.to_numpy().astype(np.int64), sums.pop("low"), sums.pop("high"), sums)
    return FeatureBins(bins, values.pruned().map(Value._make))


def _by_cell(offsets: Ints, values: NDArray[Any]) -> pa.Array:
    """Counts of rows go as their little-endian bytes: Parquet takes 20 times as long for lists of them."""
    if values.itemsize == _WIDE:
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
    content = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    buffers = [None, pa.py_buffer((offsets * values.itemsize).astype(np.int32)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _encodings(columns: Mapping[str, pa.Array]) -> dict[str, Any]:
    """Sorted scores share their leading bytes."""
    of_structs = ("class_pairs", "features")
    lists = [
        name for name, array in columns.items() if pa.types.is_list(array.type) and name not in of_structs
    ]
    return {
        "use_dictionary": [*Cell._fields],
        "column_encoding": {f"{name}.list.element": "BYTE_STREAM_SPLIT" for name in lists},
        "write_statistics": False,
    }


def load_state_file(output: StoragePath, name: str) -> Counts[Cell]:
    table = read_checksummed(output / COUNTS / name).read(use_threads=False)
    families: dict[str, dict[str, pa.Array]] = defaultdict(dict)
    for column in table.column_names:
        family, _, member = column.partition("_")
        families[family][member] = table[column].combine_chunks()
    cells = table["owner"].null_count if "owner" in families else len(table)
    numbers = table["bucket"][cells:].to_pylist() if cells < len(table) else []
    rows = Counts[Any](
        [*map(Cell, *(table[field][:cells].to_pylist() for field in Cell._fields)), *numbers],
        {member: _unnested(values) for member, values in families["sum"].items()},
        _histograms(families["labelled"]),
        _histograms(families["unlabelled"]),
        [
            {(pair["actual"], pair["predicted"]): (pair["weight"], pair["squares"]) for pair in cell}
            for cell in table["class_pairs"].to_pylist()
        ],
        _histograms(families["arrivals"]) if "arrivals" in families else Histograms.empty(len(table)),
        features=_features(families["features"][""]) if "features" in families else None,
        score_pairs=_histograms(families["pairs"]) if "pairs" in families else None,
    )
    if not numbers:
        return rows
    bins = table["bins"][0].as_py() if "bins" in families else BUCKET_BINS
    buckets = Buckets.of(
        rows.take(np.arange(cells, len(table))), table["owner"][cells:].to_numpy(), cells, bins
    )
    return replace(rows.take(np.arange(cells)), buckets=buckets)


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
