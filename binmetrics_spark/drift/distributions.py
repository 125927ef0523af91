"""One feature of several sets of rows on the same few bins, and the sentence for how two of them differ.

The stored histograms nest, so every edge lies between two of their bins, and each row's bin is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.binning import Items, build_histograms
from binmetrics_spark.counts.feature_bins import FEATURE_BINS, FeatureBins, Kind
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.errors import quoted
from binmetrics_spark.spelling import NUMBER, percents, range_name, roundest

NULL, OTHER = 0, 1  # the first two bins
# A value gets a bin of its own if one set has it in this share of its rows, and in so many.
LEAST_SHARE, _LEAST_ROWS = 0.01, 10
_MOST_VALUES = 30
# A broken feature's values are faulty in the bins that grew by this factor.
GROWN = 2
_MOST_CHARACTERS = 60
# A value is stuck if the others had a tenth of the rows, and have kept no more than this part of theirs.
_OTHERS_HAD, _OTHERS_KEEP = 0.1, 0.05
# Another unit changes the size of the numbers by this factor, and their spread in logarithms by less.
_UNIT_FACTOR, _SAME_SPREAD = 5, 1.5
# A bin often ends exactly on a level, and rounding must not decide on which side.
_ROUNDING = 3e-10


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


class Change(NamedTuple):
    sentence: str
    is_broken: bool = False  # it is NULL, stuck or in another unit
    is_rescaled: bool = False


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
        is_common = weight >= LEAST_SHARE * sum_by(owner, weight, len(bins))[owner]
        is_common &= weight * trials_per_weight[owner] >= _LEAST_ROWS
        sums = {str(at): weight * guide[owner] for at, guide in enumerate(guides)} | {
            "common": is_common * 1.0
        }
        numbers, texts = (np.flatnonzero(kind == wanted) for wanted in (Kind.NUMBER, Kind.TEXT))
        items = Items(grid[owner], bins.low, bins.high, sums).take(numbers)
        shared, column, layouts = build_histograms(items, grids, 2 * FEATURE_BINS), kind.astype(np.int64), []
        of_grids = (
            np.split(rows, np.searchsorted(grid[owner[rows]], range(1, grids))) for rows in (numbers, texts)
        )
        for index, (numbers, texts) in enumerate(zip(*of_grids, strict=True)):
            layout, lows = _ranges(shared.group(index), levels) if len(numbers) else (Layout([], [], []), [])
            column[numbers] = OTHER + np.searchsorted(lows, bins.low[numbers], side="right")
            if len(texts):
                codes, known = own.values.codes[texts], own.values.values
                totals = sum_by(codes, weight[texts], len(known))
                common = sorted({*codes[is_common[texts]].tolist()}, key=lambda at: (-totals[at], known[at]))
                common, of_code = common[:_MOST_VALUES], np.full(len(known), OTHER)
                of_code[common] = layout.ranges.stop + np.arange(len(common))
                column[texts], layout = (
                    of_code[codes],
                    layout._replace(texts=[known[at].text for at in common]),
                )
            layouts.append(layout)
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

    def change(self, row: int, now: Floats, before: Floats, sizes: Floats, sizes_before: Floats) -> Change:
        """Of one set, from its shares of the bins and its `sizes`, and from those of its baseline."""
        layout, gains = self.layouts[self.grid[row]], now - before

        def told(what: str, share: float, usual: float, bound: str = "") -> str:
            shares = percents(share, usual)
            return f"{self.feature} is {what} in {shares[0]} of these rows, against {bound}{shares[1]}"

        if not gains.round(9).any():
            return Change(f"{self.feature} is as it was")
        if 4 * abs(gains[NULL]) >= np.abs(gains).sum():  # half of the rows that moved
            is_broken = bool(now[NULL] > GROWN * before[NULL] or 1 - now[NULL] < (1 - before[NULL]) / GROWN)
            return Change(told("NULL", now[NULL], before[NULL]), is_broken)
        weights = self.bins.group(row).sum("weight")
        top, share = self.bins.offsets[row] + weights.argmax(), weights.max() / weights.sum()
        at, is_one = self.column[top], self.bins.low[top] == self.bins.high[top]
        others_had, others_have = 1 - before[NULL] - before[at], 1 - now[NULL] - share
        if at > OTHER and others_had >= _OTHERS_HAD and others_have <= _OTHERS_KEEP * others_had:
            if self.is_number[top] and is_one and not layout.numbers[at - layout.ranges.start]:
                return Change(
                    told(f"stuck at {_spelled(self.bins.low[top])}", share, before[at], "at most "), True
                )
            return Change(told(f"stuck at {layout.name(at, at + 1)}", now[at], before[at]), True)
        if factor := _unit_factor(sizes, sizes_before):
            times = float(f"{max(factor, 1 / factor):.1g}")
            how = f"{times:,.0f} times {'larger' if factor > 1 else 'smaller'}"
            return Change(
                f"{self.feature} is about {how} than before, as if its unit had changed", True, True
            )
        totals = np.append(0, np.cumsum(gains)).round(9)
        first, end = max(layout.runs, key=lambda run: totals[run[1]] - totals[run[0]])
        return Change(told(layout.name(first, end), now[first:end].sum(), before[first:end].sum()))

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
        is_start[1:] |= np.diff(np.searchsorted(levels, ranks - _ROUNDING)) > 0
    starts = np.flatnonzero(is_start)
    lows, highs = shared.low[starts].tolist(), shared.high[np.append(starts[1:], len(is_start)) - 1].tolist()
    edges = [_spelled(roundest(low, high, low), 17) for high, low in zip(highs, lows[1:], strict=False)]
    numbers = [_spelled(low) if low == high else None for low, high in zip(lows, highs, strict=True)]
    return Layout([None, *edges, None], numbers, []), lows


def _spelled(number: float, digits: int = 0) -> str:
    with np.errstate(over="ignore"):
        is_float32 = not digits and float(np.float32(number)) == number and not float(number).is_integer()
    return str((np.float32 if is_float32 else float)(number + 0.0)).removesuffix(".0")


def _unit_factor(now: Floats, before: Floats) -> float | None:
    means, squares = (ratio([now[power], before[power]], [now[0], before[0]]) for power in (1, 2))
    # The bins alone blur a logarithm by this much.
    spreads = np.sqrt(np.maximum(squares - means**2, 0)) + 0.1
    is_alike = spreads.max() <= _SAME_SPREAD * spreads.min()
    return (
        float(np.exp(step))
        if is_alike and np.log(_UNIT_FACTOR) <= abs(step := means[0] - means[1]) < 100
        else None
    )
