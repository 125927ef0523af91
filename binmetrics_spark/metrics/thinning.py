"""Choosing few points of a curve: to keep its shape, and to cut it at shares of the rows."""

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Bools, Floats, Ints, ratio
from binmetrics_spark.metrics.curve import Curve

GAINS_QUANTILES = np.array([1, 2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]) / 100
CALIBRATION_QUANTILES = np.arange(1, 11) / 10
# The log axis runs from this share of the rows up to all of them.
_SMALLEST_SHARE = 1e-7


def shape_points(curve: Curve, steps: int) -> Bools:
    """The points that begin a new step along the curve, and those that precede a long jump.

    Steps are even in TPR + FPR + log(share flagged), so the few top rows of a rare-event model keep their
    detail. The rule is local, so score ranges apply it on their own. It keeps at most `steps` + 2 points.
    """
    tp, fp = (
        np.hstack([above[:, :1], at])
        for above, at in ((curve.tp_above, curve.tp), (curve.fp_above, curve.fp))
    )
    share = np.fmax(ratio(tp + fp, curve.all_positives + curve.all_negatives), _SMALLEST_SHARE)
    progress = 1 - np.log(share) / np.log(_SMALLEST_SHARE)
    progress += np.fmax(ratio(tp, curve.all_positives), 0) + np.fmax(ratio(fp, curve.all_negatives), 0)
    advance = np.diff(np.floor(progress * (steps / 3)), axis=1)
    kept: Bools = advance > 0
    kept[:, :-1] |= advance[:, 1:] > 1
    kept[:, 0] = True
    return kept


def thinned(curve: Curve, points: int) -> Bools:
    """At most `points` per group, ends included: all of them where there are no more."""
    sizes = curve.histograms.sizes[:, None]
    is_last = np.arange(curve.is_real.shape[1]) == sizes - 1
    return np.asarray((shape_points(curve, points - 2) | is_last | (sizes <= points)) & curve.is_real)


def first_reaching(curve: Curve, shares: Floats) -> Ints:
    """Groups x shares: the highest threshold that flags at least that share of the rows."""
    goals = shares * (1 - WEIGHT_ROUNDING)
    points = np.array([np.searchsorted(flagged, goals) for flagged in curve.flagged_share])
    return np.asarray(np.minimum(points, np.maximum(curve.histograms.sizes[:, None] - 1, 0)))
