"""Removing what no run needs. Only files with our own names are ever removed."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import pairwise
from statistics import median

from binmetrics_spark.errors import DamagedCountsError, counted, warn
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.store.cache import ResultFile, files_of_table, state_files_in_cache
from binmetrics_spark.store.commits import committed, live_runs
from binmetrics_spark.store.layout import COUNTS, FOLDERS, PARTITIONS, RUNS, RunFolders, is_own, run_ids_in
from binmetrics_spark.store.ledger import load_compared_ledger, state_files_in_ledger
from binmetrics_spark.tables.schemas import TABLES_OF_JOB

_SAMPLE = (0.5, 0.2, 0.8)  # places among the old runs
_WORTH_A_WARNING = 100e6  # bytes


def surplus_runs(output: StoragePath, job: str, keep_runs: int | None) -> list[str]:
    of_job = [run_id for run_id, name in committed(output).items() if name == job]
    return of_job[:-keep_runs] if keep_runs else []


def newest_ledger(output: StoragePath) -> RunFolders | None:
    """Also of a run whose commit has been lost, since its counts may be the only copy of their rows."""
    with as_output_error(output):
        evaluations = {run_id for run_id, job in committed(output).items() if job == "evaluate"}
        others = run_ids_in(output, PARTITIONS) - evaluations
        others -= live_runs(output) if others else set()
    runs = (RunFolders(output, run_id) for run_id in sorted(evaluations | others, reverse=True))
    return next((run for run in runs if run.run_id in evaluations or run.files(PARTITIONS)), None)


def vacuum(output: StoragePath, own_run: str, surplus: Collection[str]) -> None:
    # A run makes its marker, then its folders, then its commit, and then removes the marker. Looking in
    # this order, one that has folders and shows neither marker nor commit is dead.
    folders = {name: run_ids_in(output, name) for name in FOLDERS}
    others_live = live_runs(output) - {own_run}
    for run_id in set(surplus) - others_live:
        _remove(RunFolders(output, run_id).folder(RUNS))
    runs, ledger = committed(output), newest_ledger(output)
    for name, run_ids in folders.items():
        for run in (RunFolders(output, run_id) for run_id in run_ids - runs.keys() - others_live):
            if name != COUNTS and (name, run) != (PARTITIONS, ledger):
                _remove(run.folder(name))
    if not others_live:  # a live run may be building on any earlier run's counts
        newest = {job: RunFolders(output, run_id) for run_id, job in runs.items()}
        # Without a ledger to say which it needs, only other jobs' counts are known to be unused.
        of_others = {run_id for run_id, job in runs.items() if job != "evaluate"} | {*surplus}
        with suppress(DamagedCountsError):
            ledgers = {run for run in (ledger, newest.get("evaluate")) if run}
            used = set[str]().union(
                *map(state_files_in_ledger, ledgers), *map(state_files_in_cache, newest.values())
            )
            used.update(*(entry.state_files for entry in load_compared_ledger(newest.get("compare"))))
            for run_id in folders[COUNTS] if ledger else folders[COUNTS] & of_others:
                _remove(RunFolders(output, run_id).folder(COUNTS), used)


def warn_of_old_runs(output: StoragePath, job: str) -> None:
    """By a sample of them, so that a night does not list the files of all earlier nights."""
    runs = [RunFolders(output, run_id) for run_id, name in committed(output).items() if name == job]
    if not (pairs := list(pairwise(runs))):
        return
    estimates = []
    for run, following in (pairs[int(place * len(pairs))] for place in _SAMPLE):
        # A link has the same size and time in both runs.
        estimates.append(len(pairs) * _bytes(_stamps(run, job) - _stamps(following, job)))
        if estimates[-1] < _WORTH_A_WARNING:
            return
    with as_output_error(output):
        counts = sum(info.size or 0 for info in (output / COUNTS).children(recursive=True))
    if (old := median(estimates)) > counts + _bytes(_stamps(runs[-1], job)):
        warn(
            "%s of `%s` take about %s MB, which is most of the output. Keep fewer with --keep-runs 30",
            *(counted(len(pairs), "old run"), job, f"{old / 1e6:,.0f}"),
        )


def _stamps(run: RunFolders, job: str) -> set[ResultFile]:
    return {file for table in (*TABLES_OF_JOB[job], PARTITIONS) for file in files_of_table(run, table)}


def _bytes(files: Iterable[ResultFile]) -> int:
    return sum(file.size for file in files)


def remove_run(run: RunFolders) -> None:
    for name in reversed(FOLDERS):  # the commit first
        _remove(run.folder(name))


def remove_counts(run: RunFolders) -> None:
    with as_output_error(run.output):
        _remove(run.folder(COUNTS))


def _remove(folder: StoragePath, kept: Collection[str] = ()) -> None:
    for info in folder.children():
        if info.is_file and is_own(info.base_name) and f"{folder.name}/{info.base_name}" not in kept:
            (folder / info.base_name).remove()
    folder.remove_if_empty()
