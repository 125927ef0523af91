"""Writing a finished run to an output folder, as a new run."""

from binmetrics_spark.counts.scan_stats import validate
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.errors import warn
from binmetrics_spark.pipeline.transaction import Run, Transaction, transaction
from binmetrics_spark.pipeline.updating import ledger_of, needing_counts
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.history import set_aside
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.state_files import copy_state_files
from binmetrics_spark.tables.schemas import TABLES_OF_JOB


@needing_counts()
def copy_run(engine: Engine, original: Run, target: Settings, source_run_id: str | None) -> Run:
    """`target` has the settings of the output."""
    job = original.row["job"]
    plan = original.plan.changed(output=target.output, keep_runs=target.keep_runs, database=target.database)
    with transaction(job, plan.settings, engine) as run:
        run.write_tables(original.tables.parts(engine, list(TABLES_OF_JOB[job])), "writing the tables")
        if job == "evaluate":
            replacing = plan.changed(keep_expired=target.keep_expired, forget=())
            run.store_ledger(_copied(run, ledger_of(original), replacing))
        columns = {name: value for name, value in original.row.items() if name != "settings"}
        columns["source_run_id"] = source_run_id
        return run.commit(plan, **columns)


def _copied(run: Transaction, ledger: Ledger, plan: Plan) -> Ledger:
    """The folder's own counts are set aside, for the next evaluation that they fit."""
    assert run.folders
    earlier = run.earlier_ledger(plan.settings).entries if plan.settings.keep_expired is not False else []
    if any(entry.expired and not entry.set_aside for entry in earlier):
        warn(
            "this result hides the earlier days that are stored in %s. They come back when `evaluate` next "
            "runs with that `output`",
            run.output,
        )
    ledger = ledger.within(validate(ledger.stats, plan).calendar)
    copied = copy_state_files(run.engine, ledger, run.folders, ledger.state_file_sizes.keys())
    return Ledger([*copied.entries, *set_aside(earlier, run.run_id)], run.output)
