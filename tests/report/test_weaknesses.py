"""Segments that stand out, weak spots, fairness and classes, in the summaries and on the page."""

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from binmetrics_spark.report.html import render_report
from binmetrics_spark.report.notebook import render_summary
from tests.diagnosis.planted import advertisers
from tests.report.results import evaluated, held, predictions, printed, text_of
from tests.report.test_users_text import NAME, SHOWN


def standing_out(tables):
    return [line for line in printed(tables, width=1000).splitlines() if line.startswith("segment: ")]


def test_three_advertisers_of_2000_stand_out_and_lead_the_table():
    table, faulty = advertisers(500_000, 1, ratio=3)
    tables = evaluated(table, segment="advertiser", curve_points=10)
    lines = standing_out(tables)
    assert sorted(line.split()[2] for line in lines) == [f"advertiser={name}" for name in faulty]
    assert all("is scored too high. Predicted over actual positives" in line for line in lines)
    listed = text_of(render_report(tables)).partition("Those with the strongest evidence")[2].split()
    assert [word for word in listed if word.startswith("advertiser=")][:3] == [
        line.split()[2] for line in lines
    ]


@pytest.mark.parametrize("weight", [None, 1000.0])
def test_bad_order_and_a_lack_of_positives_stand_out_but_chance_does_not(weight):
    columns = predictions(6000, countries=[f"c{index}" for index in range(40)])
    settings = {"segment": "country", "weight": weight and "w"}
    columns |= {"w": np.full(6000, weight or 1)}
    assert standing_out(evaluated(columns, **settings)) == []
    country, label = columns["country"].to_numpy(zero_copy_only=False), columns["label"].to_numpy().copy()
    label[country == "c1"] = 0
    score = columns["score"].copy()
    score[country == "c2"] = np.quantile(
        score, 1 - score[country == "c2"].argsort().argsort() / (country == "c2").sum()
    )
    first, second = sorted(standing_out(evaluated(columns | {"label": label, "score": score}, **settings)))
    assert "country=c1 is scored too high: none of its" in first
    assert "country=c2 is ranked worse. ROC AUC 0." in second


@pytest.mark.parametrize(("column", "stuck_at"), [("label", 1), ("score", 0)])
def test_a_stuck_label_or_score_stands_out_as_scored_too_low(column, stuck_at):
    columns = predictions(4000, countries=list("ABCDEFGH"))
    is_stuck = columns["country"].to_numpy(zero_copy_only=False) == "B"
    tables = evaluated(columns | {column: np.where(is_stuck, stuck_at, columns[column])}, segment="country")
    assert "country=B is scored too low" in standing_out(tables)[0]


@pytest.fixture(scope="module")
def tables():
    columns = predictions(8000, countries=(NAME, "US", "DE"))
    is_named = columns["country"].to_numpy(zero_copy_only=False) == NAME
    columns |= {"score": columns["score"] ** np.where(is_named, 0.5, 1)}
    columns["country"] = pa.array(["LI"] * 5 + columns["country"].to_pylist()[5:])
    evaluation = evaluated(columns, protected="country")
    return evaluation | held(bm.diagnose(pa.table(columns), feature="country", engine="local"))


def test_the_summaries_tell_of_spots_and_gaps(tables):
    assert f"spot: score: Scores are too high where country = '{SHOWN}'" in printed(
        tables, "diagnose", width=1000
    )
    text = printed(tables, width=1000)
    assert "fairness: score: By country, the clearest gap is in" in text
    assert "Too little data for some rate: LI." in text
    assert "\x1b" not in text
    assert all(
        title in text_of(render_summary(tables)) for title in ("Weak spot:", "Fairness:", "Weak segment:")
    )


def test_the_page_has_their_sections_even_on_a_phone(tables, open_report):
    page = open_report(tables, width=375)
    assert page.text_content("#spots tbody code") == f"country = '{SHOWN}'"
    (gap,) = tables.read("fairness", {"metric": ["demographic_parity_ratio"]}).to_pylist()
    first = page.text_content("#fairness tbody tr")
    assert all(text in first for text in ("Demographic parity", f"{gap['value']:.3f}", SHOWN, "data: LI"))
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_diagnosis_has_a_page_alone_and_is_marked_once_it_is_older(tables):
    alone = type(tables)(tables.tables, {"diagnose": tables.runs["diagnose"]})
    assert "Weak spots" in text_of(render_report(alone))
    assert "older run" not in text_of(render_report(tables))
    assert "Run `diagnose` again" in text_of(render_report(tables | evaluated(predictions(100))))


def test_classes_have_a_table_and_their_means():
    tables = evaluated({"label": list("aabbc"), "guess": list("abbbb")}, score=(), prediction="guess")
    assert (
        "a 100% 50.0% 0.667 2 b 50.0% 100% 0.667 2 c n/a 0% 0.000 1 Macro mean 50.0% 50.0% 0.444"
        in text_of(render_report(tables))
    )
    assert "Macro F1 0.444" in " ".join(printed(tables).split())
