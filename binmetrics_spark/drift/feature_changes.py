"""How a feature has changed, in one sentence."""

from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, ratio
from binmetrics_spark.drift.distributions import NULL, OTHER, Distributions, spelled_value
from binmetrics_spark.spelling import percents

# A broken feature's values are faulty in the bins that grew by this factor.
GROWN = 2
# A value is stuck if the others had a tenth of the rows, and have kept no more than this part of theirs.
_OTHERS_HAD, _OTHERS_KEEP = 0.1, 0.05
# Another unit changes the size of the numbers by so much, and their spread in logarithms by less.
_UNIT_FACTORS, _SAME_SPREAD = (5, 1e30), 1.5


class Change(NamedTuple):
    sentence: str
    is_broken: bool = False  # it is NULL, stuck or in another unit
    is_rescaled: bool = False


def change_of(found: Distributions, row: int, now: Floats, before: Floats, sizes: Floats) -> Change:
    """Of one set. `now` and `before` are shares of the bins, and `sizes` are its own and its baseline's."""
    layout, gains = found.layouts[found.grid[row]], now - before

    def told(what: str, share: float, usual: float, bound: str = "") -> str:
        shares = percents(share, usual)
        return f"{found.feature} is {what} in {shares[0]} of these rows (usually {bound}{shares[1]})"

    if not gains.round(9).any():
        return Change(f"{found.feature} has not changed")
    if 4 * abs(gains[NULL]) >= np.abs(gains).sum():  # half of the rows that moved
        is_broken = now[NULL] > GROWN * before[NULL] or 1 - now[NULL] < (1 - before[NULL]) / GROWN
        return Change(told("NULL", now[NULL], before[NULL]), bool(is_broken))
    weights = found.bins.group(row).sum("weight")
    top, share = found.bins.offsets[row] + weights.argmax(), weights.max() / weights.sum()
    at, value = found.column[top], found.bins.low[top]
    others_had, others_have = 1 - before[NULL] - before[at], 1 - now[NULL] - share
    if at > OTHER and others_had >= _OTHERS_HAD and others_have <= _OTHERS_KEEP * others_had:
        is_in_range = found.is_number[top] and not layout.numbers[at - layout.ranges.start]
        if is_in_range and value == found.bins.high[top]:
            return Change(told(f"stuck at {spelled_value(value)}", share, before[at], "at most "), True)
        return Change(told(f"stuck at {layout.name(at, at + 1)}", now[at], before[at]), True)
    if step := _change_of_unit(sizes):
        how = f"{float(f'{np.exp(abs(step)):.1g}'):,.0f} times {'larger' if step > 0 else 'smaller'}"
        return Change(f"{found.feature} is about {how} than before, as if its unit had changed", True, True)
    totals = np.append(0, np.cumsum(gains)).round(9)
    first, end = max(layout.runs, key=lambda run: totals[run[1]] - totals[run[0]])
    return Change(told(layout.name(first, end), now[first:end].sum(), before[first:end].sum()))


def _change_of_unit(sizes: Floats) -> float:
    """The logarithm of the factor, or 0."""
    means, squares = (ratio(sizes[:, power], sizes[:, 0]) for power in (1, 2))
    spreads = np.sqrt(np.maximum(squares - means**2, 0)) + 0.1  # the bins alone blur a logarithm by so much
    (least, most), step = np.log(_UNIT_FACTORS), float(means[0] - means[1])
    return step if least <= abs(step) <= most and spreads.max() <= _SAME_SPREAD * spreads.min() else 0.0
