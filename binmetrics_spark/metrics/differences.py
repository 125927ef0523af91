"""Differences between a challenger and the baseline, on the same rows or on different ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Floats, ratio
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.metrics.intervals import Design, delong_variance, variance_around, variance_of_mean
from binmetrics_spark.metrics.jackknife import Jackknife, design_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.probability import constant_losses

DISTANCE = "calibration_distance"  # of `calibration_ratio` from 1
_RATIO = "calibration_ratio"
_RATIOS = "both_ratios"  # their sum, less 2
_OF_SCORES = ("roc_auc", "average_precision", *LOSSES, "normalized_entropy")
_OF_DECISIONS = ("accuracy", "precision", "recall")
# Each broadcasts against the kernel's `agreement`: class x [baseline flags] x [model flags].
_IS_POSITIVE, _OLD_FLAGS, _NEW_FLAGS = np.indices((2, 2, 2), np.float64)
# Chosen by simulation, over negatives' weights from 5 to 100.
_MISSED_SHARE = 0.2

Test = tuple[str, int | None]  # a metric, and the place of its threshold


class Difference(NamedTuple):
    value: Floats
    difference: Floats
    variance: Floats
    test_variance: Floats  # if the models were equally good
    freedom: Floats | float = np.inf

    @property
    def statistic(self) -> Floats:
        # No variance and no difference: the models agree on every row.
        is_same = (self.test_variance == 0) & (self.difference == 0)
        return np.where(is_same, 0, ratio(self.difference, np.sqrt(self.test_variance)))


def tests_of(thresholds: int) -> list[Test]:
    at_thresholds = [(name, place) for place in range(thresholds) for name in _OF_DECISIONS]
    return [*((name, None) for name in (*_OF_SCORES, DISTANCE)), *at_thresholds]


def differences(model: Jackknife, baseline: Jackknife, is_paired: bool) -> list[Difference]:
    """One for each of `tests_of`. A paired model has the sums of `paired` and of the placements too."""
    found = _paired(model, baseline.m) if is_paired else _unpaired(model, baseline)
    found[DISTANCE, None] = _of_distances(found[_RATIO, None], found[_RATIOS, None])
    return [found[test] for test in tests_of(model.m.heads.most_thresholds)]


def _of_distances(change: Difference, both: Difference) -> Difference:
    """Two ratios are equally far from 1 if they are equal, or if they add up to 2. Both must be ruled out."""
    distance = np.abs(change.value - 1)
    difference = distance - np.abs(change.value - change.difference - 1)
    is_weaker = np.abs(change.statistic) <= np.abs(both.statistic)
    weaker = Difference(*(np.where(is_weaker, one, other) for one, other in zip(change, both, strict=True)))
    scale = np.where(weaker.difference == 0, 1, ratio(difference, weaker.difference) ** 2)
    return Difference(
        distance, difference, scale * weaker.variance, scale * weaker.test_variance, weaker.freedom
    )


def _unpaired(model: Jackknife, baseline: Jackknife) -> dict[Test, Difference]:
    found: dict[Test, Difference] = {}
    for name in (*_OF_SCORES, _RATIO, _RATIOS, *_OF_DECISIONS):
        whole = _of_arms(name, [model, baseline])
        if name in _OF_DECISIONS:
            by_place = zip(*(values.T for values in np.broadcast_arrays(*whole)), strict=True)
            found |= {(name, place): Difference(*values) for place, values in enumerate(by_place)}
        else:
            found[name, None] = whole
    return found


def _of_arms(name: str, sides: list[Jackknife]) -> Difference:
    """The test joins the ends of the two intervals that face each other, as Newcombe's does."""
    model, baseline = (side.m for side in sides)
    metric, sign, shift = (METRICS[_RATIO], 1, -2) if name == _RATIOS else (METRICS[name], -1, 0)

    def combined(new: MetricInput, old: MetricInput) -> Floats:
        return metric.value(new) + sign * metric.value(old) + shift

    design, confidence, difference = Design(), model.measuring.confidence, combined(model, baseline)
    if model.heads.unit:
        variance = np.add(*(metric.noise(side.whole).variance for side in sides))
        left_out, sizes = combined(*(side.left_out for side in sides)), sides[0].sizes + sides[1].sizes
        hidden = np.maximum(sides[0].hidden(metric), sides[1].hidden(metric))
        design = design_of(left_out, variance, sizes, hidden=hidden)
        # Many units in one arm do not make up for few in the other.
        new_freedom, old_freedom = (side.design(metric).freedom for side in sides)
        design = design._replace(freedom=np.minimum(design.freedom, np.minimum(new_freedom, old_freedom)))
    critical = design.critical(confidence)
    new, old = (
        np.abs(np.array(metric.noise(m).within(critical)) - metric.value(m)) for m in (model, baseline)
    )
    facing = np.hypot(np.where(difference > 0, *new), np.where(sign * difference > 0, *old))
    mean_reach, student = np.hypot(new.mean(axis=0), old.mean(axis=0)), critical / np.sqrt(design.effect)
    variance, test_variance = (mean_reach / student) ** 2, (facing / student) ** 2
    return Difference(metric.value(model), difference, variance, test_variance, design.freedom)


def _paired(jackknife: Jackknife, baseline: MetricInput) -> dict[Test, Difference]:
    model = jackknife.m
    found = dict(_of_pairs(model))
    if model.heads.unit:
        left_out = {test: each.difference for test, each in _of_pairs(jackknife.left_out)}
        left_out |= _first_order(jackknife.left_out)
        for test, each in found.items():
            design = design_of(left_out[test], each.variance, jackknife.sizes)
            effect = np.where(design.is_known, design.effect, np.nan)
            found[test] = Difference(
                *each[:2], effect * each.variance, effect * each.test_variance, design.freedom
            )
    ranked, missed = found["average_precision", None], _missed_variance([model.curve, baseline.curve])
    found["average_precision", None] = ranked._replace(
        variance=ranked.variance + missed, test_variance=ranked.variance + missed
    )
    are_probabilities = model.are_probabilities & baseline.are_probabilities
    for name in (*LOSSES, "normalized_entropy", _RATIO, _RATIOS):
        unknown = np.where(are_probabilities, 0, np.nan)
        each = found[name, None]
        found[name, None] = each._replace(value=each.value + unknown, difference=each.difference + unknown)
    return found


def _of_pairs(m: MetricInput) -> Iterator[tuple[Test, Difference]]:
    """As if rows were independent."""
    yield ("roc_auc", None), _roc_auc(m)
    yield ("average_precision", None), _average_precision(m)
    yield from (((name, None), _loss(name, m)) for name in LOSSES)
    each, entropy = constant_losses(m)
    value, by_label = ratio(m.counts.sums["log_loss"], entropy), np.array([0.0, 1.0])
    yield ("normalized_entropy", None), _of_ratio(value, "log_loss", each, entropy, m)
    change, total = (_term(name, m)[0] for name in ("score_change", "score_total"))
    value = ratio((change + total) / 2, m.classes.hits)
    yield (_RATIO, None), _of_ratio(value, "score_change", by_label, m.classes.hits, m)
    both = _of_ratio(value, "score_total", by_label, m.classes.hits, m)
    yield (_RATIOS, None), both._replace(difference=both.difference - 2)
    for place in range(m.heads.most_thresholds):
        weights, squares = m.counts.sums["agreement"][:, :, place].swapaxes(0, 1)
        yield ("accuracy", place), _share_right(weights, squares)
        yield ("precision", place), _precision(weights, squares)
        yield ("recall", place), _share_right(weights * _IS_POSITIVE, squares * _IS_POSITIVE)


def _first_order(m: MetricInput) -> dict[Test, Floats]:
    """Up to a constant, the differences in ranking if rows are left out and the others keep their places."""
    placed, influenced = (m.counts.sum(f"{name}_changes", 2) for name in ("placement", "influence"))
    return {
        ("roc_auc", None): ratio(placed, np.stack(m.classes[::-1], axis=1)).sum(axis=1),
        ("average_precision", None): ratio(influenced.sum(axis=1), m.classes.hits),
    }


def _roc_auc(m: MetricInput) -> Difference:
    both_classes = np.where(m.classes.misses > 0, m.classes.hits, 0)
    new, old = (ratio(m.counts.sum(f"{side}_placements"), both_classes) for side in ("model", "baseline"))
    variance = delong_variance(new - old, m.classes, m.counts.sum("placement_moments", 2, 3))
    return Difference(new, new - old, variance, variance)


def _average_precision(m: MetricInput) -> Difference:
    """The delta method. The rows' influences add up to the step sum, as their pulls on one another cancel."""
    positives = m.classes.hits
    new, old = (ratio(m.counts.sum(f"{side}_influences"), positives) for side in ("model", "baseline"))
    change = np.where(np.abs(new - old) < WEIGHT_ROUNDING, 0, new - old)
    moments = m.counts.sum("influence_moments", 2, 3)
    variance = variance_of_mean(change, positives, moments[:, Status.POSITIVE])
    variance = variance + ratio(moments[:, Status.NEGATIVE, 2], positives**2)
    return Difference(np.minimum(new, 1), change, variance, variance)


def _missed_variance(curves: Sequence[Curve]) -> Floats:
    """For a heavy negative that the sample may have missed at the top of either model's ranking.

    Without it, two equally good models differed in 14% of samples whose negatives weighed 20.
    """

    def drop(c: Curve) -> Floats:
        negative = ratio(c.negative_squares.sum(axis=1, keepdims=True), c.all_negatives)
        positive = ratio(c.positive_squares.sum(axis=1, keepdims=True), c.all_positives)
        lowered = ratio(c.tp, c.tp + c.fp + np.fmax(negative - positive, 0))
        return np.nan_to_num(ratio(dot(c.positives, c.precision - lowered), c.all_positives[:, 0]))

    return np.asarray(_MISSED_SHARE * sum(drop(curve) ** 2 for curve in curves))


def _term(name: str, m: MetricInput) -> tuple[Floats, Floats]:
    """Its weighted sum, and each class's sums of squares x term^0, ^1 and ^2."""
    sums, squares = m.counts.sum(f"{name}_moments", 2, 3), np.stack(m.class_squares[::-1], axis=1)
    return sums[:, :, 0].sum(axis=1), np.dstack([squares, sums[:, :, 1:]])


def _loss(name: str, m: MetricInput) -> Difference:
    (change, moments), weight = _term(name, m), m.labelled_weight
    variance = variance_of_mean(ratio(change, weight), weight, moments.sum(axis=1))
    return Difference(ratio(m.counts.sums[name], weight), ratio(change, weight), variance, variance)


def _of_ratio(value: Floats, term: str, each: Floats, total: Floats, m: MetricInput) -> Difference:
    """The delta method for a term's sum over a `total`, to which a row of each class adds `each`."""
    change, moments = _term(term, m)
    variance = ratio(variance_around(ratio(change, total)[:, None] * each, moments), total**2)
    variance = np.where(m.counts.labelled_rows > 1, variance, np.nan)
    return Difference(value, ratio(change, total), variance, variance)


def _share_right(weights: Floats, squares: Floats) -> Difference:
    """McNemar's test: under the null hypothesis the variance is that of the discordant rows alone."""
    new, old = (1.0 * (flags == _IS_POSITIVE) for flags in (_NEW_FLAGS, _OLD_FLAGS))
    weight = _total(weights)
    mean = ratio(_total(weights * (new - old)), weight)
    moments = np.stack([_total(squares * (new - old) ** power) for power in range(3)], axis=1)
    value = ratio(_total(weights * new), weight)
    return Difference(value, mean, variance_of_mean(mean, weight, moments), ratio(moments[:, 2], weight**2))


def _precision(weights: Floats, squares: Floats) -> Difference:
    """The delta method for the interval, and Kosinski's weighted generalised score test."""

    def share_positive(flags: Floats) -> tuple[Floats, Floats, Floats]:
        flagged = _total(weights * flags)
        share = ratio(_total(weights * flags * _IS_POSITIVE), flagged)
        return share, flagged, _IS_POSITIVE - share[:, None, None, None]

    (new, new_flagged, new_error), (old, old_flagged, old_error), (_, _, pooled_error) = map(
        share_positive, (_NEW_FLAGS, _OLD_FLAGS, _NEW_FLAGS + _OLD_FLAGS)
    )
    influence = ratio(_NEW_FLAGS * new_error, new_flagged[:, None, None, None])
    influence -= ratio(_OLD_FLAGS * old_error, old_flagged[:, None, None, None])
    discordant = _total(squares * (_NEW_FLAGS != _OLD_FLAGS) * pooled_error**2)
    test_variance = ratio(discordant, new_flagged * old_flagged)
    return Difference(new, new - old, _total(squares * influence**2), test_variance)


def _total(cells: Floats) -> Floats:
    return np.asarray(cells.sum(axis=(1, 2, 3)))
