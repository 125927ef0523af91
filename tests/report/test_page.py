import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark
from binmetrics_spark.report.html import render_report
from tests.report.results import chart_data_of, compared, evaluated, monitored, predictions, text_of

ROWS = predictions(days=10)
SLICED = {"segment": ("country",), "period": "day"}
ANIMALS = {
    "label": ["cat", "dog", "fox", "fox"],
    "guess": ["cat", "dog", "fox", "cat"],
    "day": [9, 9, 10, 10],
}
ODD_GROUPS = {
    "label": [0, 1, 0, 0, 1, None, 1],
    "score": [0.0, 1.0, 0.2, 0.2, 0.7, 0.5, 0.5],
    "country": ["both", "both", "negative", "negative", "positive", "unlabelled", None],
    "day": ["2026-01-01"] * 3 + ["2026-01-02"] * 3 + [None],
}
# v2 takes over in one country, on the last days.
VERSIONS = ROWS | {
    "score": 1 - ROWS["score"],
    "version": np.where(
        (ROWS["day"] > np.unique(ROWS["day"])[6])
        & (np.asarray(ROWS["country"]) == np.asarray(ROWS["country"])[-1]),
        "v2",
        "v1",
    ),
}
# A result, and the sections between the summary and what was read.
RESULTS = {
    "plain": (lambda: evaluated(ROWS), "explorer quality"),
    "labels only": (lambda: monitored(ROWS, score=(), **SLICED), "time segments"),
    "scores only": (lambda: monitored(ROWS, label=None, **SLICED), "explorer time segments"),
    "many classes": (
        lambda: monitored(ANIMALS, score=(), prediction="guess", period="day"),
        "matrix classes time",
    ),
    "comparison only": (lambda: compared(ROWS, score=("old", "score"), **SLICED), "models"),
    "odd groups": (lambda: monitored(ODD_GROUPS, **SLICED), "explorer quality time segments"),
    "versions": (
        lambda: monitored(
            VERSIONS, model_column="version", threshold={"v2": 0.3}, lower_is_positive=True, **SLICED
        ),
        "explorer quality time segments",
    ),
    "everything": (
        lambda: monitored(
            ROWS | {"old": 600 + 30 * np.log(ROWS["old"]), "weight": np.linspace(0.1, 2, 4000)},
            score=("old", "score"),
            prediction="decision",
            weight="weight",
            grain=("day", "week", "7d"),
            threshold=(0.5, 0.9),
            min_precision=1.0,
            top_k=1,
            fp_cost=1.0,
            fn_cost=0.0,
            **SLICED,
        ),
        "explorer quality matrix time segments",
    ),
}


def explorer_of(tables):
    return chart_data_of(render_report(tables))["segments"][0]["models"][0]


@pytest.mark.parametrize("name", RESULTS)
def test_a_section_with_no_data_is_left_out(name):
    make, sections = RESULTS[name]
    page = render_report(make())
    assert re.findall(r'<section id="(\w+)"', page) == ["summary", *sections.split(), "details"]
    assert not re.search(r"\b(None|nan)\b", text_of(page))


@pytest.mark.parametrize("name", ["scores only", "odd groups", "versions", "everything"])
def test_every_choice_draws_on_a_phone(name, open_report):
    page = open_report(RESULTS[name][0](), width=375)
    for choice in page.locator("select:visible").all():
        options = range(1, choice.locator("option").count())
        for index in [*(options[-1:] if choice.get_attribute("id") == "period-choice" else options), 0]:
            choice.select_option(index=index)
            assert page.locator(".plot:visible").count() == page.locator(".plot:visible:has(.trace)").count()
            assert not re.search("undefined,|NaN|null", page.inner_text("main"))
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_every_step_of_the_slider_has_the_counts_of_the_rows():
    columns = predictions(50_000)
    points = explorer_of(evaluated(columns, min_recall=(0.9,)))["explorer"]
    is_positive = columns["label"].to_numpy() == 1
    flagged = columns["score"] >= np.array(points["threshold"], float)[:, None]
    tp, fp = (flagged & is_positive).sum(axis=1), (flagged & ~is_positive).sum(axis=1)
    assert len(tp) > 100
    assert (points["tp"], points["fp"]) == (tp.tolist(), fp.tolist())
    assert (points["fn"], points["tn"]) == (
        (is_positive.sum() - tp).tolist(),
        ((~is_positive).sum() - fp).tolist(),
    )
    assert points["precision"] == pytest.approx(tp / (tp + fp), rel=1e-5)
    assert points["presets"][-1]["title"] == "Recall \u2265 90%"
    assert points["recall"][points["presets"][-1]["step"]] >= 0.9


def test_both_classes_are_visible_at_one_positive_in_a_thousand():
    rows = predictions(200_000, log_odds=-8.2)
    assert np.mean(rows["label"]) == pytest.approx(0.001, rel=0.2)
    negatives, positives = explorer_of(evaluated(rows))["distribution"]["data"]
    for shares in (np.multiply(bars["y"], bars["width"]) for bars in (negatives, positives)):
        assert sum(shares) == pytest.approx(1, abs=0.01)
        assert sum(share > 0.02 for share in shares) >= 8


@pytest.mark.parametrize(
    "scores",
    [[0.5] * 4, [0.0] * 4, [0, 0, 1, 1], [0, 1e-300, 1e-200, 1e-100], [-1e300, 0, 1, 1e300], [0, 0, 0, 0.9]],
)
def test_any_scores_fit_on_the_axis(scores):
    charts = explorer_of(evaluated({"label": [0, 1, 0, 1], "score": pa.array(scores, pa.float64())}))
    positions = charts["explorer"]["position"]
    assert positions == sorted(positions)
    _, positives = charts["distribution"]["data"]
    assert np.dot(positives["y"], positives["width"]) == pytest.approx(1, abs=0.01)
    assert charts["distribution"]["layout"]["xaxis"]["tickvals"]


def test_numbered_periods_are_in_numeric_order():
    assert chart_data_of(render_report(RESULTS["many classes"][0]()))["grains"][0]["periods"] == ["9", "10"]


def test_the_explorer_follows_a_score_on_which_lower_is_positive():
    tables = RESULTS["versions"][0]()
    assert "flagged when its score is at most 0.5 for v1, 0.3 for v2" in text_of(render_report(tables))
    points, is_own = explorer_of(tables)["explorer"], VERSIONS["version"] == "v1"
    score, label = VERSIONS["score"][is_own], np.asarray(VERSIONS["label"])[is_own] == 1
    assert points["tp"] == [(label & (score <= float(text))).sum() for text in points["threshold"]]
    assert points["tn"] == [(~label & (score > float(text))).sum() for text in points["threshold"]]


def test_series_are_at_the_threshold_that_the_monitor_watches():
    tables = monitored(ROWS, threshold=(0.5, 0.9), production_threshold=0.9, period="day")
    first_day = ROWS["score"][ROWS["day"].to_numpy(zero_copy_only=False) == np.datetime64("2026-01-01")]
    flagged = explorer_of(tables)["timelines"][0]["flagged_rate"]["value"][0]
    assert flagged == pytest.approx((first_day >= 0.9).mean(), rel=1e-3)
    assert "Flagged rate at threshold 0.9" in text_of(render_report(tables))


def test_what_was_read():
    tables = evaluated({"label": [0, 1, None, 1], "score": [0.1, 0.8, 0.5, np.nan]}, max_invalid=0.5)
    text = text_of(render_report(tables))
    assert "Skipped as invalid score 4 1 1 1 1" in text
    assert f"Run id {tables.runs['evaluate']['run_id']}" in text
    assert "Engine local" in text
    assert "`max_invalid` 0.5" in text


def test_the_templates_load_from_a_zip(tmp_path):
    package = Path(binmetrics_spark.__file__).parent
    with zipfile.ZipFile(tmp_path / "job.zip", "w") as archive:
        for path in package.rglob("*.*"):
            archive.write(path, path.relative_to(package.parent))
    script = (
        "import sys, types; sys.path.insert(0, 'job.zip'); from binmetrics_spark.report import html;"
        "print(html.__file__, html.render_report(types.SimpleNamespace(runs={})))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.startswith(("job.zip", str(tmp_path)))
    assert "Input and settings" in output


def test_each_model_has_its_own_sentence_on_the_cause():
    tables = monitored(ROWS, score=("old", "score"), **SLICED)
    causes = chart_data_of(render_report(tables))["grains"][0]["causes"]
    rows = tables.read("drift_causes", {"segment": ["all"], "period": ["2026-01-10"]}).to_pylist()
    sentence_of = {row["model"]: row["message"] for row in rows}
    assert [of["explained"]["9"][0]["message"] for of in causes] == [sentence_of["old"], sentence_of["score"]]
    assert sentence_of["old"] != sentence_of["score"]
