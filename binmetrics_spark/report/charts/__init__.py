"""The numbers behind the report's charts, as JSON. The page draws them and computes no metric."""
