"""Which stored counts still hold for the files and the settings of today."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Any

from binmetrics_spark.counts.labels import LabelRule, spellings_matter
from binmetrics_spark.counts.scan_stats import MODEL, rows_by_subject
from binmetrics_spark.errors import counted, log, warn
from binmetrics_spark.settings import FIELDS, Inferred, Settings
from binmetrics_spark.store.manifest import Manifest, Partition


def signature_of(settings: Settings) -> dict[str, Any]:
    signature = {name: getattr(settings, name) for name, f in FIELDS.items() if f.metadata["recounts"]}
    rule = LabelRule.of(replace(settings, inferred=Inferred()))
    for name in ("positive", "negative"):
        signature[name] = sorted(text or "" for text in getattr(rule, name))
    signature |= {
        "where": settings.condition,
        "baseline": settings.baseline if settings.shadow_models else None,
    }
    return dict(json.loads(json.dumps(signature, default=_literal_as_json)))


def _literal_as_json(value: Decimal | date) -> float | str:
    """As format version 2 has the literals of `where`, so that its history still fits."""
    return float(value) if isinstance(value, Decimal) else str(value)


def reading_of(settings: Settings) -> str:
    """How rows are read, beyond the signature. A change recounts what is in the input, and keeps history.

    It is empty, as in counts of format version 2, only for settings with which that version read them right.
    """
    rule = LabelRule.of(settings)
    guesses = settings.score_element is None and bool(settings.score and (rule.positive or rule.negative))
    types = sorted(pair for pair in settings.column_types.items() if pair[0] not in settings.score)
    if not (settings.where or spellings_matter(settings) or settings.joins_labels or guesses or types):
        return ""
    return ascii(
        [
            settings.condition,
            types,
            *(sorted(filter(None, names)) for names in (rule.distinct, rule.positive, rule.negative)),
        ]
    )


def changed_settings(manifest: Manifest, settings: Settings) -> list[str]:
    """Those that need a recount."""
    counted_with = signature_of(Settings()) | manifest.signature  # a newer setting had its default
    if counted_with["score_element"] is None and settings.score_element == LabelRule.of(settings).element:
        counted_with["score_element"] = settings.score_element  # naming the guess changes nothing
    return [name for name, value in signature_of(settings).items() if counted_with[name] != value]


def outdated_partitions(manifest: Manifest, settings: Settings) -> set[str]:
    """Those that the changed settings concern. A model's new threshold leaves the days without it alone."""
    changed = changed_settings(manifest, settings)
    before = replace(settings, threshold=tuple(manifest.signature["threshold"]))
    if changed != ["threshold"] or before.most_thresholds != settings.most_thresholds:
        return set(manifest.partitions if changed else ())
    return {
        name
        for name, found in manifest.partitions.items()
        for model in (rows_by_subject(found.stats, MODEL) if settings.is_long else settings.score)
        if settings.has_scores(model) and before.thresholds_of(model) != settings.thresholds_of(model)
    }


def reusable(
    stored: Mapping[str, Partition], wanted: Mapping[str, Partition], damaged: Collection[str]
) -> dict[str, Partition]:
    """`wanted` describes the partitions as counting them now would. `damaged` names stored ones."""
    unchanged = {
        name: replace(stored[name], expired=False, listing=found.listing)
        for name, found in wanted.items()
        if found.fingerprint and name in stored and stored[name].fingerprint == found.fingerprint
    }
    if by_day := [name for name, found in unchanged.items() if wanted[name].hourly and not found.hourly]:
        log.info("recounting %s, because the grain changed to hours", counted(len(by_day), "partition"))
    if outdated := [name for name, found in unchanged.items() if {*wanted[name].sums} - {*found.sums}]:
        log.info("recounting %s whose stored counts predate a metric", counted(len(outdated), "partition"))
    if misread := [name for name, found in unchanged.items() if found.reading != wanted[name].reading]:
        log.info("recounting %s whose rows are now read differently", counted(len(misread), "partition"))
    if broken := unchanged.keys() & damaged:
        warn("recounting %s whose stored counts are damaged", counted(len(broken), "partition"))
    return {name: unchanged[name] for name in unchanged.keys() - {*by_day, *outdated, *misread, *broken}}
