"""Medians of checked answers, and the memory of processes."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import ArrayLike

REPEATS = 5


def median_seconds(
    name: str, run: Callable[[], float], truth: float, within: float = 1e-5, repeats: int = REPEATS
) -> float:
    median = statistics.median(checked_seconds(name, run, truth, within) for _ in range(repeats))
    print(f"  {name:48} {median:7.2f} s  (median of {repeats})", flush=True)
    return median


def medians_by_turns(contenders: dict[str, tuple], rounds: int = 7) -> dict[str, float]:
    """Each is (run, truth, within). They take turns, so that a machine's drift meets them all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            times[name].append(checked_seconds(name, *contender))
    seconds = {name: statistics.median(its) for name, its in times.items()}
    for name, median in seconds.items():
        print(f"  {name:48} {median:7.2f} s  (median of {rounds})", flush=True)
    return seconds


def checked_seconds(name: str, run: Callable[[], ArrayLike], truth: ArrayLike, within: float = 1e-5) -> float:
    started = time.perf_counter()
    answer = run()
    seconds = time.perf_counter() - started
    require(name, answer, truth, within)
    return seconds


def require(name: str, answer: ArrayLike, truth: ArrayLike, within: float = 0) -> None:
    if np.shape(answer) != np.shape(truth) or not np.allclose(answer, truth, 0, within):
        raise SystemExit(f"{name} answered {answer}, and the truth is {truth}")


def bytes_on_disk(folder: Path) -> dict[tuple[int, int], int]:
    """Each file once, however many links it has. The time tells a reused inode from the old file."""
    stats = (path.stat() for path in folder.rglob("*.parquet"))
    return {(stat.st_ino, stat.st_mtime_ns): stat.st_size for stat in stats}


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
