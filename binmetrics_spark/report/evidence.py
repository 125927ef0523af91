"""How strong the evidence is that a segment is served worse than the others, as a z-score.

The most extreme of thousands of values is nearly always that of a small segment, by chance.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.groups import ALL, segment_values
from binmetrics_spark.metrics.false_discoveries import adjust_p_values
from binmetrics_spark.metrics.intervals import critical_z
from binmetrics_spark.report import wording
from binmetrics_spark.report.caveats import is_provisional
from binmetrics_spark.report.view import Row, View
from binmetrics_spark.settings import Settings

QUALITIES = ("roc_auc", "f1", "accuracy")  # a model is judged by the first that it has
CALIBRATION = "calibration_ratio"
# Smaller differences do not stand out, however certain they are.
_LEAST_DROP, _LEAST_RATIO = 0.02, Settings.min_odds_ratio


class Evidence(NamedTuple):
    z: float
    fault: str
    row: Row  # of `metrics`
    usual: float
    stands_out: bool


def evidence_by_segment(view: View, model: str) -> dict[str, Evidence]:
    """The strongest first, and those that stand out before all others."""
    found = (view.metric(model, name) for name in (*QUALITIES, CALIBRATION))
    totals = {row["metric"]: row["value"] for row in found if row and row["value"] is not None}
    quality = next((name for name in QUALITIES if name in totals), None)
    if not (quality and view.settings.segment):
        return {}
    rows = view.rows("metrics", model=model, grain=ALL, metric=totals.keys() & {quality, CALIBRATION})
    rows = [row for row in rows if row["segment"] != ALL and view.is_shown(row)]
    balances = {row["segment"]: row for row in view.rows("class_balance", model=model, grain=ALL)}
    tests = list(
        _of_quality(view, [row for row in rows if row["metric"] == quality], balances, totals[quality])
    )
    if of_scores := [row for row in rows if row["metric"] == CALIBRATION]:
        tests += _of_calibration(view, of_scores, balances, totals[CALIBRATION])
    p_values = np.array([math.erfc(max(test.z, 0) / math.sqrt(2)) for test in tests])
    is_clear = adjust_p_values(p_values, np.zeros(len(tests), np.int64)) < 1 - view.settings.confidence
    judged = (
        test._replace(stands_out=test.stands_out and clear)
        for test, clear in zip(tests, is_clear.tolist(), strict=True)
    )
    strongest: dict[str, Evidence] = {}
    for test in sorted(judged, key=lambda test: (not test.stands_out, -test.z, test.row["segment"])):
        strongest.setdefault(test.row["segment"], test)
    return strongest


def sentence_of(view: View, evidence: Evidence) -> str:
    row, metric = evidence.row, evidence.row["metric"]
    start = f"{row['model']}: {wording.segment_title(row['segment'])} is {evidence.fault}"
    if row["value"] is None:
        return f"{start}: none of its {row['n_rows']:,} labelled rows is positive."
    value, usual = (wording.metric_value(metric, number) for number in (row["value"], evidence.usual))
    interval = wording.metric_interval(metric, row["ci_lower"], row["ci_upper"])
    level = "provisional, " * is_provisional(row) + wording.level(view.settings.confidence)
    figure = f"{wording.metric_title(metric)} {value} ({level} interval {interval})"
    return f"{start}. {figure}, against a usual {usual}."


def _of_quality(view: View, rows: list[Row], balances: dict[str, Row], total: float) -> Iterator[Evidence]:
    """Against the mean of its slicing too, since the total's AUC gains from differences between segments."""
    slicings = defaultdict(list)
    for row in rows:
        if row["ci_upper"] is not None:
            slicings[tuple(segment_values(row["segment"]))].append(row)
    for members in slicings.values():
        sizes = [_size(view, row, balances[row["segment"]]) for row in members]
        usual = min(total, float(np.average([row["value"] for row in members], weights=sizes)))
        for row, size in zip(members, sizes, strict=True):
            value = row["value"]
            error = max(row["ci_upper"] - value, 1e-12) / critical_z(view.settings.confidence)
            z = (usual - value) / error
            if row["metric"] == "roc_auc":  # a few positives that lie together fake a narrow interval
                z = math.copysign(min(abs(z), _hoeffding_z(value, usual, size)), z)
            fault = "ranked worse" if row["metric"] == "roc_auc" else "decided worse"
            yield Evidence(z, fault, row, usual, usual - value >= _LEAST_DROP)


def _size(view: View, row: Row, balance: Row) -> float:
    if row["metric"] != "roc_auc":
        return float(balance["rows"])
    is_counted = view.settings.weight_kind == "frequency"
    names = ("positive_weight", "negative_weight") if is_counted else ("positives", "negatives")
    return float(min(balance[name] for name in names))


def _hoeffding_z(auc: float, usual: float, pairs: float) -> float:
    """It holds whatever the shape of the scores."""
    terms = ((auc, usual), (1 - auc, 1 - usual))
    return math.sqrt(max(2 * pairs * sum(a * math.log(a / max(b, 1e-12)) for a, b in terms if a > 0), 0))


def _of_calibration(
    view: View, rows: list[Row], balances: dict[str, Row], total: float
) -> Iterator[Evidence]:
    """By Poisson's deviance, from 1 or from the total's ratio, whichever is nearer."""
    low, high = sorted((1.0, total))
    without_positives = [row["segment"] for row in rows if row["n_rows"] and not row["n_positives"]]
    expected: dict[str, float] = defaultdict(float)
    for its in view.rows("calibration", model=rows[0]["model"], grain=ALL, segment=without_positives):
        expected[its["segment"]] += its["count"] * (its["mean_score"] or 0)
    for row in rows:
        if row["segment"] in expected:
            positives = expected[row["segment"]] / _positive_weight(
                view, balances[row["segment"]], balances[ALL]
            )
            yield Evidence(_poisson_z(0, positives / high), "scored too high", row, high, True)
        elif row["value"] and row["ci_lower"]:
            usual = min(max(row["value"], low), high)
            off = row["value"] / usual
            # The number of positives whose Wilson interval is that wide, which allows for any weights.
            root = max(math.sqrt(row["ci_upper"] / row["ci_lower"]), 1 + 1e-12)
            positives = root * (critical_z(view.settings.confidence) / (root - 1)) ** 2
            z = _poisson_z(positives, positives * off)
            fault = "scored too high" if off > 1 else "scored too low"
            yield Evidence(z, fault, row, usual, max(off, 1 / off) >= _LEAST_RATIO)


def _poisson_z(came: float, expected: float) -> float:
    """With half a positive's benefit of the doubt, without which small counts look too sure."""
    came = min(came + 0.5, expected) if came < expected else max(came - 0.5, expected)
    return math.sqrt(max(2 * (came * math.log(came / expected) - came + expected), 0)) if expected else 0.0


def _positive_weight(view: View, own: Row, total: Row) -> float:
    """What one would weigh in a segment that has none."""

    def mean(balance: Row, name: str) -> float:
        return float(balance[f"{name}_weight"] / balance[f"{name}s"])

    if view.settings.weight_kind == "frequency":
        return 1.0
    return mean(own, "negative") * mean(total, "positive") / mean(total, "negative")
