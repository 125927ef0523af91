"""Metrics of the labels alone."""

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, at_least, ratio
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Estimate, metric, rate_estimate


@metric("balance", better="neither")
def positive_rate(m: MetricInput) -> Estimate:
    """The share of labelled rows that are positive."""
    return rate_estimate(m.classes, m.class_squares, m)


@metric("balance", better="neither")
def majority_accuracy(m: MetricInput) -> Floats:
    """The accuracy of always predicting the largest class."""
    largest = np.maximum(*m.classes)
    for row, pairs in enumerate(m.counts.class_pairs):
        if pairs and not m.is_binary:
            by_class = dict.fromkeys((actual for actual, _ in pairs), 0.0)
            for (actual, _), (weight, _) in pairs.items():
                by_class[actual] += weight
            largest[row] = max(by_class.values())
    return ratio(largest, m.labelled_weight)


@metric("balance", better="higher", undefined="no valid rows")
def label_coverage(m: MetricInput) -> Floats:
    """The share of valid rows that have a label."""
    return labelled_rate(m.counts.sums["weights"], m.head.negatives_kept).value


def labelled_rate(sums: Floats, of_negatives: float) -> Rate:
    """`of_negatives` undoes `negatives_kept`, because an unlabelled row stands for itself alone."""
    negatives, positives, unlabelled = sums.sum(axis=2).T
    return Rate(positives + negatives * of_negatives, unlabelled)


def is_provisional(m: MetricInput) -> Bools:
    """The one rule: a group is final once its labels have had their time, and enough of them have come."""
    coverage, keys = label_coverage(m), m.counts.keys
    is_low = ~at_least(coverage, m.measuring.min_label_coverage) & ~np.isnan(coverage)
    if m.measuring.open_periods:
        is_low |= [group[2:] in m.measuring.open_periods for group in keys]
    if not m.head.positives_only:
        return np.asarray(is_low)
    # A day whose labels were lost is unlabelled too. The total is that of the other days.
    is_period = np.array([group.grain != ALL for group in keys], bool)
    return np.asarray(is_low | (is_period & (m.counts.sums["rows"][:, Status.UNLABELLED] > 0)))
