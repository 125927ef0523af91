"""Labels that exist only for some rows, as a conversion does only for clicks.

A label is nested in another if no row has it where the other is negative. Such rows are then not its own.
"""

import json
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from binmetrics_spark.counts.arrays import Ints
from binmetrics_spark.counts.rows import Status, Statuses
from binmetrics_spark.heads import Heads


def without_undefined(statuses: Mapping[str, Statuses], heads: Heads) -> dict[str, Statuses]:
    """From each label's status, the same with the rows ignored for which it cannot exist."""
    found = dict(statuses)
    for label, status in statuses.items():
        if (is_null := status == Status.UNLABELLED.value).any():
            outer = (other for other in statuses if (label, other) not in heads.unnested_labels)
            is_undefined = is_null & np.any(
                [statuses[other] == Status.NEGATIVE.value for other in outer], axis=0
            )
            found[label] = np.where(is_undefined, np.int8(Status.IGNORED), status)
    return found


def evidence_of(statuses: Mapping[str, Statuses], rows: Ints | slice) -> Iterator[str]:
    """For each label, as JSON: the others that are negative where it has a value, and where it is NULL."""
    table, names = np.array([status[rows] for status in statuses.values()]), np.array([*statuses], object)
    negatives, is_null = (
        (table == Status.NEGATIVE.value).T.astype(np.float32),
        table == Status.UNLABELLED.value,
    )
    meetings = (rows_of.astype(np.float32) @ negatives > 0 for rows_of in (~is_null, is_null))
    for label, with_value, with_null in zip(names, *meetings, strict=True):
        yield json.dumps([label, names[with_value].tolist(), names[with_null].tolist()])


def unnested_labels(evidence: Iterable[str], heads: Heads) -> tuple[tuple[str, str], ...]:
    """Only the pairs for which it matters, or once did, since a change takes a recount."""
    unnested, matter = set[tuple[str, str]](), {*heads.unnested_labels}
    for label, with_value, with_null in map(json.loads, evidence):
        unnested.update((label, other) for other in with_value)
        matter.update((label, other) for other in with_null)
    return tuple(sorted(pair for pair in unnested & matter if {*pair} <= {*heads.label}))
