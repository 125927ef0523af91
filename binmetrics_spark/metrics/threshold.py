"""Metrics of the decisions at a threshold."""

from collections.abc import Callable, Iterable
from functools import partial, wraps

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.metrics.confusion import Confusion, Rate, split_at_thresholds
from binmetrics_spark.metrics.intervals import Critical, Interval, Noise, Share, rate_noise
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import confusion_noise, metric, threshold_metric

_Formula = Callable[[Confusion], Floats]

_NONE_POSITIVE = "no row is positive or predicted positive"
# Tables of [as counted, with half a typical row more in each cell] x [as it is, with one more in a cell].
_SMOOTHED, _ADDED = np.array([0, 0.5])[:, None, None, None], np.eye(4, 5, 1)[:, :, None, None]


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


def _f1_noise(m: MetricInput) -> Noise:
    """F1 is 2J / (1 + J) for the Jaccard index J, which is a plain rate."""
    jaccard = confusion_noise(lambda c: Rate(c.tp, c.fp + c.fn), m)

    def within(z: Critical) -> Interval:
        low, high = jaccard.within(z)
        return 2 * low / (1 + low), 2 * high / (1 + high)

    return Noise(jaccard.variance * (2 - m.once(f1)) ** 4 / 4, within)


@metric("threshold", better="higher", undefined=_NONE_POSITIVE, noise=_f1_noise)
def f1(m: MetricInput) -> Floats:
    """The harmonic mean of precision and recall: 2TP / (2TP + FP + FN)."""
    return f_score(m.confusion, 1)


def _row_by_row(formula: _Formula, m: MetricInput, lowest: float = 0) -> Noise:
    """The jackknife with rows as units, of which there are only four kinds. The value lies below 1.

    The interval goes by a table with no empty cell, in which no variance is 0.
    """
    tables = (m.confusion, m.confusion_squares, *m.unseen_confusion)
    cells, squares, typical, typical_squares = (np.array([*vars(table).values()]) for table in tables)
    varied = (cell + row * (_SMOOTHED + more) for cell, row, more in zip(cells, typical, _ADDED, strict=True))
    shares = (formula(Confusion(*varied)) - lowest) / (1 - lowest)
    influences = ratio(shares[:, 1:] - shares[:, :1], typical)
    variance, smoothed = (influences**2 * (squares + _SMOOTHED * typical_squares)).sum(axis=1)
    value, centre = shares[:, 0]
    return Noise(variance, Share(value, ratio(centre * (1 - centre), smoothed)).within).mapped(
        1 - lowest, lowest
    )


@metric(
    "threshold",
    better="higher",
    undefined=_NONE_POSITIVE,
    noise=lambda m: _row_by_row(lambda c: f_score(c, m.measuring.beta), m),
)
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


def _balanced_noise(m: MetricInput) -> Noise:
    """Each end joins those of the two rates, as Newcombe's do."""
    values = [formula(m.confusion).value for formula in (recall, specificity)]
    noises = [confusion_noise(formula, m) for formula in (recall, specificity)]

    def within(z: Critical) -> Interval:
        reaches = (np.array(noise.within(z)) - value for noise, value in zip(noises, values, strict=True))
        below, above = np.hypot(*reaches)
        return np.add(*values) - below, np.add(*values) + above

    return Noise(noises[0].variance + noises[1].variance, within).mapped(1 / 2)


@metric("threshold", better="higher", undefined="only one class", noise=_balanced_noise)
def balanced_accuracy(m: MetricInput) -> Floats:
    """The mean of recall and specificity."""
    return (recall(m.confusion).value + specificity(m.confusion).value) / 2


def _agreement_metric(undefined: str) -> Callable[[_Formula], _Formula]:
    """Register a function of a `Confusion` that runs from -1 to 1."""

    def register(formula: _Formula) -> _Formula:
        noise = partial(_row_by_row, formula, lowest=-1)
        metric("threshold", "higher", undefined, noise=noise)(wraps(formula)(lambda m: formula(m.confusion)))
        return formula

    return register


@_agreement_metric(undefined="only one class occurs or is predicted")
def mcc(c: Confusion) -> Floats:
    """Matthews' correlation between labels and decisions, from -1 to 1."""
    spread = np.sqrt(c.positives * c.negatives) * np.sqrt(c.flagged * (c.fn + c.tn))
    return np.clip(ratio(c.tp * c.tn - c.fp * c.fn, spread), -1, 1)


@_agreement_metric(undefined="labels and decisions are all one class")
def cohen_kappa(c: Confusion) -> Floats:
    """Agreement between labels and decisions beyond chance, from -1 to 1."""
    return ratio(2 * (c.tp * c.tn - c.fp * c.fn), c.flagged * c.negatives + c.positives * (c.fn + c.tn))


@threshold_metric(better="neither")
def predicted_positive_rate(c: Confusion) -> Rate:
    """The share of labelled rows that are flagged."""
    return Rate(c.flagged, c.fn + c.tn)


@metric(
    "threshold",
    better="higher",
    undefined="the positives have no amount",
    needs="amount",
    noise=lambda m: rate_noise(recall(m.amounts), recall(m.amount_squares)),
)
def amount_recall(m: MetricInput) -> Floats:
    """The share of the positives' `amount` that was flagged."""
    return recall(m.amounts).value


@metric(
    "threshold",
    better="higher",
    undefined="the flagged rows have no amount",
    needs="amount",
    noise=lambda m: rate_noise(precision(m.amounts), precision(m.amount_squares)),
)
def amount_precision(m: MetricInput) -> Floats:
    """The share of the flagged `amount` that belongs to positives."""
    return precision(m.amounts).value


def flagged_rows(sums: Floats) -> Rate:
    """From the kernel's `weights` or `squares`."""
    return Rate(*split_at_thresholds(sums.sum(axis=1)))


def flagged_with_squares(m: MetricInput) -> tuple[Rate, Rate]:
    sums = m.counts.as_logged.sums
    return flagged_rows(sums["weights"]), flagged_rows(sums["squares"])


@metric(
    "threshold",
    better="neither",
    undefined="no valid rows",
    noise=lambda m: confusion_noise(predicted_positive_rate, m.as_logged, flagged_with_squares(m)),
)
def flagged_rate(m: MetricInput) -> Floats:
    """The share of all valid rows, labelled or not, that are flagged."""
    return flagged_rows(m.counts.as_logged.sums["weights"]).value
