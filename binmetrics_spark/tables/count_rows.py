"""The tables that show the counts themselves."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.counts.arrivals import UNKNOWN_AGE
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.labels import LabelRule
from binmetrics_spark.counts.rows import Status, oriented
from binmetrics_spark.counts.state import AGE_BINS, ClassPairs, add_pairs
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.balance import is_provisional, label_coverage
from binmetrics_spark.metrics.classes import FIGURES
from binmetrics_spark.metrics.curve import Curve, thinned
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.tables.building import Keys, TablePart
from binmetrics_spark.tables.metric_rows import thresholds_of_model

SCORE_RANGES = 50


def class_balance_table(inputs: MetricInput, keys: Keys) -> TablePart:
    return keys.part("class_balance", np.arange(len(inputs.counts)), **balance_columns(inputs))


def balance_columns(inputs: MetricInput) -> dict[str, NDArray[Any]]:
    rows = inputs.counts.sums["rows"].astype(np.int64)
    negatives, positives, _, invalid = rows.T
    two_classes = {
        "positives": positives,
        "negatives": negatives,
        "positive_weight": inputs.classes.hits,
        "negative_weight": inputs.classes.misses,
        "positive_rate": inputs.classes.value,
    }
    return {
        "rows": rows.sum(axis=1),
        "unlabelled": inputs.counts.unlabelled_rows.astype(np.int64),
        "blocked": inputs.counts.sum("blocked_rows").astype(np.int64),
        "invalid": invalid,
        "label_coverage": label_coverage(inputs),
        "provisional": is_provisional(inputs),
        **(two_classes if inputs.is_binary else {}),
    }


def label_arrivals_table(
    inputs: MetricInput, keys: Keys, open_periods: Container[tuple[str, str]], are_dated: bool
) -> TablePart:
    """Only the ages that occur. A group without labels gets a row of zeros, to show its other columns."""
    counts, without = inputs.counts, np.flatnonzero(inputs.counts.arrivals.sizes == 0)
    by_age, names = counts.arrivals, ("positives", "negatives", "positive_weight", "negative_weight")
    kept = by_age.sum("rows") > 0  # the others hold only positives that were taken back
    ages = np.append(by_age.low[kept], np.full(len(without), 0 if are_dated else UNKNOWN_AGE))
    sums = {name: np.append(by_age.sum(name)[kept], np.zeros(len(without))) for name in names}
    items = Items(np.append(by_age.group_of_bin[kept], without), ages, ages, sums)
    by_age = build_histograms(items, len(counts), AGE_BINS)
    group = by_age.group_of_bin
    return keys.part(
        "label_arrivals",
        group,
        age=np.where(by_age.low == UNKNOWN_AGE, np.nan, by_age.low),
        rows=counts.sums["rows"].sum(axis=1)[group],
        closed=np.array([(key.grain, key.period) not in open_periods for key in counts.keys])[group],
        **(by_age.sums if inputs.is_binary else {}),
    )


def confusion_table(inputs: MetricInput, keys: Keys, model: str) -> TablePart:
    thresholds, groups = thresholds_of_model(model, inputs.heads), len(inputs.counts)
    cells = {name: values[:, : len(thresholds)] for name, values in vars(inputs.confusion).items()}
    group_of_row = np.repeat(np.arange(groups), len(thresholds))
    return keys.part("confusion", group_of_row, threshold=np.tile(thresholds, groups), **cells)


def class_confusion_table(inputs: MetricInput, keys: Keys) -> TablePart:
    """Only the pairs that occur."""
    rule = LabelRule.of(inputs.heads)
    has_two_negatives = inputs.is_binary and rule.status("0") == rule.status("-1") == Status.NEGATIVE
    per_group = [
        sorted((_with_one_negative(pairs) if has_two_negatives else pairs).items())
        for pairs in inputs.counts.class_pairs
    ]
    cells = [cell for pairs in per_group for cell in pairs]
    return keys.part(
        "class_confusion",
        np.repeat(np.arange(len(per_group)), [len(pairs) for pairs in per_group]),
        actual=[actual for (actual, _), _ in cells],
        predicted=[predicted for (_, predicted), _ in cells],
        count=[weight for _, (weight, _) in cells],
    )


def _with_one_negative(pairs: ClassPairs) -> ClassPairs:
    """The decision 0 is called -1 if the labels call it so, and the other way round."""
    used = {actual for actual, _ in pairs} & {"0", "-1"}
    names = dict.fromkeys(("0", "-1"), used.pop()) if len(used) == 1 else {}
    return add_pairs({(actual, names.get(guess, guess)): sums} for (actual, guess), sums in pairs.items())


def class_metrics_table(inputs: MetricInput, keys: Keys) -> TablePart:
    group, names, confusion = inputs.by_class
    columns = {"class": names, "support": confusion.positives}
    columns |= {name: figure(confusion) for name, figure in FIGURES.items()}
    return keys.part("class_metrics", group, **columns)


def score_distribution_table(inputs: MetricInput, keys: Keys) -> TablePart:
    counts = inputs.counts
    curve = Curve.of(inputs.all_scores) if len(counts.unlabelled.low) else inputs.curve
    ranges = curve.keeping(thinned(curve, curve.progress, SCORE_RANGES))
    return keys.part(
        "score_distribution",
        ranges.group_of_bin,
        **score_ranges(ranges, inputs.heads),
        positives=ranges.sums.get("labelled_positives", ranges.sum("positives")),
        negatives=ranges.sums.get("labelled_negatives", ranges.sum("negatives")),
        unlabelled=ranges.sums.get("unlabelled", np.zeros(len(ranges.low))),
    )


def score_ranges(bins: Histograms, heads: Heads) -> dict[str, Floats]:
    """The ends of each bin, in the user's scale."""
    low, high = np.sort(oriented(np.stack([bins.low, bins.high]), heads), axis=0)
    return {"score_min": low, "score_max": high}
