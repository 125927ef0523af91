"""The tables of points on a curve. Each point is a real threshold with its exact counts."""

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, at_least, ratio
from binmetrics_spark.counts.losses import corrected
from binmetrics_spark.counts.rows import oriented
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.goals import Goal, goals_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.thinning import CALIBRATION_QUANTILES, GAINS_QUANTILES, first_reaching, thinned
from binmetrics_spark.metrics.threshold import fpr, precision, recall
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


def curves_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve = inputs.curve
    kept = np.nonzero(thinned(curve, inputs.settings.curve_points))
    tpr = curve.tpr[kept]
    return keys.part(
        "curves",
        kept[0],
        threshold=oriented(curve.low[kept], inputs.settings),
        tp=curve.tp[kept],
        fp=curve.fp[kept],
        tpr=tpr,
        fpr=curve.fpr[kept],
        precision=curve.precision[kept],
        recall=tpr,
        lift=_lift(tpr, curve.flagged_share[kept]),
    )


def gains_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve = inputs.curve
    groups = np.flatnonzero(curve.is_real[:, 0])
    points = (groups[:, None], first_reaching(curve, GAINS_QUANTILES)[groups])
    return keys.part(
        "gains",
        np.repeat(groups, len(GAINS_QUANTILES)),
        quantile=np.tile(GAINS_QUANTILES, len(groups)),
        threshold=oriented(curve.low[points], inputs.settings),
        share=curve.flagged_share[points],
        tp=curve.tp[points],
        fp=curve.fp[points],
        gain=curve.tpr[points],
        lift=_lift(curve.tpr[points], curve.flagged_share[points]),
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
    curve, goals = inputs.curve, list(goals_of(inputs.settings))
    threshold, value, tp, fp = np.stack([_operating_point(goal, curve) for goal in goals], axis=2)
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


def _lift(gain: Floats, share: Floats) -> Floats:
    return ratio(gain, share)
