"""Array types and the few primitives that the counts and the metrics share."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from binmetrics_spark.counts.compiled import loops_for

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Codes = NDArray[np.integer[Any]]
Selection = Ints | slice

T = TypeVar("T")

# Sums of weights such as 0.1 land a rounding error beside the round number that they make up.
WEIGHT_ROUNDING = 1e-12
# Up to here, one comparison per edge is cheaper than a binary search per row.
FEW_EDGES = 32


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """The quotient, or NaN (which the tables write as NULL) where the denominator is zero."""
    if (is_zero := np.equal(denominator, 0)).any():
        denominator = np.where(is_zero, np.nan, denominator)
    with np.errstate(all="ignore"):
        return np.asarray(np.divide(numerator, denominator))


def at_least(larger: Floats | float, smaller: Floats | float) -> Bools:
    """`>=` for amounts that come from sums of weights."""
    return np.asarray(larger >= smaller * (1 - WEIGHT_ROUNDING))


def sum_by(codes: Codes, values: Floats | Bools | None, size: int) -> Floats:
    """The sum of `values` for each code, or the number of rows if there are no values."""
    if values is not None and values.dtype == bool:
        # Picking out the rare side is much cheaper than adding up zeros and ones.
        if 2 * np.count_nonzero(values) > len(values):
            return sum_by(codes, None, size) - sum_by(codes, np.logical_not(values), size)
        codes, values = codes.take(np.flatnonzero(values)), None
    if loops := loops_for(len(codes)):
        return np.asarray(
            loops.sum_by(loops.frozen(codes), None if values is None else loops.frozen(values), size)
        )
    return np.bincount(codes, values, minlength=size).astype(np.float64, copy=False)


def sums_between(values: Floats, starts: Ints) -> Floats:
    """From each of the ascending starts up to the next. The first is 0."""
    if loops := loops_for(len(values)):
        return np.asarray(loops.sums_between(loops.frozen(values), loops.frozen(starts)))
    return sum_by(np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values))), values, len(starts))


def running_sums(table: Floats) -> Floats:
    """Along each row, after a first column of zeros."""
    if loops := loops_for(table.size):
        return np.asarray(loops.running_sums(loops.frozen(table)))
    running = np.zeros((len(table), table.shape[1] + 1))
    np.cumsum(table, axis=1, out=running[:, 1:])
    return running


def edges_reached(values: Floats, edges: Floats) -> Codes:
    """For each value, how many of the ascending edges are at most that."""
    if len(edges) > FEW_EDGES:
        return np.searchsorted(edges, values, side="right")
    reached = np.zeros(len(values), np.int8)
    for edge in edges:
        reached += values >= edge
    return reached


def mixed(hashes: Hashes) -> Hashes:
    """SplitMix64's mixing, after which every bit depends on all others. It uses its argument up."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    hashes ^= hashes >> np.uint64(31)
    return hashes


def enumerate_values(values: Codes, dense_limit: int) -> tuple[Ints, Ints]:
    """Codes into a sorted list of candidates that holds every value, and that list.

    A narrow range is listed whole, gaps included, because subtracting is much cheaper than hashing.
    """
    values = values.astype(np.int64, copy=False)
    lowest, highest = (int(values.min()), int(values.max())) if len(values) else (0, -1)
    if highest - lowest < dense_limit:
        return (values - lowest if lowest else values), np.arange(highest - lowest + 1) + lowest
    encoded = pa.array(values).dictionary_encode()
    distinct = encoded.dictionary.to_numpy()
    order = np.argsort(distinct)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank.take(encoded.indices.to_numpy()), distinct[order]


def order_by_code(codes: Codes, size: int) -> tuple[Ints, Ints]:
    """The stable order that brings equal codes together, and each code's offset in it."""
    if loops := loops_for(len(codes)):
        found: tuple[Ints, Ints] = loops.order_by_code(loops.frozen(codes), size)
        return found
    narrow = codes.astype(np.min_scalar_type(size))  # NumPy sorts 8- and 16-bit integers in linear time
    return np.argsort(narrow, kind="stable"), offsets_of(np.bincount(codes, minlength=size))


def rows_by_code(codes: Codes, size: int) -> Iterator[tuple[int, Ints]]:
    """Each code that occurs, in ascending order, with its rows."""
    order, offsets = order_by_code(codes, size)
    for code in np.flatnonzero(np.diff(offsets)).tolist():
        yield code, order[offsets[code] : offsets[code + 1]]


def among(rows: Selection, chosen: Ints) -> Ints:
    """Some of the rows. A slice stands for all."""
    return chosen if isinstance(rows, slice) else rows[chosen]


def cache_sized(rows: int, at_least: int = 0, width: int = 1) -> list[slice]:
    """Slices whose temporary arrays stay in the CPU's cache, and need no fresh pages from the system."""
    # In a pool of threads each NumPy call also hands the GIL over, so there they are fewer and longer.
    values = 1 << (15 if threading.current_thread() is threading.main_thread() else 17)
    step = max(values // width, at_least, 1)
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def offsets_of(sizes: Codes) -> Ints:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def spans(starts: Ints, sizes: Ints) -> Ints:
    """The indices of several ranges, one range after another."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def picking_spans(starts: Ints, sizes: Ints) -> Callable[[Floats], Floats]:
    """A function that joins these ranges of an array. Long ones are copied whole."""
    if len(sizes) and (starts[1:] == (starts + sizes)[:-1]).all():
        return partial(_part, slice(starts[0], starts[-1] + sizes[-1]))
    if not len(sizes) or sizes.mean() < 200:
        index = spans(starts, sizes)
        return lambda values: values.take(index)
    slices = list(map(slice, starts.tolist(), (starts + sizes).tolist()))
    return lambda values: np.concatenate([values[part] for part in slices])


def _part(rows: slice, values: Floats) -> Floats:
    """A view keeps the whole array alive, so a small part is copied."""
    part, whole = values[rows], values if values.base is None else values.base
    return part if 4 * part.nbytes >= getattr(whole, "nbytes", values.nbytes) else part.copy()


def run_starts(*columns: NDArray[Any]) -> Ints:
    """Where each run of equal rows begins."""
    changed = np.ones(len(columns[0]), bool)
    changed[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(changed)


def even_bundles(items: Sequence[T], size_of: Callable[[T], float], usual: float) -> Iterator[list[T]]:
    """Of about the usual size, and at most half as large again, so that none is a small remainder."""
    total = sum(map(size_of, items))
    return bundles(items, size_of, total / max(round(total / usual), 1))


def bundles(items: Iterable[T], size_of: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Consecutive items, gathered until their sizes reach the limit."""
    bundle: list[T] = []
    size = 0.0
    for item in items:
        bundle.append(item)
        size += size_of(item)
        if size >= limit:
            yield bundle
            bundle, size = [], 0.0
    if bundle:
        yield bundle
