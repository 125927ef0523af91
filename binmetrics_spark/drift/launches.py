"""A new value of `model_column` has no history, so it borrows that of the model whose traffic it took over.

Its series begins with copies of that model's periods, which serve in baselines and are never tested.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.plan import Monitoring

# A launch may begin late in the day, or with a few rows, so its first week shows whose traffic it takes.
_FIRST_PERIODS = 7
# So many more are borrowed than a baseline has, for those that await labels or belong to an incident.
_SPARE_PERIODS = 90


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
        peak = launch + shares[index, launch : launch + _FIRST_PERIODS * timeline.lanes].argmax()
        before, after = shares[:, earlier[-1]], shares[:, peak]
        # The one that lost as large a share as it gained.
        old = found[int(np.where(before > 0, np.abs(before - after - after[index]), np.inf).argmin())]
        oldest = launch - (monitoring.baseline_periods + _SPARE_PERIODS) * timeline.lanes
        borrowed = [(at, row) for at, row in old.pairs if oldest <= at < launch or reference[at]]
        found[index] = Located(family[index].key, borrowed + family[index].pairs, launch, old.key.model)
    return found
