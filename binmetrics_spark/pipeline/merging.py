"""From chunks of cells to whole groups."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.membership import roll_up
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import Counts, merge_stream
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.engine.merge_tree import MergeTree
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.count_files import Chunk, read_chunks
from binmetrics_spark.store.manifest import Manifest


def merge_groups(
    engine: Engine,
    manifest: Manifest,
    calendar: Calendar,
    settings: Settings,
    work: Callable[[Iterator[Counts[Group]]], Iterable[Any]],
    family: Callable[[Group], object] | None = None,
    more: Dataset[Counts[Group]] | None = None,
) -> Dataset[Any]:
    """Hand every group's merged counts to `work`, once, and the groups of one `family` in one piece.

    Without a `family`, `work` also runs before the shuffle, on groups that are whole already, and so must
    not shuffle anything. `more` holds further sums of the groups.
    """
    manifest, bins = manifest.within(calendar), settings.bins
    chunks = read_chunks(engine, manifest, engine.tasks_for(manifest.rolled_up_bytes(calendar)), settings)
    tree = MergeTree(chunks.tasks, chunks.tasks, bins, family)
    whole_already = set() if family or more else _periods_within_one_chunk(manifest, calendar)

    def roll_up_chunks(chunks: Iterator[Chunk]) -> Iterator[Any]:
        parts = (part for chunk in chunks for part in roll_up(chunk.counts, calendar, bins))
        for counts in merge_stream(parts, bins):
            is_whole = np.array([(group.grain, group.period) in whole_already for group in counts.keys], bool)
            if is_whole.any():
                yield from work(iter([counts.take(np.flatnonzero(is_whole))]))
            yield from tree.send(counts.take(np.flatnonzero(~is_whole)))

    others = [more.through(tree.send_all)] if more else []
    return tree.gather(chunks.through(roll_up_chunks), *others).through(work)


def _periods_within_one_chunk(manifest: Manifest, calendar: Calendar) -> set[tuple[str, str]]:
    """The (grain, period) pairs that are one base period in one chunk, and so need no shuffle."""
    sources: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for partition in manifest.partitions.values():
        for base_period in partition.periods:
            for period in calendar.get(base_period, []):
                sources[period].update((base_period, chunk) for chunk in islice(partition.chunks, 2))
    return {period for period, found in sources.items() if len(found) == 1}
