"""Each job's Spark plan."""
