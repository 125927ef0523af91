"""The answer that the report opens with: whether anything needs action, and how good the model is."""

from collections import Counter
from typing import Literal, NamedTuple

from binmetrics_spark.errors import counted
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import is_provisional, is_stale
from binmetrics_spark.report.findings import NO_DRIFT, Finding
from binmetrics_spark.report.heads import title_of
from binmetrics_spark.report.verdicts import short_verdicts
from binmetrics_spark.report.view import View
from binmetrics_spark.spelling import all_digits, percent


class Conclusion(NamedTuple):
    state: Literal["act", "look", "fine"]
    title: str
    quality: str
    aside: str = ""


def conclusion_of(view: View, findings: list[Finding]) -> Conclusion:
    """It claims no more than was tested: a model is good enough only by its owner's checks."""
    levels, quality = Counter(finding.level for finding in findings), " ".join(_quality(view))
    is_current = "monitor" in view.runs and not is_stale(view, "monitor")
    failed, incidents = levels["failed"], levels["alert"] * is_current
    others = sum(finding.needs_attention for finding in findings) - failed - incidents
    if failed or incidents:
        less_urgent = f"{counted(others, 'other finding')} {_are(others)} less urgent." * bool(others)
        faults = [f"{counted(failed, 'check')} failed"] * bool(failed)
        faults += [f"{counted(incidents, 'incident')} {_are(incidents)} open"] * bool(incidents)
        return Conclusion("act", f"Action needed: {' and '.join(faults)}.", quality, less_urgent)
    has_checks = bool(view.settings_of("evaluate").check)
    is_watched = is_current and any(f.level == "weak" or f.text.startswith(NO_DRIFT) for f in findings)
    known = " and ".join(["every check passed"] * has_checks + ["no incident is open"] * is_watched)
    unknown = " and ".join(
        ["no check is set"] * (not has_checks) + ["drift was not tested"] * (not is_watched)
    )
    if others:
        title = f"{counted(others, 'finding')} {_are(others)} worth a look"
        return Conclusion("look", f"{title}, though {known}." if known else f"{title}.", quality)
    if quality and not view.models:  # only a comparison, whose verdict is the answer
        return Conclusion("look", quality, "")
    if not known:
        return Conclusion("fine", f"Nothing looks wrong, but {unknown}.", quality)
    return Conclusion("fine", f"No action needed: {known}." + f" But {unknown}." * bool(unknown), quality)


def _are(number: int) -> str:
    return "is" if number == 1 else "are"


def _quality(view: View) -> list[str]:
    together = [*filter(view.heads.is_of_all_classes, view.models)]
    first = [_of_model(view, model) for model in (together or view.models)[:1]]
    return [*filter(None, first), *short_verdicts(view)[:2]]


def _of_model(view: View, model: str) -> str:
    rows = {name: view.metric(model, name) for name in ("precision", "recall", "accuracy")}
    known = {name: row for name, row in rows.items() if row and row["value"] is not None}
    if not {"recall", "accuracy"} & known.keys():
        return ""
    shares, first = {name: percent(row["value"]) for name, row in known.items()}, next(iter(known.values()))
    start = "" if first["threshold"] is None else f"At threshold {all_digits(first['threshold'])}, "
    name = wording.readable(model) if view.heads.is_of_all_classes(model) else title_of(view, model)
    name = "the model" if len(view.models) == 1 and start else name
    name = f"the weakest, {name}," if len(view.heads.names) > 1 and "recall" in known else name
    if "recall" not in known:
        says = f"is right for {shares['accuracy']} of the rows"
    elif "precision" in known:
        says = f"finds {shares['recall']} of the positives, "
        says += f"and {shares['precision']} of the rows that it flags are positive"
    else:
        says = "flags no row, and so finds no positive"
    return f"{start}{name} {says}{' (provisional, until more labels arrive)' * is_provisional(first)}."
