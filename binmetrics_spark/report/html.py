"""The report: one page that holds its data, styles and scripts, and needs no network."""

from collections.abc import Iterator

from markupsafe import Markup

from binmetrics_spark.metrics import METRICS
from binmetrics_spark.report import segments, wording
from binmetrics_spark.report.alerts import Alerts, find_alerts
from binmetrics_spark.report.charts.budget import chart_data
from binmetrics_spark.report.charts.encoding import as_script_data
from binmetrics_spark.report.findings import INCIDENTS, findings_of, shortlist
from binmetrics_spark.report.headline import Figure, figure_of, headlines, reading_notes, scope
from binmetrics_spark.report.provenance import run_facts
from binmetrics_spark.report.templating import asset, render
from binmetrics_spark.report.verdicts import compared_at, segment_differences, total_differences
from binmetrics_spark.report.view import View
from binmetrics_spark.tables.reading import Tables

# They share one scope, so each may use those before it.
_SCRIPTS = (
    "dom",
    "format",
    "plot",
    "legend",
    "curves",
    "explorer",
    "models",
    "quality",
    "matrix",
    "timeline",
    "causes",
    "segments",
    "main",
)
_MOST_INCIDENTS = 4
_MOST_FOLDED_FINDINGS = 200
_MOST_COMPARED_SEGMENTS = 12


def render_report(tables: Tables) -> str:
    view = View(tables)
    alerts = find_alerts(view)
    findings = findings_of(view, alerts=alerts)
    first, folded = shortlist(findings, _MOST_INCIDENTS)
    segment_tables = segments.segment_tables(view)
    by_priority = segments.by_priority(segment_tables, [finding.segment for finding in findings])
    listed = set(by_priority[: segments.MOST_ROWS // max(len(segment_tables), 1)])
    charts = chart_data(view, by_priority, alerts)
    compared = segment_differences(view)
    shown_of = {
        "segments in the table": (len(listed), len(by_priority)),
        "findings": (len(first) + min(len(folded), _MOST_FOLDED_FINDINGS), len(findings)),
    }
    return render(
        "report.html",
        view=view,
        scope=scope(view),
        span=_span(view),
        level=wording.level(view.settings.confidence),
        incidents=INCIDENTS,
        findings=first,
        folded_findings=folded[:_MOST_FOLDED_FINDINGS],
        flags={finding.segment: finding.level for finding in reversed(findings)},
        headlines=(models := headlines(view, most_classes=0)),
        notes=list(reading_notes(view, models)),
        compared_at=compared_at,
        charts=charts,
        chart_of={segment: index for index, segment in enumerate(charts.segments)},
        differences=total_differences(view),
        compared=compared[:_MOST_COMPARED_SEGMENTS],
        compared_count=len(compared),
        segment_tables=[(table, table.rows(listed)) for table in segment_tables],
        all_metrics=list(_all_metrics(view)),
        runs=run_facts(view),
        left_out=[*charts.left_out, *_left_out(shown_of, alerts)],
        style=Markup(asset("report.css")),
        data=as_script_data(charts.data),
        scripts=[Markup(script) for script in _scripts()] if view.models else [],
    )


def _span(view: View) -> str:
    periods = next(iter(view.periods("class_balance").values()), [])
    return " to ".join(dict.fromkeys(periods[:1] + periods[-1:]))


def _scripts() -> list[str]:
    from plotly.offline import get_plotlyjs

    own = "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
    return [get_plotlyjs(), f'"use strict";\n{{\n{own}}}']


def _all_metrics(view: View) -> Iterator[tuple[str, str, list[Figure | None]]]:
    """Each metric's title and description, and its total for each model."""
    for name, metric in METRICS.items():
        rows = [view.metric(model, name) for model in view.models]
        if any(row and row["value"] is not None for row in rows):
            description = metric.description.replace("`", "")
            yield wording.metric_title(name), description, [figure_of(row) if row else None for row in rows]


def _left_out(shown_of: dict[str, tuple[int, int]], alerts: Alerts) -> Iterator[str]:
    for things, (shown, total) in shown_of.items():
        if shown < total:
            yield f"The page has {shown:,} of {total:,} {things}."
    if not alerts.is_complete:
        since = ", ".join(periods[0] for periods in alerts.searched.values())
        yield f"The summary lists the alerts since {since}. Earlier ones are marked on the charts only."
