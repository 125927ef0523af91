"""The groups of all periods as the monitor needs them. Those of unchanged stretches are not merged again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces
from binmetrics_spark.counts.stretches import Period, periods_in, stretches_of
from binmetrics_spark.drift.condensing import condense
from binmetrics_spark.drift.watch import Watch
from binmetrics_spark.engine.dataset import Dataset, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.pipeline.fingerprints import Fingerprints
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.store.count_files import load_chunk
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest
from binmetrics_spark.store.paths import StoragePath
from binmetrics_spark.store.stretch_index import StretchIndex, store_chunk

Send = Callable[[Counts[Group]], Iterable[Any]]


@dataclass(frozen=True)
class Condensed:
    """They are stored by week."""

    run: Transaction
    manifest: Manifest
    calendar: Calendar
    watch: Watch
    weeks: dict[Period, str]
    keys: dict[str, str]  # the fingerprints of the weeks that can be stored

    @classmethod
    def of(
        cls,
        run: Transaction,
        manifest: Manifest,
        calendar: Calendar,
        watch: Watch,
        known: Fingerprints | None,
    ) -> Self:
        weeks = stretches_of(periods_in(calendar))
        growing = {weeks[period] for base in manifest.growing_periods(calendar) for period in calendar[base]}
        keys = (
            {week: key for week, key in known.by_name(weeks).items() if week not in growing} if known else {}
        )
        return cls(run, manifest, calendar, watch, weeks, keys)

    def datasets(self, index: StretchIndex, send: Send) -> list[Dataset[Any]]:
        """Every group passes through `send` once."""
        engine, folders = self.run.engine, self.run.folders
        datasets = [self._merged(self._to_merge(index), send)]
        if chunks := self._stored(index):
            assert folders
            shares = share_out([*chunks], [*chunks.values()], engine.tasks_for(sum(chunks.values())))
            datasets.append(Dataset.of(shares).through(partial(_load_and_send, folders, send)))
        return datasets

    def nbytes(self, index: StretchIndex) -> float:
        """At most about so much is sent."""
        loaded, calendar = sum(self._stored(index).values()), self._to_merge(index)
        # The total of all time is not merged, but `rolled_up_bytes` leaves it out too.
        whole = {base: [*periods, (ALL, ALL)] for base, periods in calendar.items()}
        return loaded + (self.manifest.within(calendar).rolled_up_bytes(whole) if calendar else 0)

    def in_use(self, index: StretchIndex) -> StretchIndex:
        return {key: index[key] for key in self.keys.values() if key in index}

    def _stored(self, index: StretchIndex) -> dict[str, int]:
        return {chunk: size for week in self.in_use(index).values() for chunk, size in week.chunks.items()}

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


def _load_and_send(run: RunFolders, send: Send, chunks: Iterator[str]) -> Iterator[Any]:
    for counts in in_pieces((_loaded(run.output, chunk) for chunk in chunks), MERGE_BYTES):
        yield from send(counts)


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
