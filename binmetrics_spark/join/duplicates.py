"""A log in which retried writes left copies, as one that has each id, model and day once.

A first pass counts the rows of each day. Then a day's rows meet in its own shards, by their id.
"""

import hashlib
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Hashes, Ints, bundles
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.hashing import hashes_of_units
from binmetrics_spark.counts.periods import day_of
from binmetrics_spark.counts.scan_stats import DUPLICATE
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine, Shards, Shuffle
from binmetrics_spark.errors import InputChangedError, InputError, counted, log
from binmetrics_spark.join.ids import are_equal, by_id, ids_of, in_form, is_numeric, shown
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch, batch_rows
from binmetrics_spark.sources.decoding import decode
from binmetrics_spark.sources.keys import models_in, periods_in
from binmetrics_spark.sources.listing import DataFile, fingerprint, stamp_of
from binmetrics_spark.sources.source import Source, WrappingSource, files_of
from binmetrics_spark.store.ledger import Entry

_BYTES_PER_VALUE = 12  # in a shuffle


class DeduplicatedSource(WrappingSource):
    def __init__(self, engine: Engine, log: Source) -> None:
        super().__init__(log)
        self._engine, self._days = engine, dict[str, Counter[str]]()  # each partition's rows by day

    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        """Other partitions with rows of the same days are read too: they may hold the first copy."""
        if not partitions:
            return Dataset.of([])
        plan, days = plan or self.plan, self._days_of_all()
        wanted, rows = {day for name in partitions for day in days[name]}, Counter[str]()
        read = [name for name in days if name in partitions or not wanted.isdisjoint(days[name])]
        for name in read:
            rows.update({day: number for day, number in days[name].items() if day in wanted})
        size = batch_rows(len(plan.reading.columns), plan.reading) // 2
        ends = [0, *accumulate(math.ceil(rows[day] / size) for day in sorted(rows))]
        shards = dict(zip(sorted(rows), map(range, ends, ends[1:]), strict=True))
        copies = _Copies(plan, frozenset(partitions), shards, size)
        tasks = self._engine.tasks_for(rows.total() * len(plan.reading.columns) * _BYTES_PER_VALUE)
        sent = self._inner.batches(read, plan, without).through(copies.send)
        return sent.shuffle(tasks, in_turn=True).through(copies.without_copies)

    def reusable(self, stored: dict[str, Entry]) -> tuple[dict[str, Entry], list[str]]:
        """Not those whose days have other files than they had."""
        stamps = {name: {*entry.listing} for name, entry in stored.items()}
        old = {file for name in stored for file in self.partitions[name] if stamp_of(file) in stamps[name]}
        new = self._rows_by_day([name for name in self.in_range if files_of(self, [name], old)], old)
        before = {name: _rows_by_day(entry) for name, entry in stored.items()}
        self._days = {
            name: new.get(name, Counter()) + before.get(name, Counter()) for name in {*new, *before}
        }
        shared = self._shared_with()
        kept = {
            name: entry
            for name, entry in stored.items()
            if entry.shared_with == shared[name] and before[name].keys().isdisjoint(new.get(name, ()))
        }
        if reopened := len(stored) - len(kept):
            log.info("recounting %s whose days have other files", counted(reopened, "partition"))
        return kept, []

    def stamped(self, fresh: dict[str, Entry]) -> dict[str, Entry]:
        shared = self._shared_with()
        return {name: replace(entry, shared_with=shared[name]) for name, entry in fresh.items()}

    def _days_of_all(self) -> dict[str, Counter[str]]:
        self._days |= self._rows_by_day([name for name in self.in_range if name not in self._days])
        return self._days

    def _rows_by_day(
        self, partitions: list[str], without: Container[DataFile] = ()
    ) -> dict[str, Counter[str]]:
        found, days = _RowsByDay(self.plan.of_periods), {name: Counter[str]() for name in partitions}
        if partitions:
            batches = self._inner.batches(partitions, self.plan.of_periods, without)
            aggregate(self._engine, batches, [found], "finding each file's days")
        for (name, day), rows in found.state.items():
            days[name][day] = rows
        return days

    def _shared_with(self) -> dict[str, str]:
        """For each partition, a checksum of the other partitions that have rows of its days."""
        days, of_day = self._days_of_all(), Counter[str]()
        own = {name: _checksum(self.partitions[name]) for name in days}
        for name in days:
            of_day.update(dict.fromkeys(days[name], own[name]))
        return {name: f"{sum(of_day[day] - own[name] for day in days[name]):x}" for name in days}


def without_duplicates(engine: Engine, source: Source) -> Source:
    return DeduplicatedSource(engine, source) if source.plan.joining.deduplicate else source


def _checksum(files: Iterable[DataFile]) -> int:
    return int.from_bytes(hashlib.blake2b(fingerprint(files).encode(), digest_size=8).digest())


def _rows_by_day(entry: Entry) -> Counter[str]:
    rows = Counter[str]()
    for key, count in entry.stats.items():
        if key.kind in ("label", "ignored", DUPLICATE):
            rows[day_of(key.period)] += count.rows
    return rows


class _RowsByDay(Aggregator[Batch, Counter[tuple[str, str]]]):
    def __init__(self, plan: Plan) -> None:
        self.state, self._plan = Counter(), plan

    def add(self, item: Batch) -> None:
        self.state.update(cross(item.partition, periods_in(item, self._plan).map(day_of)).rows_by_value())

    def merge(self, other: Counter[tuple[str, str]]) -> None:
        self.state.update(other)


@dataclass(frozen=True)
class _Copies:
    plan: Plan
    partitions: frozenset[str]  # whose rows are wanted
    shards: Mapping[str, range]  # of each of their days
    shard_rows: int

    def send(self, batches: Iterator[Batch]) -> Iterator[Shuffle]:
        for batch in batches:
            if batch.dropped or batch.blank:
                yield Shuffle(0, batch.emptied())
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
                    raise InputChangedError("the predictions changed while their copies were sought")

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
                parts = dict(batch.split(batch.partition.map(self.partitions.__contains__).pruned()))
                yield parts[True] if True in parts else batch.emptied()

    def _first_copies(self, batches: list[Batch]) -> list[Batch]:
        """Of one day."""
        copies, firsts = self._copies_among(batches)
        if not len(copies):
            return batches
        is_copy, has_copy = np.zeros((2, sum(map(len, batches))), bool)
        is_copy[copies] = has_copy[copies] = has_copy[firsts] = True
        ends, place = np.cumsum([*map(len, batches)])[:-1], np.cumsum(has_copy) - 1
        self._require_agreement(
            [*map(Batch.filter, batches, np.split(has_copy, ends))], place[copies], place[firsts]
        )
        kept = []
        for batch, are_copies in zip(batches, np.split(is_copy, ends), strict=True):
            origins = cross(batch.partition, periods_in(batch, self.plan)).take(np.flatnonzero(are_copies))
            kept.append(
                replace(batch.filter(~are_copies), dropped=batch.dropped + Counter(origins.rows_by_value()))
            )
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
            is_same = are_equal(ids.take(later), ids.take(first)) & (
                models.codes[later] == models.codes[first]
            )
            found.append((later[is_same], first[is_same]))
            rows = later[~is_same]
        return np.concatenate([later for later, _ in found]), np.concatenate([first for _, first in found])

    def _require_agreement(self, batches: Sequence[Batch], copies: Ints, firsts: Ints) -> None:
        plan = self.plan.changed(weight=None, segment=()).without("amount", "group", "unit", "feature")
        for parts in zip(*(_facts(batch, plan) for batch in batches if len(batch)), strict=True):
            values = (
                Categorical.concat(parts).codes
                if isinstance(parts[0], Categorical)
                else np.concatenate(parts)
            )
            if len(differing := np.flatnonzero(values[copies] != values[firsts])):
                one, other = (_row(batches, rows[differing[0]]) for rows in (firsts, copies))
                raise InputError(
                    f"the id {shown(self._ids(one)[0].as_py())} has rows of one day that disagree in score "
                    f"or label, and so are no copies: {_described(one)}, and {_described(other)}. "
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


def _facts(batch: Batch, plan: Plan) -> Iterator[Any]:
    """What copies must agree in, as the rows are counted."""
    rows = decode(batch, plan)
    yield from (
        (rows.label, *[rows.weights.is_blocked] * bool(plan.blocking)) if rows.weights else [rows.label]
    )
    for model in rows.models.values():
        yield from (
            fact
            for fact in (model.status, model.scores, model.prediction, model.predicted_positive)
            if fact is not None
        )


def _row(batches: Sequence[Batch], row: int) -> Batch:
    for batch in batches:
        if row < len(batch):
            break
        row -= len(batch)
    return batch.take(np.array([row])).pruned()


def _described(row: Batch) -> str:
    file = row.file.values[row.file.codes[0]]
    return f"({row.example(0)})" + f" in {file}" * bool(file)
