"""Labels by their age. These counts are kept apart from their cells' others, so they can be renewed alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrays import Codes, Floats, Ints, enumerate_values, sum_by
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.kernel import cells_of, thresholds_met
from binmetrics_spark.counts.rows import FIRST_INVALID, Arrivals, ModelRows, Rows, Status
from binmetrics_spark.counts.state import AGE_BINS, Counts
from binmetrics_spark.plan import Plan

# Of a label without a time, or of one whose prediction has none.
UNKNOWN_AGE = -1
# The positives that have a valid score, and those among them that meet each of a model's first thresholds.
SCORED, FLAGGED = "scored_weight", [f"flagged_weight_{index}" for index in range(16)]


class LabelAges(CellAggregator):
    def add(self, item: Rows) -> Iterable[Counts[Cell]]:
        if not (arrivals := item.arrivals):
            return
        by_head = defaultdict(list)
        for name, model in item.models.items():
            if name not in self.plan.heads.shadow_models:
                by_head[model.head].append(name)
        for head, columns in by_head.items():
            own = _of_class(arrivals, item, head) if self.plan.heads.classes else arrivals
            yield from _by_age(item, own, columns, self.plan)


def _of_class(arrivals: Arrivals, rows: Rows, name: str) -> Arrivals:
    """A class that was corrected counts from its correction on."""
    is_it = rows.label.take(arrivals.rows).expand(lambda label: label == name, np.int64)
    age, status = (
        arrivals.age.repeat(2),
        np.tile(np.arange(2, dtype=np.int8), len(arrivals.age)),
    )
    return Arrivals(arrivals.rows, 2 * arrivals.kinds.astype(np.int64) + is_it, status, age, age)


def _by_age(rows: Rows, arrivals: Arrivals, columns: list[str], plan: Plan) -> Iterator[Counts[Cell]]:
    """Rows that are alike are added up first, since a table may have a label for every row."""
    weights = rows.weights.values[arrivals.rows] if rows.weights else None
    levels = min(plan.heads.most_thresholds, len(FLAGGED)) + 2
    for name, keys, cell in cells_of(rows, columns, arrivals.rows):
        model = rows.models[name].take(arrivals.rows)
        of_scores = _levels(model, levels) if plan.joining.label_time else None
        shape = (len(keys), len(arrivals.age), 1 if of_scores is None else levels)
        codes = cell * shape[1] + arrivals.kinds
        codes, present = enumerate_values(
            codes if of_scores is None else codes * levels + of_scores, len(codes)
        )
        sizes = sum_by(codes, None if weights is None else weights > 0, len(present))
        weight = sizes if weights is None else sum_by(codes, weights, len(present))
        cell, kind, level = np.unravel_index(present, shape)
        if len(kept := np.flatnonzero((sizes > 0) & (arrivals.status[kind] <= Status.POSITIVE.value))):
            items = _items(arrivals, cell[kept], kind[kept], sizes[kept], weight[kept], level[kept], shape[2])
            by_age = build_histograms(items, len(keys), AGE_BINS)
            yield replace(Counts.of(keys, {}), arrivals=by_age).take(np.flatnonzero(by_age.sizes))


def _items(
    arrivals: Arrivals, cell: Ints, kind: Ints, sizes: Floats, weight: Floats, level: Ints, levels: int
) -> Items:
    # A positive that was taken back adds to `withdrawn_weight` at its own age, and is subtracted at the
    # reversal's. Running sums then give what a closed period showed at each age, as an open one does now.
    status, age, first_age = arrivals.status[kind], arrivals.age[kind], arrivals.first_age[kind]
    is_reversal = (status == Status.NEGATIVE.value) & (first_age < age)
    ages = np.append(age, first_age[is_reversal]).astype(np.float64)
    withdrawn = np.append(-1.0 * is_reversal, np.ones(is_reversal.sum()))
    own = np.append(np.arange(len(kind)), np.flatnonzero(is_reversal))
    sizes, weight, is_positive = sizes[own], weight[own], status[own] == Status.POSITIVE.value
    is_negative, shown = ~is_positive & (withdrawn <= 0), weight * (is_positive + withdrawn)
    sums = {
        "negatives": sizes * is_negative,
        "positives": sizes * is_positive,
        "negative_weight": weight * is_negative,
        "positive_weight": weight * is_positive,
        "withdrawn_weight": weight * withdrawn,
    }
    of_scores = {name: shown * (level[own] > at) for at, name in enumerate([SCORED, *FLAGGED][: levels - 1])}
    return Items(cell[own], ages, ages, sums | of_scores)


def _levels(model: ModelRows, levels: int) -> Codes | None:
    """0 for a row without a valid score, and else one more than the thresholds that it meets."""
    met = model.predicted_positive if model.scores is None else thresholds_met(model)
    if met is None:
        return None
    return np.asarray(
        (np.minimum(met, levels - 2, dtype=np.int64) + 1) * (model.status < FIRST_INVALID.value)
    )
