"""Metrics of the order of the scores."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio
from binmetrics_spark.metrics.areas import average_precision_bounds, moments, placements, roc_slack
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.metrics.intervals import (
    Critical,
    Interval,
    Noise,
    average_precision_noise,
    critical_z,
    delong_variance,
    kish_rows,
    normal_interval,
    share_noise,
    variance_of_mean,
)
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import metric

ONE_CLASS = "only one class"
# Widens inexact bounds past the rounding of their own sums, so that they still hold when they are tight.
_ROUNDING = 1e-13
# The largest of many noisy gaps is too high by about this x error^(4/3) / gap^(1/3), for normal scores
# with many values.
_OVERSHOOT, _MANY_SCORES = 1.75, 30


def _class_rows(m: MetricInput) -> Floats:
    """[Positives, negatives], in effective rows."""
    return kish_rows(np.array(m.classes), np.array(m.class_squares))


def _auc_noise(m: MetricInput) -> Noise:
    """DeLong's. Where it is 0 because the classes are separated, the lowest AUC that could well do that.

    The smaller class makes k independent pairs, which are all in order with a chance of at most AUC^k.
    """
    area, confidence = m.once(roc_auc), m.measuring.confidence
    variance, pairs = delong_variance(area, m.classes, m.areas.placement_moments), _class_rows(m).min(axis=0)

    def within(z: Critical) -> Interval:
        low, high = normal_interval(area, variance, z)
        limit = ((1 - confidence) / 2) ** ratio((z / critical_z(confidence)) ** 2, pairs)
        limit = np.where(np.isnan(variance), np.nan, limit)
        low, high = np.where(area > 1 - _ROUNDING, limit, low), np.where(area < _ROUNDING, 1 - limit, high)
        return np.maximum(low, 0), np.minimum(high, 1)

    return Noise(variance, within)


def _auc_bounds(m: MetricInput) -> Interval:
    area, slack = m.once(roc_auc), roc_slack(m.corners)
    return _bounds(area - slack, area + slack)


@metric("ranking", better="higher", undefined=ONE_CLASS, noise=_auc_noise, bounds=_auc_bounds)
def roc_auc(m: MetricInput) -> Floats:
    """The chance that a random positive outranks a random negative; ties count half."""
    return np.clip(m.areas.roc, 0, 1)


def _gini_bounds(m: MetricInput) -> Interval:
    low, high = m.once(_auc_bounds)
    return 2 * low - 1, 2 * high - 1


@metric(
    "ranking",
    better="higher",
    undefined=ONE_CLASS,
    noise=lambda m: m.once(_auc_noise).mapped(2, -1),
    bounds=_gini_bounds,
)
def gini(m: MetricInput) -> Floats:
    """2 x ROC AUC - 1."""
    return 2 * m.once(roc_auc) - 1


def _precision_noise(m: MetricInput) -> Noise:
    return average_precision_noise(m.once(average_precision), m.corners, m.measuring.confidence)


@metric(
    "ranking",
    better="higher",
    undefined="no positives",
    noise=_precision_noise,
    bounds=lambda m: _bounds(*average_precision_bounds(m.corners)),
)
def average_precision(m: MetricInput) -> Floats:
    """The mean, over positives, of the precision at their score: scikit-learn's step sum."""
    return np.minimum(m.areas.precision_steps, 1)


def _trapezoid_noise(m: MetricInput) -> Noise:
    """That of the step sum, moved to this value."""
    return m.once(_precision_noise).mapped(1, m.once(pr_auc) - m.once(average_precision)).clipped()


@metric("ranking", better="higher", undefined="no positives", noise=_trapezoid_noise)
def pr_auc(m: MetricInput) -> Floats:
    """The trapezoid area under the precision-recall curve from (0, first precision), as in MLlib."""
    return np.minimum(m.areas.precision_trapezoids, 1)


def separation(curve: Curve) -> Floats:
    return np.abs(curve.tpr - curve.fpr)


def _separations(m: MetricInput) -> Floats:
    return separation(m.corners)


def _rates_at(curve: Curve, point: Ints) -> Floats:
    """[TPR, FPR] x groups."""
    return ratio(
        [curve.at(curve.tp, point), curve.at(curve.fp, point)], [curve.all_positives, curve.all_negatives]
    )[..., 0]


def _ks_noise(m: MetricInput) -> Noise:
    """That of the two rates at the widest gap. It is moved down for having been picked as the widest."""
    value, rows = m.once(ks), _class_rows(m)
    rates = _rates_at(m.corners, (m.once(_separations) >= value[:, None] - _ROUNDING).argmax(axis=1)[:, None])
    variance = ratio(rates * (1 - rates), rows).sum(axis=0)
    return share_noise(value, variance, rows.min(axis=0)).mapped(1, -overshoot(m, variance, value)).clipped()


def overshoot(m: MetricInput, variance: Floats, value: Floats) -> Floats:
    """By how much the best of all thresholds' values is too high."""
    choice = np.clip((m.counts.labelled.sizes - 2) / _MANY_SCORES, 0, 1)
    return np.asarray(_OVERSHOOT * choice * np.nan_to_num(np.cbrt(ratio(variance**2, value))))


def _ks_bounds(m: MetricInput) -> Interval:
    c, value = m.corners, m.once(ks)
    positives_first = c.tpr - ratio(c.fp_above, c.all_negatives)
    negatives_first = c.fpr - ratio(c.tp_above, c.all_positives)
    inside_bins = (np.maximum(positives_first, negatives_first) * (c.low < c.high)).max(axis=1)
    return _bounds(value, np.maximum(value, inside_bins))


@metric("ranking", better="higher", undefined=ONE_CLASS, noise=_ks_noise, bounds=_ks_bounds)
def ks(m: MetricInput) -> Floats:
    """The largest gap between the two classes' score distributions (Kolmogorov-Smirnov)."""
    return np.asarray(m.once(_separations).max(axis=1))


def equal_error_point(curve: Curve) -> Ints:
    """The first point at which the false positive rate has caught up with the false negative rate."""
    return np.asarray((curve.tpr + curve.fpr >= 1).argmax(axis=1, keepdims=True))


def _equal_error_noise(m: MetricInput) -> Noise:
    """The noise of both rates, mixed by the curve's slope over about the stretch that they could move."""
    c, value, rows = m.curve, m.once(equal_error_rate), _class_rows(m)
    reach = 2 * np.sqrt(ratio(value * (1 - value), rows.min(axis=0)))[:, None]

    def first_past(total: Floats) -> Ints:
        return c.first_where(lambda at: ratio(at.tp, at.positives) + ratio(at.fp, at.negatives) >= total)

    before = first_past(1 - reach) - 1
    rise, run = _rates_at(c, first_past(1 + reach)) - _rates_at(c, np.maximum(before, 0)) * (before.T >= 0)
    mix = ratio([run, rise], rise + run)
    return share_noise(value, value * (1 - value) * ratio(mix**2, rows).sum(axis=0), rows.min(axis=0))


@metric("ranking", better="lower", undefined=ONE_CLASS, noise=_equal_error_noise)
def equal_error_rate(m: MetricInput) -> Floats:
    """The error rate where the ROC curve has FPR = FNR, interpolated between its points."""
    c, point = m.corners, equal_error_point(m.corners)
    rise, run = (
        ratio(c.at(c.positives, point), c.all_positives),
        ratio(c.at(c.negatives, point), c.all_negatives),
    )
    beyond = c.at(c.tpr, point) + c.at(c.fpr, point) - 1
    return np.maximum(c.at(c.fpr, point) - beyond * ratio(run, rise + run), 0)[:, 0]


def _standardised(m: MetricInput) -> tuple[float, float]:
    """The scale and the shift that take an area up to `max_fpr` to McClish's."""
    perfect = m.measuring.partial_fpr or 1
    chance = perfect**2 / 2
    return 1 / (perfect - chance) / 2, (1 - chance / (perfect - chance)) / 2


def _partial_noise(m: MetricInput) -> Noise:
    """DeLong's, with the placements cut off at `max_fpr`."""
    c, most = m.corners, m.measuring.partial_fpr or 1
    positives_above, negatives_below = placements(c)
    room = most * c.all_negatives * (1 + _ROUNDING) - c.fp_above
    inside = np.where(c.negatives > 0, ratio(room, c.negatives).clip(0, 1), room > 0)
    recall = ratio(dot(c.positives, inside), m.classes.hits)[:, None]
    variance = np.zeros(len(c))
    for weights, squares, values in (
        (c.negatives, c.negative_squares, np.maximum(recall - positives_above, 0)),
        (c.positives, c.positive_squares, np.maximum(negatives_below - (1 - most), 0)),
    ):
        weight = weights.sum(axis=1)
        variance += variance_of_mean(ratio(dot(weights, values), weight), weight, moments(squares, values))
    (scale, shift), rows = _standardised(m), (_class_rows(m) * [[1], [most]]).min(axis=0)
    return share_noise(m.areas.partial_roc / most, variance / most**2, rows).mapped(most * scale, shift)


def _partial_bounds(m: MetricInput) -> Interval:
    c, value = m.corners, m.once(partial_auc)
    unordered = (c.low < c.high) & (c.fp_above < (m.measuring.partial_fpr or 1) * c.all_negatives)
    pairs = (c.positives * c.negatives * unordered).sum(axis=1)
    slack = ratio(pairs, 2 * c.all_positives[:, 0] * c.all_negatives[:, 0]) * _standardised(m)[0]
    return _bounds(value - slack, value + slack)


@metric(
    "ranking",
    better="higher",
    undefined=ONE_CLASS,
    needs="max_fpr",
    noise=_partial_noise,
    bounds=_partial_bounds,
)
def partial_auc(m: MetricInput) -> Floats:
    """The ROC area up to the largest `max_fpr`, standardised (McClish): chance is 0.5, perfect is 1."""
    scale, shift = _standardised(m)
    return scale * m.areas.partial_roc + shift


def _group_noise(m: MetricInput) -> Noise:
    """The values of `group` are its rows."""
    value, weight, sums = (
        m.once(group_auc),
        m.counts.sum("group_auc_weight"),
        m.counts.sum("group_auc_moments", 3),
    )
    return share_noise(value, variance_of_mean(value, weight, sums), kish_rows(weight, sums[:, 0]))


@metric("ranking", better="higher", undefined="no group has both classes", needs="group", noise=_group_noise)
def group_auc(m: MetricInput) -> Floats:
    """The mean ROC AUC within each value of `group`, weighted by its rows."""
    return _unless_expired(ratio(m.counts.sum("group_auc_sum"), m.counts.sum("group_auc_weight")), m)


@metric("ranking", better="neither", needs="group", is_count=True)
def group_auc_used(m: MetricInput) -> Floats:
    """How many values of `group` have both classes."""
    return _unless_expired(m.counts.sum("group_auc_used"), m)


@metric("ranking", better="neither", needs="group", is_count=True)
def group_auc_skipped(m: MetricInput) -> Floats:
    """How many values of `group` were skipped for having one class."""
    return _unless_expired(m.counts.sum("group_auc_skipped"), m)


def _unless_expired(values: Floats, m: MetricInput) -> Floats:
    return np.where(m.has_expired_rows, np.nan, values)


def _bounds(low: Floats, high: Floats) -> Interval:
    return np.maximum(low - _ROUNDING, 0), np.minimum(high + _ROUNDING, 1)
