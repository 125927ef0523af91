"""Which stored counts a run builds on, and the manifest that it leaves for the next."""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from binmetrics_spark.errors import (
    DamagedCountsError,
    OutputChangedError,
    OutputError,
    SettingsError,
    counted,
    log,
    some,
    warn,
)
from binmetrics_spark.pipeline.counting import stamp_of, uncounted
from binmetrics_spark.pipeline.late_labels import with_same_labels
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.listing import DataFile, fingerprint
from binmetrics_spark.sources.source import Source, may_be_in_range
from binmetrics_spark.sources.where.filtering import may_match
from binmetrics_spark.store.commits import newest_runs
from binmetrics_spark.store.count_files import compacted, copy_chunks, damaged_chunks
from binmetrics_spark.store.history import (
    DISCARD,
    Earlier,
    History,
    history_to_keep,
    refuse_certain_loss,
    warn_of_partial_folders,
    without_forgotten,
)
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import (
    STALE,
    Manifest,
    Partition,
    counted_once,
    folder_of,
    history_name,
    load_manifest,
    save_manifest,
)
from binmetrics_spark.store.result_tables import FolderTables
from binmetrics_spark.store.reuse import changed_settings, outdated_partitions, reusable


class ScanPlan(NamedTuple):
    earlier: Earlier | None
    present: set[str]  # the input's folders
    stored: dict[str, Partition]  # the counts that still hold
    to_count: list[str]  # one that is stored too has only gained files
    to_place: Collection[str] = ()  # stored ones whose open periods have new labels
    counted_files: Container[DataFile] = ()  # of those that have gained files


def plan_scan(run: Transaction, source: Source, verify_counts: bool) -> ScanPlan:
    settings = source.settings
    partitions = uncounted(source.partitions, settings)
    present = {name for name, found in partitions.items() if found.fingerprint}
    if settings.keep_expired and not (run.folders and present):
        raise SettingsError("`keep_expired` needs `output`, and files to read, not a frame or a view")
    if not (earlier := earlier_evaluation(run, settings, verify_counts)):
        return ScanPlan(None, present, {}, source.in_range)
    refuse_certain_loss(earlier, partitions, settings)
    if earlier.outdated:
        is_all = len(earlier.outdated) >= len(earlier.partitions)
        what = "everything" if is_all else counted(len(earlier.outdated), "partition")
        log.info("recounting %s, because these settings changed: %s", what, some(earlier.changed))
    wanted = {
        name: partitions[name] for name in source.in_range if not (settings.full or name in earlier.outdated)
    }
    before = {
        name: files
        for name in wanted.keys() & earlier.partitions.keys()
        if (
            files := _before_an_append(
                earlier.partitions[name], wanted[name], source.partitions[name], settings
            )
        )
    }
    wanted |= uncounted(before, settings)
    stored = reusable(earlier.partitions, wanted, earlier.damaged)
    stored, to_place = with_same_labels(source, stored)
    stored |= _out_of_range(earlier, present - {*source.in_range}, settings)
    to_count = [name for name in source.in_range if name not in stored or name in before]
    counted_files = {file for name in before.keys() & stored.keys() for file in before[name]}
    return ScanPlan(earlier, present, stored, to_count, to_place, counted_files)


def _before_an_append(
    stored: Partition, now: Partition, files: Iterable[DataFile], settings: Settings
) -> list[DataFile]:
    """The files that were counted, if all are still there and new ones can be added to their counts."""
    # History knows a partition's rows by checksums, which these counts may lack.
    can_grow = stored.hourly == now.hourly and (stored.varied or not settings.keep_expired)
    if stored.expired or now.files <= stored.files or not can_grow:
        return []
    known = {*stored.listing}
    files = [file for file in files if stamp_of(file) in known]
    return files if fingerprint(files) == stored.fingerprint else []


def with_earlier_files(plan: ScanPlan, scanned: Manifest, source: Source) -> Manifest:
    """A partition that has only gained files gets its stored counts back."""
    grown = {name: source.partitions[name] for name in scanned.partitions if name in plan.stored}
    whole = {
        name: found.with_counts_of([plan.stored[name], scanned.partitions[name]])
        for name, found in uncounted(grown, source.settings).items()
    }
    return replace(scanned, partitions=scanned.partitions | whole)


def earlier_evaluation(run: Transaction, settings: Settings, verify_counts: bool = False) -> Earlier | None:
    if not (run.output and (row := run.earlier.get("evaluate"))):
        return None
    before = Settings.of_json(row["settings"])
    try:
        manifest = load_manifest(RunFolders(run.output, row["run_id"]))
    except DamagedCountsError as error:
        if before.keep_expired and settings.keep_expired is not False:
            raise OutputError(f"{error}, and it may list expired history. Restore it, {DISCARD}") from None
        warn("%s; recounting everything", error)
        return None
    damaged = damaged_chunks(run.engine, manifest) if verify_counts else set()
    return Earlier(
        without_forgotten(manifest.partitions, settings.forget),
        before,
        int(row["started_at"].timestamp() * 1e9),
        changed_settings(manifest, settings),
        outdated_partitions(manifest, settings),
        {name for name, found in manifest.partitions.items() if not damaged.isdisjoint(found.chunks)},
    )


def add_stored(run: Transaction, plan: ScanPlan, fresh: Manifest, source: Source) -> Manifest:
    """Saves the manifest of all counts, and returns that of the rows that may be in range."""
    settings, of_table = source.settings, bool(source.snapshot)
    whole = replace(fresh, partitions=plan.stored | fresh.partitions)
    if plan.earlier:
        recounted = plan.present & fresh.partitions.keys()
        history = history_to_keep(plan.earlier, plan.present, whole.partitions, recounted, settings, of_table)
        whole = _with_history(run, whole, history, settings)
        whole = compacted(run.engine, whole, run.folders, settings) if run.folders else whole
        warn_of_partial_folders(_in_range(whole, settings).partitions)
    manifest = _counted(whole, settings)
    if reused := len({*map(folder_of, manifest.partitions)} - fresh.partitions.keys()):
        log.info("reusing the stored counts of %s", counted(reused, "partition"))
    if run.folders:
        save_manifest(run.folders, whole)
    return manifest


def require_newest(run: Transaction, settings: Settings) -> None:
    """Just before the commit, which would bury history that another run has counted meanwhile."""
    if settings.keep_expired and run.output:
        seen, newest = (
            runs.get("evaluate", {}).get("run_id") for runs in (run.earlier, newest_runs(run.output))
        )
        if seen != newest:
            raise OutputChangedError(f"another evaluation was written to {run.output} during this one")


@contextmanager
def needing_counts() -> Iterator[None]:
    """Surrounds a job that reads an evaluation's counts and has no rows to recount them from."""
    try:
        yield
    except DamagedCountsError as error:
        raise OutputError(f"{error}. Run `evaluate` again, which recounts them") from None


def manifest_of(evaluation: Run) -> Manifest:
    if evaluation.manifest:
        return evaluation.manifest
    assert isinstance(evaluation.tables, FolderTables)
    return _counted(load_manifest(evaluation.tables.run), evaluation.settings)


def _out_of_range(earlier: Earlier, names: set[str], settings: Settings) -> dict[str, Partition]:
    """Their counts wait, even if outdated: they may become the only copy before they are wanted again."""
    names = {name for name in names & earlier.partitions.keys() if may_match(name, settings)}
    waiting = {name: earlier.partitions[name] for name in names}
    unusable = sorted(waiting.keys() & {*earlier.outdated, *earlier.damaged})
    if settings.keep_expired and unusable:
        warn(
            "%s outside `since` and `until` (%s) must be recounted before they expire, or they are not kept",
            counted(len(unusable), "partition"),
            some(unusable, 3),
        )
    return {
        name: replace(waiting[name], fingerprint=STALE) if settings.full else waiting[name]
        for name in waiting.keys() - unusable
        if not waiting[name].expired
    }


def _with_history(run: Transaction, manifest: Manifest, history: History, settings: Settings) -> Manifest:
    """History whose folder has counts of its own needs another name, in its cells too."""
    new_names = {
        name: history_name(history.new_names.get(folder_of(name), name), f"{run.run_id}-{number}")
        for number, name in enumerate(history.entries)
        if name in manifest.partitions or folder_of(name) in history.new_names
    }
    kept = {name: entry for name, entry in history.entries.items() if name not in new_names}
    if new_names and run.folders:
        moving = {name: replace(history.entries[name], files=0, listing=()) for name in new_names}
        copied = copy_chunks(
            run.engine, replace(manifest, partitions=moving), run.folders, new_names, settings
        )
        kept |= copied.partitions
    return replace(manifest, partitions=kept | manifest.partitions)


def _counted(manifest: Manifest, settings: Settings) -> Manifest:
    return replace(manifest, partitions=counted_once(_in_range(manifest, settings).partitions))


def _in_range(manifest: Manifest, settings: Settings) -> Manifest:
    return manifest.only(name for name in manifest.partitions if may_be_in_range(name, settings))
