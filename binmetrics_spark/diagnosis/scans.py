"""The scans of a diagnosis. Tasks add up their rows, and a shuffle merges the sums."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.compiled import load_loops, loaded_loops
from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.kernel import count_rows
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.diagnosis.confirmation import Spot, count_parts
from binmetrics_spark.diagnosis.features import Feature
from binmetrics_spark.diagnosis.observations import Observations, observations_of
from binmetrics_spark.diagnosis.profile import Profile, Profiles
from binmetrics_spark.diagnosis.search import Candidate, Table, count_tables, search_table
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine, Shuffle
from binmetrics_spark.engine.merge_tree import MergeTree
from binmetrics_spark.errors import InputError, counted
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.keys import periods_in
from binmetrics_spark.sources.source import Source

K = TypeVar("K", bound=Hashable)

MOST_TABLE_BYTES = 256 << 20  # every task holds them all
_SPOTS_AT_ONCE = 5  # whose combinations are the cells of one pass of the kernel


def side_name(number: int, is_inside: bool) -> str:
    """As the segment of a spot's counts, or of those of the other rows."""
    return f"{'in' if is_inside else 'outside'} {number}"


@dataclass(frozen=True)
class Scans:
    engine: Engine
    source: Source
    periods: frozenset[str]  # those in range
    compiles: bool

    def features(self) -> dict[str, Feature]:
        plan = self.source.plan.without("score", "weight", "label", "unit")
        profiler = _FeatureProfiler(plan, self.periods)
        doing = f"listing the values of {counted(profiler.shards, 'feature')}"
        aggregate(self.engine, self._batches(plan), [profiler], doing)
        self.source.review_blank(profiler.state.blank)
        return profiler.state.features

    def candidates(self, tables: list[Table], features: Mapping[str, Feature]) -> list[Candidate]:
        plan = self.source.plan
        if (size := 8 * sum(math.prod(table.shape(features)) for table in tables)) > MOST_TABLE_BYTES:
            raise InputError(
                f"the pairs of these features would take {size >> 20:,} MB in each task, and the limit is "
                f"{MOST_TABLE_BYTES >> 20}. Give fewer in `feature`, or fewer models"
            )
        found = self._summed(
            range(len(tables)),
            self._observations(features, {table.reference.model for table in tables}),
            lambda rows, sums: count_tables(rows, tables, features, sums),
            lambda number, sums: list(search_table(tables[number], sums, features, plan.searching)),
            "searching one half of the rows",
        )
        return list(chain(*found.values()))

    def parts(
        self, candidates: Mapping[str, Sequence[Candidate]], features: Mapping[str, Feature]
    ) -> dict[str, list[Floats]]:
        keys = [
            (model, index) for model, of_model in candidates.items() for index in range(len(of_model) + 1)
        ]
        found = self._summed(
            keys,
            self._observations(features, candidates),
            lambda rows, sums: count_parts(rows, candidates[rows.model], features, sums),
            lambda _, sums: sums,
            f"testing {counted(len(keys) - len(candidates), 'candidate')} on the other half",
        )
        return {model: [found[key] for key in keys if key[0] == model] for model in candidates}

    def counts(self, spots: Mapping[str, Sequence[Spot]], features: Mapping[str, Feature]) -> Counts[Group]:
        """The usual counts, inside each spot and outside it."""
        used = {
            condition.feature
            for spot in chain(*spots.values())
            for condition in chain(spot.conditions, *spot.without)
        }
        observations = self._observations({name: features[name] for name in used}, spots)
        tree = MergeTree[Group](observations.tasks, 1, self.source.plan.measuring.bins)
        sides = observations.through(
            lambda batches: chain.from_iterable(_count_sides(spots, observations) for observations in batches)
        )
        merged = tree.gather(sides.through(tree.send_all))
        return Counts.concat(self.engine.collect(merged, "computing the metrics of the weak spots"))

    def _batches(self, plan: Plan) -> Dataset[Batch]:
        batches = self.source.batches(self.source.in_range, plan)
        return batches.through(_with_loops) if self.compiles else batches

    def _observations(
        self, features: Mapping[str, Feature], models: Collection[str]
    ) -> Dataset[Observations]:
        plan = self.source.plan.changed(feature=tuple(features))
        observe = partial(observations_of, features=features, models=set(models), periods=self.periods)
        return self._batches(plan).through(
            lambda batches: (rows for batch in filter(len, batches) for rows in observe(batch, plan=plan))
        )

    def _summed(
        self,
        keys: Sequence[K],
        observations: Dataset[Observations],
        count: Callable[[Observations, dict[K, Floats]], None],
        finish: Callable[[K, Floats], Any],
        doing: str,
    ) -> dict[K, Any]:
        sums = _Sums(keys, count, finish)
        aggregate(self.engine, observations, [sums], doing)
        return sums.state


class _Found(NamedTuple):
    features: dict[str, Feature]
    blank: set[tuple[str, str]]


class _FeatureProfiler(Aggregator[Batch, _Found]):
    def __init__(self, plan: Plan, periods: frozenset[str]) -> None:
        self.state, self._plan, self._periods = _Found({}, set()), plan, periods
        self.shards, self._profiles = len(plan.features), Profiles(plan)

    def add(self, item: Batch) -> None:
        self.state.blank.update(item.blank)
        if len(item) and (self._plan.timing.since or self._plan.timing.until):
            item = item.take(
                np.flatnonzero(periods_in(item, self._plan).expand(self._periods.__contains__, np.bool_))
            )
        self._profiles.add(item)

    def close(self) -> Iterator[Shuffle]:
        return self._profiles.send()

    def reduce(self, shard: int, sent: Iterator[Profile]) -> _Found:
        name, whole = self._profiles.names[shard], self._profiles.whole(shard, sent)
        return _Found({name: Feature.of(name, whole, self._plan)}, set())

    def merge(self, other: _Found) -> None:
        self.state.features.update(other.features)
        self.state.blank.update(other.blank)


class _Sums(Aggregator[Observations, dict[K, Any]]):
    """An array for each key. Only what `finish` makes of it reaches the driver."""

    def __init__(
        self,
        keys: Sequence[K],
        count: Callable[[Observations, dict[K, Floats]], None],
        finish: Callable[[K, Floats], Any],
    ) -> None:
        self.state, self.shards = {}, len(keys)
        self._keys, self._count, self._finish, self._sums = keys, count, finish, dict[K, Floats]()

    def add(self, item: Observations) -> None:
        self._count(item, self._sums)

    def close(self) -> Iterator[Shuffle]:
        return (Shuffle(at, self._sums.pop(key)) for at, key in enumerate(self._keys) if key in self._sums)

    def reduce(self, shard: int, sent: Iterator[Floats]) -> dict[K, Any]:
        return {self._keys[shard]: self._finish(self._keys[shard], reduce(add, sent))}

    def merge(self, other: dict[K, Any]) -> None:
        self.state |= other


def _with_loops(batches: Iterator[Batch]) -> Iterator[Batch]:
    load_loops()
    return batches


def _count_sides(spots: Mapping[str, Sequence[Spot]], rows: Observations) -> Iterator[Counts[Group]]:
    own, plan, size = spots[rows.model], rows.plan, len(rows.batch)
    column = plan.heads.column_of(rows.model)
    status, bits = np.full(size, Status.IGNORED, np.int8), np.zeros(size, np.int64)
    inside = rows.memberships([spot.conditions for spot in own])
    for number, spot in enumerate(own):
        if spot.without:
            inside[rows.memberships(spot.without) > 0] ^= np.uint64(1 << number)
    status[rows.chosen], bits[rows.chosen] = rows.is_positive, inside
    patterns = [str(pattern) for pattern in range(1 << min(len(own), _SPOTS_AT_ONCE))]
    slicings = [
        Categorical((bits >> first) & (len(patterns) - 1), patterns)
        for first in range(0, len(own), _SPOTS_AT_ONCE)
    ]
    everywhere, models = (
        Categorical.constant(ALL, size),
        {column: replace(rows.batch.models[column], status=status)},
    )
    batch = replace(rows.batch, partition=everywhere, period=everywhere, slicings=slicings, models=models)

    def sides_of(cell: Cell) -> Iterator[Group]:
        for bit, number in enumerate(range(len(own))[cell.slicing * _SPOTS_AT_ONCE :][:_SPOTS_AT_ONCE]):
            yield Group(cell.model, side_name(number, bool(int(cell.segment) >> bit & 1)), ALL, ALL)

    for cells in count_rows(batch, plan, loaded_loops()):
        yield from cells.regroup(sides_of, plan.measuring.bins)
