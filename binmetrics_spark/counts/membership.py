"""From cells to groups: for counts (the roll-up) and for the rows of a second scan."""

from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np

from binmetrics_spark.counts.arrays import Codes, Ints, Selection, order_by_code
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.groups import Cell, Group, segments_of
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.rows import Rows, Status, rows_where
from binmetrics_spark.counts.state import Counts


def roll_up(cells: Counts[Cell], calendar: Calendar, bins: int) -> Iterator[Counts[Group]]:
    """Segments first, then periods, so that a longer period merges the totals, not their parts again."""

    def by_segment(cell: Cell) -> list[tuple[str, str, str]]:
        segments = segments_of(cell.slicing, cell.segment) if cell.period in calendar else []
        return [(cell.model, segment, cell.period) for segment in segments]

    def by_period(key: tuple[str, str, str]) -> list[Group]:
        model, segment, base_period = key
        return [Group(model, segment, *period) for period in calendar[base_period]]

    for part in cells.regroup(by_segment, bins):
        yield from part.regroup(by_period, bins)


def rows_by_group(
    rows: Rows,
    column: str,
    calendar: Calendar,
    wanted: Container[Group] | None = None,
    up_to: Status = Status.POSITIVE,
) -> Iterator[tuple[Group, Selection]]:
    """The labelled ones, unless `up_to` takes in more."""
    chosen = rows_where(rows.models[column].status <= up_to)
    for slicing, segments in enumerate(rows.slicings):
        cells = cross(rows.period, segments, rows.model_of_rows(column))
        cells_of: dict[Group, list[int]] = defaultdict(list)
        for code, (base_period, segment, model) in enumerate(cells.values):
            for name in segments_of(slicing, segment):
                for period in calendar.get(base_period, []):
                    group = Group(model, name, *period)
                    if wanted is None or group in wanted:
                        cells_of[group].append(code)
        rows_of_cell: list[Ints] = []
        for group, codes in cells_of.items():
            if len(codes) == len(cells.values):
                members = chosen
            else:
                rows_of_cell = rows_of_cell or _rows_of_cells(cells.codes, len(cells.values), chosen)
                members = np.concatenate([rows_of_cell[code] for code in codes])
            if isinstance(members, slice) or len(members):
                yield group, members


def _rows_of_cells(codes: Codes, cells: int, rows: Selection) -> list[Ints]:
    order, offsets = order_by_code(codes[rows], cells)
    return np.split(order if isinstance(rows, slice) else rows[order], offsets[1:-1])
