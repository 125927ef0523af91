"""Writes what the code knows into the reference pages and the JSON Schema. Run it with `make generate`.

A page marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import Field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from binmetrics_spark.config import defaults_of, is_list
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.fairness import CRITERIA
from binmetrics_spark.report.findings import LEVELS
from binmetrics_spark.settings import FIELDS, settings_by_topic
from binmetrics_spark.tables.schemas import RUNS, SCHEMAS, TABLES_OF_JOB

ROOT = Path(__file__).parents[1]
SCHEMA = ROOT / "conf/settings.schema.json"

_KEYS = set.intersection(*({*schema.names} for schema in SCHEMAS.values()))
_TABLES = {
    "metrics": "every metric, one to a row",
    "summary": "the common metrics side by side, for dashboards",
    "confusion": "the confusion matrix at each threshold",
    "class_confusion": "the confusion matrix of predicted classes",
    "class_metrics": "each of more than two classes against the others",
    "curves": "points of the ROC and precision-recall curves",
    "score_distribution": "a histogram of the scores",
    "class_balance": "how many rows each class has",
    "calibration": "each tenth of the scores, with the top tenth split further",
    "gains": "the positives among the top 1%, 2%, 5% and so on",
    "operating_points": "the best threshold for each goal",
    "checks": "the outcomes of `check`",
    "label_arrivals": "how many labels came after each number of days",
    "fairness": "the widest gaps between protected groups",
    "comparison": "each model's tests against the baseline",
    "drift": "each signal against its usual level",
    "drift_causes": "each segment's part in a change of the positive rate",
    "incidents": "open and past incidents",
    "feature_drift": "each feature against its usual distribution",
    "incident_features": "the features, ranked by how well they explain an incident",
    "weak_spots": "slices in which the scores are wrong",
}
_FINDINGS = {
    "failed": "A check does not hold, or a challenger is worse by more than `fail_margin`.",
    "alert": "An incident is open.",
    "warning": "Something may make the figures misleading.",
    "spot": "`diagnose` found a slice in which the scores are wrong.",
    "segment": "A segment is served clearly worse than the others.",
    "fairness": "The clearest gap between protected groups.",
    "verdict": "Which of two models ranks better.",
    "weak": "A figure left its usual range, but not far enough for an incident.",
    "earlier": "An incident is over.",
    "paired": "How many rows both models scored.",
    "unpaired": "The models served different rows.",
    "labels": "How many labels matched, and which days are final.",
    "blocked": "The share of rows that were blocked.",
    "filtered": "What `where` left out.",
    "duplicates": "What `deduplicate` dropped.",
    "ok": "What passed, and what could not be tested.",
}
_KINDS = {
    "At a threshold": ("threshold",),
    "Of the ranking": ("ranking",),
    "Of probabilities": ("probability",),
    "Of the labels": ("balance",),
    "Of more than two classes": ("classes", "means"),
}
_DIRECTIONS = {"higher": "", "lower": " Lower is better.", "neither": " Neither way is better."}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# Labels, dates and names may be written as numbers or as true and false.
_TYPES = {bool: "boolean", int: "integer", float: "number", str: ["string", "number", "boolean"]}


def example_of(field: Field[Any]) -> str:
    """A line of TOML."""
    return f"{field.name} = {json.dumps(field.metadata['example'])}"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _settings() -> Iterator[str]:
    for topic, fields in settings_by_topic().items():
        usual = Counter(field.metadata["jobs"] for field in fields).most_common(1)[0][0]
        yield f"## {topic}\n\nFor {_names(usual)}.\n"
        for field in fields:
            jobs = field.metadata["jobs"]
            default = "".join(f" Default: `{value}`." for value in defaults_of(field))
            own = f" For {_names(jobs)}." * (jobs != usual)
            yield f"- `{example_of(field)}`<br>{field.metadata['description']}{default}{own}"
        yield ""


def _metrics() -> Iterator[str]:
    for title, kinds in _KINDS.items():
        yield f"## {title}\n"
        for metric in (metric for metric in METRICS.values() if metric.kind in kinds):
            is_unsaid = (
                metric.needs not in (None, "prediction") and f"`{metric.needs}`" not in metric.description
            )
            needs = f" Needs `{metric.needs}`." * is_unsaid
            yield f"- `{metric.name}`: {metric.description}{_DIRECTIONS[metric.better]}{needs}"
        yield ""


def _fairness() -> Iterator[str]:
    for name, metrics in CRITERIA.items():
        yield f"- `{name}`: equal {' and '.join(f'`{metric}`' for metric in metrics)}."


def _tables() -> Iterator[str]:
    for job, tables in TABLES_OF_JOB.items():
        yield f"## Tables of {job}\n"
        for name, schema in tables.items():
            columns = _names(column for column in schema.names if column not in _KEYS)
            yield f"- **`{name}`**: {_TABLES[name]}.<br>{columns}"
        yield ""


def _findings() -> Iterator[str]:
    for level, title in LEVELS.items():
        alias = f" ({title})" * (title.lower() != level)
        yield f"- `{level}:`{alias} {_FINDINGS[level]}"


_PARTS: dict[str, Callable[[], Iterable[str]]] = {
    "settings": _settings,
    "metrics": _metrics,
    "fairness": _fairness,
    "tables": _tables,
    "runs": lambda: [_names(RUNS.names)],
    "findings": _findings,
    "reasons": lambda: (f"- `{reason.code}`: {reason.value}." for reason in Reason),
}


def _property(field: Field[Any]) -> dict[str, Any]:
    kind = field.type if get_origin(field.type) is Literal else next(iter(get_args(field.type)), field.type)
    if get_origin(kind) is Literal:
        value: dict[str, Any] = {"enum": [*get_args(kind)]}
    elif field.name in ("threshold", "band"):
        value = {"type": ["string", "number", "object"]}
    else:
        value = {"type": _TYPES[kind]}
    value |= {word: field.metadata[bound] for bound, word in _BOUNDS.items() if bound in field.metadata}
    about = {"description": field.metadata["description"], "examples": [field.metadata["example"]]}
    if field.default not in (None, ()):
        about["default"] = field.default
    return about | ({"anyOf": [value, {"type": "array", "items": value}]} if is_list(field) else value)


def _schema() -> str:
    lines = (f"  {json.dumps(name)}: {json.dumps(_property(field))}" for name, field in FIELDS.items())
    head = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The settings of binmetrics-spark",
        "type": "object",
        "additionalProperties": False,
    }
    return json.dumps(head)[:-1] + ', "properties": {\n' + ",\n".join(lines) + "\n}}\n"


def generated() -> dict[Path, str]:
    """Each file, as it should be."""

    def filled(found: re.Match[str]) -> str:
        text = "\n".join(_PARTS[found[1]]()).strip()
        return f"<!-- generated: {found[1]} -->\n\n{text}\n\n<!-- end -->"

    pages = sorted((ROOT / "docs/reference").glob("*.md"))
    part = re.compile(r"<!-- generated: (\w+) -->.*?<!-- end -->", re.DOTALL)
    return {SCHEMA: _schema()} | {page: part.sub(filled, page.read_text()) for page in pages}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
