"""Hashes of ids, which are whole numbers (`int64`) or the bytes of their text (`large_binary`)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Bools, Codes, Hashes, Ints, cache_sized, mixed
from binmetrics_spark.counts.compiled import loaded_loops

# Odd, so multiplying by it is one to one, and it spreads consecutive numbers over the top bits.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)
_HASHED_AT_ONCE = 1 << 15

# Stored counts depend on these, and on the hashes.
BUCKETS = 32
# Rows whose unit is NULL have the hash 0, and this bucket, after the others.
NO_UNIT = BUCKETS
_NOT_ZERO = np.uint64(0xD1342543DE82EF95)  # or the unit 0 would get the hash of NULL
_INT64_DIGITS = 19


def hashes_of(ids: pa.Array) -> Hashes:
    """Equal for equal ids, on every machine. Different numbers have different hashes; texts may not."""
    if ids.type == pa.int64():
        return np.asarray((ids.fill_null(0) if ids.null_count else ids).to_numpy().view(np.uint64) * _GOLDEN)
    if len(ids) and (loops := loaded_loops()):
        return np.asarray(loops.text_hashes(*map(loops.frozen, _offsets_and_bytes(ids)), _GOLDEN))
    starts = range(0, len(ids), _HASHED_AT_ONCE)
    parts = (_text_hashes(ids.slice(start, _HASHED_AT_ONCE)) for start in starts)
    return np.concatenate([np.empty(0, np.uint64), *parts])


def hashes_of_units(ids: pa.Array) -> Hashes:
    """Mixed, so that any bits will do. Text that spells a whole number has that number's hash."""
    if ids.type == pa.int64():
        numbers = (ids.fill_null(0) if ids.null_count else ids).to_numpy().view(np.uint64)
        hashes = remixed(numbers)
    else:
        (offsets, data), numbers = _offsets_and_bytes(ids), hashes_of(ids)
        lengths = np.diff(offsets)
        first = data.take(offsets[:-1], mode="clip") if len(data) else np.zeros(len(ids), np.uint8)
        may_be_number = (first >= ord("-")) & (first <= ord("9")) & (lengths <= _INT64_DIGITS + 1)
        if len(rows := np.flatnonzero(may_be_number)):
            are_numbers, values = _whole_numbers(ids.take(rows))
            numbers[rows[are_numbers]] = values
        hashes = remixed(numbers)
        hashes[lengths == 0] = 0
    if ids.null_count:
        hashes[ids.is_null().to_numpy(zero_copy_only=False)] = 0
    return hashes


def remixed(numbers: Hashes) -> Hashes:
    """One to one, and every bit depends on all others."""
    if len(numbers) and (loops := loaded_loops()):
        return np.asarray(loops.mixed_from(loops.frozen(numbers), _GOLDEN, _NOT_ZERO))
    return np.concatenate([mixed(numbers[part] * _GOLDEN + _NOT_ZERO) for part in cache_sized(len(numbers))])


def _whole_numbers(texts: pa.Array) -> tuple[Bools, Hashes]:
    """Which texts spell one, as 007 does not, and their bits. A regular expression is much slower."""
    texts = texts.view(pa.large_string()).fill_null("")
    digits = pc.ascii_ltrim(texts, "-")
    is_whole = pc.and_(pc.ascii_is_decimal(digits), pc.less_equal(pc.binary_length(digits), _INT64_DIGITS))
    is_padded = pc.and_(pc.starts_with(digits, "0"), pc.greater(pc.binary_length(texts), 1))
    is_whole = pc.and_not(is_whole, pc.or_(is_padded, pc.starts_with(texts, "--")))
    sizes = digits.filter(is_whole).cast(pa.uint64()).to_numpy()
    is_negative = pc.starts_with(texts, "-").filter(is_whole).to_numpy(zero_copy_only=False)
    return is_whole.to_numpy(zero_copy_only=False), np.where(is_negative, -sizes, sizes)


def buckets_of(units: Hashes) -> Codes:
    buckets = units.astype(np.uint8) & np.uint8(BUCKETS - 1)
    return buckets if units.all() else np.where(units == 0, np.uint8(NO_UNIT), buckets)


def _offsets_and_bytes(ids: pa.Array) -> tuple[Ints, NDArray[np.uint8]]:
    _, offsets, data = ids.buffers()
    own = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return own, np.frombuffer(data or b"", np.uint8)


def _text_hashes(ids: pa.Array) -> Hashes:
    """Eight bytes of every id at a time, because Arrow exposes no hash function."""
    offsets, data = _offsets_and_bytes(ids)
    text = np.zeros(offsets[-1] - offsets[0] + 8, np.uint8)
    text[:-8] = data[offsets[0] : offsets[-1]]
    words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    at, left = offsets[:-1] - offsets[0], np.diff(offsets)
    hashes, rows = np.empty(len(ids), np.uint64), np.arange(len(ids))
    running = left.astype(np.uint64) * _GOLDEN
    while len(rows):
        shortest = left.min()
        running ^= words[at] if shortest >= 8 else words[at] & _LOW_BYTES[np.minimum(left, 8)]
        running *= _GOLDEN
        running ^= running >> np.uint64(32)
        at, left = at + 8, left - 8
        if shortest <= 8:
            hashes[rows] = running * _GOLDEN
            more = left > 0
            rows, at, left, running = rows[more], at[more], left[more], running[more]
    return hashes
