"""What the second scans share: reading some groups' rows again, and score ranges of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.counts.membership import labelled_rows_by_group
from binmetrics_spark.counts.periods import Calendar, PeriodRule, day_of
from binmetrics_spark.counts.rows import Rows, Status, Weights
from binmetrics_spark.counts.scan_stats import InputSummary
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine
from binmetrics_spark.engine.merge_tree import MergeTree
from binmetrics_spark.exact.ranges import (
    changed_between_scans,
    plan_ranges,
    range_of,
    replace_ranges,
    too_heavy,
    verify_rescan,
)
from binmetrics_spark.sources.decoding import decode
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.manifest import Manifest, folder_of

_REFINING_BINS = 4096


@dataclass
class Rescan:
    engine: Engine
    source: Source
    manifest: Manifest
    summary: InputSummary
    prepare: Callable[[Rows], Rows] = lambda rows: rows
    partitions_read: set[str] = field(default_factory=set)

    @property
    def files_read(self) -> int:
        return sum(len(self.source.partitions[name]) for name in self.partitions_read)

    @property
    def calendar(self) -> Calendar:
        """Counts that were stored by the hour serve a run by the day, whose rescan then meets days."""
        stored = self.summary.calendar
        if PeriodRule(self.source.settings).hourly:
            return stored
        return {day_of(base): pairs for base, pairs in stored.items()} | stored

    def rows(self, periods: Collection[tuple[str, str]]) -> Dataset[Rows]:
        """Only the partitions that have labels in these periods, and still have their rows, are opened."""
        settings, prepare = self.source.settings, self.prepare
        bases = {base for base, pairs in self.summary.calendar.items() if any(p in periods for p in pairs)}
        partitions = self.manifest.partitions.items()
        names = [name for name, found in partitions if not found.expired and found.labelled_periods & bases]
        self.partitions_read.update(names)
        hidden = {
            (folder_of(name), day)
            for name, found in partitions
            if name != folder_of(name)
            for day in found.rows_by_day
        }
        return self.source.batches(names).through(
            lambda batches: (
                prepare(_without(hidden, decode(batch, settings))) for batch in filter(len, batches)
            )
        )

    def refine(self, ranges: Mapping[Group, Histograms]) -> dict[Group, Histograms]:
        """Count the heavy ranges more finely, until each fits a task."""
        ranges, limit = dict(ranges), self.source.settings.range_rows
        while heavy := {group: its for group, its in ranges.items() if len(too_heavy(its, limit))}:
            finer: dict[Group, dict[int, Histograms]] = defaultdict(dict)
            for (group, index), parts in self._count_heavy_ranges(heavy):
                verify_rescan(parts, ranges[group].slice_bins(index, index + 1))
                finer[group][index] = parts
            if any(len(finer[group]) < len(too_heavy(its, limit)) for group, its in heavy.items()):
                raise changed_between_scans()
            ranges |= {group: replace_ranges(ranges[group], parts) for group, parts in finer.items()}
        return ranges

    def _count_heavy_ranges(
        self, ranges: dict[Group, Histograms]
    ) -> list[tuple[tuple[Group, int], Histograms]]:
        calendar, limit = self.calendar, self.source.settings.range_rows
        batches = self.rows(periods_of(ranges))
        tree = MergeTree[tuple[Group, int]](batches.tasks, self.engine.cores, _REFINING_BINS)

        def count(batches: Iterator[Rows]) -> Iterator[Counts[tuple[Group, int]]]:
            for rows in batches:
                for group, members in members_of(rows, calendar, ranges):
                    yield _count_in_ranges(group, members, ranges[group], limit)

        def split(merged: Iterator[Counts[tuple[Group, int]]]) -> Iterator[Collect]:
            for counts in merged:
                for row, key in enumerate(counts.keys):
                    yield Collect("ranges", (key, plan_ranges(counts.labelled.group(row), limit)))

        finer = tree.gather(batches.through(count).through(tree.send_all)).through(split)
        return self.engine.run(finer, "splitting crowded score ranges").collected["ranges"]


def _without(hidden: Collection[tuple[str, str]], rows: Rows) -> Rows:
    """Ignores the rows of these partitions and days, for which history stands in."""
    if not hidden:
        return rows
    is_hidden = cross(rows.partition, rows.period.map(day_of)).expand(hidden.__contains__, np.bool_)
    models = {
        name: replace(model, status=np.where(is_hidden, np.int8(Status.IGNORED), model.status))
        for name, model in rows.models.items()
    }
    return replace(rows, models=models)


def periods_of(groups: Collection[Group]) -> set[tuple[str, str]]:
    return {(group.grain, group.period) for group in groups}


class Members(NamedTuple):
    """The labelled rows of one group."""

    scores: Floats
    is_positive: Bools
    weights: Weights | None


def members_of(rows: Rows, calendar: Calendar, wanted: Collection[Group]) -> Iterator[tuple[Group, Members]]:
    for column in rows.models if rows.model else {group.model for group in wanted}:
        model = rows.models[column]
        assert model.scores is not None
        for group, chosen in labelled_rows_by_group(rows, column, calendar, wanted):
            weights = rows.weights and rows.weights.take(chosen)
            yield group, Members(model.scores[chosen], model.status[chosen] == Status.POSITIVE, weights)


def _count_in_ranges(
    group: Group, members: Members, ranges: Histograms, limit: int
) -> Counts[tuple[Group, int]]:
    scores, heavy = members.scores, too_heavy(ranges, limit)
    sums = bin_sums(scores, members.is_positive.astype(np.float64), members.weights)
    items = Items(range_of(scores, ranges), scores, scores, sums)
    inside = items.take(np.flatnonzero(np.isin(items.group, heavy)))
    histograms = build_histograms(inside, len(ranges.low), _REFINING_BINS)
    filled = np.flatnonzero(histograms.sizes)
    return Counts.of([(group, int(index)) for index in filled], {}, histograms.take(filled))
