"""Checksums of the labels that can belong to a partition: while they hold, so do its stored counts.

They are of the labels themselves, so a table that is rewritten or compacted every night reopens nothing.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Hashes
from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.join.ids import is_numeric
from binmetrics_spark.join.outcomes import Outcomes
from binmetrics_spark.join.table import Labels, step_of_each
from binmetrics_spark.store.ledger import IdRange


class Scope(NamedTuple):
    ids: IdRange
    first_step: int
    last_step: int


class Checksums(Aggregator[Labels, Hashes]):
    def __init__(self, scopes: Sequence[Scope], window: LabelWindow, outcomes: Outcomes) -> None:
        self.state, self._scopes = np.zeros(len(scopes), np.uint64), scopes
        self._window, self._outcomes = window, outcomes

    def add(self, item: Labels) -> None:
        numeric = is_numeric(item.ids)
        labels = item.take(
            np.argsort(item.ids.to_numpy()) if numeric else pc.sort_indices(item.ids).to_numpy()
        )
        checksums = labels.checksums(self._outcomes.classes)
        steps = step_of_each(labels, self._window).expand(int, np.int64)

        def checksum(scope: Scope) -> int:
            start = bisect_left(labels.ids, scope.ids.low, key=lambda value: value.as_py())
            stop = bisect_right(labels.ids, scope.ids.high, key=lambda value: value.as_py())
            is_within = (steps[start:stop] >= scope.first_step) & (steps[start:stop] <= scope.last_step)
            return int(checksums[start:stop].sum(where=is_within))

        self.merge(np.array([*map(checksum, self._scopes)], np.uint64))

    def merge(self, other: Hashes) -> None:
        self.state += other
