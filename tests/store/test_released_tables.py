"""The jobs give the tables that 522061d gave, but for what CHANGELOG.md lists."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from tests.store.make_fixture import PINNED
from tests.support.files import assert_same_tables

FIXTURE = Path(__file__).parent / "format_2_tables"


def holding(tables):
    return SimpleNamespace(_tables=SimpleNamespace(read=tables.get))


@pytest.mark.parametrize("case", PINNED)
def test_the_tables_are_those_of_the_release(case, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURE)
    for command in PINNED[case]:
        assert main([*shlex.split(command), "--output", str(tmp_path), "--engine", "local"]) == 0
    expected = {path.stem: pq.read_table(path) for path in (FIXTURE / case).iterdir()}
    found = {
        name: bm.load(tmp_path).to_arrow(name).select(rows.column_names) for name, rows in expected.items()
    }
    assert expected
    assert_same_tables(holding(found), holding(expected), expected)
