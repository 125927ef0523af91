"""What the command shows while it works: a bar in a terminal, plain lines in a scheduler's log."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
        progress: Callable[[], tuple[int, int]] | None = None  # of the engine that is at work

        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                say(console, f"warning: {record.getMessage()}", "yellow")
            elif console.is_terminal and hasattr(record, "progress"):
                self.progress = record.progress
                bar.update(task, description=record.getMessage(), completed=0)
            else:
                say(console, record.getMessage(), "dim")

    def follow() -> None:
        while not done.wait(_POLL_SECONDS):
            finished, tasks = handler.progress() if handler.progress else (0, 0)
            if tasks:
                bar.update(task, completed=finished, total=tasks)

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
