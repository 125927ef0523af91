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
from binmetrics_spark.counts.restating import Gaps
from binmetrics_spark.counts.scan_stats import require_few_segments
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import Period, periods_in
from binmetrics_spark.engine.dataset import Collect
from binmetrics_spark.errors import counted, log, quoted, warn
from binmetrics_spark.exact.group_auc import member_sums
from binmetrics_spark.exact.ranks import deferred, exact_tables, require_finished
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.join.review import last_of
from binmetrics_spark.metrics.budgets import Budgets, around_budgets
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.checking import final_periods, write_checks
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.reuse import ROLLUP, Changes, cache_rollups
from binmetrics_spark.pipeline.review import review
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.pipeline.updating import store_ledger, updated_ledger
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Finality, Source
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.tables.building import Keys, TablePart
from binmetrics_spark.tables.count_rows import label_arrivals_table
from binmetrics_spark.tables.evaluation import blocks_of, final_tables, first_scan_tables, wants_second_scan
from binmetrics_spark.tables.fairness_rows import fairness_table, protected_groups
from binmetrics_spark.tables.goal_rows import budgets_table


def evaluate(run: Transaction, source: Source) -> Run:
    """Count what has changed, validate it, write the tables of the changed weeks, check them, and commit."""
    with source.reading():
        ledger, shown, of_scan = updated_ledger(run, source)
        summary, finality, of_review = review(run, source, shown)
        rescan = Rescan(run.engine, source, shown, summary)
        _write_tables(run, rescan, finality)
    failures = write_checks(run, source, shown, summary.calendar)
    columns = of_scan | of_review | _final_periods(run, finality, source.settings)
    store_ledger(run, ledger)
    return run.commit(source.settings, shown, failures=failures, files_rescanned=rescan.files_read, **columns)


def _final_periods(run: Transaction, finality: Finality, settings: Settings) -> dict[str, Any]:
    """Columns of `runs`. Only the tables know which periods have had their time, but have too few labels."""
    if not settings.joins_labels:
        return {}
    final = finality.final
    if final and not settings.positives_only:
        by_day = {at: holds for (grain, at), holds in final_periods(run).items() if grain in ("hour", "day")}
        final = [base for base in final if by_day.get(day_of(base), by_day.get(base, True))]
    still_open = sorted(f"{grain}={period}" for grain, period in finality.provisional)
    return {"final_through": last_of(final, settings), "open_periods": still_open}


def _write_tables(run: Transaction, rescan: Rescan, finality: Finality) -> None:
    """First all that the counts can tell, and then the groups that need a second scan."""
    settings, summary = replace(rescan.source.settings, open_periods=finality.provisional), rescan.summary
    changes = Changes.of(run, rescan.ledger, summary, finality.open_periods, settings)
    work = partial(
        _tables,
        settings=settings,
        is_binary=summary.is_binary,
        short=short_windows(summary.calendar),
        gaps=summary.gaps,
        open_periods=finality.open_periods,
        folders=run.folders,
    )
    more = member_sums(rescan, periods_in(changes.calendar)) if settings.group else None
    tables = merge_groups(
        run.engine, changes.ledger, changes.calendar, settings, work, more=more, weeks=changes.weeks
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
        warn("%s cannot be made exact, because some of their days have expired", counted(expired, "group"))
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
    gaps: Gaps,
    open_periods: frozenset[Period],
    folders: RunFolders | None,
) -> Iterator[TablePart | Collect]:
    for counts in merged:
        if folders:
            yield from cache_rollups(folders, counts)
        for block in blocks_of(counts.where(lambda group: group.grain != ROLLUP)):
            inputs = MetricInput(block, settings, is_binary, short_windows=short, gaps=gaps)
            yield from _block_tables(inputs, Keys(block.keys, are_coded=bool(folders)), open_periods)


def _block_tables(
    inputs: MetricInput, keys: Keys, open_periods: frozenset[Period]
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
