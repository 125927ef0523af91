"""The rows of `metrics` that are means over the classes. Tasks measure the classes, and the driver adds up.

A mean's interval is the mean of the classes' intervals. That holds however their errors are correlated.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from binmetrics_spark.counts.arrays import ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts, merge
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.scored_classes import MEANS
from binmetrics_spark.tables.building import Keys, TablePart, texts
from binmetrics_spark.tables.metric_rows import NO_LABELS, numbers_of, short_window_note

_NOT_ALL_DAYS = (
    "some classes lack the days that had already left the input when the class or the segment was added"
)
_NUMBERS = ("value", "value_min", "value_max", "ci_lower", "ci_upper")


def terms_of_means(inputs: MetricInput) -> Counts[Group]:
    """What some groups of one class add to those of all classes."""
    groups, heads = inputs.counts.keys, inputs.heads
    measured = {name: numbers_of(METRICS[name], inputs) for name in {mean.of for mean in MEANS.values()}}
    numbers = np.stack([measured[mean.of][: len(_NUMBERS)].T for mean in MEANS.values()], axis=1)
    is_defined = ~np.isnan(numbers[..., 0])
    by_support = np.array([mean.by_support for mean in MEANS.values()])
    weights = np.where(by_support, inputs.classes.hits[:, None], 1.0)
    sums = {
        "numbers": np.where(is_defined[..., None], numbers * weights[..., None], 0),
        "weights": weights * is_defined,
        "left_out": 1.0 * ((weights > 0) & ~is_defined),
        "classes": np.ones(len(groups)),
        "rows": inputs.counts.labelled_rows,
        "provisional": 1.0 * is_provisional(inputs),
        "gaps": np.array([*map(inputs.gaps.concern, groups)], float),
    }
    model = heads.of_all_classes(groups[0].model)
    return Counts.of([group._replace(model=model) for group in groups], sums)


def means_table(terms: Sequence[Counts[Group]], short_windows: Mapping[tuple[str, str], int]) -> TablePart:
    found = merge(sorted(terms, key=lambda part: part.keys), bins=2)
    found = found.take(
        np.array(sorted(range(len(found)), key=lambda row: (found.keys[row][2:], found.keys[row])))
    )
    sums, group_of_row = found.sums, np.repeat(np.arange(len(found)), len(MEANS))
    numbers = ratio(sums["numbers"], sums["weights"][..., None])

    def note(row: int, at: int, name: str) -> str | None:
        if not sums["weights"][row, at]:
            return METRICS[name].undefined if sums["rows"][row] else NO_LABELS
        if left_out := int(sums["left_out"][row, at]):
            return f"leaves out {left_out:,} of the classes, which have no value here"
        return short_window_note(found.keys[row], short_windows) or (
            _NOT_ALL_DAYS if sums["gaps"][row] else None
        )

    return Keys(found.keys).part(
        "metrics",
        group_of_row,
        metric=texts([*MEANS], np.tile(np.arange(len(MEANS)), len(found))),
        **{name: np.ascontiguousarray(numbers[..., at]) for at, name in enumerate(_NUMBERS)},
        note=[note(row, *mean) for row in range(len(found)) for mean in enumerate(MEANS)],
        provisional=(sums["provisional"] > 0)[group_of_row],
        n_rows=np.rint(sums["rows"] / sums["classes"]).astype(np.int64)[group_of_row],
    )
