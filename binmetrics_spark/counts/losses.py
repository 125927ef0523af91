"""The loss of one row, given its probability and whether it is positive (1) or not (0)."""

from collections.abc import Callable

import numpy as np

from binmetrics_spark.counts.arrays import Floats
from binmetrics_spark.heads import Heads

EPSILON = np.finfo(np.float64).eps


def corrected(scores: Floats, heads: Heads) -> Floats:
    """What a model that was trained on a share of the negatives would say of all of them."""
    if heads.negatives_kept_in_training == 1:
        return scores
    inside = np.clip(scores, 0, 1)
    return inside / (inside + (1 - inside) / heads.negatives_kept_in_training)


def probabilities(scores: Floats, heads: Heads) -> Floats:
    """Whether the scores are probabilities is decided on the merged histogram; here they only stay finite."""
    return np.clip(corrected(scores, heads), 0, 1)


def log_loss(probability: Floats, is_positive: Floats | float) -> Floats:
    # The actual class's probability, written so that a tiny one is not rounded away. In place, for speed.
    loss: Floats = probability - (1 - is_positive)
    np.abs(loss, out=loss)
    np.clip(loss, EPSILON, 1 - EPSILON, out=loss)
    np.log(loss, out=loss)
    return np.negative(loss, out=loss)


def brier(probability: Floats, is_positive: Floats | float) -> Floats:
    return (probability - is_positive) ** 2


LOSSES: dict[str, Callable[[Floats, Floats | float], Floats]] = {"log_loss": log_loss, "brier": brier}
