"""History as today's settings would have counted it, as far as its counts can tell.

Beside the kernel's sums, a cell whose thresholds have changed gets these:

    unsure          [negative, positive, unlabelled] x threshold x [may be passed, may be flagged]
    lacks_amounts   for each threshold, whether it is new, since the bins have no amounts
"""

from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.arrivals import FLAGGED, SCORED
from binmetrics_spark.counts.groups import ALL, Cell, Group, segment_values
from binmetrics_spark.counts.rows import oriented
from binmetrics_spark.counts.state import Counts, K
from binmetrics_spark.heads import Heads
from binmetrics_spark.plan import Plan, Segmenting

_OF_AMOUNTS = ("amounts_", "squared_amounts_")
# For each sum by threshold, the bins' sum for a class.
_IN_BINS = {
    "weights": "{}s",
    "squares": "{}_squares",
    "logged_weights": "logged_{}s",
    "logged_squares": "logged_{}_squares",
    "hidden_weights": "hidden_{}s",
}


@dataclass(frozen=True)
class Gaps:
    """The (grain, period) pairs with history that was counted without a model, or without a slicing."""

    column_of: Callable[[str], str] = str  # a model's
    by_model: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    by_slicing: dict[tuple[str, ...], set[tuple[str, str]]] = field(default_factory=dict)

    def periods_of(self, model: str, segment: str) -> Set[tuple[str, str]]:
        of_slicing = self.by_slicing.get(tuple(segment_values(segment)), set())
        of_model = self.by_model and self.by_model.get(self.column_of(model))
        return of_model | of_slicing if of_model else of_slicing

    def concern(self, group: Group) -> bool:
        return (group.grain, group.period) in self.periods_of(group.model, group.segment)


def lacking_models(then: Heads, now: Heads) -> set[str]:
    """The columns of scores or decisions that `now` has, and `then` did not count so."""

    def identity(heads: Heads, model: str) -> tuple[object, ...]:
        head, name = heads.columns[model]
        return head or heads.first_label, name, heads.has_decisions(model)

    counted = {identity(then, model) for model in then.models}
    return {model for model in now.models if identity(now, model) not in counted}


def lacking_slicings(then: Segmenting, now: Segmenting) -> set[tuple[str, ...]]:
    def is_alike(column: str) -> bool:
        return then.bands.get(column.casefold()) == now.bands.get(column.casefold())

    return {
        slicing for slicing in now.slicings if slicing not in then.slicings or not all(map(is_alike, slicing))
    }


def restated(counts: Counts[Cell], then: Plan, now: Plan) -> Counts[Cell]:
    if models := lacking_models(now.heads, then.heads):
        counts = counts.where(lambda cell: then.heads.column_of(cell.model) not in models)
    if slicings := {
        then.segmenting.slicings.index(slicing)
        for slicing in lacking_slicings(now.segmenting, then.segmenting)
    }:
        counts = counts.where(lambda cell: cell.slicing == 0 or cell.slicing not in slicings)
        # The first slicing still adds up to the total.
        counts = counts.renamed(
            [cell._replace(segment=ALL) if cell.slicing in slicings else cell for cell in counts.keys]
        )
    names = {model: now.heads.renamed(model, then.heads) for model in {cell.model for cell in counts.keys}}
    if any(
        then.heads.padded_thresholds(old) != now.heads.padded_thresholds(new) for old, new in names.items()
    ):
        counts = Counts.concat([_at_thresholds(counts, model, then, now) for model in sorted(names)])
    if then.heads.names == now.heads.names:
        return counts
    return counts.renamed([cell._replace(model=names[cell.model]) for cell in counts.keys])


def _at_thresholds(counts: Counts[Cell], model: str, then: Plan, now: Plan) -> Counts[Cell]:
    counts = counts.where(lambda cell: cell.model == model)
    old, new = (
        oriented(np.array(heads.padded_thresholds(heads.renamed(model, then.heads))), now.heads)
        for heads in (then.heads, now.heads)
    )
    if not then.heads.has_scores(model):  # a logged decision is the same at every threshold
        old, new = np.zeros(len(old)), np.zeros(len(new))
    return _moved(counts, old, new, now.heads)


def _moved(counts: Counts[K], old: Floats, new: Floats, heads: Heads) -> Counts[K]:
    sums, is_new = dict(counts.sums), ~np.isin(new, old)
    place = np.searchsorted(old, new).clip(max=len(old) - 1)
    # A cell's sums and its bins may lie in different files, so neither may be corrected by the other.
    for name in [name for name in sums if name in _IN_BINS or name.startswith(_OF_AMOUNTS)]:
        at_least = np.cumsum(sums[name][..., ::-1], axis=-1)[..., ::-1]
        total, flagged = at_least[..., :1], at_least[..., place + 1]
        if name.startswith(_OF_AMOUNTS):
            sums["lacks_amounts"] = np.tile(is_new * 1.0, (len(counts), 1))
        else:
            lower, about, upper = _flagged_in_bins(counts, new, name, heads)
            flagged = np.where(is_new, np.where(np.isclose(about, total, 1e-12, 0), total, about), flagged)
            if name == "weights":
                sums["unsure"] = np.stack([about - lower, upper - about], -1) * is_new[:, None]
        sums[name] = by_thresholds_met(total[..., 0], flagged)
    by_age = counts.arrivals
    if not np.array_equal(old[: len(FLAGGED)], new[: len(FLAGGED)]):
        by_age = replace(
            by_age,
            sums={name: values for name, values in by_age.sums.items() if name not in (SCORED, *FLAGGED)},
        )
    buckets = counts.buckets and replace(counts.buckets, parts=_moved(counts.buckets.parts, old, new, heads))
    return replace(counts, sums=sums, arrivals=by_age, buckets=buckets)


def by_thresholds_met(total: Floats, flagged: Floats) -> Floats:
    """From what each threshold flags to the form of the kernel's `weights`."""
    return np.asarray(-np.diff(flagged, prepend=total[..., None], append=0.0))


def _flagged_in_bins(counts: Counts[K], thresholds: Floats, name: str, heads: Heads) -> Floats:
    """[At least, about, at most] x cells x [negative, positive, unlabelled] x thresholds."""
    kinds = ((counts.labelled, "negative"), (counts.labelled, "positive"), (counts.unlabelled, "negative"))
    flagged = np.empty((3, len(counts), len(kinds), len(thresholds)))
    for kind, (bins, of_class) in enumerate(kinds):
        weights = bins.sum(_IN_BINS[name].format(of_class))
        for index, threshold in enumerate(thresholds):
            # The scan lets a float32 0.7 meet 0.7, but the bins do not tell which type their scores had.
            with np.errstate(over="ignore"):
                rounded = float(np.float32(threshold))
            is_sure, may_be = bins.low >= threshold, bins.high >= min(threshold, rounded)
            share = np.clip(np.nan_to_num(ratio(bins.high - threshold, bins.high - bins.low)), 0, 1)
            about = weights * np.where(is_sure | (bins.low == rounded), 1, share)
            about = about if heads.is_weighted else np.rint(about)
            flagged[:, :, kind, index] = [*map(bins.total, (weights * is_sure, about, weights * may_be))]
    return flagged
