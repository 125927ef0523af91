"""`group_auc`: all rows of one member, such as a user, go to one task, which finds very many AUCs at once.

A row is sent and sorted once, however many groups of the tables it is in.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import (
    Bools,
    Codes,
    Floats,
    Hashes,
    Ints,
    Selection,
    enumerate_values,
    offsets_of,
    order_by_code,
    run_starts,
    spans,
    sum_by,
)
from binmetrics_spark.counts.binning import order_by_score
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.compiled import load_loops_for
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.hashing import NO_UNIT, buckets_of
from binmetrics_spark.counts.membership import Place, places_by_group, places_of
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.rows import Rows, Status, rows_where
from binmetrics_spark.counts.state import Buckets, Counts
from binmetrics_spark.counts.weeks import Period, only_periods
from binmetrics_spark.engine.dataset import Dataset, Shard, Shuffle
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.join.ids import by_id

_ROW_BYTES = 20
# Of `range_rows`. Smaller shards stay near the CPU while they are sorted.
_SHARD_SHARE = 0.25


class Members(NamedTuple):
    """Labelled rows of one column of scores."""

    member: Hashes
    scores: Floats
    is_positive: Bools
    weight: Floats | None
    units: Hashes | None  # if they are the members, the same array

    @staticmethod
    def concat(parts: Sequence["Members"]) -> "Members":
        return parts[0]._each(lambda at: np.concatenate([part[at] for part in parts]))

    def take(self, rows: Selection) -> "Members":
        return self._each(lambda at: np.asarray(self[at])[rows])

    def _each(self, make: Callable[[int], NDArray[Any]]) -> "Members":
        places = {id(column): at for at, column in enumerate(self) if column is not None}
        made = {key: make(at) for key, at in places.items()}
        return Members._make(made.get(id(column)) for column in self)


class _Sent(NamedTuple):
    column: str
    rows: Members
    places: list[Categorical[Place]]  # for each slicing


def member_sums(rescan: Rescan, periods: Collection[Period]) -> Dataset[Counts[Group]]:
    plan, calendar = rescan.source.plan, only_periods(rescan.calendar, periods)
    rows = rescan.rows_of(periods) * len(plan.heads.scored_models)
    tasks = rescan.engine.tasks_for(rows * _ROW_BYTES)
    shards = max(math.ceil(rows / plan.measuring.range_rows / _SHARD_SHARE), 4 * tasks)

    def scatter(batches: Iterator[Rows]) -> Iterator[Shuffle]:
        for batch in batches:
            for column in plan.heads.scored_models:
                yield from _scatter(batch, column, shards)

    def add_up(received: Iterator[Shard]) -> Iterator[Counts[Group]]:
        load_loops_for(rows * _ROW_BYTES)
        for _, bodies in received:
            by_column = defaultdict(list)
            for sent in bodies:
                by_column[sent.column].append(sent)
            for parts in by_column.values():
                yield from _sums(parts, calendar)

    return rescan.rows(periods).through(scatter).shuffle(tasks, in_turn=True).through(add_up)


def _scatter(rows: Rows, column: str, shards: int) -> Iterator[Shuffle]:
    model = rows.models[column]
    assert rows.group is not None
    assert model.scores is not None
    kept = rows_where((model.status <= Status.POSITIVE.value) & (rows.group != 0))
    weight, is_positive = rows.weights.values if rows.weights else None, model.status == Status.POSITIVE.value
    whole = Members(rows.group, model.scores, is_positive, weight, rows.units).take(kept)
    places = [of_slicing.take(kept) for of_slicing in places_of(rows, column)]

    def part(chosen: Ints) -> _Sent:
        own = (of_slicing.take(chosen) for of_slicing in places)
        return _Sent(
            column, whole.take(chosen), [p.pruned() if len(p.values) > len(chosen) else p for p in own]
        )

    return by_id(pa.array(whole.member), shards, part, whole.member)


def _sums(parts: Sequence[_Sent], calendar: Calendar) -> Iterator[Counts[Group]]:
    rows = Members.concat([part.rows for part in parts])
    coded = pa.array(rows.member).dictionary_encode()
    order, _ = order_by_score(coded.indices.to_numpy(), rows.scores, len(coded.dictionary))
    rows = rows.take(order)
    for slicing, of_parts in enumerate(zip(*(part.places for part in parts), strict=True)):
        places = Categorical.concat(of_parts, narrow=True).take(order)
        for layer in _layers(places_by_group(slicing, places.values, calendar)):
            group_of_place = np.full(len(places.values), len(layer), np.min_scalar_type(len(layer)))
            for at, own in enumerate(layer.values()):
                group_of_place[own] = at
            if not group_of_place.any():
                yield sum_group_aucs([*layer], np.zeros(len(order), np.uint8), rows)
                continue
            group = group_of_place.take(places.codes)
            by_group, offsets = order_by_code(group, len(layer) + 1)
            chosen = by_group[: offsets[-2]]
            counts = sum_group_aucs([*layer], group[chosen], rows.take(chosen))
            yield counts.take(np.flatnonzero(np.diff(offsets[:-1])))


def _layers(places: dict[Group, list[int]]) -> list[dict[Group, list[int]]]:
    """The groups of one layer share no row."""
    layers: list[tuple[dict[Group, list[int]], set[int]]] = []
    for group, own in places.items():
        layer = next((layer for layer in layers if layer[1].isdisjoint(own)), None)
        if not layer:
            layers.append(layer := ({}, set()))
        layer[0][group] = own
        layer[1].update(own)
    return [groups for groups, _ in layers]


def sum_group_aucs(groups: list[Group], group: Codes, rows: Members) -> Counts[Group]:
    """The sums behind `group_auc`, of all rows of some members, ordered by group, member and score."""
    firsts = run_starts(group, rows.member)
    ends = np.append(firsts, len(group))
    sizes, positives = np.diff(ends), np.diff(offsets_of(rows.is_positive.view(np.int8))[ends])
    used = np.flatnonzero((positives > 0) & (positives < sizes))
    of_used = rows._replace(units=None).take(spans(firsts[used], sizes[used]))
    auc, size = _aucs(of_used, sizes[used])

    def sums_by(codes: Codes, keys: int) -> dict[str, Floats]:
        own = codes[used]
        terms = {"sum": auc * size, "weight": size, "used": None}
        sums = {f"group_auc_{name}": sum_by(own, values, keys) for name, values in terms.items()}
        moments = np.stack([sum_by(own, size**2 * auc**power, keys) for power in range(3)], axis=1)
        skipped = sum_by(codes, None, keys) - sums["group_auc_used"]
        return sums | {"group_auc_skipped": skipped, "group_auc_moments": moments}

    owner = group[firsts].astype(np.int64)
    counts = Counts.of(groups, sums_by(owner, len(groups)))
    if rows.units is None:
        return counts
    # A member that has several units goes with one of them.
    is_own = rows.units is rows.member
    units = rows.member[firsts] if is_own else np.maximum.reduceat(rows.units, firsts)
    part, present = enumerate_values(owner * (NO_UNIT + 1) + buckets_of(units), len(owner))
    filled = np.flatnonzero(np.bincount(part))
    owners, numbers = np.divmod(present[filled], NO_UNIT + 1)
    parts = Counts.of(present.tolist(), sums_by(part, len(present))).take(filled).renamed(numbers.tolist())
    return replace(counts, buckets=Buckets.of(parts, owners, len(groups)))


def _aucs(rows: Members, sizes: Ints) -> tuple[Floats, Floats]:
    """The AUC and the weight of members that have both classes, and so many rows each."""
    member = np.repeat(np.arange(len(sizes)), sizes)
    weight = np.ones(len(member)) if rows.weight is None else rows.weight
    negatives = weight * ~rows.is_positive
    all_negatives = sum_by(member, negatives, len(sizes))
    # One running sum serves all members. It adds shares, not weights, so a heavy member drowns no light one.
    below = np.append(0, np.cumsum(negatives / all_negatives.take(member)))
    own = np.flatnonzero(rows.is_positive)
    first, after = own, own + 1
    if len(ties := run_starts(member, rows.scores)) < len(member):
        tie = np.searchsorted(ties, own, side="right")
        first, after = ties[tie - 1], np.append(ties, len(member))[tie]
    placement = (below[first] + below[after]) / 2 - below[offsets_of(sizes)[member[own]]]
    all_positives = sum_by(member[own], weight[own], len(sizes))
    auc = sum_by(member[own], weight[own] * placement, len(sizes)) / all_positives
    return auc, all_positives + all_negatives
