"""The test: a t-test in log-odds against the same weekdays, with sampling noise and the usual variation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtr, stdtr, stdtrit

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.drift.baselines import ENOUGH_FREEDOM, Baselines
from binmetrics_spark.drift.shares import Shares
from binmetrics_spark.drift.spikes import ASSUMED_VARIATION, find_spikes
from binmetrics_spark.plan import Monitoring

# The ends of the band are sought between these distances, in log-odds, to a few parts in a thousand.
_NEAREST, _FARTHEST, _HALVINGS = 1e-3, 30.0, 11
# A baseline of one period has no estimate of its variation whose error the test could allow for.
_ASSUMED_FREEDOM = 1000.0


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
        hit, miss, pooled_hit, pooled_miss = (
            np.log(value),
            np.log1p(-value),
            np.log(pooled),
            np.log1p(-pooled),
        )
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
