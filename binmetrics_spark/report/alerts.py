"""A monitor's incidents, and its alerts, gathered so that each series is told of once."""

from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import period_order
from binmetrics_spark.report.view import Row, View

# `alert` cannot be filtered at the source, so finding alerts means reading rows.
_MOST_ROWS_SEARCHED = 300_000
_COLUMNS = ("model", "segment", "grain", "period", "signal", "alert", "p_value", "message")
_NOT_TESTED = "not tested: "
_SIGNALS_FIRST = ("positive_rate", "roc_auc", "rows", "predicted_positive_rate")


class Alert(NamedTuple):
    """The newest alert of one signal, for one model and segment."""

    model: str
    segment: str
    grain: str
    period: str
    signal: str
    message: str
    age: int  # in periods; 0 for all of the latest, which can fail the run
    earlier: list[str]  # the other searched periods that have such an alert, the newest first


class Alerts(NamedTuple):
    found: list[Alert]
    searched: dict[str, list[str]]  # grain -> periods, oldest first
    is_complete: bool  # every period was searched
    untested: dict[str, str]  # signal -> why the total was not tested in the latest period
    is_any_tested: bool  # of the latest periods' signals


def find_incidents(view: View) -> list[Row]:
    """Open ones first, and then the latest."""
    columns = ["model", "segment", "incident_id", "last_period", "open", "message"]
    rows = sorted(
        view.rows("incidents", columns), key=lambda row: (row["segment"] != ALL, row["incident_id"])
    )
    return sorted(rows, key=lambda row: (row["open"], period_order(row["last_period"])), reverse=True)


def find_alerts(view: View) -> Alerts:
    """The newest first; then by signal, the total before its segments."""
    periods, latest = view.periods("drift"), view.settings_of("monitor").alert_periods or 1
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
    return Alerts(sorted(found, key=_urgency), searched, searched == periods, untested, is_any_tested)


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
            model=newest["model"],
            segment=newest["segment"],
            grain=newest["grain"],
            period=newest["period"],
            signal=newest["signal"],
            message=newest["message"] or f"{newest['segment']}: {newest['signal']} on {newest['period']}",
            age=max(age[newest["period"]] - latest + 1, 0),
            earlier=list(dict.fromkeys(row["period"] for row in older if row["period"] != newest["period"])),
        )
        for newest, *older in series.values()
    ]


def _urgency(alert: Alert) -> tuple[int, int, bool]:
    signal = _SIGNALS_FIRST.index(alert.signal) if alert.signal in _SIGNALS_FIRST else len(_SIGNALS_FIRST)
    return alert.age, signal, alert.segment != ALL
