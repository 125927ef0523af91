"""The `comparison` table: paired differences between each challenger and the baseline."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, Ints, ratio
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.dominance import Dominance
from binmetrics_spark.metrics.false_discoveries import adjust_p_values
from binmetrics_spark.metrics.intervals import delong_variance, normal_interval, variance_of_mean
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.threshold import accuracy
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.metric_rows import NO_LABELS, NOT_PROBABILITIES


class _Difference(NamedTuple):
    metric: str
    threshold: float
    value: Floats
    difference: Floats
    variance: Floats
    test_variance: Floats
    undefined: str


def comparison_table(
    challengers: Counts[Group], dominance: Sequence[Dominance], settings: Settings
) -> Iterator[TablePart]:
    """`challengers` holds the kernel's sums, those of `paired` and those of the placements."""
    from scipy.special import ndtr

    inputs, keys, groups = MetricInput(challengers, settings), Keys(challengers.keys), len(challengers)
    families = _families(challengers.keys)
    for found in _differences(inputs):
        # No variance and no difference: the models agree on every row.
        z = np.where(found.test_variance == 0, np.where(found.difference == 0, 0, np.nan), 0)
        z = np.where(found.test_variance != 0, ratio(found.difference, np.sqrt(found.test_variance)), z)
        p_value = 2 * ndtr(-np.abs(z))
        p_adjusted = adjust_p_values(p_value, families)
        is_better = (found.difference > 0) == (METRICS[found.metric].better == "higher")
        verdict = np.select([np.isnan(z), p_adjusted >= 1 - settings.confidence, is_better], [0, 1, 2], 3)
        note = np.select([inputs.labelled_weight == 0, np.isnan(found.difference), np.isnan(z)], [1, 2, 3])
        ci_lower, ci_upper = normal_interval(found.difference, found.variance, settings.confidence)
        curves = {
            "roc_relation": [relation for relation, _ in dominance],
            "roc_crossings": [crossings for _, crossings in dominance],
        }
        yield keys.part(
            "comparison",
            np.arange(groups),
            baseline=pa.repeat(settings.score[0], groups),
            metric=pa.repeat(found.metric, groups),
            threshold=np.full(groups, found.threshold),
            rows=challengers.labelled_rows.astype(np.int64),
            value=found.value,
            baseline_value=found.value - found.difference,
            difference=found.difference,
            ci_lower=ci_lower,
            ci_upper=ci_upper,
            z=z,
            p_value=p_value,
            p_adjusted=p_adjusted,
            verdict=texts([None, "no clear difference", "better", "worse"], verdict),
            note=texts([None, NO_LABELS, found.undefined, "too few rows to estimate a variance"], note),
            **(curves if found.metric == "roc_auc" else {}),
        )


def _differences(m: MetricInput) -> Iterator[_Difference]:
    counts, weight = m.counts, m.labelled_weight
    both_classes = np.where(m.classes.misses > 0, m.classes.hits, 0)
    auc, baseline_auc = (
        ratio(counts.sum(f"{side}_placements"), both_classes) for side in ("model", "baseline")
    )
    variance = delong_variance(auc - baseline_auc, m.classes, counts.sum("placement_moments", 2, 3))
    yield _Difference("roc_auc", np.nan, auc, auc - baseline_auc, variance, variance, "only one class")

    def paired_mean(name: str) -> tuple[Floats, Floats]:
        mean = ratio(counts.sums[f"{name}_change"], weight)
        moments = [sum(m.class_squares), counts.sums[f"{name}_first"], counts.sums[f"{name}_second"]]
        return mean, variance_of_mean(mean, weight, np.stack(moments, axis=1))

    if_probabilities = np.where(counts.sums["outside_unit_interval"] > 0, np.nan, 1)
    for name in LOSSES:
        mean, variance = (values * if_probabilities for values in paired_mean(name))
        value = ratio(counts.sums[name], weight) * if_probabilities
        yield _Difference(name, np.nan, value, mean, variance, variance, NOT_PROBABILITIES)
    for index, threshold in enumerate(m.settings.threshold):
        # McNemar's test: under the null hypothesis the variance is that of the discordant rows alone.
        mcnemar = ratio(counts.sums[f"accuracy_{index}_second"], weight**2)
        value = accuracy(m.confusion).value[:, index]
        yield _Difference("accuracy", threshold, value, *paired_mean(f"accuracy_{index}"), mcnemar, NO_LABELS)


def _families(groups: Sequence[Group]) -> Ints:
    """The segments of each model and period are adjusted together. The total is a question of its own."""
    code_of: dict[Group, int] = {}
    names = (group if group.segment == ALL else group._replace(segment="") for group in groups)
    return np.array([code_of.setdefault(name, len(code_of)) for name in names], np.int64)
