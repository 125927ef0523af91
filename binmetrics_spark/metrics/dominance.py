"""Whether one ROC curve lies above another everywhere, and where they cross if not."""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.metrics.curve import Curve

_MOST_CROSSINGS = 20
_ROUNDING = 1e-9


class Dominance(NamedTuple):
    relation: str | None  # "dominates", "dominated", "crosses" or "indistinguishable"; None with one class
    crossings: list[float]  # false positive rates


def compare_curves(model: Curve, baseline: Curve) -> Dominance:
    """Each curve is of one group. A lead counts only if no order inside the bins could undo it."""
    if not (model.all_positives.item() and model.all_negatives.item()):
        return Dominance(None, [])
    knots = np.unique(np.concatenate([[0], model.fpr[0], baseline.fpr[0]]))
    wide = np.diff(knots) > _ROUNDING
    # Both curves are straight between knots, so the two ends of each stretch decide it.
    fpr = np.stack([knots[:-1][wide], knots[1:][wide]], axis=1)
    (model_low, model_high), (baseline_low, baseline_high) = _envelope(model, fpr), _envelope(baseline, fpr)
    lead = (np.maximum(model_low - baseline_high, 0) - np.maximum(baseline_low - model_high, 0)).ravel()
    decided = np.abs(lead) > _ROUNDING
    at, lead = fpr.ravel()[decided], lead[decided]
    if not len(lead):
        return Dominance("indistinguishable", [])
    flips = np.flatnonzero((lead[1:] > 0) != (lead[:-1] > 0))
    if not len(flips):
        return Dominance("dominates" if lead[0] > 0 else "dominated", [])
    crossings = at[flips] + (at[flips + 1] - at[flips]) * lead[flips] / (lead[flips] - lead[flips + 1])
    # Where there are many, report those that end the widest leads.
    widest = np.maximum.reduceat(np.abs(lead), np.append(0, flips + 1))
    notable = np.argsort(-np.maximum(widest[:-1], widest[1:]), kind="stable")[:_MOST_CROSSINGS]
    return Dominance("crosses", np.sort(crossings[notable]).tolist())


def _envelope(curve: Curve, stretches: Floats) -> tuple[Floats, Floats]:
    """The lowest and highest TPR that the curve can have at the ends of each stretch of FPR."""
    tpr, fpr = np.append(0, curve.tpr[0]), np.append(0, curve.fpr[0])
    end = np.searchsorted(fpr, stretches.mean(axis=1))[:, None]
    line = tpr[end - 1] + (tpr[end] - tpr[end - 1]) * (stretches - fpr[end - 1]) / (fpr[end] - fpr[end - 1])
    is_tie = (curve.low == curve.high)[0][end - 1]
    return np.where(is_tie, line, tpr[end - 1]), np.where(is_tie, line, tpr[end])
