"""Everything that goes by id: labels that are kept apart, pairs of models' rows, and copies of rows."""
