"""Predictions in this process's memory: a pandas or Polars DataFrame, or an Arrow table."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.errors import InputError, first_line, quoted, some
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.plan import Plan, Reading
from binmetrics_spark.settings import FIELDS
from binmetrics_spark.sources.batch import Batch, batch_rows
from binmetrics_spark.sources.columns import Path, field_at, paths_of, with_calendar_parts
from binmetrics_spark.sources.listing import Listing
from binmetrics_spark.sources.pandas_periods import named_periods, period_frequencies
from binmetrics_spark.sources.table_types import TableTypes
from binmetrics_spark.sources.values import own_copy

# On Spark the rows travel inside the plan, and Spark Connect takes no plan above 128 MB.
MOST_SENT_BYTES = 100 << 20
_SUBJECT = "the DataFrame"
_OF_FILES = ("input", "reader", "keep_expired")


def as_table(frame: Any, plan: Plan) -> pa.Table | None:
    """None for any other object. Columns that no setting names keep only their names, so any type will do."""
    column_at: Callable[[int], pa.Array]
    if isinstance(frame, pa.Table | pa.RecordBatch):
        names, column_at = frame.column_names, lambda at: _of_arrow(frame.select([at]))
    elif _is_frame_of("polars", frame):
        names, column_at = frame.columns, lambda at: _of_polars(frame.to_series(at))
    elif _is_frame_of("pandas", frame):
        # As in a file that pandas writes, a named index is a column.
        levels = [at for at, name in enumerate(frame.index.names) if name and name not in frame.columns]
        columns = [*(column for _, column in frame.items()), *map(frame.index.get_level_values, levels)]
        names, column_at = [str(column.name) for column in columns], lambda at: _of_pandas(columns[at])
    else:
        return None
    wanted = [f"{name}.".casefold() for name in with_calendar_parts(plan, names).reading.columns]
    is_used = [any(path.startswith(f"{name}.".casefold()) for path in wanted) for name in names]
    return pa.table(
        [column_at(at) if used else pa.nulls(len(frame)) for at, used in enumerate(is_used)], names
    )


@dataclass(frozen=True)
class MemoryFrame:
    table: pa.Table
    engine: Engine
    name = "arrow"
    subject = _SUBJECT

    def paths(self) -> list[Path]:
        return paths_of(self.table.schema)

    def types(self) -> TableTypes:
        return {}

    def reading(self, reading: Reading) -> AbstractContextManager[None]:
        return nullcontext()

    def batches(self, paths: Mapping[str, Path], plan: Plan) -> Dataset[Batch]:
        table = pa.table({name: field_at(self.table[path[0]], path) for name, path in paths.items()})
        cuts = np.linspace(0, len(table), self.engine.tasks_for(table.nbytes) + 1).astype(int).tolist()
        rows = batch_rows(table.num_columns, plan.reading)
        shares = [
            [_Slice(table.slice(at, min(rows, stop - at))) for at in range(start, stop, rows)]
            for start, stop in pairwise(cuts)
        ]
        return Dataset.of(shares).map(lambda part: Batch.of_table(part.rows))


@dataclass(frozen=True)
class _Slice:
    rows: pa.Table

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow would pickle all the rows of the table that the slice was cut from.
        copies = [own_copy(column.combine_chunks()) for column in self.rows.columns]
        return _Slice, (pa.table(copies, self.rows.column_names),)


def _is_frame_of(library: str, frame: object) -> bool:
    return library in sys.modules and isinstance(frame, sys.modules[library].DataFrame)


def _of_arrow(alone: pa.Table | pa.RecordBatch) -> pa.Array:
    if frequencies := period_frequencies(alone.schema, {"": tuple(alone.column_names)}):
        return named_periods(pa.table(alone).column(0).combine_chunks(), frequencies[""])
    return alone.column(0)


def _of_pandas(column: Any) -> pa.Array:
    import pandas as pd

    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    with _converting(column.name):
        # Arrow would keep a period's ordinal and an interval's two ends, which name nothing.
        if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
            return pa.array(pd.Categorical(column).rename_categories(str))
        array = pa.array(column, from_pandas=True)
        # Arrow reads all objects like the first: a number as days since 1970, a naive time as UTC.
        if values.dtype == object and pa.types.is_temporal(getattr(array.type, "value_type", array.type)):
            kinds = {
                (isinstance(v, date), isinstance(v, datetime), getattr(v, "tzinfo", None) is None)
                for v in values.dropna()
            }
            if len(kinds) > 1:
                raise TypeError("it mixes dates, times with a zone, times without one, or other values")
    return array


def _of_polars(column: Any) -> pa.Array:
    with _converting(column.name):
        if column.dtype == sys.modules["polars"].Object:  # Arrow would get their addresses
            raise TypeError("it holds Python objects")
        return column.to_arrow()


@contextmanager
def _converting(name: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"column {quoted(str(name))} of {_SUBJECT} has no one Arrow type ({first_line(error)}). "
            "Convert it to numbers, text or times"
        ) from None


def csv_refusal(job: str, inputs: Sequence[StoragePath], listing: Listing, plan: Plan) -> InputError | None:
    """For an input of CSV files: the line of Python that runs the same job on them."""
    opened = [str(file.location) for file in listing.files]
    files = sorted(
        name for name in [*listing.not_data, *opened] if name.lower().endswith((".csv", ".csv.gz"))
    )
    if not (files and {*opened} <= {*files}):
        return None
    are_alone = len(inputs) == 1 and inputs[0].exists() and {*listing.not_data} <= {*files}
    whole = str(inputs[0]) if are_alone else files
    if whole == files[0] and inputs[0].is_local:
        module, table = "csv", f"csv.read_csv({whole!r})"
    else:
        module, table = "dataset", f"dataset.dataset({whole!r}, format='csv', partitioning='hive').to_table()"
    advice = f"{some(files, 3)}: only Parquet is read from files. For CSV, run this in Python:"
    if plan.reads_labels:
        return InputError(f"{advice} from pyarrow import {module}; labels = {table}, and give labels=labels")
    given = [name for name, field in FIELDS.items() if getattr(plan.settings, name) != field.default]
    values = {name: getattr(plan.settings, name) for name in given if name not in _OF_FILES}
    keywords = [f"{name}={(list(v) if isinstance(v, tuple) else v)!r}" for name, v in values.items()]
    return InputError(
        f"{advice} import binmetrics_spark as bm; from pyarrow import {module}; "
        f"result = bm.{job}({', '.join([table, *keywords])})"
    )
