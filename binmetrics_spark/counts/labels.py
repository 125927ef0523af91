"""Which label values are positive. Tasks apply the rule blindly; the driver validates all values together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from binmetrics_spark.counts.rows import Status
from binmetrics_spark.errors import InputError, counted, quoted, some, warn
from binmetrics_spark.settings import Settings

OTHERS = "*"
_SPELLINGS = {"true": "1", "false": "0", "": None, "nan": None}
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d*)?")
_INFERRED_PAIRS = ({"0", "1"}, {"-1", "1"})


def class_name(text: str | None) -> str | None:
    """One spelling for each class: " TRUE ", "1.0" and "1" are all "1". None means unlabelled."""
    folded = (text or "").strip().casefold()
    if number := _NUMBER.fullmatch(folded):
        digits = number[1] + (number[2] or "").rstrip("0").rstrip(".")
        return f"-{digits}" if folded.startswith("-") and digits != "0" else digits
    return _SPELLINGS.get(folded, folded)


@dataclass(frozen=True)
class LabelRule:
    positive: frozenset[str | None]
    negative: frozenset[str | None]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            frozenset(map(class_name, settings.positive)), frozenset(map(class_name, settings.negative))
        )

    def status(self, name: str | None) -> Status:
        if name is None:
            return Status.UNLABELLED
        if name in self.positive:
            return Status.POSITIVE
        if name in self.negative or OTHERS in self.negative:
            return Status.NEGATIVE
        if self.positive:
            return Status.UNKNOWN_LABEL if self.negative else Status.NEGATIVE
        return Status.POSITIVE if self.negative or name == "1" else Status.NEGATIVE

    def name_of(self, status: Status) -> str:
        """For a positive or a negative row that no label value names, as under `positives_only`."""
        named = (self.positive if status == Status.POSITIVE else self.negative) - {OTHERS}
        candidates = [*sorted(filter(None, named)), str(int(status)), "0", "1", status.name.lower()]
        return next((name for name in candidates if self.status(name) == status), candidates[-1])

    def splits_in_two(self, names: set[str]) -> bool:
        """Whether `status` had at most one value to guess at."""
        if self.positive or self.negative:
            return bool(self.positive and self.negative) or len(names - self.positive - self.negative) <= 1
        return any(names <= pair for pair in _INFERRED_PAIRS)


def validate_classes(labels: Mapping[str, int], predictions: Mapping[str, int], settings: Settings) -> bool:
    """Whether the classes are binary, given the rows of each value. Refuses if they must be but are not."""
    rule = LabelRule.of(settings)
    names = {*labels, *predictions}
    if rule.splits_in_two(names):
        if rule.positive and labels and not rule.positive & names:
            warn("no row has the positive label: %s", describe_values(settings.label, labels))
        return True
    if settings.positives_only and predictions:
        raise InputError(
            f"{describe_values(settings.prediction, predictions)}. With `positives_only`, name both of its "
            "classes: --positive VALUE --negative VALUE"
        )
    found = describe_values(settings.label, labels)
    if predictions and not set(predictions) <= set(labels):
        found += f", and {describe_values(settings.prediction, predictions)}"
    rarest = min(labels or predictions, key=lambda name: (labels.get(name, 0), name))
    example = next(iter(settings.positive), "1" if "1" in names and len(names) > 2 else rarest)
    if len(names) <= 2 and not rule.positive:
        advice = f"Say which is positive: --positive {example}"
    else:
        advice = f"Say which is positive and which negative: --positive {example} --negative VALUE"
        advice += f" (or --negative '{OTHERS}' for all others)"
    has_matrix = set(predictions) & set(labels) or len(names) <= 2 or not labels
    if settings.score or rule.positive or rule.negative or not predictions or not has_matrix:
        raise InputError(f"{found}. {advice}")
    if len(names) <= 2:
        warn("only the metrics of the class matrix are computed: %s. %s", found, advice)
    elif {*labels} in _INFERRED_PAIRS and {*predictions} in _INFERRED_PAIRS:
        advice = "If -1 and 0 are one class: --positive 1 --negative 0 -1"
        warn("these count as three classes: %s. %s", found, advice)
    return False


def describe_values(column: str | None, rows: Mapping[str, int]) -> str:
    by_rows = sorted(rows, key=lambda name: (-rows[name], name))
    listed = some(f"{quoted(name)} ({counted(rows[name], 'row')})" for name in by_rows)
    return f"column {quoted(column or '')} has values {listed}" if rows else "no row is labelled"
