"""What holds for every registered metric. A new metric is picked up by itself."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from binmetrics_spark.metrics import METRICS
from binmetrics_spark.tables.metric_rows import FEW_UNITS, TOO_FEW_UNITS
from tests.counts.strategies import samples, seeded
from tests.support.jobs import evaluate
from tests.support.shapes import SHAPES

# NumPy's warnings would end up in the executors' logs.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NUMBERS = ("value", "value_min", "value_max", "ci_lower", "ci_upper")
LABELS, SCORES = SHAPES["balanced"](600)
ROWS = {"label": LABELS, "score": SCORES, "user": np.arange(600) % 20}
WEIGHTS = np.random.default_rng(0).integers(1, 6, 600)
EVERYTHING = {
    "max_fpr": 0.2,
    "group": "user",
    "amount": "user",
    "min_precision": (0.9,),
    "min_recall": (1.0,),
    "top_k": (3,),
    "fp_cost": 1.0,
    "fn_cost": 3.0,
}
BINNINGS = [{}, {"bins": 16, "tolerance": 1}, {"bins": 16, "exact": True, "range_rows": 100}]
MODES = [mode | {"unit": unit} for mode in BINNINGS for unit in ("", "user")]


def numbers(columns, partitions=1, fields=NUMBERS, **settings):
    """For the means over classes, the users split the positives, and the flagged rows, in two or six."""
    rows = evaluate(columns, partitions, **EVERYTHING, **settings).rows("metrics")
    kind, label = 1 + columns["user"] % 2, pa.array(columns["label"]).to_numpy(zero_copy_only=False)
    of_three = columns | {"label": label * kind, "guess": (columns["score"] >= 0.5) * kind}
    means = evaluate(of_three, partitions, score=(), prediction="guess", **settings).rows("metrics")
    rows += [row for row in means if METRICS[row["metric"]].kind == "classes"]
    shares = np.array([0.3, 0.2, 0.16, 0.14, 0.12, 0.08])[(np.arange(6) - columns["user"][:, None]) % 6]
    vectors = np.column_stack([1 - columns["score"], shares * columns["score"][:, None]])
    of_seven = columns | {"label": label * (1 + columns["user"] % 6), "score": [*vectors]}
    means = evaluate(of_seven, partitions, classes=range(7), **settings).rows("metrics", head="all")
    rows += [row for row in means if METRICS[row["metric"]].needs == "classes"]
    assert sorted(row["metric"] for row in rows) == sorted(METRICS)
    return {(row["metric"], field): row[field] for row in rows for field in fields}


def assert_well_formed(result):
    for name, table in result.tables.items():
        for field in table.schema:
            if pa.types.is_floating(field.type):
                assert not pc.any(pc.is_nan(table[field.name])).as_py(), (name, field.name)
    for row in result.table("metrics").to_pylist():
        if row["value"] is None:
            assert row["note"], row
            assert {row[field] for field in NUMBERS} == {None}, row
            continue
        assert np.isfinite(row["value"]), row
        assert row["note"] in (None, FEW_UNITS, TOO_FEW_UNITS), row
        assert row["note"] != TOO_FEW_UNITS or row["ci_lower"] is None, row
        for low, high in ((row["value_min"], row["value_max"]), (row["ci_lower"], row["ci_upper"])):
            assert (low, high) == (None, None) or low <= row["value"] <= high < np.inf, row
        if row["metric"] == "brier" and row["ci_upper"] is not None:
            assert row["ci_upper"] <= max(1, row["value"]), row


@seeded(150)
@given(samples(both_classes=False), st.sampled_from([2, 4096]), st.booleans(), st.integers(0, 1000))
def test_a_value_is_finite_and_inside_its_ranges_or_null_with_a_note(sample, bins, exact, seed):
    random, size = np.random.default_rng(seed), len(sample.labels)
    user, shop, decision = random.integers(0, 2, (3, size))
    columns = {"score": sample.scores, "user": user, "shop": shop, "decision": decision}
    columns["label"] = pa.array(sample.labels, mask=random.random(size) < 0.2)
    weight = None if sample.weights is None else "weight"
    columns |= {weight: sample.weights} if weight else {}
    settings = {"bins": bins, "exact": exact, "tolerance": 1, "weight": weight, "range_rows": 4}
    assert_well_formed(
        evaluate(columns, 2, segment=("shop",), prediction="decision", **settings, **EVERYTHING)
    )


@pytest.mark.parametrize("mode", MODES)
def test_order_and_partitions_change_nothing(mode):
    shuffled = np.array_split(np.random.default_rng(0).permutation(600), 7)
    assert numbers(ROWS, shuffled, **mode) == pytest.approx(numbers(ROWS, **mode), abs=1e-12)


@pytest.mark.parametrize("mode", MODES)
def test_frequency_weights_equal_repeated_rows(mode):
    repeated = {name: column.repeat(WEIGHTS) for name, column in ROWS.items()}
    weighted = numbers(ROWS | {"w": WEIGHTS}, weight="w", weight_kind="frequency", **mode)
    assert weighted == pytest.approx(numbers(repeated, **mode), abs=1e-12)


@pytest.mark.parametrize("factor", [1000, 1e-6])
@pytest.mark.parametrize("mode", MODES)
def test_scaling_sampling_weights_changes_no_value_and_no_interval(mode, factor):
    scaled = numbers(ROWS | {"w": WEIGHTS * factor}, weight="w", **mode)
    assert scaled == pytest.approx(numbers(ROWS | {"w": WEIGHTS}, weight="w", **mode), abs=1e-12)


def test_equal_sampling_weights_equal_none():
    assert numbers(ROWS | {"w": np.full(600, 7.0)}, weight="w") == pytest.approx(numbers(ROWS), abs=1e-12)


def test_a_segment_equals_its_rows_alone_whatever_shares_its_block():
    shop = np.digitize(np.arange(600), [150, 160, 380])
    together = evaluate(ROWS | {"shop": shop}, segment=("shop",), **EVERYTHING)
    alone = evaluate({name: column[shop == 2] for name, column in ROWS.items()}, **EVERYTHING)
    unnamed = dict.fromkeys(["segment", "segment_values", "slicing", "segment_value"])
    for table in alone.tables:
        for ours, theirs in zip(together.rows(table, segment="shop=2"), alone.rows(table), strict=True):
            assert ours | unnamed == pytest.approx(theirs | unnamed, abs=1e-12)


def test_a_better_model_moves_each_metric_in_its_declared_direction():
    good = numbers(ROWS, fields=["value"])
    bad = numbers(ROWS | {"score": 1 - np.roll(SCORES, 1)}, fields=["value"])
    for name, metric in METRICS.items():
        if metric.better != "neither" and metric.kind != "balance":
            assert (good[name, "value"] > bad[name, "value"]) == (metric.better == "higher"), name


def test_rescaling_scores_keeps_ranking_metrics_and_voids_probability_metrics():
    # With units, the intervals also depend a little on where the coarse bins fall.
    before, after = numbers(ROWS, unit=""), numbers(ROWS | {"score": 300 + 500 * SCORES}, unit="")
    for (name, field), value in after.items():
        if METRICS[name].kind not in ("threshold", "classes", "means"):
            expected = None if METRICS[name].kind == "probability" else before[name, field]
            assert value == pytest.approx(expected), name


def test_unlabelled_rows_change_only_the_metrics_of_all_rows():
    late = {name: np.tile(column, 2) for name, column in ROWS.items()}
    late["label"] = pa.array(late["label"], mask=np.arange(1200) >= 600)
    late["score"][600:] /= 3
    before, after = numbers(ROWS, bins=64, tolerance=1), numbers(late, bins=64, tolerance=1)
    assert {name for name, field in before if before[name, field] != after[name, field]} == {
        "flagged_rate",
        "label_coverage",
    }
    assert after["label_coverage", "value"] == 0.5
    assert after["flagged_rate", "value"] == np.mean(late["score"] >= 0.5)


def test_every_metric_but_the_counts_has_an_interval():
    intervals = numbers(ROWS, fields=["ci_lower"])
    without = {name for name in METRICS if intervals[name, "ci_lower"] is None}
    assert without == {"group_auc_used", "group_auc_skipped"}
