"""The second scan: score ranges, exact ranks, paired placements and the AUC of each user."""
