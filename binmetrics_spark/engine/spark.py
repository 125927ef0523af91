"""The tasks on Spark, as DataFrames so that Spark Connect works.

Whatever a task yields travels as one wide row, so Spark moves few rows.
"""

import pickle
import re
import threading
import traceback
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import chain, count, groupby
from typing import Any, NamedTuple, TypeAlias, cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from binmetrics_spark.counts.arrays import bundles
from binmetrics_spark.engine.dataset import (
    Collect,
    Dataset,
    Engine,
    Outputs,
    Persist,
    Shuffle,
    Shuffled,
    Step,
    pickled,
    set_task_index,
    task_index,
    through_steps,
)
from binmetrics_spark.errors import BinmetricsError

_BATCH_BYTES = 8 << 20
# A short job may end by itself, because Spark logs each task that it kills.
_CANCEL_SECONDS = 1.5
_MESSAGE = pa.schema({"kind": pa.string(), "slot": pa.int64(), "origin": pa.int64(), "body": pa.binary()})
# What is persisted has its topic as its kind.
_SHUFFLED, _COLLECTED, _FAILED = "_shuffled", "_collected", "_failed"


class _Message(NamedTuple):
    kind: str
    slot: int  # negative for what only passes through
    origin: int
    body: bytes | memoryview


class _Failure(NamedTuple):
    stage: int
    error: BinmetricsError | str  # any other error comes as its traceback


_Reported: TypeAlias = "Accumulator[list[_Failure]] | None"


class _Stage(NamedTuple):
    number: int
    attempts: int
    reported: _Reported


class SparkEngine(Engine):
    name = "spark"
    session: SparkSession

    def __init__(self, session: SparkSession) -> None:
        self.session, self.cores, self._stages = session, _cores(session), count()

    def read(self, persisted: Sequence[Any], topics: Collection[str], tasks: int) -> Dataset[Any]:
        chosen = _union(persisted).where(F.col("kind").isin(list(topics))).coalesce(tasks)
        return Dataset(chosen, tasks, (lambda batches: (pickle.loads(m.body) for m in _received(batches)),))

    def spark_to(self, purpose: str) -> SparkSession:
        return self.session

    def to_frame(self, tables: Dataset[pa.Table], schema: pa.Schema) -> DataFrame:
        """Of a dataset without a shuffle."""
        frame, steps = self._input(tables)

        def rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (batch for table in through_steps(batches, steps) for batch in table.to_batches())

        return frame.mapInArrow(rows, spark_schema(schema))

    def _run(self, dataset: Dataset[Any], persists: bool) -> Outputs:
        with _cancelled_after_failure(self.session) as reported:
            frame = self._stage(dataset, reported)
            if persists:
                frame = frame.localCheckpoint()
            rows = (
                frame.where(F.col("kind").isin(_COLLECTED, _FAILED))
                .select("origin", "kind", "body")
                .collect()
            )
        collected, failures = defaultdict(list), []
        for _, kind, body in sorted(rows, key=lambda row: row[0]):
            if kind == _FAILED:
                failures.append(pickle.loads(body))
            else:
                topic, content = pickle.loads(body)
                collected[topic].append(content)
        if failures:
            raise _cause(failures)
        return Outputs(collected, frame if persists else None)

    def _progress(self) -> tuple[int, int]:
        if _is_connect(self.session):  # it has no context to ask
            return 0, 0
        tracker = self.session.sparkContext.statusTracker()
        stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
        return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)

    def _stage(self, dataset: Dataset[Any], reported: _Reported) -> DataFrame:
        frame, steps = self._input(dataset, reported)
        is_shuffled = isinstance(dataset.origin, Shuffled)
        task = partial(_task, steps, is_shuffled, _Stage(next(self._stages), self._attempts, reported))
        return frame.mapInArrow(lambda batches: task(batches), spark_schema(_MESSAGE))

    def _input(self, dataset: Dataset[Any], reported: _Reported = None) -> tuple[DataFrame, Sequence[Step]]:
        origin, tasks = dataset.origin, dataset.tasks
        if isinstance(origin, list):
            # Every task receives all shares, so they are packed and it unpacks only its own.
            packed = [zlib.compress(pickled(share), 1) for share in origin]
            indices = self.session.range(len(packed), numPartitions=tasks)
            return indices, (partial(_unpack, packed), *dataset.steps)
        if not isinstance(origin, Shuffled):
            return origin, dataset.steps
        sent = _union(
            [
                self._stage(parent, reported).withColumn("parent", F.lit(number))
                for number, parent in enumerate(origin.parents)
            ]
        )
        if origin.in_turn and hasattr(type(sent), "repartitionById"):  # from Spark 4.1 on
            shuffled = sent.repartitionById(tasks, F.pmod("slot", F.lit(tasks)).cast("int"))
        else:
            shuffled = sent.repartition(tasks, "slot")
        return shuffled.sortWithinPartitions("slot", "parent", "origin").drop("parent"), dataset.steps

    @cached_property
    def _attempts(self) -> int:
        """How often Spark tries a task. A local master has that in its name, or else tries once."""
        conf = self.session.conf
        if local := re.fullmatch(r"local(\[[^,]*(,(.*))?\])?", conf.get("spark.master", None) or ""):
            return int(local[3] or 1)
        return int(conf.get("spark.task.maxFailures", None) or 4)


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema)


def _cause(failures: Iterable[_Failure]) -> Exception:
    """Later stages went on with part of their input, so only the earliest failure is a cause."""
    error = min(failures, key=lambda failure: failure.stage).error
    return error if isinstance(error, BinmetricsError) else RuntimeError(f"a task failed:\n{error}")


@contextmanager
def _cancelled_after_failure(session: SparkSession) -> Iterator[_Reported]:
    """Spares a refused job the rest of its scan, and raises the cause. Connect cannot do this."""
    if _is_connect(session):
        yield None
        return
    context, tag, done = session.sparkContext, f"binmetrics-{uuid.uuid4().hex}", threading.Event()
    joining: Any = AddingAccumulatorParam(cast("Any", []))
    reported = context.accumulator(list[_Failure](), joining)

    def watch() -> None:
        while not done.wait(_CANCEL_SECONDS):
            if reported.value and not done.wait(_CANCEL_SECONDS):
                context.cancelJobsWithTag(tag)

    context.addJobTag(tag)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield reported
    except Exception:
        if not reported.value:
            raise
        raise _cause(reported.value) from None
    finally:
        done.set()
        context.removeJobTag(tag)


def _task(
    steps: Sequence[Step], is_shuffled: bool, stage: _Stage, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context
    set_task_index(context.partitionId())
    messages = _after_shuffle(batches, steps) if is_shuffled else _messages(batches, steps)
    messages = _or_failure(messages, stage, context.attemptNumber() + 1 < stage.attempts)
    for bundle in bundles(messages, lambda message: len(message.body), _BATCH_BYTES):
        yield pa.record_batch(list(map(list, zip(*bundle, strict=True))), schema=_MESSAGE)


def _or_failure(messages: Iterator[_Message], stage: _Stage, has_retries: bool) -> Iterator[_Message]:
    """An error is sent as a message, because Spark would print a raised one with its own stack."""
    try:
        yield from messages
    except Exception as error:
        is_refusal = isinstance(error, BinmetricsError) and not isinstance(error.__context__, OSError)
        if has_retries and not is_refusal:
            raise
        failure = _Failure(
            stage.number, error if isinstance(error, BinmetricsError) else traceback.format_exc()
        )
        if stage.reported:
            stage.reported.add([failure])
        task = task_index()
        yield _Message(_FAILED, -1 - task, task << 32, pickled(failure))


def _after_shuffle(batches: Iterator[pa.RecordBatch], steps: Sequence[Step]) -> Iterator[_Message]:
    for is_shuffled, messages in groupby(_received(batches), lambda message: message.slot >= 0):
        if is_shuffled:
            slots = groupby(messages, lambda message: message.slot)
            yield from _messages(
                ((slot, (pickle.loads(m.body) for m in sent)) for slot, sent in slots), steps
            )
        else:
            yield from messages


def _messages(items: Iterable[Any], steps: Sequence[Step]) -> Iterator[_Message]:
    task = task_index()
    for origin, output in enumerate(through_steps(items, steps), task << 32):
        match output:
            case Shuffle(slot, body):
                yield _Message(_SHUFFLED, slot, origin, pickled(body))
            case Persist(topic, body):
                yield _Message(topic, -1 - task, origin, pickled(body))
            case _:
                assert isinstance(output, Collect)
                yield _Message(_COLLECTED, -1 - task, origin, pickled(tuple(output)))


def _received(batches: Iterator[pa.RecordBatch]) -> Iterator[_Message]:
    for batch in batches:
        bodies = (memoryview(body.as_buffer()) for body in batch.column(3))
        yield from map(_Message, *(batch.column(at).to_pylist() for at in range(3)), bodies)


def _unpack(packed: Sequence[bytes], batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
    for index in chain.from_iterable(batch.column(0).to_pylist() for batch in batches):
        yield from pickle.loads(zlib.decompress(packed[index]))


def _union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.union(right), frames)


def _cores(session: SparkSession) -> int:
    if not _is_connect(session):
        return session.sparkContext.defaultParallelism
    # Connect has no context to ask, but a range gets one partition per core.
    return int(session.range(100_000).select(F.spark_partition_id()).tail(1)[0][0]) + 1


def _is_connect(session: SparkSession) -> bool:
    return "connect" in type(session).__module__
