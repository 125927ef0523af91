"""Metrics of the logged or likeliest class: each class against the others, and their means."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio, sum_by
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.intervals import Noise, kish_rows, rate_noise, share_noise
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import METRICS, Metric
from binmetrics_spark.metrics.threshold import f_score, precision, recall

FIGURES: dict[str, Callable[[Confusion], Floats]] = {
    "precision": lambda c: precision(c).value,
    "recall": lambda c: recall(c).value,
    "f1": lambda c: f_score(c, 1),
}


def _right_decisions(m: MetricInput) -> tuple[Rate, Rate]:
    """Their weight and their squares, against those of the wrong ones."""
    sums = np.zeros((2, 2, len(m.counts), 1))
    for row, pairs in enumerate(m.counts.class_pairs):
        for (actual, predicted), amounts in pairs.items():
            sums[:, int(actual != predicted), row, 0] += amounts
    return Rate(*sums[0]), Rate(*sums[1])


CLASS_ACCURACY = replace(
    METRICS["accuracy"],
    formula=lambda m: m.once(_right_decisions)[0].value,
    noise_formula=lambda m: rate_noise(*m.once(_right_decisions)),
)


def _terms(figure: str, by_support: bool, c: Confusion) -> Floats:
    """What each class adds to [the numerator, the denominator] of a mean.

    An undefined figure counts as 0, or a model would gain by never predicting a hard class.
    """
    weights = c.positives if by_support else np.ones(len(c.tp))
    return np.array([np.nan_to_num(FIGURES[figure](c)) * weights, weights])


def _totals(terms: Floats, m: MetricInput) -> list[Floats]:
    return [sum_by(m.by_class.group, values, len(m.counts)) for values in terms]


def _mean(figure: str, by_support: bool, m: MetricInput) -> Floats:
    return ratio(*_totals(_terms(figure, by_support, m.by_class.confusion), m))


def _noise(figure: str, by_support: bool, m: MetricInput) -> Noise:
    """The jackknife with rows as units: a row adds to one class's TP, or to one's FN and another's FP."""
    group, names, confusion = m.by_class
    terms = _terms(figure, by_support, confusion)
    numerator, denominator = _totals(terms, m)
    mean, all_squares = ratio(numerator, denominator), np.add(*m.class_squares)
    typical = ratio(all_squares, m.labelled_weight)[group]

    def influence(cell: str) -> Floats:
        larger = replace(confusion, **{cell: getattr(confusion, cell) + typical})
        above, below = _terms(figure, by_support, larger) - terms
        return ratio(above - mean[group] * below, typical * denominator[group])

    of_tp, of_fp, of_fn = map(influence, ("tp", "fp", "fn"))
    at = {key: index for index, key in enumerate(zip(group.tolist(), names, strict=True))}
    variance = np.zeros(len(mean))
    for row, pairs in enumerate(m.counts.class_pairs):
        for (actual, predicted), (_, squares) in pairs.items():
            own, other = at[row, actual], at[row, predicted]
            variance[row] += squares * (of_tp[own] if own == other else of_fn[own] + of_fp[other]) ** 2
    return share_noise(mean, variance, kish_rows(m.labelled_weight, all_squares))


for _by_support, _prefix, _how in (
    (False, "macro", " that occur or are predicted"),
    (True, "weighted", ", each counting by its actual rows"),
):
    for _figure in FIGURES:
        METRICS[f"{_prefix}_{_figure}"] = Metric(
            f"{_prefix}_{_figure}",
            f"The mean {_figure.replace('f1', 'F1')} of the classes{_how}.",
            "classes",
            "higher",
            partial(_mean, _figure, _by_support),
            needs="prediction",
            noise_formula=partial(_noise, _figure, _by_support),
        )
