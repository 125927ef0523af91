"""Which stored counts still hold for the files and the settings of today."""

import json
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from binmetrics_spark.counts.labels import class_name
from binmetrics_spark.errors import counted, log
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.manifest import Manifest, Partition


def signature_of(settings: Settings) -> dict[str, Any]:
    signature = {f.name: getattr(settings, f.name) for f in fields(settings) if f.metadata["recounts"]}
    for name in ("positive", "negative"):
        signature[name] = sorted({class_name(text) or "" for text in getattr(settings, name)})
    return dict(json.loads(json.dumps(signature)))


def changed_settings(manifest: Manifest, settings: Settings) -> list[str]:
    """Those that need a recount."""
    counted_with = signature_of(Settings()) | manifest.signature  # a newer setting had its default
    return [name for name, value in signature_of(settings).items() if counted_with[name] != value]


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
        log.warning("recounting %s whose stored counts are damaged", counted(len(broken), "partition"))
    return {name: unchanged[name] for name in unchanged.keys() - {*by_day, *outdated, *broken}}
