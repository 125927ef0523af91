"""The scans of a diagnosis. Tasks add up their rows, and a shuffle merges the sums."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any, TypeVar

import numpy as np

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
from binmetrics_spark.diagnosis.search import Candidate, Table, count_tables, search_table
from binmetrics_spark.diagnosis.survey import Survey
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine, Shuffle, Slot
from binmetrics_spark.engine.merge_tree import MergeTree
from binmetrics_spark.errors import InputError, counted
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import periods_in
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
        settings, periods = replace(self.source.settings, score=(), weight=None), self.periods
        settings = settings if settings.joins_labels else replace(settings, label=None)
        names = sorted(settings.feature_columns)

        def survey(batches: Iterator[Batch]) -> Iterator[Collect | Shuffle]:
            surveys, blank = [Survey() for _ in names], set[tuple[str, str]]()
            for batch in batches:
                blank |= batch.blank
                if len(batch) and (settings.since or settings.until):
                    in_range = periods_in(batch, settings).expand(periods.__contains__, np.bool_)
                    batch = batch.take(np.flatnonzero(in_range))
                for at, name in enumerate(names if len(batch) else ()):
                    surveys[at] = surveys[at].merged(Survey.of(batch, name, settings), name, settings)
            yield Collect("blank", blank)
            yield from map(Shuffle, range(len(names)), surveys)

        def finish(slot: Slot) -> Collect:
            name = names[slot[0]]
            whole = reduce(lambda total, part: total.merged(part, name, settings), slot[1])
            return Collect("features", Feature.of(name, whole, settings))

        scan = self._batches(settings).through(survey)
        merged = scan.shuffle(min(scan.tasks, len(names)), in_turn=True).map(finish)
        collected = self.engine.run(
            merged, f"listing the values of {counted(len(names), 'feature')}"
        ).collected
        self.source.review_blank(set(chain(*collected["blank"])))
        return {feature.name: feature for feature in collected["features"]}

    def candidates(self, tables: list[Table], features: Mapping[str, Feature]) -> list[Candidate]:
        settings = self.source.settings
        if (size := 8 * sum(math.prod(table.shape(features)) for table in tables)) > MOST_TABLE_BYTES:
            raise InputError(
                f"the pairs of these features would take {size >> 20:,} MB in each task, and the limit is "
                f"{MOST_TABLE_BYTES >> 20}. Give fewer in `feature`, or fewer models"
            )
        found = self._summed(
            range(len(tables)),
            self._observations(features, {table.reference.model for table in tables}),
            lambda rows, sums: count_tables(rows, tables, features, sums),
            lambda number, sums: list(search_table(tables[number], sums, features, settings)),
            "searching one half of the rows",
        )
        return list(chain(*found.values()))

    def parts(
        self, candidates: Mapping[str, Sequence[Candidate]], features: Mapping[str, Feature]
    ) -> dict[str, list[Floats]]:
        keys = [(model, index) for model, its in candidates.items() for index in range(len(its) + 1)]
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
            its.feature for spot in chain(*spots.values()) for its in chain(spot.conditions, *spot.without)
        }
        observations = self._observations({name: features[name] for name in used}, spots)
        tree = MergeTree[Group](observations.tasks, 1, self.source.settings.bins)
        sides = observations.through(
            lambda batches: chain.from_iterable(_count_sides(spots, its) for its in batches)
        )
        merged = tree.gather(sides.through(tree.send_all))
        return Counts.concat(self.engine.collect(merged, "computing the metrics of the weak spots"))

    def _batches(self, settings: Settings) -> Dataset[Batch]:
        batches = self.source.batches(self.source.in_range, settings)
        return batches.through(_with_loops) if self.compiles else batches

    def _observations(
        self, features: Mapping[str, Feature], models: Collection[str]
    ) -> Dataset[Observations]:
        settings = replace(self.source.settings, feature=tuple(features))
        observe = partial(observations_of, features=features, models=set(models), periods=self.periods)
        return self._batches(settings).through(
            lambda batches: (
                rows for batch in filter(len, batches) for rows in observe(batch, settings=settings)
            )
        )

    def _summed(
        self,
        keys: Sequence[K],
        observations: Dataset[Observations],
        count: Callable[[Observations, dict[K, Floats]], None],
        finish: Callable[[K, Floats], Any],
        doing: str,
    ) -> dict[K, Any]:
        def send(batches: Iterator[Observations]) -> Iterator[Shuffle]:
            sums: dict[K, Floats] = {}
            for rows in batches:
                count(rows, sums)
            return (Shuffle(slot, sums.pop(key)) for slot, key in enumerate(keys) if key in sums)

        def merge(slot: Slot) -> tuple[K, Any]:
            return keys[slot[0]], finish(keys[slot[0]], reduce(add, slot[1]))

        tasks = min(max(observations.tasks, self.engine.cores), len(keys))
        return dict(
            self.engine.collect(observations.through(send).shuffle(tasks, in_turn=True).map(merge), doing)
        )


def _with_loops(batches: Iterator[Batch]) -> Iterator[Batch]:
    load_loops()
    return batches


def _count_sides(spots: Mapping[str, Sequence[Spot]], rows: Observations) -> Iterator[Counts[Group]]:
    own, settings, size = spots[rows.model], rows.settings, len(rows.batch)
    column = settings.column_of(rows.model)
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

    for cells in count_rows(batch, settings, loaded_loops()):
        yield from cells.regroup(sides_of, settings.bins)
