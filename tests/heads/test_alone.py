"""Each head's tables equal those of a run of that head alone: on both engines, and night after night."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import binmetrics_spark as bm
from tests.heads.logs import ADS, CLASSES, MODERATION, ads, assert_same_as_alone, by_day, posts
from tests.support.files import assert_same_tables, row_of, run_of, write
from tests.support.jobs import evaluate, in_tasks

SLICED = {"period": "day", "segment": "country", "curve_points": 20}
MODES = [
    {"weight": "weight", "amount": "weight", "protected": "country", "max_fpr": (0.1, 0.3), "top_k": 40},
    {"bins": 8, "exact": True, "range_rows": 300, "group": "user", "grain": ["day", "2d"]},
    {"model_column": "version", "bins": 8, "feature": "weight"},
]


def alone(head, at=None):
    """The settings of one head."""
    if head in CLASSES:
        scores = {"score": f"p_{head}"} if at is None else {"score": "probability", "score_element": at}
        return {"label": "kind", "positive": head, "negative": "*"} | scores
    return {"label": head, "score": f"p_{head}"} | ({"where": "click"} if head == "conversion" else {})


def local(source, **settings):
    return bm.evaluate(source, engine="local", **settings)


@pytest.mark.parametrize("mode", MODES)
def test_several_labels(mode):
    rows = by_day(ads(500, seed) for seed in range(3))
    checks = {"check": ["roc_auc >= 0.8 per country in latest final period"]}
    together = evaluate(rows, 2, **ADS, threshold=[0.4, "conversion=0.2"], **SLICED, **mode, **checks).result
    for head, threshold in (("click", 0.4), ("conversion", 0.2)):
        one = local(rows, **alone(head), threshold=threshold, **SLICED, **mode, **checks)
        assert_same_as_alone(together, head, one)
    assert not any(together.to_arrow("class_balance")["provisional"].to_pylist())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("score", ["probability", [f"p_{name}" for name in CLASSES]])
@pytest.mark.slow
def test_classes(score, mode):
    rows, decided = by_day(posts(500, seed) for seed in range(3)), "model_column" not in mode
    mode = SLICED | mode | ({"prediction": "decision"} if decided else {})
    together = evaluate(rows, 2, **MODERATION | {"score": score}, threshold="hate=0.3", **mode).result
    for at, threshold in ((0, 0.5), (2, 0.3)):
        settings = alone(CLASSES[at], at if score == "probability" else None)
        assert_same_as_alone(together, CLASSES[at], local(rows, **settings, threshold=threshold, **mode))


def test_all_classes_of_logged_decisions_are_as_without_classes():
    rows, settings = posts(500), {"label": "kind", "prediction": "decision", "score": (), "unit": "user"}
    assert_same_as_alone(
        local(rows, **settings, classes=CLASSES),
        "all",
        local(rows, **settings),
        ["metrics", "class_confusion", "class_metrics"],
    )


def test_classes_take_labels_that_are_kept_apart():
    rows = by_day(posts(300, seed) for seed in range(3))
    rows = rows.append_column("id", pa.array(range(900))).append_column("at", rows["day"])
    joined = {"labels": rows.select(["id", "kind", "at"])[:800], "id": "id", "label_time": "at", **SLICED}
    together = local(rows.drop_columns("kind"), **MODERATION, **joined)
    assert_same_as_alone(together, "spam", local(rows.drop_columns("kind"), **alone("spam", 1), **joined))


def test_one_score_may_serve_two_labels_and_one_label_two_scores():
    rows = ads(300)
    result = local(rows, label=["click", "conversion", "click"], score=["p_click", "p_click", "p_conversion"])
    assert_same_as_alone(result, "click", local(rows, label="click", score=["p_click", "p_conversion"]))
    assert_same_as_alone(result, "conversion", local(rows, **alone("conversion") | {"score": "p_click"}))


def with_nulls(rows, name, where):
    return rows.set_column(rows.column_names.index(name), name, pc.if_else(pa.array(where), None, rows[name]))


def test_clicks_that_wait_for_their_conversion_make_only_that_head_provisional():
    rows = with_nulls(ads(1000), "conversion", np.arange(1000) < 500)
    run = evaluate(rows, **ADS)
    assert [run.row("class_balance", head=head)["provisional"] for head in ADS["label"]] == [False, True]
    assert_same_as_alone(run.result, "conversion", local(rows, **alone("conversion")))
    assert sum(line.startswith("counting") for line in run.log) == 1


def test_a_label_that_also_occurs_without_the_other_has_all_rows(tmp_path):
    rows = ads(1000)
    rows = with_nulls(
        rows.append_column("fraud", pc.greater(rows["weight"], 2)), "fraud", np.arange(1000) < 300
    )
    write(tmp_path / "in/f.parquet", rows)
    for files_read in (1, 0):
        result = local(tmp_path / "in", output=tmp_path / "out", label=["click", "fraud"], score=ADS["score"])
        assert_same_as_alone(result, "fraud", local(rows, label="fraud", score="p_conversion"))
        assert run_of(result)["files_read"] == files_read
    assert row_of(result, "class_balance", head="fraud")["provisional"]


def test_a_row_with_neither_score_nor_label_of_a_head_is_not_its_own():
    rows, is_video = ads(600), np.arange(600) % 3 == 0
    rows = rows.append_column("watched", pc.greater(rows["weight"], 2))
    rows = with_nulls(with_nulls(rows, "watched", ~is_video), "p_conversion", ~is_video)
    result = local(rows, label=["click", "watched"], score=ADS["score"])
    assert_same_as_alone(
        result, "watched", local(rows.filter(is_video), label="watched", score="p_conversion")
    )


def write_day(folder, day, rows):
    write(folder / f"day=2026-01-{day:02}/f.parquet", rows)


@pytest.mark.parametrize(
    ("make", "settings", "head"), [(ads, ADS, "conversion"), (posts, MODERATION, "scam")]
)
def test_nights_equal_one_run(make, settings, head, tmp_path):
    for days in ([*range(1, 16)], [16], [3, 17]):
        for day in days:
            for folder in ("in", "seen"):
                write_day(tmp_path / folder, day, make(150, seed=day + len(days)))
        result = local(tmp_path / "in", output=tmp_path / "out", **settings, **SLICED)
        assert run_of(result)["files_read"] == len(days)
        shutil.rmtree(tmp_path / "in/day=2026-01-01", ignore_errors=True)
    assert_same_tables(result, local(tmp_path / "seen", **settings, **SLICED))
    assert_same_as_alone(result, head, local(tmp_path / "seen", **alone(head, 3), **SLICED))


def test_a_head_that_is_added_or_removed_leaves_the_others_their_history(tmp_path):
    for day in range(1, 5):
        for folder in ("in", "seen"):
            write_day(tmp_path / folder, day, ads(200, day))
    nightly = {"output": tmp_path / "out", "period": "day"}
    local(tmp_path / "in", **alone("click"), **nightly)
    shutil.rmtree(tmp_path / "in/day=2026-01-01")
    both = local(tmp_path / "in", **ADS, threshold="conversion=0.2", **nightly)
    whole = local(tmp_path / "seen", **alone("click"), period="day")
    assert_same_as_alone(both, "click", whole)
    assert "leaves out the days" in row_of(both, "metrics", head="conversion", metric="roc_auc")["note"]
    shutil.rmtree(tmp_path / "in/day=2026-01-02")
    assert_same_tables(local(tmp_path / "in", **alone("click"), **nightly), whole)


def test_classes_in_another_order_set_history_aside_and_a_further_class_does_not(tmp_path):
    def night(classes):
        result = local(tmp_path / "in", label="kind", prediction="decision", classes=classes, **nightly)
        return row_of(result, "class_balance", head="safe")["rows"]

    nightly = {"output": tmp_path / "out", "period": "day"}
    for day in (1, 2, 3):
        write_day(tmp_path / "in", day, posts(100, day))
    night(CLASSES)
    shutil.rmtree(tmp_path / "in/day=2026-01-01")
    assert [night(CLASSES[::-1]), night([*CLASSES, "new"])] == [200, 300]


@pytest.mark.parametrize(
    ("make", "settings", "head"), [(ads, ADS, "conversion"), (posts, MODERATION, "scam")]
)
def test_spark_gives_the_same_tables(spark, make, settings, head, tmp_path):
    for day in (1, 2, 3):
        write_day(tmp_path / "in", day, make(300, day))
    shared = SLICED | {"weight": "weight", "bins": 8, "range_rows": 300}
    with in_tasks(2):
        bm.evaluate(tmp_path / "in", engine="spark", output=tmp_path / "spark", **settings, **shared)
        found = bm.monitor(tmp_path / "spark", engine="spark", min_history=2)
    local(tmp_path / "in", output=tmp_path / "local", **settings, **shared)
    expected = bm.monitor(tmp_path / "local", engine="local", min_history=2)
    assert_same_tables(found, expected)
    assert_same_tables(found, expected, ["drift"])
    assert_same_as_alone(found, head, local(tmp_path / "in", **alone(head, 3), **shared))


def test_one_conversion_without_a_click_is_explained():
    rows = ads(400).to_pandas()
    rows.loc[rows.click.idxmin(), "conversion"] = True
    assert "Some rows have conversion although click is negative" in local(rows, **ADS)._repr_html_()


def test_a_label_without_any_row_gets_a_warning():
    result = local(ads(100).filter(~pc.field("click")), **ADS)
    assert (
        'no row has a value for the label "conversion", so it has no figures. Check the column'
        in run_of(result)["warnings"]
    )
