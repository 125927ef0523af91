"""One signal of a block of series, on its way to the `drift` table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, order_by_code, ratio
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.episodes import Detector, Episode
from binmetrics_spark.drift.panel import Panel
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import ShareTest
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics.intervals import Interval
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.schemas import REAL, SCHEMAS

_NUMBERS = [column.name for column in SCHEMAS["drift"] if column.type == REAL]
_NOTES: list[Reason | None] = [None, *Reason]
_PENDING = (Reason.PROJECTED, Reason.STALLED)


def numbers(table: pa.Table, name: str) -> Floats:
    """NULL becomes NaN."""
    return np.asarray(table[name].to_numpy(), np.float64)


def equals(table: pa.Table, name: str, value: str | bool) -> Bools:
    return np.asarray(pc.equal(table[name], value).fill_null(False).to_numpy(), bool)


def group_codes(table: pa.Table, *names: str) -> Ints:
    """Consecutive numbers, equal for the rows that agree in these columns."""
    codes = np.zeros(len(table), np.int64)
    for name in names:
        encoded = table[name].combine_chunks().dictionary_encode()
        crossed = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        codes = pa.array(crossed).dictionary_encode().indices.to_numpy().astype(np.int64)
    return codes


def sorting_order(table: pa.Table, *names: str) -> Ints:
    """For columns of few different texts, whose ranks sort much faster than they do."""
    encoded = [table[name].combine_chunks().dictionary_encode() for name in reversed(names)]
    ranks = [
        pc.rank(column.dictionary)
        .to_numpy()
        .astype(np.min_scalar_type(len(column.dictionary)))
        .take(column.indices.to_numpy())
        for column in encoded
    ]
    return np.lexsort(ranks)


def amended(table: pa.Table, **columns: Any) -> pa.Table:
    """NaN becomes NULL."""
    for name, values in columns.items():
        field = table.schema.field(name)
        array = values if isinstance(values, pa.Array) else pa.array(values, field.type, from_pandas=True)
        table = table.set_column(table.schema.get_field_index(name), field, array)
    return table


@dataclass(frozen=True)
class DriftFinding:
    """Arrays have one value for each entry of the panel."""

    signal: str
    panel: Panel
    is_reported: Bools
    baseline_periods: Ints
    numbers: dict[str, Floats | float]
    # The first note that applies to a period becomes its reason.
    notes: dict[Reason, Bools] = field(default_factory=dict)
    is_large: Bools | bool = False
    lacks_labels: Bools | bool = False
    is_estimated: Bools | bool = False
    episodes: Sequence[Episode] = ()
    detector: Detector[ShareTest] | None = None  # of those that tell an incident's cause

    @property
    def is_pending(self) -> Bools:
        """Whether a row can change with the time, and with the labels of later periods."""
        masks = (where for note, where in self.notes.items() if note in _PENDING)
        return reduce(np.logical_or, masks, np.zeros(len(self.panel), bool))


def with_alerts(
    signal: str,
    panel: Panel,
    is_reported: Bools,
    baselines: Baselines,
    numbers: dict[str, Floats | float],
    is_large: Bools,
    exemptions: dict[Reason, Bools],
    lacks_labels: Bools | bool = False,
    episodes: Sequence[Episode] = (),
) -> DriftFinding:
    """A finding that may raise alerts. Exempt periods lose their p-value, and say why."""
    lacks_history = ~baselines.is_enough
    notes = untested(panel, baselines, exemptions)
    is_exempt = np.logical_or.reduce(list(notes.values()))
    hidden = {"p_value": is_exempt, "expected_lower": lacks_history, "expected_upper": lacks_history}
    numbers = numbers | {name: np.where(where, np.nan, numbers[name]) for name, where in hidden.items()}
    return DriftFinding(
        signal,
        panel,
        is_reported,
        baselines.periods,
        numbers,
        notes | {Reason.NEW_MODEL: baselines.is_borrowed},
        is_large & ~is_exempt,
        lacks_labels,
        episodes=episodes,
    )


def untested(panel: Panel, baselines: Baselines, exemptions: dict[Reason, Bools]) -> dict[Reason, Bools]:
    notes = {Reason.INCOMPLETE: ~panel.is_complete} | exemptions
    if panel.timeline.in_reference is None:
        return notes | {Reason.TOO_LITTLE_HISTORY: ~baselines.is_enough}
    return notes | {Reason.NO_REFERENCE: ~baselines.is_enough, Reason.REFERENCE: panel.in_reference}


def share_numbers(test: ShareTest, scale: float = 1) -> dict[str, Floats | float]:
    return {
        "value": test.observed.value * scale,
        "expected": test.expected.value * scale,
        "expected_lower": test.band[0] * scale,
        "expected_upper": test.band[1] * scale,
        "p_value": test.p_value,
    }


def ends(interval: Interval) -> dict[str, Floats]:
    return {"ci_lower": interval[0], "ci_upper": interval[1]}


def drift_part(series: Series, findings: Sequence[DriftFinding]) -> TablePart:
    """Until `alerts` has seen the other segments, `alert` only means that a change is large enough."""
    reported = [np.flatnonzero(f.is_reported & f.panel.gets_rows) for f in findings]

    def joined(columns: Iterable[Any]) -> Any:
        pairs = zip(columns, reported, strict=True)
        return np.concatenate(
            [values[at] if np.ndim(values) else np.full(len(at), values) for values, at in pairs]
        )

    # By series, so that the order of the rows does not depend on where the blocks end.
    of_row = joined(finding.panel.series for finding in findings)
    order, _ = order_by_code(of_row, series.panel.count)

    def column(columns: Iterable[Any]) -> Any:
        return joined(columns)[order]

    numbers = {name: column(f.numbers.get(name, np.nan) for f in findings) for name in _NUMBERS}
    numbers["ratio"] = ratio(numbers["value"], numbers["expected"])
    return keyed_part(
        "drift",
        series,
        of_row[order],
        column(finding.panel.position for finding in findings),
        signal=texts([finding.signal for finding in findings], column(range(len(findings)))),
        **numbers,
        baseline_periods=column(finding.baseline_periods for finding in findings),
        alert=pa.array(column(finding.is_large for finding in findings)),
        estimated=column(finding.is_estimated for finding in findings),
        provisional=column(
            f.lacks_labels | ~f.panel.is_complete | f.notes.get(Reason.FILLING, False) for f in findings
        ),
        **reason_columns(column(note_codes(finding.notes) for finding in findings)),
    )


def keyed_part(name: str, series: Series, of_row: Ints, position: Ints, **columns: Any) -> TablePart:
    """Keys are built once for each series, and not for each of its periods."""
    rows = Keys(series.keys).part(name, of_row, **columns).rows
    return TablePart(name, amended(rows, period=texts(series.timeline.periods, position)))


def note_codes(notes: dict[Reason, Bools]) -> Any:
    return np.select(list(notes.values()), [*map(_NOTES.index, notes)]) if notes else 0


def reason_columns(codes: Ints) -> dict[str, pa.Array]:
    return {
        "message": texts([note and note.value for note in _NOTES], codes),
        "reason": texts([note and note.code for note in _NOTES], codes),
    }
