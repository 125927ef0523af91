from itertools import count

import pytest

import binmetrics_spark as bm


@pytest.fixture(params=["arrow", pytest.param("spark", marks=pytest.mark.spark)])
def reader(request):
    if request.param == "spark":
        request.getfixturevalue("spark")
    return request.param


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def evaluate(reader, folder, tmp_path):
    outputs = (tmp_path / f"out{number}" for number in count())

    def run(source=folder, **settings):
        return bm.evaluate(source, **{"reader": reader, "output": next(outputs)} | settings)

    return run
