"""The list of metrics. The tables, the checks, the reference page and the invariant tests all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.intervals import Interval, Noise, Share, around, normal_noise, rate_variance
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.plan import Measuring

Kind = Literal["threshold", "ranking", "probability", "balance", "classes", "means"]
Better = Literal["higher", "lower", "neither"]
NoiseFormula = Callable[[MetricInput], Noise]
BoundsFormula = Callable[[MetricInput], Interval]
RateFormula = Callable[[Confusion], Rate]


@dataclass(frozen=True)
class Metric:
    """Arrays have one row per group and, for threshold metrics, one column per threshold."""

    name: str
    description: str
    kind: Kind
    better: Better
    formula: Callable[[MetricInput], Floats]
    undefined: str = ""  # why the value can be NULL
    needs: str | None = None  # a setting without which the metric is left out
    noise_formula: NoiseFormula | None = None  # without one, only `unit` gives it an interval
    bounds: BoundsFormula | None = None  # where the bins leave the value uncertain
    is_count: bool = False  # of these rows, and so no estimate of anything

    def absence(self, heads: Heads, measuring: Measuring) -> str | None:
        """Why a run with these settings leaves it out."""
        is_likeliest = self.needs == "prediction" and heads.classes  # which stands in for a decision
        if self.needs and not ((vars(heads) | vars(measuring))[self.needs] or is_likeliest):
            return f"needs the setting `{self.needs}`"
        if self.kind == "probability" and heads.lower_is_positive:
            return "is for probabilities, which `lower_is_positive` rules out"
        return None

    @property
    def is_binned(self) -> bool:
        """Whether its value comes from the histogram."""
        return self.kind == "ranking" and self.needs != "group"

    def value(self, m: MetricInput) -> Floats:
        value = m.once(self.formula)
        return np.where(m.are_probabilities, value, np.nan) if self.kind == "probability" else value

    def noise(self, m: MetricInput) -> Noise:
        if self.noise_formula:
            return m.once(self.noise_formula)
        # Against a variance of 1, the design effect is the jackknife's variance itself.
        value = self.value(m)
        return normal_noise(
            value, np.full(value.shape, 1.0 if m.heads.unit and not self.is_count else np.nan)
        )

    def interval(self, m: MetricInput) -> Interval:
        value, critical = self.value(m), m.design(self.name).critical(m.measuring.confidence)
        return around(value, self.noise(m).within(critical), critical)


METRICS: dict[str, Metric] = {}


def metric(
    kind: Kind,
    better: Better,
    undefined: str = "",
    needs: str | None = None,
    noise: NoiseFormula | None = None,
    bounds: BoundsFormula | None = None,
    is_count: bool = False,
) -> Callable[[Callable[[MetricInput], Floats]], Callable[[MetricInput], Floats]]:
    """Register a function of `MetricInput`."""

    def register(formula: Callable[[MetricInput], Floats]) -> Callable[[MetricInput], Floats]:
        name, description = formula.__name__, _description(formula)
        METRICS[name] = Metric(
            name, description, kind, better, formula, undefined, needs, noise, bounds, is_count
        )
        return formula

    return register


def threshold_metric(better: Better, undefined: str = "") -> Callable[[RateFormula], RateFormula]:
    """Register a rate of the cells of a `Confusion`. It gets Wilson's interval."""

    def register(rate: RateFormula) -> RateFormula:
        def formula(m: MetricInput) -> Floats:
            return rate(m.confusion).value

        name, noise = rate.__name__, partial(confusion_noise, rate)
        METRICS[name] = Metric(name, _description(rate), "threshold", better, formula, undefined, None, noise)
        return rate

    return register


def confusion_noise(formula: RateFormula, m: MetricInput, counted: tuple[Rate, Rate] | None = None) -> Noise:
    counted = counted or (formula(m.confusion), formula(m.confusion_squares))
    return Noise(rate_variance(*counted), confusion_share(formula, m, counted).within)


def confusion_share(formula: RateFormula, m: MetricInput, counted: tuple[Rate, Rate] | None = None) -> Share:
    """Of a rate of confusion cells. `counted` gives its weights and squares if other rows count too."""
    rate, squares = counted or (formula(m.confusion), formula(m.confusion_squares))
    unseen_weights, unseen_squares = map(formula, m.unseen_confusion)
    hit, miss = ratio(np.add(squares, unseen_squares), np.add(rate, unseen_weights))
    return Share(rate.value, ratio(rate.hits + rate.misses, hit * (1 - rate.value) + miss * rate.value))


def _description(formula: object) -> str:
    return " ".join((formula.__doc__ or "").split())
