"""Every sentence of the drift tables."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from binmetrics_spark.counts.periods import WINDOW
from binmetrics_spark.errors import counted, some
from binmetrics_spark.settings import Settings
from binmetrics_spark.spelling import all_digits, percents
from binmetrics_spark.tables.schemas import OF_THE_DATA

Row = Mapping[str, Any]

# The part of a change that the mix, or the rates, must explain to be named as its cause.
_MOSTLY = 0.75
_TITLES = {
    "roc_auc": "ROC AUC",
    "score_psi": "the scores",
    "rows": "volume",
    # The signal counts unlabelled rows too, as the metric of that name does not.
    "predicted_positive_rate": "flagged rate",
}
_MOST_SEGMENTS = 3
# Those that `cause_sentence` tells of.
CAUSE_SIGNALS = ("positive_rate", "roc_auc", "implied_precision")


class Message(Enum):
    """The message of a row without an alert: why it was not tested, or what its estimate assumes."""

    TOO_LITTLE_HISTORY = "not tested: too little history"
    NO_REFERENCE = "not tested: the reference has no usable period to compare with"
    REFERENCE = "not tested: part of the reference"
    INCOMPLETE = "not tested: the data covers only part of this period"
    PROVISIONAL = "not tested: provisional until more labels arrive"
    TOO_FEW_ROWS = "not tested: too few rows"
    TOO_FEW_OF_A_CLASS = "not tested: too few positives or negatives"
    FILLING = "not tested: this period may still be being written"
    TOO_YOUNG = "not tested: closed periods had no labels yet at this age"
    NEW = "a new segment"
    LATE = "late"
    STALLED = "the labels have stalled"
    PROJECTED = "a projection; assumes that labels come as quickly as those of the closed periods did"
    PARTLY_PROJECTED = "its latest periods are projections"
    LABEL_SHIFT = "an estimate; assumes that each class scores as it did in the baseline (label shift)"
    COVARIATE_SHIFT = (
        "an estimate; assumes that each score is as often positive as in the baseline (covariate shift)"
    )
    FITS_NEITHER = (
        "no estimate: the scores fit neither a change of the class balance nor the range of the baseline's"
    )
    CANNOT_ESTIMATE = (
        "no estimate: the baseline has too few labels, or its scores do not separate the classes"
    )


def alert_sentence(row: Row, settings: Settings) -> str:
    return change_sentence(row, _when(row), settings)


def change_sentence(row: Row, time: str, settings: Settings) -> str:
    """Of a row of `drift` or of `incidents`, whose `message` is still a note."""
    subject = row["segment"]
    if settings.model_column or (row["signal"] not in OF_THE_DATA and len(settings.models) > 1):
        subject += f", model {row['model']}"
    return f"{subject}: {_change(row, time)}"


def _change(row: Row, time: str) -> str:
    signal, value, expected, note = row["signal"], row["value"], row["expected"], row["message"]
    if note == Message.STALLED.value:
        return f"the labels have stalled: next to none have come {time}"
    if note == Message.LATE.value and not value:
        return f"no rows {time}, although `expect_within` has passed"
    if note == Message.NEW.value:
        return f"a new segment, with {counted(round(value), 'row')} {time}"
    if value is None or expected is None:
        return f"{_title(signal)} changed {time}"
    if signal == "score_psi":
        limit = f" against a limit of {row['expected_upper']:.2f}" if "expected_upper" in row else ""
        return f"the scores shifted {time}, PSI {value:.2f}{limit}"
    if signal in ("roc_auc", "calibration_ratio"):
        now, before = (f"{number:.{3 if signal == 'roc_auc' else 2}f}" for number in (value, expected))
        return f"{_title(signal)} {now} {time}, {_way(row)} from the expected {before}"
    if signal == "rows":
        each = " a period" * (row.get("first_period") != row.get("last_period"))
        if not value:
            return f"no rows {time}, where {expected:,.0f}{each} were expected"
        return f"{counted(round(value), 'row')}{each} {time}, {_times(row)} the expected {expected:,.0f}"
    now, before = percents(value, expected)
    sentence = f"{_title(signal)} {now} {time}, {_times(row)} the expected {before}"
    caveat = f"that merely come {'sooner' if value > expected else 'later'} than usual look the same"
    if note == Message.PARTLY_PROJECTED.value:
        return f"{sentence}. Its latest periods are projected, and labels {caveat}"
    return f"{sentence}. Labels {caveat}" if signal == "projected_positive_rate" else sentence


def also_sentence(signals: Sequence[str], segments: Sequence[str]) -> str:
    places = [some(map(_title, signals)), some(segments, _MOST_SEGMENTS)]
    return f"It also shows in {', and in '.join(filter(None, places))}" if any(places) else ""


def end_sentence(row: Row, is_accepted: bool, is_gone: bool) -> str:
    if is_accepted:
        return "The new level was accepted"
    if not is_gone:
        return "It is now watched like the others" if row["message"] == Message.NEW.value else "It is over"
    if row["message"] in (Message.STALLED.value, Message.LATE.value):
        return "Nothing is overdue any more"
    return "The counts no longer show it: they have changed, or its baseline has left their range"


def source_sentence(slicing: str, mix_effect: float, rate_effect: float) -> str:
    mix, rate = abs(mix_effect), abs(rate_effect)
    if mix >= _MOSTLY * (mix + rate):
        return f"The difference comes mostly from a change in the mix of {slicing}"
    if rate >= _MOSTLY * (mix + rate):
        return f"The difference comes mostly from a change of rate within {slicing} segments"
    return f"The difference comes both from the mix of {slicing} and from the rates within its segments"


def when(grain: str, first: str, last: str, goes_on: bool = False) -> str:
    window = WINDOW.fullmatch(grain)
    name = f"the {counted(int(window[1]), 'day')} to {first}" if window else first
    if first == last:
        return f"{ {'hour': 'at', 'day': 'on'}.get(grain, 'in') } {name}"
    return f"since {name}" if goes_on else f"from {name} through {last}"


def cause_sentence(total: Row, leader: Row, signals: Mapping[str, Row], settings: Settings) -> str:
    """From a slicing's totals, its first segment by rank, and the period's drift rows for `all`."""
    of_rate = signals["positive_rate"]
    now, before = percents(of_rate["value"], of_rate["expected"])
    is_usual = of_rate["p_value"] is not None and (
        of_rate["expected_lower"] <= of_rate["value"] <= of_rate["expected_upper"]
    )
    verdict = ", within the usual range" if is_usual else ""
    sentences = [f"The positive rate was {now} {_when(of_rate)} against the expected {before}{verdict}."]
    if "mix_effect" in total and total["contribution"] and now != before:
        source = source_sentence(leader["slicing"], total["mix_effect"], total["rate_effect"])
        sentences.append(f"{source}, {_lead(total, leader)}.")
    if "roc_auc" in signals:
        sentences.append(_roc_verdict(signals["roc_auc"], settings))
    if (implied := signals.get("implied_precision")) and implied["expected"] is not None:
        place = (
            "For the logged decisions"
            if implied["threshold"] is None
            else f"At threshold {all_digits(implied['threshold'])}"
        )
        now, before = percents(implied["value"], implied["expected"])
        sentences.append(f"{place}, this balance implies a precision of {now} against the expected {before}.")
    return " ".join(sentences)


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
    return when(row["grain"], row["period"], row["period"])


def _title(signal: str) -> str:
    return _TITLES.get(signal, signal.replace("_", " "))


def _way(row: Row) -> str:
    return "up" if row["value"] > row["expected"] else "down"


def _times(row: Row) -> str:
    """A ratio that is 0, infinite or rounds to 1 says less than the direction does."""
    ratio = row["ratio"]
    if not ratio or ratio < 0.01 or abs(ratio - 1) < 0.05:
        return f"{_way(row)} from"
    return f"{ratio:,.{2 if ratio < 1.15 else 1 if ratio < 10 else 0}f}x"
