"""How shares and thresholds are spelt, in the tables' messages and in every summary."""

import math

_MOST_DECIMALS = 8
_ROUNDING = 0.003  # 0.0997% is spelt as 0.10% is, since it rounds to that
_NEGLIGIBLE = 1e-12

MISSING = "(missing)"


def percents(*shares: float, extra_digits: int = 0) -> list[str]:
    """With the same decimals: enough to tell 0.12% from none, and 99.88% from all."""
    gaps = [min(abs(share), abs(1 - share)) for share in shares]
    smallest = min((gap for gap in gaps if gap > _NEGLIGIBLE), default=1)
    decimals = min(max(1, 1 - math.floor(math.log10(100 * smallest) + _ROUNDING)), _MOST_DECIMALS)
    return [
        f"{share:.{decimals + extra_digits if gap > _NEGLIGIBLE else 0}%}"
        for share, gap in zip(shares, gaps, strict=True)
    ]


def percent(share: float, extra_digits: int = 0) -> str:
    return percents(share, extra_digits=extra_digits)[0]


def all_digits(threshold: float) -> str:
    """A rounded threshold could flag other rows than the one whose counts stand beside it."""
    return repr(float(threshold)).removesuffix(".0")
