"""When a figure must not be read as current, or as final. Every summary and chart asks here."""

import math

from binmetrics_spark.report import wording
from binmetrics_spark.report.view import Row, View

_TABLE_WITH_PERIODS = {"compare": "comparison", "monitor": "drift"}
_FINAL_WITHOUT_LABELS = ("flagged_rate", "label_coverage", "rows", "score_psi")
# One job may have binned the scores that the other sorted.
_SAME_AUC = 1e-4


def is_stale(view: View, job: str) -> bool:
    """Whether the data was evaluated again after this job read it, and may have changed."""
    run, evaluation = view.runs.get(job, {}), view.runs.get("evaluate", {}).get("run_id")
    read_by = run.get("source_run_id") or run.get("run_id")
    if not (evaluation and read_by and read_by < evaluation):  # ids sort by time
        return False
    # A night that runs `compare` before `evaluate` is in order.
    aucs = [row for row in view.totals("comparison") if row["metric"] == "roc_auc"]
    return not (job == "compare" and aucs and all(_is_as_evaluated(view, row) for row in aucs))


def stale_prefix(view: View, job: str) -> str:
    """What goes before each sentence of a job that is stale, and else nothing."""
    if not is_stale(view, job):
        return ""
    finished = view.runs[job].get("finished_at")
    when = f" ({wording.moment(finished)})" if finished else ""
    return f"From an older run{when}{data_of(view, job)}: "


def data_of(view: View, job: str) -> str:
    """The end of a clause. Empty where the job had no periods."""
    span = wording.span(view.finest_periods(_TABLE_WITH_PERIODS[job]))
    return f", on the data of {span}" if span else ""


def waits_for_labels(metric: str) -> bool:
    """Whether it is provisional where its group is."""
    return metric not in _FINAL_WITHOUT_LABELS


def is_provisional(row: Row) -> bool:
    """Of a row of `metrics`."""
    return bool(row["provisional"]) and row["value"] is not None and waits_for_labels(row["metric"])


def _is_as_evaluated(view: View, compared: Row) -> bool:
    """Whether those of its two models that were evaluated have the same number of labels and the same AUC."""
    aucs = {compared["baseline"]: compared["baseline_value"], compared["model"]: compared["value"]}
    matches = []
    for model in filter(view.models.__contains__, aucs):
        (balance,), auc = (
            view.totals("class_balance", model),
            (view.metric(model, "roc_auc") or {}).get("value"),
        )
        labelled = (balance["positives"] or 0) + (balance["negatives"] or 0)
        is_close = math.isclose(auc or 0, aucs[model] or 0, abs_tol=_SAME_AUC)
        # A model that scored more rows than the other was compared on some of them only.
        if labelled == compared["rows"] or not any(map(view.settings.has_own_rows, aucs)):
            matches.append(labelled == compared["rows"] and is_close)
    return bool(matches) and all(matches)
