"""Rows that left one folder and arrived in another, known by the checksum of their scores."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import PurePosixPath
from typing import NamedTuple

from binmetrics_spark.counts.checksums import MODULUS, TELLING
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.store.folder_names import look_alike, name_other_dates
from binmetrics_spark.store.manifest import Partition, folder_of


class DayRows(NamedTuple):
    """Some rows of one day."""

    day: str
    rows: int
    checksum: int


@dataclass
class MovedRows:
    days: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by the entry that lost them
    doubts: dict[str, list[str]] = field(default_factory=dict)  # entry -> the folders that may hold its rows


def surplus(more: Partition, less: Partition | None) -> Iterator[DayRows]:
    """What one has beyond the other, on each day for which that is known."""
    rows, checksums = (less.rows_by_day, less.checksums) if less else (Counter[str](), {})
    for day, checksum in more.checksums.items():
        if more.rows_by_day[day] > rows[day] and (day in checksums or not rows[day]):
            yield DayRows(
                day, more.rows_by_day[day] - rows[day], (checksum - checksums.get(day, 0)) % MODULUS
            )


def find_moved_rows(
    lost: Mapping[str, Collection[DayRows]],
    gained: Mapping[str, Collection[DayRows]],
    live: Mapping[str, Partition],
    just_lost: Collection[str],
) -> MovedRows:
    """`lost` and `just_lost` are by entry, `gained` and `live` by folder."""
    found, matches = MovedRows(), defaultdict[str, set[str]](set)
    gainers, holders = _sums(gained), defaultdict[DayRows, list[str]](list)
    for name, partition in live.items() if just_lost else ():
        for rows in surplus(partition, None):
            holders[rows].append(name)
    telling = set[str]()
    for rows, groups in _sums(lost).items():
        for losers, winners in product(groups, gainers.get(rows, ())):
            if rows.day == ALL and not _are_named_alike(losers, winners):
                # Without a period, these may be the same customers with the same scores on another day.
                if len(losers) == len(winners) == 1 and not name_other_dates(folder_of(*losers), *winners):
                    found.doubts |= {name: [*winners] for name in losers}
                continue
            telling.update(losers if rows.rows >= TELLING else ())
            for name in losers:
                matches[name].add(rows.day)
    for name in just_lost:  # a copy may have stood beside the original for a run
        folder = folder_of(name)
        for rows in lost[name]:
            if any(other != folder and look_alike(folder, other) for other in holders.get(rows, ())):
                telling.update([name] if rows.rows >= TELLING else ())
                matches[name].add(rows.day)
    for name, days in matches.items():
        if name in telling or sum(rows.rows for rows in lost[name] if rows.day in days) >= TELLING:
            found.days[name] = days
    return found


def _sums(rows_of: Mapping[str, Collection[DayRows]]) -> dict[DayRows, set[frozenset[str]]]:
    """Of each name alone and of all under one parent, because folders are also split and joined."""
    groups: dict[tuple[object, str], dict[str, DayRows]] = defaultdict(dict)
    for name, its_rows in rows_of.items():
        folder = PurePosixPath(folder_of(name))
        for group, rows in product([name, folder, *folder.parents], its_rows):
            groups[group, rows.day][name] = rows
    sums = defaultdict(set)
    for (_, day), members in groups.items():
        count = sum(rows.rows for rows in members.values())
        checksum = sum(rows.checksum for rows in members.values()) % MODULUS
        sums[DayRows(day, count, checksum)].add(frozenset(members))
    return sums


def _are_named_alike(losers: Collection[str], winners: Collection[str]) -> bool:
    pairs = product(map(folder_of, losers), winners)
    return 1 in (len(losers), len(winners)) and all(look_alike(*pair) for pair in pairs)
