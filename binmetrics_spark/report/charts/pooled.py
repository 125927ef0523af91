"""The charts of each segment and model over all periods together."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from binmetrics_spark.counts.arrays import ratio
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import provisional_coverage
from binmetrics_spark.report.charts.encoding import Json, Numbers, rounded
from binmetrics_spark.report.charts.explorer import explorer_chart
from binmetrics_spark.report.charts.score_axis import CLASSES, ScoreAxis, distribution_chart
from binmetrics_spark.report.headline import Matrix, class_matrix
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import Columns, Row, View, rows_by
from binmetrics_spark.settings import Settings

MOST_CLASSES = 25
_RARE = 0.05
_KEYS = ("segment", "model")
_QUOTED_METRICS = ("roc_auc", "average_precision", "equal_error_rate", "positive_rate")


def pooled_charts(view: View, segments: Sequence[str]) -> dict[tuple[str, ...], Json]:
    """(segment, model) -> the charts that have data."""

    def arrays(table: str, *columns: str) -> dict[tuple[str, ...], Columns]:
        return view.grouped(table, _KEYS, columns, segment=segments, grain=ALL)

    def records(table: str, **wanted: Sequence[str]) -> dict[tuple[str, ...], list[Row]]:
        return rows_by(view.rows(table, None, segment=segments, grain=ALL, **wanted), *_KEYS)

    charts: dict[tuple[str, ...], Json] = defaultdict(dict)
    lower_is_positive = view.settings.lower_is_positive
    curves = arrays("curves", "threshold", "tp", "fp")
    configured, goals = records("confusion"), records("operating_points")
    metrics = records("metrics", metric=(*_QUOTED_METRICS, "flagged_rate"))
    for key, ranges in arrays("score_distribution", "score_min", "score_max", *CLASSES).items():
        axis = ScoreAxis.of(ranges)
        charts[key]["distribution"] = distribution_chart(ranges, axis)
        if key in curves:
            flagged = {
                row["threshold"]: row["value"] for row in metrics[key] if row["metric"] == "flagged_rate"
            }
            first = view.threshold_of(key[1])
            if view.heads.propensity:  # the counts do not leave blocked rows out, since others stand for them
                ranges = ranges | {"unlabelled": 0 * ranges["unlabelled"]}
            charts[key]["explorer"] = explorer_chart(
                curves[key], ranges, flagged, configured[key], goals[key], axis, first, lower_is_positive
            )
    for key, bins in arrays("calibration", "score_min", "score_max", "mean_score", "positive_rate").items():
        if are_probabilities(bins, view.settings):
            charts[key]["calibration"] = _line(bins, "mean_score", "positive_rate") | {
                "areRare": are_rare(bins)
            }
    for key, quantiles in arrays("gains", "share", "gain", "lift").items():
        if not np.isnan(quantiles["gain"]).all():
            charts[key]["gains"] = _line(quantiles, "share", "gain", "lift")
    for key, rows in records("class_confusion").items():
        if matrix := class_matrix(rows, MOST_CLASSES):
            charts[key]["matrix"] = matrix._asdict() | {"shares": _row_shares(matrix, rows)}
    for key, rows in metrics.items():
        quoted = [row for row in rows if row["metric"] in _QUOTED_METRICS and row["value"] is not None]
        charts[key]["metrics"] = {row["metric"]: _quoted(row) for row in quoted}
    for model, segment in provisional_coverage(view):
        charts[segment, model]["isProvisional"] = True
    return charts


def are_probabilities(bins: Columns, settings: Settings) -> bool:
    return bool(
        bins["score_min"].min() >= 0 and bins["score_max"].max() <= 1 and not settings.lower_is_positive
    )


def are_rare(bins: Columns) -> bool:
    """On linear axes, such calibration bins would all sit in one corner."""
    scores = np.sort(bins["mean_score"])
    return bool(len(scores) > 2 and scores[len(scores) // 2] < _RARE)


def _line(points: Columns, along: str, *others: str) -> Json:
    order = np.argsort(points[along])
    return {name: rounded(points[name][order]) for name in (along, *others)}


def _row_shares(matrix: Matrix, cells: list[Row]) -> list[Numbers]:
    """Of each actual class's rows, with those predicted as a class that was left out."""
    sizes: dict[str, float] = defaultdict(float)
    for cell in cells:
        sizes[visible(cell["actual"])] += cell["count"]
    return [rounded(ratio(row, sizes[name])) for name, row in zip(matrix.classes, matrix.counts, strict=True)]


def _quoted(row: Row) -> Json:
    return {"value": row["value"], "text": wording.metric_value(row["metric"], row["value"])}
