import re

import pytest

from binmetrics_spark.report import wording
from binmetrics_spark.report.notebook import render_summary
from binmetrics_spark.spelling import percent
from tests.report.results import evaluated, printed, text_of

CATS_AND_DOGS = {
    "label": [1] * 318 + [0] * 75 + [1] * 182 + [0] * 415,
    "score": [0.9] * 393 + [0.1] * 597,
}
ANIMALS = {"label": ["cat", "cat", "dog", "fox", "fox"], "guess": ["cat", "dog", "dog", "fox", "cat"]}


def table_rows(text):
    return [re.split(r"\s*│\s*", line.strip("│ ")) for line in text.splitlines() if "│" in line]


def test_a_terminal_gets_the_matrix_and_the_metrics_with_intervals():
    rows = table_rows(printed(evaluated(CATS_AND_DOGS), is_terminal=True))
    assert ["Recall", "63.6%", "59.3% to 67.7%"] in rows
    assert rows[-2:] == [["positive", "318", "182"], ["negative", "75", "415"]]


def test_a_log_gets_plain_unwrapped_lines():
    text = printed(evaluated(CATS_AND_DOGS), width=20)
    assert text.isascii()
    assert "\x1b" not in text
    assert text.splitlines()[0] == "990 rows, 500 positive (50.5%)"
    assert "score: Recall 63.6% (95% interval 59.3% to 67.7%)" in text.splitlines()
    assert "score: actual positive: predicted 318 as positive; 182 as negative" in text.splitlines()


def test_a_prediction_column_gets_the_matrix_of_its_classes():
    tables = evaluated(ANIMALS, score=(), prediction="guess")
    assert table_rows(printed(tables, is_terminal=True))[-4:] == [
        ["Actual \\ predicted", "cat", "dog", "fox"],
        ["cat", "1", "1", "0"],
        ["dog", "0", "1", "0"],
        ["fox", "1", "0", "1"],
    ]
    assert "cat dog fox cat 1 1 0 dog 0 1 0 fox 1 0 1" in text_of(render_summary(tables))


def test_a_large_matrix_says_what_it_leaves_out():
    classes = [f"class{number}" for number in range(14)]
    tables = evaluated({"label": classes, "guess": classes}, score=(), prediction="guess")
    for text in (printed(tables), printed(tables, is_terminal=True), render_summary(tables)):
        assert "4 smaller classes" in text


def test_an_undefined_value_says_why():
    text = printed(evaluated(CATS_AND_DOGS, threshold=(2.0,)))
    assert "score: Precision n/a (no row is predicted positive)" in text


def test_the_notebooks_summary_is_a_small_fragment():
    fragment = render_summary(evaluated(CATS_AND_DOGS))
    assert len(fragment) < 4000
    assert not re.search("<(script|style|html|body)", fragment)


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (1, "100%"), (0.5, "50.0%"), (0.0021, "0.21%"), (0.9999, "99.990%"), (1e-6, "0.00010%")],
)
def test_a_percentage_never_rounds_to_none_or_all(share, text):
    assert percent(share) == text


def test_the_ends_of_a_narrow_interval_differ():
    assert wording.metric_interval("roc_auc", 0.90401, 0.90407) == "0.9040 to 0.9041"


def test_of_several_thresholds_the_closest_to_a_half_is_shown():
    assert "score: threshold 0.6\n" in printed(evaluated(CATS_AND_DOGS, threshold=(0.01, 0.6, 0.95)))
