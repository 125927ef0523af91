"""The table of segments, by the evidence against them, and which segments most deserve their charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import pyarrow.compute as pc

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.report import wording
from binmetrics_spark.report.evidence import CALIBRATION, QUALITIES, Evidence, evidence_by_model
from binmetrics_spark.report.headline import Figure, figure_of
from binmetrics_spark.report.view import Row, View, rows_by

MOST_ROWS = 2000  # of all models' tables together
_BESIDE = {
    "roc_auc": (CALIBRATION, "average_precision", "precision", "recall"),
    "f1": ("precision", "recall", "accuracy"),
    "accuracy": ("macro_f1", "majority_accuracy"),
    None: ("flagged_rate",),
}
_METRICS = {"positive_rate", *QUALITIES, *chain(*_BESIDE.values())}
_COLUMNS = ("model", "segment", "metric", "threshold", "value", "ci_lower", "ci_upper", "note", "provisional")


class SegmentRow(NamedTuple):
    segment: str
    rows: int
    positives: int | None
    evidence: Evidence | None
    cells: list[Figure]
    bar: list[float]  # the interval's ends and the value of the ranking metric, as percent of the column


@dataclass(frozen=True)
class SegmentTable:
    model: str
    ranked_by: str | None  # None without labels, or without a model; the largest then come first
    metrics: list[str]
    balances: list[Row]  # in the order of `evidence`, and then the largest first
    evidence: dict[str, Evidence]
    values: dict[tuple[str, str], Row]  # by segment and metric

    def rows(self, segments: set[str]) -> list[SegmentRow]:
        shown = [balance for balance in self.balances if balance["segment"] in segments]
        ends = [self._ends(balance["segment"]) for balance in shown]
        low, high = min(chain(*ends), default=0), max(chain(*ends), default=1)
        return [
            SegmentRow(
                balance["segment"],
                balance["rows"],
                balance["positives"] if "positive_rate" in self.metrics else None,
                self.evidence.get(balance["segment"]),
                [self._cell(balance["segment"], metric) for metric in self.metrics],
                [round(100 * (end - low) / (high - low or 1), 1) for end in own_ends],
            )
            for balance, own_ends in zip(shown, ends, strict=True)
        ]

    def _cell(self, segment: str, metric: str) -> Figure:
        row = self.values.get((segment, metric))
        return figure_of(row) if row else Figure("", wording.UNDEFINED, "", "")

    def _ends(self, segment: str) -> list[float]:
        row = self.values.get((segment, self.ranked_by or ""), {})
        ends = [row.get(name) for name in ("ci_lower", "ci_upper", "value")]
        return [] if None in ends else [end for end in ends if end is not None]


def segment_tables(view: View) -> list[SegmentTable]:
    """One for each model. None where the rows were not sliced."""
    sizes = view.rows("class_balance", ["model", "segment", "rows", "positives"], grain=ALL)
    balances = rows_by((row for row in sizes if row["segment"] != ALL), "model")
    if not balances:
        return []
    metrics = view.read("metrics", _COLUMNS, grain=ALL, metric=_METRICS)
    shown = pc.field("threshold").isin([None, *map(view.threshold_of, view.models)])
    values = rows_by(filter(view.is_shown, metrics.filter(shown).to_pylist()), "model")
    evidence = evidence_by_model(view)
    return [_table(model, balances[model], values[model], evidence[model]) for model in view.models]


def by_priority(tables: Sequence[SegmentTable], flagged: Sequence[str]) -> list[str]:
    """Every segment: the flagged ones, then by turns each model's worst and the largest."""
    if not tables:
        return []
    largest = sorted(chain(*(table.balances for table in tables)), key=lambda row: -row["rows"])
    distinct = {row["segment"]: row for row in largest}.values()
    orders = [*(table.balances for table in tables), distinct]
    by_turns = [row["segment"] for rows in zip_longest(*orders) for row in rows if row]
    known = set(by_turns)
    return list(dict.fromkeys([*(segment for segment in flagged if segment in known), *by_turns]))


def _table(model: str, balances: list[Row], rows: list[Row], evidence: dict[str, Evidence]) -> SegmentTable:
    values = {(row["segment"], row["metric"]): row for row in rows}
    defined = {row["metric"] for row in rows if row["value"] is not None}
    ranked_by = next((metric for metric in QUALITIES if metric in defined), None)
    rank_of = {segment: rank for rank, segment in enumerate(evidence)}

    def worst_first(balance: Row) -> tuple[int, int, str]:
        return rank_of.get(balance["segment"], len(rank_of)), -balance["rows"], balance["segment"]

    metrics = [metric for metric in (ranked_by, "positive_rate", *_BESIDE[ranked_by]) if metric in defined]
    return SegmentTable(
        model, ranked_by, list(filter(None, metrics)), sorted(balances, key=worst_first), evidence, values
    )
