"""The one threshold that is watched. Several would raise the same alert several times."""

from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.errors import SettingsError, some
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.threshold import flagged_rows, most_usual
from binmetrics_spark.settings import Settings


class Threshold(NamedTuple):
    column: int
    value: float  # NaN for logged decisions

    @classmethod
    def of(cls, settings: Settings) -> Self:
        known, wanted = settings.threshold, settings.production_threshold
        if wanted is None:
            wanted = most_usual(known)
        if wanted not in known:
            raise SettingsError(
                f"production_threshold {wanted:g} is not one of the evaluation's thresholds: "
                f"{some(f'{threshold:g}' for threshold in known)}. Choose one, or evaluate again with it"
            )
        return cls(known.index(wanted), wanted)

    @classmethod
    def of_decisions(cls) -> Self:
        return cls(0, np.nan)

    def flagged(self, sums: Floats) -> Rate:
        """Of all valid rows, labelled or not, from the kernel's `weights` or `squares`."""
        return Rate(*(side[:, self.column] for side in flagged_rows(sums)))

    def confusion(self, sums: Floats) -> Confusion:
        return Confusion(*(cell[:, self.column] for cell in vars(Confusion.at_thresholds(sums)).values()))
