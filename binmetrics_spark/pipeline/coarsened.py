"""The groups of all periods as the monitor needs them. Unchanged weeks come from the cache."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.scan_stats import InputSummary
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces
from binmetrics_spark.counts.weeks import periods_in, weeks_of
from binmetrics_spark.drift.coarsening import coarsen
from binmetrics_spark.drift.context import Context
from binmetrics_spark.engine.dataset import Dataset, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.cache import Fingerprints, cache_counts
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.state_files import load_state_file

Send = Callable[[Counts[Group]], Iterable[Any]]


class Coarsened:
    def __init__(
        self, run: Transaction, ledger: Ledger, summary: InputSummary, context: Context, plan: Plan
    ) -> None:
        calendar, self._plan = summary.calendar, plan
        self._run, self._context, self._weeks = run, context, weeks_of(periods_in(calendar))
        self._keys: dict[str, str] = {}  # the fingerprints of the weeks that are worth caching
        if run.folders and isinstance(ledger.home, StoragePath):
            growing = {self._weeks[at] for base in ledger.growing_periods(calendar) for at in calendar[base]}
            known = Fingerprints(ledger, summary, plan.settings, context.projected_grain).by_week(self._weeks)
            self._keys = {week: key for week, key in known.items() if week not in growing}
        self.cached = {key: week for key, week in run.cache().items() if key in self._keys.values()}
        self._state_files = {
            state_file: size for week in self.cached.values() for state_file, size in week.state_files.items()
        }
        left = {
            base: [
                at for at in periods if at[0] != ALL and self._keys.get(self._weeks[at]) not in self.cached
            ]
            for base, periods in calendar.items()
        }
        self._to_merge = {base: periods for base, periods in left.items() if periods}
        self._ledger = ledger.within(self._to_merge)

    @property
    def nbytes(self) -> float:
        """At most about so much is sent."""
        # The total of all time is not merged, but `rolled_up_bytes` leaves it out too.
        whole = {base: [*periods, (ALL, ALL)] for base, periods in self._to_merge.items()}
        return sum(self._state_files.values()) + (self._ledger.rolled_up_bytes(whole) if whole else 0)

    def datasets(self, send: Send) -> list[Dataset[Any]]:
        """Every group passes through `send` once."""
        engine, folders, state_files = self._run.engine, self._run.folders, self._state_files
        context, weeks, keys = self._context, self._weeks, self._keys

        def coarsen_and_send(merged: Iterator[Counts[Group]]) -> Iterator[Any]:
            coarsened = (
                coarsen(counts, context.head, context.measuring, context.projected_grain) for counts in merged
            )
            for counts in in_pieces(coarsened, MERGE_BYTES):
                key_of_row = np.array([keys.get(weeks[group[2:]], "") for group in counts.keys])
                for key in filter(None, np.unique(key_of_row).tolist()):
                    assert folders
                    yield cache_counts(
                        folders, key, _as_cells(counts.take(np.flatnonzero(key_of_row == key)))
                    )
                yield from send(counts)

        merged = merge_groups(
            engine,
            self._ledger,
            self._to_merge,
            self._plan,
            coarsen_and_send,
            weeks=weeks,
            work_shuffles=True,
        )
        if not (state_files and folders):
            return [merged]
        shares = share_out(
            [*state_files], [*state_files.values()], engine.tasks_for(sum(state_files.values()))
        )
        return [merged, Dataset.of(shares).through(partial(_load_and_send, folders.output, send))]


def _load_and_send(output: StoragePath, send: Send, state_files: Iterator[str]) -> Iterator[Any]:
    for counts in in_pieces((_loaded(output, state_file) for state_file in state_files), MERGE_BYTES):
        yield from send(counts)


def _as_cells(counts: Counts[Group]) -> Counts[Cell]:
    """The grain takes the partition's place."""
    return counts.renamed([Cell(grain, model, -1, segment, at) for model, segment, grain, at in counts.keys])


def _loaded(output: StoragePath, state_file: str) -> Counts[Group]:
    try:
        counts = load_state_file(output, state_file)
    except DamagedCountsError as error:  # unlike an evaluation's counts, these can be made again at once
        raise OutputChangedError(str(error)) from None
    return counts.renamed([Group(model, segment, grain, at) for grain, model, _, segment, at in counts.keys])
