"""Whether the rows of expired counts are in the input after all, to judge by files and folders' names."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from binmetrics_spark.counts.checksums import TELLING
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.scan_stats import AGE, SPELLING
from binmetrics_spark.store.folder_names import Lookalikes, look_alike
from binmetrics_spark.store.manifest import FileStamp, Partition, folder_of

# A new folder that has less than this share of an old one's rows, on the same days, just has late rows.
_LATE_SHARE = 0.1


@dataclass
class Renames:
    replaced: set[str] = field(default_factory=set)  # entries whose rows are surely counted elsewhere
    doubts: dict[str, list[str]] = field(default_factory=dict)  # folder -> those that may hold its rows
    overlaps: dict[str, str] = field(default_factory=dict)  # folder -> another that shares a period


@dataclass(frozen=True)
class RenameFinder:
    earlier: Mapping[str, Partition]
    present: Collection[str]  # the input's folders
    live: Mapping[str, Partition]  # their counts
    fresh: Collection[str]  # those of them that this run made

    @cached_property
    def new_names(self) -> dict[str, str]:
        """Of folders whose remaining files or rows all went to one new folder: the same partition."""
        sources, copies = defaultdict(list), defaultdict(list)
        for name in self._new:
            copies[_content(self.live[name])].append(name)
        for name, entry in self.earlier.items():
            holders = self._holders_of_files(name)
            if not (holders or entry.expired or name in self.present) and entry.varied:
                holders = {
                    to for to in copies[_content(entry)] if ALL not in entry.checksums or look_alike(name, to)
                }
            for holder in holders:
                sources[holder].append(name if len(holders) == 1 and name not in self.present else None)
        return {
            old: new
            for new, (old, *others) in sources.items()
            if old is not None and not others and new in self._new
            if self.earlier[old].rows_by_day.keys() & self.live[new].rows_by_day.keys()
        }

    def folder_now(self, entry: str) -> str:
        return self.new_names.get(folder_of(entry), folder_of(entry))

    def moved_to(self, file: FileStamp, folder: str) -> str | None:
        holder = self._holders.get(file)
        return holder if holder != folder else None

    def trace(self, history: Mapping[str, Partition]) -> Renames:
        """`history` is cut to the days that would be kept."""
        by_folder: dict[str, dict[str, Partition]] = defaultdict(dict)
        for name, entry in history.items():
            if folder_of(name) not in self.new_names:
                by_folder[folder_of(name)][name] = entry
        renames, by_successors = Renames(), defaultdict[frozenset[str], dict[str, Partition]](dict)
        for folder, entries in by_folder.items():
            if successors := self._successors(folder, entries.values()):
                by_successors[successors] |= entries
            elif overlap := self._overlap(_rows(entries.values())) or self._unnoticed_rename(folder):
                renames.overlaps[folder] = overlap
        for successors, entries in by_successors.items():
            days = _rows(self.live[name] for name in successors).keys()
            entries = {name: entry for name, entry in entries.items() if self._is_affected(name, entry, days)}
            is_split = self._is_split(entries, successors)
            for name, entry in entries.items():
                folder = folder_of(name)
                has_moved = entry.listing and all(self.moved_to(file, folder) for file in entry.listing)
                if folder not in self.present and (is_split or has_moved):
                    renames.replaced.add(name)
                else:
                    renames.doubts[folder] = sorted(successors)
        return renames

    def _holders_of_files(self, folder: str) -> set[str]:
        files = self.earlier[folder].listing if folder in self.earlier else ()
        return {holder for file in files if (holder := self.moved_to(file, folder)) is not None}

    def _successors(self, folder: str, entries: Collection[Partition]) -> frozenset[str]:
        """The folders that got its files; or else new ones with a like name and its periods."""
        if holders := self._holders_of_files(folder):
            return frozenset(holders)
        if not folder and any(entry.expired for entry in entries):  # every folder looks like the top one
            return frozenset()
        rows = _rows(entries)
        near = [
            name for name in self._lookalikes.of(folder) if self.live[name].rows_by_day.keys() & rows.keys()
        ]
        there = _rows(self.live[name] for name in near)
        is_much = (rows & there).total() >= _LATE_SHARE * min(rows.total(), there.total())
        return frozenset(near if is_much else ())

    def _is_affected(self, name: str, entry: Partition, days_there: Collection[str]) -> bool:
        """Expired days stay as they are when other days move, unless the move gave those another period."""
        before = self.earlier.get(folder_of(name))
        days_before = before.rows_by_day.keys() if before else set[str]()
        days = {*days_there} if days_before & {*days_there} else {*days_there, *days_before}
        return not days.isdisjoint(entry.rows_by_day)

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
        for day in sorted(rows.keys() & self._largest_new.keys() - {ALL}):
            there, name = self._largest_new[day]
            if 2 * there >= rows[day] >= TELLING:
                return name
        return None

    def _unnoticed_rename(self, folder: str) -> str | None:
        """Format version 1 kept both names, and too little to be sure of it."""
        entry = self.earlier.get(folder)
        if not entry or entry.listing or not entry.expired:
            return None
        twins = (name for name in self._by_stats[_stats(entry)] if look_alike(folder, name))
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
    def _lookalikes(self) -> Lookalikes:
        return Lookalikes(self._new, {*map(folder_of, self.earlier)})

    @cached_property
    def _largest_new(self) -> dict[str, tuple[int, str]]:
        """For each day, the most rows that a new folder has of it."""
        found = ((rows, name, day) for name in self._new for day, rows in self.live[name].rows_by_day.items())
        return {day: (rows, name) for rows, name, day in sorted(found)}

    @cached_property
    def _holders(self) -> dict[FileStamp, str]:
        """A stamp that two folders had, as one writer's small files can, identifies nothing."""
        holders = {file: name for name in self.fresh for file in self.live[name].listing}
        owners = {(f, folder_of(name)) for name, p in self.earlier.items() for f in p.listing if f in holders}
        return {
            file: holders[file] for file, times in Counter(file for file, _ in owners).items() if times == 1
        }


def _rows(partitions: Iterable[Partition]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for partition in partitions:
        rows.update(partition.rows_by_day)
    return rows


def _content(partition: Partition) -> Hashable:
    return frozenset(partition.checksums.items())


def _stats(partition: Partition) -> Hashable:
    """Without the kinds that counts of format version 2 lack."""
    stats = (pair for pair in partition.stats.items() if pair[0].kind not in (AGE, SPELLING))
    return frozenset((key[1:], count.rows) for key, count in stats)
