"""One more day after a short history and after a long one."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import contenders as run
from benchmarks.groups import monitor_seconds, positive_rates
from benchmarks.measuring import bytes_on_disk, checked_seconds, verdict
from benchmarks.workloads import DATA, Workload, day_name

_SHORT, _LONG = 30, 300
# A night's work depends on its weekday, and on whether it closes four weeks. So both get four whole weeks.
_NIGHTS = 28
_DAYS = Workload(5_000 * (_LONG + _NIGHTS), _LONG + _NIGHTS)


class _History:
    def __init__(self, folder: Path, days: int, engine: str) -> None:
        self.input, self.output, self.days, self.engine = folder / "in", folder / "out", 0, engine
        self.night(days)

    def night(self, new_days: int = 1) -> tuple[float, float, int]:
        """The seconds of `evaluate` and of `monitor`, and the new bytes of both."""
        for name in (f"day={day_name(self.days + index)}" for index in range(new_days)):
            shutil.copytree(_DAYS.path / name, self.input / name, copy_function=os.link)
        self.days += new_days
        before, settings = bytes_on_disk(self.output), {"engine": self.engine, "keep_runs": 30}
        job = partial(run.job, self.input, output=self.output, grain=["day", "week"], **settings)
        evaluating = checked_seconds("evaluate", job, run.rapid(self.input), 1e-4)
        monitoring = monitor_seconds(self.output, rates=positive_rates(self.input), **settings)
        new = sum(size for file, size in bytes_on_disk(self.output).items() if file not in before)
        return evaluating, monitoring, new


def history(spark):
    for engine in ("spark", "local"):
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            # The nights lie on both sides of the stated length.
            both = [
                _History(Path(folder, str(days)), days - _NIGHTS // 2, engine) for days in (_SHORT, _LONG)
            ]
            short, long = np.mean([[its.night() for its in both] for _ in range(_NIGHTS)], axis=0)
        for name, part in (("evaluate", [0]), ("monitor", [1]), ("both", [0, 1])):
            after_long, after_short = long[part].sum(), short[part].sum()
            name = f"{name}, {engine}, after {_LONG} / {_SHORT} days, {after_long:.2f} / {after_short:.2f} s"
            verdict(name, after_long / after_short, at_most=1.5)
        verdict(f"new bytes, {long[2] / 1e6:.2f} / {short[2] / 1e6:.2f} MB", long[2] / short[2], at_most=2)


CASES = (history,)
