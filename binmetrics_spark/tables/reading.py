"""How the summaries and the report see a result, whether it is in a folder or held by an engine."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

# A column of text or flags -> the values to keep.
Where = Mapping[str, Collection[str] | Collection[bool]]


class Tables(Protocol):
    @property
    def runs(self) -> Mapping[str, Mapping[str, Any]]:
        """Job -> the `runs` row, with its `run_id`, of the run whose tables these are."""

    def read(self, name: str, where: Where | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        """Rows in no particular order; none if no run has the table. They all reach the driver."""


def matching(where: Where | None) -> pc.Expression:
    condition = pc.scalar(True)
    for column, values in (where or {}).items():
        condition &= pc.field(column).isin(_array(values))
    return condition


def kept(rows: pa.Table, where: Where | None) -> pa.Table:
    """Without Arrow's threads, which can abort Python's exit while they still hold NumPy's buffers."""
    for column, values in (where or {}).items():
        rows = rows.filter(pc.is_in(rows[column], _array(values)))
    return rows


def _array(values: Collection[str] | Collection[bool]) -> pa.Array:
    return pa.array(list(values), pa.bool_() if {True, False} & {*values} else pa.string())
