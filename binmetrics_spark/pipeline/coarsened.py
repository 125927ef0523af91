"""The groups of all periods as the monitor needs them. Unchanged weeks come from the cache."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.scan_stats import InputSummary
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces
from binmetrics_spark.counts.weeks import periods_in, weeks_of
from binmetrics_spark.drift.coarsening import coarsen
from binmetrics_spark.drift.context import Context
from binmetrics_spark.engine.dataset import Collected, Dataset
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.ledger import Ledger


class Coarsened:
    def __init__(
        self, run: Transaction, ledger: Ledger, summary: InputSummary, context: Context, plan: Plan
    ) -> None:
        calendar, self._engine, self._plan = summary.calendar, run.engine, plan
        self._coarsen = partial(
            coarsen, head=plan.head, measuring=plan.measuring, projected_grain=context.projected_grain
        )
        self._cache = run.cache(ledger, calendar, plan.settings, (summary.is_binary, context.projected_grain))
        self._weeks = weeks = weeks_of(periods_in(calendar))
        growing = {weeks[at] for base in ledger.growing_periods(calendar) for at in calendar[base]}
        by_week = self._cache.of_weeks(weeks)
        self._keys = {
            at: by_week[week] for at, week in weeks.items() if week in by_week and week not in growing
        }
        self._kept = {key: week for key, week in self._cache.items.items() if key in self._keys.values()}
        self._state_files = {
            name: size for week in self._kept.values() for name, size in week.state_files.items()
        }
        left = {
            base: [at for at in periods if at[0] != ALL and self._keys.get(at) not in self._kept]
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

    def datasets(self, send: Callable[[Counts[Group]], Iterable[Any]]) -> list[Dataset[Any]]:
        """Every group passes through `send` once."""
        coarsened, write = self._coarsen, self._cache.writer(self._keys)

        def cache_and_send(merged: Iterator[Counts[Group]]) -> Iterator[Any]:
            for counts in in_pieces(map(coarsened, merged), MERGE_BYTES):
                yield from write(counts)
                yield from send(counts)

        def send_all(cached: Iterator[Counts[Group]]) -> Iterator[Any]:
            return chain.from_iterable(map(send, in_pieces(cached, MERGE_BYTES)))

        merged = merge_groups(
            self._engine,
            self._ledger,
            self._to_merge,
            self._plan,
            cache_and_send,
            weeks=self._weeks,
            work_shuffles=True,
        )
        return (
            [merged, self._cache.read(self._engine, self._state_files).through(send_all)]
            if self._state_files
            else [merged]
        )

    def save(self, collected: Collected) -> None:
        self._cache.save(self._kept, collected)
