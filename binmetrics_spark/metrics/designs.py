"""Each metric's `Design`: how much `unit` and `propensity` widen its interval."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.metrics.blocking import blocking_designs
from binmetrics_spark.metrics.jackknife import OF_UNLABELLED_TOO, in_parts, unit_designs
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Metric


def with_designs(m: MetricInput, metrics: Sequence[Metric], for_drift: bool = False) -> MetricInput:
    """They go among the sums, and take the place of the buckets, which take more room."""
    if not m.heads.has_designs:
        return m

    def designs_of(part: MetricInput) -> dict[str, Floats]:
        found = unit_designs(part, metrics, for_drift) if m.heads.unit else {}
        if m.heads.propensity:
            of_labels = [metric for metric in metrics if metric.name not in OF_UNLABELLED_TOO]
            found |= blocking_designs(_with_sums(part, found), of_labels)
        return found

    parts = [designs_of(replace(m, counts=m.counts.take(rows))) for rows in in_parts(len(m.counts), m.heads)]
    return _with_sums(m, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _with_sums(m: MetricInput, sums: dict[str, Floats]) -> MetricInput:
    return replace(m, counts=replace(m.counts, sums=m.counts.sums | sums, buckets=None))
