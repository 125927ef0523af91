"""One signal of one series, on its way to the `drift` table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Bools, Floats, ratio
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import ShareTest
from binmetrics_spark.drift.wording import Message
from binmetrics_spark.metrics.intervals import Interval
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.schemas import REAL, SCHEMAS

_NUMBERS = [column.name for column in SCHEMAS["drift"] if column.type == REAL]
_NOTES: list[Message | None] = [None, *Message]


@dataclass(frozen=True)
class DriftFinding:
    """Arrays have one entry for each period of the timeline."""

    signal: str
    is_reported: Bools
    baselines: Baselines
    numbers: dict[str, Floats | float]
    # The first note that applies to a period becomes its message.
    notes: dict[Message, Bools] = field(default_factory=dict)
    is_large: Bools | bool = False
    lacks_labels: Bools | bool = False
    is_estimated: Bools | bool = False
    episodes: Sequence[Episode] = ()


def with_alerts(
    signal: str,
    series: Series,
    is_reported: Bools,
    baselines: Baselines,
    numbers: dict[str, Floats | float],
    is_large: Bools,
    exemptions: dict[Message, Bools] | None = None,
    lacks_labels: Bools | bool = False,
    episodes: Sequence[Episode] = (),
) -> DriftFinding:
    """A finding that may raise alerts. Exempt periods lose their p-value, and say why."""
    timeline, lacks_history = series.timeline, ~baselines.is_enough
    notes = {Message.INCOMPLETE: ~timeline.is_complete, **(exemptions or {})}
    if timeline.in_reference is None:
        notes[Message.TOO_LITTLE_HISTORY] = lacks_history
    else:
        notes |= {Message.NO_REFERENCE: lacks_history, Message.REFERENCE: timeline.in_reference}
    is_exempt = np.logical_or.reduce(list(notes.values()))
    hidden = {"p_value": is_exempt, "expected_lower": lacks_history, "expected_upper": lacks_history}
    numbers = numbers | {name: np.where(where, np.nan, numbers[name]) for name, where in hidden.items()}
    return DriftFinding(
        signal, is_reported, baselines, numbers, notes, is_large & ~is_exempt, lacks_labels, episodes=episodes
    )


def share_numbers(test: ShareTest, scale: float = 1) -> dict[str, Floats | float]:
    names = ("value", "expected", "expected_lower", "expected_upper")
    shares = (test.observed.value, test.expected.value, *test.band)
    return {name: share * scale for name, share in zip(names, shares, strict=True)} | {
        "p_value": test.p_value
    }


def ends(interval: Interval) -> dict[str, Floats]:
    return {"ci_lower": interval[0], "ci_upper": interval[1]}


def drift_part(series: Series, findings: Sequence[DriftFinding]) -> TablePart:
    """Until `alerts` has seen the other segments, `alert` only means that a change is large enough."""
    shape = (len(findings), len(series.timeline))

    def laid_out(rows: Iterable[Any], kind: type) -> Any:
        table: Any = np.empty(shape, kind)
        for index, row in enumerate(rows):
            table[index] = row
        return table

    is_reported = laid_out((finding.is_reported for finding in findings), bool)
    finding_of_row, period_of_row = np.nonzero(is_reported)

    def column(rows: Iterable[Any], kind: type) -> Any:
        return laid_out(rows, kind)[is_reported]

    numbers = {name: column((f.numbers.get(name, np.nan) for f in findings), float) for name in _NUMBERS}
    numbers["ratio"] = ratio(numbers["value"], numbers["expected"])
    note_codes = column(map(_note_codes, findings), int)
    return Keys(series.inputs.counts.keys).part(
        "drift",
        period_of_row,
        signal=texts([finding.signal for finding in findings], finding_of_row),
        **numbers,
        baseline_periods=column((finding.baselines.periods for finding in findings), int),
        alert=pa.array(column((finding.is_large for finding in findings), bool)),
        estimated=column((finding.is_estimated for finding in findings), bool),
        provisional=column(
            (
                f.lacks_labels | ~series.timeline.is_complete | f.notes.get(Message.FILLING, False)
                for f in findings
            ),
            bool,
        ),
        message=texts([note and note.value for note in _NOTES], note_codes),
    )


def _note_codes(finding: DriftFinding) -> Any:
    codes = [_NOTES.index(note) for note in finding.notes]
    return np.select(list(finding.notes.values()), codes) if codes else 0
