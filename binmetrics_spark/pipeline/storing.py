"""Writing a finished run to an output folder, and finding a stored evaluation's counts again."""

from collections.abc import Iterator
from dataclasses import replace

from pyspark.sql import SparkSession

from binmetrics_spark.pipeline.cluster import Note
from binmetrics_spark.pipeline.counted import Counted
from binmetrics_spark.pipeline.counting import CHUNK, Chunk, chunk_note, with_chunks
from binmetrics_spark.pipeline.incremental import stored_partitions
from binmetrics_spark.pipeline.running import Job, Run, run_job
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import may_be_in_range
from binmetrics_spark.store.count_files import save_counts
from binmetrics_spark.store.manifest import Manifest, load_manifest, save_manifest
from binmetrics_spark.store.reuse import signature_of
from binmetrics_spark.store.table_files import FolderTables
from binmetrics_spark.tables.schemas import TABLES_OF_JOB


def counted_of(evaluation: Run) -> Counted:
    if evaluation.counted:
        return evaluation.counted
    assert isinstance(evaluation.tables, FolderTables)
    run, settings = evaluation.tables.run, evaluation.settings
    partitions = load_manifest(run).partitions
    in_range = {name: partitions[name] for name in sorted(partitions) if may_be_in_range(name, settings)}
    return Counted(settings, in_range, run.output)


def write_run(spark: SparkSession, run: Run, target: Settings, source_run_id: str | None) -> Run:
    """`target` has the settings of the output."""
    name = run.row["job"]
    settings = replace(
        run.settings, output=target.output, keep_runs=target.keep_runs, database=target.database
    )

    def copy(job: Job) -> None:
        if name == "evaluate":
            _copy_counts(job, counted_of(run), replace(settings, keep_expired=target.keep_expired, full=True))
        job.cluster.start(run.tables.parts(spark, list(TABLES_OF_JOB[name])), iter).finish(
            "writing the tables"
        )
        job.facts |= {**run.row, "source_run_id": source_run_id}

    return run_job(spark, name, settings, copy)


def _copy_counts(job: Job, counted: Counted, settings: Settings) -> None:
    run = job.cluster.run
    assert run
    fingerprints = {name: found.fingerprint for name, found in counted.partitions.items()}
    stored_partitions(job, fingerprints, settings)  # refuses to bury expired history

    def save(chunks: Iterator[Chunk]) -> Iterator[Note]:
        for _, counts in chunks:
            counts.sums.pop("expired_rows", None)
            yield chunk_note(save_counts(run, counts), counts)

    notes = job.cluster.start(counted.chunks(job.cluster), save).finish("writing the counts").notes
    save_manifest(run, Manifest(signature_of(counted.settings), with_chunks(counted.in_range, notes[CHUNK])))
