"""The columns whose values name something: periods, segments, models and classes. Each has its limits."""

from collections.abc import Hashable
from functools import partial
from typing import TypeVar

from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import ALL, NULL, segment_name
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import (
    FeatureValues,
)
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.errors import InputError, quoted
from binmetrics_spark.plan import Limits, Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import (
    bands_of,
    feature_values,
    periods_of,
    texts_of,
)

T = TypeVar("T", bound=Hashable)
Text = TypeVar("Text", bound=str | None)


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
    """One without a name, unless each row is of one model."""
    if not (name := plan.heads.model_column) or name not in batch.columns:
        return Categorical.constant("", len(batch))
    models = _within("max_models", name, _texts(batch, name, plan.limits), plan.limits)
    for text in filter(None, models.values if plan.heads.classes else ()):
        if not plan.heads.is_of_all_classes(text):
            raise InputError(
                f"the model {quoted(text)} in column {quoted(name)} is named like a class of another model, "
                "as in `cat (v2)`. Rename it"
            )
    return models.map(lambda text: text or NULL)


def feature_in(batch: Batch, name: str, limits: Limits) -> FeatureValues:
    column = batch.columns[name]
    with batch.reading(name):
        values = column if isinstance(column, Categorical) else feature_values(column)
    return _short(name, values, limits) if isinstance(values, Categorical) else values


def segments_in(batch: Batch, columns: tuple[str, ...], plan: Plan) -> Categorical[str]:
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
