"""How many labels matched or came too late. Each counts once, however many rows have its id."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import rows_by_code
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.scan_stats import (
    LATE,
    LISTED,
    MATCHED,
    RowCount,
    ScanStats,
    StatKey,
    add_stats,
    by_partition,
)
from binmetrics_spark.engine.dataset import Shuffle
from binmetrics_spark.plan import Timing
from binmetrics_spark.sources.source import EntryAggregator, Scanned
from binmetrics_spark.store.ledger import Entry, IdRange

# Each row's partition and base period.
Origins = Categorical[tuple[str, str]]
Int32s = NDArray[np.int32]

_IN_RANGE = 1 << 62
_SHARDS = 16


class MatchedRows(NamedTuple):
    """One for each row whose id is in an index."""

    ids: Int32s  # its place there
    labels: Int32s  # how many the id has
    reach: Int32s  # and how many of them lie within the row's window
    origins: Origins

    def sent(self) -> Iterator[Shuffle]:
        """Each shard numbers its ids from 0."""
        for at, rows in rows_by_code(self.ids % _SHARDS, _SHARDS):
            ids = self.ids[rows] // _SHARDS
            yield Shuffle(at, MatchedRows(ids, self.labels[rows], self.reach[rows], self.origins.take(rows)))


class LabelCounter:
    def __init__(self, ids: int, timing: Timing) -> None:
        self._labels, self._in_range = np.zeros(ids, np.int32), cache(PeriodRule(timing).in_range)
        self._codes, self._rows = dict[tuple[str, str], int](), Counter[tuple[str, str]]()
        # Of the row that gets an id's credit, from the top bit down: being in range, reach and origin.
        self._best = np.full(ids, -1)

    def add(self, seen: MatchedRows) -> None:
        origins = seen.origins.pruned()
        self._rows.update(origins.rows_by_value())
        self._labels[seen.ids] = seen.labels
        ranks = origins.expand(self._rank, np.int64) | seen.reach.astype(np.int64) << 32
        np.maximum.at(self._best, seen.ids, ranks)

    @property
    def stats(self) -> ScanStats:
        seen = np.flatnonzero(self._best >= 0)
        matched, origin = np.divmod(self._best[seen] & ~_IN_RANGE, 1 << 32)
        totals = {
            kind: dict(zip(self._codes, np.bincount(origin, of_id, len(self._codes)).tolist(), strict=True))
            for kind, of_id in ((MATCHED, matched), (LATE, self._labels[seen] - matched))
        }
        return {
            StatKey(*name, kind, None): RowCount(int(total), "")
            for kind, by_origin in (totals | {LISTED: self._rows}).items()
            for name, total in by_origin.items()
            if total
        }

    def _rank(self, origin: tuple[str, str]) -> int:
        return self._codes.setdefault(origin, len(self._codes)) | _IN_RANGE * self._in_range(origin[1])


class Found(NamedTuple):
    """What a join has found out in some rows."""

    stats: ScanStats
    id_ranges: dict[str, IdRange]  # by partition
    labels: int = 0  # without repeats; only a shuffle counts them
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
        self.state = Found(add_stats([other.stats], into=stats), ranges, labels + other.labels)

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        stats, ranges = by_partition(self.state.stats), self.state.id_ranges
        return [
            replace(entry, stats=entry.stats | stats[entry.partition], ids=ranges.get(entry.partition))
            for entry in entries
        ]
