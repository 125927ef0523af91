"""History at other thresholds, against counting its rows again."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import matthews_corrcoef, precision_score, recall_score

import binmetrics_spark as bm
from binmetrics_spark.counts import compiled, state
from tests.support.files import assert_same_tables, predictions, rows_of, write

OLD, NEW = [0.2, 0.5], [0.0, 0.1, 0.5, 0.7, 1.5]


def restated(folder, rows, then, now):
    """The rows are of an expired day."""
    expiring = write(folder / "in/day=1/a.parquet", rows)
    write(folder / "in/day=2/a.parquet", rows[:5])
    expected = bm.evaluate(folder / "in", period="day", **now)
    bm.evaluate(folder / "in", period="day", output=folder / "out", **then)
    expiring.unlink()
    return bm.evaluate(folder / "in", period="day", output=folder / "out", **now), expected


@pytest.mark.parametrize(
    "settings",
    [{}, {"weight": "weight", "segment": "country"}, {"lower_is_positive": True}, {"prediction": "guess"}],
    ids=lambda settings: ", ".join(settings),
)
def test_bins_of_one_score_give_the_exact_tables(tmp_path, settings):
    rows = predictions(400).to_pandas()
    rows = rows.assign(label=rows.label.where(rows.user > 5), guess=rows.other > 0.5)
    found = restated(tmp_path, pa.table(rows), settings | {"threshold": OLD}, settings | {"threshold": NEW})
    assert_same_tables(*found)


def test_a_float32_score_meets_the_threshold_that_it_was_rounded_from(tmp_path):
    rows = pa.table({"label": [0, 1, 1] * 3, "score": np.float32([0.1, 0.7, 0.9] * 3)})
    assert_same_tables(*restated(tmp_path, rows, {}, {"threshold": 0.7}), ["confusion"])


@pytest.mark.parametrize("is_split", [False, True], ids=["one file", "sums and bins in different files"])
def test_coarse_bins_give_bounds_around_the_truth(tmp_path, monkeypatch, is_split):
    if is_split:
        monkeypatch.setattr(compiled, "COMPILED_FROM_BYTES", 0)
        monkeypatch.setattr(state, "MERGE_BYTES", 2)
    rows, settings = predictions(20_000).to_pandas(), {"weight": "weight", "amount": "other", "tolerance": 1}
    then, now = settings | {"bins": 64, "threshold": OLD}, settings | {"bins": 256, "threshold": NEW[1:4]}
    result, expected = restated(tmp_path, pa.table(rows), then, now)
    for name, metric in {
        "recall": recall_score,
        "precision": precision_score,
        "mcc": matthews_corrcoef,
    }.items():
        for row in rows_of(result, "metrics", metric=name, period="1"):
            truth = metric(rows.label, rows.score >= row["threshold"], sample_weight=rows.weight)
            assert row["value_min"] - 1e-12 <= truth <= row["value_max"] + 1e-12
            assert row["value"] == pytest.approx(truth, abs=1e-12 if row["threshold"] in OLD else 0.005)
    amounts = {row["threshold"]: row["value"] for row in rows_of(result, "metrics", metric="amount_recall")}
    assert amounts == {
        0.1: None,
        0.5: pytest.approx(expected.value("amount_recall", threshold=0.5)),
        0.7: None,
    }
    (area,) = rows_of(result, "metrics", metric="roc_auc")
    assert (
        area["value_min"]
        <= bm.evaluate(pa.table(rows), weight="weight", exact=True).value("roc_auc")
        <= area["value_max"]
    )
