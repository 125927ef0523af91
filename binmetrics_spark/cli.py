"""The `binmetrics` command: arguments, summaries and exit codes."""

import argparse
import io
import sys
from collections.abc import Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from rich.console import Console

from binmetrics_spark import api, demo
from binmetrics_spark.config import fields_of, is_list, plan_for
from binmetrics_spark.engine.choice import choose_engine
from binmetrics_spark.engine.session import start_options
from binmetrics_spark.errors import BinmetricsError, SettingsError, suggestion
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.notify_urls import refuse_misplaced, without_urls
from binmetrics_spark.progress import say, showing_progress
from binmetrics_spark.report.terminal import print_summary
from binmetrics_spark.settings import Settings, settings_by_topic
from binmetrics_spark.validation import require_source
from binmetrics_spark.version import VERSION

DONE, TO_FIX, CHECK_FAILED, INTERRUPTED = 0, 2, 3, 130

_SCAN = "--input PATH --output DIR"
# What each does, and the least that it needs.
_COMMANDS = {
    "demo": ("Generate a small fraud data set, and run every job on it.", "[--output DIR]"),
    "evaluate": ("Count predictions, and write metrics, curves and checks.", f"{_SCAN} [settings]"),
    "compare": ("Test each model against the baseline.", f"{_SCAN} --score OLD NEW [settings]"),
    "monitor": ("Look for drift in an evaluation's results.", "--output DIR [settings]"),
    "diagnose": (
        "Search features for slices in which the scores are wrong.",
        f"{_SCAN} --feature COLUMN ... [settings]",
    ),
    "report": ("Write the results as one HTML file.", "--output DIR [settings]"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler's locale may not spell every segment's name
        sys.stdout.reconfigure(errors="backslashreplace")
    errors = Console(stderr=True)
    try:
        given = _parse(sys.argv[1:] if arguments is None else arguments)
        command, config, verbose = (
            given.pop("command"),
            given.pop("config", None),
            given.pop("verbose", False),
        )
        if command == "demo":
            return _demo(Path(given.get("output", demo.FOLDER)), verbose)
        return _run(command, given, config, verbose)
    except BinmetricsError as error:
        say(errors, f"error: {error}", "red")
        return TO_FIX
    except KeyboardInterrupt:
        say(errors, "interrupted")
        return INTERRUPTED


def _run(command: str, given: dict[str, Any], config: str | None, verbose: bool) -> int:
    settings, console = plan_for(command, given, config).settings, Console()
    if not settings.output:
        raise SettingsError("say where the results are kept: --output DIR")
    if command == "report":
        with start_options(not verbose, with_metastore=False):
            say(console, f"report: {_report(settings.output, settings)}")
        return DONE
    if command != "monitor":
        require_source(settings)
    with_metastore = bool(settings.table or settings.labels_table or settings.database)
    with showing_progress(Console(stderr=True)), start_options(not verbose, with_metastore):
        result: api.Result = getattr(api, command)(config=config, **given)
    print_summary(result._tables, command, console)
    say(console, f"results: {settings.output}", "dim")
    return CHECK_FAILED if result._tables.runs[command]["failures"] else DONE


def _report(folder: str, settings: Settings) -> str:
    """A session starts where the jobs had one, because it says what the folder's path means."""
    output = locate(folder, choose_engine(settings).session)
    api.load(output.uri).report(settings.html or (output / "report.html").uri)
    return settings.html or f"{folder.rstrip('/')}/report.html"


def _demo(folder: Path, verbose: bool) -> int:
    predictions, results = str(folder / "predictions"), str(folder / "results")
    demo.write_data(folder)
    demo.write_logs(folder)
    for command in ("evaluate", "compare", "monitor", "diagnose", "report"):
        own = {field.name for field in fields_of(command)}
        settings = {"input": predictions, "output": results, **demo.SETTINGS}
        _run(command, {name: value for name, value in settings.items() if name in own}, None, verbose)
    return DONE


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    parser = _Parser(prog="binmetrics", description="How good is a binary classifier?")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    flags = {}
    for name, (summary, usage) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            usage=f"%(prog)s {usage}",
            help=summary,
            description=summary,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if name == "demo":
            command.add_argument(
                "--output", action=_Value, help=f"The folder to fill. Default: {demo.FOLDER}."
            )
        else:
            command.add_argument(
                "--config", action=_Value, metavar="FILE", help="A TOML file of settings; flags override it."
            )
        command.add_argument("--verbose", action="store_true", help="Show Spark's own log.")
        for topic, settings in settings_by_topic().items():
            group = command.add_argument_group(topic)  # an empty one is not shown
            for field in filter(fields_of(name).__contains__, settings):
                _add_flag(group, field)
        flags[name] = ["--config", "--output", *(_flag(field.name) for field in fields_of(name))]
    known, unknown = parser.parse_known_args(arguments)
    if unknown:
        flag = without_urls(unknown[0]).partition("=")[0]
        if not flag.startswith("-"):
            raise SettingsError(
                "unexpected argument after the last flag's value. Give each value its own flag"
            )
        raise SettingsError(f"{known.command} has no flag {flag}.{suggestion(flag, flags[known.command])}")
    return _last_values(vars(known))


def _last_values(given: dict[str, Any]) -> dict[str, Any]:
    repeats = {name: values for name, values in given.items() if isinstance(values, _Repeats)}
    for name, values in repeats.items():
        for value in values:
            refuse_misplaced(name, str(value))
    for name, values in repeats.items():
        if len(values) > 1:
            warning = f"{_flag(name)} takes one value and is given {len(values)} times; the last one counts"
            say(Console(stderr=True), f"warning: {warning}", "yellow")
    return given | {name: values[-1] for name, values in repeats.items()}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_urls(message))


class _Repeats(list[Any]):
    """Every value that a flag of one value was given."""


class _Value(argparse.Action):
    def __call__(self, parser: Any, found: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        vars(found).setdefault(self.dest, _Repeats()).append(value)


class _Switch(_Value, argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, found: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        super().__call__(parser, found, flag == _flag(self.dest))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add_flag(group: argparse._ArgumentGroup, field: Field[Any]) -> None:
    flag, text = _flag(field.name), field.metadata["description"].replace("%", "%%")
    if bool in (field.type, *get_args(field.type)):
        group.add_argument(flag, action=_Switch, help=text)
        return
    defaults = field.default if isinstance(field.default, tuple) else [field.default]
    text += "".join(f" Default: {value}." for value in defaults if value is not None)
    several: dict[str, Any] = {"action": "extend", "nargs": "+"} if is_list(field) else {"action": _Value}
    shown = "|".join(get_args(field.type)) if get_origin(field.type) is Literal else "VALUE"
    group.add_argument(flag, metavar=shown, help=text, **several)
