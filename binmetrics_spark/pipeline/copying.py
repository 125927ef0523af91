"""Writing a finished run to an output folder, as a new run."""

from collections.abc import Iterator
from dataclasses import replace

from binmetrics_spark.counts.scan_stats import validate
from binmetrics_spark.engine.dataset import Collect, Engine, Persist
from binmetrics_spark.pipeline.incremental import manifest_of, stored_partitions
from binmetrics_spark.pipeline.transaction import Run, Transaction, transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.count_files import CHUNK, Chunk, read_chunks, write_chunk
from binmetrics_spark.store.manifest import Manifest, save_manifest
from binmetrics_spark.tables.schemas import TABLES_OF_JOB


def copy_run(engine: Engine, original: Run, target: Settings, source_run_id: str | None) -> Run:
    """`target` has the settings of the output."""
    job = original.row["job"]
    settings = replace(
        original.settings, output=target.output, keep_runs=target.keep_runs, database=target.database
    )
    with transaction(job, settings, engine) as run:
        if job == "evaluate":
            replacing = replace(settings, keep_expired=target.keep_expired, full=True)
            _copy_counts(run, manifest_of(original), replacing)
        run.write_tables(original.tables.parts(engine, list(TABLES_OF_JOB[job])), "writing the tables")
        columns = {name: value for name, value in original.row.items() if name != "settings"}
        columns["source_run_id"] = source_run_id
        return run.commit(settings, **columns)


def _copy_counts(run: Transaction, manifest: Manifest, settings: Settings) -> None:
    engine, folders = run.engine, run.folders
    assert folders
    stored_partitions(run, manifest.partitions, settings)  # refuses to bury expired history

    def save(chunks: Iterator[Chunk]) -> Iterator[Collect | Persist]:
        for _, counts in chunks:
            counts.sums.pop("expired_rows", None)
            yield from write_chunk(folders, counts)

    manifest = manifest.within(validate(manifest.stats, settings).calendar)
    chunks = read_chunks(engine, manifest, engine.tasks_for(sum(manifest.chunk_sizes.values())), settings)
    saved = engine.run(chunks.through(save), "writing the counts").collected[CHUNK]
    save_manifest(folders, manifest.with_chunks(saved))
