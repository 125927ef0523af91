"""The groups of all periods as the monitor needs them: cached by week, and without histograms by block."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces
from binmetrics_spark.counts.weeks import Period, periods_in, weeks_of
from binmetrics_spark.drift.class_heads import with_class_heads
from binmetrics_spark.drift.coarsening import coarsen
from binmetrics_spark.drift.context import Context
from binmetrics_spark.engine.dataset import Dataset
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.cache import Cache, Cached, digest
from binmetrics_spark.store.ledger import Ledger


@dataclass(frozen=True)
class Coarsened:
    run: Transaction
    cache: Cache
    ledger: Ledger
    calendar: Calendar
    plan: Plan
    weeks: Mapping[Period, str]
    keys: Mapping[Period, str]  # the fingerprints under which whole groups are cached
    keys_of_sums: Mapping[Period, str]
    sums_will_do: Set[Period] = frozenset()

    @classmethod
    def of(cls, run: Transaction, cache: Cache, ledger: Ledger, calendar: Calendar, plan: Plan) -> Self:
        """A week is kept in parts, one for each of the run's blocks that has some of its periods."""
        weeks = weeks_of(periods_in(calendar))
        parts = {at: f"{run.weeks.get(at)}/{week}" for at, week in weeks.items() if at[0] != ALL}
        growing = {parts.get(at) for base in ledger.growing_periods(calendar) for at in calendar[base]}
        of_parts, of_blocks = cache.of_weeks(parts), cache.of_weeks(run.weeks)
        keys = {at: of_parts[part] for at, part in parts.items() if part in of_parts and part not in growing}
        of_sums = {at: digest(of_blocks[block]) for at, block in run.weeks.items() if block in of_blocks}
        return cls(run, cache, ledger, calendar, plan, weeks, keys, of_sums)

    def without_histograms(self, blocks: Set[str]) -> Self:
        return replace(self, sums_will_do={at for at in self.keys_of_sums if self.run.weeks[at] in blocks})

    @property
    def in_cache(self) -> dict[str, Cached]:
        keys = {*self.keys.values(), *self.keys_of_sums.values()}
        return {key: found for key, found in self.cache.items.items() if key in keys}

    @property
    def nbytes(self) -> float:
        """At most about so much is sent."""
        # The total of all time is not merged, but `rolled_up_bytes` leaves it out too.
        whole = {base: [*periods, (ALL, ALL)] for base, periods in self._to_merge.items()}
        merged = self.ledger.within(whole).rolled_up_bytes(whole) if whole else 0
        return sum(self._state_files.values()) + merged

    def datasets(
        self, context: Context, send: Callable[[Counts[Group]], Iterable[Any]]
    ) -> list[Dataset[Any]]:
        """Every group passes through `send` once."""
        coarsened = partial(
            coarsen,
            heads=context.heads,
            measuring=context.measuring,
            projected_grain=context.projected_grain,
            features=context.features,
        )
        new_sums = {
            at: key for at in self.sums_will_do if (key := self.keys_of_sums[at]) not in self.cache.items
        }
        write, write_sums = self.cache.writer(self.keys), self.cache.writer(new_sums)

        def send_all(parts: Iterator[Counts[Group]], are_new: bool = False) -> Iterator[Any]:
            if are_new and context.has_classes_from_pairs:
                parts = (with_class_heads(counts, context.heads) for counts in parts)
            for counts in in_pieces(map(coarsened, parts) if are_new else parts, MERGE_BYTES):
                yield from write(counts) if are_new else ()
                yield from write_sums(_sums_of(counts)) if new_sums else ()
                yield from send(counts)

        engine, calendar, files = self.run.engine, self._to_merge, self._state_files
        ledger, send_new = self.ledger.within(calendar), partial(send_all, are_new=True)
        merged = merge_groups(
            engine, ledger, calendar, self.plan, send_new, weeks=self.weeks, work_shuffles=True
        )
        return [merged, self.cache.read(engine, files).through(send_all)] if files else [merged]

    @cached_property
    def _found(self) -> dict[Period, str]:
        """The fingerprint under which each cached period is read."""
        choices = chain(self.keys.items(), ((at, self.keys_of_sums[at]) for at in self.sums_will_do))
        return {at: key for at, key in choices if key in self.cache.items}

    @cached_property
    def _state_files(self) -> dict[str, int]:
        found = (self.cache.items[key] for key in sorted({*self._found.values()}))
        return {name: size for each in found for name, size in each.state_files.items()}

    @cached_property
    def _to_merge(self) -> Calendar:
        left = {
            base: [at for at in periods if at[0] != ALL and at not in self._found]
            for base, periods in self.calendar.items()
        }
        return {base: periods for base, periods in left.items() if periods}


def _sums_of(counts: Counts[Group]) -> Counts[Group]:
    return replace(Counts.of(counts.keys, counts.sums), arrivals=counts.arrivals)
