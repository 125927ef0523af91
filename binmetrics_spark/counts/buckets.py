"""The rows of one `unit`, such as a user, are alike. So cells are also counted by bucket of units.

Buckets are independent of each other, and merge across days. `metrics/jackknife.py` leaves out one at a time.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.hashing import buckets_of
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.state import Buckets, Counts
from binmetrics_spark.heads import Heads


def units_name(heads: Heads) -> str:
    """Of a sum that is 0, or NaN where stored counts have no buckets of this column."""
    return f"units_{heads.unit}"


class ByBucket(CellAggregator):
    """Another aggregator's counts by bucket, with coarse histograms. A cell's sums are its buckets'."""

    def __init__(self, whole: CellAggregator) -> None:
        super().__init__(whole.plan)
        self._whole, self._parts = whole, type(whole)(whole.plan.changed(bins=whole.bucket_bins))

    @property
    def sums(self) -> dict[str, tuple[int, ...]]:
        return {**self._whole.sums, units_name(self.plan.heads): ()}

    def add(self, item: Rows) -> Iterator[Counts[Cell]]:
        assert item.units is not None
        found = [
            *map(self._nested, filter(len, self._parts.add(replace(item, buckets=buckets_of(item.units)))))
        ]
        yield from found
        yield from self._whole.add_histograms(item, found)

    def close(self) -> Iterator[Counts[Cell]]:
        yield from map(self._nested, self._parts.close())
        yield from self._whole.close()

    def _nested(self, parts: Counts[Any]) -> Counts[Cell]:
        """From a key for each `BucketCell`."""
        row_of: dict[tuple[Any, ...], int] = {}
        rows = np.array([row_of.setdefault(key[:-1], len(row_of)) for key in parts.keys], np.int64)
        numbered, bins = parts.renamed([key.bucket for key in parts.keys]), self._whole.bucket_bins
        buckets = Buckets.of(numbered, rows, len(row_of), bins)
        sums = replace(
            Counts.of(buckets.parts.keys, buckets.parts.sums), class_pairs=buckets.parts.class_pairs
        )
        cells = sums.added([*map(Cell._make, row_of)], np.arange(len(sums)), buckets.sizes, bins)
        return replace(cells, buckets=buckets)
