"""A column of numbers as named ranges."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import edges_reached
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.sources.values import rounded_to, strict_numbers_of


def bands_of(column: pa.Array, edges: Sequence[float]) -> Categorical[str | None]:
    values, precision = strict_numbers_of(column)
    codes = edges_reached(values, rounded_to(precision, edges)).astype(np.int64)
    texts = list(map(spelled_edge, edges))
    names = [
        f"under {texts[0]}",
        *(f"{low} to {high}" for low, high in pairwise(texts)),
        f"{texts[-1]} and over",
    ]
    if not (is_missing := np.isnan(values)).any():
        return Categorical(codes, names)
    codes[is_missing] = len(names)
    return Categorical(codes, [*names, None])


def spelled_edge(edge: float) -> str:
    return repr(edge + 0.0).removesuffix(".0")
