import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from binmetrics_spark.exact.group_auc import Members, sum_group_aucs
from tests.support.jobs import evaluate
from tests.support.shapes import SHAPES


@pytest.mark.parametrize("spread", [0, 5])
def test_group_auc_is_the_weighted_mean_over_groups_with_both_classes(spread):
    labels, scores = SHAPES["balanced"](400)
    scores, random = scores.round(1), np.random.default_rng(0)
    user, weights = random.integers(0, 100, 400), random.lognormal(0, spread, 400)
    members = [user == name for name in np.unique(user)]
    used = [rows for rows in members if np.ptp(labels[rows])]
    areas = [roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows]) for rows in used]
    expected = np.average(areas, weights=[weights[rows].sum() for rows in used])
    result = evaluate({"label": labels, "score": scores, "u": user, "w": weights}, 3, group="u", weight="w")
    assert result.value("group_auc") == pytest.approx(expected, abs=1e-12)
    assert result.value("group_auc_used") == len(used)
    assert result.value("group_auc_skipped") == len(members) - len(used) > 0


def test_only_one_class_groups_give_null():
    row = evaluate({"label": [0, 1], "score": [0.1, 0.9], "u": [1, 2]}, group="u").metric("group_auc")
    assert (row["value"], row["note"]) == (None, "no group has both classes")


def test_a_million_groups_in_two_table_rows():
    pairs = np.random.default_rng(0).integers(0, 5, (1_000_000, 2)) / 5  # a negative's and a positive's score
    order = (pairs.argsort(axis=1) + np.arange(0, pairs.size, 2)[:, None]).ravel()
    rows = Members(order // 2 % 500_000, pairs.ravel()[order], order % 2 == 1, order * 0 + 0.1, None)
    sums = sum_group_aucs(["a", "b"], order // 1_000_000, rows).sums
    expected = (np.sign(pairs[:, 1] - pairs[:, 0]).reshape(2, -1).mean(axis=1) + 1) / 2
    assert sums["group_auc_sum"] / sums["group_auc_weight"] == pytest.approx(expected, abs=1e-10)
    assert sums["group_auc_used"].tolist() == [500_000, 500_000]


def test_no_rows_give_zero_sums():
    codes, numbers = np.empty(0, np.int64), np.empty(0)
    sums = sum_group_aucs(["a", "b"], codes, Members(codes, numbers, numbers > 0, numbers, None)).sums
    assert [(len(values), values.any()) for values in sums.values()] == [(2, False)] * 5


def test_every_group_of_overlapping_windows_and_two_slicings_has_its_own_members():
    labels, scores = SHAPES["balanced"](600)
    random = np.random.default_rng(1)
    values = {"u": ["7", "007", "-7", "--7", "a", "", None], "a": ["x", "y"], "b": [1, 2, 3]}
    rows = pd.DataFrame({name: random.choice(np.array(own, object), 600) for name, own in values.items()})
    rows = rows.assign(label=labels, score=scores.round(1), day=[f"2026-01-0{1 + n % 4}" for n in range(600)])
    result = evaluate(dict(rows), 3, group="u", segment=["a", "b"], period="day", grain=["day", "2d"])
    found = result.rows("metrics", metric="group_auc", segment=..., period=...)
    assert len(found) == 6 * (1 + 4 + 4)
    for row in found:
        own = rows[rows.u.fillna("") != ""]
        for column, value in row["segment_values"]:
            own = own[own[column].astype(str) == value]
        if row["grain"] != "all":
            ago = (pd.Timestamp(row["period"]) - pd.to_datetime(own.day)).dt.days
            own = own[ago.between(0, row["grain"] == "2d")]
        members = [part for _, part in own.groupby("u") if part.label.nunique() == 2]
        areas = [roc_auc_score(part.label, part.score) for part in members]
        assert row["value"] == pytest.approx(np.average(areas, weights=[*map(len, members)]), abs=1e-12)
