"""One incident for one event: with its place and start, for as long as it lasts, under one id."""

import json
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from tests.drift.simulation import (
    MONDAY,
    countries,
    daily_rates,
    day,
    exactly,
    labelled,
    measured,
    monitor,
    monitor_rows,
    scored,
)

START, NAMES = 40, ("BR", "DE", "US")


@pytest.fixture
def random():
    return np.random.default_rng(71)


def step(days, factor=2.0, start=START, stop=None):
    return np.where((np.arange(days) >= start) & (np.arange(days) < (stop or days)), factor, 1.0)


def three_countries(random, days, **factors):
    return [
        labelled(
            random, 300_000, daily_rates(random, 0.001, days, 1.5) * factors.get(name, 1), f"country={name}"
        )
        for name in NAMES
    ]


def night(segments, last, first=0, **options):
    return monitor(*(each.take(np.arange(first, last + 1)) for each in segments), **options)


def told(result, *columns):
    return sorted(
        tuple(row[name] for name in columns or ("segment", "first_period", "open"))
        for row in result.incidents
    )


def test_a_lasting_change_stays_out_of_the_baseline_and_keeps_its_id_until_it_ends(random):
    segments, result, ids = three_countries(random, 120, BR=step(120, stop=110)), None, set()
    for last in (START, START + 1, 70, 109):
        result = night(segments, last, after=result)
        assert told(result) == [("country=BR", day(START), True)]
        assert result.failures == [result.incidents[0]["message"]]
        ids |= {*told(result, "incident_id"), *told(night(segments, last), "incident_id")}
    assert result.column("alert", segment="country=BR")[START:].all()
    assert result.incidents[0]["ratio"] == pytest.approx(2, rel=0.05)
    result = night(segments, 113, after=result)
    assert told(result, "open", "first_period", "last_period") == [(False, day(START), day(109))]
    assert ids == {*told(result, "incident_id")}
    assert result.failures == []
    assert not result.column("alert", segment="country=BR")[110:].any()


def test_a_change_everywhere_names_no_country_and_one_of_mix_says_so(random):
    everywhere = night(three_countries(random, 50, **dict.fromkeys(NAMES, step(50))), 49)
    assert told(everywhere) == [("all", day(START), True)]
    assert "change of rate within country" in everywhere.failures[0]
    risky = labelled(random, 20_000 * step(50, 4), daily_rates(random, 0.1, 50), "country=BR")
    mix = night([risky, labelled(random, 200_000, daily_rates(random, 0.01, 50), "country=US")], 49)
    assert told(mix, "segment", "signal") == [("all", "positive_rate")]
    assert "in the mix of country. It also shows in volume, and in country=BR" in mix.failures[0]


@pytest.mark.parametrize("later", [("DE",), NAMES])
@pytest.mark.parametrize("remembers", [False, True])
def test_an_open_incident_hides_no_other(random, later, remembers):
    factors = dict.fromkeys(later, step(70, start=55))
    segments = three_countries(random, 70, **factors | {"BR": step(70, 3) * factors.get("BR", 1)})
    result = night(segments, 69, after=night(segments, 50) if remembers else None)
    assert told(result, "first_period", "open") == [(day(START), True), (day(55), True)]
    assert ("country=BR", day(START), True) in told(result)


@pytest.mark.parametrize(("signal", "factor", "shift"), [("positive_rate", 2, 0), ("score_psi", 1, 1)])
def test_a_model_that_breaks_during_an_incident_is_one_of_its_own(random, signal, factor, shift):
    auc, rates = np.where(np.arange(60) >= 52, 0.75, 0.85), daily_rates(random, 0.02, 60) * step(60, factor)
    result = night([scored(random, 50_000, rates, auc=auc, shift=shift * (step(60) - 1))], 59)
    assert told(result, "signal", "first_period") == sorted([(signal, day(START)), ("roc_auc", day(52))])


def test_a_sudden_change_in_another_slicing_is_an_incident_of_its_own(random):
    days = np.repeat(np.arange(56), 3000)
    country, device = (
        random.choice(NAMES, len(days), p=[0.3, 0.3, 0.4]),
        random.choice(["tv", "web"], len(days), p=[0.1, 0.9]),
    )
    is_kept = ~((country == "BR") & (days >= 30)) & ~((device == "tv") & (days >= 50))
    rows = pa.table(
        {
            "day": np.array([*map(day, range(56))])[days],
            "country": country,
            "device": device,
            "label": 0 * days,
        }
    )
    result = monitor_rows(rows.filter(is_kept), score=(), segment=("country", "device"))
    assert told(result) == [("country=BR", day(30), True), ("device=tv", day(50), True)]


@pytest.mark.parametrize("remembers", [False, True])
def test_an_open_incident_is_of_what_has_not_recovered(random, remembers):
    segments = three_countries(random, 60, BR=step(60, 8, stop=START + 1), DE=step(60, start=START + 1))
    result = night(segments, 59, after=night(segments, START) if remembers else None)
    assert [row["segment"] for row in result.incidents if row["open"]] == ["country=DE"]


def test_days_weeks_and_windows_are_one_incident_that_ends_with_its_days(random):
    counts = labelled(random, 300_000, daily_rates(random, 0.001, 90) * step(90, 8, start=72, stop=74))
    for last, is_open in ((73, True), (77, False), (89, False)):
        result = night([counts], last, grain=("week", "7d", "day"))
        assert told(result, "grain", "first_period", "open") == [("day", day(72), is_open)]
    assert {row["grain"] for row in result.alerts()} == {"day", "week", "7d"}
    assert result.incidents[0]["alerts"] == len(result.alerts(signal="positive_rate"))


def test_hours_make_one_incident(random):
    hours = np.arange(24 * 20)
    rates = (
        daily_rates(random, 0.01, len(hours)) * np.where(hours % 24 < 3, 4, 1) * step(len(hours), start=400)
    )
    names = [f"{day(hour // 24)}T{hour % 24:02}" for hour in hours]
    result = monitor(labelled(random, 100_000, rates, periods=names), grain=("hour",))
    assert told(result, "first_period", "last_period", "open") == [(names[400], names[-1], True)]


@pytest.mark.parametrize("options", [{}, {"reference_until": day(27)}])
@pytest.mark.parametrize("remembers", [False, True])
def test_an_accepted_level_is_the_usual_one_from_then_on(random, options, remembers):
    segments = three_countries(random, 70, BR=step(70) * step(70, start=65))
    before = night(segments, 55, **options)
    ((name,),) = told(before, "incident_id")
    result = night(segments, 56, after=before if remembers else None, accept=(name,), **options)
    assert told(result, "incident_id", "open", "accepted") == [(name, False, True)]
    row = result.row("positive_rate", day(56), segment="country=BR")
    assert (row["alert"], row["expected"]) == (False, pytest.approx(0.002, rel=0.15))
    for last in (30, 60, 69):  # a replay of earlier days forgets nothing
        result = night(segments, last, after=result, **options)
    assert told(result) == [("country=BR", day(START), False), ("country=BR", day(65), True)]


def test_an_incident_outlasts_its_baseline_and_closes_when_the_rate_returns(random):
    """As with `since = "45d"`."""
    segments, result, states = three_countries(random, 150, BR=step(150, stop=130)), None, []
    for last in (45, 60, 77, 78, 79, 85, 100, 129, 133, 134, 149):
        result = night(segments, last, first=last - 44, after=result)
        states.append(told(result, "incident_id", "segment", "first_period", "open"))
        if last == 129:
            assert "The periods before it are no longer in the results" in result.failures[0]
    name = states[0][0][0]
    assert states[:8] == [[(name, "country=BR", day(START), True)]] * 8
    assert states[8:] == [[(name, "country=BR", day(START), False)]] * 3


def test_an_incident_that_has_outlasted_its_baseline_can_be_accepted_and_its_id_stays_acceptable(random):
    segments = three_countries(random, 90, BR=step(90))
    result = night(segments, 85, first=START - 5, after=night(segments, 60, first=15))
    for _ in range(2):
        result = night(segments, 89, first=70, after=result, accept=told(result, "incident_id")[0])
    assert (result.failures, told(result, "accepted")) == ([], [(True,)])


def test_a_further_rise_makes_an_open_incident_worse(random):
    segments = three_countries(random, 70, BR=step(70) * step(70, 3, start=60))
    before = night(segments, 59)
    assert told(before, "worse_since") == [(None,)]
    for last in (60, 69):
        result = night(segments, last, after=before)
        assert told(result, "incident_id", "worse_since") == [(before.incidents[0]["incident_id"], day(60))]
        assert "It got worse in country=BR: 0." in result.failures[0]


@pytest.mark.parametrize("remembers", [False, True])
def test_two_countries_that_rise_a_day_apart_are_two_incidents(random, remembers):
    segments = three_countries(random, 55, BR=step(55, 3), DE=step(55, 3, START + 1, START + 5))
    result = None
    for last in range(START if remembers else 54, 55):
        result = night(segments, last, after=result)
    assert told(result) == [("country=BR", day(START), True), ("country=DE", day(START + 1), False)]
    assert "country=DE" not in result.failures[0]


def test_a_segment_that_vanishes_stays_open_until_accepted():
    segments = [
        exactly(0, [90_000] * 70, segment="country=US"),
        exactly(0, [700] * START, segment="country=NZ"),
    ]
    result = monitor(*segments)
    assert result.failures == [
        f"country=NZ: no rows since {day(START)}, where 700 a period were expected. "
        "Rows are missing, so the fault is in the data"
    ]
    result = monitor(*segments, after=result, accept=(result.incidents[0]["incident_id"],))
    assert (result.failures, result.alerts()) == ([], [])


def test_steady_growth_of_the_volume_is_no_incident(random):
    assert monitor(exactly(0, random.poisson(50_000 * 1.005 ** np.arange(300)))).incidents == []


@pytest.mark.simulation
@pytest.mark.parametrize("positives", [50, 200])
def test_a_lasting_doubling_in_one_of_eight_countries_is_one_incident(random, positives):
    outcomes = []
    for trial in range(40):
        start, rates = START + trial % 7, np.full((8, START + 37), 0.02)
        rates[trial % 8, start:] *= 2
        found = night(countries(random, [50 * positives] * 8, rates), start + 30).incidents
        starts = [day(start + error) for error in (-1, 0, 1)]
        of_change = [row for row in found if row["last_period"] >= starts[0]]
        right = [(row["segment"], row["first_period"] in starts, row["open"]) for row in of_change]
        outcomes.append(right == [(f"country={trial % 8}", True, True)])
    assert measured(np.mean(outcomes)) >= 0.95


@pytest.mark.simulation
@pytest.mark.parametrize("positives", [50, 200])
def test_a_creep_of_two_percent_a_day_is_found_within_thirty_days(random, positives):
    delays, interrupted = [], []
    for _ in range(100):
        rates = daily_rates(random, 0.001, START + 31, 1.5) * 1.02 ** np.maximum(
            np.arange(START + 31) - START, 0
        )
        (incident,) = (
            row for row in monitor(labelled(random, 1000 * positives, rates)).incidents if row["open"]
        )
        episodes = json.loads(incident["episodes"])
        (episode,) = (episode for episode in episodes if episode["is_open"])
        interrupted.append(len(episodes) > 1)
        delays.append((date.fromisoformat(episode["detected"]) - MONDAY).days - START)
    measured(np.median(delays))
    assert measured(max(delays)) <= 30
    assert measured(np.mean(interrupted)) <= 0.1


@pytest.mark.simulation
@pytest.mark.parametrize("creeping", [1, 8])
def test_a_creep_is_one_incident_however_many_signals_and_countries_follow_it(random, creeping):
    counts = []
    for _ in range(20):
        rates = np.full((8, START + 31), 0.02)
        rates[:creeping, START:] *= 1.02 ** np.arange(31)
        found = night(countries(random, [10_000] * 8, rates), START + 30).incidents
        counts.append(
            [row["segment"] for row in found if row["open"]] == ["country=0" if creeping == 1 else "all"]
        )
    assert measured(np.mean(counts)) >= 0.9
