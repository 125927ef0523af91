from itertools import count

import numpy as np
import pytest

import binmetrics_spark as bm


class Warehouse:
    def __init__(self, folder):
        self.input, self.output = folder / "in", folder / "out"
        self._scratch = (folder / f"scratch{number}" for number in count())

    def day(self, number):
        return self.input / f"day={np.datetime64('2026-01-01') + number}"

    def run(self, **settings):
        return bm.evaluate(self.input, **{"period": "day", "output": self.output} | settings)

    def from_scratch(self, **settings):
        return self.run(**settings, output=next(self._scratch))


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path)
