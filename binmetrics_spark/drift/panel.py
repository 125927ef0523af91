"""The periods of many series of one grain, end to end, so that one NumPy call serves them all.

A new value of `model_column` has no history, so its series borrows that of the model which had the traffic.
It begins with copies of that model's periods, which serve in baselines and are never tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.plan import Monitoring

# A launch may begin late in the day, or with a few rows, so its first week shows whose traffic it takes.
_FIRST_PERIODS = 7
# So many more are borrowed than a baseline has, for those that await labels or belong to an incident.
_SPARE_PERIODS = 90


@dataclass(frozen=True)
class Panel:
    """Each entry is one period of one series. They go by series, then by time, and may leave periods out."""

    timeline: Timeline
    count: int  # of series
    series: Ints
    position: Ints  # in the timeline
    # Of each series: the position before which its entries are borrowed, and from which. See `Located`.
    launch: Ints
    predecessor: Ints  # -1 where the panel has none

    @classmethod
    def full(cls, timeline: Timeline, count: int) -> Self:
        series, position = np.divmod(np.arange(count * len(timeline)), len(timeline))
        return cls(timeline, count, series, position, np.zeros(count, np.int64), np.full(count, -1))

    def __len__(self) -> int:
        return len(self.series)

    def take(self, entries: Ints) -> Self:
        return replace(self, series=self.series[entries], position=self.position[entries])

    @cached_property
    def offsets(self) -> Ints:
        return np.searchsorted(self.series, np.arange(self.count + 1))

    def entries_of(self, series: int) -> Ints:
        return np.arange(self.offsets[series], self.offsets[series + 1])

    def first_from(self, series: Ints, position: Ints) -> Ints:
        """The first entry of each series at that position or later, or else the end of the series."""
        periods = len(self.timeline)
        places = self.series * periods + self.position
        return np.asarray(np.searchsorted(places, series * periods + position.clip(max=periods)))

    @cached_property
    def phase(self) -> Ints:
        """Numbered on from one series to the next, so that no series is compared with another."""
        return self.series * (int(self.timeline.phase.max()) + 1) + self.timeline.phase[self.position]

    @cached_property
    def is_borrowed(self) -> Bools:
        return self.position < self.launch[self.series]

    @cached_property
    def block(self) -> Ints:
        return self.position // self.timeline.block_length

    @cached_property
    def gets_rows(self) -> Bools:
        return ~self.is_borrowed & (self.position >= self.timeline.reused)

    @property
    def is_complete(self) -> Bools:
        return self.timeline.is_complete[self.position]

    @cached_property
    def in_reference(self) -> Bools:
        reference = self.timeline.in_reference
        return np.zeros(len(self), bool) if reference is None else reference[self.position]

    def total(self, values: Floats | Bools) -> Floats:
        """For each entry, the sum over its series."""
        return sum_by(self.series, values, self.count)[self.series]

    def total_until(self, values: Floats | Bools) -> Floats:
        """For each entry, the sum over itself and the earlier ones of its series."""
        return np.cumsum(self.laid_out(values), axis=1)[self.series, self.position]

    def total_before(self, values: Floats, periods: int) -> Floats:
        """For each entry, the sum over those of its series in so many periods before it."""
        running = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values, axis=0)])
        return np.asarray(
            running[:-1] - running[self.first_from(self.series, (self.position - periods).clip(0))]
        )

    def total_from(self, values: Floats | Bools) -> Floats:
        """For each entry, the sum over itself and the later ones of its series."""
        return np.cumsum(self.laid_out(values)[:, ::-1], axis=1)[:, ::-1][self.series, self.position]

    def laid_out(self, values: Floats | Bools) -> Floats:
        """As series x periods, with zeros for those that are left out."""
        result = np.zeros((self.count, len(self.timeline)))
        result[self.series, self.position] = values
        return result

    def runs(self, length: int) -> Ints:
        """[Itself, the period before it in its phase, ...] x entries, and -1 for one that is left out."""
        if not len(self):
            return np.empty((length, 0), np.int64)
        # The gaps keep a run from reaching into another phase.
        place = self.series * len(self.timeline) + self.timeline.by_phase[self.position] + length * self.phase
        place += length - place.min()
        entry = np.full(place.max() + 1, -1)
        entry[place] = np.arange(len(self))
        return entry[place - np.arange(length)[:, None]]


def replaced(values: Any, entries: Ints, new: Any) -> NDArray[Any]:
    """A copy, with other values at these entries."""
    result = np.array(values)
    result[entries] = new
    return result


class Located(NamedTuple):
    """One series, among the counts of many."""

    key: Group
    pairs: list[tuple[int, int]]  # a position in the timeline, and its row in the counts
    launch: int = 0  # earlier positions are borrowed
    predecessor: str | None = None


def with_predecessors(
    family: Sequence[Located], rows: Floats, timeline: Timeline, monitoring: Monitoring
) -> list[Located]:
    """`family` has the models of one segment, and `rows` the size of each row of the counts."""
    if len(family) == 1:
        return [*family]
    sizes, found = np.zeros((len(family), len(timeline))), [*family]
    for index, series in enumerate(family):
        positions, own = np.transpose(series.pairs)
        sizes[index, positions] = rows[own]
    shares, filled = np.nan_to_num(ratio(sizes, sizes.sum(axis=0))), np.flatnonzero(sizes.any(axis=0))
    reference = np.zeros(len(timeline), bool) if timeline.in_reference is None else timeline.in_reference
    for index in sorted(range(len(family)), key=lambda index: family[index].pairs[0]):
        launch = family[index].pairs[0][0]
        if not (earlier := filled[filled < launch]).size or reference[launch:].any():
            continue
        peak = launch + shares[index, launch : launch + _FIRST_PERIODS * timeline.phases].argmax()
        before, after = shares[:, earlier[-1]], shares[:, peak]
        # The one that lost as large a share as it gained.
        old = found[int(np.where(before > 0, np.abs(before - after - after[index]), np.inf).argmin())]
        oldest = launch - (monitoring.baseline_periods + _SPARE_PERIODS) * timeline.phases
        borrowed = [(at, row) for at, row in old.pairs if oldest <= at < launch or reference[at]]
        found[index] = Located(family[index].key, borrowed + family[index].pairs, launch, old.key.model)
    return found
