"""What `evaluate` counts for each cell."""

from binmetrics_spark.counts.aggregator import CellAggregator
from binmetrics_spark.counts.arrivals import LabelAges
from binmetrics_spark.counts.kernel import Kernel
from binmetrics_spark.settings import Settings

AGGREGATORS: list[type[CellAggregator]] = [Kernel, LabelAges]


def sum_shapes(settings: Settings) -> dict[str, tuple[int, ...]]:
    return {name: shape for kind in AGGREGATORS for name, shape in kind(settings).sums.items()}
