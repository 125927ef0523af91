"""How values of different types meet in a condition. One that cannot be read so is refused."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.counts.labels import class_name
from binmetrics_spark.counts.periods import parse_time
from binmetrics_spark.errors import quoted
from binmetrics_spark.sources.labels.times import instants_of
from binmetrics_spark.sources.values import (
    NO_TIME,
    UnsuitableColumnError,
    is_number,
    plain,
    spelled,
    strict_numbers_of,
    texts_of,
)

_EXACT = pa.decimal256(76, 38)
_WHOLE_NUMBER = r"^-?\d{1,38}$"


class Operand(NamedTuple):
    values: pa.Array
    is_literal: bool = False  # then its values stand for every row
    is_folder: bool = False  # one value from a folder's name, whose type nobody recorded


def of_column(column: pa.Array) -> pa.Array:
    """Text in one type, and NULL for NaN, which is how pandas writes a missing number."""
    column = plain(column)
    kind = column.type
    if pa.types.is_floating(kind):
        is_nan = pc.is_nan(column)
        return pc.if_else(is_nan, None, column) if pc.any(is_nan).as_py() else column
    is_typed = is_number(kind) or _is_time(kind) or kind in (pa.bool_(), pa.null())
    return column if is_typed else spelled(column)


def of_literals(values: Sequence[Any]) -> pa.Array:
    """They must all be of one Python type."""
    if any(isinstance(value, int) and abs(value) >= 2**63 for value in values):
        return pa.array([str(value) for value in values])  # as text, no digit is lost
    return pa.array(values)


def in_common(operands: Sequence[Operand], timezone: str) -> list[pa.Array]:
    """In one type. As in SQL, text is read as whatever it meets."""
    arrays = [operand.values for operand in operands]
    kinds = {array.type for array in arrays} - {pa.null()}
    by_text = kinds == {pa.string()} and any(operand.is_folder for operand in operands)
    if any(map(is_number, kinds)) or (by_text and all(map(_are_whole, arrays))):
        return _as_numbers(operands)
    if any(map(_is_time, kinds)) or (by_text and all(map(_are_times, arrays))):
        return [times(array, timezone) for array in arrays]
    if pa.bool_() in kinds:
        return list(map(truths, arrays))
    return [array.cast(pa.string()) for array in arrays]


def numbers(array: pa.Array) -> pa.Array:
    if is_number(array.type):
        return array
    if array.type in (pa.bool_(), pa.null()):
        return array.cast(pa.int64())
    if array.type == pa.string() and _are_whole(array):  # ids, which a double would round
        is_short = (pc.max(pc.binary_length(array)).as_py() or 0) <= 18
        return array.cast(pa.int64() if is_short else pa.decimal128(38, 0))
    return floats(array)


def floats(array: pa.Array) -> pa.Array:
    return pa.array(strict_numbers_of(array)[0], from_pandas=True)


def times(array: pa.Array, timezone: str) -> pa.Array:
    """A date, or a time without a zone, is one of `timezone`."""
    instants = instants_of(array, LabelWindow(None, False, ZoneInfo(timezone), ""))
    return pa.array(instants, pa.timestamp("us", "UTC"), mask=instants == NO_TIME)


def truths(array: pa.Array) -> pa.Array:
    if array.type in (pa.bool_(), pa.null()):
        return array.cast(pa.bool_())
    names = texts_of(array).pruned().map(class_name)
    if others := {*names.values} - {"0", "1", None}:
        raise UnsuitableColumnError(f"meets {quoted(min(map(str, others))[:60])}, which is not true or false")
    return pa.array([name and name == "1" for name in names.values], pa.bool_()).take(np.array(names.codes))


def _as_numbers(operands: Sequence[Operand]) -> list[pa.Array]:
    arrays = [numbers(operand.values) for operand in operands]
    kinds = {array.type for array in arrays}
    stored = {array.type for array, operand in zip(arrays, operands, strict=True) if not operand.is_literal}
    if stored == {pa.float32()}:  # as with thresholds, a float32 0.7 equals 0.7
        return [a if a.type == pa.float32() else floats(a).cast(pa.float32()) for a in arrays]
    if any(map(pa.types.is_floating, kinds)):
        return [array if array.type == pa.float64() else floats(array) for array in arrays]
    if pa.uint64() in kinds or any(map(pa.types.is_decimal, kinds)):
        return [array.cast(_EXACT) for array in arrays]
    return [array.cast(pa.int64()) for array in arrays]


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _are_whole(texts: pa.Array) -> bool:
    return pc.all(pc.match_substring_regex(texts.cast(pa.string()), _WHOLE_NUMBER)).as_py() is not False


def _are_times(texts: pa.Array) -> bool:
    return all(map(parse_time, texts.drop_null().to_pylist()))
