"""Settings from a file, flags or keywords, validated before any data is read."""

import math
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import Field, fields
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin
from zoneinfo import available_timezones

import numpy as np
import pydantic

from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.counts.labels import OTHERS, LabelRule
from binmetrics_spark.counts.periods import GRAINS, WEEK, WINDOW, PeriodRule, days_of, grain_of, period_order
from binmetrics_spark.errors import InputError, SettingsError, first_line, quoted, some, suggestion
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.settings import SCANS, Settings
from binmetrics_spark.store.paths import refuse_secrets

FIELDS: dict[str, Field[Any]] = {field.name: field for field in fields(Settings)}
_OF_THE_JOIN = ("labels", "labels_table", "label_id", "positives_only", "label_time", "label_window", "as_of")
_NEEDS_ID = "`{}` is for a join, which needs `id`: the columns that predictions and `labels` have in common"


def fields_of(job: str) -> list[Field[Any]]:
    return [field for field in FIELDS.values() if job in field.metadata["jobs"]]


def is_list(field: Field[Any]) -> bool:
    return get_origin(field.type) is tuple


def settings_for(
    job: str, given: Mapping[str, Any], config: str | os.PathLike[str] | None = None
) -> Settings:
    """One file can serve every job, so it may hold other jobs' keys. `given` overrides it."""
    own = {field.name for field in fields_of(job)}
    from_file = _read(Path(config)) if config else {}
    _require_known(from_file, FIELDS, f" in {config}")
    _require_known(given, own, f" of {job}")
    for key, value in given.items():
        _refuse_data(FIELDS[key], value)
    for alternatives in (("input", "table"), ("labels", "labels_table")):
        if any(map(given.get, alternatives)):
            from_file = {key: value for key, value in from_file.items() if key not in alternatives}
    values = {key: _parsed(FIELDS[key], value) for key, value in {**from_file, **given}.items() if key in own}
    settings = Settings(**values)
    for path in filter(None, [*settings.input, *settings.labels, settings.output]):
        refuse_secrets(path)
    if settings.database and not (
        settings.output and re.fullmatch(r"\w+(\.\w+)?", settings.database, re.ASCII)
    ):
        raise SettingsError("`database` needs `output`, and a name of letters, digits and underscores")
    if job in SCANS:
        _check_columns(job, settings)
        _check_numbers(settings)
        _check_periods(settings)
        _check_labels(settings)
        for text in settings.check:
            Check.parse(text, settings)
    return settings


def require_source(settings: Settings) -> None:
    if not (settings.input or settings.table):
        raise SettingsError("say what to read: --input PATH or --table NAME")


def require_labels(settings: Settings, has_frame: bool) -> None:
    if settings.id and not (has_frame or settings.labels or settings.labels_table):
        raise SettingsError("`id` needs the labels to join: --labels PATH or --labels-table NAME")
    if has_frame and not settings.id:
        raise SettingsError(_NEEDS_ID.format("labels"))


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        key = line.partition("=")[0].strip()[:60]  # not the value, which could be a secret
        raise SettingsError(
            f"{path} is not valid TOML at {quoted(key)}: {first_line(error)}. "
            'Settings are written like: grain = "day"'
        ) from None


def _require_known(values: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key, value in values.items():
        if key not in known:
            advice = (
                " Write settings at the top level." if isinstance(value, dict) else suggestion(key, known)
            )
            raise SettingsError(f"there is no setting {quoted(key)}{where}.{advice}")


def _refuse_data(field: Field[Any], value: Any) -> None:
    """Those who know scikit-learn will try to pass the columns themselves."""
    is_listed = isinstance(value, list | tuple) or (is_list(field) and isinstance(value, np.ndarray))
    if any(getattr(item, "shape", ()) for item in (value if is_listed else [value])):
        raise SettingsError(
            f"`{field.name}` cannot be an array or a frame. Give `evaluate` one frame as its first argument, "
            "and the names of its columns"
        )


def _parsed(field: Field[Any], value: Any) -> Any:
    if is_list(field):
        several = isinstance(value, list | tuple | set | range | np.ndarray)
        value = [
            _plain(field, item) for item in (value if several else [value]) if item is not None and item != ""
        ]
    else:
        value = None if value == "" and type(None) in get_args(field.type) else _plain(field, value)
    try:
        parsed = _adapter(field.name).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].replace("Input should", "it should")
        raise SettingsError(f"`{field.name}` is {problem['input']!r}, but {reason}") from None
    if is_list(field):
        return tuple(sorted(set(parsed)) if field.name == "threshold" else dict.fromkeys(parsed))
    return parsed


def _plain(field: Field[Any], value: Any) -> Any:
    """TOML and Python have types for what we take as text: dates, paths, and labels such as 1 or true."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool) and {int, float} & {field.type, *get_args(field.type)}:
        return str(value)  # which is then refused, where pydantic would take it for 1
    if isinstance(value, str) and (
        get_origin(field.type) is Literal or field.name in ("grain", "label_window")
    ):
        return value.strip().lower()
    if field.name == "timezone":
        return next((zone for zone in _zones(value) if zone.lower() == str(value).strip().lower()), value)
    if str in get_args(field.type) and isinstance(value, int | float | date | os.PathLike):
        return str(value)
    return value


def _zones(name: object) -> Collection[str]:
    return ["UTC"] if name == "UTC" else available_timezones()  # listing them takes a while


@cache
def _adapter(name: str) -> pydantic.TypeAdapter[Any]:
    limits: dict[str, Any] = {k: v for k, v in FIELDS[name].metadata.items() if k in ("ge", "gt", "le", "lt")}
    kind: Any = Annotated[FIELDS[name].type, pydantic.Field(**limits)]
    return pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(allow_inf_nan=False))


def _check_columns(job: str, settings: Settings) -> None:
    rule = LabelRule.of(settings)
    if settings.input and settings.table:
        raise SettingsError("give `input` or `table`, not both")
    if not (settings.has_labels or settings.score or settings.prediction):
        raise SettingsError("give at least one of `label`, `score` and `prediction`")
    if job == "compare" and (len(settings.score) < 2 or not settings.has_labels):
        raise SettingsError("a comparison needs a label and two scores: --score CHAMPION --score CHALLENGER")
    if settings.prediction in settings.score:
        raise SettingsError("the same column cannot be both `score` and `prediction`")
    if settings.group and not (settings.has_labels and settings.score):
        raise SettingsError("`group` needs a label and a score")
    if rule.positive & rule.negative or {None, OTHERS} & rule.positive:
        raise SettingsError("`positive` must name a label value, and one that is not also `negative`")
    if "" in settings.columns or len(set(settings.slicings)) < len(settings.slicings):
        raise SettingsError("`segment` and `period` take distinct column names, separated by commas")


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
    if not settings.has_labels:
        raise SettingsError("`labels` needs `label`, its column of classes, or `positives_only`")
    if settings.label_window and not settings.period:
        raise SettingsError("`label_window` needs `period`, the column that dates the predictions")
    if settings.label_window and not (settings.label_time or settings.as_of):
        raise SettingsError("`label_window` needs a clock to close the days: `label_time`, or `as_of`")
    if settings.as_of and not (settings.label_time or settings.label_window):
        raise SettingsError("`as_of` needs `label_time`, the column that dates the labels")
    LabelWindow.of(settings)


def _check_numbers(settings: Settings) -> None:
    if not settings.threshold:
        raise SettingsError("`threshold` needs at least one value")
    for name, size in (("thresholds", len(settings.threshold)), ("bins", settings.bins)):
        if size > (limit := getattr(settings, f"max_{name}")):
            raise SettingsError(
                f"{size:,} {name} are more than {limit:,}. If that is intended, raise --max-{name}"
            )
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
    if settings.timezone not in (zones := _zones(settings.timezone)):
        advice = suggestion(settings.timezone, zones) or ' Use a name such as "Europe/Berlin".'
        raise SettingsError(f"`timezone` cannot be {quoted(settings.timezone)}.{advice}")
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
            raise SettingsError(f"`{name}`: {error}") from None
    first = str(days[0]) if WEEK.fullmatch(rule.since or "") and (days := days_of(rule.since or "")) else None
    if rule.since and not rule.in_range(first or rule.since):
        raise SettingsError("`since` is after `until`")
