"""An incident's features in the page and in `plot`, against the tables."""

import pyarrow as pa
import pytest

import binmetrics_spark as bm
from tests.features.broken import Fault, log, monitored
from tests.report.pages import trace

MARKUP = "<a href='x'>a</a></script>$x$%{y}"


@pytest.fixture(scope="module")
def result():
    """The broken feature's name, and a value of the next, are markup."""
    table = log(0, Fault("null", "x4"), Fault("new category", "x19", 2), rows=5000, labels=False)
    texts = pa.array([MARKUP if text == "new" else text for text in table["x19"].to_pylist()])
    table = (
        table.select(["score", "country", "day", "x0"])
        .append_column(MARKUP, table["x4"])
        .append_column("x19", texts)
    )
    return monitored(table, feature=["x0", MARKUP, "x19"])


def ranked(result):
    return result.to_arrow("incident_features").sort_by("rank").to_pylist()


def null_rates(result, feature):
    rows = result.to_pandas("feature_drift").query("segment == 'country=BR' and feature == @feature")
    return rows.sort_values("period").null_rate.tolist()


def test_the_page_ranks_them_and_draws_those_that_are_opened(result, open_report):
    page, rows = open_report(result._tables), ranked(result)
    page.click("text=Its features")
    assert page.inner_text(":focus").startswith("country=BR: the distribution of the scores")
    assert page.locator(".feature b:visible").all_inner_texts() == [f"1. {MARKUP}"]
    page.click("#features summary")
    assert page.locator(".feature b:visible").all_inner_texts() == [f"1. {MARKUP}", "2. x19", "3. x0"]
    for row in rows:
        chart = f"{row['incident_id']}-{row['rank']}"
        page.wait_for_selector(f"#{chart}-1 .main-svg")
        assert trace(page, f"{chart}-0", "before")["y"] == pytest.approx(row["expected_shares"], rel=1e-5)
        assert trace(page, f"{chart}-0", "during")["y"] == pytest.approx(row["shares"], rel=1e-5)
        assert trace(page, f"{chart}-1", "NULL rate")["y"] == pytest.approx(
            null_rates(result, row["feature"]), rel=1e-5
        )
    assert MARKUP[:15] in page.text_content(f"#{rows[1]['incident_id']}-2-0")
    assert page.locator("#features a").count() == 0


def test_harmless_drift_is_listed_there_and_not_in_the_summary(result, open_report):
    page = open_report(result._tables)
    assert f'x19 is "{MARKUP}" in ' in page.inner_text("#drifted-features")
    assert "x19" not in page.inner_text("#summary")


@pytest.mark.parametrize(
    ("days", "sentence"), [(9, "No feature drifted in 2026-01-12 to 2026-01-13."), (3, "That is unknown")]
)
def test_no_drift_is_told_from_no_test(open_report, days, sentence):
    page = open_report(monitored(log(1, rows=500, days=days), feature="x0")._tables)
    assert sentence in page.inner_text("#features")


def test_the_demos_report_names_its_broken_feature(demo_output, open_report):
    page = open_report(demo_output / "report.html")
    assert "device_risk is NULL in 84." in page.inner_text("#features .feature:visible")


def test_the_plot_has_the_same(result):
    first = ranked(result)[0]
    figure = result.plot("features", incident=first["incident_id"])
    assert figure == result.plot("features")
    before, during, nulls, marked = (line.y for line in figure.data[:4])
    assert [*before, *during] == pytest.approx(first["expected_shares"] + first["shares"], rel=1e-5)
    assert (nulls, marked) == (pytest.approx(null_rates(result, MARKUP), rel=1e-5), nulls[-3:])
    assert len(figure.data) == 3 * 4
    assert "<a" not in "".join(title.text for title in figure.layout.annotations)


def test_what_cannot_be_plotted_says_why(result):
    for kind, given, message in (
        ("features", {"incident": "inc-0"}, 'no incident "inc-0". There are: inc-'),
        ("features", {"segment": "country=BR"}, "`incident` alone"),
        ("scores", {"incident": "inc-0"}, 'for the plot "features"'),
    ):
        with pytest.raises(bm.SettingsError, match=message):
            result.plot(kind, **given)
    with pytest.raises(bm.SettingsError, match="no `feature` was counted"):
        monitored(log(0, Fault("model"), rows=2000), feature=[]).plot("features")
