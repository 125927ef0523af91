"""What the paired tests of rankings need of each row, found exactly, one score range at a time.

That is its placement, for DeLong's test, and its influence on the average precision.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import (
    WEIGHT_ROUNDING,
    Bools,
    Codes,
    Floats,
    Ints,
    Selection,
    offsets_of,
    rows_by_code,
    run_starts,
    sum_by,
)
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.hashing import NO_UNIT, buckets_of
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.counts.membership import rows_by_groups
from binmetrics_spark.counts.paired import Side, side_of
from binmetrics_spark.counts.rows import Rows, Status, Weights
from binmetrics_spark.counts.state import Buckets, Counts
from binmetrics_spark.counts.weeks import Period, only_periods
from binmetrics_spark.engine.dataset import Dataset, Shards, Shuffle, task_index
from binmetrics_spark.engine.merge_tree import shard_of
from binmetrics_spark.exact.ranges import (
    changed_between_scans,
    have_same_outline,
    outline_of,
    range_of,
    surroundings_of,
    verify_rescan,
)
from binmetrics_spark.exact.ranks import SortedRange, sorted_ranges
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.metrics.areas import moments, placements
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.intervals import precision_pulls

CHANGES = ("placement_changes", "influence_changes")  # the sums of each bucket
_ROW_BYTES = 40
_NO_PULL = np.zeros(2)


class PairedRows(NamedTuple):
    """`scores` are ranked next. `carried` holds the other model's scores or, once ranked, its terms."""

    scores: Floats
    carried: Floats  # rows, or rows x [placement, influence]
    is_positive: Bools
    weights: Weights | None
    buckets: Codes | None

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        scores, carried, is_positive = (np.concatenate([part[field] for part in parts]) for field in range(3))
        weights = [part.weights for part in parts if part.weights]
        buckets = None if parts[0].buckets is None else np.concatenate([part[-1] for part in parts])
        if not weights:
            return cls(scores, carried, is_positive, None, buckets)
        values, squares = (
            np.concatenate([w.values for w in weights]),
            np.concatenate([w.squares for w in weights]),
        )
        return cls(scores, carried, is_positive, Weights(values, squares), buckets)

    def take(self, rows: Selection) -> Self:
        weights = self.weights and self.weights.take(rows)
        # Indexing rows of two numbers is several times slower than taking them.
        carried = self.carried[rows] if isinstance(rows, slice) else self.carried.take(rows, axis=0)
        buckets = None if self.buckets is None else self.buckets[rows]
        return type(self)(self.scores[rows], carried, self.is_positive[rows], weights, buckets)

    def swapped(self, terms: Floats) -> Self:
        """Once one model is ranked, for ranking the other."""
        return self._replace(scores=self.carried, carried=terms)

    def cut(self, ranges: Histograms) -> Iterator[tuple[int, Self]]:
        for index, rows in rows_by_code(range_of(self.scores, ranges), len(ranges.low)):
            yield index, self.take(rows)


def placement_sums(
    rescan: Rescan,
    periods: Collection[Period],
    wanted: Mapping[Group, int],
    ranges: Mapping[Group, Histograms],
) -> Dataset[Counts[Group]]:
    """Ranks every row twice, once for each model. The sums come under the challenger's side of each group.

    `wanted` has the rows of some groups of the `periods`, under the baseline's side.
    `ranges` has the groups that are too large for one task.
    """
    plan, calendar = rescan.source.plan, only_periods(rescan.calendar, periods)
    rows_sent = sum(wanted.values())
    tasks = rescan.engine.tasks_for(rows_sent * _ROW_BYTES)
    shared_shards = max(tasks, math.ceil(rows_sent / plan.measuring.range_rows))
    routes = _Routes(ranges, _pulls_from_below(rescan, ranges), plan.measuring.range_rows, shared_shards)

    def by_baseline(batches: Iterator[Rows]) -> Iterator[Shuffle]:
        turns = count(task_index())
        for rows in batches:
            buckets = None if rows.units is None else buckets_of(rows.units)
            for name in plan.heads.paired_challengers:
                old, new = (rows.models[Side(name, is_baseline).model] for is_baseline in (True, False))
                assert old.scores is not None
                assert new.scores is not None
                both = PairedRows(
                    old.scores, new.scores, new.status == Status.POSITIVE, rows.weights, buckets
                )
                for groups, members in rows_by_groups(rows, Side(name, True).model, calendar, wanted):
                    own = both.take(members)
                    yield from (sent for group in groups for sent in routes.send(group, own, next(turns)))

    def by_challenger(shards: Shards) -> Iterator[Shuffle]:
        for turn, (shard, parts) in enumerate(shards, task_index()):
            if routes.is_shared(shard):
                yield Shuffle(shard, Counts.concat(list(_of_whole_groups(parts))))
            else:
                group, rows, places = routes.placed(shard, parts)
                yield from routes.send(side_of(group, False), rows.swapped(places), turn)

    def add_up(shards: Shards) -> Iterator[Counts[Group]]:
        for shard, parts in shards:
            if routes.is_shared(shard):
                yield from parts
            else:
                group, rows, places = routes.placed(shard, parts)
                yield sum_placements(group, rows, places)

    sent = rescan.rows(periods).through(by_baseline)
    sent = sent.shuffle(tasks, in_turn=True).through(by_challenger)
    return sent.shuffle(tasks, in_turn=True).through(add_up)


def verify_placed(sums: Mapping[str, Floats], sides: Sequence[Histograms]) -> None:
    """Of one group: that the second scan saw the rows of the first. The challenger's side comes first."""
    rows = sides[0].sum("rows").sum()
    is_same = sums.get("placed_rows", np.zeros(1)).item() == rows
    if is_same and (seen := sums.get("outlines")) is not None and seen.any():
        is_same = all(map(have_same_outline, seen[0], map(outline_of, sides)))
    if not is_same:
        raise changed_between_scans()


def _of_whole_groups(parts: Iterable[tuple[Group, PairedRows]]) -> Iterator[Counts[Group]]:
    by_group = defaultdict(list)
    for group, part in parts:
        by_group[group].append(part)
    return (of_whole_group(group, PairedRows.concat(of_group)) for group, of_group in by_group.items())


def of_whole_group(group: Group, rows: PairedRows) -> Counts[Group]:
    of_baseline, bins = distinct_scores(rows)
    rows = rows.swapped(_terms(Curve.of(of_baseline), bins, rows.is_positive))
    of_model, bins = distinct_scores(rows)
    counts = sum_placements(side_of(group, False), rows, _terms(Curve.of(of_model), bins, rows.is_positive))
    outlines = np.array([[outline_of(of_model), outline_of(of_baseline)]])
    return replace(counts, sums=counts.sums | {"outlines": outlines})


def _pulls_from_below(rescan: Rescan, ranges: Mapping[Group, Histograms]) -> dict[Group, Floats]:
    """Ranges x [negative, positive]: a row's pull on the precisions in all lower ranges. It takes a scan."""
    pulls = {group: np.zeros((len(bins.low), 2)) for group, bins in ranges.items()}

    def own_pulls(found: SortedRange) -> tuple[Group, int, list[float]]:
        # Bins without a positive pull nothing, so each joins the nearest below it that has one.
        scores = found.scores.join_bins(np.union1d(0, np.flatnonzero(found.scores.sum("positives"))))
        at_the_top = [pull[0, 0] for pull in precision_pulls(Curve.of(scores, found.around))]
        return found.group, found.number, at_the_top

    if several := {group: bins for group, bins in ranges.items() if len(bins.low) > 1}:
        found = rescan.engine.collect(sorted_ranges(rescan, several).map(own_pulls), "sorting the scores")
        for group, number, own in found:
            pulls[group][number] = own
    return {group: np.vstack([[0, 0], own[:-1].cumsum(axis=0)]) for group, own in pulls.items()}


def place_rows(rows: PairedRows, ranges: Histograms, index: int, from_below: Floats) -> Floats:
    """Rows x [placement, influence]. `rows` is all of range `index`, or any part of it if it is one tie."""
    distinct = ranges.slice_bins(index, index + 1)
    bin_of_row = np.zeros(len(rows.scores), np.int64)
    if distinct.low[0] != distinct.high[0]:
        found, bin_of_row = distinct_scores(rows)
        verify_rescan(found, distinct)
        distinct = found
    return _terms(
        Curve.of(distinct, surroundings_of(ranges, index)), bin_of_row, rows.is_positive, from_below
    )


def distinct_scores(rows: PairedRows) -> tuple[Histograms, Ints]:
    """A bin for each, and each row's bin."""
    order = np.argsort(rows.scores)
    ordered, bin_of_row = rows.take(order), np.empty(len(order), np.int64)
    starts = run_starts(ordered.scores)
    sums = bin_sums(ordered.scores, ordered.is_positive.astype(np.float64), ordered.weights)
    bin_of_row[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return Histograms.of_one_group(ordered.scores, ordered.scores, sums).join_bins(starts), bin_of_row


def terms_of_bins(curve: Curve, from_below: Floats = _NO_PULL) -> Floats:
    """Of one group: [negative, positive] x bins, from the lowest score up, x [placement, influence]."""
    pulls = precision_pulls(curve)
    influences = (pulls[0] + from_below[0], curve.precision + pulls[1] + from_below[1])
    return np.stack([np.vstack(terms)[:, ::-1] for terms in (placements(curve), influences)], axis=2)


def _terms(curve: Curve, bin_of_row: Ints, is_positive: Bools, from_below: Floats = _NO_PULL) -> Floats:
    terms = terms_of_bins(curve, from_below)
    return np.asarray(terms.reshape(-1, 2).take(terms.shape[1] * is_positive + bin_of_row, axis=0))


def sum_placements(group: Group, rows: PairedRows, of_model: Floats) -> Counts[Group]:
    """Mergeable sums for one group, where `rows.carried` holds the baseline's terms."""
    # The two models' ranges add up the weights in different orders, and that rounding is no difference.
    of_model = np.where(np.abs(of_model - rows.carried) < WEIGHT_ROUNDING, rows.carried, of_model)
    label = rows.is_positive.view(np.int8)
    weights = rows.weights or Weights(*np.ones((2, len(label))))
    squares = np.stack([weights.squares * ~rows.is_positive, weights.squares * rows.is_positive])
    placed, influenced = (np.broadcast_to(change, squares.shape) for change in (of_model - rows.carried).T)
    sums = {
        "placed_rows": np.array([float(len(label))]),
        "model_placements": sum_by(label, weights.values * of_model[:, 0], 2)[1:],
        "baseline_placements": sum_by(label, weights.values * rows.carried[:, 0], 2)[1:],
        "placement_moments": moments(squares, placed)[None],
        "model_influences": np.array([(weights.values * of_model[:, 1]).sum()]),
        "baseline_influences": np.array([(weights.values * rows.carried[:, 1]).sum()]),
        "influence_moments": moments(squares, influenced)[None],
    }
    if rows.buckets is None:
        return Counts.of([group], sums)
    codes, size = rows.buckets * np.int64(2) + label, 2 * (NO_UNIT + 1)
    changes = {
        name: sum_by(codes, weights.values * change[0], size).reshape(-1, 2)
        for name, change in zip(CHANGES, (placed, influenced), strict=True)
    }
    parts = Counts.of([*range(NO_UNIT + 1)], changes).take(np.flatnonzero(np.bincount(rows.buckets)))
    return replace(Counts.of([group], sums), buckets=Buckets(np.array([0, len(parts)]), parts))


class _Routes:
    """A shard for each score range, and after those some that whole groups share.

    One score with very many rows needs no sorting, and gets several.
    """

    def __init__(
        self, ranges: Mapping[Group, Histograms], pulls: Mapping[Group, Floats], range_rows: int, shared: int
    ) -> None:
        self.ranges, self.pulls, self.groups, self.shared = ranges, pulls, list(ranges), shared
        whole = Histograms.concat([*ranges.values(), Histograms.empty(0)])
        self.first_range = dict(zip(ranges, whole.offsets.tolist(), strict=False))
        self.group_of_range = whole.group_of_bin
        self.widths = np.where(whole.low == whole.high, np.ceil(whole.sum("rows") / range_rows), 1).astype(
            int
        )
        self.first_shard = offsets_of(self.widths)

    def is_shared(self, shard: int) -> bool:
        return bool(shard >= self.first_shard[-1])

    def send(self, group: Group, rows: PairedRows, turn: int) -> Iterator[Shuffle]:
        if group not in self.ranges:
            yield Shuffle(int(self.first_shard[-1]) + shard_of(group, self.shared), (group, rows))
            return
        for index, part in rows.cut(self.ranges[group]):
            at = self.first_range[group] + index
            yield Shuffle(int(self.first_shard[at] + turn % self.widths[at]), part)

    def placed(self, shard: int, parts: Iterable[PairedRows]) -> tuple[Group, PairedRows, Floats]:
        at = int(np.searchsorted(self.first_shard, shard, side="right")) - 1
        group, rows = self.groups[self.group_of_range[at]], PairedRows.concat(list(parts))
        index = at - self.first_range[group]
        return group, rows, place_rows(rows, self.ranges[group], index, self.pulls[group][index])
