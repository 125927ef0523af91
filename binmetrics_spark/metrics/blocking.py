"""What blocked rows leave unknown: bounds for all traffic, and the noise of the rows let through."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import product

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, run_starts, sum_by
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import LOGGED, Histograms
from binmetrics_spark.counts.kernel import CALIBRATION_BINS, calibration_bin
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics.confusion import Confusion, split_at_thresholds
from binmetrics_spark.metrics.intervals import critical_z
from binmetrics_spark.metrics.metric_input import MetricInput, mean_scores
from binmetrics_spark.metrics.registry import METRICS, Metric

# As in Agresti and Coull's interval, so many more rows of each class might have been let through.
_UNSEEN_ROWS = 2
# How unlikely by chance a range with nothing let through must be. Every group is tested every night.
_LEVEL = 0.001
# Likewise for too many or too few rows let through, in standard errors. They must also be off by this factor.
_MOST_ERRORS, _LEAST_RATIO = 4, 1.05
# A difference of two models has no allowance for unseen rows, and so needs this many of each class.
_LEAST_TO_COMPARE = 10


class Flaw(IntEnum):
    """Why a value has no interval. It stands in a `Design` in place of the degrees of freedom."""

    GAP = -1
    MISFIT = -2
    TOO_FEW = -3


def traffic_extremes(m: MetricInput) -> list[MetricInput]:
    """At each threshold, with the flagged rows that lack a label all in one class, and the passed in one."""
    known = Confusion.at_thresholds(m.counts.sums["logged_weights"])
    # With `positives_only`, the figures are those of the closed periods.
    unknown = m.counts.sums["hidden_weights" if m.heads.positives_only else "logged_weights"]
    flagged, passed = split_at_thresholds(unknown[:, Status.UNLABELLED])
    return [
        m.with_confusion(
            Confusion(
                known.tp + hit * flagged,
                known.fp + (1 - hit) * flagged,
                known.fn + miss * passed,
                known.tn + (1 - miss) * passed,
            )
        )
        for hit, miss in product((0, 1), repeat=2)
    ]


def flaws_of(m: MetricInput) -> Ints:
    """For each group, 0 if the rows that were let through stand for the blocked ones."""
    sums, by_kind = m.counts.sums, m.counts.sums["let_through"][:, :, 0]
    stood_for = by_kind.sum(axis=1)
    blocked = sums["logged_weights"].sum(axis=(1, 2)) - sums["weights"].sum(axis=(1, 2)) + stood_for
    # Anscombe's transform gives a Poisson count a standard error of 1.
    found, expected = 2 * np.sqrt(np.maximum(ratio([stood_for, blocked], _typical_weight(m)), 0) + 3 / 8)
    is_off = np.maximum(stood_for, blocked) > _LEAST_RATIO * np.minimum(stood_for, blocked)
    is_off &= np.abs(found - expected) > _MOST_ERRORS
    has_none = sums["hidden_weights"].any(axis=(1, 2)) & ~by_kind[:, : Status.UNLABELLED].any(axis=1)
    # A gap explains too few rows, but not too many.
    has_gap = (has_none | _has_gap(m)) & (m.labelled_weight > 0) & ~(is_off & (found > expected))
    return np.select([has_gap, is_off], [Flaw.GAP, Flaw.MISFIT])


def freedom_to_compare(m: MetricInput) -> Floats:
    """One less than the rows let through in the rarer class, or a `Flaw`."""
    rows = ratio(m.counts.sums["let_through"][:, : Status.UNLABELLED, 0].min(axis=1), _typical_weight(m))
    is_few, flaws = rows < _LEAST_TO_COMPARE, flaws_of(m)
    return np.select([flaws < 0, is_few, np.isnan(rows)], [flaws, Flaw.TOO_FEW, np.inf], rows - 1)


def blocking_designs(m: MetricInput, metrics: Sequence[Metric]) -> dict[str, Floats]:
    """A sample that missed the heavy rows shows too little variance. So that of unseen ones is added."""
    z, flaws, designs = critical_z(m.measuring.confidence), flaws_of(m), {}
    with_more = [_with_unseen_row(m, label) for label in (Status.NEGATIVE, Status.POSITIVE)]
    for metric in metrics:
        value, (effect, freedom) = metric.value(m), m.design(metric.name)
        like = METRICS[metric.name.removeprefix("amount_")]  # the unseen rows have no amounts
        unseen = _UNSEEN_ROWS * sum(
            np.nan_to_num(_relative_move(like, m, more, z)) ** 2 for more in with_more
        )
        flaw = flaws.reshape(-1, *[1] * (value.ndim - 1))
        parts = np.broadcast_arrays(effect + unseen, np.where(flaw < 0, flaw, freedom))
        designs[f"design_{metric.name}"] = np.stack(parts, axis=-1)
    return designs


def _relative_move(metric: Metric, m: MetricInput, more: MetricInput, z: float) -> Floats:
    """In standard errors, as its interval shows them."""
    low, high = metric.noise(m).within(z)
    return ratio(metric.value(more) - metric.value(m), (high - low) / (2 * z))


def _typical_weight(m: MetricInput) -> Floats:
    """Of a row that was let through. NaN where none was."""
    weights, squares = m.counts.sums["let_through"].sum(axis=1).T
    return ratio(squares, weights)


def _with_unseen_row(m: MetricInput, label: Status) -> MetricInput:
    """One more row of this class was let through. Its weight is spread over the blocked rows' scores."""
    counts, groups = m.counts, len(m.counts)
    hidden = counts.sums["hidden_weights"].sum(axis=1)
    share = np.nan_to_num(np.fmin(ratio(_typical_weight(m), hidden.sum(axis=1)), 1))
    sums = counts.sums | {"weights": counts.sums["weights"].copy()}
    sums["weights"][:, label] += hidden * share[:, None]
    bins = _hidden_bins(counts)
    group, scores = bins.group_of_bin, mean_scores(bins)
    weights = bins.sum("hidden_negatives") * share[group]
    if len(weights):
        sums |= {
            name: sums[name] + bins.total(weights * loss(scores, float(label)))
            for name, loss in LOSSES.items()
        }
        gaps = sum_by(
            group * CALIBRATION_BINS + calibration_bin(scores),
            weights * (scores - label),
            groups * CALIBRATION_BINS,
        )
        sums["calibration_gaps"] = sums["calibration_gaps"] + gaps.reshape(groups, -1)
    added = {"negatives": weights * (1 - label), "positives": weights * label, "score_sum": weights * scores}
    return replace(
        m, counts=Counts.of(counts.keys, sums, m.merged(counts.labelled, replace(bins, sums=added)))
    )


def _has_gap(m: MetricInput) -> Bools:
    """Whether more of the blocked rows lie between two that were let through than chance allows."""
    labelled, hidden = m.counts.labelled, _hidden_bins(m.counts)
    if not len(hidden.low):
        return np.zeros(len(m.counts), bool)
    extra = np.add(*(labelled.sum(name) - labelled.sum(LOGGED + name) for name in ("negatives", "positives")))
    let_through = replace(labelled, sums={"negatives": 0 * extra, "positives": extra})
    blocked = replace(hidden, sums={"negatives": hidden.sum("hidden_negatives"), "positives": 0 * hidden.low})
    both = m.merged(let_through.with_bins(np.flatnonzero(extra > 0)), blocked)
    runs = both.join_bins(run_starts(both.group_of_bin, both.sum("positives") == 0))
    largest = np.zeros(len(runs))
    np.maximum.at(largest, runs.group_of_bin, runs.sum("negatives") * (runs.sum("positives") == 0))
    outside = np.maximum(1 - ratio(largest, runs.total(runs.sum("negatives"))), 0)
    rows = ratio(runs.total(runs.sum("positives")), _typical_weight(m))
    # So many rows leave one gap more, and each gap is that large if they all fall outside it.
    return np.asarray((rows + 1) * outside**rows < _LEVEL)


def _hidden_bins(counts: Counts[Group]) -> Histograms:
    return counts.unlabelled.with_bins(np.flatnonzero(counts.unlabelled.sum("hidden_negatives")))
