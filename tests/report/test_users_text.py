import html

import pytest

from binmetrics_spark.report.notebook import render_summary
from binmetrics_spark.report.text import visible
from tests.report.results import compared, evaluated, monitored, predictions, printed

MARKUP = "</script><img src=x onerror=alert(1)><b>&amp;%{y}</b>"
NAME = f"{MARKUP}[red]:smile:[/x]\x1b[2J\n"
SHOWN = f"{MARKUP}[red]:smile:[/x]\\x1b[2J\\n"


@pytest.fixture(scope="module")
def tables():
    """The name is that of a segment and of a model, in a failed check, a verdict and alerts."""
    columns = predictions(20_000, 10, countries=(NAME, "US"), incident=(9,))
    columns[NAME] = columns["old"]
    options = {"score": ("score", NAME), "segment": ("country",)}
    watched = monitored(columns, period="day", check=("roc_auc > 1 per country",), **options)
    return watched | compared(columns, **options)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b]0;title\x07", "\\x1b]0;title\\x07"),
        ("a\r\nb\tc\x9b\x7f", "a\\r\\nb\\tc\\x9b\\x7f"),
        ("\u202eabc\u2028\udc80", "\\u202eabc\\u2028\\udc80"),
        ("São\u00a0Paulo 東京 👩\u200d💻 C:\\x", "São\u00a0Paulo 東京 👩\u200d💻 C:\\x"),
    ],
)
def test_only_invisible_characters_are_spelt_out(text, shown):
    assert visible(text) == shown
    assert visible(shown) == shown


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("job", ["evaluate", "compare", "monitor"])
def test_in_the_terminal(tables, job, is_terminal):
    text = printed(tables, job, is_terminal, width=1000)
    assert f"country={SHOWN}" in text
    assert "\x1b" not in text


def test_in_the_notebook(tables):
    fragment = render_summary(tables)
    assert "<img" not in fragment
    assert f"country={SHOWN}" in html.unescape(fragment)


def test_in_the_page_and_its_charts(tables, open_report):
    page = open_report(tables)
    assert f"country={SHOWN}: 68.6% of the rows" in page.text_content(".incident strong")
    assert f"{SHOWN}, AUC" in page.text_content("#overview figure:last-child .legend")
    assert f"led by country={SHOWN}." in page.text_content("#causes-message")

    page.fill("#segment-search", "</SCRIPT>")
    page.click(".segment-table tbody tr:visible button")
    assert page.text_content("#time .showing") == f"score, country={SHOWN}"
    page.evaluate("Plotly.Fx.hover('positive_rate-series', {xval: Date.parse('2026-01-10')})")
    assert f"country={SHOWN}" in page.text_content("#positive_rate-series .hoverlayer")
    assert page.locator("img").count() == 0


def test_periods_and_classes_in_the_page(open_report):
    classes = [MARKUP, "b", "c", MARKUP]
    columns = {"label": classes, "guess": classes, "batch": [MARKUP, MARKUP, "z", "z"]}
    tables = evaluated(columns, score=(), prediction="guess", period="batch")
    page = open_report(tables)
    assert page.locator("#rows-series .xtick text").all_text_contents() == [MARKUP, "z"]
    assert MARKUP in page.locator("#class-matrix thead th").all_text_contents()
    assert page.locator("img").count() == 0
    assert MARKUP in printed(tables, is_terminal=True, width=1000)
