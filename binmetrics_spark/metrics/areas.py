"""The sums along a curve that need every one of its bins. Those of adjacent score ranges simply add up."""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.metrics.curve import Curve, dot


class Areas(NamedTuple):
    roc: Floats
    partial_roc: Floats
    precision_steps: Floats
    precision_trapezoids: Floats
    # For DeLong's variance: groups x [negatives, positives] x [sum of squares x placement^0, ^1, ^2]
    placement_moments: Floats


def placements(curve: Curve) -> tuple[Floats, Floats]:
    """For a negative in each bin, the share of positives above it; for a positive, of negatives below."""
    return (
        ratio(curve.tp - curve.positives / 2, curve.all_positives),
        1 - ratio(curve.fp - curve.negatives / 2, curve.all_negatives),
    )


def moments(squares: Floats, values: Floats) -> Floats:
    return np.stack([squares.sum(axis=1), dot(squares, values), dot(squares, values**2)], axis=1)


def measure_areas(curve: Curve, max_fpr: float | None) -> Areas:
    positives, negatives = curve.all_positives[:, 0], curve.all_negatives[:, 0]
    of_negative, of_positive = placements(curve)
    # MLlib starts its curve at (0, first precision).
    precision_before = np.roll(curve.precision, 1, axis=1)
    flagged_above = curve.tp_above[:, 0] + curve.fp_above[:, 0]
    precision_before[:, 0] = np.where(
        flagged_above > 0, ratio(curve.tp_above[:, 0], flagged_above), curve.precision[:, 0]
    )
    steps = ratio(dot(curve.positives, curve.precision), positives)
    return Areas(
        roc=ratio(dot(curve.negatives, curve.tp - curve.positives / 2), positives * negatives),
        partial_roc=_area_up_to(curve, max_fpr) if max_fpr else np.full(len(curve), np.nan),
        precision_steps=steps,
        precision_trapezoids=(steps + ratio(dot(curve.positives, precision_before), positives)) / 2,
        placement_moments=np.stack(
            [moments(curve.negative_squares, of_negative), moments(curve.positive_squares, of_positive)],
            axis=1,
        ),
    )


def roc_slack(curve: Curve) -> Floats:
    """How far the unknown order inside bins can move the ROC area, either way."""
    unordered_pairs = dot(curve.positives * (curve.low < curve.high), curve.negatives)
    return ratio(unordered_pairs, 2 * curve.all_positives[:, 0] * curve.all_negatives[:, 0])


def average_precision_bounds(curve: Curve) -> tuple[Floats, Floats]:
    """With each bin's positives all after its negatives, and all before them."""
    unordered = curve.low < curve.high
    gain = np.nan_to_num(np.log1p(ratio(curve.positives, curve.tp_above + curve.fp)))
    tied = curve.positives * curve.precision
    worst = np.where(unordered, curve.positives - curve.fp * gain, tied)
    best = np.where(
        unordered, curve.positives * np.nan_to_num(ratio(curve.tp, curve.tp + curve.fp_above)), tied
    )
    positives = curve.all_positives[:, 0]
    return ratio(worst.sum(axis=1), positives), ratio(best.sum(axis=1), positives)


def _area_up_to(curve: Curve, max_fpr: float) -> Floats:
    negatives_within = np.clip(max_fpr * curve.all_negatives - curve.fp_above, 0, curve.negatives)
    rise = curve.positives * np.nan_to_num(ratio(negatives_within, curve.negatives))
    pairs = dot(negatives_within, curve.tp_above + rise / 2)
    return ratio(pairs, curve.all_positives[:, 0] * curve.all_negatives[:, 0])
