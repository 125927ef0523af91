"""Labels that fit in memory, ordered by the hash of their id, and the search for predictions' ids in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Hashes, Ints, cache_sized
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.compiled import loaded_loops
from binmetrics_spark.counts.hashing import hashes_of
from binmetrics_spark.counts.label_window import AFTER_ALL, LabelWindow
from binmetrics_spark.errors import InputError, quoted
from binmetrics_spark.join.ids import are_equal, is_numeric, shown
from binmetrics_spark.join.statistics import Int32s, MatchedRows, Origins
from binmetrics_spark.join.table import Labels
from binmetrics_spark.sources.values import NO_TIME, nulls_of

# So about one in 30 of the ids without a label passes the filter.
_FILTER_BITS_PER_ID = 32


class Matches(NamedTuple):
    """The rows that have a label within their window, and the latest such label."""

    rows: Ints
    classes: Categorical[str]
    steps: Int32s
    overridden: Int32s  # the step of the label before it; `AFTER_ALL` if there is none

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([np.empty(0, np.int64), *(part.rows for part in parts)]),
            Categorical.concat([part.classes for part in parts]),
            np.concatenate([np.empty(0, np.int32), *(part.steps for part in parts)]),
            np.concatenate([np.empty(0, np.int32), *(part.overridden for part in parts)]),
        )


@dataclass(frozen=True)
class LabelIndex:
    """Id i has the labels `offsets[i]:offsets[i + 1]`, oldest first. None repeats the one before it."""

    ids: pa.Array
    hashes: Hashes
    offsets: Int32s
    classes: Categorical[str]
    steps: Int32s

    @classmethod
    def of(cls, labels: Labels, window: LabelWindow) -> Self:
        hashes = hashes_of(labels.ids)
        order = _order(labels, hashes)
        labels, hashes = labels.take(order), hashes[order]
        is_first, is_change = np.ones(len(order), bool), np.ones(len(order), bool)
        alike = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
        repeats = alike[are_equal(labels.ids.take(alike), labels.ids.take(alike - 1))]
        is_first[repeats] = False
        is_change[repeats] = labels.classes.codes[repeats] != labels.classes.codes[repeats - 1]
        at_once = repeats[labels.instants[repeats] == labels.instants[repeats - 1]]
        if len(conflicts := at_once[is_change[at_once]]):
            raise _conflict(labels.take(conflicts[0] + np.arange(-1, 1)), window)
        firsts, kept = np.flatnonzero(is_first), np.flatnonzero(is_change)
        offsets = np.append(np.flatnonzero(is_first[kept]), len(kept)).astype(np.int32)
        steps = labels.steps[kept].astype(np.int32)
        return cls(labels.ids.take(firsts), hashes[firsts], offsets, labels.classes.take(kept), steps)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def labels(self) -> Labels:
        """In place of its instant, each has its rank among its id's labels."""
        of_id = self._id_of_label
        ranks = np.arange(len(self)) - self.offsets[of_id]
        return Labels(self.ids.take(of_id), self.classes, ranks, self.steps.astype(np.int64))

    def sizes(self, window: LabelWindow) -> tuple[int, int]:
        """Its labels, and the ids whose last label is among the newest."""
        return len(self), int(np.count_nonzero(self.steps[self.offsets[1:] - 1] >= window.newest_from))

    def probe(self, ids: pa.Array, origins: Origins, window: LabelWindow) -> tuple[Matches, MatchedRows]:
        rows, found = self._find(ids)
        origins = origins.take(rows)
        last_steps = origins.expand(lambda origin: window.last_step(window.step_of(origin[1])), np.int64)
        starts = self.offsets[found]
        labels = self.offsets[found + 1] - starts
        reach = self._reach(found, starts, labels, last_steps)
        latest = (starts + reach - 1)[reach > 0]
        overridden = np.where(reach[reach > 0] > 1, self.steps[latest - 1], np.int32(AFTER_ALL))
        matches = Matches(rows[reach > 0], self.classes.take(latest), self.steps[latest], overridden)
        return matches, MatchedRows(
            found.astype(np.int32), labels, reach, self.steps[starts + labels - 1], origins
        )

    def _find(self, ids: pa.Array) -> tuple[Ints, Ints]:
        """The rows whose id is here, and its place."""
        hashes = hashes_of(ids)
        if loops := loaded_loops():
            rows = loops.passing(loops.frozen(hashes), self._filter, self._shift)
        else:
            rows = np.concatenate(
                [self._passing(hashes[part]) + part.start for part in cache_sized(len(hashes))]
            )
        rows = rows[~nulls_of(ids)[rows]] if ids.null_count else rows
        rows = rows[np.argsort(hashes[rows])]  # searching in order is several times faster
        at, found = np.searchsorted(self.hashes, hashes[rows]), [(rows[:0], rows[:0])]
        while len(rows):  # again only where different texts share a hash
            has_hash = at < len(self.hashes)
            has_hash[has_hash] = self.hashes[at[has_hash]] == hashes[rows[has_hash]]
            rows, at = rows[has_hash], at[has_hash]
            is_same = (
                np.ones(len(rows), bool) if is_numeric(ids) else are_equal(ids.take(rows), self.ids.take(at))
            )
            found.append((rows[is_same], at[is_same]))
            rows, at = rows[~is_same], at[~is_same] + 1
        return np.concatenate([rows for rows, _ in found]), np.concatenate([at for _, at in found])

    def _passing(self, hashes: Hashes) -> Ints:
        byte, bit = self._place(hashes)
        return np.flatnonzero((self._filter.take(byte) & bit) != 0)

    @cached_property
    def _filter(self) -> NDArray[np.uint8]:
        """A bit for each hash: small enough for the CPU's cache, which the hashes themselves are not."""
        bits = np.zeros(1 << self._filter_width, np.uint8)
        np.bitwise_or.at(bits, *self._place(self.hashes))
        return bits

    @property
    def _filter_width(self) -> int:
        return (len(self.hashes) * _FILTER_BITS_PER_ID // 8).bit_length()

    @property
    def _shift(self) -> int:
        return 61 - self._filter_width

    def _place(self, hashes: Hashes) -> tuple[Ints, NDArray[np.uint8]]:
        top = (hashes >> np.uint64(self._shift)).view(np.int64)
        return top >> 3, np.uint8(1) << (top.astype(np.uint8) & np.uint8(7))

    def _reach(self, found: Ints, starts: Int32s, labels: Int32s, last_steps: Ints) -> Int32s:
        reach = (self.steps[starts] <= last_steps).astype(np.int32)
        if len(several := np.flatnonzero(labels > 1)):
            wanted = (found[several] << 32) + last_steps[several]
            reach[several] = np.searchsorted(self._ids_and_steps, wanted, side="right") - starts[several]
        return reach

    @cached_property
    def _ids_and_steps(self) -> Ints:
        return np.asarray((self._id_of_label << 32) + self.steps, np.int64)

    @property
    def _id_of_label(self) -> Ints:
        return np.repeat(np.arange(len(self.ids)), np.diff(self.offsets))


def _order(labels: Labels, hashes: Hashes) -> Ints:
    """By hash, id and time. Few hashes repeat, so only those pay for the other keys."""
    order = np.argsort(hashes)
    follows = np.flatnonzero(np.diff(hashes[order]) == 0)
    tied = np.union1d(follows, follows + 1)
    rows = order[tied]
    keys = pa.table({"hash": hashes[rows], "id": labels.ids.take(rows), "time": labels.instants[rows]})
    order[tied] = rows[pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()]
    return order


def _conflict(pair: Labels, window: LabelWindow) -> InputError:
    names = " and ".join(sorted(quoted(pair.classes.values[code]) for code in pair.classes.codes))
    found = f"the id {shown(pair.ids[0].as_py())} has the conflicting labels {names}"
    if (instant := int(pair.instants[0])) == NO_TIME:
        return InputError(
            f"{found}, and no time to order them. Give --label-time, or keep one label for each id"
        )
    when = f"{window.local_time(instant):%Y-%m-%d %H:%M:%S}"
    return InputError(f"{found} at the same time, {when}. Give them different times, or keep one")
