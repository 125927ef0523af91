"""The setting `where`: parsed once on the driver, and applied to the batches of every reader."""
