"""Arrow columns to the kernel's rows. Both readers end here, so they cannot disagree."""

from collections.abc import Hashable
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, Hashes
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import ALL, NULL, segment_name
from binmetrics_spark.counts.labels import LabelRule, spellings_matter
from binmetrics_spark.counts.paired import without_unscored
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import FeatureValues, ModelRows, Rows, Status, Statuses, Weights, oriented
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.errors import quoted
from binmetrics_spark.heads import Heads
from binmetrics_spark.plan import Limits, Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import (
    bands_of,
    feature_values,
    nulls_of,
    numbers_of,
    periods_of,
    rounded_to,
    spelled,
    texts_of,
    unit_hashes,
)
from binmetrics_spark.sources.vectors import positive_element

T = TypeVar("T", bound=Hashable)
Text = TypeVar("Text", bound=str | None)


def decode(batch: Batch, plan: Plan) -> Rows:
    heads, limits, joined = plan.heads, plan.limits, batch.joined
    rule = LabelRule.of(heads)
    written = joined.label if joined else spellings_of(batch, heads.label, limits)
    label = written if joined else written.map(rule.name)
    status = label.expand(rule.status, np.int8)
    weights = _weights(batch, heads.weight, heads.weight_kind, status) if heads.weight else None
    if heads.negatives_kept < 1:
        weights = _with_unlogged_negatives(label, rule, heads.negatives_kept, weights)
    of_row = models_in(batch, plan) if heads.is_long else None
    models = {name: _scored(batch, heads, name, label, status, of_row) for name in heads.scored_models}
    if heads.prediction:
        models[heads.prediction] = _decided(spellings_of(batch, heads.prediction, limits), rule, status)
    rows = Rows(
        batch.file,
        batch.partition,
        joined.period if joined else periods_in(batch, plan),
        [_segments(batch, columns, plan) for columns in plan.segmenting.slicings]
        or [Categorical.constant(ALL, len(batch))],
        label,
        weights,
        models or {heads.first_model: ModelRows(status)},
        _members(batch, heads.group) if heads.group and "group" not in plan.unread else None,
        of_row,
        _amounts(batch, heads.amount) if heads.amount and "amount" not in plan.unread else None,
        written if spellings_matter(heads) and not joined else None,
        joined and joined.arrivals,
        _units(batch, heads.unit or "") if plan.reads_units else None,
        {name: feature_in(batch, name, limits) for name in plan.features},
    )
    return without_unscored(rows, heads.shadow_models)


def periods_in(batch: Batch, plan: Plan) -> Categorical[str]:
    timing = plan.timing
    if not timing.period:
        return Categorical.constant(ALL, len(batch))
    rule, parts = PeriodRule(timing), []
    for name in timing.period_columns:
        column = batch.columns[name]
        with batch.reading(name):
            part = column.map(rule.of_text) if isinstance(column, Categorical) else periods_of(column, rule)
        parts.append(_short(name, part, plan.limits))
    periods = cross(*parts).map(rule.of_parts)
    # No later rule may trip over a period that `where` removed, or over parts that meet in no row.
    if plan.condition or len(parts) > 1:
        periods = periods.pruned()
    return _within("max_periods", timing.period, periods, plan.limits, "periods")


def classes_of(batch: Batch, name: str | None, plan: Plan) -> Categorical[str | None]:
    return spellings_of(batch, name, plan.limits).map(LabelRule.of(plan.heads).name)


def spellings_of(batch: Batch, name: str | None, limits: Limits) -> Categorical[str | None]:
    if not name or name not in batch.columns:
        return Categorical.constant(None, len(batch))
    return _within("max_classes", name, _texts(batch, name, limits), limits)


def models_in(batch: Batch, plan: Plan) -> Categorical[str]:
    name = plan.heads.model_column or ""
    models = _within("max_models", name, _texts(batch, name, plan.limits), plan.limits)
    return models.map(lambda text: text or NULL)


def feature_in(batch: Batch, name: str, limits: Limits) -> FeatureValues:
    column = batch.columns[name]
    with batch.reading(name):
        values = column if isinstance(column, Categorical) else feature_values(column)
    return _short(name, values, limits) if isinstance(values, Categorical) else values


def _scored(
    batch: Batch,
    heads: Heads,
    model: str,
    label: Categorical[str | None],
    status: Statuses,
    of_row: Categorical[str] | None,
) -> ModelRows:
    with batch.reading(name := heads.score_column(model)):
        # The join has replaced the values of a table of positives with two of its own.
        column = positive_element(batch.array(name), heads, None if heads.positives_only else label)
        scores, precision = numbers_of(column)
    if not (is_finite := np.isfinite(scores)).all():
        faults = [nulls_of(column), np.isnan(scores), ~is_finite]
        reasons = np.select(faults, [Status.NULL_SCORE, Status.NAN_SCORE, Status.INFINITE_SCORE])
        status, scores = np.maximum(status, reasons.astype(np.int8)), np.where(is_finite, scores, 0)
    models = of_row or Categorical.constant(model, len(batch))
    return ModelRows(status, oriented(scores, heads), models.map(partial(_thresholds, heads, precision)))


def _thresholds(heads: Heads, precision: type[np.floating], model: str) -> tuple[float, ...]:
    return tuple(oriented(rounded_to(precision, heads.padded_thresholds(model)), heads).tolist())


def _decided(spellings: Categorical[str | None], rule: LabelRule, status: Statuses) -> ModelRows:
    prediction = spellings.map(rule.name)
    decision = prediction.expand(rule.status, np.int8)
    faults = [decision == Status.UNLABELLED, decision == Status.UNKNOWN_LABEL]
    reasons = np.select(faults, [Status.NULL_PREDICTION, Status.UNKNOWN_PREDICTION]).astype(np.int8)
    return ModelRows(
        np.maximum(status, reasons),
        prediction=prediction,
        predicted_positive=decision == Status.POSITIVE,
        spellings=spellings,
    )


def _weights(batch: Batch, name: str, kind: str, status: Statuses) -> Weights:
    """Also marks the rows with a faulty or zero weight in `status`."""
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
    squares: Floats = values if kind == "frequency" else values**2
    return Weights(values, squares)


def _with_unlogged_negatives(
    label: Categorical[str | None], rule: LabelRule, kept: float, weights: Weights | None
) -> Weights:
    factor = label.expand(lambda name: 1 / kept if rule.status(name) == Status.NEGATIVE else 1, np.float64)
    if not weights:
        return Weights(factor, factor**2)
    return Weights(weights.values * factor, weights.squares * factor**2)


def _amounts(batch: Batch, name: str) -> Floats:
    with batch.reading(name):
        values, _ = numbers_of(batch.array(name))
    is_usable = (values >= 0) & (values < np.inf)
    return values if is_usable.all() else np.where(is_usable, values, np.nan)


def _members(batch: Batch, name: str) -> pa.Array:
    with batch.reading(name):
        return spelled(batch.array(name))


def _units(batch: Batch, name: str) -> Hashes:
    with batch.reading(name):
        return unit_hashes(batch.array(name))


def _segments(batch: Batch, columns: tuple[str, ...], plan: Plan) -> Categorical[str]:
    limits = plan.limits
    parts = [_within("max_segments", name, _segment_values(batch, name, plan), limits) for name in columns]
    crossed = _within("max_segments", ",".join(columns), cross(*parts), limits)
    return crossed.map(partial(segment_name, columns))


def _segment_values(batch: Batch, name: str, plan: Plan) -> Categorical[str | None]:
    if not (edges := plan.segmenting.bands.get(name.casefold())):
        return _texts(batch, name, plan.limits)
    with batch.reading(name):
        return bands_of(batch.array(name), edges)


def _texts(batch: Batch, name: str, limits: Limits) -> Categorical[str | None]:
    column = batch.columns[name]
    with batch.reading(name):
        return _short(name, column if isinstance(column, Categorical) else texts_of(column), limits)


def _short(name: str, column: Categorical[Text], limits: Limits) -> Categorical[Text]:
    """Every result row repeats its group's values, so a long one would fill a task's memory."""
    if _longest(column) > limits.max_value_length:
        column = column.pruned()
        subject = f"column {quoted(name)} has a value of"
        refuse_above("max_value_length", _longest(column), subject, "characters", limits)
    return column


def _longest(column: Categorical[str | None]) -> int:
    return max(map(len, filter(None, column.values)), default=0)


def _within(
    limit: str, name: str, column: Categorical[T], limits: Limits, things: str = "values"
) -> Categorical[T]:
    if len(column.values) > getattr(limits, limit):
        column = column.pruned()
        refuse_above(limit, len(column.values), f"column {quoted(name)} has", things, limits)
    return column
