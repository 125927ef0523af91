"""The few numbers that every summary shows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from binmetrics_spark.errors import counted, some
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import is_provisional
from binmetrics_spark.report.matrix import Matrix, binary_matrix, class_matrix
from binmetrics_spark.report.model_warnings import range_beyond_probabilities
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
    "majority_accuracy",
    "top_2_accuracy",
    "macro_f1",
    "weighted_f1",
)
_FIRST_IF_RARE = ("precision", "recall", "average_precision")
_ON_REQUEST = ("amount_precision", "amount_recall", "group_auc", "partial_auc")
# A title, and the metric that the goal makes the most of.
_GOALS = {
    "max_fpr": ("Recall at FPR <= {share}", "recall"),
    "min_precision": ("Recall at precision >= {share}", "recall"),
    "min_recall": ("Precision at recall >= {share}", "precision"),
    "top_k": ("Precision in the top {rows}", "precision"),
    "min_cost": ("Lowest cost", "cost"),
}
_HINTS = {
    "precision": "of flagged rows are positive",
    "recall": "of positives are flagged",
    "average_precision": "precision over all thresholds",
    "roc_auc": "ranking: 0.5 is chance, 1 perfect",
    "f1": "balances precision and recall",
    "accuracy": "of all decisions are right",
    "majority_accuracy": "always guessing the larger class",
}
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


class KeyRow(NamedTuple):
    title: str
    cells: list[Figure | None]  # one for each model
    metric: str = ""

    @property
    def hint(self) -> str:
        return _HINTS.get(self.metric, "")


class KeyTable(NamedTuple):
    """A column for each model."""

    models: list[str]
    titles: list[str]
    setting: list[KeyRow]  # what each is judged on
    figures: list[KeyRow]
    counts: list[KeyRow]
    asked: list[KeyRow]  # what the settings ask for beyond those
    notes: list[str]  # those that several figures have
    matrices: list[tuple[str, Matrix]]  # of more than two classes


def key_table(view: View, most_classes: int) -> KeyTable:
    """Single classes are in the table of heads instead."""
    models = [*filter(view.heads.is_of_all_classes, view.models)] if view.heads.classes else view.models
    leading = _FIRST_IF_RARE if any(map(view.has_rare_positives, models)) else ()
    choices = (dict.fromkeys([*leading, *_METRICS]), _WITHOUT_LABELS, _WITHOUT_MODEL)
    figures = next((rows for names in choices if _has_values(rows := _metric_rows(view, models, names))), [])
    asked = [*_metric_rows(view, models, _ON_REQUEST), *_goal_rows(view, models)]
    waiting = [
        any(cell and cell.is_provisional for cell in column) for column in _columns([*figures, *asked])
    ]
    waiting = waiting or [False] * len(models)
    shared = _shared_notes([*figures, *asked])

    def brief(row: KeyRow) -> KeyRow:
        cells = (cell and cell._replace(is_provisional=False) for cell in row.cells)
        return row._replace(
            cells=[cell._replace(note="") if cell and cell.note in shared else cell for cell in cells]
        )

    matrices = (
        (model, class_matrix(view.totals("class_confusion", model), most_classes)) for model in models
    )
    return KeyTable(
        models,
        [visible(model) + ", provisional" * waits for model, waits in zip(models, waiting, strict=True)],
        _setting_rows(view, models, figures),
        [*map(brief, figures)],
        _count_rows(view, models),
        [*map(brief, asked)],
        [f"{some(titles)}: {note}." for note, titles in shared.items()],
        [(visible(model), matrix) for model, matrix in matrices if matrix and not _confusion(view, model)],
    )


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
        basis = " of those labelled" * bool(total("unlabelled")) + " by weight" * view.heads.is_weighted
        share = percent(total("positive_weight") / labelled)
        parts.append(f"{total('positives'):,} positive ({share}{basis})")
    parts += [f"{total(kind):,} {kind}" for kind in ("unlabelled", "blocked", "invalid") if total(kind)]
    return ", ".join(parts)


def reading_notes(view: View) -> Iterator[str]:
    """How the settings shape the figures."""
    settings = view.settings
    if thresholds := {visible(model): all_digits(view.threshold_of(model)) for model in view.scored_models}:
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
        yield f"In metrics that need labels, an allowed row stands for 1 / {settings.propensity} rows."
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


def _columns(rows: Sequence[KeyRow]) -> Iterator[tuple[Figure | None, ...]]:
    return zip(*(row.cells for row in rows), strict=True)


def _has_values(rows: Iterable[KeyRow]) -> bool:
    return any(cell and cell.number is not None for row in rows for cell in row.cells)


def _plain(text: str) -> Figure | None:
    return Figure("", text, "", "") if text else None


def _metric_rows(view: View, models: Sequence[str], names: Iterable[str]) -> list[KeyRow]:
    rows = []
    for name in names:
        cells = [figure_of(row) if (row := view.metric(model, name)) else None for model in models]
        if name == "majority_accuracy":  # only a yardstick
            cells = [cell and cell._replace(interval="") for cell in cells]
        rows += [KeyRow(wording.metric_title(name), cells, name)] * any(cells)
    return rows


def _goal_rows(view: View, models: Sequence[str]) -> Iterator[KeyRow]:
    """For each goal that was set: what it gains, and the threshold that meets it."""
    points = [row for row in view.totals("operating_points") if row["goal"] in _GOALS]
    for (goal, _), own in rows_by(sorted(points, key=wording.goal_order), "goal", "target").items():
        (title, metric), by_model = _GOALS[goal], {row["model"]: row for row in own}
        if any(rows := [by_model.get(model) for model in models]):
            target = own[0]["target"] or 0
            title = title.format(share=wording.level(target), rows=wording.count(target))
            yield KeyRow(title, [_goal_figure(row, metric) if row else None for row in rows])
            thresholds = (
                all_digits(row["threshold"]) if row and row["threshold"] is not None else "" for row in rows
            )
            if any(cells := [*map(_plain, thresholds)]):
                yield KeyRow("  at threshold", cells)


def _goal_figure(row: Row, metric: str) -> Figure:
    is_budget = row["goal"] == "top_k"  # its value is the number of rows
    value, note = row[metric if is_budget else "value"], row["note"] or ""
    if metric == "cost":
        return Figure(
            "", wording.UNDEFINED if value is None else wording.count(value), "", note, number=value
        )
    interval = "" if is_budget else wording.metric_interval(metric, row["ci_lower"], row["ci_upper"])
    return Figure("", wording.metric_value(metric, value), interval, note, number=value)


def _shared_notes(rows: Sequence[KeyRow]) -> dict[str, list[str]]:
    """The titles of the rows that have each. A note that only some models have stays with its figures."""
    found = defaultdict(list)
    for row in rows:
        if len(notes := {cell.note for cell in row.cells if cell}) == 1:
            found[notes.pop()].append(row.title)
    partly = {
        cell.note for row in rows for cell in row.cells if cell and row.title not in found.get(cell.note, ())
    }
    return {
        note: titles
        for note, titles in found.items()
        if note and note not in partly and len(titles) * len(rows[0].cells) > 1
    }


def _setting_rows(view: View, models: Sequence[str], figures: Sequence[KeyRow]) -> list[KeyRow]:
    def threshold(model: str) -> str:
        rows = filter(None, (view.metric(model, row.metric) for row in figures))
        found = next((all_digits(row["threshold"]) for row in rows if row["threshold"] is not None), "")
        return "logged decisions" if view.heads.has_decisions(model) else found

    def own_rows(model: str) -> str:
        (balance,) = view.totals("class_balance", model)
        unlabelled = f", {balance['unlabelled']:,} unlabelled" * (0 < balance["unlabelled"] < balance["rows"])
        return f"{balance['rows']:,}{unlabelled}"

    rows = [KeyRow("Rows", [_plain(own_rows(model)) for model in models])] * any(
        map(view.heads.has_own_rows, models)
    )
    if any(map(view.heads.has_scores, models)):
        rows.append(KeyRow("Threshold", [_plain(threshold(model)) for model in models]))
    return [row for row in rows if any(row.cells)]


def _confusion(view: View, model: str) -> Matrix | None:
    return binary_matrix([*filter(view.is_shown, view.totals("confusion", model))])


def _count_rows(view: View, models: Sequence[str]) -> list[KeyRow]:
    matrices = [_confusion(view, model) for model in models]
    return [
        KeyRow(
            title,
            [matrix and _plain(" / ".join(map(wording.count, matrix.counts[at]))) for matrix in matrices],
        )
        for at, title in enumerate(("Positives found / missed", "Negatives flagged / passed"))
        if any(matrices)
    ]
