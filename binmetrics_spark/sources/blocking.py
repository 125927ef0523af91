"""Blocked rows are scored, and never get a label. Rows that were let through by chance stand for them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.rows import Status, Statuses, Weights
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import numbers_of
from binmetrics_spark.sources.where.filtering import rows_meeting

# The square of a larger weight would overflow the sums.
_LEAST_PROPENSITY = 1e-100


class Blocked(NamedTuple):
    rows: Bools
    is_hidden: Bools  # as in `Weights`
    propensity: Floats | float

    @classmethod
    def of(cls, batch: Batch, plan: Plan, label: Categorical[str | None]) -> Self:
        assert plan.blocking
        rows = is_hidden = rows_meeting(plan.blocking, batch, plan.reading, "blocked")
        if plan.heads.positives_only:  # no row of an open period has a label yet
            is_hidden = rows & label.expand(lambda name: name is not None, np.bool_)
        if not (name := plan.heads.propensity):
            return cls(rows, is_hidden, 1.0)
        with batch.reading(name):
            return cls(rows, is_hidden, numbers_of(batch.array(name))[0])

    def without_labels(self, label: Categorical[str | None]) -> Categorical[str | None]:
        names = list(dict.fromkeys([*label.values, None]))
        return Categorical(np.where(self.rows, np.int64(names.index(None)), label.codes), names)

    def weights(self, logged: Weights, status: Statuses) -> Weights:
        """Also marks the rows with a faulty propensity in `status`. That of a blocked row is not read."""
        is_usable = np.greater_equal(self.propensity, _LEAST_PROPENSITY) & np.less_equal(self.propensity, 1)
        np.maximum(status, (~is_usable & ~self.rows) * np.int8(Status.BAD_PROPENSITY), out=status)
        factor = ~self.rows / np.where(is_usable, self.propensity, 1)
        return replace(logged.times(factor), logged=logged, is_hidden=self.is_hidden)
