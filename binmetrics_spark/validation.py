"""The rules between settings, which are checked before any data is read."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime
from zoneinfo import available_timezones

from binmetrics_spark.counts.label_window import LabelWindow, duration_of
from binmetrics_spark.counts.labels import OTHERS, LabelRule
from binmetrics_spark.counts.periods import GRAINS, WEEK, WINDOW, PeriodRule, days_of, grain_of, period_order
from binmetrics_spark.errors import InputError, SettingsError, quoted, some, suggestion
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.settings import Settings, slicing_key

_OF_THE_JOIN = ("labels", "labels_table", "label_id", "positives_only", "label_time", "label_window")
_NEEDS_ID = "`{}` is for a join, which needs `id`: the columns that predictions and `labels` have in common"
_DAYS_AGO = re.compile(r"(\d{1,5}) ?d|(today)|yesterday")


def completed(job: str, given: Settings, has_clock: bool) -> Settings:
    """The settings of a scan, with the segments that others imply, dates for days ago, and `where` parsed."""
    if given.timezone not in (zones := known_zones(given.timezone)):
        advice = suggestion(given.timezone, zones) or ' Use a name such as "Europe/Berlin".'
        raise SettingsError(f"`timezone` cannot be {quoted(given.timezone)}.{advice}")
    since, until = (_as_date(bound, given) for bound in (given.since, given.until))
    sliced = {column.casefold() for column in given.segment_columns}
    banded = [entry.rpartition("=")[0] for entry in given.band]
    segment = (*given.segment, *(column for column in banded if column.casefold() not in sliced))
    known = set(map(slicing_key, segment))
    segment += tuple(
        {key: entry for entry in given.protected if (key := slicing_key(entry)) not in known}.values()
    )
    joins_labels = bool(given.labels or given.labels_table)
    settings = replace(given, since=since, until=until, segment=segment, joins_labels=joins_labels)
    if settings.where:
        # Here, so that only a run with a `where` loads the parser.
        from binmetrics_spark.sources.where.parsing import parse_condition

        settings = replace(settings, condition=parse_condition(settings.where))
    if settings.feature:
        from binmetrics_spark.sources.where.parsing import column_sql

        settings = replace(settings, feature_sql=tuple(map(column_sql, settings.feature_columns)))
    _check_columns(settings)
    _check_numbers(settings)
    _check_models(job, settings)
    _check_periods(settings)
    _check_labels(settings)
    if settings.as_of and not has_clock and (since, until) == (given.since, given.until):
        _require_dated_labels(settings)
    for text in settings.check:
        Check.parse(text, settings)
    return settings


def check_clock(settings: Settings) -> None:
    """The monitor's times."""
    LabelWindow.of(settings)
    for name in ("expect_within", "expect_labels_within"):
        if (text := getattr(settings, name)) is not None:
            duration_of(name, text)


def known_zones(name: object) -> Collection[str]:
    return ["UTC"] if name == "UTC" else available_timezones()  # listing them takes a while


def require_source(settings: Settings) -> None:
    if not (settings.input or settings.table):
        raise SettingsError("say what to read: --input PATH or --table NAME")


def with_ids(job: str, settings: Settings, has_label_frame: bool) -> Settings:
    """One file may give `id` for `compare` to pair rows by, and then `evaluate` has no use for it."""
    if has_label_frame and not settings.id:
        raise SettingsError(_NEEDS_ID.format("labels"))
    if has_label_frame:
        return replace(settings, labels=(), labels_table=None, joins_labels=True)
    if settings.joins_labels or not settings.id:
        return settings
    if not settings.model_column or any(getattr(settings, name) for name in _OF_THE_JOIN):
        raise SettingsError("`id` needs the labels to join: --labels PATH or --labels-table NAME")
    return settings if job == "compare" else replace(settings, id=())


def _as_date(bound: str | None, settings: Settings) -> str | None:
    if not (match := _DAYS_AGO.fullmatch((bound or "").strip().lower())):
        return bound
    window = LabelWindow.of(settings)
    now = datetime.now(window.zone) if window.as_of is None else window.local_time(window.as_of)
    days_ago = int(match[1]) if match[1] else 0 if match[2] else 1
    return date.fromordinal(max(now.toordinal() - days_ago, 1)).isoformat()


def _require_dated_labels(settings: Settings) -> None:
    if not settings.id:
        raise SettingsError(
            f"{_NEEDS_ID.format('as_of')}. Without one, it only dates a `since` such as 45d, "
            "or is for `monitor`"
        )
    if not (settings.label_time or settings.label_window):
        raise SettingsError("`as_of` needs `label_time`, the column that dates the labels")


def _check_models(job: str, settings: Settings) -> None:
    if settings.model_column and len(settings.score) > 1:
        raise SettingsError(
            f"with `model_column` a row has one score, not {some(map(quoted, settings.score))}"
        )
    for model, name in settings.named_models.items():
        if not settings.model_column and model not in settings.score:
            advice = suggestion(model, settings.score) or " For a value of a column, give --model-column."
            raise SettingsError(f"`{name}` names the model {quoted(model)}, which is no `score`.{advice}")
    if settings.negatives_kept_in_training < 1 and (settings.lower_is_positive or not settings.score):
        raise SettingsError(
            "`negatives_kept_in_training` needs a score that is the probability of a positive"
        )
    if settings.lower_is_positive and not settings.score:
        raise SettingsError("`lower_is_positive` needs a score")
    if settings.negatives_kept < 1 and not settings.has_labels:
        raise SettingsError("`negatives_kept` needs a label")
    if settings.amount and not (settings.has_labels and settings.models):
        raise SettingsError("`amount` needs a label, and a score or a prediction")
    if settings.protected and not settings.models:
        raise SettingsError("`protected` needs a score or a prediction")
    if job == "compare":
        _check_comparison(settings)
    if job == "diagnose":
        _check_diagnosis(settings)


def _check_diagnosis(settings: Settings) -> None:
    features = [name.casefold() for name in settings.feature_columns]
    if not features:
        raise SettingsError("say which columns to search: --feature COLUMN ...")
    if not (settings.has_labels and settings.score):
        raise SettingsError("`diagnose` needs a label and a score")
    if settings.lower_is_positive:
        raise SettingsError(
            "`diagnose` needs probabilities of a positive, which `lower_is_positive` rules out"
        )
    if (settings.label or "").casefold() in features and not settings.joins_labels:
        raise SettingsError(f"the label {quoted(settings.label or '')} cannot be a `feature`")
    if len(features) > settings.max_features:
        raise SettingsError(
            f"{len(features):,} features are more than {settings.max_features:,}. "
            "If that is intended, raise --max-features"
        )


def _check_comparison(settings: Settings) -> None:
    if not settings.has_labels or len(settings.score) < (1 if settings.model_column else 2):
        raise SettingsError(
            "a comparison needs a label and two scores: --score CHAMPION --score CHALLENGER, "
            "or one score and --model-column"
        )
    if settings.model_column and not (settings.id and settings.baseline):
        raise SettingsError(
            "with `model_column`, a comparison needs `id`, the columns that pair the models' rows, "
            "and `baseline`, the model to test the others against"
        )


def _check_columns(settings: Settings) -> None:
    rule = LabelRule.of(settings)
    if settings.input and settings.table:
        raise SettingsError("give `input` or `table`, not both")
    if not (settings.has_labels or settings.score or settings.prediction):
        raise SettingsError("give at least one of `label`, `score` and `prediction`")
    if settings.prediction in settings.score:
        raise SettingsError("the same column cannot be both `score` and `prediction`")
    if settings.group and not (settings.has_labels and settings.score):
        raise SettingsError("`group` needs a label and a score")
    if rule.positive & rule.negative or {None, OTHERS} & rule.positive:
        raise SettingsError("`positive` must name a label value, and one that is not also `negative`")
    if "" in settings.columns or len(set(settings.slicings)) < len(settings.slicings):
        raise SettingsError(
            "`segment`, `period` and `feature` take distinct column names, separated by commas"
        )


def _check_labels(settings: Settings) -> None:
    for name in _OF_THE_JOIN:
        if getattr(settings, name) and not settings.id:
            raise SettingsError(_NEEDS_ID.format(name))
    if not settings.id:
        return
    if settings.labels and settings.labels_table:
        raise SettingsError("give `labels` or `labels_table`, not both")
    ids, label_ids = settings.id_columns, settings.label_id_columns
    if "" in (*ids, *label_ids) or len(ids) != len(label_ids):
        raise SettingsError("`id` and `label_id` take column names, the same number of each")
    if not settings.has_labels and (settings.joins_labels or not settings.model_column):
        raise SettingsError("`labels` needs `label`, its column of classes, or `positives_only`")
    if settings.label_window and not settings.period:
        raise SettingsError("`label_window` needs `period`, the column that dates the predictions")
    if settings.label_window and not (settings.label_time or settings.as_of):
        raise SettingsError("`label_window` needs a clock to close the days: `label_time`, or `as_of`")
    LabelWindow.of(settings)


def _check_numbers(settings: Settings) -> None:
    if not settings.threshold:
        raise SettingsError("`threshold` needs at least one value")
    for name, size in (("thresholds", len(settings.threshold)), ("bins", settings.bins)):
        if size > (limit := getattr(settings, f"max_{name}")):
            raise SettingsError(
                f"{size:,} {name} are more than {limit:,}. If that is intended, raise --max-{name}"
            )
    if len(settings.bands) < len(settings.band):
        raise SettingsError("`band` names a column twice. Give all of its edges at once: age=16,25,65")
    for name, highest in (("min_precision", 1), ("min_recall", 1), ("top_k", math.inf)):
        if not all(0 < value <= highest for value in getattr(settings, name)):
            raise SettingsError(f"`{name}` must be above 0" + " and at most 1" * (highest == 1))
    if (settings.fp_cost is None) != (settings.fn_cost is None):
        raise SettingsError("give both `fp_cost` and `fn_cost`, or neither")


def _check_periods(settings: Settings) -> None:
    for grain in settings.grain:
        if grain not in GRAINS and not WINDOW.fullmatch(grain):
            advice = suggestion(grain, GRAINS) or f" Use {some(GRAINS)}, or a window such as 7d."
            raise SettingsError(f"`grain` cannot be {quoted(grain)}.{advice}")
    rule = PeriodRule(settings)
    for name in ("grain", "since", "until"):
        if getattr(settings, name) and not settings.period:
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
