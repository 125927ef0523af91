"""Metrics of scores that are probabilities. The table leaves them NULL for any other scores."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.metrics.intervals import (
    Interval,
    Share,
    critical_z,
    effective_rows,
    log_interval,
    variance_of_mean,
)
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Estimate, metric

# Where nearly all rows are of one class, what is left is the scores' own spread, and no doubt about the rate.
_MOST_LEFT = 4
_LARGEST_SCALE = 1e150  # scores as small as 5e-324 would overflow it


@metric("probability", better="lower")
def log_loss(m: MetricInput) -> Estimate:
    """The mean of -ln(probability of the actual class), clipped at float64's epsilon."""
    return _with_interval("log_loss", m)


@metric("probability", better="lower")
def brier(m: MetricInput) -> Estimate:
    """The mean squared difference between score and label."""
    return _with_interval("brier", m)


@metric("probability", better="lower", undefined="only one class")
def normalized_entropy(m: MetricInput) -> Floats:
    """Log loss over that of always predicting the positive rate; below 1 beats it."""
    shares = np.stack(m.classes) / np.where(np.all(m.classes, axis=0), m.labelled_weight, np.nan)
    return ratio(_mean_loss("log_loss", m), -(shares * np.log(shares)).sum(axis=0))


@metric("probability", better="neither", undefined="no positives")
def calibration_ratio(m: MetricInput) -> Estimate:
    """Expected positives over actual positives: sum(score) / sum(label)."""
    value = ratio(expected_positives(m), m.classes.hits)
    return Estimate(value, ratio_interval(value, share_given_scores(m), critical_z(m.measuring.confidence)))


def ratio_interval(value: Floats, positive_rate: Share, z: Floats | float) -> Interval:
    low, high = positive_rate.within(z)
    with np.errstate(over="ignore"):
        return value * ratio(positive_rate.value, high), value * ratio(positive_rate.value, low)


def share_given_scores(m: MetricInput) -> Share:
    """The positive rate, with more effective rows the more of the labels' variance the scores explain."""
    rate, (positives, negatives) = m.classes.value, m.class_squares
    scale = np.nan_to_num(ratio(m.classes.hits, np.where(m.are_probabilities, expected_positives(m), 0)))
    scale = np.minimum(scale, _LARGEST_SCALE)
    # The squares of label - scale x score, multiplied out to spare passes over the negatives' many bins.
    residuals = positives.copy()
    for label, bins, squares, scores in m.class_bins:
        weighted = squares * scores
        residuals += (scale * np.sqrt(bins.total(weighted * scores))) ** 2
        residuals -= 2 * scale * bins.total(weighted) if label else 0
    # One more positive, wholly unforeseen: a few that all had high scores do not prove the scores sure.
    unseen = ratio(positives, m.classes.hits) ** 2
    left = ratio(
        np.maximum(residuals, 0) + unseen, positives * (1 - rate) ** 2 + negatives * rate**2 + unseen
    )
    return Share(rate, ratio(effective_rows(m.classes, m.class_squares), np.minimum(left, _MOST_LEFT)))


def expected_positives(m: MetricInput) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(m.corners.sum("score_sum").sum(axis=1))


@metric("probability", better="lower")
def ece(m: MetricInput) -> Floats:
    """Expected calibration error over ten equal-width bins, the last one closed."""
    return ratio(np.abs(m.counts.sums["calibration_gaps"]).sum(axis=1), m.labelled_weight)


def _mean_loss(name: str, m: MetricInput) -> Floats:
    return ratio(m.counts.sums[name], m.labelled_weight)


def _with_interval(name: str, m: MetricInput) -> Estimate:
    # The value is an exact sum. Its variance takes each bin's mean score, which spares the kernel four sums.
    loss, mean, sums = LOSSES[name], _mean_loss(name, m), np.zeros((len(m.counts), 3))
    sums[:, 0] = np.add(*m.class_squares)
    for label, bins, squares, scores in m.class_bins:
        losses = loss(scores, label)
        sums[:, 1] += bins.total(weighted := squares * losses)
        sums[:, 2] += bins.total(np.multiply(weighted, losses, out=weighted))
    low, high = log_interval(mean, variance_of_mean(mean, m.labelled_weight, sums), m.measuring.confidence)
    worst_loss = loss(np.zeros(1), 1.0)
    return Estimate(mean, (low, np.maximum(np.minimum(high, worst_loss), mean)))
