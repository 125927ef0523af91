"""Counting only the partitions whose stored counts no longer hold."""

from collections.abc import Mapping

from binmetrics_spark.errors import SettingsError, log, some
from binmetrics_spark.errors import counted as number_of
from binmetrics_spark.pipeline.counted import Counted, damaged_chunks
from binmetrics_spark.pipeline.counting import count_partitions, partitions_of
from binmetrics_spark.pipeline.running import Job
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source, may_be_in_range
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest, Partition, save_manifest
from binmetrics_spark.store.reuse import earlier_manifest, reusable, signature_of


def count_what_changed(job: Job, source: Source) -> Counted:
    run, settings = job.cluster.run, source.settings
    fingerprints = {
        name: found.fingerprint for name, found in partitions_of(source, source.partitions).items()
    }
    if settings.keep_expired and not (run and any(fingerprints.values())):
        raise SettingsError("`keep_expired` needs `output`, and Parquet files or a Parquet table to read")
    earlier, stored = stored_partitions(job, fingerprints, settings)
    scan = count_partitions(
        job.cluster, source, [name for name in source.in_range if name not in stored], run
    )
    reused = {name: found for name, found in stored.items() if may_be_in_range(name, settings)}
    if reused:
        log.info("reusing the stored counts of %s", number_of(len(reused), "partition"))
    if settings.keep_expired:
        _warn_of_lost_periods(earlier, stored | scan.partitions)
    job.facts |= scan.facts | {"files_reused": sum(found.files for found in reused.values())}
    counted = Counted(
        settings, dict(sorted((reused | scan.partitions).items())), run.output if run else scan.frame
    )
    if run:
        save_manifest(run, Manifest(signature_of(settings), stored | scan.partitions))
    return counted


def stored_partitions(
    job: Job, fingerprints: Mapping[str, str], settings: Settings
) -> tuple[dict[str, Partition], dict[str, Partition]]:
    """Those of the newest evaluation, and those of them that still hold."""
    if not (job.cluster.run and (row := job.earlier.get("evaluate"))):
        return {}, {}
    output = job.cluster.run.output
    if not (index := earlier_manifest(RunFolders(output, row["run_id"]), row, settings)):
        return {}, {}
    damaged = damaged_chunks(job.cluster, output, index.partitions.values()) if job.suspects_damage else ()
    return index.partitions, reusable(index, row, fingerprints, damaged, settings)


def _warn_of_lost_periods(earlier: Mapping[str, Partition], now: Mapping[str, Partition]) -> None:
    """History is kept by partition, so it cannot outlive files that are deleted from a folder that stays."""
    lost = {period for name, found in earlier.items() if name in now for period in found.periods}
    lost -= {period for found in now.values() for period in found.periods}
    if lost:
        log.warning("periods that left a partition are not kept as history: %s", some(sorted(lost), 5))
