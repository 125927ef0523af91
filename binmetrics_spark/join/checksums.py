"""Checksums of the labels that can belong to a partition: while they hold, so do its stored counts.

They are of the labels themselves, so a table that is rewritten or compacted every night reopens nothing.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Hashes, mixed
from binmetrics_spark.counts.hashing import hashes_of
from binmetrics_spark.join.ids import is_numeric
from binmetrics_spark.join.table import Labels
from binmetrics_spark.store.ledger import IdRange


class Scope(NamedTuple):
    """It has no first step, because a label that is dated before its prediction counts too."""

    ids: IdRange
    last_step: int


class Checksums(Aggregator[Labels, Hashes]):
    def __init__(self, scopes: Sequence[Scope]) -> None:
        self.state, self._scopes = np.zeros(len(scopes), np.uint64), scopes

    def add(self, item: Labels) -> None:
        self.merge(_checksums(self._scopes, item))

    def merge(self, other: Hashes) -> None:
        self.state += other


def _checksums(scopes: Sequence[Scope], labels: Labels) -> Hashes:
    classes = labels.classes.expand(lambda name: zlib.crc32(name.encode()), np.int64)
    hashes = mixed(hashes_of(labels.ids))
    for values in (labels.steps, labels.instants, classes):
        hashes = mixed(hashes + values.view(np.uint64))
    order = (
        np.argsort(labels.ids.to_numpy())
        if is_numeric(labels.ids)
        else pc.sort_indices(labels.ids).to_numpy()
    )
    ids, steps, hashes = labels.ids.take(order), labels.steps[order], hashes[order]
    by_step = np.argsort(steps)
    sorted_steps, through = steps[by_step], np.append(np.uint64(0), np.cumsum(hashes[by_step]))

    def total(start: int, stop: int, last_step: int) -> int:
        return int(hashes[start:stop].sum(where=steps[start:stop] <= last_step))

    def checksum(scope: Scope) -> int:
        start = bisect_left(ids, scope.ids.low, key=lambda value: value.as_py())
        stop = bisect_right(ids, scope.ids.high, key=lambda value: value.as_py())
        if 2 * (stop - start) < len(ids):
            return total(start, stop, scope.last_step)
        # Random ids make every range nearly the whole table, and then its outside is the shorter sum.
        whole = int(through[np.searchsorted(sorted_steps, scope.last_step, side="right")])
        return (whole - total(0, start, scope.last_step) - total(stop, len(ids), scope.last_step)) % 2**64

    return np.array(list(map(checksum, scopes)), np.uint64)
