"""Two models on the rows that both scored."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.losses import LOSSES
from binmetrics_spark.counts.rows import ModelRows, Rows, Status
from binmetrics_spark.settings import Settings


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


def without_unscored(rows: Rows) -> Rows:
    """A NULL score is no fault in a comparison: a challenger often sees only part of the traffic."""
    models = {
        name: replace(
            model, status=np.where(model.status == Status.NULL_SCORE, np.int8(Status.IGNORED), model.status)
        )
        for name, model in rows.models.items()
    }
    return replace(rows, models=models)


def paired(rows: Rows, settings: Settings, with_differences: bool) -> Rows:
    baseline, *challengers = settings.score
    models = {}
    for challenger in challengers:
        old, new = rows.models[baseline], rows.models[challenger]
        status = np.maximum(old.status, new.status)
        status[status == Status.UNLABELLED] = Status.IGNORED
        extras = _differences(new, old, status == Status.POSITIVE, rows) if with_differences else {}
        models[Side(challenger, True).model] = replace(old, status=status)
        models[Side(challenger, False).model] = replace(new, status=status, extras=extras)
    return replace(rows, models=models)


def _differences(new: ModelRows, old: ModelRows, is_positive: Bools, rows: Rows) -> dict[str, Floats]:
    """Per row, new minus old: weighted, and as the two moments that its variance needs."""

    def outcomes(model: ModelRows) -> dict[str, Floats]:
        assert model.scores is not None
        probability, label = np.clip(model.scores, 0, 1), is_positive.astype(np.float64)
        correct = (((model.scores >= threshold) == is_positive) * 1.0 for threshold in model.thresholds)
        losses = {name: loss(probability, label) for name, loss in LOSSES.items()}
        return losses | {f"accuracy_{index}": values for index, values in enumerate(correct)}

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
