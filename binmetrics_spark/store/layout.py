"""Where things lie in an output folder. Only the outbox is ever overwritten.

<table>/run_id=<id>/        a run's rows of a result table, in files by week
counts/run_id=<id>/         the counts that the run made
partitions/run_id=<id>/     the ledger: which counts, of this run or of earlier ones, hold which days
compared/run_id=<id>/       the same for `compare`. It lists no history, so losing it costs only time
stretches/run_id=<id>/      the cache: result files and counts that a later run may reuse
runs/run_id=<id>/           one row, written last: the commit
_live/<id>                  there while the run is at work
_outbox.json                what `notify` has told, and has yet to tell
"""

import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from binmetrics_spark.filesystems.paths import StoragePath, as_output_error
from binmetrics_spark.tables.schemas import SCHEMAS

COUNTS, PARTITIONS, CACHE, RUNS, LIVE = "counts", "partitions", "stretches", "runs", "_live"
COMPARED, OUTBOX = "compared", "_outbox.json"
FOLDERS = (*SCHEMAS, COUNTS, PARTITIONS, COMPARED, CACHE, RUNS)

RUN_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{8}")
_TIME = "%Y%m%dT%H%M%S%fZ"
_OWN_FILE = re.compile(r"\.?binmetrics-([a-z0-9-]+)\.parquet(\.[0-9a-f]{32}\.tmp)?")
# The numbers are those of the stage, the task and the task's file.
_OF_A_WEEK = re.compile(r"binmetrics-([a-z0-9-]+)(-\d+){3}\.parquet")


def file_name(stem: str) -> str:
    return f"binmetrics-{stem}.parquet"


def week_of_file(name: str) -> str | None:
    match = _OF_A_WEEK.fullmatch(name)
    return match[1] if match else None


def is_own(name: str) -> bool:
    return bool(_OWN_FILE.fullmatch(name))


def new_run_id(after: str | None) -> str:
    """Ids sort by time, and after the newest commit even if this machine's clock is behind."""
    moment = datetime.now(UTC)
    if after:
        earlier = datetime.strptime(after.partition("-")[0], _TIME).replace(tzinfo=UTC)
        moment = max(moment, earlier + timedelta(microseconds=1))
    return f"{moment.strftime(_TIME)}-{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class RunFolders:
    output: StoragePath
    run_id: str

    def folder(self, name: str) -> StoragePath:
        return self.output / name / f"run_id={self.run_id}"

    def names_in(self, name: str) -> set[str]:
        """Of anyone's files, but for those that readers skip."""
        folder = self.folder(name)
        with as_output_error(folder):
            return {info.base_name for info in folder.children() if not info.base_name.startswith((".", "_"))}

    def files(self, name: str) -> list[StoragePath]:
        return [self.folder(name) / file for file in sorted(filter(is_own, self.names_in(name)))]

    @property
    def marker(self) -> StoragePath:
        return self.output / LIVE / self.run_id


def run_ids_in(output: StoragePath, name: str) -> set[str]:
    ids = (info.base_name.removeprefix("run_id=") for info in (output / name).children())
    return set(filter(RUN_ID.fullmatch, ids))
