"""Rows to mergeable counts. No engine, no I/O."""
