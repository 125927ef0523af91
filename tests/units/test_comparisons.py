"""Comparisons of models whose rows share units, and of the arms of A/B tests."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.counts.hashing import buckets_of
from binmetrics_spark.sources.values import unit_hashes
from binmetrics_spark.tables.metric_rows import TOO_FEW_UNITS
from tests.metrics.oracles import delong_variance, pair_outcomes
from tests.report.results import compared, printed
from tests.support.files import assert_same_tables, row_of, rows_of, run_of, write
from tests.support.jobs import compare, in_tasks
from tests.support.shapes import SHAPES
from tests.units.repeated import (
    as_arms,
    down_sampled,
    false_winners,
    repeated_users,
    samples,
    with_late_labels,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = pd.DataFrame(repeated_users(np.random.default_rng(0), 4000, most_rows=30))
ARMS = pd.DataFrame(as_arms(dict(ROWS))).assign(request=np.arange(len(ROWS)), country=ROWS.user // 2 % 3)
AB = {"model_column": "version", "baseline": "old", "threshold": 0.3}
FORMULAS = {
    "roc_auc": sk.roc_auc_score,
    "average_precision": sk.average_precision_score,
    "log_loss": sk.log_loss,
    "brier": sk.brier_score_loss,
    "normalized_entropy": lambda y, p: sk.log_loss(y, p) / sk.log_loss(y, np.full(len(y), y.mean())),
    "calibration_distance": lambda y, p: abs(p.sum() / y.sum() - 1),
    "accuracy": lambda y, p: np.mean(y == (p >= 0.3)),
    "precision": lambda y, p: y[p >= 0.3].mean(),
    "recall": lambda y, p: np.mean(p[y == 1] >= 0.3),
}


def standard_error(row):
    return row["difference"] / row["z"]


def jackknife_error(rows, difference):
    bucket = buckets_of(unit_hashes(pa.array(rows.user)))
    return np.sqrt(31 * np.var([difference(rows[bucket != number]) for number in range(32)]))


def warnings(result):
    return " ".join(run_of(result, "compare")["warnings"])


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "normalized_entropy", "recall"])
def test_a_paired_error_is_the_jackknifes_even_for_models_that_differ_by_less_than_a_bin(metric):
    rows = ROWS.assign(new=expit(0.9 * logit(ROWS.old) + 0.1 * logit(ROWS.new)))
    formula = FORMULAS[metric]
    expected = jackknife_error(rows, lambda own: formula(own.label, own.new) - formula(own.label, own.old))
    found = compare(dict(rows), 2, unit="user", threshold=0.3, range_rows=5000).row(
        "comparison", metric=metric
    )
    assert (found["paired"], standard_error(found)) == (True, pytest.approx(expected, rel=0.05))


@pytest.mark.parametrize("metric", ["normalized_entropy", "calibration_distance"])
def test_the_new_paired_tests_have_the_error_of_leaving_out_each_row(metric):
    rows = ROWS.drop_duplicates("user").head(600)
    labels, old, new = rows.label.to_numpy(), rows.old.to_numpy(), expit(logit(rows.new.to_numpy()) + 1.5)

    def entropy_change(y, p, q):
        losses = np.log(np.where(y, p, 1 - p)) - np.log(np.where(y, q, 1 - q))
        return losses.mean() / (-y.mean() * np.log(y.mean()) - (1 - y.mean()) * np.log(1 - y.mean()))

    change = entropy_change if metric == "normalized_entropy" else lambda y, p, q: (q - p).sum() / y.sum()
    left_out = [change(*(np.delete(values, row) for values in (labels, old, new))) for row in range(600)]
    found = compare({"label": labels, "old": old, "new": new}).row("comparison", metric=metric)
    values = [FORMULAS[metric](labels, scores) for scores in (new, old)]
    assert [found["value"], found["baseline_value"], found["verdict"]] == [
        *map(pytest.approx, values),
        "worse",
    ]
    if metric == "normalized_entropy":
        assert standard_error(found) == pytest.approx(np.sqrt(599 * np.var(left_out)), rel=0.03)
    else:
        assert standard_error(found) >= 0.97 * np.sqrt(599 * np.var(left_out))


def test_ratios_that_are_equally_far_from_1_on_either_side_do_not_differ():
    labels, scores = SHAPES["click-through"](20_000)
    result = compare({"label": labels, "old": 0.98 * scores, "new": 1.02 * scores})
    assert result.row("comparison", metric="calibration_distance")["verdict"] == "no clear difference"


def test_a_file_that_gives_group_gives_compare_its_unit(tmp_path):
    (tmp_path / "all.toml").write_text('score = ["old", "new"]\ngroup = "user"\n')
    expected = bm.compare(ROWS, score=["old", "new"], unit="user")
    assert_same_tables(bm.compare(ROWS, config=tmp_path / "all.toml"), expected, ["comparison"])


@pytest.mark.parametrize("settings", [{}, {"id": "request"}, {"id": "user"}])
def test_arms_are_compared_unpaired(settings):
    result = bm.compare(ARMS, segment="country", **AB, **settings)
    new, old = (ARMS[ARMS.version == name] for name in ("new", "old"))
    for row in rows_of(result, "comparison"):
        values = [FORMULAS[row["metric"]](arm.label, arm.score) for arm in (new, old)]
        assert [row["value"], row["baseline_value"]] == pytest.approx(values, abs=2e-4), row["metric"]
        assert (row["paired"], row["rows"]) == (False, len(ARMS))
    assert len(rows_of(result, "comparison")) == len(FORMULAS)
    assert not warnings(result)
    text = printed(result._tables, "compare")
    assert "unpaired: new and old served different rows" in text
    assert ("column in --id" in text) == (not settings)


def test_arms_in_two_columns_equal_those_in_one():
    wide = ARMS.assign(**{name: ARMS.score.where(ARMS.version == name) for name in ("old", "new")})
    expected = bm.compare(ARMS, unit="user", **AB)
    assert_same_tables(
        bm.compare(wide, score=["old", "new"], threshold=0.3, unit="user"), expected, ["comparison"]
    )


def test_the_unpaired_test_of_auc_is_delongs():
    rows = ARMS.head(1500)
    outcomes = [
        pair_outcomes(arm.label.to_numpy(), arm.score.to_numpy()) for _, arm in rows.groupby("version")
    ]
    z = (outcomes[0].mean() - outcomes[1].mean()) / np.sqrt(sum(map(delong_variance, outcomes)))
    found = row_of(bm.compare(rows, **AB), "comparison", metric="roc_auc")
    assert (found["z"], found["p_value"]) == pytest.approx((z, 2 * norm.sf(abs(z))))


def test_the_unpaired_interval_of_a_rate_ends_where_newcombes_test_does():
    """Example (a) of his 1998 paper: 56 of 70 against 48 of 80 gives 0.0524 to 0.3339."""
    found = np.repeat([1, 0, 1, 0], [56, 14, 48, 32])
    rows = pa.table({"label": [1] * 150, "score": found * 1.0, "version": ["new"] * 70 + ["old"] * 80})
    row = row_of(bm.compare(rows, **AB), "comparison", metric="recall")
    assert row["difference"] - norm.ppf(0.975) * standard_error(row) == pytest.approx(0.0524, abs=1e-4)


def test_arms_whose_bins_are_too_coarse_are_sorted():
    found = row_of(bm.compare(ARMS, bins=4, **AB), "comparison", metric="roc_auc")
    expected = [sk.roc_auc_score(arm.label, arm.score) for _, arm in ARMS.groupby("version")]
    assert [found["value"], found["baseline_value"]] == pytest.approx(expected, abs=1e-12)


def test_a_shadow_model_and_an_arm_in_one_log_are_each_compared_as_if_alone(engine):
    old = ARMS[ARMS.version == "old"]
    shadow = old.assign(version="shadow", score=ROWS.new[old.index])
    arms = ARMS.assign(request=ARMS.request.astype("Int64").mask(ARMS.request % 50 == 0))
    settings = AB | {"id": "request", "unit": "user", "segment": "country", "bins": 8}
    with in_tasks(2):
        together = bm.compare(pd.concat([arms, shadow]), engine=engine, **settings).to_pandas("comparison")
    for model, rows in (("new", arms), ("shadow", pd.concat([arms[arms.version == "old"], shadow]))):
        alone = bm.compare(rows, engine="local", **settings).to_pandas("comparison")
        found, expected = (
            table[table.model == model].sort_values(["segment", "metric"], ignore_index=True)
            for table in (together, alone)
        )
        assert set(found.paired) == {model == "shadow"}
        pd.testing.assert_frame_equal(found, expected)


def test_labels_that_are_kept_apart_reach_both_arms():
    labels, rows = ARMS[["request", "label"]], ARMS.drop(columns="label")
    joined = bm.compare(rows, labels=labels, id="request", unit="user", **AB)
    assert_same_tables(joined, bm.compare(ARMS, unit="user", **AB), ["comparison"])


def test_a_segment_of_one_arm_alone_gets_no_verdict():
    rows = ARMS.assign(country=np.where(ARMS.user < 200, ARMS.version, "both"))
    result = bm.compare(rows, segment="country", **AB)
    for segment in ("country=old", "country=new"):
        found = {(row["verdict"], row["note"]) for row in rows_of(result, "comparison", segment=segment)}
        assert found == {(None, "only one of the models has labelled rows")}


def test_units_in_both_arms_are_named_and_their_covariance_counts():
    rows = ARMS.assign(version=np.where(ARMS.request % 2, "new", "old"), score=ROWS.old)
    result = bm.compare(rows, unit="user", **AB)
    new, old = (set(rows.user[rows.version == name]) for name in ("new", "old"))
    assert f"the arms of the A/B test overlap: about {len(new & old) / len(new):.1%} of" in warnings(result)

    def difference(own):
        return np.subtract(*(sk.log_loss(arm.label, arm.score) for _, arm in own.groupby("version")))

    found = standard_error(row_of(result, "comparison", metric="log_loss"))
    assert found == pytest.approx(jackknife_error(rows, difference), rel=0.05)


@pytest.mark.parametrize(("setting", "advice"), [("segment", "segments"), ("period", "periods")])
def test_arms_with_another_mix_are_named(setting, advice):
    assert not warnings(bm.compare(ARMS, unit="user", **AB, **{setting: "country"}))
    skewed = ARMS[(ARMS.version == "old") | (ARMS.country > 0) | (ARMS.user % 5 < 2)]
    found = warnings(bm.compare(skewed, unit="user", **AB, **{setting: "country"}))
    assert "the traffic was not split evenly" in found
    assert f"within single {advice}" in found


@pytest.mark.parametrize("is_long", [True, False])
def test_a_night_of_an_ab_test_reads_its_new_files_and_equals_a_first_run(is_long, tmp_path):
    """The first day alone has another mix, and only there do some users of the third see the other arm."""
    days = {
        "01": ARMS[ARMS.user < 2000],
        "08": ARMS[ARMS.user.between(2000, 2999)],
        "15": ARMS[ARMS.user >= 3000],
    }
    days["01"] = days["01"].query("version == 'old' or user % 5 < 2")
    days["15"] = pd.concat(
        [days["15"], days["01"].query("version == 'old' and user < 90").assign(version="new")]
    )
    days["22"] = days["08"]
    settings = {"unit": "user", "period": "day", **(AB if is_long else {"score": ["old", "new"]})}

    def log(day, rows):
        wide = {name: rows.score.where(rows.version == name) for name in ("old", "new")}
        table = pa.Table.from_pandas(rows if is_long else rows.assign(**wide), preserve_index=False)
        write(tmp_path / f"in/day=2026-06-{day}/part.parquet", table)

    def night(**more):
        found = bm.compare(tmp_path / "in", output=tmp_path / "out", **settings, **more)
        first = bm.compare(tmp_path / "in", **settings, **more)
        assert_same_tables(found, first, ["comparison"])
        assert warnings(found) == warnings(first)
        kinds = [kind for kind in ("overlap", "not split evenly") if kind in warnings(found)]
        return run_of(found, "compare")["files_read"], kinds

    nights = [log(day, rows) or night() for day, rows in days.items()]
    mix, both = ["not split evenly"], ["overlap", "not split evenly"]
    assert nights == [(1, []), (1, mix), (1, both), (1, both)]
    assert night() == (0, both)
    assert night(since="2026-06-08") == (3, [])
    assert night() == (1, both)
    log("15", ARMS[ARMS.user >= 3000])
    assert night() == (4, mix)


@pytest.mark.parametrize("by_folder", [True, False])
def test_an_arm_comes_and_goes_with_the_range(engine, by_folder, tmp_path):
    reader = "spark" if engine == "spark" and not by_folder else "auto"
    settings, logged = AB | {"period": "day", "engine": engine, "reader": reader}, []
    for day, arm in (("01", "retired"), ("08", "new"), ("15", "new")):
        rows = ARMS.assign(version=ARMS.version.replace("new", arm), day=f"2026-06-{day}").sample(
            3000, random_state=int(day)
        )
        logged.append(rows)
        name = f"day=2026-06-{day}/part" if by_folder else day
        write(tmp_path / f"in/{name}.parquet", pa.Table.from_pandas(rows, preserve_index=False))
        if day == "08":
            bm.compare(tmp_path / "in", output=tmp_path / "out", since="2026-06-02", **settings)
    for since, files, models in (("02", 1, {"new"}), ("09", 0, {"new"}), ("01", 3, {"new", "retired"})):
        found = bm.compare(tmp_path / "in", output=tmp_path / "out", since=f"2026-06-{since}", **settings)
        rows = pd.concat(logged)
        expected = bm.compare(rows[rows.day >= f"2026-06-{since}"], period="day", engine="local", **AB)
        assert_same_tables(found, expected, ["comparison"])
        assert run_of(found, "compare")["files_read"] == files
        assert set(found.to_pandas("comparison").model) == models


@pytest.mark.parametrize("is_paired", [True, False])
def test_too_few_units_give_no_verdict(is_paired):
    rows, settings = (ROWS, {"score": ["old", "new"]}) if is_paired else (ARMS, AB | {"score": "score"})
    tables = compared(dict(rows.assign(user=rows.user % 2)), unit="user", **settings)
    found = tables.read("comparison").to_pandas()
    assert (found.verdict.isna().all(), found.ci_lower.isna().all(), set(found.note)) == (
        True,
        True,
        {TOO_FEW_UNITS},
    )
    assert "new cannot be compared with old: no interval" in printed(tables, "compare")


DESIGNS = {
    "as it is": lambda: (samples(1, 1000, 3000), {}),
    "weights": lambda: (down_sampled(samples(2, 1000, 3000), 12), {"weight": "w"}),
    "late labels": lambda: (with_late_labels(samples(3, 1000, 3000), 13), {}),
    "one row a unit": lambda: (samples(4, 1000, 3000, 1), {}),
    "one row, no unit": lambda: (samples(4, 1000, 3000, 1), {"unit": ""}),
    "300 users": lambda: (samples(5, 1000, 300), {}),
    "30 users": lambda: (samples(6, 1000, 30), {}),
}


@pytest.mark.simulation
@pytest.mark.parametrize("is_paired", [True, False], ids=["paired", "unpaired"])
@pytest.mark.parametrize("design", DESIGNS)
def test_equal_models_get_a_winner_in_at_most_7_percent(design, is_paired):
    rows, settings = DESIGNS[design]()
    shares = false_winners(rows, is_paired, **{"unit": "user"} | settings)
    print((100 * shares).round(1).to_dict())
    assert len(shares) == len(FORMULAS)
    assert shares.max() <= 0.07


@pytest.mark.simulation
def test_a_fair_split_is_seldom_called_unfair():
    logs = (as_arms(repeated_users(np.random.default_rng(seed), 3000)) for seed in range(200))
    tables = (pa.table(rows | {"country": rows["user"] // 2 % 8}) for rows in logs)
    warned = [bool(warnings(bm.compare(rows, unit="user", segment="country", **AB))) for rows in tables]
    print(f"warned: {np.mean(warned)}")
    assert np.mean(warned) <= 0.03
