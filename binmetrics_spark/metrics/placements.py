"""The paired DeLong test's per-row placements, found exactly, one score range at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import (
    WEIGHT_ROUNDING,
    Bools,
    Floats,
    Selection,
    rows_by_code,
    run_starts,
    sum_by,
)
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.counts.ranges import range_of, verify_rescan
from binmetrics_spark.counts.rows import Weights
from binmetrics_spark.metrics.areas import moments, placements
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.exact import surroundings_of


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
