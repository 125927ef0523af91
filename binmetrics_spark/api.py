"""The public functions. Their keywords are the settings; `config` names a TOML file that they override."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from binmetrics_spark.config import fields_of, require_source, settings_for
from binmetrics_spark.errors import OutputError, SettingsError
from binmetrics_spark.pipeline import compare as comparing
from binmetrics_spark.pipeline import evaluate as evaluating
from binmetrics_spark.pipeline import monitor as monitoring
from binmetrics_spark.pipeline.running import Job, Run, run_job, run_scan
from binmetrics_spark.pipeline.storing import counted_of
from binmetrics_spark.result import Result
from binmetrics_spark.session import active_session
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.commits import RunRow, newest_runs
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.paths import StoragePath, locate
from binmetrics_spark.store.table_files import FolderTables

__all__ = ["Result", "compare", "evaluate", "load", "monitor"]

PathLike = str | os.PathLike[str]
Predictions = DataFrame | PathLike | Sequence[PathLike] | None


def evaluate(source: Predictions = None, *, config: PathLike | None = None, **settings: Any) -> Result:
    """Metrics, curves and counts of Parquet paths, a DataFrame or `table`.

    With `output`, the result is committed there, and stored counts of unchanged partitions are reused.
    """
    return _scan("evaluate", source, config, settings, evaluating.evaluate)


def compare(source: Predictions = None, *, config: PathLike | None = None, **settings: Any) -> Result:
    """Test each further `score` against the first, on the rows that both scored."""
    return _scan("compare", source, config, settings, comparing.compare)


def monitor(
    source: Result | PathLike | None = None, *, config: PathLike | None = None, **settings: Any
) -> Result:
    """Look for drift in an evaluation: a result, or an output folder, which then gets the findings too."""
    if source is not None and not isinstance(source, Result):
        settings = {"output": source} | settings
    own = settings_for("monitor", settings, config)
    if source is None and not own.output:
        raise SettingsError("give a result to monitor, or `output`, the folder of an evaluation")
    spark = (source._spark if isinstance(source, Result) else None) or active_session()
    if isinstance(source, Result):
        folder, runs = None, dict(source._tables.by_job)
    else:
        folder = locate(os.fspath(source or own.output or ""), spark)
        runs = _stored_runs(folder)
    if "evaluate" not in runs:
        raise SettingsError("there is no evaluation to monitor. Run `evaluate` first")

    def work(job: Job) -> None:
        # Now that this run is marked live, the newest evaluation's counts stay where they are.
        runs.update(_stored_runs(folder) if folder else {})
        evaluation = runs["evaluate"]
        chosen = {field.name: getattr(own, field.name) for field in fields_of("monitor")}
        job.settings = replace(evaluation.settings, **chosen)
        failures = monitoring.monitor(job.cluster, counted_of(evaluation), job.settings)
        job.facts |= {"source_run_id": evaluation.row["run_id"], "failures": failures}

    finished = run_job(spark, "monitor", own, work)
    return Result(runs | {"monitor": finished}, spark)


def load(output: PathLike) -> Result:
    """Each table from the newest committed run that has it. Spark starts only if a DataFrame is asked for."""
    spark = SparkSession.getActiveSession()
    return Result(_stored_runs(locate(os.fspath(output), spark)), spark)


def _scan(
    job: str,
    source: Predictions,
    config: PathLike | None,
    given: dict[str, Any],
    work: Callable[[Job, Source], None],
) -> Result:
    # A Connect DataFrame is no subclass of the classic one in PySpark 3.5.
    frame: Any = source if hasattr(type(source), "mapInArrow") else None
    if source is not None and (given.get("input") or given.get("table")):
        raise SettingsError("give one source: the first argument, `input` or `table`")
    if frame is None and source is not None and not isinstance(source, str | os.PathLike | list | tuple):
        raise SettingsError(f"the source must be a path or a Spark DataFrame, not a {type(source).__name__}")
    settings = settings_for(job, given | ({"input": source} if frame is None and source else {}), config)
    if frame is not None:
        settings = replace(settings, input=(), table=None)
    else:
        require_source(settings)
    spark = active_session() if frame is None else frame.sparkSession
    return Result({job: run_scan(spark, job, frame, settings, work)}, spark)


def _stored_runs(output: StoragePath) -> dict[str, Run]:
    rows: dict[str, RunRow] = newest_runs(output)
    if not rows:
        raise OutputError(f"{output} holds no finished run")
    return {job: Run(row, FolderTables(RunFolders(output, row["run_id"]))) for job, row in rows.items()}
