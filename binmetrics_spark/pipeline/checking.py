"""An evaluation's checks, on its finished `metrics` table."""

from collections.abc import Collection

from binmetrics_spark.counts.groups import ALL, NULL, Group
from binmetrics_spark.counts.periods import Calendar, build_calendar
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.sources.listing import DataFile
from binmetrics_spark.sources.source import Source, period_of_folder
from binmetrics_spark.store.manifest import Manifest, folder_of
from binmetrics_spark.tables.building import part_of_records
from binmetrics_spark.tables.check_rows import Record, apply_check, periods_to_check


def write_checks(run: Transaction, source: Source, manifest: Manifest, calendar: Calendar) -> list[str]:
    """Returns the failures."""
    settings, records = source.settings, list[tuple[Group, Record]]()
    for check in (Check.parse(text, settings) for text in settings.check):
        periods, absence = _periods(check, source, manifest, calendar)
        where = {"metric": [check.metric], "period": [ALL, *(period for _, period in periods)]}
        where |= {} if check.per else {"segment": [check.segment]}
        rows = run.tables.read("metrics", where, None).to_pylist()
        records += apply_check(check, rows, periods, absence, settings)
    if records:
        run.write_rows([part_of_records("checks", records)])
    return [record["message"] for _, record in records if not record["passed"]]


def _periods(
    check: Check, source: Source, manifest: Manifest, calendar: Calendar
) -> tuple[list[tuple[str, str]], str]:
    """And what to say where one has no rows. An empty file must not make an older period the latest."""
    if not check.periods:
        return [(ALL, ALL)], "no data"
    has_rows = {folder_of(name) for name, found in manifest.partitions.items() if found.stats}
    empty = list(source.empty_files)
    if check.periods == "latest":  # before it, a whole file without rows is a quiet day
        empty += [
            file for name in source.in_range if name not in has_rows for file in source.partitions[name]
        ]
    # Hive leaves empty files beside full ones, but in a flat input each file may be a period.
    in_use = has_rows - {""}
    period_of = {file: period_of_folder(file.partition, source.settings) for file in empty}
    undated = [file for file in empty if period_of[file] is None and file.partition not in in_use]
    if check.periods == "latest" and not source.settings.until and (newest := _newest(undated, source)):
        return [], f"the newest file, {newest.location}, is empty"
    due = {period for period in period_of.values() if period and period != NULL}
    return periods_to_check(check, build_calendar({*calendar, *due}, source.settings)), "no data"


def _newest(files: Collection[DataFile], source: Source) -> DataFile | None:
    last = max((file.modified for its in source.partitions.values() for file in its), default=0)
    return next((file for file in files if file.modified >= last), None)
