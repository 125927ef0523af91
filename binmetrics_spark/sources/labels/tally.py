"""How many labels matched or came too late. Each counts once, however many rows have its id."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import rows_by_code
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.scan_stats import LATE, LISTED, MATCHED, RowCount, ScanStats, StatKey
from binmetrics_spark.settings import Settings

# Each row's partition and base period.
Origins = Categorical[tuple[str, str]]
Int32s = NDArray[np.int32]

_IN_RANGE = 1 << 62


class Sightings(NamedTuple):
    """One for each row whose id is in an index."""

    ids: Int32s  # its place there
    labels: Int32s  # how many the id has
    reach: Int32s  # and how many of them lie within the row's window
    origins: Origins

    def by_slot(self, slots: int) -> Iterator[tuple[int, "Sightings"]]:
        """Each slot numbers its ids from 0."""
        for slot, rows in rows_by_code(self.ids % slots, slots):
            ids = self.ids[rows] // slots
            yield slot, Sightings(ids, self.labels[rows], self.reach[rows], self.origins.take(rows))


class Tally:
    def __init__(self, ids: int, settings: Settings) -> None:
        self._labels, self._in_range = np.zeros(ids, np.int32), cache(PeriodRule(settings).in_range)
        self._codes, self._rows = dict[tuple[str, str], int](), Counter[tuple[str, str]]()
        # Of the row that gets an id's credit, from the top bit down: being in range, reach and origin.
        self._best = np.full(ids, -1)

    def add(self, seen: Sightings) -> None:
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
