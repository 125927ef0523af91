"""Each challenger against the baseline. The paired test ranks every row twice: once for each model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import bundles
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
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.differences import missed_variance
from binmetrics_spark.metrics.dominance import Dominance, compare_curves
from binmetrics_spark.pipeline.counting import count_input
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.review import review
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.plan import Head, Measuring, Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.comparison_rows import comparison_table
from binmetrics_spark.tables.reading import kept

_HAS_ROWS, _TOTALS = "has_rows", "totals"
_PERIOD_SHARDS, _GROUPS_AT_ONCE = 1024, 20_000


def compare(run: Transaction, source: Source) -> Run:
    plan, engine = source.plan, run.engine
    _require_matching_thresholds(plan.head)
    with source.reading():
        to_count = partial(paired, head=plan.head, with_differences=True)
        ledger, of_scan = count_input(run, source, plan, _scored, to_count)
        summary, finality, of_review = review(run, source, ledger)
        if plan.head.positives_only and plan.joining.label_window and not finality.has_closed:
            raise InputError("no period has closed yet, so no row has a label to compare the scores on")
        rescan = Rescan(engine, source, ledger, summary, lambda rows: paired(_scored(rows), plan.head, False))
        collected = run.write_tables(_comparison(rescan), "ranking the rows")
    if not any(collected[_HAS_ROWS]):
        advice = ". Check --id" if plan.head.model_column else ""
        raise InputError(f"no labelled row has both the baseline's score and another{advice}")
    _warn_of_history(run, plan.settings)
    of_scan |= {"rows_read": sum(plan.head.paired_models.values())} if plan.head.paired_models else {}
    failures = _failures(chain(*collected[_TOTALS]), plan)
    return run.commit(plan, failures=failures, files_rescanned=rescan.files_read, **of_scan, **of_review)


class _Pairs(NamedTuple):
    """Groups of the challengers, each beside the baseline's."""

    sums: Counts[Group]
    dominance: list[Dominance]


def _require_matching_thresholds(head: Head) -> None:
    baseline, *challengers = head.scored_models
    for model in challengers:
        if len(head.thresholds_of(baseline)) not in (1, len(head.thresholds_of(model))):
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
    if rescan.summary.rows > plan.measuring.range_rows:
        large = engine.collect(
            merged(partial(_large_groups, plan.measuring.range_rows)), "merging the counts"
        )
        ranges = rescan.refine(dict(sorted(large, key=lambda pair: pair[0])))
    pairs = merged(partial(_pairs, plan.measuring), more=placement_sums(rescan, ranges))
    return pairs.shuffle(pairs.tasks).through(partial(_table, plan))


def _large_groups(range_rows: int, merged: Iterator[Counts[Group]]) -> Iterator[tuple[Group, Histograms]]:
    for counts in merged:
        for row in np.flatnonzero(counts.labelled_rows > range_rows).tolist():
            yield counts.keys[row], plan_ranges(counts.labelled.group(row), range_rows)


def _pairs(measuring: Measuring, merged: Iterator[Counts[Group]]) -> Iterator[Shuffle]:
    """By period, because the p-values of a period's segments are adjusted together."""
    for counts in merged:
        row_of = {group: row for row, group in enumerate(counts.keys)}
        by_shard = defaultdict(list)
        for row, group in enumerate(counts.keys):
            if not Side.of(group.model).is_baseline:
                by_shard[shard_of((group.grain, group.period), _PERIOD_SHARDS)].append(row)
        for shard, rows in by_shard.items():
            own = counts.take(np.array(rows))
            baselines = [row_of.get(side_of(group, True)) for group in own.keys]
            if None in baselines:
                raise changed_between_scans()
            yield Shuffle(shard, _side_by_side(own, counts.take(np.array(baselines)), measuring))


def _side_by_side(challengers: Counts[Group], baselines: Counts[Group], measuring: Measuring) -> _Pairs:
    outside, missed, dominance = [], [], []
    for row in range(len(challengers)):
        sides = [counts.labelled.group(row) for counts in (challengers, baselines)]
        verify_placed({name: sums[row : row + 1] for name, sums in challengers.sums.items()}, sides)
        curves = list(map(Curve.of, sides))
        outside.append(sum(np.count_nonzero((bins.low < 0) | (bins.high > 1)) for bins in sides))
        missed.append(missed_variance(curves))
        dominance.append(compare_curves(curves[0], curves[1], measuring.confidence))
    more = {"outside_unit_interval": np.array(outside, float), "missed_variance": np.concatenate(missed)}
    return _Pairs(Counts.of(list(map(of_challenger, challengers.keys)), challengers.sums | more), dominance)


def _table(plan: Plan, shards: Shards) -> Iterator[TablePart | Collect]:
    by_period = (list(parts) for _, parts in shards)
    for bundle in bundles(by_period, lambda parts: sum(len(part.sums) for part in parts), _GROUPS_AT_ONCE):
        sums = Counts.concat([part.sums for part in chain(*bundle)])
        dominance = [relation for part in chain(*bundle) for relation in part.dominance]
        order = sorted(range(len(sums)), key=sums.keys.__getitem__)
        yield Collect(_HAS_ROWS, bool(sums.labelled_rows.any()))
        for part in comparison_table(sums.take(np.array(order)), [dominance[row] for row in order], plan):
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
    for model in plan.head.scored_models[1:]:
        row = totals.get(model, {"ci_upper": None, "note": "no row has both scores"})
        if row["ci_upper"] is None:
            failures.append(f"{model} cannot be compared with {plan.head.first_model}: {row['note']}")
        elif row["ci_upper"] < -margin:
            failures.append(
                f"{model} is worse than {row['baseline']} by more than {margin:g}: the ROC AUC differs by "
                f"{row['difference']:.4g} ({row['ci_lower']:.4g} to {row['ci_upper']:.4g})"
            )
    return failures
