"""The `operating_points` table. Each row is a real threshold with its exact counts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Bools, Floats, at_least, ratio
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.rows import Status, oriented
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.goal_intervals import goal_interval
from binmetrics_spark.metrics.goals import Budgets, Goal, Limit, goals_of, running_labelled
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.threshold import fpr, precision, recall
from binmetrics_spark.plan import Plan
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.metric_rows import INEXACT_EXPIRED, NO_LABELS, blocking_notes_of

_UNMET = "no threshold meets this goal"
_UNMET_IN_BINS = "no threshold of the histogram meets this goal; `exact` tries every score"
_LOOSE = "a threshold inside one of the histogram's bins may do better; `exact` tries every score"


def operating_points_table(inputs: MetricInput, keys: Keys) -> TablePart:
    curve, goals = inputs.corners, list(goals_of(inputs.measuring))
    threshold, value, tp, fp = np.stack([goal.point(_candidates(goal, inputs)) for goal in goals], axis=2)
    point = Confusion(tp, fp, curve.all_positives - tp, curve.all_negatives - fp)
    unmet, is_loose = np.isnan(value), np.stack([goal.is_loose(inputs) for goal in goals], axis=1)
    notes = {
        NO_LABELS: ~curve.is_real[:, :1],
        "only one class": unmet & ((curve.all_positives == 0) | (curve.all_negatives == 0)),
        INEXACT_EXPIRED: is_loose & inputs.has_expired_rows[:, None],
        _UNMET: unmet & inputs.is_exact[:, None],
        _UNMET_IN_BINS: unmet,
    }
    interval = np.empty((2, *value.shape))
    for index, goal in enumerate(goals):
        own = slice(index, index + 1)
        cells = Confusion(*(cell[:, own] for cell in vars(point).values()))
        interval[..., own] = goal_interval(goal, inputs, threshold[:, own], value[:, own], cells)
        if goal.limit:
            note, applies = _too_few(goal.limit, cells, inputs)
            applies = applies & (np.arange(len(goals)) == index)
            notes[note], interval[:, applies] = notes.get(note, False) | applies, np.nan
    notes |= {_LOOSE: is_loose, "flagging no row is best": np.isinf(threshold)}
    notes |= {note: applies[:, None] for note, applies in blocking_notes_of(inputs).items()}
    names = [(goal.name, goal.target) for goal in goals]
    return _rows(keys, names, oriented(threshold, inputs.heads), (value, *interval), point, notes)


def budgets_table(all_scores: Histograms, has_expired: Bools, keys: Keys, plan: Plan) -> TablePart:
    """The rows of `top_k`. Their exact `value` counts all rows, and their other columns the labelled ones."""
    found = Budgets.of(all_scores, plan.measuring.top_k)
    positives, negatives = (running[:, -1:] for running in running_labelled(Curve.of(all_scores)))
    point = Confusion(found.tp, found.fp, positives - found.tp, negatives - found.fp)
    unmet, is_loose = np.isnan(found.flagged), found.are_loose(plan.measuring)
    notes = {
        "no valid rows": all_scores.sizes[:, None] == 0,
        INEXACT_EXPIRED: is_loose & has_expired[:, None],
        _UNMET: unmet & (found.slack == 0),
        _UNMET_IN_BINS: unmet,
        _LOOSE: is_loose,
        NO_LABELS: positives + negatives == 0,
    }
    names = [("top_k", budget) for budget in plan.measuring.top_k]
    return _rows(keys, names, oriented(found.threshold, plan.heads), (found.flagged,) * 3, point, notes)


def _rows(
    keys: Keys,
    goals: Sequence[tuple[str, float | None]],
    threshold: Floats,
    values: Sequence[Floats],
    point: Confusion,
    notes: Mapping[str, Bools],
) -> TablePart:
    """Arrays are groups x goals. `values` has its interval too. A row gets the first note that applies."""
    value, ci_lower, ci_upper = values
    groups, (names, targets) = len(value), zip(*goals, strict=True)
    return keys.part(
        "operating_points",
        np.repeat(np.arange(groups), len(goals)),
        goal=texts(names, np.tile(np.arange(len(goals)), groups)),
        target=pa.array(targets * groups, pa.float64()),
        threshold=threshold,
        value=value,
        ci_lower=ci_lower,
        ci_upper=ci_upper,
        **vars(point),
        precision=precision(point).value,
        recall=recall(point).value,
        fpr=fpr(point).value,
        met=~np.isnan(value),
        note=texts([None, *notes], np.select([*notes.values()], range(1, len(notes) + 1))),
    )


def _too_few(limit: Limit, point: Confusion, inputs: MetricInput) -> tuple[str, Bools]:
    """A note, and where even a sample without any error could not show that the limit holds."""
    rows = limit.rows + " rows" * (limit.rows == "flagged")
    if not limit.share:
        return "100% on these rows does not show that it holds on new ones", np.ones(point.tp.shape, bool)
    needed = math.log1p(-inputs.measuring.confidence) / math.log1p(-limit.share) if limit.share < 1 else 0
    # With weights, a row counts for as much as a typical error weighs.
    unseen, _ = inputs.unseen_confusion
    present = ratio(getattr(point, limit.rows), unseen.fn if limit.errors == Status.POSITIVE else unseen.fp)
    note = f"too few {rows} to show that this limit holds on new rows: that takes {math.ceil(needed):,}"
    return note, ~at_least(present, needed)


def _candidates(goal: Goal, inputs: MetricInput) -> Curve:
    """A curve of few thresholds, among which is the best."""
    curve = inputs.curve
    if not goal.is_past or curve is inputs.corners:
        return inputs.corners
    kept, turn = np.zeros_like(curve.is_real), curve.first_where(goal.is_past)
    np.put_along_axis(kept, np.maximum(turn - [0, 1], 0), True, axis=1)
    return Curve.of(curve.keeping(kept))
