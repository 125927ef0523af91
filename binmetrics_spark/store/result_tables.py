"""A run's result tables: files in its folder, or parts that an engine holds."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from binmetrics_spark.counts.arrays import rows_by_code, run_starts, spans
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.weeks import Period, is_dated
from binmetrics_spark.engine.dataset import Collect, Dataset, Engine, Persist, share_out, task_index
from binmetrics_spark.engine.session import DataFrame, SparkSession
from binmetrics_spark.errors import OutputChangedError, OutputError, first_line, some, warn
from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.store.layout import RunFolders, file_name, is_own, week_of_file
from binmetrics_spark.store.parquet import parquet_bytes
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.reading import Where, kept, matching
from binmetrics_spark.tables.schemas import SCHEMAS

_FILE_ROWS = 1 << 19
# A task goes on while so many files wait for the disk or the network.
_FILES_AT_ONCE = 4
WRITTEN = "written"


class FileLayout(NamedTuple):
    """Where a run's rows go."""

    run: RunFolders
    weeks: Mapping[Period, str]  # the periods that it lacks share one file
    earlier: RunFolders | None  # whose files may turn out the same


def write_parts(layout: FileLayout, stage: int, outputs: Iterator[Any]) -> Iterator[Any]:
    """A stage's last step: writes the result rows among its outputs, and passes the others on."""
    with ThreadPoolExecutor(_FILES_AT_ONCE, "binmetrics-writer") as pool:
        writer = _TableWriter(layout, f"{stage}-{task_index()}", pool)
        for output in outputs:
            if isinstance(output, TablePart):
                writer.add(output)
            else:
                yield output
        writer.close()
    if writer.written:
        yield Collect(WRITTEN, writer.written)


def persist_parts(outputs: Iterator[Any]) -> Iterator[Any]:
    """The same for a run without a folder."""
    return (
        Persist(output.name, output.decoded) if isinstance(output, TablePart) else output
        for output in outputs
    )


class _TableWriter:
    """Each task writes its own files, under names that a retry writes again."""

    def __init__(self, layout: FileLayout, stem: str, pool: Executor) -> None:
        self._run, self._weeks, self._earlier = layout
        self._stem, self.written = stem, list[str]()
        self._pool, self._storing = pool, deque[Future[None]]()
        self._held: dict[str, list[TablePart]] = defaultdict(list)
        self._rows: dict[str, int] = defaultdict(int)
        self._files: dict[str, int] = defaultdict(int)

    def add(self, part: TablePart) -> None:
        self._held[part.name].append(part)
        self._rows[part.name] += len(part.rows)
        if self._rows[part.name] >= _FILE_ROWS:
            self._write(part.name)

    def close(self) -> None:
        for name in list(self._held):
            self._write(name)
        self._wait(leaving=0)

    def _wait(self, leaving: int) -> None:
        while len(self._storing) > leaving:
            self._storing.popleft().result()

    def _write(self, name: str) -> None:
        if not self._run.marker.exists():
            raise OutputError(
                f"an executor does not see this run in {self._run.output}. "
                "The output must be on storage that the driver and all executors share"
            )
        by_week = defaultdict(list)
        for part in self._held.pop(name):
            for week, of_week in _by_week(part.rows, self._weeks):
                by_week[week].append(of_week)
        texts = [field.name for field in SCHEMAS[name] if field.type == pa.string()]
        keys = [*texts, "segment_values.key_value.key", "segment_values.key_value.value"]
        for week, parts in by_week.items():
            rows = pa.concat_tables(parts).unify_dictionaries()
            # Without Arrow's own schema, coded keys are read as the text that they stand for.
            content = parquet_bytes(rows, use_dictionary=keys, write_statistics=texts, store_schema=False)
            file = file_name("-".join(filter(None, [week, self._stem, str(self._files[name])])))
            if not self._link_if_same(name, file, content):
                self._wait(leaving=_FILES_AT_ONCE - 1)
                self._storing.append(self._pool.submit((self._run.folder(name) / file).put, content))
            self.written.append(listed_name(name, file))
        self._files[name] += 1
        self._rows[name] = 0

    def _link_if_same(self, table: str, file: str, content: pa.Buffer) -> bool:
        if not (self._earlier and self._run.output.is_local):
            return False
        try:
            is_same = (self._earlier.folder(table) / file).get().equals(content)
        except OSError:
            return False
        return is_same and not self._run.folder(table).link_from(self._earlier.folder(table), [file])


def _by_week(rows: pa.Table, weeks: Mapping[Period, str]) -> Iterator[tuple[str, pa.Table]]:
    """It is quick if the rows of one period come together, and copies nothing if those of a week do."""
    if not (weeks and len(rows)):
        yield "", rows
        return
    columns = [rows[name].combine_chunks() for name in ("grain", "period")]
    coded = (column.dictionary_encode().indices.to_numpy() for column in columns)
    ends = np.append(run_starts(*coded)[1:], len(rows))
    periods = zip(*(column.take(ends - 1).to_pylist() for column in columns), strict=True)
    code_of: dict[str, int] = {}
    codes = np.array([code_of.setdefault(weeks.get(period, ""), len(code_of)) for period in periods])
    sizes, names = np.diff(ends, prepend=0), list(code_of)
    for code, runs in rows_by_code(codes, len(names)):
        starts = ends[runs] - sizes[runs]
        is_one_piece = runs[-1] - runs[0] < len(runs)
        yield (
            names[code],
            rows[starts[0] : ends[runs[-1]]] if is_one_piece else rows.take(spans(starts, sizes[runs])),
        )


def listed_name(table: str, file: str) -> str:
    """As a commit lists a result file."""
    return f"{table}/{file}"


def complete_tables(run: RunFolders, names: Sequence[str], written: Collection[str]) -> list[str]:
    """Leaves just the files that accepted tasks have written, and returns them."""
    files = ((name, file) for name in names for file in run.names_in(name) if is_own(file))
    present = {listed_name(*pair): pair for pair in files}
    expected = {file for file in written if file.partition("/")[0] in names}
    if lost := expected - present.keys():
        raise OutputChangedError(f"{min(lost)} was removed from {run.output} during this run")
    with as_output_error(run.output):
        for name, file in (present[listed] for listed in present.keys() - expected):
            (run.folder(name) / file).remove()
    # A table without rows still needs a file, or readers cannot tell its columns.
    for name in {*names} - {file.partition("/")[0] for file in expected}:
        (run.folder(name) / file_name("empty")).put(parquet_bytes(SCHEMAS[name].empty_table()))
        expected.add(listed_name(name, file_name("empty")))
    return sorted(expected)


@dataclass(frozen=True)
class FolderTables:
    run: RunFolders
    listed: Collection[str] | None  # the run's files; unknown in format version 1
    absent: Collection[str] = ()  # tables that are newer than the run, and so empty

    def read(self, name: str, where: Where | None, columns: Sequence[str] | None) -> pa.Table:
        files = self._files(name)
        if any([*(where or {}).get(column, ())] == [ALL] for column in ("grain", "period")):
            files = [file for file in files if not is_dated(week_of_file(file.name) or "")]
        paths = [location.arrow_path for location in files]
        try:
            table = ds.dataset(paths, SCHEMAS[name], "parquet", self.run.output.filesystem)
            return table.to_table(columns and list(columns), matching(where))
        except (OSError, pa.ArrowInvalid) as error:
            raise OutputError(f"cannot read {self.run.folder(name)}: {first_line(error)}") from None

    def frame(self, spark: SparkSession, name: str) -> DataFrame:
        from binmetrics_spark.engine.spark import SparkEngine, spark_schema

        if name in self.absent:
            return spark.createDataFrame([], spark_schema(SCHEMAS[name]))
        if not self.run.output.is_local:  # Spark may lack the jars or the keys with which PyArrow wrote
            engine = SparkEngine(spark)
            return engine.to_frame(self.parts(engine, [name]).map(lambda part: part.rows), SCHEMAS[name])
        # Spark 3.5 would refuse a placeholder such as 0001-01-01, not knowing whose calendar it is in.
        reader = spark.read.options(recursiveFileLookup=True, datetimeRebaseMode="CORRECTED")
        reader = reader.schema(spark_schema(SCHEMAS[name]))
        return reader.parquet(*(location.spark_path for location in self._files(name)))

    def parts(self, engine: Engine, names: Sequence[str]) -> Dataset[TablePart]:
        files = [(name, location) for name in names for location in self._files(name)]

        def load(files: Iterator[tuple[str, StoragePath]]) -> Iterator[TablePart]:
            for name, location in files:
                rows = pq.ParquetFile(pa.BufferReader(location.get())).read()
                for field in SCHEMAS[name]:
                    if field.name not in rows.column_names:  # newer than the run
                        rows = rows.append_column(field, pa.nulls(len(rows), field.type))
                yield TablePart(name, rows.cast(SCHEMAS[name]))

        return Dataset.of(share_out(files, [1] * len(files), engine.cores)).through(load)

    def _files(self, name: str) -> list[StoragePath]:
        if name in self.absent:
            return []
        folder, present = self.run.folder(name), self.run.names_in(name)
        expected = set(filter(is_own, present))
        if not expected:
            raise OutputError(f"{folder} has been removed. Restore it, or run the job again")
        if self.listed is not None:
            expected = {
                file for table, _, file in (listed.partition("/") for listed in self.listed) if table == name
            }
        if lost := sorted(expected - present):
            raise OutputError(f"{folder} lacks {some(lost, 3)}. Restore that, or run the job again")
        if extra := sorted(file for file in present - expected if file.endswith(".parquet")):
            warn(
                "%s has files that no run wrote, which SQL readers would count: %s. Remove them",
                folder,
                some(extra, 3),
            )
        return [folder / file for file in sorted(expected)]


@dataclass(frozen=True)
class MemoryTables:
    engine: Engine
    persisted: Sequence[Any]

    def read(self, name: str, where: Where | None, columns: Sequence[str] | None) -> pa.Table:
        names = list(columns or SCHEMAS[name].names)
        rows = self.parts(self.engine, [name]).map(lambda part: kept(part.rows, where).select(names))
        return pa.concat_tables([SCHEMAS[name].empty_table().select(names), *self.engine.collect(rows)])

    def frame(self, spark: SparkSession, name: str) -> DataFrame:
        from binmetrics_spark.engine.spark import SparkEngine

        tables = self.parts(self.engine, [name]).map(lambda part: part.rows)
        if isinstance(self.engine, SparkEngine):
            return self.engine.to_frame(tables, SCHEMAS[name])
        return SparkEngine(spark).to_frame(Dataset.of([self.engine.collect(tables)]), SCHEMAS[name])

    def parts(self, engine: Engine, names: Sequence[str]) -> Dataset[TablePart]:
        return engine.read(self.persisted, names, engine.cores)
