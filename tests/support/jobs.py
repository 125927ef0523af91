"""The real jobs on the local engine, for columns in memory."""

import logging
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.errors import log
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import FIELDS, Settings
from binmetrics_spark.tables.schemas import SCHEMAS


@dataclass
class Finished:
    result: bm.Result
    log: list[str]

    def __post_init__(self):
        self.table = cache(self.result.to_arrow)

    @property
    def tables(self) -> dict[str, pa.Table]:
        """Those that have rows."""
        return {name: self.table(name) for name in SCHEMAS if len(self.table(name))}

    @property
    def rescanned(self) -> bool:
        return "sorting the scores for exact metrics" in self.log

    def rows(self, table: str, **wanted) -> list[dict]:
        """The total's rows, unless `segment` or `period` name others. `...` stands for any."""
        rows = self.table(table)
        for name, value in ({"segment": "all", "period": "all"} | wanted).items():
            if value is not ...:
                rows = rows.filter(pa.array([found == value for found in rows[name].to_pylist()], pa.bool_()))
        return rows.to_pylist()

    def row(self, table: str, **wanted) -> dict:
        (row,) = self.rows(table, **wanted)
        return row

    def metric(self, name: str, **wanted) -> dict:
        return self.row("metrics", metric=name, **wanted)

    def value(self, name: str, **wanted) -> float | None:
        return self.metric(name, **wanted)["value"]


def evaluate_scores(labels, scores, weights=None, partitions=1, **settings) -> Finished:
    columns = {"label": labels, "score": scores}
    if weights is not None:
        columns, settings = columns | {"weight": weights}, settings | {"weight": "weight"}
    return evaluate(columns, partitions, **settings)


def evaluate(columns: dict, partitions: int | Sequence[np.ndarray] = 1, **settings) -> Finished:
    return _run(bm.evaluate, columns, partitions, settings)


def compare(columns: dict, partitions: int = 1, **settings) -> Finished:
    return _run(bm.compare, columns, partitions, {"score": ("old", "new")} | settings)


def plan_of(**settings) -> Plan:
    return Plan(Settings(**settings))


def settings_of(job: str, settings: dict) -> dict:
    return {name: value for name, value in settings.items() if job in FIELDS[name].metadata["jobs"]}


@contextmanager
def in_tasks(tasks: int):
    """Input as small as a test's would get one task for each stage."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "tasks_for", lambda *_: tasks)
        yield


def _run(job, columns, partitions, settings) -> Finished:
    """`partitions` is how many tasks share the rows, or the rows of each."""
    table, lines, level = pa.table(columns), [], log.level
    if not isinstance(partitions, int):
        table, partitions = table.take(np.concatenate(partitions)), len(partitions)
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with in_tasks(partitions):
            return Finished(job(table, engine="local", **settings), lines)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
