"""Finding the columns that the settings name, in files and in their folders' names. For every reader."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.groups import segment_values
from binmetrics_spark.errors import InputError, SettingsError, alternatives, quoted, some
from binmetrics_spark.plan import Plan, Reading
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.batch import Batch, Column
from binmetrics_spark.sources.listing import DataFile, TableColumn
from binmetrics_spark.sources.table_types import TableTypes, as_declared
from binmetrics_spark.sources.values import without_views

# A top-level column, then the struct fields below it.
Path = tuple[str, ...]

_CALENDAR_PARTS = ("year", "month", "day", "hour")


def paths_of(schema: pa.Schema) -> list[Path]:
    return [path for path, _ in _all_fields(schema)]


def _all_fields(fields: Iterable[pa.Field], above: Path = ()) -> Iterator[tuple[Path, pa.Field]]:
    for field in fields:
        yield (*above, field.name), field
        if pa.types.is_struct(field.type):
            yield from _all_fields(field.type, (*above, field.name))


def field_at(column: pa.Array, path: Path) -> pa.Array:
    """`column` is the one that the path begins with."""
    return without_views(pc.struct_field(column, list(path[1:])) if path[1:] else column)


def find(name: str, paths: Collection[Path], where: str) -> Path | None:
    """An exact name wins over a struct field, and both over a name in another case."""
    similar = [path for path in paths if ".".join(path).casefold() == name.casefold()]
    exact = [path for path in similar if ".".join(path) == name]
    found = [path for path in exact if len(path) == 1] or exact or similar
    if len(found) > 1:
        candidates = some(quoted(".".join(path)) for path in found)
        raise InputError(
            f"column {quoted(name)} is ambiguous in {where}, which has {candidates}. Spell it exactly, or "
            "rename one"
        )
    return found[0] if found else None


def table_column(name: str, columns: Collection[TableColumn]) -> TableColumn | None:
    by_path = {column.path: column for column in columns}
    path = find(name, by_path, "the table")
    return by_path[path] if path else None


def stored_path(column: TableColumn, schema: pa.Schema, where: str) -> Path | None:
    """Where a file has the table's column, whatever its name was then."""
    if column.field_id is not None and (by_id := dict(_field_ids(schema))):
        return by_id.get(column.field_id)
    if column.stored_as is None:
        raise InputError(
            f"{where} has no field ids, and its table has no name mapping, so its columns cannot be told "
            "apart. Use --reader spark"
        )
    available = paths_of(schema)
    return next(filter(None, (find(".".join(path), available, where) for path in column.stored_as)), None)


def _field_ids(schema: pa.Schema) -> Iterator[tuple[int, Path]]:
    for path, field in _all_fields(schema):
        if number := (field.metadata or {}).get(b"PARQUET:field_id"):
            yield int(number), path


def find_in_folders(name: str, folder_columns: Iterable[str]) -> str | None:
    found = find(name, [(column,) for column in folder_columns], "a partition folder")
    return found[0] if found else None


def folder_values(partition: str, names: Iterable[str]) -> dict[str, str | None]:
    """Of those columns that the partition's folders give. As in Spark, they hide a file's own."""
    values = segment_values(partition)
    return {name: values[column] for name in names if (column := find_in_folders(name, values))}


def is_among(name: str, columns: Iterable[str]) -> bool:
    return name.casefold() in map(str.casefold, columns)


def may_be_absent(name: str, reading: Reading, folder_columns: Iterable[str]) -> bool:
    """Whether a file without the column is read with NULLs there, instead of being refused."""
    if name in reading.required_columns:
        return False
    return name not in reading.period_columns or is_among(name, folder_columns)


def missing(name: str, paths: Iterable[Path], where: str, reading: Reading) -> InputError:
    names = list(dict.fromkeys(".".join(path) for path in paths))
    advice = alternatives(name, names, 20)
    if name in reading.period_columns and {"year", "month", "day"} <= {name.casefold() for name in names}:
        advice += " For dates in year, month and day, use --period day."
    advice += reading.advice.get(name, "")
    return InputError(f"there is no column {quoted(name)} in {where}.{advice}")


def with_calendar_parts(plan: Plan, names: Iterable[str]) -> Plan:
    """A `day` beside a `year` and a `month` is a day of that month."""
    period, known = (plan.timing.period or "").casefold(), {name.casefold() for name in names}
    if period not in _CALENDAR_PARTS or period not in known:
        return plan
    larger = [part for part in _CALENDAR_PARTS[: _CALENDAR_PARTS.index(period)] if part in known]
    return plan.changed(period=",".join([*larger, plan.timing.period or ""]))


def fitted(plan: Plan, paths: Collection[Path]) -> Plan:
    """The plan, with what its settings leave open decided by the input's columns."""
    if plan.heads.prediction and plan.heads.score == Settings.score and not find("score", paths, "the input"):
        plan = plan.changed(score=())
    if plan.heads.model_column and plan.heads.score and plan.heads.prediction:
        raise SettingsError(
            "`model_column` takes a `score` or a `prediction`, not both. Set one of them to ''"
        )
    return with_calendar_parts(plan, (path[0] for path in paths))


def with_types(plan: Plan, types: TableTypes) -> Plan:
    found = {name: find(name, types, "the table") for name in plan.reading.columns}
    return replace(plan, column_types={name: types[path] for name, path in found.items() if path})


def batch_of_files(
    columns: Mapping[str, pa.Array],
    files: Categorical[DataFile],
    reading: Reading,
    blank: frozenset[tuple[str, str]],
) -> Batch:
    """A wanted column that is not among `columns` comes from the folders, or is NULL."""
    partitions = files.map(lambda file: file.partition)

    def from_folders(name: str) -> Column:
        return partitions.map(lambda at: folder_values(at, [name]).get(name))

    filled = {
        name: as_declared(columns[name], name, reading) if name in columns else from_folders(name)
        for name in reading.columns
    }
    return Batch(filled, files.map(lambda file: str(file.location)), partitions, blank)
