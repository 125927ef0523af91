"""Seeded series of counts, drawn without drawing rows, and the monitor's two stages run in one process."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit, logit
from scipy.stats import norm

from binmetrics_spark.counts.groups import ALL, Cell
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.membership import roll_up
from binmetrics_spark.counts.periods import build_calendar
from binmetrics_spark.counts.state import Counts, merge
from binmetrics_spark.drift.alerts import Gate, conclude
from binmetrics_spark.drift.condensing import condense, totals_of
from binmetrics_spark.drift.signals import examine
from binmetrics_spark.drift.timeline import build_timelines
from binmetrics_spark.settings import Settings
from tests.support import in_process

MONDAY = date(2026, 1, 5)
NOISE = 0.05
# Scores take 60 values: the sigmoid of a normal variable, rounded. Positives lie higher by their separation.
_CUTS = np.linspace(-3.5, 5.5, 59)
SCORES = expit(np.append(_CUTS - 0.08, 5.6) - 2)


def measured(figure: float) -> float:
    """`pytest -rP` shows the figures that the documentation quotes."""
    print(f"measured: {figure:.4g}")
    return figure


def day(index: int) -> str:
    return (MONDAY + timedelta(int(index))).isoformat()


def daily_rates(random, rate: float, days: int, weekend: float = 1, noise: float = NOISE) -> np.ndarray:
    usual = rate * np.where(np.arange(days) % 7 >= 5, weekend, 1)
    return expit(logit(usual) + random.normal(0, noise, days))


def labelled(random, rows, rates, segment: str = ALL, periods=None, coverage=1.0) -> Counts[Cell]:
    """An evaluation of labels alone."""
    rows = np.broadcast_to(rows, len(rates)).astype(np.int64)
    known = random.binomial(rows, coverage)
    positives = random.binomial(known, rates)
    return exactly(positives, known - positives, rows - known, segment, periods)


def exactly(positives, negatives, unlabelled=0, segment: str = ALL, periods=None) -> Counts[Cell]:
    kinds = np.stack(np.broadcast_arrays(negatives, positives, unlabelled), axis=1).astype(float)
    return _cells("label", segment, periods, np.stack([kinds, 0 * kinds], axis=2))


def scored(random, rows, rates, segment: str = ALL, auc=0.85, shift=0.0, coverage=1.0) -> Counts[Cell]:
    """Two normal classes with this AUC; `shift` moves both, in standard deviations."""
    days = len(rates)
    rows, auc, shift, coverage = (np.broadcast_to(value, days) for value in (rows, auc, shift, coverage))
    positives = random.binomial(rows.astype(np.int64), rates)

    def draw(count, mean):
        below = norm.cdf(_CUTS - mean[:, None])
        return random.multinomial(count, np.diff(below, prepend=0, append=1))

    classes = draw(rows.astype(np.int64) - positives, shift), draw(positives, shift + 2**0.5 * norm.ppf(auc))
    known = [random.binomial(bins, coverage[:, None]) for bins in classes]
    kinds = np.stack([*known, sum(classes) - sum(known)], axis=1).astype(float)
    flagged = SCORES >= 0.5
    weights = np.stack([kinds[..., ~flagged].sum(axis=2), kinds[..., flagged].sum(axis=2)], axis=2)
    present = kinds[kinds.any(axis=(1, 2))]
    return replace(
        _cells("score", segment, None, weights),
        labelled=_histograms(present[:, 0], present[:, 1]),
        unlabelled=_histograms(present[:, 2], 0 * present[:, 2]),
    )


@dataclass(frozen=True)
class Monitored:
    drift: pa.Table
    causes: pa.Table | None
    failures: list[str]

    def column(self, name: str, signal: str = "positive_rate", **keys) -> np.ndarray:
        """The total's values, unless `segment` names another, in the order of the periods."""
        rows = _matching(self.drift, {"signal": signal, "segment": ALL} | keys)
        return rows.sort_by("period")[name].to_numpy()

    def row(self, signal: str, period: str, **keys) -> dict:
        (row,) = _matching(
            self.drift, {"signal": signal, "segment": ALL, "period": period} | keys
        ).to_pylist()
        return row

    def alerts(self, **keys) -> list[dict]:
        return _matching(self.drift, {"alert": True} | keys).to_pylist()

    def cause(self, period: str, **keys) -> dict[str, dict]:
        """Segment -> its row."""
        return {row["segment"]: row for row in _matching(self.causes, {"period": period} | keys).to_pylist()}


def monitor(*segments: Counts[Cell], **options) -> Monitored:
    cells = Counts.concat(segments)
    models = tuple(dict.fromkeys(key.model for key in cells.keys if key.model != "label"))
    slicings = ("country",) * (cells.keys[0].segment != ALL)
    settings = Settings(**({"score": models, "period": "day", "segment": slicings} | options))
    calendar = build_calendar({key.period for key in cells.keys}, settings)
    counts = merge(list(roll_up(cells, calendar, settings.bins)), settings.bins)
    return _monitor(counts, calendar, settings, True)


def monitor_rows(columns: dict | pa.Table, **options) -> Monitored:
    """Through the real counting kernel."""
    settings = Settings(**({"period": "day"} | options))
    batches = in_process.decode_partitions(columns, 1, settings)
    verdict = in_process.verdict_on(batches, settings)
    counts = in_process.count_groups(batches, verdict.calendar, settings)
    return _monitor(counts, verdict.calendar, settings, verdict.is_binary)


def _monitor(counts, calendar, settings: Settings, is_binary: bool) -> Monitored:
    timelines, counts = build_timelines(calendar, settings), condense(counts, settings)
    tables = dict(conclude(examine(counts, totals_of(counts), timelines, settings, is_binary), settings))
    failures = Gate.of(tables["drift"], timelines, settings).failures
    return Monitored(tables["drift"], tables.get("drift_causes"), failures)


def _matching(table: pa.Table, keys: dict) -> pa.Table:
    for name, value in keys.items():
        table = table.filter(pc.field(name) == value)
    return table


def _cells(model: str, segment: str, periods, weights: np.ndarray) -> Counts[Cell]:
    periods = periods or [day(index) for index in range(len(weights))]
    rows = np.pad(weights.sum(axis=2), [(0, 0), (0, 1)])
    keys = [Cell("", model, 0, segment, period) for period in periods]
    counts = Counts.of(keys, {"rows": rows, "weights": weights, "squares": weights})
    return counts.take(np.flatnonzero(rows.any(axis=1)))


def _histograms(negatives: np.ndarray, positives: np.ndarray) -> Histograms:
    is_filled = negatives + positives > 0
    scores = np.broadcast_to(SCORES, is_filled.shape)[is_filled]
    sums = {"negatives": negatives[is_filled], "positives": positives[is_filled]}
    sums["score_sum"] = scores * (sums["negatives"] + sums["positives"])
    return Histograms(np.append(0, is_filled.sum(axis=1).cumsum()), scores, scores, sums)
