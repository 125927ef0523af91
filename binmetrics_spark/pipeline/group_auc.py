"""`group_auc`: all rows of one member, such as a user, are brought to one task."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, rows_by_code
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.membership import labelled_rows_by_group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.rows import Rows, Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics.group_auc import sum_group_aucs
from binmetrics_spark.pipeline.cluster import Flow, Routed
from binmetrics_spark.pipeline.merging import MergeTree
from binmetrics_spark.pipeline.rescan import Rescan

_ROW_BYTES = 48


class _Members(NamedTuple):
    """A row appears once for each group of the tables that it belongs to."""

    groups: list[Group]
    group: Ints
    member: pa.Array
    scores: Floats
    is_positive: Bools
    weight: Floats


def sum_members(rescan: Rescan, tree: MergeTree[Group]) -> Flow:
    settings, verdict = rescan.source.settings, rescan.counted.verdict
    calendar = rescan.calendar
    repeats = (len(settings.segment) + 1) * len(settings.score) * max(map(len, calendar.values()))
    slots = max(math.ceil(verdict.rows * repeats / settings.range_rows), 4 * rescan.cluster.cores)

    def scatter(batches: Iterator[Rows]) -> Iterator[Routed]:
        for rows in batches:
            yield from _scatter(rows, settings.score, calendar, slots)

    flow = rescan.cluster.start(rescan.rows({pair for pairs in calendar.values() for pair in pairs}), scatter)
    tasks = rescan.cluster.tasks_for(verdict.rows * repeats * _ROW_BYTES)
    return flow.then(tasks, lambda received: tree.send_all(_sums(list(parts)) for _, parts in received))


def _scatter(rows: Rows, models: Sequence[str], calendar: Calendar, slots: int) -> Iterator[Routed]:
    assert rows.group is not None
    encoded = rows.group.dictionary_encode()
    hashes = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    # Rows without a member go to a slot past the last, which is not sent.
    slot_of_row = (
        np.append(hashes % slots, slots).astype(np.int64).take(encoded.indices.fill_null(-1).to_numpy())
    )
    weight, every_row = rows.weights.values if rows.weights else np.ones(len(rows)), np.arange(len(rows))
    for name in models:
        model, found = rows.models[name], list(labelled_rows_by_group(rows, name, calendar))
        if not found:
            continue
        assert model.scores is not None
        members = [every_row[members] for _, members in found]
        row, group = np.concatenate(members), np.repeat(np.arange(len(found)), list(map(len, members)))
        for slot, chosen in rows_by_code(slot_of_row[row], slots + 1):
            if slot == slots:
                continue
            at, (present, codes) = row[chosen], np.unique(group[chosen], return_inverse=True)
            columns = (rows.group.take(at), model.scores[at], model.status[at] == Status.POSITIVE, weight[at])
            yield Routed(slot, _Members([found[index][0] for index in present], codes, *columns))


def _sums(parts: Sequence[_Members]) -> Counts[Group]:
    row_of: dict[Group, int] = {}
    rows = [
        np.array([row_of.setdefault(g, len(row_of)) for g in part.groups]).take(part.group) for part in parts
    ]
    member = pa.concat_arrays([part.member for part in parts]).dictionary_encode().indices.to_numpy()
    columns = (
        np.concatenate([getattr(p, name) for p in parts]) for name in ("scores", "is_positive", "weight")
    )
    return Counts.of(
        list(row_of), sum_group_aucs(np.concatenate(rows), len(row_of), member.astype(np.int64), *columns)
    )
