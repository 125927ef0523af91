"""What the report says first, and that each figure and finding means one thing. In a browser."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from binmetrics_spark.report.charts import timeline
from tests.report.pages import chosen, pdf_text, trace
from tests.report.results import compared, evaluated, held, monitored, predictions
from tests.support.files import run_of, write

BY_DAY = {"segment": ("country",), "period": "day"}


@pytest.fixture
def demo(demo_output, open_report):
    return open_report(demo_output / "report.html")


def assert_on_the_first_screen(page):
    boxes = [page.locator(part).bounding_box() for part in ("#conclusion", "#overview > .card")]
    boxes += [
        page.locator(f"#overview-{kind}-chart .main-svg").first.bounding_box() for kind in ("pr", "roc")
    ]
    assert boxes[0]["y"] < boxes[1]["y"]
    assert all(box["y"] + box["height"] <= 900 and box["x"] + box["width"] <= 1280 for box in boxes), boxes
    assert min(box["height"] for box in boxes[1:]) > 200


def test_the_conclusion_the_actions_the_figures_and_the_curves_fit_on_one_screen(demo):
    assert_on_the_first_screen(demo)
    assert demo.inner_text("#conclusion h2") == "Action needed: 1 incident is open."
    items = demo.locator("#conclusion li")
    assert items.count() == items.get_by_text("Show", exact=True).count() == 3
    steps = (
        "Next: The model still works",
        "Leave those periods out",
        "Next: Check the features",
    )
    assert all(step in text for step, text in zip(steps, items.all_inner_texts(), strict=True))
    assert demo.locator("#overview .trend").count() == 12
    assert demo.locator("#overview .plot .trace").count() == 6


def test_so_they_do_for_three_models_with_faults_in_tables_that_spark_wrote(spark, tmp_path, open_report):
    rows = predictions(24_000, 12, incident=(11,))
    path = write(tmp_path / "in/f.parquet", pa.table(rows | {"swapped": 1 - rows["score"]}))
    options = {"score": ["score", "old", "swapped"], "check": "recall > 0.99 per country", **BY_DAY}
    result = bm.evaluate(path, output=tmp_path / "out", engine="spark", **options)
    bm.monitor(tmp_path / "out", engine="spark")
    assert run_of(result)["engine"] == "spark"
    page = open_report(bm.load(tmp_path / "out")._tables)
    assert_on_the_first_screen(page)
    assert page.inner_text("#conclusion h2") == "Action needed: 2 checks failed and 1 incident is open."
    auc = page.locator("#overview tr", has_text="ROC AUC").locator("b").all_inner_texts()
    scores = (rows["score"], rows["old"], 1 - rows["score"])
    assert auc == [f"{roc_auc_score(rows['label'], each):.3f}" for each in scores]
    assert "Likewise for old, swapped" in page.inner_text("#conclusion li >> nth=0")
    assert "The positive class may be swapped: the label 1 (or true) counts" in page.inner_text("#summary")


@pytest.mark.parametrize(
    ("job", "options", "title"),
    [
        (
            monitored,
            {"check": "roc_auc > 0.7"},
            "No action needed: every check passed and no incident is open.",
        ),
        (monitored, {}, "No action needed: no incident is open. But no check is set."),
        (evaluated, {}, "Nothing looks wrong, but no check is set and drift was not tested."),
        (evaluated, {"lower_is_positive": True}, "2 findings are worth a look."),
    ],
)
def test_the_conclusion_claims_only_what_was_tested(job, options, title, open_report):
    assert (
        open_report(job(predictions(10_000, 10), **BY_DAY, **options)).inner_text("#conclusion h2") == title
    )


def test_a_comparison_alone_concludes_with_its_verdict(open_report):
    rows = predictions(300)
    page = open_report(
        compared(
            rows | {"twin": np.asarray(rows["score"]) + np.asarray(rows["old"]) / 50}, score=("score", "twin")
        )
    )
    assert page.inner_text("#conclusion h2") == "twin is not clearly better or worse than score by ROC AUC."
    assert "does not show that they are equal" in page.inner_text("#findings")


def test_a_segment_with_two_faults_is_told_of_both_and_not_just_recalibrated(open_report):
    random, country = np.random.default_rng(5), np.tile(["DE", "FR", "US"], 7000)
    odds = random.normal(-3, 1.5, len(country))
    score = expit(odds + (country == "DE") * random.normal(0, 2.2, len(country)))
    rows = {"label": random.random(len(odds)) < expit(odds), "score": score, "country": country}
    finding = open_report(evaluated(rows, segment="country")).inner_text("li:has-text('country=DE is')")
    label, score = rows["label"][country == "DE"], score[country == "DE"]
    assert f"scored too high. Predicted over actual positives: {score.sum() / label.sum():.3f}" in finding
    assert f"It is also ranked worse. ROC AUC {roc_auc_score(label, score):.3f}" in finding
    assert "Recalibrate" not in finding


def test_what_models_share_is_said_once_and_passed_checks_are_named(demo):
    findings = demo.locator("#summary li").all_inner_texts()
    for words in ("gift card", "device=web is ranked worse", "the clearest gap is in recall"):
        (finding,) = (text for text in findings if words in text)
        assert "champion:" in finding
        assert "Likewise for challenger." in finding
    assert findings[-1].endswith("Passed for every model: roc_auc >= 0.85; roc_auc >= 0.8 per country.")


def test_an_incident_has_one_set_of_figures(demo):
    assert re.findall(r"[\d.]+%", demo.text_content(".incident.open")) == ["2.36%", "0.86%"]
    assert "differ from an incident's" in demo.inner_text("#causes figcaption")


def test_rare_positives_lead_with_precision_and_recall(demo):
    titles = [text.partition("\n")[0] for text in demo.locator("#overview tbody th").all_inner_texts()]
    assert titles[1:3] + titles[-2:] == ["Precision", "Recall", "Accuracy", "Majority-class accuracy"]
    assert not any("ccuracy" in text for text in demo.locator("#summary li").all_inner_texts())


def test_a_share_of_labels_names_its_model(open_report):
    rows = predictions(1000) | {"version": np.repeat(["v1", "v2"], [750, 250])}
    rows["label"] = pa.array(np.asarray(rows["label"]), mask=np.arange(1000) >= 828)
    page = open_report(evaluated(rows, model_column="version"))
    assert "Only 31.2% of the rows of v2 have a label" in page.inner_text("#conclusion")
    assert page.locator("#overview thead th").all_inner_texts() == ["v1", "v2, provisional"]


def test_a_verdict_on_provisional_rows_says_so(open_report):
    page = open_report(compared(predictions(days=2, late_days=1), score=("old", "score")))
    assert "score ranks better than old by ROC AUC (provisional)." in page.inner_text(".quality")
    assert page.inner_text(".badge.verdict + div").startswith("Provisional, until more labels arrive: score")


def test_calibration_shows_that_the_highest_scores_are_too_high(open_report):
    random = np.random.default_rng(3)
    score = expit(random.normal(-7.5, 2.3, 300_000))
    label = random.random(len(score)) < np.minimum(score, 0.4)
    page = open_report(tables := evaluated({"label": label, "score": score}))
    points, top = (
        trace(page, "calibration-chart", "score"),
        score >= pc.max(tables.read("calibration")["score_min"]).as_py(),
    )
    assert 50 <= top.sum() < 100
    interval = binomtest(int(label[top].sum()), int(top.sum())).proportion_ci(method="wilson")
    x, y, reach = points["x"][-1], points["y"][-1], points["error_y"]
    assert (x, y) == pytest.approx((score[top].mean(), label[top].mean()), rel=1e-5)
    assert (y - reach["arrayminus"][-1], y + reach["array"][-1]) == pytest.approx(interval, rel=1e-5)
    assert interval.high < x
    assert page.evaluate("document.getElementById('calibration-chart').layout.yaxis.type") == "linear"


def test_equalized_odds_keep_each_rates_figures_together(open_report):
    group, label = np.repeat(["a", "b"], 2000), np.tile(np.repeat([1, 0], 1000), 2)
    flagged = np.tile(np.arange(1000), 4) < np.repeat([900, 10, 600, 50], 1000)
    page = open_report(evaluated({"label": label, "score": flagged * 1.0, "g": group}, protected="g"))
    metrics = {"recall": true_positive_rate, "fpr": false_positive_rate}
    rates = MetricFrame(metrics=metrics, y_true=label, y_pred=flagged, sensitive_features=group)
    first, second = (
        " ".join(t.split()) for t in page.locator("tr:has-text('Equalized odds')").all_inner_texts()
    )
    assert re.search(rf"recall \+{100 * rates.difference()['recall']:.1f} pp .* b 60.0% a 90.0%$", first)
    assert re.search(rf"false positive rate {rates.ratio()['fpr']:.3f} .* a 1.0% b 5.0%$", second)


def test_a_segment_is_held_against_the_others_without_itself(open_report):
    rows = predictions(20_000)
    is_worse, label = np.asarray(rows["country"]) == "DE", np.asarray(rows["label"])
    score = np.where(is_worse, rows["old"], rows["score"])
    page = open_report(evaluated(rows | {"score": score}, segment="country"))
    others = roc_auc_score(label[~is_worse], score[~is_worse])
    assert f"against {others:.3f} in the other segments" in page.inner_text("li:has-text('is ranked worse')")


def test_a_loss_has_its_unit_and_weighted_counts_are_not_called_exact(demo_output, open_report):
    page = open_report(demo_output / "report.html")
    assert "nats, summed over its rows" in page.inner_text("#spots tbody tr >> nth=0")
    assert "exact counts" in page.inner_text("#explorer")
    page = open_report(evaluated(predictions() | {"w": np.linspace(1, 2, 4000)}, weight="w"))
    assert "exact" not in page.inner_text("#explorer")


def test_the_warning_of_a_swapped_class_names_it(open_report):
    rows = predictions()
    tables = evaluated(rows | {"label": np.where(rows["label"], "Poor", "Good")}, positive="Good")
    assert 'the label "Good" counts as positive' in open_report(tables).inner_text("#conclusion")


def test_a_projection_that_is_too_wide_to_draw_is_still_in_the_table(open_report, monkeypatch):
    monkeypatch.setattr(timeline, "_MOST_PROJECTED", 0.5)
    rows = predictions(15_000, 15) | {"id": np.arange(15_000)}
    positives = np.flatnonzero(rows.pop("label"))
    labels = pa.table(
        {"id": positives, "at": np.asarray(rows["day"], "datetime64[D]")[positives] + positives % 3}
    )
    joined = {"labels": labels, "id": "id", "label_time": "at", "label_window": "2d", "positives_only": True}
    tables = monitored(rows, as_of="2026-01-15", period="day", **joined)
    page = open_report(tables)
    last = tables.read(
        "drift", {"signal": ["projected_positive_rate"], "period": ["2026-01-15"]}
    ).to_pylist()[0]
    assert f"{last['value']:.1%}" in page.inner_text("#open-periods tbody tr >> nth=0")
    assert (trace(page, "positive_rate-series", "projected") or {"y": [None]})["y"][-1] is None


@pytest.mark.parametrize("link", ["#conclusion button", "#conclusion a"])
def test_back_after_show_returns_to_the_summary(demo, link):
    demo.click(link)
    assert demo.evaluate("scrollY") > 900
    demo.go_back()
    demo.wait_for_function("() => scrollY === 0 && document.getElementById('segment-choice').value === '0'")
    assert chosen(demo, "segment") == ["All rows"]


def test_row_names_stay_in_sight_on_a_phone(demo_output, open_report):
    page = open_report(demo_output / "report.html", width=375)
    scrolled = page.locator(".scrolls:visible").evaluate_all(
        """(all) => all.filter((one) => one.scrollWidth > one.clientWidth + 20).map((one) => {
            one.scrollLeft = 9999;
            const left = one.querySelector("tbody th").getBoundingClientRect().left;
            one.scrollLeft = 0;
            return left;
        })"""
    )
    assert len(scrolled) >= 3
    assert min(scrolled) >= 0


def test_the_menu_of_segments_is_by_name_and_tells_null_from_text(open_report):
    page = open_report(
        evaluated(predictions(countries=("b10", "(missing)", "b9", None, "A")), segment="country")
    )
    names = [
        text.removeprefix("country=") for text in page.locator("#segment-choice option").all_inner_texts()
    ]
    assert names == ["All rows", '"(missing)"', "(missing)", "A", "b9", "b10"]
    page.select_option("#segment-choice", label="country=b9")
    assert page.inner_text("#explorer .showing") == "country=b9"


def test_settings_are_set_as_code_but_a_users_backticks_stay(demo_output, open_report):
    page = open_report(demo_output / "report.html")
    assert "`" not in page.text_content("main")
    assert {"until", "unit"} <= {*page.locator("#summary code").all_text_contents()}
    page = open_report(
        evaluated(predictions(countries=["`unit`"]), segment="country", check="f1 > 1 per country")
    )
    assert "country=`unit` is" in page.inner_text("#conclusion")


def test_a_note_that_all_figures_have_is_said_once(open_report):
    tables = held(bm.evaluate(pa.table(predictions()), blocked="score > 0.9", engine="local"))
    assert open_report(tables).inner_text("#overview").count("allowed rows only") == 1


def test_folded_parts_print(demo):
    folded = demo.locator("details:not([open])").count()
    text = pdf_text(demo.pdf())
    assert [
        words for words in ("ranks as well as before", "Adjusted p", "Balanced accuracy") if words not in text
    ] == []
    assert demo.locator("details:not([open])").count() == folded > 3
