"""Result tables that were not written, but are held by the executors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from binmetrics_spark.pipeline.cluster import collect, kept
from binmetrics_spark.spread import Spread, cores_of, spark_schema
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.reading import Where, matching
from binmetrics_spark.tables.schemas import SCHEMAS


@dataclass(frozen=True)
class MemoryTables:
    frames: Sequence[DataFrame]

    def read(self, name: str, where: Where | None, columns: Sequence[str] | None) -> pa.Table:
        names = list(columns or SCHEMAS[name].names)
        parts = self.parts(self.frames[0].sparkSession, [name])
        found = collect(parts.map(lambda part: part.rows.filter(matching(where)).select(names)))
        return pa.concat_tables([SCHEMAS[name].empty_table().select(names), *found])

    def frame(self, spark: SparkSession, name: str) -> DataFrame:
        parts = self.parts(spark, [name])
        load = parts.load

        def rows(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (batch for part in load(batches) for batch in part.rows.to_batches())

        return parts.frame.mapInArrow(rows, spark_schema(SCHEMAS[name]))

    def parts(self, spark: SparkSession, names: Sequence[str]) -> Spread[TablePart]:
        return kept(reduce(lambda left, right: left.union(right), self.frames), names, cores_of(spark))
