"""The histogram equals its definition, and merged parts equal the whole."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from binmetrics_spark.counts import state
from binmetrics_spark.counts.binning import score_keys
from binmetrics_spark.counts.kernel import count_rows
from binmetrics_spark.counts.scan_stats import stats_of
from binmetrics_spark.counts.state import Counts, merge, merge_stream
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode
from tests.counts.strategies import WHOLE_WEIGHTS, samples, seeded
from tests.support.jobs import plan_of
from tests.support.shapes import HARD_SHAPES, SHAPES

BINS = st.sampled_from([2, 3, 8, 64])


def counts_of_parts(columns, partitions, settings):
    """`partitions` is how many, or the rows of each."""
    table = pa.table(columns)
    if isinstance(partitions, int):
        partitions = np.array_split(np.arange(len(table)), partitions)
    batches = [decode(Batch.of_table(table.take(rows)), settings) for rows in partitions if len(rows)]
    return [Counts.concat(list(count_rows(rows, settings))) for rows in batches]


def assert_same_counts(left, right):
    """Counts and whole weights match exactly; sums of real numbers up to rounding."""
    assert sorted(left.keys) == sorted(right.keys)
    right = right.take(np.array([right.keys.index(key) for key in left.keys]))
    assert left.class_pairs == right.class_pairs
    assert left.sums.keys() == right.sums.keys()
    for name, values in left.sums.items():
        rounding = 0 if name in ("rows", "weights", "squares") else 1e-9
        np.testing.assert_allclose(values, right.sums[name], rtol=rounding, atol=rounding)
    for ours, theirs in ((left.labelled, right.labelled), (left.unlabelled, right.unlabelled)):
        for name in ("offsets", "low", "high"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
        for name in ("positives", "negatives", "positive_squares", "negative_squares", "rows"):
            np.testing.assert_array_equal(ours.sum(name), theirs.sum(name))


def naive_histogram(labels, scores, bins):
    keys = score_keys(scores).tolist()
    level = next(level for level in range(64) if len({key >> level for key in keys}) <= bins)
    members = defaultdict(list)
    for row, key in enumerate(keys):
        members[key >> level].append(row)
    return [
        (scores[rows].min(), scores[rows].max(), labels[rows].sum(), len(rows))
        for _, rows in sorted(members.items())
    ]


def histogram(labels, scores, bins, partitions):
    parts = counts_of_parts({"label": labels, "score": scores}, partitions, plan_of(bins=bins))
    found = merge(parts, bins).labelled
    return list(zip(found.low, found.high, found.sum("positives"), found.sum("rows"), strict=True))


@seeded(100)
@given(samples(both_classes=False), BINS, st.integers(1, 3))
def test_a_histogram_uses_the_finest_level_that_fits(sample, bins, partitions):
    labels, scores, _ = sample
    assert histogram(labels, scores, bins, partitions) == naive_histogram(labels, scores, bins)


@pytest.mark.parametrize("shape", SHAPES | HARD_SHAPES)
def test_counting_on_a_grid_gives_the_same_histogram(shape):
    labels, scores = (SHAPES | HARD_SHAPES)[shape](5000)
    expected = naive_histogram(labels, scores, 64)
    for partitions in (1, 7):
        assert histogram(labels, scores, 64, partitions) == expected


@seeded(80)
@given(samples(weights=WHOLE_WEIGHTS, both_classes=False), BINS, st.integers(0, 1000))
def test_any_split_merged_in_any_order_and_nesting_equals_the_whole(sample, bins, seed):
    random, size = np.random.default_rng(seed), len(sample.labels)
    columns = {
        "label": pa.array(sample.labels, mask=random.random(size) < 0.2),
        "score": sample.scores,
        "decision": random.integers(0, 2, size),
        "shop": random.integers(0, 2, size),
    }
    weight = None if sample.weights is None else "weight"
    columns |= {weight: sample.weights} if weight else {}
    settings = plan_of(
        bins=bins, segment=("shop",), prediction="decision", weight=weight, threshold=(0.2, 0.5)
    )
    part_of_row = random.integers(0, 5, size)
    parts = counts_of_parts(columns, [np.flatnonzero(part_of_row == part) for part in range(5)], settings)
    while len(parts) > 1:
        parts.append(merge([parts.pop(random.integers(len(parts))) for _ in range(2)], bins))
    assert_same_counts(parts[0], *counts_of_parts(columns, 1, settings))


def test_empty_counts_change_nothing():
    labels, scores = SHAPES["balanced"](500)
    (counts,) = counts_of_parts({"label": labels, "score": scores}, 1, plan_of(bins=16))
    assert_same_counts(merge([Counts.of(counts.keys, {}), counts], 16), counts)


def test_a_batch_without_rows_counts_nothing():
    table = pa.table({"label": [1], "score": [0.5], "shop": ["a"], "weight": [1.0]}).slice(0, 0)
    settings = plan_of(segment=("shop",), weight="weight")
    rows = decode(Batch.of_table(table), settings)
    assert [key for counts in count_rows(rows, settings) for key in counts.keys] == []
    assert stats_of(rows, settings.heads) == {}


def test_merging_in_little_memory_loses_nothing(monkeypatch):
    labels, scores = SHAPES["logit"](20_000)
    # Segments of very different sizes, so that one batch takes both the sort and the grid.
    shop = np.random.default_rng(0).geometric(0.4, len(labels))
    columns, settings = {"label": labels, "score": scores, "shop": shop}, plan_of(bins=32, segment=("shop",))
    (whole,) = counts_of_parts(columns, 1, settings)
    monkeypatch.setattr(state, "MERGE_BYTES", 20_000)
    streamed = list(merge_stream(counts_of_parts(columns, 9, settings), 32))
    assert len(streamed) > 1
    assert_same_counts(merge(streamed, 32), whole)
