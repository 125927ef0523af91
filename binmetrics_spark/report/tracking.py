"""A result as an MLflow run: its settings, its totals, each period's metrics as steps, and the report."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import dates_of, hour_of
from binmetrics_spark.errors import OutputError, first_line, some, warn
from binmetrics_spark.extras import imported
from binmetrics_spark.report.caveats import caveat_of
from binmetrics_spark.report.html import render_report
from binmetrics_spark.report.provenance import run_settings
from binmetrics_spark.report.view import Row, View
from binmetrics_spark.tables.reading import Tables

MOST_STEPS = 5_000  # of one grain, over all models
_COUNTS = ("rows", "positives", "provisional")
_MOST_NAME_CHARACTERS = 150  # a key has 250
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")

Point = tuple[str, float, int, int]  # key, value, milliseconds, step


def log_run(tables: Tables, experiment: str | None, prefix: str) -> str:
    mlflow, view = imported("mlflow", extra="mlflow"), View(tables)
    params = {
        # A later job may have judged other rows, so its settings must not pass for the first one's.
        f"{prefix}{f'{job}.' if number else ''}{name}": text
        for number, job in enumerate(view.runs)
        for name, text in run_settings(view, job).items()
    }
    metrics = [mlflow.entities.Metric(prefix + key, *rest) for key, *rest in _points(view)]
    tags = [
        mlflow.entities.RunTag(f"binmetrics.{prefix}{job}", run["run_id"]) for job, run in view.runs.items()
    ]
    report = render_report(tables)
    try:
        with _few_retries(), _run_in(mlflow, client := mlflow.MlflowClient(), experiment) as run_id:
            _require_unused(client.get_run(run_id).data, params, {metric.key for metric in metrics})
            settings = [mlflow.entities.Param(*param) for param in params.items()]
            client.log_batch(run_id, metrics, settings, tags, synchronous=True)
            client.log_text(run_id, report, f"{prefix}report.html")
    except Exception as error:  # each of MLflow's stores raises its own library's
        raise OutputError(f"cannot log to MLflow: {_PASSWORD.sub('', first_line(error))}") from None
    return run_id


def _require_unused(logged: Any, params: dict[str, str], keys: set[str]) -> None:
    """MLflow would mix two results' values in one series."""
    changed = {name for name, text in params.items() if logged.params.get(name, text) != text}
    if taken := sorted(changed | (keys & logged.metrics.keys())):
        raise OutputError(f"the active run has {some(taken, 3)} already. Give this result its own prefix=")


@contextmanager
def _run_in(mlflow: Any, client: Any, experiment: str | None) -> Iterator[str]:
    """The caller's active run stays active, whether or not it is the one that is logged to."""
    if not experiment:
        if active := mlflow.active_run():
            yield active.info.run_id
        else:
            with mlflow.start_run() as started:
                yield started.info.run_id
        return
    found = client.get_experiment_by_name(experiment)
    run_id = client.create_run(
        found.experiment_id if found else client.create_experiment(experiment)
    ).info.run_id
    status = "FAILED"
    try:
        yield run_id
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)


def _points(view: View) -> Iterator[Point]:
    compared = [] if caveat_of(view, "compare").warning else view.totals("comparison")
    now, names = int(time.time() * 1000), _model_names(view, [row["model"] for row in compared])
    for row in compared:
        if row["difference"] is not None and view.is_shown(row):
            yield f"{names[row['model']]}{row['metric']}_difference", row["difference"], now, 0
    for model in view.scored_models:
        yield f"{names[model]}threshold", view.threshold_of(model), now, 0
    for grain, periods in ({ALL: [ALL]} | view.periods("class_balance")).items():
        kept = periods[-max(MOST_STEPS // max(len(view.models), 1), 1) :]
        if len(kept) < len(periods):
            warn(
                "MLflow gets only the latest %d of %d periods by %s. The result tables have them all",
                len(kept),
                len(periods),
                grain,
            )
        steps = {period: step for step, period in enumerate(periods)}
        of_grain = "" if grain == ALL else f"by_{grain}/"
        for row, name, value in _values(view, grain, kept):
            moment = _start_of(grain, row["period"])
            key = f"{names[row['model']]}{of_grain}{name}"
            yield key, float(value), now if moment is None else moment, steps[row["period"]]


def _values(view: View, grain: str, periods: list[str]) -> Iterator[tuple[Row, str, float]]:
    columns = ["model", "period", "metric", "threshold", "value"]
    for row in view.rows("metrics", columns, segment=ALL, grain=grain, period=periods):
        if row["value"] is not None and view.is_shown(row):
            yield row, row["metric"], row["value"]
    for row in view.rows("class_balance", segment=ALL, grain=grain, period=periods):
        yield from ((row, name, row[name]) for name in _COUNTS if row[name] is not None)


def _model_names(view: View, compared: list[str]) -> dict[str, str]:
    """What each model's keys begin with. MLflow takes few characters, and some stores ignore case."""
    models = list(dict.fromkeys([*view.models, *compared]))
    if len(models) == 1 and not (compared or view.settings.model_column):
        return {models[0]: ""}
    heads, names, taken = view.heads, {}, set()
    for model in models:
        head, own = heads.named(model)
        parts = [head, own] if heads.has_several_models or heads.model_column else [head]
        parts = parts if head else [own]
        name = "/".join(
            re.sub(r"[^\w. -]|^\.|^$", "_", part)[: _MOST_NAME_CHARACTERS // len(parts)] for part in parts
        )
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names[model] = f"{name}/"
    return names


def _start_of(grain: str, period: str) -> int | None:
    """As if the period were in UTC. MLflow takes no time before 1970."""
    if not (span := dates_of(grain, period)):
        return None
    hours = (span[0] - date(1970, 1, 1)).days * 24 + (hour_of(period) if grain == "hour" else 0)
    return max(hours, 0) * 3_600_000


@contextmanager
def _few_retries() -> Iterator[None]:
    """By default MLflow waits minutes for a server that is down."""
    is_ours = _RETRIES not in os.environ
    os.environ.setdefault(_RETRIES, "2")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_RETRIES, None)
