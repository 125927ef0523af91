"""What a period's scores, or its class balance, imply if the model works as it did in the baseline."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtri

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.balance import Balance
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.findings import DriftFinding, ends
from binmetrics_spark.drift.score_shift import (
    ScoreGrid,
    bin_freedom,
    by_bin,
    mid_ranks,
    proportions,
    usual_distance,
)
from binmetrics_spark.drift.series import Series, Threshold
from binmetrics_spark.drift.significance import Variation, distribution_variation
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics.areas import measure_areas
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.metrics.intervals import critical_z, kish_rows, normal_interval
from binmetrics_spark.metrics.threshold import fpr, precision, recall

# With fewer rows of a class, the calibration is mostly noise.
_LEAST_OF_A_CLASS = 30
# Standard errors between the classes' mean calibrated scores. Isotonic regression finds a few in pure noise.
_LEAST_SEPARATION = 5
_RANKS = np.array([0.01, *np.arange(1, 10) / 10, 0.97, 0.99, 0.997])
# No period is exactly a mix of the baseline's classes, however many rows it has.
_MISFIT_LEVEL, _LEAST_VARIATION = 0.01, 2e-4
# A normal score that moves by one standard deviation needs 2.7.
_MOST_REWEIGHTING = 3
_BAND = ("expected", "expected_lower", "expected_upper")


class _Sample(NamedTuple):
    """Scores as periods x cells, and how many unweighted rows each period's are worth."""

    weights: Floats
    rows: Floats

    def mean_of(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean of a function of the score, and that mean's variance."""
        shares = proportions(self.weights)
        mean = dot(shares, values)
        return mean, ratio(dot(shares, (values - mean[:, None]) ** 2), self.rows)


def estimates(
    balance: Balance, threshold: Threshold, of_rate: DriftFinding, has_recall_moved: Bools
) -> tuple[list[DriftFinding], Floats]:
    """For provisional periods, by the assumption that their scores fit; and the rate under label shift.

    The first labels are seldom typical, so they can only withdraw an estimate.
    """
    series, periods = balance.series, balance.final.baselines.periods
    m, late = series.inputs, series.lacks_labels & series.panel.gets_rows
    own = balance.final.baselines.take(np.flatnonzero(late))
    own = own.without(series.panel.is_borrowed[own.members.entry])
    grid = ScoreGrid.of(series, np.arange(len(late)), own)
    baselines, classes, entries = grid.baselines, grid.classes, grid.entries
    effects = series.design_effect("roc_auc", m.classes.hits > 0), series.score_effect

    def samples(total: Callable[[Floats], Floats]) -> list[_Sample]:
        return [
            _Sample(total(cells), kish_rows(total(weight[entries]), total((squares * effect)[entries])))
            for cells, weight, squares, effect in zip(
                classes, m.classes, m.class_squares, effects, strict=True
            )
        ]

    positives, negatives = samples(baselines.whole)
    # The bulk of the scores differs by weekday. Positives are too few to be split that way.
    _, alike = samples(baselines.alike)
    trials, known = grid.in_trials.sum(axis=1) / grid.effect, positives.weights + negatives.weights
    scored = _Sample(grid.scored[baselines.tested], trials[baselines.tested])
    calibrated = _calibrate(positives, negatives, baselines.baseline)
    rate, variance = _label_shift(scored, positives, alike, calibrated)
    interval = np.clip(normal_interval(rate, variance, critical_z(series.monitoring.confidence)), 0, 1)
    rate = np.clip(rate, 0, 1)

    usual = distribution_variation(grid.usual_deciles, baselines)
    is_label_shift = _fits_label_shift(scored, positives, alike, rate, usual)
    is_possible = ~np.isnan(rate)
    is_covariate_shift = is_possible & ~is_label_shift & _overlaps(scored, known)
    # A few rows with impossible scores can outnumber the positives, on which the estimates rest.
    likely = scored.weights * calibrated
    is_covariate_shift &= _overlaps(
        _Sample(likely, scored.rows * ratio(likely.sum(axis=1), scored.weights.sum(axis=1))),
        known * calibrated,
    )

    def placed(values: Floats | Bools, absent: float = np.nan) -> Any:
        result = np.full(len(late), absent, values.dtype)
        result[late] = values
        return result

    flagged_before = baselines.whole(threshold.confusion(m.counts.sums["weights"]).flagged[entries])
    before = _covariate_shift(known, calibrated, flagged_before)
    flagged_now = threshold.flagged(m.counts.as_logged.sums["weights"]).hits[late]
    now = _covariate_shift(scored.weights, calibrated, flagged_now)
    guess = placed(np.select([is_label_shift, is_covariate_shift], [rate, now["positive_rate"]], np.nan))
    is_withdrawn = (_is_contradicted(guess, balance) | has_recall_moved) & ~np.isnan(guess)
    is_label_shift &= ~is_withdrawn[late]
    is_covariate_shift &= ~is_withdrawn[late]
    shifted_rate = placed(np.where(is_label_shift, rate, np.nan))
    shifted = {"positive_rate": rate, "precision": _precision_at(shifted_rate, balance, threshold)[late]}
    notes = {
        Reason.CONTRADICTED: is_withdrawn,
        Reason.LABEL_SHIFT: placed(is_label_shift, False),
        Reason.COVARIATE_SHIFT: placed(is_covariate_shift, False),
        Reason.FITS_NEITHER: placed(is_possible, False),
        Reason.CANNOT_ESTIMATE: late,
    }
    findings = []
    for name in now:
        value = np.select(
            [is_label_shift, is_covariate_shift], [shifted.get(name, np.nan), now[name]], np.nan
        )
        numbers: dict[str, Floats | float] = {"value": placed(value), "expected": placed(before[name])}
        if name == "positive_rate":
            low, high = (placed(np.where(is_label_shift, end, np.nan)) for end in interval)
            numbers |= ends((low, high)) | {name: of_rate.numbers[name] for name in _BAND}
        elif name != "roc_auc":
            numbers["threshold"] = threshold.value
        findings.append(
            DriftFinding(
                f"estimated_{name}",
                series.panel,
                late,
                periods,
                numbers,
                notes if name in shifted else {Reason.ASSUMED: notes[Reason.LABEL_SHIFT]} | notes,
                lacks_labels=True,
                is_estimated=True,
            )
        )
    return findings, shifted_rate


def where_recall_moved(series: Series, episodes: Sequence[Episode]) -> Bools:
    """The provisional periods within these. Later labels can change that, so it goes into the trace."""
    has_moved = np.zeros(len(series.panel), bool)
    for episode in episodes:
        last = series.entries_of(episode)[-1] if episode.is_open else series.entry_at(episode, episode.last)
        has_moved[series.entry_at(episode, episode.first) : last + 1] = True
    has_moved &= series.lacks_labels
    names = [(key.model, key.segment, key.grain, "estimates") for key in series.keys]
    series.context.trace.add_roles(names, series.panel, has_moved.astype(np.int64))
    return has_moved


def _is_contradicted(estimate: Floats, balance: Balance) -> Bools:
    """By the number of the first labels. Younger periods follow, until one's own labels can tell."""
    series, panel, least = balance.series, balance.series.panel, balance.series.monitoring.min_ratio
    # Whatever the other labels will be, these positives have come.
    low = ratio(series.inputs.classes.hits, series.weight)
    high, likely = np.ones(len(panel)), low
    if balance.projection and balance.is_projected.any():
        low, high = np.fmax(low, balance.projection.interval[0]), np.fmin(1, balance.projection.interval[1])
        likely = np.fmax(low, np.where(balance.is_projected, balance.projected.observed.value, np.nan))
    is_off = (low > estimate * least) | (high < estimate / least)

    def latest(holds: Bools) -> Ints:
        return np.maximum.accumulate(np.where(holds, np.arange(len(panel)), -1))

    still_off = estimate * ratio(likely, estimate)[latest(is_off)]
    is_back = (low <= estimate) & (estimate <= high) & ((still_off < low) | (still_off > high))
    is_back |= series.is_present & ~series.lacks_labels
    is_off = latest(is_off) > np.maximum(latest(is_back), panel.offsets[panel.series] - 1)
    # A reused block has no estimates, so it could not pass this on to the next.
    ends_block = (np.diff(panel.block, append=-1) != 0) | (np.diff(panel.series, append=-1) != 0)
    series.context.trace.add_pending(panel, is_off & ends_block)
    return np.asarray(is_off)


def implied_precision(
    balance: Balance, threshold: Threshold, of_rate: DriftFinding, estimated: Floats
) -> DriftFinding:
    """At the period's positive rate or its estimate."""
    series, late = balance.series, balance.series.lacks_labels
    rates = {name: of_rate.numbers[name] for name in _BAND}
    rates["value"] = np.where(late, estimated, of_rate.numbers["value"])
    numbers = dict(zip(rates, _precision_at(np.array([*rates.values()]), balance, threshold), strict=True))
    return DriftFinding(
        "implied_precision",
        series.panel,
        series.is_present & ~np.isnan(numbers["value"]),
        balance.final.baselines.periods,
        {**numbers, "threshold": threshold.value},
        {Reason.LABEL_SHIFT: late},
        lacks_labels=late,
        is_estimated=late,
    )


def _precision_at(rate: Floats, balance: Balance, threshold: Threshold) -> Floats:
    """With the baseline's recall and false positive rate."""
    baselines = balance.final.baselines
    cells = vars(threshold.confusion(balance.series.counts.sums["weights"])).values()
    usual = Confusion(*baselines.whole(np.transpose([*cells])).T)
    tp, fp = rate * recall(usual).value, (1 - rate) * fpr(usual).value
    return precision(Confusion(tp, fp, rate - tp, 1 - rate - fp)).value


def _fits_label_shift(
    scored: _Sample, positives: _Sample, negatives: _Sample, rate: Floats, usual: Variation
) -> Bools:
    """Whether the best mix of the baseline's classes leaves no more than the usual noise."""
    share = rate[:, None]
    mix = share * proportions(positives.weights) + (1 - share) * proportions(negatives.weights)
    now, mixed = map(proportions, _binned(scored.weights, mix))
    # Freeman and Tukey's chi-square distance, which bins with few rows do not inflate.
    left = 4 * ((np.sqrt(now) - np.sqrt(mixed)) ** 2).sum(axis=1)
    sampling = ratio(1, scored.rows) + ratio(rate, positives.rows) + ratio(1 - rate, negatives.rows)
    mean, freedom = usual_distance(sampling, bin_freedom(now, mixed), usual.variance + _LEAST_VARIATION)
    return np.asarray(left <= mean * fdtri(freedom, usual.freedom, 1 - _MISFIT_LEVEL))


def _overlaps(scored: _Sample, known: Floats) -> Bools:
    """Covariate shift cannot be tested without labels, but it needs scores where the baseline had some."""
    now, before = _binned(scored.weights, known)
    before = np.maximum(proportions(before), np.diff(_RANKS, prepend=0, append=1).min() / 2)
    # How many times fewer rows the baseline is worth once it is weighted to these scores.
    loss = (proportions(now) * (proportions(now) - ratio(1, scored.rows)[:, None]) / before).sum(axis=1)
    return np.asarray(loss <= _MOST_REWEIGHTING)


def _binned(weights: Floats, usual: Floats) -> list[Floats]:
    """Both, at the deciles of `usual`, and finer in its tails."""
    weights, usual = (np.where(np.isnan(table), 0, table) for table in (weights, usual))
    return by_bin(np.searchsorted(_RANKS, mid_ranks(usual)), len(_RANKS) + 1, weights, usual)


def _calibrate(positives: _Sample, negatives: _Sample, baseline: Ints) -> Floats:
    """Each cell's chance of being positive, by isotonic regression, fitted once for each baseline."""
    # Slow to import, and only provisional periods need it.
    from scipy.optimize import isotonic_regression

    _, firsts, of_period = np.unique(baseline, return_index=True, return_inverse=True)
    cells = np.arange(positives.weights.shape[1])
    chances = np.full((len(firsts), len(cells)), np.nan)
    for index, row in enumerate(firsts):
        if np.minimum(positives.rows[row], negatives.rows[row]) >= _LEAST_OF_A_CLASS:
            weights = positives.weights[row] + negatives.weights[row]
            filled = np.flatnonzero(weights)
            fit = isotonic_regression(
                positives.weights[row, filled] / weights[filled], weights=weights[filled]
            )
            chances[index] = np.interp(cells, filled, fit.x)
    return chances[of_period]


def _label_shift(
    scored: _Sample, positives: _Sample, negatives: _Sample, calibrated: Floats
) -> tuple[Floats, Floats]:
    """Black-box shift estimation: the mix of the two classes that has the period's mean calibrated score."""
    (mean, of_mean), (high, of_high), (low, of_low) = (
        sample.mean_of(calibrated) for sample in (scored, positives, negatives)
    )
    gap = np.where(high - low > _LEAST_SEPARATION * np.sqrt(of_high + of_low), high - low, np.nan)
    rate = (mean - low) / gap
    return rate, (of_mean + rate**2 * of_high + (1 - rate) ** 2 * of_low) / gap**2


def _covariate_shift(weights: Floats, calibrated: Floats, flagged: Floats) -> dict[str, Floats]:
    """Each row counts as positive by its calibrated chance."""
    positives = weights * calibrated
    negatives = weights - positives
    # The threshold may cut a cell, so the flagged weight, which is exact, is dealt out from the top.
    above = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1] - weights
    tp = dot(np.clip(flagged[:, None] - above, 0, weights), calibrated)
    confusion = Confusion(tp, flagged - tp, positives.sum(axis=1) - tp, negatives.sum(axis=1) - flagged + tp)
    periods, cells = weights.shape
    order = np.tile(np.arange(cells, dtype=np.float64), periods)
    sums = {"positives": positives.ravel(), "negatives": negatives.ravel()}
    curve = Curve.of(Histograms(np.arange(periods + 1) * cells, order, order, sums))
    return {
        "positive_rate": ratio(confusion.positives, confusion.total),
        "precision": precision(confusion).value,
        "recall": recall(confusion).value,
        "roc_auc": measure_areas(curve, None).roc,
    }
