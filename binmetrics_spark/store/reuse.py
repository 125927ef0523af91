"""Which stored counts still hold, and what happens to those of partitions that are gone."""

import json
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from binmetrics_spark.counts.labels import class_name
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.errors import DamagedCountsError, OutputError, counted, log, some
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.commits import RunRow
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest, Partition, load_manifest

_DISCARD = "or discard it with --no-keep-expired"


def signature_of(settings: Settings) -> dict[str, Any]:
    signature = {f.name: getattr(settings, f.name) for f in fields(settings) if f.metadata["recounts"]}
    for name in ("positive", "negative"):
        signature[name] = sorted({class_name(text) or "" for text in getattr(settings, name)})
    return dict(json.loads(json.dumps(signature)))


def earlier_manifest(run: RunFolders, row: RunRow, settings: Settings) -> Manifest | None:
    try:
        return load_manifest(run)
    except DamagedCountsError as error:
        if Settings.of_json(row["settings"]).keep_expired and settings.keep_expired is not False:
            raise OutputError(f"{error}, and it may list expired history. Restore it, {_DISCARD}") from None
        log.warning("%s; recounting everything", error)
        return None


def reusable(
    manifest: Manifest,
    row: RunRow,
    fingerprints: Mapping[str, str],
    damaged: Collection[str],
    settings: Settings,
) -> dict[str, Partition]:
    """The partitions whose files are unchanged, and the expired ones that are to be kept."""
    counted_with = signature_of(Settings()) | manifest.signature  # a newer setting had its default
    changed = [name for name, value in signature_of(settings).items() if counted_with[name] != value]
    history = _history(manifest, Settings.of_json(row["settings"]), fingerprints, settings)
    if history and changed:
        raise OutputError(
            f"{_described(history)} was counted with another {some(changed)}, and cannot be recounted. "
            f"Undo the change, use another output folder, {_DISCARD}"
        )
    lost = {name: found for name, found in history.items() if not set(found.chunks).isdisjoint(damaged)}
    if lost:
        raise OutputError(f"{_described(lost)} is damaged. Restore the folder `counts`, {_DISCARD}")
    if changed:
        log.info("recounting everything, because these settings changed: %s", some(changed))
    if changed or settings.full:
        return history
    needs_hours = PeriodRule(settings).hourly
    unchanged = {
        name: replace(found, expired=False)
        for name, found in manifest.partitions.items()
        if found.fingerprint and found.fingerprint == fingerprints.get(name)
    }
    if by_day := [name for name, found in unchanged.items() if needs_hours and not found.hourly]:
        log.info("recounting %s, because the grain changed to hours", counted(len(by_day), "partition"))
    if broken := [name for name, found in unchanged.items() if not set(found.chunks).isdisjoint(damaged)]:
        log.warning("recounting %s whose stored counts are damaged", counted(len(broken), "partition"))
    return history | {name: unchanged[name] for name in unchanged.keys() - {*by_day, *broken}}


def _history(
    manifest: Manifest, before: Settings, fingerprints: Mapping[str, str], settings: Settings
) -> dict[str, Partition]:
    # A folder that was split into subfolders, or the reverse, is replaced and has not expired.
    present = {name for name, fingerprint in fingerprints.items() if fingerprint}
    above = {folder for name in present for folder in _folders_above(name)}
    gone = {
        name: found
        for name, found in manifest.partitions.items()
        if found.fingerprint and name not in present
        if found.expired or not (name in above or present.intersection(_folders_above(name)) - {""})
    }
    if not gone:
        return {}
    if settings.keep_expired is None and (before.keep_expired or any(p.expired for p in gone.values())):
        raise OutputError(f"the output holds {_described(gone)}. Keep it with --keep-expired, {_DISCARD}")
    if not settings.keep_expired:
        log.warning("discarded %s; --keep-expired would keep it", _described(gone))
        return {}
    same_input = (before.input, before.table) == (settings.input, settings.table)
    if not (same_input or all(found.expired for found in gone.values())):
        raise OutputError(
            f"the input has changed, so {_described(gone)} might be counted twice. "
            f"Go back to the earlier input, use another output folder, {_DISCARD}"
        )
    return {name: replace(found, expired=True) for name, found in gone.items()}


def _folders_above(partition: str) -> list[str]:
    names = partition.split("/")
    return ["/".join(names[:depth]) for depth in range(len(names))] if partition else []


def _described(history: Collection[str]) -> str:
    names = some((name or "the top folder" for name in sorted(history)), 3)
    return f"the history of {counted(len(history), 'expired partition')} ({names})"
