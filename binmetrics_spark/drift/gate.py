"""What the latest periods say about a run, in a form small enough for the driver."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.columns import equals
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.settings import Settings

MOST_FAILURES = 20


class _Alert(NamedTuple):
    """In order of urgency: the total's first, then the least likely."""

    is_of_segment: bool
    p_value: float
    message: str


class Gate(NamedTuple):
    alerts: list[_Alert]
    labelled_grains: set[str]  # those whose latest periods are not all provisional

    @classmethod
    def of(cls, drift: pa.Table, timelines: Mapping[str, Timeline], settings: Settings) -> Self:
        is_latest = np.zeros(len(drift), bool)
        for grain, timeline in timelines.items():
            periods = pa.array(timeline.latest(settings.alert_periods), pa.string())
            is_latest |= equals(drift, "grain", grain) & pc.is_in(drift["period"], periods).to_numpy()
        rows = drift.filter(pa.array(is_latest & equals(drift, "alert", True))).to_pylist()
        alerts = [_Alert(row["segment"] != ALL, row["p_value"], row["message"]) for row in rows]
        is_final = equals(drift, "signal", "label_coverage") & equals(drift, "provisional", False)
        grains = drift["grain"].filter(pa.array(is_latest & is_final & equals(drift, "segment", ALL)))
        return cls(sorted(alerts)[:MOST_FAILURES], set(grains.to_pylist()))

    @classmethod
    def join(cls, gates: Iterable[Self]) -> Self:
        parts = list(gates)
        alerts = sorted(alert for part in parts for alert in part.alerts)
        return cls(alerts[:MOST_FAILURES], {grain for part in parts for grain in part.labelled_grains})

    @property
    def failures(self) -> list[str]:
        return [alert.message for alert in self.alerts]
