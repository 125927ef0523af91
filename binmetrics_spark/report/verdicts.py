"""The comparison of models, in words."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.errors import counted, some
from binmetrics_spark.metrics.threshold import most_usual
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import caveat_of, data_of, is_stale
from binmetrics_spark.report.view import Row, View, rows_by
from binmetrics_spark.spelling import all_digits
from binmetrics_spark.tables.comparison_rows import CURVES_CROSS, PROVISIONAL
from binmetrics_spark.tables.metric_rows import ALLOWED_ONLY

_RELATIONS = {
    "better": "ranks better than",
    "worse": "ranks worse than",
    "no clear difference": "is not clearly better or worse than",
}
_UNDECIDED = " That does not show that they are equal. To narrow the interval, collect more data."
_CURVES = {
    "dominates": " Its ROC curve is never below the other.",
    "dominated": " Its ROC curve is never above the other.",
    "indistinguishable": " The ROC curves cannot be told apart.",
}
_METRIC_ORDER = (
    *("roc_auc", "average_precision", "precision", "recall"),
    *("log_loss", "normalized_entropy", "brier", "calibration_distance", "accuracy"),
)
_MOST_NAMED_SEGMENTS = 5


class Challenger(NamedTuple):
    """Its rows of `comparison`."""

    model: str
    totals: list[Row]
    segments: list[Row]


def challengers(view: View) -> list[Challenger]:
    totals = rows_by(_total_differences(view), "model")
    segments = rows_by(_segment_differences(view), "model")
    return [Challenger(model, rows, segments[model]) for model, rows in totals.items()]


def verdict_sentences(view: View) -> Iterator[str]:
    """One for each challenger."""
    confidence = view.settings_of("compare").confidence
    for _, totals, segments in challengers(view):
        for row in totals:
            if row["metric"] == "roc_auc":
                start = "Provisional, until more labels arrive: " * _is_provisional(view, row)
                yield (
                    start
                    + _overall(row, confidence)
                    + _losses(view, row)
                    + _curves(row)
                    + _segments(segments)
                )


def short_verdicts(view: View) -> list[str]:
    """Without figures, and only if they are of the rows that were evaluated."""
    sentences = []
    for row in () if caveat_of(view, "compare").prefix else _total_differences(view):
        if row["metric"] == "roc_auc" and row["verdict"]:
            but = ", but is worse in other ways" * bool(row["verdict"] != "worse" and _losses(view, row))
            caveat = " (provisional)" * _is_provisional(view, row)
            sentences.append(
                f"{row['model']} {_RELATIONS[row['verdict']]} {row['baseline']} by ROC AUC{but}{caveat}."
            )
    return sentences


def _is_provisional(view: View, row: Row) -> bool:
    warnings = view.runs["compare"].get("warnings") or ()
    balances = (of for model in (row["model"], row["baseline"]) for of in view.totals("class_balance", model))
    is_of_evaluation = not caveat_of(view, "compare").prefix and any(of["provisional"] for of in balances)
    return is_of_evaluation or any(text.startswith(PROVISIONAL) for text in warnings)


def pairing_sentences(view: View) -> Iterator[tuple[Literal["paired", "unpaired"], str]]:
    data = "" if is_stale(view, "compare") else data_of(view, "compare")  # a stale job's prefix says it
    settings = view.settings_of("compare")
    for row in _total_differences(view):
        if row["metric"] == "roc_auc":
            rows = counted(row["rows"], "labelled row")
            both = f"{row['model']} and {row['baseline']}"
            if row["paired"] is not False:  # older comparisons have NULL
                yield "paired", f"{both} both scored {rows}{data}."
                continue
            sentence = f"{both} served different rows, {rows} in all{data}. So they are compared unpaired, "
            sentence += "which is fair only if the traffic was split at random."
            if settings.model_column and not settings.id:
                sentence += " If they scored the same requests, name the request's column in --id."
            yield "unpaired", sentence


def compared_at(view: View, row: Row) -> str:
    """A row's threshold is the challenger's, and the baseline's may be another."""
    own, other = map(view.plan_of("compare").heads.thresholds_of, (row["model"], row["baseline"]))
    against = other[min(own.index(row["threshold"]), len(other) - 1)]
    return all_digits(row["threshold"]) + (
        f" against {all_digits(against)}" if against != row["threshold"] else ""
    )


def _total_differences(view: View) -> list[Row]:
    """Those at one threshold or at none, AUC first."""
    heads = view.plan_of("compare").heads

    def shown(model: str) -> float:
        known = heads.thresholds_of(model)
        return view.threshold_of(model) if view.threshold_of(model) in known else most_usual(known)

    rows = [row for row in view.totals("comparison") if row["threshold"] in (None, shown(row["model"]))]
    return sorted(rows, key=lambda row: (row["model"], _rank(row)))


def _segment_differences(view: View) -> list[Row]:
    """Of AUC, over all periods. Clear losses come first, then clear gains, each the largest first."""
    rows = view.rows("comparison", grain=ALL, metric="roc_auc")
    order = {"worse": 0, "better": 1}
    return sorted(
        (row for row in rows if row["segment"] != ALL),
        key=lambda row: (order.get(row["verdict"], 2), -abs(row["difference"] or 0), row["segment"]),
    )


def _overall(row: Row, confidence: float) -> str:
    if row["verdict"] is None:
        return f"{row['model']} cannot be compared with {row['baseline']}: {row['note']}."
    interval = wording.difference_interval("roc_auc", row["ci_lower"], row["ci_upper"])
    change = wording.difference("roc_auc", row["difference"])
    return (
        f"{row['model']} {_RELATIONS[row['verdict']]} {row['baseline']}: AUC {_values(row)} "
        f"({change}, {wording.level(confidence)} interval {interval})."
    ) + (_UNDECIDED if row["verdict"] == "no clear difference" else "")


def _losses(view: View, auc: Row) -> str:
    """The other metrics that got clearly worse, at any threshold."""
    rows = [row for row in view.totals("comparison", auc["model"]) if row["verdict"] == "worse"]
    losses = []
    for row in sorted(rows, key=lambda row: (row["threshold"] is not None, _rank(row), row["threshold"])):
        if (metric := row["metric"]) != "roc_auc":
            at = "" if row["threshold"] is None else f" at {compared_at(view, row)}"
            losses.append(f"{wording.metric_name(metric)}{at} ({_values(row)})")
    start = "It is also" if auc["verdict"] == "worse" else "But it is"
    return f" {start} clearly worse in {some(losses)}." if losses else ""


def _values(row: Row) -> str:
    value, baseline = (wording.metric_value(row["metric"], row[name]) for name in ("value", "baseline_value"))
    return f"{value} against {baseline}"


def _rank(row: Row) -> int:
    return [*_METRIC_ORDER, row["metric"]].index(row["metric"])


def _curves(row: Row) -> str:
    """Most curves cross somewhere by chance. The row has a note only where that is not all."""
    if row["verdict"] and row["note"] not in (None, ALLOWED_ONLY):
        return f" {'By more than chance,' if row['note'].startswith(CURVES_CROSS) else 'But'} {row['note']}."
    return _CURVES.get(row["roc_relation"], "")


def _segments(rows: list[Row]) -> str:
    if not rows:
        return ""
    verdicts = Counter(row["verdict"] for row in rows)
    worse = [wording.segment_title(row["segment"]) for row in rows if row["verdict"] == "worse"]
    losses = f"{len(worse):,} ({some(worse, _MOST_NAMED_SEGMENTS)})" if worse else "none"
    gains = f"{verdicts['better']:,}" if verdicts["better"] else "none"
    return f" Of {counted(len(rows), 'segment')}, it is better in {gains} and worse in {losses}."
