"""What matters in a result, in sentences. The terminal, the notebook and the report all show these."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from typing import Literal, NamedTuple

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.periods import GRAINS
from binmetrics_spark.drift.wording import TESTED_SIGNALS, Reason, signal_title
from binmetrics_spark.errors import counted, some
from binmetrics_spark.report import evidence, fairness, wording
from binmetrics_spark.report.caveats import caveat_of
from binmetrics_spark.report.incidents import Alerts, Incident, find_alerts, find_incidents
from binmetrics_spark.report.input_sentences import input_sentences
from binmetrics_spark.report.model_warnings import doubts
from binmetrics_spark.report.verdicts import pairing_sentences, verdict_sentences
from binmetrics_spark.report.view import Place, Row, View
from binmetrics_spark.report.wording import readable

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
    "alert": "Incident",
    "warning": "Warning",
    "spot": "Weak spot",
    "segment": "Weak segment",
    "fairness": "Fairness",
    "verdict": "Verdict",
    "weak": "Weak alert",
    "earlier": "Past incident",
    "paired": "Paired",
    "unpaired": "Unpaired",
    "labels": "Labels",
    "blocked": "Blocked",
    "filtered": "Filtered",
    "duplicates": "Duplicates",
    "ok": "OK",
}
NO_DRIFT = "No drift alert"
_CAN_BE_MANY = ("failed", "alert", "spot", "segment", "fairness")
_MOST_NAMES = 3


class Finding(NamedTuple):
    level: Level
    text: str
    places: tuple[Place, ...] = ()  # one for each model that shares it
    advice: str = ""  # the next step, if one is called for
    section: str = ""  # of the report, if no place shows it
    subject: Hashable = None  # what findings of several models have in common, if they are one
    model: str = ""  # whose it is, if the text does not say
    incident: Incident | None = None

    @property
    def title(self) -> str:
        return LEVELS[self.level]

    @property
    def needs_attention(self) -> bool:
        return self.level in ("failed", "alert", "warning") or (bool(self.advice) and self.level != "earlier")

    @property
    def lead(self) -> str:
        """An incident's first sentence, a verdict without its segments, and all of any other."""
        if self.incident:
            return self.text.partition(self.incident.lead)[0] + self.incident.lead
        return re.split(r"(?<=\)\.) (?=Of )", self.text)[0] if self.level == "verdict" else self.text


def findings_of(view: View, job: str | None = None, alerts: Alerts | None = None) -> list[Finding]:
    """Of one job or of all, the gravest first."""
    found: list[Finding] = []
    for name in filter(lambda name: job in (None, name), view.runs):
        prefix, warning = caveat_of(view, name)
        own = _said_once(_of_job(view, name, alerts, is_first=bool(job) or name == next(iter(view.runs))))
        found += [finding._replace(text=prefix + finding.text) for finding in own]
        found += [Finding("warning", warning, section="details")] if warning else []
    distinct = {finding.text: finding._replace(text=readable(finding.text)) for finding in found}
    return sorted(distinct.values(), key=lambda finding: [*LEVELS].index(finding.level))


def _said_once(findings: Iterable[Finding]) -> Iterator[Finding]:
    """The first model's figures stand for those that share a finding."""
    alike = defaultdict(list)
    for number, finding in enumerate(findings):
        alike[finding.level, number if finding.subject is None else finding.subject].append(finding)
    for first, *others in alike.values():
        same = [each.model for each in (first, *others) if each.model and each.text == first.text]
        text = f"{some(same, _MOST_NAMES)}: " * bool(same) + first.text
        names = (each.model or each.places[0].model for each in others if each.text != first.text)
        if rest := [*dict.fromkeys(names)]:
            text = f"{text.removesuffix('.')}. Likewise for {some(rest, _MOST_NAMES)}."
        yield first._replace(text=text, places=tuple(at for each in (first, *others) for at in each.places))


def _of_job(view: View, job: str, alerts: Alerts | None, is_first: bool) -> Iterator[Finding]:
    run = view.runs[job]
    # An evaluation's failures are its checks and a monitor's its incidents, so they are not repeated.
    if job == "evaluate":
        yield from (*_checks(view), *_doubts(view), *_standing_out(view), *_fairness(view))
    elif job == "diagnose":
        yield from _weak_spots(view)
    elif job == "compare":
        yield from (Finding("verdict", sentence, section="models") for sentence in verdict_sentences(view))
        yield from (Finding(*pairing) for pairing in pairing_sentences(view))
        advice = "Keep the baseline."
        yield from (Finding("failed", text, (), advice, "models") for text in run.get("failures") or ())
    else:
        yield from _drift(view, alerts or find_alerts(view))
    yield from (Finding(*found) for found in input_sentences(view, job, is_first=is_first))
    section = "spots" if job == "diagnose" and weak_spots(view) else "details"
    yield from (Finding("warning", sentence, section=section) for sentence in run.get("warnings") or ())


def shortlist(findings: list[Finding], most: int) -> tuple[list[Finding], list[Finding]]:
    """What to show, and the rest. Only the kinds that can run to thousands are cut."""
    first, rest, seen = list[Finding](), list[Finding](), Counter[Level]()
    for finding in findings:
        # Earlier alerts only get the room that the latest leave.
        kind = "alert" if finding.level in ("weak", "earlier") else finding.level
        seen[kind] += 1
        (rest if kind in _CAN_BE_MANY and seen[kind] > most else first).append(finding)
    return first, rest


def with_advice(findings: list[Finding]) -> Iterator[Finding]:
    """For where there is no report to look at. Findings of a kind share a next step, which is said once."""
    said = {""}
    for finding in findings:
        is_new = finding.needs_attention and finding.advice not in said
        said.add(finding.advice)
        text = f"{finding.text.removesuffix('.')}. {finding.advice}" if is_new else finding.text
        yield finding._replace(text=text)


def _checks(view: View) -> Iterator[Finding]:
    rows = view.rows("checks", [*Group._fields, "check", "metric", "passed", "message"])
    failed = [row for row in rows if not row["passed"]]
    order = {model: place for place, model in enumerate(view.models)}
    for row in sorted(
        failed, key=lambda row: (row["segment"] != ALL, order.get(row["model"], 0), row["message"])
    ):
        place = Place(row["model"], row["segment"], row["grain"], row["period"], row["metric"])
        advice = (
            "Look at the report's charts for when it fell short, or change the check if it asks too much."
        )
        subject = row["check"], place._replace(model="")
        yield Finding("failed", readable(row["message"], row["segment"]), (place,), advice, subject=subject)
    passed = {row["check"] for row in rows} - {row["check"] for row in failed}
    if held := [text for text in view.settings.check if text in passed] or sorted(passed):
        checked = {(row["check"], row["model"]) for row in rows}
        is_of_all = len(view.models) > 1 and {*product(held, view.models)} <= checked
        yield Finding("ok", f"Passed{' for every model' * is_of_all}: {'; '.join(held)}.")


def _doubts(view: View) -> Iterator[Finding]:
    for text, advice, model in doubts(view):
        subject = (re.sub(r"\d[\d.e+-]*", "", text), advice) if model else None
        yield Finding("warning", text, (Place(model),) * bool(model), advice, "details", subject, model)


def _standing_out(view: View) -> Iterator[Finding]:
    by_model = evidence.evidence_by_model(view).values()
    found = [segment for of_model in by_model for segment in of_model.values() if segment.stands_out]
    strongest: dict[tuple[str, str], float] = {}
    for each in sorted(found, key=lambda each: -each.z):
        strongest.setdefault((each.row["segment"], each.fault), each.z)
    for each in sorted(found, key=lambda each: -strongest[each.row["segment"], each.fault]):
        model, segment = each.row["model"], each.row["segment"]
        text, subject = evidence.sentence_of(view, each), (segment, each.fault, bool(each.also))
        is_calibration = each.row["metric"] == evidence.CALIBRATION and not each.also
        advice = (
            "Recalibrate for these rows." if is_calibration else "Look for features that suit these rows."
        )
        advice += (
            " To see where the scores are wrong, run `diagnose` on the same input with --feature COLUMN."
            * ("diagnose" not in view.runs)
        )
        yield Finding("segment", text, (Place(model, segment),), advice, "segments", subject, model)


def _fairness(view: View) -> Iterator[Finding]:
    for protected in fairness.protected_columns(view):
        gaps = tuple(
            (gap.name, gap.difference["lowest"], gap.difference["highest"]) for gap in protected.clearest_gaps
        )
        advice = "Decide whether such a gap is acceptable." * bool(gaps)
        text, subject = fairness.sentence_of(view, protected), (protected.column, gaps)
        yield Finding("fairness", text, (), advice, "fairness", subject if gaps else text, protected.model)


def weak_spots(view: View) -> list[Row]:
    """Every model's first, then every model's second."""
    order = {model: place for place, model in enumerate(view.plan_of("diagnose").heads.scored_models)}
    rows = view.totals("weak_spots")
    return sorted(rows, key=lambda row: (row["rank"], order.get(row["model"], 0), row["model"]))


def _weak_spots(view: View) -> Iterator[Finding]:
    advice = "Check the features of these rows, then recalibrate or retrain for them."
    for row in weak_spots(view):
        yield Finding(
            "spot", row["message"], (), advice, "spots", (row["condition"], row["kind"]), row["model"]
        )
    if not weak_spots(view):
        features = some(view.plan_of("diagnose").searching.feature_columns)
        rows = counted(view.runs["diagnose"]["rows_read"], "row")
        yield Finding("ok", f"No weak spot was confirmed in {features}, from {rows}.")


def _drift(view: View, alerts: Alerts) -> Iterator[Finding]:
    incidents = find_incidents(view)
    for incident in incidents:
        yield Finding(
            "alert" if incident.is_open else "earlier", incident.text, (), incident.advice, incident=incident
        )
    if alerts.searched and not any(incident.is_open for incident in incidents):
        weak = [alert for alert in alerts.found if not alert.age]
        for alert in weak:
            text = readable(alert.message, alert.place.segment)
            yield Finding(
                "weak", f"{text}. That is too weak to open an incident, so see if it lasts.", (alert.place,)
            )
        latest = f"the latest period ({next(iter(alerts.searched.values()))[-1]})"
        if not alerts.is_any_tested:
            yield Finding(
                "warning", f"Drift was not tested in {latest}.{_not_tested(view, alerts)}", section="time"
            )
        elif not weak:
            yield Finding("ok", f"{NO_DRIFT} in {latest}.{_not_tested(view, alerts)}")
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
    parts += ["anything that needs labels"] * (not plan.heads.has_labels)
    parts += ["whether newer rows are late (set `expect_within`)"] * (not plan.settings.expect_within)
    return f" Not tested: {'; '.join(parts)}." if parts else ""


def _unlabelled_sentence(view: View, grain: str, periods: list[str]) -> str:
    unit = grain if grain in GRAINS else "period"
    last = f"{counted(len(periods), unit)} ({wording.span(periods)}) were"
    last = last if len(periods) > 1 else f"{unit} ({periods[0]}) was"
    projected = ", and projections from the first labels" if view.settings.label_window else ""
    return (
        f"The last {last} not fully tested, because labels are still arriving. The tests covered only the "
        f"figures that need no labels{projected}."
    )
