"""Score ranges of bounded size, and the sorted runs that a second scan cuts along them.

A group's ranges are a coarse histogram, so the counts above each range are known before the scan.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, run_starts, sum_by
from binmetrics_spark.counts.binning import score_keys
from binmetrics_spark.counts.compiled import loops_for
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.counts.rows import Weights
from binmetrics_spark.errors import InputChangedError
from binmetrics_spark.metrics.curve import Surroundings

_OUTLINE_ROUNDING = np.array([0, 0, 1e-9, 1e-9, 1e-9])
# Merging a few runs is quick on any processor. NumPy's default sort beats it only on some.
_FEW_RUNS = 4


class SortedRun(NamedTuple):
    """Ascending scores of one class. Without `amounts`, each is one row of weight 1."""

    is_positive: bool
    scores: Floats
    amounts: Floats | None  # [weight, squares, rows] x scores

    @property
    def full_amounts(self) -> Floats:
        return np.ones((3, len(self.scores))) if self.amounts is None else self.amounts


def plan_ranges(histogram: Histograms, range_rows: int) -> Histograms:
    """Join one group's bins into ranges of about `range_rows`. A bin with more rows stays on its own."""
    rows = histogram.sum("rows")
    is_heavy = rows > range_rows
    return histogram.join_bins(run_starts((np.cumsum(rows) - rows) // range_rows, is_heavy))


def too_heavy(ranges: Histograms, range_rows: int) -> Ints:
    """The ranges that must be counted more finely. A single score needs no sorting, however many rows."""
    splittable = score_keys(ranges.low) != score_keys(ranges.high)
    return np.flatnonzero(splittable & (ranges.sum("rows") > 2 * range_rows))


def replace_ranges(ranges: Histograms, finer: dict[int, Histograms]) -> Histograms:
    parts = [finer.get(index, ranges.slice_bins(index, index + 1)) for index in range(len(ranges.low))]
    return as_one_group(parts)


def as_one_group(ascending: Sequence[Histograms]) -> Histograms:
    whole = Histograms.concat(ascending)
    return whole.slice_bins(0, len(whole.low))


def range_of(scores: Floats, ranges: Histograms) -> Ints:
    return np.searchsorted(ranges.low[1:], scores, side="right")


def sorted_runs(scores: Floats, is_positive: Bools, weights: Weights | None) -> list[SortedRun]:
    return [_sorted_run(label, scores, is_positive == label, weights) for label in (False, True)]


def cut_run(run: SortedRun, ranges: Histograms) -> Iterator[tuple[int, SortedRun]]:
    cuts = [0, *np.searchsorted(run.scores, ranges.low[1:]).tolist(), len(run.scores)]
    for index, (start, stop) in enumerate(pairwise(cuts)):
        if stop > start:
            amounts = None if run.amounts is None else run.amounts[:, start:stop]
            yield index, _without_ties(SortedRun(run.is_positive, run.scores[start:stop], amounts))


def merge_runs(runs: Sequence[SortedRun]) -> Histograms:
    """One bin for each distinct score."""
    if all(run.amounts is None for run in runs):
        return _merge_plain_runs(runs)
    runs = sorted(runs, key=lambda run: run.is_positive)
    scores = np.concatenate([run.scores for run in runs])
    order = np.argsort(scores, kind="stable")  # a merge sort, which profits from the sorted runs
    scores = scores.take(order)
    is_positive = order >= sum(len(run.scores) for run in runs if not run.is_positive)
    weight, squares, rows = np.concatenate([run.full_amounts for run in runs], axis=1).take(order, axis=1)
    sums = bin_sums(scores, is_positive, Weights(weight, squares)) | {"rows": rows}
    return Histograms.of_one_group(scores, scores, sums).join_bins(run_starts(scores))


def _merge_plain_runs(runs: Sequence[SortedRun]) -> Histograms:
    """With nothing to carry along, sorting the scores and finding the positives again is faster."""
    scores = np.concatenate([run.scores for run in runs])
    scores.sort(kind="stable" if len(runs) <= _FEW_RUNS else None)
    positive_scores = np.sort(np.concatenate([scores[:0], *(run.scores for run in runs if run.is_positive)]))
    # All of a tie's positives land on its first row, which is right once the tie is joined.
    positives = _first_places(scores, positive_scores)
    sums = {"negatives": 1 - positives, "positives": positives, "score_sum": scores}
    bins = Histograms.of_one_group(scores, scores, sums)
    return bins.join_bins(run_starts(scores)) if (scores[1:] == scores[:-1]).any() else bins


def _first_places(scores: Floats, among_them: Floats) -> Floats:
    """How many of the second have each place as the first with their score. Both ascend."""
    if loops := loops_for(len(scores)):
        return np.asarray(loops.first_places(loops.frozen(scores), loops.frozen(among_them)))
    return sum_by(np.searchsorted(scores, among_them), None, len(scores))


def verify_rescan(found: Histograms, planned: Histograms) -> None:
    """Refuse a second scan that does not see the rows of the first."""
    if not have_same_outline(outline_of(found), outline_of(planned)):
        raise changed_between_scans()


def outline_of(scores: Histograms) -> Floats:
    """What does not depend on the bins: the lowest and highest score, and the sums."""
    sums = (scores.sum(name).sum() for name in ("rows", "positives", "negatives"))
    return np.array([scores.low[0], scores.high[-1], *sums])


def have_same_outline(one: Floats, other: Floats) -> bool:
    return bool((np.abs(one - other) <= _OUTLINE_ROUNDING * np.abs(other)).all())


def changed_between_scans() -> InputChangedError:
    return InputChangedError(
        "the second scan found other rows than the first. If the input is a DataFrame that samples or "
        "shuffles at random, save or checkpoint it first"
    )


def _sorted_run(is_positive: bool, scores: Floats, chosen: Bools, weights: Weights | None) -> SortedRun:
    if weights is None:
        scores = scores.compress(chosen)
        scores.sort()
        return SortedRun(is_positive, scores, None)
    rows = np.flatnonzero(chosen)
    order = rows[np.argsort(scores[rows])]
    amounts = np.stack([weights.values[order], weights.squares[order], np.ones(len(order))])
    return SortedRun(is_positive, scores[order], amounts)


def _without_ties(run: SortedRun) -> SortedRun:
    """Add up tied rows where that makes the run smaller, so that one very common score costs nothing."""
    distinct = 1 + np.count_nonzero(run.scores[1:] != run.scores[:-1])
    if distinct > len(run.scores) / 4:
        return run
    starts = run_starts(run.scores)
    return SortedRun(run.is_positive, run.scores[starts], np.add.reduceat(run.full_amounts, starts, axis=1))


def surroundings_of(ranges: Histograms, index: int) -> Surroundings:
    above = (ranges.sum(name)[index + 1 :].sum() for name in ("positives", "negatives"))
    return Surroundings(*above, *(ranges.sum(name).sum() for name in Surroundings._fields[2:]))
