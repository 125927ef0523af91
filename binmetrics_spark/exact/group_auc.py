"""`group_auc`: all rows of one member, such as a user, go to one task, which finds very many AUCs at once."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Bools, Floats, Hashes, Ints, ratio, run_starts, sum_by
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.hashing import NO_UNIT, buckets_of
from binmetrics_spark.counts.membership import rows_by_group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.rows import Rows, Status
from binmetrics_spark.counts.state import Buckets, Counts
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.dataset import Dataset, Shuffle
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.join.ids import by_id

_ROW_BYTES = 48


class _Members(NamedTuple):
    """A row appears once for each group of the tables that it belongs to."""

    groups: list[Group]
    group: Ints
    member: pa.Array
    scores: Floats
    is_positive: Bools
    weight: Floats
    units: Hashes | None

    def take(self, rows: Ints) -> "_Members":
        present, group = np.unique(self.group[rows], return_inverse=True)
        columns = (self.member.take(rows), self.scores[rows], self.is_positive[rows], self.weight[rows])
        units = None if self.units is None else self.units[rows]
        return _Members([self.groups[at] for at in present], group, *columns, units)


def member_sums(rescan: Rescan, periods: Collection[Period]) -> Dataset[Counts[Group]]:
    plan = rescan.source.plan
    calendar = {
        base: [period for period in of_base if period in periods] for base, of_base in rescan.calendar.items()
    }
    repeats = (
        (len(plan.segmenting.segment) + 1) * len(plan.heads.scored_models) * max(map(len, calendar.values()))
    )
    shards = max(
        math.ceil(rescan.summary.rows * repeats / plan.measuring.range_rows), 4 * rescan.engine.cores
    )

    def scatter(batches: Iterator[Rows]) -> Iterator[Shuffle]:
        for rows in batches:
            yield from _scatter(rows, plan.heads.scored_models, calendar, shards)

    sent = rescan.rows(periods).through(scatter)
    tasks = rescan.engine.tasks_for(rescan.summary.rows * repeats * _ROW_BYTES)
    return sent.shuffle(tasks).map(lambda shard: _sums(list(shard[1])))


def _scatter(rows: Rows, models: Sequence[str], calendar: Calendar, shards: int) -> Iterator[Shuffle]:
    weight, every_row = rows.weights.values if rows.weights else np.ones(len(rows)), np.arange(len(rows))
    for name in models:
        if found := list(rows_by_group(rows, name, calendar)):
            members = [every_row[members] for _, members in found]
            row, group = np.concatenate(members), np.repeat(np.arange(len(found)), list(map(len, members)))
            model = rows.models[name]
            assert rows.group is not None
            assert model.scores is not None
            columns = (
                rows.group.take(row),
                model.scores[row],
                model.status[row] == Status.POSITIVE.value,
                weight[row],
                None if rows.units is None else rows.units[row],
            )
            whole = _Members([group for group, _ in found], group, *columns)
            yield from by_id(whole.member.cast(pa.large_binary()), shards, whole.take)


def _sums(parts: Sequence[_Members]) -> Counts[Group]:
    row_of: dict[Group, int] = {}
    rows = [
        np.array([row_of.setdefault(g, len(row_of)) for g in part.groups]).take(part.group) for part in parts
    ]
    member = pa.concat_arrays([part.member for part in parts]).dictionary_encode().indices.to_numpy()
    scores, is_positive, weight = (
        np.concatenate([getattr(p, name) for p in parts]) for name in ("scores", "is_positive", "weight")
    )
    units = None if parts[0].units is None else np.concatenate([part.units for part in parts])
    return sum_group_aucs(
        list(row_of), np.concatenate(rows), member.astype(np.int64), scores, is_positive, weight, units
    )


def sum_group_aucs(
    groups: list[Group],
    group: Ints,
    member: Ints,
    scores: Floats,
    is_positive: Bools,
    weight: Floats,
    units: Hashes | None = None,
) -> Counts[Group]:
    """The sums behind `group_auc`. All of a member's rows must be among these."""
    member = group * (int(member.max(initial=0)) + 1) + member
    order = np.lexsort((scores, member))
    member, weight, is_positive = member[order], weight[order], is_positive[order]
    ties = run_starts(member, scores[order])
    positives = np.add.reduceat(weight * is_positive, ties)
    negatives = np.add.reduceat(weight * ~is_positive, ties)

    firsts = run_starts(member[ties])
    sizes = np.diff(firsts, append=len(ties))
    all_positives, all_negatives = np.add.reduceat(positives, firsts), np.add.reduceat(negatives, firsts)
    # One running sum serves all members. It adds shares, not weights, so a heavy member drowns no light one.
    share = np.nan_to_num(ratio(negatives, np.repeat(all_negatives, sizes)))
    below = np.cumsum(share) - share
    placement = below - np.repeat(below[firsts], sizes) + share / 2
    auc = ratio(np.add.reduceat(positives * placement, firsts), all_positives)

    used = (all_positives > 0) & (all_negatives > 0)
    owner, size = group[order[ties[firsts]]], (all_positives + all_negatives) * used
    auc = np.where(used, auc, 0)

    def sums_by(codes: Ints, keys: int) -> dict[str, Floats]:
        terms = {"sum": auc * size, "weight": size, "used": used, "skipped": ~used}
        moments = np.stack([sum_by(codes, size**2 * auc**power, keys) for power in range(3)], axis=1)
        sums = {f"group_auc_{name}": sum_by(codes, values, keys) for name, values in terms.items()}
        return sums | {"group_auc_moments": moments}

    counts = Counts.of(groups, sums_by(owner, len(groups)))
    if units is None:
        return counts
    # A member that has several units goes with one of them.
    bucket = buckets_of(np.maximum.reduceat(units[order], ties[firsts]))
    present, part = np.unique(owner * (NO_UNIT + 1) + bucket, return_inverse=True)
    owners, numbers = np.divmod(present, NO_UNIT + 1)
    parts = Counts.of(numbers.tolist(), sums_by(part, len(present)))
    return replace(counts, buckets=Buckets.of(parts, owners, len(groups)))
