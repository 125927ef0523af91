"""The label table: its rows in the form that the join needs, and the first pass that judges them all."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.aggregator import Aggregator
from binmetrics_spark.counts.arrays import Bools, Codes, Hashes, Ints
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.compiled import load_loops_for
from binmetrics_spark.counts.hashing import hashes_of, remixed
from binmetrics_spark.counts.label_window import BEFORE_ALL, LabelWindow
from binmetrics_spark.counts.labels import LabelRule, spellings_matter
from binmetrics_spark.counts.rows import Status, rows_where
from binmetrics_spark.errors import InputChangedError, InputError, counted, quoted
from binmetrics_spark.heads import Heads
from binmetrics_spark.join.ids import ids_of, in_form, is_numeric, shown, without_empty
from binmetrics_spark.join.outcomes import Outcomes
from binmetrics_spark.plan import Joining, Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.keys import classes_of, spellings_of
from binmetrics_spark.sources.values import NO_TIME, categorical_of, instants_of, nulls_of, own_copy, steps_of

# A time without a zone may have been written where the clocks are furthest ahead.
_MOST_AHEAD = timedelta(hours=14)
# What a label takes beside its id, once it is in an index.
_BYTES_PER_LABEL = 24


@dataclass(frozen=True)
class Labels:
    """Rows that have an id and a class, and were known by `as_of`."""

    ids: pa.Array
    classes: Codes  # places in `Outcomes.classes`
    instants: Ints | None

    @classmethod
    def concat(cls, parts: Sequence[Self], numeric: bool) -> Self:
        instants = [part.instants for part in parts if part.instants is not None]
        return cls(
            pa.concat_arrays([in_form(pa.array([], pa.int64()), numeric), *(part.ids for part in parts)]),
            np.concatenate([np.empty(0, np.uint8), *(part.classes for part in parts)]),
            np.concatenate(instants) if instants else None,
        )

    def take(self, rows: Ints) -> Self:
        instants = None if self.instants is None else self.instants.take(rows)
        return type(self)(self.ids.take(rows), self.classes.take(rows), instants)

    def part(self, rows: slice) -> Self:
        instants = None if self.instants is None else self.instants[rows]
        return type(self)(own_copy(self.ids[rows]), self.classes[rows], instants)

    def checksums(self, classes: Sequence[str | None]) -> Hashes:
        """Of each, so that their sum does not depend on their order."""
        of_classes = np.array([zlib.crc32((name or "").encode()) for name in classes], np.uint64)
        hashes = remixed(hashes_of(self.ids)) + of_classes.take(self.classes)
        return remixed(hashes if self.instants is None else remixed(hashes) + self.instants.view(np.uint64))


@dataclass
class LabelProfile:
    """What the driver knows of a file of labels, or of several."""

    rows: int = 0
    numeric: bool = True  # whether all ids are whole numbers
    nbytes: int = 0
    without_id: Counter[int] = field(default_factory=Counter)  # by step
    classes: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)  # of ids
    instants: list[int] = field(default_factory=list)  # the oldest and the newest, whatever `as_of` is
    by_step: Counter[int] = field(default_factory=Counter)  # of the dated labels, under `positives_only`
    checksums: Counter[int] = field(default_factory=Counter)  # by step: the sum of `Labels.checksums`
    usable: Counter[int] = field(default_factory=Counter)  # by step: how many labels that sum has
    spellings: set[str | None] = field(default_factory=set)  # of its classes

    def add(self, other: Self) -> None:
        self.rows += other.rows
        self.numeric &= other.numeric
        self.nbytes += other.nbytes
        self.examples = (self.examples + other.examples)[:1]
        instants = self.instants + other.instants
        self.instants = instants and [min(instants), max(instants)]
        for name in ("without_id", "classes", "by_step", "checksums", "usable", "spellings"):
            getattr(self, name).update(getattr(other, name))

    def as_json(self) -> list[Any]:
        values = vars(self).values()
        return [[*v.items()] if isinstance(v, dict) else [*v] if isinstance(v, set) else v for v in values]

    @classmethod
    def of_json(cls, values: list[Any]) -> Self:
        kinds = (type(getattr(cls(), member.name)) for member in fields(cls))
        return cls(*(kind(dict(v) if kind is Counter else v) for kind, v in zip(kinds, values, strict=True)))


class LabelProfiler(Aggregator[Batch, tuple[dict[str, LabelProfile], set[tuple[str, str]]]]):
    """Each file's profile, and the (column, file) pairs without values."""

    def __init__(self, plan: Plan, window: LabelWindow, nbytes: int) -> None:
        self.state, self._plan, self._window = (defaultdict(LabelProfile), set()), plan, window
        self._future, self._nbytes = window.instant(datetime.now(UTC) + _MOST_AHEAD), nbytes

    def add(self, item: Batch) -> None:
        load_loops_for(self._nbytes)
        self.merge(({file: self._of(batch) for file, batch in item.split(item.file)}, {*item.blank}))

    def merge(self, other: tuple[dict[str, LabelProfile], set[tuple[str, str]]]) -> None:
        for file, profile in other[0].items():
            self.state[0][file].add(profile)
        self.state[1].update(other[1])

    def _of(self, batch: Batch) -> LabelProfile:
        plan, heads, window = self._plan, self._plan.heads, self._window
        ids, spellings = _ids(batch, plan), spellings_of(batch, heads.first_label, plan.limits)
        values = spellings.map(LabelRule.of(heads).name)
        classes, instants = _classes(values, heads), _instants(batch, plan.joining, window)
        is_known, has_id = _is_known(classes, instants, window), ~nulls_of(ids)
        dated = np.empty(0, np.int64)
        if instants is not None:
            _require_times(batch, np.flatnonzero(is_known), instants, plan.joining, window, self._future)
            dated = instants[_has_class(classes) & (instants != NO_TIME)]
        usable = _only(Labels(ids, classes.codes, instants), is_known & has_id)
        without_id = _only(Labels(ids, classes.codes, instants), is_known & ~has_id)
        steps, checksums = step_of_each(usable, window), usable.checksums(classes.values)
        by_value = values.take(rows_where(is_known & has_id)).rows_by_value()
        return LabelProfile(
            len(ids),
            is_numeric(ids),
            len(usable.ids) * (ids.nbytes // max(len(ids), 1) + _BYTES_PER_LABEL),
            Counter(step_of_each(without_id, window).rows_by_value()),
            Counter({name: rows for name, rows in by_value.items() if name is not None}),
            [shown(value) for value in usable.ids[:1].to_pylist()],
            [int(dated.min()), int(dated.max())] if len(dated) else [],
            Counter(categorical_of(steps_of(dated, window)).rows_by_value() if heads.positives_only else {}),
            Counter({step: int(checksums[rows].sum()) for step, rows in steps.split()}),
            Counter(steps.rows_by_value()),
            {*spellings.rows_by_value()} if spellings_matter(heads) else set(),
        )


def outcomes_of(profile: LabelProfile, heads: Heads) -> Outcomes:
    values: list[str | None] = [*profile.classes, *[None] * heads.positives_only]
    classes = _classes(Categorical(np.arange(len(values)), values), heads).values
    return Outcomes((None, *sorted(name for name in classes if name is not None)))


def labels_of(plan: Plan, window: LabelWindow, numeric: bool, outcomes: Outcomes, batch: Batch) -> Labels:
    ids = in_form(_ids(batch, plan), numeric)
    classes = _classes(classes_of(batch, plan.heads.first_label, plan), plan.heads)
    instants, code_of = (
        _instants(batch, plan.joining, window),
        {n: at for at, n in enumerate(outcomes.classes)},
    )
    codes = classes.expand(lambda name: code_of.get(name, 0), np.min_scalar_type(len(code_of)).type)
    labels = _only(Labels(ids, codes, instants), _is_known(classes, instants, window) & ~nulls_of(ids))
    if not labels.classes.all():
        raise InputChangedError("the labels changed while they were read")
    return labels


def step_of_each(labels: Labels, window: LabelWindow) -> Categorical[int]:
    if labels.instants is None:
        return Categorical.constant(BEFORE_ALL, len(labels.ids))
    return categorical_of(steps_of(labels.instants, window))


def _only(labels: Labels, is_wanted: Bools) -> Labels:
    return labels if is_wanted.all() else labels.take(np.flatnonzero(is_wanted))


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
            f"{found(ahead)} dated in the future, such as {example:%Y-%m-%d %H:%M}. They would make recent "
            "days look final. Correct them, or leave them out with --as-of"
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


def _instants(batch: Batch, joining: Joining, window: LabelWindow) -> Ints | None:
    if not joining.label_time:
        return None
    with batch.reading(joining.label_time):
        return instants_of(batch.array(joining.label_time), window)


def _is_known(classes: Categorical[str | None], instants: Ints | None, window: LabelWindow) -> Bools:
    is_known = _has_class(classes)
    return is_known if window.as_of is None or instants is None else is_known & (instants <= window.as_of)


def _has_class(classes: Categorical[str | None]) -> Bools:
    if None not in classes.values:
        return np.ones(len(classes.codes), bool)
    return classes.expand(lambda name: name is not None, np.bool_)
