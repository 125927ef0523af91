"""A log in which retried writes left copies, as one that has each id, model and day once.

A first pass counts the rows of each day. Then a day's rows meet in its own shards, by their id.
Where each day has partitions of its own and fits a task's memory, no row needs to leave that task.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import bundles
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.periods import day_of
from binmetrics_spark.counts.scan_stats import DUPLICATE, rows_by_day
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.errors import counted, log
from binmetrics_spark.join.copies import Copies
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch, batch_rows
from binmetrics_spark.sources.keys import periods_in
from binmetrics_spark.sources.listing import DataFile, fingerprint, stamp_of
from binmetrics_spark.sources.source import Source, WrappingSource, files_of
from binmetrics_spark.store.ledger import Entry

_BYTES_PER_VALUE = 12  # in a shuffle
_MOST_HELD_BYTES = 384 << 20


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
        copies = Copies(plan, frozenset(partitions), shards, size)
        nbytes = Counter({day: rows[day] * len(plan.reading.columns) * _BYTES_PER_VALUE for day in rows})
        tasks = self._engine.tasks_for(nbytes.total())
        read_rows = partial(self._inner.batches, plan=plan, without=without)
        fits_a_task = max(nbytes.values(), default=0) <= _MOST_HELD_BYTES
        if self.reader == "arrow" and fits_a_task and all(len(days[name]) == 1 for name in read):
            shares = self._whole_days(read, nbytes, tasks)
            sent = (
                Dataset.one_task_each([*map(read_rows, shares)]).through(copies.send).shuffle_within_tasks()
            )
        else:
            sent = read_rows(read).through(copies.send).shuffle(tasks, in_turn=True)
        return sent.through(copies.without_copies)

    def reusable(self, stored: dict[str, Entry]) -> tuple[dict[str, Entry], list[str]]:
        """Not those whose days have other files than they had."""
        stamps = {name: {*entry.listing} for name, entry in stored.items()}
        old = {file for name in stored for file in self.partitions[name] if stamp_of(file) in stamps[name]}
        new = self._scan_days([name for name in self.in_range if files_of(self, [name], old)], old)
        before = {
            name: rows_by_day(entry.stats, "label", "ignored", DUPLICATE) for name, entry in stored.items()
        }
        self._days = {
            name: new.get(name, Counter()) + before.get(name, Counter()) for name in {*new, *before}
        }
        shared = self._shared_with

        def is_reusable(name: str) -> bool:
            # New files are counted alone only if no scan needs the old ones, to find first copies in them.
            is_apart = not shared[name] and before[name].keys().isdisjoint(new.get(name, ()))
            return stored[name].shared_with == shared[name] and (name not in new or is_apart)

        kept = {name: stored[name] for name in filter(is_reusable, stored)}
        if reopened := len(stored) - len(kept):
            log.info("recounting %s whose days have other files", counted(reopened, "partition"))
        return kept, []

    def stamped(self, fresh: dict[str, Entry]) -> dict[str, Entry]:
        shared = self._shared_with
        return {name: replace(entry, shared_with=shared[name]) for name, entry in fresh.items()}

    def _whole_days(self, partitions: list[str], nbytes: Counter[str], tasks: int) -> list[list[str]]:
        """Partitions of one day each, in about so many shares. No day is split."""
        of_day = defaultdict(list)
        for name in partitions:
            of_day[min(self._days[name])].append(name)
        shares = bundles(sorted(of_day), nbytes.__getitem__, nbytes.total() / tasks)
        return [[name for day in own for name in of_day[day]] for own in shares]

    def _days_of_all(self) -> dict[str, Counter[str]]:
        self._days |= self._scan_days([name for name in self.in_range if name not in self._days])
        return self._days

    def _scan_days(self, partitions: list[str], without: Container[DataFile] = ()) -> dict[str, Counter[str]]:
        found, days = _RowsByDay(self.plan.of_periods), {name: Counter[str]() for name in partitions}
        if partitions:
            batches = self._inner.batches(partitions, self.plan.of_periods, without)
            aggregate(self._engine, batches, [found], "finding each file's days")
        for (name, day), rows in found.state.items():
            days[name][day] = rows
        return days

    @cached_property
    def _shared_with(self) -> dict[str, str]:
        """For each partition, a checksum of the other partitions that have rows of its days, if any do."""
        days, of_day = self._days_of_all(), Counter[str]()
        own = {name: _checksum(self.partitions[name]) for name in days}
        for name in days:
            of_day.update(dict.fromkeys(days[name], own[name]))
        return {name: str(sum(of_day[day] - own[name] for day in days[name]) or "") for name in days}


def without_duplicates(engine: Engine, source: Source) -> Source:
    return DeduplicatedSource(engine, source) if source.plan.joining.deduplicate else source


def _checksum(files: Iterable[DataFile]) -> int:
    return int.from_bytes(hashlib.blake2b(fingerprint(files).encode(), digest_size=8).digest())


class _RowsByDay(Aggregator[Batch, Counter[tuple[str, str]]]):
    def __init__(self, plan: Plan) -> None:
        self.state, self._plan = Counter(), plan

    def add(self, item: Batch) -> None:
        self.state.update(cross(item.partition, periods_in(item, self._plan).map(day_of)).rows_by_value())

    def merge(self, other: Counter[tuple[str, str]]) -> None:
        self.state.update(other)
