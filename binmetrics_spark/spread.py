"""Python objects spread over the executors, through the DataFrame API alone so that Spark Connect works."""

import math
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Spread(Generic[T]):
    """`load` runs in each task of `frame`, and turns the task's batches into objects."""

    frame: DataFrame
    load: Callable[[Iterator[pa.RecordBatch]], Iterator[T]]
    tasks: int

    def through(self, step: Callable[[Iterator[T]], Iterable[U]]) -> "Spread[U]":
        load = self.load  # the closure must not hold the frame
        return Spread(self.frame, lambda batches: iter(step(load(batches))), self.tasks)

    def map(self, step: Callable[[T], U]) -> "Spread[U]":
        return self.through(lambda items: map(step, items))


def spread(spark: SparkSession, shares: Sequence[Sequence[T]]) -> Spread[T]:
    """One task for each share."""
    # Every task receives all shares, so they are packed and it unpacks only its own.
    packed = [zlib.compress(pickle.dumps(share), 1) for share in shares]

    def load(batches: Iterator[pa.RecordBatch]) -> Iterator[T]:
        for batch in batches:
            for index in batch.column(0).to_pylist():
                yield from pickle.loads(zlib.decompress(packed[index]))

    tasks = max(len(shares), 1)
    return Spread(spark.range(len(shares), numPartitions=tasks), load, tasks)


def share_out(items: Sequence[T], sizes: Sequence[float], tasks: int) -> list[list[T]]:
    """Consecutive items, in at most `tasks` shares of about equal size."""
    shares: list[list[T]] = [[] for _ in range(tasks)]
    per_task, before = sum(sizes) / tasks or 1, 0.0
    for item, size in zip(items, sizes, strict=True):
        shares[min(int((before + size / 2) / per_task), tasks - 1)].append(item)
        before += size
    return [share for share in shares if share]


def tasks_for(size: float, per_task: float, cores: int) -> int:
    """Whole waves of tasks, so that no core idles at the end; fewer if the work is tiny."""
    waves = math.ceil(size / per_task / cores)
    return max(1, min(waves * cores, math.ceil(size / per_task * 64)))


def cores_of(spark: SparkSession) -> int:
    if "connect" not in type(spark).__module__:
        return spark.sparkContext.defaultParallelism
    # Connect has no context to ask, but a range gets one partition per core.
    return int(spark.range(100_000).select(F.spark_partition_id()).tail(1)[0][0]) + 1


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema)
