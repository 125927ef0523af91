"""The label table: its rows in the form that the join needs, and the first pass that judges them all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Bools, Ints
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.label_window import BEFORE_ALL, LabelWindow
from binmetrics_spark.counts.labels import LabelRule, spellings_matter, validate_classes
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.errors import InputError, counted, quoted
from binmetrics_spark.heads import Heads
from binmetrics_spark.join.ids import ids_of, in_form, is_numeric, shown, without_empty
from binmetrics_spark.plan import Joining, Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.keys import classes_of, spellings_of
from binmetrics_spark.sources.source import Source
from binmetrics_spark.sources.values import NO_TIME, categorical_of, instants_of, nulls_of, steps_of

# A time without a zone may have been written where the clocks are furthest ahead.
_MOST_AHEAD = timedelta(hours=14)
# What a label takes beside its id, once it is in an index.
_BYTES_PER_LABEL = 24


@dataclass(frozen=True)
class Labels:
    """Rows that have an id and a class, and were known by `as_of`."""

    ids: pa.Array
    classes: Categorical[str]
    instants: Ints
    steps: Ints

    @classmethod
    def concat(cls, parts: Sequence[Self], numeric: bool) -> Self:
        nothing = np.empty(0, np.int64)
        return cls(
            pa.concat_arrays([in_form(pa.array(nothing), numeric), *(part.ids for part in parts)]),
            Categorical.concat([part.classes for part in parts]),
            np.concatenate([nothing, *(part.instants for part in parts)]),
            np.concatenate([nothing, *(part.steps for part in parts)]),
        )

    def take(self, rows: Ints) -> Self:
        return type(self)(self.ids.take(rows), self.classes.take(rows), self.instants[rows], self.steps[rows])


@dataclass
class LabelProfile:
    """What the driver knows of a label table of any size."""

    rows: int = 0
    numeric: bool = True  # whether all ids are whole numbers
    nbytes: int = 0
    without_id: Counter[int] = field(default_factory=Counter)  # by step
    classes: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)  # of ids
    instants: list[int] = field(default_factory=list)  # the oldest and the newest, whatever `as_of` is
    blank: set[tuple[str, str]] = field(default_factory=set)
    by_step: Counter[int] = field(default_factory=Counter)  # of the dated labels, under `positives_only`
    spellings: set[str | None] = field(default_factory=set)  # of its classes


class _Profiler(Aggregator[Batch, LabelProfile]):
    def __init__(self, plan: Plan, window: LabelWindow) -> None:
        self.state, self._plan, self._window = LabelProfile(), plan, window
        self._future = window.instant(datetime.now(UTC) + _MOST_AHEAD)

    def add(self, item: Batch) -> None:
        plan, heads, window = self._plan, self._plan.heads, self._window
        ids, spellings = _ids(item, plan), spellings_of(item, heads.first_label, plan.limits)
        values = spellings.map(LabelRule.of(heads).name)
        classes, instants = _classes(values, heads), _instants(item, plan.joining, window)
        is_known, has_id = _is_known(classes, instants, window), ~nulls_of(ids)
        if plan.joining.label_time:
            _require_times(item, np.flatnonzero(is_known), instants, plan.joining, window, self._future)
        dated = instants[_has_class(classes) & (instants != NO_TIME)]
        usable = np.flatnonzero(is_known & has_id)
        by_value = values.take(usable).rows_by_value()
        found = LabelProfile(
            len(ids),
            is_numeric(ids),
            len(usable) * (ids.nbytes // max(len(ids), 1) + _BYTES_PER_LABEL),
            _by_step(_steps(instants[is_known & ~has_id], plan.joining, window)),
            Counter({name: rows for name, rows in by_value.items() if name is not None}),
            [shown(value) for value in ids.take(usable[:1]).to_pylist()],
            [int(dated.min()), int(dated.max())] if len(dated) else [],
            set(item.blank),
            _by_step(steps_of(dated, window)) if heads.positives_only else Counter(),
            {*spellings.rows_by_value()} if spellings_matter(heads) else set(),
        )
        self.merge(found)

    def merge(self, other: LabelProfile) -> None:
        whole = self.state
        whole.rows += other.rows
        whole.numeric &= other.numeric
        whole.nbytes += other.nbytes
        whole.without_id += other.without_id
        whole.classes += other.classes
        whole.examples = (whole.examples + other.examples)[:1]
        instants = whole.instants + other.instants
        whole.instants = instants and [min(instants), max(instants)]
        whole.blank |= other.blank
        whole.by_step += other.by_step
        whole.spellings |= other.spellings


def profile_labels(engine: Engine, source: Source, window: LabelWindow) -> LabelProfile:
    """Refuses a table that would give a wrong number."""
    plan, profiler = source.plan, _Profiler(source.plan, window)
    aggregate(engine, source.batches(source.in_range), [profiler], "reading the labels")
    profile = profiler.state
    source.review_blank(pair for pair in profile.blank if pair[0] not in plan.reading.optional_columns)
    if not profile.rows:
        raise InputError("the table has no rows")
    refuse_above("max_classes", len(profile.classes), "it has", "label values", plan.limits)
    if plan.heads.positives_only:  # here, because the join turns its values into the two classes
        validate_classes(profile.classes, {}, plan.heads)
    return profile


def labels_of(plan: Plan, window: LabelWindow, numeric: bool, batch: Batch) -> Labels:
    ids = in_form(_ids(batch, plan), numeric)
    classes = _classes(classes_of(batch, plan.heads.first_label, plan), plan.heads)
    instants = _instants(batch, plan.joining, window)
    rows = np.flatnonzero(_is_known(classes, instants, window) & ~nulls_of(ids))
    steps = _steps(instants[rows], plan.joining, window)
    return Labels(ids.take(rows), classes.take(rows).pruned().map(str), instants[rows], steps)


def _steps(instants: Ints, joining: Joining, window: LabelWindow) -> Ints:
    return steps_of(instants, window) if joining.label_time else np.full(len(instants), BEFORE_ALL)


def _by_step(steps: Ints) -> Counter[int]:
    return Counter(categorical_of(steps).rows_by_value())


def _require_times(
    batch: Batch, rows: Ints, instants: Ints, joining: Joining, window: LabelWindow, future: int
) -> None:
    def found(faulty: Ints) -> str:
        file = batch.file.values[batch.file.codes[faulty[0]]]
        column = f"column {quoted(joining.label_time or '')}" + (f" of {file}" if file else "")
        return f"{column} has at least {counted(len(faulty), 'label')}"

    if len(undated := rows[instants[rows] == NO_TIME]):
        raise InputError(f"{found(undated)} without a time, whose age is unknown. Date them, or remove them")
    if len(ahead := rows[instants[rows] > future]):
        example = window.local_time(int(instants[ahead[0]]))
        raise InputError(
            f"{found(ahead)} dated in the future, such as {example:%Y-%m-%d %H:%M}. "
            "They would close days early. Correct them, or leave them out with --as-of"
        )


def _ids(batch: Batch, plan: Plan) -> pa.Array:
    return without_empty(ids_of(batch, plan.joining.label_id_columns, plan.limits))


def _classes(values: Categorical[str | None], heads: Heads) -> Categorical[str | None]:
    if not heads.positives_only:
        return values
    rule = LabelRule.of(heads)

    def class_of(value: str | None) -> str | None:
        status = Status.POSITIVE if value is None else rule.status(value)
        return value if status == Status.UNKNOWN_LABEL else rule.name_of(status)

    return values.map(class_of)


def _instants(batch: Batch, joining: Joining, window: LabelWindow) -> Ints:
    if not joining.label_time:
        return np.full(len(batch), NO_TIME)
    with batch.reading(joining.label_time):
        return instants_of(batch.array(joining.label_time), window)


def _is_known(classes: Categorical[str | None], instants: Ints, window: LabelWindow) -> Bools:
    return _has_class(classes) if window.as_of is None else _has_class(classes) & (instants <= window.as_of)


def _has_class(classes: Categorical[str | None]) -> Bools:
    return classes.expand(lambda name: name is not None, np.bool_)
