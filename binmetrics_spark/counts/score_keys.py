"""Integer keys that keep the order of scores, and are as fine next to 1 as next to 0.

Stored histograms are cut along these keys, so changing them is a change of format.
"""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints


def _bits(values: Floats | float) -> Ints:
    return np.asarray(values, np.float64).view(np.int64)


_HALF = int(_bits(0.5))
_ONE = int(_bits(1.0))
_BELOW_SMALLEST_GAP = 2.0**-54
# Mirroring spends 52 of the key's powers of two, so scores above this (2e292) share one key.
_LARGEST = 2.0**971


def score_keys(scores: Floats) -> Ints:
    keys = _bits(scores + 0.0)  # adding zero copies, and turns -0.0 into 0.0
    # Up to 0.5 the bits are the key already. As unsigned numbers, negative scores are above it too.
    others = np.flatnonzero(keys.view(np.uint64) > _HALF)
    if len(others):
        rest = scores[others]
        gap_to_one = np.clip(1 - rest, _BELOW_SMALLEST_GAP, 0.5)
        above_one = _bits(np.clip(rest, 1, _LARGEST)) - _ONE
        keys[others] = np.where(rest < 0, -_bits(-rest), 2 * _HALF - _bits(gap_to_one) + above_one)
    return keys


def joining_level(left: Ints, right: Ints) -> Ints:
    """The finest level at which two keys share a bin: 0 for equal keys, 64 across the sign."""
    differing = (left ^ right).view(np.uint64)
    # Without neighbouring ones, the conversion to a float cannot round up to the next power of two.
    exponent = _bits((differing & ~(differing >> np.uint64(1))).astype(np.float64)) >> 52
    return np.maximum(exponent - 1022, 0)
