"""How much log loss a new intercept and slope of the scores' logits would save: Cox's test of calibration.

For scores that are right it is nothing but noise, however hard the rows are and however many are positive.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, fdtrc, logit

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.losses import EPSILON
from binmetrics_spark.metrics.intervals import student_p_value
from binmetrics_spark.metrics.metric_input import mean_scores

SUMS = ("negatives", "positives", "negative_squares", "positive_squares", "score_sum")
# A slope goes by logits up to this, or a few scores of exactly 0 would decide it.
LOGIT_LIMIT = 16
_MOST_STEPS, _LONGEST_STEP, _PRECISION = 200, 4.0, 1e-12


def logits_of(probabilities: Floats) -> Floats:
    return np.asarray(logit(np.clip(probabilities, EPSILON, 1 - EPSILON)))


class Correction(NamedTuple):
    shift: float = 0.0
    slope: float = 0.0  # below 0, the scores differ more than the outcomes do

    def applied(self, logits: Floats) -> Floats:
        return logits + self.shift + self.slope * np.clip(logits, -LOGIT_LIMIT, LOGIT_LIMIT)


class Saving(NamedTuple):
    """Of log loss: by the best shift, and by a slope on top of that."""

    by_shift: float
    by_slope: float

    @property
    def total(self) -> float:
        return self.by_shift + self.by_slope

    def odds_ratio(self, information: float) -> float:
        """By about what factor a typical row's odds are off."""
        return math.exp(min(math.sqrt(2 * self.total / information), 100)) if information > 0 else 1.0

    def p_value(self, dispersion: "Saving", freedom: float) -> float:
        """The likelihood ratio tests of a shift alone and of both, which share the error rate.

        `freedom` is that of the dispersion: infinite if it is known.
        """
        shift, slope = (saved / unit for saved, unit in zip(self, dispersion, strict=True))
        alone = float(student_p_value(np.sqrt(2 * shift), freedom))
        both = math.exp(-shift - slope) if math.isinf(freedom) else float(fdtrc(2, freedom, shift + slope))
        return min(1.0, 2 * alone, 2 * both)


@dataclass(frozen=True)
class Outcomes:
    """Labelled rows in narrow bins of their scores."""

    negatives: Floats
    positives: Floats
    negative_squares: Floats
    positive_squares: Floats
    logits: Floats

    @classmethod
    def of(cls, sums: Floats) -> Self:
        """From an array of `SUMS` x bins."""
        negatives, positives, *squares, scores = sums[:, sums[0] + sums[1] > 0]
        return cls(negatives, positives, squares[0], squares[1], logits_of(scores / (negatives + positives)))

    @classmethod
    def of_histogram(cls, bins: Histograms) -> Self:
        negatives, positives, *squares = map(bins.sum, SUMS[:-1])
        return cls(negatives, positives, squares[0], squares[1], logits_of(mean_scores(bins)))

    def corrected(self, correction: Correction) -> "Outcomes":
        sums = (self.negatives, self.positives, self.negative_squares, self.positive_squares)
        return Outcomes(*sums, correction.applied(self.logits))

    @property
    def expected(self) -> tuple[Floats, Floats]:
        """The negatives and the positives that the scores predict."""
        weights = self.negatives + self.positives
        return weights * expit(-self.logits), weights * expit(self.logits)

    @property
    def variances(self) -> Floats:
        return np.asarray(self.expected[0] * expit(self.logits))

    @property
    def information(self) -> float:
        return float(self.variances.sum())

    @property
    def typical_weights(self) -> Floats:
        """Of a negative and of a positive; NaN where there is none."""
        squares = [self.negative_squares.sum(), self.positive_squares.sum()]
        return ratio(squares, [self.negatives.sum(), self.positives.sum()])

    def dispersions(self, whole: "Outcomes") -> Floats:
        """By how much weights raise each bin's variance.

        A few rows easily miss the heavy ones of their class, so the other class's weights vouch for them, in
        the proportion that the `whole` has.
        """
        own, usual = self.typical_weights, whole.typical_weights
        negative, positive = np.fmax(np.fmax(own, own[::-1] * usual / usual[::-1]), np.nanmin(own))
        return np.asarray(positive * expit(-self.logits) + negative * expit(self.logits))

    def dispersion(self, whole: "Outcomes") -> Saving:
        """The same for each part of a saving."""
        variances, dispersions = self.variances, self.dispersions(whole)
        logits = np.clip(self.logits, -LOGIT_LIMIT, LOGIT_LIMIT)
        spread = variances * ((logits - np.average(logits, weights=variances)) ** 2 + _PRECISION)
        return Saving(*(float(np.average(dispersions, weights=by)) for by in (variances, spread)))

    @cached_property
    def shift_alone(self) -> Correction:
        return self._fitted(Correction(), 1)

    @cached_property
    def correction(self) -> Correction:
        return self._fitted(self.shift_alone, 2)

    @cached_property
    def saving(self) -> Saving:
        before, shifted, rescaled = map(self._loss, (Correction(), self.shift_alone, self.correction))
        return Saving(before - shifted, shifted - rescaled)

    def _loss(self, correction: Correction) -> float:
        logits = correction.applied(self.logits)
        return float(self.positives @ np.logaddexp(0, -logits) + self.negatives @ np.logaddexp(0, logits))

    def _fitted(self, best: Correction, terms: int) -> Correction:
        """Newton's method in short steps, since the best may be infinitely far: no positive came."""
        design = np.stack([np.ones(len(self.logits)), np.clip(self.logits, -LOGIT_LIMIT, LOGIT_LIMIT)])[
            :terms
        ]
        loss = self._loss(best)
        enough = _PRECISION * loss
        for _ in range(_MOST_STEPS if len(self.logits) >= terms else 0):
            now, step = self.corrected(best), np.zeros(2)
            gradient = design @ (self.positives - now.expected[1])
            step[:terms] = np.linalg.lstsq((design * now.variances) @ design.T, gradient, rcond=None)[0]
            step /= max(np.abs(step[:terms] @ design).max() / _LONGEST_STEP, 1)
            while (lower := self._loss(tried := Correction(*(best + step).tolist()))) > loss:
                step /= 2
            best, loss, gain = tried, lower, loss - lower
            if gain <= enough:
                break
        return best
