"""The charts over time in a browser: gaps, the way from an alert to its period, and late labels."""

import re
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from binmetrics_spark.drift.timeline import outages
from binmetrics_spark.report.html import render_report
from tests.report.pages import chosen, drawn, pdf_text, saved, trace, wait_until_drawn
from tests.report.results import chart_data_of, evaluated, monitored, predictions, text_of


def day_numbers(columns):
    return (np.asarray(columns["day"], "datetime64[D]") - np.datetime64("2026-01-01")).astype(int)


def line_ends(page, series):
    """Where each unbroken line begins and ends, in pixels."""
    lines = page.locator(f"#{series}-series .js-line[style*='1.8px']")
    return lines.evaluate_all(
        "(all) => all.map((one) => one.getBBox()).map(({ x, width }) => [x, x + width])"
    )


@pytest.mark.parametrize(("grain", "steps_before"), [("day", 11), ("7d", 5)])
def test_days_without_rows_are_a_gap_as_long_as_the_outage(grain, steps_before, open_report):
    rows = pa.table(predictions(6000, 40))
    rows = rows.filter(~np.isin(day_numbers(rows), range(12, 22)))
    page = open_report(evaluated(rows, period="day", grain=grain))
    before, after = line_ends(page, "positive_rate")
    assert (after[0] - before[1]) / (before[1] - before[0]) == pytest.approx(11 / steps_before, rel=0.01)
    assert drawn(page, "rows").get("2026-01-15") == {"day": 0, "7d": None}[grain]


def test_48_missing_hours_are_as_long_as_48_others(open_report):
    hours = np.resize([*range(49), *range(97, 120)], 6000)
    times = [datetime(2026, 1, 1) + timedelta(hours=int(hour)) for hour in hours]
    page = open_report(monitored(predictions(6000) | {"day": times}, period="day", grain="hour"))
    before, after = line_ends(page, "positive_rate")
    assert (after[0] - before[1]) / (before[1] - before[0]) == pytest.approx(49 / 48, rel=0.01)


@pytest.mark.parametrize(
    ("grain", "periods", "empty"),
    [
        ("day", ["2026-01-01", "2026-01-04"], ["2026-01-02", "2026-01-03"]),
        ("day", ["2026-01-05", "2026-01-12", "2026-01-19", "2026-02-02"], ["2026-01-26"]),
        ("day", ["2026-01-01", "2026-02-01", "2026-03-01", "2026-04-01"], []),
        ("week", ["2026-W52", "2027-W01"], ["2026-W53"]),
        ("month", ["2025-11", "2025-12", "2026-02"], ["2026-01"]),
        ("hour", ["2026-03-29T00", "2026-03-29T01", "2026-03-29T04"], ["2026-03-29T03"]),
        ("value", ["1", "2", "3", "5"], ["4"]),
        ("value", ["a", "c"], []),
        ("value", ["20262", "20263", "20264", "20271"], []),
        ("week", ["0001-W01", "0001-W03"], ["0001-W02"]),
    ],
)
def test_the_periods_of_an_outage(grain, periods, empty):
    found = outages(grain, periods, "Europe/Berlin", most=100)
    assert (sorted(found.periods), found.are_whole) == (empty, True)


def test_stray_dates_leave_the_real_days_readable(open_report):
    rows = predictions(days=20)
    rows["day"] = [date.min, date.max, *rows["day"].to_pylist()[2:]]
    page = open_report(evaluated(rows, period="day", grain=("day", "week")))
    assert max(end - start for start, end in line_ends(page, "positive_rate")) > 400
    assert "Charts by day draw the longest gaps shorter than they are." in page.inner_text("#left-out")


def test_short_windows_are_drawn_apart(open_report):
    page = open_report(evaluated(predictions(days=10), period="day", grain="3d"))
    assert list(drawn(page, "positive_rate", "short window")) == ["2026-01-01", "2026-01-02"]
    assert list(drawn(page, "positive_rate")) == [f"2026-01-{day:02}" for day in range(3, 11)]


def test_show_on_an_auc_alert_explains_its_own_period(open_report):
    rows = predictions(80_000, 40, incident=(12, 13))
    rows["score"] = np.where(day_numbers(rows) >= 38, rows["score"][::-1], rows["score"])
    page = open_report(monitored(rows, period="day", segment=("country",)))
    assert page.locator("#conclusion .incident").count() == 1
    page.locator(".incident", has_text="All rows: ROC AUC").locator("button").click()
    assert page.inner_text(":focus b") == "ROC AUC"
    auc = roc_auc_score(*(np.asarray(rows[name])[day_numbers(rows) == 39] for name in ("label", "score")))
    assert f"ROC AUC was {auc:.3f} on 2026-02-09" in page.inner_text("#roc_auc-alerts")
    assert "on 2026-02-09" in page.inner_text("#causes-message")
    assert "The model ranks worse" in page.text_content(".incident.open")

    assert re.search(r"country=DE: \S+ of the rows", pdf_text(page.pdf(page_ranges="1-2")))
    page.click(".incident:has-text('Past incident') button")
    assert chosen(page, "segment", "period") == ["country=DE", "2026-01-14"]
    assert "country=DE moved the overall positive rate" in page.inner_text("#causes-message")


@pytest.fixture(scope="module")
def weekly(tmp_path_factory):
    """The last whole week, 2026-W13, has more positives. Two ordinary days of the next one follow."""
    rows = predictions(90_000, 90, incident=range(81, 88))
    options = {"segment": ("country",), "grain": ("day", "week"), "score": ("score", "old")}
    tables = monitored(rows, period="day", **options)
    return saved(tables, tmp_path_factory.mktemp("weekly"))


def test_a_weekly_incident_comes_first_and_leads_to_its_week(open_report):
    rows = predictions(90_000, 90, incident=range(81, 88))
    page = open_report(monitored(rows, period="day", segment=("country",), grain=("week",)))
    first = page.locator("#conclusion li").first
    assert first.locator(".badge").inner_text() == "Incident"
    assert "in 2026-W13" in first.inner_text()
    first.locator("button").click()
    assert chosen(page, "period") == ["2026-W13"]
    assert "in 2026-W13" in page.inner_text("#causes-message")
    assert "2026-W13" in trace(page, "positive_rate-series", "alert")["x"]


def test_a_week_that_has_only_begun_is_no_dip(weekly, open_report):
    page = open_report(weekly)
    page.select_option("#grain-choice", label="week")
    assert list(drawn(page, "rows", "partial period")) == ["2026-W01", "2026-W14"]
    assert max(drawn(page, "rows", "expected range")) == "2026-W13"


@pytest.mark.parametrize(("job", "grains"), [(evaluated, ("week", "7d")), (monitored, ("week",))])
def test_a_finer_grain_or_a_monitor_tells_which_weeks_are_partial(job, grains):
    data = chart_data_of(render_report(job(predictions(days=20), period="day", grain=grains)))
    assert data["segments"][0]["models"][0]["timelines"][0]["rows"]["partial"] == [0, 3]


def test_a_slow_change_is_not_explained_by_an_ordinary_day():
    day = np.repeat(np.arange(45), 1000)
    label = np.arange(45_000) % 1000 < np.where(day >= 35, 128, 100)
    columns = {"label": label, "day": np.datetime64("2026-01-01") + day}
    text = text_of(render_report(monitored(columns, score=(), period="day")))
    assert "Incident All rows: 12.8% of the rows have been positive since" in text
    assert "The cause is unknown, because it takes scores" in text
    assert "moved the overall" not in text


def test_without_a_window_the_arrival_curve_leaves_out_the_periods_that_wait():
    ids = np.arange(1200)
    rows = {"id": ids, "score": ids / 1200, "day": np.datetime64("2026-01-01") + ids // 120}
    labels = pa.table({"id": ids, "label": ids % 2, "at": rows["day"] + ids % 3})
    tables = evaluated(rows, labels=labels, id="id", label_time="at", as_of="2026-01-10", period="day")
    shares = {line["name"]: line["y"] for line in chart_data_of(render_report(tables))["arrivals"]["data"]}
    assert shares["positives"] == shares["negatives"] == pytest.approx([1 / 3, 2 / 3, 1], abs=1e-3)


def test_a_reload_keeps_the_choices_and_a_link_says_what_it_cannot_find(weekly, open_report):
    page, choices = open_report(weekly), {"model": "old", "segment": "country=US", "grain": "week"}
    page.press("#threshold", "PageDown")
    for kind, name in choices.items():
        page.select_option(f"#{kind}-choice", label=name)
    page.press("#threshold", "PageUp")
    threshold = page.inner_text("#threshold-value")
    page.click("nav >> text=Segments")
    page.reload()
    wait_until_drawn(page)
    assert chosen(page, *choices) == list(choices.values())
    assert page.inner_text("#threshold-value") == threshold != "0.5"
    assert "threshold.score=" in page.url
    assert "2026-W13" in drawn(page, "rows")

    page.evaluate("location.hash = 'segment=country%3DFR&threshold=high'")
    notice = page.locator("#unknown-choices:visible").inner_text()
    assert "no charts for the segment country=FR or the threshold high" in notice
    assert chosen(page, *choices) == ["score", "All rows", "day"]


def test_open_days_show_their_projection_and_the_closed_ones_how_labels_arrive(open_report):
    rows = predictions(15_000, 15) | {"id": np.arange(15_000)}
    positives = np.flatnonzero(rows.pop("label"))
    reported = np.asarray(rows["day"], "datetime64[D]")[positives] + positives % 3
    joined = {"labels": pa.table({"id": positives, "at": reported}), "id": "id", "label_time": "at"}
    tables = monitored(
        rows, positives_only=True, label_window="2d", as_of="2026-01-15", period="day", **joined
    )
    page, open_days = open_report(tables), ["2026-01-13", "2026-01-14", "2026-01-15"]

    projected = (
        tables.read("drift", {"signal": ["projected_positive_rate"]}).sort_by("period")["value"].to_pylist()
    )
    assert drawn(page, "positive_rate", "projected") == pytest.approx(
        dict(zip(open_days, projected, strict=True)), rel=1e-3
    )
    assert (
        max(drawn(page, "recall", "expected range")) == max(drawn(page, "calibration_ratio")) == "2026-01-12"
    )

    assert page.locator("#open-periods tbody th").all_inner_texts() == open_days[::-1]
    column = page.locator("#open-periods thead th").all_inner_texts().index("Projected rate")
    cells = page.locator(f"#open-periods td:nth-child({column + 1})").all_inner_texts()
    assert [cell.split()[0] for cell in cells] == [f"{rate:.1%}" for rate in projected[::-1]]

    ages = positives[day_numbers(rows)[positives] < 12] % 3
    curve = trace(page, "arrivals-chart", "positives")
    assert curve["x"] == [0, 1, 2]
    assert curve["y"] == pytest.approx([(ages <= age).mean() for age in range(3)], rel=1e-3)
