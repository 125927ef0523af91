"""The tasks on Spark, as DataFrames so that Spark Connect works.

Whatever a task yields travels pickled in wide rows, so Spark moves few of them.
"""

import gc
import pickle
import re
import sys
import threading
import traceback
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from itertools import chain, count, groupby
from typing import Any, NamedTuple, TypeAlias, cast

import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from binmetrics_spark.counts.arrays import bundles
from binmetrics_spark.engine.configuration import spark_setting, unless_forbidden
from binmetrics_spark.engine.dataset import (
    Collect,
    Dataset,
    Engine,
    Outputs,
    Persist,
    Shards,
    Shuffle,
    Shuffled,
    Step,
    pickled,
    set_task_index,
    task_index,
    through_steps,
)
from binmetrics_spark.engine.session import is_connect, release_of
from binmetrics_spark.errors import BinmetricsError

_BATCH_BYTES = 8 << 20
# Cutting a body into pieces costs two more copies of it.
_MOST_WHOLE_BYTES = 32 << 20
_MOST_HANDED_BYTES = 3 << 29  # Arrow's limit is 2 GB
_MOST_CORES_ASKED_FOR = 256
_LOCAL_MASTER = re.compile(r"local(\[[^,]*(,(.*))?\])?")
# A short job may end by itself, because Spark logs each task that it kills.
_CANCEL_SECONDS = 1.5
_MESSAGE = pa.schema({"kind": pa.string(), "shard": pa.int64(), "origin": pa.int64(), "body": pa.binary()})
# What is persisted has its topic as its kind. A long body is shuffled in pieces, of which all but the last
# are continued.
_SHUFFLED, _CONTINUED, _COLLECTED, _FAILED = "_shuffled", "_continued", "_collected", "_failed"


class _Message(NamedTuple):
    kind: str
    shard: int  # negative for what only passes through
    origin: int
    body: bytes | memoryview


class _Failure(NamedTuple):
    stage: int
    error: BinmetricsError | str  # any other error comes as its traceback


_Reported: TypeAlias = "Accumulator[list[_Failure]] | None"


class _Stage(NamedTuple):
    number: int
    attempts: int
    piece_bytes: int
    reported: _Reported


class SparkEngine(Engine):
    name = "spark"
    session: SparkSession

    def __init__(self, session: SparkSession) -> None:
        self.session, self.cores, self._stages = session, _cores(session), count()
        self._kept: dict[object, DataFrame] = {}

    def read(self, persisted: Sequence[Any], topics: Collection[str], tasks: int) -> Dataset[Any]:
        chosen = _union(persisted).where(F.col("kind").isin(list(topics))).coalesce(tasks)
        return Dataset(chosen, tasks, (lambda batches: (pickle.loads(m.body) for m in _received(batches)),))

    def release(self, kept: Dataset[Any]) -> None:
        assert isinstance(kept.origin, Shuffled)
        if (frame := self._kept.pop(kept.origin.kept_as, None)) is not None:
            with unless_forbidden():
                frame.unpersist()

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
        if not is_connect(self.session):  # a cluster that scales by itself may have grown
            self.cores = max(self.cores, self.session.sparkContext.defaultParallelism)
        return Outputs(collected, frame if persists else None)

    def _progress(self) -> tuple[int, int]:
        if is_connect(self.session):  # it has no context to ask
            return 0, 0
        tracker = self.session.sparkContext.statusTracker()
        stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
        return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)

    def _stage(self, dataset: Dataset[Any], reported: _Reported) -> DataFrame:
        frame, steps = self._input(dataset, reported)
        is_shuffled = isinstance(dataset.origin, Shuffled)
        stage = _Stage(next(self._stages), self._attempts, self._piece_bytes, reported)
        task = partial(_task, steps, is_shuffled, stage)
        return frame.mapInArrow(lambda batches: task(batches), spark_schema(_MESSAGE))

    def _input(self, dataset: Dataset[Any], reported: _Reported = None) -> tuple[DataFrame, Sequence[Step]]:
        origin, tasks = dataset.origin, dataset.tasks
        if isinstance(origin, list):
            indices = self.session.range(len(origin), numPartitions=tasks)
            return indices, (partial(_unpack, replace(dataset, steps=()).by_task()), *dataset.steps)
        if not isinstance(origin, Shuffled):
            return origin, dataset.steps
        if (shards := self._kept.get(origin.kept_as)) is None:
            shards = self._shuffled(origin, tasks, reported)
            if origin.kept_as:
                with unless_forbidden():
                    self._kept[origin.kept_as] = shards = shards.persist(StorageLevel.DISK_ONLY)
        return shards, dataset.steps

    def _shuffled(self, origin: Shuffled, tasks: int, reported: _Reported) -> DataFrame:
        sent = _union(
            [
                self._stage(parent, reported).withColumn("parent", F.lit(number))
                for number, parent in enumerate(origin.parents)
            ]
        )
        if origin.in_turn and _repartitions_by_id(sent):
            shuffled = sent.repartitionById(tasks, F.pmod("shard", F.lit(tasks)).cast("int"))
        else:
            shuffled = sent.repartition(tasks, "shard")
        return shuffled.sortWithinPartitions("shard", "parent", "origin").drop("parent")

    @cached_property
    def _attempts(self) -> int:
        """How often Spark tries a task. A local master has that in its name, or else tries once."""
        if local := _LOCAL_MASTER.fullmatch(spark_setting(self.session, "spark.master") or ""):
            return int(local[3] or 1)
        return int(spark_setting(self.session, "spark.task.maxFailures") or 4)

    @property
    def _piece_bytes(self) -> int:
        """Spark hands Python a number of rows at once, and their bodies must fit one Arrow array."""
        rows = int(spark_setting(self.session, "spark.sql.execution.arrow.maxRecordsPerBatch") or 10_000)
        return _MOST_HANDED_BYTES // rows if rows > 0 else _BATCH_BYTES


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema)


def _cause(failures: Iterable[_Failure]) -> Exception:
    """Later stages went on with part of their input, so only the earliest failure is a cause."""
    error = min(failures, key=lambda failure: failure.stage).error
    return error if isinstance(error, BinmetricsError) else RuntimeError(f"a task failed:\n{error}")


@contextmanager
def _cancelled_after_failure(session: SparkSession) -> Iterator[_Reported]:
    """Spares a refused job the rest of its scan, and raises the cause. Connect cannot do this."""
    if is_connect(session):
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
    _freeze_imports(len(sys.modules))
    run = partial(_messages, steps=steps, piece_bytes=stage.piece_bytes)
    messages = _after_shuffle(batches, run) if is_shuffled else run(batches)
    messages = _or_failure(messages, stage, context.attemptNumber() + 1 < stage.attempts)
    for bundle in bundles(messages, lambda message: len(message.body), _BATCH_BYTES):
        *keys, bodies = map(list, zip(*bundle, strict=True))
        # PyArrow never releases a memoryview that it has converted, nor what that looks at.
        yield pa.record_batch([*keys, list(map(bytes, bodies))], schema=_MESSAGE)


@cache
def _freeze_imports(modules: int) -> None:
    """Spark's worker collects garbage after every task. The next waits a tenth of a second if that has to
    search all that Numba and PyArrow have imported. Frozen cycles stay for good, so only new modules count.
    """
    gc.freeze()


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


def _after_shuffle(
    batches: Iterator[pa.RecordBatch], run: Callable[[Shards], Iterator[_Message]]
) -> Iterator[_Message]:
    for is_shuffled, messages in groupby(_received(batches), lambda message: message.shard >= 0):
        if is_shuffled:
            yield from run((shard, _bodies(sent)) for shard, sent in groupby(messages, lambda m: m.shard))
        else:
            yield from messages


def _bodies(messages: Iterable[_Message]) -> Iterator[Any]:
    pieces: list[bytes | memoryview] = []
    for message in messages:
        pieces.append(message.body)
        if message.kind != _CONTINUED:
            body, pieces = b"".join(pieces) if pieces[1:] else pieces[0], []
            yield pickle.loads(body)


def _messages(items: Iterable[Any], steps: Sequence[Step], piece_bytes: int) -> Iterator[_Message]:
    task = task_index()
    origins = count(task << 32)
    for output in through_steps(items, steps):
        match output:
            case Shuffle(shard, body):
                content = pickled(body)
                step = piece_bytes if len(content) > _MOST_WHOLE_BYTES else len(content)
                for start in range(0, len(content), step):
                    kind = _CONTINUED if start + step < len(content) else _SHUFFLED
                    yield _Message(kind, shard, next(origins), content[start : start + step])
            case Persist(topic, body):
                yield _Message(topic, -1 - task, next(origins), pickled(body))
            case _:
                assert isinstance(output, Collect)
                yield _Message(_COLLECTED, -1 - task, next(origins), pickled(tuple(output)))


def _received(batches: Iterator[pa.RecordBatch]) -> Iterator[_Message]:
    for batch in batches:
        bodies = (memoryview(body.as_buffer()) for body in batch.column(3))
        yield from map(_Message, *(batch.column(at).to_pylist() for at in range(3)), bodies)


def _unpack(share_of: Callable[[int], Iterator[Any]], batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
    for index in chain.from_iterable(batch.column(0).to_pylist() for batch in batches):
        yield from share_of(index)


def _union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.union(right), frames)


def _cores(session: SparkSession) -> int:
    """Under dynamic allocation, executors come only if there are tasks for them."""
    if is_connect(session):  # it has no context to ask, but a range gets one partition per core
        present = int(session.range(100_000).select(F.spark_partition_id()).tail(1)[0][0]) + 1
    else:
        present = session.sparkContext.defaultParallelism
    setting = partial(spark_setting, session)
    is_dynamic = (setting("spark.dynamicAllocation.enabled") or "").lower() == "true"
    if not is_dynamic or _LOCAL_MASTER.fullmatch(setting("spark.master") or ""):
        return present
    executors = int(setting("spark.dynamicAllocation.maxExecutors") or _MOST_CORES_ASKED_FOR)
    return max(present, min(executors * int(setting("spark.executor.cores") or 1), _MOST_CORES_ASKED_FOR))


def _repartitions_by_id(frame: DataFrame) -> bool:
    """From Spark 4.1 on. A Connect client and its server may differ."""
    return release_of(frame.sparkSession) >= (4, 1) and hasattr(type(frame), "repartitionById")
