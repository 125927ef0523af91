"""Exact ranking metrics: sorted runs, cut into score ranges that are each finished on their own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from binmetrics_spark.counts.arrays import Bools, bundles, offsets_of
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.ranges import (
    changed_between_scans,
    cut_runs,
    merge_runs,
    plan_ranges,
    verify_rescan,
)
from binmetrics_spark.counts.rows import Rows, Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics.areas import Areas
from binmetrics_spark.metrics.exact import FinishedRange, finish_range, join_ranges, surroundings_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.cluster import Note, Output, Routed, Slots
from binmetrics_spark.pipeline.rescan import Rescan, members_of, periods_of
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.evaluation import final_tables

_GROUPS_PER_BLOCK = 32
_BYTES_PER_GROUP = 256 << 10  # of the thresholds that are kept


def deferred(inputs: MetricInput, wanted: Bools) -> Counts[Group]:
    """What the second scan needs to know of some groups: their sums, and score ranges in place of bins."""
    counts, rows = inputs.counts.take(np.flatnonzero(wanted)), inputs.settings.range_rows
    ranges = [plan_ranges(counts.labelled.group(index), rows) for index in range(len(counts))]
    return Counts.of(counts.keys, counts.sums, Histograms.concat(ranges))


def finish_exactly(rescan: Rescan, plan: Counts[Group]) -> None:
    cluster, settings, calendar = rescan.cluster, rescan.source.settings, rescan.calendar
    plan = plan.take(np.array(sorted(range(len(plan)), key=plan.keys.__getitem__)))
    ranges = rescan.refine({group: plan.labelled.group(row) for row, group in enumerate(plan.keys)})
    first_slots = offsets_of(np.array([len(ranges[group].low) for group in plan.keys]))
    first_slot = dict(zip(plan.keys, first_slots.tolist(), strict=False))

    def sort_and_cut(batches: Iterator[Rows]) -> Iterator[Routed]:
        for rows in batches:
            for group, members in members_of(rows, calendar, ranges):
                model, weights = rows.models[group.model], rows.weights and rows.weights.take(members)
                assert model.scores is not None
                is_positive = model.status[members] == Status.POSITIVE
                for index, run in cut_runs(model.scores[members], is_positive, weights, ranges[group]):
                    yield Routed(first_slot[group] + index, run)

    def finish_ranges(slots: Slots) -> Iterator[Routed]:
        for slot, runs in slots:
            row = int(np.searchsorted(first_slots, slot, side="right")) - 1
            its_ranges, index = ranges[plan.keys[row]], slot - int(first_slots[row])
            scores = merge_runs(list(runs))
            verify_rescan(scores, its_ranges.slice_bins(index, index + 1))
            yield Routed(row, finish_range(scores, surroundings_of(its_ranges, index), settings))

    def finish_groups(slots: Slots) -> Iterator[Output]:
        def joined(row: int, parts: Sequence[FinishedRange]) -> tuple[int, FinishedRange]:
            if len(parts) != len(ranges[plan.keys[row]].low):
                raise changed_between_scans()
            return row, join_ranges(parts)

        groups = (joined(row, list(parts)) for row, parts in slots)
        for _, of_model in groupby(groups, lambda group: plan.keys[group[0]].model):
            for block in bundles(of_model, lambda _: 1, _GROUPS_PER_BLOCK):
                yield from final_tables(_metric_input(plan, dict(block), settings))
                yield Note("finished", len(block))

    row_bytes = 32 if settings.weight else 8
    flow = cluster.start(rescan.rows(periods_of(plan.keys)), sort_and_cut)
    flow = flow.then(
        cluster.tasks_for(plan.labelled.sum("rows").sum() * row_bytes), finish_ranges, in_turn=True
    )
    flow = flow.then(cluster.tasks_for(len(plan) * _BYTES_PER_GROUP), finish_groups)
    if sum(flow.finish("sorting the scores for exact metrics").notes["finished"]) != len(plan):
        raise changed_between_scans()


def _metric_input(plan: Counts[Group], finished: dict[int, FinishedRange], settings: Settings) -> MetricInput:
    kept, areas = zip(*finished.values(), strict=True)
    counts = replace(plan.take(np.array(list(finished))), labelled=Histograms.concat(kept))
    return MetricInput(counts, settings, exact_areas=Areas(*map(np.concatenate, zip(*areas, strict=True))))
