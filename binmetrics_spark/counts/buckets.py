"""The rows of one `unit`, such as a user, are alike. So cells are counted once more, by bucket of units.

Buckets are independent of each other, and merge across days. `metrics/jackknife.py` leaves out one at a time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.hashing import buckets_of
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.state import BUCKET_BINS, Buckets, Counts
from binmetrics_spark.plan import Head, Plan


def units_name(head: Head) -> str:
    """Of a sum that is 0, or NaN where stored counts have no buckets of this column."""
    return f"units_{head.unit}"


class ByBucket(CellAggregator):
    """The counts of another aggregator, with coarse histograms."""

    def __init__(self, kind: type[CellAggregator], plan: Plan) -> None:
        super().__init__(plan)
        self._counting = kind(plan.changed(bins=BUCKET_BINS))

    @property
    def sums(self) -> dict[str, tuple[int, ...]]:
        return {units_name(self.plan.head): ()}

    def add(self, item: Rows) -> Iterator[Counts[Cell]]:
        assert item.units is not None
        return _nested(self._counting.add(replace(item, buckets=buckets_of(item.units))))

    def close(self) -> Iterator[Counts[Cell]]:
        return _nested(self._counting.close())


def _nested(found: Iterable[Counts[Any]]) -> Iterator[Counts[Cell]]:
    """From a key for each `BucketCell`."""
    for parts in found:
        row_of: dict[tuple[Any, ...], int] = {}
        rows = np.array([row_of.setdefault(key[:-1], len(row_of)) for key in parts.keys], np.int64)
        buckets = Buckets.of(parts.renamed([key.bucket for key in parts.keys]), rows, len(row_of))
        yield replace(Counts.of([*map(Cell._make, row_of)], {}), buckets=buckets)
