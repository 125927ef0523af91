"""The familiar comparisons of two distributions. Each argument is periods x bins, in trials."""

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio


def proportions(table: Floats) -> Floats:
    return ratio(table, table.sum(axis=1, keepdims=True))


def psi(observed: Floats, expected: Floats) -> Floats:
    """The population stability index. A bin that only one side has gets half a row on the other."""
    is_used = observed + expected > 0
    now, before = (
        ratio(np.where(is_used, np.where(table > 0, table, 0.5), np.nan), table.sum(axis=1, keepdims=True))
        for table in (observed, expected)
    )
    terms = ((now - before) * np.log(now / before)).sum(axis=1, where=is_used)
    return np.where(is_used.any(axis=1), terms, np.nan)


def jensen_shannon(observed: Floats, expected: Floats) -> Floats:
    """The distance, in base 2, so from 0 to 1."""
    from scipy.special import rel_entr

    now, before = proportions(observed), proportions(expected)
    middle = (now + before) / 2
    divergence = (rel_entr(now, middle) + rel_entr(before, middle)).sum(axis=1) / (2 * np.log(2))
    return np.asarray(np.sqrt(np.maximum(divergence, 0)))


def kolmogorov_smirnov(observed: Floats, expected: Floats) -> Floats:
    return np.asarray(np.abs(np.cumsum(proportions(observed) - proportions(expected), axis=1)).max(axis=1))


def bin_freedom(observed: Floats, expected: Floats) -> Floats:
    return np.asarray(np.maximum(np.count_nonzero(observed + expected > 0, axis=1) - 1.0, 1))


def familiar_columns(observed: Floats, expected: Floats) -> dict[str, Floats]:
    """PSI, and Pearson's test of the two rows without a continuity correction."""
    from scipy.special import chdtrc

    both = observed + expected
    gaps = ratio((proportions(observed) - proportions(expected)) ** 2, both).sum(axis=1, where=both > 0)
    index = psi(observed, expected)
    chi_square = np.where(np.isnan(index), np.nan, gaps * observed.sum(axis=1) * expected.sum(axis=1))
    p_value = chdtrc(bin_freedom(observed, expected), chi_square)
    return {"psi": index, "chi_square": chi_square, "chi_square_p_value": p_value}
