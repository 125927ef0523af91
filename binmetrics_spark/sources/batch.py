"""Some rows of the input as Arrow columns, on their way from a reader to the decoder."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Bools, Ints
from binmetrics_spark.counts.categorical import Categorical, T
from binmetrics_spark.counts.rows import Arrivals
from binmetrics_spark.errors import InputError, quoted, some
from binmetrics_spark.plan import Reading
from binmetrics_spark.sources.values import UnsuitableColumnError, concatenated, own_copy

# Large enough that a batch's histograms are much smaller than its rows.
BATCH_ROWS = 1 << 21
_BATCH_VALUES = 1 << 24
_MOST_SHOWN = 80  # characters of a value

# Text that came from folder names is coded already.
Column: TypeAlias = pa.Array | Categorical[str | None]


def batch_rows(columns: int, reading: Reading) -> int:
    """Fewer of many columns, so that 50 features or 1,000 classes take no more memory than a few."""
    return min(BATCH_ROWS, _BATCH_VALUES // max(columns + 2 * reading.class_values, 1))


class Joined(NamedTuple):
    """What the join with labels that are kept apart adds to a batch."""

    period: Categorical[str]
    label: Categorical[str | None]
    arrivals: Arrivals
    found: Any  # for the join's own aggregator


@dataclass(frozen=True)
class Batch:
    """`columns` go by the names in the settings."""

    columns: dict[str, Column]
    file: Categorical[str]
    partition: Categorical[str]
    # The (column, file) pairs that have no values here, perhaps because the file lacks the column.
    blank: frozenset[tuple[str, str]] = frozenset()
    joined: Joined | None = None
    # The rows that were taken out, perhaps all, by partition and period. Those of `where` have no period.
    dropped: Counter[tuple[str, str | None]] = field(default_factory=Counter)

    @staticmethod
    def of_table(table: pa.Table) -> "Batch":
        nowhere = Categorical.constant("", len(table))
        return Batch({name: table[name].combine_chunks() for name in table.column_names}, nowhere, nowhere)

    @staticmethod
    def concat(parts: Sequence["Batch"]) -> "Batch":
        """Of parts that have the same `types`."""

        def joined(columns: list[Column]) -> Column:
            return (Categorical.concat if isinstance(columns[0], Categorical) else concatenated)(columns)

        return Batch(
            {name: joined([part.columns[name] for part in parts]) for name in parts[0].columns},
            Categorical.concat([part.file for part in parts], narrow=True),
            Categorical.concat([part.partition for part in parts]),
            frozenset().union(*(part.blank for part in parts)),
            dropped=sum((part.dropped for part in parts), Counter()),
        )

    @property
    def types(self) -> tuple[object, ...]:
        return tuple(getattr(column, "type", None) for column in self.columns.values())

    def take(self, rows: Ints) -> "Batch":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, file=self.file.take(rows), partition=self.partition.take(rows))

    def filter(self, is_kept: Bools) -> "Batch":
        """Quicker than `take` where most rows stay."""
        mask, rows = pa.array(is_kept), np.flatnonzero(is_kept)
        columns = {
            name: column.take(rows) if isinstance(column, Categorical) else column.filter(mask)
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, file=self.file.take(rows), partition=self.partition.take(rows))

    def split(self, by: Categorical[T]) -> Iterator[tuple[T, "Batch"]]:
        """Each value with its rows."""
        return ((value, self if isinstance(rows, slice) else self.take(rows)) for value, rows in by.split())

    def pruned(self) -> "Batch":
        """Without long lists of values, which every small part of a batch would carry along."""
        columns = {
            name: column.pruned() if isinstance(column, Categorical) else own_copy(column)
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    def __len__(self) -> int:
        return len(self.file.codes)

    def array(self, name: str) -> pa.Array:
        column = self.columns[name]
        if isinstance(column, Categorical):
            return pa.array(column.values, pa.string()).take(np.ascontiguousarray(column.codes))
        return column

    def cut(self, names: Collection[str], most_bytes: int) -> Iterator["Batch"]:
        """Into parts in which these columns take about that much. They share no memory."""
        size = sum(getattr(self.columns[name], "nbytes", 0) for name in names)
        step = len(self) // (size // most_bytes + 1) + 1
        for rows in (slice(start, start + step) for start in range(0, max(len(self), 1), step)):
            columns = {
                name: column.take(rows) if isinstance(column, Categorical) else own_copy(column[rows])
                for name, column in self.columns.items()
            }
            file, partition = self.file.take(rows), self.partition.take(rows)
            dropped = Counter() if rows.start else self.dropped
            yield replace(self, columns=columns, file=file, partition=partition, dropped=dropped)

    @property
    def of_file(self) -> str:
        """For a message, after a column's name. Empty for a frame."""
        return f" of {file}" if (file := self.file.values[0]) else ""

    def example(self, row: int | np.integer[Any]) -> str:
        """A row's values, for a message."""

        def shown(column: Column) -> str:
            value = (
                column.values[column.codes[row]]
                if isinstance(column, Categorical)
                else column[int(row)].as_py()
            )
            return shorten("NULL" if value is None else str(value), _MOST_SHOWN, placeholder=" ...")

        return some(f"{name} = {shown(column)}" for name, column in self.columns.items())

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except UnsuitableColumnError as problem:
            raise InputError(f"column {quoted(name)}{self.of_file} {problem}") from None
