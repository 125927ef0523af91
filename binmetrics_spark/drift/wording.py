"""Every sentence of the drift tables."""

from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum
from typing import Any

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import WINDOW
from binmetrics_spark.errors import counted, some
from binmetrics_spark.heads import Heads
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
OUTLASTING = (
    "The periods before it are no longer in the results, so these figures are no longer updated. It stays "
    "open until the value clearly recovers, or you accept it"
)
# Those that can raise an alert, in the order in which sentences list them.
TESTED_SIGNALS = (
    *("rows", "label_coverage", "positive_rate", "projected_positive_rate", "predicted_positive_rate"),
    *("score_psi", "roc_auc", "precision", "recall", "early_recall", "calibration_ratio"),
)
# Those that `split_sentence` tells of.
CAUSE_SIGNALS = ("positive_rate", "implied_precision")


class Cause(StrEnum):
    TRAFFIC = "traffic"
    MODEL = "model"
    DATA = "data"
    UNKNOWN = "unknown"


class Reason(Enum):
    """Why a row was not tested, or what its value assumes. Each has the message of a row without an alert."""

    TOO_LITTLE_HISTORY = "not tested: too little history"
    NO_REFERENCE = "not tested: the fixed baseline has no usable period to compare with"
    REFERENCE = "not tested: part of the fixed baseline"
    INCOMPLETE = "not tested: the data covers only part of this period"
    PROVISIONAL = "not tested: provisional until more labels arrive"
    TOO_FEW_ROWS = "not tested: too few rows"
    TOO_FEW_OF_A_CLASS = "not tested: too few positives or negatives"
    FILLING = "not tested: this period may still be being written"
    TOO_YOUNG = "not tested: too early, since earlier periods had no labels this soon"
    NEW = "a new segment"
    LATE = "rows or labels are overdue"
    STALLED = "the labels have stalled"
    PROJECTED = "a projection; assumes that labels come as quickly as usual"
    PARTLY_PROJECTED = "its latest periods are projections"
    EARLY = "among the positives so far, compared with earlier periods after the same wait"
    NEW_MODEL = "a new model, which is compared with the one whose traffic it took over"
    ASSUMED = "no estimate: the scores look as they did, so only labels can show a change in this"
    CONTRADICTED = "no estimate: the first labels contradict what the scores suggest"
    LABEL_SHIFT = "an estimate; assumes that each class scores as it did in the baseline (label shift)"
    COVARIATE_SHIFT = (
        "an estimate; assumes that each score is as often positive as in the baseline (covariate shift)"
    )
    FITS_NEITHER = "no estimate: the scores are unlike any in the baseline. Check the model's inputs"
    CANNOT_ESTIMATE = (
        "no estimate: the baseline has too few labels, or its scores do not separate the classes"
    )

    @property
    def code(self) -> str:
        """As the column `reason` spells it."""
        return self.name.lower()


def alert_sentence(row: Row, heads: Heads) -> str:
    return ". ".join(filter(None, [change_sentence(row, _when(row), heads), caveat_sentence(row)]))


def change_sentence(row: Row, time: str, heads: Heads) -> str:
    """Of a row of `drift` or of `incidents`."""
    subject = row["segment"]
    head, name = heads.named(row["model"])
    if head in heads.names:
        subject += f", {'class' if heads.classes else 'label'} {head}"
    if heads.model_column or (row["signal"] not in OF_THE_DATA and heads.has_several_models):
        subject += f", model {name}"
    return f"{subject}: {_change(row, time)}"


def _change(row: Row, time: str) -> str:
    signal, value, expected, reason = row["signal"], row["value"], row["expected"], row["reason"]
    if reason == Reason.STALLED.code:
        return f"the labels have stalled: almost none have come {time}"
    if reason == Reason.LATE.code and not value:
        return f"no rows {time}, although `expect_within` has passed"
    if reason == Reason.NEW.code:
        return f"a new segment, with {counted(round(value), 'row')} {time}"
    if value is None or expected is None:
        return f"{signal_title(signal)} changed {time}"
    goes_on = time.startswith("since")
    was, were = ("has been", "have been") if goes_on else ("was", "were")
    if signal == "score_psi":
        limit = f", normally under {row['expected_upper']:.2f}" if "expected_upper" in row else ""
        return f"the distribution of the scores {was} unusual {time} (PSI {value:.2f}{limit})"
    if signal in ("roc_auc", "calibration_ratio"):
        now, before = (f"{number:.{3 if signal == 'roc_auc' else 2}f}" for number in (value, expected))
        return f"{signal_title(signal)} {was} {now} {time}, {_way(row)} from the usual {before}"
    if signal == "rows":
        each = " a period" * (row.get("first_period") != row.get("last_period"))
        if not value:
            return f"no rows {time}, where {expected:,.0f}{each} were expected"
        return f"{counted(round(value), 'row')}{each} {time}, {_times(row)} the usual {expected:,.0f}"
    now, before = percents(value, expected)
    of_rows = {
        "positive_rate": f"{now} of the rows {were} positive",
        "projected_positive_rate": f"the first labels suggest that {now} of the rows {were} positive",
        "predicted_positive_rate": f"{now} of the rows {were} flagged",
    }
    level = of_rows.get(signal, f"{signal_title(signal)} {was} {now}")
    return f"{level} {time}, {_times(row)} the usual {before}"


def caveat_sentence(row: Row) -> str:
    """Of a change that rests on projections."""
    if row["value"] is None or row["expected"] is None:
        return ""
    pace = "sooner" if row["value"] > row["expected"] else "later"
    caveat = f"it could also be labels that come {pace} than usual"
    if row["reason"] == Reason.PARTLY_PROJECTED.code:
        return f"Its latest periods are projected from their first labels, so {caveat}"
    return caveat.capitalize() if row["signal"] == "projected_positive_rate" else ""


def cause_sentence(cause: Cause, why: str) -> str:
    if cause == Cause.UNKNOWN:
        return f"The cause is unknown, because {why}"
    conclusion = "the traffic changed" if cause == Cause.TRAFFIC else f"the fault is in the {cause}"
    return f"{why[0].upper()}{why[1:]}, so {conclusion}"


def worse_sentence(row: Row, time: str) -> str:
    place = f" in {row['segment']}" * (row["segment"] != ALL)
    return f"It got worse{place}: {_change(row, time)}"


def ranking_sentence(episode: Row) -> str:
    """Of an episode whose labels can tell."""
    values = episode["measured"], episode["usual"]
    now, before = (
        (f"{value:.3f}" for value in values) if episode["measure"] == "roc_auc" else percents(*values)
    )
    verb = "ranks" if episode["measure"] == "roc_auc" else "finds positives"
    how = "as well as before" if episode["has_held"] else "worse than before"
    return f"the model {verb} {how} ({signal_title(episode['measure'])} {now}, usually {before})"


def feature_sentence(named: Sequence[Row]) -> str:
    """From an incident's rows of `incident_features` that explain it. One failed join can break several."""
    if not named:
        return "No feature was found to explain it"
    others = some((row["feature"] for row in named[1:] if row["broken"]), _MOST_SEGMENTS)
    likely = " likely" * (named[0]["explained"] is None)
    return f"The feature{likely} behind it: {named[0]['message']}" + f". Also broken: {others}" * bool(others)


def also_sentence(signals: Sequence[str], segments: Sequence[str], classes: Sequence[str] = ()) -> str:
    places = [some(map(signal_title, signals)), some(segments, _MOST_SEGMENTS)]
    places += [f"the class{'es' * (len(classes) > 1)} {some(classes, _MOST_SEGMENTS)}"] * bool(classes)
    return f"It also shows in {', and in '.join(filter(None, places))}" if any(places) else ""


def end_sentence(row: Row, is_accepted: bool, is_gone: bool) -> str:
    if is_accepted:
        return "The new level was accepted"
    if not is_gone:
        return "It is now watched like the others" if row["reason"] == Reason.NEW.code else "It is over"
    if row["reason"] in (Reason.STALLED.code, Reason.LATE.code):
        return "Nothing is overdue any more"
    return "The data no longer shows it: it was corrected, or covers other periods"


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


def split_sentence(total: Row, leader: Row, signals: Mapping[str, Row]) -> str:
    """From a slicing's totals, its first segment by rank, and the period's drift rows for `all`."""
    of_rate = signals["positive_rate"]
    now, before = percents(of_rate["value"], of_rate["expected"])
    is_usual = of_rate["p_value"] is not None and (
        of_rate["expected_lower"] <= of_rate["value"] <= of_rate["expected_upper"]
    )
    verdict = ", which is within its normal range" if is_usual else ""
    sentences = [f"The positive rate was {now} {_when(of_rate)} (usually {before}){verdict}."]
    if "mix_effect" in total and total["contribution"] and now != before:
        source = source_sentence(leader["slicing"], total["mix_effect"], total["rate_effect"])
        sentences.append(f"{source}, {_lead(total, leader)}.")
    if (implied := signals.get("implied_precision")) and implied["expected"] is not None:
        place = (
            "For the logged decisions"
            if implied["threshold"] is None
            else f"At threshold {all_digits(implied['threshold'])}"
        )
        now, before = percents(implied["value"], implied["expected"])
        sentences.append(f"{place}, that alone would make precision {now} (usually {before}).")
    return " ".join(sentences)


def _lead(total: Row, leader: Row) -> str:
    """The largest segment contributes most to any even change, so it is named only if it did far more."""
    share = (leader["share"] + leader["expected_share"]) / 2
    stands_out = leader["contribution"] / total["contribution"] >= min(2 * share, (1 + share) / 2)
    return f"led by {leader['segment']}" if stands_out else "with no segment standing out"


def _when(row: Row) -> str:
    return when(row["grain"], row["period"], row["period"])


def signal_title(signal: str) -> str:
    return _TITLES.get(signal, signal.replace("_", " "))


def _way(row: Row) -> str:
    return "up" if row["value"] > row["expected"] else "down"


def _times(row: Row) -> str:
    """A ratio that is 0, infinite or rounds to 1 says less than the direction does."""
    ratio = row["ratio"]
    if not ratio or ratio < 0.01 or abs(ratio - 1) < 0.05:
        return f"{_way(row)} from"
    return f"{ratio:,.{2 if ratio < 1.15 else 1 if ratio < 10 else 0}f} times"
