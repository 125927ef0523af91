"""What a row's label is and when it came, as one number, which is all that a join has to send back."""

from dataclasses import dataclass

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Codes, Ints
from binmetrics_spark.counts.arrivals import UNKNOWN_AGE

NO_LABEL = 0
_AGES = 1 << 23  # more than there are days in the calendar, or hours in a window


@dataclass(frozen=True)
class Outcomes:
    """Without times, the number is the place of the class."""

    classes: tuple[str | None, ...]  # None comes first

    def packed(self, classes: Codes, age: Codes, first_age: Codes, has_age: Bools) -> Ints:
        """`first_age` is that of the label that it overrode, or else its own. Either may be negative."""
        since = np.maximum(age, 0) - np.maximum(first_age, 0)
        times = (np.where(age < 0, 1, age + 2) + _AGES * since.astype(np.int64)) * has_age
        return np.asarray(times * len(self.classes) + classes)

    def unpacked(self, numbers: Ints) -> tuple[Ints, Ints, Ints, Bools]:
        """The class, the two ages from 0 on, and whether the label is dated before its prediction."""
        times, classes = np.divmod(numbers, len(self.classes))
        since, code = np.divmod(times, _AGES)
        age = np.where(code == 0, UNKNOWN_AGE, np.maximum(code - 2, 0))
        return classes, age, age - since, code == 1
