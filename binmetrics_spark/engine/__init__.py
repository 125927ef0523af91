"""Running tasks, on Spark or in this process. It knows nothing of metrics."""
