"""The `weak_spots` table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.diagnosis.confirmation import Spot
from binmetrics_spark.diagnosis.features import Feature
from binmetrics_spark.diagnosis.observations import text_of
from binmetrics_spark.diagnosis.scans import side_name
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.areas import measure_areas
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.recalibration import Outcomes
from binmetrics_spark.metrics.threshold import most_usual
from binmetrics_spark.plan import Plan
from binmetrics_spark.tables.building import TablePart, part_of_records
from binmetrics_spark.tables.evaluation import wants_second_scan
from binmetrics_spark.tables.schemas import WEAK_SPOT_METRICS


def weak_spots_table(
    spots: Mapping[str, Sequence[Spot]], counts: Counts[Group], features: Mapping[str, Feature], plan: Plan
) -> TablePart:
    figures = dict(_figures(counts, plan))
    records = []
    for model, of_model in spots.items():
        for number, spot in enumerate(of_model):
            inside, rest = (figures.get((model, side_name(number, side)), {}) for side in (True, False))
            condition, kind = _condition(spot, features), _kind(spot.own)
            record = inside | {f"rest_{name}": rest.get(name) for name in WEAK_SPOT_METRICS}
            record |= {
                "rank": number + 1,
                "condition": condition,
                "kind": kind,
                "p_adjusted": spot.p_adjusted,
                "excess_loss": spot.own.saving.total,
                "message": _message(spot, kind, _place(spot, features), inside["roc_auc"]),
            }
            records.append((Group(model, ALL, ALL, ALL), record))
    return part_of_records("weak_spots", records)


def _figures(counts: Counts[Group], plan: Plan) -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
    inputs = MetricInput(counts, plan.heads, plan.measuring)
    values = {name: METRICS[name].value(inputs) for name in WEAK_SPOT_METRICS}
    values["roc_auc"] = np.where(wants_second_scan(inputs), np.nan, values["roc_auc"])
    for row, group in enumerate(counts.keys):
        thresholds = plan.heads.thresholds_of(group.model)
        shown = thresholds.index(most_usual(thresholds))
        record = {
            name: numbers[row] if numbers.ndim == 1 else numbers[row, shown]
            for name, numbers in values.items()
        }
        sizes = {"rows": counts.labelled_rows[row], "positives": counts.sums["rows"][row, Status.POSITIVE]}
        record |= {name: int(size) for name, size in sizes.items()}
        yield (group.model, group.segment), record | {"threshold": thresholds[shown]}


def _kind(rows: Outcomes) -> str:
    if rows.saving.by_shift >= rows.saving.by_slope:
        return "too high" if rows.shift_alone.shift < 0 else "too low"
    return "badly ordered" if rows.correction.slope < 0 else "too flat"


def _condition(spot: Spot, features: Mapping[str, Feature]) -> str:
    if spot.conditions:
        return text_of([spot.conditions], features)
    return f"NOT coalesce({text_of(spot.without, features)}, FALSE)" if spot.without else "TRUE"


def _place(spot: Spot, features: Mapping[str, Feature]) -> str:
    if spot.conditions:
        return f"where {_condition(spot, features)}"
    place = "outside the other weak spots" if spot.other_spots else "overall"
    return f"{place}, except where {text_of(spot.sound, features)}" if spot.sound else place


def _message(spot: Spot, kind: str, place: str, auc: float) -> str:
    relative = "after allowing for the error that all rows share, " * spot.is_relative
    start = f"Scores are {kind} {place}: {relative}they"
    if kind in ("too high", "too low"):
        expected, came = (_amount(sums.sum()) for sums in (spot.own.expected[1], spot.own.positives))
        outside = " (not counting the rows of other weak spots)" * spot.overlaps
        return f"{start} predict {expected} positives, and there were {came}{outside}."
    found = "" if np.isnan(auc) else f", and reach {auc:.2f}"
    return f"{start} imply a ROC AUC of {_promised_auc(spot.whole):.2f}{found}."


def _amount(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 10 else f"{round(weight, 2):.2g}"


def _promised_auc(rows: Outcomes) -> float:
    """The one that they would have if they were right."""
    order = np.argsort(rows.logits)
    negatives, positives = (sums[order] for sums in rows.expected)
    scores = rows.logits[order]
    bins = Histograms.of_one_group(scores, scores, {"negatives": negatives, "positives": positives})
    return float(measure_areas(Curve.of(bins), None).roc[0])
