"""Columns that are arrays or Spark ML vectors: the positive class's element, or all of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Ints, cache_sized, offsets_of
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.errors import counted
from binmetrics_spark.heads import Heads
from binmetrics_spark.sources.values import UnsuitableColumnError, nulls_of, numbers_of

_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0


def positive_element(column: pa.Array, heads: Heads, labels: Categorical[str | None] | None) -> pa.Array:
    """Any other column comes back as it is. `labels` is None where they are not known yet."""
    if is_vector(column):
        return _of_vectors(column, heads, labels)
    if is_list(column):
        sizes = sizes_of(column)
        return _pick(column, _position(sizes, heads, labels), sizes > 0)
    return column


def is_vector(column: pa.Array) -> bool:
    return bool(pa.types.is_struct(column.type)) and [field.name for field in column.type] == _VECTOR_FIELDS


def is_list(column: pa.Array) -> bool:
    return bool(pa.types.is_nested(column.type)) and hasattr(column.type, "value_type")


def sizes_of(column: pa.Array) -> Ints:
    """0 for NULL."""
    if not is_vector(column):
        return np.asarray(pc.list_value_length(column).cast(pa.int64()).fill_null(0).to_numpy())
    kind, size, _, values = column.flatten()
    return np.where(_is_sparse(kind), size.fill_null(0).to_numpy(), sizes_of(values))


def elements_of(column: pa.Array, size: int) -> list[pa.Array]:
    """A column for each place, of vectors that have this size or are NULL."""
    lists = column.flatten()[3] if is_vector(column) else column
    flat, sizes = pc.list_flatten(lists), sizes_of(lists)
    is_plain = pa.types.is_floating(flat.type)
    values = flat.to_numpy(zero_copy_only=False) if is_plain else numbers_of(flat)[0]
    is_null: list[Bools | None] = [None] * size
    if len(values) != len(column) * size or flat.null_count:
        row = np.repeat(np.arange(len(column)), sizes)
        place = np.arange(len(row)) - offsets_of(sizes)[row]
        if is_vector(column):  # a sparse one stores only its non-zero elements
            kind, _, indices, _ = column.flatten()
            place[_is_sparse(kind)[row]] = pc.list_flatten(indices.filter(_is_sparse(kind))).to_numpy()
        table, nulls = np.zeros((size, len(column)), values.dtype), np.tile(sizes_of(column) == 0, (size, 1))
        table[place, row], nulls[place, row] = values, nulls_of(flat)
        is_null = [*nulls]
    else:
        table, by_row = np.empty((size, len(column)), values.dtype), values.reshape(-1, size)
        for rows in cache_sized(len(column), at_least=64, width=size):
            table[:, rows] = by_row[rows].T
    return [pa.array(own, mask=mask) for own, mask in zip(table, is_null, strict=True)]


def _is_sparse(kind: pa.Array) -> Bools:
    return np.asarray(kind.fill_null(1).to_numpy() == _SPARSE)


def _of_vectors(column: pa.Array, heads: Heads, labels: Categorical[str | None] | None) -> pa.Array:
    kind, _, indices, values = column.flatten()
    is_sparse, sizes = _is_sparse(kind), sizes_of(column)
    position = _position(sizes, heads, labels)
    # A sparse vector stores only its non-zero elements, so the wanted one is wherever `indices` lists it.
    listed = np.flatnonzero(pc.list_flatten(indices).to_numpy() == position)
    starts = offsets_of(sizes_of(indices))
    owners = np.searchsorted(starts, listed, side="right") - 1
    stored_at = np.where(is_sparse, -1, position)
    stored_at[owners] = listed - starts[owners]
    picked = _pick(values, stored_at, (stored_at >= 0) & (sizes > 0))
    return pc.if_else(pa.array(stored_at < 0), 0.0, picked)


def _pick(lists: pa.Array, position: Ints | int, present: np.ndarray) -> pa.Array:
    return pc.list_flatten(lists).take(pa.array(offsets_of(sizes_of(lists))[:-1] + position, mask=~present))


def _position(sizes: Ints, heads: Heads, labels: Categorical[str | None] | None) -> int:
    lengths = set(np.unique(sizes[sizes > 0]).tolist())
    if heads.score_element is not None:
        if lengths and min(lengths) <= heads.score_element:
            raise UnsuitableColumnError(f"has vectors of {min(lengths)} elements, so none at `score_element`")
        return heads.score_element
    rule = LabelRule.of(heads)
    # Classifiers order their outputs by class, which says where the positive is only for classes 0 and 1.
    is_0_or_1 = {"0", "1"} <= rule.positive | rule.negative or (
        {*labels.rows_by_value()} <= {"0", "1", None} if labels else not (rule.positive or rule.negative)
    )
    if not lengths or (lengths == {2} and is_0_or_1 and rule.element is not None):
        return rule.element or 0
    size = min(lengths)
    choices = "0" if size == 1 else f"N, with N from 0 to {size - 1}"
    raise UnsuitableColumnError(
        f"holds vectors of {counted(size, 'element')}. Name them all with --classes, or say which is the "
        f"positive class's score, counting from 0: --score-element {choices}"
    )
