"""One more day after a short history and after a long one."""

import os
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import contenders as run
from benchmarks.groups import monitor_seconds, positive_rates
from benchmarks.measuring import bytes_on_disk, checked_seconds, verdict
from benchmarks.workloads import DATA, Workload, day_name

_SHORT, _LONG = 30, 300
_NIGHTS = 7  # a night's work depends on its weekday
_DAYS = Workload(5_000 * (_LONG + _NIGHTS), _LONG + _NIGHTS)


class _History:
    def __init__(self, source: Path, folder: Path, days: int, engine: str) -> None:
        self.source = source
        self.input, self.output, self.days, self.engine = folder / "in", folder / "out", 0, engine
        self.night(days)

    def night(self, new_days: int = 1) -> tuple[float, float, int]:
        """The seconds of `evaluate` and of `monitor`, and the new bytes of both."""
        for name in (f"day={day_name(self.days + index)}" for index in range(new_days)):
            shutil.copytree(self.source / name, self.input / name, copy_function=os.link)
        self.days += new_days
        before, settings = bytes_on_disk(self.output), {"engine": self.engine, "keep_runs": 30}
        job = partial(run.job, self.input, output=self.output, grain=["day", "week"], **settings)
        evaluating = checked_seconds("evaluate", job, run.rapid(self.input), 1e-4)
        monitoring = monitor_seconds(self.output, rates=positive_rates(self.input), **settings)
        new = sum(size for file, size in bytes_on_disk(self.output).items() if file not in before)
        return evaluating, monitoring, new


def _compare(workload: Workload, engine: str) -> None:
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        # The nights lie on both sides of the stated length.
        both = [
            _History(workload.path, Path(folder, str(days)), days - _NIGHTS // 2, engine)
            for days in (_SHORT, _LONG)
        ]
        short, long = np.mean([[history.night() for history in both] for _ in range(_NIGHTS)], axis=0)
    for name, part in (("evaluate", [0]), ("monitor", [1]), ("both", [0, 1])):
        after_long, after_short = long[part].sum(), short[part].sum()
        name = f"{name}, {engine}, after {_LONG} / {_SHORT} days, {after_long:.2f} / {after_short:.2f} s"
        verdict(name, after_long / after_short, at_most=2)
    verdict(f"new bytes, {long[2] / 1e6:.2f} / {short[2] / 1e6:.2f} MB", long[2] / short[2], at_most=2)


def history(spark):
    for engine in ("spark", "local"):
        _compare(_DAYS, engine)


def wide_history(spark):
    _compare(replace(_DAYS, countries=2_000, skewed=True), "spark")


CASES = (history, wide_history)
