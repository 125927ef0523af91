"""Each challenger against the baseline: from the counts, and by a second scan where those will not do."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from binmetrics_spark.counts.aggregators import aggregators_of
from binmetrics_spark.counts.arrays import Bools, Floats, bundles
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.paired import (
    PairedKernel,
    Side,
    of_challenger,
    paired,
    side_of,
    without_unscored,
)
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import Period, only_periods, periods_in
from binmetrics_spark.engine.dataset import Collect, Collected, Shards, Shuffle
from binmetrics_spark.engine.merge_tree import shard_of
from binmetrics_spark.errors import InputError, OutputError, SettingsError, counted, log, quoted, warn
from binmetrics_spark.exact.from_counts import with_placements
from binmetrics_spark.exact.placements import placement_sums, verify_placed
from binmetrics_spark.exact.ranges import changed_between_scans, plan_ranges
from binmetrics_spark.exact.ranks import deferred, made_exact, require_finished
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.areas import Areas
from binmetrics_spark.metrics.jackknife import Jackknife, in_parts
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.arms import Overlap, recalled, require_pairs, splits_of
from binmetrics_spark.pipeline.counting import Stored
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.reuse import ROLLUP, Changes
from binmetrics_spark.pipeline.review import label_coverage, review
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.pipeline.updating import compared_ledger
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.spelling import percent
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.comparison_rows import PROVISIONAL, Compared, comparison_table
from binmetrics_spark.tables.evaluation import wants_second_scan
from binmetrics_spark.tables.reading import kept

_HAS_ROWS, _TOTALS, _SPLITS = "has_rows", "totals", "splits"
# For the second scan: periods, paired groups with their rows, those of them with ranges, and unpaired groups.
_PERIODS, _PAIRED, _LARGE, _LOOSE = "periods", "paired", "large", "loose"
_PERIOD_SHARDS, _GROUPS_AT_ONCE = 1024, 20_000

ExactAreas = Mapping[Group, tuple[Floats, ...]]


def compare(run: Transaction, source: Source) -> Run:
    plan, heads = source.plan, source.plan.heads
    _require_matching_thresholds(heads)
    earlier = run.compared_ledger() if source.is_incremental and run.trusts_counts else Ledger([], None)
    earlier, arms = recalled(run.memo, earlier, source)
    with source.reading():
        to_count, overlap = partial(paired, heads=heads, with_terms=True), Overlap(plan)
        (cells,) = aggregators_of(plan, [PairedKernel])
        aggregators = (Stored(cells, run.folders, to_count), overlap)
        ledger, of_scan = compared_ledger(run, source, aggregators, _scored, earlier)
        require_pairs(run.memo, ledger, plan)
        summary, finality, of_review = review(run, source, ledger)
        if heads.positives_only and plan.joining.label_window and not finality.has_closed:
            raise InputError(
                "every period is still waiting for labels, so there is nothing to compare the scores on. "
                "Wait until `label_window` has passed"
            )
        rescan = Rescan(run.engine, source, ledger, summary, lambda rows: paired(_scored(rows), heads, False))
        changes = Changes(run, ledger, summary, finality.open_periods, plan)
        collected = _write_comparison(run, rescan, changes)
    if not any(collected[_HAS_ROWS]):
        problem = "the baseline and another model do not both have labelled rows"
        raise InputError(
            problem if heads.unpaired else "no labelled row has both the baseline's score and another"
        )
    unchanged = periods_in(summary.calendar) - periods_in(changes.calendar)
    arms = arms.updated(overlap.state.units, chain(*collected[_SPLITS]), unchanged)
    arms.review(plan)
    arms.remember(run.memo, ledger, plan)
    _warn_of_history(run, plan.settings)
    rows, labelled = (each.total() for each in label_coverage(ledger, summary.calendar))
    if labelled < plan.measuring.min_label_coverage * rows:
        warn(
            "%s, because only %s of the rows have a label. Wait for more before you decide",
            PROVISIONAL,
            percent(labelled / rows),
        )
    elif (ALL, ALL) in finality.provisional:
        warn("%s, because the latest periods still wait for labels. Leave them out with --until", PROVISIONAL)
    if heads.paired_models and plan.joining.id:  # the scan saw a request's rows as one
        of_scan["rows_read"] = sum(heads.paired_models.values())
    failures = _failures(chain(*collected[_TOTALS]), plan)
    changes.save(collected)
    if source.is_incremental:
        run.store_compared_ledger(ledger)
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


def _write_comparison(run: Transaction, rescan: Rescan, changes: Changes) -> Collected:
    """First the periods that the counts settle, and then the others."""
    plan = rescan.source.plan

    def write(work: _Comparing, periods: Container[Period] | None, more: Any, doing: str) -> Collected:
        calendar = only_periods(changes.calendar, periods) if periods else changes.calendar
        compared = merge_groups(
            run.engine, changes.ledger, calendar, plan, work.of, lambda group: group[1:], more
        )
        return run.write_tables(
            compared.shuffle(compared.tasks, in_turn=True).through(partial(_table, plan)), doing
        )

    found = write(_Comparing(plan, changes.cache_rollups), None, None, "comparing the counts")
    if not (periods := {*found[_PERIODS]}):
        return found
    log.info("scanning again for %s, whose counts do not settle the tests", counted(len(periods), "period"))
    ranges = rescan.refine(dict(sorted(found[_LARGE], key=lambda pair: pair[0])))
    exact = _exact_areas(rescan, Counts.concat(found[_LOOSE])) if found[_LOOSE] else {}
    wanted = dict(found[_PAIRED])
    placed = placement_sums(rescan, periods, wanted, ranges) if wanted else None
    rest = write(_Comparing(plan, lambda _: (), True, wanted, exact), periods, placed, "ranking the rows")
    for topic in (_HAS_ROWS, _TOTALS):
        found[topic] += rest[topic]
    return found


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


@dataclass(frozen=True)
class _Comparing:
    """What a task makes of its merged groups."""

    plan: Plan
    cache_rollups: Callable[[Counts[Group]], Iterable[Collect]]
    has_rescanned: bool = False
    placed: Container[Group] = ()  # the paired groups of that scan
    exact: ExactAreas = field(default_factory=dict)

    def of(self, merged: Iterator[Counts[Group]]) -> Iterator[Shuffle | Collect]:
        for counts in merged:
            yield from self.cache_rollups(counts)
            for new, old in _sides(self.plan.heads, counts.where(lambda group: group.grain != ROLLUP)):
                is_paired = Side.of(new.keys[0].model).challenger not in self.plan.heads.unpaired
                new, is_open = (
                    self._with_placements(new, old) if is_paired else (new, self._are_loose(new, old))
                )
                if not is_paired and self.plan.heads.unit and not self.has_rescanned:
                    yield Collect(
                        _SPLITS, [*splits_of([*map(of_challenger, new.keys)], self._inputs(new, old))]
                    )
                if is_open.any():
                    yield from self._deferred(
                        [side.take(np.flatnonzero(is_open)) for side in (new, old)], is_paired
                    )
                if not is_open.all():
                    yield from self._compared(*(side.take(np.flatnonzero(~is_open)) for side in (new, old)))

    def _with_placements(self, new: Counts[Group], old: Counts[Group]) -> tuple[Counts[Group], Bools]:
        """And which groups need a second scan for them."""
        groups, is_open = [new.take(np.array([row])) for row in range(len(new))], np.zeros(len(new), bool)
        for row, own in enumerate(groups):
            if old.keys[row] in self.placed:
                verify_placed(own.sums, (own.labelled, old.labelled.group(row)))
            elif own.score_pairs and len(own.score_pairs.low):
                groups[row], will_do = with_placements(own, old.take(np.array([row])), self.plan.measuring)
                is_open[row] = not (will_do or self.has_rescanned)
        return Counts.concat(groups), is_open

    def _are_loose(self, new: Counts[Group], old: Counts[Group]) -> Bools:
        if self.has_rescanned:
            return np.zeros(len(new), bool)
        return np.asarray(np.any([wants_second_scan(side.m) for side in self._inputs(new, old)], axis=0))

    def _deferred(self, sides: list[Counts[Group]], is_paired: bool) -> Iterator[Shuffle | Collect]:
        """A period waits as a whole, because the p-values of its segments are adjusted together."""
        most = self.plan.measuring.range_rows
        for period in {group[2:] for group in sides[0].keys}:
            yield Shuffle(shard_of(period, _PERIOD_SHARDS), period)
        if not is_paired:
            for inputs in (side.m for side in self._inputs(*sides)):
                if (is_loose := wants_second_scan(inputs)).any():
                    yield Collect(_LOOSE, deferred(inputs, is_loose))
            return
        for side in sides:
            for row in np.flatnonzero(side.labelled_rows > most).tolist():
                yield Collect(_LARGE, (side.keys[row], plan_ranges(side.labelled.group(row), most)))
        rows = sides[1].labelled_rows.astype(np.int64).tolist()
        yield from (Collect(_PAIRED, pair) for pair in zip(sides[1].keys, rows, strict=True))

    def _compared(self, new: Counts[Group], old: Counts[Group]) -> Iterator[Shuffle]:
        groups, by_period = [*map(of_challenger, new.keys)], defaultdict(list)
        compared = Compared.of(groups, self._inputs(new, old))
        for row, group in enumerate(groups):
            by_period[shard_of(group[2:], _PERIOD_SHARDS)].append(row)
        return (Shuffle(shard, compared.take(rows)) for shard, rows in by_period.items())

    def _inputs(self, *sides: Counts[Group]) -> list[Jackknife]:
        inputs = (MetricInput(counts, self.plan.heads, self.plan.measuring) for counts in sides)
        return [Jackknife(_with_exact_areas(each, self.exact)) for each in inputs]


def _sides(heads: Heads, counts: Counts[Group]) -> Iterator[tuple[Counts[Group], Counts[Group]]]:
    """Some groups of one challenger, and the same of its baseline. An arm that lacks one gets zeros."""
    row_of = {group: row for row, group in enumerate(counts.keys)}
    padded = (
        Counts.concat([counts, Counts.of(counts.keys[:1], {})]) if heads.unpaired and len(counts) else counts
    )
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
            yield new, old


def _with_exact_areas(inputs: MetricInput, exact: ExactAreas) -> MetricInput:
    if exact.keys().isdisjoint(inputs.counts.keys):
        return inputs
    rows = (
        exact.get(group, binned) for group, *binned in zip(inputs.counts.keys, *inputs.areas, strict=True)
    )
    return replace(inputs, exact_areas=Areas(*map(np.array, zip(*rows, strict=True))))


def _table(plan: Plan, shards: Shards) -> Iterator[TablePart | Collect]:
    by_period = (list(bodies) for _, bodies in shards)

    def size_of(bodies: list[Any]) -> int:
        return sum(len(body.sums) for body in bodies if isinstance(body, Compared))

    for bundle in bundles(by_period, size_of, _GROUPS_AT_ONCE):
        waiting = {body for body in chain(*bundle) if not isinstance(body, Compared)}
        yield from (Collect(_PERIODS, period) for period in waiting)
        parts = [body for body in chain(*bundle) if isinstance(body, Compared)]
        groups = (group for part in parts for group in part.sums.keys)
        if not (rows := [row for row, group in enumerate(groups) if group[2:] not in waiting]):
            continue
        compared = Compared.concat(parts).take(rows)
        yield Collect(_HAS_ROWS, bool(compared.sums.sums["rows"].all(axis=1).any()))
        for part in comparison_table(compared, plan):
            yield part
            totals = kept(part.rows, {"metric": ["roc_auc"], "segment": [ALL], "period": [ALL]})
            yield Collect(_TOTALS, totals.to_pylist())


def _warn_of_history(run: Transaction, settings: Settings) -> None:
    with suppress(OutputError):  # the next evaluation deals with a damaged ledger
        if any(not entry.set_aside for entry in run.earlier_ledger(settings).history):
            warn(
                "the comparison leaves out the days that are no longer in the input, so its figures may "
                "differ from the evaluation's. To match them, give both jobs the same --since"
            )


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
