"""A batch as the search sees it: each model's labelled rows, with their features' bins and their half."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Floats, Hashes, Selection, cache_sized, mixed
from binmetrics_spark.counts.losses import probabilities
from binmetrics_spark.counts.rows import Rows, Status, Weights, rows_where
from binmetrics_spark.diagnosis.features import Bins, Feature
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode

SEARCH, CONFIRM = 0, 1
_ODD = np.uint64(0xD1342543DE82EF95)


class Condition(NamedTuple):
    feature: str
    first: int  # bin
    end: int


# No condition at all stands for every row.
Slice = tuple[Condition, ...]


@dataclass(frozen=True)
class Observations:
    model: str
    batch: Rows
    chosen: Selection
    bins: dict[str, Bins]
    plan: Plan

    @cached_property
    def probabilities(self) -> Floats:
        scores = self.batch.models[self.plan.heads.column_of(self.model)].scores
        assert scores is not None
        return probabilities(scores[self.chosen], self.plan.heads)

    @cached_property
    def is_positive(self) -> Bools:
        status = self.batch.models[self.plan.heads.column_of(self.model)].status
        return np.asarray(status[self.chosen] == Status.POSITIVE.value)

    @cached_property
    def weights(self) -> Weights | None:
        return self.batch.weights and self.batch.weights.take(self.chosen)

    @cached_property
    def halves(self) -> NDArray[np.uint8]:
        """By a hash of the unit, or else of the score and the features.

        With the label in it, equal rows would split by class.
        """
        halves = np.empty(len(self.probabilities), np.uint8)
        for part in cache_sized(len(halves)):
            hashes = (self.probabilities[part] + 0.0).view(np.uint64)
            for name in sorted(self.bins):
                hashes *= _ODD
                hashes += self.bins[name][part]
            halves[part] = mixed(hashes) >> np.uint64(63)
        if self.units is None:
            return halves
        return np.where(self.units == 0, halves, (self.units >> np.uint64(63)).astype(np.uint8))

    @cached_property
    def units(self) -> Hashes | None:
        return None if self.batch.units is None else self.batch.units[self.chosen]

    def memberships(self, slices: Sequence[Slice]) -> NDArray[np.uint64]:
        """A row's bit i says whether it is in slice i."""
        everyone = np.uint64(2 ** len(slices) - 1)
        bits = np.full(len(self.probabilities), everyone)
        for name in {condition.feature for conditions in slices for condition in conditions}:
            of_bin = np.full(int(self.bins[name].max()) + 1, everyone)
            for index, conditions in enumerate(slices):
                for _, first, end in (condition for condition in conditions if condition.feature == name):
                    of_bin[:first] &= ~np.uint64(1 << index)
                    of_bin[end:] &= ~np.uint64(1 << index)
            bits &= of_bin.take(self.bins[name])
        return bits


def observations_of(
    batch: Batch,
    features: Mapping[str, Feature],
    models: Collection[str],
    periods: Collection[str],
    plan: Plan,
) -> Iterator[Observations]:
    rows = decode(batch, plan.without("feature"))
    bins = {name: feature.bins_of(batch) for name, feature in features.items()}
    in_range = rows.period.expand(periods.__contains__, np.bool_) if plan.timing.period else True
    for model in sorted(models):
        wanted = (rows.models[plan.heads.column_of(model)].status <= Status.POSITIVE.value) & in_range
        if rows.model:
            wanted &= rows.model.expand(model.__eq__, np.bool_)
        if wanted.any():
            chosen = rows_where(wanted)
            yield Observations(
                model, rows, chosen, {name: codes[chosen] for name, codes in bins.items()}, plan
            )


def text_of(slices: Sequence[Slice], features: Mapping[str, Feature]) -> str:
    """The condition for being in any of them."""
    texts = [
        " AND ".join(features[name].condition(first, end) for name, first, end in conditions)
        for conditions in slices
    ]
    return " OR ".join(f"({text})" if len(texts) > 1 and " AND " in text else text for text in texts)


def contains(outer: Slice, inner: Slice) -> bool:
    return all(
        any(
            name == condition.feature and first <= condition.first and condition.end <= end
            for condition in inner
        )
        for name, first, end in outer
    )


def widened(conditions: Slice, features: Mapping[str, Feature]) -> Slice:
    return tuple(Condition(name, *features[name].widened(first, end)) for name, first, end in conditions)
