"""Operating points: for each goal, the best of a curve's thresholds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Bools, Floats, Ints, at_least
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.threshold import f_score
from binmetrics_spark.settings import Settings


@dataclass(frozen=True)
class Goal:
    name: str
    target: float | None
    # What the goal measures at each point; NaN where the point does not qualify.
    measure: Callable[[Curve], Floats]
    lowest_wins: bool = False
    prefers_more_rows: bool = False  # among equally good thresholds
    # The measure if no row is flagged, for a goal that this may serve best.
    without_flagging: Callable[[Curve], Floats] | None = None
    is_difference: bool = False  # of two rates, so that its rounding error does not shrink with it
    # For a goal whose best threshold may lie inside a run of negatives: where this turns true, or before.
    is_past: Callable[[Confusion], Bools] | None = None

    def search(self, curve: Curve) -> tuple[Ints, Floats]:
        """Each group's best point, as one column, and the measure there: NaN if no threshold qualifies."""
        measured = self.measure(curve)
        merit = np.fmax(-measured if self.lowest_wins else measured, -np.inf)
        merit[~curve.is_real] = -np.inf
        top = merit.max(axis=1, keepdims=True)
        is_best = merit >= top - WEIGHT_ROUNDING * (1 if self.is_difference else np.abs(top))
        if self.prefers_more_rows:
            best = merit.shape[1] - 1 - is_best[:, ::-1].argmax(axis=1, keepdims=True)
        else:
            best = is_best.argmax(axis=1, keepdims=True)
        return best, np.where(curve.at(merit, best) > -np.inf, curve.at(measured, best), np.nan)[:, 0]


def goals_of(settings: Settings) -> Iterator[Goal]:
    yield Goal("best_f1", None, partial(_f_score, 1))
    yield Goal("best_f_beta", settings.beta, partial(_f_score, settings.beta))
    yield Goal("youden", None, lambda c: c.tpr - c.fpr, is_difference=True)
    yield Goal(
        "equal_error_rate",
        None,
        lambda c: np.abs(c.fpr - (1 - c.tpr)),
        lowest_wins=True,
        is_difference=True,
        is_past=lambda c: at_least(c.fp * c.positives, c.fn * c.negatives),
    )
    if settings.max_fpr:
        yield Goal("max_fpr", settings.max_fpr, partial(_recall_within_fpr, settings.max_fpr))
    for target in settings.min_precision:
        yield Goal("min_precision", target, partial(_recall_at_precision, target))
    for target in settings.min_recall:
        yield Goal("min_recall", target, partial(_precision_at_recall, target), prefers_more_rows=True)
    for budget in settings.top_k:
        yield Goal("top_k", budget, partial(_flagged_within, budget), is_past=partial(_is_over, budget))
    if settings.fp_cost is not None and settings.fn_cost is not None:
        fp_cost, fn_cost = settings.fp_cost, settings.fn_cost
        yield Goal(
            "min_cost",
            None,
            lambda c: fp_cost * c.fp + fn_cost * c.confusion.fn,
            lowest_wins=True,
            without_flagging=lambda c: fn_cost * c.all_positives[:, 0],
        )


def _f_score(beta: float, c: Curve) -> Floats:
    return _where(c.all_positives > 0, f_score(c.confusion, beta))


def _recall_within_fpr(limit: float, c: Curve) -> Floats:
    return _where(at_least(limit, c.fpr), c.tpr)


def _recall_at_precision(target: float, c: Curve) -> Floats:
    return _where(at_least(c.precision, target), c.tpr)


def _precision_at_recall(target: float, c: Curve) -> Floats:
    return _where(at_least(c.tpr, target), c.precision)


def _flagged_within(budget: int, c: Curve) -> Floats:
    return _where(at_least(budget, c.confusion.flagged), c.confusion.flagged)


def _is_over(budget: int, c: Confusion) -> Bools:
    return ~at_least(budget, c.flagged)


def _where(qualifies: Bools, values: Floats) -> Floats:
    return np.where(qualifies, values, np.nan)
