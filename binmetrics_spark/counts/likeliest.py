"""The head of all classes together: each row's likeliest class, and how its actual class fared."""

from collections.abc import Sequence

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Codes, Floats, cache_sized
from binmetrics_spark.counts.categorical import Categorical
from binmetrics_spark.counts.losses import log_loss
from binmetrics_spark.counts.rows import ModelRows, Statuses
from binmetrics_spark.heads import ALL_CLASSES

TOP_RANKS = (2, 5)
CLASS_LOSS, IMPROPER = "class_loss", "improper"
CLASS_TERMS = (CLASS_LOSS, IMPROPER, *(f"top_{rank}" for rank in TOP_RANKS))
# Probabilities that were rounded for the log may miss a sum of 1 by so much.
_ROUNDING = 0.05


def of_all_classes(
    scores: Sequence[Floats], status: Statuses, actual: Codes, classes: Sequence[str]
) -> ModelRows:
    """`actual` is the place of each row's class. Ties go as in NumPy's `argmax` and scikit-learn's top k."""
    places = np.arange(len(classes), dtype=np.min_scalar_type(len(classes)))[:, None]
    likeliest, ahead = np.empty((2, len(status)), places.dtype)
    own, is_improper = np.empty(len(status)), np.empty(len(status), bool)
    for rows in cache_sized(len(status), at_least=1024, width=len(classes)):
        table, place = np.stack([of_class[rows] for of_class in scores]), actual[rows]
        likeliest[rows] = len(classes) - 1 - ((table == table.max(axis=0)) * places[::-1]).max(axis=0)
        own[rows] = table[place, np.arange(len(place))]
        is_ahead = (table > own[rows]) | ((table == own[rows]) & (places > place.astype(places.dtype)))
        ahead[rows] = is_ahead.sum(axis=0, dtype=places.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            is_improper[rows] = (table.min(axis=0) < 0) | ~(np.abs(table.sum(axis=0) - 1) <= _ROUNDING)
    terms: list[Floats | Bools] = [log_loss(own, 1.0), is_improper, *(ahead < rank for rank in TOP_RANKS)]
    return ModelRows(
        status,
        prediction=Categorical(likeliest.astype(np.int32), classes),
        terms=dict(zip(CLASS_TERMS, terms, strict=True)),
        head=ALL_CLASSES,
    )
