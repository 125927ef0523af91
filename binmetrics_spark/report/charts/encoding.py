"""Numbers as short JSON, which has no NaN and no infinity."""

import math
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from numpy.typing import ArrayLike

Json = dict[str, Any]
Numbers = list[float | None]


def rounded(values: ArrayLike, digits: int = 6) -> Numbers:
    """The page rounds again for the reader, and from fewer digits it would often differ from the summary."""
    return [
        _short(float(f"{value:.{digits}g}")) if math.isfinite(value) else None
        for value in np.asarray(values, float).tolist()
    ]


def counts(values: ArrayLike) -> Numbers:
    """Whole counts keep every digit. Sums of weights lose their rounding noise."""
    amounts = np.asarray(values, float)
    return rounded(amounts, 17 if np.array_equal(amounts, np.round(amounts), equal_nan=True) else 10)


def as_script_data(data: object) -> str:
    """JSON with no character that could end the element around it."""
    return htmlsafe_json_dumps(data, separators=(",", ":"), allow_nan=False)


def _short(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
