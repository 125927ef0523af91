"""Counts to numbers. No engine, no I/O. Importing the package registers every metric."""

from binmetrics_spark.metrics import balance, classes, probability, ranking, scored_classes, threshold
from binmetrics_spark.metrics.registry import METRICS

__all__ = ["METRICS", "balance", "classes", "probability", "ranking", "scored_classes", "threshold"]
