"""The mergeable distribution of each `feature`: its NULLs, a coarse histogram of numbers, and common texts.

Each bin has these sums, of which `squares` is that of the squared scores:

    weight, scores, squares                                   of all valid rows
    labelled, labelled_scores, labelled_squares, positives    of those that have a label
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import (
    Bools,
    Floats,
    Ints,
    enumerate_values,
    offsets_of,
    run_starts,
    spans,
    sum_by,
)
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.histogram import Histograms

T = TypeVar("T", bound=Hashable)

# Numbers around zero spread over some 80 powers of two, and each of those should keep a bin.
FEATURE_BINS = 128
MOST_TEXTS = 256


class Kind(IntEnum):
    NULL = 0
    OTHER = 1  # the texts that were too rare to keep
    TEXT = 2
    NUMBER = 3


class Value(NamedTuple):
    feature: str
    kind: int
    text: str = ""


@dataclass(frozen=True)
class FeatureBins:
    """A group of `bins` for each key, in no order. Only the bins of numbers have a `low` and a `high`."""

    bins: Histograms
    values: Categorical[Value]  # of each bin

    @staticmethod
    def of(items: Items, values: Categorical[Value], keys: int) -> "FeatureBins":
        """Adds up each key's items. Only which rare texts are kept depends on how the rows were split."""
        is_number = values.expand(lambda value: value.kind == Kind.NUMBER, np.bool_)
        numbers, others = (np.flatnonzero(side) for side in (is_number, ~is_number))
        parts = (
            _merged_numbers(items.take(numbers), values.take(numbers)),
            _most_common(*merged_values(items.take(others), values.take(others))),
        )
        return _in_key_order(parts, keys)

    @staticmethod
    def concat(parts: Sequence["FeatureBins | None"], keys: Sequence[int]) -> "FeatureBins | None":
        """`keys` says how many each part has."""
        if not any(parts):
            return None
        bins = [part.bins if part else Histograms.empty(size) for part, size in zip(parts, keys, strict=True)]
        return FeatureBins(
            Histograms.concat(bins), Categorical.concat([part.values for part in parts if part])
        )

    def take(self, keys: Ints) -> "FeatureBins | None":
        if not len(rows := spans(self.bins.offsets[keys], self.bins.sizes[keys])):
            return None
        return FeatureBins(self.bins.take(keys), self.values.take(rows).pruned())

    def added(self, sources: Ints, targets: Ints, keys: int) -> "FeatureBins | None":
        if not (taken := self.take(sources)):
            return None
        bins = taken.bins
        return self.of(
            Items(np.repeat(targets, bins.sizes), bins.low, bins.high, bins.sums), taken.values, keys
        )

    def with_bins(self, is_wanted: Bools) -> "FeatureBins":
        rows = np.flatnonzero(is_wanted)
        return FeatureBins(self.bins.with_bins(rows), self.values.take(rows).pruned())

    def of_feature(self, name: str) -> "FeatureBins":
        return self.with_bins(self.values.expand(lambda value: value.feature == name, np.bool_))

    def weights_by_feature(self, names: Sequence[str]) -> Floats:
        """Keys x features. History may lack some, and have others."""
        place, width = {name: at for at, name in enumerate(names)}, len(names) + 1
        code = self.bins.group_of_bin * width + self.values.expand(
            lambda value: place.get(value.feature, len(names)), np.int64
        )
        return sum_by(code, self.bins.sum("weight"), len(self.bins) * width).reshape(-1, width)[:, :-1]


_Part = tuple[Items, Categorical[Value]]


def _pairs(items: Items, values: Categorical[T], dense_limit: int = 0) -> tuple[Ints, Ints, Ints]:
    """Each item's pair of a key and a value, and each pair's key and value."""
    width = max(len(values.values), 1)
    pair, pairs = enumerate_values(
        np.multiply(items.group, width, dtype=np.int64) + values.codes, dense_limit
    )
    return pair, *np.divmod(pairs, width)


def _merged_numbers(items: Items, values: Categorical[Value]) -> _Part:
    pair, key, value = _pairs(items, values)
    bins = build_histograms(items._replace(group=pair), len(key), FEATURE_BINS)
    pair = bins.group_of_bin
    return Items(key[pair], bins.low, bins.high, bins.sums), Categorical(value[pair], values.values)


def merged_values(items: Items, values: Categorical[T], dense_limit: int = 0) -> tuple[Items, Categorical[T]]:
    """One item for each key and value. With a `dense_limit` it is quicker, and some may be empty."""
    pair, key, value = _pairs(items, values, dense_limit)
    sums, nothing = {name: sum_by(pair, of, len(key)) for name, of in items.sums.items()}, np.zeros(len(key))
    return Items(key, nothing, nothing, sums), Categorical(value, values.values)


def _most_common(items: Items, values: Categorical[Value]) -> _Part:
    if np.bincount(items.group).max(initial=0) <= MOST_TEXTS:
        return items, values
    rest = values.map(lambda value: Value(value.feature, Kind.OTHER if value.kind else Kind.NULL))
    is_text = values.expand(lambda value: value.kind == Kind.TEXT, np.bool_)
    by_name = np.argsort(sorted(range(len(values.values)), key=values.values.__getitem__)).take(values.codes)
    order = np.lexsort((by_name, -items.sums["weight"], ~is_text, rest.codes, items.group))
    starts = run_starts(items.group[order], rest.codes[order])
    is_rare = np.empty(len(order), bool)
    is_rare[order] = (
        np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order))) >= MOST_TEXTS
    )
    codes = np.where(is_rare, len(values.values) + rest.codes, values.codes)
    return merged_values(items, Categorical(codes, [*values.values, *rest.values]).map(lambda value: value))


def _in_key_order(parts: Sequence[_Part], keys: int) -> FeatureBins:
    items = Items.concat([items for items, _ in parts])
    order = np.argsort(items.group, kind="stable")
    bins = Histograms(offsets_of(np.bincount(items.group, minlength=keys)), *items.values_at(order))
    return FeatureBins(bins, Categorical.concat([values for _, values in parts]).take(order).pruned())
