"""A head for each class of logged decisions, from their matrix. So `monitor` needs no `classes` for them."""

from dataclasses import replace
from typing import Any

import numpy as np

from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.heads import Heads


def with_class_heads(counts: Counts[Group], heads: Heads) -> Counts[Group]:
    of_classes = (
        own.renamed([group._replace(model=heads.model_of(name, group.model)) for group in counts.keys])
        for name, own in zip(heads.classes, _against_the_rest(counts, heads), strict=True)
    )
    return Counts.concat([counts, *of_classes])


def _against_the_rest(counts: Counts[Any], heads: Heads) -> list[Counts[Any]]:
    place = {name: at for at, name in enumerate(heads.classes)}
    # [Weights, squares] x classes x keys x [negative, positive] x [passed, flagged].
    # One more class takes those that have no head.
    cells = np.zeros((2, len(place) + 1, len(counts), 2, 2))
    totals = np.zeros((2, 1, len(counts)))
    for row, pairs in enumerate(counts.class_pairs):
        for (actual, predicted), amounts in pairs.items():
            totals[:, 0, row] += amounts
            cells[:, place.get(actual, -1), row, Status.POSITIVE, int(actual == predicted)] += amounts
            if actual != predicted:
                cells[:, place.get(predicted, -1), row, Status.NEGATIVE, 1] += amounts
    cells[..., Status.NEGATIVE, 0] = np.maximum(totals - cells.sum(axis=(-2, -1)), 0)
    buckets = _against_the_rest(counts.buckets.parts, heads) if counts.buckets else []
    found = []
    for at in place.values():
        sums = dict(counts.sums)
        for name, table in zip(("weights", "squares"), cells[:, at], strict=True):
            sums[name] = sums[name].copy()
            sums[name][:, : Status.UNLABELLED, [0, -1]] = table
        own = counts.buckets and replace(counts.buckets, parts=buckets[at])
        found.append(replace(Counts.of(counts.keys, sums), buckets=own))
    return found
