"""Which stored counts still hold for the files and the settings of today."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from binmetrics_spark.counts.labels import class_name
from binmetrics_spark.counts.scan_stats import MODEL, rows_by_subject
from binmetrics_spark.errors import counted, log, warn
from binmetrics_spark.settings import FIELDS, Settings
from binmetrics_spark.store.manifest import Manifest, Partition


def signature_of(settings: Settings) -> dict[str, Any]:
    signature = {name: getattr(settings, name) for name, f in FIELDS.items() if f.metadata["recounts"]}
    for name in ("positive", "negative"):
        signature[name] = sorted({class_name(text) or "" for text in getattr(settings, name)})
    signature |= {
        "where": settings.condition,
        "baseline": settings.baseline if settings.shadow_models else None,
    }
    return dict(json.loads(json.dumps(signature)))


def changed_settings(manifest: Manifest, settings: Settings) -> list[str]:
    """Those that need a recount."""
    counted_with = signature_of(Settings()) | manifest.signature  # a newer setting had its default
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
    if broken := unchanged.keys() & damaged:
        warn("recounting %s whose stored counts are damaged", counted(len(broken), "partition"))
    return {name: unchanged[name] for name in unchanged.keys() - {*by_day, *outdated, *broken}}
