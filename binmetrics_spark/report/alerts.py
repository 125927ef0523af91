"""A monitor's alerts, gathered so that each series is told of once, and what it did not test."""

from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.wording import TESTED_SIGNALS, Reason
from binmetrics_spark.report.view import Place, Row, View

# `alert` cannot be filtered at the source, so finding alerts means reading rows.
_MOST_ROWS_SEARCHED = 300_000
_COLUMNS = ("model", "segment", "grain", "period", "signal", "alert", "p_value", "message", "reason")
_SIGNALS_FIRST = ("positive_rate", "roc_auc", "rows", "predicted_positive_rate")


class Alert(NamedTuple):
    """The newest alert of one signal, for one model and segment."""

    place: Place
    message: str
    age: int  # in periods; 0 for the latest
    earlier: list[str]  # the other searched periods that have such an alert, the newest first


class Alerts(NamedTuple):
    found: list[Alert]
    searched: dict[str, list[str]]  # grain -> periods, oldest first
    is_complete: bool  # every period was searched
    untested: list[Row]  # of the latest period of the finest grain
    is_any_tested: bool  # of the latest periods' signals
    unlabelled: list[str]  # the last periods of the finest grain that were not tested for lack of labels


def find_alerts(view: View) -> Alerts:
    """The newest first; then by signal, the total before its segments."""
    columns = ["grain", "period", "signal", "reason"]
    totals = view.rows("drift", columns, segment=ALL, signal=("rows", "positive_rate"))
    # A week that is still filling up raises no alert, so the run went by the one before it.
    partial = {(row["grain"], row["period"]) for row in totals if row["reason"] == Reason.INCOMPLETE.code}
    periods = {
        grain: [period for period in of_grain if (grain, period) not in partial] or of_grain
        for grain, of_grain in view.periods("drift").items()
    }
    found, searched, untested, is_any_tested = [], {}, list[Row](), False
    for grain, of_grain in periods.items():
        rows = view.read("drift", _COLUMNS, grain=grain, period=of_grain[-1])
        affordable = _MOST_ROWS_SEARCHED // (len(periods) * max(len(rows), 1))
        searched[grain] = of_grain[-max(affordable, 1) :]
        earlier = view.read("drift", _COLUMNS, grain=grain, period=searched[grain][:-1])
        found += _gather([*_alerting(earlier), *_alerting(rows)], searched[grain])
        is_any_tested |= rows["p_value"].null_count < len(rows)
        if len(searched) == 1:
            untested = _untested(rows)
    unlabelled = _unlabelled(totals, *next(iter(periods.items()))) if periods else []
    return Alerts(
        sorted(found, key=_urgency), searched, searched == periods, untested, is_any_tested, unlabelled
    )


def _unlabelled(totals: list[Row], grain: str, periods: list[str]) -> list[str]:
    rates = [row for row in totals if (row["grain"], row["signal"]) == (grain, "positive_rate")]
    with_rows = {row["period"] for row in rates}
    waiting = {row["period"] for row in rates if row["reason"] == Reason.PROVISIONAL.code}
    newest_first = [period for period in reversed(periods) if period in with_rows]
    return list(takewhile(waiting.__contains__, newest_first))[::-1]


def _untested(latest: pa.Table) -> list[Row]:
    could_alert = latest.filter(pc.is_in(latest["signal"], pa.array(TESTED_SIGNALS)))
    rows: list[Row] = could_alert.filter(could_alert["p_value"].is_null()).to_pylist()
    return rows


def _alerting(table: pa.Table) -> list[Row]:
    rows: list[Row] = table.filter(table["alert"]).to_pylist()
    return rows


def _gather(rows: list[Row], periods: list[str]) -> list[Alert]:
    age = {period: len(periods) - 1 - at for at, period in enumerate(periods)}
    series = defaultdict(list)
    for row in sorted(rows, key=lambda row: (age[row["period"]], row["p_value"] or 0, row["segment"])):
        series[row["model"], row["segment"], row["signal"]].append(row)
    return [
        Alert(
            place=Place(*(newest[name] for name in Place._fields)),
            message=newest["message"] or f"{newest['segment']}: {newest['signal']} on {newest['period']}",
            age=age[newest["period"]],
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
