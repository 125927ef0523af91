"""What a scan found of the models and of `where`: its refusals, its warnings, and its columns of `runs`."""

from typing import Any

from binmetrics_spark.counts.scan_stats import MODEL, InputSummary, rows_by_subject
from binmetrics_spark.errors import SettingsError, alternatives, quoted, warn
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.manifest import Manifest


def review_log(run: Transaction, source: Source, manifest: Manifest, summary: InputSummary) -> dict[str, Any]:
    settings = source.settings
    if settings.model_column:
        _require_named_models(
            run, settings, {*(settings.paired_models or rows_by_subject(manifest.stats, MODEL))}
        )
    for model in settings.shadow_models:
        scored, rows = summary.rows_by_model[model], (settings.paired_models or {}).get(model, 0)
        if scored < rows:
            warn(
                "%s of the %s rows of %s are paired. The others have no score, or no row of %s with their id",
                *(f"{scored:,}", f"{rows:,}", quoted(model), quoted(settings.first_model)),
            )
        elif not scored:
            warn("%s has scored no row", quoted(model))
    return {"rows_filtered": manifest.filtered, "files_pruned": source.files_pruned} if settings.where else {}


def _require_named_models(run: Transaction, settings: Settings, found: set[str]) -> None:
    """A name that an earlier run has accepted is no misspelling, but a model that has been retired."""
    earlier = (Settings.of_json(row["settings"]) for row in run.earlier.values())
    accepted = {
        model for its in earlier if its.model_column == settings.model_column for model in its.named_models
    }
    for model, name in settings.named_models.items():
        if model not in found | accepted:
            advice = alternatives(model, sorted(found))
            raise SettingsError(
                f"`{name}` names the model {quoted(model)}, and column "
                f"{quoted(settings.model_column or '')} has no such value.{advice}"
            )
