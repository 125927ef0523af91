"""Both readers against each other and against plain counting, on generated layouts and types."""

from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import binmetrics_spark as bm
from binmetrics_spark.filesystems.paths import locate
from binmetrics_spark.sources.arrow_reader import read_pieces, split_evenly
from binmetrics_spark.sources.listing import DataFile
from tests.support.files import assert_same_tables, rows_of, write
from tests.support.jobs import plan_of

LABEL_TYPES = [pa.bool_(), pa.int8(), pa.uint8(), pa.int64(), pa.float32(), pa.string()]
SCORE_TYPES = [
    pa.float32(),
    pa.float64(),
    pa.string(),
    pa.decimal128(5, 4),
    pa.decimal128(30, 10),
    pa.large_string(),
]
SEGMENTS = [["DE", "a/b", "", None], [7, -1, None], [True, False], [date(2026, 1, 1), None], [0.5, 2.0]]


@pytest.mark.parametrize("seed", range(6))
def test_both_readers_give_identical_counts(spark, tmp_path, seed):
    random, expected = np.random.default_rng(seed), Counter()
    segments = SEGMENTS[seed % len(SEGMENTS)]
    for index in range(random.integers(2, 7)):
        rows = int(random.choice([0, 1, 50, 3000])) if index else 50
        labels, ticks = random.integers(2, size=rows), random.integers(10_000, size=rows)
        unlabelled, day = random.random(rows) < 0.1, f"2026-01-0{random.integers(1, 4)}"
        scores = pa.array([Decimal(int(tick)).scaleb(-4) for tick in ticks], pa.decimal128(5, 4))
        columns = {
            "label": pa.array(labels, mask=unlabelled).cast(LABEL_TYPES[seed]),
            "score": scores.cast(SCORE_TYPES[seed]),
            "kind": pa.array(segments).take(random.integers(len(segments), size=rows)),
        }
        columns = {name: columns[name] for name in random.permutation(list(columns))}
        place = f"day={day}/" + random.choice(["", "batch/"]) if seed % 2 else ""
        columns |= {} if place else {"day": pa.repeat(date.fromisoformat(day), rows)}
        options = {
            "row_group_size": int(random.choice([7, 1000])),
            "use_dictionary": bool(random.integers(2)),
        }
        write(tmp_path / "in" / f"{place}{index}.parquet", options=options, **columns)
        cells = np.array([["tn", "fp"], ["fn", "tp"]])[labels, (ticks >= 5000) * 1][~unlabelled]
        expected.update((day, str(cell)) for cell in cells)
    arrow, by_spark = (
        bm.evaluate(
            tmp_path / "in", segment="kind", period="day", bins=64, tolerance=1, reader=r, output=tmp_path / r
        )
        for r in ("arrow", "spark")
    )
    assert_same_tables(arrow, by_spark)
    days = rows_of(arrow, "confusion", period=..., grain="day")
    assert (
        +Counter({(row["period"], c): row[c] for row in days for c in ("tp", "fp", "fn", "tn")}) == expected
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(1, 60), st.integers(1, 9), st.integers(1, 50 << 20)), min_size=1, max_size=4
    ),
    st.integers(1, 9),
)
def test_tasks_read_every_row_once(tmp_path_factory, shapes, tasks):
    folder, files, total = tmp_path_factory.mktemp("split"), [], 0
    for rows, group_rows, listed_size in shapes:
        options = {"row_group_size": group_rows}
        path = write(folder / f"{total}.parquet", options=options, score=np.arange(total, total + rows))
        files.append(DataFile(locate(str(path), None), listed_size, 0, ""))
        total += rows
    batches = [
        b
        for share in split_evenly(files, tasks)
        for b in read_pieces(iter(share), [], plan_of(label=()).reading)
    ]
    assert sorted(score for batch in batches for score in batch.columns["score"].to_pylist()) == list(
        range(total)
    )
