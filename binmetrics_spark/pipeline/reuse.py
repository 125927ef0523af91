"""What an evaluation must compute, and what it finds in the cache: each week's tables, and rollups."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.scan_stats import InputSummary, RowCount, StatKey
from binmetrics_spark.counts.weeks import Period, periods_in, rollups, weeks_of
from binmetrics_spark.engine.dataset import Collected
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.cache import Cached, files_by_week
from binmetrics_spark.store.ledger import Entry, Ledger
from binmetrics_spark.store.signature import Signature

# The grain of the counts of some closed weeks, merged for the total. Their period is their fingerprint.
ROLLUP = "rollup"


class Changes:
    """Making one also puts the unchanged result files into the run."""

    def __init__(
        self,
        run: Transaction,
        ledger: Ledger,
        summary: InputSummary,
        open_periods: Collection[Period],
        plan: Plan,
    ) -> None:
        whole = summary.calendar
        self._run, self._cache = (
            run,
            run.cache(ledger, whole, plan.settings, (summary.is_binary, summary.is_multi_label)),
        )
        run.weeks = weeks = weeks_of(periods_in(whole))
        self._by_week, cached = self._cache.of_weeks(weeks, open_periods), self._cache.items
        self.weeks = weeks if self._by_week else {}  # whose groups are worth keeping together
        intact = self._cache.intact_results(self._by_week, run.previous, run.job)
        self._kept = {self._by_week[week]: found for week, found in intact.items()}
        run.reuse([file for week in self._kept.values() for file in week.files])
        left = {
            base: [at for at in periods if self._by_week.get(weeks[at]) not in self._kept]
            for base, periods in whole.items()
        }
        still_open = {base for base, periods in whole.items() if all(at in open_periods for at in periods)}
        closed = self._cache.of_rollups(rollups(whole, still_open | ledger.growing_periods(whole)))
        self._kept |= {key: cached[key] for key in closed.keys() & cached.keys()}
        self.cache_rollups = self._cache.writer({(ROLLUP, key): key for key in closed})
        # What is left to merge. Cached rollups appear as base periods, and new ones as periods.
        self.ledger = replace(
            ledger, entries=[*ledger.within(whole).entries, *_use_rollups(left, closed, self._kept, plan)]
        )
        self.calendar = {base: periods for base, periods in left.items() if periods}

    def inexact_groups(self, collected: Collected) -> Counter[str]:
        """By the fingerprint of their week."""
        groups = Counter({key: week.facts or 0 for key, week in self._kept.items()})
        for period, number in (pair for of_block in collected["expired"] for pair in of_block.items()):
            groups[self._by_week.get(self.weeks.get(period, ""), "")] += number
        return groups

    def save(self, collected: Collected) -> None:
        """Once all result files are written."""
        files, inexact = files_by_week(self._run.folders, self._run.job), self.inexact_groups(collected)
        weeks = {key: Cached(files[week], inexact[key]) for week, key in self._by_week.items()}
        self._cache.save(self._kept | weeks, collected)


def _use_rollups(
    calendar: Calendar, closed: Mapping[str, frozenset[str]], kept: Mapping[str, Cached], plan: Plan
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
        stats = {StatKey(ROLLUP, key, ROLLUP, None): RowCount(0, "")}
        entries.append(Entry(ROLLUP, signature, state_files=kept[key].state_files, stats=stats))
    return entries
