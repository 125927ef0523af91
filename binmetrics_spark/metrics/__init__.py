"""Counts to numbers. No engine, no I/O. Importing the package registers every metric."""

from binmetrics_spark.metrics import balance, probability, ranking, threshold
from binmetrics_spark.metrics.registry import METRICS

__all__ = ["METRICS", "balance", "probability", "ranking", "threshold"]
