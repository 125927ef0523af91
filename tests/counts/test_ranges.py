"""The second scan's ranges stay small, and notice other rows than were planned for."""

import numpy as np
import pytest

from binmetrics_spark.counts.ranges import cut_runs
from binmetrics_spark.errors import InputChangedError
from binmetrics_spark.settings import Settings
from tests.support.in_process import count_groups, decode_partitions, ranges_for, second_scan, verdict_on
from tests.support.shapes import HARD_SHAPES, SHAPES

SETTINGS = Settings(bins=16, range_rows=500)


def first_scan(labels, scores):
    batches = decode_partitions({"label": labels, "score": scores}, 1, SETTINGS)
    return count_groups(batches, verdict_on(batches, SETTINGS).calendar, SETTINGS).labelled


@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_no_task_gets_more_than_twice_the_range_size(shape):
    labels, scores = HARD_SHAPES[shape](20_000)
    scores[::2] = np.median(scores)
    piece = (scores, labels == 1, None)
    ranges = ranges_for([piece], first_scan(labels, scores), SETTINGS)
    shipped = np.zeros(len(ranges.low))
    for index, run in cut_runs(*piece, ranges):
        shipped[index] += len(run.scores)
    assert ranges.sum("rows").sum() == 20_000
    assert shipped.max() <= 2 * SETTINGS.range_rows


@pytest.mark.parametrize(
    "change",
    [
        lambda labels, scores: (labels[1:], scores[1:]),
        lambda labels, scores: (1 - labels, scores),
        lambda labels, scores: (labels, scores * 0.999),
    ],
    ids=["a row is gone", "other labels", "other scores"],
)
def test_other_rows_in_the_second_scan_are_refused(change):
    original = SHAPES["balanced"](2000)
    labels, scores = change(*original)
    with pytest.raises(InputChangedError):
        second_scan([(scores, labels == 1, None)], first_scan(*original), SETTINGS)
