"""The search for weak spots: features to slices, slices to candidates, and candidates to confirmed spots."""
