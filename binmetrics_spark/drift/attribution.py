"""Which feature is behind an incident, from the counts of its periods and of those before it.

A feature can explain it in two ways. Its values moved, and the rows whose values are as usual did not change.
Or the outcomes left the scores in some of its bins, and not in the others.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.distributions import NULL, Change, Distributions
from binmetrics_spark.drift.score_shift import proportions, psi
from binmetrics_spark.drift.series import bin_weights
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.jackknife import with_designs
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.plan import Plan
from binmetrics_spark.spelling import percents
from binmetrics_spark.tables.building import Keys, TablePart

# The rows of the counts. Two have only the periods whose labels are final, and one the last period before.
BEFORE, DURING, FINAL_BEFORE, FINAL_DURING, EVE = SIDES = range(5)
_ALL_ROWS, _FINAL = slice(BEFORE, FINAL_BEFORE), slice(FINAL_BEFORE, EVE)
_LEVELS = np.array([2, 5, *range(10, 100, 10), 95, 98]) / 100
_OF_SCORES = {"score_psi", "predicted_positive_rate"}
_OF_OUTCOMES = {"positive_rate", "roc_auc", "recall", "precision", "calibration_ratio"}
_MOST = 0.5
# A broken feature's values are faulty in the bins that grew by this factor. So many rows must have others.
_GROWN, _LEAST_USUAL = 2, 0.05
_DEVIATIONS = 2.5
# A feature that had come this part of its way before the incident did no harm then.
_ALREADY_THERE = 0.8
# The scores depend on a feature if its bins account for this part of their variance, beyond chance.
_LEAST_DEPENDENCE = 0.001
# A bin's usual error is drawn to that of all bins, as if by so many positives.
_PRIOR_POSITIVES = 5
_MOST_ROWS_IN_A_RUN = 2 / 3
# In the order of the features, what could not be measured counts as this much.
_UNMEASURED = 0.75


class Question(NamedTuple):
    incident_id: str
    key: Group  # of the incident
    lead: str  # its signal
    signals: tuple[str, ...]
    before: tuple[str, ...]  # periods
    during: tuple[str, ...]
    eve: tuple[str, ...]

    @property
    def periods(self) -> tuple[str, ...]:
        return self.before + self.during + self.eve


class _Verdict(NamedTuple):
    sentence: str
    explained: float = 0.0  # NaN if no rows are left to measure it by
    is_named: bool = False
    is_by_outcomes: bool = False
    strength: float = 0.0  # orders those that are named in the same way


def attributed(question: Question, counts: Counts[Group], plan: Plan) -> TablePart | None:
    """The incident's rows of `incident_features`. `counts` has a row for each of the `SIDES`."""
    if not (stored := counts.features):
        return None
    inputs = MetricInput(counts, plan.head, plan.measuring)
    sides, ranked = _Sides(question, with_designs(inputs, [METRICS["positive_rate"]], True), plan), []
    guides, grid = [np.equal(SIDES, side) for side in (BEFORE, DURING)], np.zeros(len(SIDES), np.int64)
    for name in plan.features:
        found = Distributions.of(name, stored, grid, guides, _LEVELS, sides.trials_per_weight)
        table = (found.table() * sides.trials_per_weight[:, None])[_ALL_ROWS]
        if not table.any(axis=1).all():  # history may predate the feature
            continue
        (before, now), sizes = proportions(table), found.sizes
        change = found.change(DURING, now, before, sizes[DURING], sizes[BEFORE])
        verdict = min(
            filter(None, [sides.by_values(found, change), sides.by_outcomes(found)]), key=sides.order
        )
        distance = float(psi(table[[DURING]], table[[BEFORE]])[0])
        columns = {
            "feature": [name],
            "named": [verdict.is_named],
            "broken": [change.is_broken and not verdict.is_by_outcomes],
            "explained": [verdict.explained],
            "null_rate": now[[NULL]],
            "expected_null_rate": before[[NULL]],
            "psi": [distance],
            "message": [verdict.sentence],
            **found.listed(np.array([DURING]), now[None], before[None]),
        }
        ranked.append(((*sides.order(verdict), -round(distance, 9), name), columns))
    keys, first = Keys([question.key]), np.zeros(1, np.int64)
    rows = [
        keys.part("incident_features", first, incident_id=[question.incident_id], rank=[rank], **columns).rows
        for rank, (_, columns) in enumerate(sorted(ranked, key=lambda pair: pair[0]), 1)
    ]
    return TablePart("incident_features", pa.concat_tables(rows)) if rows else None


@dataclass(frozen=True)
class _Sides:
    question: Question
    inputs: MetricInput
    plan: Plan

    @cached_property
    def trials_per_weight(self) -> Floats:
        weights, squares = (self.inputs.counts.sums[name].sum(axis=(1, 2)) for name in ("weights", "squares"))
        return np.nan_to_num(ratio(weights, squares))

    def order(self, verdict: _Verdict) -> tuple[float, ...]:
        """Outcomes go wrong wherever a broken feature's correlates are extreme, so its values come first."""
        if not verdict.is_named:
            return 1, -round(verdict.explained, 9)
        is_second = verdict.is_by_outcomes != (self.question.lead == "positive_rate")
        return 0, is_second, -round(verdict.strength, 9)

    def by_values(self, found: Distributions, change: Change) -> _Verdict:
        """The part of the change that the rows with usual values do not show, bin by bin."""
        signals, is_of_rate = {*self.question.signals}, self.question.lead == "positive_rate"
        before, during, eve = proportions(found.table()[[BEFORE, DURING, EVE]])
        if (eve - before)[during > before].sum() >= _ALREADY_THERE * (during - before)[during > before].sum():
            return _Verdict(change.sentence)
        if is_of_rate and self._has_labels:
            weights, sums = (found.table(name)[_FINAL] for name in ("labelled", "positives"))
            rates = ratio(sums.sum(axis=1), weights.sum(axis=1))
            variances = rates * (1 - rates) * self._noise_of_labels(rates)
        elif signals & _OF_SCORES or (change.is_broken and signals & _OF_OUTCOMES):
            weights, sums, variances = self._of_scores(found)
        else:
            return _Verdict(change.sentence)
        shares, totals = proportions(weights), weights.sum(axis=1)
        whole = float(np.diff(ratio(sums.sum(axis=1), totals))[0])
        is_faulty = change.is_rescaled | (change.is_broken & (shares[1] > _GROWN * shares[0]))
        usual = np.flatnonzero(weights.all(axis=0) & ~is_faulty)
        if shares[:, usual].min(axis=0).sum() < _LEAST_USUAL:
            # No feature changes the labels by breaking.
            is_named = not is_of_rate and self._scores_depend_on(found)
            return _Verdict(change.sentence, np.nan if is_named else 0.0, is_named, False, _UNMEASURED)
        precision = 1 / (1 / weights[:, usual]).sum(axis=0)
        left = np.average(np.diff(sums[:, usual] / weights[:, usual], axis=0)[0], weights=precision)
        noise = np.sqrt(variances @ ((precision**2 / weights[:, usual]).sum(axis=1))) / precision.sum()
        if not whole or (whole - left) * np.sign(whole) <= _DEVIATIONS * noise:
            return _Verdict(change.sentence)
        # A feature that moves without its correlates seems to explain more than all of it.
        explained = min(1 - left / whole, 1)
        return _Verdict(change.sentence, explained, explained >= _MOST, False, 1 - abs(left / whole))

    def by_outcomes(self, found: Distributions) -> _Verdict | None:
        """The run of bins whose sum(label - score) / sum(score (1 - score)) changed most unlike the others'."""
        if not (self._has_labels and {*self.question.signals} & _OF_OUTCOMES):
            return None
        names = ("labelled", "positives", "labelled_scores", "labelled_squares")
        weights, positives, scores, squares = (found.table(name)[_FINAL] for name in names)
        if not 0 < positives[0].sum() < weights[0].sum() or not weights[1].any():
            return None
        if not (are_probabilities := self._are_probabilities and (scores > squares).any(axis=1).all()):
            rate = positives[0].sum() / weights[0].sum()
            scores, squares = rate * weights, rate**2 * weights
        expected, information, variance = _expected(
            weights, positives, scores, np.maximum(scores - squares, 0)
        )
        runs = np.array(found.layouts[0].runs)
        of_bins = np.array([positives[1] - expected, information, variance, weights[1]])
        running = np.pad(np.cumsum(of_bins, axis=1), [(0, 0), (1, 0)])
        inside, whole = running[:, runs[:, 1]] - running[:, runs[:, 0]], running[:, -1:]
        (excess, own, _, rows), outside = inside, whole - inside
        part, overall = ratio(own, whole[1]), ratio(whole[0], whole[1])
        step = self._noise_of_labels(np.nan_to_num(ratio(squares.sum(axis=1), scores.sum(axis=1))))[1]
        spread = np.fmax(1 + overall, 1) * (inside[2] * (1 - part) ** 2 + outside[2] * part**2)
        gap = np.abs(excess - overall * own)
        # Bennett's bound on the logarithm of the chance, which holds for a few positives too.
        evidence = np.nan_to_num((spread + gap) * np.log1p(ratio(gap, spread)) - gap) / step
        stands_out = np.abs(excess) * outside[1] >= np.abs(outside[0]) * own
        best = int((evidence := evidence * (stands_out & (rows <= _MOST_ROWS_IN_A_RUN * whole[3]))).argmax())
        monitoring, tests = self.plan.monitoring, 2 * len(runs) * len(self.plan.features)
        is_large = abs(excess[best]) >= np.log(monitoring.min_ratio) * own[best]
        if not is_large or evidence[best] < np.log(tests / monitoring.false_discovery_rate):
            return None
        # Odds that rise alike go by the information, and positives that the model misses by the rows.
        sizes, rest = ratio(inside[[1, 3], best], outside[[1, 3], best]).max(), outside[0, best]
        shared = abs(rest) * sizes if rest * excess[best] > 0 else 0
        explained = float(np.fmax((abs(excess[best]) - shared) / (abs(excess[best]) + abs(rest)), 0))
        run = slice(*runs[best])
        came, usual = percents(*(values[run].sum() / rows[best] for values in (positives[1], expected)))
        source = "their scores and the periods before" if are_probabilities else "the periods before"
        sentence = (
            f"where {found.feature} is {found.layouts[0].name(*runs[best])}, {came} of the rows are positive, "
            f"against the {usual} that {source} predict"
        )
        return _Verdict(sentence, explained, explained >= _MOST, True, float(evidence[best]))

    @cached_property
    def _has_labels(self) -> bool:
        return bool(self.inputs.is_binary and self.inputs.labelled_weight[_FINAL].all())

    @cached_property
    def _are_probabilities(self) -> bool:
        has_scores = self.plan.head.has_scores(self.question.key.model)
        return has_scores and bool(self.inputs.are_probabilities[_FINAL].all())

    def _noise_of_labels(self, rates: Floats) -> Floats:
        """By what factor weights and units raise the variance of a sum of labels that come at these rates."""
        m = self.inputs
        of_classes = np.nan_to_num(ratio(np.array(m.class_squares), np.array(m.classes))[:, _FINAL], nan=1)
        effect = np.broadcast_to(np.fmax(m.design("positive_rate").effect, 1), len(SIDES))[_FINAL]
        return np.asarray((of_classes[0] * (1 - rates) + of_classes[1] * rates) * effect)

    @cached_property
    def _noise_of_scores(self) -> Floats:
        effect = np.fmax(self.inputs.design("scores").effect, 1)
        return ratio(effect, self.trials_per_weight)[_ALL_ROWS]

    @cached_property
    def _spreads(self) -> tuple[float, Floats] | None:
        """The mean score before, and each side's variance of the squared distance from it, if that moved more."""
        counts, found = self.inputs.counts, []
        for side in (BEFORE, DURING):
            parts = counts.labelled.group(side), counts.unlabelled.group(side)
            weights = np.concatenate([*map(bin_weights, parts)])
            found.append((ratio(np.concatenate([part.sum("score_sum") for part in parts]), weights), weights))
        if not all(weights.any() for _, weights in found):
            return None
        centre = float(np.average(found[0][0], weights=found[0][1]))
        with np.errstate(over="ignore", invalid="ignore"):
            first, second, fourth = np.transpose(
                [
                    [np.average((scores - centre) ** n, weights=weights) for n in (1, 2, 4)]
                    for scores, weights in found
                ]
            )
            variances = fourth - second**2
            has_spread = (
                np.diff(second) ** 2 * (second - first**2).sum() > np.diff(first) ** 2 * variances.sum()
            )
        return (centre, variances) if has_spread[0] else None

    def _of_scores(self, found: Distributions) -> tuple[Floats, Floats, Floats]:
        """Sides x bins of weights and of sums, and what a unit of weight adds to the variance of each side."""
        weights, scores, squares = (found.table(name)[_ALL_ROWS] for name in ("weight", "scores", "squares"))
        with np.errstate(over="ignore", invalid="ignore"):
            if self._spreads:
                centre, variances = self._spreads
                return (
                    weights,
                    squares - 2 * centre * scores + centre**2 * weights,
                    variances * self._noise_of_scores,
                )
            within = (squares - np.nan_to_num(ratio(scores**2, weights))).sum(axis=1) / weights.sum(axis=1)
        return weights, scores, np.maximum(within, 0) * self._noise_of_scores

    def _scores_depend_on(self, found: Distributions) -> bool:
        weights, scores, squares = (found.table(name)[BEFORE] for name in ("weight", "scores", "squares"))
        with np.errstate(over="ignore", invalid="ignore"):
            flat = scores.sum() ** 2 / weights.sum()
            part = ratio(np.nansum(ratio(scores**2, weights)) - flat, squares.sum() - flat)
        freedom = np.count_nonzero(weights) - 1
        # Well beyond a chi-square's tail, since the scores of a rare event have a long one.
        by_chance = (3 * freedom + 20) * self._noise_of_scores[BEFORE] / weights.sum()
        return bool(freedom and part >= _LEAST_DEPENDENCE + by_chance)


def _expected(weights: Floats, positives: Floats, scores: Floats, information: Floats) -> tuple[Floats, ...]:
    """Each bin's positives if its scores were as far off as before, their information, and their variance."""
    errors, rate = positives[0] - scores[0], positives[0].sum() / weights[0].sum()
    prior = _PRIOR_POSITIVES * information[0].sum() / (weights[0].sum() * rate * (1 - rate))
    usual = (errors + prior * errors.sum() / information[0].sum()) / (information[0] + prior)
    expected = np.clip(scores[1] + usual * information[1], 0, weights[1])
    own = np.nan_to_num(
        information[1] * ratio(expected * (weights[1] - expected), scores[1] * (weights[1] - scores[1]))
    )
    return expected, own, own * (1 + information[1] / (information[0] + prior))
