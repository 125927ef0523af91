"""The gaps between protected groups, over all periods."""

from collections import defaultdict
from typing import NamedTuple

from binmetrics_spark.errors import some
from binmetrics_spark.metrics.fairness import CALIBRATION, CRITERIA
from binmetrics_spark.report import wording
from binmetrics_spark.report.view import Row, View

_NO_GAP = "no gap between the groups' rates is beyond chance"


class Criterion(NamedTuple):
    name: str
    metrics: tuple[str, ...]
    difference: Row
    ratio: Row


class ProtectedColumn(NamedTuple):
    model: str
    column: str
    criteria: list[Criterion]


def protected_columns(view: View) -> list[ProtectedColumn]:
    found: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in filter(view.is_shown, view.totals("fairness") if view.settings.protected else ()):
        found[row["model"], row["column"]][row["metric"]] = row
    return [
        ProtectedColumn(
            model,
            column,
            [
                Criterion(name, metrics, rows[f"{name}_difference"], rows[f"{name}_ratio"])
                for name, metrics in CRITERIA.items()
                if f"{name}_ratio" in rows
            ],
        )
        for (model, column), rows in sorted(
            found.items(), key=lambda its: (view.models.index(its[0][0]), its[0])
        )
    ]


def sentence_of(view: View, protected: ProtectedColumn) -> str:
    """Of the rate whose gap is the widest for certain, and of calibration, which is on another scale."""
    single = [its for its in protected.criteria if len(its.metrics) == 1]
    judged = [its for its in single if its.difference["value"] is not None]
    left_out = sorted({group for its in judged for group in its.difference["left_out"]})
    start = f"{protected.model} by {protected.column}:"
    end = f" Too little data for some rate: {some(left_out, 5)}." if left_out else ""
    if not judged:
        return f"{start} {single[0].difference['note']}, so none is compared."
    clear = [its for its in judged if its.difference["ci_lower"]]
    rates = [its for its in clear if its.metrics != (CALIBRATION,)]
    gaps = [f"the groups differ in {_gap(view, its)}" for its in clear if its not in rates]
    if rates:
        widest = max(rates, key=lambda its: its.difference["ci_lower"])
        gaps.insert(0, f"the clearest gap is in {_gap(view, widest)}")
    return f"{start} {'. Also, '.join(gaps) or _NO_GAP}.{end}"


def _gap(view: View, criterion: Criterion) -> str:
    row, (metric,) = criterion.difference, criterion.metrics
    high, low = (wording.metric_value(metric, row[f"{side}_value"]) for side in ("highest", "lowest"))
    level = wording.level(view.settings.confidence)
    interval = wording.difference_interval(metric, row["ci_lower"], row["ci_upper"])
    return (
        f"{wording.metric_name(metric)}, {high} for {row['highest']} against {low} for {row['lowest']} "
        f"({'provisional, ' * row['provisional']}{level} interval {interval})"
    )
