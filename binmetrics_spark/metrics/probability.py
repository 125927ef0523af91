"""Metrics of scores that are probabilities. The table leaves them NULL for any other scores."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.metrics.areas import moments
from binmetrics_spark.metrics.evidence import Evidence
from binmetrics_spark.metrics.intervals import log_interval, variance_of_mean
from binmetrics_spark.metrics.registry import Estimate, metric


@metric("probability", better="lower")
def log_loss(e: Evidence) -> Estimate:
    """The mean of -ln(probability of the actual class), clipped at float64's epsilon."""
    return _with_interval("log_loss", e)


@metric("probability", better="lower")
def brier(e: Evidence) -> Estimate:
    """The mean squared difference between score and label."""
    return _with_interval("brier", e)


@metric("probability", better="lower", undefined="only one class")
def normalized_entropy(e: Evidence) -> Floats:
    """Log loss over that of always predicting the positive rate; below 1 beats it."""
    shares = np.stack(e.classes) / np.where(np.all(e.classes, axis=0), e.labelled_weight, np.nan)
    return ratio(_mean_loss("log_loss", e), -(shares * np.log(shares)).sum(axis=0))


@metric("probability", better="neither", undefined="no positives")
def calibration_ratio(e: Evidence) -> Floats:
    """Expected positives over actual positives: sum(score) / sum(label)."""
    with np.errstate(over="ignore", invalid="ignore"):
        return ratio(e.curve.sum("score_sum").sum(axis=1), e.classes.hits)


@metric("probability", better="lower")
def ece(e: Evidence) -> Floats:
    """Expected calibration error over ten equal-width bins, the last one closed."""
    return ratio(np.abs(e.counts.sums["calibration_gaps"]).sum(axis=1), e.labelled_weight)


def _mean_loss(name: str, e: Evidence) -> Floats:
    return ratio(e.counts.sums[name], e.labelled_weight)


def _with_interval(name: str, e: Evidence) -> Estimate:
    # The value is an exact sum. Its variance takes each bin's mean score, which spares the kernel four sums.
    c, loss, mean = e.curve, LOSSES[name], _mean_loss(name, e)
    score = np.fmin(np.fmax(ratio(c.sum("score_sum"), c.positives + c.negatives), 0), 1)
    sums = moments(c.positive_squares, loss(score, 1.0)) + moments(c.negative_squares, loss(score, 0.0))
    low, high = log_interval(mean, variance_of_mean(mean, e.labelled_weight, sums), e.settings.confidence)
    worst_loss = loss(np.zeros(1), 1.0)
    return Estimate(mean, (low, np.maximum(np.minimum(high, worst_loss), mean)))
