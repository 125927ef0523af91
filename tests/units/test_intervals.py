"""Intervals when rows share a unit: against formulas, and how often they hold the truth."""

import gc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import chi2, norm, rankdata, t
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.counts.hashing import buckets_of
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.report.html import render_report
from binmetrics_spark.report.notebook import render_summary
from binmetrics_spark.sources.values import unit_hashes
from binmetrics_spark.tables.metric_rows import FEW_UNITS, TOO_FEW_UNITS
from tests.report.results import evaluated, printed, text_of
from tests.support.files import assert_same_tables, write
from tests.support.jobs import evaluate
from tests.units.repeated import (
    coverage,
    down_sampled,
    intervals_of,
    repeated_users,
    samples,
    true_values,
    with_late_labels,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = repeated_users(np.random.default_rng(0), 3000)
OLD = {"score": "old", "threshold": 0.3}


def standard_error(row):
    """Of an interval that is symmetric, or nearly so."""
    freedom = row["degrees_of_freedom"]
    return (row["ci_upper"] - row["ci_lower"]) / 2 / (t(freedom) if freedom else norm).ppf(0.975)


def obuchowski_variance(user, labels, scores):
    """Biometrics 53 (1997), with each cluster's sums of placements."""
    is_positive, ranks = labels == 1, rankdata(scores)
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    of_positives = (ranks[is_positive] - rankdata(scores[is_positive])) / negatives
    of_negatives = 1 - (ranks[~is_positive] - rankdata(scores[~is_positive])) / positives
    auc, clusters = of_positives.mean(), user.max() + 1
    d10 = np.bincount(user[is_positive], of_positives - auc, clusters)
    d01 = np.bincount(user[~is_positive], of_negatives - auc, clusters)
    with_positives, with_negatives = (len(np.unique(user[own])) for own in (is_positive, ~is_positive))
    s10 = with_positives / (with_positives - 1) / positives * d10 @ d10
    s01 = with_negatives / (with_negatives - 1) / negatives * d01 @ d01
    s11 = clusters / (clusters - 1) * d10 @ d01
    return s10 / positives + s01 / negatives + 2 * s11 / (positives * negatives)


def test_the_error_of_auc_is_obuchowskis_within_the_jackknifes_noise():
    """Each renaming of the users fills the buckets anew, and gives a variance of 31 degrees of freedom."""
    rows, renamings = repeated_users(np.random.default_rng(1), 20_000), 16
    expected = obuchowski_variance(rows["user"], rows["label"], rows["old"])
    found = (
        evaluate(rows | {"user": rows["user"] + 10**6 * shift}, unit="user", **OLD)
        for shift in range(renamings)
    )
    ratios = np.array([standard_error(result.metric("roc_auc")) ** 2 for result in found]) / expected
    print(f"standard errors over Obuchowski's: {np.sqrt([ratios.min(), ratios.mean(), ratios.max()])}")
    low, high = chi2.interval(0.999, 31)
    assert ((low < 31 * ratios) & (31 * ratios < high)).all()
    low, high = chi2.interval(0.99, 31 * renamings)
    assert low < 31 * ratios.sum() < high
    assert standard_error(evaluate(rows, **OLD).metric("roc_auc")) ** 2 < expected / 5


def test_outliers_that_use_up_the_buckets_bins_leave_no_narrow_interval():
    random, scores = np.random.default_rng(0), 0.3 + ROWS["old"] / 1000
    scores = np.where(random.random(len(scores)) < 0.01, 10 ** random.uniform(-200, 0, len(scores)), scores)
    found = standard_error(evaluate(ROWS | {"old": scores}, unit="user", **OLD).metric("roc_auc"))
    assert found**2 >= obuchowski_variance(ROWS["user"], ROWS["label"], scores)


@pytest.mark.parametrize("weight", [None, "amount"])
def test_an_error_is_that_of_leaving_out_each_bucket(weight):
    rows = pd.DataFrame(repeated_users(np.random.default_rng(2), 6000, most_rows=30))
    rows = rows.assign(bucket=buckets_of(unit_hashes(pa.array(rows.user))), flag=rows.old >= 0.3, one=1)
    formulas = {
        "roc_auc": lambda own, w: sk.roc_auc_score(own.label, own.old, sample_weight=w),
        "log_loss": lambda own, w: sk.log_loss(own.label, own.old, sample_weight=w),
        "mcc": lambda own, w: sk.matthews_corrcoef(own.label, own.flag, sample_weight=w),
        "calibration_ratio": lambda own, w: w @ own.old / (w @ own.label),
    }
    result = evaluate(rows.to_dict("series"), 3, unit="user", weight=weight, **OLD)
    for name, formula in formulas.items():
        rest = (rows[rows.bucket != bucket] for bucket in range(32))
        expected = np.sqrt(31 * np.var([formula(own, own[weight or "one"]) for own in rest]))
        assert standard_error(result.metric(name)) == pytest.approx(expected, rel=0.03), name


def test_rows_as_units_give_the_error_of_leaving_out_each_row():
    rows = pd.DataFrame(repeated_users(np.random.default_rng(3), 1500, most_rows=1))
    labels, scores, amounts = (rows[name].to_numpy() for name in ("label", "old", "amount"))

    def values(kept):
        y, p, flagged = labels[kept], scores[kept], scores[kept] >= 0.3
        tn, fp, fn, tp = np.bincount(2 * y + flagged)
        entropy = -y.mean() * np.log(y.mean()) - (1 - y.mean()) * np.log(1 - y.mean())
        return {
            "f_beta": 5 * tp / (5 * tp + 4 * fn + fp),
            "balanced_accuracy": (tp / (tp + fn) + tn / (tn + fp)) / 2,
            "mcc": np.corrcoef(y, flagged)[0, 1],
            "normalized_entropy": -np.log(np.where(y, p, 1 - p)).mean() / entropy,
            "amount_recall": amounts[kept] @ (y * flagged) / (amounts[kept] @ y),
        }

    expected = np.sqrt(1499 * pd.DataFrame(values(np.arange(1500) != row) for row in range(1500)).var(ddof=0))
    result = evaluate(rows.to_dict("series"), amount="amount", **OLD)
    assert {name: standard_error(result.metric(name)) for name in expected.index} == pytest.approx(
        expected.to_dict(), rel=0.03
    )


def test_only_intervals_change_and_unit_is_group_unless_it_is_empty():
    plain, by_group, by_unit = (
        evaluate(ROWS, group="user", **OLD, **unit) for unit in ({"unit": ""}, {}, {"unit": "user"})
    )
    assert_same_tables(by_group.result, by_unit.result)
    bins, of_units = (each.result.to_arrow("calibration") for each in (plain, by_unit))
    assert of_units["ci_lower"].null_count == len(of_units)
    assert bins.drop(["ci_lower", "ci_upper"]) == of_units.drop(["ci_lower", "ci_upper"])
    assert_same_tables(
        plain.result,
        by_unit.result,
        plain.tables.keys() - {"metrics", "summary", "operating_points", "calibration"},
    )
    for before, after in zip(*(each.rows("operating_points") for each in (plain, by_unit)), strict=True):
        assert [after[name] for name in ("threshold", "value")] == [before["threshold"], before["value"]]
        assert after["ci_upper"] - after["ci_lower"] > before["ci_upper"] - before["ci_lower"]
    for before, after in zip(plain.rows("metrics"), by_unit.rows("metrics"), strict=True):
        assert (before["metric"], before["value"]) == (
            after["metric"],
            pytest.approx(after["value"], rel=1e-12),
        )
        assert (after["ci_lower"] is None) == (after["metric"] in ("group_auc_used", "group_auc_skipped"))
    assert standard_error(by_unit.metric("roc_auc")) > 2 * standard_error(plain.metric("roc_auc"))


def test_a_blocks_arrays_are_freed_without_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is MetricInput for each in gc.get_objects())
        evaluate(ROWS, group="user", amount="amount", max_fpr=0.1, **OLD)
        assert sum(type(each) is MetricInput for each in gc.get_objects()) == before
    finally:
        gc.enable()


def test_a_second_scan_keeps_the_design_effect():
    binned, exact = (evaluate(ROWS, unit="user", exact=exact, **OLD) for exact in (False, True))
    assert exact.rescanned
    assert standard_error(exact.metric("roc_auc")) == pytest.approx(
        standard_error(binned.metric("roc_auc")), 1e-3
    )


@pytest.mark.parametrize("missing", [None, "", np.nan])
def test_a_row_without_a_unit_is_a_unit_of_its_own(missing):
    nobody = ROWS | {"user": pa.array([missing] * len(ROWS["user"]))}
    assert_same_tables(evaluate(nobody, unit="user", **OLD).result, evaluate(ROWS, **OLD).result)


def test_rows_with_and_without_a_unit_add_their_noise():
    rows = repeated_users(np.random.default_rng(4), 20_000, most_rows=2)
    is_known = rows["user"] % 2 == 0
    twice = {name: np.append(values, values[is_known]) for name, values in rows.items()}
    unit = np.where(twice["user"] % 2 == 0, twice["user"], 10**6 + np.arange(len(twice["user"])))
    residuals = np.bincount(np.unique(unit, return_inverse=True)[1], twice["label"] - twice["label"].mean())
    result = evaluate(twice | {"user": pa.array(twice["user"], mask=unit >= 10**6)}, unit="user", **OLD)
    expected = np.sqrt(residuals @ residuals) / len(unit)
    assert standard_error(result.metric("positive_rate")) == pytest.approx(expected, rel=0.25)


def test_few_rows_without_a_unit_may_hold_all_the_noise():
    random, is_anonymous = np.random.default_rng(7), np.arange(100_000) % 20 == 0
    rows = {
        "label": random.random(100_000) < 0.1,
        "score": random.random(100_000) * (0.4 + 0.6 * is_anonymous),
    }
    rows["user"] = pa.array(np.arange(100_000), mask=is_anonymous)
    plain, by_unit = (evaluate(rows, unit=unit).metric("fpr") for unit in ("", "user"))
    assert standard_error(by_unit) == pytest.approx(standard_error(plain), rel=0.1)


@pytest.mark.parametrize(
    "kind", [pa.int32(), pa.uint64(), pa.float64(), pa.string(), pa.decimal128(22, 2), "dictionary"]
)
def test_a_unit_is_the_same_whatever_its_type_in_each_file(tmp_path, kind):
    table = pa.table(ROWS | {"user": ROWS["user"] - (0 if kind == pa.uint64() else 1500)})
    users = (
        table["user"].cast(pa.string()).dictionary_encode()
        if kind == "dictionary"
        else table["user"].cast(kind)
    )
    write(tmp_path / "a.parquet", table.take(np.arange(0, len(table), 2)))
    write(tmp_path / "b.parquet", table.set_column(0, "user", users).take(np.arange(1, len(table), 2)))
    assert_same_tables(bm.evaluate(tmp_path, unit="user", **OLD), bm.evaluate(table, unit="user", **OLD))


def test_a_missing_or_nested_column_is_refused(tmp_path):
    write(tmp_path / "a.parquet", pa.table(ROWS))
    write(tmp_path / "b.parquet", pa.table(ROWS).drop_columns("user"))
    jobs = {bm.evaluate: OLD, bm.compare: {"score": ["old", "new"]}, bm.diagnose: OLD | {"feature": "amount"}}
    for job, settings in jobs.items():
        with pytest.raises(bm.InputError, match=r'b\.parquet.*"user"|"user".*b\.parquet'):
            job(tmp_path, unit="user", **settings)
    with pytest.raises(bm.InputError, match="not single values"):
        evaluate({"label": [0, 1], "score": [0.1, 0.2], "user": [[1], [2]]}, unit="user")


@pytest.mark.parametrize(
    ("user", "note"),
    [
        (ROWS["user"] * 0, TOO_FEW_UNITS),
        (ROWS["user"] % 2, TOO_FEW_UNITS),
        (np.where(np.arange(len(ROWS["user"])) % 5 < 3, -1, ROWS["user"]), TOO_FEW_UNITS),
        (np.arange(len(ROWS["user"])) % 8, FEW_UNITS),
    ],
    ids=["one", "two", "one has most rows", "eight"],
)
def test_few_units_give_a_rough_interval_or_none(user, note):
    for row in evaluate(ROWS | {"user": user}, unit="user", **OLD).rows("metrics"):
        assert (row["note"], row["ci_lower"] is None) == (note, note == TOO_FEW_UNITS), row["metric"]


def test_one_unit_with_most_of_the_positives_leaves_recall_no_narrow_interval():
    labels = np.append(np.ones(400), np.arange(100_000) % 2500 == 0).astype(int)
    scores = np.append(np.full(400, 0.9), np.arange(100_000) % 5000 == 0)
    rows = {"label": labels, "score": scores, "user": np.append(np.zeros(400), np.arange(100_000) + 1)}
    recall = evaluate(rows, unit="user").metric("recall")
    assert (recall["value"], recall["ci_lower"], recall["note"]) == (420 / 440, None, TOO_FEW_UNITS)


def test_a_rate_of_0_rests_on_the_units_and_not_on_their_rows():
    rows = {"label": np.zeros(100_000, int), "score": np.zeros(100_000), "user": np.arange(100_000) // 100}
    upper = evaluate(rows, unit="user").metric("fpr")["ci_upper"]
    assert upper == pytest.approx(3.84 / 1000, rel=0.6)


def test_rare_independent_events_keep_their_interval():
    rows = {
        "label": np.zeros(50_000, int),
        "score": 1.0 * (np.arange(50_000) == 7),
        "user": np.arange(50_000),
    }
    plain, by_unit = (evaluate(rows, unit=unit).metric("fpr") for unit in ("", "user"))
    assert by_unit["ci_upper"] == pytest.approx(plain["ci_upper"], rel=0.1)


def test_the_means_of_many_classes_allow_for_units():
    """Every row comes 9 times, which tells no more than the rows themselves."""
    random = np.random.default_rng(5)
    labels = random.integers(4, size=3000)
    rows = {"label": labels, "guess": np.where(random.random(3000) < 0.7, labels, 0), "user": np.arange(3000)}
    once = evaluate(rows, score=(), prediction="guess")
    repeated = {name: values.repeat(9) for name, values in rows.items()}
    by_unit = evaluate(repeated, score=(), prediction="guess", unit="user")
    draws = (random.integers(3000, size=3000) for _ in range(200))
    f1 = [sk.f1_score(labels[drawn], rows["guess"][drawn], average="macro") for drawn in draws]
    assert standard_error(once.metric("macro_f1")) == pytest.approx(np.std(f1), rel=0.15)
    for name in ("accuracy", "majority_accuracy", "macro_f1", "weighted_precision"):
        assert standard_error(by_unit.metric(name)) == pytest.approx(
            standard_error(once.metric(name)), rel=0.35
        )


def test_the_summaries_say_once_what_is_taken_as_independent():
    for unit, words in (("", "take rows to be independent"), ("user", "several rows per user")):
        tables = evaluated(ROWS, unit=unit, **OLD)
        pages = (text_of(render(tables)) for render in (render_report, render_summary))
        for text in (printed(tables), printed(tables, is_terminal=True, width=200), *pages):
            assert (text.count(words), "name that column in `unit`" in text) == (1, not unit)


def test_gaps_between_protected_groups_and_segments_that_stand_out_allow_for_units():
    """Shops and groups are dealt out by user, so they differ by chance alone."""
    rows = repeated_users(np.random.default_rng(6), 40_000)
    rows |= {"shop": rows["user"] % 40, "sex": rows["user"] // 40 % 2}
    found = {
        unit: evaluated(rows, segment="shop", protected="sex", unit=unit, **OLD) for unit in ("", "user")
    }
    assert "segment: " in printed(found[""])
    assert "segment: " not in printed(found["user"])
    plain, by_unit = (tables.read("fairness").to_pandas() for tables in found.values())
    assert by_unit.value.tolist() == pytest.approx(plain.value.tolist())
    assert ((by_unit.ci_upper - by_unit.ci_lower) > 1.5 * (plain.ci_upper - plain.ci_lower)).all()
    assert "no gap between the groups' rates is beyond chance" in printed(found["user"])

    rows["old"] = np.where(rows["shop"] == 7, np.random.default_rng(0).permutation(rows["old"]), rows["old"])
    assert "shop=7 is ranked worse" in printed(evaluated(rows, segment="shop", unit="user", **OLD))


def test_a_protected_group_of_few_units_leaves_the_gaps_without_an_interval():
    rows = ROWS | {"sex": ROWS["user"] == np.bincount(ROWS["user"]).argmax()}
    tables = evaluated(rows, protected="sex", unit="user", **OLD)
    gaps = tables.read("fairness").to_pandas().dropna(subset="value")
    assert (set(gaps.note), gaps.ci_lower.isna().all()) == ({TOO_FEW_UNITS}, True)
    assert "beyond chance" not in printed(tables)


DESIGNS = {
    "as it is": lambda seed: (samples(seed, 1000, 3000), {"group": "user"}, true_values()),
    "weights": lambda seed: (
        down_sampled(samples(seed, 1000, 3000), seed + 1),
        {"weight": "w"},
        true_values(),
    ),
    "late labels": lambda seed: (
        with_late_labels(samples(seed, 1000, 3000), seed + 1),
        {},
        true_values() | {"label_coverage": 2 / 3},
    ),
    "one row a unit": lambda seed: (samples(seed, 1000, 3000, 1), {}, true_values(1)),
    "one row, no unit": lambda seed: (samples(seed, 1000, 3000, 1), {"unit": ""}, true_values(1)),
}


@pytest.mark.simulation
@pytest.mark.parametrize("design", DESIGNS)
def test_95_percent_intervals_cover_93_to_97_percent(design):
    """Four times 1,000 samples: in one thousand, chance alone takes some of 30 metrics out of that range."""
    first = 100 * [*DESIGNS].index(design)
    drawn = (DESIGNS[design](first + 10 * batch) for batch in range(4))
    found = [coverage(intervals_of(rows, **{"unit": "user"} | more), truths) for rows, more, truths in drawn]
    shares = pd.concat(found, axis=1)
    print((100 * shares.assign(all=shares.mean(axis=1))).round(1).to_string())
    assert len(shares) >= 30
    assert shares.mean(axis=1).between(0.93, 0.97).all()


@pytest.mark.simulation
@pytest.mark.parametrize("users", [300, 30])
def test_the_intervals_of_few_users_are_not_too_narrow(users):
    found = intervals_of(samples(users, 4000, users), group="user")
    shares, given = coverage(found, true_values()), found.ci_lower.notna().groupby(found.metric).mean()
    print((100 * pd.DataFrame({"covered": shares, "given": given})).round(1).to_string())
    assert shares.min() >= 0.93
