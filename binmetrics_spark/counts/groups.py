"""How groups are named, and which groups a counted cell belongs to."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

ALL = "all"
NULL = "__HIVE_DEFAULT_PARTITION__"

_ESCAPED_BY_HIVE = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]""")


class Group(NamedTuple):
    """The key of every result table."""

    model: str
    segment: str
    grain: str
    period: str


class Cell(NamedTuple):
    """The finest unit that is counted and stored. Within one slicing, each row falls in one cell."""

    partition: str
    model: str
    slicing: int
    segment: str
    period: str


class BucketCell(NamedTuple):
    """The rows of a cell whose units fall in one bucket."""

    partition: str
    model: str
    slicing: int
    segment: str
    period: str
    bucket: int


def segments_of(slicing: int, segment: str) -> list[str]:
    """The segments that a cell adds to. Every slicing covers all rows, so only the first feeds the total."""
    return [segment, ALL] if slicing == 0 and segment != ALL else [segment]


def segment_name(columns: Sequence[str], values: Iterable[str | None]) -> str:
    pairs = zip(columns, values, strict=True)
    return "/".join(
        f"{_escape(column)}={NULL if value is None else _escape(value)}" for column, value in pairs
    )


@lru_cache(maxsize=1 << 16)
def segment_values(segment: str) -> dict[str, str | None]:
    """The columns and values of a segment's name, or of a Hive partition's path. Do not change the result."""
    pairs = (part.partition("=") for part in segment.split("/") if "=" in part)
    return {unquote(column): None if value == NULL else unquote(value) for column, _, value in pairs}


def _escape(text: str) -> str:
    escaped = _ESCAPED_BY_HIVE.sub(lambda match: f"%{ord(match[0]):02X}", text)
    return "%5F" + escaped[1:] if escaped == NULL else escaped
