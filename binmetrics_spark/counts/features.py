"""Each cell's `FeatureBins`. They are kept apart from its other counts, since only `monitor` reads them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrays import Bools, Floats, Ints
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.feature_bins import FEATURE_BINS, FeatureBins, Kind, Value, merged_values
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.histogram import LOGGED, logged_sums
from binmetrics_spark.counts.kernel import cells_of
from binmetrics_spark.counts.losses import corrected
from binmetrics_spark.counts.rows import FIRST_INVALID, FeatureValues, ModelRows, Rows, Status, rows_where
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.heads import Heads

_STATUSES = FIRST_INVALID.value


class Features(CellAggregator):
    def add(self, rows: Rows) -> Iterator[Counts[Cell]]:
        for column, model in rows.models.items() if rows.features else ():
            if not len(status := model.status[valid := rows_where(model.status < _STATUSES)]):
                continue
            weight = rows.weights.values[valid] if rows.weights else np.ones(len(status))
            score = _scores(model.take(valid), self.plan.heads)
            sums = _sums(weight, score)
            if rows.weights and (logged := rows.weights.logged):
                sums |= {LOGGED + name: each for name, each in _sums(logged.values[valid], score).items()}
            for _, keys, cell in cells_of(rows, [column], valid):
                # With the status in the group, three sums do for seven.
                group = cell * _STATUSES + status
                sizes = np.bincount(group, minlength=len(keys) * _STATUSES)
                parts = [
                    part
                    for name, values in rows.features.items()
                    for part in _counted(
                        name, _taken(values, valid), Items(group, weight, weight, sums), sizes
                    )
                ]
                items = _by_label(Items.concat([items for items, _ in parts]))
                bins = FeatureBins.of(items, Categorical.concat([values for _, values in parts]), len(keys))
                yield replace(Counts.of(keys, {}), features=bins).take(np.flatnonzero(bins.bins.sizes))


def _sums(weight: Floats, score: Floats) -> dict[str, Floats]:
    with np.errstate(over="ignore"):
        return {"weight": weight, "scores": (scores := weight * score), "squares": scores * score}


def _scores(model: ModelRows, heads: Heads) -> Floats:
    """A decision serves as a score of 0 or 1."""
    if model.scores is not None:
        return corrected(model.scores, heads)
    decisions = model.predicted_positive
    return np.zeros(len(model.status)) if decisions is None else decisions.astype(np.float64)


def _taken(values: FeatureValues, rows: Ints | slice) -> FeatureValues:
    return values.take(rows) if isinstance(values, Categorical) else values[rows]


def _counted(
    name: str, values: FeatureValues, rows: Items, sizes: Ints
) -> Iterator[tuple[Items, Categorical[Value]]]:
    if isinstance(values, Categorical):
        yield _by_text(name, values, rows)
        return
    if (is_null := np.isnan(values)).any():
        nulls, numbers = rows.take(np.flatnonzero(is_null)), np.flatnonzero(~is_null)
        yield _by_text(name, Categorical.constant(None, len(nulls.group)), nulls)
        rows, values = rows.take(numbers), values.take(numbers)
        sizes = sizes - np.bincount(nulls.group, minlength=len(sizes))
    bins = build_histograms(rows._replace(low=values, high=values), len(sizes), FEATURE_BINS, sizes)
    found = Items(bins.group_of_bin, bins.low, bins.high, bins.sums)
    yield found, Categorical.constant(Value(name, Kind.NUMBER), len(bins.low))


def _by_text(name: str, texts: Categorical[str | None], rows: Items) -> tuple[Items, Categorical[Value]]:
    items, texts = merged_values(rows, texts, dense_limit=len(rows.group))
    filled = np.flatnonzero(logged_sums(items.sums)["weight"])
    values = texts.take(filled).pruned()
    return (
        items.take(filled),
        values.map(lambda text: Value(name, Kind.NULL) if text is None else Value(name, Kind.TEXT, text)),
    )


def _by_label(items: Items) -> Items:
    """From a group for each cell and status to one for each cell."""
    (cell, status), sums = np.divmod(items.group, _STATUSES), items.sums

    def only(name: str, is_wanted: Bools) -> Floats:
        return np.where(is_wanted, sums[name], 0)

    is_labelled = status <= Status.POSITIVE
    labelled = {f"labelled_{name}": only(name, is_labelled) for name in ("scores", "squares")}
    labelled |= {
        "labelled": only("weight", is_labelled),
        "positives": only("weight", status == Status.POSITIVE),
    }
    return items._replace(group=cell, sums=logged_sums(sums) | labelled)
