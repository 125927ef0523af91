"""The paired DeLong test's per-row placements, found exactly, one score range at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import (
    WEIGHT_ROUNDING,
    Bools,
    Floats,
    Selection,
    offsets_of,
    rows_by_code,
    run_starts,
    sum_by,
)
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.counts.membership import labelled_rows_by_group
from binmetrics_spark.counts.paired import Side, of_challenger, side_of
from binmetrics_spark.counts.rows import Rows, Status, Weights
from binmetrics_spark.counts.state import Counts, merge_stream
from binmetrics_spark.engine.dataset import Collect, Shuffle, Slots, task_index
from binmetrics_spark.exact.ranges import range_of, surroundings_of, verify_rescan
from binmetrics_spark.exact.rescan import Rescan, periods_of
from binmetrics_spark.metrics.areas import moments, placements
from binmetrics_spark.metrics.curve import Curve

_ROW_BYTES = 32


class PairedRows(NamedTuple):
    """`scores` are ranked next. `carried` holds the other model's scores or, once ranked, its placements."""

    scores: Floats
    carried: Floats
    is_positive: Bools
    weights: Weights | None

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        scores, carried, is_positive = (np.concatenate([part[field] for part in parts]) for field in range(3))
        weights = [part.weights for part in parts if part.weights]
        if not weights:
            return cls(scores, carried, is_positive, None)
        values, squares = (
            np.concatenate([w.values for w in weights]),
            np.concatenate([w.squares for w in weights]),
        )
        return cls(scores, carried, is_positive, Weights(values, squares))

    def take(self, rows: Selection) -> Self:
        weights = self.weights and self.weights.take(rows)
        return type(self)(self.scores[rows], self.carried[rows], self.is_positive[rows], weights)

    def cut(self, ranges: Histograms) -> Iterator[tuple[int, Self]]:
        for index, rows in rows_by_code(range_of(self.scores, ranges), len(ranges.low)):
            yield index, self.take(rows)


def placement_sums(rescan: Rescan, ranges: Mapping[Group, Histograms]) -> list[Counts[Group]]:
    """Ranks every row twice, once for each model, and adds up each challenger's group."""
    settings, calendar = rescan.source.settings, rescan.calendar
    routes = _Routes(ranges, settings.range_rows)

    def by_baseline(batches: Iterator[Rows]) -> Iterator[Shuffle]:
        turns = count(task_index())
        for rows in batches:
            for name in settings.score[1:]:
                old, new = (rows.models[Side(name, is_baseline).model] for is_baseline in (True, False))
                assert old.scores is not None
                assert new.scores is not None
                both = PairedRows(old.scores, new.scores, new.status == Status.POSITIVE, rows.weights)
                for group, members in labelled_rows_by_group(rows, Side(name, True).model, calendar, ranges):
                    yield from routes.send(group, both.take(members), next(turns))

    def by_challenger(slots: Slots) -> Iterator[Shuffle]:
        for turn, (group, rows, places) in enumerate(routes.placed(slots), task_index()):
            swapped = rows._replace(scores=rows.carried, carried=places)
            yield from routes.send(side_of(group, False), swapped, turn)

    def add_up(slots: Slots) -> Iterator[Collect]:
        sums = (
            Counts.of([of_challenger(g)], sum_placements(rows, places))
            for g, rows, places in routes.placed(slots)
        )
        return (Collect("sums", counts) for counts in merge_stream(sums, settings.bins))

    tasks = rescan.engine.tasks_for(sum(its.sum("rows").sum() for its in ranges.values()) * _ROW_BYTES / 2)
    sent = rescan.rows(periods_of(ranges)).through(by_baseline)
    sent = sent.shuffle(tasks, in_turn=True).through(by_challenger)
    sums = sent.shuffle(tasks, in_turn=True).through(add_up)
    return rescan.engine.run(sums, "ranking the rows").collected["sums"]


def place_rows(rows: PairedRows, ranges: Histograms, index: int) -> Floats:
    """Each row's placement. `rows` is the whole of range `index`, or any part of it if it is one tie."""
    distinct = ranges.slice_bins(index, index + 1)
    bin_of_row = np.zeros(len(rows.scores), np.int64)
    if distinct.low[0] != distinct.high[0]:
        order = np.argsort(rows.scores)
        ordered = rows.take(order)
        starts = run_starts(ordered.scores)
        sums = bin_sums(ordered.scores, ordered.is_positive.astype(np.float64), ordered.weights)
        found = Histograms.of_one_group(ordered.scores, ordered.scores, sums).join_bins(starts)
        verify_rescan(found, distinct)
        distinct = found
        bin_of_row[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    of_negative, of_positive = placements(Curve.of(distinct, surroundings_of(ranges, index)))
    return np.where(
        rows.is_positive, of_positive[0, ::-1].take(bin_of_row), of_negative[0, ::-1].take(bin_of_row)
    )


def sum_placements(rows: PairedRows, of_model: Floats) -> dict[str, Floats]:
    """Mergeable sums for one group, where `rows.carried` holds the baseline's placements."""
    # The two models' ranges add up the weights in different orders, and that rounding is no difference.
    of_model = np.where(np.abs(of_model - rows.carried) < WEIGHT_ROUNDING, rows.carried, of_model)
    label = rows.is_positive.view(np.int8)
    weights = rows.weights or Weights(*np.ones((2, len(label))))
    squares = np.stack([weights.squares * ~rows.is_positive, weights.squares * rows.is_positive])
    change = np.broadcast_to(of_model - rows.carried, squares.shape)
    return {
        "placed_rows": np.array([float(len(label))]),
        "model_placements": sum_by(label, weights.values * of_model, 2)[1:],
        "baseline_placements": sum_by(label, weights.values * rows.carried, 2)[1:],
        "placement_moments": moments(squares, change)[None],
    }


class _Routes:
    """A slot for each score range. One score with very many rows needs no sorting, and gets several."""

    def __init__(self, ranges: Mapping[Group, Histograms], range_rows: int) -> None:
        self.ranges, self.groups = ranges, list(ranges)
        whole = Histograms.concat(list(ranges.values()))
        self.first_range = dict(zip(ranges, whole.offsets.tolist(), strict=False))
        self.group_of_range = whole.group_of_bin
        self.widths = np.where(whole.low == whole.high, np.ceil(whole.sum("rows") / range_rows), 1).astype(
            int
        )
        self.first_slot = offsets_of(self.widths)

    def send(self, group: Group, rows: PairedRows, turn: int) -> Iterator[Shuffle]:
        for index, part in rows.cut(self.ranges[group]):
            at = self.first_range[group] + index
            yield Shuffle(int(self.first_slot[at] + turn % self.widths[at]), part)

    def placed(self, slots: Slots) -> Iterator[tuple[Group, PairedRows, Floats]]:
        for slot, parts in slots:
            at = int(np.searchsorted(self.first_slot, slot, side="right")) - 1
            group, rows = self.groups[self.group_of_range[at]], PairedRows.concat(list(parts))
            yield group, rows, place_rows(rows, self.ranges[group], at - self.first_range[group])
