"""What is asked about an incident, the counts that answer it, and the answer for one feature."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.drift.series import bin_weights
from binmetrics_spark.metrics.metric_input import MetricInput

# The rows of the counts. Two have only the periods whose labels are final, and one the last period before.
BEFORE, DURING, FINAL_BEFORE, FINAL_DURING, EVE = SIDES = range(5)
ALL_ROWS, FINAL = slice(BEFORE, FINAL_BEFORE), slice(FINAL_BEFORE, EVE)
MOST = 0.5  # of a change
_OF_SCORES = {"score_psi", "predicted_positive_rate"}
_OF_OUTCOMES = {"positive_rate", "roc_auc", "recall", "precision", "calibration_ratio"}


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

    @property
    def is_of_rate(self) -> bool:
        return self.lead == "positive_rate"

    @property
    def has_scores_moved(self) -> bool:
        return not _OF_SCORES.isdisjoint(self.signals)

    @property
    def have_outcomes_moved(self) -> bool:
        return not _OF_OUTCOMES.isdisjoint(self.signals)


class Verdict(NamedTuple):
    sentence: str
    explained: float = 0.0  # NaN if no rows are left to measure it by
    strength: float = 0.0  # orders those that are named in the same way
    is_by_outcomes: bool = False

    @property
    def is_named(self) -> bool:
        return bool(np.isnan(self.explained) or self.explained >= MOST)


class Spread(NamedTuple):
    """The squared distance of the scores from their mean before the incident."""

    centre: float
    variances: Floats  # before and during


@dataclass(frozen=True)
class Sides:
    question: Question
    inputs: MetricInput  # with a row for each of the `SIDES`

    @cached_property
    def trials_per_weight(self) -> Floats:
        sums = self.inputs.counts.as_logged.sums
        weights, squares = (sums[name].sum(axis=(1, 2)) for name in ("weights", "squares"))
        return np.nan_to_num(ratio(weights, squares))

    @cached_property
    def has_labels(self) -> bool:
        return bool(self.inputs.labelled_weight[FINAL].all())

    @cached_property
    def are_probabilities(self) -> bool:
        m = self.inputs
        return m.heads.has_scores(self.question.key.model) and bool(m.are_probabilities[FINAL].all())

    def noise_of_labels(self, rates: Floats) -> Floats:
        """By what factor weights and units raise the variance of a sum of labels that come at these rates."""
        m = self.inputs
        of_classes = np.nan_to_num(ratio(np.array(m.class_squares), np.array(m.classes))[:, FINAL], nan=1)
        effect = np.broadcast_to(np.fmax(m.design("positive_rate").effect, 1), len(SIDES))[FINAL]
        return np.asarray((of_classes[0] * (1 - rates) + of_classes[1] * rates) * effect)

    @cached_property
    def noise_of_scores(self) -> Floats:
        """The same for a sum of scores."""
        return ratio(np.fmax(self.inputs.design("scores").effect, 1), self.trials_per_weight)[ALL_ROWS]

    @cached_property
    def spread(self) -> Spread | None:
        """Only if it changed more clearly than the mean, which stays when scores draw together."""
        sides = [self._scores(side) for side in (BEFORE, DURING)]
        if not all(weights.any() for _, weights in sides):
            return None
        centre = float(np.average(sides[0][0], weights=sides[0][1]))
        first, second, fourth = (
            np.array([np.average((scores - centre) ** power, weights=weights) for scores, weights in sides])
            for power in (1, 2, 4)
        )
        variances = np.maximum(fourth - second**2, 0)
        of_mean, of_spread = (
            ratio(np.diff(m) ** 2, v.sum()) for m, v in ((first, second - first**2), (second, variances))
        )
        return Spread(centre, variances) if of_spread > of_mean else None

    def _scores(self, side: int) -> tuple[Floats, Floats]:
        """And their weights."""
        counts = self.inputs.counts.as_logged
        parts = counts.labelled.group(side), counts.unlabelled.group(side)
        weights = np.concatenate([*map(bin_weights, parts)])
        return ratio(np.concatenate([part.sum("score_sum") for part in parts]), weights), weights
