"""The figures that show the counts themselves: each class's scores, and the confusion matrix."""

from itertools import chain

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from binmetrics_spark.errors import SettingsError
from binmetrics_spark.report import wording
from binmetrics_spark.report.charts.pooled import MOST_CLASSES
from binmetrics_spark.report.charts.score_axis import BARS, CLASSES, ScoreAxis, tick_texts
from binmetrics_spark.report.headline import Matrix, binary_matrix, class_matrix
from binmetrics_spark.report.plots.lines import Line, Wanted, as_text, captions, lines_of, rows_of
from binmetrics_spark.report.plots.style import GREY, colour, titled
from binmetrics_spark.report.view import Columns, Row, View, columns_of

_RANGE_COLUMNS = ("score_min", "score_max", *CLASSES)
# In the order of drawing. Unlabelled rows mostly look like negatives, and would hide them if filled.
_CLASS_MARKERS = {
    "negatives": {"color": colour(0), "opacity": 0.55, "line": {"width": 0}},
    "positives": {"color": colour(5), "opacity": 0.55, "line": {"width": 0}},
    "unlabelled": {"color": "rgba(0,0,0,0)", "line": {"color": GREY, "width": 1}},
}
_MATRICES_ABREAST = 2
_MOST_WRITTEN_CLASSES = 10  # more leave no room for their counts


def scores(view: View, wanted: Wanted) -> go.Figure:
    """Bars would hide each other, so each line has a panel of its own, over one axis."""
    lines = lines_of(view, wanted)
    found = rows_of(view, "score_distribution", lines)
    if lacking := [line.group for line, rows in zip(lines, found, strict=True) if not rows]:
        raise SettingsError("model {0.model} has no scores in segment {0.segment}".format(lacking[0]))
    axis, (shared, names) = ScoreAxis.of(columns_of([*chain(*found)], _RANGE_COLUMNS)), captions(lines)
    figure, named = _panels(names, abreast=1, pixels=200, shared_xaxes=True), set[str]()
    for panel, rows in enumerate(found, 1):
        bars = _bars(columns_of(sorted(rows, key=lambda row: row["score_min"]), _RANGE_COLUMNS), axis)
        for name in (name for name in _CLASS_MARKERS if bars[name].any()):
            shares = bars[name] / bars[name].sum()
            bar = go.Bar(
                x=bars["middle"].tolist(),
                y=(shares / bars["width"]).tolist(),
                width=bars["width"].tolist(),
                customdata=np.transpose([bars["score_min"], bars["score_max"], bars[name], shares]).tolist(),
                name=name,
                legendgroup=name,
                showlegend=name not in named,
                marker=_CLASS_MARKERS[name],
                hovertemplate="%{customdata[2]:,.6~r} (%{customdata[3]:.3~p})<br>"
                "from %{customdata[0]:.4~g} to %{customdata[1]:.4~g}",
            )
            figure.add_trace(bar, panel, 1)
            named.add(name)
    ticks = axis.ticks()
    figure.update_xaxes(tickvals=axis.along(axis.positions(ticks)).tolist(), ticktext=tick_texts(ticks))
    figure.update_xaxes(title=axis.title, row=len(lines))
    figure.update_yaxes(title="Density in its class")
    return titled(figure, "Scores", shared).update_layout(barmode="overlay")


def confusion(view: View, wanted: Wanted) -> go.Figure:
    lines = lines_of(
        view,
        wanted,
        by_threshold=True,
        of_all_classes=bool(view.heads.classes and view.totals("class_confusion")),
    )
    shared, names = captions(lines)
    figure = _panels(names, abreast=_MATRICES_ABREAST, pixels=320)
    found = zip(
        lines, rows_of(view, "class_confusion", lines), rows_of(view, "confusion", lines), strict=True
    )
    left_out = 0
    for index, matrix in enumerate(_matrix(*each) for each in found):
        figure.add_trace(_heatmap(matrix), index // _MATRICES_ABREAST + 1, index % _MATRICES_ABREAST + 1)
        left_out = max(left_out, matrix.classes_left_out)
    figure.update_xaxes(title="Predicted", type="category", showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False).update_yaxes(
        title="Actual", col=1
    )
    return titled(figure, "Confusion" + f" of the {MOST_CLASSES} largest classes" * bool(left_out), shared)


def _bars(ranges: Columns, axis: ScoreAxis) -> Columns:
    """Whole ranges, joined until they are wide enough to see. So a bar's counts are exact."""
    low, high = (axis.positions(ranges[end]) for end in ("score_min", "score_max"))
    firsts = [0]
    for index, start in enumerate(low):
        if start >= low[firsts[-1]] + 1 / BARS:
            firsts.append(index)
    lasts = np.array([*firsts[1:], len(low)]) - 1
    left, right = axis.along(low[firsts]), axis.along(np.maximum(high[lasts], low[firsts] + 1 / BARS))
    return {
        "middle": (left + right) / 2,
        "width": right - left,
        "score_min": ranges["score_min"][firsts],
        "score_max": ranges["score_max"][lasts],
        **{name: np.add.reduceat(ranges[name], firsts) for name in CLASSES},
    }


def _matrix(line: Line, pairs: list[Row], at_thresholds: list[Row]) -> Matrix:
    at_its = [row for row in at_thresholds if row["threshold"] == line.threshold]
    if matrix := binary_matrix(at_its) or class_matrix(pairs, MOST_CLASSES):
        return matrix
    raise line.lacks("labels and decisions")


def _heatmap(matrix: Matrix) -> go.Heatmap:
    classes = list(map(as_text, matrix.classes))
    # By the square root, or a rare class's cells would all be white.
    shades = [[(step / 10) ** 2, f"rgba(0,114,178,{0.05 + step * 0.055:.3f})"] for step in range(11)]
    return go.Heatmap(
        x=classes,
        y=classes,
        z=matrix.counts,
        text=[list(map(wording.count, counts)) for counts in matrix.counts],
        texttemplate="%{text}" if len(classes) <= _MOST_WRITTEN_CLASSES else None,
        textfont={"size": 14, "color": "#1c2430"},
        hovertemplate="actual %{y}<br>predicted %{x}<br>%{text}<extra></extra>",
        colorscale=shades,
        zmin=0,
        showscale=False,
        xgap=2,
        ygap=2,
    )


def _panels(names: list[str], abreast: int, pixels: int, shared_xaxes: bool = False) -> go.Figure:
    rows, titles = -(-len(names) // abreast), names if len(names) > 1 else None
    figure = make_subplots(rows, min(abreast, len(names)), shared_xaxes, subplot_titles=titles)
    return figure.update_annotations(font_size=13).update_layout(
        height=180 + rows * pixels if rows > 1 else None
    )
