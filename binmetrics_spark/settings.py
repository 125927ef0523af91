"""Every setting, once: flags, TOML keys, keywords, the reference and the JSON Schema come from this class.

It is a plain dataclass because executors unpickle it and need not have pydantic; `config` validates it.
"""

import json
from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from typing import Any, Literal, Self

EVALUATE = ("evaluate",)
COMPARE = ("compare",)
DIAGNOSE = ("diagnose",)
MONITOR = ("monitor",)
REPORT = ("report",)
GROUPED = EVALUATE + COMPARE
SCANS = GROUPED + DIAGNOSE
WRITERS = SCANS + MONITOR


class Counted(Enum):
    """What a change of a setting means for stored counts."""

    REUSE = auto()  # the first scan does not read it
    RECOUNT = auto()  # the input is counted again, and history stays
    SET_ASIDE = auto()  # and history, which answers another question, waits for the setting to come back


REUSE, RECOUNT, SET_ASIDE = Counted
# Lists that are stored as a plain value, or as null, unless they have several.
_MOSTLY_ONE = ("label", "max_fpr")


def setting(
    default: Any, jobs: tuple[str, ...], counts: Counted, description: str, example: Any, **limits: float
) -> Any:
    about = {"jobs": jobs, "counts": counts, "description": description, "example": example}
    return field(default=default, metadata=about | limits)


@dataclass(frozen=True)
class Settings:
    input: tuple[str, ...] = setting(
        (),
        SCANS,
        REUSE,
        "Folders, files or globs of Parquet, CSV or JSON Lines, or a Delta or Iceberg table.",
        "s3://lake/scores",
    )
    table: str | None = setting(
        None, SCANS, REUSE, "A catalog table or view, instead of `input`.", "fraud.scores"
    )
    output: str | None = setting(
        None,
        WRITERS + REPORT,
        REUSE,
        "The folder of the result tables. Without it, they are not kept.",
        "s3://lake/quality",
    )
    engine: Literal["auto", "spark", "local"] = setting(
        "auto",
        WRITERS + REPORT,
        REUSE,
        "`spark`, or `local` for this process. `auto` takes Spark wherever it is set up.",
        "local",
    )
    reader: Literal["auto", "arrow", "spark"] = setting(
        "auto",
        SCANS,
        REUSE,
        "What decodes the files. `arrow` is faster, and `spark` opens more filesystems.",
        "spark",
    )

    label: tuple[str, ...] = setting(
        ("label",),
        SCANS,
        SET_ASIDE,
        "The column of actual classes; empty for none. With several, give a `score` for each, in order.",
        "is_fraud",
    )
    score: tuple[str, ...] = setting(
        ("score",),
        SCANS,
        RECOUNT,
        "Score columns, one per model; empty for none.",
        ["champion", "challenger"],
    )
    classes: tuple[str, ...] = setting(
        (),
        SCANS,
        SET_ASIDE,
        "The classes, in the order of a vector score's elements or of the `score` columns.",
        ["safe", "spam", "hate"],
    )
    score_element: int | None = setting(
        None, SCANS, SET_ASIDE, "The positive class's position in a vector or array score, from 0.", 1, ge=0
    )
    positive: tuple[str, ...] = setting(
        (), SCANS, SET_ASIDE, "The positive label. Inferred for 0/1, -1/1, true/false.", "yes"
    )
    negative: tuple[str, ...] = setting(
        (), SCANS, SET_ASIDE, "The negative label, or `*` for all others.", "no"
    )
    prediction: str | None = setting(
        None, EVALUATE, RECOUNT, "A column of predicted classes, beside or instead of `score`.", "decision"
    )
    weight: str | None = setting(None, SCANS, SET_ASIDE, "A column of row weights.", "sample_weight")
    weight_kind: Literal["sampling", "frequency"] = setting(
        "sampling",
        SCANS,
        SET_ASIDE,
        "`sampling` if a weight of 20 means that 1 row in 20 was kept; `frequency` if it was seen 20 times.",
        "frequency",
    )
    max_invalid: float = setting(
        0.0,
        SCANS,
        REUSE,
        "The share of rows that may be skipped for a bad score, weight or class.",
        0.001,
        ge=0,
        le=1,
    )

    where: str | None = setting(
        None, SCANS, SET_ASIDE, "A SQL condition that a row must meet to count.", "NOT is_test"
    )
    blocked: str | None = setting(
        None,
        SCANS,
        SET_ASIDE,
        "A SQL condition for rows that were blocked, and so can get no label.",
        "status = 'blocked'",
    )
    propensity: str | None = setting(
        None,
        GROUPED,
        SET_ASIDE,
        "With `blocked`, a column of each row's chance of being let through.",
        "pass_chance",
    )
    deduplicate: bool = setting(
        False, SCANS, RECOUNT, "Count the rows of one `id`, model and day once.", True
    )
    model_column: str | None = setting(
        None, SCANS, SET_ASIDE, "A column that says which model scored the row.", "model_version"
    )
    baseline: str | None = setting(
        None,
        SCANS,
        RECOUNT,
        "The model that others are compared with; by default the first `score`. Other scores may then be "
        "NULL.",
        "v1",
    )
    lower_is_positive: bool = setting(
        False, SCANS, SET_ASIDE, "A row is flagged when score <= threshold.", True
    )
    negatives_kept: float = setting(
        1.0,
        SCANS,
        SET_ASIDE,
        "The share of the negatives that was logged, if they were down-sampled.",
        0.05,
        gt=0,
        le=1,
    )
    negatives_kept_in_training: float = setting(
        1.0,
        SCANS,
        SET_ASIDE,
        "The share of the negatives that the model was trained on. It corrects the metrics of probabilities.",
        0.05,
        gt=0,
        le=1,
    )

    labels: tuple[str, ...] = setting(
        (), SCANS, REUSE, "Paths of a separate table of labels, as for `input`.", "s3://lake/chargebacks"
    )
    labels_table: str | None = setting(
        None, SCANS, REUSE, "A catalog table or view, instead of `labels`.", "fraud.chargebacks"
    )
    id: tuple[str, ...] = setting(
        (),
        SCANS,
        SET_ASIDE,
        "The columns that identify a prediction, for `labels`, `deduplicate` and `compare`.",
        "payment_id",
    )
    label_id: tuple[str, ...] = setting(
        (), SCANS, SET_ASIDE, "Their names in `labels`, if those differ.", "payment"
    )
    positives_only: bool = setting(
        False, SCANS, SET_ASIDE, "Being listed in `labels` means positive, and other rows are negative.", True
    )
    label_time: str | None = setting(
        None, SCANS, SET_ASIDE, "The column that says when a label became known.", "reported_at"
    )
    label_window: str | None = setting(
        None, SCANS, SET_ASIDE, "How long a prediction waits for its label, in days or hours.", "45d"
    )
    min_label_coverage: float = setting(
        0.9,
        EVALUATE + DIAGNOSE,
        REUSE,
        "Figures are provisional if a smaller share of their rows has a label.",
        0.5,
        ge=0,
        le=1,
    )
    probe_megabytes: float = setting(
        100.0,
        SCANS,
        REUSE,
        "Labels up to this size go to every task; more are joined by a shuffle.",
        500,
        ge=0,
    )

    segment: tuple[str, ...] = setting(
        (),
        GROUPED,
        RECOUNT,
        "Columns to slice by; `country,device` is their cross.",
        ["country", "country,device"],
    )
    band: tuple[str, ...] = setting(
        (),
        GROUPED,
        RECOUNT,
        "Slice a number by ranges. Each includes its lower edge: `age=16,25,65`.",
        "age=16,25,65",
    )
    # It counts through `segment`.
    protected: tuple[str, ...] = setting(
        (),
        EVALUATE,
        REUSE,
        "Columns whose groups are compared in `fairness`. Each is also a `segment`.",
        "sex",
    )
    min_group_rows: int = setting(
        30, EVALUATE, REUSE, "A protected group's rate is left out if it rests on fewer rows.", 100, ge=1
    )

    period: str | None = setting(
        None, SCANS, SET_ASIDE, "The column of dates, times or other periods.", "scored_at"
    )
    grain: tuple[str, ...] = setting(
        (),
        GROUPED,
        REUSE,
        "The length of a period: `hour`, `day` (the default), `week`, `month`, or a rolling window "
        "such as `7d`.",
        ["day", "week"],
    )
    timezone: str = setting(
        "UTC", SCANS, SET_ASIDE, "The time zone in which days begin and end.", "Europe/Berlin"
    )
    since: str | None = setting(
        None, SCANS, REUSE, "The first period to include; also `45d`, for days ago.", "2026-01-01"
    )
    until: str | None = setting(
        None, SCANS, REUSE, "The last period to include; also `today` or `yesterday`.", "yesterday"
    )
    as_of: str | None = setting(
        None,
        WRITERS,
        REUSE,
        "Take this date or time for now. Jobs that join `labels` ignore later ones.",
        "2026-03-01",
    )

    threshold: tuple[float | str, ...] = setting(
        (0.5,),
        SCANS,
        RECOUNT,
        "A row is flagged when score >= threshold. `v2=0.42` is for one model, label or class.",
        [0.3, "v2=0.42"],
    )
    max_fpr: tuple[float, ...] = setting(
        (), EVALUATE, REUSE, "Find the threshold with the best recall within this false positive rate.", 0.01
    )
    min_precision: tuple[float, ...] = setting(
        (), EVALUATE, REUSE, "Find the threshold with the best recall at this precision.", 0.5
    )
    min_recall: tuple[float, ...] = setting(
        (), EVALUATE, REUSE, "Find the threshold with the best precision at this recall.", 0.9
    )
    top_k: tuple[int, ...] = setting(
        (), EVALUATE, REUSE, "Find the threshold that flags at most this many rows, labelled or not.", 1000
    )
    fp_cost: float | None = setting(
        None,
        EVALUATE,
        REUSE,
        "The cost of a false alarm. With `fn_cost`, finds the cheapest threshold.",
        5,
        ge=0,
    )
    fn_cost: float | None = setting(None, EVALUATE, REUSE, "The cost of a missed positive.", 200, ge=0)

    # Its sums are named after the column, so only the partitions that lack them are recounted.
    amount: str | None = setting(
        None, EVALUATE, REUSE, "A column of money, for `amount_recall` and `amount_precision`.", "amount_eur"
    )
    group: str | None = setting(
        None, SCANS, REUSE, "A column, such as a user id, for `group_auc`.", "user_id"
    )
    # As for `amount`.
    unit: str | None = setting(
        None,
        SCANS,
        REUSE,
        "A column, such as a user id, whose values have several rows. Intervals and tests account for "
        "that. Setting `group` sets it too.",
        "user_id",
    )
    beta: float = setting(2.0, EVALUATE, REUSE, "How many times more recall counts in `f_beta`.", 0.5, gt=0)
    confidence: float = setting(
        0.95, WRITERS, REUSE, "The level of intervals and tests.", 0.99, gt=0, le=0.999999999
    )
    exact: bool = setting(
        False, GROUPED, REUSE, "Sort the scores in a second scan, for exact ranking metrics.", True
    )
    bins: int = setting(4096, SCANS, RECOUNT, "The most bins in a histogram of scores.", 16384, ge=2)
    tolerance: float = setting(
        0.002,
        GROUPED,
        REUSE,
        "If the histogram leaves an AUC or a threshold less certain than this, the scores are sorted.",
        0.0005,
        ge=0,
    )
    range_rows: int = setting(1_000_000, GROUPED, REUSE, "How many rows a task sorts at once.", 250000, ge=1)
    curve_points: int = setting(
        200, EVALUATE, REUSE, "The most points kept of each curve.", 1000, ge=10, le=10**9
    )

    feature: tuple[str, ...] = setting(
        (),
        EVALUATE + DIAGNOSE,
        RECOUNT,
        "The model's inputs, for `monitor` to watch and for `diagnose` to search.",
        ["product", "amount"],
    )
    min_odds_ratio: float = setting(
        1.1, DIAGNOSE, REUSE, "The smallest factor by which a weak spot's odds are off.", 1.5, ge=1
    )
    max_spots: int = setting(10, DIAGNOSE, REUSE, "The most weak spots listed for a model.", 20, ge=1, le=60)

    baseline_periods: int = setting(
        28, MONITOR, REUSE, "How many earlier periods a period is compared with.", 56, ge=1
    )
    reference_since: str | None = setting(
        None, MONITOR, REUSE, "The first period of a fixed baseline.", "2026-01-01"
    )
    reference_until: str | None = setting(
        None, MONITOR, REUSE, "The last period of a fixed baseline.", "2026-01-28"
    )
    min_history: int = setting(
        7,
        MONITOR,
        REUSE,
        "Without a fixed baseline, drift is not tested until there are this many earlier periods.",
        14,
        ge=2,
    )
    min_ratio: float = setting(
        1.2, MONITOR, REUSE, "The smallest factor, up or down, that is worth an alert.", 1.5, ge=1
    )
    min_psi: float = setting(
        0.1, MONITOR, REUSE, "The smallest shift of the scores, as PSI, worth an alert.", 0.25, ge=0
    )
    production_threshold: float | None = setting(
        None,
        MONITOR,
        REUSE,
        "Which of the evaluation's thresholds to watch; by default the closest to 0.5.",
        0.2,
    )
    false_discovery_rate: float = setting(
        0.005, MONITOR, REUSE, "The significance level of alerts. A lower one gives fewer.", 0.001, gt=0, lt=1
    )
    expect_within: str | None = setting(
        None, MONITOR, REUSE, "Open an incident if a period has no rows this long after its end.", "6h"
    )
    expect_labels_within: str = setting(
        "2d", MONITOR, REUSE, "Open an incident if `labels` brings nothing for this long.", "8d"
    )
    accept: tuple[str, ...] = setting(
        (), MONITOR, REUSE, "Close these incidents, and take their level as the usual one.", "inc-c5b71dee"
    )
    reopen: tuple[str, ...] = setting(
        (), MONITOR, REUSE, "Take back `accept` for these incidents.", "inc-c5b71dee"
    )

    check: tuple[str, ...] = setting(
        (), EVALUATE, REUSE, "Exit with 3 unless these conditions hold.", "roc_auc >= 0.8 per country"
    )
    fail_margin: float | None = setting(
        None,
        COMPARE,
        REUSE,
        "Exit with 3 if a challenger's AUC is significantly worse by more than this.",
        0.002,
        ge=0,
    )
    fail_on_alert: bool = setting(False, MONITOR, REUSE, "Exit with 3 while an incident is open.", True)

    database: str | None = setting(
        None, WRITERS, REUSE, "Register the tables in this catalog database.", "quality"
    )
    notify: tuple[str, ...] = setting(
        (),
        EVALUATE + MONITOR,
        REUSE,
        "Apprise URLs for messages about incidents and checks; by default `BINMETRICS_NOTIFY`.",
        "slack://A/B/C",
    )
    mlflow_experiment: str | None = setting(
        None,
        EVALUATE,
        REUSE,
        "Log the settings, metrics and report as a run of this MLflow experiment.",
        "fraud-nightly",
    )
    html: str | None = setting(
        None, REPORT, REUSE, "The file to write; `report.html` in `output` by default.", "fraud.html"
    )

    keep_runs: int | None = setting(
        None, WRITERS, REUSE, "Keep only this many runs of the job; by default all.", 30, ge=1
    )
    full: bool = setting(False, GROUPED, REUSE, "Recount everything instead of reusing stored counts.", True)
    keep_expired: bool | None = setting(
        None,
        EVALUATE,
        REUSE,
        "Days that leave the input stay in the results by default. "
        "`false` discards them; `true` also keeps those of another input.",
        False,
    )
    forget: tuple[str, ...] = setting(
        (),
        EVALUATE,
        REUSE,
        "Periods or partitions whose stored counts are discarded; `*` matches any text.",
        "2025-*",
    )

    max_segments: int = setting(20_000, GROUPED, REUSE, "The most values of one `segment`.", 50000, ge=1)
    max_protected_groups: int = setting(
        100, EVALUATE, REUSE, "The most values of one `protected`.", 200, ge=2
    )
    max_features: int = setting(50, EVALUATE + DIAGNOSE, REUSE, "The most columns in `feature`.", 80, ge=1)
    max_feature_values: int = setting(
        10_000, EVALUATE + DIAGNOSE, REUSE, "The most values of a text `feature`.", 20000, ge=1, le=65_000
    )
    max_models: int = setting(1_000, SCANS, REUSE, "The most values of `model_column`.", 2000, ge=1)
    max_periods: int = setting(20_000, SCANS, REUSE, "The most days, hours or other periods.", 50000, ge=1)
    max_groups: int = setting(1_000_000, SCANS, REUSE, "The most models x segments x periods.", 2000000, ge=1)
    max_classes: int = setting(1_000, SCANS, REUSE, "The most label or prediction values.", 2000, ge=2)
    max_value_length: int = setting(
        4_096, SCANS, REUSE, "The most characters in a segment, period, class or id.", 8192, ge=1
    )
    max_thresholds: int = setting(1_000, SCANS, REUSE, "The most thresholds.", 2000, ge=1)
    max_bins: int = setting(262_144, SCANS, REUSE, "The largest `bins`.", 524288, ge=2)

    def as_json(self) -> str:
        return json.dumps({name: self.stored(name) for name in FIELDS if name != "notify"})  # a secret

    def stored(self, name: str) -> Any:
        value = getattr(self, name)
        return next(iter(value), None) if name in _MOSTLY_ONE and len(value) < 2 else value

    @classmethod
    def of_json(cls, text: str) -> Self:
        """From a `runs` row. Settings that it lacks get their defaults, and unknown ones are ignored."""
        stored = json.loads(text)
        known = {name: stored[name] for name in stored.keys() & FIELDS.keys()}
        known |= {
            name: [*filter(None, [v])]
            for name, v in known.items()
            if name in _MOSTLY_ONE and not isinstance(v, list)
        }
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
        return cls(**values)


FIELDS: dict[str, Field[Any]] = {field.name: field for field in fields(Settings)}
# For `--help` and the manual. Each topic begins at the named setting, and runs up to the next.
_TOPIC_FROM = {
    "input": "Input and output",
    "label": "Columns",
    "where": "Filters, models and sampling",
    "labels": "Labels in another table",
    "segment": "Segments and fairness",
    "period": "Periods",
    "threshold": "Thresholds",
    "amount": "Metrics and their accuracy",
    "feature": "Features and weak spots",
    "baseline_periods": "Drift",
    "check": "Failing the run",
    "database": "Publishing",
    "keep_runs": "Stored runs and counts",
    "max_segments": "Limits",
}


def settings_by_topic() -> dict[str, list[Field[Any]]]:
    topics: dict[str, list[Field[Any]]] = {}
    for name, each in FIELDS.items():
        if name in _TOPIC_FROM:
            current = topics[_TOPIC_FROM[name]] = []
        current.append(each)
    return topics
