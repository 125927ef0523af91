"""Finishing one score range of the second scan on its own, and joining a group's ranges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.ranges import as_one_group
from binmetrics_spark.metrics.areas import Areas, measure_areas
from binmetrics_spark.metrics.curve import Curve, Surroundings
from binmetrics_spark.metrics.goals import goals_of
from binmetrics_spark.metrics.ranking import equal_error_point, separation
from binmetrics_spark.metrics.thinning import (
    CALIBRATION_QUANTILES,
    GAINS_QUANTILES,
    first_reaching,
    shape_points,
)
from binmetrics_spark.settings import Settings

# The detail kept for the intervals that are computed from the joined curve.
_KEPT_STEPS = 4096
# Inside a run of negatives, this many scores share a threshold.
_NEGATIVE_STRIDE = 64
_QUANTILES = np.union1d(GAINS_QUANTILES, CALIBRATION_QUANTILES)


class FinishedRange(NamedTuple):
    kept: Histograms
    areas: Areas


def surroundings_of(ranges: Histograms, index: int) -> Surroundings:
    positives, negatives = ranges.sum("positives"), ranges.sum("negatives")
    return Surroundings(
        positives[index + 1 :].sum(), negatives[index + 1 :].sum(), positives.sum(), negatives.sum()
    )


def finish_range(scores: Histograms, around: Surroundings, settings: Settings) -> FinishedRange:
    """`scores` has one bin per distinct score. The range's best point for every purpose is kept."""
    curve = Curve.of(_without_inner_negatives(scores, around, settings), around)
    last_positive = np.flatnonzero(curve.positives[0])[-1:][None]
    crossing = equal_error_point(curve)
    chosen = [
        *(goal.search(curve)[0] for goal in goals_of(settings)),
        separation(curve).argmax(axis=1, keepdims=True),
        crossing,
        np.maximum(crossing - 1, 0),
        first_reaching(curve, _QUANTILES),
        last_positive,  # recall 1, which rounded sums of weights can hide from a range
    ]
    kept = shape_points(curve, max(_KEPT_STEPS, settings.curve_points))
    kept[0, np.hstack(chosen)] = True
    return FinishedRange(curve.keeping(kept), measure_areas(curve, settings.max_fpr))


def join_ranges(ranges: Sequence[FinishedRange]) -> FinishedRange:
    ascending = sorted(ranges, key=lambda part: part.kept.low[0])
    areas = Areas(*(np.sum(terms, axis=0) for terms in zip(*(part.areas for part in ascending), strict=True)))
    return FinishedRange(as_one_group([part.kept for part in ascending]), areas)


def _without_inner_negatives(scores: Histograms, around: Surroundings, settings: Settings) -> Histograms:
    """Join neighbouring scores that only negatives have, which is most of them for a rare event.

    Their order changes no area, and a threshold among them is best only for goals that count rows.
    """
    if len(scores.low) <= _KEPT_STEPS:
        return scores
    positives, negatives = scores.sum("positives"), scores.sum("negatives")
    starts: Bools = positives > 0
    starts[1:] |= starts[:-1].copy()
    starts[::_NEGATIVE_STRIDE] = starts[-1] = True

    def keep_around(running: Floats, values: Floats) -> None:
        from_top = np.searchsorted(running, values)[:, None] + np.arange(-2, 3)
        starts[::-1][np.clip(from_top, 0, len(starts) - 1)] = True

    tp = np.cumsum(positives[::-1]) + around.positives_above
    fp = np.cumsum(negatives[::-1]) + around.negatives_above
    keep_around(tp + fp, np.append(_QUANTILES * (around.positives + around.negatives), settings.top_k))
    keep_around(
        tp * around.negatives + fp * around.positives, np.array([around.positives * around.negatives])
    )
    return scores.join_bins(np.flatnonzero(starts))
