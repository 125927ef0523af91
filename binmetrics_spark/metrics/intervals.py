"""Sampling intervals. Weights enter through their `squares`, which is all that their two kinds differ in."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.curve import Curve, dot

Interval = tuple[Floats, Floats]

# Chosen by simulation, over positive rates from 1% to 50% and negatives' weights from 1 to 100.
_MISSED_NEGATIVES = 0.6


def critical_z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def effective_rows(rate: Rate, squares: Rate) -> Floats:
    """How many unweighted rows would give the rate the same variance."""
    share, total = rate.value, rate.hits + rate.misses
    variance = ratio(squares.hits * (1 - share) ** 2 + squares.misses * share**2, total**2)
    kish = ratio(total**2, squares.hits + squares.misses)
    return np.where(variance > 0, ratio(share * (1 - share), variance), kish)


class Share(NamedTuple):
    """A rate's value, and its effective rows."""

    value: Floats
    rows: Floats

    def within(self, z: Floats | float) -> Interval:
        """Wilson's interval."""
        share, spread = self.value, ratio(z**2, self.rows)
        centre = (share + spread / 2) / (1 + spread)
        half_width = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
        return np.clip(centre - half_width, 0, share), np.clip(centre + half_width, share, 1)


def wilson(rate: Rate, squares: Rate, confidence: float) -> Interval:
    return Share(rate.value, effective_rows(rate, squares)).within(critical_z(confidence))


def variance_of_mean(mean: Floats, weight: Floats, moments: Floats) -> Floats:
    """From the sums of squares x value^0, ^1 and ^2. Without weights it is the sample variance over n."""
    squares, first, second = np.moveaxis(moments, -1, 0)
    deviations = np.maximum(second - 2 * mean * first + mean**2 * squares, 0)
    # One observation has no variance; the margin keeps rounding from passing it off as a little more.
    return ratio(deviations, np.where(weight**2 > squares * (1 + 1e-9), weight**2 - squares, 0))


def delong_variance(mean: Floats, classes: Rate, placement_moments: Floats) -> Floats:
    """Of an AUC, or of a difference of two if the moments are those of the placements' differences."""
    of_negatives = variance_of_mean(mean, classes.misses, placement_moments[:, 0])
    return of_negatives + variance_of_mean(mean, classes.hits, placement_moments[:, 1])


def separated_auc_limit(classes: Rate, squares: Rate, confidence: float) -> Floats:
    """The lowest AUC that could well have separated the classes, where DeLong's variance is 0.

    The smaller class makes k independent pairs, which are all in order with a chance of at most AUC^k.
    """
    pairs = np.minimum(*ratio(np.square(classes), squares))
    return np.asarray(((1 - confidence) / 2) ** ratio(1, pairs))


def normal_interval(value: Floats, variance: Floats, confidence: float) -> Interval:
    half_width = critical_z(confidence) * np.sqrt(variance)
    return value - half_width, value + half_width


def log_interval(value: Floats, variance: Floats, confidence: float) -> Interval:
    """Normal on the log scale, for a positive quantity whose estimate is skewed."""
    with np.errstate(over="ignore"):
        factor = np.exp(critical_z(confidence) * ratio(np.sqrt(variance), value))
    return value / factor, value * factor


def average_precision_interval(value: Floats, curve: Curve, confidence: float) -> Interval:
    """The delta method, with a lower end that allows for a negative that the sample missed at the top.

    A sample without one has both a high value and a small variance. With negatives down-sampled 1:20,
    the plain 95% interval covered 85% of the time.
    """
    one_negative = np.nan_to_num(ratio(curve.negative_squares.sum(axis=1), curve.all_negatives[:, 0]))
    missed = _MISSED_NEGATIVES * (1 - value) * one_negative
    low, _ = _step_sum_interval(value, curve, missed[:, None], confidence)
    _, high = _step_sum_interval(value, curve, 0.0, confidence)
    return np.minimum(low, value), np.maximum(high, value)


def precision_pulls(curve: Curve, extra_fp: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """How far one more negative, or positive, in a bin moves the sum of the precisions from there down."""
    flagged = curve.tp + curve.fp + extra_fp
    precision, slope = ratio(curve.tp, flagged), ratio(curve.positives, flagged)
    of_negative, of_positive = (
        np.cumsum((slope * (label - precision))[:, ::-1], axis=1)[:, ::-1] for label in (0, 1)
    )
    return of_negative, of_positive


def _step_sum_interval(value: Floats, curve: Curve, extra_fp: Floats | float, confidence: float) -> Interval:
    """From each row's influence on the step sum, a normal interval on the logit scale."""
    precision = ratio(curve.tp, curve.tp + curve.fp + extra_fp)
    # Scaled and not summed afresh, because `value` may come from more thresholds than the curve kept.
    value = value * ratio(dot(curve.positives, precision), dot(curve.positives, curve.precision))
    of_negative, of_positive = precision_pulls(curve, extra_fp)
    of_positive = precision - value[:, None] + of_positive
    deviations = dot(curve.positive_squares, of_positive**2) + dot(curve.negative_squares, of_negative**2)
    variance = ratio(deviations, curve.all_positives[:, 0] ** 2)
    # The odds against, so that an infinite end maps to 0.
    low, high = log_interval(ratio(1 - value, value), ratio(variance, value**4), confidence)
    return 1 / (1 + high), 1 / (1 + low)
