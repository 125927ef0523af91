"""The `metrics` table: every registered metric that suits a model, with its bounds, interval and note."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.rows import FIRST_INVALID, Status
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.blocking import Flaw, traffic_extremes
from binmetrics_spark.metrics.classes import CLASS_ACCURACY
from binmetrics_spark.metrics.intervals import FEW_FREEDOM, LEAST_FREEDOM
from binmetrics_spark.metrics.jackknife import OF_UNLABELLED_TOO
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Metric
from binmetrics_spark.metrics.scored_classes import CLASS_LOG_LOSS, TOP_ACCURACIES
from binmetrics_spark.spelling import percent
from binmetrics_spark.tables.building import Keys, TablePart, texts

NO_LABELS = "no labelled rows"
NOT_PROBABILITIES = "some scores are outside [0, 1]"
EXPIRED = "this needs the rows, and some days are no longer in the input"
INEXACT_EXPIRED = "not exact: some days are no longer in the input"
SHORT_WINDOW = "short window"
FROM_HISTOGRAM = "not exact: some days left the input before this threshold was added"
NOT_COVERED = "leaves out the days that had left the input before its segment or model was added"
PREDATED = "some days left the input before this metric was added"
UNITS_PREDATED = "no interval: some days left the input before `unit` was set"
INTERVAL_PREDATED = "no interval: some days left the input before this metric had one"
TOO_FEW_UNITS = "no interval: `unit` has too few values, or a few have most of the rows"
FEW_UNITS = "the interval is rough: `unit` has few values, or a few have many of the rows"
ALLOWED_ONLY = "allowed rows only"
_FLAWS = {
    Flaw.GAP: "no interval: in a range of scores, nothing was let through",
    Flaw.MISFIT: "no interval: `propensity` does not fit the number of blocked rows",
    Flaw.TOO_FEW: "no interval: too few rows were let through",
}
NEEDS_UNIT = "its interval needs `unit`"
_NUMBERS = ("value", "value_min", "value_max", "ci_lower", "ci_upper", "degrees_of_freedom")


class MetricColumn(NamedTuple):
    """One metric at one threshold, for every group."""

    metric: Metric
    threshold: float
    numbers: Floats  # each of `_NUMBERS`
    place: int = 0  # among the thresholds


def metrics_of_model(model: str, inputs: MetricInput) -> list[Metric]:
    heads = inputs.heads
    if not inputs.is_binary:
        return _of_all_classes(model, inputs)
    chosen = [
        metric
        for metric in METRICS.values()
        if not metric.absence(heads, inputs.measuring) and metric.kind not in ("classes", "means")
    ]
    if heads.has_scores(model):
        return chosen
    kinds = ("threshold", "balance") if heads.has_decisions(model) else ("balance",)
    return [metric for metric in chosen if metric.kind in kinds]


def _of_all_classes(model: str, inputs: MetricInput) -> list[Metric]:
    """But for the means of the classes' own heads, which `mean_rows` adds."""
    heads = inputs.heads
    if heads.is_multi_label:
        return [METRICS["label_coverage"]]
    of_the_matrix = (metric for metric in METRICS.values() if metric.needs == "prediction")
    chosen = [CLASS_ACCURACY, METRICS["majority_accuracy"], METRICS["label_coverage"], *of_the_matrix]
    if heads.has_decisions(model):
        return chosen
    chosen += [metric for rank, metric in TOP_ACCURACIES.items() if rank < len(heads.classes)]
    return chosen if CLASS_LOG_LOSS.absence(heads, inputs.measuring) else [*chosen, CLASS_LOG_LOSS]


def thresholds_of_model(model: str, heads: Heads) -> list[float]:
    """Logged decisions have no threshold that we know of."""
    return list(heads.thresholds_of(model)) if heads.has_scores(model) else [np.nan]


def metrics_table(
    inputs: MetricInput, keys: Keys, columns: list[MetricColumn], wanted_exact: Bools
) -> TablePart:
    model = inputs.counts.keys[0].model
    numbers = np.stack([column.numbers for column in columns], axis=2)
    notes: dict[str | None, int] = {None: 0}
    pairs = zip(columns, _defined_with_all_sums(inputs, model, columns), strict=True)
    note_codes = np.stack([_notes(*pair, inputs, wanted_exact, notes) for pair in pairs], axis=1)
    for row, group in enumerate(inputs.counts.keys if inputs.short_windows else ()):
        if note := short_window_note(group, inputs.short_windows):
            note_codes[row, note_codes[row] == 0] = notes.setdefault(note, len(notes))
    for row in (row for row, group in enumerate(inputs.counts.keys) if inputs.gaps.concern(group)):
        note_codes[row, note_codes[row] == 0] = notes.setdefault(NOT_COVERED, len(notes))
    for at, column in enumerate(columns):
        for note, applies in _interval_notes(column, inputs).items():
            note_codes[applies & (note_codes[:, at] == 0), at] = notes.setdefault(note, len(notes))
    if inputs.heads.blocked:
        note_codes = _with_blocked_shares(note_codes, notes, columns, inputs)
    groups, width = note_codes.shape
    rows, labelled = inputs.counts.sums["rows"], inputs.counts.labelled_rows
    of_all = [column.metric.name in OF_UNLABELLED_TOO for column in columns]
    rests_on = np.where(of_all, rows[:, :FIRST_INVALID].sum(axis=1)[:, None], labelled[:, None])
    return keys.part(
        "metrics",
        np.repeat(np.arange(groups), width),
        metric=texts([column.metric.name for column in columns], np.tile(np.arange(width), groups)),
        threshold=np.tile([column.threshold for column in columns], groups),
        **dict(zip(_NUMBERS, numbers, strict=True)),
        note=texts(list(notes), note_codes),
        provisional=np.repeat(is_provisional(inputs), width),
        n_rows=rests_on.astype(np.int64),
        n_positives=np.repeat(rows[:, Status.POSITIVE].astype(np.int64), width) if inputs.is_binary else None,
    )


def _with_blocked_shares(
    codes: Ints, notes: dict[str | None, int], columns: list[MetricColumn], inputs: MetricInput
) -> Ints:
    """Adds to the note of every value that is not one of all traffic."""
    sums, earlier, codes = inputs.counts.sums, [*notes], codes.copy()
    shares = ratio(sums["blocked_rows"], sums["rows"][:, :FIRST_INVALID].sum(axis=1))
    of_labels = np.flatnonzero([column.metric.name not in OF_UNLABELLED_TOO for column in columns])
    for cause, applies in blocking_notes_of(inputs).items():
        for row in np.flatnonzero(applies):
            added = f"{cause} ({percent(shares[row])} blocked)"
            before, place = np.unique(codes[row, of_labels], return_inverse=True)
            joined = ("; ".join(filter(None, [earlier[code], added])) for code in before)
            codes[row, of_labels] = np.array([notes.setdefault(note, len(notes)) for note in joined])[place]
    return codes


def short_window_note(group: Group, short_windows: Mapping[tuple[str, str], int]) -> str | None:
    days = short_windows.get((group.grain, group.period))
    return f"{SHORT_WINDOW}: the range has only {days} of its {group.grain[:-1]} days" if days else None


def metric_columns(inputs: MetricInput, model: str) -> Iterator[MetricColumn]:
    for metric in metrics_of_model(model, inputs):
        numbers = numbers_of(metric, inputs)
        if metric.kind == "threshold":
            for index, threshold in enumerate(thresholds_of_model(model, inputs.heads)):
                yield MetricColumn(metric, threshold, numbers[:, :, index], index)
        else:
            yield MetricColumn(metric, np.nan, numbers)


def numbers_of(metric: Metric, inputs: MetricInput) -> Floats:
    value, (low, high) = metric.value(inputs), metric.interval(inputs)
    bounds = np.stack([value, value])
    if metric.is_binned and not inputs.is_exact.all():
        bounds = np.where(inputs.is_exact, bounds, inputs.once(metric.bounds) if metric.bounds else np.nan)
    if metric.kind == "threshold" and inputs.is_binary and inputs.extremes:
        bounds = _bounds_among(metric, inputs, inputs.extremes)
    freedom = inputs.design(metric.name).freedom
    freedom = np.where(np.isnan(low) | np.isinf(freedom), np.nan, freedom)
    numbers = np.where(np.isnan(value), np.nan, [value, *bounds, low, high, freedom])
    if metric.kind == "threshold" and inputs.heads.blocked:
        numbers[1:3] = _traffic_bounds(metric, inputs)
    return numbers


def _bounds_among(metric: Metric, inputs: MetricInput, extremes: list[MetricInput]) -> Floats:
    with np.errstate(invalid="ignore"):
        values = [*map(metric.value, [inputs, *extremes])]
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])


def _traffic_bounds(metric: Metric, inputs: MetricInput) -> Floats:
    """They hold even where the allowed rows leave the value undefined."""
    is_unknown = inputs.counts.sum("unsure", FIRST_INVALID, inputs.heads.most_thresholds, 2).any(axis=(1, 3))
    is_unknown |= (metric.needs == "amount") & inputs.counts.sums["rows"][:, [Status.UNLABELLED]].astype(bool)
    return np.where(is_unknown, np.nan, _bounds_among(metric, inputs, inputs.once(traffic_extremes)))


def _defined_with_all_sums(inputs: MetricInput, model: str, columns: list[MetricColumn]) -> list[Bools]:
    """Where each column would have a value, if no expired counts lacked a sum."""
    sums = inputs.counts.sums
    if inputs.has_expired_rows.any() and (
        "lacks_amounts" in sums or any(np.isnan(values).any() for values in sums.values())
    ):
        filled = {
            name: np.where(np.isnan(values), 1.0, values)
            for name, values in sums.items()
            if name != "lacks_amounts"
        }
        columns = list(metric_columns(replace(inputs, counts=replace(inputs.counts, sums=filled)), model))
    return [~np.isnan(column.numbers[0]) for column in columns]


def _notes(
    column: MetricColumn,
    could_be_defined: Bools,
    inputs: MetricInput,
    wanted_exact: Bools,
    codes: dict[str | None, int],
) -> Ints:
    metric, undefined = column.metric, np.isnan(column.numbers[0])
    is_restated = inputs.counts.sum("unsure", FIRST_INVALID, column.place + 1, 2)[:, :, column.place].any(
        axis=(1, 2)
    )
    if not (undefined | wanted_exact | is_restated).any():
        return np.zeros(len(undefined), np.int64)
    reasons = {
        EXPIRED: undefined & inputs.has_expired_rows & (metric.needs == "group"),
        PREDATED: undefined & inputs.has_expired_rows & could_be_defined,
        NO_LABELS: undefined & (inputs.labelled_weight == 0),
        NOT_PROBABILITIES: undefined & (metric.kind == "probability") & ~inputs.are_probabilities,
        metric.undefined: undefined,
        INEXACT_EXPIRED: wanted_exact & metric.is_binned,
        FROM_HISTOGRAM: is_restated & (metric.kind == "threshold"),
    }
    return np.select(list(reasons.values()), [codes.setdefault(reason, len(codes)) for reason in reasons])


def _interval_notes(column: MetricColumn, inputs: MetricInput) -> dict[str, Bools]:
    """The first that applies counts."""
    metric, (value, _, _, low, _, _) = column.metric, column.numbers
    if metric.is_count:
        return {}
    has_value, notes = ~np.isnan(value), {}
    if inputs.heads.unit:
        freedom = np.reshape(inputs.design(metric.name).freedom, (len(value), -1))[:, column.place]
        notes = {note: applies & has_value for note, applies in freedom_notes(freedom).items()}
    elif not metric.noise_formula:
        notes = {NEEDS_UNIT: has_value}
    if metric.needs == "amount":
        notes[INTERVAL_PREDATED] = has_value & np.isnan(low) & inputs.has_expired_rows
    return notes


def blocking_notes(freedom: Floats | float, has_blocked: Bools | bool, heads: Heads) -> dict[str, Bools]:
    """For a value that needs labels, and is not one of all traffic."""
    if heads.propensity:
        return {note: np.equal(freedom, flaw) for flaw, note in _FLAWS.items()}
    return {ALLOWED_ONLY: np.asarray(has_blocked)} if heads.blocked else {}


def blocking_notes_of(m: MetricInput) -> dict[str, Bools]:
    return blocking_notes(m.design("positive_rate").freedom, m.counts.sum("blocked_rows") > 0, m.heads)


def freedom_notes(freedom: Floats | float) -> dict[str, Bools]:
    """For a `Design`. The first that applies counts."""
    is_of_units = np.greater(freedom, max(Flaw))
    return {
        UNITS_PREDATED: np.isnan(freedom),
        TOO_FEW_UNITS: np.less(freedom, LEAST_FREEDOM) & is_of_units,
        FEW_UNITS: np.less(freedom, FEW_FREEDOM) & is_of_units,
    }
