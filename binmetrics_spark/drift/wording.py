"""Every sentence of the drift tables."""

import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

from binmetrics_spark.counts.periods import WINDOW
from binmetrics_spark.errors import counted
from binmetrics_spark.settings import Settings

Row = Mapping[str, Any]

# The part of a change that the mix, or the rates, must explain to be named as its cause.
_MOSTLY = 0.75
_RATES = {
    "positive_rate": "positive rate",
    "predicted_positive_rate": "predicted positive rate",
    "label_coverage": "label coverage",
}
_OF_A_MODEL = ("predicted_positive_rate", "score_psi", "roc_auc")


class Message(Enum):
    """The message of a row without an alert: why it was not tested, or what its estimate assumes."""

    TOO_LITTLE_HISTORY = "not tested: too little history"
    NO_REFERENCE = "not tested: the reference has no usable period to compare with"
    REFERENCE = "not tested: part of the reference"
    INCOMPLETE = "not tested: the data covers only part of this period"
    PROVISIONAL = "not tested: provisional until more labels arrive"
    TOO_FEW_ROWS = "not tested: too few rows"
    TOO_FEW_OF_A_CLASS = "not tested: too few positives or negatives"
    NEW = "a new segment"
    LABEL_SHIFT = "an estimate; assumes that each class scores as it did in the baseline (label shift)"
    COVARIATE_SHIFT = (
        "an estimate; assumes that each score is as often positive as in the baseline (covariate shift)"
    )
    CANNOT_ESTIMATE = (
        "no estimate: the baseline has too few labels, or its scores do not separate the classes"
    )


def alert_sentence(row: Row, settings: Settings) -> str:
    signal, value, expected, when = row["signal"], row["value"], row["expected"], _when(row)
    subject = row["segment"]
    if settings.model_column or (signal in _OF_A_MODEL and len(settings.models) > 1):
        subject += f", model {row['model']}"
    if signal == "score_psi":
        limit = row["expected_upper"]
        return f"{subject}: the scores shifted {when}, PSI {value:.2f} against a limit of {limit:.2f}"
    if signal == "roc_auc":
        return f"{subject}: ROC AUC {value:.3f} {when}, {_way(row)} from the expected {expected:.3f}"
    if signal != "rows":
        now, before = _percents(value, expected)
        return f"{subject}: {_RATES[signal]} {now} {when}, {_times(row)} the expected {before}"
    if row["message"] == Message.NEW.value:
        return f"{subject}: a new segment, with {counted(round(value), 'row')} {when}"
    if not value:
        return f"{subject}: no rows {when}, where {expected:,.0f} were expected"
    return f"{subject}: {counted(round(value), 'row')} {when}, {_times(row)} the expected {expected:,.0f}"


def cause_sentence(total: Row, leader: Row, signals: Mapping[str, Row], settings: Settings) -> str:
    """From a slicing's totals, its first segment by rank, and the period's drift rows for `all`."""
    of_rate = signals["positive_rate"]
    now, before = _percents(of_rate["value"], of_rate["expected"])
    is_usual = of_rate["p_value"] is not None and (
        of_rate["expected_lower"] <= of_rate["value"] <= of_rate["expected_upper"]
    )
    verdict = ", within the usual range" if is_usual else ""
    sentences = [f"The positive rate was {now} {_when(of_rate)} against the expected {before}{verdict}."]
    if "mix_effect" in total and total["contribution"] and now != before:
        sentences.append(f"The difference comes {_source(total)}, {_lead(total, leader)}.")
    if "roc_auc" in signals:
        sentences.append(_roc_verdict(signals["roc_auc"], settings))
    if (implied := signals.get("implied_precision")) and implied["expected"] is not None:
        place = (
            "For the logged decisions"
            if implied["threshold"] is None
            else f"At threshold {implied['threshold']:g}"
        )
        now, before = _percents(implied["value"], implied["expected"])
        sentences.append(f"{place}, this balance implies a precision of {now} against the expected {before}.")
    return " ".join(sentences)


def _source(total: Row) -> str:
    mix, rate, slicing = abs(total["mix_effect"]), abs(total["rate_effect"]), total["slicing"]
    if mix >= _MOSTLY * (mix + rate):
        return f"mostly from a change in the mix of {slicing}"
    if rate >= _MOSTLY * (mix + rate):
        return f"mostly from a change of rate within {slicing} segments"
    return f"both from the mix of {slicing} and from the rates within its segments"


def _lead(total: Row, leader: Row) -> str:
    """The largest segment contributes most to any even change, so it is named only if it did far more."""
    share = (leader["share"] + leader["expected_share"]) / 2
    stands_out = leader["contribution"] / total["contribution"] >= min(2 * share, (1 + share) / 2)
    return f"led by {leader['segment']}" if stands_out else "with no segment standing out"


def _roc_verdict(row: Row, settings: Settings) -> str:
    if row["value"] is None or row["expected"] is None:
        return "There are too few labels to tell whether the ROC curve held."
    value, expected = row["value"], row["expected"]
    figures = f"(AUC {value:.3f} against {expected:.3f})"
    if row["alert"]:
        return f"The ROC curve moved {_way(row)} {figures}, so the model's ranking has changed."
    smaller, larger = sorted([value * (1 - expected), expected * (1 - value)])
    if larger <= settings.min_ratio * smaller:
        return f"The ROC curve held {figures}, so the model ranks as well as before."
    return f"It is not clear whether the ROC curve held {figures}."


def _when(row: Row) -> str:
    if window := WINDOW.fullmatch(row["grain"]):
        return f"in the {counted(int(window[1]), 'day')} to {row['period']}"
    return f"{ {'hour': 'at', 'day': 'on'}.get(row['grain'], 'in') } {row['period']}"


def _way(row: Row) -> str:
    return "up" if row["value"] > row["expected"] else "down"


def _times(row: Row) -> str:
    """A ratio that is 0, infinite or rounds to 1 says less than the direction does."""
    ratio = row["ratio"]
    if not ratio or ratio < 0.01 or abs(ratio - 1) < 0.05:
        return f"{_way(row)} from"
    return f"{ratio:,.{2 if ratio < 1.15 else 1 if ratio < 10 else 0}f}x"


def _percents(*shares: float) -> list[str]:
    """With the same decimals: enough for two digits of the smallest share, or of what the largest lacks."""
    smallest = min((part for share in shares for part in (share, 1 - share) if part > 1e-12), default=1)
    decimals = max(1, 1 - math.floor(math.log10(100 * smallest) + 0.003))
    return [f"{share:.{decimals}%}" if share else "0%" for share in shares]
