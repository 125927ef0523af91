"""How strong the evidence is that a segment is served worse than the others, as a z-score.

The most extreme of thousands of values is nearly always that of a small segment, by chance.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import ratio
from binmetrics_spark.counts.groups import ALL, segment_values
from binmetrics_spark.metrics.false_discoveries import adjust_p_values
from binmetrics_spark.metrics.intervals import Design, critical_z, student_p_value
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import is_provisional
from binmetrics_spark.report.view import Row, View, rows_by
from binmetrics_spark.settings import Settings

QUALITIES = ("roc_auc", "f1", "accuracy")  # a model is judged by the first that it has
CALIBRATION = "calibration_ratio"
# Smaller differences do not stand out, however certain they are.
_LEAST_DROP, _LEAST_RATIO = 0.02, Settings.min_odds_ratio


class Evidence(NamedTuple):
    z: float
    fault: str
    row: Row  # of `metrics`
    others: float  # the same metric in the other segments of its slicing
    stands_out: bool
    also: "Evidence | None" = None  # a second fault, which may need another remedy


def evidence_by_model(view: View) -> dict[str, dict[str, Evidence]]:
    """By segment: the strongest first, and those that stand out before all others."""
    if not (view.settings.segment and view.heads.has_labels):
        return {model: {} for model in view.models}
    totals = {model: _totals(view, model) for model in view.models}
    metrics = view.rows("metrics", grain=ALL, metric={name for total in totals.values() for name in total})
    of_segments = (row for row in metrics if row["segment"] != ALL and view.is_shown(row))
    rows = rows_by(of_segments, "model", "metric")
    balances: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in view.rows("class_balance", grain=ALL):
        balances[row["model"]][row["segment"]] = row | {"expected": 0.0}
    # A ratio is NULL without positives, and then only this table tells how many were expected.
    empty = {
        segment for balance in balances.values() for segment, row in balance.items() if row["positives"] == 0
    }
    for row in view.rows("calibration", grain=ALL, segment=empty):
        balances[row["model"]][row["segment"]]["expected"] += row["count"] * (row["mean_score"] or 0)
    for row in view.rows(
        "metrics", grain=ALL, metric="positive_rate", segment=empty if view.heads.has_designs else ()
    ):
        balances[row["model"]][row["segment"]]["rate"] = row

    def tests_of(model: str) -> Iterator[Evidence]:
        for name, total in totals[model].items():
            if name == CALIBRATION:
                yield from _of_calibration(view, rows[model, name], balances[model], total)
            else:
                yield from _of_quality(view, rows[model, name], balances[model])

    return {model: _strongest(view, list(tests_of(model))) for model in view.models}


def _totals(view: View, model: str) -> dict[str, float]:
    found = (view.metric(model, name) for name in (*QUALITIES, CALIBRATION))
    totals = {row["metric"]: row["value"] for row in found if row and row["value"] is not None}
    return {name: value for name, value in totals.items() if name in (next(iter(totals)), CALIBRATION)}


def _strongest(view: View, tests: list[Evidence]) -> dict[str, Evidence]:
    p_values = np.array([math.erfc(max(test.z, 0) / math.sqrt(2)) for test in tests])
    level = (1 - view.settings.confidence) / (len(view.heads.classes) or 1)  # each class is a further test
    is_clear = adjust_p_values(p_values, np.zeros(len(tests), np.int64)) < level
    judged = (
        test._replace(stands_out=test.stands_out and clear)
        for test, clear in zip(tests, is_clear.tolist(), strict=True)
    )
    strongest: dict[str, Evidence] = {}
    for test in sorted(judged, key=lambda test: (not test.stands_out, -test.z, test.row["segment"])):
        first = strongest.setdefault(test.row["segment"], test)
        if test.stands_out and first is not test:
            strongest[test.row["segment"]] = first._replace(also=test)
    return strongest


def sentence_of(view: View, evidence: Evidence) -> str:
    also = f" It is also {_fault(view, evidence.also)}" if evidence.also else ""
    return f"{wording.segment_title(evidence.row['segment'])} is {_fault(view, evidence)}{also}"


def _fault(view: View, evidence: Evidence) -> str:
    row, metric = evidence.row, evidence.row["metric"]
    if row["value"] is None:
        return f"{evidence.fault}: none of its {row['n_rows']:,} labelled rows is positive."
    value, others = (wording.metric_value(metric, number) for number in (row["value"], evidence.others))
    interval = wording.metric_interval(metric, row["ci_lower"], row["ci_upper"])
    level = "provisional, " * is_provisional(row) + view.level
    title = "Predicted over actual positives:" if metric == CALIBRATION else wording.metric_title(metric)
    return (
        f"{evidence.fault}. {title} {value} ({level} interval {interval}), against {others} in the other "
        "segments."
    )


def _of_quality(view: View, rows: list[Row], balances: dict[str, Row]) -> Iterator[Evidence]:
    """Against the mean of its slicing's others, since a total's AUC gains from differences between them."""
    slicings = defaultdict(list)
    for row in rows:
        if row["ci_upper"] is not None:
            slicings[tuple(segment_values(row["segment"]))].append(row)
    for members in slicings.values():
        sizes = np.array([_size(view, row, balances[row["segment"]]) for row in members])
        values = np.array([row["value"] for row in members])
        errors = np.array([(row["value"] - row["ci_lower"]) / _critical(view, row) for row in members])
        rest = sizes.sum() - sizes
        means = ratio(sizes @ values - sizes * values, rest)
        variances = ratio(((sizes * errors) ** 2).sum() - (sizes * errors) ** 2, rest**2)
        for row, size, usual, variance in zip(
            members, *(of.tolist() for of in (sizes, means, variances)), strict=True
        ):
            if math.isnan(usual):
                continue
            value = row["value"]
            error = math.sqrt(((row["ci_upper"] - value) / _critical(view, row)) ** 2 + max(variance, 1e-24))
            z = _as_normal(row, (usual - value) / error)
            if row["metric"] == "roc_auc":  # a few positives that lie together fake a narrow interval
                z = math.copysign(min(abs(z), _deviance_z(value, usual, size)), z)
            fault = "ranked worse" if row["metric"] == "roc_auc" else "decided worse"
            yield Evidence(z, fault, row, usual, usual - value >= _LEAST_DROP)


def _critical(view: View, row: Row) -> float:
    """How many standard errors the row's interval reaches."""
    freedom, confidence = row["degrees_of_freedom"], view.settings.confidence
    return float(Design(1.0, freedom).critical(confidence)) if freedom else critical_z(confidence)


def _as_normal(row: Row, statistic: float) -> float:
    """An error that was measured on few units makes a large statistic less rare."""
    if not row["degrees_of_freedom"]:
        return statistic
    p_value = float(student_p_value(np.array(statistic), row["degrees_of_freedom"]))
    return math.copysign(NormalDist().inv_cdf(max(p_value / 2, 1e-300)), statistic)


def _size(view: View, row: Row, balance: Row) -> float:
    if row["metric"] != "roc_auc":
        return float(balance["rows"])
    is_counted = view.settings.weight_kind == "frequency"
    names = ("positive_weight", "negative_weight") if is_counted else ("positives", "negatives")
    return float(min(balance[name] for name in names))


def _deviance_z(share: float, usual: float, rows: float) -> float:
    """Of a binomial share. For an AUC it is Hoeffding's bound, which holds whatever the scores' shape."""
    terms = ((share, usual), (1 - share, 1 - usual))
    return math.sqrt(max(2 * rows * sum(a * math.log(a / max(b, 1e-12)) for a, b in terms if a > 0), 0))


def _of_calibration(
    view: View, rows: list[Row], balances: dict[str, Row], total: float
) -> Iterator[Evidence]:
    """From 1 or from the ratio of all other rows, whichever is nearer."""
    for row in (row for row in rows if row["n_rows"] is not None):  # format version 1 has no interval either
        balance = balances[row["segment"]]
        rate, value = balance["positive_rate"], row["value"]
        measured = balance.get("rate", row) if rate == 0 else row  # the row whose interval shows the noise
        if view.heads.has_designs and measured["ci_upper"] is None:
            continue
        if rate == 0 and balance["expected"] > 0:
            value, mean_score = math.inf, balance["expected"] / balance["negative_weight"]
            size = balance["negative_weight"] / _positive_weight(view, balance, balances[ALL])
            if view.heads.has_designs:  # Wilson's formula for a rate of 0, backwards
                size = min(size, _critical(view, measured) ** 2 * (1 / measured["ci_upper"] - 1))
        elif value is not None:
            mean_score, size = value * rate, _effective_rows(view, row, rate)
        else:
            continue
        others, doubt = _ratio_of_others(view, balance, balances[ALL], mean_score, total)
        low, high = (min(1, others / doubt), max(1, others * doubt)) if others > 0 else (0, math.inf)
        if not 0 < (usual := min(max(value, low), high)) < math.inf:
            continue
        # With half a row's benefit of the doubt, without which small counts look too sure.
        expected = min(mean_score / usual, 1)
        nearer = min(max(expected, rate - 0.5 / size), rate + 0.5 / size)
        fault = "scored too high" if value > usual else "scored too low"
        is_large = not usual / _LEAST_RATIO < value < usual * _LEAST_RATIO
        yield Evidence(
            _as_normal(measured, _deviance_z(nearer, expected, size)), fault, row, others, is_large
        )


def _ratio_of_others(
    view: View, own: Row, whole: Row, mean_score: float, total: float
) -> tuple[float, float]:
    """And the factor by which its noise makes it less sure than the total's."""
    positives = whole["positive_weight"] - own["positive_weight"]
    expected = total * whole["positive_weight"] - mean_score * (
        own["positive_weight"] + own["negative_weight"]
    )
    if positives <= 0 or whole["positives"] <= own["positives"]:
        return math.nan, 1.0
    name = "positive_weight" if view.settings.weight_kind == "frequency" else "positives"
    variance = 1 / (whole[name] - own[name]) - 1 / whole[name]
    return expected / positives, math.exp(critical_z(view.settings.confidence) * math.sqrt(variance))


def _effective_rows(view: View, row: Row, rate: float) -> float:
    """Those behind a ratio's interval, which allow for any weights: Wilson's formula, backwards."""
    if not row["value"]:
        return float(row["n_rows"])
    lowest = rate * row["value"] / row["ci_upper"]
    return float(lowest * (1 - lowest) * (_critical(view, row) / max(rate - lowest, 1e-15)) ** 2)


def _positive_weight(view: View, own: Row, total: Row) -> float:
    """What one would weigh in a segment that has none."""

    def mean(balance: Row, name: str) -> float:
        return float(balance[f"{name}_weight"] / balance[f"{name}s"])

    if view.settings.weight_kind == "frequency":
        return 1.0
    return mean(own, "negative") * mean(total, "positive") / mean(total, "negative")
