"""Merged counts to all the tables of an evaluation, in blocks small enough to stay in the CPU's cache."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from binmetrics_spark.counts.arrays import Bools, bundles
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics.areas import roc_slack
from binmetrics_spark.metrics.evidence import Evidence
from binmetrics_spark.tables import count_rows, curve_rows
from binmetrics_spark.tables.building import Keys, TablePart
from binmetrics_spark.tables.metric_rows import metrics_table

_BLOCK_BINS = 1 << 17
_BINS_PER_GROUP = 64  # what a group costs besides its bins


def blocks_of(counts: Counts[Group]) -> Iterator[Counts[Group]]:
    """Groups of one model and of similar size, so that little of a block is padding."""
    sizes = (np.maximum(counts.labelled.sizes, counts.unlabelled.sizes) + _BINS_PER_GROUP).tolist()
    order = sorted(range(len(counts)), key=lambda row: (counts.keys[row].model, sizes[row], counts.keys[row]))
    for _, rows in groupby(order, lambda row: (counts.keys[row].model, sizes[row].bit_length() // 2)):
        for block in bundles(rows, sizes.__getitem__, _BLOCK_BINS):
            yield counts.take(np.array(block))


def wants_second_scan(evidence: Evidence) -> Bools:
    if evidence.is_exact.all() or evidence.settings.exact:
        return ~evidence.is_exact
    return roc_slack(evidence.curve) > evidence.settings.tolerance


def first_scan_tables(evidence: Evidence) -> Iterator[TablePart]:
    """The tables that a second scan would not change."""
    keys, model, settings = Keys(evidence.counts.keys), evidence.counts.keys[0].model, evidence.settings
    yield count_rows.class_balance_table(evidence, keys)
    if model in settings.score:
        yield count_rows.score_distribution_table(evidence, keys)
    if model == settings.prediction:
        yield count_rows.class_confusion_table(evidence, keys)
    if evidence.is_binary and model in settings.models:
        yield count_rows.confusion_table(evidence, keys, model)


def final_tables(evidence: Evidence) -> Iterator[TablePart]:
    keys, model = Keys(evidence.counts.keys), evidence.counts.keys[0].model
    yield metrics_table(evidence, keys, model, wants_second_scan(evidence))
    if model in evidence.settings.score:
        yield curve_rows.curves_table(evidence, keys)
        yield curve_rows.gains_table(evidence, keys)
        yield curve_rows.calibration_table(evidence, keys)
        yield curve_rows.operating_points_table(evidence, keys)
