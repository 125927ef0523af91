"""Arrow tables from a block of groups and NumPy columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Codes
from binmetrics_spark.counts.groups import Group, segment_values
from binmetrics_spark.tables.schemas import SCHEMAS, SEGMENT_VALUES, TEXT


class TablePart(NamedTuple):
    name: str
    rows: pa.Table

    @property
    def decoded(self) -> "TablePart":
        """With the types of its schema."""
        schema = SCHEMAS[self.name]
        return self if self.rows.schema == schema else TablePart(self.name, self.rows.cast(schema))


class Keys:
    """The key columns of some groups, built once and repeated for each table's rows.

    If they `are_coded`, as dictionaries, they are several times quicker to repeat and to write.
    """

    def __init__(self, groups: Sequence[Group], are_coded: bool = False) -> None:
        self._columns = {
            name: pa.array([group[at] for group in groups], TEXT) for at, name in enumerate(Group._fields)
        }
        values = pa.array([list(segment_values(group.segment).items()) for group in groups], SEGMENT_VALUES)
        if are_coded:
            self._columns = {name: column.dictionary_encode() for name, column in self._columns.items()}
            pairs = (values.keys.dictionary_encode(), values.items.dictionary_encode())
            values = pa.MapArray.from_arrays(values.offsets, *pairs)
        self._columns["segment_values"] = values

    def part(self, name: str, group_of_row: Codes, **columns: Any) -> TablePart:
        """NaN becomes NULL, and so do the columns that are not given."""
        index = pa.array(group_of_row)
        arrays = [
            self._columns[field.name].take(index)
            if field.name in self._columns
            else _column(columns.pop(field.name, None), field.type, len(index))
            for field in SCHEMAS[name]
        ]
        assert not columns, f"{name} has no such columns: {list(columns)}"
        return TablePart(name, pa.table(arrays, SCHEMAS[name].names))


def part_of_records(name: str, records: Sequence[tuple[Group, Mapping[str, Any]]]) -> TablePart:
    """For tables that are built one row at a time."""
    names = dict.fromkeys(column for _, record in records for column in record)
    columns = {column: [record.get(column) for _, record in records] for column in names}
    return Keys([group for group, _ in records]).part(name, np.arange(len(records)), **columns)


def texts(choices: Sequence[str | None], codes: Codes) -> pa.Array:
    return pa.array(choices, TEXT).take(pa.array(codes.ravel()))


def _column(values: Any, kind: pa.DataType, rows: int) -> pa.Array:
    if values is None:
        return pa.nulls(rows, kind)
    if isinstance(values, pa.Array):
        return values if values.type == kind else values.cast(kind)
    if not isinstance(values, np.ndarray):
        return pa.array(values, kind, from_pandas=True)
    # Arrow looks for NaN one value at a time.
    return pa.array(values.ravel(), kind, from_pandas=values.dtype.kind != "f" or np.isnan(values).any())
