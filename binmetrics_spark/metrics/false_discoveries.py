"""Benjamini and Hochberg's adjustment, for the segments of a comparison and of the monitor."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, rows_by_code


def adjust_p_values(p_values: Floats, family: Ints) -> Floats:
    """Within each family. NaN stands for no test, and stays."""
    from scipy.stats import false_discovery_control

    adjusted, tested = p_values.copy(), np.flatnonzero(~np.isnan(p_values))
    for _, members in rows_by_code(family[tested], int(family.max(initial=0)) + 1):
        rows = tested[members]
        # Equal p-values, or a single one, would come back as they are.
        if np.ptp(p_values[rows]):
            adjusted[rows] = false_discovery_control(p_values[rows])
    return adjusted
