"""Exact mode, comparison and group AUC through the real job."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F
from scipy.stats import rankdata
from sklearn import metrics as sk

import binmetrics_spark as bm
from tests.support.files import predictions, row_of, rows_of, run_of, write, write_days
from tests.support.shapes import HARD_SHAPES


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Half of all rows have one score."""
    folder, table = tmp_path_factory.mktemp("skewed"), predictions(30_000)
    rows = table.to_pandas()
    rows.loc[::2, "score"] = 0.25
    for index in range(3):
        write(folder / f"{index}.parquet", pa.Table.from_pandas(rows[index::3]))
    return folder, rows


@pytest.mark.parametrize("weight", [None, "weight"])
def test_exact_mode_equals_the_full_sort(skewed, tmp_path, weight):
    folder, rows = skewed
    result = bm.evaluate(
        folder, exact=True, bins=8, range_rows=1500, weight=weight, segment="country", output=tmp_path
    )
    for segment, part in {"all": rows, "country=DE": rows[rows.country == "DE"]}.items():
        arguments, weights = (part.label, part.score), {"sample_weight": weight and part[weight]}
        fpr, tpr, _ = sk.roc_curve(*arguments, **weights)
        expected = {
            "roc_auc": sk.roc_auc_score(*arguments, **weights),
            "average_precision": sk.average_precision_score(*arguments, **weights),
            "ks": np.abs(tpr - fpr).max(),
        }
        assert {name: result.value(name, segment=segment) for name in expected} == pytest.approx(
            expected, abs=1e-12
        )


def test_only_loose_groups_are_scanned_again(tmp_path, caplog):
    write_days(tmp_path / "in", days=2, rows=500)
    labels, scores = HARD_SHAPES["spike"](600_000)
    write(tmp_path / "in/day=2026-01-03/f.parquet", label=labels, score=scores)
    with caplog.at_level("INFO", "binmetrics_spark"):
        result = bm.evaluate(tmp_path / "in", period="day", output=tmp_path / "out")
    assert "scanning again for 2 groups, because the histogram leaves an AUC" in caplog.text
    auc = row_of(result, "metrics", metric="roc_auc", period="2026-01-03")
    assert [auc[c] for c in ("value", "value_min", "value_max")] == pytest.approx(
        [sk.roc_auc_score(labels, scores)] * 3, abs=1e-12
    )
    assert len(rows_of(result, "curves", period="2026-01-03")) > 100
    small = bm.evaluate(
        tmp_path / "in", period="day", until="2026-01-02", exact=True, output=tmp_path / "out"
    )
    assert run_of(small)["files_rescanned"] == 0


def test_rows_that_differ_between_scans_are_refused(spark):
    fickle = F.udf(lambda: float(np.random.default_rng().random()), "double").asNondeterministic()
    frame = spark.range(300, numPartitions=1).select(
        (F.col("id") % 2).alias("label"), fickle().alias("score")
    )
    with pytest.raises(bm.InputError, match="second scan found other rows"):
        bm.evaluate(frame, exact=True, bins=64)


def test_the_paired_test_equals_delongs_on_rows_that_both_scored(skewed, tmp_path):
    rows = skewed[1].copy()
    rows.loc[::7, "other"] = None
    path = write(tmp_path / "f.parquet", pa.Table.from_pandas(rows))
    result = bm.compare(
        path, score=["other", "score"], segment="country", range_rows=1500, bins=8, fail_margin=0.01
    )
    both = rows.dropna()
    found = {row["segment"]: row for row in rows_of(result, "comparison", metric="roc_auc", segment=...)}
    for segment, part in {"all": both, "country=US": both[both.country == "US"]}.items():
        is_positive = part.label.to_numpy() == 1
        change = [
            placements(part.score, own) - placements(part.other, own) for own in (is_positive, ~is_positive)
        ]
        difference = sk.roc_auc_score(part.label, part.score) - sk.roc_auc_score(part.label, part.other)
        z = difference / np.sqrt(sum(values.var(ddof=1) / len(values) for values in change))
        assert [found[segment][name] for name in ("rows", "difference", "z")] == pytest.approx(
            [len(part), difference, z], rel=1e-9
        )
    assert result.failures[0].startswith("score is worse than other by more than 0.01")


def placements(scores, own):
    return (rankdata(scores)[own] - rankdata(scores[own])) / (~own).sum()


def test_group_auc_with_members_spread_over_files(tmp_path):
    rows = write_days(tmp_path / "in", days=3, rows=300).to_pandas()
    result = bm.evaluate(tmp_path / "in", group="user", period="day", range_rows=200, output=tmp_path / "out")
    for period, part in {"all": rows, "2026-01-02": rows[rows.day == "2026-01-02"]}.items():
        users = [user for _, user in part.groupby("user") if user.label.nunique() == 2]
        expected = np.average(
            [sk.roc_auc_score(u.label, u.score) for u in users], weights=[len(u) for u in users]
        )
        assert result.value("group_auc", period=period) == pytest.approx(expected, abs=1e-12)
        assert result.value("group_auc_skipped", period=period) == part.user.nunique() - len(users)
