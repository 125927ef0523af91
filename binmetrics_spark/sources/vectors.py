"""The positive class's element of a score that is an array or a Spark ML vector."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Ints, offsets_of
from binmetrics_spark.counts.labels import class_name
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.values import UnsuitableColumnError

_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0


def positive_element(column: pa.Array, settings: Settings) -> pa.Array:
    """Any other column comes back as it is."""
    if pa.types.is_struct(column.type) and [field.name for field in column.type] == _VECTOR_FIELDS:
        return _of_vectors(column, settings)
    if pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        sizes = _sizes(column)
        return _pick(column, _position(sizes, settings), sizes > 0)
    return column


def _of_vectors(column: pa.Array, settings: Settings) -> pa.Array:
    kind, size, indices, values = column.flatten()
    is_sparse = kind.fill_null(1).to_numpy() == _SPARSE
    sizes = np.where(is_sparse, size.fill_null(0).to_numpy(), _sizes(values))
    position = _position(sizes, settings)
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


def _position(sizes: Ints, settings: Settings) -> int:
    lengths = set(np.unique(sizes[sizes > 0]).tolist())
    if settings.score_element is not None:
        if lengths and min(lengths) <= settings.score_element:
            raise UnsuitableColumnError(f"has vectors of {min(lengths)} elements, so none at `score_element`")
        return settings.score_element
    positive, negative = (set(map(class_name, names)) for names in (settings.positive, settings.negative))
    # Classifiers order their outputs by class, which says where the positive is only for classes 0 and 1.
    if lengths <= {2} and positive <= {"1"} and negative <= {"0", "-1"}:
        return 1
    if lengths <= {2} and positive <= {"0"} and negative <= {"1"}:
        return 0
    raise UnsuitableColumnError("holds vectors. Say where the positive class is, from 0: --score-element 1")
