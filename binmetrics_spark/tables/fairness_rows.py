"""The `fairness` table. Tasks measure each protected group, and the driver sets them side by side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.groups import ALL, NULL, Group, segment_values
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.errors import quoted, some
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.fairness import (
    CALIBRATION,
    CRITERIA,
    RESTS_ON,
    Measured,
    absence,
    gaps,
    is_judged,
    least_freedom,
    measure,
)
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.plan import Measuring, Plan, Segmenting
from binmetrics_spark.tables.building import TablePart, part_of_records
from binmetrics_spark.tables.metric_rows import (
    NOT_COVERED,
    blocking_notes,
    freedom_notes,
    thresholds_of_model,
)


class ProtectedGroup(NamedTuple):
    group: Group
    metrics: dict[str, Measured]  # its own row of each
    is_provisional: bool
    lacks_days: bool


def protected_groups(inputs: MetricInput, segmenting: Segmenting) -> list[ProtectedGroup]:
    keys, wanted = inputs.counts.keys, segmenting.protected_slicings
    if not (rows := [row for row, key in enumerate(keys) if tuple(segment_values(key.segment)) in wanted]):
        return []
    inputs = replace(inputs, counts=inputs.counts.take(np.array(rows)))
    may_be_calibrated = inputs.heads.has_scores(keys[0].model) and not inputs.heads.lower_is_positive
    metrics, provisional = measure(inputs, may_be_calibrated), is_provisional(inputs)
    return [
        ProtectedGroup(
            group,
            {name: Measured(*(values[row] for values in measured)) for name, measured in metrics.items()},
            bool(provisional[row]),
            inputs.gaps.concern(group),
        )
        for row, group in enumerate(inputs.counts.keys)
    ]


def fairness_table(found: Iterable[ProtectedGroup], plan: Plan) -> Iterator[TablePart]:
    families = defaultdict(list)
    for member in sorted(found, key=lambda member: member.group):
        column = ",".join(segment_values(member.group.segment))
        families[member.group._replace(segment=ALL), column].append(member)
    for (group, column), members in sorted(families.items()):
        refuse_above(
            "max_protected_groups", len(members), f"column {quoted(column)} has", "values", plan.limits
        )
        records = (
            (group, {"column": column} | record)
            for criterion, names in CRITERIA.items()
            if not absence(criterion, plan) and {*names} <= members[0].metrics.keys()
            for record in _records(criterion, members, plan)
        )
        yield part_of_records("fairness", list(records))


def _records(criterion: str, members: list[ProtectedGroup], plan: Plan) -> Iterator[dict[str, Any]]:
    metrics = {
        name: Measured(*map(np.array, zip(*(member.metrics[name] for member in members), strict=True)))
        for name in CRITERIA[criterion]
    }
    titles = np.array([_title(member.group) for member in members], object)
    judged = np.array([is_judged(measured, plan.measuring) for measured in metrics.values()])
    thresholds = (
        [np.nan] if CALIBRATION in metrics else thresholds_of_model(members[0].group.model, plan.heads)
    )
    waits = criterion != "demographic_parity" and any(member.is_provisional for member in members)
    freedom = least_freedom(metrics, plan.measuring)
    for form, gap in gaps(metrics, plan.measuring).items():
        for index, threshold in enumerate(thresholds):
            notes = {NOT_COVERED: members[0].lacks_days, **freedom_notes(freedom[index])}
            notes |= blocking_notes(freedom[index], criterion != "demographic_parity", plan.heads)
            record: dict[str, Any] = {
                "metric": f"{criterion}_{form}",
                "threshold": threshold,
                "provisional": waits,
                "note": next((note for note, applies in notes.items() if applies), None),
            }
            record["left_out"] = titles[~judged[:, :, index].all(axis=0)].tolist()
            if np.isnan(gap.value[index]):
                short = [
                    n for n, is_enough in zip(metrics, judged, strict=True) if is_enough[:, index].sum() < 2
                ]
                is_infinite = judged[0, :, index] & np.isinf(next(iter(metrics.values())).value[:, index])
                yield record | {"note": _why_undefined(short, titles[is_infinite].tolist(), plan.measuring)}
            else:
                record |= {name: values[index] for name, values in gap._asdict().items()}
                yield record | {name: titles[record[name]] for name in ("lowest", "highest")}


def _title(group: Group) -> str:
    return ",".join(NULL if value is None else value for value in segment_values(group.segment).values())


def _why_undefined(short_of_groups: list[str], infinite: list[str], measuring: Measuring) -> str:
    if infinite:
        return f"the scores predict positives for {some(infinite, 5)}, and none came"
    if not short_of_groups:
        return "the rate is 0 in every group"
    name = short_of_groups[0]
    also = " and scores within [0, 1]" * (name == CALIBRATION)
    return f"fewer than two groups have {measuring.min_group_rows:,} {RESTS_ON[name]}{also}"
