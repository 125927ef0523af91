"""The one kernel: a batch of rows to the counts of its cells.

Each cell gets these sums, beside its histograms:

    rows              [negative, positive, unlabelled, invalid]
    weights, squares  [negative, positive, unlabelled] x [how many thresholds the score meets]
    amounts_<column>  the same for weight x `amount`; and squared_amounts_<column>, for its variance
    agreement         of a challenger: [weights, squares] x threshold x class x [baseline flags] x [it flags]
    <term>_moments    for each of `terms`: class x sums of [weight x term, squares x term, squares x term^2]
    log_loss, brier   weighted sums over the labelled rows
    calibration_gaps  weighted sums of score - label, in ten equal-width bins

With `blocked`, those weights are the ones for metrics of labels, and a cell also gets:

    logged_weights, logged_squares  the same as the log has the rows, the blocked ones among the unlabelled
    hidden_weights                  the same of the blocked rows that would have a label by now
    blocked_rows
    let_through                     [negative, positive, unlabelled] x [weight, squares] beyond the logged

Its unlabelled bins are as logged, and have `hidden_negatives`. With `propensity`, its labelled bins also have
their sums as logged.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrays import (
    Bools,
    Codes,
    Floats,
    Selection,
    cache_sized,
    edges_reached,
    enumerate_values,
    sum_by,
)
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import BucketCell, Cell
from binmetrics_spark.counts.hashing import NO_UNIT
from binmetrics_spark.counts.histogram import LOGGED, Histograms
from binmetrics_spark.counts.likeliest import CLASS_TERMS
from binmetrics_spark.counts.losses import LOSSES, corrected, probabilities
from binmetrics_spark.counts.rows import FIRST_INVALID, ModelRows, Rows, Status, Statuses, Weights, rows_where
from binmetrics_spark.counts.running_grid import RunningGrid
from binmetrics_spark.counts.state import ClassPairs, Counts
from binmetrics_spark.heads import Heads
from binmetrics_spark.plan import Plan

CALIBRATION_BINS = 10
# Invalid rows share one kind. Ignored rows get another, which is dropped.
_KINDS = FIRST_INVALID + 2
_LOOP_ROWS = 1 << 18
_GRID_BYTES = 48 << 20  # of a task


class Kernel(CellAggregator):
    """With Numba's loops, some sums differ in their last digits."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._grids: dict[int, RunningGrid] = {}

    @property
    def sums(self) -> dict[str, tuple[int, ...]]:
        """They are found by counting no rows, so that none can be left out."""
        plan, nothing = self.plan, np.empty(0)
        model = ModelRows(
            np.empty(0, np.int8),
            nothing if plan.heads.score else None,
            Categorical.constant((), 0),
            terms=dict.fromkeys(CLASS_TERMS if plan.heads.classes and plan.heads.score else (), nothing),
        )
        weights = (
            Weights(nothing, nothing, Weights(nothing, nothing), nothing > 0) if plan.heads.blocked else None
        )
        sums = _sum_rows(
            np.empty(0, np.int64), 1, model, weights, nothing if plan.heads.amount else None, plan.heads
        )
        return {name: values.shape[1:] for name, values in sums.items()}

    def add(self, rows: Rows) -> Iterator[Counts[Cell]]:
        """A large cell's histogram may come only with a later batch, or from `close`."""
        for index, (name, keys, cell) in enumerate(cells_of(rows, rows.models, dtype=np.int32)):
            counts = _sum_model(keys, cell, rows, rows.models[name], self.plan.heads)
            yield from self._with_histograms(index, counts, counts.sums["rows"], cell, rows, name)

    def add_histograms(self, item: Rows, counted: Sequence[Counts[Cell]]) -> Iterator[Counts[Cell]]:
        known = {
            key: sizes
            for counts in counted
            for key, sizes in zip(counts.keys, counts.sums["rows"].tolist(), strict=True)
            if any(sizes)
        }
        for index, (name, keys, cell) in enumerate(cells_of(item, item.models, dtype=np.int32)):
            sizes = np.array([known.get(key, [0.0] * (FIRST_INVALID + 1)) for key in keys])
            yield from self._with_histograms(index, Counts.of(keys, {}), sizes, cell, item, name)

    def _with_histograms(
        self, index: int, counts: Counts[Cell], sizes: Floats, cell: Codes, rows: Rows, name: str
    ) -> Iterator[Counts[Cell]]:
        """`sizes` is the sum `rows`, and `index` numbers the slicings and columns of scores."""
        # The running grid has no room for `logged_` sums.
        if rows.loops and index not in self._grids and not self.plan.heads.propensity:
            room = _GRID_BYTES / len(rows.slicings) / len(rows.models)
            self._grids[index] = RunningGrid(rows.loops, self.plan.measuring.bins, room)
        if (model := rows.models[name]).scores is not None:
            found = _bin_scores(
                counts.keys, sizes, cell, model, rows.weights, self.plan, self._grids.get(index)
            )
            counts = replace(counts, labelled=found[0], unlabelled=found[1])
        yield from self._closed([self._grids[index]] if index in self._grids else [])
        yield counts.take(np.flatnonzero(sizes.any(axis=1)))

    def close(self) -> Iterator[Counts[Cell]]:
        for grid in self._grids.values():
            grid.close()
        return self._closed(self._grids.values())

    def _closed(self, grids: Iterable[RunningGrid]) -> Iterator[Counts[Cell]]:
        for keys, histograms in (closed for grid in grids for closed in grid.closed()):
            yield Counts.of(
                keys, {name: np.zeros((len(keys), *shape)) for name, shape in self.sums.items()}, histograms
            )


def count_rows(rows: Rows, plan: Plan, loops: ModuleType | None = None) -> Iterator[Counts[Cell]]:
    """Of one batch alone. A cell may come out more than once."""
    kernel = Kernel(plan)
    yield from kernel.add(replace(rows, loops=loops))
    yield from kernel.close()


def cells_of(
    rows: Rows,
    models: Collection[str],
    chosen: Selection = slice(None),
    dtype: type[np.integer[Any]] = np.int64,
) -> Iterator[tuple[str, list[Cell], Codes]]:
    """For each slicing and column of models: the column, its cells, and which each chosen row is in."""
    for slicing, segments in enumerate(rows.slicings):
        places = cross(*(column.take(chosen) for column in (rows.partition, rows.period, segments)))
        for name in models:
            cells = cross(places, rows.model_of_rows(name).take(chosen))
            keys = [
                Cell(partition, model, slicing, segment, period)
                for (partition, period, segment), model in cells.values
            ]
            codes = cells.codes
            if rows.buckets is not None:
                keys, codes = _by_bucket(keys, codes, rows.buckets[chosen])
            yield name, keys, np.ascontiguousarray(codes, dtype)


def _by_bucket(cells: list[Cell], codes: Codes, buckets: Codes) -> tuple[list[Any], Codes]:
    width = NO_UNIT + 1
    codes, present = np.multiply(codes, width, dtype=np.int32), np.arange(len(cells) * width)
    codes += buckets
    if len(present) > len(codes):
        codes, present = enumerate_values(codes, 0)
    return [BucketCell(*cells[code // width], code % width) for code in present.tolist()], codes


def amounts_names(heads: Heads) -> tuple[str, str]:
    return f"amounts_{heads.amount}", f"squared_amounts_{heads.amount}"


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


def thresholds_met(model: ModelRows) -> Codes:
    scores, thresholds = model.scores, model.thresholds
    assert scores is not None
    assert thresholds
    lists = np.array(thresholds.values)
    if len(lists) == 1:
        return edges_reached(scores, lists[0])
    # Few rows reach any threshold, and only for those does it matter whose they are.
    met: Codes = np.zeros(len(scores), np.min_scalar_type(lists.shape[1]))
    reaching = np.flatnonzero(scores >= lists.min())
    codes = thresholds.codes[reaching]
    for code, edges in enumerate(lists):
        rows = reaching[codes == code]
        met[rows] = edges_reached(scores[rows], edges)
    return met


def calibration_bin(probability: Floats) -> Codes:
    return np.minimum((probability * CALIBRATION_BINS).astype(np.int8), CALIBRATION_BINS - 1)


def _labelled(model: ModelRows) -> Selection:
    return rows_where(model.status <= Status.POSITIVE.value)  # the enum itself would widen every status


def _sum_model(keys: list[Cell], cell: Codes, rows: Rows, model: ModelRows, heads: Heads) -> Counts[Cell]:
    def sums_of(part: slice) -> dict[str, Floats]:
        amounts = None if rows.amounts is None else rows.amounts[part]
        weights = rows.weights and rows.weights.take(part)
        return _sum_rows(cell[part], len(keys), model.take(part), weights, amounts, heads, rows.loops)

    step = 16 * len(keys) * (heads.most_thresholds + 1)
    # The loop needs no short parts for the cache's sake. Sums of weights do, to keep their digits.
    step = max(step, _LOOP_ROWS) if rows.loops and not (rows.weights or model.baseline) else step
    parts = map(sums_of, cache_sized(len(cell), at_least=step))
    counts = Counts.of(
        keys, reduce(lambda total, part: {name: total[name] + part[name] for name in total}, parts)
    )
    if model.prediction is None:
        return counts
    pairs = _count_class_pairs(Categorical(cell, range(len(keys))), rows, model.prediction, _labelled(model))
    return replace(counts, class_pairs=pairs)


def _bin_scores(
    keys: list[Cell],
    sizes: Floats,
    cell: Codes,
    model: ModelRows,
    weights: Weights | None,
    plan: Plan,
    grid: RunningGrid | None,
) -> tuple[Histograms, Histograms]:
    """Of the labelled rows that the `grid` does not take, and of the unlabelled ones."""
    scores, cells, bins = model.scores, len(keys), plan.measuring.bins
    assert scores is not None

    def items_of(chosen: Selection, sums_of: Callable[..., dict[str, Any]]) -> Items:
        own, is_positive = scores[chosen], model.status[chosen] == Status.POSITIVE.value
        sums = sums_of(corrected(own, plan.heads), is_positive, weights and weights.take(chosen))
        return Items(cell[chosen], own, own, sums)

    of_labelled = _bin_sums_twice if plan.heads.propensity else bin_sums
    labelled = unlabelled = Histograms.empty(cells)
    known = sizes[:, : Status.UNLABELLED].sum(axis=1)
    left = grid.add(keys, known, cell, model, corrected(scores, plan.heads), weights) if grid else None
    if left is None:
        labelled = build_histograms(items_of(_labelled(model), of_labelled), cells, bins, known)
    elif len(left):
        labelled = build_histograms(items_of(left, of_labelled), cells, bins)
    if sizes[:, Status.UNLABELLED].any():
        chosen = rows_where(model.status == Status.UNLABELLED)
        unlabelled = build_histograms(items_of(chosen, _unlabelled_bin_sums), cells, bins)
    return labelled, unlabelled


def _bin_sums_twice(scores: Floats, is_positive: Bools, weights: Weights) -> dict[str, Any]:
    logged = bin_sums(scores, is_positive, weights.logged)
    return bin_sums(scores, is_positive, weights) | {
        LOGGED + name: logged[name] for name in logged if name != "rows"
    }


def _unlabelled_bin_sums(scores: Floats, is_positive: Bools, weights: Weights | None) -> dict[str, Any]:
    sums = bin_sums(scores, is_positive, weights and weights.as_logged)
    if weights and weights.is_hidden is not None:
        sums["hidden_negatives"] = sums["negatives"] * weights.is_hidden
    return sums


def _sum_rows(
    cell: Codes,
    cells: int,
    model: ModelRows,
    weights: Weights | None,
    amounts: Floats | None,
    heads: Heads,
    loops: ModuleType | None = None,
) -> dict[str, Floats]:
    if model.scores is None:
        sums = _count_decisions(cell, cells, model, weights, amounts, heads)
    elif loops:
        sums = _sum_in_one_loop(cell, cells, model, weights, amounts, heads, loops)
    else:
        known = _labelled(model)
        probability, label = probabilities(model.scores[known], heads), model.status[known]
        sums = _count_decisions(cell, cells, model, weights, amounts, heads)
        sums |= _sum_losses(cell[known], cells, probability, label, weights and weights.take(known))
    if weights and weights.logged:
        sums |= _sum_blocked(cell, cells, model, weights, heads)
    return sums | _sum_terms(cell, cells, model, weights, heads) if model.baseline or model.terms else sums


def _sum_blocked(
    cell: Codes, cells: int, model: ModelRows, weights: Weights, heads: Heads
) -> dict[str, Floats]:
    def counted(chosen: Selection, weights: Weights | None) -> dict[str, Floats]:
        return _count_decisions(cell[chosen], cells, model.take(chosen), weights, None, heads)

    assert weights.is_hidden is not None
    logged, hidden = weights.as_logged, np.flatnonzero(weights.is_hidden)
    let_through = np.flatnonzero(weights.values > logged.values)
    own = weights.take(let_through)
    extra = own.values - own.as_logged.values
    of_all = counted(slice(None), logged)
    of_extra = counted(let_through, Weights(extra, own.squares * extra / own.values))
    return {
        **{LOGGED + name: of_all[name] for name in ("weights", "squares")},
        "hidden_weights": counted(hidden, logged.take(hidden))["weights"],
        "blocked_rows": counted(np.flatnonzero(weights.is_blocked), None)["rows"][:, Status.UNLABELLED],
        "let_through": np.stack([of_extra[name].sum(axis=2) for name in ("weights", "squares")], axis=2),
    }


def _sum_terms(
    cell: Codes, cells: int, model: ModelRows, weights: Weights | None, heads: Heads
) -> dict[str, Floats]:
    """And a challenger's agreement with its baseline."""
    known = _labelled(model)
    by_class, weights = 2 * cell[known] + model.status[known], weights and weights.take(known)
    sums = {}
    if model.baseline:
        old, new = (thresholds_met(side)[known] for side in (model.baseline, model))
        sums["agreement"] = _count_agreement(by_class, cells, old, new, weights, heads.most_thresholds)
    for name, values in model.terms.items():
        term = values[known]
        squares = term * weights.squares if weights else term
        second = sum_by(by_class, squares, 2 * cells)
        first = sum_by(by_class, term * weights.values, 2 * cells) if weights else second
        third = second if term.dtype == bool else sum_by(by_class, squares * term, 2 * cells)
        sums[f"{name}_moments"] = np.stack([first, second, third], axis=1).reshape(cells, 2, 3)
    return sums


def _sum_in_one_loop(
    cell: Codes,
    cells: int,
    model: ModelRows,
    weights: Weights | None,
    amounts: Floats | None,
    heads: Heads,
    loops: ModuleType,
) -> dict[str, Floats]:
    assert model.thresholds
    lists = np.array(model.thresholds.values)
    columns = (
        cell,
        model.status,
        model.scores,
        lists,
        model.thresholds.codes.astype(np.int32, copy=False) if len(lists) > 1 else None,
    )
    optional = (weights and weights.values, weights and weights.squares, amounts)
    decisions = np.zeros((5, cells, _KINDS, heads.most_thresholds + 1))
    losses = np.zeros((cells, 2 + CALIBRATION_BINS))
    loops.sum_rows(
        *(values if values is None else loops.frozen(values) for values in (*columns, *optional)),
        float(heads.negatives_kept_in_training),
        decisions,
        losses,
    )
    rows, weight, squares, *of_amounts = decisions
    weighted = (weight, squares) if weights else (rows, rows)
    sums = _named(rows, *weighted, [] if amounts is None else of_amounts, heads)
    return sums | {"log_loss": losses[:, 0], "brier": losses[:, 1], "calibration_gaps": losses[:, 2:]}


def _count_decisions(
    cell: Codes, cells: int, model: ModelRows, weights: Weights | None, amounts: Floats | None, heads: Heads
) -> dict[str, Floats]:
    kind, thresholds = model.status, heads.most_thresholds
    if kind.max(initial=0) > FIRST_INVALID:
        kind = np.minimum(kind, np.int8(FIRST_INVALID)) + (kind == np.int8(Status.IGNORED))
    shape = (cells, _KINDS, thresholds + 1)
    code = np.multiply(cell, shape[1], dtype=np.int64) + kind
    code *= shape[2]
    if model.scores is not None:
        code += thresholds_met(model)
    elif model.predicted_positive is not None:
        code += model.predicted_positive * thresholds

    def total(values: Floats | None) -> Floats:
        return sum_by(code, values, int(np.prod(shape))).reshape(shape)

    of_amounts = []
    if amounts is not None:
        amounts = np.fmax(amounts, 0)  # a faulty one adds nothing
        weight, squares = (weights.values, weights.squares) if weights else (1, 1)
        with np.errstate(over="ignore"):
            of_amounts = [total(amounts * weight), total(amounts**2 * squares)]
    rows = total(None)
    weighted = (total(weights.values), total(weights.squares)) if weights else (rows, rows)
    return _named(rows, *weighted, of_amounts, heads)


def _named(
    rows: Floats, weights: Floats, squares: Floats, of_amounts: list[Floats], heads: Heads
) -> dict[str, Floats]:
    """From tables of cells x kinds x thresholds met."""
    valid = {"weights": weights, "squares": squares} | dict(
        zip(amounts_names(heads), of_amounts, strict=False)
    )
    return {"rows": rows[:, : FIRST_INVALID + 1].sum(axis=2)} | {
        name: table[:, :FIRST_INVALID] for name, table in valid.items()
    }


def _count_agreement(
    cell_and_label: Codes,
    cells: int,
    old_met: Codes,
    new_met: Codes,
    weights: Weights | None,
    thresholds: int,
) -> Floats:
    sums = np.empty((cells, 2, thresholds, 2, 2, 2))
    for index in range(thresholds):
        code = 4 * cell_and_label + 2 * (old_met > index) + (new_met > index)
        sums[:, 0, index] = sum_by(code, weights.values if weights else None, 8 * cells).reshape(-1, 2, 2, 2)
        sums[:, 1, index] = (
            sum_by(code, weights.squares, 8 * cells).reshape(-1, 2, 2, 2) if weights else sums[:, 0, index]
        )
    return sums


def _sum_losses(
    cell: Codes, cells: int, probability: Floats, label: Statuses, weights: Weights | None
) -> dict[str, Floats]:
    def weighted(values: Floats) -> Floats:
        return values * weights.values if weights else values

    is_positive = label.astype(np.float64)
    sums = {
        name: sum_by(cell, weighted(loss(probability, is_positive)), cells) for name, loss in LOSSES.items()
    }
    band = calibration_bin(probability)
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
