"""Writing a finished run to an output folder, as a new run."""

from collections.abc import Mapping
from dataclasses import replace

from binmetrics_spark.counts.scan_stats import validate
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.pipeline.incremental import earlier_evaluation, manifest_of, needing_counts
from binmetrics_spark.pipeline.transaction import Run, Transaction, transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.count_files import copy_chunks
from binmetrics_spark.store.history import history_to_keep
from binmetrics_spark.store.manifest import Manifest, Partition, folder_of, save_manifest
from binmetrics_spark.tables.schemas import TABLES_OF_JOB


@needing_counts()
def copy_run(engine: Engine, original: Run, target: Settings, source_run_id: str | None) -> Run:
    """`target` has the settings of the output."""
    job = original.row["job"]
    settings = replace(
        original.settings, output=target.output, keep_runs=target.keep_runs, database=target.database
    )
    with transaction(job, settings, engine) as run:
        if job == "evaluate":
            replacing = replace(settings, keep_expired=target.keep_expired, forget=())
            _copy_counts(run, manifest_of(original), replacing)
        run.write_tables(original.tables.parts(engine, list(TABLES_OF_JOB[job])), "writing the tables")
        columns = {name: value for name, value in original.row.items() if name != "settings"}
        columns["source_run_id"] = source_run_id
        return run.commit(settings, **columns)


def _copy_counts(run: Transaction, manifest: Manifest, settings: Settings) -> None:
    assert run.folders
    if earlier := earlier_evaluation(run, settings):
        folders = _by_folder(manifest.partitions)
        history_to_keep(earlier, folders, folders, folders, settings)  # refuses to bury any
    manifest = manifest.within(validate(manifest.stats, settings).calendar)
    save_manifest(run.folders, copy_chunks(run.engine, manifest, run.folders, {}, settings))


def _by_folder(partitions: Mapping[str, Partition]) -> dict[str, Partition]:
    """Those that were read from files, each with the rows of its history."""
    folders: dict[str, Partition] = {}
    for name, found in partitions.items():
        if found.fingerprint:
            first = folders.get(folder_of(name), found)
            folders[folder_of(name)] = replace(
                first, stats=first.stats | found.stats, checksums=first.checksums | found.checksums
            )
    return folders
