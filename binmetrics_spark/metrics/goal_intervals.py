"""The interval of an operating point's value. It allows for its threshold being chosen on these rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.rows import FIRST_INVALID, Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.goals import Goal, Limit
from binmetrics_spark.metrics.intervals import Interval, around, critical_z, log_interval
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.ranking import overshoot
from binmetrics_spark.metrics.registry import confusion_share
from binmetrics_spark.metrics.threshold import fpr

# The metrics whose design effect a goal borrows, beside that of the AUC.
_ALIKE = {
    "best_f1": ("f1",),
    "best_f_beta": ("f_beta",),
    "equal_error_rate": ("fpr", "fnr"),
    "max_fpr": ("partial_auc",),
    "min_precision": ("average_precision",),
    "min_recall": ("precision", "positive_rate"),
}


def goal_interval(goal: Goal, m: MetricInput, threshold: Floats, value: Floats, point: Confusion) -> Interval:
    """All arrays are one column, with a row for each group."""
    at, z = _at(m, threshold, point), _critical(m, goal)
    if goal.limit:
        low, high = _under_limit(goal, goal.limit, m.corners, at, value, z)
    elif goal.without_flagging:
        squares, measuring = at.confusion_squares, m.measuring
        variance = (measuring.fp_cost or 0) ** 2 * squares.fp + (measuring.fn_cost or 0) ** 2 * squares.fn
        low, high = log_interval(value, variance, z)
    elif goal.is_past:
        # Of the gap between the two rates: as far as they can be apart, and 0 if they can meet.
        (fpr_low, fpr_high), (fnr_low, fnr_high) = (
            METRICS[name].noise(at).within(z) for name in ("fpr", "fnr")
        )
        low, high = np.zeros_like(value), value + np.hypot(fpr_high - fpr_low, fnr_high - fnr_low) / 2
    else:
        noise = METRICS[goal.metric or "balanced_accuracy"].noise(at)
        noise = noise if goal.metric else noise.mapped(2, -1)  # Youden's J
        low, high = noise.mapped(1, -overshoot(m, noise.variance[:, 0], value[:, 0])[:, None]).within(z)
        low = np.maximum(low, 0)
    return around(value, (low, high), z)


def _at(m: MetricInput, threshold: Floats, point: Confusion) -> MetricInput:
    """As if each group had been counted at its own threshold."""
    squares = point
    if m.heads.is_weighted:
        curve = m.curve
        is_flagged = curve.low >= threshold
        squares = Confusion(
            *(
                (of_class * side).sum(axis=1, keepdims=True)
                for side in (is_flagged, ~is_flagged)
                for of_class in (curve.positive_squares, curve.negative_squares)
            )
        )
    sums = {name: np.zeros((len(threshold), FIRST_INVALID, 2)) for name in ("weights", "squares")}
    for table, cells in zip(sums.values(), (point, squares), strict=True):
        table[:, Status.POSITIVE] = np.hstack([cells.fn, cells.tp])
        table[:, Status.NEGATIVE] = np.hstack([cells.tn, cells.fp])
    return replace(m, counts=Counts.of(m.counts.keys, {name: table.clip(0) for name, table in sums.items()}))


def _critical(m: MetricInput, goal: Goal) -> Floats:
    """Buckets are too coarse to find the point again, so it takes the design effect of metrics like it."""
    confidence, groups = m.measuring.confidence, len(m.counts)
    if not m.heads.has_designs:
        return np.full((groups, 1), critical_z(confidence))
    alike = [METRICS[name] for name in _ALIKE.get(goal.name, ("roc_auc",))]
    values = np.column_stack([metric.value(m) for metric in alike])
    criticals = np.column_stack([m.design(metric.name).critical(confidence) for metric in alike])
    # A rate of 0 or 1 shows no noise, and so has the largest design effect that there can be.
    is_telling = (values > 0) & (values < 1)
    criticals[~is_telling & is_telling.any(axis=1, keepdims=True)] = np.nan
    return np.asarray(
        np.maximum(m.design("roc_auc").critical(confidence), np.fmax.reduce(criticals, axis=1))
    )[:, None]


def _under_limit(
    goal: Goal, limit: Limit, curve: Curve, at: MetricInput, value: Floats, z: Floats
) -> Interval:
    """Joins the value's own noise with how far the limited rate's noise moves it along the curve."""
    assert goal.metric
    assert goal.target
    rows, stricter = confusion_share(limit.rate, at).rows, -1 if limit.rate is fpr else 1
    rows = rows * ratio(getattr(curve.confusion, limit.rows), getattr(at.confusion, limit.rows))
    reach = z * np.sqrt(ratio(limit.share * (1 - limit.share), rows))
    # A goal takes all the room up to the next error, which is half a row on average.
    targets = goal.target + stricter * (ratio(0.5, rows) + np.array([reach, -reach]))
    moved = np.nan_to_num(
        [replace(goal, measure=partial(limit.measure, target)).search(curve)[1] for target in targets]
    )[..., None]
    own = np.abs(np.array(METRICS[goal.metric].noise(at).within(z)) - value)
    along = np.abs(np.array([moved.min(axis=0), moved.max(axis=0)]) - value)
    correlation = 0 if limit.rate is fpr else _of_precision_and_recall(at.confusion, at.confusion_squares)
    below, above = np.sqrt(own**2 + along**2 + 2 * correlation * own * along)
    return np.maximum(value - below, 0), np.minimum(value + above, 1)


def _of_precision_and_recall(c: Confusion, squares: Confusion) -> Floats:
    """Their correlation, which the true positives that they share make."""
    of_precision, of_recall = (
        ratio(squares.tp * errors**2, squares.tp * errors**2 + of_errors * c.tp**2)
        for errors, of_errors in ((c.fp, squares.fp), (c.fn, squares.fn))
    )
    return np.asarray(np.sqrt(np.nan_to_num(of_precision * of_recall)))
