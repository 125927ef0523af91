"""From which day on a table of positives has all its labels.

Its oldest may have been deleted, or never collected, and their predictions would then pass for negatives. But
labels also take time to come, so the oldest is always later than the first prediction. Their ages tell the
two apart.
"""

from collections import Counter, defaultdict

import numpy as np

from binmetrics_spark.counts.arrays import Ints, enumerate_values
from binmetrics_spark.counts.categorical import DENSE_VALUES, Categorical, cross
from binmetrics_spark.counts.label_window import UNDATED, LabelWindow
from binmetrics_spark.counts.scan_stats import AGE, RowCount, ScanStats, StatKey

# Of each period. Later ones would make the statistics much larger, and add little.
_AGES_KEPT = 8
# Where this many labels are expected, the chance of seeing none is below 1%.
_SURELY_MISSED = 5


def age_stats(partition: Categorical[str], period: Categorical[str], age: Ints) -> ScanStats:
    """Of the rows that have a label."""
    codes, ages = enumerate_values(np.maximum(age, 0), DENSE_VALUES)
    found = cross(partition, period, Categorical(codes, ages.tolist())).rows_by_value()
    return _youngest(
        {StatKey(name, at, AGE, str(steps)): RowCount(rows, "") for (name, at, steps), rows in found.items()}
    )


def first_complete_step(stats: ScanStats, oldest_label: int | None, window: LabelWindow) -> int | None:
    """None if nothing speaks of missing labels. `oldest_label` is an instant, where labels have one."""
    rows, by_age, labelled = Counter[int](), Counter[int](), set()
    for key, count in stats.items():
        if key.kind == "label" and (step := window.step_of(key.period)) != UNDATED:
            rows[step] += count.rows
    for key, count in _youngest({key: count for key, count in stats.items() if key.kind == AGE}).items():
        if (step := window.step_of(key.period)) != UNDATED:
            by_age[int(key.subject or 0)] += count.rows
            labelled.add(step)
    if not rows or (oldest_label is None and not labelled):
        return None
    oldest = min(labelled) if oldest_label is None else window.step_at(oldest_label)
    # How many labels would have come before the oldest, if they took as long as the others do.
    steps = np.array(sorted(rows))
    rows_before = np.append(0, np.cumsum([rows[step] for step in steps.tolist()]))
    exposed = rows_before[np.searchsorted(steps, oldest - np.array([*by_age], np.int64))]
    if exposed @ np.array([*by_age.values()], float) / rows.total() > _SURELY_MISSED:
        # Retention may have taken the first hours of the oldest day, too.
        before_it = 0 if oldest_label is None else window.part_of_step(oldest_label)
        is_cut = before_it * by_age.total() / len(labelled) > _SURELY_MISSED
        return oldest - min(by_age) + is_cut
    return oldest - window.length if window.length is not None and steps[0] + window.length < oldest else None


def _youngest(ages: ScanStats) -> ScanStats:
    """They come out the same however the rows were cut into batches."""
    of_period = defaultdict(list)
    for key in sorted(ages, key=lambda key: int(key.subject or 0)):
        of_period[key.partition, key.period].append(key)
    return {key: ages[key] for keys in of_period.values() for key in keys[:_AGES_KEPT]}
