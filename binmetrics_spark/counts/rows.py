"""A batch of predictions as both readers hand it to the kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Codes, Floats, Hashes, Ints, Selection
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.heads import Heads, Named

Statuses = NDArray[np.int8]
FeatureValues = Floats | Categorical[str | None]  # a NULL number is NaN
# In place of the class of a row that has several labels, or a list of classes.
SEVERAL = ""


class Status(IntEnum):
    """What a row is to one model. Where several apply, the highest wins."""

    NEGATIVE = 0
    POSITIVE = 1
    UNLABELLED = 2
    UNKNOWN_LABEL = 3
    UNKNOWN_PREDICTION = 4
    NULL_PREDICTION = 5
    INFINITE_SCORE = 6
    NAN_SCORE = 7
    NULL_SCORE = 8
    NEGATIVE_WEIGHT = 9
    INFINITE_WEIGHT = 10
    NAN_WEIGHT = 11
    NULL_WEIGHT = 12
    BAD_PROPENSITY = 13
    IGNORED = 14


FIRST_INVALID = Status.UNKNOWN_LABEL
INVALID_REASONS = {
    Status.UNKNOWN_LABEL: "a label that is neither `positive` nor `negative`",
    Status.UNKNOWN_PREDICTION: "a prediction that is neither `positive` nor `negative`",
    Status.NULL_PREDICTION: "a NULL prediction",
    Status.INFINITE_SCORE: "an infinite score",
    Status.NAN_SCORE: "a score that is NaN or not a number",
    Status.NULL_SCORE: "a NULL score",
    Status.NEGATIVE_WEIGHT: "a negative weight",
    Status.INFINITE_WEIGHT: "an infinite weight",
    Status.NAN_WEIGHT: "a weight that is NaN or not a number",
    Status.NULL_WEIGHT: "a NULL weight",
    Status.BAD_PROPENSITY: "a propensity that is NULL or outside (0, 1]",
}


@dataclass(frozen=True)
class ModelRows:
    """One column's view of a batch: scores, logged decisions, or neither when only labels are counted.

    Under `lower_is_positive`, scores and thresholds are negated, here and in all counts.
    """

    status: Statuses
    scores: Floats | None = None
    # Each row's ascending thresholds, rounded to the type that the scores had in the file.
    thresholds: Categorical[tuple[float, ...]] | None = None
    prediction: Categorical[str | None] | None = None
    predicted_positive: NDArray[np.bool_] | None = None
    # Values whose moments are summed: of a challenger for `differences`, and of all classes together.
    terms: Mapping[str, Floats | Bools] = field(default_factory=dict)
    baseline: "ModelRows | None" = None  # of a challenger: the same rows as the other model scored them
    spellings: Categorical[str | None] | None = None  # of `prediction`, as the log has them
    head: str = ""

    def take(self, rows: Selection) -> "ModelRows":
        return ModelRows(
            self.status[rows],
            None if self.scores is None else self.scores[rows],
            self.thresholds and self.thresholds.take(rows),
            self.prediction and self.prediction.take(rows),
            None if self.predicted_positive is None else self.predicted_positive[rows],
            {name: values[rows] for name, values in self.terms.items()},
            self.baseline and self.baseline.take(rows),
        )


@dataclass(frozen=True)
class Weights:
    """`squares` is what a row adds to a variance: its weight squared, or its weight if it is a frequency.

    With `blocked`, these are for metrics of labels: a blocked row weighs 0, and any other 1 / `propensity`.
    """

    values: Floats
    squares: Floats
    logged: "Weights | None" = None  # without those two factors
    is_hidden: Bools | None = None  # whether a row is blocked, and would otherwise have a label by now

    @property
    def as_logged(self) -> "Weights":
        return self.logged or self

    @property
    def is_blocked(self) -> Bools:
        return np.asarray((self.values == 0) & (self.as_logged.values > 0))

    def take(self, rows: Selection) -> "Weights":
        is_hidden = None if self.is_hidden is None else self.is_hidden[rows]
        return Weights(
            self.values[rows], self.squares[rows], self.logged and self.logged.take(rows), is_hidden
        )

    def times(self, factor: Floats) -> "Weights":
        """For rows that each stand for so many."""
        return Weights(self.values * factor, self.squares * factor**2)


class Arrivals(NamedTuple):
    """The rows of a batch that have a label within their window, whether their period is closed or not."""

    rows: Selection
    kinds: Codes  # of each of those. The other fields have an entry for each kind
    status: Statuses
    age: Ints
    first_age: Ints  # of the label that it overrode, or else its own


@dataclass(frozen=True)
class Rows:
    file: Categorical[str]
    partition: Categorical[str]
    period: Categorical[str]
    slicings: list[Categorical[str]]
    label: Categorical[str | None]
    weights: Weights | None
    models: dict[str, ModelRows]
    # As for `units`. Among a billion texts, two share a hash one time in 37, which no metric would show.
    group: Hashes | None = None
    model: Categorical[str] | None = None  # from `model_column`; `models` then has one entry for each head
    amounts: Floats | None = None  # NaN where faulty
    label_spellings: Categorical[str | None] | None = None  # only where they matter
    arrivals: Arrivals | None = None  # of labels that are kept apart
    units: Hashes | None = None  # the hash of each row's `unit`; 0 if it has none
    features: dict[str, FeatureValues] = field(default_factory=dict)
    buckets: Codes | None = None  # if given, each cell is counted by these
    labels: dict[str, Categorical[str | None]] = field(
        default_factory=dict
    )  # by column, if there are several
    loops: ModuleType | None = None  # Numba's, where there are enough rows to be worth loading them

    def __len__(self) -> int:
        return len(self.label.codes)

    def model_of_rows(self, column: str) -> Categorical[str]:
        if not self.model:
            return Categorical.constant(column, len(self))
        return self.model.map(lambda name: Named(self.models[column].head, name).model)


def oriented(scores: Floats, heads: Heads) -> Floats:
    """From the user's scale to one on which higher means positive, or back."""
    return 0.0 - scores if heads.lower_is_positive else scores


def rows_where(wanted: NDArray[np.bool_]) -> Selection:
    """Indices, or a slice (which copies nothing) in the usual case that every row is wanted."""
    return slice(None) if wanted.all() else np.flatnonzero(wanted)
