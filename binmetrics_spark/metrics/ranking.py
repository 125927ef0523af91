"""Metrics of the order of the scores."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio
from binmetrics_spark.metrics.areas import average_precision_bounds, roc_slack
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.intervals import (
    Interval,
    average_precision_interval,
    delong_variance,
    normal_interval,
    separated_auc_limit,
)
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Estimate, metric

ONE_CLASS = "only one class"
# Widens inexact bounds past the rounding of their own sums, so that they still hold when they are tight.
_ROUNDING = 1e-13


@metric("ranking", better="higher", undefined=ONE_CLASS)
def roc_auc(m: MetricInput) -> Estimate:
    """The chance that a random positive outranks a random negative; ties count half."""
    area, slack = np.clip(m.areas.roc, 0, 1), roc_slack(m.corners)
    variance = delong_variance(area, m.classes, m.areas.placement_moments)
    low, high = normal_interval(area, variance, m.measuring.confidence)
    limit = np.where(
        np.isnan(variance), np.nan, separated_auc_limit(m.classes, m.class_squares, m.measuring.confidence)
    )
    low, high = np.where(area > 1 - _ROUNDING, limit, low), np.where(area < _ROUNDING, 1 - limit, high)
    return Estimate(area, (np.maximum(low, 0), np.minimum(high, 1)), _bounds(area - slack, area + slack))


@metric("ranking", better="higher", undefined=ONE_CLASS)
def gini(m: MetricInput) -> Estimate:
    """2 x ROC AUC - 1."""
    area, interval, bounds = roc_auc(m)
    assert interval
    assert bounds
    return Estimate(2 * area - 1, *((2 * low - 1, 2 * high - 1) for low, high in (interval, bounds)))


@metric("ranking", better="higher", undefined="no positives")
def average_precision(m: MetricInput) -> Estimate:
    """The mean, over positives, of the precision at their score: scikit-learn's step sum."""
    value = np.minimum(m.areas.precision_steps, 1)
    interval = average_precision_interval(value, m.corners, m.measuring.confidence)
    return Estimate(value, interval, _bounds(*average_precision_bounds(m.corners)))


@metric("ranking", better="higher", undefined="no positives")
def pr_auc(m: MetricInput) -> Floats:
    """The trapezoid area under the precision-recall curve from (0, first precision), as in MLlib."""
    return np.minimum(m.areas.precision_trapezoids, 1)


def separation(curve: Curve) -> Floats:
    return np.abs(curve.tpr - curve.fpr)


@metric("ranking", better="higher", undefined=ONE_CLASS)
def ks(m: MetricInput) -> Estimate:
    """The largest gap between the two classes' score distributions (Kolmogorov-Smirnov)."""
    c = m.corners
    value = separation(c).max(axis=1)
    positives_first = c.tpr - ratio(c.fp_above, c.all_negatives)
    negatives_first = c.fpr - ratio(c.tp_above, c.all_positives)
    inside_bins = (np.maximum(positives_first, negatives_first) * (c.low < c.high)).max(axis=1)
    return Estimate(value, bounds=_bounds(value, np.maximum(value, inside_bins)))


def equal_error_point(curve: Curve) -> Ints:
    """The first point at which the false positive rate has caught up with the false negative rate."""
    return np.asarray((curve.tpr + curve.fpr >= 1).argmax(axis=1, keepdims=True))


@metric("ranking", better="lower", undefined=ONE_CLASS)
def equal_error_rate(m: MetricInput) -> Floats:
    """The error rate where the ROC curve has FPR = FNR, interpolated between its points."""
    c, point = m.corners, equal_error_point(m.corners)
    rise, run = (
        ratio(c.at(c.positives, point), c.all_positives),
        ratio(c.at(c.negatives, point), c.all_negatives),
    )
    overshoot = c.at(c.tpr, point) + c.at(c.fpr, point) - 1
    return np.maximum(c.at(c.fpr, point) - overshoot * ratio(run, rise + run), 0)[:, 0]


@metric("ranking", better="higher", undefined=ONE_CLASS, needs="max_fpr")
def partial_auc(m: MetricInput) -> Estimate:
    """The ROC area up to `max_fpr`, standardised (McClish) so that chance is 0.5 and perfect is 1."""
    perfect = m.measuring.max_fpr or 1
    chance = perfect**2 / 2
    value = (1 + (m.areas.partial_roc - chance) / (perfect - chance)) / 2
    c = m.corners
    unordered = (c.low < c.high) & (c.fp_above < perfect * c.all_negatives)
    pairs = (c.positives * c.negatives * unordered).sum(axis=1)
    slack = ratio(pairs, 2 * c.all_positives[:, 0] * c.all_negatives[:, 0]) / (perfect - chance) / 2
    return Estimate(value, bounds=_bounds(value - slack, value + slack))


@metric("ranking", better="higher", undefined="no group has both classes", needs="group")
def group_auc(m: MetricInput) -> Floats:
    """The mean ROC AUC within each value of `group`, weighted by its rows."""
    return _unless_expired(ratio(m.counts.sum("group_auc_sum"), m.counts.sum("group_auc_weight")), m)


@metric("ranking", better="neither", needs="group")
def group_auc_used(m: MetricInput) -> Floats:
    """How many values of `group` have both classes."""
    return _unless_expired(m.counts.sum("group_auc_used"), m)


@metric("ranking", better="neither", needs="group")
def group_auc_skipped(m: MetricInput) -> Floats:
    """How many values of `group` were skipped for having one class."""
    return _unless_expired(m.counts.sum("group_auc_skipped"), m)


def _unless_expired(values: Floats, m: MetricInput) -> Floats:
    return np.where(m.has_expired_rows, np.nan, values)


def _bounds(low: Floats, high: Floats) -> Interval:
    return np.maximum(low - _ROUNDING, 0), np.minimum(high + _ROUNDING, 1)
