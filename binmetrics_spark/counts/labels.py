"""Which label values are positive. Tasks apply the rule blindly; the driver validates all values together."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from binmetrics_spark.counts.rows import Status
from binmetrics_spark.errors import InputError, counted, quoted, some, warn
from binmetrics_spark.heads import Heads

OTHERS = "*"
_SPELLINGS = {"true": "1", "false": "0", "": None, "nan": None}
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d*)?")
_SIGNS = {"-1", "0", "1"}
_NUMBERS, _NAN = "0", "nan"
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
    # Where `class_name` would lose classes. "a" keeps "a" and "A" apart, `_NUMBERS` "250.1" and "250.10",
    # and `_NAN` makes that text a class.
    distinct: frozenset[str] = frozenset()

    @classmethod
    def of(cls, heads: Heads) -> Self:
        named = [text.strip() for text in (*heads.positive, *heads.negative)]
        on_both_sides = {*map(class_name, heads.positive)} & {*map(class_name, heads.negative)}
        evidence = [text for text in named if class_name(text) in {None, *on_both_sides} - _SIGNS]
        distinct = frozenset(
            {*heads.distinct_classes, *_kept_apart([*evidence, *map(str.strip, heads.classes)])}
        )
        name = cls(frozenset(), frozenset(), distinct).name
        return cls(frozenset(map(name, heads.positive)), frozenset(map(name, heads.negative)), distinct)

    def name(self, text: str | None) -> str | None:
        """Its class. None means unlabelled."""
        name, written = class_name(text), (text or "").strip()
        if name is None:
            return _NAN if written and _NAN in self.distinct else None
        return written if _family(name) in self.distinct else name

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

    @property
    def element(self) -> int | None:
        """Of a vector of two scores, the positive class's, if the classes are 0 and 1."""
        if self.positive <= {"1"} and self.negative <= {"0", "-1", OTHERS}:
            return 1
        return 0 if self.positive <= {"0"} and self.negative <= {"1", OTHERS} else None

    def splits_in_two(self, names: set[str]) -> bool:
        """Whether `status` had at most one value to guess at."""
        if self.positive or self.negative:
            return bool(self.positive and self.negative) or len(names - self.positive - self.negative) <= 1
        return any(names <= pair for pair in _INFERRED_PAIRS)


def spellings_matter(heads: Heads) -> bool:
    """Whether `distinct_classes` could change a result. Other jobs are spared counting the spellings."""
    has_fractions = any(map(_is_fraction, (*heads.positive, *heads.negative)))
    return (bool(heads.prediction) or has_fractions) and not heads.names


def distinct_classes(labels: Set[str], by_model: Collection[Set[str]], heads: Heads) -> tuple[str, ...]:
    """For `LabelRule`, from all spellings. In a log of many classes, each of a model's is a class."""
    if heads.classes:
        return ()
    rule = LabelRule.of(replace(heads, distinct_classes=()))
    names = {*filter(None, map(rule.name, chain(labels, *by_model)))}
    # Labels are typed in many ways, but nobody writes one fraction with and without a last 0.
    distinct = _kept_apart(filter(_is_fraction, labels))
    if not (names <= _SIGNS or (len(names) == 2 and rule.splits_in_two(names))):
        distinct.update(*map(_kept_apart, by_model))
    return tuple(sorted(distinct - {_NAN} if _are_numbers(names) else distinct))


def warn_of_spellings(labels: Set[str], by_model: Collection[Set[str]], heads: Heads) -> None:
    """Where the log leaves it open what a spelling means."""
    rule, predictions = LabelRule.of(heads), {*chain(*by_model)}
    actual, predicted = ({*filter(None, map(rule.name, side))} for side in (labels, predictions))
    if _NAN in predicted - rule.positive - rule.negative:
        warn('the text "nan" counts as a class, because it is predicted. Store a missing value as NULL')
    elif _NAN in labels and _NAN not in actual and len(actual) > 2 and not _are_numbers(actual):
        warn('the label "nan" counts as missing, because it is never predicted')
    label_like = {class_name(name): name for name in sorted(actual)}
    if unmatched := sorted(name for name in predicted - actual if class_name(name) in label_like):
        warn(
            "the prediction %s and the label %s count as different classes, because other classes here "
            "differ only in such details. If they are one class, spell it one way",
            *map(quoted, (unmatched[0], label_like[class_name(unmatched[0])])),
        )
    for spellings in by_model:
        ways = sorted(text for text in spellings if rule.name(text) in rule.positive - _SIGNS)
        if len({*map(rule.name, ways)}) < len(ways) and not {*ways} <= {*heads.positive}:
            warn(
                "the predictions %s all count as positive. If one is not, name it in --negative",
                some(map(quoted, ways)),
            )


def _is_fraction(text: str) -> bool:
    name = class_name(text) or ""
    return "." in name and bool(_NUMBER.fullmatch(name))


def _are_numbers(names: Set[str]) -> bool:
    """Among them, "nan" can only be a missing one."""
    return bool(names) and all(map(_NUMBER.fullmatch, names))


def _kept_apart(spellings: Iterable[str]) -> set[str]:
    ways = Counter(class_name(text) for text in {*spellings} if text)
    return {_family(name) if name else _NAN for name, number in ways.items() if number > 1 or not name}


def _family(name: str) -> str:
    """Where two codes spell one number, all numbers are codes."""
    return _NUMBERS if _NUMBER.fullmatch(name) else name


def validate_classes(labels: Mapping[str, int], predictions: Mapping[str, int], heads: Heads) -> bool:
    """Whether the classes are binary, given the rows of each value. Refuses if they must be but are not."""
    rule = LabelRule.of(heads)
    names = {*labels, *predictions}
    are_pairs = all(any({*side} <= pair for pair in _INFERRED_PAIRS) for side in (labels, predictions))
    if are_pairs and "0" in names and rule.status("0") == rule.status("-1") == Status.NEGATIVE:
        names -= {"-1"}  # the labels and the decisions each have their own name for the negative class
    if rule.splits_in_two(names):
        if rule.positive and labels and not rule.positive & names:
            warn(
                "no row has the positive label, so most metrics are undefined: %s. Check --positive",
                describe_values(heads.first_label, labels),
            )
        return True
    if heads.positives_only and predictions:
        raise InputError(
            f"{describe_values(heads.prediction, predictions)}. With `positives_only`, name both of its "
            "classes: --positive VALUE --negative VALUE"
        )
    found = describe_values(heads.first_label, labels)
    if predictions and not set(predictions) <= set(labels):
        found += f", and {describe_values(heads.prediction, predictions)}"
    rarest = min(labels or predictions, key=lambda name: (labels.get(name, 0), name))
    usual = [name for name in ("1" * (len(names) > 2), "yes", "y", "t", "positive") if name in names]
    example = shlex.quote([*heads.positive, *usual, rarest][0])
    if len(names) <= 2 and not rule.positive:
        advice = f"Say which is positive: --positive {example}"
    else:
        advice = f"Say which is positive and which negative: --positive {example} --negative VALUE"
        advice += f" (or --negative '{OTHERS}' for all others)"
    if len(heads.score) >= len(names) > 2:
        advice += ". If each class has a score, name them in that order with --classes"
    has_matrix = set(predictions) & set(labels) or len(names) <= 2 or not labels
    if heads.score or rule.positive or rule.negative or not predictions or not has_matrix:
        raise InputError(f"{found}. {advice}")
    if len(names) <= 2:
        warn(
            "no class is the positive one, so there is only accuracy and the confusion matrix: %s. %s",
            found,
            advice,
        )
    return False


def describe_values(column: str | None, rows: Mapping[str, int]) -> str:
    by_rows = sorted(rows, key=lambda name: (-rows[name], name))
    listed = some(f"{quoted(name)} ({counted(rows[name], 'row')})" for name in by_rows)
    return f"column {quoted(column or '')} has values {listed}" if rows else "no row is labelled"
