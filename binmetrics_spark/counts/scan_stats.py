"""The small summary of a scan that reaches the driver, and its validation."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, rows_by_code
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import NULL
from binmetrics_spark.counts.labels import LabelRule, describe_values, validate_classes
from binmetrics_spark.counts.nesting import evidence_of
from binmetrics_spark.counts.periods import Calendar, build_calendar, day_of
from binmetrics_spark.counts.restating import Gaps
from binmetrics_spark.counts.rows import FIRST_INVALID, INVALID_REASONS, SEVERAL, Rows, Status
from binmetrics_spark.errors import InputError, counted, quoted, warn
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.plan import Limits, Plan
from binmetrics_spark.settings import Settings

# Kinds that a join adds: labels within a window and past it, and ids by the step of a last label within it.
MATCHED, LATE, NEWEST = "matched", "late", "newest"
# Rows whose id has a label, those of them whose label is dated before them, and rows by their label's age.
LISTED, EARLY, AGE = "listed", "early", "age"
# Rows whose id has only labels that are dated too long before them to count.
TOO_EARLY_LABELS = "too_early"
# Ids with several rows of one model and day; and rows whose id is also in another partition, or another day.
REPEATED, IN_PARTITIONS, IN_DAYS = "repeated", "in_partitions", "in_days"
OF_THE_JOIN = (MATCHED, LATE, NEWEST, LISTED, EARLY, AGE, TOO_EARLY_LABELS, REPEATED, IN_PARTITIONS, IN_DAYS)
# The rows of each value of `model_column`, and those whose value in a column of amounts is faulty.
MODEL, NO_AMOUNT = "model", "no_amount"
# Blocked rows, which are also among those without a label; and the copies that `deduplicate` dropped.
BLOCKED, DUPLICATE = "blocked", "duplicate"
# Rows by their model and how it wrote its decision. The subject has both, as JSON. Labels have no model.
SPELLING = "spelling"
# With several labels: the evidence of `nesting`, and each column's rows by value, under this and its name.
NESTING, VALUES_OF = "nesting", "values of "


class StatKey(NamedTuple):
    """What some rows have in common. `subject` names a class, a model or a column of amounts."""

    partition: str
    period: str
    kind: str  # "label", "prediction", "ignored", one of the kinds above, or the name of an invalid Status
    subject: str | None


class RowCount(NamedTuple):
    rows: int
    example_file: str


ScanStats = dict[StatKey, RowCount]


@dataclass(frozen=True)
class InputSummary:
    calendar: Calendar
    is_binary: bool
    rows: int
    rows_by_model: Counter[str]  # of the values of `model_column`, and of shadow models
    is_multi_label: bool = False
    gaps: Gaps = field(default_factory=Gaps)


def stats_of(rows: Rows, heads: Heads) -> ScanStats:
    stats: ScanStats = {}
    origin, weights = cross(rows.file, rows.partition, rows.period), rows.weights and rows.weights.as_logged

    def record(column: Categorical[tuple[str, str | None] | None]) -> None:
        keys = cross(origin, column)
        for ((file, partition, period), key), number in zip(keys.values, keys.row_counts(), strict=True):
            if number and key:
                _add(stats, StatKey(partition, period, *key), RowCount(int(number), file))

    def record_classes(kind: str, column: Categorical[str | None]) -> None:
        # A row that weighs nothing must not even bring a class with it.
        keys: list[tuple[str, str | None] | None] = [(kind, name) for name in column.values]
        if weights is None:
            record(Categorical(column.codes, keys))
        else:
            codes = np.where(weights.values == 0, len(keys), column.codes)
            record(Categorical(codes, [*keys, ("ignored", None) if kind == "label" else None]))

    def record_only(wanted: Bools, column: Categorical[tuple[str, str | None]]) -> None:
        codes = column.codes if wanted.all() else np.where(wanted, column.codes, len(column.values))
        record(Categorical(codes, column.values if codes is column.codes else [*column.values, None]))

    def record_spellings(
        wanted: Bools, model: Categorical[str | None], texts: Categorical[str | None]
    ) -> None:
        written = cross(model, texts.map(lambda text: (text or "").strip()))
        record_only(wanted, written.map(lambda pair: (SPELLING, json.dumps(pair))))

    record_classes("label", rows.label)
    for label, values in rows.labels.items():
        record_classes(VALUES_OF + label, values)
    if rows.labels:
        rule = LabelRule.of(heads)
        statuses = {label: values.expand(rule.status, np.int8) for label, values in rows.labels.items()}
        for code, own in rows_by_code(origin.codes, len(origin.values)):
            _, partition, period = origin.values[code]
            for evidence in evidence_of(statuses, own):
                _add(stats, StatKey(partition, period, NESTING, evidence), RowCount(1, ""))
    if rows.label_spellings:
        has_weight = weights.values != 0 if weights else np.ones(len(rows), bool)
        record_spellings(has_weight, Categorical.constant(None, len(rows)), rows.label_spellings)
    if rows.weights and rows.weights.logged:
        record_only(rows.weights.is_blocked, Categorical.constant((BLOCKED, None), len(rows)))
    if rows.amounts is not None and (is_faulty := np.isnan(rows.amounts)).any():
        record_only(is_faulty, Categorical.constant((NO_AMOUNT, heads.amount), len(rows)))
    for name, model in rows.models.items():
        if heads.classes and model.head != ALL_CLASSES:  # which has the faults of every class
            continue
        if model.prediction is not None and not heads.classes:
            record_classes("prediction", model.prediction)
        names = rows.model_of_rows(name)
        if model.spellings is not None:
            record_spellings(model.status != Status.IGNORED.value, names, model.spellings)
        if heads.has_own_rows(name):
            record_only(model.status != Status.IGNORED.value, names.map(lambda name: (MODEL, name)))
        if model.status.max(initial=0) >= FIRST_INVALID:
            reasons = [status.name if status in INVALID_REASONS else None for status in Status]
            faults = cross(Categorical(model.status.astype(np.int64), reasons), names)
            record(faults.map(lambda fault: fault if fault[0] else None))
    return stats


def stats_by_origin(kind: str, rows: Mapping[Any, float], subject: str | None = None) -> ScanStats:
    """The keys of `rows` begin with a partition and a period."""
    return add_stats(
        {StatKey(origin[0], origin[1], kind, subject): RowCount(int(total), "")}
        for origin, total in rows.items()
        if total
    )


def add_stats(parts: Iterable[ScanStats], into: ScanStats | None = None) -> ScanStats:
    total = {} if into is None else into
    for stats in parts:
        for key, count in stats.items():
            _add(total, key, count)
    return total


def by_partition(stats: ScanStats) -> dict[str, ScanStats]:
    """A partition without any gives none."""
    parts: dict[str, ScanStats] = defaultdict(dict)
    for key, count in stats.items():
        parts[key.partition][key] = count
    return parts


def rows_in(stats: ScanStats) -> int:
    return sum(count.rows for key, count in stats.items() if key.kind in ("label", "ignored"))


def rows_by_period(stats: ScanStats, calendar: Container[str], kind: str = "label") -> Counter[str]:
    rows: Counter[str] = Counter()
    for key, count in stats.items():
        if key.kind == kind and key.period in calendar:
            rows[key.period] += count.rows
    return rows


def rows_by_subject(stats: ScanStats, kind: str) -> Counter[str]:
    rows: Counter[str] = Counter()
    for key, count in stats.items():
        if key.kind == kind and key.subject is not None:
            rows[key.subject] += count.rows
    return rows


def rows_by_day(stats: ScanStats, *kinds: str) -> Counter[str]:
    rows: Counter[str] = Counter()
    for key, count in stats.items():
        if key.kind in kinds:
            rows[day_of(key.period)] += count.rows
    return rows


def lowest_of_periods(stats: ScanStats, most: int, sign: int = 1) -> ScanStats:
    """Of a kind whose subjects are numbers. They come out the same however the rows were cut into batches."""
    of_period = defaultdict(list)
    for key in sorted(stats, key=lambda key: sign * int(key.subject or 0)):
        of_period[key.partition, key.period].append(key)
    return {key: stats[key] for keys in of_period.values() for key in keys[:most]}


def spellings_by_model(stats: ScanStats) -> dict[str | None, set[str]]:
    """Under None, those of the labels."""
    found = defaultdict(set)
    for model, text in map(json.loads, rows_by_subject(stats, SPELLING)):
        found[model].add(text)
    return found


def no_rows(plan: Plan) -> InputError:
    in_range = " between `since` and `until`" * bool(plan.timing.since or plan.timing.until)
    return InputError(
        f"`where` leaves no row{in_range}" if plan.settings.where else f"the input has no rows{in_range}"
    )


def validate(stats: ScanStats, plan: Plan) -> InputSummary:
    """Refuse input that would give a wrong number. Only the periods in range are validated."""
    periods = {key.period for key in stats if key.kind == "label"}
    calendar = build_calendar(periods, plan.timing)
    in_range = {key: count for key, count in stats.items() if key.period in calendar}
    rows = sum(count.rows for key, count in in_range.items() if key.kind == "label")
    if not rows:
        if stats and not periods:
            raise InputError("every row has weight 0, so there is nothing to count. Check --weight")
        raise no_rows(plan)
    refuse_above(
        "max_periods", len(calendar), f"column {quoted(plan.timing.period or '')} has", "periods", plan.limits
    )
    if NULL in periods:
        fate = "count in the total" if NULL in calendar else "are left out by `since` and `until`"
        warn("some rows have no period; they %s. Check the column that is given as `period`", fate)
    labels, predictions = (rows_by_subject(in_range, kind) for kind in ("label", "prediction"))
    is_multi_label = bool(labels.pop(SEVERAL, 0) and plan.heads.classes)
    refuse_above(
        "max_classes", len({*labels, *predictions}), "labels and predictions have", "values", plan.limits
    )
    if is_multi_label and labels:
        raise InputError(
            f"column {quoted(plan.heads.label[0])} has lists in some files, and single values in others. "
            "Store it one way"
        )
    is_binary = bool(plan.heads.names) or validate_classes(labels, predictions, plan.heads)
    of_label = {plan.heads.first_label: labels}
    for label in plan.heads.names if plan.heads.has_several_labels else ():
        of_label[label] = rows_by_subject(in_range, VALUES_OF + label)
        validate_classes(of_label[label], {}, replace(plan.heads, label=(label,)))
    for name in () if is_binary else ("amount", "negatives_kept", "protected", "blocked"):
        if getattr(plan.settings, name) != getattr(Settings, name):
            raise InputError(
                f"`{name}` needs two classes, and {describe_values(plan.heads.first_label, labels)}"
            )
    models = rows_by_subject(in_range, MODEL)
    if plan.heads.model_column:
        refuse_above(
            "max_models",
            len({plan.heads.named(model).name for model in models}),
            f"column {quoted(plan.heads.model_column)} has",
            "values",
            plan.limits,
        )
    if unnamed := models[plan.heads.model_of(plan.heads.first_label, NULL)]:
        warn(
            "%s no value in `model_column`, and count as the model %s. Fill it in, or leave them out with "
            "--where",
            _rows_have(unnamed),
            NULL,
        )
    for model in sorted({key.subject or "" for key in in_range if key.kind in Status.__members__}):
        column = plan.heads.named(model).head if plan.heads.has_several_labels else plan.heads.first_label
        values = describe_values(column, of_label.get(column, {}))
        _validate_invalid_share(model, in_range, models[model] or rows, plan, values)
    if faulty := rows_by_subject(in_range, NO_AMOUNT)[plan.heads.amount or ""]:
        column = quoted(plan.heads.amount or "")
        problem = f"{_rows_have(faulty)} a NULL, NaN, infinite or negative value in {column}"
        _refuse_invalid(
            problem, faulty / rows, "Leave them out with --where, or count them as 0", plan.limits
        )
        warn("%s, which counts as an amount of 0", problem)
    return InputSummary(calendar, is_binary, rows, models, is_multi_label)


def refuse_above(limit: str, found: int, subject: str, things: str, limits: Limits) -> None:
    allowed = getattr(limits, limit)
    if found > allowed:
        flag = f"--{limit.replace('_', '-')}"
        raise InputError(f"{subject} more than {allowed:,} {things}. If that is intended, raise {flag}")


def require_few_segments(by_slicing: Mapping[int, Collection[str]], plan: Plan) -> None:
    for slicing, segments in by_slicing.items() if plan.segmenting.segment else ():
        subject = f"column {quoted(plan.segmenting.segment[slicing])} has"
        refuse_above("max_segments", len(segments), subject, "values", plan.limits)
        if plan.segmenting.slicings[slicing] in plan.segmenting.protected_slicings:
            refuse_above("max_protected_groups", len(segments), subject, "values", plan.limits)


def require_few_groups(groups: int, plan: Plan) -> None:
    columns = map(
        quoted, filter(None, [plan.heads.model_column, *plan.segmenting.segment, plan.timing.period])
    )
    refuse_above("max_groups", groups, f"slicing by {', '.join(columns)} gives", "groups", plan.limits)


def _add(stats: ScanStats, key: StatKey, count: RowCount) -> None:
    earlier = stats.get(key)
    stats[key] = (
        RowCount(earlier.rows + count.rows, min(earlier.example_file, count.example_file))
        if earlier
        else count
    )


def _rows_have(rows: int) -> str:
    return f"{counted(rows, 'row')} {'has' if rows == 1 else 'have'}"


def _refuse_invalid(problem: str, share: float, remedy: str, limits: Limits) -> None:
    if share > limits.max_invalid:
        enough = min(1.0, float(f"{share * 1.1:.2g}"))
        raise InputError(f"{problem}. {remedy} with --max-invalid {enough:g}")


def _validate_invalid_share(model: str, stats: ScanStats, rows: int, plan: Plan, labels: str) -> None:
    invalid, reasons = 0, []
    for status, reason in INVALID_REASONS.items():
        found = [count for key, count in stats.items() if (key.kind, key.subject) == (status.name, model)]
        if found:
            if plan.heads.classes:
                reason = reason.replace("neither `positive` nor `negative`", "not in `classes`")
            number, example = sum(count.rows for count in found), min(count.example_file for count in found)
            invalid += number
            reasons.append(
                f"{counted(number, 'row')} with {reason}" + (f", as in {example}" if example else "")
            )
            if status == Status.UNKNOWN_LABEL:
                reasons[-1] += f" ({labels})"
    summary = f"{counted(invalid, 'invalid row')} of {rows:,} for {quoted(model)}: {'; '.join(reasons)}"
    may_be_shadow = (
        model in plan.heads.score[1:]
        and not plan.heads.names
        and INVALID_REASONS[Status.NULL_SCORE] in summary
    )
    advice = (
        f"If it scores only some rows, give --baseline {shlex.quote(plan.heads.first_model)}. Otherwise fix"
        if may_be_shadow
        else "Fix"
    )
    _refuse_invalid(summary, invalid / rows, f"{advice} them, or skip them", plan.limits)
    warn("skipped %s", summary)
