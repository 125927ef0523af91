"""Operating points: for each goal, the best of a curve's thresholds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Bools, Floats, Ints, at_least
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import RateFormula
from binmetrics_spark.metrics.threshold import f_score, fpr, precision, recall
from binmetrics_spark.plan import Measuring

# A goal that allows no more than this share of errors rests on few rows, so `tolerance` is squared.
_RARE_ERRORS = 0.001


class Limit(NamedTuple):
    """The share of errors that a goal allows, and the rows that it is a share of."""

    share: float
    rows: Literal["negatives", "positives", "flagged"]  # as `Confusion` names them
    errors: Status
    rate: RateFormula  # that the goal's `target` is of
    measure: Callable[[Floats | float, Curve], Floats]  # the goal's, for any target


@dataclass(frozen=True)
class Goal:
    name: str
    target: float | None
    # What the goal measures at each point; NaN where the point does not qualify.
    measure: Callable[[Curve], Floats]
    metric: str | None = None  # that is, at a given threshold
    lowest_wins: bool = False
    prefers_more_rows: bool = False  # among equally good thresholds
    # The measure if no row is flagged, for a goal that this may serve best.
    without_flagging: Callable[[Curve], Floats] | None = None
    is_difference: bool = False  # of two rates, so that its rounding error does not shrink with it
    # For a goal whose best threshold may lie inside a run of negatives: where this turns true, or before.
    is_past: Callable[[Confusion], Bools] | None = None
    limit: Limit | None = None

    @property
    def is_asked_for(self) -> bool:
        return bool(self.limit or self.without_flagging)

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

    def point(self, curve: Curve) -> Floats:
        """[threshold, value, tp, fp] x groups."""
        best, value = self.search(curve)
        threshold, tp, fp = (curve.at(values, best)[:, 0] for values in (curve.low, curve.tp, curve.fp))
        point = np.where(np.isnan(value), np.nan, [threshold, value, tp, fp])
        if not self.without_flagging:
            return point
        idle = self.without_flagging(curve)
        return np.where(
            at_least(idle, value) | np.isnan(value), point, np.broadcast_arrays(np.inf, idle, 0.0, 0.0)
        )

    def is_loose(self, m: MetricInput) -> Bools:
        """Whether a threshold inside a bin could do clearly better than the best between bins."""
        if self.is_past or m.is_exact.all():  # `equal_error_rate` has its bounds in `metrics`
            return np.zeros(len(m.counts), bool)
        found, best = (np.nan_to_num(self.point(curve)[1]) for curve in (m.corners, m.best_case))
        if self.without_flagging:
            return exceeds_tolerance(found - best, found, m.measuring) & ~m.is_exact
        rate = np.clip(0.5, found, best)
        size = rate * (1 - rate)
        if self.limit and at_least(_RARE_ERRORS, self.limit.share):
            size *= m.measuring.tolerance
        return exceeds_tolerance(best - found, size, m.measuring) & ~m.is_exact


def exceeds_tolerance(slack: Floats, size: Floats | float, measuring: Measuring) -> Bools:
    """`tolerance` is meant for a rate of 50%, whose `size`, p(1 - p), is 1/4. Rare errors get less room."""
    return np.asarray(slack > 4 * measuring.tolerance * size)


def goals_of(measuring: Measuring) -> Iterator[Goal]:
    """Those of the labelled rows. `top_k` is of all rows: see `budgets`."""
    yield Goal("best_f1", None, partial(_f_score, 1), "f1")
    yield Goal("best_f_beta", measuring.beta, partial(_f_score, measuring.beta), "f_beta")
    yield Goal("youden", None, lambda c: c.tpr - c.fpr, is_difference=True)
    yield Goal(
        "equal_error_rate",
        None,
        lambda c: np.abs(c.fpr - (1 - c.tpr)),
        lowest_wins=True,
        is_difference=True,
        is_past=lambda c: at_least(c.fp * c.positives, c.fn * c.negatives),
    )
    for target in measuring.max_fpr:
        limit = Limit(target, "negatives", Status.NEGATIVE, fpr, _recall_within_fpr)
        yield Goal("max_fpr", target, partial(limit.measure, target), "recall", limit=limit)
    for target in measuring.min_precision:
        limit = Limit(1 - target, "flagged", Status.NEGATIVE, precision, _recall_at_precision)
        yield Goal("min_precision", target, partial(limit.measure, target), "recall", limit=limit)
    for target in measuring.min_recall:
        limit = Limit(1 - target, "positives", Status.POSITIVE, recall, _precision_at_recall)
        measure = partial(limit.measure, target)
        yield Goal("min_recall", target, measure, "precision", prefers_more_rows=True, limit=limit)
    if measuring.fp_cost is not None and measuring.fn_cost is not None:
        fp_cost, fn_cost = measuring.fp_cost, measuring.fn_cost
        yield Goal(
            "min_cost",
            None,
            lambda c: fp_cost * c.fp + fn_cost * c.confusion.fn,
            lowest_wins=True,
            without_flagging=lambda c: fn_cost * c.all_positives[:, 0],
        )


def _f_score(beta: float, c: Curve) -> Floats:
    return _where(c.all_positives > 0, f_score(c.confusion, beta))


def _recall_within_fpr(limit: Floats | float, c: Curve) -> Floats:
    return _where(at_least(limit, c.fpr), c.tpr)


def _recall_at_precision(target: Floats | float, c: Curve) -> Floats:
    return _where(at_least(c.precision, target), c.tpr)


def _precision_at_recall(target: Floats | float, c: Curve) -> Floats:
    return _where(at_least(c.tpr, target), c.precision)


def _where(qualifies: Bools, values: Floats) -> Floats:
    return np.where(qualifies, values, np.nan)


class Budgets(NamedTuple):
    """Arrays are groups x budgets, and the first four are NaN where no threshold is within the budget."""

    threshold: Floats
    flagged: Floats
    tp: Floats
    fp: Floats
    slack: Floats  # how many more rows a threshold inside the next bin might flag
    next_bin: Ints  # in the flat histograms

    @classmethod
    def of(cls, all_scores: Histograms, budgets: Sequence[int]) -> Self:
        curve = Curve.of(all_scores)
        flagged = curve.tp + curve.fp
        fitting = np.stack(
            [(at_least(budget, flagged) & curve.is_real).sum(axis=1) for budget in budgets], axis=1
        )
        running = (curve.low, flagged, *running_labelled(curve))
        threshold, used, tp, fp = (
            np.where(fitting > 0, curve.at(values, fitting - 1), np.nan) for values in running
        )
        has_several_scores = np.pad(curve.low < curve.high, [(0, 0), (0, 1)])
        left = np.maximum(np.array(budgets) - np.nan_to_num(used), 0)
        slack = left * np.take_along_axis(has_several_scores, fitting, axis=1)
        return cls(threshold, used, tp, fp, slack, curve.bins_at(np.arange(len(curve))[:, None], fitting))

    def are_loose(self, measuring: Measuring) -> Bools:
        if measuring.exact:
            return self.slack > 0
        return exceeds_tolerance(self.slack, np.array(measuring.top_k, float), measuring)


def running_labelled(all_scores: Curve) -> list[Floats]:
    """The true and the false positives at each threshold."""
    return [all_scores.sum(f"labelled_{name}").cumsum(axis=1) for name in ("positives", "negatives")]


def unsettled_bins(budgets: Sequence[int], one_group: Histograms) -> Ints:
    """Those inside which a budget runs out."""
    found = Budgets.of(one_group, budgets)
    return np.unique(found.next_bin[found.slack > 0])


def around_budgets(budgets: Sequence[int], one_group: Histograms) -> Histograms:
    """The same rows in few bins, which give the same thresholds."""
    next_bins = Budgets.of(one_group, budgets).next_bin
    starts = np.clip([0, *next_bins[0], *next_bins[0] + 1], 0, len(one_group.low) - 1)
    return one_group.join_bins(np.unique(starts))
