"""Labels that fit in memory, and the search for predictions' ids in them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Codes, Ints, Selection, among, offsets_of
from binmetrics_spark.counts.hashing import hashes_of
from binmetrics_spark.counts.label_window import BEFORE_ALL, UNDATED, LabelWindow
from binmetrics_spark.counts.rows import rows_where
from binmetrics_spark.errors import InputError, quoted
from binmetrics_spark.join.hash_table import HashTable
from binmetrics_spark.join.ids import are_equal, is_numeric, shown
from binmetrics_spark.join.outcomes import Outcomes
from binmetrics_spark.join.statistics import Int32s, MatchedRows, Origin, Origins
from binmetrics_spark.join.table import Labels
from binmetrics_spark.sources.values import nulls_of, steps_of


class Matches(NamedTuple):
    """Of the rows whose id has a label that is not too early."""

    rows: Selection
    outcomes: Codes
    matched: MatchedRows
    too_early: Counter[Origin]  # the rows whose id has only such labels


class _Reach(NamedTuple):
    """For some rows, which of their id's labels they can take. A repeat is no label of its own."""

    labels: Int32s
    before: Int32s  # how many of those lie before the row's window
    through: Int32s  # and how many up to its end
    latest: Ints  # the place of the last one within it
    overridden: Ints  # and of the one before that, or else the same
    last: Ints  # like `latest`, but of its last repeat within the window


@dataclass(frozen=True)
class LabelIndex:
    """The ids with one label come first. Then id `singles + i` has the labels `offsets[i]:offsets[i + 1]`.

    Those are in order of time. A label that repeats the one before it is kept only in a later step.
    """

    ids: pa.Array
    offsets: Ints
    classes: Codes
    steps: Int32s | None
    window: LabelWindow
    outcomes: Outcomes

    @classmethod
    def of(cls, labels: Labels, window: LabelWindow, outcomes: Outcomes) -> Self:
        table = HashTable.of(hashes_of(labels.ids))
        steps = None if labels.instants is None else steps_of(labels.instants, window)
        if not len(table.repeats):
            index = cls(labels.ids, np.array([len(labels.ids)]), labels.classes, steps, window, outcomes)
            vars(index)["_table"] = table
            return index
        is_tied = np.zeros(len(labels.ids), bool)
        is_tied[table.repeats] = is_tied[table.find(table.hashes[table.repeats])[1]] = True
        singles = np.flatnonzero(~is_tied)
        tied, is_first = _in_order(labels, np.flatnonzero(is_tied), steps, window, outcomes)
        rows, firsts = np.append(singles, tied), np.append(singles, tied[is_first])
        offsets = len(singles) + np.append(np.flatnonzero(is_first), len(tied))
        steps = None if steps is None else steps[rows]
        return cls(labels.ids.take(firsts), offsets, labels.classes[rows], steps, window, outcomes)

    def __getstate__(self) -> dict[str, Any]:
        """Each task makes its own table, which is quicker than sending it."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def sizes(self) -> tuple[int, int]:
        """Its labels, and the ids whose last label is among the newest."""
        singles = int(self.offsets[0])
        labels = singles + int(np.count_nonzero(self._is_change))
        if self.steps is None:
            return labels, 0
        last_steps = np.append(self.steps[:singles], self.steps[self.offsets[1:] - 1])
        return labels, int(np.count_nonzero(last_steps >= self.window.newest_from))

    def probe(self, ids: pa.Array, origins: Origins) -> Matches:
        window, (rows, found) = self.window, self._find(ids)
        origins = origins.take(rows)
        step = origins.map(lambda origin: window.step_of(origin[1]))
        first, last = (step.expand(rule, np.int32) for rule in (window.first_step_for, window.last_step))
        reach = self._reach(found, first, last)
        has_label, classes = reach.through > reach.before, self.classes.take(reach.latest)
        if self.steps is None:
            outcomes, last_steps = classes * has_label, None
        else:
            steps, last_steps = step.expand(int, np.int32), self.steps.take(reach.last)
            age, first_age = (self.steps.take(places) - steps for places in (reach.latest, reach.overridden))
            outcomes = self.outcomes.packed(classes, age, first_age, steps != UNDATED) * has_label
        matched = MatchedRows(found, reach.labels, reach.before, reach.through, last_steps, origins)
        if (is_listed := reach.before < reach.labels).all():
            return Matches(rows, outcomes, matched, Counter())
        too_early, kept = (
            Counter(origins.take(np.flatnonzero(~is_listed)).rows_by_value()),
            is_listed.nonzero()[0],
        )
        return Matches(among(rows, kept), outcomes[kept], matched.take(kept), too_early)

    def _find(self, ids: pa.Array) -> tuple[Selection, Ints]:
        """The rows whose id is here, and its place."""
        rows, found = self._table.find(hashes_of(ids))
        if ids.null_count:
            has_id = ~nulls_of(ids)[rows]
            rows, found = rows[has_id], found[has_id]
        if not is_numeric(ids):
            own = ids if len(rows) == len(ids) else ids.take(rows)
            if len(unlike := np.flatnonzero(~are_equal(own, self.ids.take(found)))):  # texts may share a hash
                found[unlike] = pc.index_in(own.take(unlike), self.ids).fill_null(-1).to_numpy()
                kept = rows_where(found >= 0)
                rows, found = rows[kept], found[kept]
        return slice(None) if len(rows) == len(ids) else rows, found

    @cached_property
    def _table(self) -> HashTable:
        return HashTable.of(hashes_of(self.ids))

    def _reach(self, found: Ints, first: Int32s, last: Int32s) -> _Reach:
        """`first` and `last` are the steps of each row's window."""
        singles, steps = self.offsets[0], BEFORE_ALL if self.steps is None else self.steps.take(found)
        before, through = ((values).astype(np.int32) for values in (steps < first, steps <= last))
        reach = _Reach(np.ones(len(found), np.int32), before, through, found, found, found)
        if len(self.offsets) == 1 or not len(several := np.flatnonzero(found >= singles)):
            return reach
        reach = reach._replace(latest=found.copy(), overridden=found.copy(), last=found.copy())
        own = self._of_several(found[several] - singles, first[several], last[several])
        for column, values in zip(reach, own, strict=True):
            np.asarray(column)[several] = values
        return reach

    def _of_several(self, ids: Ints, first: Int32s, last: Int32s) -> _Reach:
        """A label and its repeats count from the first of them that is not too early."""
        singles, (keys, changes, since) = self.offsets[0], self._histories
        start, stop = self.offsets[ids] - singles, self.offsets[ids + 1] - singles
        low, high = (
            np.searchsorted(keys, (ids << 32) + first),
            np.searchsorted(keys, (ids << 32) + last, "right"),
        )
        latest = np.where(high > low, np.maximum(since[high - 1], low), start)
        overridden = np.where(latest > low, np.maximum(since[latest - 1], low), latest)
        labels, through = changes[stop] - changes[start], changes[high] - changes[start]
        before = np.where(high > low, changes[np.minimum(low + 1, stop)] - 1 - changes[start], through)
        # A label that came too early and again too late is late.
        before, through = (values - ((before == labels) & (low < stop)) for values in (before, through))
        places = (latest, overridden, np.maximum(high - 1, start))
        return _Reach(labels, before, through, *(at + singles for at in places))

    @cached_property
    def _histories(self) -> tuple[Ints, Ints, Ints]:
        """For each label of `offsets`: its id and step as one number, the changes before it, and the last."""
        of_id = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        keys = (of_id << 32) + (BEFORE_ALL if self.steps is None else self.steps[self.offsets[0] :])
        since = np.maximum.accumulate(np.arange(len(keys)) * self._is_change)
        return keys, offsets_of(self._is_change.view(np.int8)), since

    @property
    def _is_change(self) -> Bools:
        classes = self.classes[self.offsets[0] :]
        is_change: Bools = classes != np.roll(classes, 1)
        is_change[self.offsets[:-1] - self.offsets[0]] = True
        return is_change


def _in_order(
    labels: Labels, rows: Ints, steps: Int32s | None, window: LabelWindow, outcomes: Outcomes
) -> tuple[Ints, Bools]:
    """These rows by id and time, without repeats in one step, and which of them is its id's first."""
    ids = labels.ids.take(rows).dictionary_encode().indices.to_numpy()
    instants = np.zeros(len(rows), np.int64) if labels.instants is None else labels.instants[rows]
    order = np.lexsort((instants, ids))
    rows = rows[order]

    def differs(values: NDArray[Any]) -> Bools:
        return np.append(True, values[1:] != values[:-1])

    is_first, is_change = differs(ids[order]), differs(labels.classes[rows])
    if len(conflicts := np.flatnonzero(is_change & ~is_first & ~differs(instants[order]))):
        raise _conflict(labels.take(rows[conflicts[0] - 1 : conflicts[0] + 1]), window, outcomes)
    is_kept = is_first | is_change | (steps is not None and differs(steps[rows]))
    return rows[is_kept], is_first[is_kept]


def _conflict(pair: Labels, window: LabelWindow, outcomes: Outcomes) -> InputError:
    names = " and ".join(sorted(quoted(outcomes.classes[code] or "") for code in pair.classes))
    found = f"the id {shown(pair.ids[0].as_py())} has the conflicting labels {names}"
    if pair.instants is None:
        return InputError(
            f"{found}, and no time to order them. Give --label-time, or keep one label for each id"
        )
    when = f"{window.local_time(int(pair.instants[0])):%Y-%m-%d %H:%M:%S}"
    return InputError(f"{found} at the same time, {when}. Give them different times, or keep one")
