"""Numba's loops. Each has a twin in NumPy, which is the one to read, and a test holds them equal.

They take a block of rows at a time: first the arithmetic, which the CPU does for several rows at once, and
then the additions. Unsigned indices spare a test for negative ones, and no index is checked.
Numba's cache notices changes to this file alone, so the loops use no constant from another.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy import uint64 as unsigned
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Codes, Floats, Hashes, Ints

F = TypeVar("F", bound=Callable[..., Any])

ARE_COMPILED = not numba.config.DISABLE_JIT
# For a module in a zip, Numba takes a folder for its cache without asking whether it can be used.
_MAY_CACHE = os.path.isfile(__file__)

_POSITIVE, _FIRST_INVALID, _IGNORED = 1, 3, 14
_EPSILON = 2.0**-52
# A product of probabilities above this survives one more factor.
_SMALL_PRODUCT = 1e-280
_HALF, _ONE = 0x3FE << 52, 0x3FF << 52
_FEW_THRESHOLDS = 32
_BLOCK = 1024
_FEW_TO_INSERT = 32
# It stays negative when any place in a grid is added, and two of them fit 32 bits.
_OFF_THE_GRID = -(1 << 30)


def _compiled(function: F) -> F:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast("F", numba.njit(cache=_MAY_CACHE, **options)(function))
    except RuntimeError:  # no folder for the cache is writable, so each process compiles
        return cast("F", numba.njit(**options)(function))


def _inlined(function: F) -> F:
    return cast("F", numba.njit(inline="always")(function))


def frozen(values: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile a loop again for each mix of writable and read-only arguments."""
    view = np.ascontiguousarray(values).view(np.uint8 if values.dtype == bool else values.dtype)
    view.flags.writeable = False
    return view


@_compiled
def sum_rows(
    cells: Codes,
    statuses: NDArray[np.int8],
    scores: Floats,
    thresholds: Floats,
    list_of_row: Ints | None,
    weights: Floats | None,
    squares: Floats | None,
    amounts: Floats | None,
    kept_in_training: float,
    decisions: Floats,
    losses: Floats,
) -> None:
    """Twin of `kernel._count_decisions` and `kernel._sum_losses`. It adds to its last two arguments.

    `decisions` is [rows, weights, squares, amounts, their squares] x cells x kinds x thresholds met.
    `losses` is cells x [log loss, Brier's, the gap in each band].
    """
    kinds, width, most = np.int32(decisions.shape[2]), np.int32(losses.shape[1]), thresholds.shape[1]
    totals, flat, bands = decisions.reshape(5, -1), losses.reshape(-1), losses.shape[1] - 2.0
    codes, starts, places = (
        np.empty(_BLOCK, np.uint32),
        np.empty(_BLOCK, np.uint32),
        np.empty(_BLOCK, np.uint32),
    )
    gaps, of_actual = np.empty(_BLOCK), np.empty(_BLOCK)
    # Without weights, one logarithm of a product serves hundreds of rows.
    products = np.ones(len(flat))
    for first in range(0, len(scores), _BLOCK):
        block = slice(first, first + _BLOCK)
        cell, status, score = cells[block], statuses[block], scores[block]
        rows = len(score)
        for row in range(rows):
            kind = np.int32(min(status[row], np.int8(_FIRST_INVALID)) + (status[row] == _IGNORED))
            codes[row], starts[row] = (cell[row] * kinds + kind) * np.int32(most + 1), cell[row] * width
        if list_of_row is None and most <= _FEW_THRESHOLDS:
            for threshold in thresholds[0]:
                for row in range(rows):
                    codes[row] += score[row] >= threshold
        else:
            for row in range(rows):
                own = 0 if list_of_row is None else list_of_row[first + row]
                met, beyond = 0, most
                while met < beyond:
                    middle = (met + beyond) >> 1
                    is_met = score[row] >= thresholds[unsigned(own), unsigned(middle)]
                    met, beyond = (middle + 1, beyond) if is_met else (met, middle)
                codes[row] += met
        for row in range(rows):
            gaps[row] = _clipped(score[row], 0.0, 1.0)
        if kept_in_training != 1:
            for row in range(rows):
                gaps[row] /= gaps[row] + (1 - gaps[row]) / kept_in_training
        for row in range(rows):
            probability, label, is_known = gaps[row], np.float64(status[row]), status[row] <= _POSITIVE
            chance = _clipped(abs(probability - (1 - label)), _EPSILON, 1 - _EPSILON)
            places[row] = starts[row] + 2 + np.int32(_clipped(probability * bands, 0.0, bands - 1))
            gaps[row], of_actual[row] = probability - label if is_known else 0.0, chance if is_known else 1.0
        for row in range(unsigned(rows)):
            at, code, place, gap = unsigned(starts[row]), codes[row], places[row], gaps[row]
            weight = 1.0 if weights is None else weights[unsigned(first) + row]
            product = products[at] * of_actual[row]
            totals[0, code] += 1
            flat[at + unsigned(1)] += gap * gap * weight
            flat[place] += gap * weight
            if squares is not None:
                totals[1, code] += weight
                totals[2, code] += squares[unsigned(first) + row]
            if amounts is not None:
                amount = np.fmax(amounts[unsigned(first) + row], 0)
                totals[3, code] += amount * weight
                totals[4, code] += amount**2 * (1.0 if squares is None else squares[unsigned(first) + row])
            if weights is not None:
                flat[at] -= np.log(of_actual[row]) * weight
                continue
            if product < _SMALL_PRODUCT:
                flat[at] -= np.log(product)
                product = 1.0
            products[at] = product
    for start in range(0, len(flat), width):
        flat[start] -= np.log(products[start])


@_inlined
def _clipped(value: float, least: float, most: float) -> float:
    """Without the care for NaN that `min` and `max` pay for."""
    value = value if value > least else least
    return value if value < most else most


@_inlined
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@_inlined
def _score_key(score: float) -> Any:
    """Twin of `score_keys.score_keys`."""
    size = _bits(abs(score))
    above_one = _bits(_clipped(score, 1.0, 2.0**971)) - _ONE
    mirrored = 2 * _HALF - _bits(_clipped(1 - score, 2.0**-54, 0.5)) + above_one
    key = mirrored if score > 0.5 else size
    return -size if score < 0 else key


@_compiled
def add_to_grid(
    groups: Codes,
    lows: Floats,
    highs: Floats,
    firsts: NDArray[Any],
    seconds: NDArray[Any],
    thirds: NDArray[Any],
    level: int,
    lowest: int,
    fine_bits: int,
    start_of_column: Ints,
    start_of_group: Ints,
    grid: Floats,
) -> None:
    """Twin of `binning._in_cells` on a `_Grid`. `grid` is cells x [low, high, three sums]."""
    cells, flat = np.empty(_BLOCK, np.int64), grid.reshape(-1)
    for start in range(0, len(lows), _BLOCK):
        block = slice(start, start + _BLOCK)
        group, low, high = groups[block], lows[block], highs[block]
        first, second, third = firsts[block], seconds[block], thirds[block]
        for item in range(len(low)):
            cells[item] = _score_key(low[item]) >> level
        for item in range(len(low)):
            own = start_of_group[unsigned(group[item])]
            column = start_of_column[unsigned((cells[item] >> fine_bits) - lowest)]
            cells[item] = -1 if own < 0 else 5 * (own + column + (cells[item] & ((1 << fine_bits) - 1)))
        for item in range(len(low)):
            if cells[item] < 0:
                continue
            at, lower, higher = unsigned(cells[item]), low[item], high[item]
            least, most = flat[at], flat[at + unsigned(1)]
            flat[at] = lower if lower < least else least
            flat[at + unsigned(1)] = higher if higher > most else most
            flat[at + unsigned(2)] += first[item]
            flat[at + unsigned(3)] += second[item]
            flat[at + unsigned(4)] += third[item]


@_compiled
def add_rows_to_grid(
    cells: Codes,
    slots: Codes,
    statuses: NDArray[np.int8],
    scores: Floats,
    to_sum: Floats,
    weights: Floats | None,
    squares: Floats | None,
    level: int,
    lowest: int,
    grid: Floats,
) -> Ints:
    """Twin of `kernel.bin_sums` and `binning._in_cells`. Returns the labelled rows that are off the grid.

    `grid` is slots x cells x [low, high, each of the sums in the order of `histogram.WEIGHTED`].
    """
    width, size, flat = grid.shape[1], grid.shape[2], grid.reshape(-1)
    places, left, found = np.empty(_BLOCK, np.int32), np.empty(len(scores), np.int64), 0
    starts = np.where(slots < 0, _OFF_THE_GRID, slots * width * size).astype(np.int32)
    for first in range(0, len(scores), _BLOCK):
        block = slice(first, first + _BLOCK)
        cell, status, score, summed = cells[block], statuses[block], scores[block], to_sum[block]
        for row in range(len(score)):
            column = (_score_key(score[row]) >> level) - lowest
            is_on = (unsigned(column) < unsigned(width)) & (status[row] <= _POSITIVE)
            places[row] = np.int32(column) * np.int32(size) if is_on else _OFF_THE_GRID
        for row in range(unsigned(len(score))):
            place = places[row] + starts[np.uint32(cell[row])]
            if place < 0:
                left[unsigned(found)] = first + np.int64(row)
                found += status[row] <= _POSITIVE
                continue
            at, value = unsigned(place), score[row]
            weight = 1.0 if weights is None else weights[unsigned(first) + row]
            least, most, of_class = flat[at], flat[at + unsigned(1)], at + unsigned(status[row])
            flat[at] = value if value < least else least
            flat[at + unsigned(1)] = value if value > most else most
            flat[at + unsigned(4)] += summed[row] * weight
            flat[of_class + unsigned(2)] += weight
            if squares is not None:
                flat[of_class + unsigned(5)] += squares[unsigned(first) + row]
                flat[at + unsigned(7)] += 1
    return left[:found].copy()


@_compiled
def sorting_order(groups: Codes, scores: Floats, size: int) -> tuple[Ints, Ints]:
    """Twin of `binning.order_by_score`: a stable sort by buckets of keys, which leaves little to insert."""
    offsets = np.zeros(size + 2, np.int64)
    for item in range(len(groups)):
        offsets[unsigned(groups[item] + 2)] += 1
    offsets = np.cumsum(offsets)
    order, keys = np.empty(len(groups), np.int64), np.empty(len(groups), np.int64)
    for item in range(len(groups)):
        at, score = unsigned(groups[item] + 1), scores[item]
        place = unsigned(offsets[at])
        order[place], keys[place] = item, -_bits(-score) if score < 0 else _bits(score + 0.0)
        offsets[at] += 1
    most = 0
    for group in range(size):
        most = max(most, offsets[group + 1] - offsets[group])
    spare_keys, spare_order, ends = (
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(4 * most + 2, np.int32),
    )
    waiting = [(offsets[group], offsets[group + 1]) for group in range(size)]
    while waiting:
        first, stop = waiting.pop()
        key, item_at, count = keys[first:stop], order[first:stop], stop - first
        if count > _FEW_TO_INSERT:
            lowest = highest = key[0]
            for item in range(count):
                lowest, highest = min(lowest, key[item]), max(highest, key[item])
            span = unsigned(highest) - unsigned(lowest)
            shift = unsigned(max(leading_zeros(count) - np.int64(leading_zeros(span)) - 1, 0))
            bucket_ends = ends[: np.int64(span >> shift) + 2]
            bucket_ends[:] = 0
            for item in range(count):
                spare_keys[item], spare_order[item] = key[item], item_at[item]
                bucket_ends[((unsigned(key[item]) - unsigned(lowest)) >> shift) + unsigned(1)] += 1
            is_crowded = False
            for bucket in range(1, len(bucket_ends)):
                is_crowded |= bucket_ends[bucket] > _FEW_TO_INSERT
                bucket_ends[bucket] += bucket_ends[bucket - 1]
            for item in range(count):
                own = (unsigned(spare_keys[item]) - unsigned(lowest)) >> shift
                at = unsigned(bucket_ends[own])
                key[at], item_at[at] = spare_keys[item], spare_order[item]
                bucket_ends[own] += 1
            if is_crowded and shift:
                start = 0
                for end in bucket_ends[:-1]:
                    if end - start > 1:
                        waiting.append((first + start, first + end))
                    start = end
                continue
        for item in range(1, count):
            moved, moved_item, at = key[item], item_at[item], unsigned(item)
            while at and key[at - unsigned(1)] > moved:
                key[at], item_at[at] = key[at - unsigned(1)], item_at[at - unsigned(1)]
                at -= unsigned(1)
            key[at], item_at[at] = moved, moved_item
    return order, offsets[:-1]


@_compiled
def bin_starts(offsets: Ints, low: Floats, high: Floats, bins: int) -> Ints:
    """Twin of `binning._bin_starts`."""
    starts, found = np.empty(len(low) + 1, np.int64), unsigned(0)
    joins_previous, joins = np.empty(len(low), np.uint8), np.empty(65, np.int64)
    for group in range(len(offsets) - 1):
        first, stop = unsigned(offsets[group]), unsigned(offsets[group + 1])
        if first == stop:
            continue
        joins[:] = 0
        previous, widths = _score_key(low[first]), 0
        for item in range(first, stop):
            key = _score_key(low[item])
            widths |= key ^ _score_key(high[item])
            joins_previous[item] = 64 - leading_zeros(key ^ previous)
            joins[joins_previous[item]] += 1
            previous = key
        level, left = 0, 1 + np.int64(stop - first) - joins[0]
        while left > bins or level < 64 - leading_zeros(widths):
            level += 1
            left -= joins[level]
        joins_previous[first] = 65
        for item in range(first, stop):
            starts[found] = item
            found += unsigned(joins_previous[item] > level)
    return starts[:found]


@_compiled
def order_by_code(codes: Codes, size: int) -> tuple[Ints, Ints]:
    """Twin of `arrays.order_by_code`."""
    offsets, order = np.zeros(size + 2, np.int64), np.empty(len(codes), np.int64)
    for row in range(unsigned(len(codes))):
        offsets[unsigned(codes[row]) + unsigned(2)] += 1
    offsets = np.cumsum(offsets)
    for row in range(unsigned(len(codes))):
        at = unsigned(codes[row]) + unsigned(1)
        order[unsigned(offsets[at])] = row
        offsets[at] += 1
    return order, offsets[:-1]


@_compiled
def sum_by(codes: Codes, values: Floats | None, size: int) -> Floats:
    """Twin of `arrays.sum_by`. NumPy's `bincount` holds the GIL for much of its time."""
    sums = np.zeros(size)
    for row in range(len(codes)):
        if unsigned(codes[row]) >= unsigned(size):
            raise IndexError
        sums[unsigned(codes[row])] += 1.0 if values is None else values[row]
    return sums


@_compiled
def sums_between(values: Floats, starts: Ints) -> Floats:
    """Twin of `arrays.sums_between`."""
    sums = np.empty(len(starts))
    for at in range(len(starts)):
        total = 0.0
        for item in range(
            unsigned(starts[at]), unsigned(starts[at + 1] if at + 1 < len(starts) else len(values))
        ):
            total += values[item]
        sums[at] = total
    return sums


@_compiled
def running_sums(table: Floats) -> Floats:
    """Twin of `arrays.running_sums`. NumPy holds the GIL for a table of fewer than 500 rows."""
    running = np.empty((table.shape[0], table.shape[1] + 1))
    for row in range(table.shape[0]):
        running[row, 0] = total = 0.0
        for column in range(table.shape[1]):
            total += table[row, column]
            running[row, column + 1] = total
    return running


@_compiled
def first_places(scores: Floats, among_them: Floats) -> Floats:
    """Twin of `ranges._first_places`."""
    found, place = np.zeros(len(scores)), unsigned(0)
    for score in among_them:
        while scores[place] < score:
            place += unsigned(1)
        found[place] += 1
    return found


@_inlined
def _bloom_bits(value: np.uint64) -> Any:
    one, last = unsigned(1), unsigned(63)
    first, second = one << (value >> unsigned(22) & last), one << (value >> unsigned(28) & last)
    return first | second | one << (value >> unsigned(34) & last)


@_inlined
def _shift_for(size: int) -> Any:
    return unsigned(leading_zeros(size) + 1)


@_inlined
def _slot_of(value: np.uint64, hashes: Hashes, slots: NDArray[np.int32]) -> Any:
    """The one that holds it, or else the empty one that would."""
    at = value >> _shift_for(len(slots))
    while slots[at] >= 0 and hashes[unsigned(slots[at])] != value:
        at = (at + unsigned(1)) & unsigned(len(slots) - 1)
    return at


@_compiled
def fill_hash_table(hashes: Hashes, slots: NDArray[np.int32], bloom: Hashes) -> Ints:
    """Twin of `hash_table._fill`."""
    repeats, found, to_word = np.empty(len(hashes), np.int64), 0, _shift_for(len(bloom))
    for value in hashes:
        bloom[value >> to_word] |= _bloom_bits(value)
    for place in range(len(hashes)):
        at = _slot_of(hashes[place], hashes, slots)
        if slots[at] < 0:
            slots[at] = place
        else:
            repeats[found] = place
            found += 1
    return repeats[:found].copy()


@_compiled
def find_in_hash_table(
    wanted: Hashes, hashes: Hashes, slots: NDArray[np.int32], bloom: Hashes
) -> tuple[Ints, Ints]:
    """Twin of `hash_table._find`. The filter has a loop of its own, in which the reads overlap."""
    rows, places, found = np.empty(len(wanted), np.int64), np.empty(len(wanted), np.int64), unsigned(0)
    passes, to_word = np.empty(len(wanted), np.bool_), _shift_for(len(bloom))
    for row in range(len(wanted)):
        passes[row] = _bloom_bits(wanted[row]) & ~bloom[wanted[row] >> to_word] == 0
    for row in range(len(wanted)):
        if passes[row]:
            at = _slot_of(wanted[row], hashes, slots)
            rows[found], places[found] = row, slots[at]
            found += unsigned(slots[at] >= 0)
    return rows[:found], places[:found]


@_compiled
def text_hashes(offsets: Ints, text: NDArray[np.uint8], factor: np.uint64) -> Hashes:
    """Twin of `hashing._text_hashes`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        at, stop = unsigned(offsets[row]), unsigned(offsets[row + 1])
        running = (stop - at) * factor
        while at < stop:
            word = unsigned(0)
            if stop - at >= unsigned(8):
                for byte in range(8):  # of a fixed length, so that it becomes one load
                    word |= unsigned(text[at + unsigned(byte)]) << unsigned(8 * byte)
            else:
                for byte in range(np.int64(stop - at)):
                    word |= unsigned(text[at + unsigned(byte)]) << unsigned(8 * byte)
            running = (running ^ word) * factor
            running ^= running >> unsigned(32)
            at += unsigned(8)
        hashes[row] = running * factor
    return hashes


@_compiled
def mixed_from(numbers: Hashes, factor: np.uint64, shift: np.uint64) -> Hashes:
    """Twin of `hashing.remixed`."""
    hashes = np.empty(len(numbers), np.uint64)
    for row in range(len(numbers)):
        bits = numbers[row] * factor + shift
        bits = (bits ^ bits >> unsigned(30)) * unsigned(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> unsigned(27)) * unsigned(0x94D049BB133111EB)
        hashes[row] = bits ^ bits >> unsigned(31)
    return hashes


@_compiled
def add_to_table(
    layers: NDArray[np.uint8],
    first: NDArray[np.uint16],
    second: NDArray[np.uint16],
    values: Floats,
    table: Floats,
) -> None:
    """Twin of `search.add_to_table`."""
    flat, height, width = table.reshape(-1), unsigned(table.shape[1]), unsigned(table.shape[2])
    for row in range(unsigned(len(values))):
        flat[(layers[row] * height + first[row]) * width + second[row]] += values[row]
