"""What is known of a block of groups: the one argument of every metric."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.binning import merge_histograms
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import amounts_names
from binmetrics_spark.counts.restating import Gaps, by_thresholds_met
from binmetrics_spark.counts.rows import FIRST_INVALID, Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.areas import Areas, measure_areas
from binmetrics_spark.metrics.confusion import Confusion, Rate, split_at_thresholds
from binmetrics_spark.metrics.curve import BestCase, Curve, corner_starts
from binmetrics_spark.metrics.intervals import Design
from binmetrics_spark.plan import Measuring

T = TypeVar("T")


class ClassBins(NamedTuple):
    """The rows of one class, each at the mean score of its bin."""

    label: float
    bins: Histograms
    squares: Floats
    scores: Floats


class ByClass(NamedTuple):
    """An entry for each group and class, with that class as the positive one."""

    group: Ints
    names: list[str]
    confusion: Confusion


@dataclass(frozen=True)
class MetricInput:
    counts: Counts[Group]
    heads: Heads
    measuring: Measuring
    is_binary: bool = True  # false for a `prediction` column with more classes, or with no positive one
    # From a second scan. The histograms then hold the thresholds that it kept, every optimum among them.
    exact_areas: Areas | None = None
    short_windows: Mapping[tuple[str, str], int] = field(default_factory=dict)  # (grain, period) -> days
    gaps: Gaps = field(default_factory=Gaps)

    def once(self, formula: Callable[["MetricInput"], T]) -> T:
        """For what several metrics need. A result that refers to `self` would keep all its arrays alive."""
        if formula not in self._found:
            self._found[formula] = formula(self)
        found: T = self._found[formula]
        return found

    @cached_property
    def _found(self) -> dict[object, Any]:
        return {}

    def design(self, name: str) -> Design:
        """Of a metric. With `unit` or `propensity`, `designs.with_designs` has put it among the sums."""
        if self.heads.unit or f"design_{name}" in self.counts.sums:
            return Design(*np.moveaxis(self.counts.sums[f"design_{name}"], -1, 0))
        return Design()

    @property
    def as_logged(self) -> "MetricInput":
        return replace(self, counts=self.counts.as_logged) if self.heads.blocked else self

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.counts.labelled)

    @cached_property
    def corners(self) -> Curve:
        """The curve without the thresholds inside runs of negatives: for a rare event, most of them."""
        bins = self.counts.labelled
        starts = corner_starts(bins)
        # Where few would go, one curve for all purposes costs less.
        return (
            Curve.of(bins.join_bins(np.flatnonzero(starts))) if starts.sum() < len(starts) / 2 else self.curve
        )

    @cached_property
    def best_case(self) -> Curve:
        return BestCase.of(self.corners.histograms)

    @cached_property
    def all_scores(self) -> Histograms:
        """Of labelled and unlabelled rows, on one grid and with the sums of `by_label`."""

        def with_sums(bins: Histograms, is_labelled: bool) -> Histograms:
            weights, logged = (
                Rate(each.sum("positives"), each.sum("negatives")) for each in (bins, bins.as_logged)
            )
            return replace(bins, sums=by_label(weights, logged, np.array(is_labelled)))

        return self.merged(with_sums(self.counts.labelled, True), with_sums(self.counts.unlabelled, False))

    def merged(self, one: Histograms, other: Histograms) -> Histograms:
        """Group by group."""
        groups, parts = len(one), np.arange(2 * len(one))
        return merge_histograms(
            Histograms.concat([one, other]), parts, parts % groups, groups, self.measuring.bins
        )

    @cached_property
    def areas(self) -> Areas:
        return self.exact_areas or measure_areas(self.corners, self.measuring.partial_fpr)

    @cached_property
    def is_exact(self) -> Bools:
        return self.counts.labelled.is_exact | (self.exact_areas is not None)

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion.at_thresholds(self.counts.sums["weights"])

    def with_confusion(self, confusion: Confusion) -> "MetricInput":
        """For the values of threshold metrics. No one table of weights need give it at every threshold."""
        changed = replace(self)
        vars(changed)["confusion"] = confusion
        return changed

    @cached_property
    def confusion_squares(self) -> Confusion:
        return Confusion.at_thresholds(self.counts.sums["squares"])

    @cached_property
    def amounts(self) -> Confusion:
        amounts = Confusion.at_thresholds(self.counts.sums[amounts_names(self.heads)[0]])
        is_unknown = self.counts.sum("lacks_amounts", self.heads.most_thresholds) > 0
        return Confusion(*(np.where(is_unknown, np.nan, cell) for cell in vars(amounts).values()))

    @property
    def amount_squares(self) -> Confusion:
        return Confusion.at_thresholds(self.counts.sums[amounts_names(self.heads)[1]])

    @cached_property
    def extremes(self) -> list["MetricInput"]:
        """With the rows that history cannot place at a new threshold put on either side, class by class."""
        if not (unsure := self.counts.sum("unsure", FIRST_INVALID, 1, 2)).any():
            return []
        weights = self.counts.sums["weights"]
        ends = split_at_thresholds(weights)[0][..., None] + unsure * [-1, 1]
        is_positive = (np.arange(FIRST_INVALID) == Status.POSITIVE)[:, None]
        corners = (
            np.where(is_positive, ends[..., one], ends[..., other]) for one in (0, 1) for other in (0, 1)
        )
        sums = ({"weights": by_thresholds_met(weights.sum(axis=2), flagged)} for flagged in corners)
        return [replace(self, counts=replace(self.counts, sums=self.counts.sums | corner)) for corner in sums]

    @cached_property
    def unseen_confusion(self) -> tuple[Confusion, Confusion]:
        """The weights and squares of one typical row of its class in each cell.

        Ten true positives of weight 1 and no false positive prove little if a negative weighs 20.
        """
        weights, squares = (self.counts.sums[name].sum(axis=2) for name in ("weights", "squares"))
        any_class = ratio(squares.sum(axis=1), weights.sum(axis=1))[:, None]
        typical = np.where(weights > 0, ratio(squares, weights), any_class)
        cells = [typical[:, [status]] for status in (Status.POSITIVE, Status.NEGATIVE) * 2]
        return Confusion(*cells), Confusion(*(weight**2 for weight in cells))

    @cached_property
    def classes(self) -> Rate:
        """The weight of the positives against that of the negatives."""
        return class_totals(self.counts.sums["weights"])

    @cached_property
    def class_squares(self) -> Rate:
        return class_totals(self.counts.sums["squares"])

    @cached_property
    def class_bins(self) -> list[ClassBins]:
        sides = ((1.0, self.corners.histograms, "positive"), (0.0, self.counts.labelled, "negative"))
        return [
            ClassBins(label, bins, bins.sum(f"{name}_squares"), mean_scores(bins))
            for label, bins, name in sides
        ]

    @cached_property
    def by_class(self) -> ByClass:
        cells: dict[tuple[int, str], list[float]] = defaultdict(lambda: [0.0] * 3)  # tp, fp, fn
        for row, pairs in enumerate(self.counts.class_pairs):
            for (actual, predicted), (weight, _) in sorted(pairs.items()):
                cells[row, predicted][actual != predicted] += weight
                cells[row, actual][2] += weight * (actual != predicted)
        keys = sorted(cells)
        group = np.array([row for row, _ in keys], np.int64)
        tp, fp, fn = np.reshape([cells[key] for key in keys], (-1, 3)).T
        tn = self.labelled_weight[group] - tp - fp - fn
        return ByClass(group, [name for _, name in keys], Confusion(tp, fp, fn, tn))

    @cached_property
    def labelled_weight(self) -> Floats:
        return self.classes.hits + self.classes.misses

    @cached_property
    def are_probabilities(self) -> Bools:
        return ~np.asarray(((self.corners.low < 0) | (self.corners.high > 1)).any(axis=1))

    @cached_property
    def has_expired_rows(self) -> Bools:
        """Among the labelled ones."""
        return np.asarray(self.expired_rows[:, : Status.UNLABELLED].any(axis=1))

    @property
    def expired_rows(self) -> Floats:
        """Groups x [negative, positive, unlabelled]."""
        return self.counts.sum("expired_rows", FIRST_INVALID)


def by_label(weights: Rate, logged: Rate, is_labelled: Bools) -> dict[str, Floats]:
    """From the positives against all other rows. A `Curve` of these sums runs over all rows, as logged."""
    return {
        "positives": logged.hits,
        "negatives": logged.misses,
        "labelled_positives": weights.hits,
        "labelled_negatives": weights.misses * is_labelled,
        "unlabelled": logged.misses * ~is_labelled,
    }


def mean_scores(bins: Histograms) -> Floats:
    scores = bins.sum("score_sum")
    if scores is not bins.low:
        scores = np.fmax(ratio(scores, bins.sum("positives") + bins.sum("negatives")), 0)
    return np.clip(scores, 0, 1)


def class_totals(sums: Floats) -> Rate:
    return Rate(sums[:, Status.POSITIVE].sum(axis=1), sums[:, Status.NEGATIVE].sum(axis=1))
