"""Seeded series of counts, drawn without drawing rows, and the real monitor on them."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit, logit
from scipy.stats import norm

import binmetrics_spark as bm
from binmetrics_spark.counts.groups import ALL, Cell
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.scan_stats import RowCount, StatKey
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Dataset
from binmetrics_spark.engine.local import LocalEngine
from binmetrics_spark.pipeline.transaction import Run
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.count_files import CHUNK, write_chunk
from binmetrics_spark.store.manifest import Manifest, Partition
from binmetrics_spark.store.result_tables import MemoryTables
from tests.support import jobs
from tests.support.files import run_of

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
    causes: pa.Table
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
    """Of an evaluation that has these counts, and no tables."""
    cells, engine = Counts.concat(segments), LocalEngine()
    models = tuple(dict.fromkeys(key.model for key in cells.keys if key.model != "label"))
    slicings = ("country",) * (cells.keys[0].segment != ALL)
    settings = Settings(**({"score": models, "period": "day", "segment": slicings} | options))
    chunk = Dataset.of([[cells]]).through(lambda parts: write_chunk(None, next(parts)))
    collected, persisted = engine.run(chunk, "keeping the counts", persists=True)
    stats = {StatKey("", key.period, "label", name): RowCount(1, "") for key in cells.keys for name in "01"}
    manifest = Manifest({}, {"": Partition("", 0, False, stats=stats)}, persisted).with_chunks(
        collected[CHUNK]
    )
    row = {"run_id": "simulated", "settings": json.dumps(asdict(settings))}
    return _monitor(bm.Result({"evaluate": Run(row, MemoryTables(engine, []), manifest)}, None), options)


def monitor_rows(columns: dict | pa.Table, **options) -> Monitored:
    settings = jobs.settings_of("evaluate", {"period": "day"} | options)
    return _monitor(jobs.evaluate(columns, **settings).result, options)


def _monitor(evaluation: bm.Result, options: dict) -> Monitored:
    result = bm.monitor(evaluation, **{"fail_on_alert": True} | jobs.settings_of("monitor", options))
    failures = run_of(result, "monitor")["failures"]
    return Monitored(result.to_arrow("drift"), result.to_arrow("drift_causes"), failures)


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
