"""What the second scans share: reading some groups' rows again, and score ranges of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.counts.membership import rows_by_groups
from binmetrics_spark.counts.periods import Calendar, PeriodRule, day_of
from binmetrics_spark.counts.rows import Rows, Status, Statuses, Weights
from binmetrics_spark.counts.scan_stats import InputSummary, rows_by_period
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import only_periods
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
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.goals import unsettled_bins
from binmetrics_spark.metrics.metric_input import by_label
from binmetrics_spark.sources.decoding import decoded
from binmetrics_spark.sources.source import Source, files_of
from binmetrics_spark.store.ledger import Ledger

_REFINING_BINS = 4096


class Members(NamedTuple):
    """The rows of one group."""

    scores: Floats
    status: Statuses
    weights: Weights | None

    @property
    def is_positive(self) -> Bools:
        return np.asarray(self.status == Status.POSITIVE.value)


class _Splitting(NamedTuple):
    to_split: Callable[[Histograms], Ints]  # which of one group's ranges
    joined: Callable[[Histograms], Histograms]  # the new ranges, from the fine bins of an old one
    up_to: Status  # the rows that the ranges hold
    sums: Callable[[Members], dict[str, Floats]]


@dataclass
class Rescan:
    engine: Engine
    source: Source
    ledger: Ledger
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
        if PeriodRule(self.source.plan.timing).hourly:
            return stored
        return {day_of(base): pairs for base, pairs in stored.items()} | stored

    def rows_of(self, periods: Collection[tuple[str, str]]) -> int:
        return rows_by_period(self.ledger.stats, only_periods(self.summary.calendar, periods)).total()

    def rows(self, periods: Collection[tuple[str, str]], needs_labels: bool = True) -> Dataset[Rows]:
        """Only the partitions that have such rows in these periods, and have not expired, are opened."""
        plan, prepare = self.source.plan.without("feature"), self.prepare
        bases = only_periods(self.summary.calendar, periods).keys()
        present, is_hourly = self.ledger.present, PeriodRule(plan.timing).hourly
        names = [
            entry.partition
            for entry in present
            if (entry.labelled_periods if needs_labels else entry.periods) & bases
        ]
        self.partitions_read.update(names)
        hidden = {
            (entry.partition, at if is_hourly else day_of(at)) for entry in present for at in entry.hidden
        }
        size = sum(file.size for file in files_of(self.source, names))
        scanned = decoded(plan, size, self.source.batches(names, plan))
        return scanned.through(
            lambda items: (prepare(_without(hidden, item.rows)) for item in items if item.rows)
        )

    def refine(self, ranges: Mapping[Group, Histograms]) -> dict[Group, Histograms]:
        """Count the heavy ranges more finely, until each fits a task."""
        limit = self.source.plan.measuring.range_rows
        to_split, joined = partial(too_heavy, range_rows=limit), partial(plan_ranges, range_rows=limit)
        return self._split(ranges, _Splitting(to_split, joined, Status.POSITIVE, _sums_of_labelled))

    def settle_budgets(self, all_scores: Mapping[Group, Histograms]) -> dict[Group, Histograms]:
        """Count the bins in which a budget of `top_k` runs out more finely, until each is a single score."""
        to_split = partial(unsettled_bins, self.source.plan.measuring.top_k)
        return self._split(
            all_scores, _Splitting(to_split, lambda bins: bins, Status.UNLABELLED, _sums_of_all)
        )

    def _split(self, ranges: Mapping[Group, Histograms], how: _Splitting) -> dict[Group, Histograms]:
        ranges = dict(ranges)
        while chosen := {group: found for group in ranges if len(found := how.to_split(ranges[group]))}:
            finer: dict[Group, dict[int, Histograms]] = defaultdict(dict)
            for (group, index), parts in self._count_finely({g: ranges[g] for g in chosen}, chosen, how):
                verify_rescan(parts, ranges[group].slice_bins(index, index + 1))
                finer[group][index] = parts
            if any(len(finer[group]) < len(indices) for group, indices in chosen.items()):
                raise changed_between_scans()
            ranges |= {group: replace_ranges(ranges[group], parts) for group, parts in finer.items()}
        return ranges

    def _count_finely(
        self, ranges: Mapping[Group, Histograms], chosen: Mapping[Group, Ints], how: _Splitting
    ) -> list[tuple[tuple[Group, int], Histograms]]:
        calendar = self.calendar
        batches = self.rows(periods_of(ranges), needs_labels=how.up_to < Status.UNLABELLED)
        tree = MergeTree[tuple[Group, int]](batches.tasks, self.engine.cores, _REFINING_BINS)

        def count(batches: Iterator[Rows]) -> Iterator[Counts[tuple[Group, int]]]:
            for rows in batches:
                for groups, members in members_of(rows, calendar, ranges, how.up_to):
                    yield from (_count_in_ranges(g, members, ranges[g], chosen[g], how) for g in groups)

        def split(merged: Iterator[Counts[tuple[Group, int]]]) -> Iterator[Collect]:
            for counts in merged:
                for row, key in enumerate(counts.keys):
                    yield Collect("ranges", (key, how.joined(counts.labelled.group(row))))

        finer = tree.gather(batches.through(count).through(tree.send_all)).through(split)
        return self.engine.run(finer, "splitting crowded score ranges").collected["ranges"]


def _without(hidden: Collection[tuple[str, str]], rows: Rows) -> Rows:
    """Ignores the rows of these partitions and periods, for which history stands in."""
    if not hidden:
        return rows
    is_hidden = cross(rows.partition, rows.period).expand(hidden.__contains__, np.bool_)
    models = {
        name: replace(model, status=np.where(is_hidden, np.int8(Status.IGNORED), model.status))
        for name, model in rows.models.items()
    }
    return replace(rows, models=models)


def periods_of(groups: Collection[Group]) -> set[tuple[str, str]]:
    return {(group.grain, group.period) for group in groups}


def members_of(
    rows: Rows, calendar: Calendar, wanted: Collection[Group], up_to: Status = Status.POSITIVE
) -> Iterator[tuple[list[Group], Members]]:
    for column in rows.models if rows.model else {group.model for group in wanted}:
        if (model := rows.models[column]).scores is None:
            continue
        for groups, chosen in rows_by_groups(rows, column, calendar, wanted, up_to):
            weights = rows.weights and rows.weights.take(chosen)
            yield groups, Members(model.scores[chosen], model.status[chosen], weights)


def _sums_of_labelled(members: Members) -> dict[str, Floats]:
    return bin_sums(members.scores, members.is_positive.astype(np.float64), members.weights)


def _sums_of_all(members: Members) -> dict[str, Floats]:
    weights, is_positive = members.weights, members.is_positive
    both = (weights.values, weights.as_logged.values) if weights else (np.ones(len(is_positive)),) * 2
    weighted, logged = (Rate(is_positive * weight, ~is_positive * weight) for weight in both)
    return by_label(weighted, logged, members.status != Status.UNLABELLED.value)


def _count_in_ranges(
    group: Group, members: Members, ranges: Histograms, chosen: Ints, how: _Splitting
) -> Counts[tuple[Group, int]]:
    range_of_row = range_of(members.scores, ranges)
    rows = np.flatnonzero(np.isin(range_of_row, chosen))
    inside = Members(
        members.scores[rows], members.status[rows], members.weights and members.weights.take(rows)
    )
    items = Items(range_of_row[rows], inside.scores, inside.scores, how.sums(inside))
    histograms = build_histograms(items, len(ranges.low), _REFINING_BINS)
    filled = np.flatnonzero(histograms.sizes)
    return Counts.of([(group, int(index)) for index in filled], {}, histograms.take(filled))
