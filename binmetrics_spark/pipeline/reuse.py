"""What an evaluation must compute, and what it finds in the cache: each week's tables, and rollups."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.scan_stats import InputSummary, RowCount, StatKey
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import Period, periods_in, rollups, weeks_of
from binmetrics_spark.engine.dataset import Collect, Collected
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.cache import Cache, Cached, Fingerprints, cache_counts, files_by_week, save_cache
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.ledger import Entry, Ledger
from binmetrics_spark.store.signature import Signature

# The grain of the counts of some closed weeks, merged for the total. Their period is their fingerprint.
ROLLUP = "rollup"


@dataclass(frozen=True)
class Changes:
    # What is left to merge. Cached rollups appear as base periods, and new ones as periods.
    calendar: Calendar
    ledger: Ledger
    weeks: dict[Period, str]
    fingerprints: dict[str, str]  # by week
    kept: Cache

    @classmethod
    def of(
        cls,
        run: Transaction,
        ledger: Ledger,
        summary: InputSummary,
        open_periods: Collection[Period],
        plan: Plan,
    ) -> Self:
        """Also puts the unchanged result files into the run."""
        whole = summary.calendar
        if not run.folders:
            return cls(whole, ledger, {}, {}, {})
        run.weeks = weeks = weeks_of(periods_in(whole))
        known, cache = Fingerprints(ledger, summary, plan.settings), run.cache()
        by_week = known.by_week(weeks, open_periods)
        present = files_by_week(run.previous) if run.previous and cache else {}
        # Files that were changed or removed since they were written are made again.
        kept = {
            key: cache[key]
            for week, key in by_week.items()
            if key in cache and cache[key].files == present[week]
        }
        run.reuse([file for week in kept.values() for file in week.files])
        calendar = {
            base: [at for at in periods if by_week.get(weeks[at]) not in kept]
            for base, periods in whole.items()
        }
        still_open = {base for base, periods in whole.items() if all(at in open_periods for at in periods)}
        closed = {
            known.of(bases, ROLLUP): bases
            for bases in rollups(whole, still_open | ledger.growing_periods(whole))
        }
        kept |= {key: cache[key] for key in closed.keys() & cache.keys()}
        cached = _use_rollups(calendar, closed, kept, plan)
        calendar = {base: periods for base, periods in calendar.items() if periods}
        return cls(
            calendar, replace(ledger, entries=[*ledger.within(whole).entries, *cached]), weeks, by_week, kept
        )

    def inexact_groups(self, collected: Collected) -> Counter[str]:
        """By the fingerprint of their week."""
        groups = Counter({key: week.inexact_groups for key, week in self.kept.items()})
        for period, number in (pair for of_block in collected["expired"] for pair in of_block.items()):
            groups[self.fingerprints.get(self.weeks.get(period, ""), "")] += number
        return groups

    def save(self, run: RunFolders, collected: Collected) -> None:
        """Once all result files are written."""
        files, inexact = files_by_week(run), self.inexact_groups(collected)
        weeks = {key: Cached(files[week], inexact[key]) for week, key in self.fingerprints.items()}
        save_cache(run, self.kept | weeks, collected)


def cache_rollups(run: RunFolders, counts: Counts[Group]) -> Iterator[Collect]:
    """Their slicing is not the first, so they do not add to `all` again."""
    for key in sorted({group.period for group in counts.keys if group.grain == ROLLUP}):
        own = counts.where(lambda group: group.period == key)  # noqa: B023 (used at once)
        yield cache_counts(
            run, key, own.renamed([Cell(key, group.model, -1, group.segment, key) for group in own.keys])
        )


def _use_rollups(
    calendar: Calendar, closed: Mapping[str, frozenset[str]], kept: Cache, plan: Plan
) -> list[Entry]:
    """Changes `calendar` so that the total, and each new rollup, takes the longest cached ones."""
    entries, covered, signature = [], set[str](), Signature.of(plan)
    for key, bases in closed.items():  # the longest first, so that a rollup comes after those that hold it
        if not covered.isdisjoint(bases):
            continue
        if key not in kept:
            for base in bases:
                calendar[base].append((ROLLUP, key))
            continue
        covered |= bases
        calendar[key] = [period for period in calendar[min(bases)] if period[0] in (ALL, ROLLUP)]
        for base in bases:
            calendar[base] = [period for period in calendar[base] if period[0] not in (ALL, ROLLUP)]
        stats = {StatKey(key, key, ROLLUP, None): RowCount(0, "")}
        entries.append(Entry(key, signature, state_files=kept[key].state_files, stats=stats))
    return entries
