"""A monitor's alerts, gathered so that each series is told of once, and what it did not test."""

from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.wording import Message
from binmetrics_spark.report.view import Place, Row, View

# `alert` cannot be filtered at the source, so finding alerts means reading rows.
_MOST_ROWS_SEARCHED = 300_000
_COLUMNS = ("model", "segment", "grain", "period", "signal", "alert", "p_value", "message")
_NOT_TESTED = "not tested: "
_SIGNALS_FIRST = ("positive_rate", "roc_auc", "rows", "predicted_positive_rate")


class Alert(NamedTuple):
    """The newest alert of one signal, for one model and segment."""

    place: Place
    message: str
    age: int  # in periods; 0 for all of the latest, which can fail the run
    earlier: list[str]  # the other searched periods that have such an alert, the newest first


class Alerts(NamedTuple):
    found: list[Alert]
    searched: dict[str, list[str]]  # grain -> periods, oldest first
    is_complete: bool  # every period was searched
    untested: dict[str, str]  # signal -> why the total was not tested in the latest period
    is_any_tested: bool  # of the latest periods' signals
    unlabelled: list[str]  # the last periods of the finest grain that were not tested for lack of labels


def find_alerts(view: View) -> Alerts:
    """The newest first; then by signal, the total before its segments."""
    latest = view.settings_of("monitor").alert_periods or 1
    columns = ["grain", "period", "signal", "message"]
    totals = view.rows("drift", columns, segment=ALL, signal=("rows", "positive_rate"))
    # A week that is still filling up raises no alert, so the run went by the one before it.
    partial = {(row["grain"], row["period"]) for row in totals if row["message"] == Message.INCOMPLETE.value}
    periods = {
        grain: [period for period in of_grain if (grain, period) not in partial] or of_grain
        for grain, of_grain in view.periods("drift").items()
    }
    found, searched, untested, is_any_tested = [], {}, dict[str, str](), False
    for grain, of_grain in periods.items():
        rows = view.read("drift", _COLUMNS, grain=grain, period=of_grain[-latest:])
        affordable = latest * _MOST_ROWS_SEARCHED // (len(periods) * max(len(rows), 1))
        searched[grain] = of_grain[-max(affordable, latest) :]
        earlier = view.read("drift", _COLUMNS, grain=grain, period=searched[grain][:-latest])
        found += _gather([*_alerting(earlier), *_alerting(rows)], searched[grain], latest)
        is_any_tested |= rows["p_value"].null_count < len(rows)
        if len(searched) == 1:
            untested = _untested(rows, of_grain[-1])
    unlabelled = _unlabelled(totals, *next(iter(periods.items()))) if periods else []
    return Alerts(
        sorted(found, key=_urgency), searched, searched == periods, untested, is_any_tested, unlabelled
    )


def _unlabelled(totals: list[Row], grain: str, periods: list[str]) -> list[str]:
    rates = [row for row in totals if (row["grain"], row["signal"]) == (grain, "positive_rate")]
    with_rows = {row["period"] for row in rates}
    waiting = {row["period"] for row in rates if row["message"] == Message.PROVISIONAL.value}
    newest_first = [period for period in reversed(periods) if period in with_rows]
    return list(takewhile(waiting.__contains__, newest_first))[::-1]


def _untested(latest: pa.Table, period: str) -> dict[str, str]:
    is_total = (latest["segment"].to_numpy() == ALL) & (latest["period"].to_numpy() == period)
    return {
        row["signal"]: row["message"].removeprefix(_NOT_TESTED)
        for row in latest.filter(is_total).to_pylist()
        if (row["message"] or "").startswith(_NOT_TESTED)
    }


def _alerting(table: pa.Table) -> list[Row]:
    rows: list[Row] = table.filter(table["alert"]).to_pylist()
    return rows


def _gather(rows: list[Row], periods: list[str], latest: int) -> list[Alert]:
    age = {period: len(periods) - 1 - at for at, period in enumerate(periods)}
    series = defaultdict(list)
    for row in sorted(rows, key=lambda row: (age[row["period"]], row["p_value"] or 0, row["segment"])):
        series[row["model"], row["segment"], row["signal"]].append(row)
    return [
        Alert(
            place=Place(*(newest[name] for name in Place._fields)),
            message=newest["message"] or f"{newest['segment']}: {newest['signal']} on {newest['period']}",
            age=max(age[newest["period"]] - latest + 1, 0),
            earlier=list(dict.fromkeys(row["period"] for row in older if row["period"] != newest["period"])),
        )
        for newest, *older in series.values()
    ]


def _urgency(alert: Alert) -> tuple[int, int, bool]:
    return (
        alert.age,
        [*_SIGNALS_FIRST, alert.place.signal].index(alert.place.signal),
        alert.place.segment != ALL,
    )
