"""The demo's report in a browser, against the tables that the demo wrote."""

import pyarrow.parquet as pq
import pytest


@pytest.fixture
def page(demo_output, open_report):
    page = open_report(demo_output / "report.html")
    for choice in ("#model-choice", "#segment-choice"):
        if page.input_value(choice) != "0":
            page.select_option(choice, index=0)
    return page


@pytest.fixture(scope="module")
def rows_of(demo_output):
    """Straight from the Parquet files, so that the report's own way of reading them is checked too."""

    def rows(table, **keys):
        keys = {"model": "champion", "segment": "all", "period": "all"} | keys
        filters = [(key, "=", value) for key, value in keys.items() if value]
        return pq.read_table(demo_output / table, filters=filters).to_pylist()

    return rows


def shown(page, *ids):
    texts = (page.text_content(f"#{name}") for name in ids)
    return [float(text.replace(",", "").rstrip("%")) / (100 if "%" in text else 1) for text in texts]


def trace(page, chart, name):
    return page.evaluate(
        "([id, name]) => document.getElementById(id).data.find((t) => t.name === name)", [chart, name]
    )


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
    page.locator("#summary > :first-child", has_text="country=BR: positive rate").locator("button").click()
    drift = rows_of("drift", segment="country=BR", period=None, signal="positive_rate")
    alerts = sorted(row["period"] for row in drift if row["alert"])
    assert alerts
    assert trace(page, "positive_rate-series", "alert")["x"] == alerts


def test_provisional_and_estimated_values_are_drawn_apart(page, rows_of):
    late = sorted(
        row["period"] for row in rows_of("class_balance", period=None, grain="day") if row["provisional"]
    )

    def drawn(name):
        line = trace(page, "positive_rate-series", name)
        return [period for period, value in zip(line["x"], line["y"], strict=True) if value is not None]

    assert drawn("estimated") == late
    assert set() < set(drawn("provisional")) <= set(late)
    assert not set(drawn("measured")) & set(late)


def test_segments_start_worst_first_and_can_be_sorted_searched_and_chosen(page, rows_of):
    def in_order(rows, column):
        return [
            row["segment"] for row in sorted(rows, key=lambda row: row[column]) if row["segment"] != "all"
        ]

    names = page.locator(".segment-table tbody tr:visible .link")
    assert names.all_text_contents() == in_order(rows_of("metrics", segment=None, metric="roc_auc"), "value")
    page.click(".segment-table:visible thead >> text=Rows")
    assert names.all_text_contents() == in_order(rows_of("class_balance", segment=None), "rows")

    page.fill("#segment-search", "=br")
    assert names.all_text_contents() == ["country=BR"]
    names.click()
    assert sum(shown(page, "tp", "fn")) == rows_of("class_balance", segment="country=BR")[0]["positives"]
