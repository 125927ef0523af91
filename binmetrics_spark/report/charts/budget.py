"""All the chart data of a page, for as many segments and periods as its size allows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.periods import WINDOW
from binmetrics_spark.report import wording
from binmetrics_spark.report.alerts import Alerts
from binmetrics_spark.report.charts.causes import cause_charts
from binmetrics_spark.report.charts.encoding import Json, as_script_data
from binmetrics_spark.report.charts.explorer import MOST_POINTS
from binmetrics_spark.report.charts.pooled import pooled_charts
from binmetrics_spark.report.charts.timeline import timelines
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import View, in_order
from binmetrics_spark.spelling import all_digits

# Plotly takes 5 MB and the tables up to 2 MB, of a page that stays under 15 MB.
CHART_BYTES = 7_000_000
MOST_PERIODS = 750
# Typical sizes, to decide how much to read. What was read is then measured.
_BYTES_PER_MODEL = 3000
_BYTES_PER_POINT = 70
_BYTES_PER_PERIOD = 130
_BYTES_PER_MONITORED_PERIOD = 230


class Charts(NamedTuple):
    data: Json
    segments: list[str]  # those that have charts, the total first
    left_out: list[str]  # in sentences

    def has(self, chart: str) -> bool:
        return any(model.get(chart) for model in self.data["segments"][0]["models"])


def chart_data(view: View, by_priority: Sequence[str], alerts: Alerts) -> Charts:
    """`by_priority` holds every segment but the total."""
    all_periods = _periods(view)
    periods = {grain: of_grain[-MOST_PERIODS:] for grain, of_grain in all_periods.items()}
    candidates = [ALL, *by_priority[: CHART_BYTES // _typical_bytes(view, periods)]]
    data: Json = {
        "models": [visible(model) for model in view.models],
        "thresholds": [all_digits(view.threshold_of(model)) for model in view.models],
        "confidence": wording.level(view.settings.confidence),
        "grains": [_grain(view, grain, of_grain, alerts) for grain, of_grain in periods.items()],
    }
    room, segments = CHART_BYTES - len(as_script_data(data)), list[Json]()
    for segment in _segment_charts(view, candidates, periods):
        room -= len(as_script_data(segment))
        if segments and room < 0:
            break
        segments.append(segment)
    left_out = [
        f"Charts by {grain} show the latest {len(periods[grain]):,} of {len(of_grain):,} periods."
        for grain, of_grain in all_periods.items()
        if of_grain != periods[grain]
    ]
    if len(segments) <= len(by_priority):
        left_out.append(
            f"Charts are included for {len(segments) - 1:,} of {len(by_priority):,} segments: "
            "those with failed checks or alerts, then the worst and the largest."
        )
    if view.settings.curve_points > MOST_POINTS:
        left_out.append(f"The threshold explorer keeps up to {MOST_POINTS:,} points of each curve.")
    return Charts(data | {"segments": segments}, candidates[: len(segments)], left_out)


def _periods(view: View) -> dict[str, list[str]]:
    """A monitor also knows the periods that are missing. One period is not a series."""
    evaluated, monitored = view.periods("class_balance"), view.periods("drift")
    merged = {grain: in_order({*periods, *monitored.get(grain, ())}) for grain, periods in evaluated.items()}
    return {grain: periods for grain, periods in merged.items() if len(periods) > 1}


def _typical_bytes(view: View, periods: dict[str, list[str]]) -> int:
    """Of one segment."""
    per_period = _BYTES_PER_MONITORED_PERIOD if "monitor" in view.runs else _BYTES_PER_PERIOD
    per_model = _BYTES_PER_MODEL + per_period * sum(map(len, periods.values()))
    points = len(view.scored_models) * min(view.settings.curve_points, MOST_POINTS)
    return max(len(view.models), 1) * per_model + points * _BYTES_PER_POINT


def _grain(view: View, grain: str, periods: list[str], alerts: Alerts) -> Json:
    return {
        "name": grain,
        "periods": [wording.period_title(period) for period in periods],
        "areDates": grain == "day" or bool(WINDOW.fullmatch(grain)),
        "causes": cause_charts(view, grain, periods, alerts),
    }


def _segment_charts(view: View, segments: list[str], periods: dict[str, list[str]]) -> Iterator[Json]:
    pooled = pooled_charts(view, segments)
    over_time = [timelines(view, segments, grain, of_grain) for grain, of_grain in periods.items()]
    for segment in segments:
        keys = [(segment, model) for model in view.models]
        models = [pooled.get(key, {}) | {"timelines": [of.get(key, {}) for of in over_time]} for key in keys]
        yield {"title": wording.segment_title(segment), "models": models}
