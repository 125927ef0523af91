"""What an evaluation must compute, and what it takes over from the run before it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.scan_stats import InputSummary, RowCount, StatKey
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.stretches import Period, closed_stretches, periods_in, stretches_of
from binmetrics_spark.engine.dataset import Collect, Collected
from binmetrics_spark.pipeline.fingerprints import Fingerprints
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest, Partition
from binmetrics_spark.store.stretch_index import (
    Stretch,
    StretchIndex,
    files_by_stretch,
    is_intact,
    load_index,
    save_index,
    store_chunk,
    stored_chunks,
)

# The grain of a closed stretch's merged counts. Their period is its fingerprint.
MERGED = "merged"


@dataclass(frozen=True)
class Changes:
    # What is left to merge. Merged counts that are stored appear as base periods, and new ones as periods.
    calendar: Calendar
    manifest: Manifest
    stretches: dict[Period, str]
    fingerprints: dict[str, str]  # by the name of their stretch
    kept: StretchIndex

    @classmethod
    def of(
        cls,
        run: Transaction,
        manifest: Manifest,
        summary: InputSummary,
        open_periods: Collection[Period],
        settings: Settings,
        may_reuse: bool,
    ) -> Self:
        """Also puts the unchanged result files into the run."""
        whole = summary.calendar
        if not run.folders:
            return cls(whole, manifest, {}, {}, {})
        run.stretches = stretches = stretches_of(periods_in(whole))
        known = Fingerprints(manifest, summary, settings)
        fingerprints = known.by_name(stretches, open_periods)
        index = load_index(run.previous) if run.previous and may_reuse else {}
        kept = _taken_over(run, fingerprints, index)
        calendar = {
            base: [period for period in periods if fingerprints.get(stretches[period]) not in kept]
            for base, periods in whole.items()
        }
        still_open = {base for base, periods in whole.items() if all(its in open_periods for its in periods)}
        closed = closed_stretches(whole, still_open | manifest.growing_periods(whole))
        by_key = {known.of(bases, MERGED): bases for bases in closed}
        kept |= {key: index[key] for key in by_key.keys() & index.keys()}
        stored = _with_merged_counts(calendar, by_key, kept)
        calendar = {base: periods for base, periods in calendar.items() if periods}
        manifest = replace(manifest, partitions=manifest.within(whole).partitions | stored)
        return cls(calendar, manifest, stretches, fingerprints, kept)

    def inexact_groups(self, collected: Collected) -> Counter[str]:
        """By the fingerprint of their stretch."""
        groups = Counter({key: stretch.inexact_groups for key, stretch in self.kept.items()})
        for period, number in (pair for of_block in collected["expired"] for pair in of_block.items()):
            groups[self.fingerprints.get(self.stretches.get(period, ""), "")] += number
        return groups

    def save(self, run: RunFolders, collected: Collected) -> None:
        """Once all result files are written."""
        by_stretch, inexact = files_by_stretch(run, "evaluate"), self.inexact_groups(collected)
        index = self.kept | {
            key: Stretch(by_stretch[name], inexact[key]) for name, key in self.fingerprints.items()
        }
        save_index(run, index | stored_chunks(collected))


def store_merged(run: RunFolders, counts: Counts[Group]) -> Iterator[Collect]:
    """Of the grain `MERGED`. Their slicing is not the first, so they do not add to `all` again."""
    for key in sorted({group.period for group in counts.keys}):
        own = counts.take(np.flatnonzero([group.period == key for group in counts.keys]))
        cells = own.renamed([Cell(key, group.model, -1, group.segment, key) for group in own.keys])
        yield store_chunk(run, key, cells)


def _taken_over(run: Transaction, fingerprints: Mapping[str, str], index: StretchIndex) -> StretchIndex:
    if not (index and run.previous and run.folders):
        return {}
    present = files_by_stretch(run.previous, run.job)
    kept = {key: index[key] for name, key in fingerprints.items() if is_intact(index.get(key), present[name])}
    run.take_over([file for its in kept.values() for file in its.files])
    return kept


def _with_merged_counts(
    calendar: Calendar, closed: Mapping[str, frozenset[str]], kept: StretchIndex
) -> dict[str, Partition]:
    """Changes `calendar` so that the total, and each new closed stretch, takes the longest stored ones."""
    stored, covered = {}, set[str]()
    for key, bases in closed.items():  # the longest first, so that a stretch comes after those that hold it
        if not covered.isdisjoint(bases):
            continue
        if key not in kept:
            for base in bases:
                calendar[base].append((MERGED, key))
            continue
        covered |= bases
        calendar[key] = [period for period in calendar[min(bases)] if period[0] in (ALL, MERGED)]
        for base in bases:
            calendar[base] = [period for period in calendar[base] if period[0] not in (ALL, MERGED)]
        listed = {StatKey(key, key, MERGED, None): RowCount(0, "")}
        stored[key] = Partition("", 0, False, chunks=kept[key].chunks, stats=listed)
    return stored
