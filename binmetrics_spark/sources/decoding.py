"""Arrow columns to the kernel's rows. Both readers end here, so they cannot disagree."""

from collections.abc import Hashable
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import ALL, NULL, segment_name
from binmetrics_spark.counts.labels import LabelRule, spellings_matter
from binmetrics_spark.counts.paired import without_unscored
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import ModelRows, Rows, Status, Statuses, Weights, oriented
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.errors import quoted
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import (
    bands_of,
    nulls_of,
    numbers_of,
    periods_of,
    rounded_to,
    spelled,
    texts_of,
)
from binmetrics_spark.sources.vectors import positive_element

T = TypeVar("T", bound=Hashable)
Text = TypeVar("Text", bound=str | None)


def decode(batch: Batch, plan: Plan) -> Rows:
    return _Decoder(batch, plan).rows()


def periods_in(batch: Batch, plan: Plan) -> Categorical[str]:
    return _Decoder(batch, plan).periods()


def classes_of(batch: Batch, name: str | None, plan: Plan) -> Categorical[str | None]:
    return spellings_of(batch, name, plan).map(LabelRule.of(plan.head).name)


def spellings_of(batch: Batch, name: str | None, plan: Plan) -> Categorical[str | None]:
    return _Decoder(batch, plan).spellings(name)


def models_in(batch: Batch, plan: Plan) -> Categorical[str]:
    return _Decoder(batch, plan).models()


def _longest(column: Categorical[str | None]) -> int:
    return max(map(len, filter(None, column.values)), default=0)


class _Decoder:
    def __init__(self, batch: Batch, plan: Plan) -> None:
        self.batch, self.plan, self.size = batch, plan, len(batch)
        self.rule = LabelRule.of(plan.head)

    def rows(self) -> Rows:
        plan, joined = self.plan, self.batch.joined
        written = joined.label if joined else self.spellings(plan.head.label)
        label = written if joined else written.map(self.rule.name)
        status = label.expand(self.rule.status, np.int8)
        weights = self._weights(plan.head.weight, status) if plan.head.weight else None
        if plan.head.negatives_kept < 1:
            weights = self._with_unlogged_negatives(label, weights)
        of_row = self.models() if plan.head.is_long else None
        models = {name: self._scored(name, label, status, of_row) for name in plan.head.scored_models}
        if plan.head.prediction:
            models[plan.head.prediction] = self._decided(plan.head.prediction, status)
        rows = Rows(
            self.batch.file,
            self.batch.partition,
            joined.period if joined else self.periods(),
            [self._segments(columns) for columns in plan.segmenting.slicings]
            or [Categorical.constant(ALL, self.size)],
            label,
            weights,
            models or {plan.head.first_model: ModelRows(status)},
            self._members(plan.head.group) if plan.head.group and "group" not in plan.unread else None,
            of_row,
            self._amounts(plan.head.amount) if plan.head.amount and "amount" not in plan.unread else None,
            written if spellings_matter(plan.head) and not joined else None,
            joined and joined.arrivals,
        )
        return without_unscored(rows, plan.head.shadow_models)

    def _scored(
        self, model: str, label: Categorical[str | None], status: Statuses, of_row: Categorical[str] | None
    ) -> ModelRows:
        with self.batch.reading(name := self.plan.head.score_column(model)):
            # The join has replaced the values of a table of positives with two of its own.
            as_stored = None if self.plan.head.positives_only else label
            column = positive_element(self.batch.array(name), self.plan.head, as_stored)
            scores, precision = numbers_of(column)
        if not (is_finite := np.isfinite(scores)).all():
            faults = [nulls_of(column), np.isnan(scores), ~is_finite]
            reasons = np.select(faults, [Status.NULL_SCORE, Status.NAN_SCORE, Status.INFINITE_SCORE])
            status, scores = np.maximum(status, reasons.astype(np.int8)), np.where(is_finite, scores, 0)
        thresholds = (of_row or Categorical.constant(model, self.size)).map(
            partial(self._thresholds, precision)
        )
        return ModelRows(status, oriented(scores, self.plan.head), thresholds)

    def _thresholds(self, precision: type[np.floating], model: str) -> tuple[float, ...]:
        own = self.plan.head.padded_thresholds(model)
        return tuple(oriented(rounded_to(precision, own), self.plan.head).tolist())

    def _decided(self, name: str, status: Statuses) -> ModelRows:
        spellings = self.spellings(name)
        prediction = spellings.map(self.rule.name)
        decision = prediction.expand(self.rule.status, np.int8)
        faults = [decision == Status.UNLABELLED, decision == Status.UNKNOWN_LABEL]
        reasons = np.select(faults, [Status.NULL_PREDICTION, Status.UNKNOWN_PREDICTION]).astype(np.int8)
        return ModelRows(
            np.maximum(status, reasons),
            prediction=prediction,
            predicted_positive=decision == Status.POSITIVE,
            spellings=spellings,
        )

    def _weights(self, name: str, status: Statuses) -> Weights:
        """Also marks the rows with a faulty or zero weight in `status`."""
        with self.batch.reading(name):
            column = self.batch.array(name)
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
        squares: Floats = values if self.plan.head.weight_kind == "frequency" else values**2
        return Weights(values, squares)

    def _with_unlogged_negatives(self, label: Categorical[str | None], weights: Weights | None) -> Weights:
        heavy = 1 / self.plan.head.negatives_kept
        factor = label.expand(
            lambda name: heavy if self.rule.status(name) == Status.NEGATIVE else 1, np.float64
        )
        return (
            Weights(weights.values * factor, weights.squares * factor**2)
            if weights
            else Weights(factor, factor**2)
        )

    def _amounts(self, name: str) -> Floats:
        with self.batch.reading(name):
            values, _ = numbers_of(self.batch.array(name))
        is_usable = (values >= 0) & (values < np.inf)
        return values if is_usable.all() else np.where(is_usable, values, np.nan)

    def models(self) -> Categorical[str]:
        name = self.plan.head.model_column or ""
        return self._within("max_models", name, "values", self._texts(name)).map(lambda text: text or NULL)

    def spellings(self, name: str | None) -> Categorical[str | None]:
        if not name or name not in self.batch.columns:
            return Categorical.constant(None, self.size)
        return self._within("max_classes", name, "values", self._texts(name))

    def _segments(self, columns: tuple[str, ...]) -> Categorical[str]:
        parts = [self._within("max_segments", name, "values", self._segment_values(name)) for name in columns]
        crossed = self._within("max_segments", ",".join(columns), "values", cross(*parts))
        return crossed.map(partial(segment_name, columns))

    def _segment_values(self, name: str) -> Categorical[str | None]:
        if not (edges := self.plan.segmenting.bands.get(name.casefold())):
            return self._texts(name)
        with self.batch.reading(name):
            return bands_of(self.batch.array(name), edges)

    def periods(self) -> Categorical[str]:
        if not self.plan.timing.period:
            return Categorical.constant(ALL, self.size)
        rule, parts = PeriodRule(self.plan.timing), []
        for name in self.plan.timing.period_columns:
            column = self.batch.columns[name]
            with self.batch.reading(name):
                parts.append(
                    column.map(rule.of_text) if isinstance(column, Categorical) else periods_of(column, rule)
                )
            parts[-1] = self._short(name, parts[-1])
        periods = cross(*parts).map(rule.of_parts)
        # No later rule may trip over a period that `where` removed, or over parts that meet in no row.
        if self.plan.reading.condition or len(parts) > 1:
            periods = periods.pruned()
        return self._within("max_periods", self.plan.timing.period, "periods", periods)

    def _members(self, name: str) -> pa.Array:
        with self.batch.reading(name):
            return spelled(self.batch.array(name))

    def _texts(self, name: str) -> Categorical[str | None]:
        column = self.batch.columns[name]
        with self.batch.reading(name):
            return self._short(name, column if isinstance(column, Categorical) else texts_of(column))

    def _short(self, name: str, column: Categorical[Text]) -> Categorical[Text]:
        """Every result row repeats its group's values, so a long one would fill a task's memory."""
        if _longest(column) > self.plan.limits.max_value_length:
            column = column.pruned()
            subject = f"column {quoted(name)} has a value of"
            refuse_above("max_value_length", _longest(column), subject, "characters", self.plan.limits)
        return column

    def _within(self, limit: str, name: str, things: str, column: Categorical[T]) -> Categorical[T]:
        if len(column.values) > getattr(self.plan.limits, limit):
            column = column.pruned()
            refuse_above(limit, len(column.values), f"column {quoted(name)} has", things, self.plan.limits)
        return column
