"""A commit lists its result files."""

import shutil

import pytest

import binmetrics_spark as bm
from tests.support.files import assert_same_tables, predictions, run_of, write_days


@pytest.fixture
def result(warehouse):
    write_days(warehouse.input, days=9, rows=40)
    warehouse.run()
    return warehouse.run()


def files_of(result, output):
    return sorted(output.glob(f"*/run_id={run_of(result)['run_id']}/*"))


def test_the_list_has_the_files_that_were_written_or_taken_over(warehouse, result):
    names = [f"{path.parts[-3]}/{path.name}" for path in files_of(result, warehouse.output)]
    internal = ("counts/", "partitions/", "stretches/", "runs/")
    assert run_of(result)["result_files"] == sorted(name for name in names if not name.startswith(internal))


def test_a_missing_file_is_refused_and_made_again(warehouse, result):
    lost = next(path for path in files_of(result, warehouse.output) if "metrics" in path.parts)
    lost.unlink()
    with pytest.raises(bm.OutputError, match=f"lacks {lost.name}"):
        bm.load(warehouse.output).to_arrow("metrics")
    assert_same_tables(warehouse.run(), warehouse.from_scratch())


@pytest.mark.parametrize("name", ["binmetrics-9-9-9.parquet", "copy.parquet"])
def test_an_extra_file_is_named_and_left_out(warehouse, result, caplog, name):
    original = next(path for path in files_of(result, warehouse.output) if "metrics" in path.parts)
    shutil.copy(original, original.with_name(name))
    assert_same_tables(bm.load(warehouse.output), warehouse.from_scratch())
    assert f"SQL readers would count: {name}" in caplog.text


def test_a_comparison_of_a_frame_leaves_no_counts(warehouse):
    bm.compare(predictions(100, 0), score=["score", "other"], output=warehouse.output)
    assert not list(warehouse.output.glob("counts/*"))
