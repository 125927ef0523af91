"""The test: a t-test in log-odds against the same weekdays, with sampling noise and the usual variation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtr, stdtr, stdtrit

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.drift.baselines import ENOUGH_FREEDOM, WEEKDAYS, Baselines, Members
from binmetrics_spark.drift.panel import Panel
from binmetrics_spark.metrics.confusion import Rate
from binmetrics_spark.metrics.intervals import effective_rows
from binmetrics_spark.plan import Monitoring

# A count is a share of so many trials that its log-odds are its logarithm and its noise is Poisson's.
COUNT_TRIALS = 2.0**50
# The variation between periods, in log-odds, that is assumed where too few periods can show it.
ASSUMED_VARIATION = 0.05
_DEVIATIONS = 4.5
_MEDIAN_ABSOLUTE_NORMAL = 0.6745
# Wider than any log-odds, so that one sort orders a baseline by weekday and then by value.
_WEEKDAY_GAP = 256.0
# Up to this gap in log-odds a distance grows with the gap. Beyond it, the noise may grow faster.
_GROWS_UP_TO = 4
# The ends of the band are sought between these distances, in log-odds, to a few parts in a thousand.
_NEAREST, _FARTHEST, _HALVINGS = 1e-3, 30.0, 11
# A baseline of one period has no estimate of its variation whose error the test could allow for.
_ASSUMED_FREEDOM = 1000.0


class Shares(NamedTuple):
    value: Floats
    trials: Floats

    @classmethod
    def of_rate(cls, rate: Rate, squares: Rate, panel: Panel) -> Self:
        """Each period is lent a typical hit and miss, in case it lacks heavy rows that earlier ones had."""
        weights, squared = np.array(rate), np.array(squares)
        all_weights, all_squared = (np.array([*map(panel.total_until, sides)]) for sides in (rate, squares))
        of_either = ratio(all_squared.sum(axis=0), all_weights.sum(axis=0))
        typical = np.where(all_weights == 0, of_either, ratio(all_squared, all_weights))
        rows = effective_rows(Rate(*(weights + typical)), Rate(*(squared + typical**2)))
        total = weights.sum(axis=0)
        return cls(rate.value, np.where(total > 0, rows * total / (total + typical.sum(axis=0)), np.nan))

    @classmethod
    def of_count(cls, count: Floats) -> Self:
        return cls(count / COUNT_TRIALS, np.full(len(count), COUNT_TRIALS))

    def take(self, entries: Ints) -> Self:
        return type(self)(self.value[entries], self.trials[entries])

    @property
    def table(self) -> Floats:
        """Periods x [hits, misses]. It lies column by column, since NumPy is slow to sum short rows."""
        return np.stack([self.value * self.trials, (1 - self.value) * self.trials]).T

    @property
    def inside(self) -> Floats:
        """The value, kept half a trial away from 0 and 1 so that its log-odds are finite."""
        margin = np.minimum(ratio(0.5, self.trials), 0.5)
        return np.asarray(np.minimum(np.maximum(self.value, margin), 1 - margin))


def find_spikes(shares: Shares, members: Members) -> Bools:
    """For each member, whether it lies far from the median of its weekday."""
    odds, is_spike = logit(shares.inside), np.zeros(len(members.entry), bool)
    if not len(suspects := _wide_baselines(odds, shares.trials, members)):
        return is_spike
    places, members = members.places(suspects), members.take(suspects)
    is_member = np.arange(members.sizes.max()) < members.sizes[:, None]
    entry = np.zeros(is_member.shape, np.int64)
    entry[is_member] = members.entry
    values = np.where(is_member, odds[entry], np.nan)
    residuals = values - _weekday_medians(values, members.weekday[entry], members.weekday_sizes.T)
    distances = _distance(values, residuals, shares.trials[entry])
    # A member that is its weekday's median says nothing about the spread.
    spread = _row_medians(np.where(np.abs(residuals) > 1e-9, distances, np.nan)) / _MEDIAN_ABSOLUTE_NORMAL
    is_spike[places] = (distances > _DEVIATIONS * np.fmax(spread, 1))[is_member]
    return is_spike


def _wide_baselines(odds: Floats, trials: Floats, members: Members) -> Ints:
    """Medians are dear, and no member is further from one than its baseline's extremes are apart."""
    filled = np.flatnonzero(members.sizes)
    starts, values = members.offsets[filled], odds[members.entry]
    high = np.fmax.reduceat(values, starts)
    gap = high - np.fmin.reduceat(values, starts)
    most = _distance(high, gap, np.fmax.reduceat(trials[members.entry], starts))
    return filled[(most > _DEVIATIONS - 1e-6) | (gap > _GROWS_UP_TO)]


def _distance(values: Floats, residuals: Floats, trials: Floats) -> Floats:
    # Sampling noise is taken half-way to the median, since it is overstated at a count of zero.
    noise = ratio(2 + 2 * np.cosh(values - residuals / 2), trials)
    return np.asarray(np.abs(residuals) / np.sqrt(noise + ASSUMED_VARIATION**2))


def _weekday_medians(values: Floats, weekday: Ints, sizes: Ints) -> Floats:
    """Between two middle values the baseline's own median decides, so that one spike in two is found."""
    ordered = np.sort(values + _WEEKDAY_GAP * weekday, axis=1)
    middle = _middle(ordered, sizes.cumsum(axis=1) - sizes, sizes)
    low, high = (side - _WEEKDAY_GAP * np.arange(WEEKDAYS) for side in middle)
    return _in_rows(np.clip(_row_medians(values), low, high), weekday)


def _row_medians(values: Floats) -> Floats:
    """Like `nanmedian`, which is many times slower and warns of empty rows."""
    sizes = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    low, high = _middle(np.sort(values, axis=1), np.zeros_like(sizes), sizes)
    return (low + high) / 2


def _middle(ordered: Floats, starts: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    low, high = (
        _in_rows(ordered, np.minimum(np.maximum(starts + step, 0), ordered.shape[1] - 1))
        for step in ((sizes - 1) // 2, sizes // 2)
    )
    return low, high


def _in_rows(table: Floats, columns: Ints) -> Floats:
    return np.asarray(table.take(columns + table.shape[1] * np.arange(len(table))[:, None]))


class Variation(NamedTuple):
    """For each period: the variance of its difference from what is expected, and how well that is known."""

    variance: Floats
    freedom: Floats


class Deviations(NamedTuple):
    """What `episodes` needs to know of any signal's periods."""

    value: Floats
    expected: Floats
    trials: Floats
    change: Floats  # signed, in log-odds or a like scale
    noise: Floats  # its standard deviation if nothing has changed
    p_value: Floats
    is_large: Bools

    def take(self, tests: Ints) -> Self:
        columns: Iterable[Any] = self
        return type(self)(*(values[tests] for values in columns))


class _Scale(NamedTuple):
    """All that the statistic needs but the period's value, since the band tries many values."""

    trials: Floats
    half_trial: Floats
    centre: Floats
    expected_trials: Floats
    log_hit: Floats
    log_miss: Floats
    variance: Floats

    @classmethod
    def of(cls, trials: Floats, expected: Shares, variance: Floats) -> Self:
        logs = np.log(expected.value), np.log1p(-expected.value)
        return cls(trials, ratio(0.5, trials), *expected, *logs, variance)

    def take(self, tests: Ints) -> Self:
        return type(self)(*(values[tests] for values in self))

    @property
    def odds(self) -> Floats:
        return self.log_hit - self.log_miss

    def statistic(self, value: Floats) -> Floats:
        trials, half_trial, centre, expected_trials, centre_hit, centre_miss, variance = self
        # Counts are whole, so half a trial of the difference is forgiven. That also keeps a zero finite.
        value = np.minimum(np.maximum(centre, value - half_trial), value + half_trial)
        pooled = (value * trials + centre * expected_trials) / (trials + expected_trials)
        hit, miss = np.log(value), np.log1p(-value)
        pooled_hit, pooled_miss = np.log(pooled), np.log1p(-pooled)
        change = np.abs(hit - miss - self.odds)
        # The sampling variance that gives the likelihood-ratio test, whose tails hold for small counts too.
        deviance = 2 * (
            trials * (value * (hit - pooled_hit) + (1 - value) * (miss - pooled_miss))
            + expected_trials
            * (centre * (centre_hit - pooled_hit) + (1 - centre) * (centre_miss - pooled_miss))
        )
        with np.errstate(invalid="ignore"):
            statistic = change / np.sqrt(change**2 / np.maximum(deviance, 1e-300) + variance)
        return np.where(change == 0, 0, statistic)

    def reaching(self, critical: Floats, side: Floats, nearest: float) -> Floats:
        """The value on that side of the centre at which the statistic becomes critical, by bisection."""
        odds, near, far = self.odds, np.full(len(side), nearest), np.full(len(side), _FARTHEST)
        for _ in range(_HALVINGS):
            middle = np.sqrt(near * far)
            is_beyond = self.statistic(expit(odds + side * middle)) > critical
            near, far = np.where(is_beyond, near, middle), np.where(is_beyond, middle, far)
        return np.where(far == _FARTHEST, side > 0, expit(odds + side * near))


@dataclass(frozen=True)
class ShareTest:
    observed: Shares
    expected: Shares
    usual: Variation
    baselines: Baselines
    monitoring: Monitoring
    is_of_quality: bool = False  # then it is no fault to be above the model before

    @classmethod
    def of(cls, shares: Shares, baselines: Baselines, monitoring: Monitoring) -> Self:
        """`shares` are those of every entry, tested or not."""
        return cls.against(shares, baselines.without(find_spikes(shares, baselines.members)), monitoring)

    @classmethod
    def against(cls, shares: Shares, baselines: Baselines, monitoring: Monitoring) -> Self:
        """With whatever spikes the baselines have."""
        members = baselines.members
        hits, trials = members.by_season(shares.value * shares.trials), members.by_season(shares.trials)
        usual = _share_variation(shares, Shares(ratio(hits, trials), trials), baselines)
        hits, trials = baselines.of_own_season(hits), baselines.of_own_season(trials)
        return cls(
            shares.take(baselines.tested), Shares(ratio(hits, trials), trials), usual, baselines, monitoring
        )

    def take(self, tests: Ints) -> Self:
        usual = Variation(self.usual.variance[tests], self.usual.freedom[tests])
        observed, expected = self.observed.take(tests), self.expected.take(tests)
        return replace(
            self, observed=observed, expected=expected, usual=usual, baselines=self.baselines.take(tests)
        )

    @property
    def deviations(self) -> Deviations:
        trials, centre = self.observed.trials, self._centre
        # Both sides get half a hit and half a miss, so that a few trials make a small change.
        now, before = (
            logit((share * trials + 0.5) / (trials + 1)) for share in (self.observed.value, centre)
        )
        sampling = (ratio(1, trials) + ratio(1, self.expected.trials)) / (centre * (1 - centre))
        noise = np.sqrt(sampling + self.usual.variance)
        return Deviations(
            self.observed.value, self.expected.value, trials, now - before, noise, self.p_value, self.is_large
        )

    def pooled(self, total: Callable[[Floats], Floats]) -> Self:
        """The test of several periods as one. `total` sums the values of each period's run."""
        trials, expected_hits = self.observed.trials, self.observed.trials * self._centre
        of_baseline, periods = ratio(trials, self.expected.trials), total(np.ones(len(trials)))
        all_trials, all_hits = total(trials), total(expected_hits)
        # Periods of one weekday share their baseline, whose error then does not average out.
        shared = np.maximum(
            ratio(total(expected_hits * of_baseline), all_hits), ratio(periods, self.baselines.periods)
        )
        variance = ratio(total(expected_hits**2 * self.usual.variance / (1 + of_baseline)), all_hits**2)
        return replace(
            self,
            observed=Shares(ratio(total(trials * self.observed.value), all_trials), all_trials),
            expected=Shares(ratio(all_hits, all_trials), ratio(all_trials, shared)),
            usual=Variation(variance * (1 + shared), self.usual.freedom),
            baselines=replace(
                self.baselines, is_borrowed=total(self.baselines.is_borrowed.astype(float)) > 0
            ),
        )

    @property
    def has_p_value(self) -> Bools:
        return self.baselines.is_enough & ~np.isnan(self._observed_statistic)

    @cached_property
    def p_value(self) -> Floats:
        return self._p_values(self.has_p_value)

    def is_unlikely(self, level: Floats) -> Bools:
        """The normal tail is thinner than Student's and far cheaper, so it rules most periods out."""
        return self._p_values(self.has_p_value & (2 * ndtr(-self._observed_statistic) <= level)) <= level

    @property
    def is_large(self) -> Bools:
        change = logit(self.observed.value) - logit(self._centre)
        return (np.abs(change) >= self._least_change) & ~(self._may_rise & (change > 0))

    @cached_property
    def band(self) -> Floats:
        """[lower, upper] x periods: the values that would be too likely or too close for an alert."""
        known = np.flatnonzero(self.baselines.is_enough & ~np.isnan(self.observed.trials + self._centre))
        freedoms, of_period = np.unique(self.usual.freedom[known], return_inverse=True)
        critical: Floats = np.tile(-stdtrit(freedoms, self.monitoring.false_discovery_rate / 2)[of_period], 2)
        tests, side = np.tile(known, 2), np.repeat([-1.0, 1.0], len(known))
        nearest = max(self._least_change, _NEAREST)
        # Few trials often leave a side without an end, which the search's last step shows at once.
        last_step = _FARTHEST * (nearest / _FARTHEST) ** (0.5**_HALVINGS)
        scale = self._scale.take(tests)
        sought = np.flatnonzero(~(scale.statistic(expit(scale.odds + side * last_step)) <= critical))
        ends = (side > 0).astype(np.float64)
        ends[sought] = scale.take(sought).reaching(critical[sought], side[sought], nearest)
        band = np.full((2, len(self._centre)), np.nan)
        band[:, known] = ends.reshape(2, -1)
        band[1, known[self._may_rise[known]]] = 1
        return band

    @property
    def _may_rise(self) -> Bools:
        return self.baselines.is_borrowed & self.is_of_quality

    def _p_values(self, where: Bools) -> Floats:
        p_values = np.full(len(where), np.nan)
        p_values[where] = 2 * stdtr(self.usual.freedom[where], -self._observed_statistic[where])
        return p_values

    @cached_property
    def _observed_statistic(self) -> Floats:
        return self._scale.statistic(self.observed.value)

    @cached_property
    def _scale(self) -> _Scale:
        return _Scale.of(
            self.observed.trials, Shares(self._centre, self.expected.trials), self.usual.variance
        )

    @cached_property
    def _centre(self) -> Floats:
        return self.expected.inside

    @property
    def _least_change(self) -> float:
        return float(np.log(self.monitoring.min_ratio))


def _share_variation(shares: Shares, seasons: Shares, baselines: Baselines) -> Variation:
    """How much a baseline's periods differ beyond what sampling and the weekday explain, in log-odds."""
    members, inside = baselines.members, seasons.inside
    squares = members.by_season(shares.value**2 * shares.trials) - seasons.trials * seasons.value**2
    information = inside * (1 - inside)
    excess = ratio(squares, information) - (members.season_sizes - 1)
    return _by_moments(excess, information, shares.trials, baselines)


def distribution_variation(table: Floats, baselines: Baselines) -> Variation:
    """In units of PSI, from entries x bins of trials."""
    members, trials = baselines.members, table.sum(axis=1)
    pooled, squares = (
        np.asfortranarray(members.by_season(values)) for values in (table, ratio(table**2, trials[:, None]))
    )
    is_filled = pooled != 0
    pearson = pooled.sum(axis=1) * ((squares / np.where(is_filled, pooled, 1)).sum(axis=1) - 1)
    excess = pearson - (members.season_sizes - 1) * (is_filled.sum(axis=1) - 1)
    return _by_moments(excess, np.ones_like(excess), trials, baselines)


def _by_moments(excess: Floats, information: Floats, trials: Floats, baselines: Baselines) -> Variation:
    """DerSimonian and Laird's estimate, from how far each season's chi-square exceeds its mean."""
    members = baselines.members
    total, squares = members.by_season(trials), members.by_season(trials**2)
    weight = information * (total - ratio(squares, total))
    is_informative = members.season_sizes > 1
    estimate = ratio(*(members.by_baseline(np.where(is_informative, part, 0)) for part in (excess, weight)))
    is_known = members.freedom >= ENOUGH_FREEDOM
    variance = np.fmax(estimate, np.where(is_known, 0, ASSUMED_VARIATION**2))
    freedom = np.where(members.freedom > 0, np.maximum(members.freedom, ENOUGH_FREEDOM), _ASSUMED_FREEDOM)
    # The expected value is a mean of periods that vary too.
    of_expected = ratio(baselines.of_own_season(squares), baselines.of_own_season(total) ** 2)
    return Variation(variance[baselines.baseline] * (1 + of_expected), freedom[baselines.baseline])
