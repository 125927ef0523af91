"""The `comparison` table: paired differences between each challenger and the baseline."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Ints, ratio
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.differences import differences
from binmetrics_spark.metrics.dominance import Dominance
from binmetrics_spark.metrics.false_discoveries import adjust_p_values
from binmetrics_spark.metrics.intervals import normal_interval
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.plan import Plan
from binmetrics_spark.spelling import percent
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.metric_rows import NO_LABELS, NOT_PROBABILITIES


def comparison_table(
    challengers: Counts[Group], dominance: Sequence[Dominance], plan: Plan
) -> Iterator[TablePart]:
    for model in plan.head.scored_models[1:]:
        rows = np.flatnonzero([group.model == model for group in challengers.keys])
        if len(rows):
            yield from _of_model(challengers.take(rows), [dominance[row] for row in rows.tolist()], plan)


def _of_model(challengers: Counts[Group], dominance: Sequence[Dominance], plan: Plan) -> Iterator[TablePart]:
    from scipy.special import ndtr

    inputs, keys, groups = (
        MetricInput(challengers, plan.head, plan.measuring),
        Keys(challengers.keys),
        len(challengers),
    )
    families = _families(challengers.keys)
    for found in differences(inputs, plan.head.thresholds_of(challengers.keys[0].model)):
        # No variance and no difference: the models agree on every row.
        z = np.where(found.test_variance == 0, np.where(found.difference == 0, 0, np.nan), 0)
        z = np.where(found.test_variance != 0, ratio(found.difference, np.sqrt(found.test_variance)), z)
        p_value = 2 * ndtr(-np.abs(z))
        p_adjusted = adjust_p_values(p_value, families)
        is_better = (found.difference > 0) == (METRICS[found.metric].better == "higher")
        verdict = np.select(
            [np.isnan(z), p_adjusted >= 1 - plan.measuring.confidence, is_better], [0, 1, 2], 3
        )
        note = np.select([inputs.labelled_weight == 0, np.isnan(found.difference), np.isnan(z)], [1, 2, 3])
        ci_lower, ci_upper = normal_interval(found.difference, found.variance, plan.measuring.confidence)
        notes = texts(
            [None, NO_LABELS, _undefined(found.metric), "too few rows to estimate a variance"], note
        )
        yield keys.part(
            "comparison",
            np.arange(groups),
            baseline=pa.repeat(plan.head.first_model, groups),
            metric=pa.repeat(found.metric, groups),
            threshold=np.full(groups, found.threshold),
            rows=challengers.labelled_rows.astype(np.int64),
            value=found.value,
            baseline_value=found.value - found.difference,
            difference=found.difference,
            ci_lower=ci_lower,
            ci_upper=ci_upper,
            z=z,
            p_value=p_value,
            p_adjusted=p_adjusted,
            verdict=texts([None, "no clear difference", "better", "worse"], verdict),
            **(_of_curves(dominance, notes) if found.metric == "roc_auc" else {"note": notes}),
        )


def _of_curves(dominance: Sequence[Dominance], notes: pa.Array) -> dict[str, Any]:
    def crossing(leads: tuple[float, float]) -> str:
        ahead, behind = map(percent, leads)
        return (
            f"the ROC curves cross: it is ahead at a false positive rate of {ahead}, and behind at {behind}"
        )

    return {
        "roc_relation": [curves.relation for curves in dominance],
        "roc_crossings": [curves.crossings for curves in dominance],
        "note": [
            note or (curves.clear_leads and crossing(curves.clear_leads))
            for note, curves in zip(notes.to_pylist(), dominance, strict=True)
        ],
    }


def _undefined(metric: str) -> str:
    if metric == "precision":
        return "one of the models flags no row"
    return NOT_PROBABILITIES if METRICS[metric].kind == "probability" else METRICS[metric].undefined


def _families(groups: Sequence[Group]) -> Ints:
    """The segments of each model and period are adjusted together. The total is a question of its own."""
    code_of: dict[Group, int] = {}
    names = (group if group.segment == ALL else group._replace(segment="") for group in groups)
    return np.array([code_of.setdefault(name, len(code_of)) for name in names], np.int64)
