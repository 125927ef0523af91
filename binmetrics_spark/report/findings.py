"""What matters in a result, in sentences. The terminal, the notebook and the report all show these."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.errors import counted, some
from binmetrics_spark.report import wording
from binmetrics_spark.report.alerts import Alerts, find_alerts, find_incidents
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.verdicts import pairing_sentences, verdict_sentences
from binmetrics_spark.report.view import Row, View
from binmetrics_spark.settings import Settings
from binmetrics_spark.spelling import all_digits, percent

Level = Literal[
    "failed", "alert", "weak", "earlier", "warning", "verdict", "paired", "labels", "filtered", "ok"
]
# With their titles, the gravest first.
LEVELS: dict[Level, str] = {
    "failed": "Failed",
    "alert": "Alert",
    "weak": "Weak alert",
    "earlier": "Earlier alert",
    "warning": "Warning",
    "verdict": "Verdict",
    "paired": "Paired",
    "labels": "Labels",
    "filtered": "Filtered",
    "ok": "OK",
}
INCIDENTS = ("failed", "alert", "weak", "earlier")

_CHANCE = 0.5
_MOST_CHARACTERS = 200  # of a condition
_MOST_PERIODS = 7  # named beside an alert


class Finding(NamedTuple):
    level: Level
    text: str
    # Whose charts show more.
    segment: str = ALL
    model: str | None = None

    @property
    def title(self) -> str:
        return LEVELS[self.level]


def findings_of(view: View, job: str | None = None, alerts: Alerts | None = None) -> list[Finding]:
    """Of one job or of all, the gravest first."""
    found: list[Finding] = []
    for name, run in view.runs.items():
        if job not in (None, name):
            continue
        # An evaluation's failures are its checks and a monitor's its incidents, so they are not repeated.
        if name == "evaluate":
            found += [*_checks(view), *_model_warnings(view)]
        elif name == "compare":
            found += [Finding("verdict", sentence) for sentence in verdict_sentences(view)]
            found += [Finding("paired", sentence) for sentence in pairing_sentences(view)]
            found += [Finding("failed", sentence) for sentence in run.get("failures") or ()]
        else:
            found += _drift(view, alerts or find_alerts(view))
        if run.get("labels_matched") is not None and (job or name == next(iter(view.runs))):
            found.append(Finding("labels", _join_sentence(run, view.settings_of(name))))
        if run.get("rows_filtered") is not None:
            found.append(Finding("filtered", _where_sentence(run, view.settings_of(name))))
        found += [Finding("warning", sentence) for sentence in run.get("warnings") or ()]
    distinct = {finding.text: finding._replace(text=visible(finding.text)) for finding in found}
    return sorted(distinct.values(), key=lambda finding: list(LEVELS).index(finding.level))


def shortlist(findings: list[Finding], most: int) -> tuple[list[Finding], list[Finding]]:
    """What to show, and the rest. Failures and alerts can run to thousands, so only those are cut."""
    first, rest, seen = list[Finding](), list[Finding](), Counter[Level]()
    for finding in findings:
        # Earlier alerts only get the room that the latest leave.
        kind = "alert" if finding.level in ("weak", "earlier") else finding.level
        seen[kind] += 1
        (rest if kind in INCIDENTS and seen[kind] > most else first).append(finding)
    return first, rest


def auc_meaning(view: View, model: str) -> str:
    """What follows the model's name. Empty for a model that has no scores."""
    auc = view.metric(model, "roc_auc")
    if not auc or auc["value"] is None:
        return ""
    share = auc["value"]
    often = f"{share:.0%}" if 0.01 < share < 0.99 else percent(share)
    return f"ranks a random positive above a random negative {often} of the time ({_auc_text(view, auc)})"


def _auc_text(view: View, auc: Row) -> str:
    interval = wording.metric_interval("roc_auc", auc["ci_lower"], auc["ci_upper"])
    within = f", {wording.level(view.settings.confidence)} interval {interval}" if interval else ""
    return f"AUC {wording.metric_value('roc_auc', auc['value'])}{within}"


def _join_sentence(run: Mapping[str, Any], settings: Settings) -> str:
    sentence = f"{run['labels_matched']:,} matched, "
    sentence += f"{run['labels_late']:,} came too late, " if settings.label_window else ""
    sentence += f"{run['labels_unmatched']:,} matched nothing"
    if not settings.label_window:
        return f"{sentence}."
    if run["labels_unmatched"] and run["files_reused"]:
        sentence += " or came too late for a period that was not read again"
    if not run["final_through"]:
        return f"{sentence}. No period has closed yet, so no figure is final."
    return f"{sentence}. The figures are final through {run['final_through']}."


def _where_sentence(run: Mapping[str, Any], settings: Settings) -> str:
    condition = textwrap.shorten(settings.where or "", _MOST_CHARACTERS)
    unread = f", and {counted(run['files_pruned'], 'file')} unread" if run["files_pruned"] else ""
    return f"`where` left out {counted(run['rows_filtered'], 'row')}{unread}: {condition}"


def _checks(view: View) -> Iterator[Finding]:
    table = view.read("checks", ["model", "segment", "passed", "message"])
    failed = [row for row in table.to_pylist() if not row["passed"]]
    for row in sorted(failed, key=lambda row: (row["segment"] != ALL, row["message"])):
        yield Finding("failed", readable(row["message"], row["segment"]), row["segment"], row["model"])
    if passed := len(table) - len(failed):
        yield Finding("ok", f"{passed:,} of {counted(len(table), 'check')} passed.")


def readable(message: str, segment: str) -> str:
    """A table's message, with the segment's name as the user wrote it."""
    title = wording.segment_title(segment)
    return visible(
        re.sub(r"^all(?=[:,] )", title, message) if segment == ALL else message.replace(segment, title)
    )


def _model_warnings(view: View) -> Iterator[Finding]:
    for model in view.models:
        for sentence in (_auc_warning(view, model), _accuracy_warning(view, model)):
            if sentence:
                yield Finding("warning", f"{model}: {sentence}")
    coverage = [row["label_coverage"] for row in view.totals("class_balance") if row["provisional"]]
    if coverage and min(coverage) > 0:
        share = percent(min(coverage))
        yield Finding("warning", f"Only {share} of the rows have a label, so the totals are provisional.")


def _auc_warning(view: View, model: str) -> str | None:
    auc = view.metric(model, "roc_auc")
    if not auc or not view.settings.has_labels:
        return None
    value, lower, upper = auc["value"], auc["ci_lower"], auc["ci_upper"]
    if value is None:
        return f"AUC is undefined ({auc['note']})."
    has_interval = lower is not None and upper is not None
    if (upper if has_interval else value) < _CHANCE:
        return (
            f"AUC is below 0.5 ({_auc_text(view, auc)}). The positive class may be swapped, "
            "or the score may be that of the other class: see `lower_is_positive`."
        )
    if not has_interval:
        return "AUC cannot be told from 0.5: there are too few rows for an interval."
    if lower <= _CHANCE:
        return f"AUC cannot be told from 0.5, which is guessing ({_auc_text(view, auc)})."
    return None


def _accuracy_warning(view: View, model: str) -> str | None:
    accuracy, majority = view.metric(model, "accuracy"), view.metric(model, "majority_accuracy")
    if not accuracy or not majority or None in (accuracy["value"], majority["value"]):
        return None
    # The margin keeps two sums of the same weights, in different orders, from looking different.
    to_beat = majority["value"] + 1e-12
    if accuracy["value"] <= to_beat:
        relation = "no better than"
    elif accuracy["ci_lower"] is not None and accuracy["ci_lower"] <= to_beat:
        relation = "not clearly better than"
    else:
        return None
    at = "" if accuracy["threshold"] is None else f" at threshold {all_digits(accuracy['threshold'])}"
    return (
        f"accuracy{at} ({percent(accuracy['value'])}) is {relation} always predicting the "
        f"larger class ({percent(majority['value'])}). Go by precision and recall."
    )


def _drift(view: View, alerts: Alerts) -> Iterator[Finding]:
    incidents, gated = find_incidents(view), view.settings_of("monitor").alert_periods
    still_open = [row["incident_id"] for row in incidents if row["open"]]
    if gated and still_open:
        yield Finding("warning", f"The table `incidents` has open ones: {some(still_open)}.")
    for row in () if gated else incidents:
        text = f"{readable(row['message'], row['segment'])} ({row['incident_id']})"
        yield Finding("alert" if row["open"] else "earlier", text, row["segment"], row["model"])
    for alert in alerts.found:
        text = readable(alert.message, alert.segment)
        if gated:  # then it is they that fail the run
            text += f" (also in {some(alert.earlier, _MOST_PERIODS)})" if alert.earlier else ""
            yield Finding("earlier" if alert.age else "alert", text, alert.segment, alert.model)
        elif not (alert.age or still_open):
            yield Finding("weak", f"{text}. That alone opens no incident.", alert.segment, alert.model)
    if alerts.searched and (gated or not still_open) and all(alert.age for alert in alerts.found):
        periods = next(iter(alerts.searched.values()))[-(gated or 1) :]
        latest = f"the latest period ({periods[-1]})"
        if len(periods) > 1:
            latest = f"the latest {len(periods):,} periods ({periods[0]} to {periods[-1]})"
        why = alerts.untested.get("positive_rate") or next(iter(alerts.untested.values()), "too little data")
        if not alerts.is_any_tested:
            yield Finding("warning", f"Drift was not tested in {latest}: {why}.")
        else:
            whose = "Its" if len(periods) == 1 else "The last one's"
            but = (
                f" {whose} positive rate was not tested: {why}." if "positive_rate" in alerts.untested else ""
            )
            yield Finding("ok", f"No drift alert in {latest}.{but}")
    source = view.runs["monitor"].get("source_run_id")
    if source and "evaluate" in view.runs and source != view.runs["evaluate"].get("run_id", source):
        yield Finding("warning", "The drift results are those of an earlier evaluation. Run `monitor` again.")
