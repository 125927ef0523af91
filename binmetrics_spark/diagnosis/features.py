"""A feature as numbered bins, and the conditions on it that are searched. A condition is a run of bins."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import FEW_EDGES, Floats, Ints, cache_sized, edges_reached, offsets_of
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.diagnosis.profile import Profile
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import LARGEST, numbers_of, rounded_to, texts_of
from binmetrics_spark.spelling import roundest

Bins = NDArray[np.uint16]

# Ranges begin and end near these shares of the rows.
_QUANTILES = np.array([1, 2, 3.5, 5, 7.5, *range(10, 95, 5), 92.5, 95, 96.5, 98, 99]) / 100
# How far towards the next quantile an edge may move to be a round number.
_LEEWAY = 0.5
# Pairs take this many of a feature's values. Of more numbers than that, they take the common ones.
_PAIRED_VALUES, _COMMON_SHARE = 64, 0.02
# The penalty for a second edge or feature. Without it, one fault in twenty gets one that trims it by chance.
FURTHER_COMPARISON = 2.5


class Axis(NamedTuple):
    """One side of a table of counts. The first condition holds for every row."""

    cuts: Ints  # the bins at which its places begin, and the end
    conditions: Ints  # conditions x (first bin, end)
    penalties: Floats  # at least the logarithm of how many conditions have the same form

    @property
    def place_of_bin(self) -> Bins:
        return np.repeat(np.arange(len(self.cuts) - 1, dtype=np.uint16), np.diff(self.cuts))


@dataclass(frozen=True)
class Feature:
    """The last bin is for NULL. Texts come in the order of their rows, the most first."""

    name: str
    sql: str
    values: list[str | None]  # each bin's one value as SQL; None where it has several
    texts: list[str]
    edges: Floats  # between the bins of numbers
    spelt_edges: list[str]
    range_cuts: list[int]
    paired: list[int]  # the bins that are conditions of their own in pairs

    @staticmethod
    def of(name: str, profile: Profile, plan: Plan) -> "Feature":
        profile.refuse_id(name)
        sql = plan.searching.feature_sql[plan.searching.feature_columns.index(name)]
        if profile.texts or not len(profile.numbers.low):
            return _of_texts(name, sql, profile.all_texts)
        return _of_numbers(name, sql, profile, profile.lists_values(plan.limits))

    @property
    def size(self) -> int:
        return len(self.values) + 1

    @cached_property
    def axis_alone(self) -> Axis:
        return self._axis([at for at, value in enumerate(self.values) if value is not None])

    @cached_property
    def axis_in_pairs(self) -> Axis:
        return self._axis(self.paired)

    def bins_of(self, batch: Batch) -> Bins:
        column, null = batch.columns[self.name], len(self.values)
        with batch.reading(self.name):
            if not self.range_cuts:
                texts = column if isinstance(column, Categorical) else texts_of(column)
                return texts.expand(lambda text: self._bin_of_text.get(text, null), np.uint16)
            values, precision = numbers_of(batch.array(self.name))
        edges, codes = rounded_to(precision, self.edges.tolist()), None
        if len(edges) > FEW_EDGES:  # then the values are few, and each is looked up once
            encoded = pa.array(values).dictionary_encode()
            values, codes = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
        bins = np.empty(len(values), np.uint16)
        for part in cache_sized(len(values)):
            bins[part] = edges_reached(values[part], edges)
        bins[np.isnan(values)] = null
        return bins if codes is None else bins.take(codes)

    def condition(self, first: int, end: int) -> str:
        """As `where` takes it."""
        if first == len(self.values):
            return f"{self.sql} IS NULL"
        if end == first + 1 and self.values[first] is not None:
            return f"{self.sql} = {self.values[first]}"
        tests = [f"{self.sql} >= {self.spelt_edges[first - 1]}"] if first else []
        tests += [f"{self.sql} < {self.spelt_edges[end - 1]}"] if end < len(self.values) else []
        return " AND ".join(tests) or f"{self.sql} IS NOT NULL"

    def widened(self, first: int, end: int) -> tuple[int, int]:
        """To the next cuts, as far as a fault's true edge may lie. A single value stays as it is."""
        if end > len(self.values) or (end == first + 1 and self.values[first] is not None):
            return first, end
        before = max((cut for cut in self.range_cuts if cut < first), default=first)
        after = min((cut for cut in self.range_cuts if cut > end), default=end)
        is_one_value = [b == a + 1 and self.values[a] is not None for a, b in ((before, first), (end, after))]
        return first if is_one_value[0] else before, end if is_one_value[1] else after

    @cached_property
    def _bin_of_text(self) -> dict[str | None, int]:
        return {text: at for at, text in enumerate(self.texts)}

    def _axis(self, singles: list[int]) -> Axis:
        null = len(self.values)
        ranges = list(combinations(self.range_cuts, 2))
        forms = (
            [(0, self.size)],
            [(at, at + 1) for at in (*singles, null)],
            [(first, end) for first, end in ranges if first == 0 or end == null],
            [(first, end) for first, end in ranges if first > 0 and end < null],
        )
        penalties: dict[tuple[int, int], float] = {}
        for form, extra in zip(forms, (0, 0, 0, FURTHER_COMPARISON), strict=True):
            penalties |= {run: math.log(len(form)) + extra for run in form if run not in penalties}
        conditions = np.array(list(penalties))
        return Axis(np.unique(conditions), conditions, np.array(list(penalties.values())))


def _of_texts(name: str, sql: str, rows: Counter[str]) -> Feature:
    texts = sorted(rows, key=lambda text: (-rows[text], text))
    escaped = (text.replace("\\", "\\\\").replace("'", "\\'") for text in texts)
    paired = list(range(min(len(texts), _PAIRED_VALUES)))
    return Feature(name, sql, [f"'{text}'" for text in escaped], texts, np.empty(0), [], [], paired)


def _of_numbers(name: str, sql: str, profile: Profile, lists_values: bool) -> Feature:
    def spelt(number: float) -> str:
        return str((np.float32 if profile.is_float32 else float)(number + 0.0)).removesuffix(".0")

    distinct, rows, edges = profile.numbers.low, profile.numbers.sum("rows"), _round_edges(profile.numbers)
    if not lists_values:
        cuts = list(range(len(edges) + 2))
        return Feature(name, sql, [None] * (len(edges) + 1), [], edges, list(map(spelt, edges)), cuts, [])
    at = np.searchsorted(distinct, edges)
    between = distinct[1:].copy()
    between[at - 1] = edges
    inner = range(len(distinct)) if len(distinct) <= len(_QUANTILES) else at.tolist()
    is_paired = (rows >= _COMMON_SHARE * rows.sum()) | (len(distinct) <= _PAIRED_VALUES)
    return Feature(
        name,
        sql,
        [spelt(value) if abs(value) < LARGEST else None for value in distinct],
        [],
        between,
        list(map(spelt, between)),
        sorted({0, *inner, len(distinct)}),
        np.flatnonzero(is_paired).tolist(),
    )


def _round_edges(numbers: Histograms) -> Floats:
    """Near each quantile. A value that many rows share gets an edge on either side."""
    below = offsets_of(numbers.sum("rows").astype(np.int64))
    shares = below[1:-1] / below[-1]  # of the rows before each gap between two bins
    if not len(shares):
        return np.empty(0)
    steps = np.diff([0, *_QUANTILES, 1])
    edges = {}
    for quantile, leeway in zip(_QUANTILES, _LEEWAY * np.minimum(steps[:-1], steps[1:]), strict=True):
        distance = np.abs(shares - quantile)
        nearest = int(distance.argmin())
        gaps = np.flatnonzero(distance <= max(leeway, distance[nearest]))
        edge = roundest(numbers.low[nearest + 1], numbers.high[gaps[0]], numbers.low[gaps[-1] + 1])
        edges[int(np.searchsorted(numbers.low, edge))] = edge
    return np.array(sorted(edges.values()))
