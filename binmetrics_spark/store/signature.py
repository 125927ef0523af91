"""The settings that shaped some counts, and what those counts are good for under other settings."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from binmetrics_spark.counts.labels import LabelRule, spellings_matter
from binmetrics_spark.counts.restating import lacking_models
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import FIELDS, Counted, Settings

_SHAPING = [name for name, field in FIELDS.items() if field.metadata["counts"] != Counted.REUSE]


@dataclass(frozen=True)
class Signature:
    text: str  # JSON

    @classmethod
    def of(cls, plan: Plan, places: Iterable[str] = ()) -> Self:
        """`places` are the absolute paths of the input."""
        values = {name: plan.settings.stored(name) for name in _SHAPING}
        rule = LabelRule.of(replace(plan.heads, distinct_classes=()))
        for name in ("positive", "negative"):
            values[name] = sorted(text or "" for text in getattr(rule, name))
        values |= {
            "where": plan.reading.condition,
            "blocked": plan.blocking,
            "id": plan.joining.id if plan.joins_labels else (),  # for `deduplicate` alone, see `reading_of`
            "baseline": plan.heads.baseline if plan.heads.shadow_models else None,
            "inputs": [name for name in (input_name(plan.settings), ", ".join(sorted(places))) if name],
        }
        return cls(json.dumps(values, default=_literal_as_json))

    @cached_property
    def values(self) -> dict[str, Any]:
        """A setting that is newer than the counts had its default."""
        return {**json.loads(Signature.of(Plan()).text), **json.loads(self.text)}

    @cached_property
    def plan(self) -> Plan:
        return Plan.of_json(self.text)

    def with_input_of(self, now: "Signature") -> "Signature":
        inputs = now.values["inputs"]
        return (
            self
            if self.values["inputs"] == inputs
            else Signature(json.dumps(self.values | {"inputs": inputs}))
        )

    def changes(self, now: "Signature") -> list[str]:
        """The settings that differ."""
        then = self.values
        if (
            then["score_element"] is None
            and now.plan.heads.score_element == LabelRule.of(now.plan.heads).element
        ):
            then = then | {"score_element": now.plan.heads.score_element}  # naming the guess changes nothing
        return [name for name in _SHAPING if then[name] != now.values[name]]

    def conflicts(self, now: "Signature", across_inputs: bool) -> list[str]:
        """The changes that make its counts answer another question, so that the two cannot be added."""
        found = [name for name in self.changes(now) if FIELDS[name].metadata["counts"] == Counted.SET_ASIDE]
        before, after = self.plan.heads, now.plan.heads
        # Heads may be added and removed. But classes in another order say that the old one was wrong.
        may_change = {
            "label": {*before.label} & {*after.label},
            "classes": before.classes and after.classes[: len(before.classes)] == before.classes,
        }
        found = [name for name in found if not may_change.get(name)]
        if not found and lacking_models(before, after) == {*after.models}:
            found = [name for name in self.changes(now) if name in ("label", "score", "prediction")]
        is_same_input = across_inputs or {*self.values["inputs"]} & {*now.values["inputs"]}
        return found if is_same_input else [*found, "input"]


def input_name(settings: Settings) -> str:
    """A frame has none, so it is taken for other data on every run, unless `keep_expired` says otherwise."""
    name = (settings.table or "").casefold() or ", ".join(sorted(map(os.path.normpath, settings.input)))
    return name or "a frame" * bool(settings.keep_expired)


def reading_of(plan: Plan) -> str:
    """How rows are read, beyond the signature. A change recounts what is in the input, and keeps history.

    It is empty, as in counts of format version 2, only for settings with which that version read them right.
    """
    rule = LabelRule.of(plan.heads)
    if unnested := plan.heads.unnested_labels:
        return ascii(
            [unnested, reading_of(replace(plan, inferred=plan.inferred._replace(unnested_labels=())))]
        )
    if plan.joining.deduplicate:
        return ascii([plan.joining.id_columns, reading_of(plan.changed(deduplicate=False))])
    guesses = plan.heads.score_element is None and bool(plan.heads.score and (rule.positive or rule.negative))
    types = sorted(pair for pair in plan.reading.column_types.items() if pair[0] not in plan.heads.score)
    if not (
        plan.settings.where or spellings_matter(plan.heads) or plan.joining.joins_labels or guesses or types
    ):
        return ""
    classes = (sorted(filter(None, names)) for names in (rule.distinct, rule.positive, rule.negative))
    return ascii([plan.reading.condition, types, *classes])


def _literal_as_json(value: Decimal | date) -> float | str:
    """As format version 2 has the literals of `where`, so that its history still fits."""
    return float(value) if isinstance(value, Decimal) else str(value)
