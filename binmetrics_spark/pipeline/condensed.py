"""The groups of all periods as the monitor needs them. Those of unchanged stretches are not merged again."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces
from binmetrics_spark.counts.stretches import Period, periods_in, stretches_of
from binmetrics_spark.drift.condensing import condense
from binmetrics_spark.drift.watch import Watch
from binmetrics_spark.engine.dataset import Collect, Dataset, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.pipeline.fingerprints import Fingerprints, digest
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.store.count_files import load_chunk
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest
from binmetrics_spark.store.paths import StoragePath
from binmetrics_spark.store.stretch_index import StretchIndex, store_chunk

Send = Callable[[Counts[Group]], Iterable[Any]]


class _Load(NamedTuple):
    chunks: dict[str, int]
    key: str | None = None  # under which they are to be stored once more, joined
    keeps_histograms: bool = True


class _JoinedKeys(NamedTuple):
    whole: str
    sums: str


@dataclass(frozen=True)
class Condensed:
    """They are stored by week, and the weeks of a closed stretch once more as one file."""

    run: Transaction
    manifest: Manifest
    calendar: Calendar
    watch: Watch
    weeks: dict[Period, str]
    keys: dict[str, str]  # the fingerprints of the weeks that can be stored
    joined_keys: dict[str, _JoinedKeys]  # and those of the stretches that have no other weeks

    @classmethod
    def of(
        cls,
        run: Transaction,
        manifest: Manifest,
        calendar: Calendar,
        watch: Watch,
        known: Fingerprints | None,
    ) -> Self:
        """A week that lies in two of the run's stretches, or has several grains, is kept in parts."""
        weeks = {
            period: f"{run.stretches[period]}/{week}" if period in run.stretches else week
            for period, week in stretches_of(periods_in(calendar)).items()
        }
        growing = {weeks[period] for base in manifest.growing_periods(calendar) for period in calendar[base]}
        every, by_stretch = known.by_name(weeks) if known else {}, defaultdict(list)
        for week, key in every.items():
            by_stretch[_stretch_of(week)].append(key)
        keys = {week: key for week, key in every.items() if week not in growing}
        joined_keys = {
            name: _JoinedKeys(*(digest(by_stretch[name], form) for form in _JoinedKeys._fields))
            for name in by_stretch.keys() - map(_stretch_of, growing)
        }
        return cls(run, manifest, calendar, watch, weeks, keys, joined_keys)

    def datasets(
        self, index: StretchIndex, send: Send, without_histograms: Container[str]
    ) -> list[Dataset[Any]]:
        """Every group passes through `send` once."""
        engine, folders = self.run.engine, self.run.folders
        datasets = [self._merged(self._to_merge(index), send)]
        if loads := list(self._loads(index, without_histograms)):
            assert folders
            sizes = [sum(load.chunks.values()) for load in loads]
            shares = share_out(loads, sizes, engine.tasks_for(sum(sizes)))
            datasets.append(Dataset.of(shares).through(partial(_load_and_send, folders, send)))
        return datasets

    def nbytes(self, index: StretchIndex, without_histograms: Container[str]) -> float:
        """At most about so much is sent."""
        loaded = sum(sum(load.chunks.values()) for load in self._loads(index, without_histograms))
        calendar = self._to_merge(index)
        # The total of all time is not merged, but `rolled_up_bytes` leaves it out too.
        whole = {base: [*periods, (ALL, ALL)] for base, periods in calendar.items()}
        return loaded + (self.manifest.within(calendar).rolled_up_bytes(whole) if calendar else 0)

    def in_use(self, index: StretchIndex) -> StretchIndex:
        joined = (its.sums if its.sums in index else its.whole for its in self.joined_keys.values())
        return {key: index[key] for key in (*self.keys.values(), *joined) if key in index}

    def _to_merge(self, index: StretchIndex) -> Calendar:
        def is_wanted(period: Period) -> bool:
            return period[0] != ALL and self.keys.get(self.weeks[period]) not in index

        calendar = {base: [*filter(is_wanted, periods)] for base, periods in self.calendar.items()}
        return {base: periods for base, periods in calendar.items() if periods}

    def _merged(self, calendar: Calendar, send: Send) -> Dataset[Any]:
        folders, settings, weeks, keys = self.run.folders, self.watch.settings, self.weeks, self.keys
        projected_grain = self.watch.projected_grain

        def condense_and_send(merged: Iterator[Counts[Group]]) -> Iterator[Any]:
            condensed = (condense(counts, settings, projected_grain) for counts in merged)
            for counts in in_pieces(condensed, MERGE_BYTES):
                key_of_row = np.array([keys.get(weeks[group[2:]], "") for group in counts.keys])
                for key in filter(None, np.unique(key_of_row).tolist()):
                    assert folders
                    yield store_chunk(folders, key, _as_cells(counts.take(np.flatnonzero(key_of_row == key))))
                yield from send(counts)

        return merge_groups(
            self.run.engine,
            self.manifest.within(calendar),
            calendar,
            settings,
            condense_and_send,
            stretches=weeks,
            work_shuffles=True,
        )

    def _loads(self, index: StretchIndex, without_histograms: Container[str]) -> Iterator[_Load]:
        for stretch, weeks in groupby(sorted(self.keys), _stretch_of):
            stored = [index.get(self.keys[week]) for week in weeks]
            chunks = {chunk: size for its in stored if its for chunk, size in its.chunks.items()}
            key, keeps_histograms = None, stretch not in without_histograms
            if all(stored) and (joined := self.joined_keys.get(stretch)):
                # Joining spares only what each file costs, and histograms are seldom needed again.
                is_worthwhile = sum(chunks.values()) <= MERGE_BYTES and joined.sums not in index
                key = joined.sums if not keeps_histograms else joined.whole if is_worthwhile else None
            if key and key not in index:
                yield _Load(chunks, key, keeps_histograms)
            else:
                yield from (
                    _Load({name: size}) for name, size in (index[key].chunks if key else chunks).items()
                )


def _stretch_of(week: str) -> str:
    return week.rpartition("/")[0]


def _load_and_send(run: RunFolders, send: Send, loads: Iterator[_Load]) -> Iterator[Any]:
    stored: list[Collect] = []

    def loaded(load: _Load) -> Iterator[Counts[Group]]:
        parts = (_loaded(run.output, chunk) for chunk in load.chunks)
        if not load.key:
            yield from parts
            return
        for joined in in_pieces(parts if load.keeps_histograms else map(_sums_of, parts), MERGE_BYTES):
            stored.append(store_chunk(run, load.key, _as_cells(joined)))
            yield joined

    for counts in in_pieces(chain.from_iterable(map(loaded, loads)), MERGE_BYTES):
        yield from send(counts)
    yield from stored


def _sums_of(counts: Counts[Group]) -> Counts[Group]:
    return replace(Counts.of(counts.keys, counts.sums), arrivals=counts.arrivals)


def _as_cells(counts: Counts[Group]) -> Counts[Cell]:
    """The grain takes the partition's place."""
    return counts.renamed(
        [Cell(grain, model, -1, segment, period) for model, segment, grain, period in counts.keys]
    )


def _loaded(output: StoragePath, chunk: str) -> Counts[Group]:
    try:
        counts = load_chunk(output, chunk)
    except DamagedCountsError as error:  # unlike an evaluation's counts, these can be made again at once
        raise OutputChangedError(str(error)) from None
    return counts.renamed(
        [Group(model, segment, grain, period) for grain, model, _, segment, period in counts.keys]
    )
