"""What became of the input's rows and labels, in sentences."""

import textwrap
from collections.abc import Iterator
from typing import Literal

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.label_window import NEWEST_STEPS, LabelWindow
from binmetrics_spark.errors import counted
from binmetrics_spark.report.view import View
from binmetrics_spark.spelling import percent

_MOST_CHARACTERS = 200  # of a condition
_MOST_MODELS = 3


def input_sentences(
    view: View, job: str, is_first: bool
) -> Iterator[tuple[Literal["labels", "blocked", "filtered", "duplicates"], str]]:
    """Of several jobs, only the first tells of what they have in common."""
    run, settings = view.runs[job], view.settings_of(job)
    has_joined = job != "monitor" and (run.get("labels_matched") is not None or run.get("as_of"))
    if is_first and has_joined and (sentences := f"{_matches(view, job)} {_finality(view, job)}".strip()):
        yield "labels", sentences
    if is_first and run.get("blocked_share") is not None:
        yield "blocked", " ".join(_blocked(view, job))
    if run.get("rows_filtered") is not None:
        condition = textwrap.shorten(settings.where or "", _MOST_CHARACTERS)
        unread = f", and {counted(run['files_pruned'], 'file')} unread" if run["files_pruned"] else ""
        yield "filtered", f"`where` left out {counted(run['rows_filtered'], 'row')}{unread}: {condition}"
    if (copies := run.get("rows_duplicate")) is not None:
        yield "duplicates", f"{counted(copies, 'row')} repeated an id, model and day, and did not count."


def _matches(view: View, job: str) -> str:
    run, window = view.runs[job], LabelWindow.of(view.plan_of(job).joining)
    fates = {"matched": "matched", "late": "came too late", "unmatched": "matched nothing"}
    known = [
        name
        for name in fates
        if run[f"labels_{name}"] is not None and (name != "late" or window.length is not None)
    ]
    sentence = ", ".join(f"{run[f'labels_{name}']:,} {fates[name]}" for name in known) + "." * bool(known)
    if "unmatched" in known or not run.get("newest_labels"):
        return sentence
    cut_off = " Labels of rows after `until` cannot match." * bool(view.settings_of(job).until)
    steps = f"{NEWEST_STEPS} {'hours' if window.hourly else 'days'}"
    newest = f"{run['newest_labels']:,} came, and {run['newest_labels_matched']:,} of those matched"
    return f"{sentence} In the last {steps} {newest}.{cut_off}"


def _finality(view: View, job: str) -> str:
    run, grain = view.runs[job], view.finest_grain
    if not (through := run["final_through"]):
        return "No period is final yet." * bool(view.settings_of(job).label_window or run.get("open_periods"))
    rows = view.rows("class_balance", ["period", "provisional"], segment=ALL, grain={grain} & {"hour", "day"})
    early = {row["period"] for row in rows if row["provisional"] and row["period"] < through}
    but = f", except for {counted(len(early), grain)} with too few labels" * bool(early)
    return f"The figures are final through {through}{but}."


def _blocked(view: View, job: str) -> Iterator[str]:
    if not view.runs[job]["blocked_share"]:
        yield "No row meets the condition `blocked`."
        return
    has_propensity = bool(view.settings_of(job).propensity)
    yield f"{percent(view.runs[job]['blocked_share'])} of the rows were blocked, and can get no label."
    if has_propensity:
        yield "The rows that were let through at random are weighted to stand in for them."
    else:
        yield (
            "So metrics that need labels describe only the allowed rows. To cover all traffic, give "
            "`propensity`."
        )
    for model in view.models[:_MOST_MODELS] if job == "evaluate" else ():
        precision, recall = rows = [view.metric(model, name) or {} for name in ("precision", "recall")]
        if None in (precision.get("value_min"), recall.get("value_min")):
            continue
        if not has_propensity or recall["ci_lower"] is None:
            ends = [f"{percent(row['value_min'])} to {percent(row['value_max'])}" for row in rows]
            yield f"On all traffic, {model} has a precision of {ends[0]}, and a recall of {ends[1]}."
