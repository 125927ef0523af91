"""Finding hashes among many others. Arrow's own tables are built anew for every search."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from binmetrics_spark.counts.arrays import Hashes, Ints
from binmetrics_spark.counts.compiled import loaded_loops

_EMPTY = -1
# At least. About one in 100 of the hashes that are not there then passes the filter.
_FILTER_BITS_PER_HASH = 16


class HashTable(NamedTuple):
    """Open addressing, from the slot that a hash's top bits name.

    Before it stands a Bloom filter, which is small enough for the CPU's cache, as the slots are not.
    """

    hashes: Hashes
    slots: NDArray[np.int32]  # places in `hashes`
    bloom: Hashes
    repeats: Ints  # the places of the hashes that have a slot under an earlier place

    @classmethod
    def of(cls, hashes: Hashes) -> Self:
        slots = np.full(_power_of_two(2 * len(hashes)), _EMPTY, np.int32)
        bloom = np.zeros(_power_of_two(len(hashes) * _FILTER_BITS_PER_HASH // 64), np.uint64)
        loops = loaded_loops()
        fill = loops.fill_hash_table if loops else _fill
        return cls(hashes, slots, bloom, fill(loops.frozen(hashes) if loops else hashes, slots, bloom))

    def find(self, wanted: Hashes) -> tuple[Ints, Ints]:
        """Which of them are here, in order, and the first place of each."""
        if not (loops := loaded_loops()):
            return _find(wanted, *self[:3])
        found: tuple[Ints, Ints] = loops.find_in_hash_table(*map(loops.frozen, (wanted, *self[:3])))
        return found


def _fill(hashes: Hashes, slots: NDArray[np.int32], bloom: Hashes) -> Ints:
    np.bitwise_or.at(bloom, _top_bits(hashes, len(bloom)), _bloom_bits(hashes))
    # Where several are written to one slot, the last stays.
    places, repeats = np.arange(len(hashes))[::-1], [np.empty(0, np.int64)]
    at = _top_bits(hashes, len(slots))[::-1]
    while len(places):
        is_free = slots[at] == _EMPTY
        slots[at[is_free]] = places[is_free]
        is_alike = hashes[slots[at]] == hashes[places]
        repeats.append(places[is_alike & (slots[at] != places)])
        places, at = places[~is_alike], (at[~is_alike] + 1) & (len(slots) - 1)
    return np.sort(np.concatenate(repeats))


def _find(wanted: Hashes, hashes: Hashes, slots: NDArray[np.int32], bloom: Hashes) -> tuple[Ints, Ints]:
    bits = _bloom_bits(wanted)
    passing = np.flatnonzero(bloom.take(_top_bits(wanted, len(bloom))) & bits == bits)
    wanted, found, left = wanted[passing], np.empty(len(passing), np.int64), np.arange(len(passing))
    at = _top_bits(wanted, len(slots))
    while len(left):
        found[left] = places = slots[at]
        is_other = (places != _EMPTY) & (hashes[places] != wanted[left])
        left, at = left[is_other], (at[is_other] + 1) & (len(slots) - 1)
    return passing[found != _EMPTY], found[found != _EMPTY]


def _power_of_two(at_least: int) -> int:
    return max(1 << (at_least - 1).bit_length(), 2)


def _top_bits(hashes: Hashes, size: int) -> Ints:
    return (hashes >> np.uint64(65 - size.bit_length())).view(np.int64)


def _bloom_bits(hashes: Hashes) -> Hashes:
    """Three of a word. The lowest bits of a hash are left out, since they mirror those of a numeric id."""
    one, last = np.uint64(1), np.uint64(63)
    first, second, third = (one << (hashes >> np.uint64(shift) & last) for shift in (22, 28, 34))
    return np.asarray(first | second | third)
