import os

import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.errors import SettingsError
from binmetrics_spark.metrics.checks import Check
from tests.support.files import predictions, write, write_days
from tests.support.jobs import evaluate, plan_of

# In DE the model is right in week 9 and wrong in week 10. FR has only negatives, and none in week 10.
ROWS = {
    "label": [0, 1, 0, 1, 0],
    "score": [0.1, 0.9, 0.6, 0.4, 0.2],
    "other": [0.9, 0.1, 0.9, 0.1, 0.9],
    "country": ["DE", "DE", "DE", "DE", "FR"],
    "device": ["ios"] * 5,
    "week": [9, 9, 10, 10, 9],
}
SETTINGS = {"segment": ("country", "country,device"), "period": "week"}


def checked(text, **settings):
    return evaluate(ROWS, check=(text,), **SETTINGS | settings).rows("checks", segment=..., period=...)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("roc_auc >= 0.8", {("all", "all"): True}),
        ("accuracy >= 0.6", {("all", "all"): True}),
        ("accuracy>.6", {("all", "all"): False}),
        ("FPR <= 5e-1", {("all", "all"): True}),
        ("roc_auc >= 0.8 in latest period", {("all", "10"): False}),
        ("roc_auc >= 0.8 on the latest period", {("all", "10"): False}),
        ("roc_auc >= 0.8 in every period", {("all", "9"): True, ("all", "10"): False}),
        ("roc_auc >= 0.8 in last 7 periods", {("all", "9"): True, ("all", "10"): False}),
        ("roc_auc >= 0.8 in the last 1 final period", {("all", "10"): False}),
        ("roc_auc >= 0.7 per country where rows >= 4", {("country=DE", "all"): True}),
        ("roc_auc >= 0.8 per country where positives > 0 in latest period", {("country=DE", "10"): False}),
        ("roc_auc >= 0.8 in every period WHERE rows>2", {("all", "9"): True}),
        ("roc_auc >= 0 per country where negatives >= 3", {("all", "all"): False}),
        ("accuracy > 0.7 per country", {("country=DE", "all"): False, ("country=FR", "all"): True}),
        ("accuracy < 0.7 for country=DE", {("country=DE", "all"): True}),
        (
            "accuracy > 0.7 per country, device",
            {("country=DE/device=ios", "all"): False, ("country=FR/device=ios", "all"): True},
        ),
    ],
)
def test_a_check_covers_the_groups_that_it_names(text, expected):
    assert {(row["segment"], row["period"]): row["passed"] for row in checked(text)} == expected


@pytest.mark.parametrize(
    ("periods", "expected"),
    [
        ("latest period", {"2026-01-05": False}),
        ("latest final period", {"2026-01-02": True}),
        ("last 2 final periods", {"2026-01-01": True, "2026-01-02": True}),
        ("every final period", {"2026-01-01": True, "2026-01-02": True}),
    ],
)
@pytest.mark.parametrize("is_joined", [False, True])
def test_final_periods_are_those_whose_labels_are_in(periods, expected, is_joined):
    days = [f"2026-01-0{1 + row // 2}" for row in range(10)]
    columns, settings = {"id": range(10), "day": days, "score": [0.1, 0.9] * 5}, {}
    if is_joined:
        settings = {"labels": pa.table({"id": [1, 3, 5], "at": days[1:6:2]}), "id": "id", "label_time": "at"}
        settings |= {"positives_only": True, "label_window": "2d", "as_of": "2026-01-05"}
    else:
        columns["label"] = [0, 1, 0, 1, None, 1, *[None] * 4]
    result = evaluate(columns, check=f"roc_auc > 0.9 in {periods}", period="day", **settings)
    assert {row["period"]: row["passed"] for row in result.rows("checks", period=...)} == expected


@pytest.mark.parametrize("model", ["", "of a"])
def test_a_model_without_labels_holds_no_final_period_back(model):
    rows = {"version": [*"aabb"] * 2, "week": [9] * 4 + [10] * 4, "score": [0.1, 0.9] * 4}
    rows["label"] = [0, 1, 0, 1, 1, 0, None, None]
    result = evaluate(
        rows, model_column="version", period="week", check=f"roc_auc > 0.5 {model} in latest final period"
    )
    row = result.row("checks", model="a", period=...)
    assert (row["period"], row["passed"]) == ("10", False)


def test_a_check_that_nothing_is_left_for_fails_and_says_why():
    waiting = evaluate(
        ROWS | {"label": [1, None, 0, None, None]}, check="accuracy >= 0 in latest final period", **SETTINGS
    )
    assert "no period is final yet" in waiting.result.failures[0]
    assert "no group has rows >= 100" in checked("accuracy >= 0 where rows >= 100")[0]["message"]
    with pytest.raises(SettingsError, match="should read like"):
        checked("accuracy >= 0 for country=DE where row >= 100")


def test_per_segment_covers_every_slicing_but_not_the_total():
    segments = [row["segment"] for row in checked("accuracy >= 0 per segment")]
    assert segments == ["country=DE", "country=DE/device=ios", "country=FR", "country=FR/device=ios"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("roc_auc >= 0 for country=FR", "only one class"),
        ("accuracy >= 0 for country=FR in latest period", "no data"),
        ("accuracy >= 0 for country=XX", "no data"),
    ],
)
def test_a_check_without_a_value_fails(text, reason):
    (row,) = checked(text)
    assert (row["passed"], row["value"]) == (False, None)
    assert reason in row["message"]


@pytest.mark.parametrize("content", ["zero bytes", "no rows"])
def test_an_empty_newest_day_fails_a_check_of_the_latest_period(engine, tmp_path, content):
    write_days(tmp_path, days=2, rows=50)
    newest = write(tmp_path / "day=2026-01-03/part-0.parquet", predictions(0))
    if content == "zero bytes":
        newest.write_bytes(b"")
    settings = {"period": "day", "check": "roc_auc >= 0.1 in latest period"}
    (failure,) = bm.evaluate(tmp_path, **settings).failures
    assert "2026-01-03 is undefined (no data)" in failure
    assert bm.evaluate(tmp_path, **settings, until="2026-01-02").failures == []


@pytest.mark.parametrize(("written_at", "fails"), [(1, False), (3, True)])
def test_an_empty_file_of_unknown_period_fails_it_if_it_is_the_newest(tmp_path, written_at, fails):
    os.utime(write(tmp_path / "a.parquet", **ROWS), (2, 2))
    (tmp_path / "b.parquet").touch()
    os.utime(tmp_path / "b.parquet", (written_at, written_at))
    failures = bm.evaluate(tmp_path, period="week", check="label_coverage >= 1 in latest period").failures
    assert ["b.parquet, is empty" in failure for failure in failures] == [True] * fails


@pytest.mark.parametrize(
    ("name", "until", "fails"),
    [
        ("DONE", None, False),
        ("000001_0", None, False),
        ("load=3/000000_0", None, True),
        ("b.parquet", "2026-01-03", True),
        ("b.parquet", "2026-01", True),
        ("b.parquet", "2026-01-02", False),
        ("b.parquet", "2026-01-01", False),
    ],
)
def test_a_newest_empty_file_fails_it_only_if_it_may_be_a_period_in_range(tmp_path, name, until, fails):
    rows = write(
        tmp_path / "a.parquet", label=[0, 1] * 2, score=[0.1, 0.9] * 2, day=["2026-01-01", "2026-01-02"] * 2
    )
    os.utime(rows, (1, 1))
    write(tmp_path / name, predictions(0)).write_bytes(b"")
    result = bm.evaluate(tmp_path, period="day", until=until, check="label_coverage >= 1 in latest period")
    assert len(result.failures) == fails


def test_a_check_covers_every_model_and_threshold_unless_it_names_one():
    settings = {"score": ("score", "other"), "threshold": (0.3, 0.5)}
    assert len(checked("recall >= 1", **settings)) == 4
    (row,) = checked("recall@0.3 >= 1 of score", **settings)
    assert row["message"] == '"recall@0.3 >= 1 of score" passed: recall at 0.3 of score is 1'


def test_a_limit_inside_the_bounds_is_too_close_to_call():
    (row,) = checked("roc_auc >= 0.7", bins=2, tolerance=1)
    assert "too close to call" in row["message"]


def test_a_near_miss_is_not_rounded_onto_the_limit():
    (row,) = checked("fpr <= 0.333333")
    assert not row["passed"]
    assert row["message"].endswith("is 0.3333333333333333")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("roc_auc is good", "should read like"),
        ("roc_acu >= 0.8", 'Did you mean "roc_auc"'),
        ("partial_auc >= 0.8", "needs the setting `max_fpr`"),
        ("recall@0.9 >= 0.8", "not computed at the threshold 0.9"),
        ("roc_auc@0.5 >= 0.8", "not computed at the threshold"),
        ("roc_auc >= 0.8 of scroe", 'Did you mean "score"'),
        ("roc_auc >= 0.8 per contry", 'Did you mean "country"'),
        ("roc_auc >= 0.8 in latest period", "needs the setting `period`"),
    ],
)
def test_a_faulty_check_is_refused_before_any_data_is_read(text, message):
    with pytest.raises(SettingsError, match=message):
        Check.parse(text, plan_of(segment=("country",)))


@pytest.mark.parametrize("comparison", [">=", "<=", ">", "<"])
@pytest.mark.parametrize(
    ("metric", "limit"),
    [
        ("demographic_parity_ratio", 0.8),
        ("demographic_parity_difference", 0.15),
        ("flagged_rate", 0.675),
        ("mcc", 0),
    ],
)
def test_a_value_on_its_limit_is_on_it_however_it_was_rounded(metric, limit, comparison):
    flagged = [1.0] * 60 + [0.0] * 40 + [1.0] * 75 + [0.0] * 25
    rows = {
        "label": [1, 0, 0, 0, 0] * 40,
        "score": flagged,
        "sex": ["f"] * 100 + ["m"] * 100,
        "w": [0.1] * 200,
    }
    result = evaluate(rows, protected="sex", weight="w", check=f"{metric} {comparison} {limit}")
    assert result.row("checks")["passed"] == comparison.endswith("=")
