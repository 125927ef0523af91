"""Medians of checked answers, and the memory of processes."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

REPEATS = 5


def median_seconds(
    name: str, run: Callable[[], float], truth: float, within: float = 1e-5, repeats: int = REPEATS
) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        answer = run()
        seconds.append(time.perf_counter() - started)
        if not abs(answer - truth) <= within:
            raise SystemExit(f"{name} answered {answer}, and the truth is {truth}")
    median = statistics.median(seconds)
    print(f"  {name:48} {median:7.2f} s  (median of {repeats}; off by {abs(answer - truth):.0e})", flush=True)
    return median


def verdict(name: str, ratio: float, at_least: float = 0, at_most: float = float("inf")) -> None:
    target = f">= {at_least:g}" if at_least else f"<= {at_most:g}"
    print(
        f"{name}: {ratio:.2f} (target {target}: {'met' if at_least <= ratio <= at_most else 'MISSED'})",
        flush=True,
    )


def print_peaks(peaks: dict[str, float]) -> None:
    print("    peak MB: " + ", ".join(f"{kind} {size:.0f}" for kind, size in peaks.items() if size))


@contextmanager
def peak_megabytes() -> Iterator[dict[str, float]]:
    """The largest resident size of the JVM, a Python worker and the command, and what the driver adds."""
    own, done = psutil.Process(), threading.Event()
    peaks = dict.fromkeys(("driver growth", "JVM", "worker", "command"), 0.0)
    before = own.memory_info().rss

    def watch() -> None:
        while not done.wait(0.2):
            peaks["driver growth"] = max(peaks["driver growth"], (own.memory_info().rss - before) / 2**20)
            for process in own.children(recursive=True):
                with suppress(psutil.Error):
                    kind = "JVM" if process.name() == "java" else "worker"
                    kind = "command" if "binmetrics_spark" in process.cmdline() else kind
                    peaks[kind] = max(peaks[kind], process.memory_info().rss / 2**20)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
