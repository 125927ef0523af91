"""Stage one: every signal of whole series, each series on its own."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift import observed
from binmetrics_spark.drift.causes import shares_part
from binmetrics_spark.drift.estimates import estimates, implied_precision
from binmetrics_spark.drift.findings import DriftFinding, drift_part
from binmetrics_spark.drift.score_grid import ScoreGrid
from binmetrics_spark.drift.score_shift import score_distances
from binmetrics_spark.drift.series import Series, split_series
from binmetrics_spark.drift.threshold import Threshold
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.building import TablePart


def examine(
    counts: Counts[Group],
    totals: Counts[Group],
    timelines: Mapping[str, Timeline],
    settings: Settings,
    is_binary: bool = True,
) -> Iterator[TablePart]:
    """Drafts of both tables. `counts` is condensed, and holds all the periods of each of its series."""
    total_of = {
        (total.key.model, total.key.grain): total for total in split_series(totals, timelines, settings)
    }
    for series in split_series(counts, timelines, settings):
        yield drift_part(series, list(_findings(series, is_binary)))
        if settings.label and is_binary:
            yield shares_part(series, total_of[series.key.model, series.key.grain])


def _findings(series: Series, is_binary: bool) -> Iterator[DriftFinding]:
    settings, model = series.settings, series.key.model
    has_classes = bool(settings.label) and is_binary
    of_rate = observed.positive_rate(series) if has_classes else None
    of_data = [observed.rows(series), settings.label and observed.label_coverage(series), of_rate]
    # Every model sees the same rows and labels, so only the first raises their alerts.
    is_first = model == next(iter(settings.score), model)
    yield from (finding if is_first else replace(finding, is_large=False) for finding in of_data if finding)

    if not is_binary or model not in settings.models:
        return
    threshold = Threshold.of(settings) if model in settings.score else Threshold.of_decisions()
    yield observed.predicted_positive_rate(series, threshold)
    estimated_rate = np.full(len(series.timeline), np.nan)
    if model in settings.score:
        grid = ScoreGrid.of(series)
        yield from score_distances(series, grid)
        if of_rate:
            yield observed.roc_auc(series)
        if of_rate and series.lacks_labels.any():
            estimated = estimates(series, grid, threshold, of_rate)
            estimated_rate[:] = estimated[0].numbers["value"]
            yield from estimated
    if of_rate:
        yield implied_precision(series, threshold, of_rate, estimated_rate)
