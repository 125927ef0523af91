from datetime import date
from pathlib import Path

import numpy as np
import pytest

from binmetrics_spark import SettingsError
from binmetrics_spark.config import plan_for
from tests.support.files import ROOT

CLEAN = """label = "fraud"
score = ["p"]
period = "day"
grain = ["day"]
since = "2026-01-31"
positive = ["1"]
"""


def from_file(folder, content, job="evaluate", **flags):
    (folder / "a.toml").write_bytes(content)
    return plan_for(job, flags, folder / "a.toml")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace('["day"]', '"Day"').replace('["p"]', '"p"').encode(),
        CLEAN.replace('"2026-01-31"', "2026-01-31").replace('["1"]', "1").encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    assert from_file(tmp_path, saved) == from_file(tmp_path, CLEAN.encode())


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (b"grain = day\n", 'not valid TOML at "grain"'),
        ("label = \u201cfraud\u201d".encode(), 'not valid TOML at "label"'),
        (b"[evaluate]\nlabel = 'a'", "at the top level"),
        (b"max-invalid = 0.1", 'Did you mean "max_invalid"'),
        (b"threshold = '0,5'", "`threshold` is '0,5'"),
    ],
)
def test_a_faulty_file_names_the_key(tmp_path, saved, message):
    with pytest.raises(SettingsError, match=message):
        from_file(tmp_path, saved)


def test_flags_override_the_file_and_one_file_serves_every_job(tmp_path):
    content = b"table = 't'\nscore = ['a', 'b']\nbins = 100\nmin_ratio = 2"
    settings = from_file(tmp_path, content, score=["c"], input=["x"]).settings
    assert (settings.score, settings.bins, settings.input, settings.table) == (("c",), 100, ("x",), None)
    assert from_file(tmp_path, content, "monitor").settings.min_ratio == 2


def test_keywords_take_pythons_own_types():
    given = {
        "input": Path("a"),
        "threshold": np.array([0.9, 0.1, 0.9]),
        "period": "d",
        "since": date(2026, 1, 2),
    }
    given |= {"label": "", "positive": True, "timezone": "europe/berlin"}
    settings = plan_for("evaluate", given).settings
    assert (settings.input, settings.threshold, settings.since) == (("a",), (0.1, 0.9), "2026-01-02")
    assert (settings.label, settings.positive, settings.timezone) == ((), ("True",), "Europe/Berlin")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"treshold": 0.5}, 'Did you mean "threshold"'),
        ({"threshold": float("nan")}, "`threshold`.*finite"),
        ({"threshold": True}, "`threshold`"),
        ({"threshold": np.linspace(0, 1, 1001)}, "--max-thresholds"),
        ({"bins": 10**6}, "--max-bins"),
        ({"confidence": 95}, "`confidence` is 95"),
        ({"min_recall": 90}, "`min_recall`"),
        ({"period": "d", "grain": "daily"}, "`grain` cannot be"),
        ({"period": "d", "timezone": "Europe/Berlim"}, "Europe/Berlin"),
        ({"period": "d", "since": "01/02/2026"}, "`since`.*ambiguous"),
        ({"period": "d", "since": "2026-02-30"}, "`since`"),
        ({"period": "d", "since": "2026-02-01", "until": "2026-01-01"}, "after `until`"),
        ({"since": "2026-02-01"}, "needs `period`"),
        ({"positive": "1", "negative": "true"}, "not also `negative`"),
        ({"fp_cost": 1}, "`fn_cost`"),
        ({"check": "auc >= 0.8"}, "roc_auc"),
        ({"output": "o", "database": "a; DROP"}, "`database`"),
    ],
)
def test_settings_that_cannot_be_right(given, message):
    with pytest.raises(SettingsError, match=message):
        plan_for("evaluate", given)


@pytest.mark.parametrize("name", ["evaluate", "chargebacks", "compare", "monitor"])
def test_the_example_files_are_valid(name):
    job = "evaluate" if name == "chargebacks" else name
    assert plan_for(job, {}, ROOT / "conf" / f"{name}.toml").settings.output


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("top_k", 10**30), ("beta", 1e200), ("negatives_kept", 1e-320), ("range_rows", 10**400)],
        *[("confidence", 1e-200), ("confidence", 1 - 1e-16), ("curve_points", 2**31), ("fp_cost", 1e308)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_numbers_that_would_overflow_are_refused(name, value):
    with pytest.raises(SettingsError, match=f"`{name}` is"):
        plan_for("evaluate", {name: value})
