import re

import numpy as np
import pytest

from binmetrics_spark.report.findings import findings_of
from binmetrics_spark.report.html import render_report
from binmetrics_spark.report.notebook import render_summary
from binmetrics_spark.report.view import View
from tests.report.results import compared, evaluated, monitored, predictions, printed, text_of

GOOD = predictions()
TUMOURS = {"label": [1, 0] + [1] * 25 + [0] * 73, "score": [0.9, 0.9] + [0.4] * 25 + [0.1] * 73}
BY_DAY = {"segment": ("country",), "period": "day"}


def sentences(tables, level):
    return [finding.text for finding in findings_of(View(tables)) if finding.level == level]


def everywhere(tables, job="evaluate"):
    """The text of the log, the terminal, the notebook and the report."""
    terminal = " ".join(printed(tables, job, is_terminal=True).split())
    return printed(tables, job), terminal, text_of(render_summary(tables)), text_of(render_report(tables))


def test_a_good_model_gets_its_figures_and_no_warning():
    tables = evaluated(GOOD)
    auc = View(tables).metric("score", "roc_auc")
    figure = rf"{auc['value']:.3f} \(?{auc['ci_lower']:.3f} to {auc['ci_upper']:.3f}"
    assert sentences(tables, "warning") == []
    assert all(re.search(figure, text) for text in everywhere(tables))


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        (
            TUMOURS,
            "accuracy at threshold 0.5 (74.0%) is no better than always predicting the larger class (74.0%)",
        ),
        (TUMOURS | {"label": [1, 1] + [1] * 25 + [0] * 73}, "(75.0%) is not clearly better than always"),
        (GOOD | {"score": np.random.default_rng(1).random(4000)}, "AUC cannot be told from 0.5, which is"),
        (GOOD | {"score": 1 - GOOD["score"]}, "The positive class may be swapped"),
        ({"label": [0, 1], "score": [0.2, 0.7]}, "too few rows for an interval"),
        ({"label": [0, 0, 0], "score": [0.1, 0.2, 0.3]}, "AUC is undefined (only one class)"),
        (predictions(days=2, late_days=1), "so the totals are provisional"),
    ],
)
def test_each_warning_is_in_every_summary(columns, warning):
    assert all(warning in text for text in everywhere(evaluated(columns)))


def test_an_auc_just_below_a_half_is_not_called_swapped():
    (warning,) = [
        text
        for text in sentences(
            evaluated({"label": [0, 1, 0, 1, 1, 0], "score": [6, 5, 4, 3, 2, 1]}), "warning"
        )
        if "AUC" in text
    ]
    assert "cannot be told from 0.5" in warning
    assert "AUC 0.444" in warning


def test_failed_checks_come_first_and_passed_ones_are_named():
    tables = evaluated(TUMOURS, check=("recall >= 0.5", "roc_auc >= 0.5"))
    assert [finding.level for finding in findings_of(View(tables))] == ["failed", "warning", "ok"]
    for text in everywhere(tables):
        assert text.index('"recall >= 0.5" failed') < text.index("Passed: roc_auc >= 0.5.")


def test_many_failures_are_cut_short_but_hide_no_warning():
    columns = TUMOURS | {"country": [f"c{row % 20}" for row in range(100)]}
    lines = printed(
        evaluated(columns, segment=("country",), check=("accuracy > 1 per country",))
    ).splitlines()
    assert sum(line.startswith("failed: ") for line in lines) == 8
    assert lines[-3].startswith("warning: score: accuracy")
    assert lines[-2].startswith("and 12 more")


def test_a_runs_own_warnings_and_failures_are_shown():
    tables = evaluated(GOOD) | compared(GOOD, score=("score", "old"))
    tables.runs["compare"] |= {"warnings": ["skipped 3 invalid rows"], "failures": ["old is worse"]}
    for text in everywhere(tables, "compare"):
        assert text.index("old is worse") < text.index("skipped 3 invalid rows")


@pytest.mark.parametrize(
    ("scores", "verdict", "segments"),
    [
        (("old", "score"), "score ranks better than old", "better in 2 and worse in none"),
        (("score", "old"), "old ranks worse than score", "better in none and worse in 2 (country="),
        (("score", "same"), "same is not clearly better or worse", "better in none and worse in none"),
    ],
)
def test_the_comparisons_verdict(scores, verdict, segments):
    tables = compared(GOOD | {"same": GOOD["score"]}, score=scores, segment=("country",))
    assert all(verdict in text and segments in text for text in everywhere(tables, "compare"))
    assert {finding.title for finding in findings_of(View(tables), "compare")} == {"Verdict", "Paired"}


def test_an_incident_is_told_once_with_its_start_and_its_id():
    tables = monitored(predictions(30_000, 15, incident=(13, 14)), score=("score", "old"), **BY_DAY)
    (incident,) = sentences(tables, "alert")
    assert re.fullmatch(
        r"country=DE: .* of the rows have been positive since 2026-01-14, .* \(inc-\w{8}\)", incident
    )
    *in_text, page = everywhere(tables, "monitor")
    assert all(incident in text for text in in_text)
    assert [page.count(sentence) for sentence in incident.split(". ", 1)] == [1, 1]
    assert sentences(tables, "ok") == sentences(tables, "weak") == []


def test_a_past_incident_is_not_a_current_alert():
    tables = monitored(predictions(36_000, 18, incident=(12,), late_days=1), **BY_DAY)
    assert not any(" positive " in text for text in sentences(tables, "alert"))
    assert any(re.match("country=DE: .* were positive", text) for text in sentences(tables, "earlier"))


def test_no_alert_is_not_good_news_where_nothing_was_tested():
    tables = monitored(predictions(days=3), **BY_DAY)
    assert sentences(tables, "ok") == []
    assert sentences(tables, "warning") == [
        "Drift was not tested in the latest period (2026-01-03). Not tested: volume, label coverage, "
        "positive rate, flagged rate, the scores, ROC AUC, precision, recall, calibration ratio "
        "(too little history); whether newer rows are late (set `expect_within`)."
    ]


def test_ok_says_in_the_same_line_what_was_not_tested():
    (line,) = sentences(monitored(predictions(10_000, 10, late_days=1), **BY_DAY), "ok")
    assert line == (
        "No drift alert in the latest period (2026-01-10). Not tested: label coverage, positive rate, "
        "ROC AUC, precision, recall, calibration ratio (provisional until more labels arrive); "
        "whether newer rows are late (set `expect_within`)."
    )


def test_ok_names_a_segment_that_is_too_small_to_test():
    rows = predictions(10_000, 10)
    rows["country"] = np.where(np.arange(10_000) % 250 == 0, "VA", rows["country"])
    (line,) = sentences(monitored(rows, **BY_DAY), "ok")
    assert "ROC AUC" in line
    assert "in country=VA (too few positives or negatives)" in line


def test_drift_of_an_earlier_evaluation_is_called_out():
    tables = monitored(predictions(10_000, 10), **BY_DAY)
    assert sentences(tables, "warning") == []
    assert sentences(tables, "ok") == [
        "No drift alert in the latest period (2026-01-10). "
        "Not tested: whether newer rows are late (set `expect_within`)."
    ]
    tables.runs["evaluate"]["run_id"] = "evaluate-2"
    assert "earlier evaluation" in sentences(tables, "warning")[0]
