"""The main job: count what is not stored yet, merge, write the tables, and rescan where that is needed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.periods import short_windows
from binmetrics_spark.counts.scan_stats import InputSummary, rows_in, validate
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Collect
from binmetrics_spark.errors import counted, log, quoted
from binmetrics_spark.exact.group_auc import member_sums
from binmetrics_spark.exact.ranks import deferred, exact_tables, require_finished
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.checking import write_checks
from binmetrics_spark.pipeline.counting import count_partitions, place_labels
from binmetrics_spark.pipeline.incremental import ScanPlan, add_stored, plan_scan, require_newest
from binmetrics_spark.pipeline.join_review import review_join, review_lost_labels
from binmetrics_spark.pipeline.late_labels import stamped
from binmetrics_spark.pipeline.log_review import review_log
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.labels.source import LabelledSource
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.manifest import Manifest
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.count_rows import label_arrivals_table
from binmetrics_spark.tables.evaluation import blocks_of, final_tables, first_scan_tables, wants_second_scan


def evaluate(run: Transaction, source: Source, verify_counts: bool) -> Run:
    settings = source.settings
    with source.reading():
        plan = plan_scan(run, source, verify_counts)
        fresh = count_partitions(run.engine, source, plan.to_count, run.folders)
        if isinstance(source, LabelledSource):
            plan, fresh = _with_new_labels(run, source, plan, fresh)
        manifest = add_stored(run, plan, fresh, settings)
        summary = validate(manifest.stats, settings)
        of_log = review_log(run, source, manifest, summary)
        join = review_join(source, manifest, summary.calendar)
        rescan = Rescan(run.engine, source, manifest, summary)
        if loose := _write_tables(run, manifest, summary, rescan, join.open_periods):
            collected = run.write_tables(exact_tables(rescan, loose), "sorting the scores for exact metrics")
            require_finished(collected, loose)
    failures = write_checks(run, source, manifest, summary.calendar, join.open_periods)
    require_newest(run, settings)
    return run.commit(
        settings,
        manifest,
        failures=failures,
        reader=source.reader,
        kernel=fresh.kernel,
        rows_read=rows_in(fresh.stats),
        files_read=fresh.files,
        files_reused=manifest.files - fresh.files,
        files_rescanned=rescan.files_read,
        files_probed=sum(plan.stored[name].files for name in plan.to_place),
        **join.columns,
        **of_log,
    )


def _with_new_labels(
    run: Transaction, source: LabelledSource, plan: ScanPlan, fresh: Manifest
) -> tuple[ScanPlan, Manifest]:
    placed = place_labels(
        run.engine, source, {name: plan.stored[name] for name in plan.to_place}, run.folders
    )
    fresh = replace(fresh, partitions=stamped(source, fresh.partitions))
    if plan.earlier and {*plan.earlier.changed} <= {"threshold"}:
        review_lost_labels(source, plan.earlier.partitions, fresh.partitions | placed)
    return plan._replace(stored=plan.stored | placed), fresh


def _write_tables(
    run: Transaction,
    manifest: Manifest,
    summary: InputSummary,
    rescan: Rescan,
    open_periods: set[tuple[str, str]],
) -> Counts[Group] | None:
    """Write all that the counts can tell. Returns the groups that need a second scan."""
    settings = rescan.source.settings
    work = partial(
        _tables,
        settings=settings,
        is_binary=summary.is_binary,
        short=short_windows(summary.calendar),
        open_periods=open_periods,
    )
    more = member_sums(rescan) if settings.group else None
    tables = merge_groups(run.engine, manifest, summary.calendar, settings, work, more=more)
    collected = run.write_tables(tables, "computing the metrics")
    for model in sorted(collected["two_values"]):
        log.warning(
            "the score %s has only two values. If it holds decisions, give it as --prediction", quoted(model)
        )
    if expired := sum(collected["expired"]):
        log.warning("%s cannot be made exact, because partitions have expired", counted(expired, "group"))
    if not collected["deferred"]:
        return None
    loose: Counts[Group] = Counts.concat(collected["deferred"])
    why = "`exact` is set" if settings.exact else f"their AUC bounds exceed +-{settings.tolerance:g}"
    log.info("scanning again for %s, because %s", counted(len(loose), "group"), why)
    return loose


def _tables(
    merged: Iterator[Counts[Group]],
    settings: Settings,
    is_binary: bool,
    short: dict[tuple[str, str], int],
    open_periods: set[tuple[str, str]],
) -> Iterator[TablePart | Collect]:
    for block in (block for counts in merged for block in blocks_of(counts)):
        inputs = MetricInput(block, settings, is_binary, short_windows=short)
        yield from first_scan_tables(inputs)
        if settings.joins_labels and block.keys[0].model not in settings.shadow_models:
            yield label_arrivals_table(inputs, open_periods)
        wanted = wants_second_scan(inputs)
        later = wanted & ~inputs.has_expired_rows
        if later.any():
            yield Collect("deferred", deferred(inputs, later))
        if not later.all():
            rest = replace(inputs, counts=block.take(np.flatnonzero(~later))) if later.any() else inputs
            yield from final_tables(rest)
        if (wanted & ~later).any():
            yield Collect("expired", int((wanted & ~later).sum()))
        for row in np.flatnonzero((block.labelled.sizes == 2) & inputs.is_exact).tolist():
            is_total = block.keys[row][1:] == (ALL, ALL, ALL)
            if is_total and block.labelled.group(row).sum("rows").sum() > 2:
                yield Collect("two_values", block.keys[row].model)
