"""What a period's scores, or its class balance, imply if the model works as it did in the baseline."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.findings import DriftFinding
from binmetrics_spark.drift.score_shift import proportions
from binmetrics_spark.drift.series import ScoreGrid, Series, Threshold
from binmetrics_spark.drift.wording import Message
from binmetrics_spark.metrics.areas import measure_areas
from binmetrics_spark.metrics.confusion import Confusion
from binmetrics_spark.metrics.curve import Curve, dot
from binmetrics_spark.metrics.intervals import normal_interval
from binmetrics_spark.metrics.threshold import fpr, precision, recall

# With fewer rows of a class, the calibration is mostly noise.
_LEAST_OF_A_CLASS = 30
# Standard errors between the classes' mean calibrated scores. Isotonic regression finds a few in pure noise.
_LEAST_SEPARATION = 5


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
    series: Series, grid: ScoreGrid, threshold: Threshold, of_rate: DriftFinding
) -> list[DriftFinding]:
    """For provisional periods. Their labels are not used, because the first to come are seldom typical."""
    m, baselines, late = series.inputs, series.balance.baselines, series.lacks_labels
    baseline, periods = baselines.of_period[late], np.flatnonzero(late)
    positives, negatives = (
        _Sample(
            baselines.whole(cells)[baseline],
            ratio(baselines.whole(weight) ** 2, baselines.whole(squares))[baseline],
        )
        for cells, weight, squares in zip(grid[:2], m.classes, m.class_squares, strict=True)
    )
    weight, squares = (m.counts.sums[name][late].sum(axis=(1, 2)) for name in ("weights", "squares"))
    scored = _Sample(grid.scored[late], ratio(weight**2, squares))
    calibrated = _calibrate(positives, negatives, baseline)
    rate, variance = _label_shift(scored, positives, negatives, calibrated)
    low, high = np.clip(normal_interval(rate, variance, series.settings.confidence), 0, 1)

    flagged = threshold.flagged(m.counts.sums["weights"]).hits[late]
    now = _covariate_shift(scored.weights, calibrated, flagged)
    known = positives.weights + negatives.weights
    flagged_before = baselines.whole(threshold.confusion(m.counts.sums["weights"]).flagged)[baseline]
    before = _covariate_shift(known, calibrated, flagged_before)

    def placed(values: Floats) -> Floats:
        result = np.full(len(late), np.nan)
        result[periods] = values
        return result

    def finding(
        signal: str, assumption: Message, possible: Floats, **numbers: Floats | float
    ) -> DriftFinding:
        is_possible: Bools = ~np.isnan(placed(possible))
        notes = {assumption: is_possible, Message.CANNOT_ESTIMATE: ~is_possible}
        return DriftFinding(signal, late, baselines, numbers, notes, lacks_labels=True, is_estimated=True)

    band = {name: of_rate.numbers[name] for name in ("expected", "expected_lower", "expected_upper")}
    interval = {"value": placed(np.clip(rate, 0, 1)), "ci_lower": placed(low), "ci_upper": placed(high)}
    return [
        finding("estimated_positive_rate", Message.LABEL_SHIFT, rate, **interval, **band),
        *(
            finding(
                f"estimated_{name}",
                Message.COVARIATE_SHIFT,
                calibrated[:, 0],
                value=placed(now[name]),
                expected=placed(before[name]),
                threshold=np.nan if name == "roc_auc" else threshold.value,
            )
            for name in now
        ),
    ]


def implied_precision(
    series: Series, threshold: Threshold, of_rate: DriftFinding, estimated: Floats
) -> DriftFinding:
    """The baseline's recall and false positive rate, at the period's positive rate or its estimate."""
    baselines, late = series.balance.baselines, series.lacks_labels
    cells = vars(threshold.confusion(series.inputs.counts.sums["weights"])).values()
    usual = Confusion(*(baselines.whole(cell)[baselines.of_period] for cell in cells))
    found, mistaken = recall(usual).value, fpr(usual).value

    def precision_at(rate: Floats | float) -> Floats:
        tp, fp = rate * found, (1 - rate) * mistaken
        return precision(Confusion(tp, fp, rate - tp, 1 - rate - fp)).value

    rates = {name: of_rate.numbers[name] for name in ("expected", "expected_lower", "expected_upper")}
    rates["value"] = np.where(late, estimated, of_rate.numbers["value"])
    numbers = {name: precision_at(rate) for name, rate in rates.items()}
    is_reported = series.is_present & ~np.isnan(numbers["value"])
    return DriftFinding(
        "implied_precision",
        is_reported,
        baselines,
        {**numbers, "threshold": threshold.value},
        {Message.LABEL_SHIFT: late},
        lacks_labels=late,
        is_estimated=late,
    )


def _calibrate(positives: _Sample, negatives: _Sample, baseline: Ints) -> Floats:
    """Each cell's chance of being positive, by isotonic regression, fitted once for each baseline."""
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
        "precision": precision(confusion).value,
        "recall": recall(confusion).value,
        "roc_auc": measure_areas(curve, None).roc,
    }
