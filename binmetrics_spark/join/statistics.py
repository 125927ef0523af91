"""How many labels matched or came too late, each once however many rows have its id; and which ids repeat."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Codes, Ints, rows_by_code
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.label_window import BEFORE_ALL, NEWEST_STEPS
from binmetrics_spark.counts.periods import PeriodRule, day_of
from binmetrics_spark.counts.scan_stats import (
    IN_DAYS,
    IN_PARTITIONS,
    LATE,
    LISTED,
    MATCHED,
    NEWEST,
    REPEATED,
    RowCount,
    ScanStats,
    StatKey,
    add_stats,
    by_partition,
    lowest_of_periods,
)
from binmetrics_spark.engine.dataset import Shuffle
from binmetrics_spark.plan import Timing
from binmetrics_spark.sources.source import EntryAggregator, Scanned
from binmetrics_spark.store.ledger import Entry, IdRange

# Each row's partition, base period and value of `model_column`.
Origin = tuple[str, str, str]
Origins = Categorical[Origin]
Int32s = NDArray[np.int32]

_IN_RANGE = 1 << 62
_SHARDS = 16


class MatchedRows(NamedTuple):
    """One for each row whose id is in an index."""

    ids: Int32s  # its place there
    labels: Int32s  # how many the id has
    reach: Int32s  # and how many of them lie within the row's window
    last_steps: Int32s  # of the id's last label
    origins: Origins

    def sent(self) -> Iterator[Shuffle]:
        """Each shard numbers its ids from 0."""
        for at, rows in rows_by_code(self.ids % _SHARDS, _SHARDS):
            of_labels = (values[rows] for values in (self.labels, self.reach, self.last_steps))
            yield Shuffle(
                at, MatchedRows._make([self.ids[rows] // _SHARDS, *of_labels, self.origins.take(rows)])
            )


class LabelCounter:
    """Its memory grows with the ids alone. So an id's rows are only set against the first that was seen."""

    def __init__(self, ids: int, timing: Timing) -> None:
        self._labels, self._last_steps, self._alike = np.zeros((3, ids), np.int32)
        self._codes, self._in_range = dict[Origin, int](), cache(PeriodRule(timing).in_range)
        self._rows = {kind: Counter[Origin]() for kind in (LISTED, IN_PARTITIONS, IN_DAYS)}
        # Of the row that gets an id's credit, from the top bit down: being in range, reach and origin.
        self._best = np.full(ids, -1)
        self._first = np.full(ids, -1, np.int32)  # an origin's code

    def add(self, seen: MatchedRows) -> None:
        ids, origins = seen.ids.astype(np.intp), seen.origins.pruned()
        self._rows[LISTED].update(origins.rows_by_value())
        self._labels[ids], self._last_steps[ids] = seen.labels, seen.last_steps
        ranks = origins.expand(self._rank, np.int64)
        np.maximum.at(self._best, ids, ranks | seen.reach.astype(np.int64) << 32)
        codes, first = ranks.astype(np.int32), self._first[ids]
        self._first[ids] = np.where(first < 0, codes, first)
        is_alike = (first := self._first[ids]) == codes
        if len(others := np.flatnonzero(~is_alike)):
            is_alike[others] = self._are_alike(codes[others], first[others])
        np.add.at(self._alike, ids, is_alike.astype(np.int32))

    @property
    def stats(self) -> ScanStats:
        seen, origins = np.flatnonzero(self._best >= 0), [*self._codes]
        matched, origin = np.divmod(self._best[seen] & ~_IN_RANGE, 1 << 32)
        late = self._labels[seen] - matched

        def by_origin(codes: Codes, values: Codes | Bools | None = None) -> dict[Origin, float]:
            return dict(zip(origins, np.bincount(codes, values, len(origins)).tolist(), strict=True))

        totals: dict[tuple[str, str | None], Mapping[Origin, float]] = {
            (MATCHED, None): by_origin(origin, matched),
            (LATE, None): by_origin(origin, late),
            (REPEATED, None): by_origin(self._first[seen], self._alike[seen] > 1),
            **{(kind, None): rows for kind, rows in self._rows.items()},
            **{
                (NEWEST, str(step)): by_origin(codes)
                for step, codes in _newest(self._last_steps[seen][late == 0], origin[late == 0])
            },
        }
        return add_stats(
            {StatKey(partition, period, *kind): RowCount(int(total), "")}
            for kind, of_kind in totals.items()
            for (partition, period, _), total in of_kind.items()
            if total
        )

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


def _newest(steps: Int32s, origins: Ints) -> Iterator[tuple[int, Ints]]:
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
    labels: tuple[int, int] = (0, 0)  # as `LabelIndex.sizes`; only a shuffle counts them
    matches: MatchedRows | None = None  # of probing


class JoinStatistics(EntryAggregator[Found]):
    """After probing, tasks count the matches: an id may be on more rows than the driver could hear of."""

    topic = "join"

    def __init__(self, timing: Timing, indexed_ids: int | None) -> None:
        self.state, self._timing, self._ids = Found({}, {}), timing, indexed_ids or 0
        self.shards = 0 if indexed_ids is None else _SHARDS

    def add(self, item: Scanned) -> Iterator[Shuffle]:
        if item.rows and item.batch.joined:
            self.merge(found := item.batch.joined.found)
            yield from found.matches.sent() if found.matches else ()

    def reduce(self, shard: int, sent: Iterator[MatchedRows]) -> Found:
        counter = LabelCounter(self._ids // _SHARDS + 1, self._timing)
        for rows in sent:
            counter.add(rows)
        return Found(counter.stats, {})

    def merge(self, other: Found) -> None:
        stats, ranges, labels, _ = self.state
        ranges |= {name: ids.with_range(ranges.get(name, ids)) for name, ids in other.id_ranges.items()}
        self.state = Found(
            add_stats([other.stats], into=stats),
            ranges,
            (labels[0] + other.labels[0], labels[1] + other.labels[1]),
        )

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        newest = {key: count for key, count in self.state.stats.items() if key.kind == NEWEST}
        others = {key: count for key, count in self.state.stats.items() if key.kind != NEWEST}
        stats, ranges = (
            by_partition(others | lowest_of_periods(newest, NEWEST_STEPS, -1)),
            self.state.id_ranges,
        )
        return [
            replace(entry, stats=entry.stats | stats[entry.partition], ids=ranges.get(entry.partition))
            for entry in entries
        ]
