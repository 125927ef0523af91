"""Whether one ROC curve lies above another everywhere, and where they cross if not."""

from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.intervals import Interval, rate_noise

_MOST_CROSSINGS = 20
_ROUNDING = 1e-9


class Dominance(NamedTuple):
    relation: str | None  # "dominates", "dominated", "crosses" or "indistinguishable"; None with one class
    crossings: list[float]  # false positive rates
    # Those at which the model is most clearly ahead and behind, if both leads are beyond sampling noise.
    clear_leads: tuple[float, float] | None = None


class _Line(NamedTuple):
    """From (0, 0) to a false positive rate of 1."""

    fpr: Floats
    tpr: Floats
    is_tie: Bools  # of each piece, which is then known to be straight

    @classmethod
    def of(cls, curve: Curve) -> Self:
        return cls(np.append(0, curve.fpr[0]), np.append(0, curve.tpr[0]), (curve.low == curve.high)[0])


def compare_curves(model: Curve, baseline: Curve, z: float) -> Dominance:
    """Each curve is of one group. A lead counts only if no order inside the bins could undo it.

    It is clear beyond `z` standard errors of independent rows, and never if that is NaN.
    """
    if not all(curve.all_positives.item() and curve.all_negatives.item() for curve in (model, baseline)):
        return Dominance(None, [])
    at, lead = _leads(_Line.of(model), _Line.of(baseline))
    if not len(lead):
        return Dominance("indistinguishable", [])
    flips = np.flatnonzero((lead[1:] > 0) != (lead[:-1] > 0))
    if not len(flips):
        return Dominance("dominates" if lead[0] > 0 else "dominated", [])
    crossings = at[flips] + (at[flips + 1] - at[flips]) * lead[flips] / (lead[flips] - lead[flips + 1])
    # Where there are many, report those that end the widest leads.
    widest = np.maximum.reduceat(np.abs(lead), np.append(0, flips + 1))
    notable = np.argsort(-np.maximum(widest[:-1], widest[1:]), kind="stable")[:_MOST_CROSSINGS]
    leads = None if np.isnan(z) else _clear_leads(model, baseline, z)
    return Dominance("crosses", np.sort(crossings[notable]).tolist(), leads)


def _clear_leads(model: Curve, baseline: Curve, z: float) -> tuple[float, float] | None:
    """A lead is clear where the curves' bands part. Ignoring the pairing pays for searching every rate."""
    (model_low, model_high), (baseline_low, baseline_high) = (_band(curve, z) for curve in (model, baseline))
    places = []
    for floor, ceiling in ((model_low, baseline_high), (baseline_low, model_high)):
        at, lead = _leads(floor, ceiling)
        if not np.any(lead > 0):
            return None
        places.append(float(at[lead.argmax()]))
    return places[0], places[1]


def _band(curve: Curve, z: float) -> tuple[_Line, _Line]:
    """The lines through the worst and the best corner of each point's two intervals."""
    line = _Line.of(curve)

    def interval(rates: Floats, weights: Floats, squares: Floats) -> Interval:
        # One effective size for all points, so that the ends rise with the rate.
        rows = weights.sum() ** 2 / squares.sum()
        rate = Rate(rows * rates, rows * (1 - rates))
        return rate_noise(rate, rate).within(z)

    def completed(fpr: Floats, tpr: Floats) -> _Line:
        return _Line(np.r_[0, fpr, 1], np.r_[0, tpr, 1], np.r_[True, line.is_tie, True])

    tpr_low, tpr_high = interval(line.tpr, curve.positives, curve.positive_squares)
    fpr_low, fpr_high = interval(line.fpr, curve.negatives, curve.negative_squares)
    return completed(fpr_high, tpr_low), completed(fpr_low, tpr_high)


def _leads(one: _Line, other: _Line) -> tuple[Floats, Floats]:
    """The false positive rates at which the lines differ, and by how much the first is higher."""
    knots = np.unique(np.concatenate([one.fpr, other.fpr]))
    wide = np.diff(knots) > _ROUNDING
    # Both lines are straight between knots, so the two ends of each piece decide it.
    fpr = np.stack([knots[:-1][wide], knots[1:][wide]], axis=1)
    (low, high), (other_low, other_high) = _envelope(one, fpr), _envelope(other, fpr)
    lead = (np.maximum(low - other_high, 0) - np.maximum(other_low - high, 0)).ravel()
    decided = np.abs(lead) > _ROUNDING
    return fpr.ravel()[decided], lead[decided]


def _envelope(line: _Line, pieces: Floats) -> tuple[Floats, Floats]:
    """The lowest and highest TPR that the line can have at the ends of each piece of FPR."""
    fpr, tpr = line.fpr, line.tpr
    end = np.searchsorted(fpr, pieces.mean(axis=1))[:, None]
    along = tpr[end - 1] + (tpr[end] - tpr[end - 1]) * (pieces - fpr[end - 1]) / (fpr[end] - fpr[end - 1])
    is_tie = line.is_tie[end - 1]
    return np.where(is_tie, along, tpr[end - 1]), np.where(is_tie, along, tpr[end])
