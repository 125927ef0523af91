"""The last step whose labels have had their time. Later periods are provisional, whatever their coverage."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.groups import Cell
from binmetrics_spark.counts.label_window import (
    AFTER_ALL,
    BEFORE_ALL,
    UNDATED,
    WHOLE_STEP,
    LabelWindow,
    silent_steps,
)
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.scan_stats import rows_by_period
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.join.table import LabelProfile
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.count_files import read_chunks
from binmetrics_spark.store.ledger import Ledger

# The usual delays are those of the four windows before the newest label, within these limits.
_FEWEST_STEPS, _MOST_STEPS = 56, 1000
# Where this many labels were due, the chance that none comes is 5%.
_LEAST_DUE = 3
_NEARLY_ALL = 0.99


def last_final_step(
    engine: Engine, plan: Plan, window: LabelWindow, profile: LabelProfile, ledger: Ledger, calendar: Calendar
) -> int:
    """Labels must have come through its window or, without one, for as long as nearly all positives take."""
    if not (plan.joining.label_time and plan.timing.period):
        return AFTER_ALL
    if not profile.instants or window.as_of is None or window.as_of < min(profile.instants):
        return BEFORE_ALL
    clock, newest = (window.step_at(window.as_of), window.step_at(min(max(profile.instants), window.as_of)))
    size = _MOST_STEPS if window.length is None else min(max(4 * window.length, _FEWEST_STEPS), _MOST_STEPS)
    step_of = {period: window.step_of(period) for period in calendar}
    first = min(newest, max(step_of.values())) - size
    place = {period: step - first for period, step in step_of.items() if step != UNDATED and step >= first}
    if not (found := _labels_by_age(engine, plan, ledger, place)).size:  # `compare` counts none
        return newest - (window.length or 0)

    (at, age), (labels, positives) = found[:2].astype(np.int64), found[2:]
    width = min(clock - first, 3 * size) + 1
    sizes = rows_by_period(ledger.stats, calendar)
    rows = _totals(np.array([*place.values()]), np.array([sizes[period] for period in place], float), width)
    came = _totals(at + age, labels, width)
    # Each age's labels, for each row that had reached it when the last label came.
    reached = np.cumsum(rows[: np.flatnonzero(came).max(initial=0) + 1])[::-1][:size]
    due = np.convolve(rows, np.nan_to_num(ratio(_totals(age, labels, len(reached)), reached)))[:width]
    is_whole = window.part_of_step(window.as_of) >= WHOLE_STEP or came[-1] >= WHOLE_STEP * due[-1] > 0
    silent = silent_steps(came[::-1], due[::-1], _LEAST_DUE)
    # Labels that come in weekly batches have not stalled until one of those is missing.
    gaps = np.diff(np.flatnonzero(came))
    has_stalled = silent >= (np.median(gaps) if len(gaps) else 1)
    through = first + width - 1 - silent if has_stalled else clock - (not is_whole)
    if window.length is not None:
        return through - window.length
    # The older half of the periods have had the time to show how long their positives take.
    is_older = at <= np.median(np.unique(at))
    running = np.cumsum(_totals(age[is_older], positives[is_older], width))
    return through - int(np.searchsorted(running, _NEARLY_ALL * running[-1]))


def _labels_by_age(engine: Engine, plan: Plan, ledger: Ledger, place: dict[str, int]) -> Floats:
    """[Place of the period, age, labels, weight of the positives] x entries."""
    wanted = [
        entry.without_chunks(entry.chunks.keys() - entry.arrival_chunks)
        for entry in ledger.entries
        if entry.arrival_chunks and entry.periods & place.keys()
    ]

    def added_up(chunks: Iterator[Counts[Cell]]) -> Iterator[Floats]:
        for counts in chunks:
            counts = counts.where(lambda cell: cell.slicing == 0 and cell.period in place)
            by_age = counts.arrivals
            at = np.array([place[cell.period] for cell in counts.keys])[by_age.group_of_bin]
            pairs, pair = np.unique([at, by_age.low], axis=1, return_inverse=True)
            sums = [
                sum_by(pair.ravel(), by_age.sum(name), pairs.shape[1]) for name in ("rows", "positive_weight")
            ]
            yield np.vstack([pairs, *sums])[:, pairs[1] >= 0]

    if not wanted:
        return np.empty((4, 0))
    ledger = replace(ledger, entries=wanted)
    chunks = read_chunks(engine, ledger, engine.tasks_for(sum(ledger.chunk_sizes.values())), plan)
    return np.hstack(engine.collect(chunks.through(added_up), "checking how far the labels have come"))


def _totals(place: Ints, values: Floats, size: int) -> Floats:
    return sum_by(place[place < size], values[place < size], size)
