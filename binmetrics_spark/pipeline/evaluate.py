"""The main job: count what is not stored yet, merge, write the tables, and rescan where that is needed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import ALL, Group, segment_values
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.periods import day_of, short_windows
from binmetrics_spark.counts.scan_stats import require_few_segments, rows_in
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.stretches import Period, periods_in
from binmetrics_spark.engine.dataset import Collect
from binmetrics_spark.errors import counted, log, quoted, warn
from binmetrics_spark.exact.group_auc import member_sums
from binmetrics_spark.exact.ranks import deferred, exact_tables, require_finished
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.metrics.budgets import Budgets, around_budgets
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.changes import MERGED, Changes, store_merged
from binmetrics_spark.pipeline.checking import final_periods, write_checks
from binmetrics_spark.pipeline.counting import count_partitions, place_labels
from binmetrics_spark.pipeline.incremental import (
    ScanPlan,
    add_stored,
    plan_scan,
    require_newest,
    with_earlier_files,
)
from binmetrics_spark.pipeline.join_review import JoinReview, last_of, review_join, review_lost_labels
from binmetrics_spark.pipeline.late_labels import stamped
from binmetrics_spark.pipeline.log_review import review_log
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.scan_review import review_scan
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.labels.source import LabelledSource
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest
from binmetrics_spark.tables.building import Keys, TablePart
from binmetrics_spark.tables.count_rows import label_arrivals_table
from binmetrics_spark.tables.evaluation import blocks_of, final_tables, first_scan_tables, wants_second_scan
from binmetrics_spark.tables.fairness_rows import fairness_table, protected_groups
from binmetrics_spark.tables.goal_rows import budgets_table


def evaluate(run: Transaction, source: Source, verify_counts: bool) -> Run:
    settings = source.settings
    with source.reading():
        plan = plan_scan(run, source, verify_counts)
        scanned = count_partitions(run.engine, source, plan.to_count, run.folders, without=plan.counted_files)
        fresh = with_earlier_files(plan, scanned, source)
        if isinstance(source, LabelledSource):
            plan, fresh = _with_new_labels(run, source, plan, fresh)
        manifest = add_stored(run, plan, fresh, source)
        summary = review_scan(run, source, manifest)
        of_log = review_log(run, source, manifest, summary)
        join = review_join(run.engine, source, manifest, summary.calendar)
        rescan = Rescan(run.engine, source, manifest, summary)
        changes = Changes.of(run, manifest, summary, join.open_periods, settings, not verify_counts)
        _write_tables(run, changes, rescan, join)
    failures = write_checks(run, source, manifest, summary.calendar)
    require_newest(run, settings)
    return run.commit(
        settings,
        manifest,
        failures=failures,
        reader=source.reader,
        snapshot=source.snapshot,
        kernel=fresh.kernel,
        rows_read=rows_in(scanned.stats),
        files_read=scanned.files,
        files_reused=manifest.files - scanned.files,
        files_rescanned=rescan.files_read,
        files_probed=sum(plan.stored[name].files for name in plan.to_place),
        **join.columns | _finality(run, join, settings),
        **of_log,
    )


def _finality(run: Transaction, join: JoinReview, settings: Settings) -> dict[str, Any]:
    """Columns of `runs`. Only the tables know which periods have had their time, but have too few labels."""
    if not settings.joins_labels:
        return {}
    final = join.final
    if final and not settings.positives_only:
        by_day = {
            period: holds for (grain, period), holds in final_periods(run).items() if grain in ("hour", "day")
        }
        final = [base for base in final if by_day.get(day_of(base), by_day.get(base, True))]
    still_open = sorted(f"{grain}={period}" for grain, period in join.provisional)
    return {"final_through": last_of(final, settings), "open_periods": still_open}


def _with_new_labels(
    run: Transaction, source: LabelledSource, plan: ScanPlan, fresh: Manifest
) -> tuple[ScanPlan, Manifest]:
    counted_now = stamped(source, fresh.partitions)
    to_place = {name: counted_now.get(name) or plan.stored[name] for name in plan.to_place}
    placed = place_labels(run.engine, source, to_place, run.folders)
    fresh = replace(fresh, partitions={name: placed.get(name, found) for name, found in counted_now.items()})
    if plan.earlier and {*plan.earlier.changed} <= {"threshold"}:
        review_lost_labels(source, plan.earlier.partitions, fresh.partitions | placed)
    return plan._replace(stored=plan.stored | placed), fresh


def _write_tables(run: Transaction, changes: Changes, rescan: Rescan, join: JoinReview) -> None:
    """First all that the counts can tell, and then the groups that need a second scan."""
    settings, summary = replace(rescan.source.settings, open_periods=join.provisional), rescan.summary
    work = partial(
        _tables,
        settings=settings,
        is_binary=summary.is_binary,
        short=short_windows(summary.calendar),
        open_periods=join.open_periods,
        folders=run.folders,
    )
    more = member_sums(rescan, periods_in(changes.calendar)) if settings.group else None
    tables = merge_groups(
        run.engine, changes.manifest, changes.calendar, settings, work, more=more, stretches=changes.stretches
    )
    collected = run.write_tables(tables, "computing the metrics")
    _limit_segments({*chain(*collected["segments"])}, settings)
    if settings.protected:
        run.write_rows(list(fairness_table(chain(*collected["protected"]), settings)), by_time=True)
    for model in sorted(collected["two_values"]):
        warn(
            "the score %s has only two values. If it holds decisions, give it as --prediction", quoted(model)
        )
    if expired := changes.inexact_groups(collected).total():
        warn("%s cannot be made exact, because partitions have expired", counted(expired, "group"))
    if collected["deferred"]:
        loose: Counts[Group] = Counts.concat(collected["deferred"])
        why = (
            "`exact` is set"
            if settings.exact
            else "their AUC bounds exceed `tolerance`, or those of a goal do"
        )
        log.info("scanning again for %s, because %s", counted(len(loose), "group"), why)
        finished = run.write_tables(
            exact_tables(rescan, loose, settings), "sorting the scores for exact metrics"
        )
        require_finished(finished, loose)
    if collected["budgets"]:
        _settle_budgets(run, rescan, dict(sorted(collected["budgets"], key=lambda pair: pair[0])))
    if run.folders:
        changes.save(run.folders, collected)


def _limit_segments(segments: set[str], settings: Settings) -> None:
    """Of all nights together. A scan knows only those of its own rows."""
    place = {tuple(dict.fromkeys(slicing)): at for at, slicing in enumerate(settings.slicings)}
    by_slicing = defaultdict(list)
    for segment in segments - {ALL}:
        by_slicing[place[tuple(segment_values(segment))]].append(segment)
    require_few_segments(by_slicing, settings)


def _settle_budgets(run: Transaction, rescan: Rescan, loose: dict[Group, Histograms]) -> None:
    settings = rescan.source.settings
    log.info("scanning again for %s, to find where `top_k` runs out", counted(len(loose), "group"))
    settled = rescan.settle_budgets(loose)
    all_scores = Histograms.concat([around_budgets(settings.top_k, bins) for bins in settled.values()])
    rows = budgets_table(all_scores, np.zeros(len(settled), bool), Keys(list(settled)), settings)
    run.write_rows([rows], by_time=True)


def _tables(
    merged: Iterator[Counts[Group]],
    settings: Settings,
    is_binary: bool,
    short: dict[tuple[str, str], int],
    open_periods: set[Period],
    folders: RunFolders | None,
) -> Iterator[TablePart | Collect]:
    for counts in merged:
        if folders:
            yield from store_merged(folders, counts.where(lambda group: group.grain == MERGED))
        for block in blocks_of(counts.where(lambda group: group.grain != MERGED)):
            inputs = MetricInput(block, settings, is_binary, short_windows=short)
            yield from _block_tables(inputs, Keys(block.keys, are_coded=bool(folders)), open_periods)


def _block_tables(
    inputs: MetricInput, keys: Keys, open_periods: set[Period]
) -> Iterator[TablePart | Collect]:
    block, settings = inputs.counts, inputs.settings
    yield from first_scan_tables(inputs, keys)
    yield Collect("segments", [group.segment for group in block.keys if group.grain == ALL])
    if settings.joins_labels and block.keys[0].model not in settings.shadow_models:
        yield label_arrivals_table(inputs, keys, open_periods)
    if settings.protected:
        yield Collect("protected", protected_groups(inputs))
    if settings.top_k and settings.has_scores(block.keys[0].model):
        yield from _budgets(inputs)
    wanted = wants_second_scan(inputs)
    later = wanted & ~inputs.has_expired_rows
    if not later.any():
        yield from final_tables(inputs, keys)
    else:
        yield Collect("deferred", deferred(inputs, later))
        if not later.all():
            yield from final_tables(replace(inputs, counts=block.take(np.flatnonzero(~later))))
    if (wanted & ~later).any():
        yield Collect("expired", Counter(block.keys[row][2:] for row in np.flatnonzero(wanted & ~later)))
    for row in np.flatnonzero((block.labelled.sizes == 2) & inputs.is_exact).tolist():
        is_total = block.keys[row][1:] == (ALL, ALL, ALL)
        if is_total and block.labelled.group(row).sum("rows").sum() > 2:
            yield Collect("two_values", block.keys[row].model)


def _budgets(inputs: MetricInput) -> Iterator[TablePart | Collect]:
    settings, groups, all_scores = inputs.settings, inputs.counts.keys, inputs.all_scores
    has_expired = np.asarray(inputs.expired_rows.any(axis=1))
    later = Budgets.of(all_scores, settings.top_k).are_loose(settings).any(axis=1) & ~has_expired
    for row in np.flatnonzero(later).tolist():
        yield Collect("budgets", (groups[row], around_budgets(settings.top_k, all_scores.group(row))))
    if len(now := np.flatnonzero(~later)):
        yield budgets_table(
            all_scores.take(now),
            has_expired[now],
            Keys([groups[row] for row in now], are_coded=True),
            settings,
        )
