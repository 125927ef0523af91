"""When a figure must not be read as current, final or whole. Every summary and chart asks here."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import GRAINS, WINDOW, build_calendar
from binmetrics_spark.drift.timeline import build_timelines
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.errors import some
from binmetrics_spark.metrics.jackknife import OF_UNLABELLED_TOO
from binmetrics_spark.report import wording
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import Row, View
from binmetrics_spark.settings import FIELDS, SCANS

_TABLE_WITH_PERIODS = {"compare": "comparison", "monitor": "drift"}
_FINAL_WITHOUT_LABELS = (*OF_UNLABELLED_TOO, "rows", "score_psi")
# One job may have binned the scores that the other sorted.
_SAME_VALUE = 1e-4
_OF_A_PART = (Reason.INCOMPLETE.code, Reason.FILLING.code)
# Paths are not among them, because the same rows have many.
_CHOOSE_ROWS = (
    *("label", "positive", "negative", "score_element", "lower_is_positive", "weight", "where"),
    *("blocked", "propensity", "deduplicate"),
    *("negatives_kept", "negatives_kept_in_training", "positives_only", "label_window", "since", "until"),
)
_DISAGREE = "`compare` and `evaluate` {}, so their figures may disagree. Run both the same way."
_RUN_AGAIN = {
    "compare": "The comparison is older than the evaluation, and may be of other rows. Run `compare` again.",
    "diagnose": "The weak spots are older than the evaluation, and may have changed. Run `diagnose` again.",
    "monitor": "The drift results are those of an earlier evaluation. Run `monitor` again.",
}


class Caveat(NamedTuple):
    prefix: str = ""  # of each of the job's sentences
    warning: str = ""


def is_stale(view: View, job: str) -> bool:
    """Whether the data was evaluated again after this job read it, and may have changed."""
    run, evaluation = view.runs.get(job, {}), view.runs.get("evaluate", {}).get("run_id")
    read_by = run.get("source_run_id") or run.get("run_id")
    if not (evaluation and read_by and read_by < evaluation):  # ids sort by time
        return False
    # A night that runs `compare` before `evaluate` is in order.
    return not _agrees(view, job)


def caveat_of(view: View, job: str) -> Caveat:
    """Why a job's results may not describe the same rows as the evaluation's."""
    if is_stale(view, job):
        finished = view.runs[job].get("finished_at")
        when = f" ({wording.moment(finished)})" if finished else ""
        return Caveat(f"From an older run{when}{data_of(view, job)}: ", _RUN_AGAIN[job])
    if job not in ("compare", "diagnose") or not {job, "evaluate"} <= view.runs.keys():
        return Caveat()
    if agrees := _agrees(view, job):
        return Caveat()
    own, evaluated = view.settings_of(job), view.settings_of("evaluate")
    shared = [name for name in _CHOOSE_ROWS if job in FIELDS[name].metadata["jobs"]]
    if differing := [f"`{name}`" for name in shared if getattr(own, name) != getattr(evaluated, name)]:
        prefix = f"With another {' and '.join(differing)} than the evaluation: "
        # A search is often narrowed on purpose, and none of its figures stands beside the evaluation's.
        return Caveat(prefix, _DISAGREE.format(f"differ in {some(differing)}") if job == "compare" else "")
    if job == "compare" and (agrees is False or (own.input, own.table) != (evaluated.input, evaluated.table)):
        return Caveat("On other rows than the evaluation: ", _DISAGREE.format("read different rows"))
    return Caveat()


def data_of(view: View, job: str) -> str:
    """The end of a clause. Empty where the job had no periods."""
    span = wording.span(view.finest_periods(_TABLE_WITH_PERIODS[job])) if job in _TABLE_WITH_PERIODS else ""
    return f", on the data of {span}" if span else ""


def independence(view: View, job: str | None = None) -> str:
    """What the intervals and tests of one job, or of all, take to be independent."""
    units = {name: view.settings_of(name).unit for name in view.runs if name in SCANS and job in (None, name)}
    sentences = []
    for unit in dict.fromkeys(units.values()):
        jobs = [f"`{name}`" for name in units if units[name] == unit]
        subject = "Intervals and tests" + f" of {' and '.join(jobs)}" * (len(jobs) < len(units))
        sentences.append(
            f"{subject} account for several rows per {visible(unit)}."
            if unit
            else f"{subject} take rows to be independent. If a user, card or patient has many rows, "
            "name that column in `unit`."
        )
    return " ".join(sentences)


def waits_for_labels(metric: str) -> bool:
    """Whether it is provisional where its group is."""
    return metric not in _FINAL_WITHOUT_LABELS


def is_provisional(row: Row) -> bool:
    """Of a row of `metrics`."""
    return bool(row["provisional"]) and row["value"] is not None and waits_for_labels(row["metric"])


def provisional_coverage(view: View) -> dict[tuple[str, str], float]:
    """(model, segment) -> the share of its rows that have a label, where its totals are provisional."""
    rows = view.rows("class_balance", ["model", "segment", "label_coverage", "provisional"], grain=ALL)
    waiting = (row for row in rows if row["provisional"] and view.heads.has_labels)
    return {(row["model"], row["segment"]): row["label_coverage"] for row in waiting}


def partial_periods(view: View, grain: str) -> set[str]:
    """The weeks, say, of which the data covers only some days. A finer grain or a monitor shows them."""
    evaluated, partial = view.periods("class_balance"), set()
    finer = next((name for name in evaluated if name in ("hour", "day") or WINDOW.fullmatch(name)), grain)
    if grain in GRAINS and finer != grain:
        timeline = build_timelines(build_calendar(evaluated[finer], view.plan.timing), view.plan)[grain]
        partial |= {*compress(timeline.periods, ~timeline.is_complete)}
    if not (is_stale(view, "monitor") or WINDOW.fullmatch(grain)):
        rows = view.rows("drift", ["period", "reason"], segment=ALL, grain=grain, signal="rows")
        partial |= {row["period"] for row in rows if row["reason"] in _OF_A_PART}
    return partial


def _agrees(view: View, job: str) -> bool | None:
    """Whether a comparison's totals are the evaluation's. None where there are none to go by."""
    compared = view.totals("comparison") if job == "compare" else []
    agreements = [each for row in compared if row["threshold"] is None for each in _agreements_of(view, row)]
    return all(agreements) if agreements else None


def _agreements_of(view: View, compared: Row) -> Iterator[bool]:
    """For each of its two models that was evaluated: whether on as many labels, and with the same value."""
    values = {compared["baseline"]: compared["baseline_value"], compared["model"]: compared["value"]}
    for model, value in values.items():
        if value is None or not (metric := view.metric(model, compared["metric"])):
            continue
        (balance,) = view.totals("class_balance", model)
        ends = [metric[name] for name in ("value", "value_min", "value_max") if metric[name] is not None]
        if (balance["positives"] or 0) + (balance["negatives"] or 0) == compared["rows"]:
            yield bool(ends) and min(ends) - _SAME_VALUE <= value <= max(ends) + _SAME_VALUE
        # A model that scored more rows than the other was compared on only some of them.
        elif not any(map(view.heads.has_own_rows, values)):
            yield False
