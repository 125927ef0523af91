"""The monitor job: merged counts are shuffled into whole series, and their findings into whole periods."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Ints, bundles, order_by_code, rows_by_code
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.scan_stats import validate
from binmetrics_spark.counts.state import MERGE_BYTES, Counts
from binmetrics_spark.drift.alerts import Gate, conclude
from binmetrics_spark.drift.columns import group_codes
from binmetrics_spark.drift.condensing import condense, totals_of
from binmetrics_spark.drift.series import Threshold, family_of
from binmetrics_spark.drift.signals import examine
from binmetrics_spark.drift.timeline import Timeline, build_timelines
from binmetrics_spark.engine.dataset import Collect, Shuffle, Slots
from binmetrics_spark.engine.merge_tree import slot_of
from binmetrics_spark.errors import log, quoted, some
from binmetrics_spark.pipeline.incremental import manifest_of, needing_counts
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.building import TablePart

# A task works through its slots one at a time. Each slot is sent the totals, so they cannot be many.
_SLOTS_PER_TASK, _MOST_TASKS = 8, 256
# The rows of the drift table can weigh this many times more than the counts of labels alone.
_GROWTH = 4
_GATE = "gate"


@needing_counts()
def monitor(run: Transaction, evaluation: Run, settings: Settings) -> Run:
    """`settings` are the evaluation's, with the monitor's own laid over them."""
    manifest = manifest_of(evaluation)
    summary = validate(manifest.stats, evaluation.settings)
    manifest = manifest.within(summary.calendar)
    timelines = build_timelines(summary.calendar, settings)
    Threshold.of(settings, settings.first_model)  # refuses an unknown one before any task starts
    tasks = min(run.engine.tasks_for(_GROWTH * manifest.rolled_up_bytes(summary.calendar)), _MOST_TASKS)
    slots = tasks * _SLOTS_PER_TASK
    send = partial(_send_series, slots, settings)
    # With a family, no group is handed over before the merge's own shuffle, which would catch what we send.
    series = merge_groups(run.engine, manifest, summary.calendar, settings, send, family=lambda group: group)
    drafts = series.shuffle(tasks).through(
        partial(_test_series, slots, timelines, settings, summary.is_binary)
    )
    tables = drafts.shuffle(tasks).through(partial(_conclude_periods, timelines, settings))
    gate = Gate.join(run.write_tables(tables, "looking for drift")[_GATE])
    failures = _failures(gate, timelines, settings)
    return run.commit(settings, source_run_id=evaluation.row["run_id"], failures=failures)


def _failures(gate: Gate, timelines: dict[str, Timeline], settings: Settings) -> list[str]:
    if not settings.fail_on_alert:
        return []
    if settings.has_labels and (waiting := sorted(timelines.keys() - gate.labelled_grains)):
        log.warning(
            "the latest periods of the grain %s are not fully labelled, so no label alert of that grain can "
            "fail the run. Raise --alert-periods above the labels' delay",
            some(map(quoted, waiting)),
        )
    return gate.failures


def _send_series(slots: int, settings: Settings, merged: Iterator[Counts[Group]]) -> Iterator[Shuffle]:
    of_periods = (counts.where(lambda group: group.grain != ALL) for counts in merged)
    condensed = (condense(counts, settings) for counts in of_periods if len(counts))
    for bundle in bundles(condensed, lambda counts: counts.nbytes, MERGE_BYTES):
        counts = Counts.concat(bundle)
        totals = totals_of(counts)
        slot_of_row = np.array([slot_of(family_of(group, settings), slots) for group in counts.keys])
        for slot, rows in enumerate(_rows_by_slot(slot_of_row, slots)):
            if len(rows) or len(totals):
                yield Shuffle(slot, (counts.take(rows), totals))


def _test_series(
    slots: int, timelines: dict[str, Timeline], settings: Settings, is_binary: bool, received: Slots
) -> Iterator[Shuffle]:
    def drafts() -> Iterator[TablePart]:
        for _, bodies in received:
            counts, totals = (Counts.concat(parts) for parts in zip(*bodies, strict=True))
            if len(counts):
                yield from examine(counts, totals, timelines, settings, is_binary)

    for bundle in bundles(drafts(), lambda draft: draft.rows.nbytes, MERGE_BYTES):
        for name in dict.fromkeys(draft.name for draft in bundle):
            rows = pa.concat_tables(draft.rows for draft in bundle if draft.name == name).combine_chunks()
            yield from _send_periods(TablePart(name, rows), slots)


def _send_periods(draft: TablePart, slots: int) -> Iterator[Shuffle]:
    keys = ["model", "grain", "period"]
    period_of_row = group_codes(draft.rows, *keys)
    periods = draft.rows.select(keys).take(np.unique(period_of_row, return_index=True)[1]).to_pylist()
    slot_of_period = np.array([slot_of(period, slots) for period in periods], np.int64)
    for slot, rows in rows_by_code(slot_of_period[period_of_row], slots):
        yield Shuffle(slot, TablePart(draft.name, draft.rows.take(rows)))


def _conclude_periods(
    timelines: dict[str, Timeline], settings: Settings, received: Slots
) -> Iterator[TablePart | Collect]:
    gates = []
    for _, drafts in received:
        for part in conclude(drafts, settings):
            if part.name == "drift":
                gates.append(Gate.of(part.rows, timelines, settings))
            yield part
    yield Collect(_GATE, Gate.join(gates))


def _rows_by_slot(slot_of_row: Ints, slots: int) -> Iterable[Ints]:
    order, offsets = order_by_code(slot_of_row, slots)
    return np.split(order, offsets[1:-1])
