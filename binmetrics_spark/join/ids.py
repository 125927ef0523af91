"""Ids in one of two forms, whatever their columns' types: whole numbers, or else the bytes of their text.

The labels decide which, and predictions' ids are brought into the same form.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Codes, Hashes, Ints, cache_sized, order_by_code
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.hashing import hashes_of, remixed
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
from binmetrics_spark.store.ledger import SAMPLED_IDS, IdRange, IdSample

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
    """It sends all rows of an id to one shard, and leaves out NULL ids."""
    order, cuts = by_shard(shards_of(ids, shards, hashes), shards)
    return (Shuffle(shard, body_of(order[rows])) for shard, rows in cuts)


def shards_of(ids: pa.Array, shards: int, hashes: Hashes | None = None) -> Codes:
    """The one rule of every shuffle by id. A NULL id gets the number after the last shard's."""
    hashes = hashes_of(ids) if hashes is None else hashes
    of_row, half = np.empty(len(ids), np.min_scalar_type(shards)), np.uint64(32)
    # Mixed again, because a hash table needs the top bits to differ in a shard.
    for part in cache_sized(len(ids)):
        of_row[part] = (remixed(hashes[part]) >> half) * np.uint64(shards) >> half
    if ids.null_count:
        of_row[nulls_of(ids)] = shards
    return of_row


def by_shard(of_row: Codes, shards: int) -> tuple[Ints, list[tuple[int, slice]]]:
    """The order that brings each shard's rows together, and each shard that has any with its part of that."""
    order, offsets = order_by_code(of_row, shards + 1)
    ends = enumerate(pairwise(offsets[:-1].tolist()))
    return order, [(shard, slice(start, stop)) for shard, (start, stop) in ends if start < stop]


def id_ranges(ids: pa.Array, partition: Categorical[str]) -> dict[str, IdRange]:
    """Of the partitions that have an id."""
    parts = ((name, ids if isinstance(rows, slice) else ids.take(rows)) for name, rows in partition.split())
    ends = {name: pc.min_max(of_partition).as_py() for name, of_partition in parts}
    return {name: IdRange(end["min"], end["max"]) for name, end in ends.items() if end["min"] is not None}


def id_samples(hashes: Hashes, partition: Categorical[str]) -> dict[str, IdSample]:
    def smallest(own: Hashes) -> IdSample:
        limit = np.uint64(min(4 * SAMPLED_IDS * 2**64 // max(len(own), 1), 2**64 - 1))
        few = np.unique(own[own <= limit])
        return tuple((few if len(few) >= SAMPLED_IDS else np.unique(own))[:SAMPLED_IDS].tolist())

    return {name: smallest(hashes[rows]) for name, rows in partition.split()}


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
