"""The result tables: their schemas, and their rows as Arrow. No Spark, no I/O."""
