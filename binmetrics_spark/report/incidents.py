"""A monitor's incidents, as the summaries tell of them."""

import json
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import period_order
from binmetrics_spark.report import wording
from binmetrics_spark.report.alerts import Alerts
from binmetrics_spark.report.view import Place, Row, View


class Incident(NamedTuple):
    id: str
    is_open: bool
    message: str
    start: Place  # its first period
    last_period: str
    segments: list[str]  # all in which it shows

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

    def place(self, alerts: Alerts) -> Place:
        """That of its newest alert. A slow change may have raised none."""
        first, last = period_order(self.start.period), period_order(self.last_period)
        periods = (
            period
            for alert in alerts.found
            if alert.place._replace(period=self.start.period) == self.start
            for period in (alert.place.period, *alert.earlier)
            if first <= period_order(period) <= last
        )
        return self.start._replace(period=next(periods, self.start.period))


def find_incidents(view: View) -> list[Incident]:
    """Open ones first, and then the latest."""
    rows = sorted(view.rows("incidents"), key=lambda row: (row["segment"] != ALL, row["incident_id"]))
    rows.sort(key=lambda row: (row["open"], period_order(row["last_period"])), reverse=True)
    return list(map(_incident, rows))


def _incident(row: Row) -> Incident:
    segments = list(dict.fromkeys([row["segment"], *(of["segment"] for of in json.loads(row["episodes"]))]))
    return Incident(
        row["incident_id"],
        row["open"],
        wording.readable(row["message"], *segments),
        Place(*(row[name] for name in Place._fields)),
        row["last_period"],
        segments,
    )
