"""Paired differences between a challenger and the baseline, with their variances."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Floats, ratio
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.metrics.intervals import delong_variance, variance_of_mean
from binmetrics_spark.metrics.metric_input import MetricInput

# Each broadcasts against the kernel's `agreement`: class x [baseline flags] x [model flags].
_IS_POSITIVE, _OLD_FLAGS, _NEW_FLAGS = np.indices((2, 2, 2), np.float64)
# Chosen by simulation, over negatives' weights from 5 to 100.
_MISSED_SHARE = 0.2


class Difference(NamedTuple):
    metric: str
    value: Floats
    difference: Floats
    variance: Floats
    test_variance: Floats  # if the models were equally good
    threshold: float = np.nan


def differences(m: MetricInput, thresholds: tuple[float, ...]) -> Iterator[Difference]:
    """`m` holds one challenger's sums: the kernel's, those of `paired` and those of the placements."""
    yield _roc_auc(m)
    yield _average_precision(m)
    yield from (_loss(name, m) for name in LOSSES if not METRICS[name].absence(m.head, m.measuring))
    for index, threshold in enumerate(thresholds):
        weights, squares = m.counts.sums["agreement"][:, :, index].swapaxes(0, 1)
        found = (
            _share_right("accuracy", weights, squares),
            _precision(weights, squares),
            _share_right("recall", weights * _IS_POSITIVE, squares * _IS_POSITIVE),
        )
        yield from (difference._replace(threshold=threshold) for difference in found)


def _roc_auc(m: MetricInput) -> Difference:
    both_classes = np.where(m.classes.misses > 0, m.classes.hits, 0)
    new, old = (ratio(m.counts.sum(f"{side}_placements"), both_classes) for side in ("model", "baseline"))
    variance = delong_variance(new - old, m.classes, m.counts.sum("placement_moments", 2, 3))
    return Difference("roc_auc", new, new - old, variance, variance)


def _average_precision(m: MetricInput) -> Difference:
    """The delta method. The rows' influences add up to the step sum, as their pulls on one another cancel."""
    positives = m.classes.hits
    new, old = (ratio(m.counts.sum(f"{side}_influences"), positives) for side in ("model", "baseline"))
    change = np.where(np.abs(new - old) < WEIGHT_ROUNDING, 0, new - old)
    moments = m.counts.sum("influence_moments", 2, 3)
    variance = variance_of_mean(change, positives, moments[:, Status.POSITIVE])
    variance = (
        variance + ratio(moments[:, Status.NEGATIVE, 2], positives**2) + m.counts.sum("missed_variance")
    )
    return Difference("average_precision", np.minimum(new, 1), change, variance, variance)


def missed_variance(curves: Sequence[Curve]) -> Floats:
    """For a heavy negative that the sample may have missed at the top of either model's ranking.

    Without it, two equally good models differed in 14% of samples whose negatives weighed 20.
    """

    def drop(c: Curve) -> Floats:
        negative = ratio(c.negative_squares.sum(axis=1, keepdims=True), c.all_negatives)
        positive = ratio(c.positive_squares.sum(axis=1, keepdims=True), c.all_positives)
        lowered = ratio(c.tp, c.tp + c.fp + np.fmax(negative - positive, 0))
        return np.nan_to_num(ratio(dot(c.positives, c.precision - lowered), c.all_positives[:, 0]))

    return np.asarray(_MISSED_SHARE * sum(drop(curve) ** 2 for curve in curves))


def _loss(name: str, m: MetricInput) -> Difference:
    sums = m.counts.sums
    weight = np.where(sums["outside_unit_interval"] > 0, np.nan, m.labelled_weight)
    mean = ratio(sums[f"{name}_change"], weight)
    moments = np.stack([sum(m.class_squares), sums[f"{name}_first"], sums[f"{name}_second"]], axis=1)
    variance = variance_of_mean(mean, weight, moments)
    return Difference(name, ratio(sums[name], weight), mean, variance, variance)


def _share_right(name: str, weights: Floats, squares: Floats) -> Difference:
    """McNemar's test: under the null hypothesis the variance is that of the discordant rows alone."""
    new, old = (1.0 * (flags == _IS_POSITIVE) for flags in (_NEW_FLAGS, _OLD_FLAGS))
    weight = _total(weights)
    mean = ratio(_total(weights * (new - old)), weight)
    moments = np.stack([_total(squares * (new - old) ** power) for power in range(3)], axis=1)
    value = ratio(_total(weights * new), weight)
    return Difference(
        name, value, mean, variance_of_mean(mean, weight, moments), ratio(moments[:, 2], weight**2)
    )


def _precision(weights: Floats, squares: Floats) -> Difference:
    """The delta method for the interval, and Kosinski's weighted generalised score test."""

    def share_positive(flags: Floats) -> tuple[Floats, Floats, Floats]:
        flagged = _total(weights * flags)
        share = ratio(_total(weights * flags * _IS_POSITIVE), flagged)
        return share, flagged, _IS_POSITIVE - share[:, None, None, None]

    (new, new_flagged, new_error), (old, old_flagged, old_error), (_, _, pooled_error) = map(
        share_positive, (_NEW_FLAGS, _OLD_FLAGS, _NEW_FLAGS + _OLD_FLAGS)
    )
    influence = ratio(_NEW_FLAGS * new_error, new_flagged[:, None, None, None])
    influence -= ratio(_OLD_FLAGS * old_error, old_flagged[:, None, None, None])
    discordant = _total(squares * (_NEW_FLAGS != _OLD_FLAGS) * pooled_error**2)
    test_variance = ratio(discordant, new_flagged * old_flagged)
    return Difference("precision", new, new - old, _total(squares * influence**2), test_variance)


def _total(cells: Floats) -> Floats:
    return np.asarray(cells.sum(axis=(1, 2, 3)))
