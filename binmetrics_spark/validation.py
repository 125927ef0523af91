"""The rules between settings, which are checked before any data is read."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime
from zoneinfo import available_timezones

from binmetrics_spark.counts.label_window import LabelWindow, duration_of
from binmetrics_spark.counts.labels import OTHERS, LabelRule
from binmetrics_spark.counts.periods import GRAINS, WEEK, WINDOW, PeriodRule, days_of, grain_of, period_order
from binmetrics_spark.errors import InputError, SettingsError, quoted, some, suggestion
from binmetrics_spark.expression import Expression
from binmetrics_spark.heads import ALL_CLASSES
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.plan import Joining, Plan, slicing_key
from binmetrics_spark.settings import Settings

_OF_THE_JOIN = ("labels", "labels_table", "label_id", "positives_only", "label_time", "label_window")
_OF_ONE_HEAD = ("baseline", "positives_only", "negatives_kept", "negatives_kept_in_training", "blocked")
_NOT_WITH_CLASSES = ("positive", "negative", "score_element")
_NOT_WITH_SEVERAL_LABELS = ("prediction", "labels", "labels_table")
_NEEDS_ID = "`{}` is for a join, which needs `id`: the columns that predictions and `labels` have in common"
_DAYS_AGO = re.compile(r"(\d{1,5}) ?d|(today)|yesterday")


def completed(job: str, given: Plan, has_clock: bool) -> Plan:
    """The settings of a scan, with the segments that others imply, dates for days ago, parsed conditions."""
    if given.timing.timezone not in (zones := known_zones(given.timing.timezone)):
        advice = suggestion(given.timing.timezone, zones) or ' Use a name such as "Europe/Berlin".'
        raise SettingsError(f"`timezone` cannot be {quoted(given.timing.timezone)}.{advice}")
    since, until = (_as_date(bound, given.joining) for bound in (given.timing.since, given.timing.until))
    sliced = {column.casefold() for column in given.segmenting.segment_columns}
    banded = [entry.rpartition("=")[0] for entry in given.segmenting.band]
    segment = (*given.segmenting.segment, *(column for column in banded if column.casefold() not in sliced))
    known = set(map(slicing_key, segment))
    segment += tuple(
        {
            key: entry for entry in given.segmenting.protected if (key := slicing_key(entry)) not in known
        }.values()
    )
    joins_labels = bool(given.settings.labels or given.settings.labels_table)
    plan = replace(given.changed(since=since, until=until, segment=segment), joins_labels=joins_labels)
    plan = replace(plan, condition=_parsed("where", plan), blocking=_parsed("blocked", plan))
    if plan.searching.feature:
        from binmetrics_spark.sources.where.parsing import column_sql

        plan = replace(plan, feature_sql=tuple(map(column_sql, plan.searching.feature_columns)))
    _check_heads(job, plan)
    _check_columns(plan)
    _check_numbers(plan)
    _check_models(job, plan)
    _check_periods(plan)
    _check_labels(plan)
    if plan.joining.as_of and not has_clock and (since, until) == (given.timing.since, given.timing.until):
        _require_dated_labels(plan.joining)
    for text in plan.settings.check:
        Check.parse(text, plan)
    return plan


def _parsed(setting: str, plan: Plan) -> Expression | None:
    if not (text := getattr(plan.settings, setting)):
        return None
    # Here, so that only a run with a condition loads the parser.
    from binmetrics_spark.sources.where.parsing import parse_condition

    return parse_condition(text, setting)


def check_clock(plan: Plan) -> None:
    """The monitor's times."""
    LabelWindow.of(plan.joining)
    for name in ("expect_within", "expect_labels_within"):
        if (text := getattr(plan.settings, name)) is not None:
            duration_of(name, text)


def known_zones(name: object) -> Collection[str]:
    return ["UTC"] if name == "UTC" else available_timezones()  # listing them takes a while


def require_source(settings: Settings) -> None:
    if not (settings.input or settings.table):
        raise SettingsError("say what to read: a file or a folder as the first argument, or --table NAME")


def with_ids(job: str, plan: Plan, has_label_frame: bool) -> Plan:
    """One file may give `id` for `compare` to pair rows by, and then `evaluate` has no use for it."""
    if has_label_frame and not plan.joining.id:
        raise SettingsError(_NEEDS_ID.format("labels"))
    if has_label_frame and plan.heads.has_several_labels:
        raise SettingsError(
            "`labels` does not work with several labels. Evaluate one label or class at a time"
        )
    if has_label_frame:
        return replace(plan.changed(labels=(), labels_table=None), joins_labels=True)
    if plan.joining.joins_labels or not plan.joining.id:
        return plan
    has_a_use = plan.heads.model_column or plan.joining.deduplicate
    if not has_a_use or any(getattr(plan.settings, name) for name in _OF_THE_JOIN):
        raise SettingsError("`id` needs the labels to join: --labels PATH or --labels-table NAME")
    return plan if job == "compare" or plan.joining.deduplicate else plan.changed(id=())


def _as_date(bound: str | None, joining: Joining) -> str | None:
    if not (match := _DAYS_AGO.fullmatch((bound or "").strip().lower())):
        return bound
    window = LabelWindow.of(joining)
    now = datetime.now(window.zone) if window.as_of is None else window.local_time(window.as_of)
    days_ago = int(match[1]) if match[1] else 0 if match[2] else 1
    return date.fromordinal(max(now.toordinal() - days_ago, 1)).isoformat()


def _require_dated_labels(joining: Joining) -> None:
    if not joining.id:
        raise SettingsError(
            f"{_NEEDS_ID.format('as_of')}. Without one, it only dates a `since` such as 45d, "
            "or is for `monitor`"
        )
    if not (joining.label_time or joining.label_window):
        raise SettingsError("`as_of` needs `label_time`, the column that dates the labels")


def _check_heads(job: str, plan: Plan) -> None:
    if not (heads := plan.heads).names:
        return
    if heads.classes and heads.has_several_labels:
        raise SettingsError(
            "`classes` takes one `label`. With a label column for each class, leave `classes` out"
        )
    what = "`classes`" if heads.classes else "several labels"
    if job != "evaluate":
        one = (
            "--classes '' --positive CLASS --negative '*' and its score, or its --score-element"
            if heads.classes
            else "one --label and its --score"
        )
        raise SettingsError(f"`{job}` takes one label or class at a time, and not {what}. Give {one}")
    for name in (*_OF_ONE_HEAD, *(_NOT_WITH_CLASSES if heads.classes else _NOT_WITH_SEVERAL_LABELS)):
        if getattr(plan.settings, name) != getattr(Settings, name):
            raise SettingsError(f"`{name}` does not work with {what}. Evaluate one label or class at a time")
    if ALL_CLASSES in heads.names:
        raise SettingsError(
            f"no label or class can be called {quoted(ALL_CLASSES)}, which stands for all classes together. "
            "Rename it"
        )
    if heads.classes:
        _check_classes(plan)


def _check_classes(plan: Plan) -> None:
    classes, rule = plan.heads.classes, LabelRule.of(plan.heads)
    if len(classes) < 2:
        raise SettingsError("`classes` takes at least two names, each on its own: --classes cat dog bird")
    if len(classes) > (limit := plan.limits.max_classes):
        raise SettingsError(
            f"{len(classes):,} classes are more than {limit:,}. If that is intended, raise --max-classes"
        )
    names = Counter(map(rule.name, classes))
    if repeated := [text for text in classes if names[rule.name(text)] > 1 or rule.name(text) is None]:
        raise SettingsError(f"`classes` must name each class once, and has {some(map(quoted, repeated))}")
    if not plan.heads.models:
        raise SettingsError("`classes` needs a score or a prediction")


def _check_models(job: str, plan: Plan) -> None:
    by_head = Counter(plan.heads.named(model).head for model in plan.heads.scored_models)
    if plan.heads.model_column and max(by_head.values(), default=0) > 1:
        raise SettingsError(
            f"with `model_column` a row has one score, not {some(map(quoted, plan.heads.score))}"
        )
    for model, name in plan.heads.named_models.items():
        if not plan.heads.model_column and model not in plan.heads.score:
            advice = (
                suggestion(model, [*plan.heads.score, *plan.heads.names])
                or " For a value of a column, give --model-column."
            )
            raise SettingsError(f"`{name}` names the model {quoted(model)}, which is no `score`.{advice}")
    if plan.heads.negatives_kept_in_training < 1 and (plan.heads.lower_is_positive or not plan.heads.score):
        raise SettingsError(
            "`negatives_kept_in_training` needs a score that is the probability of a positive"
        )
    if plan.heads.lower_is_positive and not plan.heads.score:
        raise SettingsError("`lower_is_positive` needs a score")
    if plan.heads.negatives_kept < 1 and not plan.heads.has_labels:
        raise SettingsError("`negatives_kept` needs a label")
    for name in ("amount", "blocked"):
        if getattr(plan.heads, name) and not (plan.heads.has_labels and plan.heads.models):
            raise SettingsError(f"`{name}` needs a label, and a score or a prediction")
    if plan.heads.propensity and not plan.heads.blocked:
        raise SettingsError(
            "`propensity` needs `blocked`, the condition for rows that were not let through. "
            "If the log lacks those rows, give 1 / propensity as `weight` instead"
        )
    if plan.segmenting.protected and not plan.heads.models:
        raise SettingsError("`protected` needs a score or a prediction")
    if job == "compare":
        _check_comparison(plan)
    if job == "diagnose":
        _check_diagnosis(plan)
    _check_features(plan)


def _check_diagnosis(plan: Plan) -> None:
    if not plan.features:
        raise SettingsError("say which columns to search: --feature COLUMN ...")
    if not (plan.heads.has_labels and plan.heads.score):
        raise SettingsError("`diagnose` needs a label and a score")
    if plan.heads.lower_is_positive:
        raise SettingsError(
            "`diagnose` needs probabilities of a positive, which `lower_is_positive` rules out"
        )


def _check_features(plan: Plan) -> None:
    features = [name.casefold() for name in plan.features]
    for label in () if plan.joining.joins_labels else plan.heads.label:
        if label.casefold() in features:
            raise SettingsError(f"the label {quoted(label)} cannot be a `feature`")
    if len(features) > plan.settings.max_features:
        raise SettingsError(
            f"{len(features):,} features are more than {plan.settings.max_features:,}. "
            "If that is intended, raise --max-features"
        )


def _check_comparison(plan: Plan) -> None:
    if not plan.heads.has_labels or len(plan.heads.score) < (1 if plan.heads.model_column else 2):
        raise SettingsError(
            "a comparison needs a label and two scores: --score OLD NEW, or one score and --model-column"
        )
    if plan.heads.model_column and not plan.heads.baseline:
        raise SettingsError(
            "with `model_column`, a comparison needs `baseline`, the model to test the others against. "
            "If the models scored the same requests, also give `id`, the columns that pair their rows"
        )


def _check_columns(plan: Plan) -> None:
    rule = LabelRule.of(plan.heads)
    if plan.settings.input and plan.settings.table:
        raise SettingsError("give `input` or `table`, not both")
    if not (plan.heads.has_labels or plan.heads.score or plan.heads.prediction):
        raise SettingsError("give at least one of `label`, `score` and `prediction`")
    if plan.heads.prediction in plan.heads.score:
        raise SettingsError("the same column cannot be both `score` and `prediction`")
    if plan.heads.group and not (plan.heads.has_labels and plan.heads.score):
        raise SettingsError("`group` needs a label and a score")
    if rule.positive & rule.negative or {None, OTHERS} & rule.positive:
        raise SettingsError("`positive` must name a label value, and one that is not also `negative`")
    if "" in plan.reading.columns or len(set(plan.segmenting.slicings)) < len(plan.segmenting.slicings):
        raise SettingsError(
            "`segment`, `period` and `feature` take distinct column names, separated by commas"
        )


def _check_labels(plan: Plan) -> None:
    for name in _OF_THE_JOIN:
        if getattr(plan.settings, name) and not plan.joining.id:
            raise SettingsError(_NEEDS_ID.format(name))
    if plan.joining.deduplicate and not plan.joining.id:
        raise SettingsError("`deduplicate` needs `id`, the columns that name a prediction")
    if not plan.joining.id:
        return
    if plan.settings.labels and plan.settings.labels_table:
        raise SettingsError("give `labels` or `labels_table`, not both")
    ids, label_ids = plan.joining.id_columns, plan.joining.label_id_columns
    if "" in (*ids, *label_ids) or len(ids) != len(label_ids):
        raise SettingsError("`id` and `label_id` take column names, the same number of each")
    if not plan.heads.has_labels and (
        plan.joining.joins_labels or not (plan.heads.model_column or plan.joining.deduplicate)
    ):
        raise SettingsError("`labels` needs `label`, its column of classes, or `positives_only`")
    if plan.joining.label_window and not plan.timing.period:
        raise SettingsError("`label_window` needs `period`, the column that dates the predictions")
    if plan.joining.label_window and not (plan.joining.label_time or plan.joining.as_of):
        raise SettingsError(
            "`label_window` needs `label_time` or `as_of`, to tell which days are still waiting for labels"
        )
    LabelWindow.of(plan.joining)


def _check_numbers(plan: Plan) -> None:
    if not plan.heads.threshold:
        raise SettingsError("`threshold` needs at least one value")
    for name, size in (("thresholds", len(plan.heads.threshold)), ("bins", plan.measuring.bins)):
        if size > (limit := getattr(plan.settings, f"max_{name}")):
            raise SettingsError(
                f"{size:,} {name} are more than {limit:,}. If that is intended, raise --max-{name}"
            )
    if len(plan.segmenting.bands) < len(plan.segmenting.band):
        raise SettingsError("`band` names a column twice. Give all of its edges at once: age=16,25,65")
    for name, highest in (("max_fpr", 1), ("min_precision", 1), ("min_recall", 1), ("top_k", math.inf)):
        if not all(0 < value <= highest for value in getattr(plan.settings, name)):
            raise SettingsError(f"`{name}` must be above 0" + " and at most 1" * (highest == 1))
    if (plan.measuring.fp_cost is None) != (plan.measuring.fn_cost is None):
        raise SettingsError("give both `fp_cost` and `fn_cost`, or neither")


def _check_periods(plan: Plan) -> None:
    for grain in plan.timing.grain:
        if grain not in GRAINS and not WINDOW.fullmatch(grain):
            advice = suggestion(grain, GRAINS) or f" Use {some(GRAINS)}, or a window such as 7d."
            raise SettingsError(f"`grain` cannot be {quoted(grain)}.{advice}")
    rule = PeriodRule(plan.timing)
    for name in ("grain", "since", "until"):
        if getattr(plan.settings, name) and not plan.timing.period:
            raise SettingsError(f"`{name}` needs `period`, the column of dates")
    for name, bound in (("since", rule.since), ("until", rule.until)):
        if bound and re.fullmatch(r"\d{4}-\d\d-\d\d", bound) and grain_of(bound) != "day":
            raise SettingsError(f"`{name}` is {bound}, and there is no such day")
        try:
            period_order(bound or "0")
        except InputError as error:
            raise SettingsError(f"`{name}`: {error}, or 45d, today or yesterday") from None
    first = str(days[0]) if WEEK.fullmatch(rule.since or "") and (days := days_of(rule.since or "")) else None
    if rule.since and not rule.in_range(first or rule.since):
        raise SettingsError("`since` is after `until`")
