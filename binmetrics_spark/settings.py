"""Every setting, once: flags, TOML keys, keywords and the reference page all come from this class.

It is a plain dataclass because executors unpickle it and need not have pydantic; `config` validates it.
"""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

EVALUATE = ("evaluate",)
COMPARE = ("compare",)
MONITOR = ("monitor",)
REPORT = ("report",)
SCANS = EVALUATE + COMPARE
WRITERS = SCANS + MONITOR


def setting(default: Any, jobs: tuple[str, ...], description: str, **limits: float) -> Any:
    return field(default=default, metadata={"jobs": jobs, "description": description, **limits})


@dataclass(frozen=True)
class Settings:
    input: tuple[str, ...] = setting((), SCANS, "Parquet folders, files or globs.")
    table: str | None = setting(None, SCANS, "A catalog table or view, instead of `input`.")
    output: str | None = setting(None, WRITERS + REPORT, "The folder of the result tables.")
    engine: Literal["auto", "spark", "local"] = setting("auto", WRITERS, "Who runs the tasks.")
    reader: Literal["auto", "arrow", "spark"] = setting("auto", SCANS, "Who opens the files.")

    label: str | None = setting("label", SCANS, "The column of actual classes; empty for none.")
    score: tuple[str, ...] = setting(("score",), SCANS, "Score columns, one per model; empty for none.")
    score_element: int | None = setting(
        None, SCANS, "The positive class's position in a vector or array score, from 0.", ge=0
    )
    positive: tuple[str, ...] = setting((), SCANS, "The positive label. Inferred for 0/1, -1/1, true/false.")
    negative: tuple[str, ...] = setting((), SCANS, "The negative label, or `*` for all others.")
    prediction: str | None = setting(None, EVALUATE, "A column of logged class decisions.")
    weight: str | None = setting(None, SCANS, "A column of row weights.")
    weight_kind: Literal["sampling", "frequency"] = setting(
        "sampling", SCANS, "`frequency` if a row stands for that many observations."
    )
    threshold: tuple[float, ...] = setting((0.5,), SCANS, "A row is flagged when score >= threshold.")
    max_invalid: float = setting(0.0, SCANS, "The share of invalid rows that may be skipped.", ge=0, le=1)

    segment: tuple[str, ...] = setting((), SCANS, "Columns to slice by; `country,device` is their cross.")
    period: str | None = setting(None, SCANS, "The column of dates, times or other periods.")
    grain: tuple[str, ...] = setting(
        (), SCANS, "`hour`, `day` (the default for dates), `week`, `month`, or a window such as `7d`."
    )
    timezone: str = setting("UTC", SCANS, "The zone whose days and hours the instants fall into.")
    since: str | None = setting(None, SCANS, "The first period to include.")
    until: str | None = setting(None, SCANS, "The last period to include.")

    bins: int = setting(4096, SCANS, "The most bins in a group's histogram.", ge=2)
    exact: bool = setting(False, SCANS, "Exact ranking metrics, by a second scan. `compare` is always exact.")
    tolerance: float = setting(
        0.002, EVALUATE, "AUC bounds wider than +- this trigger the second scan for that group.", ge=0
    )
    range_rows: int = setting(1_000_000, SCANS, "Rows that a task of the second scan sorts at once.", ge=1)
    confidence: float = setting(0.95, WRITERS, "The level of intervals and tests.", gt=0, lt=1)
    curve_points: int = setting(200, EVALUATE, "The most points kept of a group's curve.", ge=10)
    group: str | None = setting(None, EVALUATE, "A column, such as a user id, for `group_auc`.")
    beta: float = setting(2.0, EVALUATE, "How many times more recall counts in `f_beta`.", gt=0)
    max_fpr: float | None = setting(
        None, EVALUATE, "The limit for `partial_auc`, and a goal: best recall within it.", gt=0, le=1
    )
    min_precision: tuple[float, ...] = setting((), EVALUATE, "Goal: best recall at this precision.")
    min_recall: tuple[float, ...] = setting((), EVALUATE, "Goal: best precision at this recall.")
    top_k: tuple[int, ...] = setting((), EVALUATE, "Goal: flag as many rows as this budget allows.")
    fp_cost: float | None = setting(None, EVALUATE, "Goal, with `fn_cost`: the lowest total cost.", ge=0)
    fn_cost: float | None = setting(None, EVALUATE, "The cost of a missed positive.", ge=0)
    fail_margin: float | None = setting(
        None, COMPARE, "Exit with 3 if a challenger's AUC is significantly worse by more than this.", ge=0
    )

    check: tuple[str, ...] = setting((), EVALUATE, "Conditions such as `roc_auc >= 0.8 in latest period`.")
    min_label_coverage: float = setting(
        0.9, EVALUATE, "A group with a smaller share of labelled rows is provisional.", ge=0, le=1
    )
    full: bool = setting(False, EVALUATE, "Recount everything instead of reusing stored counts.")
    keep_expired: bool | None = setting(
        None, EVALUATE, "Keep the counts of partitions that were deleted from the input."
    )
    keep_runs: int | None = setting(None, WRITERS, "Keep only this many runs of the job.", ge=1)
    database: str | None = setting(None, WRITERS, "Register the tables in this catalog database.")

    baseline_periods: int = setting(28, MONITOR, "How many earlier periods a period is compared with.", ge=1)
    reference_since: str | None = setting(None, MONITOR, "The first period of a fixed baseline.")
    reference_until: str | None = setting(None, MONITOR, "The last period of a fixed baseline.")
    min_history: int = setting(7, MONITOR, "A trailing baseline with fewer periods raises no alert.", ge=2)
    min_ratio: float = setting(1.2, MONITOR, "The smallest change, up or down, worth an alert.", ge=1)
    min_psi: float = setting(0.1, MONITOR, "The smallest shift of the scores, as PSI, worth an alert.", ge=0)
    production_threshold: float | None = setting(
        None, MONITOR, "Which of the evaluation's thresholds to watch; by default the closest to 0.5."
    )
    false_discovery_rate: float = setting(
        0.005, MONITOR, "The level of each signal's test, across a period's segments.", gt=0, lt=1
    )
    fail_on_alert: bool = setting(False, MONITOR, "Exit with 3 if one of the latest periods has an alert.")
    alert_periods: int = setting(1, MONITOR, "How many periods count as the latest.", ge=1)

    html: str | None = setting(None, REPORT, "The file to write; `report.html` in `output` by default.")

    max_segments: int = setting(20_000, SCANS, "The most values of one `segment`.", ge=1)
    max_periods: int = setting(20_000, SCANS, "The most days, hours or other periods.", ge=1)
    max_groups: int = setting(1_000_000, SCANS, "The most models x segments x periods.", ge=1)
    max_classes: int = setting(1_000, SCANS, "The most label or prediction values.", ge=2)
    max_thresholds: int = setting(1_000, SCANS, "The most thresholds.", ge=1)
    max_bins: int = setting(262_144, SCANS, "The largest `bins`.", ge=2)

    @classmethod
    def of_json(cls, text: str) -> Self:
        """From a `runs` row. Settings that it lacks get their defaults, and unknown ones are ignored."""
        stored = json.loads(text)
        known = {name: stored[name] for name in stored.keys() & {field.name for field in fields(cls)}}
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
        return cls(**values)

    @property
    def models(self) -> list[str]:
        """The columns of scores, then that of logged decisions."""
        return [*self.score, *filter(None, [self.prediction])]

    @property
    def first_model(self) -> str:
        """Labels that are counted alone go by their column's name."""
        return next(iter(self.models), self.label or "")

    @property
    def slicings(self) -> list[tuple[str, ...]]:
        """The columns of each `segment`."""
        return [_column_list(entry) for entry in self.segment]

    @property
    def segment_columns(self) -> list[str]:
        return list(dict.fromkeys(column for slicing in self.slicings for column in slicing))

    @property
    def period_columns(self) -> tuple[str, ...]:
        return _column_list(self.period) if self.period else ()

    @property
    def columns(self) -> list[str]:
        """Every column that a scan reads."""
        named = (self.label, *self.score, self.prediction, self.weight, self.group)
        return list(dict.fromkeys([*filter(None, named), *self.period_columns, *self.segment_columns]))


def _column_list(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))
