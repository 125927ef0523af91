"""Seeded series of counts, drawn without drawing rows, and the real monitor on them."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit, logit
from scipy.stats import lognorm, norm

import binmetrics_spark as bm
from binmetrics_spark.counts.arrivals import FLAGGED, SCORED
from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.periods import period_order
from binmetrics_spark.counts.scan_stats import RowCount, StatKey
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Dataset
from binmetrics_spark.engine.local import LocalEngine
from binmetrics_spark.pipeline.transaction import Run
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.ledger import Entry, Ledger
from binmetrics_spark.store.result_tables import MemoryTables, persist_parts
from binmetrics_spark.store.signature import Signature
from binmetrics_spark.store.state_files import write_state_file
from binmetrics_spark.tables.building import part_of_records
from tests.support import jobs
from tests.support.files import run_of

MONDAY = date(2026, 1, 5)
LONG_AFTER = datetime(2100, 1, 1, tzinfo=UTC)
NOISE, WINDOW = 0.05, 45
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


def scored(
    random, rows, rates, segment: str = ALL, auc=0.85, shift=0.0, coverage=1.0, missed=0.0, model="score"
) -> Counts[Cell]:
    """Two normal classes with this AUC; `shift` moves both, in standard deviations.

    The share `missed` of the positives score like negatives.
    """
    days = len(rates)
    rows, auc, shift, coverage = (np.broadcast_to(value, days) for value in (rows, auc, shift, coverage))
    positives = random.binomial(rows.astype(np.int64), rates)

    def draw(count, mean):
        below = norm.cdf(_CUTS - mean[:, None])
        return random.multinomial(count, np.diff(below, prepend=0, append=1))

    unseen = random.binomial(positives, missed)
    classes = (
        draw(rows.astype(np.int64) - positives, shift),
        draw(positives - unseen, shift + 2**0.5 * norm.ppf(auc)) + draw(unseen, shift),
    )
    known = [random.binomial(bins, coverage[:, None]) for bins in classes]
    kinds = np.stack([*known, sum(classes) - sum(known)], axis=1).astype(float)
    flagged = SCORES >= 0.5
    weights = np.stack([kinds[..., ~flagged].sum(axis=2), kinds[..., flagged].sum(axis=2)], axis=2)
    present = kinds[kinds.any(axis=(1, 2))]
    return replace(
        _cells(model, segment, None, weights),
        labelled=_histograms(present[:, 0], present[:, 1]),
        unlabelled=_histograms(present[:, 2], 0 * present[:, 2]),
    )


def countries(random, sizes, rates, coverage=1.0) -> list[Counts[Cell]]:
    """Scored days whose volume, scores and AUC vary, with other weekends. `rates` is countries x days."""
    days = np.shape(rates)[1]
    is_weekend = np.arange(days) % 7 >= 5
    return [
        scored(
            random,
            rows * np.where(is_weekend, 0.6, 1) * random.lognormal(0, 0.1, days),
            daily_rates(random, its, days, 1.5),
            f"country={index}",
            auc=random.normal(0.85, 0.005, days),
            shift=random.normal(0.2 * is_weekend, 0.05),
            coverage=coverage,
        )
        for index, (rows, its) in enumerate(zip(sizes, rates, strict=True))
    ]


def delays(median: float = 12, window: int = WINDOW) -> np.ndarray:
    """The share of the positives that is reported at each age: log-normal, within the window."""
    shares = np.diff(lognorm.cdf(np.arange(window + 1) + 0.5, 0.9, scale=median), prepend=0)
    return shares / shares.sum()


@dataclass(frozen=True)
class Chargebacks:
    """One segment's days from `MONDAY`, as they will be once closed, and their positives by age."""

    final: Counts[Cell]
    by_age: np.ndarray  # not flagged or flagged x days x ages

    @classmethod
    def of(cls, random, final: Counts[Cell], shares=None):
        positives = final.sums["weights"][:, 1].T.astype(np.int64)
        return cls(final, random.multinomial(positives, delays() if shares is None else shares))

    def on(self, night: int, labels_through: int | None = None) -> Counts[Cell]:
        """What an evaluation with `positives_only` has counted at the end of that day."""
        days, ages = np.arange(night + 1), np.arange(self.by_age.shape[2])
        counts, is_open = self.final.take(days), night - days < len(ages)
        has_come = days[:, None] + ages <= (night if labels_through is None else labels_through)
        unflagged, flagged = (self.by_age[:, days] * has_come).astype(float)
        by_age = unflagged + flagged
        sums = {name: values.copy() for name, values in counts.sums.items()}
        for values in sums.values():
            values[is_open, 2] = values[is_open, :2].sum(axis=1)
            values[is_open, :2] = 0
        came, age = by_age[by_age > 0], np.nonzero(by_age)[1].astype(float)
        arrived = dict.fromkeys(("positives", "positive_weight"), came)
        arrived |= dict.fromkeys(("negatives", "negative_weight", "withdrawn_weight"), 0 * came)
        if counts.keys[0].model != "label":
            arrived |= {SCORED: came, FLAGGED[0]: flagged[by_age > 0]}
        arrivals = Histograms(np.append(0, (by_age > 0).sum(axis=1).cumsum()), age, age, arrived)
        both = Histograms.concat([counts.labelled, Histograms.empty(1)])
        labelled, hidden = (both.take(np.where(wanted, days, len(days))) for wanted in (~is_open, is_open))
        scores = hidden.sum("positives") + hidden.sum("negatives")
        hidden = replace(hidden, sums=hidden.sums | {"negatives": scores, "positives": 0 * scores})
        return replace(counts, sums=sums, labelled=labelled, unlabelled=hidden, arrivals=arrivals)


def monitor_night(segments: list[Chargebacks], night: int, labels_through=None, **options) -> "Monitored":
    late = {"positives_only": True, "label_time": "reported", "as_of": day(night)}
    late["label_window"] = f"{segments[0].by_age.shape[2] - 1}d"
    late["labels_at"] = datetime.fromisoformat(f"{day(night)}T23:59:59Z")
    if labels_through is not None:  # what the evaluation finds: their windows end after the last labels
        first = labels_through - segments[0].by_age.shape[2] + 2
        late["open_periods"] = [f"day={day(index)}" for index in range(first, night + 1)]
    return monitor(*(each.on(night, labels_through) for each in segments), **late | options)


@dataclass(frozen=True)
class Monitored:
    drift: pa.Table
    causes: pa.Table
    failures: list[str]
    incidents: list[dict]
    result: bm.Result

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

    @property
    def latest_alerts(self) -> list[str]:
        return [
            row["message"]
            for row in self.alerts(period=max(self.drift["period"].to_pylist(), key=period_order))
        ]

    def cause(self, period: str, **keys) -> dict[str, dict]:
        """Segment -> its row."""
        return {row["segment"]: row for row in _matching(self.causes, {"period": period} | keys).to_pylist()}


def monitor(
    *segments: Counts[Cell], after: Monitored | None = None, labels_at=None, open_periods=(), **options
) -> Monitored:
    """Of an evaluation that has these counts, and no tables but names. `after` is the night before."""
    cells, engine = Counts.concat(segments), LocalEngine()
    models = tuple(dict.fromkeys(key.model for key in cells.keys if key.model != "label"))
    models = ("score",) if "model_column" in options else models
    slicings = ("country",) * (cells.keys[0].segment != ALL)
    settings = Settings(**({"score": models, "period": "day", "segment": slicings} | options))
    written, to_persist = write_state_file(None, cells)
    persisted = engine.run(Dataset.of([to_persist]), "keeping the counts", persists=True).persisted
    sizes = Counter()
    for key, rows in zip(cells.keys, cells.sums["rows"].sum(axis=1).tolist(), strict=True):
        sizes[key.period] += -(-int(rows) // 2)
    stats = {
        StatKey("", at, "label", name): RowCount(rows, "") for at, rows in sizes.items() for name in "01"
    }
    ledger = Ledger(
        [Entry("", Signature.of(jobs.plan_of(**vars(settings))), stats=stats).with_state_files([written])],
        persisted,
    )
    row = {"run_id": "simulated", "settings": settings.as_json(), "started_at": LONG_AFTER}
    row |= {"as_of": labels_at, "open_periods": open_periods}
    names = {Group(key.model, key.segment, ALL, ALL) for key in cells.keys}
    balance = Dataset.of([[part_of_records("class_balance", [(name, {}) for name in sorted(names)])]])
    tables = MemoryTables(engine, [engine.run(balance.through(persist_parts), "", persists=True).persisted])
    runs = {"evaluate": Run(row, tables, ledger)}
    runs |= {"monitor": after.result._tables.by_job["monitor"]} if after else {}
    return _monitor(bm.Result(runs, None), options)


def monitor_rows(columns: dict | pa.Table, **options) -> Monitored:
    settings = jobs.settings_of("evaluate", {"period": "day"} | options)
    return _monitor(jobs.evaluate(columns, **settings).result, options)


def _monitor(evaluation: bm.Result, options: dict) -> Monitored:
    result = bm.monitor(evaluation, **{"fail_on_alert": True} | jobs.settings_of("monitor", options))
    failures = run_of(result, "monitor")["failures"]
    return Monitored(
        result.to_arrow("drift"),
        result.to_arrow("drift_causes"),
        failures,
        result.to_arrow("incidents").to_pylist(),
        result,
    )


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
