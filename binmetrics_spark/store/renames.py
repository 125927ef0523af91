"""Whether the rows of expired counts are in the input after all, in another folder."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from urllib.parse import unquote

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import AS_IS, PeriodRule, grain_of
from binmetrics_spark.counts.scan_stats import CHECKSUMS
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.manifest import FileStamp, Partition, folder_of

# Fewer rows may have the same scores by chance.
_TELLING_ROWS = 10


@dataclass
class Renames:
    replaced: set[str] = field(default_factory=set)  # entries whose rows are surely counted elsewhere
    doubts: dict[str, list[str]] = field(default_factory=dict)  # folder -> those that may hold its rows
    overlaps: dict[str, str] = field(default_factory=dict)  # folder -> another that shares a period


@dataclass(frozen=True)
class RenameFinder:
    earlier: Mapping[str, Partition]
    live: Mapping[str, Partition]  # the counts of the input's folders
    fresh: Collection[str]  # those of them that this run made

    def moved_to(self, file: FileStamp, folder: str) -> str | None:
        holder = self._holders.get(file)
        return holder if holder != folder else None

    def trace(self, history: Mapping[str, Partition], present: Collection[str]) -> Renames:
        """`history` is cut to the days that would be kept."""
        by_folder: dict[str, dict[str, Partition]] = defaultdict(dict)
        for name, entry in history.items():
            by_folder[folder_of(name)][name] = entry
        renames, by_successors = Renames(), defaultdict[frozenset[str], dict[str, Partition]](dict)
        for folder, entries in by_folder.items():
            if successors := self._successors(folder, entries.values()):
                by_successors[successors] |= entries
            elif overlap := self._overlap(_rows(entries.values())) or self._unnoticed_rename(folder):
                renames.overlaps[folder] = overlap
        for successors, entries in by_successors.items():
            there = [self.live[name] for name in successors]
            entries = {
                name: entry for name, entry in entries.items() if self._is_affected(name, entry, there)
            }
            are_replaced = hold_same_rows(entries.values(), there) or self._is_split(entries, successors)
            for name, entry in entries.items():
                folder = folder_of(name)
                has_moved = entry.listing and all(self.moved_to(file, folder) for file in entry.listing)
                if folder not in present and (are_replaced or has_moved):
                    renames.replaced.add(name)
                else:
                    renames.doubts[folder] = sorted(successors)
        return renames

    def _successors(self, folder: str, entries: Collection[Partition]) -> frozenset[str]:
        """The folders that got its files; or else its scores; or else its name and a period."""
        files = (file for entry in entries for file in entry.listing)
        if holders := {self.moved_to(file, folder) for file in files} - {None}:
            return frozenset(holder for holder in holders if holder is not None)
        rows, has_just_left = _rows(entries), not any(entry.expired for entry in entries)
        for name in self._by_checksum.get(_checksum(entries), ()):
            # A copy may have stood beside the original for a run.
            is_candidate = name in self._new or (has_just_left and _look_alike(folder, name))
            if name != folder and is_candidate and self.live[name].rows_by_day == rows:
                return frozenset([name])
        if not (folder or has_just_left):  # every folder looks like the top one
            return frozenset()
        near = {name for day in rows for name in self._new_by_day.get(day, ())}
        return frozenset(name for name in near if _look_alike(folder, name))

    def _is_affected(self, name: str, entry: Partition, successors: Iterable[Partition]) -> bool:
        """Days that had left a folder altogether stay as they are when the rest of it moves."""
        others = [*successors, *filter(None, [self.earlier.get(folder_of(name))])]
        return name == folder_of(name) or bool(entry.rows_by_day.keys() & _rows(others).keys())

    def _is_split(self, entries: Mapping[str, Partition], successors: Collection[str]) -> bool:
        """Into subfolders, or the reverse, since the last run and with no fewer rows."""
        return (
            not any(entry.expired for entry in entries.values())
            and all(a.startswith(f"{b}/") or b.startswith(f"{a}/") for a in entries for b in successors)
            and self._new.issuperset(successors)
            and not _rows(entries.values()) - _rows(self.live[name] for name in successors)
        )

    def _overlap(self, rows: Counter[str]) -> str | None:
        """A few late rows are usual, so only a large part of a period is worth a word."""
        for day in rows.keys() - {ALL}:
            for name in self._new_by_day.get(day, ()):
                if 2 * self.live[name].rows_by_day[day] >= rows[day] >= _TELLING_ROWS:
                    return name
        return None

    def _unnoticed_rename(self, folder: str) -> str | None:
        """Format version 1 kept both names, and too little to be sure of it."""
        entry = self.earlier.get(folder)
        if not entry or entry.listing or not entry.expired:
            return None
        twins = (name for name in self._by_stats[_stats(entry)] if _look_alike(folder, name))
        return next((name for name in twins if name > folder or not self.earlier[name].expired), None)

    @cached_property
    def _by_stats(self) -> dict[Hashable, list[str]]:
        found = defaultdict(list)
        for name, partition in self.earlier.items():
            found[_stats(partition)].append(name)
        return found

    @cached_property
    def _new(self) -> set[str]:
        return {*self.fresh} - {*map(folder_of, self.earlier)}

    @cached_property
    def _new_by_day(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(self._new):
            for day in self.live[name].rows_by_day:
                found[day].append(name)
        return found

    @cached_property
    def _holders(self) -> dict[FileStamp, str]:
        """A stamp that two folders had, as one writer's small files can, identifies nothing."""
        holders = {file: name for name in self.fresh for file in self.live[name].listing}
        owners = {(f, folder_of(name)) for name, p in self.earlier.items() for f in p.listing if f in holders}
        return {
            file: holders[file] for file, times in Counter(file for file, _ in owners).items() if times == 1
        }

    @cached_property
    def _by_checksum(self) -> dict[int | None, list[str]]:
        found: dict[int | None, list[str]] = defaultdict(list)
        for name, partition in self.live.items():
            if partition.checksum is not None and partition.rows_by_day.total() >= _TELLING_ROWS:
                found[partition.checksum].append(name)
        return found


def hold_same_rows(these: Collection[Partition], those: Collection[Partition]) -> bool:
    """Whatever their files and labels."""
    checksum = _checksum(these)
    return checksum is not None and checksum == _checksum(those) and _rows(these) == _rows(those)


def _rows(partitions: Iterable[Partition]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for partition in partitions:
        rows.update(partition.rows_by_day)
    return rows


def _stats(partition: Partition) -> Hashable:
    return frozenset((key[1:], count.rows) for key, count in partition.stats.items())


def _checksum(partitions: Iterable[Partition]) -> int | None:
    checksums = [partition.checksum for partition in partitions if partition.stats]
    return None if None in checksums else sum(filter(None, checksums)) % CHECKSUMS


def _look_alike(one: str, other: str) -> bool:
    """The same values in other folders or spellings, or those of one among the other's."""
    left, right = _values(one), _values(other)
    return (
        left.items() <= right.items()
        or right.items() <= left.items()
        or [*left.values()] == [*right.values()]
    )


@lru_cache(maxsize=1 << 16)
def _values(folder: str) -> dict[str | int, str]:
    """By column, or by position where a folder names none. Such folders on top, as `v1` is, are left out."""
    parts = [part.rpartition("=") for part in folder.split("/") if part]
    texts = [PeriodRule(Settings(grain=("hour",))).of_text(unquote(text)) for _, _, text in parts]
    first = next((at for at, part in enumerate(parts) if part[0] or grain_of(texts[at]) != AS_IS), 0)
    return {
        parts[at][0].casefold() or at - first: texts[at].lstrip("0").casefold()
        for at in range(first, len(parts))
    }
