"""Rows that left one folder and arrived in another, known by the checksum of their scores."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import NamedTuple

from binmetrics_spark.counts.checksums import MODULUS, TELLING
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.store.folder_names import look_alike, name_other_dates
from binmetrics_spark.store.manifest import Partition, folder_of
from binmetrics_spark.store.renames import RenameFinder


class DayRows(NamedTuple):
    """Some rows of one day."""

    day: str
    rows: int
    checksum: int


class _Match(NamedTuple):
    rows: DayRows
    losers: frozenset[str]  # entries
    winners: frozenset[str]  # folders
    is_new: bool  # no earlier run could see it


@dataclass
class MovedRows:
    days: dict[str, set[str]] = field(default_factory=dict)  # by the entry that lost them
    doubts: dict[str, list[str]] = field(default_factory=dict)  # entry -> the folders that may hold its rows


def surplus(more: Partition, less: Partition | None) -> Iterator[DayRows]:
    """What one has beyond the other, on each day for which that is known."""
    rows, checksums = (less.rows_by_day, less.checksums) if less else (Counter[str](), {})
    for day, checksum in more.checksums.items():
        if more.rows_by_day[day] > rows[day] and (day in checksums or not rows[day]):
            yield DayRows(
                day, more.rows_by_day[day] - rows[day], (checksum - checksums.get(day, 0)) % MODULUS
            )


def find_moved_rows(missing: Mapping[str, Partition], finder: RenameFinder) -> MovedRows:
    """`missing` has entries cut to the days that lack rows."""
    found, matches = MovedRows(), []
    for match in _matches(missing, finder):
        folders, winners = {*map(finder.folder_now, match.losers)}, match.winners
        if folders & winners:
            continue
        if match.rows.day != ALL or _are_named_alike(folders, winners):
            matches.append(match)
        # Without a period, these may be the same customers with the same scores on another day.
        elif match.is_new and len(folders) == len(winners) == 1 and not name_other_dates(*folders, *winners):
            found.doubts |= {name: [*winners] for name in match.losers if missing[name].varied}
    # A few rows may match by chance, but not if one of the folders has many that do.
    matched: dict[str, dict[str, int]] = defaultdict(dict)
    for rows, losers, winners, _ in matches:
        for name in (
            *(n for n in losers if missing[n].varied),
            *(n for n in winners if finder.live[n].varied),
        ):
            matched[name][rows.day] = max(rows.rows, matched[name].get(rows.day, 0))
    telling = {name for name, by_day in matched.items() if sum(by_day.values()) >= TELLING}
    for rows, losers, winners, _ in matches:
        for name in losers if telling & (losers | winners) else ():
            found.days.setdefault(name, set()).add(rows.day)
    return found


def _matches(missing: Mapping[str, Partition], finder: RenameFinder) -> Iterator[_Match]:
    live = finder.live
    before = {
        finder.folder_now(name): entry
        for name, entry in finder.earlier.items()
        if name == folder_of(name) and not entry.expired
    }
    lost = {name: [*surplus(entry, live.get(finder.folder_now(name)))] for name, entry in missing.items()}
    days = {rows.day for its_rows in lost.values() for rows in its_rows}
    just_lost = _sums({name: rows for name, rows in lost.items() if not missing[name].expired}, days)
    gained = _sums({name: surplus(live[name], before.get(name)) for name in finder.fresh}, days)
    # A copy may have stood beside the original for some runs.
    held = _sums({name: surplus(partition, None) for name, partition in live.items()}, days)
    ever_lost = _sums(lost, days)
    for rows in {*ever_lost, *just_lost} & {*gained, *held}:
        for losers, winners in product(ever_lost[rows] | just_lost[rows], gained[rows] | held[rows]):
            yield _Match(rows, losers, winners, losers in just_lost[rows] or winners in gained[rows])


def _sums(
    rows_of: Mapping[str, Iterable[DayRows]], days: Container[str]
) -> dict[DayRows, set[frozenset[str]]]:
    """Of each name alone and of all under one parent, because folders are also split and joined."""
    groups: dict[tuple[object, str], dict[str, DayRows]] = defaultdict(dict)
    for name, its_rows in rows_of.items():
        for rows in (rows for rows in its_rows if rows.day in days):
            parents = accumulate(((part,) for part in folder_of(name).split("/")), initial=tuple[str, ...]())
            for group in (name, *parents):
                groups[group, rows.day][name] = rows
    sums = defaultdict(set)
    for (_, day), members in groups.items():
        count = sum(rows.rows for rows in members.values())
        checksum = sum(rows.checksum for rows in members.values()) % MODULUS
        sums[DayRows(day, count, checksum)].add(frozenset(members))
    return sums


def _are_named_alike(losers: Collection[str], winners: Collection[str]) -> bool:
    return 1 in (len(losers), len(winners)) and all(look_alike(*pair) for pair in product(losers, winners))
