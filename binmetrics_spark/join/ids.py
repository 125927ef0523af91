"""Ids in one of two forms, whatever their columns' types: whole numbers, or else the bytes of their text.

The labels decide which, and predictions' ids are brought into the same form.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Hashes, Ints, cache_sized, mixed, rows_by_code
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.hashing import hashes_of
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.engine.dataset import Shuffle
from binmetrics_spark.errors import quoted
from binmetrics_spark.plan import Limits
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import (
    UnsuitableColumnError,
    nulls_of,
    plain,
    spelled,
    with_uuids_spelled,
)
from binmetrics_spark.store.ledger import IdRange

_TEXT = pa.large_binary()
_WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,18})$"


def ids_of(batch: Batch, names: Sequence[str], limits: Limits) -> pa.Array:
    """NULL where any of the columns is."""
    parts = []
    for name in names:
        with batch.reading(name):
            parts.append(_id_column(batch.array(name)))
        if not is_numeric(parts[-1]):
            longest = pc.max(pc.binary_length(parts[-1])).as_py() or 0
            refuse_above("max_value_length", longest, f"column {quoted(name)} has an id of", "bytes", limits)
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*map(_escaped, parts), pa.scalar(b",", _TEXT))


def is_numeric(ids: pa.Array) -> bool:
    return bool(ids.type == pa.int64())


def are_equal(left: pa.Array, right: pa.Array) -> Bools:
    return np.asarray(pc.equal(left, right).to_numpy(zero_copy_only=False))


def in_form(ids: pa.Array, numeric: bool) -> pa.Array:
    """Text that spells no int64, such as 007, can match no number, and so becomes NULL."""
    if is_numeric(ids) == numeric:
        return ids
    if not numeric:
        return ids.cast(pa.large_string()).cast(_TEXT)
    digits = pc.if_else(pc.match_substring_regex(ids, _WHOLE_NUMBER), ids, None).cast(pa.large_string())
    numbers, limits = digits.cast(pa.decimal128(19, 0)), np.iinfo(np.int64)
    fits = pc.and_(pc.greater_equal(numbers, limits.min), pc.less_equal(numbers, limits.max))
    return pc.if_else(fits, numbers, None).cast(pa.int64())


def without_empty(ids: pa.Array) -> pa.Array:
    """An empty text is a missing id, which would otherwise match every row that lacks one."""
    return ids if is_numeric(ids) else pc.if_else(pc.equal(pc.binary_length(ids), 0), None, ids)


def by_id(
    ids: pa.Array, shards: int, body_of: Callable[[Ints], Any], hashes: Hashes | None = None
) -> Iterator[Shuffle]:
    """The one shuffle by id: it sends all rows of an id to one shard, and leaves out NULL ids."""
    # Mixed again, because an index's filter needs the top bits to differ in a shard.
    hashes = hashes_of(ids) if hashes is None else hashes
    of_row, half = np.empty(len(ids), np.min_scalar_type(shards)), np.uint64(32)
    for part in cache_sized(len(ids)):
        of_row[part] = (mixed(hashes[part].copy()) >> half) * np.uint64(shards) >> half
    if ids.null_count:
        of_row[nulls_of(ids)] = shards
    return (Shuffle(at, body_of(rows)) for at, rows in rows_by_code(of_row, shards + 1) if at < shards)


def id_ranges(ids: pa.Array, partition: Categorical[str]) -> dict[str, IdRange]:
    """Of the partitions that have an id."""
    parts = {partition.values[0]: ids}
    if len(partition.values) > 1:
        found = rows_by_code(partition.codes, len(partition.values))
        parts = {partition.values[code]: ids.take(rows) for code, rows in found}
    ends = {name: pc.min_max(of_partition).as_py() for name, of_partition in parts.items()}
    return {name: IdRange(end["min"], end["max"]) for name, end in ends.items() if end["min"] is not None}


def shown(value: int | bytes) -> str:
    return quoted(value.decode(errors="backslashreplace")) if isinstance(value, bytes) else str(value)


def _id_column(column: pa.Array) -> pa.Array:
    column = plain(column)
    kind = column.type
    if pa.types.is_floating(kind):  # as pandas makes of whole numbers with a gap
        values = column.to_numpy(zero_copy_only=False)
        is_exact = (np.floor(values) == values) & (np.abs(values) < 2 ** (np.finfo(values.dtype).nmant + 1))
        if len(others := values[~is_exact & ~np.isnan(values)]):
            raise UnsuitableColumnError(
                f"holds {kind} values such as {others[0]}, which may have been rounded and so cannot be "
                "matched. Store ids as integers or text"
            )
        return pa.array(values, from_pandas=True).cast(pa.int64())
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            return spelled(column).cast(_TEXT)
    is_bytes = kind in (pa.binary(), _TEXT, pa.large_string()) or pa.types.is_fixed_size_binary(kind)
    return with_uuids_spelled((column if is_bytes else spelled(column)).cast(_TEXT))


def _escaped(ids: pa.Array) -> pa.Array:
    """So that ("a,b", "c") and ("a", "b,c") stay apart."""
    if is_numeric(ids):
        return in_form(ids, False)
    return pc.replace_substring(pc.replace_substring(ids, "\\", "\\\\"), ",", "\\,")
