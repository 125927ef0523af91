"""The `incidents` table, which is also all that a run knows of the one before it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.periods import period_order
from binmetrics_spark.drift.context import scope_of
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.grouping import Grouping
from binmetrics_spark.drift.incidents import SIGNALS, Incident, cause_of, precedence, share_rows
from binmetrics_spark.drift.wording import (
    OUTLASTING,
    Reason,
    Row,
    also_sentence,
    cause_sentence,
    caveat_sentence,
    change_sentence,
    end_sentence,
    feature_sentence,
    source_sentence,
    when,
    worse_sentence,
)
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.tables.building import TablePart, part_of_records
from binmetrics_spark.tables.schemas import SCHEMAS

ALERT_COLUMNS = ["model", "segment", "grain", "period", "signal"]
CAUSE_COLUMNS = ["model", "grain", "period", "slicing", "mix_effect", "rate_effect"]
_OF_FEATURES = ["incident_id", "feature", "broken", "explained", "message"]
_WHILE_OPEN = {"positive_rate": "projected_positive_rate", "recall": "early_recall"}


def incidents_of(table: pa.Table, then: Heads, now: Heads) -> list[Incident]:
    """Of an earlier run, which may have had other heads."""

    def episode(values: dict[str, Any]) -> Episode:
        model = now.renamed(values["model"], then)
        return Episode(**values)._replace(model=model, head=now.named(model).head)

    return [
        Incident(
            [*map(episode, json.loads(row["episodes"]))],
            row["incident_id"],
            is_accepted=row["accepted"],
            alerts=row["alerts"],
            is_open=row["open"],
            worse_since=row["worse_since"],
        )
        for row in table.sort_by("incident_id").to_pylist()
    ]


def incidents_part(
    incidents: Sequence[Incident], alerts: pa.Table, causes: pa.Table, features: pa.Table, grouping: Grouping
) -> TablePart:
    """Open ones first, then the newest. `causes` are the rows of `drift_causes` for the segment `all`."""
    ordered = sorted(
        incidents,
        key=lambda incident: (not incident.is_open, -grouping.extent(incident.lead)[0], incident.id),
    )
    records, totals = [], causes.drop_null().to_pylist()
    named = defaultdict(list)
    for row in features.filter(features["named"]).select(_OF_FEATURES).to_pylist():
        named[row["incident_id"]].append(row)
    examined = {*features["incident_id"].to_pylist()}
    for incident, count in zip(ordered, _count_alerts(ordered, alerts, grouping), strict=True):
        lead = incident.lead
        behind = named[incident.id]
        cause, why = cause_of(incident, grouping.context.heads, bool(behind and behind[0]["broken"]))
        why = cause_sentence(cause, why)
        why += f". {feature_sentence(behind)}" * (incident.id in examined)
        record = {
            "incident_id": incident.id,
            "signal": _signal_of(lead),
            "first_period": lead.first,
            "last_period": _last_period(incident),
            "open": incident.is_open,
            "accepted": incident.is_accepted,
            "value": lead.value,
            "expected": lead.expected,
            "ratio": _ratio(lead.value, lead.expected),
            "cause": cause.value,
            "feature": behind[0]["feature"] if behind else None,
            "worse_since": incident.worse_since,
            "alerts": max(count, incident.alerts),
            "episodes": json.dumps(
                [episode._asdict() for episode in sorted(incident.episodes, key=lambda e: e[:5])]
            ),
        }
        record["message"] = _message(incident, record, why, totals, grouping)
        records.append((Group(lead.model, lead.segment, lead.grain, lead.first), record))
    if not records:
        return TablePart("incidents", SCHEMAS["incidents"].empty_table())
    return part_of_records("incidents", records)


def _signal_of(episode: Episode) -> str:
    is_of_open_periods = episode.note in (Reason.PROJECTED.name, Reason.EARLY.name)
    return _WHILE_OPEN[episode.signal] if is_of_open_periods else episode.signal


def _ratio(value: float | None, expected: float | None) -> float | None:
    return value / expected if value is not None and expected else None


def _last_period(incident: Incident) -> str:
    lasts = (episode.last for episode in incident.episodes if episode.grain == incident.lead.grain)
    return max(lasts, key=period_order) if incident.is_open else incident.lead.last


def _count_alerts(incidents: Sequence[Incident], alerts: pa.Table, grouping: Grouping) -> list[int]:
    """An alert belongs to the first incident that has its time, its signal and some of its rows."""
    rows = alerts.group_by(ALERT_COLUMNS, use_threads=False).aggregate([([], "count_all")])
    models, segments, grains, periods, signals, sizes = (
        rows[name].to_numpy() for name in (*ALERT_COLUMNS, "count_all")
    )
    span = cache(grouping.span)
    starts, ends = np.reshape([span(*pair) for pair in zip(grains, periods, strict=True)], (-1, 2)).T
    for final, early in _WHILE_OPEN.items():
        signals = np.where(signals == early, final, signals)
    is_free, counts = np.ones(len(rows), bool), []
    scope = cache(partial(scope_of, heads=grouping.context.heads))
    for incident in incidents:
        extents = np.array([grouping.extent(episode) for episode in incident.episodes])
        own_signals, own_segments = (
            {getattr(e, name) for e in incident.episodes} for name in ("signal", "segment")
        )
        own = [
            at
            for at in np.flatnonzero(is_free & (starts < extents[:, 1].max()) & (ends > extents[:, 0].min()))
            if signals[at] in own_signals
            and scope(models[at]) == scope(incident.lead.model)
            and (segments[at] in own_segments or share_rows(segments[at], incident.lead.segment))
        ]
        is_free[own] = False
        counts.append(int(sizes[own].sum()))
    return counts


def _message(incident: Incident, record: Row, why: str, totals: Sequence[Row], grouping: Grouping) -> str:
    lead, heads = incident.lead, grouping.context.heads
    row = {**lead._asdict(), **record, "reason": lead.note and Reason[lead.note].code}
    time = when(lead.grain, lead.first, lead.last, incident.is_open)
    change = change_sentence(row, time, heads)
    if lead.held_to and lead.expected is not None and lead.value is not None:
        change += f" of model {heads.named(lead.held_to).name}"
    sentences = [
        change,
        why,
        _worsening(incident),
        caveat_sentence(row),
        _source(incident, totals, grouping),
    ]
    episodes = [episode for episode in incident.episodes if episode.is_open or not incident.is_open]
    signals = {episode.signal for episode in episodes} - {lead.signal}
    strongest = sorted(episodes, key=lambda episode: (-round(episode.strength, 6), episode.segment))
    segments = dict.fromkeys(e.segment for e in strongest if e.segment not in (ALL, lead.segment))
    classes = dict.fromkeys(e.head for e in strongest if e.head not in (lead.head, ALL_CLASSES))
    sentences.append(also_sentence(sorted(signals, key=SIGNALS.index), [*segments], [*classes]))
    if incident.is_open and lead.outlasts_baseline:
        sentences.append(OUTLASTING)
    if not incident.is_open:
        sentences.append(end_sentence(row, incident.is_accepted, incident.is_gone and lead.is_open))
    return ". ".join(filter(None, sentences))


def _worsening(incident: Incident) -> str | None:
    worse = [e for e in incident.episodes if e.worse_since and e.grain == incident.lead.grain]
    if not (worse and incident.is_open):
        return None
    worst = incident.lead if incident.lead in worse else min(worse, key=precedence)
    row = worst._asdict() | {"value": worst.worse_value, "ratio": _ratio(worst.worse_value, worst.expected)}
    row |= {"first_period": worst.worse_since, "last_period": worst.last, "reason": None}
    return worse_sentence(row, when(worst.grain, str(worst.worse_since), worst.last, goes_on=True))


def _source(incident: Incident, totals: Sequence[Row], grouping: Grouping) -> str | None:
    lead = incident.lead
    if lead.signal != "positive_rate":
        return None
    if lead.segment != ALL:
        same = (e for e in incident.episodes if e[:4] == (lead.model, ALL, lead.grain, lead.signal))
        return (
            "The rate over all segments moved too" if any(e.is_rise == lead.is_rise for e in same) else None
        )
    start, end = grouping.extent(lead)
    effects: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for row in totals:
        is_its = (row["model"], row["grain"]) == (lead.model, lead.grain)
        if is_its and start <= grouping.span(lead.grain, row["period"])[0] < end:
            effects[row["slicing"]][0] += row["mix_effect"]
            effects[row["slicing"]][1] += row["rate_effect"]
    if not effects:
        return None
    # A change of mix in one slicing looks like a change of rate in all the others.
    slicing = max(sorted(effects), key=lambda name: abs(effects[name][0]))
    return source_sentence(slicing, *effects[slicing])
