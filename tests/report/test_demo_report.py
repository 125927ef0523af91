"""The demo's report in a browser, against the tables that the demo wrote."""

import re

import pyarrow.parquet as pq
import pytest

from tests.report.pages import chosen, drawn, hovered, pdf_text, shown, trace


@pytest.fixture
def page(demo_output, open_report):
    return open_report(demo_output / "report.html")


@pytest.fixture(scope="module")
def rows_of(demo_output):
    """Straight from the Parquet files, so that the report's own way of reading them is checked too."""

    def rows(table, **keys):
        keys = {"model": "champion", "segment": "all", "period": "all"} | keys
        filters = [(key, "=", value) for key, value in keys.items() if value]
        return pq.read_table(demo_output / table, filters=filters).to_pylist()

    return rows


def test_the_slider_moves_the_numbers_and_marks_to_those_of_the_tables(page, rows_of):
    (balance,) = rows_of("class_balance")
    points = {row["threshold"]: row for table in ("operating_points", "curves") for row in rows_of(table)}
    last, lines = int(page.get_attribute("#threshold", "max")), []
    for step in (last // 5, last // 2, last * 4 // 5):
        page.fill("#threshold", str(step))
        while shown(page, "threshold-value")[0] not in points:  # the configured threshold
            page.press("#threshold", "ArrowRight")
        row = points[shown(page, "threshold-value")[0]]
        tp, fp, fn, tn = (
            row["tp"],
            row["fp"],
            balance["positives"] - row["tp"],
            balance["negatives"] - row["fp"],
        )

        assert shown(page, "tp", "fp", "fn", "tn") == [tp, fp, fn, tn]
        assert shown(page, "precision", "recall", "f1") == pytest.approx(
            [row["precision"], row["recall"], 2 * tp / (2 * tp + fp + fn)], abs=0.00051
        )
        for chart, x, y in (("roc-chart", "fpr", "recall"), ("pr-chart", "recall", "precision")):
            mark = trace(page, chart, "")
            assert mark["x"] + mark["y"] == pytest.approx([row[x], row[y]], rel=1e-5)
        lines.append(page.evaluate("document.getElementById('distribution-chart').layout.shapes[0].x0"))
    assert lines[0] < lines[1] < lines[2]


def test_presets_models_and_the_log_axis(page, rows_of):
    cells = ("tp", "fp", "fn", "tn")
    page.click("#presets >> text=Threshold")
    assert shown(page, *cells) in [[row[cell] for cell in cells] for row in rows_of("confusion")]

    page.select_option("#model-choice", label="challenger")
    page.click("#presets >> text=Best F1")
    (best,) = rows_of("operating_points", model="challenger", goal="best_f1")
    assert shown(page, "threshold-value", *cells) == [best[name] for name in ("threshold", *cells)]

    for is_checked, scale in ((False, "linear"), (True, "log")):
        page.set_checked("#explorer .log-fpr", is_checked)
        assert page.evaluate("document.getElementById('roc-chart').layout.xaxis.type") == scale


def test_the_incident_is_at_the_top_and_on_its_chart(page, rows_of):
    page.locator("#summary > :first-child", has_text="country=BR: 2.36% of the rows").locator(
        "button"
    ).click()
    drift = rows_of("drift", segment="country=BR", period=None, signal="positive_rate")
    alerts = sorted(row["period"] for row in drift if row["alert"])
    assert alerts
    assert trace(page, "positive_rate-series", "alert")["x"] == alerts


def test_provisional_and_estimated_values_are_drawn_apart(page, rows_of):
    late = sorted(
        row["period"] for row in rows_of("class_balance", period=None, grain="day") if row["provisional"]
    )

    assert list(drawn(page, "positive_rate", "estimated")) == late
    assert set() < set(drawn(page, "positive_rate", "provisional")) <= set(late)
    assert not set(drawn(page, "positive_rate")) & set(late)


def test_segments_start_worst_first_and_can_be_sorted_searched_and_chosen(page, rows_of):
    def in_order(rows, column):
        return [
            row["segment"] for row in sorted(rows, key=lambda row: row[column]) if row["segment"] != "all"
        ]

    names = page.locator(".segment-table tbody tr:visible .link")
    # The web is the hardest, and the incident has left Brazil's scores too low.
    assert names.all_text_contents()[:2] == ["device=web", "country=BR"]
    page.click(".segment-table:visible thead >> text=ROC AUC")
    assert names.all_text_contents() == in_order(rows_of("metrics", segment=None, metric="roc_auc"), "value")
    page.click(".segment-table:visible thead >> text=Rows")
    assert names.all_text_contents() == in_order(rows_of("class_balance", segment=None), "rows")

    page.fill("#segment-search", "=br")
    assert names.all_text_contents() == ["country=BR"]
    names.click()
    page.fill("#segment-search", "")
    assert sum(shown(page, "tp", "fn")) == rows_of("class_balance", segment="country=BR")[0]["positives"]


def test_the_summary_leads_with_the_incident_and_says_what_was_not_tested(page, rows_of):
    (incident,) = rows_of("incidents", segment="country=BR", period=None)
    card = page.locator("#conclusion li").first
    assert card.locator("strong").inner_text() == (
        f"country=BR: {incident['value']:.2%} of the rows have been positive "
        f"since {incident['first_period']}, "
        f"{incident['ratio']:.1f} times the usual {incident['expected']:.2%}."
    )
    assert re.search(r"country=BR moved the overall .* mostly through its own rate", card.text_content())
    assert "The model ranks as well as before" in card.text_content()
    untested = "The last 2 days (2026-03-07 to 2026-03-08) were not fully tested"
    assert untested in page.inner_text("#summary")


def test_a_crossing_of_the_curves_that_is_noise_is_not_told(page, rows_of):
    (row,) = rows_of("comparison", model="challenger", metric="roc_auc")
    assert row["roc_relation"] == "crosses"
    assert "challenger ranks better than champion" in page.inner_text("#summary")
    assert "cross" not in page.inner_text("#summary")


def test_the_segment_with_the_alert_shows_its_cause(page, rows_of):
    page.select_option("#segment-choice", label="country=BR")
    (row,) = rows_of("drift_causes", segment="country=BR", period="2026-03-06")
    cause = f"country=BR moved the overall positive rate by {100 * row['contribution']:+.2f} pp on 2026-03-06"
    assert page.inner_text("#causes-message").startswith(cause)
    assert page.inner_text("#contributors th >> nth=0") == "country=BR"


def test_pointing_at_a_period_gives_its_expected_range_and_a_click_its_explanation(page, rows_of):
    (row,) = rows_of("drift", period="2026-02-20", signal="positive_rate")
    text = hovered(page, "positive_rate", "2026-02-20")
    assert f"measured {row['value']:.2%} ({row['ci_lower']:.2%} to {row['ci_upper']:.2%})" in text
    assert f"expected range {row['expected_lower']:.2%} to {row['expected_upper']:.2%}" in text
    assert "estimated" not in text
    page.mouse.down()
    page.mouse.up()
    assert "on 2026-02-20" in page.inner_text("#causes-message")


def test_a_search_for_a_segment_that_is_not_there(page):
    page.fill("#segment-search", "Atlantis")
    assert page.inner_text("#no-match").startswith("No match for \u201cAtlantis\u201d")
    page.fill("#segment-search", "")
    assert not page.is_visible("#no-match")


def test_the_threshold_stays_when_the_segment_changes(page, rows_of):
    page.click("#presets >> text=Recall \u2265 90%")
    wanted = page.inner_text("#threshold-value")
    page.select_option("#segment-choice", label="country=DE")
    steps = [
        row["threshold"] for of in ("curves", "operating_points") for row in rows_of(of, segment="country=DE")
    ]
    assert shown(page, "threshold-value") == [min(steps, key=lambda step: abs(step - float(wanted)))]
    assert f"the nearest step here to your threshold, {wanted}." in page.inner_text("#threshold-caveats")
    page.select_option("#segment-choice", index=0)
    assert page.inner_text("#threshold-value") == wanted


def test_calibration_bins_without_positives_are_drawn(page, rows_of):
    bins = [row for model in ("champion", "challenger") for row in rows_of("calibration", model=model)]
    empty = sorted(row["mean_score"] for row in bins if not row["positives"])
    assert empty
    assert sorted(trace(page, "low-calibration-chart", "no positives")["x"]) == pytest.approx(empty, rel=1e-3)
    assert page.locator("#calibration-chart .point").count() == len(bins)


def test_the_page_and_its_charts_follow_the_systems_dark_mode(page):
    def brightness(selector, name):
        colour = page.locator(selector).first.evaluate(f"(found) => getComputedStyle(found).{name}")
        return max(map(int, re.findall(r"\d+", colour)[:3]))

    for scheme, is_dark in (("dark", True), ("light", False)):
        page.emulate_media(color_scheme=scheme)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        for selector in ("body", ".card", "#rows-series .main-svg"):
            assert (brightness(selector, "backgroundColor") < 60) == is_dark
        assert (
            (brightness("h1", "color") > 150)
            == (brightness("#rows-series .ytick text", "fill") > 150)
            == is_dark
        )


def test_the_keyboard_reaches_everything_on_a_phone_and_keeps_its_place(demo_output, open_report):
    page = open_report(demo_output / "report.html", width=320)
    controls = page.locator(":is(a, button:enabled, select, input, summary, .scrolls):visible")
    page.focus("nav a >> nth=0")
    for _ in range(controls.count()):
        page.evaluate("document.activeElement.dataset.reached = true")
        page.keyboard.press("Tab")
    assert controls.evaluate_all("(all) => all.filter((one) => !one.dataset.reached).length") == 0
    is_cut = "(one) => !one.closest('td, th') && one.getBoundingClientRect().right > innerWidth"
    assert controls.evaluate_all(f"(all) => all.filter({is_cut}).map((one) => one.outerHTML)") == []
    assert page.locator("#segment-choice").bounding_box()["width"] > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.press(".segment-table:visible thead >> text=Positives", "Enter")
    assert page.inner_text(":focus") == "Positives"
    page.press(".incident button", "Enter")
    assert page.inner_text(":focus b") == "Class balance"
    menus = page.locator("#choices").bounding_box()
    assert menus["y"] + menus["height"] <= page.locator(":focus").bounding_box()["y"] < 200
    assert chosen(page, "segment", "period") == ["country=BR", "2026-03-06"]


def test_the_printed_charts_have_their_last_day(page):
    charts = page.locator("#time .plot:visible").count()
    page.evaluate("document.getElementById('features').hidden = true")  # its charts have that day too
    text = pdf_text(page.pdf(format="A4"))
    page.evaluate("document.getElementById('features').hidden = false")
    assert text.count("Mar 8") == charts
    assert "Skipped as invalid" in text
    assert page.locator("main").bounding_box()["width"] == 1200
