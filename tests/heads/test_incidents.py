"""The monitor, for several heads."""

import re

import numpy as np
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from tests.heads.logs import ADS, CLASSES, MODERATION, SHARES, ads, assert_same_as_alone, by_day, grown, posts
from tests.support.files import assert_same_tables, write

KINDS = {
    "probabilities": MODERATION,
    "decisions": {"label": "kind", "prediction": "decision", "score": (), "classes": CLASSES},
    "decisions without classes": {"label": "kind", "prediction": "decision", "score": ()},
}


def monitored(rows, **settings):
    return bm.monitor(bm.evaluate(rows, period="day", engine="local", **settings), engine="local")


def days_of_posts(seed, factor, rows=5000, since=20, days=26):
    return by_day(posts(rows, [seed, day], grown(factor) if day >= since else SHARES) for day in range(days))


@pytest.mark.parametrize("kind", KINDS)
def test_one_class_that_grows_is_one_incident(kind):
    result = monitored(days_of_posts(0, 4), **KINDS[kind], feature="weight")
    (incident,) = result.to_pandas("incidents").itertuples()
    assert (incident.head, incident.signal, incident.cause) == ("scam", "positive_rate", "traffic")
    assert re.match(r"all, class scam: [\d.]+% of the rows have been positive", incident.message)
    assert "the classes safe, " in incident.message
    rates = result.to_pandas("drift").query("signal == 'positive_rate' and period == '2026-01-30'")
    assert dict(zip(rates["head"], rates.value, strict=True)) == pytest.approx(
        dict(zip(CLASSES, grown(4) / grown(4).sum(), strict=True)), abs=0.02
    )


@pytest.mark.parametrize("settings", [{}, {"unit": "user", "weight": "weight", "threshold": [0.2, 0.5]}])
def test_decisions_have_the_same_signals_with_and_without_classes(settings):
    rows = days_of_posts(1, 3, rows=400, since=9, days=11)
    named, found = (
        monitored(rows, **KINDS[kind], **settings, segment="country")
        .to_pandas("drift")
        .query("signal != 'predicted_positive_rate'")
        .sort_values(["head", "segment", "period", "signal"])[["value", "ci_lower", "expected", "p_adjusted"]]
        for kind in list(KINDS)[1:]
    )
    np.testing.assert_allclose(found, named, rtol=1e-9, atol=1e-12)


def test_a_later_change_of_another_class_is_an_incident_of_its_own():
    shares = [SHARES] * 18 + [grown(2)] * 7 + [grown(2) * grown(0.25, "spam") / SHARES] * 4
    result = monitored(by_day(posts(5000, day, each) for day, each in enumerate(shares)), **MODERATION)
    assert sorted(result.to_pandas("incidents")["head"]) == ["scam", "spam"]


def test_a_day_without_rows_is_one_incident_of_all_classes():
    rows = by_day(posts(0 if day == 12 else 500, day) for day in range(15))
    found = monitored(rows, **MODERATION).to_pandas("incidents")
    assert found[["head", "signal", "cause"]].values.tolist() == [["all", "rows", "data"]]


def test_each_label_has_the_drift_and_the_incidents_that_it_has_alone():
    rows = by_day(ads(3000, day, conversion_odds=3 if day >= 15 else 1) for day in range(19))
    together = monitored(rows, **ADS, segment="country", feature="weight")
    assert together.to_pandas("incidents")["head"].tolist() == ["conversion"]
    for head, where in (("click", None), ("conversion", "click")):
        alone = monitored(
            rows, label=head, score=f"p_{head}", where=where, segment="country", feature="weight"
        )
        assert_same_as_alone(together, head, alone, ["drift", "drift_causes", "feature_drift"])


@pytest.mark.parametrize("kind", ["probabilities", "decisions without classes"])
def test_nights_keep_an_incident_and_equal_one_run(kind, tmp_path):
    ids = set()
    for days in (range(22), [22], [23]):
        for day in days:
            write(
                tmp_path / f"in/day=2026-01-{day + 1:02}/f.parquet",
                posts(1500, day, grown(4 if day >= 19 else 1)),
            )
        bm.evaluate(tmp_path / "in", output=tmp_path / "out", period="day", engine="local", **KINDS[kind])
        result = bm.monitor(tmp_path / "out", engine="local")
        ids.update(result.to_pandas("incidents").incident_id)
    assert_same_tables(result, monitored(tmp_path / "in", **KINDS[kind]), ["drift", "drift_causes"])
    (only,) = ids
    assert not bm.monitor(tmp_path / "out", accept=only, engine="local").to_pandas("incidents").open.any()


def test_an_incident_keeps_its_id_when_a_label_is_added(tmp_path):
    write(
        tmp_path / "in/f.parquet",
        by_day(ads(3000, day, 3 if day >= 15 else 1) for day in range(19)).filter(pa.compute.field("click")),
    )
    found = []
    for settings in ({"label": "conversion", "score": "p_conversion"}, ADS):
        bm.evaluate(tmp_path / "in", output=tmp_path / "out", period="day", engine="local", **settings)
        found.append(
            bm.monitor(tmp_path / "out", engine="local").to_pandas("incidents")[
                ["head", "incident_id", "open"]
            ]
        )
    assert len(found[0]) == 1
    assert found[0].equals(found[1])


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["probabilities", "decisions without classes"])
@pytest.mark.parametrize(("factor", "rows"), [(1, 5000), (2, 5000), (5, 30_000), (0.3, 30_000)])
def test_how_often_a_change_of_one_class_is_one_incident(kind, factor, rows):
    found = [
        monitored(days_of_posts(seed, factor, rows, days=30), **KINDS[kind], segment="country").to_pandas(
            "incidents"
        )
        for seed in range(100, 150)
    ]
    as_expected = sum(each["head"].tolist() == ["scam"] * (factor != 1) for each in found)
    print(kind, factor, rows, as_expected)
    assert as_expected >= 47
