"""The sums of `placements` without a second scan, from a group's joint histogram of both scores.

They are exact while each of its cells is one pair of scores. Beyond that the values come from the two models'
own histograms, and the joint one gives their covariance, unless it is too coarse for models so much alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio, run_starts
from binmetrics_spark.counts.binning import score_keys
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.rows import Weights
from binmetrics_spark.counts.score_pairs import CHALLENGER, level_of
from binmetrics_spark.counts.state import Buckets, Counts
from binmetrics_spark.exact.placements import (
    CHANGES,
    PairedRows,
    distinct_scores,
    of_whole_group,
    sum_placements,
    terms_of_bins,
)
from binmetrics_spark.exact.ranges import range_of
from binmetrics_spark.metrics.areas import average_precision_bounds, measure_areas, roc_slack
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.plan import Measuring

# What the order inside bins may add to a difference's variance. A standard error then moves by about 1%.
_MOST_ROUNDING = 0.02
_CLASSES = ("negative", "positive")


@dataclass(frozen=True)
class _Ranking:
    """One model's, of one group. Its arrays end in an axis of [placement, influence]."""

    bins: Histograms

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.bins)

    @property
    def values(self) -> Floats:
        """Its AUC and average precision."""
        return np.concatenate([measure_areas(self.curve, None).roc, _expected_average_precision(self.curve)])

    def of_cells(self, rows: PairedRows, level: int) -> tuple[Floats, Floats]:
        """Each row's terms, and each class's sum of squares x (a row's true term - that one)^2."""
        starts = run_starts(score_keys(self.bins.low) >> level)
        means, variances = self._between(starts, np.append(starts[1:], len(self.bins.low)))
        cell = np.searchsorted(starts, range_of(rows.scores, self.bins), side="right") - 1
        squares = np.add.reduceat(_by_class(self.bins, "_squares"), starts, axis=1)
        return means[rows.is_positive.view(np.int8), cell], (squares * variances).sum(axis=1)

    def of_buckets(self, buckets: Histograms) -> tuple[Floats, Floats]:
        """Buckets x classes: the weighted sum of the terms; and the same sum of squares."""
        means, variances = self._between(
            range_of(buckets.low, self.bins), range_of(buckets.high, self.bins) + 1
        )
        totals = np.add.reduceat(_by_class(buckets, "s") * means, buckets.offsets[:-1], axis=1)
        return totals.swapaxes(0, 1), (_by_class(buckets, "_squares") * variances).sum(axis=1)

    def _between(self, starts: Ints, stops: Ints) -> tuple[Floats, Floats]:
        """Classes x these runs of bins: the mean and the variance of the terms of their rows."""
        terms, squares = self._terms, _by_class(self.bins, "_squares")
        summed = (np.ones_like(terms), terms, terms**2, self._variances_inside_bins)
        running = np.insert((squares * np.stack(summed)).cumsum(axis=2), 0, 0, axis=2)
        total, first, second, inside = running[:, :, stops] - running[:, :, starts]
        is_one_bin = (stops - starts == 1)[:, None] | (total == 0)
        means = np.where(is_one_bin, terms[:, starts], ratio(first, total))
        between = np.where(is_one_bin, 0, np.fmax(ratio(second, total) - means**2, 0))
        return means, between + np.nan_to_num(ratio(inside, total))

    @cached_property
    def _terms(self) -> Floats:
        return terms_of_bins(self.curve)

    @cached_property
    def _variances_inside_bins(self) -> Floats:
        """By the metrics' bounds. Most negatives have next to no influence, so theirs go by the next bins."""
        least, most = average_precision_bounds(self.curve)
        variances = (
            np.ones_like(self._terms) * np.concatenate([roc_slack(self.curve), (most - least) / 2]) ** 2
        )
        influences = np.pad(self._terms[0, :, 1], 1, "edge")
        variances[0, :, 1] = (influences[2:] - influences[:-2]) ** 2 / 12 * (self.bins.low < self.bins.high)
        return np.asarray(variances)


def with_placements(
    new: Counts[Group], old: Counts[Group], measuring: Measuring
) -> tuple[Counts[Group], bool]:
    """The challenger's side of one group with its sums, and whether they will do."""
    assert new.score_pairs
    rows, level = _rows_of(new.score_pairs), level_of(new.score_pairs)
    if not (level or new.buckets):
        return replace(new, sums=new.sums | of_whole_group(new.keys[0], rows).sums), True
    if level:
        model, baseline = _Ranking(new.labelled), _Ranking(old.labelled)
        sums, rounding = _sums_of_cells(new.keys[0], rows, level, model, baseline)
    else:
        model, baseline = (_Ranking(distinct_scores(each)[0]) for each in (rows.swapped(rows.scores), rows))
        sums, rounding = of_whole_group(new.keys[0], rows).sums, np.zeros((2, 2))
    is_exact = not level
    if new.buckets and old.buckets:
        is_exact &= all(side.parts.labelled.is_exact.all() for side in (new.buckets, old.buckets))
        buckets, of_buckets = _with_changes(new.buckets, model, old.buckets, baseline)
        sums |= {name: buckets.parts.sums[name].sum(axis=0)[None] for name in CHANGES}
        new, rounding = replace(new, buckets=buckets), np.maximum(rounding, of_buckets)
    new = replace(new, sums=new.sums | sums)
    if is_exact or measuring.exact:
        return new, is_exact
    is_loose = max(roc_slack(side.curve).item() for side in (model, baseline)) > measuring.tolerance
    weights = _by_class(new.labelled, "s").sum(axis=1)
    return new, not (is_loose or (weights.all() and _is_coarse(sums, rounding, weights)))


def _sums_of_cells(
    group: Group, rows: PairedRows, level: int, model: _Ranking, baseline: _Ranking
) -> tuple[dict[str, Floats], Floats]:
    """Where a cell has several pairs of scores. Also what rounding to cells adds to the squares."""
    terms, rounding = model.of_cells(rows.swapped(rows.scores), level)
    old_terms, old_rounding = baseline.of_cells(rows, level)
    sums, positives = (
        sum_placements(group, rows.swapped(old_terms), terms).sums,
        model.bins.sum("positives").sum(),
    )
    for name, side in (("model", model), ("baseline", baseline)):
        sums[f"{name}_placements"], sums[f"{name}_influences"] = np.nan_to_num(side.values * positives)[
            :, None
        ]
    return sums, rounding + old_rounding


def _with_changes(new: Buckets, model: _Ranking, old: Buckets, baseline: _Ranking) -> tuple[Buckets, Floats]:
    """For the jackknife. A bucket's change is a difference of two sums, so it needs no joint histogram."""
    has_labels = np.flatnonzero(new.parts.labelled.sizes)
    changes = np.zeros((len(new.parts), 2, 2))
    changes[has_labels], rounding = model.of_buckets(new.parts.labelled.take(has_labels))
    place = {number: at for at, number in enumerate(old.parts.keys)}
    of_baseline = old.parts.labelled.take(np.array([place[new.parts.keys[at]] for at in has_labels]))
    before, old_rounding = baseline.of_buckets(of_baseline)
    changes[has_labels] -= before
    sums = new.parts.sums | dict(zip(CHANGES, np.moveaxis(changes, 2, 0), strict=True))
    return replace(new, parts=replace(new.parts, sums=sums)), rounding + old_rounding


def _is_coarse(sums: dict[str, Floats], rounding: Floats, weights: Floats) -> bool:
    squares, first, second = np.stack(
        [sums["placement_moments"][0].T, sums["influence_moments"][0].T], axis=2
    )
    # In an AUC each class counts by its own weight, and in the average precision both by the positives'.
    scale = np.hstack([ratio(1, weights**2), np.ones((2, 1))])
    variance = (scale * (second - np.nan_to_num(ratio(first**2, squares)))).sum(axis=0)
    return bool(((scale * rounding).sum(axis=0) > _MOST_ROUNDING * variance).any())


def _by_class(bins: Histograms, ending: str) -> Floats:
    return np.stack([bins.sum(name + ending) for name in _CLASSES])[..., None]


def _rows_of(pairs: Histograms) -> PairedRows:
    """One for each cell and class that it has."""
    weights, squares = (_by_class(pairs, ending).ravel() for ending in ("s", "_squares"))
    kept = np.flatnonzero(weights)
    is_positive, cell = np.divmod(kept, len(pairs.low))
    scores = pairs.low[cell], pairs.sum(CHALLENGER)[cell]
    return PairedRows(*scores, is_positive == 1, Weights(weights[kept], squares[kept]), None)


def _expected_average_precision(curve: Curve) -> Floats:
    """With each bin's rows in random order. As ties they would lower it, and for two models unequally."""
    own = np.nan_to_num(ratio(curve.positive_squares, curve.positives))
    hits = curve.tp_above + (curve.positives + own) / 2
    halfway = ratio(hits, hits + curve.fp_above + curve.negatives / 2)
    precision = np.where(curve.low < curve.high, halfway, curve.precision)
    return ratio(dot(curve.positives, precision), curve.all_positives[:, 0])
