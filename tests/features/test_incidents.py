"""What `monitor` says of one seeded log for each fault, and with each kind of setting."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.special import expit, logit

from tests.drift.simulation import day
from tests.features.broken import DAYS, FAULTY_DAYS, Fault, incidents, log, monitored

FEW = ["x0", "x1", "x3", "x4", "x9", "x10", "x15"]
NULL = Fault("null", "x4")


@pytest.mark.parametrize(
    ("fault", "cause", "sentence"),
    [
        (NULL, "data", "x4 is NULL in 9"),
        (Fault("times 100", "x10"), "data", "x10 is about 100 times larger than before"),
        (Fault("stuck", "x10"), "data", "x10 is stuck at "),
        (Fault("stuck", "x15"), "data", 'x15 is stuck at "'),
        (Fault("new category", "x15"), "unknown", 'x15 is "new" in '),
        (Fault("population", "x4"), "unknown", " and over in "),
    ],
    ids=str,
)
def test_it_is_named_without_labels(fault, cause, sentence):
    result = monitored(log(0, fault, labels=False), feature=FEW)
    (incident,) = result.to_arrow("incidents").to_pylist()
    assert (incident["feature"], incident["cause"]) == (fault.feature, cause)
    assert sentence in incident["message"].partition(" behind it: ")[2]
    assert ("likely behind it" in incident["message"]) == (cause == "data")  # no sound rows are left
    alerts = result.to_pandas("feature_drift").query("alert and segment == 'country=BR'")
    own = alerts[alerts.feature == fault.feature]
    assert own.period.tolist() == [*map(day, range(DAYS - FAULTY_DAYS, DAYS))]
    assert all(sentence in message for message in own.message)
    assert fault.kind == "population" or len(own) == len(alerts)


def test_before_and_after_are_those_of_the_incidents_rows():
    table = log(1, Fault("null", "x0"), labels=False)
    first = monitored(table, feature=FEW).to_pandas("incident_features").sort_values("rank").iloc[0]
    rows = table.to_pandas().query("country == 'BR'")
    now, before = (rows[rows.day.between(*map(day, span))].x0.isna().mean() for span in ((14, 16), (7, 13)))
    assert [first.null_rate, first.expected_null_rate] == pytest.approx([now, before])
    assert first.message.startswith(f"x0 is NULL in {now * 100:.1f}")


def test_labels_show_where_the_scores_went_wrong():
    table = log(2)
    x, score, is_late = table["x9"].to_numpy(), table["score"].to_numpy(), table["day"].to_numpy() >= day(14)
    label = np.random.default_rng(0).random(len(x)) < expit(logit(score) + 2.5 * (is_late & (x >= 1)))
    (incident,) = incidents(table.drop_columns("label").append_column("label", [label]), feature=FEW)
    assert incident["feature"] == "x9"
    edge, share = re.search(r"where x9 is (\S+) and over, (\S+) of the rows", incident["message"]).groups()
    assert float(edge) == pytest.approx(1, abs=0.2)
    assert share == f"{label[is_late & (x >= float(edge))].mean():.1%}"


def test_a_change_of_the_traffic_is_not_called_a_change_of_outcome():
    result = monitored(log(3, Fault("population", "x4")), feature=FEW)
    (incident,) = result.to_arrow("incidents").to_pylist()
    assert incident["feature"] == "x4"
    assert not result.to_pandas("incident_features").message.str.startswith("where").any()


def test_scores_that_only_draw_together_are_explained():
    random, days = np.random.default_rng(4), np.repeat(np.arange(12), 5000)
    x, is_null = random.normal(0, 2, len(days)), (days >= 10) & (random.random(len(days)) < 0.8)
    score = expit(np.where(is_null, 0, x) + random.normal(0, 0.5, len(days)))
    table = pa.table({"x": pa.array(x, mask=is_null), "score": score, "day": [*map(day, days)]})
    first = monitored(table, feature="x", segment=[]).to_pandas("incident_features").iloc[0]
    assert first.explained == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("other", ["model", "rate", "missed"])
@pytest.mark.parametrize(
    "drift", [Fault("stuck", "x9"), Fault("null", "x3"), Fault("stuck", "x3", 4)], ids=str
)
def test_a_feature_that_the_model_ignores_explains_nothing(other, drift):
    found = incidents(log(5, Fault(other), drift, rows=4000), feature=FEW)
    assert {incident["feature"] for incident in found} == {None}
    assert "No feature was found to explain it" in found[0]["message"]


def test_harmless_drift_opens_no_incident_and_fails_no_run():
    result = monitored(log(6, Fault("times 100", "x3"), rows=3000), feature=FEW, fail_on_alert=True)
    assert set(result.to_pandas("feature_drift").query("alert").feature) == {"x3"}
    assert (len(result.to_arrow("incidents")), result.failures) == (0, [])


def test_size_alone_raises_no_alert():
    """Each row stands for a million, so by chi-square every day differs from the others."""
    table = log(7, rows=3000, labels=False)
    table = table.append_column("times", pa.repeat(1e6, len(table)))
    rows = monitored(table, feature=FEW, weight="times", weight_kind="frequency").to_pandas("feature_drift")
    assert rows.p_value.notna().sum() == 10 * 4 * len(FEW)
    assert not rows.alert.any()


def test_a_new_category_shows_among_many_and_alerts_until_it_is_usual():
    random, days = np.random.default_rng(12), np.repeat(np.arange(70), 2000)
    codes = np.where((days >= 27) & (random.random(len(days)) < 0.2), 99, random.integers(40, size=len(days)))
    table = pa.table({"t": codes.astype(str), "score": random.random(len(days)), "day": [*map(day, days)]})
    first, whole = (
        monitored(rows, feature="t", segment=[]).to_pandas("feature_drift").query("alert")
        for rows in (table[: 28 * 2000], table)
    )
    assert first.message.str.startswith('t is "99" in ').tolist() == [True]
    assert whole.period.iloc[0] == day(27)
    assert day(30) <= whole.period.iloc[-1] <= day(27 + 14)


def test_one_failed_join_breaks_several():
    table = log(8, NULL, labels=False)
    table = table.append_column("twin", pc.if_else(table["x4"].is_null(), None, table["x10"]))
    (incident,) = incidents(table, feature=["x0", "x4", "twin"])
    assert f"Also broken: {({'x4', 'twin'} - {incident['feature']}).pop()}" in incident["message"]


def _with(table, **columns):
    return pa.table({name: table[name] for name in table.column_names} | columns)


def _negatives_kept(table, random):
    return table.filter(pc.or_(table["label"], random.random(len(table)) < 0.5))


def _hours(table, random):
    hours = random.integers(2, size=len(table)).astype("timedelta64[h]")
    return _with(
        table, day=(table["day"].to_numpy().astype("datetime64[D]") + hours).astype("datetime64[us]")
    )


SETTINGS = {
    "weights": (lambda t, r: _with(t, w=r.uniform(0.5, 2, len(t))), {"weight": "w"}),
    "units": (lambda t, r: _with(t, user=r.integers(20_000, size=len(t))), {"unit": "user"}),
    "negatives kept": (_negatives_kept, {"negatives_kept": 0.5}),
    "logits": (lambda t, _: _with(t, score=logit(t["score"].to_numpy())), {"threshold": -2}),
    "lower": (
        lambda t, _: _with(t, score=1 - t["score"].to_numpy()),
        {"lower_is_positive": True, "threshold": 0.9},
    ),
    "decisions": (
        lambda t, _: _with(t, flag=pc.greater(t["score"], 0.1)),
        {"score": [], "prediction": "flag"},
    ),
    "two scores": (lambda t, r: _with(t, old=r.random(len(t))), {"score": ["old", "score"]}),
    "shadow": (
        lambda t, r: _with(
            t, old=r.random(len(t)), score=pc.if_else(r.random(len(t)) < 0.7, t["score"], None)
        ),
        {"score": ["old", "score"], "baseline": "old"},
    ),
    "versions": (lambda t, r: _with(t, version=r.choice(["a", "b"], len(t))), {"model_column": "version"}),
    "the score as a feature": (lambda t, _: t, {"feature": ["score", "x4"]}),
    "reference": (lambda t, _: t, {"reference_until": day(9)}),
    "hours": (_hours, {"grain": ["hour", "day", "week"]}),
    "only hours": (_hours, {"grain": "hour"}),
    "where": (lambda t, _: t, {"where": "x0 > -2 AND country != 'DE'"}),
    "no labels yet": (
        lambda t, _: _with(t, label=pc.if_else(pc.less(t["day"], day(13)), t["label"], None)),
        {},
    ),
}


@pytest.fixture(scope="module")
def broken_log():
    return log(9, NULL).select([*FEW, "score", "label", "country", "day"])


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.slow
def test_with_other_settings(broken_log, kind):
    change, settings = SETTINGS[kind]
    found = incidents(change(broken_log, np.random.default_rng(0)), **settings)
    assert {incident["feature"] for incident in found if incident["segment"] == "country=BR"} == {"x4"}


@pytest.mark.parametrize("join", [{}, {"probe_megabytes": 0}], ids=["probing", "shuffle"])
def test_with_labels_in_their_own_table(join):
    table = log(10, Fault("outcome", "x9"), rows=5000)
    table = _with(table, id=np.arange(len(table)))
    settings = {"labels": table.select(["id", "label"]), "id": "id", "label": "label", "feature": FEW}
    assert incidents(table.drop_columns("label"), **settings, **join)[0]["feature"] == "x9"


@pytest.mark.parametrize("fault", [Fault("outcome", "x9"), Fault("population", "x4")], ids=str)
def test_with_labels_alone(fault):
    assert incidents(log(11, fault), score=[], feature=FEW)[0]["feature"] == fault.feature


def test_huge_scores_and_values_are_no_fault(broken_log):
    table = _with(
        broken_log, score=pc.multiply(broken_log["score"], 1e200), x1=pc.multiply(broken_log["x1"], 1e300)
    )
    assert monitored(table).to_pandas("feature_drift").query("alert").feature.unique().tolist() == ["x4"]
