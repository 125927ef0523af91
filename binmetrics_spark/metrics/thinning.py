"""Choosing few points of a curve: to keep its shape, and to cut it at shares of the rows."""

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Bools, Floats, Ints
from binmetrics_spark.metrics.curve import Curve

GAINS_QUANTILES = np.array([1, 2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]) / 100
CALIBRATION_QUANTILES = np.arange(1, 11) / 10


def shape_points(curve: Curve, steps: int) -> Bools:
    """The points that begin a new step along the curve, and those that precede a long jump.

    The rule is local, so score ranges apply it on their own. It keeps at most `steps` + 2 points.
    """
    kept = np.empty_like(curve.is_real)
    for groups in curve.cache_sized:
        advance = np.diff((curve.progress[groups] * (steps / 3)).astype(np.int32), axis=1)
        kept[groups] = advance > 0
        kept[groups, :-1] |= advance[:, 1:] > 1
    kept[:, 0] = True
    return kept


def thinned(curve: Curve, points: int) -> Bools:
    """At most `points` per group, ends included: all of them where there are no more."""
    kept, sizes = shape_points(curve, points - 2), curve.histograms.sizes
    kept[np.arange(len(kept)), sizes - 1] = kept[sizes <= points] = True
    return kept & curve.is_real


def first_reaching(curve: Curve, shares: Floats) -> Ints:
    """Groups x shares: the highest threshold that flags at least that share of the rows."""
    goals = shares * (1 - WEIGHT_ROUNDING) * (curve.all_positives + curve.all_negatives)
    flagged = (row for groups in curve.cache_sized for row in curve.tp[groups] + curve.fp[groups])
    points = np.array([row.searchsorted(its) for row, its in zip(flagged, goals, strict=True)])
    return np.asarray(np.minimum(points, np.maximum(curve.histograms.sizes[:, None] - 1, 0)))
