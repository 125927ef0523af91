"""A result in a notebook: a small fragment with no script, which takes on the notebook's colours."""

from binmetrics_spark.report.caveats import independence
from binmetrics_spark.report.findings import findings_of, shortlist, with_advice
from binmetrics_spark.report.headline import key_table, scope
from binmetrics_spark.report.heads import head_table
from binmetrics_spark.report.templating import render
from binmetrics_spark.report.view import View
from binmetrics_spark.tables.reading import Tables

_MOST_CLASSES = 10
_MOST_INCIDENTS = 5


def render_summary(tables: Tables) -> str:
    view = View(tables, _MOST_CLASSES)
    findings, rest = shortlist(findings_of(view), _MOST_INCIDENTS)
    return render(
        "notebook.html",
        scope=scope(view),
        findings=with_advice(findings),
        findings_left_out=len(rest),
        table=key_table(view, _MOST_CLASSES),
        classes=head_table(view, _MOST_CLASSES) if view.heads.classes else None,
        level=view.level,
        independence=independence(view),
    )
