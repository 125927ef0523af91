"""What `evaluate` counts for each cell."""

from collections.abc import Sequence

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrivals import LabelAges
from binmetrics_spark.counts.buckets import ByBucket
from binmetrics_spark.counts.features import Features
from binmetrics_spark.counts.kernel import Kernel
from binmetrics_spark.plan import Plan

AGGREGATORS: list[type[CellAggregator]] = [Kernel, LabelAges, Features]


def aggregators_of(plan: Plan, kinds: Sequence[type[CellAggregator]] = AGGREGATORS) -> list[CellAggregator]:
    """With `unit`, whatever has sums is counted by bucket."""
    aggregators = (kind(plan) for kind in kinds)
    return [ByBucket(each) if plan.reads_units and each.sums else each for each in aggregators]


def sum_shapes(plan: Plan) -> dict[str, tuple[int, ...]]:
    return {name: shape for aggregator in aggregators_of(plan) for name, shape in aggregator.sums.items()}
