"""Whether two folders' names may stand for the same rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import lru_cache
from urllib.parse import unquote

from binmetrics_spark.counts.periods import AS_IS, PeriodRule, grain_of
from binmetrics_spark.settings import Settings

_DATE = re.compile(r"(?<!\d)(20\d\d)\D?(0[1-9]|1[0-2])\D?([0-3]\d)")


def look_alike(one: str, other: str) -> bool:
    """The same values in other folders or spellings, or those of one among the other's."""
    return bool(Lookalikes([other], [one]).of(one))


def name_other_dates(one: str, other: str) -> bool:
    left, right = ({*_DATE.findall(unquote(folder))} for folder in (one, other))
    return not (left <= right or right <= left)


class Lookalikes:
    """An index of `folders`, because thousands may leave and arrive in one night."""

    def __init__(self, folders: Collection[str], to_look_up: Collection[str]) -> None:
        self._layouts = {frozenset(_values(folder)) for folder in (*folders, *to_look_up)}
        self._by_all: dict[Hashable, list[str]] = defaultdict(list)
        self._by_some: dict[Hashable, list[str]] = defaultdict(list)
        for folder in folders:
            self._by_all[frozenset(_values(folder).items())].append(folder)
            self._by_all[tuple(_values(folder).values())].append(folder)
            for values in self._subsets(folder):
                self._by_some[values].append(folder)

    def of(self, folder: str) -> set[str]:
        values = _values(folder)
        found = {
            name for key in (tuple(values.values()), *self._subsets(folder)) for name in self._by_all[key]
        }
        found.update(self._by_some[frozenset(values.items())])
        return {name for name in found if not name_other_dates(folder, name)}

    def _subsets(self, folder: str) -> Iterator[Hashable]:
        values = _values(folder)
        for columns in self._layouts:
            if columns <= values.keys():
                yield frozenset((column, values[column]) for column in columns)


@lru_cache(maxsize=1 << 16)
def _values(folder: str) -> dict[str | int, str]:
    """By column, or by position where a folder names none. Such folders on top, as `v1` is, are left out."""
    parts = [part.rpartition("=") for part in folder.split("/") if part]
    rule = PeriodRule(Settings(grain=("hour",)))
    texts = [rule.of_text(unquote(text)) for _, _, text in parts]
    first = next((at for at, part in enumerate(parts) if part[0] or grain_of(texts[at]) != AS_IS), 0)
    return {
        parts[at][0].casefold() or at - first: texts[at].lstrip("0").casefold()
        for at in range(first, len(parts))
    }
