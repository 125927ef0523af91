"""Metrics of scores that are probabilities. The table leaves them NULL for any other scores."""

from functools import partial

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Floats, ratio, sum_by
from binmetrics_spark.counts.kernel import CALIBRATION_BINS, calibration_bin
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.metrics.curve import corner_starts
from binmetrics_spark.metrics.intervals import (
    Critical,
    Interval,
    Noise,
    Share,
    effective_rows,
    log_interval,
    variance_around,
    variance_of_mean,
)
from binmetrics_spark.metrics.metric_input import MetricInput, mean_scores
from binmetrics_spark.metrics.registry import metric

# Where nearly all rows are of one class, what is left is the scores' own spread, and no doubt about the rate.
_MOST_LEFT = 4
_LARGEST_SCALE = 1e150  # scores as small as 5e-324 would overflow it


def _loss_moments(m: MetricInput) -> dict[str, Floats]:
    """Groups x [negatives, positives] x sums of squares x loss^0, ^1 and ^2.

    A value is an exact sum. Its variance takes each bin's mean score, which spares the kernel eight sums.
    """
    found = {name: np.zeros((len(m.counts), 2, 3)) for name in LOSSES}
    for name, sums in found.items():
        sums[:, 1, 0], sums[:, 0, 0] = m.class_squares
        for label, bins, squares, scores in m.class_bins:
            losses = LOSSES[name](scores, label)
            sums[:, int(label), 1] = bins.total(weighted := squares * losses)
            sums[:, int(label), 2] = bins.total(np.multiply(weighted, losses, out=weighted))
    return found


def _mean_loss(name: str, m: MetricInput) -> Floats:
    return ratio(m.counts.sums[name], m.labelled_weight)


def _loss_noise(name: str, m: MetricInput) -> Noise:
    return mean_loss_noise(name, _mean_loss(name, m), m.once(_loss_moments)[name].sum(axis=1), m)


def mean_loss_noise(name: str, mean: Floats, moments: Floats, m: MetricInput) -> Noise:
    worst = LOSSES[name](np.zeros(1), 1.0)
    return _positive_noise(mean, variance_of_mean(mean, m.labelled_weight, moments), worst)


def _positive_noise(value: Floats, variance: Floats, most: Floats) -> Noise:
    def within(z: Critical) -> Interval:
        low, high = log_interval(value, variance, z)
        return low, np.minimum(high, most)

    return Noise(variance, within)


@metric("probability", better="lower", noise=partial(_loss_noise, "log_loss"))
def log_loss(m: MetricInput) -> Floats:
    """The mean of -ln(probability of the actual class), clipped at float64's epsilon."""
    return _mean_loss("log_loss", m)


@metric("probability", better="lower", noise=partial(_loss_noise, "brier"))
def brier(m: MetricInput) -> Floats:
    """The mean squared difference between score and label."""
    return _mean_loss("brier", m)


def constant_losses(m: MetricInput) -> tuple[Floats, Floats]:
    """The log loss of always predicting the positive rate: of each [negative, positive], and of all rows."""
    weights = np.stack(m.classes[::-1], axis=1)
    each = -np.log(weights / np.where(np.all(m.classes, axis=0), m.labelled_weight, np.nan)[:, None])
    return each, (weights * each).sum(axis=1)


def _entropy_noise(m: MetricInput) -> Noise:
    value, (each, total) = m.once(normalized_entropy), constant_losses(m)
    variance = ratio(variance_around(value[:, None] * each, m.once(_loss_moments)["log_loss"]), total**2)
    return _positive_noise(
        value, variance, ratio(LOSSES["log_loss"](np.zeros(1), 1.0) * m.labelled_weight, total)
    )


@metric("probability", better="lower", undefined="only one class", noise=_entropy_noise)
def normalized_entropy(m: MetricInput) -> Floats:
    """Log loss over that of always predicting the positive rate; below 1 beats it."""
    return ratio(m.counts.sums["log_loss"], constant_losses(m)[1])


def _ratio_noise(m: MetricInput) -> Noise:
    value = m.once(calibration_ratio)
    with np.errstate(over="ignore"):
        variance = m.once(_residuals) * ratio(value, m.classes.hits) ** 2
    return Noise(variance, partial(ratio_interval, value, share_given_scores(m)))


@metric("probability", better="neither", undefined="no positives", noise=_ratio_noise)
def calibration_ratio(m: MetricInput) -> Floats:
    """Expected positives over actual positives: sum(score) / sum(label)."""
    return ratio(expected_positives(m), m.classes.hits)


def ratio_interval(value: Floats, positive_rate: Share, z: Critical) -> Interval:
    low, high = positive_rate.within(z)
    with np.errstate(over="ignore"):
        return value * ratio(positive_rate.value, high), value * ratio(positive_rate.value, low)


def _residuals(m: MetricInput) -> Floats:
    """The squares of label - score / ratio, multiplied out to spare passes over the negatives' many bins."""
    scale = np.nan_to_num(ratio(m.classes.hits, np.where(m.are_probabilities, expected_positives(m), 0)))
    scale = np.minimum(scale, _LARGEST_SCALE)
    residuals = m.class_squares.hits.copy()
    for label, bins, squares, scores in m.class_bins:
        weighted = squares * scores
        residuals += (scale * np.sqrt(bins.total(weighted * scores))) ** 2
        residuals -= 2 * scale * bins.total(weighted) if label else 0
    return np.asarray(np.maximum(residuals, 0))


def share_given_scores(m: MetricInput) -> Share:
    """The positive rate, with more effective rows the more of the labels' variance the scores explain."""
    rate, (positives, negatives) = m.classes.value, m.class_squares
    # One more positive, wholly unforeseen: a few that all had high scores do not prove the scores sure.
    unseen = ratio(positives, m.classes.hits) ** 2
    left = ratio(m.once(_residuals) + unseen, positives * (1 - rate) ** 2 + negatives * rate**2 + unseen)
    return Share(rate, ratio(effective_rows(m.classes, m.class_squares), np.minimum(left, _MOST_LEFT)))


def expected_positives(m: MetricInput) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(m.corners.sum("score_sum").sum(axis=1))


def _ece_noise(m: MetricInput) -> Noise:
    """Noise alone opens a gap in every bin. The lower end takes all of that out, and the upper end half."""
    value, gaps, bins = m.once(ece), m.counts.sums["calibration_gaps"], m.corners.histograms
    bins = bins.join_bins(np.flatnonzero(corner_starts(bins)))  # `corners` does so only where it pays
    scores, (negatives, positives) = (
        mean_scores(bins),
        map(bins.sum, ("negative_squares", "positive_squares")),
    )
    place = bins.group_of_bin * CALIBRATION_BINS + calibration_bin(scores + WEIGHT_ROUNDING)
    first, second = (
        sum_by(place, negatives * scores**power + positives * (scores - 1) ** power, gaps.size).reshape(
            gaps.shape
        )
        for power in (1, 2)
    )
    signs = np.sign(gaps) * (gaps**2 > WEIGHT_ROUNDING * second)
    moments = m.once(_loss_moments)["brier"].sum(axis=1)
    moments = np.stack([moments[:, 0], (signs * first).sum(axis=1), moments[:, 1]], axis=1)
    weight = m.labelled_weight
    variance = variance_of_mean(value, weight, moments)

    def within(z: Critical) -> Interval:
        cleared = np.sqrt(np.maximum(gaps**2 - second * np.reshape(z / 2, (-1, 1)) ** 2, 0)).sum(axis=1)
        cleared, reach = ratio(cleared, weight), z * np.sqrt(variance)
        return cleared - reach, (cleared + value) / 2 + reach

    return Noise(variance, within).clipped()


@metric("probability", better="lower", noise=_ece_noise)
def ece(m: MetricInput) -> Floats:
    """Expected calibration error over ten equal-width bins, the last one closed."""
    return ratio(np.abs(m.counts.sums["calibration_gaps"]).sum(axis=1), m.labelled_weight)
