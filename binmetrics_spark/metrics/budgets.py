"""`top_k`: the threshold that flags as many rows as a budget allows, whether they have a label or not."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, at_least
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.goals import exceeds_tolerance
from binmetrics_spark.plan import Measuring


class Budgets(NamedTuple):
    """Arrays are groups x budgets, and the first four are NaN where no threshold is within the budget."""

    threshold: Floats
    flagged: Floats
    tp: Floats
    fp: Floats
    slack: Floats  # how many more rows a threshold inside the next bin might flag
    next_bin: Ints  # in the flat histograms

    @classmethod
    def of(cls, all_scores: Histograms, budgets: Sequence[int]) -> Self:
        curve = Curve.of(all_scores)
        flagged = curve.tp + curve.fp
        fitting = np.stack([(at_least(its, flagged) & curve.is_real).sum(axis=1) for its in budgets], axis=1)
        running = (curve.low, flagged, curve.tp, curve.sum("labelled_negatives").cumsum(axis=1))
        threshold, used, tp, fp = (
            np.where(fitting > 0, curve.at(values, fitting - 1), np.nan) for values in running
        )
        has_several_scores = np.pad(curve.low < curve.high, [(0, 0), (0, 1)])
        left = np.maximum(np.array(budgets) - np.nan_to_num(used), 0)
        slack = left * np.take_along_axis(has_several_scores, fitting, axis=1)
        return cls(threshold, used, tp, fp, slack, curve.bins_at(np.arange(len(curve))[:, None], fitting))

    def are_loose(self, measuring: Measuring) -> Bools:
        if measuring.exact:
            return self.slack > 0
        return exceeds_tolerance(self.slack, np.array(measuring.top_k, float), measuring)


def unsettled_bins(budgets: Sequence[int], one_group: Histograms) -> Ints:
    """Those inside which a budget runs out."""
    found = Budgets.of(one_group, budgets)
    return np.unique(found.next_bin[found.slack > 0])


def around_budgets(budgets: Sequence[int], one_group: Histograms) -> Histograms:
    """The same rows in few bins, which give the same thresholds."""
    next_bins = Budgets.of(one_group, budgets).next_bin
    starts = np.clip([0, *next_bins[0], *next_bins[0] + 1], 0, len(one_group.low) - 1)
    return one_group.join_bins(np.unique(starts))
