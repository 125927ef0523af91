"""What a reader must know before trusting a model's figures."""

from collections.abc import Iterator
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL, segment_values
from binmetrics_spark.errors import quoted, some
from binmetrics_spark.plan import Inferred
from binmetrics_spark.report import wording
from binmetrics_spark.report.view import Row, View
from binmetrics_spark.settings import Settings
from binmetrics_spark.spelling import all_digits, percent
from binmetrics_spark.tables.metric_rows import NOT_COVERED, UNITS_PREDATED

_CHANCE = 0.5
_MOST_NAMES = 3


class Doubt(NamedTuple):
    text: str
    advice: str
    model: str = ""  # empty if it is of the whole result


def doubts(view: View) -> Iterator[Doubt]:
    for model in view.models:
        found = (check(view, model) for check in (_threshold_doubt, _auc_doubt, _accuracy_doubt))
        yield from (doubt._replace(model=model) for doubt in found if doubt)
    lacking = view.rows("metrics", ["model", "segment"], grain=ALL, note=NOT_COVERED)
    new_models = {row["model"] for row in lacking if row["segment"] == ALL}
    columns = {",".join(segment_values(row["segment"])) for row in lacking if row["model"] not in new_models}
    if added := [*sorted(new_models), *sorted(columns)]:
        yield Doubt(
            f"The totals by {some(added)} leave out the days that had left the input before you added them.",
            "Compare them with other figures period by period.",
        )
    waiting = [row for row in view.totals("class_balance") if row["provisional"] and row["label_coverage"]]
    wait = "Wait for the labels, or leave out the last periods with `until`."
    if few := [row for row in waiting if row["label_coverage"] < view.settings.min_label_coverage]:
        text, advice = _few_labels(view, sorted(few, key=lambda row: (row["label_coverage"], row["model"])))
        yield Doubt(text, advice or wait)
    elif waiting:
        yield Doubt("The latest periods still wait for labels, so the totals are provisional.", wait)


def range_beyond_probabilities(view: View, model: str) -> str:
    """Empty where the model's scores can be probabilities, or it has none."""
    ranges = view.totals("score_distribution", model)
    low = min((row["score_min"] for row in ranges), default=0)
    high = max((row["score_max"] for row in ranges), default=0)
    return f"from {low:.4g} to {high:.4g}" if low < 0 or high > 1 else ""


def _few_labels(view: View, balances: list[Row]) -> tuple[str, str]:
    """The lowest share comes first. It names those that it is of, unless that is all."""
    share = percent(balances[0]["label_coverage"])
    lowest = [row for row in balances if percent(row["label_coverage"]) == share]
    whose = label = ""
    if len(lowest) < len(view.totals("class_balance")) or view.heads.has_several_labels:
        heads = {row["head"] for row in lowest} & {*view.heads.names}
        is_by_head = heads and not view.heads.model_column
        label = f" for {some(sorted(heads))}" if is_by_head else ""
        whose = "" if is_by_head else f" of {some((row['model'] for row in lowest), _MOST_NAMES)}"
    totals = "the totals" if not whose else "its totals" if len(lowest) == 1 else "their totals"
    text = f"Only {share} of the rows{whose} have a label{label}, so {totals} are provisional."
    if others := [f"{row['model']} ({percent(row['label_coverage'])})" for row in balances[len(lowest) :]]:
        text += f" So are those of {some(others, _MOST_NAMES)}."
    for head, other in Inferred.of_json(view.runs["evaluate"].get("inferred")).unnested_labels:
        if any(row["head"] == head for row in balances):
            text += (
                f" Some rows have {head} although {other} is negative, so its NULLs there count as missing."
            )
            return text, f"If {head} exists only with {other}, set it to NULL in those rows."
    return text, ""


def _threshold_doubt(view: View, model: str) -> Doubt | None:
    scores = range_beyond_probabilities(view, model)
    if not scores or view.heads.thresholds_of(model) != Settings.threshold:
        return None
    return Doubt(
        f"the scores run {scores}, so they are not probabilities, and the default threshold of 0.5 may mean "
        "nothing here.",
        "Set `threshold`: for logits, even odds are at 0.",
    )


def _auc_doubt(view: View, model: str) -> Doubt | None:
    auc = view.metric(model, "roc_auc")
    if not auc or not view.heads.has_labels:
        return None
    value, lower, upper = auc["value"], auc["ci_lower"], auc["ci_upper"]
    if value is None:
        return Doubt(f"AUC is undefined ({auc['note']}).", "Check that the labels hold both classes.")
    has_interval = lower is not None and upper is not None
    within = f", {view.level} interval {wording.metric_interval('roc_auc', lower, upper)}" * has_interval
    figure = f"AUC {wording.metric_value('roc_auc', value)}{within}"
    if (upper if has_interval else value) < _CHANCE:
        settings = "the order of `classes`" if view.heads.classes else "`positive` and `lower_is_positive`"
        return Doubt(
            f"AUC is below 0.5 ({figure}). The positive class may be swapped: {_positive(view, model)} "
            "counts as positive, and the score may be that of the other class.",
            f"Check {settings}.",
        )
    if UNITS_PREDATED in (auc["note"] or "") or (view.heads.propensity and auc["note"] and not has_interval):
        return None  # the figure itself says so, and the periods have theirs
    if not has_interval:
        things = "units" if view.heads.unit else "rows"
        return Doubt(
            f"AUC cannot be told from 0.5: there are too few {things} for an interval.", "Get more labels."
        )
    if lower <= _CHANCE:
        advice = "Get more labels, and check that they belong to these rows."
        return Doubt(f"AUC cannot be told from 0.5, which is guessing ({figure}).", advice)
    return None


def _positive(view: View, model: str) -> str:
    heads = view.heads
    if heads.classes:
        return quoted(heads.named(model).head)
    if heads.positives_only:
        return "a row that is listed in `labels`"
    if heads.negative and not heads.positive:
        return f"any label but {' or '.join(map(quoted, heads.negative))}"
    return f"the label {' or '.join(map(quoted, heads.positive)) or '1 (or true)'}"


def _accuracy_doubt(view: View, model: str) -> Doubt | None:
    """Where positives are rare, a good model seldom beats the majority, and that says nothing."""
    if view.heads.named(model).head in view.heads.classes or view.has_rare_positives(model):
        return None
    accuracy, majority = view.metric(model, "accuracy"), view.metric(model, "majority_accuracy")
    if not accuracy or not majority or None in (accuracy["value"], majority["value"]):
        return None
    # The margin keeps two sums of the same weights, in different orders, from looking different.
    to_beat = majority["value"] + 1e-12
    if accuracy["value"] <= to_beat:
        relation = "no better than"
    elif accuracy["ci_lower"] is not None and accuracy["ci_lower"] <= to_beat:
        relation = "not clearly better than"
    else:
        return None
    at = "" if accuracy["threshold"] is None else f" at threshold {all_digits(accuracy['threshold'])}"
    return Doubt(
        f"accuracy{at} ({percent(accuracy['value'])}) is {relation} always predicting the "
        f"larger class ({percent(majority['value'])}).",
        "Go by precision and recall.",
    )
