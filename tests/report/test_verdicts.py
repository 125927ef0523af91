"""A sentence does not keep quiet about what its tables show."""

import logging

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk

import binmetrics_spark as bm
from binmetrics_spark.report.html import render_report
from tests.report.results import compared, evaluated, predictions, printed, text_of
from tests.support.files import run_of

MODELS = {"score": ("old", "score")}


def test_a_verdict_names_what_got_clearly_worse():
    rows = predictions()
    rows["score"] = expit(logit(rows["score"]) + 3)
    text = printed(compared(rows, **MODELS), "compare")
    new, old = (sk.log_loss(rows["label"], rows[model]) for model in ("score", "old"))
    assert "verdict: score ranks better than old" in text
    assert f"But it is clearly worse in log loss ({new:.3f} against {old:.3f}), normalized entropy (" in text
    assert "Brier score (" in text
    assert "calibration ratio's distance from 1 (" in text
    assert "precision at 0.5 (" in text
    assert "clearly worse" not in printed(compared(predictions(), **MODELS), "compare")


def test_the_fairness_sentence_tells_of_calibration():
    rows = predictions()
    label, score = (np.tile(rows[name], 2) for name in ("label", "score"))
    # The same decisions in both groups, and only lower scores below the threshold in one.
    score[4000:] *= np.where(score[4000:] < 0.5, 0.1, 1)
    text = printed(
        evaluated({"label": label, "score": score, "sex": np.repeat(["f", "m"], 4000)}, protected="sex")
    )
    high, low = score.reshape(2, -1).sum(axis=1) / label[:4000].sum()
    assert f"the groups differ in calibration ratio, {high:.3f} for f against {low:.3f} for m" in text
    assert "no gap" not in text


@pytest.mark.parametrize(
    ("evaluated_with", "rows", "said"),
    [
        ({"weight": "w"}, 4000, "`compare` and `evaluate` differ in `weight`"),
        ({"where": "country = 'DE'"}, 4000, "With another `where` than the evaluation: score ranks"),
        ({}, 3000, "`compare` and `evaluate` read different rows"),
        ({"where": "w > 0", "positive": 1}, 4000, None),
    ],
)
def test_a_later_comparison_of_other_rows_or_weights_is_marked(evaluated_with, rows, said):
    def columns(rows):
        return predictions(rows) | {"w": np.linspace(1, 2, rows)}

    evaluation = evaluated(columns(4000), **MODELS, **evaluated_with)
    text = text_of(render_report(evaluation | compared(columns(rows), **MODELS)))
    assert said in text if said else "than the evaluation" not in text


@pytest.mark.parametrize("silenced", ["level", "disabled"])
def test_warnings_are_kept_however_logging_is_set_up(caplog, request, silenced):
    caplog.set_level(logging.ERROR, "binmetrics_spark")
    if silenced == "disabled":
        request.addfinalizer(lambda: logging.disable(logging.NOTSET))
        logging.disable()
    result = bm.evaluate(pa.table({"label": [0, 1, 1], "score": [0.1, 0.9, None]}), max_invalid=0.5)
    (warning,) = run_of(result)["warnings"]
    assert "skipped 1 invalid row" in warning
    assert "skipped 1 invalid row" in text_of(render_report(result._tables))
    assert not caplog.text


def test_a_report_that_cannot_be_written_leaves_nothing_behind(tmp_path):
    (tmp_path / "report.html/inside").mkdir(parents=True)
    with pytest.raises(bm.OutputError, match="cannot use"):
        bm.evaluate(pa.table(predictions(50))).report(tmp_path / "report.html")
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
