"""Hypothesis inputs for the core, and settings that make every run try the same ones."""

from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


PROBABILITIES = st.one_of(st.floats(0, 1), st.integers(0, 10).map(lambda tenths: tenths / 10))
ANY_SCORES = st.one_of(PROBABILITIES, st.floats(-5, 5), st.floats(allow_nan=False, allow_infinity=False))
WHOLE_WEIGHTS = st.integers(1, 5).map(float)
REAL_WEIGHTS = st.floats(0.01, 100)


class Sample(NamedTuple):
    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None


@st.composite
def samples(draw, scores=ANY_SCORES, weights=REAL_WEIGHTS, both_classes=True):
    """About half of them have weights."""
    size = draw(st.sampled_from([2, 3, 5, 10, 20, 40] if both_classes else [1, 2, 3, 10, 30]))

    def column(values):
        return np.array(draw(st.lists(values, min_size=size, max_size=size)))

    labels = column(st.integers(0, 1))
    if both_classes:
        labels[0] = 1 - labels[1]
    return Sample(labels, column(scores), column(weights) if draw(st.booleans()) else None)
