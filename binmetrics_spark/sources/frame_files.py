"""A Spark DataFrame that only reads, selects and filters Parquet files, which tasks can open themselves.

That spares the rows their way through the JVM. Whatever Spark might read differently is left to Spark.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.groups import segment_values
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.engine.session import DataFrame, is_connect
from binmetrics_spark.errors import BinmetricsError, InputError, UnreachableError, quoted
from binmetrics_spark.expression import Expression
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.plan import Reading
from binmetrics_spark.sources.arrow_reader import ArrowReader
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.formats.connectors import input_paths
from binmetrics_spark.sources.listing import DataFile
from binmetrics_spark.sources.walking import ArrowWalker
from binmetrics_spark.sources.where.filtering import rows_meeting

_SOURCES = "org.apache.spark.sql.execution.datasources"
# These only choose files, and Spark says which it has chosen.
_KNOWN_OPTIONS = {"path", "paths", "basepath", "mergeschema", "recursivefilelookup", "pathglobfilter"}
_TYPES = {
    **{"byte": pa.int8(), "short": pa.int16(), "integer": pa.int32(), "long": pa.int64()},
    **{"float": pa.float32(), "double": pa.float64(), "boolean": pa.bool_(), "string": pa.string()},
    **{"date": pa.date32(), "timestamp": pa.timestamp("us", "UTC"), "timestamp_ntz": pa.timestamp("us")},
}
_LITERALS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("byte", "short", "integer", "long"), int),
    **{"float": lambda text: float(np.float32(text)), "double": float, "string": str},
    "date": date.fromisoformat,
}
_OPERATORS = {
    **{"And": "and", "Or": "or", "Not": "not", "In": "in", "EqualTo": "=", "EqualNullSafe": "<=>"},
    **{"LessThan": "<", "LessThanOrEqual": "<=", "GreaterThan": ">", "GreaterThanOrEqual": ">="},
}

Node = Mapping[str, Any]


class _LeftToSparkError(Exception):
    pass


@dataclass(frozen=True)
class _Scan:
    stored_as: dict[str, str]  # by the name in the settings
    types: dict[str, pa.DataType]  # by the name in the files or folders
    reading: Reading

    def batches(self, read: Iterator[Batch]) -> Iterator[Batch]:
        try:
            for batch in map(self.typed, read):
                if condition := self.reading.condition:
                    is_met = self.rows_meeting(condition, batch)
                    batch = batch if is_met.all() else batch.filter(is_met)
                if len(batch):
                    nowhere = Categorical.constant("", len(batch))
                    columns = {name: batch.columns[stored] for name, stored in self.stored_as.items()}
                    yield Batch(columns, nowhere, nowhere)
        except InputError as error:  # the job starts again, and then Spark reads
            raise UnreachableError(str(error)) from None

    def rows_meeting(self, condition: Expression, batch: Batch) -> Bools:
        for name in condition.columns:
            # To Spark it is the highest number, and to `where` it is missing.
            if pa.types.is_floating(self.types[name]) and pc.any(pc.is_nan(batch.columns[name])).as_py():
                raise InputError(f"the DataFrame's filter meets NaN in column {quoted(name)}{batch.of_file}")
        return rows_meeting(condition, batch, self.reading)

    def typed(self, batch: Batch) -> Batch:
        columns = {}
        for name, column in batch.columns.items():
            if isinstance(column, Categorical):
                values = pa.array(column.values, pa.string()).cast(self.types[name])
                codes = np.ascontiguousarray(column.codes, np.int32)
                is_coded = values.type == pa.string() and not values.null_count
                column = pa.DictionaryArray.from_arrays(codes, values) if is_coded else values.take(codes)
            elif _kind(column.type) != _kind(self.types[name]):
                raise InputError(
                    f"column {quoted(name)}{batch.of_file} has another type than the DataFrame's"
                )
            columns[name] = column
        return replace(batch, columns=columns)


def batches_of_files(
    engine: Engine, frame: DataFrame, names: Sequence[str], reading: Reading
) -> Dataset[Batch] | None:
    """None unless it is such a frame. `names` are those of its columns in the settings."""
    if is_connect(frame.sparkSession):  # it does not show the plan
        return None
    try:
        return _batches(engine, frame, names, reading)
    except (_LeftToSparkError, BinmetricsError, ValueError):
        return None


def _batches(engine: Engine, frame: Any, names: Sequence[str], reading: Reading) -> Dataset[Batch]:
    plan, steps = frame._jdf.queryExecution().optimizedPlan(), []
    while plan.nodeName() in ("Project", "Filter"):
        steps.append(plan)
        plan = plan.child()
    relation = _plain_parquet(plan)
    _require([step.nodeName() for step in steps] in (["Project"], ["Project", "Filter"]))
    nodes, types = json.loads(steps[0].toJSON()), dict[str, pa.DataType]()
    selected = [_expression(iter(column), types) for column in nodes[0]["projectList"]]
    _require(all(column.operator == "column" for column in selected))
    condition = _expression(iter(nodes[1]["condition"]), types) if steps[1:] else None
    stored_as = {name: column.operands[0] for name, column in zip(names, selected, strict=True)}
    varied = frozenset(stored_as[name] for name in reading.varied_columns & stored_as.keys())
    reading = Reading([*types], [], [], (), (), varied, {}, condition, {}, "UTC", reading.class_values)
    scan, folders = _Scan(stored_as, types, reading), [*relation.partitionSchema().fieldNames()]
    files = _without_ruled_out(_files(engine, frame, relation, folders), folders, scan)
    return ArrowReader(engine).batches(files, folders, reading).through(scan.batches)


def _plain_parquet(leaf: Any) -> Any:
    def is_a(found: Any, name: str) -> bool:
        """Exactly: table formats derive their own from these."""
        return bool(found.getClass().getName() == f"{_SOURCES}.{name}")

    _require(is_a(leaf, "LogicalRelation") and leaf.catalogTable().isEmpty())
    _require(is_a(relation := leaf.relation(), "HadoopFsRelation"))
    _require(is_a(relation.fileFormat(), "parquet.ParquetFileFormat"))
    _require(is_a(relation.location(), "InMemoryFileIndex"))
    _require({*relation.options().keys().mkString(" ").lower().split()} <= _KNOWN_OPTIONS)
    return relation


def _expression(nodes: Iterator[Node], types: dict[str, pa.DataType]) -> Expression:
    """Spark lists each node before its operands. `types` gains the columns."""
    node = next(nodes)
    name, kind = node["class"].rpartition(".")[2], str(node.get("dataType"))
    operands = [_expression(nodes, types) for _ in range(node["num-children"])]
    if name == "AttributeReference" and kind in _TYPES and not node["metadata"]:
        types[node["name"]] = _TYPES[kind]
        return Expression("column", (node["name"],))
    if name == "Literal" and kind in _LITERALS and node["value"] not in (None, "NaN"):
        literal = Expression("literal", (_LITERALS[kind](node["value"]),))
        return Expression("time", (literal,)) if kind == "date" else literal
    if name in ("IsNull", "IsNotNull"):
        is_null = Expression("<=>", (*operands, Expression("literal", (None,))))
        return is_null if name == "IsNull" else Expression("not", (is_null,))
    if name == "Alias":
        return operands[0]
    _require(name in _OPERATORS and (name != "In" or not any(listed.columns for listed in operands[1:])))
    return Expression(_OPERATORS[name], tuple(operands))


def _files(engine: Engine, frame: DataFrame, relation: Any, folders: Sequence[str]) -> list[DataFile]:
    wanted, files = input_paths(frame), []
    for text in relation.location().rootPaths().mkString("\n").splitlines():
        root = locate(text, engine.session)
        for entry in ArrowWalker().files(root):
            if entry.path in wanted:
                parts = {unquote(part.partition("=")[0]): part for part in entry.path.split("/")[:-1]}
                _require(parts.keys() >= {*folders})
                partition = "/".join(parts[name] for name in folders)
                files.append(DataFile(root.at(entry.path), entry.size, entry.modified, partition))
    _require(len(files) == len(wanted) and all(file.size for file in files))
    return sorted(files, key=lambda file: file.location.path)


def _without_ruled_out(files: list[DataFile], folders: Sequence[str], scan: _Scan) -> list[DataFile]:
    """By the parts of the condition that test only folders."""
    of_file = Categorical(np.arange(len(files)), [file.partition for file in files])
    values = [segment_values(file.partition) for file in files]
    columns = {
        name: Categorical(of_file.codes, [own[name] for own in values])
        for name in scan.types.keys() & {*folders}
    }
    batch, is_kept = scan.typed(Batch({**columns}, of_file, of_file)), np.ones(len(files), bool)
    for part in _conjuncts(scan.reading.condition):
        if {*part.columns} <= columns.keys():
            is_kept &= scan.rows_meeting(part, batch)
    _require(bool(is_kept.any()))
    return [files[at] for at in np.flatnonzero(is_kept)]


def _conjuncts(condition: Expression | None) -> list[Expression]:
    if condition and condition.operator == "and":
        return [part for operand in condition.operands for part in _conjuncts(operand)]
    return [condition] if condition else []


def _kind(of: pa.DataType) -> object:
    """Without what makes no difference to the values."""
    of = of.value_type if pa.types.is_dictionary(of) else of
    if pa.types.is_timestamp(of):
        return "timestamp", bool(of.tz)
    return pa.string() if of == pa.large_string() else of


def _require(holds: bool) -> None:
    if not holds:
        raise _LeftToSparkError
