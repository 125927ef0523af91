"""The result tables: their schemas, and their rows as Arrow. No engine, no I/O."""
