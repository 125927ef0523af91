"""The few numbers that every summary shows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from binmetrics_spark.errors import counted, some
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import is_provisional
from binmetrics_spark.report.findings import auc_meaning, range_beyond_probabilities
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import Row, View, rows_by
from binmetrics_spark.spelling import all_digits, percent

_METRICS = (
    "roc_auc",
    "average_precision",
    "macro_roc_auc",
    "macro_average_precision",
    "precision",
    "recall",
    "f1",
    "accuracy",
    "top_2_accuracy",
    "macro_f1",
    "weighted_f1",
    "amount_precision",
    "amount_recall",
)
_WITHOUT_LABELS = ("flagged_rate",)
_WITHOUT_MODEL = ("positive_rate", "label_coverage")


class Figure(NamedTuple):
    title: str
    value: str
    interval: str
    note: str
    is_provisional: bool = False
    number: float | None = None  # the value before it was spelt

    @property
    def remark(self) -> str:
        """The small print."""
        return ", ".join(filter(None, ["provisional" * self.is_provisional, self.interval, self.note]))


class Matrix(NamedTuple):
    """Rows are actual classes and columns are predicted."""

    classes: list[str]
    counts: list[list[float]]
    classes_left_out: int = 0

    @property
    def remark(self) -> str:
        return f"{self.classes_left_out:,} smaller classes are in the class_confusion table"


class Headline(NamedTuple):
    model: str
    meaning: str
    threshold: str  # empty for logged decisions
    figures: list[Figure]
    matrix: Matrix | None


def headlines(view: View, most_classes: int) -> list[Headline]:
    """Single classes are in the table of heads instead."""
    models = filter(view.heads.is_of_all_classes, view.models) if view.heads.classes else view.models
    return [_headline(view, model, most_classes) for model in models]


def scope(view: View) -> str:
    """How many rows there are, and of which classes."""
    if not view.models:
        return ""
    heads, balances = view.heads, view.totals("class_balance")
    if heads.has_several_labels:
        of_heads = (
            sum(row["rows"] for row in own) if heads.model_column else own[0]["rows"]
            for own in rows_by(balances, "head").values()
        )
        return f"{len(heads.names)} labels, on up to {counted(max(of_heads), 'row')}"
    first = heads.first_model if heads.classes or heads.model_column else view.models[0]
    balances = [row for row in balances if heads.column_of(row["model"]) == first]

    def total(column: str) -> Any:
        return sum(balance[column] or 0 for balance in balances)

    of_models = f" of {counted(len(balances), 'model')}" if view.settings.model_column else ""
    parts = [
        counted(total("rows"), "row") + of_models,
        *[f"{len(heads.classes):,} classes"] * bool(heads.classes),
    ]
    if labelled := total("positive_weight") + total("negative_weight"):
        weighted = " by weight" if view.heads.is_weighted else ""
        share = percent(total("positive_weight") / labelled)
        parts.append(f"{total('positives'):,} positive ({share}{weighted})")
    parts += [f"{total(kind):,} {kind}" for kind in ("unlabelled", "blocked", "invalid") if total(kind)]
    return ", ".join(parts)


def reading_notes(view: View, models: list[Headline]) -> Iterator[str]:
    """How the settings shape the figures."""
    settings = view.settings
    thresholds = {model.model: model.threshold for model in models if model.threshold}
    if view.heads.classes:
        thresholds = {visible(model): all_digits(view.threshold_of(model)) for model in view.scored_models}
    if thresholds:
        each = some(f"{threshold} for {model}" for model, threshold in thresholds.items())
        shown = each if len({*thresholds.values()}) > 1 else min(thresholds.values())
        yield f"A row is flagged when its score is {wording.flagging(settings)} {shown}."
    absent = "has no calibration, log loss or Brier score: they need probabilities,"
    for model in view.scored_models[: 1 if view.heads.classes else None] if view.heads.has_labels else ():
        if scores := range_beyond_probabilities(view, model):
            yield f"{model} {absent} and its scores run {scores}."
        elif settings.lower_is_positive:
            yield f"{model} {absent} which `lower_is_positive` rules out."
    if settings.weight:
        yield f"Counts and rates are weighted by {settings.weight}."
    if settings.propensity:
        yield f"In metrics of labels, an allowed row stands for 1 / {settings.propensity} rows."
    if settings.negatives_kept < 1:
        yield f"Each logged negative stands for {wording.count(1 / settings.negatives_kept)}."
    if settings.negatives_kept_in_training < 1:
        share = wording.level(settings.negatives_kept_in_training)
        yield f"Probabilities are corrected for training on {share} of the negatives. Scores are as logged."
    if settings.amount:
        yield f"Amount precision and amount recall go by {settings.amount}."


def figure_of(row: Row) -> Figure:
    metric = row["metric"]
    return Figure(
        wording.metric_title(metric),
        wording.metric_value(metric, row["value"]),
        wording.metric_interval(metric, row["ci_lower"], row["ci_upper"]),
        row["note"] or "",
        is_provisional(row),
        row["value"],
    )


def class_matrix(rows: list[Row], most_classes: int) -> Matrix | None:
    """Of the classes with the most rows."""
    cells = {(row["actual"], row["predicted"]): row["count"] for row in rows}
    sizes: Counter[str] = Counter()
    for pair, size in cells.items():
        for name in pair:
            sizes[name] += size
    largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:most_classes]
    classes = sorted(largest, key=lambda name: (len(name) if name.isdigit() else 1000, name))
    counts = [[cells.get((actual, predicted), 0.0) for predicted in classes] for actual in classes]
    return Matrix([visible(name) for name in classes], counts, len(sizes) - len(classes)) if cells else None


def binary_matrix(rows: list[Row]) -> Matrix | None:
    """Of a group's rows of `confusion` at one threshold: one, or none."""
    for row in rows:
        counts = [[row["tp"], row["fn"]], [row["fp"], row["tn"]]]
        if any(map(any, counts)):
            return Matrix(["positive", "negative"], counts)
    return None


def _headline(view: View, model: str, most_classes: int) -> Headline:
    for names in (_METRICS, _WITHOUT_LABELS, _WITHOUT_MODEL):
        rows = [row for name in names if (row := view.metric(model, name))]
        if any(row["value"] is not None for row in rows):
            break
    threshold = next((all_digits(row["threshold"]) for row in rows if row["threshold"] is not None), "")
    shown = list(filter(view.is_shown, view.totals("confusion", model)))
    matrix = class_matrix(view.totals("class_confusion", model), most_classes) or binary_matrix(shown)
    meaning = "holds logged decisions" if view.heads.has_decisions(model) else ""
    meaning = auc_meaning(view, model) or meaning
    if view.heads.has_own_rows(model):
        (balance,) = view.totals("class_balance", model)
        meaning = f"{meaning or 'is judged'} on its {counted(balance['rows'], 'row')}"
        meaning += f", {balance['unlabelled']:,} of them unlabelled" * (
            0 < balance["unlabelled"] < balance["rows"]
        )
    return Headline(visible(model), meaning, threshold, list(map(figure_of, rows)), matrix)
