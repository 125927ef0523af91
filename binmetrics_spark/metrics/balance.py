"""Metrics of the labels alone."""

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, at_least, ratio
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.metrics.evidence import Evidence
from binmetrics_spark.metrics.registry import Estimate, metric, rate_estimate


@metric("balance", better="neither")
def positive_rate(e: Evidence) -> Estimate:
    """The share of labelled rows that are positive."""
    return rate_estimate(e.classes, e.class_squares, e)


@metric("balance", better="neither")
def majority_accuracy(e: Evidence) -> Floats:
    """The accuracy of always predicting the largest class."""
    largest = np.maximum(*e.classes)
    for row, pairs in enumerate(e.counts.class_pairs):
        if pairs and not e.is_binary:
            by_class = dict.fromkeys((actual for actual, _ in pairs), 0.0)
            for (actual, _), (weight, _) in pairs.items():
                by_class[actual] += weight
            largest[row] = max(by_class.values())
    return ratio(largest, e.labelled_weight)


@metric("balance", better="higher", undefined="no valid rows")
def label_coverage(e: Evidence) -> Floats:
    """The share of valid rows that have a label."""
    return ratio(
        e.labelled_weight, e.labelled_weight + e.counts.sums["weights"][:, Status.UNLABELLED].sum(axis=1)
    )


def is_provisional(e: Evidence) -> Bools:
    coverage = label_coverage(e)
    return np.asarray(~at_least(coverage, e.settings.min_label_coverage) & ~np.isnan(coverage))
