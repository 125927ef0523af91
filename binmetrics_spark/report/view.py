"""A result as the summaries and the report read it: a few rows at a time, and each total only once."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.groups import ALL, NULL
from binmetrics_spark.counts.periods import GRAINS, period_order
from binmetrics_spark.errors import InputError
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.threshold import most_usual
from binmetrics_spark.plan import Plan
from binmetrics_spark.report import wording
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.reading import Tables
from binmetrics_spark.tables.schemas import SCHEMAS, TABLES_OF_JOB

Row = dict[str, Any]
Columns = dict[str, NDArray[Any]]  # a NULL number is NaN
Wanted = str | Collection[str] | Collection[bool]


class Place(NamedTuple):
    """Where the charts show what a sentence tells of."""

    model: str
    segment: str = ALL
    grain: str = ALL
    period: str = ALL
    signal: str | None = None  # or a metric

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls(*(row[name] for name in cls._fields))


class View:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._totals: dict[str, list[Row]] = {}
        self._periods: dict[str, dict[str, list[str]]] = {}
        self.runs = {job: tables.runs[job] for job in TABLES_OF_JOB if job in tables.runs}

    def plan_of(self, job: str) -> Plan:
        """The defaults, for a job that did not run."""
        return Plan.of_json(self.runs.get(job, {}).get("settings") or "{}")

    def settings_of(self, job: str) -> Settings:
        return self.plan_of(job).settings

    @cached_property
    def plan(self) -> Plan:
        return self.plan_of(next(iter(self.runs), "evaluate"))

    @property
    def settings(self) -> Settings:
        return self.plan.settings

    @property
    def heads(self) -> Heads:
        return self.plan.heads

    @property
    def level(self) -> str:
        """Of the intervals, such as 95%."""
        return wording.level(self.settings.confidence)

    @cached_property
    def models(self) -> list[str]:
        """The evaluated models as the user named them. Of `model_column`, those in use come first."""
        found = {row["model"] for row in self.totals("class_balance")}
        if not self.settings.model_column:
            return list(dict.fromkeys([*filter(found.__contains__, self.heads.models), *sorted(found)]))
        grain, latest = self.finest_grain, dict[str, tuple[int, int]]()
        age = {period: at for at, period in enumerate(reversed(self.finest_periods("class_balance")))}
        for row in self.rows(
            "class_balance", ["model", "period", "rows"], segment=ALL, grain=grain, period=age
        ):
            use = (age[row["period"]], row["rows"])
            latest[row["model"]] = min(latest.get(row["model"], use), use)

        # Not by their rows alone, or the arms of an even split would swap places from night to night.
        def order(model: str) -> tuple[int, bool, bool, str]:
            since, rows = latest.get(model, (len(age), 0))
            is_minor = 2 * rows < max((size for at, size in latest.values() if at == since), default=0)
            return since, model != self.settings.baseline, is_minor, model

        return sorted(found, key=order)

    @cached_property
    def _watched(self) -> dict[str, float]:
        rows = self.rows("drift", ["model", "threshold"], segment=ALL, signal="predicted_positive_rate")
        return {row["model"]: row["threshold"] for row in rows}

    def threshold_of(self, model: str) -> float:
        """The one that is shown: the one that a monitor watched, so that its bands fit, or the most usual."""
        own = self.heads.thresholds_of(model)
        return self._watched[model] if self._watched.get(model) in own else most_usual(own)

    def is_shown(self, row: Row) -> bool:
        return row["threshold"] in (None, self.threshold_of(row["model"]))

    def are_shown(self, model: str, thresholds: Floats) -> Bools:
        return np.asarray(np.isnan(thresholds) | (thresholds == self.threshold_of(model)))

    @property
    def scored_models(self) -> list[str]:
        return list(filter(self.heads.has_scores, self.models))

    def totals(self, name: str, model: str | None = None) -> list[Row]:
        """The rows for all segments and periods together."""
        if name not in self._totals:
            self._totals[name] = self.rows(name, segment=ALL, grain=ALL)
        return [row for row in self._totals[name] if model in (None, row["model"])]

    def metric(self, model: str, name: str) -> Row | None:
        """A total, at the shown threshold if it needs one."""
        named = (row for row in self.totals("metrics", model) if row["metric"] == name)
        return next((row for row in named if self.is_shown(row)), None)

    def read(self, name: str, columns: Sequence[str] | None = None, **wanted: Wanted) -> pa.Table:
        where = {key: [values] if isinstance(values, str) else values for key, values in wanted.items()}
        columns = list(columns or (column for column in SCHEMAS[name].names if column != "segment_values"))
        # Each read may be a Spark job, so those that can find nothing are spared.
        if all(where.values()) and any(name in TABLES_OF_JOB[job] for job in self.runs):
            return self._tables.read(name, where, columns)
        return SCHEMAS[name].empty_table().select(columns)

    def rows(self, name: str, columns: Sequence[str] | None = None, **wanted: Wanted) -> list[Row]:
        rows: list[Row] = self.read(name, columns, **wanted).to_pylist()
        return rows

    def grouped(
        self, name: str, keys: Sequence[str], columns: Sequence[str], **wanted: Wanted
    ) -> dict[tuple[str, ...], Columns]:
        """Arrays for each value of the keys, where there are too many rows to make a dict of each."""
        table = self.read(name, [*keys, *columns], **wanted)
        arrays = {column: table[column].to_numpy() for column in columns}
        numbered = table.select(keys).append_column("row", pa.array(np.arange(len(table))))
        groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
        names = zip(*(groups[key].to_pylist() for key in keys), strict=True)
        members = (rows.values.to_numpy() for rows in groups["row_list"])
        return {
            group: {column: values[rows] for column, values in arrays.items()}
            for group, rows in zip(names, members, strict=True)
        }

    def periods(self, name: str) -> dict[str, list[str]]:
        """Grain -> the periods in a table, oldest first. The finest grain comes first."""
        if name not in self._periods:
            found = self.grouped(name, ["grain"], ["period"], segment=ALL)
            periods = {grain: in_order(set(of["period"]) - {NULL}) for (grain,), of in found.items()}
            grains = sorted(periods.keys() - {ALL}, key=lambda grain: ([*GRAINS, grain].index(grain), grain))
            self._periods[name] = {grain: periods[grain] for grain in grains if periods[grain]}
        return self._periods[name]

    @property
    def finest_grain(self) -> str:
        """Of the evaluation. `ALL` if it has no periods."""
        return next(iter(self.periods("class_balance")), ALL)

    def finest_periods(self, name: str) -> list[str]:
        return next(iter(self.periods(name).values()), [])


def rows_by(rows: Iterable[Row], *columns: str) -> defaultdict[Any, list[Row]]:
    """By the value of one column, or by the tuple of several. The rows keep their order."""
    found, key_of = defaultdict(list), itemgetter(*columns)
    for row in rows:
        found[key_of(row)].append(row)
    return found


def columns_of(rows: Sequence[Row], names: Iterable[str]) -> Columns:
    return {name: np.array([row[name] for row in rows], float) for name in names}


def in_order(periods: Iterable[str]) -> list[str]:
    """By time where the periods have such an order, else alphabetically."""
    by_text = sorted(periods)
    try:
        return sorted(by_text, key=period_order)
    except InputError:
        return by_text
