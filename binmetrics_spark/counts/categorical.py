"""Columns of few distinct values, so that rules written in Python run once per value and not per row."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Codes, Ints, Selection, enumerate_values, rows_by_code, sum_by

T = TypeVar("T", bound=Hashable, covariant=True)
U = TypeVar("U", bound=Hashable)

# Every candidate becomes a Python object, so only short ranges are listed whole.
DENSE_VALUES = 256


@dataclass(frozen=True)
class Categorical(Generic[T]):
    """Row i holds `values[codes[i]]`. Some values may occur in no row."""

    codes: Codes  # as narrow as one byte
    values: Sequence[T]

    @staticmethod
    def constant(value: U, rows: int) -> "Categorical[U]":
        return Categorical(np.broadcast_to(np.int64(0), rows), [value])

    @staticmethod
    def concat(parts: Sequence["Categorical[U]"], narrow: bool = False) -> "Categorical[U]":
        values = list(dict.fromkeys(value for part in parts for value in part.values))
        if len(values) == 1:
            return Categorical.constant(values[0], sum(len(part.codes) for part in parts))
        code_of = {value: code for code, value in enumerate(values)}
        dtype = np.min_scalar_type(-len(values) - 1).type if narrow else np.int64
        codes = (part.expand(code_of.__getitem__, dtype) for part in parts)
        return Categorical(np.concatenate([np.empty(0, dtype), *codes]), values)

    def __reduce__(self) -> tuple[Any, ...]:
        # Eight bytes a row would outweigh the data in a shuffle.
        if len(self.values) == 1:
            return Categorical.constant, (self.values[0], len(self.codes))
        return _widened, (self.codes.astype(np.min_scalar_type(len(self.values))), self.values)

    def take(self, rows: Selection) -> "Categorical[T]":
        if len(self.values) == 1 and not isinstance(rows, slice):
            return Categorical.constant(self.values[0], len(rows))
        return Categorical(self.codes[rows], self.values)

    def map(self, rule: Callable[[T], U]) -> "Categorical[U]":
        """Apply a rule to each value, uniting those that come out equal."""
        code_of: dict[U, int] = {}
        recoded = [code_of.setdefault(rule(value), len(code_of)) for value in self.values]
        if len(code_of) == len(self.values):
            return Categorical(self.codes, list(code_of))
        if len(code_of) == 1:
            return Categorical.constant(next(iter(code_of)), len(self.codes))
        return Categorical(np.array(recoded).take(self.codes), list(code_of))

    def expand(self, rule: Callable[[T], float], dtype: type[np.generic]) -> NDArray[Any]:
        """A rule's number for each row."""
        numbers = np.array([rule(value) for value in self.values], dtype)
        if len(numbers) == 1:
            return np.full(len(self.codes), numbers[0])
        return self.codes.astype(dtype) if numbers.tolist() == [0, 1] else numbers.take(self.codes)

    def row_counts(self) -> Ints:
        if len(self.values) == 1:
            return np.array([len(self.codes)])
        if len(self.values) == 2:  # the usual label, at a fraction of the cost
            ones = np.count_nonzero(self.codes)
            return np.array([len(self.codes) - ones, ones])
        return sum_by(self.codes, None, len(self.values)).astype(np.int64)

    def rows_by_value(self) -> dict[T, int]:
        """Of the values that occur, which must be distinct."""
        return {
            value: rows for value, rows in zip(self.values, self.row_counts().tolist(), strict=True) if rows
        }

    def split(self) -> Iterator[tuple[T, Selection]]:
        """Each value with its rows."""
        if len(self.values) == 1:
            return iter([(self.values[0], slice(None))])
        return ((self.values[code], rows) for code, rows in rows_by_code(self.codes, len(self.values)))

    def pruned(self) -> "Categorical[T]":
        """Without the values that occur in no row."""
        occurs = self.row_counts() > 0
        if occurs.all():
            return self
        values = [self.values[code] for code in np.flatnonzero(occurs).tolist()]
        return Categorical((np.cumsum(occurs) - 1).take(self.codes), values)


def _widened(codes: NDArray[Any], values: Sequence[U]) -> Categorical[U]:
    return Categorical(codes.astype(np.int64), values)


def cross(first: Categorical[Any], *others: Categorical[Any]) -> Categorical[tuple[Any, ...]]:
    """The columns side by side, as one column of tuples."""
    codes, values = first.codes, [(value,) for value in first.values]
    for column in others:
        width = len(column.values)
        if width == 1 or len(values) == 1:
            codes = codes if width == 1 else column.codes
            values = [(*left, right) for left in values for right in column.values]
        else:
            is_dense = len(values) * width <= DENSE_VALUES
            codes = np.multiply(codes, width, dtype=np.int32 if is_dense else np.int64)
            pairs = np.arange(min(len(values) * width, DENSE_VALUES))
            codes += column.codes
            if not is_dense:
                codes, pairs = enumerate_values(codes, DENSE_VALUES)
            values = [(*values[pair // width], column.values[pair % width]) for pair in pairs.tolist()]
    return Categorical(codes, values)
