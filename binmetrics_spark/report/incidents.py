"""A monitor's alerts and incidents, as the summaries tell of them."""

import json
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import period_order
from binmetrics_spark.drift.wording import TESTED_SIGNALS, Cause, Reason
from binmetrics_spark.report import wording
from binmetrics_spark.report.view import Place, Row, View, rows_by

# `alert` cannot be filtered at the source, so finding alerts means reading rows.
_MOST_ROWS_SEARCHED = 300_000
_COLUMNS = ("model", "segment", "grain", "period", "signal", "alert", "p_value", "message", "reason")
_SIGNALS_FIRST = ("positive_rate", "roc_auc", "rows", "predicted_positive_rate")
_ADVICE = {
    Cause.TRAFFIC: "The model still works, so find out what changed in the traffic. "
    "If this is the new normal, review the threshold, and run `monitor` with --accept {id}.",
    Cause.MODEL: "Look at the model's version and its features. Run `diagnose` to see where it is wrong.",
    Cause.DATA: "Look at the jobs that write the predictions and the labels.",
    Cause.UNKNOWN: "Do not assume that the model is sound. Look at what changed when it began.",
}


class Alert(NamedTuple):
    """The newest alert of one signal, for one model and segment."""

    place: Place
    message: str
    age: int  # in periods; 0 for the latest
    earlier: list[Place]  # such alerts in the other searched periods, the newest first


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
        alerting = [row for table in (earlier, rows) for row in table.filter(table["alert"]).to_pylist()]
        found += _gather(alerting, searched[grain])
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


def _gather(rows: list[Row], periods: list[str]) -> list[Alert]:
    age = {period: len(periods) - 1 - at for at, period in enumerate(periods)}
    rows = sorted(rows, key=lambda row: (age[row["period"]], row["p_value"] or 0, row["segment"]))
    return [
        Alert(
            place=Place.of(newest),
            message=newest["message"] or f"{newest['segment']}: {newest['signal']} on {newest['period']}",
            age=age[newest["period"]],
            earlier=list(dict.fromkeys(Place.of(row) for row in older if row["period"] != newest["period"])),
        )
        for newest, *older in rows_by(rows, "model", "segment", "signal").values()
    ]


def _urgency(alert: Alert) -> tuple[int, int, bool]:
    return (
        alert.age,
        [*_SIGNALS_FIRST, alert.place.signal].index(alert.place.signal),
        alert.place.segment != ALL,
    )


class Span(NamedTuple):
    """The periods in which one series was off."""

    start: Place
    last: str

    def holds(self, place: Place) -> bool:
        if place._replace(period=self.start.period) != self.start:
            return False
        return period_order(self.start.period) <= period_order(place.period) <= period_order(self.last)


class Incident(NamedTuple):
    id: str
    is_open: bool
    message: str
    spans: list[Span]  # the one that it is named after comes first
    cause: Cause
    worse_since: str | None
    feature: str | None

    @property
    def start(self) -> Place:
        return self.spans[0].start

    @property
    def text(self) -> str:
        return f"{self.message} ({self.id})"

    @property
    def advice(self) -> str:
        if not self.is_open:
            return "Check that someone knows of it."
        if self.feature and self.cause != Cause.TRAFFIC:
            return f"Look at what changed in {self.feature}."
        return _ADVICE[self.cause].format(id=self.id)

    @property
    def lead(self) -> str:
        """The first sentence: what, where, since when and how large. A name may hold a full stop too."""
        names = (wording.segment_title(self.start.segment), f", model {wording.readable(self.start.model)}")
        subject = len(names[0]) + len(names[1]) * self.message.startswith("".join(names))
        end = self.message.find(". ", max(subject, self.message.find(": ", subject)))
        return self.message if end < 0 else self.message[: end + 1]

    def newest_alert(self, alerts: Alerts) -> Place | None:
        """Of its own series, at another grain if need be. A slow change may have raised none."""
        series = self.start._replace(grain=ALL, period=ALL)
        own = (span for span in self.spans if span.start._replace(grain=ALL, period=ALL) == series)
        places = (
            place
            for span in own
            for alert in alerts.found
            if alert.place.segment == span.start.segment
            for place in (alert.place, *alert.earlier)
            if span.holds(place)
        )
        return next(places, None)


def find_incidents(view: View) -> list[Incident]:
    """Open ones first, and then the latest."""
    rows = sorted(view.rows("incidents"), key=lambda row: (row["segment"] != ALL, row["incident_id"]))
    rows.sort(key=lambda row: (row["open"], period_order(row["last_period"])), reverse=True)
    return list(map(_incident, rows))


def _incident(row: Row) -> Incident:
    spans = [Span(Place.of(row), row["last_period"])]
    for episode in json.loads(row["episodes"]):
        start = Place(*(episode[name] for name in ("model", "segment", "grain", "first", "signal")))
        spans.append(Span(start, episode["last"]))
    message = wording.readable(row["message"], *(span.start.segment for span in spans))
    cause = Cause(row["cause"] or Cause.UNKNOWN)
    return Incident(
        row["incident_id"], row["open"], message, spans, cause, row["worse_since"], row["feature"]
    )
