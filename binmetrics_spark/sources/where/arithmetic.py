"""Spark's arithmetic: exact for whole numbers and decimals, and in floating point once a side is."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.sources.values import UnsuitableColumnError, nulls_of, numbers_of

MOST_DIGITS = 38
_LEAST_SCALE = 6  # of a quotient, and of a result that has too many digits
_DIGITS_OF_WHOLE = {8: 3, 16: 5, 32: 10, 64: 20}  # by width in bits
_CHECKED = {"+": pc.add_checked, "-": pc.subtract_checked, "*": pc.multiply_checked}
_OF_FLOATS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod}


class Digits(NamedTuple):
    """Before and after the point."""

    whole: int
    scale: int

    @classmethod
    def of(cls, kind: pa.DataType) -> "Digits":
        if pa.types.is_decimal(kind):
            return cls(kind.precision - kind.scale, kind.scale)
        return cls(_DIGITS_OF_WHOLE[kind.bit_width], 0)

    @property
    def type(self) -> pa.DataType:
        return (pa.decimal128 if sum(self) <= MOST_DIGITS else pa.decimal256)(max(sum(self), 1), self.scale)


def calculated(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Of numbers, as many on each side. NULL for a divisor of 0, and a remainder has its dividend's sign."""
    kinds = (left.type, right.type)
    if operator in "/%":
        right = pc.if_else(pc.equal(right, pa.scalar(0, right.type)), None, right)
    are_whole = all(map(pa.types.is_integer, kinds))
    if any(map(pa.types.is_floating, kinds)) or (are_whole and operator == "/"):
        precision = np.float32 if {*kinds} == {pa.float32()} and operator != "/" else np.float64
        with np.errstate(all="ignore"):
            values = _OF_FLOATS[operator](*(numbers_of(side)[0].astype(precision) for side in (left, right)))
        return pa.array(values.astype(np.float64), from_pandas=True)
    if are_whole:
        with suppress(pa.ArrowInvalid):  # Spark stops at an overflow, and decimals have the right answer
            return _remainder(left, right) if operator == "%" else _CHECKED[operator](left, right)
    try:
        return _of_decimals(operator, left, right)
    except (pa.ArrowInvalid, ValueError):
        raise UnsuitableColumnError(f"needs more than {MOST_DIGITS} digits for its `{operator}`") from None


def with_sign(change: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    try:
        return change(values)
    except pa.ArrowInvalid:  # the lowest whole number of a type has no opposite in it
        return change(values.cast(Digits.of(values.type).type))


def _of_decimals(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    result = _digits_of_result(operator, Digits.of(left.type), Digits.of(right.type))
    if operator == "%" and not result.scale:
        with suppress(pa.ArrowInvalid):  # many times faster, for a hash that picks a sample
            remainder = _remainder(left.cast(pa.uint64()), pc.abs(right).cast(pa.uint64()))
            return remainder.cast(Digits(20, 0).type).cast(result.type)
    if operator == "/":  # Arrow cuts a quotient off, no sooner than at its dividend's scale
        exact = pc.divide(_narrowed(left, result.scale + 1), _narrowed(right))
    elif operator == "%":
        times = pc.round(pc.divide(_narrowed(left), _narrowed(right)), round_mode="towards_zero")
        product = pc.multiply(_narrowed(times.cast(pa.decimal256(76, 0))), _narrowed(right))
        exact = pc.subtract(_narrowed(left), _narrowed(product))
    else:
        exact = _CHECKED[operator](_narrowed(left), _narrowed(right))
    if exact.type.scale > result.scale:
        exact = pc.round(_narrowed(exact), result.scale, "half_towards_infinity")
    return exact.cast(result.type)


def _digits_of_result(operator: str, left: Digits, right: Digits) -> Digits:
    finer = max(left.scale, right.scale)
    whole, scale = {
        "*": (left.whole + right.whole + 1, left.scale + right.scale),
        "/": (left.whole + right.scale, max(_LEAST_SCALE, left.scale + sum(right) + 1)),
        "%": (min(left.whole, right.whole), finer),
    }.get(operator, (max(left.whole, right.whole) + 1, finer))
    scale = min(scale, max(MOST_DIGITS - whole, _LEAST_SCALE))
    return Digits(min(whole, MOST_DIGITS - scale), scale)


def _narrowed(values: pa.Array, least_scale: int = 0) -> pa.Array:
    """With only the digits that its values need and one to round into, since Arrow allows a result 76."""
    declared = Digits.of(values.type)
    largest = max(abs(int(end or 0)) for end in pc.min_max(values).as_py().values())
    scale = max(declared.scale, least_scale)
    values = values if pa.types.is_decimal(values.type) else values.cast(declared.type)
    return values.cast(pa.decimal256(len(str(largest)) + 1 + scale, scale))


def _remainder(left: pa.Array, right: pa.Array) -> pa.Array:
    values = np.fmod(left.fill_null(0).to_numpy(), right.fill_null(1).to_numpy())
    return pa.array(values, mask=nulls_of(left) | nulls_of(right))
