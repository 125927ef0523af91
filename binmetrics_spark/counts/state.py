"""The mergeable state of a batch of groups: everything that the metrics need to know of their rows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Generic, TypeVar, cast

import numpy as np

from binmetrics_spark.counts.arrays import (
    Floats,
    Ints,
    even_bundles,
    offsets_of,
    order_by_code,
    run_starts,
    spans,
)
from binmetrics_spark.counts.binning import merge_histograms
from binmetrics_spark.counts.feature_bins import FeatureBins
from binmetrics_spark.counts.hashing import NO_UNIT
from binmetrics_spark.counts.histogram import Histograms, logged_sums
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.score_pairs import merge_pairs

K = TypeVar("K", bound=Hashable)
L = TypeVar("L", bound=Hashable)

# (actual, predicted) -> (weight, squares)
ClassPairs = dict[tuple[str, str], tuple[float, float]]

# How much is merged at once. Working arrays take a few times this, whatever the size of the job.
MERGE_BYTES = 24 << 20
_BYTES_PER_KEY = 200
# More than there are hours in the calendar, so every age keeps a bin of its own.
AGE_BINS = 1 << 28
BUCKET_BINS = 64


@dataclass(frozen=True)
class Counts(Generic[K]):
    """`sums` maps a name to an array with one row per key.

    A name that is absent has had nothing added to it. NaN stands for a sum that stored counts lack.
    """

    keys: list[K]
    sums: dict[str, Floats]
    labelled: Histograms
    # Apart from the labelled scores, so that late labels cannot blur the metrics. All count as negatives.
    unlabelled: Histograms
    class_pairs: list[ClassPairs]
    # Of labels that were kept apart, with their age in place of a score.
    arrivals: Histograms
    buckets: "Buckets | None" = None  # with `unit`
    features: FeatureBins | None = None
    score_pairs: Histograms | None = None  # of a challenger and its baseline

    @staticmethod
    def of(keys: list[L], sums: dict[str, Floats], labelled: Histograms | None = None) -> "Counts[L]":
        empty = Histograms.empty(len(keys))
        return Counts(keys, sums, empty if labelled is None else labelled, empty, [{}] * len(keys), empty)

    @staticmethod
    def concat(parts: Sequence["Counts[L]"]) -> "Counts[L]":
        if len(parts) == 1:
            return parts[0]
        shapes = {name: values.shape[1:] for part in parts for name, values in part.sums.items()}
        return Counts(
            [key for part in parts for key in part.keys],
            {
                name: np.concatenate([part.sum(name, *shape) for part in parts])
                for name, shape in shapes.items()
            },
            Histograms.concat([part.labelled for part in parts]),
            Histograms.concat([part.unlabelled for part in parts]),
            [pairs for part in parts for pairs in part.class_pairs],
            Histograms.concat([part.arrivals for part in parts]),
            Buckets.of_all(parts),
            FeatureBins.concat([part.features for part in parts], [*map(len, parts)]),
            Histograms.concat([part.score_pairs or Histograms.empty(len(part)) for part in parts])
            if any(part.score_pairs for part in parts)
            else None,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Named tuples are pickled one Python call at a time, so the keys travel as plain ones."""
        rest = [getattr(self, field.name) for field in fields(self)[1:]]
        if len(kinds := {*map(type, self.keys)}) == 1 and issubclass(kind := kinds.pop(), tuple):
            return _of_plain_keys, (kind, [*map(tuple, cast("list[Any]", self.keys))], *rest)
        return Counts, (self.keys, *rest)

    def __len__(self) -> int:
        return len(self.keys)

    def sum(self, name: str, *shape: int) -> Floats:
        return self.sums[name] if name in self.sums else np.zeros((len(self), *shape))

    @property
    def labelled_rows(self) -> Floats:
        return np.asarray(self.sums["rows"][:, : Status.UNLABELLED].sum(axis=1))

    @property
    def unlabelled_rows(self) -> Floats:
        """Without the blocked ones, which wait for no label."""
        return np.asarray(self.sums["rows"][:, Status.UNLABELLED] - self.sum("blocked_rows"))

    @cached_property
    def as_logged(self) -> "Counts[K]":
        """For what needs no label: blocked rows count for themselves, and no other row stands for them."""
        return replace(self, sums=logged_sums(self.sums), labelled=self.labelled.as_logged)

    @cached_property
    def bytes_per_key(self) -> Ints:
        fixed = _BYTES_PER_KEY + sum(values[:1].nbytes for values in self.sums.values())
        pairs = np.fromiter(map(len, self.class_pairs), np.int64, len(self)) * _BYTES_PER_KEY
        histograms = [self.labelled, self.unlabelled, self.arrivals]
        histograms += [self.features.bins] if self.features else []
        histograms += [self.score_pairs] if self.score_pairs else []
        of_buckets = self.buckets.bytes_per_key if self.buckets else 0
        return fixed + pairs + of_buckets + sum(part.sizes * part.bytes_per_bin for part in histograms)

    @property
    def nbytes(self) -> int:
        return int(self.bytes_per_key.sum())

    def take(self, index: Ints) -> "Counts[K]":
        if len(index) == len(self) and (index == np.arange(len(self))).all():
            return self
        return Counts(
            [self.keys[row] for row in index.tolist()],
            {name: values[index] for name, values in self.sums.items()},
            self.labelled.take(index),
            self.unlabelled.take(index),
            [self.class_pairs[row] for row in index.tolist()],
            self.arrivals.take(index),
            self.buckets and self.buckets.take(index),
            self.features and self.features.take(index),
            self.score_pairs and self.score_pairs.take(index),
        )

    def renamed(self, keys: list[L]) -> "Counts[L]":
        return replace(cast("Counts[L]", self), keys=keys)

    def where(self, wanted: Callable[[K], bool]) -> "Counts[K]":
        return self.take(np.flatnonzero([wanted(key) for key in self.keys]))

    def regroup(self, targets_of: Callable[[K], Iterable[L]], bins: int) -> Iterator["Counts[L]"]:
        """Add each key's counts to each of its targets. Every target comes out once."""
        sources: dict[L, list[int]] = defaultdict(list)
        # Each key's first target, then each one's second: what is only copied then stays in one piece.
        for of_keys in zip_longest(*map(targets_of, self.keys)):
            for row, target in enumerate(of_keys):
                if target is not None:
                    sources[target].append(row)
        size = self.bytes_per_key.tolist()
        copied = {target: rows[0] for target, rows in sources.items() if len(rows) == 1}
        for targets in even_bundles([*copied], lambda target: size[copied[target]], MERGE_BYTES):
            yield self.take(np.array([copied[target] for target in targets])).renamed(targets)
        merged = [(target, sorted(rows)) for target, rows in sources.items() if len(rows) > 1]
        for bundle in even_bundles(merged, lambda item: sum(size[row] for row in item[1]), MERGE_BYTES):
            rows = np.array([row for _, rows in bundle for row in rows])
            sizes = np.array([len(rows) for _, rows in bundle])
            yield self.added([target for target, _ in bundle], rows, sizes, bins)

    def added(self, keys: list[L], rows: Ints, sizes: Ints, bins: int) -> "Counts[L]":
        """Each new key is the sum of so many of these rows, in order: at least one."""
        targets, starts = np.repeat(np.arange(len(keys)), sizes), offsets_of(sizes)[:-1]
        pairs: list[ClassPairs] = [{}] * len(keys)
        if any(self.class_pairs):
            pairs = [add_pairs(self.class_pairs[row] for row in own) for own in np.split(rows, starts[1:])]
        return Counts(
            keys,
            {name: np.add.reduceat(values[rows], starts) for name, values in self.sums.items()},
            merge_histograms(self.labelled, rows, targets, len(keys), bins),
            merge_histograms(self.unlabelled, rows, targets, len(keys), bins),
            pairs,
            merge_histograms(self.arrivals, rows, targets, len(keys), AGE_BINS),
            self.buckets and self.buckets.added(rows, targets, len(keys)),
            self.features and self.features.added(rows, targets, len(keys)),
            self.score_pairs and merge_pairs(self.score_pairs, rows, targets, len(keys), bins),
        )


@dataclass(frozen=True)
class Buckets:
    """Key k owns `parts[offsets[k]:offsets[k + 1]]`. A part's key is its bucket, which has rows."""

    offsets: Ints
    parts: Counts[int]
    bins: int = BUCKET_BINS

    @staticmethod
    def of(parts: Counts[int], owners: Ints, keys: int, bins: int = BUCKET_BINS) -> "Buckets":
        order, offsets = order_by_code(owners, keys)
        return Buckets(offsets, parts.take(order), bins)

    @staticmethod
    def of_all(counts: Sequence[Counts[Any]]) -> "Buckets | None":
        if not (parts := [each.buckets.parts for each in counts if each.buckets]):
            return None
        sizes = [each.buckets.sizes if each.buckets else np.zeros(len(each), np.int64) for each in counts]
        bins = max(each.buckets.bins for each in counts if each.buckets)
        return Buckets(offsets_of(np.concatenate(sizes)), Counts.concat(parts), bins)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def numbers(self) -> Ints:
        return np.array(self.parts.keys, np.int64)

    @property
    def bytes_per_key(self) -> Ints:
        return np.diff(offsets_of(self.parts.bytes_per_key)[self.offsets])

    def take(self, keys: Ints) -> "Buckets":
        sizes = self.sizes[keys]
        return Buckets(offsets_of(sizes), self.parts.take(spans(self.offsets[keys], sizes)), self.bins)

    def added(self, sources: Ints, targets: Ints, keys: int) -> "Buckets | None":
        sizes = self.sizes[sources]
        if not len(rows := spans(self.offsets[sources], sizes)):
            return None
        codes = np.repeat(targets, sizes) * (NO_UNIT + 1) + self.numbers[rows]
        order = np.argsort(codes, kind="stable")
        starts = run_starts(codes[order])
        owners, numbers = np.divmod(codes[order[starts]], NO_UNIT + 1)
        parts = self.parts.added(numbers.tolist(), rows[order], np.diff(starts, append=len(rows)), self.bins)
        return Buckets.of(parts, owners, keys, self.bins)


def _of_plain_keys(kind: Any, keys: list[Any], *rest: Any) -> Counts[Any]:
    return Counts([*map(partial(tuple.__new__, kind), keys)], *rest)


def merge(parts: Sequence[Counts[K]], bins: int) -> Counts[K]:
    """One row for each key of the parts."""
    whole = Counts.concat(parts)
    if len(set(whole.keys)) == len(whole):
        return whole
    return Counts.concat(list(whole.regroup(lambda key: [key], bins)))


class Pieces(Generic[K]):
    """Joins small parts, without merging, until they have that size. A large one is not copied for that."""

    def __init__(self, nbytes: float) -> None:
        self._nbytes, self._held, self._added = nbytes, list[Counts[K]](), 0

    def add(self, part: Counts[K]) -> Iterator[Counts[K]]:
        if part.nbytes >= self._nbytes:
            return iter([part])
        self._held.append(part)
        self._added += part.nbytes
        return self.close() if self._added >= self._nbytes else iter(())

    def close(self) -> Iterator[Counts[K]]:
        held, self._held, self._added = self._held, [], 0
        return iter([Counts.concat(held)] if held else [])


def in_pieces(parts: Iterable[Counts[K]], nbytes: float) -> Iterator[Counts[K]]:
    pieces = Pieces[K](nbytes)
    for part in parts:
        yield from pieces.add(part)
    yield from pieces.close()


class Merger(Generic[K]):
    """Merges as far as bounded memory allows, so a key may come out more than once."""

    def __init__(self, bins: int, nbytes: float) -> None:
        self._bins, self._nbytes, self._held, self._added = bins, nbytes, list[Counts[K]](), 0

    def add(self, part: Counts[K]) -> Iterator[Counts[K]]:
        self._held.append(part)
        self._added += part.nbytes
        if self._added >= self._nbytes:
            self._held, self._added = [merge(self._held, self._bins)], 0
            if self._held[0].nbytes > self._nbytes:
                yield self._held.pop()

    def close(self) -> Iterator[Counts[K]]:
        if self._held:
            held, self._held = self._held, []
            yield merge(held, self._bins)


def merge_stream(parts: Iterable[Counts[K]], bins: int) -> Iterator[Counts[K]]:
    merger = Merger[K](bins, MERGE_BYTES / 2)
    for part in parts:
        yield from merger.add(part)
    yield from merger.close()


def add_pairs(parts: Iterable[ClassPairs]) -> ClassPairs:
    total: ClassPairs = {}
    for part in parts:
        for pair, (weight, squares) in part.items():
            earlier = total.get(pair, (0.0, 0.0))
            total[pair] = (earlier[0] + weight, earlier[1] + squares)
    return total
