"""From chunks of cells to whole groups."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.membership import roll_up
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, Merger, Pieces
from binmetrics_spark.counts.stretches import Period, periods_in
from binmetrics_spark.engine.dataset import TASK_BYTES, Dataset, Engine
from binmetrics_spark.engine.merge_tree import MergeTree, slot_of
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.count_files import CHECKING_COST, Chunk, read_chunks
from binmetrics_spark.store.manifest import Manifest

# Enough for hashing to fill the slots evenly.
_FAMILIES_PER_SLOT = 4
_READER_BYTES = 4 * TASK_BYTES


def merge_groups(
    engine: Engine,
    manifest: Manifest,
    calendar: Calendar,
    settings: Settings,
    work: Callable[[Iterator[Counts[Group]]], Iterable[Any]],
    family: Callable[[Group], object] | None = None,
    more: Dataset[Counts[Group]] | None = None,
    stretches: Mapping[Period, str] | None = None,
    work_shuffles: bool = False,
) -> Dataset[Any]:
    """Hand every group's merged counts to `work`, once, and the groups of one `family` in one piece.

    Without a `family`, `work` also runs before the shuffle, on groups that are whole already, unless it
    shuffles too. `more` holds further sums of the groups. The groups of one of the `stretches` go to few
    tasks, which then write few files. Chunks that the calendar does not need are only checked for damage.
    """
    every_chunk, manifest, bins = manifest.chunk_sizes, manifest.within(calendar), settings.bins
    unread = {name: every_chunk[name] for name in sorted(every_chunk.keys() - manifest.chunk_sizes.keys())}
    size = manifest.rolled_up_bytes(calendar) + CHECKING_COST * sum(unread.values())
    tasks = engine.tasks_for(size)
    # A reader holds one chunk at a time, so it can take more, and many chunks are shared out more evenly.
    readers = max(engine.tasks_for(size, _READER_BYTES), min(tasks, engine.cores))
    chunks = read_chunks(engine, manifest, readers, settings, unread)
    tree = MergeTree(chunks.tasks, tasks, bins, family)
    if stretches and not family:
        tree = replace(tree, family=_close_in_time(stretches, periods_in(calendar), tree.slots))
    whole_already = (
        set() if family or more or work_shuffles else _periods_within_one_chunk(manifest, calendar)
    )

    def roll_up_chunks(chunks: Iterator[Chunk]) -> Iterator[Any]:
        merger, pieces = Merger[Group](bins), Pieces[Group](MERGE_BYTES / 2)
        for counts in (part for chunk in chunks for part in roll_up(chunk.counts, calendar, bins)):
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
    return tree.gather(chunks.through(roll_up_chunks), *others).through(work)


def _close_in_time(
    stretches: Mapping[Period, str], periods: Collection[Period], slots: int
) -> Callable[[Group], object]:
    """Families that keep each stretch in about its share of the slots."""
    width = math.ceil(_FAMILIES_PER_SLOT * slots / len({stretches.get(period) for period in periods}))

    def family(group: Group) -> object:
        stretch = stretches.get((group.grain, group.period), ALL)
        return group if stretch == ALL else (stretch, slot_of(group, width))

    return family


def _periods_within_one_chunk(manifest: Manifest, calendar: Calendar) -> set[tuple[str, str]]:
    """The (grain, period) pairs that are one base period in one chunk, and so need no shuffle."""
    sources: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for partition in manifest.partitions.values():
        for base_period in partition.periods:
            for period in calendar.get(base_period, []):
                sources[period].update((base_period, chunk) for chunk in islice(partition.chunks, 2))
    return {period for period, found in sources.items() if len(found) == 1}
