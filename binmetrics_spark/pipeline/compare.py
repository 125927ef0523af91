"""Each challenger against the baseline. The paired test ranks every row twice: once for each model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from binmetrics_spark.counts.arrays import Floats, bundles
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.paired import Side, of_challenger, paired, side_of, without_unscored
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.engine.dataset import Collect, Dataset, Shards, Shuffle
from binmetrics_spark.engine.merge_tree import shard_of
from binmetrics_spark.errors import InputError, OutputError, SettingsError, quoted, warn
from binmetrics_spark.exact.placements import placement_sums, verify_placed
from binmetrics_spark.exact.ranges import changed_between_scans, plan_ranges
from binmetrics_spark.exact.ranks import deferred, made_exact, require_finished
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.areas import Areas
from binmetrics_spark.metrics.jackknife import Jackknife, in_parts
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.arms import Overlap, splits_of, warn_of_mix
from binmetrics_spark.pipeline.counting import count_input
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.review import review
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.comparison_rows import Compared, comparison_table
from binmetrics_spark.tables.evaluation import blocks_of, wants_second_scan
from binmetrics_spark.tables.reading import kept

_HAS_ROWS, _TOTALS, _SPLITS, _LARGE, _LOOSE = "has_rows", "totals", "splits", "large", "loose"
_PERIOD_SHARDS, _GROUPS_AT_ONCE = 1024, 20_000

ExactAreas = Mapping[Group, tuple[Floats, ...]]


def compare(run: Transaction, source: Source) -> Run:
    plan, engine = source.plan, run.engine
    _require_matching_thresholds(plan.heads)
    with source.reading():
        to_count, overlap = partial(paired, heads=plan.heads, with_terms=True), Overlap(plan)
        ledger, of_scan = count_input(run, source, plan, _scored, to_count, [overlap])
        overlap.require_pairs()
        summary, finality, of_review = review(run, source, ledger)
        if plan.heads.positives_only and plan.joining.label_window and not finality.has_closed:
            raise InputError("no period has closed yet, so no row has a label to compare the scores on")
        rescan = Rescan(
            engine, source, ledger, summary, lambda rows: paired(_scored(rows), plan.heads, False)
        )
        collected = run.write_tables(_comparison(rescan), "ranking the rows")
    if not any(collected[_HAS_ROWS]):
        problem = "the baseline and another model do not both have labelled rows"
        raise InputError(
            problem if plan.heads.unpaired else "no labelled row has both the baseline's score and another"
        )
    overlap.warn_of_shared_units()
    warn_of_mix(chain(*collected[_SPLITS]), plan)
    _warn_of_history(run, plan.settings)
    of_scan |= {"rows_read": sum(plan.heads.paired_models.values())} if plan.heads.paired_models else {}
    failures = _failures(chain(*collected[_TOTALS]), plan)
    return run.commit(plan, failures=failures, files_rescanned=rescan.files_read, **of_scan, **of_review)


def _require_matching_thresholds(heads: Heads) -> None:
    baseline, *challengers = heads.scored_models
    for model in challengers:
        if len(heads.thresholds_of(baseline)) not in (1, len(heads.thresholds_of(model))):
            raise SettingsError(
                f"`threshold` is compared in order, so {quoted(model)} needs as many as {quoted(baseline)}, "
                "unless the baseline has one"
            )


def _scored(rows: Rows) -> Rows:
    return without_unscored(rows, rows.models)


def _comparison(rescan: Rescan) -> Dataset[TablePart | Collect]:
    engine, plan = rescan.engine, rescan.source.plan
    merged = partial(
        merge_groups, engine, rescan.ledger, rescan.summary.calendar, plan, family=lambda group: group[1:]
    )
    ranges: dict[Group, Histograms] = {}
    exact: ExactAreas = {}
    if plan.heads.unpaired or rescan.summary.rows > plan.measuring.range_rows:
        found = engine.run(merged(partial(_to_sort, plan)), "merging the counts").collected
        ranges = rescan.refine(dict(sorted(found[_LARGE], key=lambda pair: pair[0])))
        exact = _exact_areas(rescan, Counts.concat(found[_LOOSE])) if found[_LOOSE] else {}
    placed = placement_sums(rescan, ranges) if plan.heads.paired_challengers else None
    compared = merged(partial(_compared, plan, exact), more=placed)
    return compared.shuffle(compared.tasks).through(partial(_table, plan))


def _to_sort(plan: Plan, merged: Iterator[Counts[Group]]) -> Iterator[Collect]:
    """Paired groups that are too large for one task, and unpaired ones that their bins leave uncertain."""
    most = plan.measuring.range_rows
    for block in chain.from_iterable(map(blocks_of, merged)):
        if Side.of(block.keys[0].model).challenger not in plan.heads.unpaired:
            for row in np.flatnonzero(block.labelled_rows > most).tolist():
                yield Collect(_LARGE, (block.keys[row], plan_ranges(block.labelled.group(row), most)))
        elif (is_loose := wants_second_scan(inputs := MetricInput(block, plan.heads, plan.measuring))).any():
            yield Collect(_LOOSE, deferred(inputs, is_loose))


def _exact_areas(rescan: Rescan, loose: Counts[Group]) -> ExactAreas:
    def areas_of(inputs: MetricInput) -> list[Collect]:
        return [
            Collect(_LOOSE, pair)
            for pair in zip(inputs.counts.keys, zip(*inputs.areas, strict=True), strict=True)
        ]

    sorting = made_exact(rescan, loose, rescan.source.plan, areas_of)
    found = rescan.engine.run(sorting, "sorting the scores for exact metrics").collected
    require_finished(found, loose)
    return dict(found[_LOOSE])


def _compared(plan: Plan, exact: ExactAreas, merged: Iterator[Counts[Group]]) -> Iterator[Shuffle | Collect]:
    """By period, because the p-values of a period's segments are adjusted together."""
    for pair in chain.from_iterable(_sides(plan.heads, counts) for counts in merged):
        groups = list(map(of_challenger, pair[0].keys))
        inputs = (MetricInput(counts, plan.heads, plan.measuring) for counts in pair)
        sides = [Jackknife(_with_exact_areas(each, exact)) for each in inputs]
        if plan.heads.unit and groups[0].model in plan.heads.unpaired:
            yield Collect(_SPLITS, list(splits_of(groups, sides)))
        compared, by_shard = Compared.of(groups, sides), defaultdict(list)
        for row, group in enumerate(groups):
            by_shard[shard_of((group.grain, group.period), _PERIOD_SHARDS)].append(row)
        yield from (Shuffle(shard, compared.take(rows)) for shard, rows in by_shard.items())


def _sides(heads: Heads, counts: Counts[Group]) -> Iterator[tuple[Counts[Group], Counts[Group]]]:
    """Some groups of one challenger, and the same of its baseline. An arm that lacks one gets zeros."""
    row_of = {group: row for row, group in enumerate(counts.keys)}
    padded = Counts.concat([counts, Counts.of(counts.keys[:1], {})]) if heads.unpaired else counts
    for challenger in heads.scored_models[1:]:
        names = [Side(challenger, is_baseline).model for is_baseline in (False, True)]
        groups = list(dict.fromkeys(side_of(group, False) for group in counts.keys if group.model in names))
        for part in in_parts(len(groups), heads) if groups else ():
            keys = [[groups[at]._replace(model=name) for at in part.tolist()] for name in names]
            if challenger not in heads.unpaired and not all(key in row_of for key in chain(*keys)):
                raise changed_between_scans()
            new, old = (
                padded.take(np.array([row_of.get(key, len(counts)) for key in own])).renamed(own)
                for own in keys
            )
            for row in () if challenger in heads.unpaired else range(len(new)):
                sums = {name: values[row : row + 1] for name, values in new.sums.items()}
                verify_placed(sums, [new.labelled.group(row), old.labelled.group(row)])
            yield new, old


def _with_exact_areas(inputs: MetricInput, exact: ExactAreas) -> MetricInput:
    if exact.keys().isdisjoint(inputs.counts.keys):
        return inputs
    rows = (
        exact.get(group, binned) for group, *binned in zip(inputs.counts.keys, *inputs.areas, strict=True)
    )
    return replace(inputs, exact_areas=Areas(*map(np.array, zip(*rows, strict=True))))


def _table(plan: Plan, shards: Shards) -> Iterator[TablePart | Collect]:
    by_period = (list(parts) for _, parts in shards)
    for bundle in bundles(by_period, lambda parts: sum(len(part.sums) for part in parts), _GROUPS_AT_ONCE):
        compared = Compared.concat([*chain(*bundle)])
        yield Collect(_HAS_ROWS, bool(compared.sums.sums["rows"].all(axis=1).any()))
        for part in comparison_table(compared, plan):
            yield part
            totals = kept(part.rows, {"metric": ["roc_auc"], "segment": [ALL], "period": [ALL]})
            yield Collect(_TOTALS, totals.to_pylist())


def _warn_of_history(run: Transaction, settings: Settings) -> None:
    with suppress(OutputError):  # the next evaluation deals with a damaged ledger
        if any(not entry.set_aside for entry in run.earlier_ledger(settings).history):
            warn("the comparison needs rows, so it leaves out the days that have expired")


def _failures(rows: Iterable[dict[str, Any]], plan: Plan) -> list[str]:
    """Only the totals can fail a run. One that cannot be tested does not pass."""
    if (margin := plan.settings.fail_margin) is None:
        return []
    failures = []
    totals = {row["model"]: row for row in rows}
    for model in plan.heads.scored_models[1:]:
        row = totals.get(model, {"ci_upper": None, "note": "no row has both scores"})
        if row["ci_upper"] is None:
            failures.append(f"{model} cannot be compared with {plan.heads.first_model}: {row['note']}")
        elif row["ci_upper"] < -margin:
            failures.append(
                f"{model} is worse than {row['baseline']} by more than {margin:g}: the ROC AUC differs by "
                f"{row['difference']:.4g} ({row['ci_lower']:.4g} to {row['ci_upper']:.4g})"
            )
    return failures
