"""A feature's values explain the part of a change that rows with the same value as before do not show."""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.drift.attribution.sides import ALL_ROWS, BEFORE, DURING, EVE, FINAL, Sides, Verdict
from binmetrics_spark.drift.distributions import Distributions
from binmetrics_spark.drift.feature_changes import GROWN, Change
from binmetrics_spark.drift.score_shift import proportions

# Of the rows. Fewer with comparable values are no fair sample of the others.
_LEAST_COMPARABLE = 0.05
_DEVIATIONS = 2.5
# A feature that had come this part of its way before the incident did no harm then.
_ALREADY_THERE = 0.8
# The scores depend on a feature if its bins account for this part of their variance, beyond chance.
_LEAST_DEPENDENCE = 0.001
# In the order of the features, what could not be measured counts as explaining this much.
_UNMEASURED = 0.75
_OF_SCORES = ("weight", "scores", "squares")


class _Changed(NamedTuple):
    """The quantity whose mean is to be explained, before the incident and during it."""

    weights: Floats  # sides x bins
    sums: Floats
    variances: Floats  # that a unit of each side's weight adds to a sum


def by_values(sides: Sides, found: Distributions, change: Change) -> Verdict:
    if _predates(found) or not (changed := _changed(sides, found, change)):
        return Verdict(change.sentence)
    weights, sums, variances = changed
    shares, whole = proportions(weights), float(np.diff(ratio(sums.sum(axis=1), weights.sum(axis=1)))[0])
    is_faulty = change.is_rescaled | (change.is_broken & (shares[1] > GROWN * shares[0]))
    comparable = np.flatnonzero(weights.all(axis=0) & ~is_faulty)
    if shares[:, comparable].min(axis=0).sum() < _LEAST_COMPARABLE:
        # No feature changes the labels by breaking.
        is_likely = not sides.question.is_of_rate and _scores_depend_on(found, sides)
        return Verdict(change.sentence, np.nan if is_likely else 0.0, _UNMEASURED)
    weights, sums = weights[:, comparable], sums[:, comparable]
    precision = 1 / (1 / weights).sum(axis=0)
    left = np.average(np.diff(sums / weights, axis=0)[0], weights=precision)
    noise = np.sqrt(variances @ (precision**2 / weights).sum(axis=1)) / precision.sum()
    if not (whole - left) * np.sign(whole) > _DEVIATIONS * noise:
        return Verdict(change.sentence)
    # A feature that moves without its correlates seems to explain more than all of it.
    return Verdict(change.sentence, min(1 - left / whole, 1), 1 - abs(left / whole))


def _predates(found: Distributions) -> bool:
    before, during, eve = proportions(found.table()[[BEFORE, DURING, EVE]])
    grown = during > before
    return bool((eve - before)[grown].sum() >= _ALREADY_THERE * (during - before)[grown].sum())


def _changed(sides: Sides, found: Distributions, change: Change) -> _Changed | None:
    question = sides.question
    if question.is_of_rate and sides.has_labels:
        weights, positives = (found.table(name)[FINAL] for name in ("labelled", "positives"))
        rates = ratio(positives.sum(axis=1), weights.sum(axis=1))
        return _Changed(weights, positives, rates * (1 - rates) * sides.noise_of_labels(rates))
    # The scores always move a little, and explaining that does not explain the incident.
    if not (question.has_scores_moved or (change.is_broken and question.have_outcomes_moved)):
        return None
    weights, scores, squares = (found.table(name)[ALL_ROWS] for name in _OF_SCORES)
    if sides.spread:
        centre, variances = sides.spread
        distances = squares - 2 * centre * scores + centre * centre * weights
        return _Changed(weights, distances, variances * sides.noise_of_scores)
    within = (squares - np.nan_to_num(ratio(scores**2, weights))).sum(axis=1) / weights.sum(axis=1)
    return _Changed(weights, scores, np.maximum(within, 0) * sides.noise_of_scores)


def _scores_depend_on(found: Distributions, sides: Sides) -> bool:
    weights, scores, squares = (found.table(name)[BEFORE] for name in _OF_SCORES)
    flat = scores.sum() ** 2 / weights.sum()
    part = ratio(np.nansum(ratio(scores**2, weights)) - flat, squares.sum() - flat)
    freedom = np.count_nonzero(weights) - 1
    # Well beyond a chi-square's tail, since the scores of a rare event have a long one.
    by_chance = (3 * freedom + 20) * sides.noise_of_scores[BEFORE] / weights.sum()
    return bool(freedom and part >= _LEAST_DEPENDENCE + by_chance)
