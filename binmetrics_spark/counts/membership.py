"""From cells to groups: for counts (the roll-up) and for the rows of a second scan."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import numpy as np

from binmetrics_spark.counts.arrays import Codes, Ints, Selection, order_by_code
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.groups import Cell, Group, segments_of
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.rows import Rows, Status, rows_where
from binmetrics_spark.counts.state import Counts

Place = tuple[str, str, str]  # a row's base period, segment and model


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


def places_of(rows: Rows, column: str) -> Iterator[Categorical[Place]]:
    """For each slicing."""
    return (cross(rows.period, segments, rows.model_of_rows(column)) for segments in rows.slicings)


def places_by_group(
    slicing: int, places: Sequence[Place], calendar: Calendar, wanted: Container[Group] | None = None
) -> dict[Group, list[int]]:
    found = defaultdict(list)
    for code, (base_period, segment, model) in enumerate(places):
        for name in segments_of(slicing, segment):
            for period in calendar.get(base_period, []):
                group = Group(model, name, *period)
                if wanted is None or group in wanted:
                    found[group].append(code)
    return found


def rows_by_groups(
    rows: Rows,
    column: str,
    calendar: Calendar,
    wanted: Container[Group],
    up_to: Status = Status.POSITIVE,
) -> Iterator[tuple[list[Group], Selection]]:
    """The labelled ones, unless `up_to` takes in more. Groups that have the same rows here come together."""
    chosen = rows_where(rows.models[column].status <= up_to.value)
    for slicing, places in enumerate(places_of(rows, column)):
        alike, rows_of_cell = defaultdict(list), list[Ints]()
        for group, own in places_by_group(slicing, places.values, calendar, wanted).items():
            alike[tuple(own)].append(group)
        for codes, groups in alike.items():
            if len(codes) == len(places.values):
                members = chosen
            else:
                rows_of_cell = rows_of_cell or _rows_of_cells(places.codes, len(places.values), chosen)
                members = np.concatenate([rows_of_cell[code] for code in codes])
            if isinstance(members, slice) or len(members):
                yield groups, members


def _rows_of_cells(codes: Codes, cells: int, rows: Selection) -> list[Ints]:
    order, offsets = order_by_code(codes[rows], cells)
    return np.split(order if isinstance(rows, slice) else rows[order], offsets[1:-1])
