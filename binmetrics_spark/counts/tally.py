"""The small summary of a scan that reaches the driver, and the verdict on it: go on, or refuse."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.coded import Coded, cross
from binmetrics_spark.counts.groups import NULL
from binmetrics_spark.counts.labels import describe_values, judge_classes
from binmetrics_spark.counts.periods import Calendar, build_calendar
from binmetrics_spark.counts.rows import FIRST_INVALID, INVALID_REASONS, Rows, Status
from binmetrics_spark.errors import InputError, counted, log, quoted
from binmetrics_spark.settings import Settings


class Fact(NamedTuple):
    """Something true of some rows. `subject` is a class name for labels and predictions, else a model."""

    partition: str
    period: str
    kind: str  # "label", "prediction", "ignored", or the name of an invalid Status
    subject: str | None


class Seen(NamedTuple):
    rows: int
    example_file: str


Tally = dict[Fact, Seen]


@dataclass(frozen=True)
class Verdict:
    calendar: Calendar
    is_binary: bool
    rows: int


def tally_rows(rows: Rows) -> Tally:
    tally: Tally = {}
    place = cross(rows.file, rows.partition, rows.period)

    def note(column: Coded[tuple[str, str | None] | None]) -> None:
        facts = cross(place, column)
        for ((file, partition, period), fact), number in zip(facts.values, facts.row_counts(), strict=True):
            if number and fact:
                _add(tally, Fact(partition, period, *fact), Seen(int(number), file))

    def note_classes(kind: str, column: Coded[str | None]) -> None:
        # A row that weighs nothing must not even bring a class with it.
        facts: list[tuple[str, str | None] | None] = [(kind, name) for name in column.values]
        if rows.weights is None:
            note(Coded(column.codes, facts))
        else:
            codes = np.where(rows.weights.values == 0, len(facts), column.codes)
            note(Coded(codes, [*facts, ("ignored", None) if kind == "label" else None]))

    note_classes("label", rows.label)
    for name, model in rows.models.items():
        if model.prediction is not None:
            note_classes("prediction", model.prediction)
        if model.status.max(initial=0) >= FIRST_INVALID:
            reasons = [(status.name, name) if status in INVALID_REASONS else None for status in Status]
            note(Coded(model.status.astype(np.int64), reasons))
    return tally


def add_tallies(tallies: Iterable[Tally], into: Tally | None = None) -> Tally:
    total = {} if into is None else into
    for tally in tallies:
        for fact, seen in tally.items():
            _add(total, fact, seen)
    return total


def rows_in(tally: Tally) -> int:
    return sum(seen.rows for fact, seen in tally.items() if fact.kind in ("label", "ignored"))


def judge(tally: Tally, settings: Settings) -> Verdict:
    """Refuse input that would give a wrong number. Only the periods in range are judged."""
    periods = {fact.period for fact in tally if fact.kind == "label"}
    calendar = build_calendar(periods, settings)
    in_range = {fact: seen for fact, seen in tally.items() if fact.period in calendar}
    rows = sum(seen.rows for fact, seen in in_range.items() if fact.kind == "label")
    if not rows:
        if not periods:
            raise InputError("every row has weight 0" if tally else "the input has no rows")
        raise InputError("the input has no rows between `since` and `until`")
    refuse_above(
        "max_periods", len(calendar), f"column {quoted(settings.period or '')} has", "periods", settings
    )
    if NULL in periods:
        fate = "count in the total" if NULL in calendar else "are left out by `since` and `until`"
        log.warning("some rows have no period; they %s", fate)
    labels, predictions = (_rows_by_class(in_range, kind) for kind in ("label", "prediction"))
    refuse_above(
        "max_classes", len({*labels, *predictions}), "labels and predictions have", "values", settings
    )
    is_binary = judge_classes(labels, predictions, settings)
    for model in sorted({fact.subject or "" for fact in in_range if fact.kind in Status.__members__}):
        _judge_invalid(model, in_range, rows, settings, lambda: describe_values(settings.label, labels))
    return Verdict(calendar, is_binary, rows)


def refuse_above(limit: str, found: int, subject: str, things: str, settings: Settings) -> None:
    allowed = getattr(settings, limit)
    if found > allowed:
        flag = f"--{limit.replace('_', '-')}"
        raise InputError(f"{subject} more than {allowed:,} {things}. If that is intended, raise {flag}")


def _add(tally: Tally, fact: Fact, seen: Seen) -> None:
    earlier = tally.get(fact)
    tally[fact] = (
        Seen(earlier.rows + seen.rows, min(earlier.example_file, seen.example_file)) if earlier else seen
    )


def _rows_by_class(tally: Tally, kind: str) -> Counter[str]:
    rows: Counter[str] = Counter()
    for fact, seen in tally.items():
        if fact.kind == kind and fact.subject is not None:
            rows[fact.subject] += seen.rows
    return rows


def _judge_invalid(
    model: str, tally: Tally, rows: int, settings: Settings, labels: Callable[[], str]
) -> None:
    invalid, reasons = 0, []
    for status, reason in INVALID_REASONS.items():
        found = [seen for fact, seen in tally.items() if (fact.kind, fact.subject) == (status.name, model)]
        if found:
            number, example = sum(seen.rows for seen in found), min(seen.example_file for seen in found)
            invalid += number
            reasons.append(
                f"{counted(number, 'row')} with {reason}" + (f", as in {example}" if example else "")
            )
            if status == Status.UNKNOWN_LABEL:
                reasons[-1] += f" ({labels()})"
    summary = f"{counted(invalid, 'invalid row')} of {rows:,} for {quoted(model)}: {'; '.join(reasons)}"
    if invalid / rows > settings.max_invalid:
        enough = min(1.0, float(f"{invalid / rows * 1.1:.2g}"))
        raise InputError(f"{summary}. Fix them, or skip them with --max-invalid {enough:g}")
    log.warning("skipped %s", summary)
