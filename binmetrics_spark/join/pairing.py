"""A log with a row for each request and model, as one with a row for each request and a score for each model.

It has the baseline's rows, so their segments, periods and weights are the ones that count. An unpaired
challenger keeps its own rows, in which the other models have no score.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Ints, rows_by_code
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.scan_stats import no_rows, refuse_above
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine, Shards, Shuffle, task_index
from binmetrics_spark.errors import InputChangedError, InputError, alternatives, quoted
from binmetrics_spark.join.ids import by_id, ids_of, in_form, is_numeric, shown, without_empty
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import BATCH_ROWS, Batch
from binmetrics_spark.sources.keys import classes_of, models_in, periods_in
from binmetrics_spark.sources.listing import DataFile, fingerprint
from binmetrics_spark.sources.source import Source, WrappingSource, files_of
from binmetrics_spark.sources.values import nulls_of, numbers_of
from binmetrics_spark.sources.vectors import positive_element
from binmetrics_spark.store.cache import Memo, digest, shaping_settings

_BYTES_BESIDE_ID = 32
_MODELS = "models"


class PairedSource(WrappingSource):
    """With `id` it has one partition without a name, because the rows of a request may lie in any."""

    def __init__(self, engine: Engine, log: Source, memo: Memo) -> None:
        super().__init__(log)
        if log.plan.joining.id:
            self.partitions, self.in_range = {"": files_of(log, log.in_range)}, [""]
            self.is_incremental = False
        rows, numeric, nbytes = _models_of(engine, log, memo if self.is_incremental else Memo())
        _require_models(rows, log.plan)
        unpaired = (
            log.plan.unpaired if log.plan.joining.id else frozenset(rows.keys() - {log.plan.heads.baseline})
        )
        self.plan = replace(log.plan, paired_models=dict(sorted(rows.items())), unpaired=unpaired)
        self._tasks = engine.tasks_for(nbytes)
        self._pairing = _Pairing(self.plan, numeric, max(math.ceil(rows.total() / BATCH_ROWS), self._tasks))

    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        if not self.plan.joining.id:
            return self._inner.batches(partitions, without=without).map(self._pairing.widened)
        if not partitions:
            return Dataset.of([])
        batches = self._inner.batches(self._inner.in_range).map(partial(_in_one_partition, self.plan))
        if not self.plan.heads.paired_challengers:
            return batches.map(self._pairing.widened)
        sent = batches.through(self._pairing.send)
        return sent.shuffle(self._tasks, in_turn=True).through(self._pairing.pair)

    def periods(self, engine: Engine, partitions: Collection[str], without: Container[DataFile]) -> set[str]:
        return self._inner.periods(engine, self._inner.in_range if partitions else [], without)

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:
        """That was done when the models were found."""


class _Profile(NamedTuple):
    rows: Counter[tuple[str, str, str]]  # by file, period and model
    numeric: bool  # whether the ids are whole numbers
    nbytes: int
    blank: frozenset[tuple[str, str]]


class _Models(Aggregator[Batch, _Profile]):
    def __init__(self, plan: Plan) -> None:
        self.state, self._plan = _Profile(Counter(), True, 0, frozenset()), plan

    def add(self, item: Batch) -> None:
        plan = self._plan
        batch = _in_range(plan, item) if plan.joining.id else item
        ids = ids_of(batch, plan.joining.id_columns, plan.limits) if plan.joining.id else pa.nulls(0)
        rows = cross(batch.file, periods_in(batch, plan), models_in(batch, plan)).rows_by_value()
        nbytes = ids.nbytes + _BYTES_BESIDE_ID * len(ids)
        self.merge(_Profile(Counter(rows), is_numeric(ids), nbytes, batch.blank))

    def merge(self, other: _Profile) -> None:
        rows, numeric, nbytes, blank = self.state
        rows.update(other.rows)
        self.state = _Profile(rows, numeric and other.numeric, nbytes + other.nbytes, blank | other.blank)


def _models_of(engine: Engine, log: Source, memo: Memo) -> tuple[Counter[str], bool, int]:
    """Each model's rows in range, and `numeric` and `nbytes` of the ids. Files in `memo` are not read."""
    plan, models = log.plan, _Models(log.plan)
    shared = digest(shaping_settings(plan.settings), plan.column_types, PeriodRule(plan.timing).hourly)
    keys = {file: digest(shared, _MODELS, fingerprint([file])) for file in files_of(log, log.in_range)}
    old = {file: found for file, key in keys.items() if (found := memo.get(key)) is not None}
    old = {} if plan.settings.full else old
    with log.reading():
        aggregate(engine, log.batches(log.in_range, without=old), [models], "finding the models")
        log.review_blank(models.state.blank)
    by_file = defaultdict(list, {str(file.location): found for file, found in old.items()})
    for (location, period, model), rows in models.state.rows.items():
        by_file[location].append((period, model, rows))
    for file, key in keys.items():
        memo.put(key, by_file[str(file.location)])
    by_model, in_range = Counter[str](), cache(PeriodRule(plan.timing).in_range)
    for period, model, rows in chain(*by_file.values()):
        if in_range(period):
            by_model[model] += rows
    return by_model, models.state.numeric, models.state.nbytes


class _Scores(NamedTuple):
    """Some rows of one challenger."""

    model: str
    ids: pa.Array
    scores: pa.Array
    classes: Categorical[str | None]


class _Alone(NamedTuple):
    """Rows that need no pairing."""

    batch: Batch


@dataclass(frozen=True)
class _Pairing:
    plan: Plan
    numeric: bool
    shards: int

    def widened(self, batch: Batch) -> Batch:
        """Each row with its own model's score alone."""
        heads, own, scores = self.plan.heads, self._own(batch), batch.array(self.plan.heads.score[0])
        models = models_in(batch, self.plan)
        of_others = np.flatnonzero(~models.expand(heads.scored_models.__contains__, np.bool_))
        if len(of_others) and len(_in_range(self.plan, batch.take(of_others))):
            raise InputChangedError("the predictions changed while they were paired")
        columns = {
            heads.score_column(model): scores.take(
                pa.array(np.arange(len(batch)), mask=models.expand(model.__ne__, np.bool_))
            )
            for model in heads.scored_models
        }
        return replace(own, columns=own.columns | columns, dropped=batch.dropped)

    def send(self, batches: Iterator[Batch]) -> Iterator[Shuffle]:
        plan = self.plan
        for turn, batch in enumerate(batches, task_index()):
            ids, models, own = self._ids(batch), models_in(batch, plan), self._own(batch)
            is_alone = models.expand(plan.unpaired.__contains__, np.bool_)
            if plan.unpaired:  # whose comparison also has the baseline's rows that lack an id
                is_alone |= nulls_of(ids) & models.expand(plan.heads.first_model.__eq__, np.bool_)
            if batch.dropped or is_alone.any():
                yield Shuffle(
                    turn % self.shards, _Alone(self.widened(batch.take(np.flatnonzero(is_alone))).pruned())
                )
            classes = self._classes(batch)
            scores = self._scores(batch, None if plan.joins_labels else classes)
            for code, of_model in rows_by_code(models.codes, len(models.values)):
                if (model := models.values[code]) in plan.unpaired:
                    continue
                whole = own if model == plan.heads.baseline else _Scores(model, ids, scores, classes)
                yield from by_id(ids.take(of_model), self.shards, partial(_part_of, whole, of_model))

    def pair(self, shards: Shards) -> Iterator[Batch]:
        for _, bodies in shards:
            by_types: dict[object, list[Batch]] = defaultdict(list)
            by_model: dict[str, list[_Scores]] = defaultdict(list)
            for body in bodies:
                if isinstance(body, _Alone):
                    yield body.batch
                else:
                    (by_types[body.types] if isinstance(body, Batch) else by_model[body.model]).append(body)
            if by_model.keys() - {*self.plan.heads.scored_models}:
                raise InputChangedError("the predictions changed while they were paired")
            batches = list(map(Batch.concat, by_types.values()))
            challengers = {model: _joined(parts) for model, parts in by_model.items()}
            ids = list(map(self._ids, batches))
            for model, scores in challengers.items() if ids else ():
                self._require_unique(
                    self.plan.heads.first_model, of_baseline := pa.concat_arrays(ids), scores.ids
                )
                self._require_unique(model, scores.ids, of_baseline)
            yield from (self._side_by_side(*pair, challengers) for pair in zip(batches, ids, strict=True))

    def _side_by_side(self, batch: Batch, ids: pa.Array, challengers: dict[str, _Scores]) -> Batch:
        heads, classes = self.plan.heads, self._classes(batch)
        baseline, *others = heads.scored_models
        scores = {baseline: batch.columns[heads.score[0]]} | dict.fromkeys(others, pa.nulls(len(batch)))
        for model, challenger in challengers.items():
            at = pc.index_in(ids, challenger.ids)
            scores[model], rows = challenger.scores.take(at), np.flatnonzero(~nulls_of(at))
            both = cross(classes.take(rows), challenger.classes.take(at.drop_null().to_numpy()))
            differing = rows[both.expand(lambda pair: None not in pair and pair[0] != pair[1], np.bool_)]
            if len(differing):
                raise InputError(
                    f"the id {shown(ids[differing[0]].as_py())} has different labels for {quoted(baseline)} "
                    f"and {quoted(model)}, so its rows may not be the same request. Check --id"
                )
        columns = {heads.score_column(model): column for model, column in scores.items()}
        return replace(batch, columns=batch.columns | columns)

    def _require_unique(self, model: str, ids: pa.Array, others: pa.Array) -> None:
        """Ids that the other model lacks may repeat, as users do in an arm of an A/B test."""
        counts = pc.value_counts(ids)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        if len(repeated) and len(shared := repeated.filter(pc.is_in(repeated, others))):
            example = shared[0].as_py()
            raise InputError(
                f"{quoted(model)} has several rows with the id {shown(example)}, so they cannot be paired. "
                "Add the columns that tell them apart to --id, or leave repeats out with --where. "
                "To compare the models unpaired, give no --id"
            )

    def _own(self, batch: Batch) -> Batch:
        columns = {
            name: batch.columns[name] for name in self.plan.without("model_column", "where").reading.columns
        }
        return Batch(columns, batch.file, batch.partition)

    def _ids(self, batch: Batch) -> pa.Array:
        ids = ids_of(batch, self.plan.joining.id_columns, self.plan.limits)
        return without_empty(in_form(ids, self.numeric))

    def _classes(self, batch: Batch) -> Categorical[str | None]:
        return classes_of(batch, None if self.plan.joins_labels else self.plan.heads.first_label, self.plan)

    def _scores(self, batch: Batch, labels: Categorical[str | None] | None) -> pa.Array:
        with batch.reading(name := self.plan.heads.score[0]):
            column = positive_element(batch.array(name), self.plan.heads, labels)
            values, precision = numbers_of(column)
        return pa.array(values.astype(precision), mask=nulls_of(column))


def with_pairs(job: str, engine: Engine, source: Source, memo: Memo) -> Source:
    is_long = job == "compare" and source.plan.heads.model_column
    return PairedSource(engine, source, memo) if is_long else source


def _part_of(whole: Batch | _Scores, of_model: Ints, chosen: Ints) -> Batch | _Scores:
    rows = of_model[chosen]
    if isinstance(whole, Batch):
        return whole.take(rows).pruned()
    return _Scores(whole.model, whole.ids.take(rows), whole.scores.take(rows), whole.classes.take(rows))


def _in_range(plan: Plan, batch: Batch) -> Batch:
    """Ids need only be unique between `since` and `until`."""
    if not (plan.timing.since or plan.timing.until):
        return batch
    is_wanted = periods_in(batch, plan).pruned().expand(PeriodRule(plan.timing).in_range, np.bool_)
    return batch if is_wanted.all() else batch.take(np.flatnonzero(is_wanted))


def _in_one_partition(plan: Plan, batch: Batch) -> Batch:
    batch, dropped = _in_range(plan, batch), Counter[tuple[str, str | None]]()
    for (_, period), rows in batch.dropped.items():
        dropped["", period] += rows
    return replace(batch, partition=Categorical.constant("", len(batch)), dropped=dropped)


def _require_models(rows: Counter[str], plan: Plan) -> None:
    column, baseline = f"column {quoted(plan.heads.model_column or '')}", plan.heads.baseline or ""
    if not rows:
        raise no_rows(plan)
    refuse_above("max_models", len(rows), f"{column} has", "values", plan.limits)
    if baseline not in rows:
        advice = alternatives(baseline, sorted(rows))
        raise InputError(f"`baseline` is {quoted(baseline)}, and {column} has no such model.{advice}")
    if len(rows) == 1:
        raise InputError(f"{column} has only the model {quoted(baseline)}, so there is nothing to compare")


def _joined(parts: Sequence[_Scores]) -> _Scores:
    widest = max((part.scores.type for part in parts), key=lambda kind: kind.bit_width)
    return _Scores(
        parts[0].model,
        pa.concat_arrays([part.ids for part in parts]),
        pa.concat_arrays([part.scores.cast(widest) for part in parts]),
        Categorical.concat([part.classes for part in parts]),
    )
