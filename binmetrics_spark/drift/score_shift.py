"""Changes in the distribution of the scores. Three distances see one change, so only PSI raises alerts."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.special import chdtrc, fdtrc, fdtri

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.drift.baselines import Baselines, least_history
from binmetrics_spark.drift.episodes import Chart
from binmetrics_spark.drift.findings import DriftFinding, with_alerts
from binmetrics_spark.drift.score_grid import DECILES, ScoreGrid, by_bin, decile_of, mid_ranks
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.shares import Shares
from binmetrics_spark.drift.significance import Deviations, distribution_variation
from binmetrics_spark.drift.spikes import find_spikes
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics.curve import dot

# Five rows to a decile: below that, PSI is not distributed as the test assumes.
_LEAST_ROWS = 5 * DECILES
# A uniform rank has a third of the variance of a coin.
_TRIALS_PER_RANK = 3
# A new model's first days show no weekly pattern yet, so against them a shift must be this much larger.
_WHILE_NEW = 2.5
_FAMILIAR = ("psi", "chi_square", "chi_square_p_value")
_NUMBERS = ("value", "expected", "expected_lower", "expected_upper", "p_value", *_FAMILIAR)
_DISTANCES = ("score_js", "score_ks")


class _ShiftTest(NamedTuple):
    baselines: Baselines
    trials: Floats
    numbers: dict[str, Floats]
    is_sparse: Bools
    is_large: Bools


def score_distances(series: Series) -> list[DriftFinding]:
    monitoring, launch = series.monitoring, series.stack.launch[series.stack.series]
    all_trials = series.counts.sums["weights"].sum(axis=(1, 2)) * series.trials_per_weight

    def test_shift(view: Ints, baselines: Baselines) -> _ShiftTest:
        trials = all_trials[view[baselines.tested]]
        numbers = {name: np.full(len(trials), np.nan) for name in (*_NUMBERS, *_DISTANCES)}
        is_sparse = _is_sparse(trials)
        if len(tests := np.flatnonzero(baselines.periods)):
            found, is_sparse[tests] = _test_shift(ScoreGrid.of(series, view, baselines.take(tests)))
            for name, values in numbers.items():
                values[tests] = found[name]
        is_new = (launch[view[baselines.tested]] > 0) & (baselines.periods < least_history(monitoring))
        least = monitoring.min_psi * np.where(is_new, _WHILE_NEW, 1)
        numbers["expected_upper"] = np.maximum(numbers["expected_upper"], least)
        return _ShiftTest(baselines, trials, numbers, is_sparse, numbers["psi"] >= least)

    def deviations(_: Ints, test: _ShiftTest) -> Deviations:
        """The root of PSI is about the shift in standard deviations."""
        value, mean, trials = test.numbers["value"], test.numbers["expected"], test.trials
        change = np.where(test.is_sparse, np.nan, np.sqrt(np.maximum(value - mean, 0)))
        # So that, as for a rate, a shift is over once it is well below what is worth an alert.
        change *= (
            np.log(monitoring.min_ratio) / np.sqrt(monitoring.min_psi)
            if monitoring.min_psi and monitoring.min_ratio > 1
            else 1
        )
        noise, p_value = np.sqrt(mean / DECILES), test.numbers["p_value"]
        return Deviations(value, mean, trials, change, noise, p_value, test.is_large)

    is_usable = (all_trials > 0) & ~series.lacks_weights & ~series.stack.is_borrowed
    chart = Chart("score_psi", test_shift, deviations, is_usable, is_usable, least_after_launch=1)
    test, episodes = series.follow(chart)
    baselines, is_large, shown = test.baselines, test.is_large, series.is_present
    exemptions = {Reason.PROVISIONAL: series.lacks_weights, Reason.TOO_FEW_ROWS: test.is_sparse}
    return [
        with_alerts(
            "score_psi",
            series.stack,
            shown,
            baselines,
            {name: test.numbers[name] for name in _NUMBERS},
            is_large,
            exemptions,
            series.lacks_weights,
            episodes,
        ),
        *(
            DriftFinding(signal, series.stack, shown, baselines.periods, {"value": test.numbers[signal]})
            for signal in _DISTANCES
        ),
    ]


def _is_sparse(trials: Floats) -> Bools:
    return trials.round(6) < _LEAST_ROWS


def _test_shift(grid: ScoreGrid) -> tuple[dict[str, Floats], Bools]:
    """The numbers of each test, and whether it has too few rows."""
    place, spread = (find_spikes(shares, grid.baselines.members) for shares in _summaries(grid))
    monitoring, baselines = grid.series.monitoring, grid.baselines.without(place | spread)
    cells, expected_cells = grid.in_trials[baselines.tested], baselines.alike(grid.in_trials)
    trials, expected_trials = cells.sum(axis=1), expected_cells.sum(axis=1)
    observed, expected = by_bin(decile_of(mid_ranks(expected_cells)), DECILES, cells, expected_cells)
    familiar = familiar_columns(observed, expected)
    is_sparse = _is_sparse(trials) | (_is_sparse(expected_trials) & (expected_trials.round(6) > 0))

    usual = distribution_variation(grid.usual_deciles, baselines)
    sampling = ratio(1, trials) + ratio(1, expected_trials)
    mean, freedom = usual_distance(sampling, bin_freedom(observed, expected), usual.variance)
    # The F distribution is dear, and NaN spares it where no result is shown.
    freedom = np.where(baselines.is_enough, freedom, np.nan)
    critical = mean * fdtri(freedom, usual.freedom, 1 - monitoring.false_discovery_rate)
    p_value = fdtrc(np.where(is_sparse, np.nan, freedom), usual.freedom, familiar["psi"] / mean)
    numbers = familiar | {
        "value": familiar["psi"],
        "expected": mean,
        "expected_lower": 0 * mean,
        "expected_upper": critical,
        "p_value": np.asarray(p_value, np.float64),
        "score_js": jensen_shannon(observed, expected),
        "score_ks": kolmogorov_smirnov(cells, expected_cells),
    }
    return numbers, is_sparse


def usual_distance(sampling: Floats, bins: Floats, variation: Floats) -> tuple[Floats, Floats]:
    """The mean and the degrees of freedom of PSI, or of a chi-square distance, where nothing has changed.

    Sampling spreads over all the bins, while the usual variation may move them as one. Their sum is taken as
    one scaled chi-square (Satterthwaite).
    """
    mean = bins * sampling + variation
    return mean, mean**2 / (bins * sampling**2 + variation**2)


def _summaries(grid: ScoreGrid) -> list[Shares]:
    """A spike shows in where a period's scores lie among all the scores, or in how widely they spread."""
    cells, ranks = grid.in_trials, grid.usual_ranks
    trials = cells.sum(axis=1)
    return [
        Shares(ratio(dot(cells, summary[grid.grid]), trials), _TRIALS_PER_RANK * trials)
        for summary in (ranks, np.abs(2 * ranks - 1))
    ]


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
