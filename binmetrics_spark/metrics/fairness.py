"""Gaps between the groups of a protected column, with intervals that allow for picking the extremes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, at_least, ratio
from binmetrics_spark.metrics.intervals import LEAST_FREEDOM, Design, Share
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.probability import (
    calibration_ratio,
    expected_positives,
    ratio_interval,
    share_given_scores,
)
from binmetrics_spark.metrics.registry import confusion_share
from binmetrics_spark.metrics.threshold import (
    flagged_with_squares,
    fpr,
    precision,
    predicted_positive_rate,
    recall,
)
from binmetrics_spark.plan import Measuring, Plan

CALIBRATION = "calibration_ratio"
# The metrics that each criterion wants equal. The first four names are Fairlearn's.
CRITERIA = {
    "demographic_parity": ("flagged_rate",),
    "equal_opportunity": ("recall",),
    "false_positive_rate": ("fpr",),
    "equalized_odds": ("recall", "fpr"),
    "predictive_parity": ("precision",),
    "calibration_parity": (CALIBRATION,),
}
FAIRNESS_METRICS = {f"{name}_{form}": name for name in CRITERIA for form in ("difference", "ratio")}
# What a group must have enough of.
RESTS_ON = {
    "flagged_rate": "rows",
    "recall": "positives",
    "fpr": "negatives",
    "precision": "flagged rows",
    CALIBRATION: "positives",
}


class Measured(NamedTuple):
    """One metric. Arrays are groups x thresholds."""

    value: Floats
    size: Floats  # of `RESTS_ON`, in effective rows
    share: Floats  # with `rows`, the `Share` that its interval comes from
    rows: Floats
    effect: Floats  # with `freedom`, its `Design`
    freedom: Floats


class Gap(NamedTuple):
    """Arrays have an entry for each threshold."""

    value: Floats
    ci_lower: Floats
    ci_upper: Floats
    lowest: Ints
    highest: Ints
    lowest_value: Floats
    highest_value: Floats


def absence(criterion: str, plan: Plan) -> str | None:
    """Why a run with these settings leaves it out."""
    if not plan.segmenting.protected:
        return "needs the setting `protected`"
    if criterion != "demographic_parity" and not plan.heads.has_labels:
        return "needs a label"
    if CALIBRATION in CRITERIA[criterion] and (plan.heads.lower_is_positive or not plan.heads.score):
        return "needs a score that is the probability of a positive"
    return None


def measure(m: MetricInput, may_be_calibrated: bool) -> dict[str, Measured]:
    shares = {"flagged_rate": confusion_share(predicted_positive_rate, m.as_logged, flagged_with_squares(m))}
    shares |= {formula.__name__: confusion_share(formula, m) for formula in (recall, fpr, precision)}
    found = {
        name: Measured(*np.broadcast_arrays(share.value, share.rows, *share, *m.design(name)))
        for name, share in shares.items()
    }
    if may_be_calibrated:
        mean_score = np.where(m.are_probabilities, ratio(expected_positives(m), m.labelled_weight), np.nan)
        # A group is not small for lacking the positives that its scores predict. Its ratio is infinite.
        size = np.fmax(shares["recall"].rows[:, 0], shares["fpr"].rows[:, 0] * mean_score)
        value = np.where((m.classes.hits == 0) & (mean_score > 0), np.inf, calibration_ratio(m))
        columns = (np.where(m.are_probabilities, value, np.nan), size, *share_given_scores(m))
        found[CALIBRATION] = Measured(
            *(column[:, None] for column in np.broadcast_arrays(*columns, *m.design(CALIBRATION)))
        )
    return found


def is_judged(measured: Measured, measuring: Measuring) -> Bools:
    return at_least(measured.size, measuring.min_group_rows) & ~np.isnan(measured.value)


def gaps(metrics: dict[str, Measured], measuring: Measuring) -> dict[str, Gap]:
    """The largest difference and the smallest ratio in any of the metrics; NaN without two groups to judge.

    They are the extremes among all pairs of groups, so the pairs share the error rate (Bonferroni).
    """
    sizes = np.array([is_judged(measured, measuring).sum(axis=0) for measured in metrics.values()])
    pairs = np.maximum((sizes * (sizes - 1) // 2).sum(axis=0), 1)
    levels = 1 - (1 - measuring.confidence) / pairs
    differences, ratios = zip(
        *(_gaps_in(*named, levels, measuring) for named in metrics.items()), strict=True
    )
    is_known = least_freedom(metrics, measuring) >= LEAST_FREEDOM
    return {"difference": _worst(differences, 1, is_known), "ratio": _worst(ratios, -1, is_known)}


def least_freedom(metrics: dict[str, Measured], measuring: Measuring) -> Floats:
    """Among the groups that are judged, for each threshold. NaN where history has no units."""
    judged = [np.where(is_judged(each, measuring), each.freedom, np.inf) for each in metrics.values()]
    return np.asarray(np.min(judged, axis=(0, 1)))


def _gaps_in(name: str, measured: Measured, levels: Floats, measuring: Measuring) -> tuple[Gap, Gap]:
    """A pair's interval joins its groups' own: Newcombe's for a difference, Donner and Zou's for a ratio."""
    judged = is_judged(measured, measuring)
    judged &= ~(judged & np.isinf(measured.value)).any(axis=0)
    value, share = np.where(judged, measured.value, np.nan), Share(measured.share, measured.rows)
    z = Design(measured.effect, measured.freedom).critical(levels)
    low, high = ratio_interval(value, share, z) if name == CALIBRATION else share.within(z)
    # The lower end for each group against each other. The upper end is that of the opposite pair.
    one, other, one_low, other_high = value[:, None], value[None], low[:, None], high[None]
    is_pair = judged[:, None] & judged[None] & ~np.eye(len(value), dtype=bool)[:, :, None]
    minus = one - other - np.hypot(one - one_low, other_high - other)
    top, bottom = one_low * (2 * one - one_low), other_high * (2 * other - other_high)
    over = np.nan_to_num(ratio(top, one * other + np.sqrt(np.maximum((one * other) ** 2 - top * bottom, 0))))
    minus, over = (np.where(is_pair, ends, np.nan).reshape(-1, len(levels)) for ends in (minus, over))

    lowest = np.where(judged, value, np.inf).argmin(axis=0)
    highest = len(value) - 1 - np.where(judged, value, -np.inf)[::-1].argmax(axis=0)  # another, in a tie
    least, most = (
        np.where(is_pair.any(axis=(0, 1)), extreme.reduce(value), np.nan) for extreme in (np.fmin, np.fmax)
    )
    extremes = (lowest, highest, least, most)
    return (
        Gap(most - least, np.maximum(np.fmax.reduce(minus), 0), -np.fmin.reduce(minus), *extremes),
        Gap(ratio(least, most), np.fmin.reduce(over), 1 / np.maximum(np.fmax.reduce(over), 1), *extremes),
    )


def _worst(found: Sequence[Gap], sign: int, has_interval: Bools) -> Gap:
    """Each end by itself, and the groups of the worst value. A rate that is 0 in all groups has no gap."""
    stacked = Gap(*map(np.array, zip(*found, strict=True)))
    value, *ends = (sign * np.fmax.reduce(sign * numbers) for numbers in stacked[:3])
    value = np.where(np.isnan(stacked.lowest_value).any(axis=0), np.nan, value)
    worst = np.nan_to_num(sign * stacked.value, nan=-np.inf).argmax(axis=0)
    return Gap(
        value,
        *(np.where(np.isnan(value) | ~has_interval, np.nan, end) for end in ends),
        *(np.choose(worst, numbers) for numbers in stacked[3:]),
    )
