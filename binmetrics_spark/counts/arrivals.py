"""Labels by their age. These counts are kept apart from their cells' others, so they can be renewed alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.kernel import cells_of, thresholds_met
from binmetrics_spark.counts.rows import FIRST_INVALID, Arrivals, ModelRows, Rows, Status
from binmetrics_spark.counts.state import AGE_BINS, Counts
from binmetrics_spark.heads import Heads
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
    status = rows.label.take(arrivals.rows).expand(lambda label: label == name, np.int8)
    return arrivals._replace(status=status, first_age=arrivals.age)


def _by_age(rows: Rows, arrivals: Arrivals, columns: list[str], plan: Plan) -> Iterator[Counts[Cell]]:
    weight = rows.weights.values[arrivals.rows] if rows.weights else np.ones(len(arrivals.rows))
    if not len(kept := np.flatnonzero((weight > 0) & (arrivals.status <= Status.POSITIVE.value))):
        return
    # A positive that was taken back adds to `withdrawn_weight` at its own age, and is subtracted at the
    # reversal's. Running sums then give what a closed period showed at each age, as an open one does now.
    is_reversal = (arrivals.status[kept] == Status.NEGATIVE.value) & (
        arrivals.first_age[kept] < arrivals.age[kept]
    )
    age = np.append(arrivals.age[kept], arrivals.first_age[kept[is_reversal]]).astype(np.float64)
    withdrawn = np.append(-1.0 * is_reversal, np.ones(is_reversal.sum()))
    kept = np.append(kept, kept[is_reversal])
    weight, is_positive = weight[kept], arrivals.status[kept] == Status.POSITIVE.value
    is_negative = ~is_positive & (withdrawn <= 0)
    sums = {
        "negatives": is_negative,
        "positives": is_positive,
        "negative_weight": weight * is_negative,
        "positive_weight": weight * is_positive,
        "withdrawn_weight": weight * withdrawn,
    }
    labelled, shown = arrivals.rows[kept], weight * (is_positive + withdrawn)
    of_scores = {
        name: _flagged(rows.models[name].take(labelled), shown, plan.heads)
        for name in (columns if plan.joining.label_time else ())
    }
    for name, keys, cell in cells_of(rows, columns, labelled):
        by_age = build_histograms(Items(cell, age, age, sums | of_scores.get(name, {})), len(keys), AGE_BINS)
        yield replace(Counts.of(keys, {}), arrivals=by_age).take(np.flatnonzero(by_age.sizes))


def _flagged(model: ModelRows, weight: Floats, heads: Heads) -> dict[str, Floats]:
    met = model.predicted_positive if model.scores is None else thresholds_met(model)
    if met is None:
        return {}
    scored = weight * (model.status < FIRST_INVALID)
    names = FLAGGED[: heads.most_thresholds]
    return {SCORED: scored} | {name: scored * (met > index) for index, name in enumerate(names)}
