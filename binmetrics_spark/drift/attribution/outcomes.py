"""The bins of a feature in which the scores newly went wrong.

Each bin's error is sum(label - score) / sum(score (1 - score)): about the log-odds by which its scores are
off. Unlike a loss, that stays as it was when only the mix of rows changes.
"""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.drift.attribution.sides import FINAL, Sides, Verdict
from binmetrics_spark.drift.distributions import Distributions
from binmetrics_spark.plan import Plan
from binmetrics_spark.spelling import percents

# A bin's usual error is drawn to that of all bins, as if by so many positives.
_PRIOR_POSITIVES = 5
_MOST_ROWS_IN_A_RUN = 2 / 3


class _Sums(NamedTuple):
    """During the incident, for each bin or run of bins."""

    rows: Floats
    positives: Floats
    expected: Floats  # had the scores been as far off as before
    information: Floats
    variance: Floats  # of `excess`

    @property
    def excess(self) -> Floats:
        return self.positives - self.expected


def by_outcomes(sides: Sides, found: Distributions, plan: Plan) -> Verdict | None:
    if not (sides.has_labels and sides.question.have_outcomes_moved):
        return None
    names = ("labelled", "positives", "labelled_scores", "labelled_squares")
    weights, positives, scores, squares = (found.table(name)[FINAL] for name in names)
    if not 0 < (rate := ratio(positives[0].sum(), weights[0].sum())) < 1 or not weights[1].any():
        return None
    if not (are_probabilities := sides.are_probabilities and (scores > squares).any(axis=1).all()):
        scores, squares = rate * weights, rate**2 * weights
    runs = np.array(found.layouts[0].runs)
    running = np.cumsum(np.pad(_sums(weights, positives, scores, squares), [(0, 0), (1, 0)]), axis=1)
    inside = _Sums(*(of_runs := running[:, runs[:, 1]] - running[:, runs[:, 0]]))
    outside = _Sums(*np.maximum(running[:, -1:] - of_runs, 0))
    noise = sides.noise_of_labels(np.nan_to_num(ratio(squares.sum(axis=1), scores.sum(axis=1))))[1]
    best = int((evidence := _evidence(inside, outside) / noise).argmax())
    run, rest = (_Sums(*np.array(side)[:, best]) for side in (inside, outside))
    tests, monitoring = 2 * len(runs) * len(plan.features), plan.monitoring
    is_large = abs(run.excess) >= np.log(monitoring.min_ratio) * run.information
    if not is_large or evidence[best] < np.log(tests / monitoring.false_discovery_rate):
        return None
    came, usual = percents(float(run.positives / run.rows), float(run.expected / run.rows))
    source = "their scores and the periods before" if are_probabilities else "the periods before"
    sentence = (
        f"where {found.feature} is {found.layouts[0].name(*runs[best])}, {came} of the rows are positive, "
        f"although {source} predict {usual}"
    )
    return Verdict(sentence, _explained(run, rest), float(evidence[best]), is_by_outcomes=True)


def _sums(weights: Floats, positives: Floats, scores: Floats, squares: Floats) -> _Sums:
    """From tables of [before, during] x bins."""
    before, during = np.maximum(scores - squares, 0)
    errors, rate = positives[0] - scores[0], positives[0].sum() / weights[0].sum()
    prior = _PRIOR_POSITIVES * before.sum() / (weights[0].sum() * rate * (1 - rate))
    usual = (errors + prior * errors.sum() / before.sum()) / (before + prior)
    rows, expected = weights[1], np.clip(scores[1] + usual * during, 0, weights[1])
    information = np.nan_to_num(during * ratio(expected * (rows - expected), scores[1] * (rows - scores[1])))
    return _Sums(rows, positives[1], expected, information, information * (1 + during / (before + prior)))


def _evidence(run: _Sums, rest: _Sums) -> Floats:
    """That a run changed more than the rest: Bennett's bound on -log p, which holds for few positives too."""
    whole = run.information + rest.information
    part, overall = ratio(run.information, whole), ratio(run.excess + rest.excess, whole)
    variance = np.fmax(1 + overall, 1) * (run.variance * (1 - part) ** 2 + rest.variance * part**2)
    gap = np.abs(run.excess - overall * run.information)
    is_candidate = np.abs(run.excess) * rest.information >= np.abs(rest.excess) * run.information
    is_candidate &= run.rows <= _MOST_ROWS_IN_A_RUN * (run.rows + rest.rows)
    return np.asarray(is_candidate * np.nan_to_num((variance + gap) * np.log1p(ratio(gap, variance)) - gap))


def _explained(run: _Sums, rest: _Sums) -> float:
    """The part of all excess that lies in the run, beyond what it shares with the rest."""
    # Odds that rise alike go by the information, and positives that the model misses by the rows.
    size = max(ratio(run.information, rest.information), ratio(run.rows, rest.rows))
    shared = abs(rest.excess) * size if rest.excess * run.excess > 0 else 0
    return float(np.fmax((abs(run.excess) - shared) / (abs(run.excess) + abs(rest.excess)), 0))
