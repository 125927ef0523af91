"""Which stored counts a run builds on, and the manifest that it leaves for the next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from binmetrics_spark.errors import SettingsError, counted, log, some
from binmetrics_spark.pipeline.counting import partitions_of
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source, may_be_in_range
from binmetrics_spark.store.count_files import damaged_chunks
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest, Partition, load_manifest, save_manifest
from binmetrics_spark.store.result_tables import FolderTables
from binmetrics_spark.store.reuse import earlier_manifest, reusable


class ScanPlan(NamedTuple):
    earlier: dict[str, Partition]  # of the newest evaluation
    stored: dict[str, Partition]  # those of them that still hold, in range or not
    to_count: list[str]


def plan_scan(run: Transaction, source: Source, verify_counts: bool) -> ScanPlan:
    settings, partitions = source.settings, partitions_of(source, source.partitions)
    if settings.keep_expired and not (
        run.folders and any(found.fingerprint for found in partitions.values())
    ):
        raise SettingsError("`keep_expired` needs `output`, and Parquet files or a Parquet table to read")
    earlier, stored = stored_partitions(run, partitions, settings, verify_counts)
    # Those out of range wait until they are wanted, since they may yet become the only copy.
    if outdated := {n for n in source.in_range if n in stored and {*partitions[n].sums} - {*stored[n].sums}}:
        log.info("recounting %s whose stored counts predate a metric", counted(len(outdated), "partition"))
        stored = {name: found for name, found in stored.items() if name not in outdated}
    return ScanPlan(earlier, stored, [name for name in source.in_range if name not in stored])


def stored_partitions(
    run: Transaction, present: Mapping[str, Partition], settings: Settings, verify_counts: bool = False
) -> tuple[dict[str, Partition], dict[str, Partition]]:
    """Those of the newest evaluation, and those of them that still hold."""
    if not (run.output and (row := run.earlier.get("evaluate"))):
        return {}, {}
    if not (manifest := earlier_manifest(RunFolders(run.output, row["run_id"]), row, settings)):
        return {}, {}
    damaged = damaged_chunks(run.engine, manifest) if verify_counts else ()
    fingerprints = {name: found.fingerprint for name, found in present.items()}
    return manifest.partitions, reusable(manifest, row, fingerprints, damaged, settings)


def add_stored(run: Transaction, plan: ScanPlan, fresh: Manifest, settings: Settings) -> Manifest:
    """Saves the manifest of all counts, and returns that of the partitions that may be in range."""
    whole = replace(fresh, partitions=plan.stored | fresh.partitions)
    manifest = _in_range(whole, settings)
    if reused := len(manifest.partitions) - len(fresh.partitions):
        log.info("reusing the stored counts of %s", counted(reused, "partition"))
    if settings.keep_expired:
        _warn_of_lost_periods(plan.earlier, whole.partitions)
    if run.folders:
        save_manifest(run.folders, whole)
    return manifest


def manifest_of(evaluation: Run) -> Manifest:
    if evaluation.manifest:
        return evaluation.manifest
    assert isinstance(evaluation.tables, FolderTables)
    return _in_range(load_manifest(evaluation.tables.run), evaluation.settings)


def _in_range(manifest: Manifest, settings: Settings) -> Manifest:
    return manifest.only(name for name in manifest.partitions if may_be_in_range(name, settings))


def _warn_of_lost_periods(earlier: Mapping[str, Partition], now: Mapping[str, Partition]) -> None:
    """History is kept by partition, so it cannot outlive files that are deleted from a folder that stays."""
    lost = {period for name, found in earlier.items() if name in now for period in found.periods}
    lost -= {period for found in now.values() for period in found.periods}
    if lost:
        log.warning("periods that left a partition are not kept as history: %s", some(sorted(lost), 5))
