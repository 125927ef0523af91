"""The settings as the public functions' keywords: for `help`, and as `__init__.pyi` for editors.

`make generate` writes that file again.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import Field
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from binmetrics_spark.config import fields_of, is_list
from binmetrics_spark.errors import BinmetricsError
from binmetrics_spark.keywords import with_keywords
from binmetrics_spark.settings import SCANS

Function = TypeVar("Function", bound=Callable[..., object])

_STUB_HEAD = """\
# Generated from settings.py and api.py by `make generate`.

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any, Literal, TypeAlias

from binmetrics_spark.api import PathLike, Predictions
from binmetrics_spark.api import load as load
from binmetrics_spark.errors import BinmetricsError as BinmetricsError
from binmetrics_spark.errors import InputError as InputError
from binmetrics_spark.errors import OutputError as OutputError
from binmetrics_spark.errors import SettingsError as SettingsError
from binmetrics_spark.result import Result as Result

_Text: TypeAlias = PathLike | float | date
_Named: TypeAlias = float | str | Mapping[Any, float | Iterable[float]]
__version__: str
"""
_SOURCES = dict.fromkeys(SCANS, "Predictions") | {"monitor": "Result | PathLike | None"}


def with_settings(function: Function) -> Function:
    """Shows the settings of the job that it is named after in place of `**settings`, and in its errors."""

    @functools.wraps(function)
    def called(*arguments: Any, **keywords: Any) -> object:
        try:
            return function(*arguments, **keywords)
        except BinmetricsError as error:
            error.with_flags = error.with_flags or str(error)
            error.args = (with_keywords(error.with_flags),)
            raise

    settings, keyword = fields_of(function.__name__), inspect.Parameter.KEYWORD_ONLY
    signature = inspect.signature(function)
    own = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    keywords = [inspect.Parameter(field.name, keyword, default=field.default) for field in settings]
    called.__signature__ = signature.replace(parameters=[*own, *keywords])  # type: ignore[attr-defined]
    described = (f"{field.name}: {field.metadata['description']}" for field in settings)
    lines = (
        textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8) for text in described
    )
    called.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
    return cast(Function, called)


def stub(*functions: Callable[..., object]) -> str:
    parts = [_STUB_HEAD]
    for function in functions:
        job = function.__name__
        keywords = "".join(f"{f.name}: {_annotation(f)} = {f.default!r}, " for f in fields_of(job))
        doc = textwrap.indent(f'"""{function.__doc__}\n"""', " " * 4)
        parameters = f"source: {_SOURCES[job]} = None, *, config: PathLike | None = None, {keywords}"
        parts.append(f"def {job}({parameters}) -> Result:\n{doc}\n")
    return "\n".join(parts)


def _annotation(field: Field[Any]) -> str:
    """What `config` accepts, which is more than the field holds."""
    if field.name == "labels":
        return "Predictions"
    if field.name in ("threshold", "band"):
        return "_Named | Iterable[_Named]" + " | None" * (field.name == "band")
    if is_list(field):
        item = _spelt(get_args(field.type)[0])
        return f"{item} | Iterable[{item}] | None"
    kinds = get_args(field.type) if isinstance(field.type, UnionType) else [field.type]
    return " | ".join(map(_spelt, kinds))


def _spelt(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"Literal{list(get_args(kind))}"
    return {str: "_Text", type(None): "None"}.get(kind) or str(kind.__name__)
