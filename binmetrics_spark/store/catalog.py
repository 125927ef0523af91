"""The results in a catalog: `<table>_history` holds every run, and the view `<table>` the newest."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from binmetrics_spark.engine.spark import spark_schema
from binmetrics_spark.engine.sql import details, identifier, is_redacted, literal, properties
from binmetrics_spark.errors import OutputError, first_line
from binmetrics_spark.filesystems.paths import StoragePath, locate
from binmetrics_spark.store.commits import committed
from binmetrics_spark.store.layout import RUNS
from binmetrics_spark.tables import schemas

_OWNER = "binmetrics.output"


@dataclass(frozen=True)
class Database:
    spark: SparkSession
    name: str
    output: StoragePath

    def prepare(self) -> None:
        """Create whatever is missing. It shows no rows until a run is published."""
        with self._worded():
            self.spark.sql(f"CREATE DATABASE IF NOT EXISTS {self._named()}")
            existing = {
                row[1] for row in self.spark.sql(f"SHOW TABLES IN {self._named()}").collect() if not row[2]
            }
            own = {RUNS, *schemas.SCHEMAS, *(f"{name}_history" for name in schemas.SCHEMAS)}
            for name in sorted(existing & own):
                self._require_own(name)
            if RUNS not in existing:
                self._create_table(RUNS, RUNS, schemas.RUNS)
            self._add_missing_columns(RUNS, schemas.RUNS)
            for job, tables in schemas.TABLES_OF_JOB.items():
                for name, schema in tables.items():
                    if f"{name}_history" not in existing:
                        self._create_table(f"{name}_history", name, schema)
                    else:
                        self._add_missing_columns(f"{name}_history", schema)
                    if name not in existing:
                        self._create_view(name, job)
                    elif {*schema.names} - {*self.spark.table(self._named(name)).columns}:
                        # A view keeps the columns that it was made with.
                        self.spark.sql(f"ALTER VIEW {self._named(name)} AS {self._newest_rows(name, job)}")

    def publish(self, leaving: Collection[str]) -> None:
        """Register the committed runs. `runs` gains them last and loses them first, so no view is torn."""
        runs = {run_id: job for run_id, job in committed(self.output).items() if run_id not in leaving}
        with self._worded():
            listed = self.spark.sql(f"SHOW PARTITIONS {self._named(RUNS)}").collect()
            registered = {row[0].removeprefix("run_id=") for row in listed}
            new = runs.keys() - registered
            for job, tables in schemas.TABLES_OF_JOB.items():
                for name in tables:
                    self._add(f"{name}_history", [run_id for run_id in new if runs[run_id] == job])
            self._add(RUNS, new)
            # A run that another process has just published is not in our earlier listing, and must stay.
            if gone := registered - (committed(self.output).keys() - set(leaving)):
                for name in (RUNS, *(f"{name}_history" for name in schemas.SCHEMAS)):
                    partitions = ", ".join(_partitions(gone))
                    self.spark.sql(f"ALTER TABLE {self._named(name)} DROP IF EXISTS {partitions}")

    def _add(self, table: str, run_ids: Collection[str]) -> None:
        if run_ids:
            self.spark.sql(
                f"ALTER TABLE {self._named(table)} ADD IF NOT EXISTS {' '.join(_partitions(run_ids))}"
            )

    def _create_table(self, name: str, folder: str, schema: pa.Schema) -> None:
        self.spark.sql(
            f"CREATE TABLE IF NOT EXISTS {self._named(name)} ({_columns(schema)}, run_id string) "
            f"USING parquet PARTITIONED BY (run_id) LOCATION {literal((self.output / folder).uri)} "
            f"{self._ownership}"
        )

    def _add_missing_columns(self, name: str, schema: pa.Schema) -> None:
        """To a table that an earlier release created."""
        known = self.spark.table(self._named(name)).columns
        if lacking := [field for field in schema if field.name not in known]:
            self.spark.sql(f"ALTER TABLE {self._named(name)} ADD COLUMNS ({_columns(pa.schema(lacking))})")

    def _create_view(self, name: str, job: str) -> None:
        view = f"CREATE VIEW IF NOT EXISTS {self._named(name)} {self._ownership}"
        self.spark.sql(f"{view} AS {self._newest_rows(name, job)}")

    def _newest_rows(self, name: str, job: str) -> str:
        return (
            f"SELECT * FROM {self._named(f'{name}_history')} "
            f"WHERE run_id = (SELECT max(run_id) FROM {self._named(RUNS)} WHERE job = {literal(job)})"
        )

    def _require_own(self, name: str) -> None:
        owner = properties(self.spark, self._named(name)).get(_OWNER, "")
        if not (self._has_own_runs() if is_redacted(owner) else owner == self.output.uri):
            raise OutputError(
                f"{self.name}.{name} exists, and does not show {self.output}. "
                "Use another --database, or drop it"
            )

    def _has_own_runs(self) -> bool:
        """Spark never hides a location. `runs` is created first, so it answers for the other tables."""
        location = details(self.spark, self._named(RUNS)).get("Location", "")
        return self.output / RUNS in (locate(text, None) for text in (location, unquote(location)))

    def _named(self, *table: str) -> str:
        return identifier(*self.name.split("."), *table)

    @property
    def _ownership(self) -> str:
        return f"TBLPROPERTIES ({literal(_OWNER)} = {literal(self.output.uri)})"

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except PySparkException as error:
            raise OutputError(f"cannot use the database {self.name}: {first_line(error)}") from None


def _partitions(run_ids: Collection[str]) -> list[str]:
    return [f"PARTITION (run_id = {literal(run_id)})" for run_id in sorted(run_ids)]


def _columns(schema: pa.Schema) -> str:
    return ", ".join(f"{identifier(f.name)} {f.dataType.simpleString()}" for f in spark_schema(schema))
