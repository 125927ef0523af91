"""The second scan's ranges stay small, and notice other rows than were planned for."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from binmetrics_spark.errors import InputChangedError
from binmetrics_spark.exact import ranks
from binmetrics_spark.exact.ranges import SortedRun, merge_runs
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.decoding import decode
from tests.support.jobs import evaluate_scores, plan_of
from tests.support.shapes import HARD_SHAPES, SHAPES

SETTINGS = {"bins": 16, "range_rows": 500, "exact": True}


@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_no_task_gets_more_than_twice_the_range_size(shape, monkeypatch):
    labels, scores = HARD_SHAPES[shape](20_000)
    scores[::2] = np.median(scores)
    received = []
    monkeypatch.setattr(ranks, "merge_runs", lambda runs: received.append(runs) or merge_runs(runs))
    evaluate_scores(labels, scores, **SETTINGS)
    assert sum(run.full_amounts[2].sum() for runs in received for run in runs) == 20_000
    assert max(sum(len(run.scores) for run in runs) for runs in received) <= 2 * SETTINGS["range_rows"]


@pytest.mark.parametrize("count", [2, 10, 1000])
def test_few_runs_and_many_merge_into_the_counts_of_each_score(count):
    drawn = np.random.default_rng(count).normal(size=(count, 30)).round(2)
    runs = [SortedRun(index % 2 == 1, np.sort(scores), None) for index, scores in enumerate(drawn)]
    negatives, positives = Counter(drawn[::2].flat), Counter(drawn[1::2].flat)
    scores = sorted(negatives | positives)
    merged = merge_runs(runs)
    assert merged.low.tolist() == merged.high.tolist() == scores
    assert merged.sum("negatives").tolist() == [negatives[score] for score in scores]
    assert merged.sum("positives").tolist() == [positives[score] for score in scores]


@pytest.mark.parametrize(
    "change",
    [
        lambda labels, scores: (labels[1:], scores[1:]),
        lambda labels, scores: (1 - labels, scores),
        lambda labels, scores: (labels, scores * 0.999),
    ],
    ids=["a row is gone", "other labels", "other scores"],
)
def test_other_rows_in_the_second_scan_are_refused(change, monkeypatch):
    original, rows = SHAPES["balanced"](2000), Rescan.rows
    other = Batch.of_table(pa.table(list(change(*original)), ["label", "score"]))
    monkeypatch.setattr(
        Rescan, "rows", lambda *arguments: rows(*arguments).map(lambda _: decode(other, plan_of()))
    )
    with pytest.raises(InputChangedError):
        evaluate_scores(*original, **SETTINGS)
