"""What every job does after its first scan: check how the rows were read, validate them, and apply limits."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from binmetrics_spark.counts.groups import ALL, NULL, Cell
from binmetrics_spark.counts.labels import distinct_classes, warn_of_spellings
from binmetrics_spark.counts.nesting import unnested_labels
from binmetrics_spark.counts.periods import Calendar, PeriodRule, require_grain
from binmetrics_spark.counts.scan_stats import (
    BLOCKED,
    DUPLICATE,
    MODEL,
    NESTING,
    InputSummary,
    require_few_groups,
    rows_by_period,
    rows_by_subject,
    spellings_by_model,
    validate,
)
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.engine.dataset import Engine, Shard, Shuffle
from binmetrics_spark.engine.merge_tree import shard_of
from binmetrics_spark.errors import SettingsError, alternatives, quoted, warn
from binmetrics_spark.heads import Heads
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.plan import Inferred, Plan
from binmetrics_spark.sources.source import Finality, Source
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.store.state_files import read_state_files
from binmetrics_spark.tables.naming import Naming

_CELLS = "cells"  # in place of a grain
_PERIOD_SHARDS = 256
_INFERRED = (
    "which spellings are classes of their own",
    "where the labels begin",
    "which rows each label has",
)


class MisreadError(Exception):
    """The scan went by a guess that its own statistics refute, so the job must start again."""

    def __init__(self, inferred: Inferred, why: str) -> None:
        self.inferred, self.why = inferred, why


class Review(NamedTuple):
    summary: InputSummary
    finality: Finality
    columns: dict[str, Any]  # of `runs`


def review(run: Transaction, source: Source, ledger: Ledger) -> Review:
    plan, summary = source.plan, _validated(run, source, ledger)
    _review_models(run, plan.heads, summary, ledger)
    run.naming = Naming.of(plan.heads, summary.is_binary)
    finality = source.finality(ledger, summary.calendar)
    columns = {"reader": source.reader, "snapshot": source.snapshot, **finality.columns}
    if plan.settings.where:
        filtered = sum(entry.filtered for entry in ledger.present)
        columns |= {"rows_filtered": filtered, "files_pruned": source.files_pruned}
    if plan.heads.blocked:
        columns["blocked_share"] = (
            rows_by_period(ledger.stats, summary.calendar, BLOCKED).total() / summary.rows
        )
    if plan.joining.deduplicate:
        in_range = {*filter(PeriodRule(plan.timing).in_range, {key.period for key in ledger.stats})}
        columns["rows_duplicate"] = rows_by_period(ledger.stats, in_range, DUPLICATE).total()
    return Review(summary, finality, columns)


def _validated(run: Transaction, source: Source, ledger: Ledger) -> InputSummary:
    plan, stats = source.plan, ledger.stats
    by_model = spellings_by_model(stats)
    labels = {*by_model.pop(None, ()), *source.label_spellings}
    inferred = Inferred(
        distinct_classes(labels, by_model.values(), plan.heads),
        source.labels_from(ledger),
        unnested_labels(rows_by_subject(stats, NESTING), plan.heads),
    )
    if run.is_guessing and inferred != plan.inferred:
        what = next(
            said for said, *pair in zip(_INFERRED, inferred, plan.inferred, strict=True) if pair[0] != pair[1]
        )
        raise MisreadError(inferred, f"the scan has shown {what}")
    summary = validate(stats, plan)
    for period in {at for entry in ledger.present for at in entry.periods if "hour" in plan.timing.grain} - {
        NULL
    }:
        if period in summary.calendar:
            require_grain(period, "hour", plan.timing)
    warn_of_spellings(labels, by_model.values(), plan.heads)
    _limit_groups(run.engine, ledger, summary.calendar, plan)
    return replace(summary, gaps=ledger.gaps(summary.calendar, plan))


def _review_models(run: Transaction, heads: Heads, summary: InputSummary, ledger: Ledger) -> None:
    if heads.model_column:
        found = heads.paired_models or rows_by_subject(ledger.stats, MODEL)
        _require_named_models(run, heads, {heads.named(model).name for model in found})
    with_rows = {heads.named(model).head for model in summary.rows_by_model}
    for label in (name for name in heads.names if heads.has_several_labels and name not in with_rows):
        warn("no row has a value for the label %s, so it has no figures. Check the column", quoted(label))
    for model in heads.shadow_models:
        scored, rows = summary.rows_by_model[model], (heads.paired_models or {}).get(model, 0)
        if scored < rows and model not in heads.unpaired:
            warn(
                "%s of the %s rows of %s are paired. The others have no score, or no row of %s with their id",
                *(f"{scored:,}", f"{rows:,}", quoted(model), quoted(heads.first_model)),
            )
        elif not scored:
            warn("%s has scored no row, so it has no figures. Check its scores", quoted(model))


def _require_named_models(run: Transaction, heads: Heads, found: set[str]) -> None:
    """A name that an earlier run has accepted is no misspelling, but a model that has been retired."""
    earlier = (Plan.of_json(row["settings"]) for row in run.earlier.values())
    accepted = {
        model
        for plan in earlier
        if plan.heads.model_column == heads.model_column
        for model in plan.heads.named_models
    }
    for model, name in heads.named_models.items():
        if model not in found | accepted:
            advice = alternatives(model, sorted(found))
            raise SettingsError(
                f"`{name}` names the model {quoted(model)}, and column "
                f"{quoted(heads.model_column or '')} has no such value.{advice}"
            )


def _limit_groups(engine: Engine, ledger: Ledger, calendar: Calendar, plan: Plan) -> None:
    """Of all tasks and nights together. They are counted only if there are enough cells to make too many."""
    ledger = ledger.within(calendar).without_features
    periods_of_a_cell = max(max(map(len, calendar.values())) - 1, 1)
    if sum(found.cells for found in ledger.entries) * periods_of_a_cell <= plan.limits.max_groups:
        return

    def by_period(state_files: Iterator[Counts[Cell]]) -> Iterator[Shuffle]:
        for state_file in state_files:
            series = defaultdict(set)
            for cell in state_file.keys:
                series[cell.period].add((cell.model, cell.segment))
            for base in series.keys() & calendar.keys():
                for period in [(_CELLS, base), *(at for at in calendar[base] if at[0] != ALL)]:
                    yield Shuffle(shard_of(period, _PERIOD_SHARDS), (period, series[base]))

    def count(shard: Shard) -> Counter[bool]:
        series: dict[Period, set[tuple[str, str]]] = defaultdict(set)
        groups: Counter[bool] = Counter()
        for period, found in shard[1]:
            series[period] |= found
        for (grain, _), found in series.items():
            groups[grain == _CELLS] += len(found)
        return groups

    tasks = engine.tasks_for(sum(ledger.state_file_sizes.values()))
    sent = read_state_files(engine, ledger, tasks, plan).through(by_period)
    found = engine.collect(sent.shuffle(tasks, in_turn=True).map(count), "counting the groups")
    require_few_groups(max(sum(found, Counter[bool]()).values(), default=0), plan)


def label_coverage(ledger: Ledger, calendar: Calendar) -> tuple[Counter[str], Counter[str]]:
    """By base period: the rows that can get a label, and those that have one."""
    rows, labelled = Counter[str](), Counter[str]()
    for key, count in ledger.stats.items():
        if key.kind == "label" and key.period in calendar:
            rows[key.period] += count.rows
            labelled[key.period] += count.rows * (key.subject is not None)
    return rows - rows_by_period(ledger.stats, calendar, BLOCKED), labelled
