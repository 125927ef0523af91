"""Metrics of the labels alone."""

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, at_least
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.state import add_pairs
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.intervals import rate_noise
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import metric


@metric("balance", better="neither", noise=lambda m: rate_noise(m.classes, m.class_squares))
def positive_rate(m: MetricInput) -> Floats:
    """The share of labelled rows that are positive."""
    return m.classes.value


def _largest_class(m: MetricInput) -> tuple[Rate, Rate]:
    """Its weight and its squares, against those of the others."""
    sums = np.array([m.classes, m.class_squares])
    largest = np.where(m.classes.hits > m.classes.misses, sums, sums[:, ::-1])
    for row, pairs in enumerate(() if m.is_binary else m.counts.class_pairs):
        by_class = sorted(add_pairs({(actual, ""): both} for (actual, _), both in pairs.items()).values())
        if by_class:
            largest[:, 0, row], largest[:, 1, row] = by_class[-1], np.sum(by_class[:-1], axis=0)
    return Rate(*largest[0]), Rate(*largest[1])


@metric("balance", better="neither", noise=lambda m: rate_noise(*m.once(_largest_class)))
def majority_accuracy(m: MetricInput) -> Floats:
    """The accuracy of always predicting the largest class."""
    return m.once(_largest_class)[0].value


def labelled_with_squares(m: MetricInput) -> tuple[Rate, Rate]:
    sums, kept = m.counts.sums, m.heads.negatives_kept
    return labelled_rate(sums["weights"], kept), labelled_rate(sums["squares"], kept**2)


@metric(
    "balance",
    better="higher",
    undefined="no valid rows",
    noise=lambda m: rate_noise(*labelled_with_squares(m)),
)
def label_coverage(m: MetricInput) -> Floats:
    """The share of valid rows that have a label."""
    return labelled_rate(m.counts.sums["weights"], m.heads.negatives_kept).value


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
    if not m.heads.positives_only:
        return np.asarray(is_low)
    # A day whose labels were lost is unlabelled too. The total is that of the other days.
    is_period = np.array([group.grain != ALL for group in keys], bool)
    return np.asarray(is_low | (is_period & (m.counts.unlabelled_rows > 0)))
