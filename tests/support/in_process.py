"""The jobs' NumPy steps, run in one process in the order in which Spark runs them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums, count_rows
from binmetrics_spark.counts.membership import labelled_rows_by_group, roll_up
from binmetrics_spark.counts.paired import Side, paired, without_unscored
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.ranges import (
    cut_runs,
    merge_runs,
    plan_ranges,
    range_of,
    replace_ranges,
    too_heavy,
    verify_rescan,
)
from binmetrics_spark.counts.rows import Rows, Status, Weights
from binmetrics_spark.counts.scan_stats import InputSummary, add_stats, stats_of, validate
from binmetrics_spark.counts.state import Counts, merge
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.dominance import compare_curves
from binmetrics_spark.metrics.exact import FinishedRange, finish_range, join_ranges, surroundings_of
from binmetrics_spark.metrics.group_auc import sum_group_aucs
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.placements import PairedRows, place_rows, sum_placements
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.decoding import Batch, decode
from binmetrics_spark.tables.building import TablePart, part_of_records
from binmetrics_spark.tables.check_rows import apply_check, periods_to_check
from binmetrics_spark.tables.comparison_rows import comparison_table
from binmetrics_spark.tables.evaluation import blocks_of, final_tables, first_scan_tables, wants_second_scan

Piece = tuple[np.ndarray, np.ndarray, Weights | None]  # one partition's scores, is_positive and weights


@dataclass(frozen=True)
class Result:
    tables: dict[str, pa.Table]
    calendar: Calendar
    rescanned: list[Group]

    def rows(self, table: str, **wanted) -> list[dict]:
        """The total's rows, unless `segment` or `period` name others. `...` stands for any."""
        rows = self.tables[table]
        for name, value in ({"segment": ALL, "period": ALL} | wanted).items():
            if value is not ...:
                rows = rows.filter(pa.array([found == value for found in rows[name].to_pylist()], pa.bool_()))
        return rows.to_pylist()

    def row(self, table: str, **wanted) -> dict:
        (row,) = self.rows(table, **wanted)
        return row

    def metric(self, name: str, **wanted) -> dict:
        return self.row("metrics", metric=name, **wanted)

    def value(self, name: str, **wanted) -> float | None:
        return self.metric(name, **wanted)["value"]


def evaluate_scores(labels, scores, weights=None, partitions=1, **settings) -> Result:
    columns = {"label": labels, "score": scores}
    if weights is not None:
        columns, settings = columns | {"weight": weights}, settings | {"weight": "weight"}
    return evaluate(columns, partitions, **settings)


def evaluate(columns: dict, partitions: int | Sequence[np.ndarray] = 1, **options) -> Result:
    settings = Settings(**options)
    batches = decode_partitions(columns, partitions, settings)
    verdict = verdict_on(batches, settings)
    parts, rescanned = [], []
    groups = count_groups(batches, verdict.calendar, settings)
    if settings.group:
        groups = merge([groups, *_group_aucs(batches, verdict.calendar, settings)], settings.bins)
    for block in blocks_of(groups):
        inputs = MetricInput(block, settings, verdict.is_binary)
        parts += first_scan_tables(inputs)
        wanted = wants_second_scan(inputs)
        if not wanted.all():
            parts += final_tables(replace(inputs, counts=block.take(np.flatnonzero(~wanted))))
        for index in np.flatnonzero(wanted):
            counts = block.take(np.array([index]))
            pieces = list(_pieces(batches, counts.keys[0], verdict.calendar))
            kept, areas = second_scan(pieces, counts.labelled, settings)
            parts += final_tables(MetricInput(replace(counts, labelled=kept), settings, exact_areas=areas))
            rescanned += counts.keys
    parts += _checks(_tables(parts)["metrics"], verdict.calendar, settings)
    return Result(_tables(parts), verdict.calendar, rescanned)


def compare(columns: dict, partitions: int = 1, **options) -> Result:
    settings = Settings(**({"score": ("old", "new")} | options))
    batches = [without_unscored(rows) for rows in decode_partitions(columns, partitions, settings)]
    calendar = verdict_on(batches, settings).calendar
    batches = [paired(rows, settings, with_differences=True) for rows in batches]
    counts = count_groups(batches, calendar, settings)
    index_of = {group: index for index, group in enumerate(counts.keys)}
    members = _paired_rows(batches, calendar, settings)
    challengers, dominance = [], []
    for group in (group for group in counts.keys if not Side.of(group.model).is_baseline):
        name = Side.of(group.model).challenger
        sides = (group, group._replace(model=Side(name, True).model))
        new, old = (counts.take(np.array([index_of[side]])) for side in sides)
        scores = Histograms.concat([new.labelled, old.labelled])
        outside = np.count_nonzero((scores.low < 0) | (scores.high > 1))
        sums = new.sums | {"outside_unit_interval": np.array([float(outside)])}
        parts = [Counts.of([group._replace(model=name)], sums)]
        if members[group]:
            for placed in _place_twice(
                PairedRows.concat(members[group]), old.labelled, new.labelled, settings
            ):
                parts.append(Counts.of(parts[0].keys, placed))
        challengers += parts
        dominance.append(compare_curves(Curve.of(new.labelled), Curve.of(old.labelled)))
    tables = _tables(comparison_table(merge(challengers, settings.bins), dominance, settings))
    return Result(tables, calendar, [])


def decode_partitions(
    columns: dict, partitions: int | Sequence[np.ndarray], settings: Settings
) -> list[Rows]:
    """`partitions` is how many, or the rows of each."""
    table = pa.table(columns)
    if isinstance(partitions, int):
        partitions = np.array_split(np.arange(len(table)), partitions)
    return [decode(Batch.of_table(table.take(rows)), settings) for rows in partitions if len(rows)]


def verdict_on(batches: Iterable[Rows], settings: Settings) -> InputSummary:
    return validate(add_stats(map(stats_of, batches)), settings)


def count_groups(batches: Iterable[Rows], calendar: Calendar, settings: Settings) -> Counts[Group]:
    cells = merge([part for rows in batches for part in count_rows(rows, settings)], settings.bins)
    return merge(list(roll_up(cells, calendar, settings.bins)), settings.bins)


def second_scan(pieces: Sequence[Piece], histogram: Histograms, settings: Settings) -> FinishedRange:
    ranges = ranges_for(pieces, histogram, settings)
    runs = defaultdict(list)
    for piece in pieces:
        for index, run in cut_runs(*piece, ranges):
            runs[index].append(run)
    finished = []
    for index, of_range in runs.items():
        scores = merge_runs(of_range)
        verify_rescan(scores, ranges.slice_bins(index, index + 1))
        finished.append(finish_range(scores, surroundings_of(ranges, index), settings))
    return join_ranges(finished)


def ranges_for(pieces: Sequence[Piece], histogram: Histograms, settings: Settings) -> Histograms:
    """Recount the heavy ranges until none is left."""
    ranges = plan_ranges(histogram, settings.range_rows)
    while len(heavy := too_heavy(ranges, settings.range_rows)):
        scores = np.concatenate([scores for scores, _, _ in pieces])
        sums = [bin_sums(scores, is_positive * 1.0, weights) for scores, is_positive, weights in pieces]
        sums = {name: np.concatenate([part[name] for part in sums]) for name in sums[0]}
        items = Items(range_of(scores, ranges), scores, scores, sums)
        finer = build_histograms(items, len(ranges.low), settings.bins)
        ranges = replace_ranges(
            ranges, {at: plan_ranges(finer.group(at), settings.range_rows) for at in heavy}
        )
    return ranges


def _pieces(batches: Iterable[Rows], group: Group, calendar: Calendar) -> Iterator[Piece]:
    for rows in batches:
        model = rows.models[group.model]
        for _, members in labelled_rows_by_group(rows, group.model, calendar, {group}):
            weights = rows.weights and rows.weights.take(members)
            yield model.scores[members], model.status[members] == Status.POSITIVE, weights


def _group_aucs(batches: Iterable[Rows], calendar: Calendar, settings: Settings) -> Iterator[Counts[Group]]:
    found = defaultdict(list)
    for rows, name in product(batches, settings.score):
        model, member = rows.models[name], rows.group.to_numpy(zero_copy_only=False)
        weight = rows.weights.values if rows.weights else np.ones(len(rows))
        columns = (member, model.scores, model.status == Status.POSITIVE, weight)
        for group, members in labelled_rows_by_group(rows, name, calendar):
            found[group].append([column[members] for column in columns])
    for group, pieces in found.items():
        member, *columns = map(np.concatenate, zip(*pieces, strict=True))
        codes = np.unique(member, return_inverse=True)[1]
        yield Counts.of([group], sum_group_aucs(np.zeros_like(codes), 1, codes, *columns))


def _checks(metrics: pa.Table, calendar: Calendar, settings: Settings) -> Iterator[TablePart]:
    for text in settings.check:
        check = Check.parse(text, settings)
        rows = [row for row in metrics.to_pylist() if row["metric"] == check.metric]
        outcomes = apply_check(check, rows, periods_to_check(check, calendar), settings)
        yield part_of_records("checks", list(outcomes))


def _paired_rows(batches: Iterable[Rows], calendar: Calendar, settings: Settings) -> dict[Group, list]:
    found = defaultdict(list)
    for rows in batches:
        for name in settings.score[1:]:
            old, new = (rows.models[Side(name, is_baseline).model] for is_baseline in (True, False))
            both = PairedRows(old.scores, new.scores, new.status == Status.POSITIVE, rows.weights)
            for group, members in labelled_rows_by_group(rows, Side(name, False).model, calendar):
                found[group].append(both.take(members))
    return found


def _place_twice(rows: PairedRows, old: Histograms, new: Histograms, settings: Settings) -> Iterator[dict]:
    def placed(rows: PairedRows, histogram: Histograms) -> Iterator[tuple[PairedRows, np.ndarray]]:
        ranges = ranges_for([(rows.scores, rows.is_positive, rows.weights)], histogram, settings)
        return ((part, place_rows(part, ranges, index)) for index, part in rows.cut(ranges))

    swapped = [part._replace(scores=part.carried, carried=places) for part, places in placed(rows, old)]
    return (sum_placements(part, places) for part, places in placed(PairedRows.concat(swapped), new))


def _tables(parts: Iterable[TablePart]) -> dict[str, pa.Table]:
    by_name = defaultdict(list)
    for name, rows in parts:
        by_name[name].append(rows)
    return {name: pa.concat_tables(tables) for name, tables in by_name.items()}
