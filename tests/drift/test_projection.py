"""Open days: what their first labels say, and a feed of labels that stalls."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import binmetrics_spark as bm
from tests.drift.simulation import (
    Chargebacks,
    countries,
    daily_rates,
    day,
    delays,
    labelled,
    measured,
    monitor_night,
    scored,
)

SIGNAL, NIGHT = "projected_positive_rate", 100
JOIN = {"id": "id", "label_time": "reported", "label_window": "10d", "period": "day", "score": ()}


@pytest.fixture
def random():
    return np.random.default_rng(81)


def chargebacks(random, factor=1.0, days=NIGHT + 1, shares=None, segment="all"):
    rates = daily_rates(random, 0.001, days, 1.5) * factor
    return Chargebacks.of(random, labelled(random, 200_000, rates, segment), shares)


def from_day(start, factor=2.0, days=NIGHT + 1):
    return np.where(np.arange(days) >= start, factor, 1.0)


@pytest.fixture(scope="module")
def payments():
    """45 days of 4,000 rows. The rate is 5%, and 10% on the last five days."""
    random, days = np.random.default_rng(82), np.repeat(np.arange(45), 4000)
    rows = pd.DataFrame({"id": np.arange(len(days)), "day": pd.to_datetime(list(map(day, range(45))))[days]})
    rows["label"] = (random.random(len(days)) < np.where(days >= 40, 0.1, 0.05)).astype(int)
    return rows.assign(age=np.minimum(random.geometric(0.25, len(days)) - 1, 10))


def monitored(rows, labels, **options):
    labels = labels.assign(reported=labels.day + pd.to_timedelta(labels.age, "D"))[
        ["id", "label", "reported"]
    ]
    settings = JOIN | {"positives_only": True, "as_of": day(44)} | options
    result = bm.monitor(bm.evaluate(rows.drop(columns="label"), labels=labels, **settings))
    return result.to_pandas("drift").query("signal == @SIGNAL").set_index("period"), result.to_pandas(
        "incidents"
    )


def test_a_projection_is_the_chain_ladder_on_the_closed_days_of_its_weekday(payments):
    frauds = payments.query("label == 1")
    projected, incidents = monitored(payments, frauds)
    assert list(projected.index) == list(map(day, range(34, 45)))
    for index in range(34, 45):
        closed = frauds[
            frauds.day.isin(pd.to_datetime([day(at) for at in range(6, 34) if (index - at) % 7 == 0]))
        ]
        so_far = ((frauds.day == day(index)) & (frauds.age <= 44 - index)).sum()
        assert projected.value[day(index)] == pytest.approx(so_far / 4000 / (closed.age <= 44 - index).mean())
        assert projected.expected[day(index)] == pytest.approx(len(closed) / 16_000)
    assert projected.alert[day(40) : day(43)].all()
    assert "It could also be labels that come sooner than usual" in projected.message[day(40)]
    assert (projected.provisional & projected.estimated).all()
    assert incidents[["signal", "first_period", "open"]].values.tolist() == [[SIGNAL, day(40), True]]


@pytest.mark.parametrize("form", ["reversals", "both classes", "negatives kept", "weights", "shuffled"])
def test_other_forms_of_the_log_project_the_same_rates(payments, form):
    rows, labels, options = payments, payments.query("label == 1"), {}
    if form in (
        "reversals",
        "shuffled",
    ):  # as many false reports again, each taken back on the window's last day
        false = payments.query("label == 0 and id % 15 == 0 and age < 10")
        labels = pd.concat([labels, false.assign(label=1), false.assign(age=10)])
        options = {"probe_megabytes": 0} if form == "shuffled" else {}
    elif form == "both classes":
        labels = payments.assign(age=payments.age.where(payments.label == 1, 10))
        options = {"positives_only": False}
    elif form == "negatives kept":
        rows, options = payments.query("label == 1 or id % 10 == 0"), {"negatives_kept": 0.1}
    else:
        rows, options = payments.assign(weight=7.0), {"weight": "weight"}
    projected, incidents = monitored(rows, labels, **options)
    assert projected.value[day(35) : day(39)].mean() == pytest.approx(0.05, rel=0.12)
    assert not projected.alert[: day(39)].any()
    assert incidents[["signal", "first_period"]].values.tolist() == [[SIGNAL, day(40)]]
    if form not in ("reversals", "shuffled"):  # there, false reports that have not doubled dilute the rise
        assert projected.value[day(40) : day(42)].mean() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("options", [{"positives_only": False}, {"label_window": None}])
def test_days_that_lack_their_slow_positives_are_projected_and_no_fall(payments, options):
    rows = payments.query("id < 160_000")
    labels = rows.query("label == 1") if "label_window" in options else rows.assign(age=rows.age * rows.label)
    projected, incidents = monitored(rows, labels, as_of=day(39), grain=("day", "3d"), **options)
    assert projected.value[day(34) : day(38)].tolist() == pytest.approx([0.05] * 5, rel=0.2)
    assert incidents.empty


def test_weekly_batches_are_neither_a_stall_nor_a_wave_while_the_history_is_short(payments):
    rows = payments.query("id < 80_000")
    frauds = rows.query("label == 1")
    projected, incidents = monitored(rows, frauds.assign(age=6 - frauds.day.dt.weekday), as_of=day(19))
    assert projected.value.dropna().tolist() == pytest.approx([0.05] * 5, rel=0.2)
    assert incidents.empty


def test_each_value_of_a_model_column_is_projected_and_the_wave_is_one_incident(payments):
    rows = payments.assign(model=np.where(payments.id % 2, "v1", "v2"), score=0.1)
    projected, incidents = monitored(rows, payments.query("label == 1"), model_column="model", score="score")
    assert projected.loc[day(40)].set_index("model").value.to_dict() == pytest.approx(
        {"v1": 0.1, "v2": 0.1}, rel=0.2
    )
    assert incidents.signal.tolist() == [SIGNAL]


def test_a_window_in_hours_projects_hours(random):
    hours = np.repeat(np.arange(24 * 9), 1500)
    rows = pd.DataFrame(
        {"id": np.arange(len(hours)), "hour": pd.Timestamp(day(0)) + pd.to_timedelta(hours, "h")}
    )
    clicks = rows[random.random(len(rows)) < np.where(hours >= 24 * 9 - 4, 0.3, 0.1)]
    clicks = clicks.assign(reported=clicks.hour + pd.to_timedelta(random.uniform(0, 6, len(clicks)), "h"))
    settings = JOIN | {"period": "hour", "grain": ("hour", "day"), "label_window": "6h", "as_of": day(8)}
    result = bm.monitor(bm.evaluate(rows, labels=clicks, positives_only=True, **settings))
    (incident,) = result.to_pandas("incidents").itertuples()
    assert (incident.signal, incident.first_period) == (SIGNAL, f"{day(8)}T20")
    assert incident.ratio == pytest.approx(3, rel=0.15)


def test_a_day_of_labels_that_has_only_begun_is_left_out(payments):
    frauds = payments.query("label == 1")
    is_today = frauds.day + pd.to_timedelta(frauds.age, "D") >= day(44)
    whole, _ = monitored(payments, frauds, as_of=day(43))
    begun, incidents = monitored(payments, pd.concat([frauds[~is_today], frauds[is_today][:3]]), as_of=None)
    assert begun.value[day(41) :].tolist() == pytest.approx(whole.value[day(41) :].tolist(), rel=0.1)
    assert begun.index[-1] == day(43)
    assert incidents.signal.tolist() == [SIGNAL]


def test_without_the_grain_of_the_window_there_is_a_warning(payments):
    labels = pa.table({"id": [0], "reported": [day(44)]})
    evaluation = bm.evaluate(
        payments[["id", "day"]], labels=labels, positives_only=True, grain="week", **JOIN
    )
    assert "no early warning" in bm.monitor(evaluation).to_pandas("runs").warnings.iloc[-1][0]


@pytest.mark.parametrize("is_clock_given", [True, False])
@pytest.mark.parametrize("days", [3, 30])
def test_a_stalled_feed_is_that_and_no_fall(random, is_clock_given, days):
    segments = [chargebacks(random, segment=f"country={name}") for name in "AB"]
    last = NIGHT - days
    clock = (
        {} if is_clock_given else {"as_of": None, "labels_at": datetime.fromisoformat(f"{day(last)}T23:50Z")}
    )
    result = monitor_night(segments, NIGHT, labels_through=last, **clock)
    (incident,) = result.incidents
    assert (incident["segment"], incident["first_period"], incident["open"]) == ("all", day(last + 1), True)
    assert incident["message"].startswith("all: the labels have stalled")
    assert result.column("value", SIGNAL)[-12:-4].mean() == pytest.approx(0.00115, rel=0.2)
    assert not monitor_night(segments, NIGHT, after=result).failures


def test_one_countrys_feed_can_stall_and_a_short_pause_is_nothing(random):
    first, second = (chargebacks(random, segment=f"country={name}") for name in "AB")
    has_come = np.add.outer(np.arange(NIGHT + 1), np.arange(46)) <= NIGHT - 10
    result = monitor_night([first, Chargebacks(second.final, second.by_age * has_come)], NIGHT)
    assert [failure.split(":")[:2] for failure in result.failures] == [
        ["country=B", " the labels have stalled"]
    ]
    assert not monitor_night([first, second], NIGHT, labels_through=NIGHT - 1).incidents
    assert not monitor_night(
        [first, second], NIGHT, labels_through=NIGHT - 5, expect_labels_within="7d"
    ).incidents


def test_a_real_fall_is_no_stall(random):
    (incident,) = monitor_night([chargebacks(random, from_day(NIGHT - 20, 0.3))], NIGHT).incidents
    assert (incident["signal"], incident["ratio"]) == (SIGNAL, pytest.approx(0.3, rel=0.2))
    (older,) = monitor_night([chargebacks(random, from_day(NIGHT - 50, 0.5))], NIGHT).failures
    assert older.endswith("first labels, so it could also be labels that come later than usual")


def test_a_wave_keeps_its_id_as_its_days_close_and_does_not_open_again(random):
    factor = from_day(80, 3, 140) / from_day(84, 3, 140)
    wave = Chargebacks.of(random, scored(random, 20_000, daily_rates(random, 0.02, 140) * factor))
    result, seen = None, []
    for night in (83, 95, 125, 127, 130, 139):
        result = monitor_night([wave], night, after=result)
        seen += [(row["incident_id"], row["signal"], row["open"]) for row in result.incidents]
    assert len({name for name, _, _ in seen}) == 1
    assert [state[1:] for state in seen] == [
        (SIGNAL, True),
        *[(SIGNAL, False)] * 2,
        *[("positive_rate", False)] * 3,
    ]


def test_accepting_a_shift_of_the_scores_does_not_accept_the_ranking_that_its_labels_show(random):
    is_new = np.arange(135) >= 80
    model = scored(
        random, 20_000, daily_rates(random, 0.02, 135), auc=0.85 - 0.2 * is_new, shift=1.0 * is_new
    )
    days = [Chargebacks.of(random, model)]
    before = monitor_night(days, 90)
    accepted = monitor_night(days, 90, after=before, accept=(before.incidents[0]["incident_id"],))
    assert accepted.failures == []
    (failure,) = monitor_night(days, 134, after=accepted).failures
    assert failure.startswith("all: ROC AUC has been 0.6")


def test_the_early_warning_goes_on_after_a_level_is_accepted(random):
    waves = [chargebacks(random, from_day(80, days=135) * from_day(110, days=135), days=135)]
    before = monitor_night(waves, 95)
    result = monitor_night(waves, 96, after=before, accept=(before.incidents[0]["incident_id"],))
    for night, starts in ((108, []), (117, [day(110)]), (134, [day(110)])):
        result = monitor_night(waves, night, after=result)
        assert [row["first_period"] for row in result.incidents if row["open"]] == starts


@pytest.mark.simulation
@pytest.mark.parametrize(("age", "least"), [(3, 0.3), (5, 0.7), (7, 0.95)])
def test_a_doubling_of_two_hundred_positives_a_day_is_caught_early(random, age, least):
    alerts, incidents = [], []
    for trial in range(200):
        night = 85 + trial % 7
        rates = daily_rates(random, 0.001, night + 1) * from_day(night - age, days=night + 1)
        result = monitor_night([Chargebacks.of(random, labelled(random, 200_000, rates))], night)
        alerts.append(result.row(SIGNAL, day(night - age))["alert"])
        incidents.append(any(row["open"] and row["signal"] == SIGNAL for row in result.incidents))
    assert min(measured(np.mean(alerts)), measured(np.mean(incidents))) >= least


@pytest.mark.simulation
@pytest.mark.parametrize("delay_noise", [0, 0.1])
def test_the_interval_covers_the_final_rate_and_stable_days_seldom_alert(random, delay_noise):
    covered, alerts = [], []
    for _ in range(150):
        shares = np.array([delays(median) for median in 12 * random.lognormal(0, delay_noise, 87)])
        stable = chargebacks(random, days=87, shares=shares)
        result = monitor_night([stable], 86)
        # The oldest open day has all its labels.
        low, high = (result.column(end, SIGNAL)[1:] for end in ("ci_lower", "ci_upper"))
        final = stable.final.sums["rows"][-len(low) :, 1] / 200_000
        covered += [*((low <= final) & (final <= high))[~np.isnan(low)]]
        alerts += [*result.column("alert", SIGNAL)]
    assert 0.93 <= measured(np.mean(covered)) <= 0.97
    assert measured(np.mean(alerts)) <= 0.005


@pytest.mark.simulation
def test_at_most_one_stable_night_in_a_hundred_opens_an_incident(random):
    """Night after night, since an open day is tested again at every age."""
    nights = opened = 0
    for sizes in (np.geomspace(100, 1_000_000, 8), np.geomspace(2_000, 50_000, 8)):
        segments = [
            Chargebacks.of(random, each) for each in countries(random, sizes, np.full((8, 230), 0.02))
        ]
        result = monitor_night(segments, 79)
        for night in range(80, 230):
            before = {row["incident_id"]: row["open"] for row in result.incidents}
            result = monitor_night(segments, night, after=result)
            nights += 1
            opened += any(row["open"] > before.get(row["incident_id"], -1) for row in result.incidents)
    assert measured(opened / nights) <= 0.01
