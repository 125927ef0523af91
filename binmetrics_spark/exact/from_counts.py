"""The sums of `placements` without a second scan, from a group's joint histogram of both scores.

They are exact while each of its cells is one pair of scores. Beyond that the values come from the two models'
own histograms, and the joint one gives their covariance, unless it is too coarse for models so much alike.
"""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio, run_starts
from binmetrics_spark.counts.binning import score_keys
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.rows import Weights
from binmetrics_spark.counts.score_pairs import CHALLENGER, level_of
from binmetrics_spark.exact.placements import PairedRows, of_whole_group, sum_placements, terms_of_bins
from binmetrics_spark.exact.ranges import range_of
from binmetrics_spark.metrics.areas import average_precision_bounds, measure_areas, roc_slack
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.plan import Measuring

# What the order inside bins may add to a difference's variance. A standard error then moves by about 1%.
_MOST_ROUNDING = 0.02
_CLASSES = ("negative", "positive")


class _Side(NamedTuple):
    terms: Floats  # of the rows: [placement, influence]
    rounding: Floats  # classes x the same two: the sum of squares x (a row's true term - that one)^2
    values: Floats  # its AUC and average precision


def sums_from_counts(
    group: Group, pairs: Histograms, new: Histograms, old: Histograms, measuring: Measuring
) -> tuple[dict[str, Floats], bool]:
    """Of one group, and whether they will do."""
    rows, level = _rows_of(pairs), level_of(pairs)
    if not level:
        return of_whole_group(group, rows).sums, True
    model, baseline = _side(new, rows.carried, rows, level), _side(old, rows.scores, rows, level)
    sums = sum_placements(group, rows.swapped(baseline.terms), model.terms).sums
    weights = np.array([new.sum(f"{name}s").sum() for name in _CLASSES])
    for name, side in (("model", model), ("baseline", baseline)):
        sums[f"{name}_placements"], sums[f"{name}_influences"] = np.nan_to_num(side.values * weights[1])[
            :, None
        ]
    squares, first, second = np.stack(
        [sums["placement_moments"][0].T, sums["influence_moments"][0].T], axis=2
    )
    # In an AUC each class counts by its own weight, and in the average precision both by the positives'.
    scale = np.stack([ratio(1, weights**2), np.ones(2)], axis=1)
    variance = (scale * (second - np.nan_to_num(ratio(first**2, squares)))).sum(axis=0)
    is_coarse = (scale * (model.rounding + baseline.rounding)).sum(axis=0) > _MOST_ROUNDING * variance
    is_loose = max(roc_slack(Curve.of(bins)).item() for bins in (new, old)) > measuring.tolerance
    return sums, not (measuring.exact or is_loose or (weights.all() and is_coarse.any()))


def _rows_of(pairs: Histograms) -> PairedRows:
    """One for each cell and class that it has."""
    weights, squares = (
        np.concatenate([pairs.sum(name + end) for name in _CLASSES]) for end in ("s", "_squares")
    )
    kept = np.flatnonzero(weights)
    is_positive, cell = np.divmod(kept, len(pairs.low))
    scores = pairs.low[cell], pairs.sum(CHALLENGER)[cell]
    return PairedRows(*scores, is_positive == 1, Weights(weights[kept], squares[kept]), None)


def _side(bins: Histograms, scores: Floats, rows: PairedRows, level: int) -> _Side:
    """Each row gets the mean terms of its class in the bins that the joint histogram cannot tell apart."""
    curve, starts = Curve.of(bins), run_starts(score_keys(bins.low) >> level)
    terms, squares = (
        terms_of_bins(curve),
        np.stack([bins.sum(f"{name}_squares") for name in _CLASSES])[..., None],
    )
    means = np.nan_to_num(
        ratio(*(np.add.reduceat(each, starts, axis=1) for each in (squares * terms, squares)))
    )
    of_bins = means.repeat(np.diff(starts, append=len(bins.low)), axis=1)
    least, most = average_precision_bounds(curve)
    inside_bins = np.concatenate([roc_slack(curve), (most - least) / 2])
    rounding = (squares * ((terms - of_bins) ** 2 + inside_bins**2)).sum(axis=1)
    values = np.concatenate([measure_areas(curve, None).roc, _expected_average_precision(curve)])
    return _Side(of_bins[rows.is_positive.view(np.int8), range_of(scores, bins)], rounding, values)


def _expected_average_precision(curve: Curve) -> Floats:
    """With each bin's rows in random order. As ties they would lower it, and for two models unequally."""
    own = np.nan_to_num(ratio(curve.positive_squares, curve.positives))
    hits = curve.tp_above + (curve.positives + own) / 2
    halfway = ratio(hits, hits + curve.fp_above + curve.negatives / 2)
    precision = np.where(curve.low < curve.high, halfway, curve.precision)
    return ratio(dot(curve.positives, precision), curve.all_positives[:, 0])
