"""The main job: count what is not stored yet, merge, write the tables, and rescan where that is needed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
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
from binmetrics_spark.engine.dataset import Collect, Collected
from binmetrics_spark.errors import counted, log, quoted, warn
from binmetrics_spark.exact.group_auc import member_sums
from binmetrics_spark.exact.ranks import deferred, made_exact, require_finished
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.join.finality import last_of
from binmetrics_spark.metrics.designs import with_designs
from binmetrics_spark.metrics.goals import Budgets, around_budgets
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.checking import final_periods, write_checks
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.reuse import ROLLUP, Changes
from binmetrics_spark.pipeline.review import review
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.pipeline.updating import updated_ledger
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.source import Finality, Source
from binmetrics_spark.tables.building import Keys, TablePart
from binmetrics_spark.tables.count_rows import label_arrivals_table
from binmetrics_spark.tables.evaluation import blocks_of, final_tables, first_scan_tables, wants_second_scan
from binmetrics_spark.tables.fairness_rows import fairness_table, protected_groups
from binmetrics_spark.tables.goal_rows import budgets_table
from binmetrics_spark.tables.mean_rows import means_table, terms_of_means
from binmetrics_spark.tables.metric_rows import metrics_of_model


def evaluate(run: Transaction, source: Source) -> Run:
    """Count what has changed, validate it, write the tables of the changed weeks, check them, and commit."""
    with source.reading():
        ledger, shown, of_scan = updated_ledger(run, source)
        summary, finality, of_review = review(run, source, shown)
        rescan = Rescan(run.engine, source, shown, summary)
        _write_tables(run, rescan, finality)
    failures = write_checks(run, source, shown, summary.calendar)
    columns = of_scan | of_review | _final_periods(run, finality, source.plan)
    run.store_ledger(ledger)
    return run.commit(source.plan, shown, failures=failures, files_rescanned=rescan.files_read, **columns)


def _final_periods(run: Transaction, finality: Finality, plan: Plan) -> dict[str, Any]:
    """Columns of `runs`. Only the tables know which periods have had their time, but have too few labels."""
    if not plan.joins_labels:
        return {}
    final = finality.final
    if final and not plan.heads.positives_only:
        by_day = {
            at: holds
            for (grain, at), holds in final_periods(run, plan.heads).items()
            if grain in ("hour", "day")
        }
        final = [base for base in final if by_day.get(day_of(base), by_day.get(base, True))]
    still_open = sorted(f"{grain}={period}" for grain, period in finality.provisional)
    return {"final_through": last_of(final, plan.joining), "open_periods": still_open}


def _write_tables(run: Transaction, rescan: Rescan, finality: Finality) -> None:
    """First all that the counts can tell, and then the groups that need a second scan."""
    summary, plan = rescan.summary, rescan.source.plan.without("feature")
    plan = replace(plan, open_periods=finality.provisional, is_multi_label=summary.is_multi_label)
    changes = Changes(run, rescan.ledger, summary, finality.open_periods, plan)
    work = _Tables(
        plan,
        summary.is_binary,
        short_windows(summary.calendar),
        summary.gaps,
        finality.open_periods,
        changes.cache_rollups,
        run.codes_keys,
    )
    more = member_sums(rescan, periods_in(changes.calendar)) if plan.heads.group else None
    tables = merge_groups(
        run.engine, changes.ledger, changes.calendar, plan, work.of, more=more, weeks=changes.weeks
    )
    collected = run.write_tables(tables, "computing the metrics")
    _limit_segments({*chain(*collected["segments"])}, plan)
    if plan.segmenting.protected:
        run.write_rows(list(fairness_table(chain(*collected["protected"]), plan)), by_time=True)
    for model in sorted(collected["two_values"]):
        warn(
            "the score %s has only two values, so its AUC says little. If it holds decisions, give it as "
            "--prediction",
            quoted(model),
        )
    if plan.measuring.exact and (expired := changes.inexact_groups(collected).total()):
        warn(
            "%s cannot be made exact, because some of their days are no longer in the input. Go by "
            "`value_min` and `value_max`, or give a later --since",
            counted(expired, "group"),
        )
    if collected["deferred"]:
        collected["means"] += _make_exact(run, rescan, Counts.concat(collected["deferred"]), plan)["means"]
    if collected["means"]:
        run.write_rows([means_table(collected["means"], work.short_windows)], by_time=True)
    if collected["budgets"]:
        _settle_budgets(run, rescan, dict(sorted(collected["budgets"], key=lambda pair: pair[0])))
    changes.save(collected)


def _make_exact(run: Transaction, rescan: Rescan, loose: Counts[Group], plan: Plan) -> Collected:
    why = (
        "`exact` is set"
        if plan.measuring.exact
        else "the histogram leaves an AUC or a threshold less certain than `tolerance`"
    )
    log.info("scanning again for %s, because %s", counted(len(loose), "group"), why)
    finished = run.write_tables(
        made_exact(rescan, loose, plan, _final), "sorting the scores for exact metrics"
    )
    require_finished(finished, loose)
    return finished


def _limit_segments(segments: set[str], plan: Plan) -> None:
    """Of all nights together. A scan knows only those of its own rows."""
    place = {tuple(dict.fromkeys(slicing)): at for at, slicing in enumerate(plan.segmenting.slicings)}
    by_slicing = defaultdict(list)
    for segment in segments - {ALL}:
        by_slicing[place[tuple(segment_values(segment))]].append(segment)
    require_few_segments(by_slicing, plan)


def _settle_budgets(run: Transaction, rescan: Rescan, loose: dict[Group, Histograms]) -> None:
    plan = rescan.source.plan
    log.info("scanning again for %s, to find where `top_k` runs out", counted(len(loose), "group"))
    settled = rescan.settle_budgets(loose)
    all_scores = Histograms.concat([around_budgets(plan.measuring.top_k, bins) for bins in settled.values()])
    rows = budgets_table(all_scores, np.zeros(len(settled), bool), Keys(list(settled)), plan)
    run.write_rows([rows], by_time=True)


@dataclass(frozen=True)
class _Tables:
    """What a task makes of its merged groups."""

    plan: Plan
    is_binary: bool
    short_windows: dict[Period, int]
    gaps: Gaps
    open_periods: frozenset[Period]
    cache_rollups: Callable[[Counts[Group]], Iterable[Collect]]
    codes_keys: bool

    def of(self, merged: Iterator[Counts[Group]]) -> Iterator[TablePart | Collect]:
        heads, measuring = self.plan.heads, self.plan.measuring
        for counts in merged:
            yield from self.cache_rollups(counts)
            for block in blocks_of(counts.where(lambda group: group.grain != ROLLUP)):
                is_binary = self.is_binary and not heads.is_of_all_classes(block.keys[0].model)
                inputs = MetricInput(block, heads, measuring, is_binary, None, self.short_windows, self.gaps)
                inputs = with_designs(inputs, metrics_of_model(block.keys[0].model, inputs))
                keys = Keys(block.keys, are_coded=self.codes_keys)
                yield from self._of_counts(inputs, keys)
                yield from _final_or_deferred(inputs, keys)

    def _of_counts(self, inputs: MetricInput, keys: Keys) -> Iterator[TablePart | Collect]:
        block, plan, model = inputs.counts, self.plan, inputs.counts.keys[0].model
        yield from first_scan_tables(inputs, keys)
        yield Collect("segments", [group.segment for group in block.keys if group.grain == ALL])
        if plan.joins_labels and model not in plan.heads.shadow_models:
            yield label_arrivals_table(inputs, keys, self.open_periods, bool(plan.joining.label_time))
        if plan.segmenting.protected and inputs.is_binary:
            yield Collect("protected", protected_groups(inputs, plan.segmenting))
        if plan.measuring.top_k and plan.heads.has_scores(model):
            yield from _budgets(inputs, plan)
        for row in np.flatnonzero((block.labelled.sizes == 2) & inputs.is_exact).tolist():
            if block.keys[row][1:] == (ALL, ALL, ALL) and block.labelled.group(row).sum("rows").sum() > 2:
                yield Collect("two_values", model)


def _final_or_deferred(inputs: MetricInput, keys: Keys) -> Iterator[TablePart | Collect]:
    block, wanted = inputs.counts, wants_second_scan(inputs)
    later = wanted & ~inputs.has_expired_rows
    if not later.any():
        yield from _final(inputs, keys)
    else:
        yield Collect("deferred", deferred(inputs, later))
        if not later.all():
            yield from _final(replace(inputs, counts=block.take(np.flatnonzero(~later))))
    if (wanted & ~later).any():
        yield Collect("expired", Counter(block.keys[row][2:] for row in np.flatnonzero(wanted & ~later)))


def _final(inputs: MetricInput, keys: Keys | None = None) -> Iterator[TablePart | Collect]:
    yield from final_tables(inputs, keys)
    if inputs.heads.classes and inputs.heads.has_scores(inputs.counts.keys[0].model):
        yield Collect("means", terms_of_means(inputs))


def _budgets(inputs: MetricInput, plan: Plan) -> Iterator[TablePart | Collect]:
    groups, all_scores = inputs.counts.keys, inputs.all_scores
    has_expired = np.asarray(inputs.expired_rows.any(axis=1))
    later = Budgets.of(all_scores, plan.measuring.top_k).are_loose(plan.measuring).any(axis=1) & ~has_expired
    for row in np.flatnonzero(later).tolist():
        yield Collect("budgets", (groups[row], around_budgets(plan.measuring.top_k, all_scores.group(row))))
    if len(now := np.flatnonzero(~later)):
        yield budgets_table(
            all_scores.take(now), has_expired[now], Keys([groups[row] for row in now], are_coded=True), plan
        )
