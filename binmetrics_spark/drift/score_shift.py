"""Changes in the distribution of the scores. Three distances see one change, so only PSI raises alerts."""

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.special import chdtrc, fdtrc, fdtri

from binmetrics_spark.counts.arrays import Floats, ratio, sum_by
from binmetrics_spark.drift.baselines import Baselines, Shares, find_spikes
from binmetrics_spark.drift.findings import DriftFinding, with_alerts
from binmetrics_spark.drift.series import ScoreGrid, Series, mid_ranks
from binmetrics_spark.drift.significance import distribution_variation
from binmetrics_spark.drift.wording import Message

DECILES = 10
# Five rows to a decile: below that, PSI is not distributed as the test assumes.
_LEAST_ROWS = 5 * DECILES
# A uniform rank has a third of the variance of a coin.
_TRIALS_PER_RANK = 3


def score_distances(series: Series, grid: ScoreGrid) -> list[DriftFinding]:
    sums, settings = series.inputs.counts.sums, series.settings
    trials = np.nan_to_num(ratio(sums["weights"].sum(axis=(1, 2)) ** 2, sums["squares"].sum(axis=(1, 2))))
    cells = np.nan_to_num(proportions(grid.scored)) * trials[:, None]
    usual_ranks = np.nan_to_num(mid_ranks(cells.sum(axis=0)))
    is_usable = (trials > 0) & ~series.lacks_weights
    baselines = _without_spikes(cells, usual_ranks, Baselines.of(series.timeline, is_usable, settings))
    expected_cells = baselines.alike(cells)
    ranks, expected_trials = np.nan_to_num(mid_ranks(expected_cells)), expected_cells.sum(axis=1)
    observed, expected = _by_decile(cells, ranks), _by_decile(expected_cells, ranks)
    familiar = familiar_columns(observed, expected)

    # Sampling spreads over all the deciles, while the usual variation may move them as one. Their sum is
    # taken as one scaled chi-square (Satterthwaite).
    usual = distribution_variation(_by_decile(cells, usual_ranks), baselines)
    sampling, bins = ratio(1, trials) + ratio(1, expected_trials), bin_freedom(observed, expected)
    mean = bins * sampling + usual.variance
    freedom = mean**2 / (bins * sampling**2 + usual.variance**2)
    critical = mean * fdtri(freedom, usual.freedom, 1 - settings.false_discovery_rate)
    numbers: dict[str, Floats | float] = {
        **familiar,
        "value": familiar["psi"],
        "expected": mean,
        "expected_lower": 0 * mean,
        "expected_upper": np.maximum(critical, settings.min_psi),
        "p_value": np.asarray(fdtrc(freedom, usual.freedom, familiar["psi"] / mean), np.float64),
    }
    is_sparse = (trials < _LEAST_ROWS) | ((expected_trials < _LEAST_ROWS) & (expected_trials > 0))
    is_large, shown = familiar["psi"] >= settings.min_psi, series.is_present
    exemptions = {Message.PROVISIONAL: series.lacks_weights, Message.TOO_FEW_ROWS: is_sparse}
    return [
        with_alerts(
            "score_psi", series, shown, baselines, numbers, is_large, exemptions, series.lacks_weights
        ),
        DriftFinding("score_js", shown, baselines, {"value": jensen_shannon(observed, expected)}),
        DriftFinding("score_ks", shown, baselines, {"value": kolmogorov_smirnov(cells, expected_cells)}),
    ]


def _without_spikes(cells: Floats, ranks: Floats, baselines: Baselines) -> Baselines:
    """A spike shows in where a period's scores lie among all the scores, or in how widely they spread."""
    trials = cells.sum(axis=1)
    place, spread = (
        find_spikes(Shares(ratio(cells @ summary, trials), _TRIALS_PER_RANK * trials), baselines)
        for summary in (ranks, np.abs(2 * ranks - 1))
    )
    return baselines.without(place | spread)


def _by_decile(cells: Floats, ranks: Floats) -> Floats:
    decile = np.minimum((ranks * DECILES).astype(np.int64), DECILES - 1)
    code = decile + DECILES * np.arange(len(cells))[:, None]
    return sum_by(code.ravel(), cells.ravel(), DECILES * len(cells)).reshape(-1, DECILES)


def proportions(table: Floats) -> Floats:
    return ratio(table, table.sum(axis=1, keepdims=True))


def psi(observed: Floats, expected: Floats) -> Floats:
    """The population stability index of periods x bins. A bin that only one side has gets half a row."""
    is_used = observed + expected > 0
    now, before = (
        ratio(np.where(is_used, np.where(table > 0, table, 0.5), np.nan), table.sum(axis=1, keepdims=True))
        for table in (observed, expected)
    )
    terms = ((now - before) * np.log(now / before)).sum(axis=1, where=is_used)
    return np.where(is_used.any(axis=1), terms, np.nan)


def jensen_shannon(observed: Floats, expected: Floats) -> Floats:
    """The distance, in base 2, so from 0 to 1."""
    with np.errstate(invalid="ignore"):
        distance = jensenshannon(observed, expected, 2, axis=1)
    # Rounding can put the divergence of equal distributions below zero, where SciPy's root is NaN.
    return np.where(observed.any(axis=1) & expected.any(axis=1), np.nan_to_num(distance), np.nan)


def kolmogorov_smirnov(observed: Floats, expected: Floats) -> Floats:
    return np.asarray(np.abs(np.cumsum(proportions(observed) - proportions(expected), axis=1)).max(axis=1))


def bin_freedom(observed: Floats, expected: Floats) -> Floats:
    return np.asarray(np.maximum(np.count_nonzero(observed + expected > 0, axis=1) - 1.0, 1))


def familiar_columns(observed: Floats, expected: Floats) -> dict[str, Floats]:
    """PSI, and Pearson's test of the two rows without a continuity correction."""
    both = observed + expected
    gaps = ratio((proportions(observed) - proportions(expected)) ** 2, both).sum(axis=1, where=both > 0)
    index = psi(observed, expected)
    chi_square = np.where(np.isnan(index), np.nan, gaps * observed.sum(axis=1) * expected.sum(axis=1))
    p_value = chdtrc(bin_freedom(observed, expected), chi_square)
    return {"psi": index, "chi_square": chi_square, "chi_square_p_value": p_value}
