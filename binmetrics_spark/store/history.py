"""Which stored counts are the only copy of their rows. The rule is in docs/nightly.md."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.errors import OutputError, counted, log, quoted, some, warn
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.manifest import Partition, folder_of
from binmetrics_spark.store.missing_rows import find_missing_rows
from binmetrics_spark.store.renames import RenameFinder, Renames

DISCARD = "or discard it with --no-keep-expired"
TOP_FOLDER = "."  # as users name it


@dataclass(frozen=True)
class Earlier:
    """The newest evaluation in an output folder, as this run finds it."""

    partitions: Mapping[str, Partition]
    settings: Settings
    started: int  # in nanoseconds, like the times of files
    changed: Collection[str] = ()  # the settings that now need a recount
    outdated: Collection[str] = ()  # the partitions that they concern
    damaged: Collection[str] = ()  # partitions


def refuse_certain_loss(earlier: Earlier, present: Mapping[str, Partition], settings: Settings) -> None:
    """Before the scan, for the history that cannot turn out to have just moved."""
    folders = {folder_of(name) for name, found in present.items() if found.fingerprint}
    gone = {
        name: found
        for name, found in earlier.partitions.items()
        if found.fingerprint and found.stats and folder_of(name) not in folders
        if found.expired or not folders
    }
    _refuse_loss(gone, earlier, settings)


class History(NamedTuple):
    entries: dict[str, Partition]  # earlier ones, cut to the days that the input no longer has whole
    new_names: dict[str, str]  # of renamed folders


def history_to_keep(
    earlier: Earlier,
    present: Collection[str],
    live: Mapping[str, Partition],
    fresh: Collection[str],
    settings: Settings,
    of_table: bool = False,
) -> History:
    """`present` names the input's folders, `live` holds their counts, and `fresh` names the recounted."""
    finder = RenameFinder(earlier.partitions, present, live, fresh)
    missing = find_missing_rows(finder, earlier.started, of_table)
    renames = finder.trace(missing.deleted)
    if sources := {*map(folder_of, (*finder.new_names, *missing.moved.days, *renames.replaced))}:
        log.info("rows of %s have moved to other folders", counted(len(sources), "partition"))
    history = {name: entry for name, entry in missing.deleted.items() if name not in renames.replaced}
    renames.doubts |= {folder_of(name): to for name, to in missing.moved.doubts.items() if name in history}
    _refuse_loss(history, earlier, settings)
    if not settings.keep_expired:
        if history:
            warn("discarded %s; --keep-expired would keep it", _described(history))
        return History({}, {})
    _refuse_doubling(history, renames, earlier, live, settings)
    if missing.replaced:
        sizes = (
            f"{_title(folder_of(name))} ({earlier.partitions[name].rows_by_day.total():,} rows, "
            f"now {live[finder.folder_now(name)].rows_by_day.total():,})"
            for name in sorted(missing.replaced)
        )
        warn("other rows have replaced the stored counts of %s", some(sizes, 3))
    return History({name: replace(entry, expired=True) for name, entry in history.items()}, finder.new_names)


def warn_of_partial_folders(partitions: Mapping[str, Partition]) -> None:
    """On every run, for as long as rows in the input are not the ones that count."""
    sizes: dict[str, dict[str, str]] = defaultdict(dict)
    for name, entry in partitions.items():
        folder = partitions.get(folder_of(name))
        if name != folder_of(name) and folder and not folder.expired:
            for day in sorted(entry.rows_by_day.keys() & folder.rows_by_day.keys()):
                when = "" if day == ALL or day in name else f" of {day}"
                sizes[folder_of(name)][day] = (
                    f"{folder.rows_by_day[day]:,} of {entry.rows_by_day[day]:,} rows{when}"
                )
    if sizes:
        warn(
            "the stored counts stand in for %s: %s. Rows added there since are not counted. "
            "To count the files as they are, give --forget %s",
            counted(len(sizes), "partial partition"),
            some((f"{_title(name)} has {some(days.values(), 2)}" for name, days in sorted(sizes.items())), 3),
            _to_forget(min(sizes), sizes[min(sizes)].keys(), partitions),
        )


def without_forgotten(partitions: Mapping[str, Partition], patterns: Collection[str]) -> dict[str, Partition]:
    """A partition that loses days turns stale, so that they are counted again if their files are there."""
    kept, used = dict(partitions), set()
    for pattern in patterns:
        for name, found in partitions.items():
            if days := {
                day
                for day in found.rows_by_day
                if fnmatchcase(day, pattern) or _matches(_day_path(folder_of(name), day), [pattern])
            }:
                kept[name] = kept[name].on(kept[name].rows_by_day.keys() - days)
                used.add(pattern)
    if unused := [pattern for pattern in patterns if pattern not in used]:
        warn("no stored partition or period matches --forget %s", some(map(quoted, unused)))
    return {name: found for name, found in kept.items() if found.stats or not partitions[name].stats}


def _refuse_loss(history: Mapping[str, Partition], earlier: Earlier, settings: Settings) -> None:
    was_kept = earlier.settings.keep_expired or any(entry.expired for entry in history.values())
    if history and settings.keep_expired is None and was_kept:
        raise OutputError(f"the output holds {_described(history)}. Keep it with --keep-expired, {DISCARD}")
    if not (history and settings.keep_expired):
        return
    if outdated := history.keys() & earlier.outdated:
        raise OutputError(
            f"{_described(outdated)} was counted with another {some(earlier.changed)}, and cannot be "
            f"recounted. Undo the change, use another output folder, {DISCARD}"
        )
    if lost := history.keys() & earlier.damaged:
        raise OutputError(
            f"{_described(lost)} is damaged. Restore the folder `counts`, "
            "or discard that part with --forget PARTITION"
        )


def _refuse_doubling(
    history: Mapping[str, Partition],
    renames: Renames,
    earlier: Earlier,
    live: Mapping[str, Partition],
    settings: Settings,
) -> None:
    if doubts := sorted(name for name in renames.doubts if not _matches(name, settings.not_renamed)):
        pairs = (f"{_title(name)} and {some(map(_title, renames.doubts[name]), 2)}" for name in doubts)
        first = doubts[0]
        days_there = {day for folder in renames.doubts[first] for day in live[folder].rows_by_day}
        to_forget = _to_forget(first, _days_in(first, history) & days_there, earlier.partitions)
        raise OutputError(
            f"stored history may hold the same rows as another folder of the input: {some(pairs, 3)}. "
            f"If the folder replaces the history, give --forget {to_forget}. If they are different rows, "
            f"give --not-renamed {quoted(first or TOP_FOLDER)}. Both take patterns with *"
        )
    same_input = (earlier.settings.input, earlier.settings.table) == (settings.input, settings.table)
    leaving = [n for n, entry in history.items() if not (entry.expired or _matches(n, settings.not_renamed))]
    if leaving and not same_input:
        raise OutputError(
            f"the input has changed, so {_described(leaving)} might be counted twice. Go back to the earlier "
            "input, use another output folder, or name the partitions in --forget or in --not-renamed"
        )
    if overlaps := sorted(name for name in renames.overlaps if not _matches(name, settings.not_renamed)):
        warn(
            "history and another folder have rows of the same period, and both count: %s. "
            "If the folder replaces the history, name that partition or period in --forget",
            some((f"{_title(name)} and {_title(renames.overlaps[name])}" for name in overlaps), 3),
        )


def _to_forget(folder: str, days: Set[str], partitions: Mapping[str, Partition]) -> str:
    """The days, if naming their folder would discard other days too."""
    if days and _days_in(folder, partitions) - days:
        return " ".join(quoted(_day_path(folder, day)) for day in sorted(days))
    return quoted(folder or TOP_FOLDER)


def _day_path(folder: str, day: str) -> str:
    """As `forget` names one day of one folder."""
    return f"{folder or TOP_FOLDER}/{day}" if day != ALL else folder


def _days_in(folder: str, partitions: Mapping[str, Partition]) -> set[str]:
    return {
        day for name, found in partitions.items() if folder_of(name) == folder for day in found.rows_by_day
    }


def _matches(folder: str, patterns: Iterable[str]) -> bool:
    """A folder's name also stands for the folders inside it."""
    path, starts = f"{folder or TOP_FOLDER}/", [f"{pattern.rstrip('/')}/" for pattern in patterns]
    return any(path.startswith(start) or fnmatchcase(path, f"{start}*") for start in starts)


def _title(folder: str) -> str:
    return folder or "the top folder"


def _described(history: Iterable[str]) -> str:
    folders = sorted({*map(folder_of, history)})
    return f"the history of {counted(len(folders), 'expired partition')} ({some(map(_title, folders), 3)})"
