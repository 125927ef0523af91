"""Exact ranking metrics: sorted runs, cut into score ranges that are each finished on their own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, bundles
from binmetrics_spark.counts.compiled import load_loops_for
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.losses import corrected
from binmetrics_spark.counts.periods import short_windows
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Collect, Collected, Dataset, Shards, Shuffle
from binmetrics_spark.exact.ranges import (
    as_one_group,
    changed_between_scans,
    cut_run,
    merge_runs,
    plan_ranges,
    sorted_runs,
    surroundings_of,
    verify_rescan,
)
from binmetrics_spark.exact.rescan import Rescan, members_of, periods_of
from binmetrics_spark.metrics.areas import Areas, measure_areas
from binmetrics_spark.metrics.curve import (
    CALIBRATION_QUANTILES,
    GAINS_QUANTILES,
    Curve,
    Surroundings,
    corner_starts,
    first_reaching,
    shape_points,
)
from binmetrics_spark.metrics.goals import goals_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.ranking import equal_error_point, separation
from binmetrics_spark.plan import Plan

_GROUPS_PER_BLOCK = 32
_BYTES_PER_GROUP = 256 << 10  # of the thresholds that are kept
# The detail kept for the intervals that are computed from the joined curve.
_KEPT_STEPS = 4096
# Inside a run of negatives, this many scores share a threshold.
_NEGATIVE_STRIDE = 64
_QUANTILES = np.union1d(GAINS_QUANTILES, CALIBRATION_QUANTILES)


class SortedRange(NamedTuple):
    group: Group
    number: int  # among the group's ranges
    scores: Histograms  # a bin for each distinct one
    around: Surroundings


class FinishedRange(NamedTuple):
    kept: Histograms
    areas: Areas


def deferred(inputs: MetricInput, wanted: Bools) -> Counts[Group]:
    """What the second scan needs to know of some groups: their sums, and score ranges in place of bins."""
    counts, rows = inputs.counts.take(np.flatnonzero(wanted)), inputs.measuring.range_rows
    ranges = [plan_ranges(counts.labelled.group(index), rows) for index in range(len(counts))]
    return Counts.of(counts.keys, counts.sums, Histograms.concat(ranges))


def made_exact(
    rescan: Rescan, loose: Counts[Group], plan: Plan, work: Callable[[MetricInput], Iterable[Any]]
) -> Dataset[Any]:
    """Hands the `deferred` groups to `work`. What it collects beside that is for `require_finished`."""
    engine, calendar, gaps = rescan.engine, rescan.calendar, rescan.summary.gaps
    loose = loose.take(np.array(sorted(range(len(loose)), key=loose.keys.__getitem__)))
    ranges = rescan.refine({group: loose.labelled.group(row) for row, group in enumerate(loose.keys)})
    row_of, short = {group: row for row, group in enumerate(loose.keys)}, short_windows(calendar)

    def finish(found: SortedRange) -> Shuffle:
        return Shuffle(row_of[found.group], finish_range(found.scores, found.around, plan))

    def finish_groups(shards: Shards) -> Iterator[Any]:
        def joined(row: int, parts: Sequence[FinishedRange]) -> tuple[int, FinishedRange]:
            if len(parts) != len(ranges[loose.keys[row]].low):
                raise changed_between_scans()
            return row, join_ranges(parts)

        groups = (joined(row, list(parts)) for row, parts in shards)
        for _, of_model in groupby(groups, lambda group: loose.keys[group[0]].model):
            for block in bundles(of_model, lambda _: 1, _GROUPS_PER_BLOCK):
                yield from work(
                    replace(_metric_input(loose, dict(block), plan), short_windows=short, gaps=gaps)
                )
                yield Collect("finished", len(block))

    finished = sorted_ranges(rescan, ranges).map(finish)
    return finished.shuffle(engine.tasks_for(len(loose) * _BYTES_PER_GROUP)).through(finish_groups)


def sorted_ranges(rescan: Rescan, ranges: Mapping[Group, Histograms]) -> Dataset[SortedRange]:
    calendar, groups, whole = rescan.calendar, list(ranges), Histograms.concat(list(ranges.values()))
    first_shards = whole.offsets
    first_shard = dict(zip(groups, first_shards.tolist(), strict=False))

    def sort_and_cut(batches: Iterator[Rows]) -> Iterator[Shuffle]:
        for rows in batches:
            for alike, members in members_of(rows, calendar, ranges):
                runs = sorted_runs(members.scores, members.is_positive, members.weights)
                for group, run in product(alike, runs):
                    cut = cut_run(run, ranges[group])
                    yield from (Shuffle(first_shard[group] + index, part) for index, part in cut)

    def merge(shards: Shards) -> Iterator[SortedRange]:
        load_loops_for(size)
        for shard, runs in shards:
            group = groups[int(np.searchsorted(first_shards, shard, side="right")) - 1]
            scores, index = merge_runs(list(runs)), shard - first_shard[group]
            verify_rescan(scores, ranges[group].slice_bins(index, index + 1))
            yield SortedRange(group, index, scores, surroundings_of(ranges[group], index))

    size = whole.sum("rows").sum() * (32 if rescan.source.plan.heads.is_weighted else 8)
    runs = rescan.rows(periods_of(groups)).through(sort_and_cut)
    return runs.shuffle(rescan.engine.tasks_for(size), in_turn=True).through(merge)


def require_finished(collected: Collected, loose: Counts[Group]) -> None:
    if sum(collected["finished"]) != len(loose):
        raise changed_between_scans()


def _metric_input(loose: Counts[Group], finished: dict[int, FinishedRange], plan: Plan) -> MetricInput:
    kept, areas = zip(*finished.values(), strict=True)
    counts = replace(loose.take(np.array(list(finished))), labelled=Histograms.concat(kept))
    return MetricInput(
        counts, plan.heads, plan.measuring, exact_areas=Areas(*map(np.concatenate, zip(*areas, strict=True)))
    )


def finish_range(scores: Histograms, around: Surroundings, plan: Plan) -> FinishedRange:
    """`scores` has one bin per distinct score. The range's best point for every purpose is kept."""
    if plan.heads.negatives_kept_in_training < 1:
        total = corrected(scores.low, plan.heads) * (scores.sum("positives") + scores.sum("negatives"))
        scores = replace(scores, sums=scores.sums | {"score_sum": total})
    curve = Curve.of(_without_inner_negatives(scores, around), around)
    last_positive = np.flatnonzero(curve.positives[0])[-1:][None]
    crossing = equal_error_point(curve)
    chosen = [
        *(goal.search(curve)[0] for goal in goals_of(plan.measuring)),
        separation(curve).argmax(axis=1, keepdims=True),
        crossing,
        np.maximum(crossing - 1, 0),
        first_reaching(curve, _QUANTILES),
        last_positive,  # recall 1, which rounded sums of weights can hide from a range
    ]
    kept = shape_points(curve, curve.progress, _KEPT_STEPS)
    kept |= shape_points(curve, curve.error_progress, plan.measuring.curve_points - 2)
    kept[0, np.hstack(chosen)] = True
    return FinishedRange(curve.keeping(kept), measure_areas(curve, plan.measuring.partial_fpr))


def join_ranges(ranges: Sequence[FinishedRange]) -> FinishedRange:
    ascending = sorted(ranges, key=lambda part: part.kept.low[0])
    areas = Areas(*(np.sum(terms, axis=0) for terms in zip(*(part.areas for part in ascending), strict=True)))
    return FinishedRange(as_one_group([part.kept for part in ascending]), areas)


def _without_inner_negatives(scores: Histograms, around: Surroundings) -> Histograms:
    """The corners, and enough thresholds between them for the curve's shape and the goals that count rows."""
    if len(scores.low) <= _KEPT_STEPS:
        return scores
    starts, strides = corner_starts(scores), np.arange(0, len(scores.low), _NEGATIVE_STRIDE)
    starts[strides] = True

    def keep_around(running: Floats, values: Floats) -> None:
        """Every score of the stride in which the running sum reaches each value, and of its neighbours."""
        reached = strides[::-1].take(np.searchsorted(running, values), mode="clip")
        near = reached[:, None] + np.arange(-_NEGATIVE_STRIDE, 2 * _NEGATIVE_STRIDE)
        starts[np.clip(near, 0, len(starts) - 1)] = True

    tp, fp = (
        np.cumsum(np.add.reduceat(scores.sum(name), strides)[::-1]) + above
        for name, above in (("positives", around.positives_above), ("negatives", around.negatives_above))
    )
    keep_around(tp + fp, _QUANTILES * (around.positives + around.negatives))
    keep_around(
        tp * around.negatives + fp * around.positives, np.array([around.positives * around.negatives])
    )
    return scores.join_bins(np.flatnonzero(starts))
