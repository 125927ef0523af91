"""Cuts merged groups down to what the monitor needs, so that a year of hours fits one task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.counts.feature_bins import FeatureBins
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.series import LEVEL_ROUNDING, bin_weights, quantile_levels
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.areas import roc_slack
from binmetrics_spark.metrics.designs import with_designs
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.probability import expected_positives
from binmetrics_spark.plan import Measuring
from binmetrics_spark.tables.evaluation import blocks_of

# Five times finer than the grid that a series' periods are later put on.
_LEVELS = quantile_levels(500)
_BY_THRESHOLD = {"weights", "squares", "logged_weights", "logged_squares"}
_OF_TOTALS = {"rows", "blocked_rows", "design_positive_rate", "design_pattern_positive_rate"}
_OF_BINS = {"positives", "negatives", "logged_positives", "logged_negatives"}
_TESTED = (
    *("label_coverage", "positive_rate", "flagged_rate"),
    *("precision", "recall", "roc_auc", "calibration_ratio"),
)


def coarsen(
    counts: Counts[Group],
    heads: Heads,
    measuring: Measuring,
    projected_grain: str | None,
    features: Sequence[str],
) -> Counts[Group]:
    metrics = [METRICS[name] for name in _TESTED]
    counts = with_designs(MetricInput(counts, heads, measuring), metrics, for_drift=True).counts
    kept = ("rows", "blocked_rows", *_BY_THRESHOLD)
    sums = {
        name: values for name, values in counts.sums.items() if name in kept or name.startswith("design_")
    }
    watched = _watched_features(counts, heads)
    if features:
        sums["feature_weights"] = (
            watched.weights_by_feature(features) if watched else np.zeros((len(counts), len(features)))
        )
    return Counts(
        counts.keys,
        sums | _of_histograms(counts, heads, measuring),
        _thinned(counts.labelled),
        _thinned(counts.unlabelled),
        [{}] * len(counts),
        _arrivals(counts, projected_grain),
        features=watched,
    )


def _watched_features(counts: Counts[Group], heads: Heads) -> FeatureBins | None:
    """Models that are columns see the same rows, so only the first has its features tested."""
    if not (features := counts.features):
        return None
    is_first = np.array([heads.column_of(key.model) == heads.first_of_rows(key.model) for key in counts.keys])
    features = features.with_bins(is_first[features.bins.group_of_bin])
    return replace(features, bins=replace(features.bins, sums={"weight": features.bins.sum("weight")}))


def totals_of(counts: Counts[Group]) -> Counts[Group]:
    """The little that every series needs to know of the segment `all`: a few sums for each period."""
    rows = np.flatnonzero([key.segment == ALL for key in counts.keys])
    sums = {
        name: counts.sums[name][rows].sum(axis=2, keepdims=True)
        for name in counts.sums.keys() & _BY_THRESHOLD
    }
    sums |= {name: counts.sums[name][rows] for name in counts.sums.keys() & _OF_TOTALS}
    totals = Counts.of([counts.keys[row] for row in rows], sums)
    return replace(totals, arrivals=counts.arrivals.take(rows))


def _arrivals(counts: Counts[Group], grain: str | None) -> Histograms:
    by_age = counts.arrivals.only(np.array([key.grain == grain for key in counts.keys], bool))
    unused = {"positives", "negatives", "negative_weight", "score_sum"}
    names = ("rows", "positive_weight", "withdrawn_weight", *sorted(by_age.sums.keys() - unused))
    return replace(by_age, sums={name: by_age.sum(name) for name in names})


def _of_histograms(counts: Counts[Group], heads: Heads, measuring: Measuring) -> dict[str, Floats]:
    """Before they shrink: the AUC with its variance and interval, and the sum of the probabilities."""
    areas, score_sums = np.full((len(counts), 4), np.nan), np.full(len(counts), np.nan)
    row_of, auc = {key: row for row, key in enumerate(counts.keys)}, METRICS["roc_auc"]
    for block in blocks_of(counts) if len(counts.labelled.low) else ():
        m = MetricInput(block, heads, measuring)
        area, interval = auc.value(m), auc.interval(m)
        # The unknown order inside bins counts as noise, so that a coarse histogram cannot raise an alert.
        variance = auc.noise(m).variance + roc_slack(m.corners) ** 2
        rows = [row_of[key] for key in block.keys]
        areas[rows] = np.transpose([area, variance, *interval])
        score_sums[rows] = np.where(
            m.are_probabilities & (m.labelled_weight > 0), expected_positives(m), np.nan
        )
    return {"area": areas, "score_sum": score_sums}


def _thinned(histograms: Histograms) -> Histograms:
    """Joins the bins that lie between two levels. One that spans a level stays on its own."""
    sums = {name: values for name, values in histograms.sums.items() if name in _OF_BINS}
    weights, group = bin_weights(histograms), histograms.group_of_bin
    # Each group adds one, so that the running sum keeps its digits whatever the groups weigh.
    shares = ratio(weights, np.bincount(group, weights)[group])
    groups_before = np.cumsum(histograms.sizes > 0)[group] - 1
    level = np.searchsorted(_LEVELS, np.cumsum(shares) - groups_before - LEVEL_ROUNDING)
    spans_level = np.diff(level, prepend=0) != 0
    starts = spans_level | np.roll(spans_level, 1) | (histograms.sizes <= 2 * len(_LEVELS))[group]
    starts[histograms.offsets[:-1][histograms.sizes > 0]] = True
    plain = Histograms(histograms.offsets, histograms.low, histograms.high, sums)
    return plain.join_bins(np.flatnonzero(starts))
