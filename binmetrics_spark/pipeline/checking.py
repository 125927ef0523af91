"""An evaluation's checks, on its finished `metrics` and `fairness` tables."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from binmetrics_spark.counts.groups import ALL, NULL, Group
from binmetrics_spark.counts.periods import Calendar, PeriodRule, build_calendar, days_of
from binmetrics_spark.drift.clock import deadline_of
from binmetrics_spark.drift.strays import without_strays
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.checks import Check, Floor
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Timing
from binmetrics_spark.sources.listing import DataFile
from binmetrics_spark.sources.source import Source, period_of_folder
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.tables.building import part_of_records
from binmetrics_spark.tables.check_rows import Record, apply_check, periods_to_check
from binmetrics_spark.tables.reading import Where


def write_checks(run: Transaction, source: Source, ledger: Ledger, calendar: Calendar) -> list[str]:
    """Returns the failures."""
    plan, records = source.plan, list[tuple[Group, Record]]()
    checks, now = [Check.parse(text, plan) for text in plan.settings.check], datetime.now(UTC)
    if plan.heads.has_several_labels:  # each has its own rows, and its own final periods
        checks = [
            replace(check, head=head)
            for check in checks
            for head in plan.heads.names
            if check.head in ("", head)
            and (
                plan.heads.is_long
                or any(check.is_of(named) for named in plan.heads.columns.values() if named.head == head)
            )
        ]
    if any(check.periods for check in checks):
        calendar = without_strays(calendar, ledger.stats, plan, deadline_of(plan, now, now).read_at)
    for check in checks:
        if check.is_final:
            final = {period for period, holds in final_periods(run, plan.heads, check).items() if holds}
            periods = periods_to_check(check, calendar, final)
            absence = "no data" if periods else "no period is final yet"
        else:
            periods, absence = _periods(check, source, ledger, calendar)
        where = {"period": [ALL, *(period for _, period in periods)]}
        where |= {} if check.per else {"segment": [check.segment]}
        table = "fairness" if check.is_of_fairness else "metrics"
        rows = run.read(table, where | {"metric": [check.metric]}, None).to_pylist()
        large = _reaching(run, check.floor, where) if check.floor else None
        records += apply_check(check, rows, periods, absence, plan.heads, large)
    if records:
        run.write_rows([part_of_records("checks", records)])
    return [record["message"] for _, record in records if not record["passed"]]


def final_periods(run: Transaction, heads: Heads, check: Check | None = None) -> dict[tuple[str, str], bool]:
    """Whether each is. For any model, or one that never gets its labels would hold a check back."""
    rows = run.read(
        "class_balance", {"segment": [ALL]}, ["model", "grain", "period", "provisional"]
    ).to_pylist()
    rows = [row for row in rows if not check or check.is_of(heads.named(row["model"]))]
    rows.sort(key=lambda row: not row["provisional"])
    return {(row["grain"], row["period"]): not row["provisional"] for row in rows}


def _reaching(run: Transaction, floor: Floor, where: Where) -> set[Group]:
    rows = run.read("class_balance", where, [*Group._fields, floor.column]).to_pylist()
    return {Group(*map(row.get, Group._fields)) for row in rows if (row[floor.column] or 0) >= floor.least}


def _periods(
    check: Check, source: Source, ledger: Ledger, calendar: Calendar
) -> tuple[list[tuple[str, str]], str]:
    """And what to say where one has no rows. An empty file must not make an older period the latest."""
    if not check.periods:
        return [(ALL, ALL)], "no data"
    has_rows = {entry.folder for entry in ledger.entries if entry.stats or entry.hidden}
    all_filtered = {entry.partition for entry in ledger.entries if entry.filtered} - has_rows
    empty = list(source.empty_files)
    if check.periods == "latest":  # before it, a whole file without rows is a quiet day
        empty += [
            file for name in source.in_range if name not in has_rows for file in source.partitions[name]
        ]
    period_of = {file: period_of_folder(file.partition, source.plan.timing) for file in empty}
    # Markers and Hive's empty files lie beside full ones. In the top folder, a `*.parquet` may be a period.
    undated = [
        file
        for file in empty
        if period_of[file] is None and not (file.size and file.partition in all_filtered)
        if (file.partition not in has_rows if file.partition else "." in file.location.name)
    ]
    if (
        check.periods == "latest"
        and (newest := _newest(undated, source))
        and not _reaches_until(ledger, source.plan.timing)
    ):
        return [], f"the newest file, {newest.location}, is empty"
    due = {period for period in period_of.values() if period and period != NULL}
    return periods_to_check(check, build_calendar({*calendar, *due}, source.plan.timing)), "no data"


def _reaches_until(ledger: Ledger, timing: Timing) -> bool:
    """Then a newer file would be out of range."""
    rule = PeriodRule(timing)
    if not rule.until:
        return False
    onwards = PeriodRule(replace(timing, since=timing.until, until=None))
    last_day = (days := days_of(rule.until)) and days[1].isoformat()
    later = {period for found in ledger.entries for period in found.periods if onwards.in_range(period)}
    return any(period in (rule.until, last_day) or not rule.in_range(period) for period in later)


def _newest(files: Collection[DataFile], source: Source) -> DataFile | None:
    """Iceberg's files have no time."""
    last = max(
        (file.modified for of_partition in source.partitions.values() for file in of_partition), default=0
    )
    return next((file for file in files if file.modified >= last and file.modified), None)
