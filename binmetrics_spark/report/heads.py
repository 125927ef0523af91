"""The table of heads, the weakest first."""

from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.report.headline import Figure, figure_of
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import View, rows_by
from binmetrics_spark.report.wording import metric_title

_METRICS = ("roc_auc", "average_precision", "precision", "recall", "positive_rate", "flagged_rate")


class HeadRow(NamedTuple):
    model: str
    title: str
    positives: int
    figures: list[Figure]

    @property
    def caveat(self) -> str:
        return " (provisional)" * any(figure.is_provisional for figure in self.figures)


class HeadTable(NamedTuple):
    kind: str  # what a head is here
    titles: list[str]  # of the figures
    rows: list[HeadRow]
    left_out: int


def head_table(view: View, most: int) -> HeadTable | None:
    if not (heads := view.ranked_heads[:most]):
        return None
    wanted = {"head": heads, "segment": [ALL], "grain": [ALL]}
    found = [*filter(view.is_shown, view.rows("metrics", None, metric=_METRICS, **wanted))]
    defined = {row["metric"] for row in found if row["value"] is not None}
    metrics = [name for name in _METRICS[:-1] if name in defined] or ["flagged_rate"]
    figures = {(row["model"], row["metric"]): figure_of(row) for row in found}
    balances = rows_by(view.rows("class_balance", ["head", "model", "positives"], **wanted), "head")
    rows = [
        HeadRow(
            balance["model"],
            title_of(view, balance["model"]),
            balance["positives"],
            [figures.get((balance["model"], name), Figure("", "", "", "")) for name in metrics],
        )
        for head in heads
        for balance in sorted(balances[head], key=lambda row: row["model"])
    ]
    kind = "class" if view.heads.classes else "label"
    return HeadTable(kind, [*map(metric_title, metrics)], rows, len(view.ranked_heads) - len(heads))


def title_of(view: View, model: str) -> str:
    """Where a head has one model, its own name says enough."""
    heads, head = view.heads, view.heads.named(model).head
    if not head or heads.has_several_models or heads.model_column:
        return visible(model)
    return "All classes" if heads.is_of_all_classes(model) else visible(head)
