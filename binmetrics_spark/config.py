"""Settings from a file, flags or keywords, validated before any data is read."""

import math
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import Field, replace
from datetime import date
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
import pyarrow as pa
import pydantic

from binmetrics_spark.errors import SettingsError, counted, first_line, quoted, some, suggestion
from binmetrics_spark.filesystems.paths import refuse_secrets
from binmetrics_spark.notify_urls import refuse_misplaced
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import FIELDS, SCANS, Settings, settings_by_topic
from binmetrics_spark.sources.values import spelled
from binmetrics_spark.spelling import spelled_edge
from binmetrics_spark.validation import check_clock, completed, known_zones

# Up to here whole numbers are exact as doubles, and no square or product of settings overflows.
_LARGEST = 1e15
_BY_POSITION = ("label", "score", "classes")
_ANY_CASE = ("grain", "label_window", "expect_within", "expect_labels_within", "accept", "reopen")


def fields_of(job: str) -> list[Field[Any]]:
    return [field for field in FIELDS.values() if job in field.metadata["jobs"]]


def is_switch(field: Field[Any]) -> bool:
    return bool in (field.type, *get_args(field.type))


def is_list(field: Field[Any]) -> bool:
    return get_origin(field.type) is tuple


def defaults_of(field: Field[Any]) -> list[Any]:
    """The values worth telling of: none for a setting that is unset or off."""
    values: Any = field.default if is_list(field) else [field.default]
    return [value for value in values if value is not None and value is not False]


def plan_for(job: str, given: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> Plan:
    """One file can serve every job, so it may hold other jobs' keys. `given` overrides it."""
    own = {field.name for field in fields_of(job)}
    refuse_misplaced("config", os.fspath(config or ""))
    from_file = _read(Path(config)) if config else {}
    _require_known(from_file, FIELDS, f" in {config}")
    _require_known(given, own, f" of {job}")
    if getattr(given.get("classes"), "ndim", 0) == 1:  # as a pandas Index
        given = {**given, "classes": list(given["classes"])}
    for key, value in given.items():
        _refuse_data(FIELDS[key], value)
    for alternatives in (("input", "table"), ("labels", "labels_table")):
        if any(map(given.get, alternatives)):
            from_file = {key: value for key, value in from_file.items() if key not in alternatives}
    chosen = {**from_file, **given}
    if chosen.get("unit") is None:  # an empty one says that there is none
        chosen["unit"] = chosen.get("group")
    if job != "evaluate":
        chosen.pop("group", None)
    values = {key: _parsed(FIELDS[key], value) for key, value in chosen.items() if key in own}
    if "notify" in own and "notify" not in values and values.get("output"):
        values["notify"] = _urls(os.environ.get("BINMETRICS_NOTIFY"))
    _refuse_sets(chosen, values)
    settings = _paired(Settings(**values))
    if settings.notify and not settings.output:
        raise SettingsError("`notify` needs `output`, where it records which messages it has sent")
    for path in filter(None, [*settings.input, *settings.labels, settings.output]):
        refuse_secrets(path)
    if settings.database and not (
        settings.output and re.fullmatch(r"\w+(\.\w+)?", settings.database, re.ASCII)
    ):
        raise SettingsError("`database` needs `output`, and a name of letters, digits and underscores")
    if job == "monitor":
        check_clock(Plan(settings))
        if both := sorted({*settings.accept} & {*settings.reopen}):
            raise SettingsError(f"`accept` and `reopen` both name {quoted(both[0])}. Take it out of one")
    # In a file that serves the monitor too, `as_of` may be there for its clock alone.
    return completed(job, Plan(settings), "expect_within" in from_file) if job in SCANS else Plan(settings)


def _refuse_sets(chosen: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    """A set has no order, so it would pair by chance."""
    label, score, classes = (values.get(name, ()) for name in ("label", "score", "classes"))
    scores_are_paired = len({*label}) > 1 or len(score) == len(classes)
    for name in _BY_POSITION:
        is_a_set = isinstance(chosen.get(name), set) and len(values.get(name, ())) > 1
        if is_a_set and (name != "score" or scores_are_paired):
            raise SettingsError(f"`{name}` goes by position, so it cannot be a set. Give a list")


def _paired(settings: Settings) -> Settings:
    """Without repeats, except where several labels and their scores go by position."""
    if len({*settings.label}) < 2:
        return replace(settings, label=settings.label[:1], score=tuple(dict.fromkeys(settings.score)))
    if len(settings.label) != len(settings.score) and not settings.classes:
        raise SettingsError(
            "several labels pair with `score` by position, but you gave "
            f"{counted(len(settings.label), 'label')} ({some(settings.label)}) and "
            f"{counted(len(settings.score), 'score')} ({some(settings.score) or 'none'}). Give one score "
            "for each label, as in --label click conversion --score p_click p_conversion"
        )
    return settings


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
        key = re.split("[=:]", line)[0].strip()[:60]  # not the value or a URL, which could be a secret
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
            'and the names of its columns, or arrays as in evaluate({"label": y, "score": s})'
        )


def _parsed(field: Field[Any], value: Any) -> Any:
    if field.name == "notify":
        return _urls(value)
    for text in (item for item in _items(value) if isinstance(item, str)):
        refuse_misplaced(field.name, text)
    if field.name == "threshold":
        return _thresholds(value)
    if field.name == "band":
        return tuple(dict.fromkeys(_band(*entry) for entry in _named_values(value)))
    if is_list(field):
        items = _validated(field, [_plain(field, item) for item in _items(value)])
        return items if field.name in _BY_POSITION else tuple(dict.fromkeys(items))
    return _validated(
        field, None if value == "" and type(None) in get_args(field.type) else _plain(field, value)
    )


def _items(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple | set | range | np.ndarray) else [value]
    return [item for item in items if item is not None and not (isinstance(item, str) and not item)]


def _urls(value: Any) -> tuple[str, ...]:
    """Separated by white space, or by a comma before a scheme. No message may show one."""
    if not all(isinstance(item, str) for item in _items(value)):
        raise SettingsError("`notify` takes Apprise URLs, as text")
    urls = (url.rstrip(",") for item in _items(value) for url in re.split(r"\s+|,(?=\w+://)", item))
    return tuple(dict.fromkeys(filter(None, urls)))


def _named_values(value: Any, name: str | None = None) -> Iterator[tuple[str | None, list[Any]]]:
    """From `NAME=VALUE`, a bare value, a mapping by name, or a list of those."""
    for item in _items(value):
        if isinstance(item, Mapping):
            for key, inner in item.items():
                full = _model_name(key) if name is None else f"{name}.{key}"  # TOML nests a key such as v1.2
                yield from (
                    _named_values(inner, full) if isinstance(inner, Mapping) else [(full, _items(inner))]
                )
        elif isinstance(item, str) and "=" in item:
            key, _, inner = item.rpartition("=")
            yield key.strip(), [inner]
        else:
            yield None, [item]


def _thresholds(value: Any) -> tuple[float | str, ...]:
    bare, own = set[float](), set[tuple[str, float]]()
    for model, items in _named_values(value):
        if model == "" or not items:
            raise SettingsError("a model's `threshold` needs its name and a number: v2=0.42")
        numbers = [_number("threshold", item) for item in items]
        bare.update(numbers if model is None else ())
        own.update((model, number) for number in numbers if model)
    return (*sorted(bare), *(f"{model}={number!r}" for model, number in sorted(own)))


def _model_name(value: Any) -> str:
    """As the value of a column is spelt: 1.0 is "1"."""
    return str(spelled(pa.array([value]))[0] if isinstance(value, bool | float) else value)


def _band(column: str | None, items: list[Any]) -> str:
    if not (column and items) or "," in column:
        raise SettingsError("`band` takes one column and its edges: age=16,25,65")
    edges = [
        _number("band", part)
        for item in items
        for part in (item.split(",") if isinstance(item, str) else [item])
    ]
    spelt = f"{column}={','.join(map(spelled_edge, edges))}"
    if any(low >= high for low, high in pairwise(edges)):
        raise SettingsError(f"the edges of `band` must rise, and those of {spelt[:200]} do not")
    return spelt


def _number(name: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool | np.bool_) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise SettingsError(f"`{name}` is {value!r}, but it should be a finite number")
    return number


def _validated(field: Field[Any], value: Any) -> Any:
    try:
        value = _adapter(field.name).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].replace("Input should", "it should")
        raise SettingsError(f"`{field.name}` is {problem['input']!r}, but {reason}") from None
    is_only_compared = field in settings_by_topic()["Limits"] or field.name == "production_threshold"
    for number in () if is_only_compared else _items(value):
        if isinstance(number, int | float) and number and not 1 / _LARGEST <= abs(number) <= _LARGEST:
            how = (
                f"large. The most is {_LARGEST:g}"
                if abs(number) > 1
                else f"close to 0. The least is {1 / _LARGEST:g}"
            )
            raise SettingsError(f"`{field.name}` is too {how}")
    return value


def _plain(field: Field[Any], value: Any) -> Any:
    """TOML and Python have types for what we take as text: dates, paths, and labels such as 1 or true."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool) and {int, float} & {field.type, *get_args(field.type)}:
        return str(value)  # which is then refused, where pydantic would take it for 1
    if isinstance(value, str) and (get_origin(field.type) is Literal or field.name in _ANY_CASE):
        return value.strip().lower()
    if field.name in ("baseline", "classes") and value is not None:
        return _model_name(value)
    if field.name in ("where", "blocked") and isinstance(value, str):
        return value.strip() or None
    if field.name == "timezone":
        return next(
            (zone for zone in known_zones(value) if zone.lower() == str(value).strip().lower()), value
        )
    if str in get_args(field.type) and isinstance(value, int | float | date | os.PathLike):
        return str(value)
    return value


@cache
def _adapter(name: str) -> pydantic.TypeAdapter[Any]:
    limits: dict[str, Any] = {k: v for k, v in FIELDS[name].metadata.items() if k in ("ge", "gt", "le", "lt")}
    kind: Any = Annotated[FIELDS[name].type, pydantic.Field(**limits)]
    return pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(allow_inf_nan=False))
