"""Stages of Python work, joined by Spark's shuffle.

A stage's work yields three kinds of things: `Routed` goes to the next stage, a `Note` goes to the
driver, and a `TablePart` is result rows. Each travels as one wide row, so Spark moves few rows.
"""

import base64
import json
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from binmetrics_spark import errors
from binmetrics_spark.counts.arrays import bundles
from binmetrics_spark.spread import Spread, cores_of, spark_schema, spread, tasks_for
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.table_files import TableWriter
from binmetrics_spark.tables.building import TablePart

T = TypeVar("T")

# What one task of a shuffle should receive. Spark may hand it all to Python in one batch.
TASK_BYTES = 96 << 20
_BATCH_BYTES = 8 << 20
_MESSAGE = pa.schema({"kind": pa.string(), "slot": pa.int64(), "origin": pa.int64(), "body": pa.binary()})
_ROUTED, _NOTE = "routed", "note"
_RAISED = re.compile(r"<binmetrics:([\w+/=]+)>")


class Routed(NamedTuple):
    """All bodies of one slot reach the same task, together and in a repeatable order."""

    slot: int
    body: Any


class Note(NamedTuple):
    topic: str
    body: Any


class Kept(NamedTuple):
    """Stays on the executors, for `Finished.kept`."""

    kind: str
    body: Any


Output = Routed | Note | Kept | TablePart
Slots = Iterator[tuple[int, Iterator[Any]]]


@dataclass(frozen=True)
class Finished:
    notes: dict[str, list[Any]]
    frame: DataFrame | None


class Cluster:
    """Without `run`, result rows stay in the executors' memory."""

    def __init__(self, spark: SparkSession, run: RunFolders | None) -> None:
        self.spark, self.run, self.cores = spark, run, cores_of(spark)
        self.table_frames: list[DataFrame] = []
        self._stages = count()

    def tasks_for(self, size: float) -> int:
        return tasks_for(size, TASK_BYTES, self.cores)

    def start(self, items: Spread[T], work: Callable[[Iterator[T]], Iterable[Output]]) -> "Flow":
        load = items.load
        return Flow(self, self.stage(items.frame, lambda batches: work(load(batches))))

    def write(self, parts: Iterable[TablePart]) -> None:
        """For the few rows that the driver makes."""
        if self.run:
            writer = TableWriter(self.run, str(next(self._stages)))
            for part in parts:
                writer.add(part)
            writer.close()
        else:
            self.start(spread(self.spark, [list(parts)]), iter).finish("keeping the tables")

    def stage(self, frame: DataFrame, work: Callable[[Iterator[pa.RecordBatch]], Iterable[Any]]) -> DataFrame:
        run, number = self.run, next(self._stages)

        def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            try:
                messages = _messages(
                    work(batches), TableWriter(run, f"{number}-{task_index()}") if run else None
                )
                for bundle in bundles(messages, lambda message: len(message.body), _BATCH_BYTES):
                    yield pa.record_batch(list(map(list, zip(*bundle, strict=True))), schema=_MESSAGE)
            except errors.BinmetricsError as error:
                # Only the text of an exception survives the way through the JVM.
                sealed = base64.b64encode(json.dumps([type(error).__name__, str(error)]).encode()).decode()
                raise RuntimeError(f"<binmetrics:{sealed}>") from None

        return frame.mapInArrow(task, spark_schema(_MESSAGE))


@dataclass(frozen=True)
class Flow:
    cluster: Cluster
    frame: DataFrame

    def beside(self, other: "Flow") -> "Flow":
        return Flow(self.cluster, self.frame.union(other.frame))

    def then(self, tasks: int, work: Callable[[Slots], Iterable[Output]], in_turn: bool = False) -> "Flow":
        """`in_turn` deals consecutive slots out evenly, which hashing a few large ones does not."""

        def receive(batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
            for is_routed, messages in groupby(_received(batches), lambda message: message.slot >= 0):
                if is_routed:
                    slots = groupby(messages, lambda message: message.slot)
                    yield from work((slot, (pickle.loads(m.body) for m in sent)) for slot, sent in slots)
                else:
                    yield from messages

        if in_turn and hasattr(type(self.frame), "repartitionById"):  # from Spark 4.1 on
            shuffled = self.frame.repartitionById(tasks, F.pmod("slot", F.lit(tasks)).cast("int"))
        else:
            shuffled = self.frame.repartition(tasks, "slot")
        return Flow(
            self.cluster, self.cluster.stage(shuffled.sortWithinPartitions("slot", "origin"), receive)
        )

    def finish(self, doing: str, keeps: bool = False) -> Finished:
        """Run the stages. `keeps` says that some yield `Kept`."""
        errors.log.info("%s", doing, extra={"is_step": True})
        frame, in_memory = self.frame, not self.cluster.run
        with executor_errors():
            if keeps or in_memory:
                frame = frame.localCheckpoint()
            rows = frame.where(F.col("kind") == _NOTE).select("origin", "body").collect()
        if in_memory:
            self.cluster.table_frames.append(frame)
        notes = defaultdict(list)
        for _, body in sorted(rows, key=lambda row: row[0]):
            topic, content = pickle.loads(body)
            notes[topic].append(content)
        return Finished(notes, frame if keeps else None)


def kept(frame: DataFrame, kinds: Iterable[str], tasks: int) -> Spread[Any]:
    """What stages kept. A table's rows are kept under its name."""
    chosen = frame.where(F.col("kind").isin(list(kinds))).coalesce(tasks)
    return Spread(chosen, lambda batches: (pickle.loads(m.body) for m in _received(batches)), tasks)


def task_index() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


@contextmanager
def executor_errors() -> Iterator[None]:
    """Raise on the driver what an executor refused."""
    try:
        yield
    except Exception as failure:
        if not (match := _RAISED.search(str(failure))):
            raise
        kind, message = json.loads(base64.b64decode(match[1]))
        raise getattr(errors, kind)(message) from None


class _Message(NamedTuple):
    kind: str
    slot: int  # negative for what only passes through
    origin: int
    body: bytes | memoryview


def _messages(outputs: Iterable[Output | _Message], writer: TableWriter | None) -> Iterator[_Message]:
    task = task_index()
    for origin, output in enumerate(outputs, task << 32):
        match output:
            case _Message():
                yield output
            case Routed(slot, body):
                yield _Message(_ROUTED, slot, origin, _pickled(body))
            case Note():
                yield _Message(_NOTE, -1 - task, origin, _pickled(tuple(output)))
            case Kept(kind, body):
                yield _Message(kind, -1 - task, origin, _pickled(body))
            case TablePart() if writer:
                writer.add(output)
            case TablePart():
                yield _Message(output.name, -1 - task, origin, _pickled(output))
    if writer:
        writer.close()


def _received(batches: Iterator[pa.RecordBatch]) -> Iterator[_Message]:
    for batch in batches:
        bodies = (memoryview(body.as_buffer()) for body in batch.column(3))
        yield from map(_Message, *(batch.column(at).to_pylist() for at in range(3)), bodies)


def _pickled(body: object) -> bytes:
    return pickle.dumps(body, pickle.HIGHEST_PROTOCOL)


def collect(items: Spread[T]) -> list[T]:
    cluster = Cluster(items.frame.sparkSession, None)
    flow = cluster.start(items, lambda found: (Note("item", item) for item in found))
    return [pickle.loads(row[0])[1] for row in flow.frame.select("body").collect()]
