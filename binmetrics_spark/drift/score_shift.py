"""Changes in the distribution of the scores. Three distances see one change, so only PSI raises alerts.

They are measured on a grid of quantiles, from the blocks of periods that the baseline lies in. So it stays
fine where the scores have moved, and a period's rows are final when its block ends.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.special import chdtrc, fdtrc, fdtri

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, offsets_of, ratio, spans, sum_by
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.baselines import Baselines, least_history
from binmetrics_spark.drift.episodes import Detector
from binmetrics_spark.drift.findings import DriftFinding, with_alerts
from binmetrics_spark.drift.series import Series, bin_weights, quantile_levels
from binmetrics_spark.drift.significance import Deviations, Shares, distribution_variation, find_spikes
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics.curve import dot
from binmetrics_spark.plan import Monitoring

DECILES = 10
# About this many bins, from evenly spaced periods of at most so many, are enough to place the quantiles.
_SAMPLE_BINS, _SAMPLE_PERIODS = 1 << 14, 128
_LEVELS = quantile_levels(100)
# A grid with fewer leaves its last ones empty, so that no sum depends on the other series of its block.
_CELLS = len(_LEVELS) + 1
# Five rows to a decile: below that, PSI is not distributed as the test assumes.
_LEAST_ROWS = 5 * DECILES
# A uniform rank has a third of the variance of a coin.
_TRIALS_PER_RANK = 3
# A new model's first days show no weekly pattern yet, so against them a shift must be this much larger.
_WHILE_NEW = 2.5
_FAMILIAR = ("psi", "chi_square", "chi_square_p_value")
_NUMBERS = ("value", "expected", "expected_lower", "expected_upper", "p_value", *_FAMILIAR)
_DISTANCES = ("score_js", "score_ks")


@dataclass(frozen=True)
class ScoreGrid:
    """Weights, as copies x cells in ascending order of score. An entry has a copy on each grid it serves."""

    series: Series
    entries: Ints  # of each copy
    grid: Ints  # of each copy, ascending
    is_sampled: Bools
    baselines: Baselines  # among the copies

    @classmethod
    def of(cls, series: Series, view: Ints, baselines: Baselines) -> Self:
        """`baselines` are among the entries of the `view`."""
        baselines, size = baselines.trimmed(), len(series.panel)
        members, tested = baselines.members, view[baselines.tested]
        starts, sizes, grid_of = _sources(series, view, baselines)
        of_tests = grid_of[baselines.baseline]
        sources, of_sources = spans(starts, sizes), np.repeat(np.arange(len(sizes)), sizes)
        tested_at, latest = series.panel.position[tested], np.zeros(len(sizes), np.int64)
        np.maximum.at(latest, of_tests, tested_at)
        served = np.append(latest[of_sources], tested_at)
        series.context.trace.add_histograms(series.panel, np.append(sources, tested), served)
        of_entries = series.counts.labelled.sizes + series.counts.unlabelled.sizes
        bins = sum_by(of_sources, of_entries[sources].astype(np.float64), len(sizes)).astype(np.int64)
        stride = 1 + np.maximum(bins // _SAMPLE_BINS, sizes // _SAMPLE_PERIODS)
        is_sampled = ((starts + sizes - 1)[of_sources] - sources) % stride[of_sources] == 0
        wanted = (
            (of_sources * size + sources)[is_sampled],
            of_tests * size + tested,
            grid_of[members.baseline] * size + view[members.entry],
        )
        copies, places = np.unique(np.concatenate(wanted), return_inverse=True)
        sampled, own, of_members = np.split(places, np.cumsum([len(keys) for keys in wanted[:-1]]))
        grid, entries = np.divmod(copies, size)
        weekday = series.timeline.weekday[series.panel.position[entries]]
        among_copies = replace(
            baselines, members=replace(members, entry=of_members, weekday=weekday), tested=own
        )
        return cls(series, entries, grid, np.bincount(sampled, minlength=len(copies)) > 0, among_copies)

    @property
    def classes(self) -> tuple[Floats, Floats]:
        """The positives and the negatives."""
        labelled, (cell, _) = self.series.counts.labelled.take(self.entries), self._placed[0]
        return self._table(cell, labelled.sum("positives")), self._table(cell, labelled.sum("negatives"))

    @cached_property
    def scored(self) -> Floats:
        """Labelled or not."""
        labelled, unlabelled = self._placed
        table = self._table(*labelled)
        np.add.at(table.reshape(-1), *unlabelled)
        return table

    @cached_property
    def in_trials(self) -> Floats:
        """`scored`, scaled to as many unweighted rows as each period's are worth."""
        return np.asarray(self.scored * self.series.trials_per_weight[self.entries, None])

    @cached_property
    def usual_ranks(self) -> Floats:
        """Grids x cells, among the scores that each was made from."""
        own = np.split(self.in_trials[self.is_sampled], self._sample_offsets[1:-1])
        return mid_ranks(np.array([cells.sum(axis=0) for cells in own]))

    @cached_property
    def usual_deciles(self) -> Floats:
        """`in_trials`, by the deciles of `usual_ranks`, as so many independent rows."""
        return (
            by_bin(decile_of(self.usual_ranks)[self.grid], DECILES, self.in_trials)[0] / self.effect[:, None]
        )

    @property
    def effect(self) -> Floats:
        """The design effect of each copy."""
        return self.series.score_effect[self.entries]

    @cached_property
    def _offsets(self) -> Ints:
        return offsets_of(np.bincount(self.grid))

    @cached_property
    def _sample_offsets(self) -> Ints:
        return offsets_of(self.is_sampled.view(np.int8))[self._offsets]

    @cached_property
    def _placed(self) -> list[tuple[Ints, Floats]]:
        """Each labelled and each unlabelled bin's cell, numbered on from copy to copy, and its weight."""
        parts = self.series.counts.labelled, self.series.counts.unlabelled
        sampled = self.entries[self.is_sampled]
        samples = (_by_grid(part.take(sampled), self._sample_offsets) for part in parts)
        edges = [_quantiles(*np.concatenate(both, axis=1)) for both in zip(*samples, strict=True)]
        copies = (points.take(self.entries) for points in self.series.points)
        return [(_cell_of_bin(points, edges, self._offsets), points.sum("weights")) for points in copies]

    def _table(self, cell: Ints, weights: Floats) -> Floats:
        return sum_by(cell, weights, len(self.entries) * _CELLS).reshape(-1, _CELLS)


def mid_ranks(weights: Floats) -> Floats:
    """The share of each row's weight below the middle of each cell, or 0 if it has none."""
    total = weights.sum(axis=1, keepdims=True)
    ranks = np.cumsum(weights, axis=1)
    ranks -= weights / 2
    ranks /= np.where(total > 0, total, np.inf)
    return ranks


def decile_of(ranks: Floats) -> Ints:
    return np.minimum((ranks * DECILES).astype(np.int64), DECILES - 1)


def by_bin(bin_of_cell: Ints, bins: int, *tables: Floats) -> list[Floats]:
    """The results lie column by column, since NumPy is slow to sum short rows."""
    rows = len(bin_of_cell)
    code = (bin_of_cell * rows + np.arange(rows)[:, None]).ravel()
    return [sum_by(code, table.ravel(), bins * rows).reshape(bins, rows).T for table in tables]


def _sources(series: Series, view: Ints, baselines: Baselines) -> tuple[Ints, Ints, Ints]:
    """The first entry that each grid is made from, the number of them, and the grid of each baseline."""
    panel, members, timeline = series.panel, baselines.members, series.timeline
    filled, length = np.flatnonzero(members.sizes), timeline.block_length
    first, last = (view[members.entry[members.offsets[filled + side] - side]] for side in (0, 1))
    # Through the period that follows it, so that the trailing baselines of one block share a grid.
    end = ((panel.position[last] + timeline.phases) // length + 1) * length
    starts, stops = np.zeros((2, len(members)), np.int64)
    starts[filled] = panel.first_from(panel.series[first], panel.position[first] // length * length)
    stops[filled] = panel.first_from(panel.series[first], end)
    _, distinct, grid = np.unique(starts * (len(panel) + 1) + stops, return_index=True, return_inverse=True)
    return starts[distinct], (stops - starts)[distinct], grid


def _by_grid(histograms: Histograms, offsets: Ints) -> list[Floats]:
    """Each as [scores, weights] x bins."""
    table = np.array([histograms.low, bin_weights(histograms)])
    return [table[:, start:stop] for start, stop in pairwise(histograms.offsets[offsets].tolist())]


def _quantiles(scores: Floats, weights: Floats) -> Floats:
    if not len(scores):
        return scores
    order = scores.argsort()
    running = weights[order].cumsum()
    edges = scores[order[running.searchsorted(_LEVELS * running[-1])]]
    # A score that many rows share gets a cell to itself.
    is_repeated = edges[1:] == edges[:-1]
    return np.union1d(edges, np.nextafter(edges[1:][is_repeated], np.inf)) if is_repeated.any() else edges


def _cell_of_bin(points: Histograms, edges: list[Floats], offsets: Ints) -> Ints:
    cell = np.repeat(np.arange(len(points)) * _CELLS, points.sizes)
    for of_grid, (start, stop) in zip(edges, pairwise(points.offsets[offsets].tolist()), strict=True):
        cell[start:stop] += of_grid.searchsorted(points.low[start:stop], side="right")
    return cell


class _ShiftTest(NamedTuple):
    baselines: Baselines
    trials: Floats
    numbers: dict[str, Floats]
    is_sparse: Bools
    is_large: Bools


def score_distances(series: Series) -> list[DriftFinding]:
    monitoring, launch = series.monitoring, series.panel.launch[series.panel.series]
    all_trials = series.weight * series.trials_per_weight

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

    is_usable = (all_trials > 0) & ~series.lacks_weights & ~series.panel.is_borrowed
    detector = Detector("score_psi", test_shift, deviations, is_usable, is_usable, least_after_launch=1)
    test, episodes = series.follow(detector)
    baselines, is_large, shown = test.baselines, test.is_large, series.is_present
    exemptions = {Reason.PROVISIONAL: series.lacks_weights, Reason.TOO_FEW_ROWS: test.is_sparse}
    return [
        with_alerts(
            "score_psi",
            series.panel,
            shown,
            baselines,
            {name: test.numbers[name] for name in _NUMBERS},
            is_large,
            exemptions,
            series.lacks_weights,
            episodes,
        ),
        *(
            DriftFinding(signal, series.panel, shown, baselines.periods, {"value": test.numbers[signal]})
            for signal in _DISTANCES
        ),
    ]


def _is_sparse(trials: Floats) -> Bools:
    return trials.round(6) < _LEAST_ROWS


def _test_shift(grid: ScoreGrid) -> tuple[dict[str, Floats], Bools]:
    """The numbers of each test, and whether it has too few rows."""
    place, spread = (find_spikes(shares, grid.baselines.members) for shares in _summaries(grid))
    baselines = grid.baselines.without(place | spread)
    cells, expected_cells = grid.in_trials[baselines.tested], baselines.alike(grid.in_trials)
    observed, expected = by_bin(decile_of(mid_ranks(expected_cells)), DECILES, cells, expected_cells)
    numbers, is_sparse = psi_test(observed, expected, grid.usual_deciles, baselines, grid.series.monitoring)
    numbers["score_js"] = jensen_shannon(observed, expected)
    numbers["score_ks"] = kolmogorov_smirnov(cells, expected_cells)
    return numbers, is_sparse


def psi_test(
    observed: Floats, expected: Floats, of_entries: Floats, baselines: Baselines, monitoring: Monitoring
) -> tuple[dict[str, Floats], Bools]:
    """From tests x bins of trials, and entries x bins of independent rows, which show the usual variation."""
    trials, expected_trials = observed.sum(axis=1), expected.sum(axis=1)
    familiar = familiar_columns(observed, expected)
    is_sparse = _is_sparse(trials) | (_is_sparse(expected_trials) & (expected_trials.round(6) > 0))

    usual, independent = distribution_variation(of_entries, baselines), of_entries.sum(axis=1)
    sampling = ratio(1, independent[baselines.tested]) + ratio(1, baselines.alike(independent))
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
        Shares(ratio(dot(cells, summary[grid.grid]), trials), _TRIALS_PER_RANK * trials / grid.effect)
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
