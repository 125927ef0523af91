"""What the command shows while it works: a bar in a terminal, plain lines in a scheduler's log."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import SparkContext
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from binmetrics_spark.errors import log
from binmetrics_spark.report.text import visible

_POLL_SECONDS = 0.2


def say(console: Console, text: str, style: str | None = None) -> None:
    console.print(visible(text), style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress(console: Console) -> Iterator[None]:
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, done = bar.add_task("starting", total=None), threading.Event()

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                say(console, f"warning: {record.getMessage()}", "yellow")
            elif console.is_terminal and hasattr(record, "is_step"):
                bar.update(task, description=record.getMessage(), completed=0)
            else:
                say(console, record.getMessage(), "dim")

    def follow() -> None:
        while not done.wait(_POLL_SECONDS):
            if stages := _running_stages():
                bar.update(task, completed=sum(ended for ended, _ in stages), total=sum(n for _, n in stages))

    handler, level, follower = Lines(), log.level, threading.Thread(target=follow, daemon=True)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    if console.is_terminal:
        bar.start()
        follower.start()
    try:
        yield
    finally:
        done.set()
        if console.is_terminal:
            follower.join()
            bar.stop()
        log.removeHandler(handler)
        log.setLevel(level)


def _running_stages() -> list[tuple[int, int]]:
    """Finished and total tasks. Spark Connect has no context, and its bar only pulses."""
    context = SparkContext._active_spark_context
    if not (context and context._jsc):
        return []
    tracker = context.statusTracker()
    stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
    return [(stage.numCompletedTasks, stage.numTasks) for stage in stages]
