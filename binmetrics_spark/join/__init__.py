"""Everything that goes by id: labels that are kept apart, and the rows of models that are paired."""
