"""One feature of several sets of rows on the same few bins.

The stored histograms nest, so every edge lies between two of their bins, and each row's bin is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, sum_by
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.feature_bins import FEATURE_BINS, FeatureBins, Kind, Value
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.drift.series import LEVEL_ROUNDING
from binmetrics_spark.errors import quoted
from binmetrics_spark.spelling import NUMBER, range_name, roundest, spelled_edge

NULL, OTHER = 0, 1  # the first two bins
# A value gets a bin of its own if one set has it in this share of its rows, and in so many.
LEAST_SHARE, _LEAST_ROWS = 0.01, 10
_MOST_VALUES = 30
_MOST_CHARACTERS = 60


class Layout(NamedTuple):
    """The bins of one grid: NULL, the rare texts, ranges of numbers, and then the common texts."""

    edges: list[str | None]  # around the ranges
    numbers: list[str | None]  # each range's one value, if it has no other
    texts: list[str]

    @property
    def ranges(self) -> range:
        return range(OTHER + 1, OTHER + 1 + len(self.numbers))

    @property
    def runs(self) -> list[tuple[int, int]]:
        """(first, end) of each bin, and of neighbouring ranges together."""
        singles = [(at, at + 1) for at in range(self.ranges.stop + len(self.texts))]
        return singles + [
            (first, last + 1) for last in self.ranges for first in range(self.ranges.start, last)
        ]

    @property
    def names(self) -> list[str]:
        return [self.name(at, at + 1) for at in range(self.ranges.stop + len(self.texts))]

    def name(self, first: int, end: int) -> str:
        if first <= OTHER:
            return ("NULL", "a rare value")[first]
        if first >= self.ranges.stop:
            text = self.texts[first - self.ranges.stop]
            return quoted(text[:_MOST_CHARACTERS] + "..." * (len(text) > _MOST_CHARACTERS))
        first, end = first - self.ranges.start, end - self.ranges.start
        return (end == first + 1 and self.numbers[first]) or range_name(self.edges[first], self.edges[end])


@dataclass(frozen=True)
class Distributions:
    feature: str
    bins: Histograms  # as stored, with a group for each set
    is_number: Bools  # of each of those
    column: Ints  # the bin that each lies in
    layouts: list[Layout]  # of each grid
    grid: Ints  # of each set, ascending

    @classmethod
    def of(
        cls,
        feature: str,
        stored: FeatureBins,
        grid: Ints,
        guides: Sequence[Bools],
        levels: Floats,
        trials_per_weight: Floats,
    ) -> Self:
        """Numbers are cut near these quantile `levels` of each guide, which is some of the sets together."""
        own, grids = stored.of_feature(feature), int(grid.max()) + 1
        owner, weight = own.bins.group_of_bin, own.bins.sum("weight")
        kind, bins = _with_numbers_read(own, grid[owner], grids)
        share = (weight / sum_by(owner, weight, len(bins))[owner]).round(12)
        common = share * ((share >= LEAST_SHARE) & (weight * trials_per_weight[owner] >= _LEAST_ROWS))
        sums = {str(at): weight * guide[owner] for at, guide in enumerate(guides)}
        numbers, texts = (np.flatnonzero(kind == wanted) for wanted in (Kind.NUMBER, Kind.TEXT))
        items = Items(grid[owner], bins.low, bins.high, sums | {"common": common}).take(numbers)
        shared, column, layouts = build_histograms(items, grids, 2 * FEATURE_BINS), kind.astype(np.int64), []
        of_grids = (
            np.split(rows, grid[owner[rows]].searchsorted(range(1, grids))) for rows in (numbers, texts)
        )
        for index, (numbers, texts) in enumerate(zip(*of_grids, strict=True)):
            layout, lows = _ranges(shared.group(index), levels) if len(numbers) else (Layout([], [], []), [])
            column[numbers] = OTHER + np.searchsorted(lows, bins.low[numbers], side="right")
            names, place = _common_texts(own.values.take(texts), common[texts])
            column[texts] = np.where(place < 0, OTHER, layout.ranges.stop + place)
            layouts.append(layout._replace(texts=names))
        return cls(feature, bins, kind == Kind.NUMBER, column, layouts, grid)

    def table(self, name: str = "weight") -> Floats:
        """Sets x bins. Its width is fixed, so that no sum's last digits depend on the other grids."""
        width = OTHER + 1 + 3 * _MOST_VALUES
        code = self.bins.group_of_bin * width + self.column
        return sum_by(code, self.bins.sum(name), len(self.bins) * width).reshape(-1, width)

    @property
    def sizes(self) -> Floats:
        """Sets x the sums of 1, log |x| and its square, over the numbers other than 0."""
        low, high = np.abs(self.bins.low), np.abs(self.bins.high)
        rows = np.flatnonzero(self.is_number & (low > 0) & (high > 0))
        size, weight = (np.log(low[rows]) + np.log(high[rows])) / 2, self.bins.sum("weight")[rows]
        owner = self.bins.group_of_bin[rows]
        return np.transpose([sum_by(owner, weight * size**power, len(self.bins)) for power in range(3)])

    def listed(self, rows: Ints, now: Floats, before: Floats) -> dict[str, pa.Array]:
        """The columns with the distributions of these sets, without the bins that neither side has."""
        names = [layout.names for layout in self.layouts]
        row, column = np.nonzero(np.nan_to_num(now) + np.nan_to_num(before))
        offsets = pa.array(np.searchsorted(row, np.arange(len(rows) + 1)), pa.int32())
        starts = np.cumsum([0, *map(len, names)])[self.grid[rows]]
        columns = {
            "bins": pa.array([name for of_grid in names for name in of_grid], pa.string()).take(
                starts[row] + column
            ),
            "shares": pa.array(now[row, column]),
            "expected_shares": pa.array(before[row, column]),
        }
        masks = {"expected_shares": pa.array(np.isnan(before[:, NULL]))}  # it has no baseline
        return {
            name: pa.ListArray.from_arrays(offsets, values, mask=masks.get(name))
            for name, values in columns.items()
        }


def _with_numbers_read(own: FeatureBins, grid: Ints, grids: int) -> tuple[Ints, Histograms]:
    """Each bin's kind. Where some files have the column as numbers, the text "7" of the others is 7."""
    kind, bins = own.values.expand(lambda value: value.kind, np.int64), own.bins
    is_mixed = (kind == Kind.TEXT) & (sum_by(grid, kind == Kind.NUMBER, grids) > 0)[grid]
    if not is_mixed.any():
        return kind, bins
    texts = pa.array([value.text.strip() for value in own.values.values])
    is_read = pc.match_substring_regex(texts, NUMBER, ignore_case=True)
    read = (
        pc.if_else(is_read, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)[own.values.codes]
    )
    is_mixed &= np.isfinite(read)
    low, high = (np.where(is_mixed, read, ends) for ends in (bins.low, bins.high))
    return np.where(is_mixed, Kind.NUMBER, kind), Histograms(bins.offsets, low, high, bins.sums)


def _ranges(shared: Histograms, levels: Floats) -> tuple[Layout, list[float]]:
    """And the lowest number in each."""
    guides = [weights for name, weights in shared.sums.items() if name != "common" and weights.any()]
    is_start = np.arange(len(shared.low)) == 0
    if len(shared.low) <= _MOST_VALUES and shared.is_exact[0]:  # codes, of which a new one must show
        is_common = shared.sum("common") > 0
        is_start[1:] = is_common[1:] | is_common[:-1]
    for weights in guides:
        ranks = (np.cumsum(weights) - weights / 2) / weights.sum()
        is_start[1:] |= np.diff(np.searchsorted(levels, ranks - LEVEL_ROUNDING)) > 0
    starts = np.flatnonzero(is_start)
    lows, highs = shared.low[starts].tolist(), shared.high[np.append(starts[1:], len(is_start)) - 1].tolist()
    edges = [spelled_edge(roundest(low, high, low)) for high, low in zip(highs, lows[1:], strict=False)]
    numbers = [spelled_value(low) if low == high else None for low, high in zip(lows, highs, strict=True)]
    return Layout([None, *edges, None], numbers, []), lows


def _common_texts(values: Categorical[Value], shares: Floats) -> tuple[list[str], Ints]:
    """And each bin's place among them, or -1. They go by their largest share, so that a new one shows."""
    largest, places = np.zeros(len(values.values)), np.full(len(values.values), -1)
    np.maximum.at(largest, values.codes, shares)
    common = sorted(np.flatnonzero(largest).tolist(), key=lambda at: (-largest[at], values.values[at]))
    common = common[:_MOST_VALUES]
    places[common] = np.arange(len(common))
    return [values.values[at].text for at in common], places[values.codes]


def spelled_value(number: float) -> str:
    """A float32's 0.1 is 0.1."""
    with np.errstate(over="ignore"):
        is_float32 = float(np.float32(number)) == number and not float(number).is_integer()
    return str(np.float32(number)) if is_float32 else spelled_edge(number)
