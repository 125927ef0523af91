"""How far rows that share a `unit` raise the noise of a slice's test, from sums for each bucket of units."""

from typing import Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Codes, Floats, Selection, ratio, sum_by
from binmetrics_spark.counts.hashing import BUCKETS, NO_UNIT, buckets_of
from binmetrics_spark.diagnosis.observations import Observations
from binmetrics_spark.metrics.jackknife import design_of_alike
from binmetrics_spark.metrics.recalibration import LOGIT_LIMIT, Outcomes, Saving, logits_of


class BucketTerms(NamedTuple):
    """What each row adds to its bucket. No term is negative, and there are as many as there are `SUMS`."""

    buckets: Codes
    # The positives that came and that were expected, their variance, and the first two times the logit.
    terms: list[Floats]

    @staticmethod
    def of(rows: Observations) -> "BucketTerms | None":
        if rows.units is None:
            return None
        scores, weights = rows.probabilities, rows.weights.values if rows.weights else 1.0
        came, expected = weights * rows.is_positive, weights * scores
        logits = np.clip(logits_of(scores), -LOGIT_LIMIT, LOGIT_LIMIT) + LOGIT_LIMIT
        terms: list[Any] = [came, expected, expected * (1 - scores), came * logits, expected * logits]
        return BucketTerms(buckets_of(rows.units), terms)

    def sums(self, members: Selection, cell: Codes, cells: int) -> Floats:
        """Terms x cells x [each bucket, no unit]."""
        codes, size = cell * np.int64(NO_UNIT + 1) + self.buckets[members], cells * (NO_UNIT + 1)
        return np.reshape(
            [sum_by(codes, term[members], size) for term in self.terms], (-1, cells, NO_UNIT + 1)
        )


def design_of_saving(sums: Floats, rows: Outcomes, whole: Outcomes) -> tuple[Floats, float]:
    """The design effects of [the shift, the slope], and their degrees of freedom."""
    if not (sums.size and sums[2].any()):
        return np.ones(len(Saving._fields)), np.inf
    came, expected, information, came_by_logit, expected_by_logit = sums
    fitted, share = rows.corrected(rows.shift_alone), information / information.sum()
    logits = np.clip(rows.logits, -LOGIT_LIMIT, LOGIT_LIMIT) + LOGIT_LIMIT
    centre = np.average(logits, weights=rows.variances)
    errors = np.array([came - expected, came_by_logit - expected_by_logit - centre * (came - expected)])
    # The jackknife of the errors over the information, which leaves out what all buckets have in common.
    left_out = ratio(errors.sum(axis=1, keepdims=True) - errors, 1 - share)[:, :BUCKETS]
    terms = np.array([np.ones(len(logits)), (logits - centre) ** 2])
    independent = terms @ (fitted.variances * fitted.dispersions(whole))

    weight = rows.dispersion(whole).by_shift
    sizes = np.array([information, weight * information])[:, None, :, None]
    unit_size, freedom = (np.asarray(field).item() for field in design_of_alike(sizes))
    # One more unit, whose rows all err together: few positives do not show how they cluster.
    unseen = weight * unit_size * np.average(terms, axis=1, weights=rows.variances)
    effects = ratio((BUCKETS - 1) * left_out.var(axis=1) + unit_size * unseen, independent + unseen)
    return np.fmax(effects + share[NO_UNIT], 1) if share[:BUCKETS].any() else np.ones(2), freedom
