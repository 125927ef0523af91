# Generated from settings.py and api.py by `make generate`.

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any, Literal, TypeAlias

from binmetrics_spark.api import PathLike, Predictions
from binmetrics_spark.api import load as load
from binmetrics_spark.errors import BinmetricsError as BinmetricsError
from binmetrics_spark.errors import InputError as InputError
from binmetrics_spark.errors import OutputError as OutputError
from binmetrics_spark.errors import SettingsError as SettingsError
from binmetrics_spark.result import Result as Result

_Text: TypeAlias = PathLike | float | date
_Named: TypeAlias = float | str | Mapping[Any, float | Iterable[float]]
__version__: str

def evaluate(
    source: Predictions = None,
    *,
    config: PathLike | None = None,
    input: _Text | Iterable[_Text] | None = (),
    table: _Text | None = None,
    output: _Text | None = None,
    engine: Literal["auto", "spark", "local"] = "auto",
    reader: Literal["auto", "arrow", "spark"] = "auto",
    label: _Text | Iterable[_Text] | None = ("label",),
    score: _Text | Iterable[_Text] | None = ("score",),
    classes: _Text | Iterable[_Text] | None = (),
    score_element: int | None = None,
    positive: _Text | Iterable[_Text] | None = (),
    negative: _Text | Iterable[_Text] | None = (),
    prediction: _Text | None = None,
    weight: _Text | None = None,
    weight_kind: Literal["sampling", "frequency"] = "sampling",
    max_invalid: float = 0.0,
    where: _Text | None = None,
    blocked: _Text | None = None,
    propensity: _Text | None = None,
    deduplicate: bool = False,
    model_column: _Text | None = None,
    baseline: _Text | None = None,
    lower_is_positive: bool = False,
    negatives_kept: float = 1.0,
    negatives_kept_in_training: float = 1.0,
    labels: Predictions = (),
    labels_table: _Text | None = None,
    id: _Text | Iterable[_Text] | None = (),
    label_id: _Text | Iterable[_Text] | None = (),
    positives_only: bool = False,
    label_time: _Text | None = None,
    label_window: _Text | None = None,
    min_label_coverage: float = 0.9,
    probe_megabytes: float = 100.0,
    segment: _Text | Iterable[_Text] | None = (),
    band: _Named | Iterable[_Named] | None = (),
    protected: _Text | Iterable[_Text] | None = (),
    min_group_rows: int = 30,
    period: _Text | None = None,
    grain: _Text | Iterable[_Text] | None = (),
    timezone: _Text = "UTC",
    since: _Text | None = None,
    until: _Text | None = None,
    as_of: _Text | None = None,
    threshold: _Named | Iterable[_Named] = (0.5,),
    max_fpr: float | Iterable[float] | None = (),
    min_precision: float | Iterable[float] | None = (),
    min_recall: float | Iterable[float] | None = (),
    top_k: int | Iterable[int] | None = (),
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    amount: _Text | None = None,
    group: _Text | None = None,
    unit: _Text | None = None,
    beta: float = 2.0,
    confidence: float = 0.95,
    exact: bool = False,
    bins: int = 4096,
    tolerance: float = 0.002,
    range_rows: int = 1000000,
    curve_points: int = 200,
    feature: _Text | Iterable[_Text] | None = (),
    check: _Text | Iterable[_Text] | None = (),
    database: _Text | None = None,
    notify: _Text | Iterable[_Text] | None = (),
    mlflow_experiment: _Text | None = None,
    keep_runs: int | None = None,
    full: bool = False,
    keep_expired: bool | None = None,
    forget: _Text | Iterable[_Text] | None = (),
    max_segments: int = 20000,
    max_protected_groups: int = 100,
    max_features: int = 50,
    max_feature_values: int = 10000,
    max_models: int = 1000,
    max_periods: int = 20000,
    max_groups: int = 1000000,
    max_classes: int = 1000,
    max_value_length: int = 4096,
    max_thresholds: int = 1000,
    max_bins: int = 262144,
) -> Result:
    """Metrics of files, a Spark, pandas or Polars frame, an Arrow table, a dict of arrays, or `table`.

    With `output`, the result is committed there, and stored counts of unchanged partitions are reused.

    Args:
        input: Folders, files or globs of Parquet, CSV or JSON Lines, or a Delta or Iceberg table.
        table: A catalog table or view, instead of `input`.
        output: The folder of the result tables. Without it, they are not kept.
        engine: `spark`, or `local` for this process. `auto` takes Spark wherever it is set up.
        reader: What decodes the files. `arrow` is faster, and `spark` opens more filesystems.
        label: The column of actual classes; empty for none. With several, give a `score` for each, in
            order.
        score: Score columns, one per model; empty for none.
        classes: The classes, in the order of a vector score's elements or of the `score` columns.
        score_element: The positive class's position in a vector or array score, from 0.
        positive: The positive label. Inferred for 0/1, -1/1, true/false.
        negative: The negative label, or `*` for all others.
        prediction: A column of predicted classes, beside or instead of `score`.
        weight: A column of row weights.
        weight_kind: `sampling` if a weight of 20 means that 1 row in 20 was kept; `frequency` if it was
            seen 20 times.
        max_invalid: The share of rows that may be skipped for a bad score, weight or class.
        where: A SQL condition that a row must meet to count.
        blocked: A SQL condition for rows that were blocked, and so can get no label.
        propensity: With `blocked`, a column of each row's chance of being let through.
        deduplicate: Count the rows of one `id`, model and day once.
        model_column: A column that says which model scored the row.
        baseline: The model that others are compared with; by default the first `score`. Other scores
            may then be NULL.
        lower_is_positive: A row is flagged when score <= threshold.
        negatives_kept: The share of the negatives that was logged, if they were down-sampled.
        negatives_kept_in_training: The share of the negatives that the model was trained on. It
            corrects the metrics of probabilities.
        labels: Paths of a separate table of labels, as for `input`.
        labels_table: A catalog table or view, instead of `labels`.
        id: The columns that identify a prediction, for `labels`, `deduplicate` and `compare`.
        label_id: Their names in `labels`, if those differ.
        positives_only: Being listed in `labels` means positive, and other rows are negative.
        label_time: The column that says when a label became known.
        label_window: How long a prediction waits for its label, in days or hours.
        min_label_coverage: Figures are provisional if a smaller share of their rows has a label.
        probe_megabytes: Labels up to this size go to every task; more are joined by a shuffle.
        segment: Columns to slice by; `country,device` is their cross.
        band: Slice a number by ranges. Each includes its lower edge: `age=16,25,65`.
        protected: Columns whose groups are compared in `fairness`. Each is also a `segment`.
        min_group_rows: A protected group's rate is left out if it rests on fewer rows.
        period: The column of dates, times or other periods.
        grain: The length of a period: `hour`, `day` (the default), `week`, `month`, or a rolling window
            such as `7d`.
        timezone: The time zone in which days begin and end.
        since: The first period to include; also `45d`, for days ago.
        until: The last period to include; also `today` or `yesterday`.
        as_of: Take this date or time for now. Jobs that join `labels` ignore later ones.
        threshold: A row is flagged when score >= threshold. `v2=0.42` is for one model, label or class.
        max_fpr: Find the threshold with the best recall within this false positive rate.
        min_precision: Find the threshold with the best recall at this precision.
        min_recall: Find the threshold with the best precision at this recall.
        top_k: Find the threshold that flags at most this many rows, labelled or not.
        fp_cost: The cost of a false alarm. With `fn_cost`, finds the cheapest threshold.
        fn_cost: The cost of a missed positive.
        amount: A column of money, for `amount_recall` and `amount_precision`.
        group: A column, such as a user id, for `group_auc`.
        unit: A column, such as a user id, whose values have several rows. Intervals and tests account
            for that. Setting `group` sets it too.
        beta: How many times more recall counts in `f_beta`.
        confidence: The level of intervals and tests.
        exact: Sort the scores in a second scan, for exact ranking metrics.
        bins: The most bins in a histogram of scores.
        tolerance: If the histogram leaves an AUC or a threshold less certain than this, the scores are
            sorted.
        range_rows: How many rows a task sorts at once.
        curve_points: The most points kept of each curve.
        feature: The model's inputs, for `monitor` to watch and for `diagnose` to search.
        check: Exit with 3 unless these conditions hold.
        database: Register the tables in this catalog database.
        notify: Apprise URLs for messages about incidents and checks; by default `BINMETRICS_NOTIFY`.
        mlflow_experiment: Log the settings, metrics and report as a run of this MLflow experiment.
        keep_runs: Keep only this many runs of the job; by default all.
        full: Recount everything instead of reusing stored counts.
        keep_expired: Days that leave the input stay in the results by default. `false` discards them;
            `true` also keeps those of another input.
        forget: Periods or partitions whose stored counts are discarded; `*` matches any text.
        max_segments: The most values of one `segment`.
        max_protected_groups: The most values of one `protected`.
        max_features: The most columns in `feature`.
        max_feature_values: The most values of a text `feature`.
        max_models: The most values of `model_column`.
        max_periods: The most days, hours or other periods.
        max_groups: The most models x segments x periods.
        max_classes: The most label or prediction values.
        max_value_length: The most characters in a segment, period, class or id.
        max_thresholds: The most thresholds.
        max_bins: The largest `bins`.
    """

def compare(
    source: Predictions = None,
    *,
    config: PathLike | None = None,
    input: _Text | Iterable[_Text] | None = (),
    table: _Text | None = None,
    output: _Text | None = None,
    engine: Literal["auto", "spark", "local"] = "auto",
    reader: Literal["auto", "arrow", "spark"] = "auto",
    label: _Text | Iterable[_Text] | None = ("label",),
    score: _Text | Iterable[_Text] | None = ("score",),
    classes: _Text | Iterable[_Text] | None = (),
    score_element: int | None = None,
    positive: _Text | Iterable[_Text] | None = (),
    negative: _Text | Iterable[_Text] | None = (),
    weight: _Text | None = None,
    weight_kind: Literal["sampling", "frequency"] = "sampling",
    max_invalid: float = 0.0,
    where: _Text | None = None,
    blocked: _Text | None = None,
    propensity: _Text | None = None,
    deduplicate: bool = False,
    model_column: _Text | None = None,
    baseline: _Text | None = None,
    lower_is_positive: bool = False,
    negatives_kept: float = 1.0,
    negatives_kept_in_training: float = 1.0,
    labels: Predictions = (),
    labels_table: _Text | None = None,
    id: _Text | Iterable[_Text] | None = (),
    label_id: _Text | Iterable[_Text] | None = (),
    positives_only: bool = False,
    label_time: _Text | None = None,
    label_window: _Text | None = None,
    probe_megabytes: float = 100.0,
    segment: _Text | Iterable[_Text] | None = (),
    band: _Named | Iterable[_Named] | None = (),
    period: _Text | None = None,
    grain: _Text | Iterable[_Text] | None = (),
    timezone: _Text = "UTC",
    since: _Text | None = None,
    until: _Text | None = None,
    as_of: _Text | None = None,
    threshold: _Named | Iterable[_Named] = (0.5,),
    group: _Text | None = None,
    unit: _Text | None = None,
    confidence: float = 0.95,
    exact: bool = False,
    bins: int = 4096,
    tolerance: float = 0.002,
    range_rows: int = 1000000,
    fail_margin: float | None = None,
    database: _Text | None = None,
    keep_runs: int | None = None,
    full: bool = False,
    max_segments: int = 20000,
    max_models: int = 1000,
    max_periods: int = 20000,
    max_groups: int = 1000000,
    max_classes: int = 1000,
    max_value_length: int = 4096,
    max_thresholds: int = 1000,
    max_bins: int = 262144,
) -> Result:
    """Test each model against `baseline`, or against the first `score`, on the rows that both scored.

    Args:
        input: Folders, files or globs of Parquet, CSV or JSON Lines, or a Delta or Iceberg table.
        table: A catalog table or view, instead of `input`.
        output: The folder of the result tables. Without it, they are not kept.
        engine: `spark`, or `local` for this process. `auto` takes Spark wherever it is set up.
        reader: What decodes the files. `arrow` is faster, and `spark` opens more filesystems.
        label: The column of actual classes; empty for none. With several, give a `score` for each, in
            order.
        score: Score columns, one per model; empty for none.
        classes: The classes, in the order of a vector score's elements or of the `score` columns.
        score_element: The positive class's position in a vector or array score, from 0.
        positive: The positive label. Inferred for 0/1, -1/1, true/false.
        negative: The negative label, or `*` for all others.
        weight: A column of row weights.
        weight_kind: `sampling` if a weight of 20 means that 1 row in 20 was kept; `frequency` if it was
            seen 20 times.
        max_invalid: The share of rows that may be skipped for a bad score, weight or class.
        where: A SQL condition that a row must meet to count.
        blocked: A SQL condition for rows that were blocked, and so can get no label.
        propensity: With `blocked`, a column of each row's chance of being let through.
        deduplicate: Count the rows of one `id`, model and day once.
        model_column: A column that says which model scored the row.
        baseline: The model that others are compared with; by default the first `score`. Other scores
            may then be NULL.
        lower_is_positive: A row is flagged when score <= threshold.
        negatives_kept: The share of the negatives that was logged, if they were down-sampled.
        negatives_kept_in_training: The share of the negatives that the model was trained on. It
            corrects the metrics of probabilities.
        labels: Paths of a separate table of labels, as for `input`.
        labels_table: A catalog table or view, instead of `labels`.
        id: The columns that identify a prediction, for `labels`, `deduplicate` and `compare`.
        label_id: Their names in `labels`, if those differ.
        positives_only: Being listed in `labels` means positive, and other rows are negative.
        label_time: The column that says when a label became known.
        label_window: How long a prediction waits for its label, in days or hours.
        probe_megabytes: Labels up to this size go to every task; more are joined by a shuffle.
        segment: Columns to slice by; `country,device` is their cross.
        band: Slice a number by ranges. Each includes its lower edge: `age=16,25,65`.
        period: The column of dates, times or other periods.
        grain: The length of a period: `hour`, `day` (the default), `week`, `month`, or a rolling window
            such as `7d`.
        timezone: The time zone in which days begin and end.
        since: The first period to include; also `45d`, for days ago.
        until: The last period to include; also `today` or `yesterday`.
        as_of: Take this date or time for now. Jobs that join `labels` ignore later ones.
        threshold: A row is flagged when score >= threshold. `v2=0.42` is for one model, label or class.
        group: A column, such as a user id, for `group_auc`.
        unit: A column, such as a user id, whose values have several rows. Intervals and tests account
            for that. Setting `group` sets it too.
        confidence: The level of intervals and tests.
        exact: Sort the scores in a second scan, for exact ranking metrics.
        bins: The most bins in a histogram of scores.
        tolerance: If the histogram leaves an AUC or a threshold less certain than this, the scores are
            sorted.
        range_rows: How many rows a task sorts at once.
        fail_margin: Exit with 3 if a challenger's AUC is significantly worse by more than this.
        database: Register the tables in this catalog database.
        keep_runs: Keep only this many runs of the job; by default all.
        full: Recount everything instead of reusing stored counts.
        max_segments: The most values of one `segment`.
        max_models: The most values of `model_column`.
        max_periods: The most days, hours or other periods.
        max_groups: The most models x segments x periods.
        max_classes: The most label or prediction values.
        max_value_length: The most characters in a segment, period, class or id.
        max_thresholds: The most thresholds.
        max_bins: The largest `bins`.
    """

def monitor(
    source: Result | PathLike | None = None,
    *,
    config: PathLike | None = None,
    output: _Text | None = None,
    engine: Literal["auto", "spark", "local"] = "auto",
    as_of: _Text | None = None,
    confidence: float = 0.95,
    baseline_periods: int = 28,
    reference_since: _Text | None = None,
    reference_until: _Text | None = None,
    min_history: int = 7,
    min_ratio: float = 1.2,
    min_psi: float = 0.1,
    production_threshold: float | None = None,
    false_discovery_rate: float = 0.005,
    expect_within: _Text | None = None,
    expect_labels_within: _Text = "2d",
    accept: _Text | Iterable[_Text] | None = (),
    reopen: _Text | Iterable[_Text] | None = (),
    fail_on_alert: bool = False,
    database: _Text | None = None,
    notify: _Text | Iterable[_Text] | None = (),
    keep_runs: int | None = None,
) -> Result:
    """Look for drift in an evaluation: a result, or an output folder, which then gets the findings too.

    Args:
        output: The folder of the result tables. Without it, they are not kept.
        engine: `spark`, or `local` for this process. `auto` takes Spark wherever it is set up.
        as_of: Take this date or time for now. Jobs that join `labels` ignore later ones.
        confidence: The level of intervals and tests.
        baseline_periods: How many earlier periods a period is compared with.
        reference_since: The first period of a fixed baseline.
        reference_until: The last period of a fixed baseline.
        min_history: Without a fixed baseline, drift is not tested until there are this many earlier
            periods.
        min_ratio: The smallest factor, up or down, that is worth an alert.
        min_psi: The smallest shift of the scores, as PSI, worth an alert.
        production_threshold: Which of the evaluation's thresholds to watch; by default the closest to
            0.5.
        false_discovery_rate: The significance level of alerts. A lower one gives fewer.
        expect_within: Open an incident if a period has no rows this long after its end.
        expect_labels_within: Open an incident if `labels` brings nothing for this long.
        accept: Close these incidents, and take their level as the usual one.
        reopen: Take back `accept` for these incidents.
        fail_on_alert: Exit with 3 while an incident is open.
        database: Register the tables in this catalog database.
        notify: Apprise URLs for messages about incidents and checks; by default `BINMETRICS_NOTIFY`.
        keep_runs: Keep only this many runs of the job; by default all.
    """

def diagnose(
    source: Predictions = None,
    *,
    config: PathLike | None = None,
    input: _Text | Iterable[_Text] | None = (),
    table: _Text | None = None,
    output: _Text | None = None,
    engine: Literal["auto", "spark", "local"] = "auto",
    reader: Literal["auto", "arrow", "spark"] = "auto",
    label: _Text | Iterable[_Text] | None = ("label",),
    score: _Text | Iterable[_Text] | None = ("score",),
    classes: _Text | Iterable[_Text] | None = (),
    score_element: int | None = None,
    positive: _Text | Iterable[_Text] | None = (),
    negative: _Text | Iterable[_Text] | None = (),
    weight: _Text | None = None,
    weight_kind: Literal["sampling", "frequency"] = "sampling",
    max_invalid: float = 0.0,
    where: _Text | None = None,
    blocked: _Text | None = None,
    deduplicate: bool = False,
    model_column: _Text | None = None,
    baseline: _Text | None = None,
    lower_is_positive: bool = False,
    negatives_kept: float = 1.0,
    negatives_kept_in_training: float = 1.0,
    labels: Predictions = (),
    labels_table: _Text | None = None,
    id: _Text | Iterable[_Text] | None = (),
    label_id: _Text | Iterable[_Text] | None = (),
    positives_only: bool = False,
    label_time: _Text | None = None,
    label_window: _Text | None = None,
    min_label_coverage: float = 0.9,
    probe_megabytes: float = 100.0,
    period: _Text | None = None,
    timezone: _Text = "UTC",
    since: _Text | None = None,
    until: _Text | None = None,
    as_of: _Text | None = None,
    threshold: _Named | Iterable[_Named] = (0.5,),
    group: _Text | None = None,
    unit: _Text | None = None,
    confidence: float = 0.95,
    bins: int = 4096,
    feature: _Text | Iterable[_Text] | None = (),
    min_odds_ratio: float = 1.1,
    max_spots: int = 10,
    database: _Text | None = None,
    keep_runs: int | None = None,
    max_features: int = 50,
    max_feature_values: int = 10000,
    max_models: int = 1000,
    max_periods: int = 20000,
    max_groups: int = 1000000,
    max_classes: int = 1000,
    max_value_length: int = 4096,
    max_thresholds: int = 1000,
    max_bins: int = 262144,
) -> Result:
    """Search the `feature` columns, and pairs of them, for slices in which the scores are wrong.

    Args:
        input: Folders, files or globs of Parquet, CSV or JSON Lines, or a Delta or Iceberg table.
        table: A catalog table or view, instead of `input`.
        output: The folder of the result tables. Without it, they are not kept.
        engine: `spark`, or `local` for this process. `auto` takes Spark wherever it is set up.
        reader: What decodes the files. `arrow` is faster, and `spark` opens more filesystems.
        label: The column of actual classes; empty for none. With several, give a `score` for each, in
            order.
        score: Score columns, one per model; empty for none.
        classes: The classes, in the order of a vector score's elements or of the `score` columns.
        score_element: The positive class's position in a vector or array score, from 0.
        positive: The positive label. Inferred for 0/1, -1/1, true/false.
        negative: The negative label, or `*` for all others.
        weight: A column of row weights.
        weight_kind: `sampling` if a weight of 20 means that 1 row in 20 was kept; `frequency` if it was
            seen 20 times.
        max_invalid: The share of rows that may be skipped for a bad score, weight or class.
        where: A SQL condition that a row must meet to count.
        blocked: A SQL condition for rows that were blocked, and so can get no label.
        deduplicate: Count the rows of one `id`, model and day once.
        model_column: A column that says which model scored the row.
        baseline: The model that others are compared with; by default the first `score`. Other scores
            may then be NULL.
        lower_is_positive: A row is flagged when score <= threshold.
        negatives_kept: The share of the negatives that was logged, if they were down-sampled.
        negatives_kept_in_training: The share of the negatives that the model was trained on. It
            corrects the metrics of probabilities.
        labels: Paths of a separate table of labels, as for `input`.
        labels_table: A catalog table or view, instead of `labels`.
        id: The columns that identify a prediction, for `labels`, `deduplicate` and `compare`.
        label_id: Their names in `labels`, if those differ.
        positives_only: Being listed in `labels` means positive, and other rows are negative.
        label_time: The column that says when a label became known.
        label_window: How long a prediction waits for its label, in days or hours.
        min_label_coverage: Figures are provisional if a smaller share of their rows has a label.
        probe_megabytes: Labels up to this size go to every task; more are joined by a shuffle.
        period: The column of dates, times or other periods.
        timezone: The time zone in which days begin and end.
        since: The first period to include; also `45d`, for days ago.
        until: The last period to include; also `today` or `yesterday`.
        as_of: Take this date or time for now. Jobs that join `labels` ignore later ones.
        threshold: A row is flagged when score >= threshold. `v2=0.42` is for one model, label or class.
        group: A column, such as a user id, for `group_auc`.
        unit: A column, such as a user id, whose values have several rows. Intervals and tests account
            for that. Setting `group` sets it too.
        confidence: The level of intervals and tests.
        bins: The most bins in a histogram of scores.
        feature: The model's inputs, for `monitor` to watch and for `diagnose` to search.
        min_odds_ratio: The smallest factor by which a weak spot's odds are off.
        max_spots: The most weak spots listed for a model.
        database: Register the tables in this catalog database.
        keep_runs: Keep only this many runs of the job; by default all.
        max_features: The most columns in `feature`.
        max_feature_values: The most values of a text `feature`.
        max_models: The most values of `model_column`.
        max_periods: The most days, hours or other periods.
        max_groups: The most models x segments x periods.
        max_classes: The most label or prediction values.
        max_value_length: The most characters in a segment, period, class or id.
        max_thresholds: The most thresholds.
        max_bins: The largest `bins`.
    """
