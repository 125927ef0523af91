"""What `evaluate` counts for each cell."""

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrivals import LabelAges
from binmetrics_spark.counts.kernel import Kernel
from binmetrics_spark.plan import Plan

AGGREGATORS: list[type[CellAggregator]] = [Kernel, LabelAges]


def sum_shapes(plan: Plan) -> dict[str, tuple[int, ...]]:
    return {name: shape for kind in AGGREGATORS for name, shape in kind(plan).sums.items()}
