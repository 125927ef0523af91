"""Giving each batch of predictions its labels: by probing an index in the scan, or by a shuffle."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Ints
from binmetrics_spark.counts.arrivals import UNKNOWN_AGE
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.hashing import hashes_of
from binmetrics_spark.counts.label_window import BEFORE_ALL, UNDATED, LabelWindow
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.counts.rows import Arrivals, Status
from binmetrics_spark.counts.scan_stats import EARLY, RowCount, StatKey
from binmetrics_spark.engine.dataset import Collect, Dataset, Shards, Shuffle, task_index
from binmetrics_spark.errors import InputChangedError
from binmetrics_spark.join.ids import by_id, id_ranges, ids_of, in_form
from binmetrics_spark.join.index import LabelIndex, Matches
from binmetrics_spark.join.retention import age_stats
from binmetrics_spark.join.statistics import Found, Int32s, JoinStatistics, LabelCounter, Origins
from binmetrics_spark.join.table import Labels
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch, Joined
from binmetrics_spark.sources.keys import models_in, periods_in
from binmetrics_spark.store.ledger import IdRange

# Of the labels of one shard, and of the other columns of a batch that waits for its labels.
_SHARD_BYTES = 16 << 20
# A prime, so that batches are dealt out evenly to any number of tasks.
_BATCHES_PER_TASK = 1_000_003


@dataclass(frozen=True)
class Join:
    plan: Plan
    window: LabelWindow
    numeric: bool  # the form of the labels' ids

    def by_probing(self, predictions: Dataset[Batch], index: LabelIndex) -> Dataset[Batch]:
        return predictions.map(partial(self._probe, index))

    def by_shuffle(
        self, predictions: Dataset[Batch], labels: Dataset[Labels], label_bytes: int, tasks: int
    ) -> Dataset[Batch]:
        """Ids meet their labels in the shard of their hash, and the answers meet their batch again.

        So the counting task sees a partition's rows together, and its counts stay as small as without a join.
        """
        shards = max(math.ceil(label_bytes / _SHARD_BYTES), tasks)
        sent = labels.through(partial(_send_labels, shards))
        asked = predictions.through(partial(self._ask, shards))
        answers = sent.shuffle(tasks, asked, in_turn=True).through(partial(self._answer, shards))
        return answers.shuffle(tasks, in_turn=True).through(self._reunite)

    def _probe(self, index: LabelIndex, batch: Batch) -> Batch:
        ids, period = self._ids(batch), periods_in(batch, self.plan)
        matches, matched_rows = index.probe(ids, self._origins(batch, period), self.window)
        found = Found({}, id_ranges(ids, batch.partition), matches=matched_rows)
        return self._labelled(batch, period, matches, found)

    def _ask(self, shards: int, batches: Iterator[Batch]) -> Iterator[Shuffle]:
        only_ids = {*self.plan.joining.id_columns} - {*self.plan.without("id", "where").reading.columns}
        parts = (
            part for batch in batches for part in batch.cut(batch.columns.keys() - only_ids, 2 * _SHARD_BYTES)
        )
        for home, batch in enumerate(parts, shards + task_index() * _BATCHES_PER_TASK):
            ids, period = self._ids(batch), periods_in(batch, self.plan)
            origins, hashes = self._origins(batch, period), hashes_of(ids)
            checksum = zlib.crc32(hashes.data)
            rest = {name: column for name, column in batch.columns.items() if name not in only_ids}
            ranges, asked = id_ranges(ids, batch.partition), Counter({checksum: len(ids) - ids.null_count})
            yield Shuffle(home, _Waiting(replace(batch, columns=rest), period, ranges, asked))
            yield from by_id(ids, shards, partial(_question, home, checksum, ids, origins), hashes)

    def _answer(self, shards: int, received: Shards) -> Iterator[Shuffle | Collect]:
        for shard, bodies in received:
            if shard >= shards:
                yield from (Shuffle(shard, waiting) for waiting in bodies)
                continue
            labels, questions = _labels_and_questions(bodies)
            index = LabelIndex.of(Labels.concat(labels, self.numeric), self.window)
            counter = LabelCounter(len(index.ids), self.plan.timing)
            for home, checksum, rows, ids, origins in questions:
                matches, matched_rows = index.probe(ids, origins, self.window)
                counter.add(matched_rows)
                in_batch = matches._replace(rows=rows[matches.rows].astype(np.int64))
                yield Shuffle(home, _Answer(checksum, len(rows), in_batch))
            yield Collect(JoinStatistics.topic, Found(counter.stats, {}, index.sizes(self.window)))

    def _reunite(self, received: Shards) -> Iterator[Batch]:
        for _, bodies in received:
            waiting, parts, answered = None, [], Counter[int]()
            for body in bodies:
                if isinstance(body, _Waiting):
                    waiting = body
                else:
                    parts.append(body.matches)
                    answered[body.checksum] += body.asked
            # Spark may run a task again after some have used its output, and a DataFrame may then differ.
            if not waiting or answered != waiting.asked:
                raise InputChangedError("the predictions changed while their labels were joined")
            yield self._labelled(
                waiting.batch, waiting.period, Matches.concat(parts), Found({}, waiting.id_ranges)
            )

    def _ids(self, batch: Batch) -> pa.Array:
        return in_form(ids_of(batch, self.plan.joining.id_columns, self.plan.limits), self.numeric)

    def _origins(self, batch: Batch, period: Categorical[str]) -> Origins:
        return cross(batch.partition, period, models_in(batch, self.plan))

    def _labelled(self, batch: Batch, period: Categorical[str], matches: Matches, found: Found) -> Batch:
        rows, matched_periods = matches.rows, period.take(matches.rows)
        steps = matched_periods.expand(self.window.step_of, np.int64)
        has_age = (matches.steps != BEFORE_ALL) & (steps != UNDATED)
        age = np.where(has_age, np.maximum(matches.steps - steps, 0), UNKNOWN_AGE)
        early = rows[has_age & (matches.steps < steps)]
        origins = cross(batch.partition.take(early), period.take(early))
        stats = {
            StatKey(partition, base_period, EARLY, None): RowCount(number, "")
            for (partition, base_period), number in origins.rows_by_value().items()
        }
        status = matches.classes.expand(LabelRule.of(self.plan.heads).status, np.int8)
        arrivals = Arrivals(rows, status, age, np.clip(matches.overridden - steps, 0, np.maximum(age, 0)))
        if self.plan.heads.positives_only:
            stats |= age_stats(batch.partition.take(rows), matched_periods, age)
            kept = np.flatnonzero(~matched_periods.expand(self.window.lacks_labels, np.bool_))
            arrivals = Arrivals._make(values[kept] for values in arrivals)
        joined = Joined(period, self._classes(period, matches), arrivals, found._replace(stats=stats))
        return replace(batch, joined=joined)

    def _classes(self, period: Categorical[str], matches: Matches) -> Categorical[str | None]:
        rows, classes = matches.rows, matches.classes
        unmatched: Categorical[str | None] = Categorical.constant(None, len(period.codes))
        if self.plan.heads.positives_only:
            negative = LabelRule.of(self.plan.heads).name_of(Status.NEGATIVE)
            unmatched = period.map(lambda name: negative if self._is_judged(name) else None)
            judged = np.flatnonzero(period.take(rows).expand(self._is_judged, np.bool_))
            rows, classes = rows[judged], classes.take(judged)
        names = list(dict.fromkeys([*unmatched.values, *classes.values]))
        codes = unmatched.codes.astype(np.min_scalar_type(-len(names)))
        codes[rows] = classes.expand(names.index, np.int64)
        return Categorical(codes, names)

    def _is_judged(self, period: str) -> bool:
        return self.window.is_closed(period) and not self.window.lacks_labels(period)


class _Waiting(NamedTuple):
    batch: Batch
    period: Categorical[str]
    id_ranges: dict[str, IdRange]
    asked: Counter[int]  # how many ids, by the checksum of them all


class _Question(NamedTuple):
    home: int  # the batch's shard
    checksum: int
    rows: Int32s
    ids: pa.Array
    origins: Origins


class _Answer(NamedTuple):
    checksum: int
    asked: int
    matches: Matches


def _question(home: int, checksum: int, ids: pa.Array, origins: Origins, rows: Ints) -> _Question:
    return _Question(home, checksum, rows.astype(np.int32), ids.take(rows), origins.take(rows))


def _send_labels(shards: int, parts: Iterator[Labels]) -> Iterator[Shuffle]:
    return (sent for labels in parts for sent in by_id(labels.ids, shards, labels.take))


def _labels_and_questions(bodies: Iterator[Any]) -> tuple[list[Labels], Iterator[_Question]]:
    """The labels come first, so the questions need not be held."""
    labels: list[Labels] = []
    for body in bodies:
        if isinstance(body, _Question):
            return labels, chain([body], bodies)
        labels.append(body)
    return labels, bodies
