"""A partition that only gains files keeps its counts."""

import os
import time

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from tests.store.nights import dated, total
from tests.support.files import assert_same_tables, predictions, run_of, write


def append(warehouse, number, rows=60):
    """Each has rows of its own day, and late ones of the day before."""
    days = (dated(f"2026-01-{number + late:02}", rows, 10 * number + late) for late in (1, 2))
    table = pa.concat_tables(days)
    table = table.append_column("id", [np.arange(len(table)) + 1000 * number])
    write(warehouse.input / f"part-{number}.parquet", table)
    return table


@pytest.mark.parametrize(
    "settings",
    [
        {"segment": "country", "grain": ["day", "week"], "bins": 16},
        {"where": "country <> 'DE'", "weight": "weight", "amount": "other", "exact": True},
        {"keep_runs": 1},
    ],
)
def test_a_flat_folder_reads_only_its_new_files(warehouse, settings):
    for number in range(3):
        append(warehouse, number)
        result, expected = warehouse.run(**settings), warehouse.from_scratch(**settings)
        assert (run_of(result)["files_read"], run_of(result)["files_reused"]) == (1, number)
        assert run_of(result)["rows_filtered"] == run_of(expected)["rows_filtered"]
        assert_same_tables(result, expected)


def test_any_other_change_recounts_the_partition(warehouse):
    append(warehouse, 0)
    append(warehouse, 1)
    warehouse.run()
    append(warehouse, 0, rows=70)
    append(warehouse, 2)
    result = warehouse.run()
    assert run_of(result)["files_read"] == 3
    assert_same_tables(result, warehouse.from_scratch())
    append(warehouse, 3)
    assert run_of(warehouse.run(threshold=0.3))["files_read"] == 4


def test_appended_rows_are_known_again_in_another_folder(warehouse):
    parts = []
    for number in range(3):
        parts.append(append(warehouse, number))
        warehouse.run()
    for file in list(warehouse.input.iterdir()):
        file.unlink()
    write(warehouse.input / "compacted/all.parquet", pa.concat_tables(parts))
    assert total(warehouse.run()) == 360


@pytest.mark.parametrize("megabytes", [100, 0])
def test_appends_with_late_labels(warehouse, tmp_path, megabytes):
    join = {"labels": tmp_path / "labels", "id": "id", "positives_only": True, "probe_megabytes": megabytes}
    join |= {"label_time": "reported", "label_window": "3d"}
    reads = []
    for number in range(5):
        append(warehouse, number)
        ids = [1000 * earlier + 60 + number for earlier in range(number + 1)]
        reported = [f"2026-01-{number + 2:02}"] * len(ids)
        write(tmp_path / f"labels/{number}.parquet", id=ids, reported=reported)
        result, expected = warehouse.run(**join), warehouse.from_scratch(**join)
        assert_same_tables(result, expected)
        assert run_of(result)["labels_matched"] == run_of(expected)["labels_matched"]
        reads.append(run_of(result)["files_read"])
    assert reads == [1, 1, 1, 4, 5]  # a day closes in each of the last two nights


def test_a_rewrite_shows_where_times_are_whole_seconds(warehouse):
    def save(label):
        file = write(warehouse.day(0) / "f.parquet", label=[label, 1 - label], score=[0.75, 0.25])
        os.utime(file, (int(time.time()),) * 2)
        return file.stat().st_size

    bm.evaluate(predictions(10))  # so that the next run takes far less than a second
    time.sleep(1 - time.time() % 1)
    size = save(1)
    assert warehouse.run().value("roc_auc") == 1
    assert save(0) == size
    assert warehouse.run().value("roc_auc") == 0
