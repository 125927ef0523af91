"""Arrow columns to the kernel's rows. Both readers end here, so they cannot disagree."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, Hashes
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.compiled import COMPILED_FROM_ROWS, gains_by_loops, load_loops
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.labels import LabelRule, spellings_matter
from binmetrics_spark.counts.likeliest import of_all_classes
from binmetrics_spark.counts.nesting import without_undefined
from binmetrics_spark.counts.paired import without_unscored
from binmetrics_spark.counts.rows import (
    FIRST_INVALID,
    SEVERAL,
    ModelRows,
    Rows,
    Status,
    Statuses,
    Weights,
    oriented,
)
from binmetrics_spark.engine.dataset import Dataset
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.blocking import Blocked
from binmetrics_spark.sources.classes import Classes, listed_classes, scores_by_class, single_classes
from binmetrics_spark.sources.keys import (
    classes_of,
    feature_in,
    models_in,
    periods_in,
    segments_in,
    spellings_of,
)
from binmetrics_spark.sources.source import Scanned
from binmetrics_spark.sources.values import (
    nulls_of,
    numbers_of,
    rounded_to,
    unit_hashes,
)
from binmetrics_spark.sources.vectors import is_list, is_vector, positive_element


class _Heads(NamedTuple):
    """The fields of `Rows` that depend on the kind of heads."""

    label: Categorical[str | None]
    weights: Weights | None
    models: dict[str, ModelRows]
    label_spellings: Categorical[str | None] | None = None
    labels: dict[str, Categorical[str | None]] | None = None


def decoded(plan: Plan, nbytes: int, batches: Dataset[Batch]) -> Dataset[Scanned]:
    """Of a scan of files of that size."""
    is_large = gains_by_loops(nbytes)

    def of_task(own: Iterator[Batch]) -> Iterator[Scanned]:
        loops, rows = load_loops() if is_large else None, 0
        for batch in own:
            rows += len(batch)
            loops = loops or (load_loops() if rows >= COMPILED_FROM_ROWS else None)
            yield Scanned(batch, replace(decode(batch, plan), loops=loops) if len(batch) else None)

    return batches.through(of_task)


def decode(batch: Batch, plan: Plan) -> Rows:
    heads, limits, joined = plan.heads, plan.limits, batch.joined
    of_row = models_in(batch, plan) if heads.is_long else None
    decoded = _classes if heads.classes else _several_labels if heads.has_several_labels else _one_label
    label, weights, models, spellings, labels = decoded(batch, plan, of_row)
    has_members = heads.group and "group" not in plan.unread
    hashed = {heads.group if has_members else None, heads.unit if plan.reads_units else None}
    hashes = {name: _hashes(batch, name) for name in filter(None, hashed)}
    rows = Rows(
        batch.file,
        batch.partition,
        joined.period if joined else periods_in(batch, plan),
        [segments_in(batch, columns, plan) for columns in plan.segmenting.slicings]
        or [Categorical.constant(ALL, len(batch))],
        label,
        weights,
        models,
        hashes[heads.group or ""] if has_members else None,
        of_row,
        _amounts(batch, heads.amount) if heads.amount and "amount" not in plan.unread else None,
        spellings,
        joined and joined.arrivals,
        hashes[heads.unit or ""] if plan.reads_units else None,
        {name: feature_in(batch, name, limits) for name in plan.features},
        labels=labels or {},
    )
    return without_unscored(rows, heads.shadow_models)


def _one_label(batch: Batch, plan: Plan, of_row: Categorical[str] | None) -> _Heads:
    heads, joined, rule = plan.heads, batch.joined, LabelRule.of(plan.heads)
    written = joined.label if joined else spellings_of(batch, heads.first_label, plan.limits)
    label = written if joined else written.map(rule.name)
    blocked = plan.blocking and Blocked.of(batch, plan, label)
    label = blocked.without_labels(label) if blocked else label
    status = label.expand(rule.status, np.int8)
    weights = _weights(batch, heads, status)
    if heads.negatives_kept < 1:
        weights = _with_unlogged_negatives(label, rule, heads.negatives_kept, weights)
    weights = blocked.weights(weights or Weights(*np.ones((2, len(batch)))), status) if blocked else weights
    models = {
        model: _scored(batch, heads, model, _score_column(batch, heads, model, label), status, of_row)
        for model in heads.scored_models
    }
    if heads.prediction:
        models[heads.prediction] = _decided(spellings_of(batch, heads.prediction, plan.limits), rule, status)
    spellings = written if spellings_matter(heads) and not joined else None
    return _Heads(label, weights, models or {heads.first_model: ModelRows(status)}, spellings)


def _several_labels(batch: Batch, plan: Plan, of_row: Categorical[str] | None) -> _Heads:
    heads, rule, of_weight = plan.heads, LabelRule.of(plan.heads), np.zeros(len(batch), np.int8)
    weights = _weights(batch, heads, of_weight)
    labels = {head: classes_of(batch, head, plan) for head in heads.names}
    statuses = {head: label.expand(rule.status, np.int8) for head, label in labels.items()}
    is_null = {head: status == Status.UNLABELLED.value for head, status in statuses.items()}
    scores = {
        model: _score_column(batch, heads, model, labels[head]) for model, (head, _) in heads.columns.items()
    }
    statuses, models = without_undefined(statuses, heads), {}
    has_a_score = ~np.all([*map(nulls_of, scores.values())], axis=0)
    for model, (head, _) in heads.columns.items():
        # A row that another head scored, and that has neither this score nor this label, is not this head's.
        is_of_others = has_a_score & is_null[head] & nulls_of(scores[model])
        status = np.maximum(np.maximum(statuses[head], of_weight), is_of_others * np.int8(Status.IGNORED))
        models[model] = _scored(batch, heads, model, scores[model], status, of_row)
    label = Categorical(np.all([*is_null.values()], axis=0).view(np.int8), [SEVERAL, None])
    return _Heads(label, weights, models, labels=labels)


def _classes(batch: Batch, plan: Plan, of_row: Categorical[str] | None) -> _Heads:
    heads, label = plan.heads, _actual_classes(batch, plan)
    weights, models = _weights(batch, heads, label.status), dict[str, ModelRows]()
    for together in filter(heads.is_of_all_classes, heads.models):
        is_decided = heads.has_decisions(together)
        columns = heads.score if heads.has_a_column_for_each_class and not is_decided else [together]
        names = [*map(heads.model_of, heads.classes, cycle(columns))]
        if is_decided:
            found = [*_decided_classes(batch, plan, label)]
        else:
            scores = zip(names, scores_by_class(batch, columns, plan), strict=True)
            own = [
                _scored(batch, heads, *pair, label.status_of(at), of_row) for at, pair in enumerate(scores)
            ]
            found = [_together(own, label, heads), *own]
        models |= zip([together, *names], found, strict=True)
    return _Heads(label.names, weights, models)


def _together(of_classes: list[ModelRows], label: Classes, heads: Heads) -> ModelRows:
    """A fault in any class's score makes the row invalid for all classes together."""
    worst = reduce(np.maximum, (model.status for model in of_classes))
    status = np.maximum(label.status_of_all, worst * (worst >= FIRST_INVALID.value))
    if label.place is None:
        return ModelRows(status, head=ALL_CLASSES)
    scores = [model.scores for model in of_classes if model.scores is not None]
    return of_all_classes(scores, status, label.place, heads.classes)


def _actual_classes(batch: Batch, plan: Plan) -> Classes:
    name = plan.heads.first_label or ""
    if batch.joined:
        return single_classes(batch, name, batch.joined.label, plan)
    column = batch.columns.get(name)
    if isinstance(column, pa.Array) and (is_list(column) or is_vector(column)):
        with batch.reading(name):
            return listed_classes(batch, name, plan)
    return single_classes(batch, name, spellings_of(batch, name, plan.limits), plan)


def _decided_classes(batch: Batch, plan: Plan, label: Classes) -> Iterator[ModelRows]:
    """Of all classes together, and then of each."""
    name = plan.heads.prediction or ""
    decided = single_classes(batch, name, spellings_of(batch, name, plan.limits), plan)
    faults, prediction = _faults_of_decisions(decided.status), None if label.place is None else decided.names
    yield ModelRows(np.maximum(label.status_of_all, faults), prediction=prediction, head=ALL_CLASSES)
    for place, head in enumerate(plan.heads.classes):
        status = np.maximum(label.status_of(place), faults)
        yield ModelRows(status, predicted_positive=decided.is_at(place), head=head)


def _score_column(batch: Batch, heads: Heads, model: str, label: Categorical[str | None]) -> pa.Array:
    with batch.reading(name := heads.score_column(model)):
        # The join has replaced the values of a table of positives with two of its own.
        return positive_element(batch.array(name), heads, None if heads.positives_only else label)


def _scored(
    batch: Batch,
    heads: Heads,
    model: str,
    column: pa.Array,
    status: Statuses,
    of_row: Categorical[str] | None,
) -> ModelRows:
    with batch.reading(heads.score_column(model)):
        scores, precision = numbers_of(column)
    if not (is_finite := np.isfinite(scores)).all():
        faults = [nulls_of(column), np.isnan(scores), ~is_finite]
        reasons = np.select(faults, [Status.NULL_SCORE, Status.NAN_SCORE, Status.INFINITE_SCORE])
        status, scores = np.maximum(status, reasons.astype(np.int8)), np.where(is_finite, scores, 0)
    head = heads.named(model).head
    models = of_row.map(partial(heads.model_of, head)) if of_row else Categorical.constant(model, len(batch))
    thresholds = models.map(partial(_thresholds, heads, precision))
    return ModelRows(status, oriented(scores, heads), thresholds, head=head)


def _thresholds(heads: Heads, precision: type[np.floating], model: str) -> tuple[float, ...]:
    return tuple(oriented(rounded_to(precision, heads.padded_thresholds(model)), heads).tolist())


def _decided(spellings: Categorical[str | None], rule: LabelRule, status: Statuses) -> ModelRows:
    prediction = spellings.map(rule.name)
    decision = prediction.expand(rule.status, np.int8)
    return ModelRows(
        np.maximum(status, _faults_of_decisions(decision)),
        prediction=prediction,
        predicted_positive=decision == Status.POSITIVE,
        spellings=spellings,
    )


def _faults_of_decisions(decision: Statuses) -> Statuses:
    faults = [decision == Status.UNLABELLED, decision == Status.UNKNOWN_LABEL]
    return np.select(faults, [Status.NULL_PREDICTION, Status.UNKNOWN_PREDICTION]).astype(np.int8)


def _weights(batch: Batch, heads: Heads, status: Statuses) -> Weights | None:
    """Also marks the rows with a faulty or zero weight in `status`."""
    if not (name := heads.weight):
        return None
    with batch.reading(name):
        column = batch.array(name)
        values, _ = numbers_of(column)
    if not (is_usable := (values > 0) & (values < np.inf)).all():
        faults = {
            Status.NULL_WEIGHT: nulls_of(column),
            Status.NAN_WEIGHT: np.isnan(values),
            Status.INFINITE_WEIGHT: np.isinf(values),
            Status.NEGATIVE_WEIGHT: values < 0,
            Status.IGNORED: values == 0,
        }
        np.maximum(status, np.select(list(faults.values()), list(faults)).astype(np.int8), out=status)
        values = np.where(is_usable | (values == 0), values, 1)
    squares: Floats = values if heads.weight_kind == "frequency" else values**2
    return Weights(values, squares)


def _with_unlogged_negatives(
    label: Categorical[str | None], rule: LabelRule, kept: float, weights: Weights | None
) -> Weights:
    factor = label.expand(lambda name: 1 / kept if rule.status(name) == Status.NEGATIVE else 1, np.float64)
    return weights.times(factor) if weights else Weights(factor, factor**2)


def _amounts(batch: Batch, name: str) -> Floats:
    with batch.reading(name):
        values, _ = numbers_of(batch.array(name))
    is_usable = (values >= 0) & (values < np.inf)
    return values if is_usable.all() else np.where(is_usable, values, np.nan)


def _hashes(batch: Batch, name: str) -> Hashes:
    with batch.reading(name):
        return unit_hashes(batch.array(name))
