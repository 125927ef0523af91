"""Rows to mergeable counts. No Spark, no I/O."""
