"""The positive class's element of a score that is an array or a Spark ML vector."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Ints, offsets_of
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.errors import counted
from binmetrics_spark.heads import Heads
from binmetrics_spark.sources.values import UnsuitableColumnError

_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0


def positive_element(column: pa.Array, heads: Heads, labels: Categorical[str | None] | None) -> pa.Array:
    """Any other column comes back as it is. `labels` is None where they are not known yet."""
    if pa.types.is_struct(column.type) and [field.name for field in column.type] == _VECTOR_FIELDS:
        return _of_vectors(column, heads, labels)
    if pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        sizes = _sizes(column)
        return _pick(column, _position(sizes, heads, labels), sizes > 0)
    return column


def _of_vectors(column: pa.Array, heads: Heads, labels: Categorical[str | None] | None) -> pa.Array:
    kind, size, indices, values = column.flatten()
    is_sparse = kind.fill_null(1).to_numpy() == _SPARSE
    sizes = np.where(is_sparse, size.fill_null(0).to_numpy(), _sizes(values))
    position = _position(sizes, heads, labels)
    # A sparse vector stores only its non-zero elements, so the wanted one is wherever `indices` lists it.
    listed = np.flatnonzero(pc.list_flatten(indices).to_numpy() == position)
    starts = offsets_of(_sizes(indices))
    owners = np.searchsorted(starts, listed, side="right") - 1
    stored_at = np.where(is_sparse, -1, position)
    stored_at[owners] = listed - starts[owners]
    picked = _pick(values, stored_at, (stored_at >= 0) & (sizes > 0))
    return pc.if_else(pa.array(stored_at < 0), 0.0, picked)


def _sizes(lists: pa.Array) -> Ints:
    sizes: Ints = pc.list_value_length(lists).cast(pa.int64()).fill_null(0).to_numpy()
    return sizes


def _pick(lists: pa.Array, position: Ints | int, present: np.ndarray) -> pa.Array:
    return pc.list_flatten(lists).take(pa.array(offsets_of(_sizes(lists))[:-1] + position, mask=~present))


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
        f"holds vectors of {counted(size, 'element')}. Say which is the positive class's score, counting "
        f"from 0: --score-element {choices}"
    )
