"""Giving each batch of predictions its labels: by probing an index in the scan, or by a shuffle."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Codes, Selection, among, bundles, offsets_of, order_by_code
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.compiled import load_loops_for
from binmetrics_spark.counts.hashing import hashes_of
from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.counts.rows import Arrivals, Status, rows_where
from binmetrics_spark.counts.scan_stats import EARLY, TOO_EARLY_LABELS, stats_by_origin
from binmetrics_spark.engine.dataset import Collect, Dataset, Shards, Shuffle, task_index
from binmetrics_spark.errors import InputChangedError
from binmetrics_spark.join.ids import by_shard, id_ranges, id_samples, ids_of, in_form, shards_of
from binmetrics_spark.join.index import LabelIndex
from binmetrics_spark.join.outcomes import NO_LABEL, Outcomes
from binmetrics_spark.join.retention import age_stats
from binmetrics_spark.join.statistics import Found, JoinStatistics, LabelCounter, Origin, Origins
from binmetrics_spark.join.table import Labels
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch, Joined
from binmetrics_spark.sources.keys import models_in, periods_in
from binmetrics_spark.sources.values import categorical_of, own_copy

# Of the labels of one shard, so that their hash table stays near the CPU.
_SHARD_BYTES = 7 << 20
_WAITING_BYTES = 32 << 20  # of the other columns of a batch that waits for its labels
_ASKED_AT_ONCE = 1 << 20
# A prime, so that batches are dealt out evenly to any number of tasks.
_BATCHES_PER_TASK = 1_000_003

# A task's batches once more, by its number.
Reread = Callable[[int], Iterator[Batch]]


class _Asked(NamedTuple):
    """Of one batch."""

    number: int
    checksum: int
    shards: Codes  # of each row
    ids: int  # how many rows have one
    found: Found
    batch: Batch | None  # unless it can be read again


class _Question(NamedTuple):
    home: int  # the shard that the answer goes to
    number: int
    checksum: int
    ids: pa.Array
    origins: Origins


class _Answer(NamedTuple):
    number: int
    checksum: int
    shard: int
    outcomes: Codes


@dataclass(frozen=True)
class Join:
    plan: Plan
    window: LabelWindow
    numeric: bool  # the form of the labels' ids
    outcomes: Outcomes
    nbytes: int  # of the predictions' files

    def by_probing(self, predictions: Dataset[Batch], index: LabelIndex) -> Dataset[Batch]:
        return predictions.map(partial(self._probe, index))

    def answers(
        self,
        predictions: Dataset[Batch],
        rereads: bool,
        labels: Dataset[Labels],
        label_bytes: int,
        tasks: int,
    ) -> Dataset[Any]:
        """Ids meet their labels in the shard of their hash, and the answers go back to their batch.

        So the counting task sees a partition's rows together, and its counts stay as small as without a join.
        If that task `rereads` the batches, `predictions` need only the ids. Else the batches travel too.
        """
        shards = max(math.ceil(label_bytes / _SHARD_BYTES), tasks)
        sent = labels.through(partial(self._send_labels, shards))
        if rereads:
            ask = partial(self._ask_by_task, shards, predictions.by_task())
            asked = Dataset.of([[task] for task in range(predictions.tasks)]).through(ask)
        else:
            asked = predictions.through(partial(self._ask_by_batch, shards))
        answers = sent.shuffle(tasks, asked, in_turn=True).through(partial(self._answer, shards))
        return answers.shuffle(predictions.tasks if rereads else tasks, in_turn=True, is_kept=True)

    def with_answers(
        self, reread: Reread | None, partitions: Collection[str], received: Shards
    ) -> Iterator[Batch]:
        """Of the `partitions` alone, although `answers` may be of more."""
        for home, bodies in received:
            asked, answers = list[_Asked](), defaultdict[int, list[_Answer]](list)
            for body in bodies:
                asked.append(body) if isinstance(body, _Asked) else answers[body.number].append(body)
            if answers.keys() - {each.number for each in asked}:
                raise _changed()
            batches = reread(home) if reread else (each.batch for each in asked if each.batch is not None)
            parts = (_in_row_order(each, answers.pop(each.number, [])) for each in asked)
            found = Found.of_all(each.found for each in asked)
            for batch, outcomes in _side_by_side(batches, parts):
                if not all(name in partitions for name in batch.partition.values):
                    is_wanted = batch.partition.expand(partitions.__contains__, np.bool_)
                    batch, outcomes = batch.filter(is_wanted), outcomes[is_wanted]
                rows = rows_where(outcomes != NO_LABEL)
                yield self._labelled(batch, periods_in(batch, self.plan), rows, outcomes[rows], found)
                found = Found.of_all([])

    def _probe(self, index: LabelIndex, batch: Batch) -> Batch:
        ids, period = self._ids(batch), periods_in(batch, self.plan)
        rows, outcomes, matched, too_early = index.probe(ids, self._origins(batch, period))
        listed = hashes_of(ids if isinstance(rows, slice) else ids.take(rows))
        found = Found(
            stats_by_origin(TOO_EARLY_LABELS, too_early),
            id_ranges(ids, batch.partition),
            id_samples(listed, batch.partition.take(rows)),
            matches=matched,
        )
        if not outcomes.all():
            rows, outcomes = among(rows, np.flatnonzero(outcomes)), outcomes[outcomes != NO_LABEL]
        return self._labelled(batch, period, rows, outcomes, found)

    def _send_labels(self, shards: int, parts: Iterator[Labels]) -> Iterator[Shuffle]:
        load_loops_for(self.nbytes)
        for labels in parts:
            order, cuts = by_shard(shards_of(labels.ids, shards), shards)
            ordered = labels.take(order)
            yield from (Shuffle(shard, ordered.part(rows)) for shard, rows in cuts)

    def _ask_by_task(self, shards: int, read: Reread, tasks: Iterator[int]) -> Iterator[Shuffle]:
        for task in tasks:
            for number, batch in enumerate(read(task)):
                yield from self._ask(shards, task, number, batch, None)

    def _ask_by_batch(self, shards: int, batches: Iterator[Batch]) -> Iterator[Shuffle]:
        only_ids = {*self.plan.joining.id_columns} - {*self.plan.without("id", "where").reading.columns}
        parts = (
            part for batch in batches for part in batch.cut(batch.columns.keys() - only_ids, _WAITING_BYTES)
        )
        for home, batch in enumerate(parts, task_index() * _BATCHES_PER_TASK):
            rest = {name: column for name, column in batch.columns.items() if name not in only_ids}
            yield from self._ask(shards, home, 0, batch, replace(batch, columns=rest))

    def _ask(
        self, shards: int, home: int, number: int, batch: Batch, waiting: Batch | None
    ) -> Iterator[Shuffle]:
        ids = self._ids(batch)
        hashes, origins = hashes_of(ids), self._origins(batch, periods_in(batch, self.plan))
        of_row = shards_of(ids, shards, hashes)
        has_id, checksum = rows_where(of_row < shards), zlib.crc32(hashes.data)
        samples = id_samples(hashes[has_id], batch.partition.take(has_id))
        found = Found({}, id_ranges(ids, batch.partition), samples)
        yield Shuffle(
            shards + home, _Asked(number, checksum, of_row, len(ids) - ids.null_count, found, waiting)
        )
        order, cuts = by_shard(of_row, shards)
        ids, origins = ids.take(order), origins.take(order)
        for shard, rows in cuts:
            yield Shuffle(shard, _Question(home, number, checksum, own_copy(ids[rows]), origins.take(rows)))

    def _answer(self, shards: int, received: Shards) -> Iterator[Shuffle | Collect]:
        load_loops_for(self.nbytes)
        for shard, bodies in received:
            if shard >= shards:
                yield from (Shuffle(shard - shards, asked) for asked in bodies)
                continue
            labels, questions = _labels_and_questions(bodies)
            index = LabelIndex.of(Labels.concat(labels, self.numeric), self.window, self.outcomes)
            counter, too_early = LabelCounter(len(index.ids), self.plan.timing), Counter[Origin]()
            for bundle in bundles(questions, lambda question: len(question.ids), _ASKED_AT_ONCE):
                ids = pa.concat_arrays([question.ids for question in bundle])
                matches = index.probe(ids, Categorical.concat([question.origins for question in bundle]))
                counter.add(matches.matched)
                too_early += matches.too_early
                outcomes = np.zeros(len(ids), np.min_scalar_type(matches.outcomes.max(initial=0)))
                outcomes[matches.rows] = matches.outcomes
                ends = offsets_of(np.array([len(question.ids) for question in bundle]))[1:-1]
                for question, own in zip(bundle, np.split(outcomes, ends), strict=True):
                    yield Shuffle(question.home, _Answer(question.number, question.checksum, shard, own))
            stats = counter.stats | stats_by_origin(TOO_EARLY_LABELS, too_early)
            yield Collect(JoinStatistics.topic, Found(stats, {}, {}, index.sizes))

    def _ids(self, batch: Batch) -> pa.Array:
        load_loops_for(self.nbytes)
        return in_form(ids_of(batch, self.plan.joining.id_columns, self.plan.limits), self.numeric)

    def _origins(self, batch: Batch, period: Categorical[str]) -> Origins:
        return cross(batch.partition, period, models_in(batch, self.plan))

    def _labelled(
        self, batch: Batch, period: Categorical[str], rows: Selection, outcomes: Codes, found: Found
    ) -> Batch:
        """The `rows` are those that have a label."""
        heads, kinds = self.plan.heads, categorical_of(outcomes)
        codes, age, first_age, is_early = self.outcomes.unpacked(np.array(kinds.values, np.int64))
        classes = Categorical(kinds.codes, range(len(codes))).map(
            lambda kind: self.outcomes.classes[codes[kind]]
        )
        status = Categorical(codes, self.outcomes.classes).expand(LabelRule.of(heads).status, np.int8)
        arrivals, stats = Arrivals(rows, kinds.codes, status, age, first_age), dict(found.stats)
        origins = cross(batch.partition, period).take(rows)
        if is_early.any():
            stats |= stats_by_origin(
                EARLY, origins.take(np.flatnonzero(is_early.take(kinds.codes))).rows_by_value()
            )
        if heads.positives_only:
            stats |= age_stats(origins, age.take(kinds.codes))
            kept = np.flatnonzero(
                ~origins.expand(lambda origin: self.window.lacks_labels(origin[1]), np.bool_)
            )
            arrivals = arrivals._replace(rows=among(rows, kept), kinds=kinds.codes[kept])
        joined = Joined(period, self._classes(period, rows, classes), arrivals, found._replace(stats=stats))
        return replace(batch, joined=joined)

    def _classes(
        self, period: Categorical[str], rows: Selection, classes: Categorical[str | None]
    ) -> Categorical[str | None]:
        unmatched: Categorical[str | None] = Categorical.constant(None, len(period.codes))
        if self.plan.heads.positives_only:
            negative = LabelRule.of(self.plan.heads).name_of(Status.NEGATIVE)
            unmatched = period.map(lambda name: negative if self._is_judged(name) else None)
            judged = np.flatnonzero(period.take(rows).expand(self._is_judged, np.bool_))
            rows, classes = among(rows, judged), classes.take(judged)
        if isinstance(rows, slice):
            return classes
        classes = classes.pruned()
        names = list(dict.fromkeys([*unmatched.values, *classes.values]))
        codes = unmatched.codes.astype(np.min_scalar_type(-len(names)))
        codes[rows] = classes.expand(names.index, codes.dtype.type)
        return Categorical(codes, names)

    def _is_judged(self, period: str) -> bool:
        return self.window.is_closed(period) and not self.window.lacks_labels(period)


def _labels_and_questions(bodies: Iterator[Any]) -> tuple[list[Labels], Iterator[_Question]]:
    """The labels come first, so the questions need not be held."""
    labels: list[Labels] = []
    for body in bodies:
        if isinstance(body, _Question):
            return labels, chain([body], bodies)
        labels.append(body)
    return labels, bodies


def _in_row_order(asked: _Asked, answers: list[_Answer]) -> Codes:
    """Rows without an id were not asked for, and come last in the order of the shards."""
    answers.sort(key=lambda answer: answer.shard)
    order, _ = order_by_code(asked.shards, int(asked.shards.max(initial=0)) + 1)
    given = np.concatenate([np.empty(0, np.uint8), *(answer.outcomes for answer in answers)])
    # Spark may run a task again after some have used its output, and a DataFrame may then differ.
    if len(given) != asked.ids or any(answer.checksum != asked.checksum for answer in answers):
        raise _changed()
    outcomes = np.zeros(len(order), given.dtype)
    outcomes[order[: len(given)]] = given
    return outcomes


def _side_by_side(batches: Iterable[Batch], parts: Iterator[Codes]) -> Iterator[tuple[Batch, Codes]]:
    """Of the same rows, which may be cut at other places."""
    held: Codes = np.empty(0, np.uint8)
    for batch in batches:
        while len(held) < len(batch):
            if (more := next(parts, None)) is None:
                raise _changed()
            held = np.concatenate([held, more])
        yield batch, held[: len(batch)]
        held = held[len(batch) :]
    if len(held) or any(map(len, parts)):
        raise _changed()


def _changed() -> InputChangedError:
    return InputChangedError("the predictions changed while their labels were joined")
