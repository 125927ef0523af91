"""The figures by name."""

import plotly.graph_objects as go

from binmetrics_spark.errors import SettingsError, quoted, some, suggestion
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.fairness import FAIRNESS_METRICS
from binmetrics_spark.report.plots import counts, curves
from binmetrics_spark.report.plots.course import course
from binmetrics_spark.report.plots.features import features
from binmetrics_spark.report.plots.lines import Wanted
from binmetrics_spark.report.selection import require_metric
from binmetrics_spark.report.view import View

KINDS = {
    draw.__name__: draw
    for draw in (
        *(curves.roc, curves.precision_recall, curves.det, counts.scores),
        *(curves.calibration, curves.gains, counts.confusion, features),
    )
}


def plot(view: View, kind: str, wanted: Wanted) -> go.Figure:
    if wanted.incident and kind != "features":
        raise SettingsError('`incident` is for the plot "features"')
    if kind in KINDS:
        return KINDS[kind](view, wanted)
    if kind not in (*METRICS, *FAIRNESS_METRICS):
        advice = f"{suggestion(kind, [*KINDS, *METRICS])} Use one of {some(KINDS)}, or a metric's name."
        raise SettingsError(f"there is no plot {quoted(kind)}.{advice}")
    require_metric(kind)
    return course(view, kind, wanted)
