"""The split of each change in the overall positive rate into segment mix and rates within segments."""

import math
from collections import defaultdict
from collections.abc import Sequence

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.report import wording
from binmetrics_spark.report.alerts import Alerts
from binmetrics_spark.report.charts.encoding import Json, rounded
from binmetrics_spark.report.findings import readable
from binmetrics_spark.report.text import visible
from binmetrics_spark.report.view import Row, View

_MOST_MODELS, _MOST_SLICINGS = 4, 8
_MOST_CONTRIBUTORS = 5


def cause_charts(view: View, grain: str, periods: Sequence[str], alerts: Alerts) -> list[Json]:
    """One for each slicing, with the segments behind the newest alert, or else the newest period."""
    totals = view.rows("drift_causes", segment=ALL, grain=grain, period=periods)
    place = {period: index for index, period in enumerate(periods)}
    newest = {
        row["model"]: place[row["period"]] for row in sorted(totals, key=lambda row: place[row["period"]])
    }
    models = [model for model in view.models if model in newest]
    if not view.settings.model_column:  # the labels are the same for every model
        return _of_model(view, models[0], totals, grain, periods, alerts) if models else []
    return [
        chart | {"model": view.models.index(model)}
        for model in sorted(models, key=lambda model: -newest[model])[:_MOST_MODELS]
        for chart in _of_model(view, model, totals, grain, periods, alerts)
    ]


def _of_model(
    view: View, model: str, totals: list[Row], grain: str, periods: Sequence[str], alerts: Alerts
) -> list[Json]:
    by_slicing: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in totals:
        if row["model"] == model:
            by_slicing[row["slicing"]][row["period"]] = row
    split = [period for period in periods if any(period in rows for rows in by_slicing.values())]
    alerted = {
        alert.period
        for alert in alerts.found
        if (alert.model, alert.grain, alert.signal) == (model, grain, "positive_rate")
    }
    focus = ([period for period in split if period in alerted] or split)[-1]
    contributors = view.rows("drift_causes", model=model, grain=grain, period=focus)
    named = [",".join(slicing) for slicing in view.settings.slicings]
    slicings = sorted(by_slicing, key=lambda slicing: ([*named, slicing].index(slicing), slicing))
    of_focus = {(row["slicing"], row["model"]): row["message"] for row in totals if row["period"] == focus}
    return [
        _chart(
            slicing,
            by_slicing[slicing],
            periods,
            focus,
            contributors,
            [of_focus.get((slicing, model)) or "" for model in view.models],
        )
        for slicing in slicings[:_MOST_SLICINGS]
    ]


def _chart(
    slicing: str,
    totals: dict[str, Row],
    periods: Sequence[str],
    focus: str,
    contributors: list[Row],
    messages: list[str],
) -> Json:
    """There is a message for each model, since it also says whether that model's ROC curve held."""
    own = [row for row in contributors if row["slicing"] == slicing and row["segment"] != ALL]
    own.sort(key=lambda row: (row["rank"] is None, row["rank"] or 0))
    return {
        "slicing": visible(slicing),
        **{
            effect: rounded([totals.get(period, {}).get(effect, math.nan) for period in periods], 4)
            for effect in ("mix_effect", "rate_effect")
        },
        "period": wording.period_title(focus),
        "messages": [readable(message, own[0]["segment"] if own else ALL) for message in messages],
        "contributors": [_contributor(row) for row in own[:_MOST_CONTRIBUTORS]],
    }


def _contributor(row: Row) -> list[str]:
    def change(before: str, after: str) -> str:
        return " \u2192 ".join(wording.metric_value("positive_rate", row[name]) for name in (before, after))

    return [
        wording.segment_title(row["segment"]),
        wording.difference("positive_rate", row["contribution"]),
        change("expected_rate", "positive_rate"),
        change("expected_share", "share"),
    ]
