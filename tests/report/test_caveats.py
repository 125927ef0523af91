"""In a browser: what is older, provisional, unlabelled or no probability says so."""

import re

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.report import wording
from binmetrics_spark.report.html import render_report
from binmetrics_spark.report.templating import asset
from binmetrics_spark.spelling import percent
from tests.report.pages import drawn, pdf_text, saved, shown, trace
from tests.report.results import (
    chart_data_of,
    compared,
    evaluated,
    monitored,
    predictions,
    text_of,
)

BY_DAY = {"period": "day", "segment": ("country",), "score": ("old", "score")}


def test_older_runs_say_which_data_they_are_about(open_report):
    rows = pa.table(predictions(36_000, 18, incident=(13, 14)))
    days = np.asarray(rows["day"], "datetime64[D]")
    earlier = rows.filter(days <= np.datetime64("2026-01-15"))
    older = monitored(earlier, **BY_DAY) | compared(earlier, **BY_DAY)
    page = open_report(older | evaluated(rows, **BY_DAY))

    prefix = r"From an older run \(.* UTC\), on the data of 2026-01-01 to 2026-01-15: "
    assert re.match(prefix + "score ranks better", page.inner_text(".badge.verdict + div"))
    assert re.match(prefix + "Paired tests", page.inner_text(".challenger p"))
    assert "Run compare again" in page.inner_text("#summary")

    assert re.match(prefix + r"country=DE: \S+ of the rows", page.inner_text(".incident p"))
    assert page.inner_text(".segment-table:visible tr:has-text('=DE') .badge") == "Incident, older"
    sizes = dict(zip(*np.unique(days.astype(str), return_counts=True), strict=True))
    assert drawn(page, "rows") == sizes
    assert list(drawn(page, "positive_rate", "older alert")) == ["2026-01-14", "2026-01-15"]
    assert trace(page, "positive_rate-series", "expected range") is None
    for sentence in ("#positive_rate-alerts", "#causes-message"):
        assert re.match(prefix, page.inner_text(sentence))
    page.select_option("#period-choice", label="2026-01-18")
    assert page.inner_text("#causes-message").endswith("That run has no explanation for 2026-01-18.")


def test_older_runs_stay_older_in_a_copy(tmp_path):
    options = {"output": tmp_path / "first", "engine": "local", **BY_DAY}
    bm.evaluate(pa.table(predictions(days=3)), **options)
    bm.monitor(tmp_path / "first", engine="local")
    bm.compare(pa.table(predictions(days=3)), **options)
    bm.evaluate(pa.table(predictions(3000, days=4)), **options)
    bm.load(tmp_path / "first").write(tmp_path / "copy").report(tmp_path / "report.html")
    text = text_of((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Run `compare` again" in text
    assert "Run `monitor` again" in text


def test_a_comparison_just_before_an_evaluation_of_the_same_rows_is_current():
    rows = predictions(days=3)
    text = text_of(render_report(compared(rows, **BY_DAY) | evaluated(rows, **BY_DAY)))
    assert "4,000 labelled rows, on the data of 2026-01-01 to 2026-01-03." in text
    assert "older" not in text


@pytest.mark.parametrize(("power", "options"), [(1, {"negatives_kept": 0.1}), (2, {})])
def test_a_comparison_is_older_although_the_auc_is_the_same(power, options):
    rows = predictions(days=3)
    tables = compared(rows, **BY_DAY) | evaluated(
        rows | {"score": rows["score"] ** power}, **BY_DAY, **options
    )
    assert "From an older run" in text_of(render_report(tables))


def test_provisional_totals_are_marked_in_every_section(open_report):
    rows = predictions(days=2, late_days=2)
    page = open_report(compared(rows, **BY_DAY) | evaluated(rows, prediction="decision", **BY_DAY))
    for part in ("#overview", "#explorer", ".challenger", "#quality", "#matrix", "#time", "#segments"):
        assert "provisional" in page.inner_text(part)


def test_without_labels_nothing_is_provisional():
    assert "Provisional" not in text_of(render_report(evaluated(predictions(), label=None, **BY_DAY)))


def test_a_segment_is_flagged_for_the_model_that_broke(open_report):
    rows = predictions(30_000, 15)
    is_broken = (np.asarray(rows["day"], "datetime64[D]") >= np.datetime64("2026-01-14")) & (
        np.asarray(rows["country"]) == "DE"
    )
    rows["score"] = np.where(is_broken, rows["score"][::-1], rows["score"])
    page = open_report(monitored(rows, **BY_DAY))
    old, broken = page.locator(".segment-table").all()
    assert old.locator(".badge").count() == 0
    assert broken.locator("th:has(.badge)").all_text_contents() == ["country=DE Incident"]


@pytest.fixture(scope="module")
def rows():
    """In the country NEW, the positives have their labels and few negatives do. One country is NULL."""
    columns = predictions(8000, 2, countries=("DE", "NEW", None), log_odds=-2.8)
    is_new, label = np.asarray(columns["country"]) == "NEW", np.asarray(columns["label"])
    is_unlabelled = is_new & (label == 0) & (np.arange(8000) % 16 > 0)
    return columns | {
        "label": pa.array(label, mask=is_unlabelled),
        "score": (columns["score"] * 30).round() / 30,
    }


@pytest.fixture(scope="module")
def report(rows, tmp_path_factory):
    options = {"threshold": 11 / 30, "top_k": 1000, "check": ("recall > 1 per country",)}
    return saved(
        evaluated(rows, segment=("country",), period="day", **options), tmp_path_factory.mktemp("late")
    )


def test_provisional_segments_are_marked(report, rows, open_report):
    page = open_report(report)
    labels = np.asarray(rows["label"])[np.asarray(rows["country"]) == "NEW"]
    assert np.nanmean(labels) > 0.6
    new, settled = (page.locator(".segment-table tr", has_text=f"country={name}") for name in ("NEW", "DE"))
    assert f"Provisional: {np.isfinite(labels).mean():.1%} labelled" in new.inner_text()
    assert f"{np.nanmean(labels):.1%}\nprovisional" in new.inner_text()
    assert "rovisional" not in settled.inner_text()
    assert page.inner_text("#overview thead th") == "score, provisional"


def test_a_threshold_has_the_digits_that_give_its_counts(report, rows, open_report):
    page = open_report(report)
    threshold = re.search(r"its score is at least (\S+)\.", page.inner_text("#summary"))[1]
    flagged = np.asarray(rows["label"])[rows["score"] >= float(threshold)]
    assert shown(page, "tp", "fp") == [(flagged == 1).sum(), (flagged == 0).sum()]
    assert set(re.findall(r"0\.3666\d*", page.text_content("main"))) == {threshold} == {repr(11 / 30)}


def test_the_explorer_tells_of_the_unlabelled_rows(report, rows, open_report):
    page = open_report(report)
    unlabelled = rows["score"][np.asarray(rows["label"].is_null())]
    for preset in ("Threshold", "Top 1,000"):
        page.click(f"#presets >> text={preset}")
        flagged = (unlabelled >= shown(page, "threshold-value")[0]).sum()
        sentence = (
            f"leave out {len(unlabelled):,} unlabelled rows, of which {flagged:,} would be flagged too."
        )
        assert sentence in page.inner_text("#threshold-caveats")


@pytest.mark.parametrize("sign", [1, -1])
def test_the_unlabelled_rows_that_each_step_flags_lie_within_its_bounds(sign):
    columns = predictions(20_000, 2, late_days=1) | {"weight": np.linspace(0.5, 2, 20_000)}
    page = render_report(evaluated(columns, weight="weight", lower_is_positive=sign < 0))
    points = chart_data_of(page)["segments"][0]["models"][0]["explorer"]
    weights = columns["weight"] * np.asarray(columns["label"].is_null())
    flagged = (sign * columns["score"] >= sign * np.array(points["threshold"], float)[:, None]) @ weights
    fewest, most = (np.array(points["unlabelled"][end]) for end in ("fewest", "most"))
    assert np.all((fewest - 1e-3 <= flagged) & (flagged <= most + 1e-3))
    step = points["threshold"].index("0.5")
    assert fewest[step] == most[step] == pytest.approx(flagged[step])


def test_the_weight_of_unlabelled_rows_is_not_called_their_number(open_report):
    columns = {"label": [0, 1, None, None], "score": [0.1, 0.9, 0.2, 0.7], "weight": [1, 1, 3, 4.5]}
    caveats = open_report(evaluated(columns, weight="weight")).inner_text("#threshold-caveats")
    assert "leave out unlabelled rows with a weight of 7.5, of which 4.5 would be flagged too" in caveats


def test_each_name_of_a_rate_has_one_meaning(report, rows, open_report):
    page, is_flagged = open_report(report), rows["score"] >= 11 / 30

    def total(title):
        return page.text_content(f"#all-metrics tr:has(th:text-matches('^{title}')) td")

    assert total("Flagged rate").startswith(percent(is_flagged.mean()))
    assert total("Predicted positive rate").startswith(percent(is_flagged[rows["label"].is_valid()].mean()))
    assert page.inner_text("figure:has(#flagged_rate-series) b").startswith("Flagged rate")
    first_day = np.asarray(rows["day"], "datetime64[D]") == np.datetime64("2026-01-01")
    assert drawn(page, "flagged_rate")["2026-01-01"] == pytest.approx(is_flagged[first_day].mean(), rel=1e-3)
    assert "predicted positive" not in page.inner_text("#time").lower()


def test_a_null_segment_has_one_spelling(open_report):
    columns = predictions(30_000, 15, countries=(None, "US"), incident=(13, 14))
    columns["device"] = pa.array([None, "web"] * 15_000)
    options = {"segment": ("country", "country,device"), "check": ("roc_auc > 1 per country",)}
    page = open_report(monitored(columns, period="day", **options))
    assert re.match(r"country=\(missing\): \S+ of the rows", page.inner_text(".incident strong"))
    assert "country=(missing)/device=(missing)" in page.text_content(".incident")
    assert not re.search("NULL|HIVE", page.text_content("main") + str(chart_data_of(page.content())))


def test_logits_get_a_warning_and_the_reason_for_what_is_absent(open_report):
    columns = predictions()
    columns["score"] = np.log(columns["score"] / (1 - columns["score"]))
    summary = open_report(evaluated(columns)).inner_text("#summary")
    assert f"run from {columns['score'].min():.4g} to {columns['score'].max():.4g}" in summary
    assert "the default threshold of 0.5 may mean nothing here" in summary
    assert "score has no calibration, log loss or Brier score: they need probabilities" in summary
    assert "may mean nothing" not in text_of(render_report(evaluated(columns, threshold=0.0)))


def test_every_challenger_has_its_total_and_its_own_segments(open_report):
    columns = predictions(20_000, countries=[f"c{number}" for number in range(20)])
    columns |= {"bad": 1 - columns["score"], "same": columns["old"]}
    page = open_report(compared(columns, score=("old", "bad", "same", "score"), segment=("country",)))
    for model, verdict in (("bad", "worse"), ("same", "no clear difference"), ("score", "better")):
        totals, segments = page.locator(".challenger", has_text=f"{model} against the").locator("tbody").all()
        assert totals.locator("tr").first.inner_text().split("\t")[:2] == ["ROC AUC", verdict]
        assert segments.locator("tr").count() == 12


def test_a_printed_matrix_has_its_last_column(open_report):
    classes = [f"kind-{letter}" for letter in "abcdefghijklmnopqrst"]
    page = open_report(evaluated({"label": classes, "guess": classes[::-1]}, score=(), prediction="guess"))
    # As a column, as a row, and in the table of classes.
    assert pdf_text(page.pdf(format="A4")).count("kind-t") == 3


def test_the_page_spells_numbers_as_the_summaries_do(browser):
    values = [0, 1, 0.5, 0.000997, 0.9988, *(10 ** np.random.default_rng(0).uniform(-4, 0, 200)).tolist()]
    spelt = browser.page.evaluate(
        f"(values) => {{ {asset('format.js')} return values.map((value) => "
        "[formatPercent(value), formatDecimal(value), formatCount(value * 1e5)]); }",
        values,
    )
    assert spelt == [[percent(value), wording.decimal(value), wording.count(value * 1e5)] for value in values]
