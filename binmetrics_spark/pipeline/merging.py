"""From files of cells to whole groups."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.membership import roll_up
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, Merger, Pieces
from binmetrics_spark.counts.weeks import Period, periods_in
from binmetrics_spark.engine.dataset import TASK_BYTES, Dataset, Engine
from binmetrics_spark.engine.merge_tree import MergeTree, shard_of
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.state_files import CHECKING_COST, read_state_files

# Enough for hashing to fill the shards evenly.
_FAMILIES_PER_SHARD = 4
_READER_BYTES = 4 * TASK_BYTES


def merge_groups(
    engine: Engine,
    ledger: Ledger,
    calendar: Calendar,
    plan: Plan,
    work: Callable[[Iterator[Counts[Group]]], Iterable[Any]],
    family: Callable[[Group], object] | None = None,
    more: Dataset[Counts[Group]] | None = None,
    weeks: Mapping[Period, str] | None = None,
    work_shuffles: bool = False,
) -> Dataset[Any]:
    """Hand every group's merged counts to `work`, once, and the groups of one `family` in one piece.

    Without a `family`, `work` also runs before the shuffle, on groups that are whole already, unless it
    shuffles too. `more` holds further sums of the groups. The groups of one of the `weeks` go to few
    tasks, which then write few files. StateFiles that the calendar does not need are only checked for damage.
    """
    every_state_file, ledger, bins = ledger.state_file_sizes, ledger.within(calendar), plan.measuring.bins
    ledger = ledger if plan.features else ledger.without_features
    unread = {
        name: every_state_file[name]
        for name in sorted(every_state_file.keys() - ledger.state_file_sizes.keys())
    }
    size = ledger.rolled_up_bytes(calendar) + CHECKING_COST * sum(unread.values())
    tasks = engine.tasks_for(size)
    # A reader holds one file at a time, so it can take more, and many files are shared out more evenly.
    readers = max(engine.tasks_for(size, _READER_BYTES), min(tasks, engine.cores))
    state_files = read_state_files(engine, ledger, readers, plan, unread)
    tree = MergeTree(state_files.tasks, tasks, bins, family)
    if weeks and not family:
        tree = replace(tree, family=_close_in_time(weeks, periods_in(calendar), tree.shards))
    whole_already = (
        set() if family or more or work_shuffles else _periods_within_one_state_file(ledger, calendar)
    )

    def roll_up_state_files(state_files: Iterator[Counts[Cell]]) -> Iterator[Any]:
        merger, pieces = Merger[Group](bins, MERGE_BYTES / 2), Pieces[Group](MERGE_BYTES / 2)
        for counts in (part for state_file in state_files for part in roll_up(state_file, calendar, bins)):
            is_whole = np.array([(group.grain, group.period) in whole_already for group in counts.keys], bool)
            if not is_whole.all():
                for merged in merger.add(counts.take(np.flatnonzero(~is_whole))):
                    yield from tree.send(merged)
            if is_whole.any():
                yield from work(pieces.add(counts.take(np.flatnonzero(is_whole))))
        yield from work(pieces.close())
        for merged in merger.close():
            yield from tree.send(merged)

    others = [more.through(tree.send_all)] if more else []
    return tree.gather(state_files.through(roll_up_state_files), *others).through(work)


def _close_in_time(
    weeks: Mapping[Period, str], periods: Collection[Period], shards: int
) -> Callable[[Group], object]:
    """Families that keep each week in about its share of the shards."""
    width = math.ceil(_FAMILIES_PER_SHARD * shards / len({weeks.get(period) for period in periods}))

    def family(group: Group) -> object:
        week = weeks.get((group.grain, group.period), ALL)
        return group if week == ALL else (week, shard_of(group, width))

    return family


def _periods_within_one_state_file(ledger: Ledger, calendar: Calendar) -> set[tuple[str, str]]:
    """The (grain, period) pairs that are one base period in one file, and so need no shuffle."""
    sources: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for partition in ledger.entries:
        for base_period in partition.periods:
            for period in calendar.get(base_period, []):
                sources[period].update(
                    (base_period, state_file) for state_file in islice(partition.state_files, 2)
                )
    return {period for period, found in sources.items() if len(found) == 1}
