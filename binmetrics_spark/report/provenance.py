"""What was read, by which runs, and with which settings."""

import json

from binmetrics_spark.errors import counted
from binmetrics_spark.report import wording
from binmetrics_spark.report.view import View
from binmetrics_spark.settings import FIELDS

_MOST_CHARACTERS = 500  # `input` can list thousands of files
_ALWAYS_SHOWN = {
    "evaluate": ("label", "score", "threshold"),
    "compare": ("label", "score"),
    "diagnose": ("label", "score"),
}


def run_facts(view: View, job: str) -> dict[str, str]:
    run = view.runs[job]
    files = (
        f"{run[f'files_{how}']:,} {how}" for how in ("read", "reused", "rescanned") if run.get(f"files_{how}")
    )
    versions = (
        f"{name} {run[key]}"
        for name, key in (("binmetrics", "binmetrics_version"), ("Spark", "spark_version"))
        if run.get(key)
    )
    facts = {
        "Run id": run.get("run_id"),
        "Finished": run.get("finished_at") and wording.moment(run["finished_at"]),
        "Evaluation": run.get("source_run_id"),
        "Snapshot": run.get("snapshot"),
        "Labels' snapshot": run.get("labels_snapshot"),
        "Engine": run.get("engine"),
        "Kernel": run.get("kernel"),
        "Files": ", ".join(files),
        "Read": run.get("rows_read") and counted(run["rows_read"], "row"),
        "Versions": ", ".join(versions),
    }
    return {name: fact for name, fact in facts.items() if fact}


def run_settings(view: View, job: str) -> dict[str, str]:
    """The main ones, and any that differ from their default."""
    chosen = view.settings_of(job)
    own = [field for field in FIELDS.values() if job in field.metadata["jobs"]]
    return {
        field.name: _spelt(getattr(chosen, field.name))
        for field in own
        if getattr(chosen, field.name) != field.default or field.name in _ALWAYS_SHOWN.get(job, ())
    }


def _spelt(value: object) -> str:
    items = value if isinstance(value, tuple) else [] if value is None else [value]
    text = "; ".join(item if isinstance(item, str) else json.dumps(item) for item in items) or "none"
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}\u2026"
