"""Metrics of the decisions at a threshold."""

from collections.abc import Iterable

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.metrics.confusion import Confusion, Rate, split_at_thresholds
from binmetrics_spark.metrics.intervals import Share, critical_z
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import (
    Estimate,
    confusion_interval,
    confusion_share,
    metric,
    threshold_metric,
)


def most_usual(thresholds: Iterable[float]) -> float:
    """The one that the monitor watches and the report shows, unless another is named."""
    return min(thresholds, key=lambda threshold: abs(threshold - 0.5), default=np.nan)


@threshold_metric(better="higher")
def accuracy(c: Confusion) -> Rate:
    """The share of correct decisions."""
    return Rate(c.tp + c.tn, c.fp + c.fn)


@threshold_metric(better="higher", undefined="no row is predicted positive")
def precision(c: Confusion) -> Rate:
    """The share of flagged rows that are positive."""
    return Rate(c.tp, c.fp)


@threshold_metric(better="higher", undefined="no positives")
def recall(c: Confusion) -> Rate:
    """The share of actual positives that were found."""
    return Rate(c.tp, c.fn)


def f_score(c: Confusion, beta: float) -> Floats:
    return ratio((1 + beta**2) * c.tp, (1 + beta**2) * c.tp + beta**2 * c.fn + c.fp)


@metric("threshold", better="higher", undefined="no row is positive or predicted positive")
def f1(m: MetricInput) -> Estimate:
    """The harmonic mean of precision and recall: 2TP / (2TP + FP + FN)."""
    # F1 is 2J / (1 + J) for the Jaccard index J, which is a plain rate and so has Wilson's interval.
    low, high = confusion_interval(lambda c: Rate(c.tp, c.fp + c.fn), m)
    value = f_score(m.confusion, 1)
    return Estimate(value, (np.minimum(2 * low / (1 + low), value), np.maximum(2 * high / (1 + high), value)))


@metric("threshold", better="higher", undefined="no row is positive or predicted positive")
def f_beta(m: MetricInput) -> Floats:
    """Like F1, with recall counting `beta` times as much as precision."""
    return f_score(m.confusion, m.measuring.beta)


@threshold_metric(better="higher", undefined="no negatives")
def specificity(c: Confusion) -> Rate:
    """The share of actual negatives that were passed."""
    return Rate(c.tn, c.fp)


@threshold_metric(better="lower", undefined="no negatives")
def fpr(c: Confusion) -> Rate:
    """The share of actual negatives that were flagged: the false accept rate of biometrics."""
    return Rate(c.fp, c.tn)


@threshold_metric(better="lower", undefined="no positives")
def fnr(c: Confusion) -> Rate:
    """The share of actual positives that were missed: the false reject rate of biometrics."""
    return Rate(c.fn, c.tp)


@threshold_metric(better="higher", undefined="no row is predicted negative")
def npv(c: Confusion) -> Rate:
    """The share of passed rows that are negative."""
    return Rate(c.tn, c.fn)


@threshold_metric(better="higher", undefined="only one class")
def balanced_accuracy(c: Confusion) -> Floats:
    """The mean of recall and specificity."""
    return (recall(c).value + specificity(c).value) / 2


@threshold_metric(better="higher", undefined="only one class occurs or is predicted")
def mcc(c: Confusion) -> Floats:
    """Matthews' correlation between labels and decisions, from -1 to 1."""
    spread = np.sqrt(c.positives * c.negatives) * np.sqrt(c.flagged * (c.fn + c.tn))
    return np.clip(ratio(c.tp * c.tn - c.fp * c.fn, spread), -1, 1)


@threshold_metric(better="higher", undefined="labels and decisions are all one class")
def cohen_kappa(c: Confusion) -> Floats:
    """Agreement between labels and decisions beyond chance, from -1 to 1."""
    return ratio(2 * (c.tp * c.tn - c.fp * c.fn), c.flagged * c.negatives + c.positives * (c.fn + c.tn))


@threshold_metric(better="neither")
def predicted_positive_rate(c: Confusion) -> Rate:
    """The share of labelled rows that are flagged."""
    return Rate(c.flagged, c.fn + c.tn)


@metric("threshold", better="higher", undefined="the positives have no amount", needs="amount")
def amount_recall(m: MetricInput) -> Floats:
    """The share of the positives' `amount` that was flagged."""
    return recall(m.amounts).value


@metric("threshold", better="higher", undefined="the flagged rows have no amount", needs="amount")
def amount_precision(m: MetricInput) -> Floats:
    """The share of the flagged `amount` that belongs to positives."""
    return precision(m.amounts).value


def flagged_rows(sums: Floats) -> Rate:
    """From the kernel's `weights` or `squares`."""
    return Rate(*split_at_thresholds(sums.sum(axis=1)))


@metric("threshold", better="neither", undefined="no valid rows")
def flagged_rate(m: MetricInput) -> Estimate:
    """The share of all valid rows, labelled or not, that are flagged."""
    share = flagged_share(m)
    return Estimate(share.value, share.within(critical_z(m.measuring.confidence)))


def flagged_share(m: MetricInput) -> Share:
    rate, squares = (flagged_rows(m.counts.sums[name]) for name in ("weights", "squares"))
    return confusion_share(predicted_positive_rate, m, (rate, squares))
