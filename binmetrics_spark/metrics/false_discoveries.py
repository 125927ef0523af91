"""Benjamini and Hochberg's adjustment, for the segments of a comparison and of the monitor."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, order_by_code


def adjust_p_values(p_values: Floats, family: Ints) -> Floats:
    """Within each family. NaN stands for no test, and stays."""
    adjusted, tested = p_values.copy(), np.flatnonzero(~np.isnan(p_values))
    tested = tested[np.argsort(p_values[tested])]
    order, offsets = order_by_code(family[tested], int(family.max(initial=0)) + 1)
    tested, own = tested[order], family[tested[order]]
    rank = np.arange(1, len(tested) + 1) - offsets[own]
    scaled = p_values[tested] * (np.diff(offsets)[own] / rank)
    # Complex numbers are ordered by their real part first, so the running minimum starts anew in each family.
    adjusted[tested] = np.minimum.accumulate((own + 1j * scaled)[::-1])[::-1].imag
    return adjusted
