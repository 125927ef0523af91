"""The main job: count what is not stored yet, merge, write the tables, and rescan where that is needed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.errors import counted as number_of
from binmetrics_spark.errors import log, quoted
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.cluster import Note, Output
from binmetrics_spark.pipeline.counted import Counted
from binmetrics_spark.pipeline.exact import deferred, finish_exactly
from binmetrics_spark.pipeline.group_auc import sum_members
from binmetrics_spark.pipeline.incremental import count_what_changed
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.rescan import Rescan
from binmetrics_spark.pipeline.running import Job
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.tables.building import part_of_records
from binmetrics_spark.tables.check_rows import Record, apply_check, periods_to_check
from binmetrics_spark.tables.evaluation import blocks_of, final_tables, first_scan_tables, wants_second_scan


def evaluate(job: Job, source: Source) -> None:
    with source.reading():
        job.counted = counted = count_what_changed(job, source)
        rescan = Rescan(job.cluster, source, counted)
        if loose := _tabulate(rescan):
            finish_exactly(rescan, loose)
    job.facts |= {"files_rescanned": rescan.files_read, "failures": _check(job, counted)}


def _tabulate(rescan: Rescan) -> Counts[Group] | None:
    """Write all that the counts can tell. Returns the groups that need a second scan."""
    counted, settings = rescan.counted, rescan.source.settings
    work = partial(_tables, settings=settings, is_binary=counted.verdict.is_binary)
    more = partial(sum_members, rescan) if settings.group else None
    notes = merge_groups(rescan.cluster, counted, work, more=more).finish("computing the metrics").notes
    for model in sorted(notes["two_values"]):
        log.warning(
            "the score %s has only two values. If it holds decisions, give it as --prediction", quoted(model)
        )
    if expired := sum(notes["expired"]):
        log.warning("%s cannot be made exact, because partitions have expired", number_of(expired, "group"))
    if not notes["deferred"]:
        return None
    loose: Counts[Group] = Counts.concat(notes["deferred"])
    why = "`exact` is set" if settings.exact else f"their AUC bounds exceed +-{settings.tolerance:g}"
    log.info("scanning again for %s, because %s", number_of(len(loose), "group"), why)
    return loose


def _tables(merged: Iterator[Counts[Group]], settings: Settings, is_binary: bool) -> Iterator[Output]:
    for block in (block for counts in merged for block in blocks_of(counts)):
        inputs = MetricInput(block, settings, is_binary)
        yield from first_scan_tables(inputs)
        wanted = wants_second_scan(inputs)
        later = wanted & ~inputs.has_expired_rows
        if later.any():
            yield Note("deferred", deferred(inputs, later))
        if not later.all():
            rest = replace(inputs, counts=block.take(np.flatnonzero(~later))) if later.any() else inputs
            yield from final_tables(rest)
        if (wanted & ~later).any():
            yield Note("expired", int((wanted & ~later).sum()))
        for row in np.flatnonzero((block.labelled.sizes == 2) & inputs.is_exact).tolist():
            is_total = block.keys[row][1:] == (ALL, ALL, ALL)
            if is_total and block.labelled.group(row).sum("rows").sum() > 2:
                yield Note("two_values", block.keys[row].model)


def _check(job: Job, counted: Counted) -> list[str]:
    """Write the `checks` table. Returns the failures."""
    settings = counted.settings
    records: list[tuple[Group, Record]] = []
    for check in (Check.parse(text, settings) for text in settings.check):
        periods = periods_to_check(check, counted.verdict.calendar)
        where = {"metric": [check.metric], "period": [ALL, *(period for _, period in periods)]}
        where |= {} if check.per else {"segment": [check.segment]}
        records += apply_check(check, job.tables.read("metrics", where, None).to_pylist(), periods, settings)
    if records:
        job.cluster.write([part_of_records("checks", records)])
    return [record["message"] for _, record in records if not record["passed"]]
