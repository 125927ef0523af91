"""The test: a t-test in log-odds against the same weekdays, with sampling noise and the usual variation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

from binmetrics_spark.counts.arrays import Bools, Floats, ratio
from binmetrics_spark.drift.baselines import ASSUMED_VARIATION, ENOUGH_FREEDOM, Baselines, Shares, find_spikes
from binmetrics_spark.settings import Settings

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


@dataclass(frozen=True)
class ShareTest:
    observed: Shares
    expected: Shares
    usual: Variation
    baselines: Baselines
    settings: Settings

    @classmethod
    def of(cls, observed: Shares, baselines: Baselines, settings: Settings) -> Self:
        baselines = baselines.without(find_spikes(observed, baselines))
        expected = Shares(baselines.mean_alike(*observed), baselines.alike(observed.trials))
        return cls(observed, expected, share_variation(observed, baselines), baselines, settings)

    @property
    def deviations(self) -> Deviations:
        trials, centre = self.observed.trials, self._centre
        # Both sides get half a hit and half a miss, so that a few trials make a small change.
        now, before = (
            logit((share * trials + 0.5) / (trials + 1)) for share in (self.observed.value, centre)
        )
        sampling = (ratio(1, trials) + ratio(1, self.expected.trials)) / (centre * (1 - centre))
        noise = np.sqrt(sampling + self.usual.variance)
        p_value = np.where(self.baselines.is_enough, self.p_value, np.nan)
        return Deviations(
            self.observed.value, self.expected.value, trials, now - before, noise, p_value, self.is_large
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
        )

    @cached_property
    def p_value(self) -> Floats:
        return np.asarray(2 * stdtr(self.usual.freedom, -self._statistic(self.observed.value)))

    @property
    def is_large(self) -> Bools:
        return np.abs(logit(self.observed.value) - logit(self._centre)) >= self._least_change

    @cached_property
    def band(self) -> Floats:
        """[lower, upper] x periods: the values that would be too likely or too close for an alert."""
        freedoms, of_period = np.unique(self.usual.freedom, return_inverse=True)
        critical = -stdtrit(freedoms, self.settings.false_discovery_rate / 2)[of_period]
        centre, sides = logit(self._centre), np.array([[-1.0], [1.0]])
        near = np.full((2, len(centre)), max(self._least_change, _NEAREST))
        far = np.full_like(near, _FARTHEST)
        for _ in range(_HALVINGS):
            middle = np.sqrt(near * far)
            is_beyond = self._statistic(expit(centre + sides * middle)) > critical
            near, far = np.where(is_beyond, near, middle), np.where(is_beyond, middle, far)
        ends = np.where(far == _FARTHEST, (sides > 0) + 0 * centre, expit(centre + sides * near))
        return np.where(np.isnan(self.observed.trials), np.nan, ends)

    def _statistic(self, value: Floats) -> Floats:
        # Counts are whole, so half a trial of the difference is forgiven. That also keeps a zero finite.
        trials, centre = self.observed.trials, self._centre
        half_trial = ratio(0.5, trials)
        value = np.minimum(np.maximum(centre, value - half_trial), value + half_trial)
        change = np.abs(logit(value) - logit(centre))
        # The sampling variance that gives the likelihood-ratio test, whose tails hold for small counts too.
        deviance = _deviance(Shares(value, trials), Shares(centre, self.expected.trials))
        with np.errstate(invalid="ignore"):
            statistic = change / np.sqrt(change**2 / np.maximum(deviance, 1e-300) + self.usual.variance)
        return np.where(change == 0, 0, statistic)

    @cached_property
    def _centre(self) -> Floats:
        return self.expected.inside

    @property
    def _least_change(self) -> float:
        return float(np.log(self.settings.min_ratio))


def _deviance(left: Shares, right: Shares) -> Floats:
    pooled = (left.value * left.trials + right.value * right.trials) / (left.trials + right.trials)
    log_hit, log_miss = np.log(pooled), np.log1p(-pooled)
    of_left, of_right = (
        trials * (value * (np.log(value) - log_hit) + (1 - value) * (np.log1p(-value) - log_miss))
        for value, trials in (left, right)
    )
    return np.asarray(2 * (of_left + of_right))


def share_variation(shares: Shares, baselines: Baselines) -> Variation:
    """How much a baseline's periods differ beyond what sampling and the weekday explain, in log-odds."""
    trials = baselines.by_season(shares.trials)
    pooled = Shares(ratio(baselines.by_season(shares.value * shares.trials), trials), trials)
    squares = baselines.by_season(shares.value**2 * shares.trials) - trials * pooled.value**2
    information = pooled.inside * (1 - pooled.inside)
    excess = ratio(squares, information) - (baselines.sizes - 1)
    return _by_moments(excess, information, shares.trials, baselines)


def distribution_variation(table: Floats, baselines: Baselines) -> Variation:
    """In units of PSI, from periods x bins of trials."""
    trials, pooled = table.sum(axis=1), baselines.by_season(table)
    squares = baselines.by_season(ratio(table**2, trials[:, None]))
    pearson = pooled.sum(axis=2) * (np.nansum(ratio(squares, pooled), axis=2) - 1)
    excess = pearson - (baselines.sizes - 1) * (np.count_nonzero(pooled, axis=2) - 1)
    return _by_moments(excess, np.ones_like(excess), trials, baselines)


def _by_moments(excess: Floats, information: Floats, trials: Floats, baselines: Baselines) -> Variation:
    """DerSimonian and Laird's estimate, from how far each season's chi-square exceeds its mean."""
    total = baselines.by_season(trials)
    weight = information * (total - ratio(baselines.by_season(trials**2), total))
    is_informative = baselines.sizes > 1
    estimate = ratio(excess.sum(axis=1, where=is_informative), weight.sum(axis=1, where=is_informative))
    is_known = baselines.freedom >= ENOUGH_FREEDOM
    variance = np.fmax(estimate, np.where(is_known, 0, ASSUMED_VARIATION**2))
    freedom = np.where(baselines.freedom > 0, np.maximum(baselines.freedom, ENOUGH_FREEDOM), _ASSUMED_FREEDOM)
    # The expected value is a mean of periods that vary too.
    of_expected = ratio(baselines.alike(trials**2), baselines.alike(trials) ** 2)
    return Variation(variance[baselines.of_period] * (1 + of_expected), freedom[baselines.of_period])
