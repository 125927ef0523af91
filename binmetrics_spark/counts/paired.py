"""Two models on the rows that both scored."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.losses import LOSSES, probabilities
from binmetrics_spark.counts.rows import ModelRows, Rows, Status
from binmetrics_spark.plan import Head


class Side(NamedTuple):
    """One of the two scores of a comparison, counted as a model of its own."""

    challenger: str
    is_baseline: bool

    @property
    def model(self) -> str:
        return json.dumps(self)

    @classmethod
    def of(cls, model: str) -> "Side":
        return cls(*json.loads(model))


def without_unscored(rows: Rows, names: Collection[str]) -> Rows:
    """A NULL score of these models is no fault: a challenger often sees only part of the traffic."""

    def without(model: ModelRows) -> ModelRows:
        is_unscored = model.status == Status.NULL_SCORE
        return replace(model, status=np.where(is_unscored, np.int8(Status.IGNORED), model.status))

    return replace(rows, models={name: without(m) if name in names else m for name, m in rows.models.items()})


def paired(rows: Rows, head: Head, with_differences: bool) -> Rows:
    baseline, *challengers = head.scored_models
    models = {}
    for challenger in challengers:
        old, new = rows.models[baseline], rows.models[challenger]
        status = np.maximum(old.status, new.status)
        status[status == Status.UNLABELLED] = Status.IGNORED
        if with_differences:
            new = replace(new, extras=_differences(new, old, status == Status.POSITIVE, rows, head))
        models[Side(challenger, True).model] = replace(old, status=status)
        models[Side(challenger, False).model] = replace(new, status=status, baseline=old)
    return replace(rows, models=models)


def _differences(
    new: ModelRows, old: ModelRows, is_positive: Bools, rows: Rows, head: Head
) -> dict[str, Floats]:
    """Per row, the new loss minus the old: weighted, and as the two moments that its variance needs."""

    def outcomes(model: ModelRows) -> dict[str, Floats]:
        assert model.scores is not None
        probability, label = probabilities(model.scores, head), is_positive.astype(np.float64)
        return {name: loss(probability, label) for name, loss in LOSSES.items()}

    before = outcomes(old)
    extras: dict[str, Floats] = {}
    weight, squares = (rows.weights.values, rows.weights.squares) if rows.weights else (1.0, 1.0)
    for name, after in outcomes(new).items():
        change = after - before[name]
        extras |= {
            f"{name}_change": weight * change,
            f"{name}_first": squares * change,
            f"{name}_second": squares * change**2,
        }
    return extras


def side_of(group: Group, is_baseline: bool) -> Group:
    return group._replace(model=Side(Side.of(group.model).challenger, is_baseline).model)


def of_challenger(group: Group) -> Group:
    return group._replace(model=Side.of(group.model).challenger)
