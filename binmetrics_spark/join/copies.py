"""Sends the rows of each day to its shards by id, and there keeps the first of each id and model."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Hashes, Ints, bundles
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.hashing import hashes_of_units
from binmetrics_spark.counts.periods import day_of
from binmetrics_spark.engine.dataset import Shards, Shuffle
from binmetrics_spark.errors import InputChangedError, InputError
from binmetrics_spark.join.ids import are_equal, by_id, ids_of, in_form, is_numeric, shown
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode
from binmetrics_spark.sources.keys import models_in, periods_in


@dataclass(frozen=True)
class Copies:
    plan: Plan
    partitions: frozenset[str]  # whose rows are wanted
    shards: Mapping[str, range]  # of each of their days
    shard_rows: int

    def send(self, batches: Iterator[Batch]) -> Iterator[Shuffle]:
        for batch in batches:
            if batch.dropped or batch.blank:
                yield Shuffle(0, batch.take(np.empty(0, np.int64)).pruned())
            batch = replace(batch, dropped=Counter(), blank=frozenset())
            days = periods_in(batch, self.plan).map(day_of).pruned()
            for day, own in batch.split(days):
                if shards := self.shards.get(day):
                    keys = hashes_of_units(self._ids(own))
                    if not keys.all():  # rows without an id are spread out
                        keys = np.where(keys == 0, np.arange(len(keys), dtype=np.uint64), keys)
                    sent = by_id(pa.array(keys), len(shards), own.take, keys)
                    yield from (Shuffle(shards[at], part.pruned()) for at, part in sent)
                elif not self.partitions.isdisjoint(own.partition.pruned().values):
                    raise InputChangedError("the predictions changed while the job looked for duplicates")

    def without_copies(self, shards: Shards) -> Iterator[Batch]:
        for _, bodies in shards:
            kept: list[Batch] = []
            # Bit by bit, so that one id on very many rows cannot fill the memory.
            for bundle in bundles(bodies, len, 2 * self.shard_rows):
                by_types = defaultdict(list)
                for batch in (*kept, *bundle):
                    by_types[batch.types].append(batch)
                kept = self._first_copies([*map(Batch.concat, by_types.values())])
            for batch in kept:
                is_wanted = batch.partition.expand(self.partitions.__contains__, np.bool_)
                yield batch if is_wanted.all() else batch.filter(is_wanted)

    def _first_copies(self, batches: list[Batch]) -> list[Batch]:
        """Of one day."""
        copies, firsts = self._copies_among(batches)
        if not len(copies):
            return batches
        is_copy, is_involved = np.zeros((2, sum(map(len, batches))), bool)
        is_copy[copies] = is_involved[copies] = is_involved[firsts] = True
        ends, place = np.cumsum([*map(len, batches)])[:-1], np.cumsum(is_involved) - 1
        involved = [*map(Batch.filter, batches, np.split(is_involved, ends))]
        self._require_agreement(involved, place[copies], place[firsts])
        kept = []
        for batch, are_copies in zip(batches, np.split(is_copy, ends), strict=True):
            origins = cross(batch.partition, periods_in(batch, self.plan)).take(np.flatnonzero(are_copies))
            dropped = batch.dropped + Counter(origins.rows_by_value())
            kept.append(replace(batch.filter(~are_copies), dropped=dropped))
        return kept

    def _copies_among(self, batches: Sequence[Batch]) -> tuple[Ints, Ints]:
        """Their rows that repeat another, and the first copy of each: that in the first file by name."""
        of_batches = [*map(self._ids, batches)]
        ids = pa.concat_arrays([in_form(ids, all(map(is_numeric, of_batches))) for ids in of_batches])
        models = Categorical.concat([models_in(batch, self.plan) for batch in batches])
        places = Categorical.concat([cross(batch.partition, batch.file) for batch in batches], narrow=True)
        rank = {place: at for at, place in enumerate(sorted(places.values))}
        rows = np.argsort(places.expand(rank.__getitem__, np.min_scalar_type(len(rank)).type), kind="stable")
        keys, found = _keys(ids, models), [(rows[:0], rows[:0])]
        rows = rows if keys.all() else rows[keys[rows] != 0]
        while len(rows):  # again only where different ids share a hash
            later, first = (rows[at] for at in _repeats(keys[rows]))
            is_same = models.codes[later] == models.codes[first]
            is_same &= are_equal(ids.take(later), ids.take(first))
            found.append((later[is_same], first[is_same]))
            rows = later[~is_same]
        return np.concatenate([later for later, _ in found]), np.concatenate([first for _, first in found])

    def _require_agreement(self, batches: Sequence[Batch], copies: Ints, firsts: Ints) -> None:
        plan = self.plan.changed(weight=None, segment=()).without("amount", "group", "unit", "feature")
        for parts in zip(*(_facts(batch, plan) for batch in batches if len(batch)), strict=True):
            is_coded = isinstance(parts[0], Categorical)
            values = Categorical.concat(parts).codes if is_coded else np.concatenate(parts)
            if len(differing := np.flatnonzero(values[copies] != values[firsts])):
                one, other = (_row(batches, rows[differing[0]]) for rows in (firsts, copies))
                raise InputError(
                    f"the id {shown(self._ids(one)[0].as_py())} has rows of one day that disagree in score "
                    f"or label, so they are not copies: {_described(one)}, and {_described(other)}. "
                    "Add the columns that tell such rows apart to --id, or leave one out with --where"
                )

    def _ids(self, batch: Batch) -> pa.Array:
        return ids_of(batch, self.plan.joining.id_columns, self.plan.limits)


def _keys(ids: pa.Array, models: Categorical[str]) -> Hashes:
    """Equal for copies, whatever the ids' type in each file. 0 for a row without an id."""
    keys = hashes_of_units(ids)
    if models.values == [""]:
        return keys
    return np.asarray(keys * models.expand(lambda name: 2 * zlib.crc32(name.encode()) + 1, np.uint64))


def _repeats(keys: Hashes) -> tuple[Ints, Ints]:
    """The places of the keys whose upper bits occur before, and where those do first."""
    # With its place in each key's lowest bits, a plain sort will do, which is much quicker than `argsort`.
    lowest = np.uint64((1 << len(keys).bit_length()) - 1)
    ordered = keys & ~lowest | np.arange(len(keys), dtype=np.uint64)
    ordered.sort()
    later = np.flatnonzero(ordered[1:] ^ ordered[:-1] <= lowest) + 1
    first = np.maximum.accumulate(np.where(np.diff(later, prepend=-1) > 1, later - 1, 0))
    return (ordered[later] & lowest).view(np.int64), (ordered[first] & lowest).view(np.int64)


def _facts(batch: Batch, plan: Plan) -> list[Any]:
    """What copies must agree in, as the rows are counted."""
    rows = decode(batch, plan)
    facts: list[Any] = [rows.label, rows.weights and rows.weights.is_blocked]
    for model in rows.models.values():
        facts += [model.status, model.scores, model.prediction, model.predicted_positive]
    return [fact for fact in facts if fact is not None]


def _row(batches: Sequence[Batch], row: int) -> Batch:
    for batch in batches:
        if row < len(batch):
            break
        row -= len(batch)
    return batch.take(np.array([row])).pruned()


def _described(row: Batch) -> str:
    file = row.file.values[row.file.codes[0]]
    return f"({row.example(0)})" + f" in {file}" * bool(file)
