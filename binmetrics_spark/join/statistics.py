"""How many labels matched or came too late, each once however many rows have its id; and which ids repeat."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Codes, Ints, rows_by_code, sum_by
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.label_window import AFTER_ALL, BEFORE_ALL, NEWEST_STEPS
from binmetrics_spark.counts.periods import PeriodRule, day_of
from binmetrics_spark.counts.rows import rows_where
from binmetrics_spark.counts.scan_stats import (
    IN_DAYS,
    IN_PARTITIONS,
    LATE,
    LISTED,
    MATCHED,
    NEWEST,
    REPEATED,
    ScanStats,
    add_stats,
    by_partition,
    lowest_of_periods,
    stats_by_origin,
)
from binmetrics_spark.engine.dataset import Shuffle
from binmetrics_spark.plan import Timing
from binmetrics_spark.sources.source import EntryAggregator, Scanned
from binmetrics_spark.store.ledger import Entry, IdRange, IdSample, joint_sample

# Each row's partition, base period and value of `model_column`.
Origin = tuple[str, str, str]
Origins = Categorical[Origin]
Int32s = NDArray[np.int32]

_IN_RANGE = 1 << 62
_SHARDS = 16


class MatchedRows(NamedTuple):
    """One for each row whose id is in an index."""

    ids: Codes  # its place there
    labels: Int32s  # how many the id has
    before: Int32s  # how many of them lie before the row's window
    through: Int32s  # and how many up to its end
    last_steps: Int32s | None  # of its last label or repeat in the window, if labels have times
    origins: Origins

    def take(self, rows: Ints) -> "MatchedRows":
        return MatchedRows._make(None if column is None else column.take(rows) for column in self)

    def sent(self) -> Iterator[Shuffle]:
        """Each shard numbers its ids from 0."""
        numbered = self._replace(ids=(self.ids // _SHARDS).astype(np.int32))
        return (Shuffle(at, numbered.take(rows)) for at, rows in rows_by_code(self.ids % _SHARDS, _SHARDS))


class LabelCounter:
    """Most ids are on one row, which is quick to count if all rows come at once."""

    def __init__(self, ids: int, timing: Timing) -> None:
        self._ids, self._timing = ids, timing
        self._held: MatchedRows | None = None
        self._shared: _SharedIds | None = None

    def add(self, seen: MatchedRows) -> None:
        if not (self._held or self._shared):
            self._held = seen
            return
        self._shared = self._shared or _SharedIds(self._ids, self._timing)
        for part in filter(None, (self._held, seen)):
            self._shared.add(part)
        self._held = None

    @property
    def stats(self) -> ScanStats:
        if not (seen := self._held):
            return self._shared.stats if self._shared else {}
        is_seen, of_shared = np.zeros(self._ids, bool), {}
        is_seen[seen.ids] = True
        if np.count_nonzero(is_seen) < len(seen.ids):
            is_shared = np.bincount(seen.ids).take(seen.ids) > 1
            shared, seen = seen.take(np.flatnonzero(is_shared)), seen.take(np.flatnonzero(~is_shared))
            places, numbered = np.unique(shared.ids, return_inverse=True)
            counter = _SharedIds(len(places), self._timing)
            counter.add(shared._replace(ids=numbered))
            of_shared = counter.stats
        return add_stats([of_shared, stats_by_origin(LISTED, seen.origins.rows_by_value()), _of_ids(seen)])


def _of_ids(seen: MatchedRows) -> ScanStats:
    """With one row for each id."""
    codes, origins, late = seen.origins.codes, seen.origins.values, seen.labels - seen.through

    def total(kind: str, codes: Codes, values: Codes | None, subject: str | None = None) -> ScanStats:
        ones = values if values is None or values.max(initial=0) > 1 else values > 0  # which is quicker
        totals = sum_by(codes, ones, len(origins))  # type: ignore[arg-type]
        return stats_by_origin(kind, dict(zip(origins, totals.tolist(), strict=True)), subject)

    parts = [
        total(MATCHED, codes, seen.through - seen.before),
        total(LATE, codes, late) if late.any() else {},
    ]
    if seen.last_steps is not None:
        in_time = rows_where(late == 0)
        newest = _newest(seen.last_steps[in_time], codes[in_time])
        parts += [total(NEWEST, own, None, str(step)) for step, own in newest]
    return add_stats(parts)


class _SharedIds:
    """Its memory grows with the ids alone. So an id's rows are only set against the first that was seen."""

    def __init__(self, ids: int, timing: Timing) -> None:
        self._labels, self._alike = np.zeros((2, ids), np.int32)
        self._before, self._last_steps = np.full((2, ids), [[AFTER_ALL], [BEFORE_ALL]], np.int32)
        self._codes, self._in_range = dict[Origin, int](), cache(PeriodRule(timing).in_range)
        self._rows = {kind: Counter[Origin]() for kind in (LISTED, IN_PARTITIONS, IN_DAYS)}
        # Of the row that gets an id's credit, from the top bit down: being in range, `through` and origin.
        self._best = np.full(ids, -1)
        self._first = np.full(ids, -1, np.int32)  # an origin's code

    def add(self, seen: MatchedRows) -> None:
        ids, origins = seen.ids.astype(np.intp), seen.origins.pruned()
        self._rows[LISTED].update(origins.rows_by_value())
        self._labels[ids] = seen.labels
        if seen.last_steps is not None:
            np.maximum.at(self._last_steps, ids, seen.last_steps)
        np.minimum.at(self._before, ids, seen.before)
        ranks = origins.expand(self._rank, np.int64)
        np.maximum.at(self._best, ids, ranks | seen.through.astype(np.int64) << 32)
        codes, first = ranks.astype(np.int32), self._first[ids]
        self._first[ids] = np.where(first < 0, codes, first)
        is_alike = (first := self._first[ids]) == codes
        if len(others := np.flatnonzero(~is_alike)):
            is_alike[others] = self._are_alike(codes[others], first[others])
        np.add.at(self._alike, ids, is_alike.astype(np.int32))

    @property
    def stats(self) -> ScanStats:
        ids, origins = np.flatnonzero(self._best >= 0), [*self._codes]
        through, origin = np.divmod(self._best[ids] & ~_IN_RANGE, 1 << 32)
        credited = MatchedRows(
            ids,
            self._labels[ids],
            self._before[ids],
            through,
            self._last_steps[ids],
            Categorical(origin, origins),
        )
        repeated = Categorical(self._first[ids[self._alike[ids] > 1]], origins).rows_by_value()
        by_kind = (self._rows | {REPEATED: repeated}).items()
        return add_stats([_of_ids(credited), *(stats_by_origin(kind, rows) for kind, rows in by_kind)])

    def _are_alike(self, codes: Int32s, first: Int32s) -> Bools:
        """Whether each row has the day and model of its id's first. Both are given as codes of origins."""
        origins = [*self._codes]
        parts = zip(
            *((partition, day_of(period), model) for partition, period, model in origins), strict=True
        )
        coded = (np.unique(part, return_inverse=True)[1] for part in parts)
        in_partition, in_day, in_model = (part[codes] != part[first] for part in coded)
        for kind, differs in ((IN_PARTITIONS, in_partition), (IN_DAYS, in_day)):
            self._rows[kind].update(Categorical(codes[differs], origins).rows_by_value())
        return np.asarray(~(in_day | in_model))

    def _rank(self, origin: Origin) -> int:
        return self._codes.setdefault(origin, len(self._codes)) | _IN_RANGE * self._in_range(origin[1])


def _newest(steps: Int32s, origins: Codes) -> Iterator[tuple[int, Codes]]:
    """By step, the origins of the labels that are among their origin's newest. No other can be new."""
    last = np.full(origins.max(initial=0) + 1, BEFORE_ALL, np.int32)
    np.maximum.at(last, origins, steps)
    is_kept = (steps > last[origins] - NEWEST_STEPS) & (steps != BEFORE_ALL)
    steps, origins = steps[is_kept], origins[is_kept]
    return ((step, origins[steps == step]) for step in np.unique(steps).tolist())


class Found(NamedTuple):
    """What a join has found out in some rows."""

    stats: ScanStats
    id_ranges: dict[str, IdRange]  # by partition
    id_samples: dict[str, IdSample]
    labels: tuple[int, int] = (0, 0)  # as `LabelIndex.sizes`; only a shuffle counts them
    matches: MatchedRows | None = None  # of probing

    @staticmethod
    def of_all(parts: Iterable["Found"]) -> "Found":
        return reduce(Found.added, parts, Found({}, {}, {}))

    def added(self, other: "Found") -> "Found":
        """It uses this one up."""
        stats, ranges, samples, labels, _ = self
        ranges |= {name: ids.with_range(ranges.get(name, ids)) for name, ids in other.id_ranges.items()}
        samples |= {name: joint_sample(ids, samples.get(name, ())) for name, ids in other.id_samples.items()}
        labels = (labels[0] + other.labels[0], labels[1] + other.labels[1])
        return Found(add_stats([other.stats], into=stats), ranges, samples, labels)


class JoinStatistics(EntryAggregator[Found]):
    """After probing, tasks count the matches: an id may be on more rows than the driver could hear of."""

    topic = "join"

    def __init__(self, timing: Timing, indexed_ids: int | None) -> None:
        self.state, self._timing, self._ids = Found.of_all([]), timing, indexed_ids or 0
        self.shards = 0 if indexed_ids is None else _SHARDS

    def add(self, item: Scanned) -> Iterator[Shuffle]:
        if item.rows and item.batch.joined:
            self.merge(found := item.batch.joined.found)
            yield from found.matches.sent() if found.matches else ()

    def reduce(self, shard: int, sent: Iterator[MatchedRows]) -> Found:
        counter = LabelCounter(self._ids // _SHARDS + 1, self._timing)
        for rows in sent:
            counter.add(rows)
        return Found(counter.stats, {}, {})

    def merge(self, other: Found) -> None:
        self.state = self.state.added(other)

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        newest = {key: count for key, count in self.state.stats.items() if key.kind == NEWEST}
        others = {key: count for key, count in self.state.stats.items() if key.kind != NEWEST}
        stats, found = by_partition(others | lowest_of_periods(newest, NEWEST_STEPS, -1)), self.state
        return [
            replace(
                entry,
                stats=entry.stats | stats[entry.partition],
                ids=found.id_ranges.get(entry.partition),
                id_sample=found.id_samples.get(entry.partition, ()),
            )
            for entry in entries
        ]
