"""Labels, decisions and vectors of scores, by the `classes` that the settings name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Codes
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.counts.rows import SEVERAL, Status, Statuses
from binmetrics_spark.errors import InputError, counted, quoted, some
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.values import UnsuitableColumnError, is_number, nulls_of, numbers_of, texts_of
from binmetrics_spark.sources.vectors import elements_of, is_list, is_vector, sizes_of

_NO_CLASS = -1


class Classes(NamedTuple):
    """A column of labels or of decisions."""

    names: Categorical[str | None]  # as `classes` spells them
    status: Statuses  # negative wherever a row has its class
    place: Codes | None = None  # in `classes`, if a row has one
    table: Statuses | None = None  # classes x rows, if it may have several

    @property
    def status_of_all(self) -> Statuses:
        """A row is unlabelled as long as one of its classes is."""
        if self.table is None:
            return self.status
        return np.asarray(
            np.maximum(
                self.status, (self.table == Status.UNLABELLED.value).any(axis=0) * np.int8(Status.UNLABELLED)
            )
        )

    def is_at(self, place: int) -> Bools:
        return np.asarray(self.place == place)

    def status_of(self, place: int) -> Statuses:
        own = self.is_at(place).view(np.int8) if self.table is None else self.table[place]
        return np.asarray(np.maximum(self.status, own))


def single_classes(batch: Batch, column: str, written: Categorical[str | None], plan: Plan) -> Classes:
    names, place = _places(written, plan)
    is_null = names.expand(lambda name: name is None, np.bool_)
    is_unknown = (place == _NO_CLASS) & ~is_null
    _refuse_unknown(batch, column, names, is_unknown, np.arange(len(batch)), plan)
    return Classes(names, _status(is_null, is_unknown), place)


def listed_classes(batch: Batch, column: str, plan: Plan) -> Classes:
    """Of a label that is a list of classes, or has a 0 or 1 for each."""
    lists, size = batch.array(column), len(plan.heads.classes)
    is_null, is_unknown, rows = nulls_of(lists), np.zeros(len(batch), bool), np.arange(len(batch))
    if is_vector(lists) or _are_flags(lists, plan):
        _require_size(batch, column, (sizes_of(lists) != size) & ~is_null, plan)
        table = np.array([numbers_of(own)[0] for own in elements_of(lists, size)])
        if (is_other := (~np.isnan(table) & (table != 0) & (table != 1)).any(axis=0)).any():
            raise UnsuitableColumnError(
                f"must hold only 0 and 1, but a row has {batch.example(is_other.argmax())}"
            )
        statuses = np.nan_to_num(table, nan=Status.UNLABELLED).astype(np.int8)
    else:
        rows = np.repeat(rows, sizes_of(lists))
        names, place = _places(texts_of(pc.list_flatten(lists)), plan)
        is_other = (place == _NO_CLASS) & names.expand(lambda name: name is not None, np.bool_)
        _refuse_unknown(batch, column, names, is_other, rows, plan)
        statuses = np.zeros((size, len(batch)), np.int8)
        statuses[place[place != _NO_CLASS], rows[place != _NO_CLASS]] = Status.POSITIVE
        is_unknown[rows[is_other]] = True
    names = Categorical(is_null.view(np.int8), [SEVERAL, None])
    return Classes(names, _status(is_null, is_unknown), table=statuses)


def scores_by_class(batch: Batch, columns: Sequence[str], plan: Plan) -> list[pa.Array]:
    """From one column of vectors, or from a column for each class."""
    size, arrays = len(plan.heads.classes), [*map(batch.array, columns)]
    for column, array in zip(columns, arrays, strict=True):
        if (is_list(array) or is_vector(array)) == (len(columns) > 1) and array.null_count < len(array):
            raise InputError(
                f"column {quoted(column)}{batch.of_file} holds "
                f"{'vectors' if len(columns) > 1 else 'single values'}, and `score` has "
                f"{counted(len(plan.heads.score), 'column')} for {size:,} classes. "
                "Give `score` either one column of numbers for each class, or one vector for each model"
            )
    if len(columns) > 1:
        return arrays
    if arrays[0].null_count == len(batch):
        return [pa.nulls(len(batch))] * size
    with batch.reading(columns[0]):
        _require_size(batch, columns[0], (sizes_of(arrays[0]) != size) & ~nulls_of(arrays[0]), plan)
        return elements_of(arrays[0], size)


def _places(written: Categorical[str | None], plan: Plan) -> tuple[Categorical[str | None], Codes]:
    rule, classes = LabelRule.of(plan.heads), plan.heads.classes
    spelling = dict(zip(map(rule.name, classes), classes, strict=True))
    names = written.map(lambda text: spelling.get(rule.name(text), rule.name(text)))
    place_of: dict[str | None, int] = {name: place for place, name in enumerate(classes)}
    return names, names.expand(lambda name: place_of.get(name, _NO_CLASS), np.int32)


def _status(is_null: Bools, is_unknown: Bools) -> Statuses:
    return np.asarray(is_null * np.int8(Status.UNLABELLED) + is_unknown * np.int8(Status.UNKNOWN_LABEL))


def _are_flags(lists: pa.Array, plan: Plan) -> bool:
    """Zeros and ones may also be the names of classes, but a row names none twice."""
    values = pc.list_flatten(lists)
    if not (is_number(values.type) or pa.types.is_boolean(values.type)):
        return False
    names, place = _places(texts_of(values), plan)
    if not len(values) or np.nanmax(np.abs(numbers_of(values)[0] - 0.5), initial=0) > 0.5:
        return False
    if {*map(LabelRule.of(plan.heads).name, plan.heads.classes)} == {"0", "1"}:
        raise UnsuitableColumnError(
            "may list the classes 0 and 1, or have a 0 or 1 for each. For the first, store them as text. "
            "For the second, give `classes` other names"
        )
    pairs = np.repeat(np.arange(len(lists)), sizes_of(lists)) * len(names.values) + names.codes
    return bool((place == _NO_CLASS).any() or len(np.unique(pairs)) < len(pairs))


def _require_size(batch: Batch, column: str, is_wrong: Bools, plan: Plan) -> None:
    if is_wrong.any():
        size = counted(int(sizes_of(batch.array(column))[row := int(is_wrong.argmax())]), "element")
        raise UnsuitableColumnError(
            f"has a vector of {size}, but `classes` names {len(plan.heads.classes):,}. "
            f"Its row has {batch.example(row)}"
        )


def _refuse_unknown(
    batch: Batch, column: str, names: Categorical[str | None], is_unknown: Bools, rows: Codes, plan: Plan
) -> None:
    """Unless some rows may be skipped. Then their share decides, after the scan."""
    if is_unknown.any() and not plan.limits.max_invalid:
        name = names.values[names.codes[at := int(is_unknown.argmax())]]
        raise InputError(
            f"column {quoted(column)}{batch.of_file} has the value {quoted(str(name)[:60])}, "
            f"which is not in `classes` ({some(plan.heads.classes)}). "
            f"Its row has {batch.example(rows[at])}. "
            "Name the classes as this column spells them, or skip such rows with --max-invalid"
        )
