"""Sampling intervals. Weights enter through their `squares`, which is all that their two kinds differ in."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, ratio, running_sums
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.curve import Curve, dot

Interval = tuple[Floats, Floats]
Critical = Floats | float  # how many standard errors an interval reaches to each side

# Chosen by simulation, over positive rates from 1% to 50% and negatives' weights from 1 to 100.
_MISSED_NEGATIVES = 0.6
# Degrees of freedom below which there is no interval, and below which it is marked as rough.
LEAST_FREEDOM, FEW_FREEDOM = 2, 10


def critical_z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


class Noise(NamedTuple):
    """Of a value, if rows were independent."""

    variance: Floats
    within: Callable[[Critical], Interval]

    def mapped(self, scale: Floats | float, shift: Floats | float = 0.0) -> "Noise":
        """Of scale x value + shift, for a positive scale."""

        def within(z: Critical) -> Interval:
            low, high = self.within(z)
            return scale * low + shift, scale * high + shift

        return Noise(scale**2 * self.variance, within)

    def clipped(self) -> "Noise":
        """To between 0 and 1."""
        return Noise(self.variance, lambda z: tuple(np.clip(self.within(z), 0, 1)))


class Design(NamedTuple):
    """How rows that share a `unit` change a value's noise. By default they share none."""

    effect: Floats | float = 1.0  # Kish's design effect: the variance over that of independent rows
    freedom: Floats | float = np.inf  # the degrees of freedom of that variance

    @property
    def is_known(self) -> Bools:
        return np.asarray(np.greater_equal(self.freedom, LEAST_FREEDOM) & np.isfinite(self.effect))

    def critical(self, confidence: Floats | float) -> Critical:
        """In standard errors of independent rows. NaN where the units are too few."""
        if np.isinf(self.freedom).all():
            return np.asarray(np.vectorize(critical_z)(confidence) * np.sqrt(self.effect))
        from scipy.special import stdtrit  # slow to import

        student = stdtrit(np.where(self.is_known, self.freedom, np.nan), (1 + confidence) / 2)
        return np.asarray(student * np.sqrt(self.effect))


def around(value: Floats, interval: Interval, z: Critical) -> Interval:
    """An interval that holds its value, and has both ends or none."""
    low, high = np.where(np.isnan(np.add(*interval) + z), np.nan, interval)
    return np.minimum(low, value), np.maximum(high, value)


def student_p_value(statistic: Floats, freedom: Floats | float) -> Floats:
    """Two-sided."""
    from scipy.special import ndtr, stdtr  # slow to import

    return np.asarray(
        2 * np.where(np.isinf(freedom), ndtr(-np.abs(statistic)), stdtr(freedom, -np.abs(statistic)))
    )


def rate_variance(rate: Rate, squares: Rate) -> Floats:
    share = rate.value
    return ratio(squares.hits * (1 - share) ** 2 + squares.misses * share**2, (rate.hits + rate.misses) ** 2)


def kish_rows(weight: Floats, squares: Floats) -> Floats:
    return ratio(weight**2, squares)


def effective_rows(rate: Rate, squares: Rate) -> Floats:
    """How many unweighted rows would give the rate the same variance."""
    return _rows_for(rate.value, rate_variance(rate, squares), kish_rows(np.add(*rate), np.add(*squares)))


def _rows_for(share: Floats, variance: Floats, otherwise: Floats) -> Floats:
    # The margin keeps rounding from passing a variance of 0 off as a tiny one.
    return np.where(variance * otherwise**2 <= 1e-9, otherwise, ratio(share * (1 - share), variance))


class Share(NamedTuple):
    """A rate's value, and its effective rows."""

    value: Floats
    rows: Floats

    def within(self, z: Critical) -> Interval:
        """Wilson's interval."""
        share, spread = self.value, ratio(z**2, self.rows)
        centre = (share + spread / 2) / (1 + spread)
        half_width = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
        return np.clip(centre - half_width, 0, share), np.clip(centre + half_width, share, 1)


def rate_noise(rate: Rate, squares: Rate) -> Noise:
    return share_noise(rate.value, rate_variance(rate, squares), kish_rows(np.add(*rate), np.add(*squares)))


def share_noise(value: Floats, variance: Floats, rows: Floats) -> Noise:
    """For any value between 0 and 1: that of a rate with this variance, or with so many `rows` if it is 0."""
    value = np.clip(value, 0, 1)
    return Noise(variance, Share(value, _rows_for(value, variance, rows)).within)


def wilson(rate: Rate, squares: Rate, confidence: float) -> Interval:
    return rate_noise(rate, squares).within(critical_z(confidence))


def variance_of_mean(mean: Floats, weight: Floats, moments: Floats) -> Floats:
    """From the sums of squares x value^0, ^1 and ^2. Without weights it is the sample variance over n."""
    squares, first, second = np.moveaxis(moments, -1, 0)
    deviations = np.maximum(second - 2 * mean * first + mean**2 * squares, 0)
    # One observation has no variance; the margin keeps rounding from passing it off as a little more.
    return ratio(deviations, np.where(weight**2 > squares * (1 + 1e-9), weight**2 - squares, 0))


def delong_variance(mean: Floats, classes: Rate, placement_moments: Floats) -> Floats:
    """Of an AUC, or of a difference of two if the moments are those of the placements' differences."""
    of_negatives = variance_of_mean(mean, classes.misses, placement_moments[:, 0])
    return of_negatives + variance_of_mean(mean, classes.hits, placement_moments[:, 1])


def variance_around(centres: Floats, moments: Floats) -> Floats:
    """Of a sum over rows, from each class's centre, and its sums of squares x value^0, ^1 and ^2."""
    squares, first, second = np.moveaxis(moments, -1, 0)
    return np.asarray(np.maximum(second - 2 * centres * first + centres**2 * squares, 0).sum(axis=1))


def normal_interval(value: Floats, variance: Floats, z: Critical) -> Interval:
    half_width = z * np.sqrt(variance)
    return value - half_width, value + half_width


def normal_noise(value: Floats, variance: Floats) -> Noise:
    return Noise(variance, partial(normal_interval, value, variance))


def log_interval(value: Floats, variance: Floats, z: Critical) -> Interval:
    """Normal on the log scale, for a positive quantity whose estimate is skewed."""
    with np.errstate(over="ignore"):
        factor = np.exp(z * ratio(np.sqrt(variance), value))
    return value / factor, value * factor


def average_precision_noise(value: Floats, curve: Curve, confidence: float) -> Noise:
    """The delta method, with a lower end that allows for a negative that the sample missed at the top.

    A sample without one has both a high value and a small variance. With negatives down-sampled 1:20,
    the plain 95% interval covered 85% of the time.
    """
    one_negative = np.nan_to_num(ratio(curve.negative_squares.sum(axis=1), curve.all_negatives[:, 0]))
    plain = _step_sum(value, curve, 0.0)

    def within(z: Critical) -> Interval:
        # Where units widen the interval, as many more of a unit's negatives may have been missed together.
        missed = _MISSED_NEGATIVES * (1 - value) * one_negative * (z / critical_z(confidence)) ** 2
        return _logit_interval(*_step_sum(value, curve, missed[:, None]), z)[0], _logit_interval(*plain, z)[1]

    return Noise(plain[1], within)


def precision_pulls(curve: Curve, extra_fp: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """How far one more negative, or positive, in a bin moves the sum of the precisions from there down."""
    flagged = curve.tp + curve.fp + extra_fp
    precision, slope = ratio(curve.tp, flagged), ratio(curve.positives, flagged)
    of_negative, of_positive = (
        running_sums((slope * (label - precision))[:, ::-1])[:, :0:-1] for label in (0, 1)
    )
    return of_negative, of_positive


def _step_sum(value: Floats, curve: Curve, extra_fp: Floats | float) -> tuple[Floats, Floats]:
    """And its variance, from each row's influence on it."""
    precision = ratio(curve.tp, curve.tp + curve.fp + extra_fp)
    # Scaled and not summed afresh, because `value` may come from more thresholds than the curve kept.
    value = value * ratio(dot(curve.positives, precision), dot(curve.positives, curve.precision))
    of_negative, of_positive = precision_pulls(curve, extra_fp)
    of_positive = precision - value[:, None] + of_positive
    deviations = dot(curve.positive_squares, of_positive**2) + dot(curve.negative_squares, of_negative**2)
    return value, ratio(deviations, curve.all_positives[:, 0] ** 2)


def _logit_interval(value: Floats, variance: Floats, z: Critical) -> Interval:
    # The odds against, so that an infinite end maps to 0.
    low, high = log_interval(ratio(1 - value, value), ratio(variance, value**4), z)
    return 1 / (1 + high), 1 / (1 + low)
