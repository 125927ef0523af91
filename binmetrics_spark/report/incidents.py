"""A monitor's incidents, as the summaries tell of them."""

import json
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import period_order
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.wording import Cause
from binmetrics_spark.report import wording
from binmetrics_spark.report.alerts import Alerts
from binmetrics_spark.report.view import Place, Row, View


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

    @property
    def start(self) -> Place:
        return self.spans[0].start

    @property
    def text(self) -> str:
        return f"{self.message} ({self.id})"

    @property
    def lead(self) -> str:
        """The first sentence: what, where, since when and how large. A name may hold a full stop too."""
        names = (wording.segment_title(self.start.segment), f", model {wording.readable(self.start.model)}")
        subject = len(names[0]) + len(names[1]) * self.message.startswith("".join(names))
        end = self.message.find(". ", subject)
        return self.message if end < 0 else self.message[: end + 1]

    def newest_alert(self, alerts: Alerts) -> Place | None:
        """Of its own series, at another grain if need be. A slow change may have raised none."""
        series = self.start._replace(grain=ALL, period=ALL)
        own = (span for span in self.spans if span.start._replace(grain=ALL, period=ALL) == series)
        places = (
            alert.place._replace(period=period)
            for span in own
            for alert in alerts.found
            if alert.place.segment == span.start.segment
            for period in (alert.place.period, *alert.earlier)
            if span.holds(alert.place._replace(period=period))
        )
        return next(places, None)


def find_incidents(view: View) -> list[Incident]:
    """Open ones first, and then the latest."""
    rows = sorted(view.rows("incidents"), key=lambda row: (row["segment"] != ALL, row["incident_id"]))
    rows.sort(key=lambda row: (row["open"], period_order(row["last_period"])), reverse=True)
    return list(map(_incident, rows))


def _incident(row: Row) -> Incident:
    spans = [Span(Place(*(row[name] for name in Place._fields)), row["last_period"])]
    for episode in (Episode(**fields) for fields in json.loads(row["episodes"])):
        start = Place(episode.model, episode.segment, episode.grain, episode.first, episode.signal)
        spans.append(Span(start, episode.last))
    message = wording.readable(row["message"], *(span.start.segment for span in spans))
    cause = Cause(row["cause"] or Cause.UNKNOWN)
    return Incident(row["incident_id"], row["open"], message, spans, cause, row["worse_since"])
