"""With `model_column`, a model's rows also change when traffic is routed anew, and that is no drift."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, ratio
from binmetrics_spark.drift.baselines import Shares
from binmetrics_spark.drift.series import Series


class Routing(NamedTuple):
    """Of one model, for each period of the timeline."""

    # It has rows, or had them in the last period in which any model did.
    is_at_work: Bools
    is_rerouted: Bools

    @classmethod
    def of(cls, own: Series, totals: Sequence[Series]) -> Self:
        """From the model's series for all segments, and those of every model."""
        periods = np.arange(len(own.timeline))
        if not own.settings.model_column:
            return cls(periods >= 0, periods < 0)
        rows = np.array([total.rows for total in totals])
        is_at_work = own.is_present[np.maximum.accumulate(np.where(rows.any(axis=0), periods, 0))]

        def direction(counts: Floats) -> Floats:
            """Half of the least change that alerts is a change already."""
            shares, least = Shares.of_count(counts), np.sqrt(own.settings.min_ratio)
            change = ratio(shares.value, own.test(shares, is_at_work).expected.value)
            return np.select([change > least, change < 1 / least], [1.0, -1.0])

        # A rollout leaves the sum over the models as it was, and a shadow model the largest.
        of_model, of_sum, of_largest = map(direction, (own.rows, rows.sum(axis=0), rows.max(axis=0)))
        return cls(is_at_work, (of_model != 0) & ((of_sum != of_model) | (of_largest != of_model)))
