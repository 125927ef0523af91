"""An input as the jobs see it, and the choice of its reader."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Protocol

from binmetrics_spark.counts.groups import segment_values
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.engine.session import DataFrame, is_spark_frame
from binmetrics_spark.errors import InputChangedError, InputError, SettingsError, counted, log, quoted
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.arrow_reader import ArrowReader
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.catalog import list_table
from binmetrics_spark.sources.columns import (
    Path,
    find,
    find_in_folders,
    fitted,
    may_be_absent,
    missing,
    with_calendar_parts,
)
from binmetrics_spark.sources.frames import MemoryFrame, csv_refusal
from binmetrics_spark.sources.listing import DataFile, Listing, list_inputs
from binmetrics_spark.sources.spark_errors import as_input_error
from binmetrics_spark.sources.table_formats import read_table
from binmetrics_spark.sources.walking import ArrowWalker, Walker
from binmetrics_spark.sources.where.filtering import filtered, may_match
from binmetrics_spark.store.paths import StoragePath, locate

if TYPE_CHECKING:
    from binmetrics_spark.sources.spark_reader import SparkFrame, SparkReader

# How many files are searched for a column before it is taken for a misspelling.
_FILES_SEARCHED = 50


class Source(Protocol):
    reader: str
    settings: Settings
    # Every partition's files. A frame has one partition, without a name or files.
    partitions: dict[str, list[DataFile]]
    # The partitions that `since`, `until` and `where` do not rule out.
    in_range: list[str]
    files_pruned: int  # by `where`
    empty_files: list[DataFile]  # of zero bytes, and so in no partition

    def batches(self, partitions: Collection[str], settings: Settings | None = None) -> Dataset[Batch]:
        """`settings` may name fewer columns than the source's own."""

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:
        """Refuse, or warn of, the (column, file) pairs that a scan found no values for."""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds all scans: words Spark's errors, and raises if what was read has changed."""
        yield


class FrameSource:
    def __init__(self, frame: "MemoryFrame | SparkFrame", settings: Settings) -> None:
        if settings.reader not in ("auto", frame.name):
            raise SettingsError(f"only {frame.name.title()} can read {frame.subject}. Use --reader auto")
        available = frame.paths()
        self.reader, self.settings = frame.name, fitted(settings, available)
        self.partitions: dict[str, list[DataFile]] = {"": []}
        self.in_range, self.files_pruned, self.empty_files = [""], 0, list[DataFile]()
        self._frame, self._paths = frame, dict[str, Path]()
        for column in self.settings.columns:
            if path := find(column, available, frame.subject):
                self._paths[column] = path
            elif column not in self.settings.optional_columns:
                raise missing(column, available, frame.subject, self.settings)

    def batches(self, partitions: Collection[str], settings: Settings | None = None) -> Dataset[Batch]:
        if not partitions:
            return Dataset.of([])
        return _matching(self._frame.batches(self._paths, self.settings), settings or self.settings)

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:
        """A frame has one schema, so no column can be missing in part."""

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._frame.reading():
            yield


class FileSource:
    def __init__(
        self,
        listing: Listing,
        list_again: Callable[[], Listing | None],
        reader: "ArrowReader | SparkReader",
        settings: Settings,
    ) -> None:
        self.reader, self.partitions = reader.name, listing.partitions
        self.empty_files = [file for file in listing.empty if may_match(file.partition, settings)]
        self._reader, self._list_again, self._folders = reader, list_again, listing.folder_columns
        self._paths_in = cache(reader.paths_in)
        self._read: set[DataFile] = set()
        settings = with_calendar_parts(settings, self._folders)
        timely = [name for name in self.partitions if may_be_in_range(name, settings)]
        self.in_range = [name for name in timely if may_match(name, settings)]
        self.files_pruned = sum(len(self.partitions[name]) for name in {*timely} - {*self.in_range})
        # With nothing in range, history from stored counts may still be.
        files = [file for name in self.in_range for file in self.partitions[name]]
        self.settings = fitted(settings, self._available(files[-1])) if files else settings
        for name in self.settings.descriptive_columns:
            self._require_somewhere(name, files[:: -(len(files) // _FILES_SEARCHED + 1)])

    def batches(self, partitions: Collection[str], settings: Settings | None = None) -> Dataset[Batch]:
        files = [file for name in sorted(partitions) for file in self.partitions[name]]
        self._read.update(files)
        if not files:  # Spark cannot read an empty list
            return Dataset.of([])
        settings = settings or self.settings
        return _matching(self._reader.batches(files, self._folders, settings), settings)

    def review_blank(self, blank: Iterable[tuple[str, str]]) -> None:
        files, lacking = {str(file.location): file for file in self._read}, defaultdict(list)
        for name, where in sorted(blank):
            is_absent = self.reader == "arrow" or not find(name, self._available(files[where]), where)
            if is_absent and not may_be_absent(name, self.settings, self._folders):
                raise missing(name, self._available(files[where]), where, self.settings)
            if is_absent and name.casefold() not in map(str.casefold, self._folders):
                lacking[name].append(where)
        for name, locations in lacking.items():
            number = counted(len(locations), "file")
            log.warning("column %s is NULL in %s without it, such as %s", quoted(name), number, locations[0])

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with self._reader.reading():
                yield
        except InputError:
            self._verify_unchanged()  # a file that is being replaced looks damaged or missing
            raise
        self._verify_unchanged()

    def _verify_unchanged(self) -> None:
        if self._read and (changed := self._read - set((self._list_again() or Listing()).files)):
            raise InputChangedError(
                f"{min(str(file.location) for file in changed)} changed while it was read"
            )

    def _available(self, file: DataFile) -> list[Path]:
        inside = self._paths_in(file)
        return [*inside, *((name,) for name in self._folders if (name,) not in inside)]

    def _require_somewhere(self, name: str, files: list[DataFile]) -> None:
        if not files or name.casefold() in map(str.casefold, self._folders):
            return
        if not any(find(name, self._paths_in(file), str(file.location)) for file in files):
            available = (path for file in files for path in self._available(file))
            raise missing(name, available, "the input", self.settings)


def _matching(batches: Dataset[Batch], settings: Settings) -> Dataset[Batch]:
    return batches.map(partial(filtered, settings)) if settings.condition else batches


def period_of_folder(partition: str, settings: Settings) -> str | None:
    """None if the folders' names do not tell."""
    values, rule = segment_values(partition), PeriodRule(settings)
    columns = [find_in_folders(name, values) for name in settings.period_columns]
    if not columns or None in columns:
        return None
    return rule.of_parts([rule.of_text(values[column or ""]) for column in columns])


def may_be_in_range(partition: str, settings: Settings) -> bool:
    period = period_of_folder(partition, settings) if settings.since or settings.until else None
    return period is None or PeriodRule(settings).in_range(period)


def open_source(
    job: str, engine: Engine, frame: Any, output: StoragePath | None, settings: Settings, use_hadoop: bool
) -> Source:
    """`use_hadoop` says that PyArrow has already failed to reach the files."""
    if is_spark_frame(frame):
        return _spark_frame(engine, frame, "the DataFrame", settings)
    if frame is not None:
        return FrameSource(MemoryFrame(frame, engine), settings)
    walker, reader = _walker_and_reader(engine, settings, use_hadoop)
    inputs = [locate(text, engine.session) for text in settings.input]
    name = f"the table {settings.table}" if settings.table else ", ".join(map(str, inputs))

    def list_files() -> Listing | None:
        if not settings.table:
            return list_inputs(inputs, output, walker, engine)
        with as_input_error(name):
            return list_table(engine.spark_to(f"read {name}"), settings.table, output, walker)

    listing = list_files()
    if listing is None or listing.table:
        table = listing and listing.table
        what = f"the {table.format} table {name}" if table else f"{name}, which is not plain Parquet files"
        spark = engine.spark_to(f"read {what}")
        frame = read_table(spark, table) if table else spark.table(settings.table or "")
        source = _spark_frame(engine, frame, what, settings)
        log.info("Spark reads %s", what)
        return source
    try:
        listing.review(name)
        return FileSource(listing, list_files, reader, settings)
    except InputError as error:
        raise csv_refusal(job, inputs, listing, settings) or error from None


def _spark_frame(engine: Engine, frame: DataFrame, subject: str, settings: Settings) -> Source:
    from binmetrics_spark.sources.spark_reader import SparkFrame

    return FrameSource(SparkFrame(frame, subject, engine.cores), settings)


def _walker_and_reader(
    engine: Engine, settings: Settings, use_hadoop: bool
) -> tuple[Walker, "ArrowReader | SparkReader"]:
    if not (use_hadoop or settings.reader == "spark"):
        return ArrowWalker(), ArrowReader(engine)
    from binmetrics_spark.sources.spark_reader import HadoopWalker, SparkReader

    spark = engine.spark_to("open the files")
    return HadoopWalker(spark) if use_hadoop else ArrowWalker(), SparkReader(spark, engine.cores)
