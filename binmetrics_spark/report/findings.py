"""What matters in a result, in sentences. The terminal, the notebook and the report all show these."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from binmetrics_spark.counts.groups import ALL, Group, segment_values
from binmetrics_spark.counts.periods import GRAINS
from binmetrics_spark.drift.wording import TESTED_SIGNALS, Reason, signal_title
from binmetrics_spark.errors import counted, some
from binmetrics_spark.plan import Inferred
from binmetrics_spark.report import evidence, fairness, wording
from binmetrics_spark.report.caveats import caveat_of
from binmetrics_spark.report.incidents import Alerts, find_alerts, find_incidents
from binmetrics_spark.report.input_sentences import input_sentences
from binmetrics_spark.report.verdicts import pairing_sentences, verdict_sentences
from binmetrics_spark.report.view import Place, Row, View
from binmetrics_spark.report.wording import readable
from binmetrics_spark.settings import Settings
from binmetrics_spark.spelling import all_digits, percent
from binmetrics_spark.tables.metric_rows import NOT_COVERED, UNITS_PREDATED

Level = Literal[
    "failed",
    "alert",
    "weak",
    "earlier",
    "warning",
    "spot",
    "segment",
    "fairness",
    "verdict",
    "paired",
    "unpaired",
    "labels",
    "blocked",
    "filtered",
    "duplicates",
    "ok",
]
# With their titles, the gravest first.
LEVELS: dict[Level, str] = {
    "failed": "Failed",
    "alert": "Alert",
    "weak": "Weak alert",
    "earlier": "Earlier alert",
    "warning": "Warning",
    "spot": "Weak spot",
    "segment": "Stands out",
    "fairness": "Fairness",
    "verdict": "Verdict",
    "paired": "Paired",
    "unpaired": "Unpaired",
    "labels": "Labels",
    "blocked": "Blocked",
    "filtered": "Filtered",
    "duplicates": "Duplicates",
    "ok": "OK",
}
_CAN_BE_MANY = ("failed", "alert", "spot", "segment", "fairness")

_CHANCE = 0.5
_MOST_NAMES = 3


class Finding(NamedTuple):
    level: Level
    text: str
    place: Place | None = None
    is_incident: bool = False

    @property
    def title(self) -> str:
        return LEVELS[self.level]


def findings_of(view: View, job: str | None = None, alerts: Alerts | None = None) -> list[Finding]:
    """Of one job or of all, the gravest first."""
    found: list[Finding] = []
    for name in filter(lambda name: job in (None, name), view.runs):
        prefix, warning = caveat_of(view, name)
        own = _of_job(view, name, alerts, is_first=bool(job) or name == next(iter(view.runs)))
        found += [finding._replace(text=prefix + finding.text) for finding in own]
        found += [Finding("warning", warning)] if warning else []
    distinct = {finding.text: finding._replace(text=readable(finding.text)) for finding in found}
    return sorted(distinct.values(), key=lambda finding: list(LEVELS).index(finding.level))


def _of_job(view: View, job: str, alerts: Alerts | None, is_first: bool) -> Iterator[Finding]:
    run = view.runs[job]
    # An evaluation's failures are its checks and a monitor's its incidents, so they are not repeated.
    if job == "evaluate":
        yield from (*_checks(view), *_model_warnings(view), *_standing_out(view))
        yield from (
            Finding("fairness", fairness.sentence_of(view, protected_column))
            for protected_column in fairness.protected_columns(view)
        )
    elif job == "diagnose":
        yield from _weak_spots(view)
    elif job == "compare":
        yield from (Finding("verdict", sentence) for sentence in verdict_sentences(view))
        yield from (Finding(*pairing) for pairing in pairing_sentences(view))
        yield from (Finding("failed", sentence) for sentence in run.get("failures") or ())
    else:
        yield from _drift(view, alerts or find_alerts(view))
    yield from (Finding(*found) for found in input_sentences(view, job, is_first=is_first))
    yield from (Finding("warning", sentence) for sentence in run.get("warnings") or ())


def shortlist(findings: list[Finding], most: int) -> tuple[list[Finding], list[Finding]]:
    """What to show, and the rest. Only the kinds that can run to thousands are cut."""
    first, rest, seen = list[Finding](), list[Finding](), Counter[Level]()
    for finding in findings:
        # Earlier alerts only get the room that the latest leave.
        kind = "alert" if finding.level in ("weak", "earlier") else finding.level
        seen[kind] += 1
        (rest if kind in _CAN_BE_MANY and seen[kind] > most else first).append(finding)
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
    within = f", {view.level} interval {interval}" if interval else ""
    return f"AUC {wording.metric_value('roc_auc', auc['value'])}{within}"


def _checks(view: View) -> Iterator[Finding]:
    rows = view.rows("checks", [*Group._fields, "metric", "passed", "message"])
    failed = [row for row in rows if not row["passed"]]
    for row in sorted(failed, key=lambda row: (row["segment"] != ALL, row["message"])):
        place = Place(row["model"], row["segment"], row["grain"], row["period"], row["metric"])
        yield Finding("failed", readable(row["message"], row["segment"]), place)
    if passed := len(rows) - len(failed):
        yield Finding("ok", f"{passed:,} of {counted(len(rows), 'check')} passed.")


def _standing_out(view: View) -> Iterator[Finding]:
    by_model = evidence.evidence_by_model(view).values()
    found = (segment for of_model in by_model for segment in of_model.values() if segment.stands_out)
    for segment in sorted(found, key=lambda segment: -segment.z):
        place = Place(segment.row["model"], segment.row["segment"])
        yield Finding("segment", evidence.sentence_of(view, segment), place)


def weak_spots(view: View) -> list[Row]:
    """Every model's first, then every model's second."""
    order = {model: place for place, model in enumerate(view.plan_of("diagnose").heads.scored_models)}
    rows = view.totals("weak_spots")
    return sorted(rows, key=lambda row: (row["rank"], order.get(row["model"], 0), row["model"]))


def _weak_spots(view: View) -> Iterator[Finding]:
    yield from (Finding("spot", f"{row['model']}: {row['message']}") for row in weak_spots(view))
    if not weak_spots(view):
        features = some(view.plan_of("diagnose").searching.feature_columns)
        rows = counted(view.runs["diagnose"]["rows_read"], "row")
        yield Finding("ok", f"No weak spot was confirmed in {features}, from {rows}.")


def _model_warnings(view: View) -> Iterator[Finding]:
    for model in view.models:
        for sentence in (
            _threshold_warning(view, model),
            _auc_warning(view, model),
            None if view.heads.named(model).head in view.heads.classes else _accuracy_warning(view, model),
        ):
            if sentence:
                yield Finding("warning", f"{model}: {sentence}")
    lacking = view.rows("metrics", ["model", "segment"], grain=ALL, note=NOT_COVERED)
    new_models = {row["model"] for row in lacking if row["segment"] == ALL}
    columns = {",".join(segment_values(row["segment"])) for row in lacking if row["model"] not in new_models}
    if added := [*sorted(new_models), *sorted(columns)]:
        yield Finding(
            "warning",
            f"The totals by {some(added)} leave out the days that had expired before they were added. "
            "Compare them with other figures period by period.",
        )
    coverage = [row["label_coverage"] for row in view.totals("class_balance") if row["provisional"]]
    if coverage and min(coverage) >= view.settings.min_label_coverage:
        yield Finding("warning", "The latest periods still wait for labels, so the totals are provisional.")
    elif coverage and min(coverage) > 0:
        share = percent(min(coverage))
        yield Finding("warning", _few_labels_sentence(view, share))


def _few_labels_sentence(view: View, share: str) -> str:
    waiting = {row["head"] for row in view.totals("class_balance") if row["provisional"]} & {
        *view.heads.names
    }
    is_of_some = waiting and (view.heads.has_several_labels or len(waiting) < len(view.shown_heads))
    label = f"a label for {some(sorted(waiting))}" if is_of_some else "a label"
    sentence = f"Only {share} of the rows have {label}, so the totals are provisional."
    for head, other in Inferred.of_json(view.runs["evaluate"].get("inferred")).unnested_labels:
        if head in waiting:
            return (
                f"{sentence} Some rows have {head} although {other} is negative, so its NULLs there count as "
                f"missing. If {head} exists only with {other}, set it to NULL in those rows."
            )
    return sentence


def range_beyond_probabilities(view: View, model: str) -> str:
    """Empty where the model's scores can be probabilities, or it has none."""
    ranges = view.totals("score_distribution", model)
    low = min((row["score_min"] for row in ranges), default=0)
    high = max((row["score_max"] for row in ranges), default=0)
    return f"from {low:.4g} to {high:.4g}" if low < 0 or high > 1 else ""


def _threshold_warning(view: View, model: str) -> str | None:
    scores = range_beyond_probabilities(view, model)
    if not scores or view.heads.thresholds_of(model) != Settings.threshold:
        return None
    return (
        f"the scores run {scores}, so they are not probabilities, and the default threshold of 0.5 may mean "
        "nothing here. Set `threshold`: for logits, even odds are at 0."
    )


def _auc_warning(view: View, model: str) -> str | None:
    auc = view.metric(model, "roc_auc")
    if not auc or not view.heads.has_labels:
        return None
    value, lower, upper = auc["value"], auc["ci_lower"], auc["ci_upper"]
    if value is None:
        return f"AUC is undefined ({auc['note']})."
    has_interval = lower is not None and upper is not None
    if (upper if has_interval else value) < _CHANCE:
        return (
            f"AUC is below 0.5 ({_auc_text(view, auc)}). The positive class may be swapped, "
            "or the score may be that of the other class: see "
            + ("the order of `classes`." if view.heads.classes else "`lower_is_positive`.")
        )
    if UNITS_PREDATED in (auc["note"] or "") or (view.heads.propensity and auc["note"] and not has_interval):
        return None  # the figure itself says so, and the periods have theirs
    if not has_interval:
        things = "units" if view.heads.unit else "rows"
        return f"AUC cannot be told from 0.5: there are too few {things} for an interval."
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
    incidents = find_incidents(view)
    for incident in incidents:
        yield Finding("alert" if incident.is_open else "earlier", incident.text, is_incident=True)
    if alerts.searched and not any(incident.is_open for incident in incidents):
        weak = [alert for alert in alerts.found if not alert.age]
        for alert in weak:
            text = readable(alert.message, alert.place.segment)
            yield Finding("weak", f"{text}. That alone opens no incident.", alert.place)
        latest = f"the latest period ({next(iter(alerts.searched.values()))[-1]})"
        if not alerts.is_any_tested:
            yield Finding("warning", f"Drift was not tested in {latest}.{_not_tested(view, alerts)}")
        elif not weak:
            yield Finding("ok", f"No drift alert in {latest}.{_not_tested(view, alerts)}")
    if alerts.unlabelled:
        yield Finding("labels", _unlabelled_sentence(view, next(iter(alerts.searched)), alerts.unlabelled))


def _not_tested(view: View, alerts: Alerts) -> str:
    """A sentence, or nothing. Segments are named only for what their model's total was tested for."""
    plan = view.plan_of("monitor")
    of_totals = {(row["model"], row["signal"]) for row in alerts.untested if row["segment"] == ALL}
    found: dict[tuple[str | None, bool], list[Row]] = defaultdict(list)
    for row in sorted(alerts.untested, key=lambda row: (row["segment"] != ALL, row["segment"], row["model"])):
        if row["segment"] == ALL or (row["model"], row["signal"]) not in of_totals:
            found[row["reason"], row["segment"] == ALL].append(row)
    parts = []
    for (reason, is_total), rows in found.items():
        signals = sorted({row["signal"] for row in rows}, key=TESTED_SIGNALS.index)
        models, segments = (dict.fromkeys(row[key] for row in rows) for key in ("model", "segment"))
        whose = f" of {some(models, _MOST_NAMES)}" * (len(models) < len(view.models))
        where = f" in {some(map(wording.segment_title, segments), _MOST_NAMES)}" * (not is_total)
        why = f" ({Reason[reason.upper()].value.removeprefix('not tested: ')})" if reason else ""
        parts.append(some(map(signal_title, signals)) + whose + where + why)
    parts += ["all that needs labels"] * (not plan.heads.has_labels)
    parts += ["whether newer rows are late (set `expect_within`)"] * (not plan.settings.expect_within)
    return f" Not tested: {'; '.join(parts)}." if parts else ""


def _unlabelled_sentence(view: View, grain: str, periods: list[str]) -> str:
    unit = grain if grain in GRAINS else "period"
    last = f"{counted(len(periods), unit)} ({wording.span(periods)}) were"
    last = last if len(periods) > 1 else f"{unit} ({periods[0]}) was"
    projected = " and a projection from the first labels" if view.settings.label_window else ""
    return f"The last {last} not tested for lack of labels, except by signals that need none{projected}."
