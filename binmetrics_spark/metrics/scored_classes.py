"""Metrics of all `classes` together that need a score for each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.likeliest import CLASS_LOSS, IMPROPER, TOP_RANKS
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.intervals import Noise, rate_noise
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.probability import mean_loss_noise
from binmetrics_spark.metrics.ranking import average_precision, roc_auc
from binmetrics_spark.metrics.registry import METRICS, Metric


def _moments(term: str, m: MetricInput) -> Floats:
    """Groups x sums of [weight x term, squares x term, squares x term^2]."""
    return np.asarray(m.counts.sum(f"{term}_moments", 2, 3).sum(axis=1))


def _class_loss(m: MetricInput) -> Floats:
    return np.where(
        _moments(IMPROPER, m)[:, 0] > 0, np.nan, ratio(_moments(CLASS_LOSS, m)[:, 0], m.labelled_weight)
    )


def _class_loss_noise(m: MetricInput) -> Noise:
    moments = np.column_stack([np.add(*m.class_squares), _moments(CLASS_LOSS, m)[:, 1:]])
    return mean_loss_noise("log_loss", m.once(_class_loss), moments, m)


CLASS_LOG_LOSS = replace(
    METRICS["log_loss"],
    formula=_class_loss,
    noise_formula=_class_loss_noise,
    undefined="some rows' scores are not probabilities that add up to 1",
)


def _among_the_top(rank: int, m: MetricInput) -> tuple[Rate, Rate]:
    hits, squares, _ = _moments(f"top_{rank}", m).T
    return Rate(hits, np.maximum(m.labelled_weight - hits, 0)), Rate(
        squares, np.maximum(np.add(*m.class_squares) - squares, 0)
    )


def _top_accuracy(rank: int) -> Metric:
    return Metric(
        f"top_{rank}_accuracy",
        f"The share of rows whose actual class is among the {rank} likeliest.",
        "classes",
        "higher",
        lambda m: _among_the_top(rank, m)[0].value,
        needs="classes",
        noise_formula=lambda m: rate_noise(*_among_the_top(rank, m)),
    )


TOP_ACCURACIES = {rank: _top_accuracy(rank) for rank in TOP_RANKS}
METRICS.update((each.name, each) for each in TOP_ACCURACIES.values())


class Mean(NamedTuple):
    """Of one metric of the classes' own heads."""

    of: str
    by_support: bool


MEANS = {
    "macro_roc_auc": Mean(roc_auc.__name__, False),
    "weighted_roc_auc": Mean(roc_auc.__name__, True),
    "macro_average_precision": Mean(average_precision.__name__, False),
}
for _name, (_of, _by_support) in MEANS.items():
    _title = "ROC AUC" if _of == "roc_auc" else "average precision"
    _how = ", each counting by its actual rows" * _by_support
    _description = f"The mean {_title} of the classes{_how}."
    METRICS[_name] = replace(
        METRICS[_of], name=_name, description=_description, kind="means", needs="classes"
    )
