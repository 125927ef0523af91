"""Arrow tables as stage two reads and amends them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Floats, Ints


def numbers(table: pa.Table, name: str) -> Floats:
    """NULL becomes NaN."""
    return np.asarray(table[name].to_numpy(), np.float64)


def equals(table: pa.Table, name: str, value: str | bool) -> Bools:
    return np.asarray(pc.equal(table[name], value).fill_null(False).to_numpy(), bool)


def group_codes(table: pa.Table, *names: str) -> Ints:
    """Consecutive numbers, equal for the rows that agree in these columns."""
    codes = np.zeros(len(table), np.int64)
    for name in names:
        encoded = table[name].combine_chunks().dictionary_encode()
        crossed = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        codes = pa.array(crossed).dictionary_encode().indices.to_numpy().astype(np.int64)
    return codes


def sorting_order(table: pa.Table, *names: str) -> Ints:
    """For columns of few different texts, whose ranks sort much faster than they do."""
    encoded = [table[name].combine_chunks().dictionary_encode() for name in reversed(names)]
    ranks = [
        pc.rank(its.dictionary)
        .to_numpy()
        .astype(np.min_scalar_type(len(its.dictionary)))
        .take(its.indices.to_numpy())
        for its in encoded
    ]
    return np.lexsort(ranks)


def amended(table: pa.Table, **columns: Any) -> pa.Table:
    """NaN becomes NULL."""
    for name, values in columns.items():
        field = table.schema.field(name)
        array = values if isinstance(values, pa.Array) else pa.array(values, field.type, from_pandas=True)
        table = table.set_column(table.schema.get_field_index(name), field, array)
    return table
