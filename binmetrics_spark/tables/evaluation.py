"""Merged counts to all the tables of an evaluation, a block of groups at a time."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from binmetrics_spark.counts.arrays import Bools, even_bundles
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics.areas import roc_slack
from binmetrics_spark.metrics.goals import goals_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.tables import count_rows, curve_rows, goal_rows
from binmetrics_spark.tables.building import Keys, TablePart
from binmetrics_spark.tables.metric_rows import metric_columns, metrics_table
from binmetrics_spark.tables.summary_rows import summary_table

_BLOCK_BINS = 3 << 18
_BINS_PER_GROUP = 64  # what a group costs besides its bins


def blocks_of(counts: Counts[Group]) -> Iterator[Counts[Group]]:
    """Groups of one model and of similar size, so that little of a block is padding."""
    sizes = (np.maximum(counts.labelled.sizes, counts.unlabelled.sizes) + _BINS_PER_GROUP).tolist()
    alike = defaultdict(list)
    for row, (group, size) in enumerate(zip(counts.keys, sizes, strict=True)):
        alike[group.model, size.bit_length() // 2].append(row)
    for _, rows in sorted(alike.items()):
        for block in even_bundles(sorted(rows, key=sizes.__getitem__), sizes.__getitem__, _BLOCK_BINS):
            # By time, as the files are laid out, and else as they came, which may spare copying them.
            block.sort(key=lambda row: (counts.keys[row][2:], row))
            yield counts.take(np.array(block))


def wants_second_scan(inputs: MetricInput) -> Bools:
    if inputs.is_exact.all() or inputs.measuring.exact:
        return ~inputs.is_exact
    goals = [goal.is_loose(inputs) for goal in goals_of(inputs.measuring) if goal.is_asked_for]
    return np.asarray(np.any([roc_slack(inputs.corners) > inputs.measuring.tolerance, *goals], axis=0))


def first_scan_tables(inputs: MetricInput, keys: Keys) -> Iterator[TablePart]:
    """The tables that a second scan would not change."""
    model, heads = inputs.counts.keys[0].model, inputs.heads
    yield count_rows.class_balance_table(inputs, keys)
    if heads.has_scores(model):
        yield count_rows.score_distribution_table(inputs, keys)
    if heads.has_decisions(model) or not inputs.is_binary:
        yield count_rows.class_confusion_table(inputs, keys)
    if not inputs.is_binary:
        yield count_rows.class_metrics_table(inputs, keys)
    elif heads.models:
        yield count_rows.confusion_table(inputs, keys, model)


def final_tables(inputs: MetricInput, keys: Keys | None = None) -> Iterator[TablePart]:
    keys, model = keys or Keys(inputs.counts.keys, are_coded=True), inputs.counts.keys[0].model
    columns = list(metric_columns(inputs, model))
    yield metrics_table(inputs, keys, columns, wants_second_scan(inputs))
    yield summary_table(inputs, keys, columns)
    if inputs.heads.has_scores(model):
        yield curve_rows.curves_table(inputs, keys)
        yield curve_rows.gains_table(inputs, keys)
        yield curve_rows.calibration_table(inputs, keys)
        yield goal_rows.operating_points_table(inputs, keys)
