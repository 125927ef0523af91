"""Metrics of logged decisions among more than two classes: each class against the others, and their means."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio, sum_by
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import metric
from binmetrics_spark.metrics.threshold import f_score, precision, recall

_of_classes = metric("classes", better="higher", needs="prediction")


def class_figures(m: MetricInput) -> dict[str, Floats]:
    c = m.by_class.confusion
    return {"precision": precision(c).value, "recall": recall(c).value, "f1": f_score(c, 1)}


@_of_classes
def macro_precision(m: MetricInput) -> Floats:
    """The mean precision of the classes that occur or are predicted."""
    return _mean("precision", m, by_support=False)


@_of_classes
def macro_recall(m: MetricInput) -> Floats:
    """The mean recall of the classes that occur or are predicted."""
    return _mean("recall", m, by_support=False)


@_of_classes
def macro_f1(m: MetricInput) -> Floats:
    """The mean F1 of the classes that occur or are predicted."""
    return _mean("f1", m, by_support=False)


@_of_classes
def weighted_precision(m: MetricInput) -> Floats:
    """The mean precision of the classes, each counting by its actual rows."""
    return _mean("precision", m, by_support=True)


@_of_classes
def weighted_recall(m: MetricInput) -> Floats:
    """The mean recall of the classes, each counting by its actual rows. It equals accuracy."""
    return _mean("recall", m, by_support=True)


@_of_classes
def weighted_f1(m: MetricInput) -> Floats:
    """The mean F1 of the classes, each counting by its actual rows."""
    return _mean("f1", m, by_support=True)


def _mean(figure: str, m: MetricInput, by_support: bool) -> Floats:
    """An undefined figure counts as 0, or a model would gain by never predicting a hard class."""
    group, values = m.by_class.group, np.nan_to_num(class_figures(m)[figure])
    weights = m.by_class.confusion.positives if by_support else np.ones(len(group))
    return ratio(sum_by(group, values * weights, len(m.counts)), sum_by(group, weights, len(m.counts)))
