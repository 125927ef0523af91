"""The `checks` table. A check with no data, or with an undefined value, fails.

A model that comes and goes is passed over where it has no rows, as long as another is checked there.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import product
from typing import Any

from binmetrics_spark.counts.groups import ALL, NULL, Group
from binmetrics_spark.counts.periods import Calendar, period_order
from binmetrics_spark.errors import quoted, some
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.checks import Check
from binmetrics_spark.spelling import all_digits
from binmetrics_spark.tables.metric_rows import FROM_HISTOGRAM, INEXACT_EXPIRED, NOT_COVERED

Record = dict[str, Any]


def periods_to_check(
    check: Check, calendar: Calendar, final: Container[tuple[str, str]] | None = None
) -> list[tuple[str, str]]:
    """With `final`, only those. A grain that has none yet, as months have not at first, is passed over."""
    by_grain: dict[str, set[str]] = defaultdict(set)
    for pairs in calendar.values():
        for grain, period in pairs:
            if grain != ALL and period != NULL and (final is None or (grain, period) in final):
                by_grain[grain].add(period)
    if check.periods == "latest":
        latest = {
            grain: sorted(periods, key=period_order)[-check.count :] for grain, periods in by_grain.items()
        }
        return [(grain, period) for grain, periods in latest.items() for period in periods]
    return [(grain, period) for grain, periods in by_grain.items() for period in sorted(periods)]


def apply_check(
    check: Check,
    rows: Sequence[Record],
    periods: Sequence[tuple[str, str]],
    absence: str,
    heads: Heads,
    large: Container[Group] | None = None,
) -> Iterator[tuple[Group, Record]]:
    """`rows` are the metric's, for these periods and for all together. `absence` says why one has none.

    `large` are the groups that reach the check's floor.
    """
    found: dict[Group, list[Record]] = defaultdict(list)
    rows = [row for row in rows if check.is_of(heads.named(row["model"]))]
    # Accuracy, say, is that of all classes together, unless the check names one.
    for row in [row for row in rows if heads.is_of_all_classes(row["model"])] or rows:
        is_wanted = check.threshold in (None, row["threshold"])
        if is_wanted and check.covers(row["segment"], row.get("column")):
            found[Group(row["model"], row["segment"], row["grain"], row["period"])].append(row)
    first = next((model for model, named in heads.columns.items() if check.is_of(named)), heads.first_model)
    any_model = heads.model_of(check.head, check.model or ALL) if heads.is_long else first
    series = sorted({(group.model, group.segment) for group in found}) or [(any_model, check.segment)]
    checked = {group[1:] for group in found}
    groups = [Group(*pair, *period) for pair, period in product(series, periods or [(ALL, NULL)])]
    if check.floor and large is not None and periods:
        groups = [group for group in groups if group in large]
        if not groups:
            groups, found = [Group(any_model, check.segment, *periods[-1])], {}
            absence, checked = f"no group has {check.floor.column} >= {check.floor.least}", set()
    for group in groups:
        if heads.has_own_rows(group.model) and group not in found and group[1:] in checked:
            continue
        for row in found.get(group) or [{"value": None, "threshold": check.threshold, "note": absence}]:
            yield group, _outcome(check, group, row, heads)


def _outcome(check: Check, group: Group, row: Record, heads: Heads) -> Record:
    value = row["value"]
    passed = value is not None and check.holds_for(value)
    place = ", ".join(part for part in (group.model, group.segment, group.period) if part not in (ALL, NULL))
    place = (place or "any model") + (f" by {row['column']}" if "column" in row else "")
    at = "" if row["threshold"] is None else f" at {all_digits(row['threshold'])}"
    finding = f"is undefined ({row['note']})" if value is None else f"is {_shown(value, check)}"
    bounds = [row.get("value_min"), row.get("value_max")]
    # With blocked rows, a threshold metric's bounds are those of all traffic, and no doubt about its value.
    if (
        value is not None
        and not (heads.blocked and at)
        and any(end is not None and check.holds_for(end) != passed for end in bounds)
    ):
        finding += ", which is too close to call" + " without `exact`" * (
            row["note"] not in (INEXACT_EXPIRED, FROM_HISTOGRAM)
        )
    if value is not None and row["note"] == NOT_COVERED:
        finding += f" (it {NOT_COVERED})"
    elif value is not None and heads.blocked and row["note"]:
        finding += f"; {row['note']}"
    if row.get("lowest") is not None:
        finding += f", between {row['lowest']} and {row['highest']}"
    if left_out := row.get("left_out"):
        finding += f" (too little data: {some(left_out, 5)})"
    outcome = "passed" if passed else "failed"
    return {
        "check": check.text,
        "metric": check.metric,
        "threshold": row["threshold"],
        "value": value,
        "passed": passed,
        "message": f"{quoted(check.text)} {outcome}: {check.metric}{at} of {place} {finding}",
    }


def _shown(value: float, check: Check) -> str:
    """Short, unless rounding would contradict the outcome."""
    short = f"{value:.6g}"
    return short if check.holds_for(float(short)) == check.holds_for(value) else repr(value)
