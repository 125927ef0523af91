"""Seeded score distributions that stress a histogram: name -> function(rows) -> (labels, scores)."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

Shape = Callable[[int], tuple[np.ndarray, np.ndarray]]


def _shape(
    seed: int, mean: float, spread: float, score_of: Callable, outliers: Callable | None = None
) -> Shape:
    """Draw z ~ N(mean, spread) and label ~ Bernoulli(sigmoid(z)); `outliers` replaces 1% of the scores."""

    def draw(rows: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(seed)
        z = random.normal(mean, spread, rows)
        labels = (random.random(rows) < expit(z)).astype(np.int32)
        scores = score_of(z)
        if outliers:
            replaced = random.random(rows) < 0.01
            scores[replaced] = outliers(random, int(replaced.sum()))
        return labels, scores

    return draw


SHAPES: dict[str, Shape] = {
    "rare": _shape(1, -8.5, 1.8, expit),
    "click-through": _shape(2, -4, 0.7, expit),
    "balanced": _shape(3, 0, 2, expit),
    "saturated": _shape(4, 0, 15, expit),
    "logit": _shape(5, -2, 2, lambda z: z),
    "narrow": _shape(6, -2, 2, lambda z: 0.5 + z / 10_000),
    "credit": _shape(7, -2, 2, lambda z: 600 + 30 * z),
    "tiny": _shape(8, -2, 2, lambda z: np.exp(10 * z - 200)),
    "zero-heavy": _shape(9, -2, 2, lambda z: np.where(z < -2, 0.0, expit(z))),
}

# A few widely spread scores use up the bins, and leave the bulk in too few.
HARD_SHAPES: dict[str, Shape] = {
    "long-tail": _shape(10, -1, 1, expit, lambda random, n: 10 ** random.uniform(-300, -1, n)),
    "spike": _shape(11, -1, 1, lambda z: 0.5 + z / 10_000, lambda random, n: random.random(n)),
}
