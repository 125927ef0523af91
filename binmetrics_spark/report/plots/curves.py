"""The figures whose points are the rows of one table: ROC, DET, precision-recall, gains and calibration."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Floats
from binmetrics_spark.errors import SettingsError
from binmetrics_spark.report import wording
from binmetrics_spark.report.charts.pooled import are_probabilities, are_rare
from binmetrics_spark.report.plots.lines import Line, Wanted, captions, lines_of, rows_of
from binmetrics_spark.report.plots.style import GREY, PERCENT, UNIT_RANGE, guide, line_style, titled
from binmetrics_spark.report.view import Columns, View, columns_of

_MOST_MARKED = 30
_LOWEST_RATE = 1e-9  # of a logarithmic axis


def roc(view: View, wanted: Wanted) -> go.Figure:
    lines = lines_of(view, wanted)
    points = _points(view, "curves", lines, ["fpr", "tpr", "threshold"], "both classes")
    figure = _figure("ROC", lines, list(map(_from_origin, points)), _quoted(view, lines, "roc_auc", "AUC"))
    rates = np.append(0, np.geomspace(1e-6, 1, 61))  # many, in case the axis is made logarithmic
    figure.add_trace(guide(rates.tolist(), rates.tolist(), "guessing"))
    return _with_axes(figure, "False positive rate", "Recall")


def det(view: View, wanted: Wanted) -> go.Figure:
    """Both error rates on logarithmic axes, which have no place for a point without errors of one kind."""
    lines, points = lines_of(view, wanted), list[Columns]()
    for each in _points(view, "curves", lines, ["fpr", "tpr", "threshold"], "both classes"):
        rates = {"fpr": each["fpr"], "fnr": 1 - each["tpr"], "threshold": each["threshold"]}
        is_drawn = (rates["fpr"] > 0) & (rates["fnr"] > WEIGHT_ROUNDING)
        points.append({name: values[is_drawn] for name, values in rates.items()})
    if not any(len(each["fpr"]) for each in points):
        raise lines[0].lacks("a threshold with errors of both kinds")
    figure = _figure(
        "Detection error tradeoff", lines, points, _quoted(view, lines, "equal_error_rate", "EER")
    )
    found = rows_of(view, "metrics", lines, metric="equal_error_rate")
    equal = [row["value"] for (row,) in found if row["value"]]
    marker = {"size": 9, "symbol": "diamond", "color": GREY}
    figure.add_scatter(
        x=equal, y=equal, name="equal error rate", mode="markers", marker=marker, hovertemplate="%{x}"
    )
    scale = PERCENT | {"type": "log", "dtick": 1}
    return figure.update_layout(
        xaxis=scale | {"title": "False positive rate"}, yaxis=scale | {"title": "False negative rate"}
    )


def precision_recall(view: View, wanted: Wanted) -> go.Figure:
    lines = lines_of(view, wanted)
    points = _points(view, "curves", lines, ["recall", "precision", "threshold"], "positives")
    figure = _figure("Precision and recall", lines, points, _quoted(view, lines, "average_precision", "AP"))
    # In steps, as average precision sums them: a straight line would promise what no threshold gives.
    for trace in figure.data:
        trace.update(line_shape="vh", mode="lines+markers" if len(trace.x) <= _MOST_MARKED else "lines")
    # A curve ends where every row is flagged, and its precision there is that of guessing.
    if len(rates := {round(each["precision"][-1], 12) for each in points}) == 1:
        figure.add_trace(guide([0, 1], [*rates] * 2, "guessing"))
    return _with_axes(figure, "Recall", "Precision")


def gains(view: View, wanted: Wanted) -> go.Figure:
    lines = lines_of(view, wanted)
    points = _points(view, "gains", lines, ["share", "gain", "threshold"], "positives")
    figure = _figure("Gains", lines, list(map(_from_origin, points))).update_traces(mode="lines+markers")
    figure.add_trace(guide([0, 1], [0, 1], "guessing"))
    return _with_axes(figure, "Share of rows reviewed, likeliest first", "Share of positives found")


def calibration(view: View, wanted: Wanted) -> go.Figure:
    lines, names = lines_of(view, wanted), ["mean_score", "positive_rate"]
    bins = _points(view, "calibration", lines, [*names, "score_min", "score_max"], "labels")
    if not all(are_probabilities(each, view.settings) for each in bins):
        raise SettingsError("a calibration plot needs scores that are probabilities of a positive")
    points = [{name: each[name] for name in names} for each in bins]
    figure = _figure("Calibration", lines, points).update_traces(mode="lines+markers")
    _with_axes(figure, "Mean score, in tenths of the rows", "Positive rate")
    scores, rates = (np.concatenate([each[name] for each in bins]) for name in names)
    values, ends = np.append(scores, rates), [0.0, 1.0]
    if any(map(are_rare, bins)) and values.any():
        ends = [max(values[values > 0].min(), _LOWEST_RATE) / 1.5, values.max() * 1.5]
        scale = PERCENT | {"type": "log", "range": np.log10(ends).tolist(), "dtick": "D2"}
        scale |= {"dtick": 1} if ends[1] > 100 * ends[0] else {}
        figure.update_layout(xaxis=scale, yaxis=scale)
        if len(empty := scores[rates == 0].tolist()):  # the axis has no zero, so they are shown at its edge
            marker = {"size": 9, "symbol": "triangle-down", "color": GREY}
            style = {"mode": "markers", "marker": marker, "hoverinfo": "skip", "cliponaxis": False}
            figure.add_scatter(x=empty, y=ends[:1] * len(empty), name="no positives", **style)
    return figure.add_trace(guide(ends, ends, "calibrated"))


def _points(view: View, table: str, lines: Sequence[Line], names: list[str], need: str) -> list[Columns]:
    """Each line's columns, of which the first two are x and y."""
    points = []
    for line, rows in zip(lines, rows_of(view, table, lines), strict=True):
        if not rows or any(rows[0][name] is None for name in names[:2]):
            if view.heads.is_of_all_classes(line.group.model):
                raise SettingsError("this plot is of one class against the others. Give a class as `head`")
            raise line.lacks(need if view.heads.has_scores(line.group.model) else "scores")
        rows.sort(key=lambda row: (row["tp"], row["fp"]) if "tp" in row else row["mean_score"])
        points.append(columns_of(rows, names))
    return points


def _from_origin(points: Columns) -> Columns:
    """No threshold flags nothing, so the tables have no such row."""
    return {name: np.append(np.nan if name == "threshold" else 0, values) for name, values in points.items()}


def _quoted(view: View, lines: Sequence[Line], metric: str, title: str) -> list[str]:
    found = rows_of(view, "metrics", lines, metric=metric)
    return [f", {title} {wording.metric_value(metric, row['value'])}" for (row,) in found]


def _figure(
    title: str, lines: Sequence[Line], points: Sequence[Columns], remarks: Sequence[str] | None = None
) -> go.Figure:
    figure, (shared, names) = go.Figure(), captions(lines)
    for index, columns in enumerate(points):
        (x_name, x), (y_name, y), *_ = columns.items()
        hover = [f"{name.replace('_', ' ')} %{{{axis}}}" for name, axis in ((y_name, "y"), (x_name, "x"))]
        thresholds: Floats | None = columns.get("threshold")
        figure.add_scatter(
            x=x.tolist(),
            y=y.tolist(),
            customdata=None if thresholds is None else thresholds.tolist(),
            name=names[index] + (remarks[index] if remarks else ""),
            mode="lines",
            line=line_style(index),
            hovertemplate="<br>".join(hover + ["threshold %{customdata:.6~g}"] * (thresholds is not None)),
        )
    return titled(figure, title, shared)


def _with_axes(figure: go.Figure, x: str, y: str) -> go.Figure:
    return figure.update_layout(xaxis=UNIT_RANGE | {"title": x}, yaxis=UNIT_RANGE | {"title": y})
