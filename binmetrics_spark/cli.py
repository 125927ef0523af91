"""The `binmetrics` command: arguments, summaries and exit codes."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from rich.console import Console

from binmetrics_spark import api, demo
from binmetrics_spark.config import defaults_of, fields_of, is_list, is_switch, plan_for
from binmetrics_spark.engine.choice import choose_engine
from binmetrics_spark.engine.session import start_options
from binmetrics_spark.errors import BinmetricsError, SettingsError, suggestion
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.notify_urls import refuse_misplaced, without_urls
from binmetrics_spark.progress import say, showing_progress
from binmetrics_spark.report.terminal import print_summary
from binmetrics_spark.settings import SCANS, Settings, settings_by_topic
from binmetrics_spark.validation import require_source
from binmetrics_spark.version import VERSION

DONE, TO_FIX, CHECK_FAILED, INTERRUPTED = 0, 2, 3, 130

_MODEL = ("label", "score", "positive", "threshold", "segment", "period", "output")
# What each does, the least that it needs, and the settings that `--help` shows.
_COMMANDS = {
    "demo": ("Generate a small fraud data set, and run every job on it.", "[--output DIR]", ()),
    "evaluate": (
        "Count predictions, and give metrics, curves and checks.",
        "INPUT --label COLUMN --score COLUMN [settings]",
        (*_MODEL, "labels", "id", "weight", "where", "check"),
    ),
    "compare": (
        "Test each model against the baseline.",
        "INPUT --label COLUMN --score OLD NEW [settings]",
        (*_MODEL, "model_column", "baseline", "id", "unit", "fail_margin"),
    ),
    "monitor": (
        "Look for drift in an evaluation's results.",
        "RESULTS [settings]",
        ("baseline_periods", "reference_since", "reference_until", "expect_within", "notify"),
    ),
    "diagnose": (
        "Search features for slices in which the scores are wrong.",
        "INPUT --label COLUMN --score COLUMN --feature COLUMN ... [settings]",
        (*_MODEL, "feature", "where"),
    ),
    "report": ("Write the results as one HTML file.", "RESULTS [--html FILE]", ("html",)),
}
_FIRST = {
    "INPUT": "Files, folders or globs of Parquet, CSV, TSV or JSON Lines; or a Delta or Iceberg table.",
    "RESULTS": "The folder that the earlier jobs were given as --output.",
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
        say(errors, f"error: {error.with_flags or error}", "red")
        return TO_FIX
    except KeyboardInterrupt:
        say(errors, "interrupted")
        return INTERRUPTED


def _run(command: str, given: dict[str, Any], config: str | None, verbose: bool) -> int:
    settings, console = plan_for(command, given, config).settings, Console()
    if command in SCANS:
        require_source(settings)
    elif not settings.output:
        raise SettingsError(f"say which folder holds the results: binmetrics {command} RESULTS")
    if command == "report":
        with start_options(not verbose, with_metastore=False):
            say(console, f"report: {_report(settings.output or '', settings)}")
        return DONE
    with_metastore = bool(settings.table or settings.labels_table or settings.database)
    least = logging.DEBUG if verbose else logging.INFO
    with showing_progress(Console(stderr=True), least) as held, start_options(not verbose, with_metastore):
        result: api.Result = getattr(api, command)(config=config, **given)
        held.told(result._tables.runs[command]["warnings"])
    print_summary(result._tables, command, console)
    kept = settings.output or "not kept. For tables and a report, add --output DIR"
    say(console, f"results: {kept}", "dim")
    return CHECK_FAILED if result._tables.runs[command]["failures"] else DONE


def _report(folder: str, settings: Settings) -> str:
    """A session starts where the jobs had one, because it says what the folder's path means."""
    output = locate(folder, choose_engine(settings).session)
    api.load(output.uri).report(settings.html or (output / "report.html").uri)
    return settings.html or f"{folder.rstrip('/')}/report.html"


def _demo(folder: Path, verbose: bool) -> int:
    predictions, results, console = str(folder / "predictions"), str(folder / "results"), Console()
    demo.write_data(folder)
    demo.write_logs(folder)
    settings = {"input": predictions, "output": results, **demo.SETTINGS}
    least = logging.DEBUG if verbose else logging.WARNING
    with showing_progress(Console(stderr=True), least) as held, start_options(not verbose, False):
        for job in ("evaluate", "compare", "monitor", "diagnose"):
            own = {field.name: settings[field.name] for field in fields_of(job) if field.name in settings}
            held.told(getattr(api, job)(**own)._tables.runs[job]["warnings"])
    print_summary(api.load(results)._tables, None, console, is_brief=True)
    return _run("report", {"output": results}, None, verbose)


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    parser = _Parser(prog="binmetrics", description="How good is a binary classifier?")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    flags, shows_all = {}, "--help-all" in arguments
    for name, (summary, usage, usual) in _COMMANDS.items():
        rest = len(fields_of(name)) - len(usual)
        command = commands.add_parser(
            name,
            usage=f"%(prog)s {usage}",
            help=summary,
            description=summary,
            epilog=f"--help-all shows {rest} more settings." if usual and not shows_all else None,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if name == "demo":
            command.add_argument(
                "--output", action=_Value, help=f"The folder to fill. Default: {demo.FOLDER}."
            )
        else:
            command.add_argument("first", nargs="*", metavar=usage.split()[0], help=_FIRST[usage.split()[0]])
            command.add_argument("--help-all", action="help", help="Show every setting.")
            command.add_argument(
                "--config", action=_Value, metavar="FILE", help="A TOML file of settings; flags override it."
            )
        command.add_argument("--verbose", action="store_true", help="Show each step, and Spark's own log.")
        for topic, settings in settings_by_topic().items():
            group = command.add_argument_group(topic) if shows_all else command  # an empty one is not shown
            for field in filter(fields_of(name).__contains__, settings):
                _add_flag(group, field, is_shown=shows_all or field.name in usual)
        flags[name] = ["--config", "--output", *(_flag(field.name) for field in fields_of(name))]
    known, unknown = parser.parse_known_args(arguments)
    if unknown:
        flag = without_urls(unknown[0]).partition("=")[0]
        if not flag.startswith("-"):
            raise SettingsError(
                "unexpected argument after the last flag's value. Put the input first, before any flag"
            )
        raise SettingsError(f"{known.command} has no flag {flag}.{suggestion(flag, flags[known.command])}")
    given = _last_values(vars(known))
    if first := given.pop("first", None):
        name = "input" if known.command in SCANS else "output"
        if name in given or (name == "output" and len(first) > 1):
            raise SettingsError(f"give the {name} once: as the first argument, or with --{name}")
        given[name] = first if name == "input" else first[0]
    return given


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


def _add_flag(group: argparse._ActionsContainer, field: Field[Any], is_shown: bool) -> None:
    flag, text = _flag(field.name), field.metadata["description"].replace("%", "%%")
    if is_switch(field):
        group.add_argument(flag, action=_Switch, help=text if is_shown else argparse.SUPPRESS)
        return
    text += "".join(f" Default: {value}." for value in defaults_of(field))
    several: dict[str, Any] = {"action": "extend", "nargs": "+"} if is_list(field) else {"action": _Value}
    shown = "|".join(get_args(field.type)) if get_origin(field.type) is Literal else "VALUE"
    group.add_argument(flag, metavar=shown, help=text if is_shown else argparse.SUPPRESS, **several)
