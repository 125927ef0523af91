"""`help` and editors show every setting."""

import ast
import inspect
import pydoc
import re

import pytest

import binmetrics_spark as bm
from binmetrics_spark.config import fields_of
from binmetrics_spark.signatures import stub
from tests.support.files import ROOT


@pytest.mark.parametrize("job", ["evaluate", "compare", "monitor"])
def test_help_shows_each_setting_of_the_job_with_its_meaning(job):
    function, own = getattr(bm, job), fields_of(job)
    assert list(inspect.signature(function).parameters) == [
        "source",
        "config",
        *(field.name for field in own),
    ]
    shown = " ".join(pydoc.plaintext.document(function).split())
    assert [f.name for f in own if f"{f.name}: {f.metadata['description']}" not in shown] == []
    assert job in dir(bm)


def test_the_stub_for_editors_is_up_to_date():
    written = (ROOT / "binmetrics_spark/__init__.pyi").read_text()
    expected = stub(bm.evaluate, bm.compare, bm.monitor, bm.diagnose)
    assert ast.dump(ast.parse(written)) == ast.dump(ast.parse(expected)), "run `make generate`"
    assert [
        name for name in bm.__all__ if not re.search(rf"(as |def |^){name}\b", written, re.MULTILINE)
    ] == []
