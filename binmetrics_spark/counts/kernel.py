"""The one kernel: a batch of rows to the counts of its cells.

Each cell gets these sums, beside its histograms:

    rows              [negative, positive, unlabelled, invalid]
    weights, squares  [negative, positive, unlabelled] x [how many thresholds the score meets]
    log_loss, brier   weighted sums over the labelled rows
    calibration_gaps  weighted sums of score - label, in ten equal-width bins
"""

from collections.abc import Collection, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Codes, Floats, Ints, Selection, cache_sized, sum_by
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.counts.rows import FIRST_INVALID, ModelRows, Rows, Status, Statuses, Weights, rows_where
from binmetrics_spark.counts.state import ClassPairs, Counts
from binmetrics_spark.settings import Settings

CALIBRATION_BINS = 10
# Up to here, one comparison per threshold is cheaper than a binary search per row.
_FEW_THRESHOLDS = 32


def count_rows(rows: Rows, settings: Settings) -> Iterator[Counts[Cell]]:
    for name, keys, cell in cells_of(rows, rows.models):
        counts = _count_model(keys, np.ascontiguousarray(cell), rows, rows.models[name], settings)
        yield counts.take(np.flatnonzero(counts.sums["rows"].any(axis=1)))


def cells_of(
    rows: Rows, models: Collection[str], chosen: Selection = slice(None)
) -> Iterator[tuple[str, list[Cell], Ints]]:
    """For each slicing and model: the model, its cells, and which of them each chosen row is in."""
    for slicing, segment in enumerate(rows.slicings):
        cells = cross(*(column.take(chosen) for column in (rows.partition, rows.period, segment)))
        for name in models:
            keys = [
                Cell(partition, name, slicing, segment, period) for partition, period, segment in cells.values
            ]
            yield name, keys, cells.codes


def sum_shapes(settings: Settings) -> dict[str, tuple[int, ...]]:
    """Of the sums that a cell gets. They are found by counting no rows, so that none can be left out."""
    model = ModelRows(np.empty(0, np.int8), np.empty(0) if settings.score else None)
    sums = _sum_rows(np.empty(0, np.int64), 1, model, None, len(settings.threshold))
    return {name: values.shape[1:] for name, values in sums.items()}


def bin_sums(scores: Floats, is_positive: Floats | Bools, weights: Weights | None) -> dict[str, Any]:
    """What each row adds to its bin. Without weights, booleans stay booleans."""
    is_negative: NDArray[Any] = np.logical_not(is_positive).astype(is_positive.dtype, copy=False)
    if weights is None:
        return {"negatives": is_negative, "positives": is_positive, "score_sum": scores}
    with np.errstate(over="ignore"):
        return {
            "negatives": is_negative * weights.values,
            "positives": is_positive * weights.values,
            "score_sum": scores * weights.values,
            "negative_squares": is_negative * weights.squares,
            "positive_squares": is_positive * weights.squares,
            "rows": np.ones(len(scores)),
        }


def thresholds_met(scores: Floats, thresholds: Floats) -> Codes:
    if len(thresholds) > _FEW_THRESHOLDS:
        return np.searchsorted(thresholds, scores, side="right")
    met = np.zeros(len(scores), np.int8)
    for threshold in thresholds:
        met += scores >= threshold
    return met


def _count_model(
    keys: list[Cell], cell: Ints, rows: Rows, model: ModelRows, settings: Settings
) -> Counts[Cell]:
    cells, thresholds = len(keys), len(settings.threshold)
    parts = (
        _sum_rows(cell[part], cells, model.take(part), rows.weights and rows.weights.take(part), thresholds)
        for part in cache_sized(len(cell), at_least=16 * cells * (thresholds + 1))
    )
    sums = reduce(lambda total, part: {name: total[name] + part[name] for name in total}, parts)
    labelled = unlabelled = Histograms.empty(cells)
    class_pairs: list[ClassPairs] = [{}] * cells
    known = rows_where(model.status <= Status.POSITIVE.value)  # the enum itself would widen every status
    if model.prediction is not None:
        class_pairs = _count_class_pairs(Categorical(cell, range(cells)), rows, model.prediction, known)
    if model.scores is not None:
        items = _items(cell, model.scores, model.status, rows.weights, known)
        labelled = build_histograms(
            items, cells, settings.bins, sums["rows"][:, : Status.UNLABELLED].sum(axis=1)
        )
        if sums["rows"][:, Status.UNLABELLED].any():
            unknown = rows_where(model.status == Status.UNLABELLED)
            items = _items(cell, model.scores, model.status, rows.weights, unknown)
            unlabelled = build_histograms(items, cells, settings.bins)
    return Counts(keys, sums, labelled, unlabelled, class_pairs, Histograms.empty(cells))


def _items(cell: Ints, scores: Floats, status: Statuses, weights: Weights | None, rows: Selection) -> Items:
    scores, is_positive = scores[rows], status[rows] == Status.POSITIVE.value
    return Items(cell[rows], scores, scores, bin_sums(scores, is_positive, weights and weights.take(rows)))


def _sum_rows(
    cell: Ints, cells: int, model: ModelRows, weights: Weights | None, thresholds: int
) -> dict[str, Floats]:
    sums = _count_decisions(cell, cells, model, weights, thresholds)
    if model.scores is None:
        return sums
    known = rows_where(model.status <= Status.POSITIVE.value)
    cell, weight = cell[known], weights.values[known] if weights else None
    sums |= _sum_losses(cell, cells, model.scores[known], model.status[known], weight)
    return sums | {name: sum_by(cell, values[known], cells) for name, values in model.extras.items()}


def _count_decisions(
    cell: Ints, cells: int, model: ModelRows, weights: Weights | None, thresholds: int
) -> dict[str, Floats]:
    # Invalid rows share one kind. Ignored rows get another, which is dropped.
    kind = model.status
    if kind.max(initial=0) > FIRST_INVALID:
        kind = np.minimum(kind, np.int8(FIRST_INVALID)) + (kind == np.int8(Status.IGNORED))
    shape = (cells, FIRST_INVALID + 2, thresholds + 1)
    code = cell * shape[1] + kind
    code *= shape[2]
    if model.scores is not None:
        code += thresholds_met(model.scores, model.thresholds)
    elif model.predicted_positive is not None:
        code += model.predicted_positive * thresholds

    def total(values: Floats | None) -> Floats:
        return sum_by(code, values, int(np.prod(shape))).reshape(shape)

    rows = total(None)
    return {
        "rows": rows[:, : FIRST_INVALID + 1].sum(axis=2),
        "weights": (total(weights.values) if weights else rows)[:, :FIRST_INVALID],
        "squares": (total(weights.squares) if weights else rows)[:, :FIRST_INVALID],
    }


def _sum_losses(
    cell: Ints, cells: int, scores: Floats, label: Statuses, weight: Floats | None
) -> dict[str, Floats]:
    def weighted(values: Floats) -> Floats:
        return values if weight is None else values * weight

    # Whether the scores are probabilities is decided on the merged histogram; here they only stay finite.
    probability, is_positive = np.clip(scores, 0, 1), label.astype(np.float64)
    sums = {
        name: sum_by(cell, weighted(loss(probability, is_positive)), cells) for name, loss in LOSSES.items()
    }
    band = np.minimum((probability * CALIBRATION_BINS).astype(np.int8), CALIBRATION_BINS - 1)
    gaps = sum_by(
        cell * CALIBRATION_BINS + band, weighted(probability - is_positive), cells * CALIBRATION_BINS
    )
    return sums | {"calibration_gaps": gaps.reshape(cells, CALIBRATION_BINS)}


def _count_class_pairs(
    cell: Categorical[int], rows: Rows, prediction: Categorical[str | None], known: Selection
) -> list[ClassPairs]:
    triples = cross(cell, rows.label, prediction)
    codes, size = triples.codes[known], len(triples.values)
    weights = sum_by(codes, rows.weights.values[known] if rows.weights else None, size)
    squares = sum_by(codes, rows.weights.squares[known], size) if rows.weights else weights
    class_pairs: list[ClassPairs] = [{} for _ in cell.values]
    for code in np.flatnonzero(weights).tolist():
        index, actual, predicted = triples.values[code]
        class_pairs[index][actual, predicted] = (float(weights[code]), float(squares[code]))
    return class_pairs
