"""The list of metrics. The tables, the checks, the reference page and the invariant tests all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar, cast

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.intervals import Interval, Share, critical_z, wilson
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.plan import Head, Measuring

Kind = Literal["threshold", "ranking", "probability", "balance", "classes"]
Better = Literal["higher", "lower", "neither"]


class Estimate(NamedTuple):
    """Arrays have one row per group and, for threshold metrics, one column per threshold."""

    value: Floats
    interval: Interval | None = None
    bounds: Interval | None = None


@dataclass(frozen=True)
class Metric:
    name: str
    description: str
    kind: Kind
    better: Better
    undefined: str  # why the value can be NULL
    needs: str | None  # a setting without which the metric is left out
    estimate: Callable[[MetricInput], Estimate]

    def absence(self, head: Head, measuring: Measuring) -> str | None:
        """Why a run with these settings leaves it out."""
        if self.needs and not (vars(head) | vars(measuring))[self.needs]:
            return f"needs the setting `{self.needs}`"
        if self.kind == "probability" and head.lower_is_positive:
            return "is for probabilities, which `lower_is_positive` rules out"
        return None


METRICS: dict[str, Metric] = {}

RateFormula = Callable[[Confusion], Rate]
Formula = TypeVar("Formula", bound=Callable[..., object])


def metric(
    kind: Kind, better: Better, undefined: str = "", needs: str | None = None
) -> Callable[[Formula], Formula]:
    """Register a function of `MetricInput` that returns an array or an `Estimate`."""

    def register(formula: Formula) -> Formula:
        _add(formula, kind, better, undefined, needs, formula)
        return formula

    return register


def threshold_metric(better: Better, undefined: str = "") -> Callable[[Formula], Formula]:
    """Register a function of a `Confusion`. One that returns a `Rate` gets Wilson's interval."""

    def register(formula: Formula) -> Formula:
        def estimate(inputs: MetricInput) -> object:
            value = formula(inputs.confusion)
            if isinstance(value, Rate):
                return Estimate(value.value, confusion_interval(cast("RateFormula", formula), inputs))
            return value

        _add(formula, "threshold", better, undefined, None, estimate)
        return formula

    return register


def rate_estimate(rate: Rate, squares: Rate, inputs: MetricInput) -> Estimate:
    return Estimate(rate.value, wilson(rate, squares, inputs.measuring.confidence))


def confusion_interval(formula: RateFormula, inputs: MetricInput) -> Interval:
    return confusion_share(formula, inputs).within(critical_z(inputs.measuring.confidence))


def confusion_share(
    formula: RateFormula, inputs: MetricInput, counted: tuple[Rate, Rate] | None = None
) -> Share:
    """Of a rate of confusion cells. `counted` gives its weights and squares if other rows count too."""
    rate, squares = counted or (formula(inputs.confusion), formula(inputs.confusion_squares))
    unseen_weights, unseen_squares = map(formula, inputs.unseen_confusion)
    hit, miss = ratio(np.add(squares, unseen_squares), np.add(rate, unseen_weights))
    return Share(rate.value, ratio(rate.hits + rate.misses, hit * (1 - rate.value) + miss * rate.value))


def _add(
    formula: Callable[[Confusion], object] | Callable[[MetricInput], object],
    kind: Kind,
    better: Better,
    undefined: str,
    needs: str | None,
    compute: Callable[[MetricInput], object],
) -> None:
    def estimate(inputs: MetricInput) -> Estimate:
        result = compute(inputs)
        return result if isinstance(result, Estimate) else Estimate(result)  # type: ignore[arg-type]

    description = " ".join((formula.__doc__ or "").split())
    METRICS[formula.__name__] = Metric(
        formula.__name__, description, kind, better, undefined, needs, estimate
    )
