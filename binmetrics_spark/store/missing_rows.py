"""Which counted rows have left their folder, and whether they were deleted, rewritten or moved."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from binmetrics_spark.counts.checksums import MODULUS
from binmetrics_spark.store.manifest import Partition, counted_once
from binmetrics_spark.store.moved_rows import MovedRows, find_moved_rows, surplus
from binmetrics_spark.store.renames import RenameFinder


@dataclass
class MissingRows:
    moved: MovedRows
    deleted: dict[str, Partition] = field(default_factory=dict)  # entries, cut to the days that lack rows
    replaced: set[str] = field(default_factory=set)  # entries whose rows gave way to others


def find_missing_rows(finder: RenameFinder, counted_at: int, of_table: bool) -> MissingRows:
    """`counted_at` is in nanoseconds, like the times of files. A table rewrites files to delete rows."""
    missing, rewritten, outnumbered = dict[str, Partition](), set(), set()
    for name, entry in counted_once(finder.earlier).items():
        folder = finder.folder_now(name)
        if not (entry.fingerprint and entry.stats) or (name in finder.live and folder not in finder.fresh):
            continue
        if folder not in finder.fresh:
            missing |= {name: entry} if entry.expired or folder not in finder.present else {}
            continue
        now = finder.live[folder]
        if _is_only_reread(finder.earlier[name], now) or _has_only_moved_files(folder, entry, finder):
            continue
        shrunk = entry.rows_by_day - now.rows_by_day
        missing[name] = entry.on(shrunk)
        has_lost_files = entry.expired or _has_lost_files(folder, finder.earlier[name], finder, counted_at)
        has_lost_files |= of_table and bool(shrunk) and not _has_same_rows(entry, now)
        if not has_lost_files or _was_there_twice(missing[name], now):
            rewritten.add(name)
        # Beside a day that is expiring, one that grows has just got late rows.
        elif (entry.expired or not shrunk) and _changed(entry, now, entry.rows_by_day.keys() - shrunk):
            outnumbered.add(name)
    found = MissingRows(find_moved_rows(missing, finder), replaced=outnumbered)
    for name, entry in missing.items():
        if not (days := entry.rows_by_day.keys() - found.moved.days.get(name, set())):
            continue
        if name in rewritten:
            found.replaced.add(name)
        else:
            found.deleted[name] = entry.on(days)
    return found


def _has_lost_files(folder: str, before: Partition, finder: RenameFinder, counted_at: int) -> bool:
    """As opposed to having been rewritten."""
    now = finder.live[folder]
    if not before.listing:
        has_shrunk = bool(before.rows_by_day - now.rows_by_day)
        return has_shrunk and any(file.modified < counted_at for file in now.listing)
    remaining = Counter(file.name for file in before.listing if not finder.moved_to(file, folder))
    if remaining - Counter(file.name for file in now.listing) and {*before.listing} & {*now.listing}:
        return True
    return bool(remaining) and _has_moved_on(before, now)


def _is_only_reread(before: Partition, now: Partition) -> bool:
    """The same rows may fall on other days, or fail `where`, if they are now read differently."""
    then, present = (found.rows_by_day.total() + found.filtered for found in (before, now))
    has_all_files = bool(before.listing) and {*before.listing} <= {*now.listing}
    return before.reading != now.reading and not before.expired and has_all_files and present >= then


def _has_only_moved_files(folder: str, before: Partition, finder: RenameFinder) -> bool:
    gone = {*before.listing} - {*finder.live[folder].listing}
    return bool(gone) and not before.expired and all(finder.moved_to(file, folder) for file in gone)


def _has_moved_on(before: Partition, now: Partition) -> bool:
    """Days are gone, as from a file of the last few. Corrected dates or scores do not look like this."""
    days, days_now = before.rows_by_day.keys(), now.rows_by_day.keys()
    if days <= days_now:
        return False
    if _has_same_rows(before, now):
        return False
    common = days & days_now
    return not common or _changed(before, now, common) != common


def _has_same_rows(before: Partition, now: Partition) -> bool:
    """On whichever days."""
    return before.varied and len({sum(found.checksums.values()) % MODULUS for found in (before, now)}) == 1


def _was_there_twice(before: Partition, now: Partition) -> bool:
    """As when a run came between the two steps of a compaction."""
    lost = {*surplus(before, now)}
    return before.varied and 0 < len(lost) == len(before.rows_by_day) and lost.issubset(surplus(now, None))


def _changed(before: Partition, now: Partition, days: Iterable[str]) -> set[str]:
    known = before.checksums.keys() & now.checksums.keys()
    return {
        day
        for day in days
        if before.rows_by_day[day] != now.rows_by_day[day]
        or (day in known and before.checksums[day] != now.checksums[day])
    }
