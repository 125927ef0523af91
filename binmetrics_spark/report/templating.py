"""The templates, styles and scripts, read as package resources so that they also load from a zip."""

from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from binmetrics_spark.report import wording
from binmetrics_spark.report.text import visible


def asset(name: str) -> str:
    return (files("binmetrics_spark.report") / "assets" / name).read_text(encoding="utf-8")


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(asset),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_literal,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["wording"] = wording
    return environment


def _literal(value: object) -> object:
    """Applied to all that a template prints, so that no field can be forgotten."""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
