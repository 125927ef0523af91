"""From which day on a table of positives has all its labels.

Its oldest may have been deleted, or never collected, and their predictions would then pass for negatives. But
labels also take time to come, so the oldest is always later than the first prediction. So labels count as
missing if many should have come earlier, unless the first predictions clearly have their share.
"""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, offsets_of
from binmetrics_spark.counts.categorical import Categorical, cross
from binmetrics_spark.counts.label_window import BEFORE_ALL, UNDATED, LabelWindow
from binmetrics_spark.counts.scan_stats import AGE, MATCHED, RowCount, ScanStats, StatKey, lowest_of_periods
from binmetrics_spark.join.table import LabelProfile
from binmetrics_spark.sources.values import categorical_of

# Of each period. Later ones would make the statistics much larger, and add little.
_AGES_KEPT = 8
# Where this many labels are expected, the chance of seeing none is below 1%.
_SURELY_MISSED = 5
_STRAYS = 0.01


def age_stats(origins: Categorical[tuple[str, str]], age: Ints) -> ScanStats:
    """Of the rows that have a label, given each one's partition and period."""
    found = cross(origins, categorical_of(np.maximum(age, 0))).rows_by_value()
    stats = {
        StatKey(name, at, AGE, str(age)): RowCount(rows, "") for ((name, at), age), rows in found.items()
    }
    return lowest_of_periods(stats, _AGES_KEPT)


def first_complete_step(stats: ScanStats, profile: LabelProfile, window: LabelWindow) -> int | None:
    """None if nothing speaks of missing labels."""
    if not (seen := _Predictions.of(stats, window)):
        return None
    # Without times, each label is taken to have come with its prediction.
    by_step = profile.by_step or dict(zip(seen.steps.tolist(), seen.matched.tolist(), strict=True))
    steps = np.array(sorted(step for step in by_step if by_step[step]), np.int64)
    if not len(steps):
        return None
    came = offsets_of(np.array([by_step[step] for step in steps.tolist()], np.int64))[:-1]
    # A weekly batch also has the labels of the six days before it.
    pause = int(np.quantile(np.diff(steps), 0.9, method="lower")) - 1 if len(steps) > 1 else 0
    expected = seen.expected_before(steps - pause)
    # The likeliest start, before which only a few strays are left.
    evidence = np.where(came <= np.ceil(_STRAYS * expected), expected + came * np.log(_STRAYS), 0)
    start = int(steps[best := evidence.argmax()])
    if evidence[best] > _SURELY_MISSED and seen.may_lack(expected[best], first := start - min(seen.by_age)):
        if not profile.by_step:
            return seen.first_without_lack(first)
        # Retention may have taken the first hours of the oldest day, too.
        before_it = window.part_of_step(min(profile.instants)) if best == 0 else 0
        return first + bool(before_it / (1 - before_it) * by_step[start] > _SURELY_MISSED)
    oldest = int(steps[0]) if profile.by_step else BEFORE_ALL
    has_no_chance = window.length is not None and seen.steps[0] + window.length < oldest
    return oldest - (window.length or 0) if has_no_chance else None


class _Predictions(NamedTuple):
    """Arrays have an entry for each step that has rows, the oldest first."""

    steps: Ints
    rows: Ints
    matched: Ints
    is_closed: Bools
    by_age: Counter[int]  # the rows whose label came at that age

    @classmethod
    def of(cls, stats: ScanStats, window: LabelWindow) -> Self | None:
        dated = {key: count for key, count in stats.items() if window.step_of(key.period) != UNDATED}
        rows, matched, by_age = Counter[int](), Counter[int](), Counter[int]()
        for key, count in dated.items():
            if key.kind in ("label", MATCHED):
                (matched if key.kind == MATCHED else rows)[window.step_of(key.period)] += count.rows
        for key, count in lowest_of_periods(
            {key: dated[key] for key in dated if key.kind == AGE}, _AGES_KEPT
        ).items():
            by_age[int(key.subject or 0)] += count.rows
        if not rows:
            return None
        steps, sizes, labels = np.array([(step, rows[step], matched[step]) for step in sorted(rows)]).T
        return cls(steps, sizes, labels, steps <= window.closed_through, by_age)

    def expected_before(self, steps: Ints) -> Floats:
        """How many labels would have come before each step, if they took as long as the others do."""
        rows_before, expected = offsets_of(self.rows), np.zeros(len(steps))
        for age, labels in self.by_age.items():
            expected += rows_before[np.searchsorted(self.steps, steps - age)] * (labels / rows_before[-1])
        return expected

    def may_lack(self, missed: float, first: int) -> bool:
        """False if the rows before that step clearly have their share, as when labels come in batches."""
        is_before = self.steps < first
        usual = self.rows[is_before].sum() * self._rate_from(first)
        noise = np.sqrt(2 * usual)
        return bool(usual - self.matched[is_before].sum() > min(missed / 2, missed - 3 * noise))

    def first_without_lack(self, first: int) -> int:
        """Labels that were deleted by their date thin out the next days too."""
        expected = self.rows * self._rate_from(first)
        is_usual = (self.steps >= first) & (self.matched >= expected - np.sqrt(expected))
        return int(self.steps[is_usual.argmax()]) if is_usual.any() else first

    def _rate_from(self, first: int) -> float:
        is_later = self.steps >= first
        is_later &= self.is_closed | ~(is_later & self.is_closed).any()
        return float(self.matched[is_later].sum() / max(self.rows[is_later].sum(), 1))
