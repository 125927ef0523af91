"""What values a feature has. Profiles of parts merge into that of the whole, however the rows were split."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, Hashes, mixed
from binmetrics_spark.counts.binning import Items, build_histograms, merge_histograms
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.kernel import bin_sums
from binmetrics_spark.engine.dataset import Shuffle
from binmetrics_spark.errors import InputError, quoted
from binmetrics_spark.plan import Limits, Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.keys import feature_in
from binmetrics_spark.sources.source import EntryAggregator, Scanned
from binmetrics_spark.sources.values import spelled
from binmetrics_spark.store.ledger import Entry

_SKETCH_SIZE = 4096
_LEAST_BINS = 4096
_NAMED_AS_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")
# With fewer rows, honest values may well all differ.
_FEW_ROWS = 1000
_NEARLY_ALL = 0.9
# Over twice the most that `max_feature_values` allows, so no honest text has a value for every two of them.
_ROWS_TO_TELL = 1 << 17


@dataclass(frozen=True)
class Profile:
    texts: Counter[str] = field(default_factory=Counter)
    numbers: Histograms = field(default_factory=lambda: Histograms.empty(1))
    is_whole: bool = True
    is_float32: bool = True
    # The smallest hashes of whole numbers, which tell how many differ once the histogram no longer does.
    sketch: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def of(cls, batch: Batch, name: str, limits: Limits) -> Self:
        values = feature_in(batch, name, limits)
        if isinstance(values, Categorical):
            return cls(
                Counter({text: rows for text, rows in values.rows_by_value().items() if text is not None})
            )
        kind = batch.columns[name].type  # type: ignore[union-attr]
        is_float32 = getattr(kind, "value_type", kind) in (pa.float32(), pa.float16())
        return cls._of_numbers(
            values[~np.isnan(values)] if np.isnan(values.min()) else values, is_float32, limits
        )

    @classmethod
    def _of_numbers(cls, values: Floats, is_float32: bool, limits: Limits) -> Self:
        if not len(values):
            return cls()
        sums = bin_sums(values, np.zeros(len(values), bool), None)
        items = Items(np.zeros(len(values), np.int64), values, values, sums)
        numbers = build_histograms(items, 1, _bins(limits), np.array([len(values)]))
        distinct = numbers.low if numbers.is_exact[0] else values
        if not all((np.floor(part) == part).all() for part in (numbers.low, distinct)):
            return cls(Counter(), numbers, False, is_float32)
        hashes = pa.array(mixed((distinct + 0.0).view(np.uint64))).unique().to_numpy()
        smallest = np.partition(hashes, min(_SKETCH_SIZE, len(hashes) - 1))[:_SKETCH_SIZE]
        return cls(Counter(), numbers, True, is_float32, np.sort(smallest))

    def merged(self, other: "Profile", name: str, limits: Limits) -> "Profile":
        """It refuses too many values at once, before they fill the memory."""
        both = Histograms.concat([self.numbers, other.numbers])
        profile = Profile(
            self.texts + other.texts,
            merge_histograms(both, np.arange(2), np.zeros(2, np.int64), 1, _bins(limits)),
            self.is_whole and other.is_whole,
            self.is_float32 and other.is_float32,
            np.union1d(self.sketch, other.sketch)[:_SKETCH_SIZE],
        )
        is_of_names = profile.texts or (profile.is_whole and _NAMED_AS_ID.search(name))
        if is_of_names and not profile.lists_values(limits):
            raise InputError(
                f"the `feature` {quoted(name)} looks like an id: it has more than "
                f"{limits.max_feature_values:,} values. Leave it out, or raise --max-feature-values"
            )
        return profile

    def lists_values(self, limits: Limits) -> bool:
        """Whether they are few enough to be searched one by one."""
        return bool(self.numbers.is_exact[0]) and self._distinct <= limits.max_feature_values

    @property
    def all_texts(self) -> Counter[str]:
        """With the numbers of those files that have the column as numbers."""
        texts, rows = spelled(pa.array(self.numbers.low)).to_pylist(), self.numbers.sum("rows").astype(int)
        return self.texts + Counter(dict(zip(texts, rows.tolist(), strict=True)))

    def refuse_id(self, name: str) -> None:
        rows = self.texts.total() + self.numbers.sum("rows").sum()
        if rows < _FEW_ROWS or not self.is_whole:
            return
        is_id = self._distinct > rows / 2
        if not (self.texts or _NAMED_AS_ID.search(name)):
            # Amounts may all differ too, but not while they also leave so few numbers out.
            span = self.numbers.high[-1] - self.numbers.low[0]
            is_id = self._distinct > max(_NEARLY_ALL * rows, span / 2)
        if is_id:
            raise InputError(
                f"the `feature` {quoted(name)} looks like an id: most rows have a value of their own. "
                "Leave it out"
            )

    @property
    def _distinct(self) -> float:
        if self.texts:
            return len(self.all_texts)
        if self.numbers.is_exact[0] or len(self.sketch) < _SKETCH_SIZE:
            return len(self.numbers.low)
        return (_SKETCH_SIZE - 1) * 2.0**64 / float(self.sketch[-1])


class Profiles:
    """Those of one task, which sends each feature's to a shard."""

    def __init__(self, plan: Plan) -> None:
        self.names, self._limits = sorted(plan.features), plan.limits
        self._profiles = dict.fromkeys(self.names, Profile())

    def add(self, batch: Batch) -> None:
        for name in self.names if len(batch) else ():
            found = Profile.of(batch, name, self._limits)
            self._profiles[name] = self._profiles[name].merged(found, name, self._limits)

    def refuse_ids(self) -> None:
        for name, profile in self._profiles.items():
            profile.refuse_id(name)

    def send(self) -> Iterator[Shuffle]:
        return map(Shuffle, range(len(self.names)), self._profiles.values())

    def whole(self, shard: int, sent: Iterator[Profile]) -> Profile:
        return reduce(lambda total, part: total.merged(part, self.names[shard], self._limits), sent)


class IdCheck(EntryAggregator[None]):
    """Refuses the features that look like ids, by the first rows of each task."""

    state = None

    def __init__(self, plan: Plan) -> None:
        self._profiles, self._wanted, self.shards = Profiles(plan), _ROWS_TO_TELL, len(plan.features)

    def add(self, item: Scanned) -> None:
        if rows := min(len(item.batch), self._wanted):
            self._profiles.add(item.batch.take(np.arange(rows)))
            self._wanted -= rows
            if not self._wanted:
                self._profiles.refuse_ids()

    def close(self) -> Iterator[Shuffle]:
        return self._profiles.send()

    def reduce(self, shard: int, sent: Iterator[Profile]) -> None:
        self._profiles.whole(shard, sent).refuse_id(self._profiles.names[shard])

    def merge(self, other: None) -> None:
        """It finds nothing but faults."""

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        return [*entries]


def _bins(limits: Limits) -> int:
    return max(limits.max_feature_values, _LEAST_BINS)
