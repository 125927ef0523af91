"""The conditions `where` and `blocked`: parsed on the driver, and applied to every reader's batches."""
