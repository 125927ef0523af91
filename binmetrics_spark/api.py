"""The public functions. Their keywords are the settings; `config` names a TOML file that they override."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from binmetrics_spark.config import fields_of, plan_for
from binmetrics_spark.engine.choice import choose_engine
from binmetrics_spark.engine.session import DataFrame, is_spark_frame, running_session
from binmetrics_spark.errors import OutputChangedError, OutputError, SettingsError, log, warn
from binmetrics_spark.extras import imported
from binmetrics_spark.filesystems.paths import StoragePath, locate
from binmetrics_spark.pipeline import compare as comparing
from binmetrics_spark.pipeline import evaluate as evaluating
from binmetrics_spark.pipeline.attempts import ScanJob, run_scan
from binmetrics_spark.pipeline.transaction import Run, engine_for, stored_run, transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.result import Result
from binmetrics_spark.signatures import with_settings
from binmetrics_spark.sources.frames import as_table
from binmetrics_spark.store.commits import RunRow, newest_runs
from binmetrics_spark.validation import require_source, with_ids

__all__ = ["Result", "compare", "diagnose", "evaluate", "load", "monitor"]

PathLike = str | os.PathLike[str]


class InMemory(Protocol):
    """A pandas or Polars DataFrame, or an Arrow table."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Lazy(Protocol):
    """A Polars LazyFrame."""

    def collect_schema(self) -> Any: ...


Predictions = DataFrame | InMemory | Lazy | Mapping[str, Any] | PathLike | Sequence[PathLike] | None


@with_settings
def evaluate(source: Predictions = None, *, config: PathLike | None = None, **settings: Any) -> Result:
    """Metrics of files, a Spark, pandas or Polars frame, an Arrow table, a dict of arrays, or `table`.

    With `output`, the result is committed there, and stored counts of unchanged partitions are reused.
    """
    return _scan("evaluate", source, config, settings, evaluating.evaluate)


@with_settings
def compare(source: Predictions = None, *, config: PathLike | None = None, **settings: Any) -> Result:
    """Test each model against `baseline`, or against the first `score`, on the rows that both scored."""
    return _scan("compare", source, config, settings, comparing.compare)


@with_settings
def diagnose(source: Predictions = None, *, config: PathLike | None = None, **settings: Any) -> Result:
    """Search the `feature` columns, and pairs of them, for slices in which the scores are wrong."""
    from binmetrics_spark.pipeline import diagnose as diagnosing  # it brings SciPy, which is slow to import

    return _scan("diagnose", source, config, settings, diagnosing.diagnose)


@with_settings
def monitor(
    source: Result | PathLike | None = None, *, config: PathLike | None = None, **settings: Any
) -> Result:
    """Look for drift in an evaluation: a result, or an output folder, which then gets the findings too."""
    from binmetrics_spark.pipeline import monitor as job  # it brings SciPy, which is slow to import

    if source is not None and not isinstance(source, Result):
        settings = {"output": source} | settings
    own, urls = _without_secrets(plan_for("monitor", settings, config))
    if source is None and not own.settings.output:
        raise SettingsError("give a result to monitor, or `output`, the folder of an evaluation")
    if isinstance(source, Result):
        folder, runs = None, dict(source._tables.by_job)
        engine = engine_for(_evaluation(runs), own.settings, source._spark)
    else:
        engine = choose_engine(own.settings)
        folder = locate(os.fspath(source or own.settings.output or ""), engine.session)
        runs = _stored_runs(folder)
        _evaluation(runs)

    def attempt(may_reuse: bool) -> Run:
        with transaction("monitor", own.settings, engine) as run:
            # Now that this run is marked live, the newest evaluation's counts stay where they are.
            runs.update(_stored_runs(folder) if folder else {})
            evaluation = _evaluation(runs)
            chosen = {field.name: getattr(own.settings, field.name) for field in fields_of("monitor")}
            chosen["as_of"] = own.settings.as_of or evaluation.plan.settings.as_of
            stored = run.earlier.get("monitor")
            earlier = stored_run(run.output, stored) if run.output and stored else runs.get("monitor")
            run.trusts_counts = may_reuse
            return job.monitor(run, evaluation, earlier, evaluation.plan.changed(**chosen))

    try:
        runs["monitor"] = attempt(may_reuse=True)
    except OutputChangedError as error:
        log.info("%s; starting again", error)
        runs["monitor"] = attempt(may_reuse=False)
    return _told(Result(runs, engine.session), "monitor", own, urls)


def load(output: PathLike) -> Result:
    """Each table from the newest committed run that has it. Spark starts only if a DataFrame is asked for."""
    spark = running_session()
    return Result(_stored_runs(locate(os.fspath(output), spark)), spark)


def _scan(name: str, source: Any, config: PathLike | None, given: dict[str, Any], job: ScanJob) -> Result:
    if source is not None and (given.get("input") or given.get("table")):
        raise SettingsError("give one source: the first argument, `input` or `table`")
    labels = None if _is_paths(given.get("labels")) else given.pop("labels")
    if labels is not None and given.get("labels_table"):
        raise SettingsError("give `labels` or `labels_table`, not both")
    if _is_paths(source):
        plan = plan_for(name, given | ({"input": source} if source else {}), config)
        require_source(plan.settings)
    else:
        plan = plan_for(name, given, config).changed(input=(), table=None)
    plan, urls = _without_secrets(with_ids(name, plan, labels is not None))
    if plan.settings.mlflow_experiment:
        imported("mlflow", extra="mlflow")  # now, and not after the scan
    frame = None if _is_paths(source) else _frame_of(source, plan, "the source")
    if labels is not None:
        labels = _frame_of(labels, plan.of_labels, "`labels`")
    run, engine = run_scan(name, job, frame, labels, plan)
    return _told(Result({name: run}, engine.session), name, plan, urls)


def _without_secrets(plan: Plan) -> tuple[Plan, tuple[str, ...]]:
    """A plan travels to the executors, and the URLs must not."""
    if plan.settings.notify:
        from binmetrics_spark.report.notifications import require_valid

        require_valid(plan.settings.notify)
    return plan.changed(notify=()), plan.settings.notify


def _told(result: Result, job: str, plan: Plan, urls: Sequence[str]) -> Result:
    """After the commit, so that no fault here can lose a result."""
    if urls and plan.settings.output:
        from binmetrics_spark.report.notifications import notify

        try:
            notify(result._tables, job, locate(plan.settings.output, result._spark), urls)
        except OutputError as error:
            warn("no notification was sent, and the next run tries again: %s", error)
    if plan.settings.mlflow_experiment:
        try:
            log.info("logged as the MLflow run %s", result.log_mlflow(plan.settings.mlflow_experiment))
        except OutputError as error:
            warn("%s. The tables are complete. Log them later with bm.load(OUTPUT).log_mlflow()", error)
    return result


def _is_paths(source: object) -> bool:
    return source is None or isinstance(source, str | os.PathLike | list | tuple)


def _frame_of(source: Any, plan: Plan, subject: str) -> Any:
    if (frame := source if is_spark_frame(source) else as_table(source, plan)) is None:
        raise SettingsError(
            f"{subject} must be a path, a Spark, pandas or Polars frame, an Arrow table or a dict of arrays, "
            f"not a {type(source).__module__.partition('.')[0]}.{type(source).__name__}"
        )
    return frame


def _evaluation(runs: dict[str, Run]) -> Run:
    if "evaluate" not in runs:
        raise SettingsError("there is no evaluation to monitor. Run `evaluate` first")
    return runs["evaluate"]


def _stored_runs(output: StoragePath) -> dict[str, Run]:
    rows: dict[str, RunRow] = newest_runs(output)
    if not rows:
        raise OutputError(f"{output} holds no finished run. Give the folder that a job had as its `output`")
    return {job: stored_run(output, row) for job, row in rows.items()}
