"""Metrics of scores that are probabilities. The table leaves them NULL for any other scores."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.metrics.intervals import log_interval, variance_of_mean
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Estimate, metric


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
def calibration_ratio(m: MetricInput) -> Floats:
    """Expected positives over actual positives: sum(score) / sum(label)."""
    return ratio(expected_positives(m), m.classes.hits)


def expected_positives(m: MetricInput) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(m.corners.sum("score_sum").sum(axis=1))


@metric("probability", better="lower")
def ece(m: MetricInput) -> Floats:
    """Expected calibration error over ten equal-width bins, the last one closed."""
    return ratio(np.abs(m.counts.sums["calibration_gaps"]).sum(axis=1), m.labelled_weight)


def _mean_loss(name: str, m: MetricInput) -> Floats:
    return ratio(m.counts.sums[name], m.labelled_weight)


def _mean_scores(bins: Histograms) -> Floats:
    scores = bins.sum("score_sum")
    if scores is not bins.low:
        scores = np.fmax(ratio(scores, bins.sum("positives") + bins.sum("negatives")), 0)
    return np.clip(scores, 0, 1)


def _with_interval(name: str, m: MetricInput) -> Estimate:
    # The value is an exact sum. Its variance takes each bin's mean score, which spares the kernel four sums.
    loss, mean, sums = LOSSES[name], _mean_loss(name, m), np.zeros((len(m.counts), 3))
    for label, bins in ((1.0, m.corners.histograms), (0.0, m.counts.labelled)):
        squares = bins.sum("positive_squares" if label else "negative_squares")
        losses = loss(_mean_scores(bins), label)
        terms = (squares, weighted := squares * losses, weighted * losses)
        sums += np.transpose([bins.total(values) for values in terms])
    low, high = log_interval(mean, variance_of_mean(mean, m.labelled_weight, sums), m.settings.confidence)
    worst_loss = loss(np.zeros(1), 1.0)
    return Estimate(mean, (low, np.maximum(np.minimum(high, worst_loss), mean)))
