"""The jobs give the tables that 522061d gave, but for what CHANGELOG.md lists."""

import math
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import binmetrics_spark as bm
from binmetrics_spark.cli import main
from tests.store.make_fixture import PINNED
from tests.support.files import assert_same_tables

FIXTURE = Path(__file__).parent / "format_2_tables"


def holding(tables):
    return SimpleNamespace(_tables=SimpleNamespace(read=tables.get))


def as_released(name, found, released):
    """Without the columns, the tests and the intervals that the release did not have."""
    found = found.select(released.column_names)
    if name == "comparison":
        return found.filter(~pc.field("metric").isin(["normalized_entropy", "calibration_distance"]))
    if name == "weak_spots":  # reworded, with the same figures
        messages = (
            re.sub(r"there were (\d+)", r"\1 came", text)
            .replace("outside the other weak spots", "in the rows of no other weak spot")
            .replace(" imply ", " promise ")
            .replace("after allowing for the error that all rows share", "corrected as the other rows need")
            for text in found["message"].to_pylist()
        )
        return found.set_column(found.column_names.index("message"), "message", [[*messages]])
    if name == "metrics":
        had_one = pc.is_in(found["metric"], released.filter(pc.field("ci_lower").is_valid())["metric"])
        for end in ("ci_lower", "ci_upper"):
            found = found.set_column(
                found.column_names.index(end), end, pc.if_else(had_one, found[end], None)
            )
    return found


@pytest.mark.parametrize("case", PINNED)
def test_the_tables_are_those_of_the_release(case, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURE)
    monkeypatch.setattr("binmetrics_spark.tables.curve_rows._FEWEST_TOP_ROWS", math.inf)  # it had ten bins
    for command in PINNED[case]:
        flags = ["--output", str(tmp_path), "--engine", "local", "--unit", ""]
        assert main([*shlex.split(command), *flags]) == 0
    expected = {path.stem: pq.read_table(path) for path in (FIXTURE / case).iterdir()}
    found = {
        name: as_released(name, bm.load(tmp_path).to_arrow(name), rows) for name, rows in expected.items()
    }
    assert expected
    if "curves" in expected:  # other points are kept, so the released ones must lie on the whole curve
        main([*shlex.split(PINNED[case][0]), *flags, "--curve-points", "10000"])
        whole, keys = (
            bm.load(tmp_path).to_pandas("curves"),
            ["model", "segment", "grain", "period", "threshold"],
        )
        kept = whole.set_index(keys).index.isin(expected["curves"].to_pandas().set_index(keys).index)
        found["curves"] = as_released(
            "curves", bm.load(tmp_path).to_arrow("curves"), expected["curves"]
        ).filter(kept)
    assert_same_tables(holding(found), holding(expected), expected)
