"""The tables of points on a curve. Each point is a real threshold with its exact counts."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, Ints, at_least, ratio
from binmetrics_spark.counts.losses import corrected
from binmetrics_spark.counts.rows import oriented
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.goals import Goal, goals_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.thinning import CALIBRATION_QUANTILES, GAINS_QUANTILES, first_reaching, thinned
from binmetrics_spark.metrics.threshold import fpr, precision, recall
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.count_rows import score_ranges
from binmetrics_spark.tables.metric_rows import NO_LABELS

_GOAL_NOTES = (
    None,
    NO_LABELS,
    "only one class",
    "no threshold meets this goal",
    "no threshold of the histogram meets this goal; `exact` tries every score",
    "flagging no row is best",
)


class _Points(NamedTuple):
    """A few of a curve's, for which rates cost less than for all."""

    threshold: Floats
    tp: Floats
    fp: Floats
    tpr: Floats
    share: Floats

    @classmethod
    def of(cls, curve: Curve, groups: Ints, points: Ints, settings: Settings) -> Self:
        tp, fp = curve.tp[groups, points], curve.fp[groups, points]
        positives, negatives = curve.all_positives[groups, 0], curve.all_negatives[groups, 0]
        threshold = oriented(curve.histograms.low.take(curve.bins_at(groups, points)), settings)
        return cls(threshold, tp, fp, ratio(tp, positives), ratio(tp + fp, positives + negatives))

    @property
    def lift(self) -> Floats:
        return ratio(self.tpr, self.share)


def curves_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve = inputs.curve
    groups, points = curve.where(thinned(curve, inputs.settings.curve_points))
    at = _Points.of(curve, groups, points, inputs.settings)
    return keys.part(
        "curves",
        groups,
        threshold=at.threshold,
        tp=at.tp,
        fp=at.fp,
        tpr=at.tpr,
        fpr=ratio(at.fp, curve.all_negatives[groups, 0]),
        precision=ratio(at.tp, at.tp + at.fp),
        recall=at.tpr,
        lift=at.lift,
    )


def gains_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve = inputs.curve
    groups = np.flatnonzero(curve.is_real[:, 0])
    points = first_reaching(curve, GAINS_QUANTILES)[groups].ravel()
    quantiles, groups = np.tile(GAINS_QUANTILES, len(groups)), np.repeat(groups, len(GAINS_QUANTILES))
    at = _Points.of(curve, groups, points, inputs.settings)
    return keys.part(
        "gains",
        groups,
        quantile=quantiles,
        threshold=at.threshold,
        share=at.share,
        tp=at.tp,
        fp=at.fp,
        gain=at.tpr,
        lift=at.lift,
    )


def calibration_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve = inputs.curve
    cuts = np.zeros_like(curve.is_real)
    np.put_along_axis(cuts, first_reaching(curve, CALIBRATION_QUANTILES), True, axis=1)
    bins = curve.keeping(cuts)
    group, count = bins.group_of_bin, bins.sum("positives") + bins.sum("negatives")
    settings, place = inputs.settings, np.arange(len(group)) - bins.offsets[group]
    ends = (corrected(end, settings) for end in (bins.low, bins.high))
    return keys.part(
        "calibration",
        group,
        bin=bins.sizes[group] - place if settings.lower_is_positive else place + 1,
        **score_ranges(bins, settings),
        count=count,
        positives=bins.sum("positives"),
        mean_score=oriented(np.clip(ratio(bins.sum("score_sum"), count), *ends), settings),
        positive_rate=ratio(bins.sum("positives"), count),
    )


def operating_points_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve, goals = inputs.corners, list(goals_of(inputs.settings))
    points = [_operating_point(goal, _candidates(goal, inputs)) for goal in goals]
    threshold, value, tp, fp = np.stack(points, axis=2)
    point = Confusion(tp, fp, curve.all_positives - tp, curve.all_negatives - fp)
    met, is_exact = ~np.isnan(value), inputs.is_exact[:, None]
    one_class = (curve.all_positives == 0) | (curve.all_negatives == 0)
    reasons = [~curve.is_real[:, :1], ~met & one_class, ~met & is_exact, ~met, np.isinf(threshold)]
    return keys.part(
        "operating_points",
        np.repeat(np.arange(len(curve)), len(goals)),
        goal=texts([goal.name for goal in goals], np.tile(np.arange(len(goals)), len(curve))),
        target=pa.array([goal.target for goal in goals] * len(curve), pa.float64()),
        threshold=oriented(threshold, inputs.settings),
        value=value,
        **vars(point),
        precision=precision(point).value,
        recall=recall(point).value,
        fpr=fpr(point).value,
        met=met,
        note=texts(_GOAL_NOTES, np.select(reasons, range(1, len(_GOAL_NOTES)))),
    )


def _candidates(goal: Goal, inputs: MetricInput) -> Curve:
    """A curve of few thresholds, among which is the best."""
    curve = inputs.curve
    if not goal.is_past or curve is inputs.corners:
        return inputs.corners
    kept, turn = np.zeros_like(curve.is_real), curve.first_where(goal.is_past)
    np.put_along_axis(kept, np.maximum(turn - [0, 1], 0), True, axis=1)
    return Curve.of(curve.keeping(kept))


def _operating_point(goal: Goal, curve: Curve) -> Floats:
    """[threshold, value, tp, fp] x groups."""
    best, value = goal.search(curve)
    threshold, tp, fp = (curve.at(values, best)[:, 0] for values in (curve.low, curve.tp, curve.fp))
    point = np.where(np.isnan(value), np.nan, [threshold, value, tp, fp])
    if goal.without_flagging:
        idle = goal.without_flagging(curve)
        point = np.where(
            at_least(idle, value) | np.isnan(value), point, np.broadcast_arrays(np.inf, idle, 0.0, 0.0)
        )
    return point
