"""Which days come from the ledger, and not from the input. The rules are in docs/reference/output.md.

A day comes whole from one or the other, so no row can count twice, wherever its file has moved.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL, NULL
from binmetrics_spark.counts.periods import PeriodRule, day_of, period_order
from binmetrics_spark.counts.scan_stats import DUPLICATE, rows_by_period
from binmetrics_spark.errors import InputError, counted, log, quoted, some, warn
from binmetrics_spark.plan import Plan, Timing
from binmetrics_spark.store.ledger import STALE, Entry, FileStamp
from binmetrics_spark.store.signature import Signature

TOP_FOLDER = "."  # as users name it
# In place of a run's id: counts that gave way to fewer rows. They wait one run, and sort before all others.
_REPLACED = "-"
# Retention ends at one point in time, so the last day that it cuts loses this many times more than the next.
_CUT_OFF = 2
# Of the usual day's rows. An older day with fewer is a few wrong dates, which retention may not reach.
_STRAY = 0.05
# Of the counts that were set aside while all of their rows are still in the input.
_SPARE_SETTINGS = 3


class Day(NamedTuple):
    """A day, another period, or an hour where all counts have hours. Rows without one go by their folder."""

    period: str
    folder: str | None = None


class Tonight(NamedTuple):
    run_id: str
    plan: Plan
    signature: Signature
    counted: Sequence[Entry]  # the partitions in range, fresh or reused
    unread: Collection[str]  # the partitions outside `since` and `until`
    files: Set[FileStamp]  # of all partitions
    written_to: Set[str]  # the periods that have rows in files which no earlier run has counted


def with_history(earlier: Sequence[Entry], tonight: Tonight) -> list[Entry]:
    """Tonight's ledger."""
    plan, days = tonight.plan, _Days([*earlier, *tonight.counted], tonight.plan.timing)
    if plan.settings.keep_expired is False:
        if history := [entry for entry in earlier if entry.expired]:
            warn("discarded the history of %s", _described(days.rows(history)))
        return [*tonight.counted, *_waiting((entry for entry in earlier if not entry.set_aside), tonight)]
    conflicts = {
        signature: signature.conflicts(tonight.signature, bool(plan.settings.keep_expired))
        for signature in {entry.signature for entry in earlier}
    }
    fitting = [entry for entry in earlier if not conflicts[entry.signature]]
    stored, spare = _fullest_versions(fitting, days, tonight)
    adopted = {signature: signature.with_input_of(tonight.signature) for signature in conflicts}
    stored = [replace(entry, signature=adopted[entry.signature]) for entry in stored]
    present = [*tonight.counted, *_waiting(stored, tonight)]
    night = _Night(
        days.rows(stored),
        days.rows(present),
        days.rows(entry for entry in fitting if not (entry.expired or entry.set_aside)),
        days.rows(entry for entry in stored if entry.expired).keys(),
        {days.of(period) for period in tonight.written_to},
        plan,
    )
    expired = night.with_undated(night.expired_days(), days.by_folder(stored))
    night.warn_of(expired)
    replaced = {day for day in night.lost.keys() - expired if day.folder is None}
    others = [entry for entry in earlier if conflicts[entry.signature] and entry.set_aside != _REPLACED]
    folders = {entry.partition for entry in present}
    return [
        *(_as_history(entry, folders) for entry in days.cut(stored, expired)),
        *(
            replace(entry, hidden=[at for at in entry.periods if days.of(at, entry) in expired])
            for entry in present
        ),
        *set_aside(days.cut(stored, replaced), _REPLACED),
        *set_aside(spare, tonight.run_id),
        *_of_other_settings(others, conflicts, {day_of(day.period) for day in expired}, tonight),
    ]


def set_aside(entries: Iterable[Entry], since: str) -> list[Entry]:
    """Without those that could never become history."""
    kept = (entry.shown for entry in entries if entry.can_be_history)
    return [replace(entry, hidden=(), set_aside=entry.set_aside or since) for entry in kept if entry.stats]


def without_forgotten(entries: Sequence[Entry], patterns: Collection[str]) -> list[Entry]:
    """A partition that loses days turns stale, so that they are counted again if their files are there."""
    used = set()

    def is_kept(entry: Entry, period: str) -> bool:
        names = [] if period == ALL else [period, day_of(period)]
        paths = [f"{entry.folder or TOP_FOLDER}/{name}/" for name in ("", *names)]
        found = {
            pattern
            for pattern in patterns
            if any(fnmatchcase(name, pattern) for name in names)
            or any(_lies_in(path, f"{pattern.rstrip('/')}/") for path in paths)
        }
        used.update(found)
        return not found

    kept = [entry.only(partial(is_kept, entry)) for entry in entries]
    if unused := [pattern for pattern in patterns if pattern not in used]:
        warn(
            "no stored partition or period matches --forget %s, so it had no effect",
            some(map(quoted, unused)),
        )
    return [entry for entry, before in zip(kept, entries, strict=True) if entry.stats or not before.stats]


class _Days:
    def __init__(self, entries: Iterable[Entry], timing: Timing) -> None:
        self._hourly = PeriodRule(timing).hourly
        self._whole_days = {period for entry in entries for period in entry.rows_by_period}

    def of(self, period: str, entry: Entry | None = None) -> Day:
        if period in (ALL, NULL):
            return Day(period, entry.folder if entry else "")
        return Day(period if self._hourly and day_of(period) not in self._whole_days else day_of(period))

    def rows(self, entries: Iterable[Entry]) -> Counter[Day]:
        rows: Counter[Day] = Counter()
        for entry in entries:
            for period, number in entry.rows_by_period.items():
                rows[self.of(period, entry)] += number
        return +rows

    def by_folder(self, entries: Iterable[Entry]) -> dict[str | None, set[Day]]:
        """The days that each has rows of."""
        days: dict[str | None, set[Day]] = defaultdict(set)
        for entry in entries:
            days[entry.folder] |= {self.of(period) for period in entry.periods - {ALL, NULL}}
        return days

    def cut(self, entries: Iterable[Entry], days: Collection[Day]) -> list[Entry]:
        """Their counts of these days."""

        def only(entry: Entry) -> Entry:
            return entry.only(lambda period: self.of(period, entry) in days)

        return [entry for entry in map(only, entries if days else ()) if entry.stats]


@dataclass(frozen=True)
class _Night:
    stored: Counter[Day]  # the rows that the results have held
    present: Counter[Day]  # in the input
    were_present: Counter[Day]  # in the input of the run before
    were_expired: Set[Day]
    written_to: Set[Day]
    plan: Plan

    @cached_property
    def lost(self) -> Counter[Day]:
        return self.stored - self.present

    def expired_days(self) -> set[Day]:
        lost, in_range = self.lost, PeriodRule(self.plan.timing).in_range
        dated = {day for day in lost if day.folder is None}
        expired = lost.keys() & self.were_expired | {day for day in dated if not self.present[day]}
        # A day that is out of range has not been read, so its rows may be in files that seem to be new.
        expired |= {
            day
            for day in dated - self.written_to
            if self.plan.settings.keep_expired or not in_range(day.period)
        }
        remaining = self._oldest_first(self.stored.keys() - expired)
        return expired | lost.keys() & self._cut_by_retention(remaining)

    def with_undated(self, expired: set[Day], days_of: Mapping[str | None, set[Day]]) -> set[Day]:
        """A folder's rows without a period are history as long as all of its days are."""
        undated = {day for day in self.lost if day.period == NULL and days_of[day.folder]}
        following = {day for day in undated if days_of[day.folder] <= expired}
        # If other folders have lost theirs too, they may all have moved, and would count twice.
        if undated - following - self.were_expired:
            following &= self.were_expired
        return expired - undated | following

    def warn_of(self, expired: Set[Day]) -> None:
        in_range = PeriodRule(self.plan.timing).in_range
        shown = [day for day in expired if day.folder is None and in_range(day.period)]
        if shown:
            log.info("keeping the history of %s", _described(shown))
        oldest = self._oldest_first(self.present.keys() - expired)[:1]
        holes = {day for day in shown if oldest and _order(day) > _order(oldest[0])}
        # Retention that cuts through a day does so every night, and is worth a warning only the first time.
        is_usual = any(self.present[day] < self.were_present[day] for day in self.were_expired)
        is_news = {
            day
            for day in shown
            if self.present[day] > self.were_present[day] or not (is_usual or day in self.were_expired)
        }
        doubtful = {day for day in is_news if self.present[day]}
        if not self.plan.settings.keep_expired:
            doubtful |= holes
        if listed := sorted(doubtful, key=_order):
            warn(
                "the input now has only %s. The results still count the others, which is right if they "
                "were deleted for their age. If you removed them as a correction, give --forget %s once",
                some(map(self._share_left, listed), 3),
                shlex.join(day.period for day in listed[:10]),
            )
        if oldest == self._oldest_first(self.present) and oldest and oldest[0] in self.lost:
            warn(
                "the input now has only %s, and the results lose the others, because only whole periods "
                "are kept. If those rows were deleted for their age, give a column of days as `period`",
                self._share_left(oldest[0]),
            )

    def _share_left(self, day: Day) -> str:
        return f"{self.present[day]:,} of the {self.stored[day]:,} rows of {day.period}"

    def _cut_by_retention(self, days: Sequence[Day]) -> Sequence[Day]:
        """Of the days that the input still has, the oldest first. A correction reaches newer ones too."""
        lost_files = [*takewhile(lambda day: day in self.lost and day not in self.written_to, days)]
        if len(days) < 2:
            has_moved_on = self.present.keys() - self.stored or self.were_present.keys() - self.present
            return days if lost_files or has_moved_on else []
        # The newest day may have gained more rows than it lost, so it proves nothing.
        cut = len(lost_files) if len(lost_files) < len(days) - 1 else 0
        for place, (day, later) in enumerate(pairwise(days[:-1] if len(days) > 2 else days), 1):
            change = self.lost[later] if later == days[-1] else abs(self.stored[later] - self.present[later])
            if self.lost[day] > _CUT_OFF * change * max(1, self.stored[day] / self.stored[later]):
                cut = max(cut, place)
            elif self.lost[day] <= self.present[day]:  # late rows keep a little of several expired days
                break
        return days[:cut]

    def _oldest_first(self, days: Iterable[Day]) -> list[Day]:
        sizes = {day: self.stored[day] or self.present[day] for day in days if _order(day)}
        least = _STRAY * median(sizes.values()) if sizes else 0
        return sorted((day for day in sizes if sizes[day] >= least), key=_order)


def _fullest_versions(
    entries: Sequence[Entry], days: _Days, tonight: Tonight
) -> tuple[list[Entry], list[Entry]]:
    """One version of each day, from the last run or from what was set aside. Then the spare history."""
    versions = defaultdict(list)
    for entry in _without_redated(entries, tonight):
        versions[entry.set_aside or tonight.run_id].append(entry.shown)
    rows = {name: days.rows(version) for name, version in versions.items()}
    present = days.rows(tonight.counted)
    # If the days that shrank are whole again, the last run saw a half-written input.
    shrunk = rows.get(_REPLACED, Counter())
    if sum(1 if present[day] >= shrunk[day] else -1 for day in shrunk if present[day]) <= 0:
        rows.pop(_REPLACED, None)
    offers = [(number, name, day) for name, by_day in rows.items() for day, number in by_day.items()]
    best = {day: name for _, name, day in sorted(offers, key=lambda offer: offer[:2])}
    stored, spare = [], []
    for name, by_day in rows.items():
        won = {day for day in by_day if best[day] == name}
        stored += [replace(entry, set_aside="", hidden=()) for entry in days.cut(versions[name], won)]
        spare += [entry for entry in days.cut(versions[name], by_day.keys() - won) if entry.expired]
    return stored, spare


def _without_redated(entries: Sequence[Entry], tonight: Tonight) -> list[Entry]:
    """Rows have not left the input if the very same files now give them another day, or drop them."""
    places = Counter(
        file for _, file in {(entry.partition, file) for entry in entries for file in entry.listing}
    )
    holders = {file: entry for entry in tonight.counted for file in entry.listing if places[file] == 1}

    def is_redated(entry: Entry) -> bool:
        if entry.expired or not entry.listing or not all(file in holders for file in entry.listing):
            return False
        now = holders[entry.listing[0]]
        has_fewer = Counter(entry.rows_by_period) - Counter(now.rows_by_period)
        return bool(has_fewer) and now.hourly == entry.hourly and _size(now) >= _size(entry)

    return [entry for entry in entries if not is_redated(entry)]


def _size(entry: Entry) -> int:
    copies = rows_by_period(entry.stats, entry.periods, DUPLICATE).total()
    return sum(entry.rows_by_period.values()) + entry.filtered + copies


def _waiting(entries: Iterable[Entry], tonight: Tonight) -> list[Entry]:
    """Those out of range, even if outdated: they may become the only copy before they are read again."""
    waiting = (entry for entry in entries if not entry.expired and entry.partition in tonight.unread)
    return [replace(entry, fingerprint=STALE) if tonight.plan.settings.full else entry for entry in waiting]


def _as_history(entry: Entry, folders: Collection[str]) -> Entry:
    return replace(entry, expired=True, listing=(), files=0 if entry.folder in folders else entry.files)


def _of_other_settings(
    entries: Sequence[Entry], conflicts: Mapping[Signature, list[str]], history: Set[str], tonight: Tonight
) -> list[Entry]:
    present = {day_of(period) for entry in tonight.counted for period in entry.periods}
    # Every frame is another input, so only the days that leave are worth their room.
    entries = [
        entry
        if entry.signature.values["inputs"] or entry.set_aside
        else entry.only(lambda period: day_of(period) not in present)
        for entry in entries
    ]
    kept = set_aside(entries, tonight.run_id)
    only_copies = [
        entry for entry in kept if entry.expired or not (entry.listing and {*entry.listing} <= tonight.files)
    ]
    leaving = [entry for entry in only_copies if entry.set_aside == tonight.run_id]
    days = {
        day for entry in leaving for day in map(day_of, entry.periods) if entry.expired or day not in present
    }
    if days - history:
        changed = conflicts[leaving[0].signature]
        reason = f"{some(f'`{name}`' for name in changed)} changed. They come back if you undo that"
        if changed == ["input"] and tonight.signature.values["inputs"]:
            reason += ", or give --keep-expired once"
        elif changed == ["input"]:
            reason = (
                "a DataFrame may hold other data each time. To keep them, give keep_expired=True on every run"
            )
        warn(
            "the results leave out the stored counts of %s, because %s",
            _described([*map(Day, days - history)]),
            reason,
        )
    needed = {
        *sorted({entry.set_aside for entry in kept})[-_SPARE_SETTINGS:],
        *(entry.set_aside for entry in only_copies),
    }
    return [entry for entry in kept if entry.set_aside in needed]


def _order(day: Day) -> tuple[object, ...]:
    """Empty for a period that has no place in time."""
    with suppress(InputError):
        return period_order(day.period)
    return ()


def _lies_in(path: str, folder: str) -> bool:
    return path.startswith(folder) or fnmatchcase(path, f"{folder}*")


def _described(days: Collection[Day]) -> str:
    periods = [day.period for day in sorted(days, key=_order) if day.period != ALL]
    if not periods:
        return "rows without a period"
    return f"{counted(len(periods), 'period')} ({' to '.join(dict.fromkeys([periods[0], periods[-1]]))})"
