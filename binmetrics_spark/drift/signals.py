"""Stage one: every signal of whole series, each segment on its own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.baselines import COUNT_TRIALS, Shares
from binmetrics_spark.drift.causes import shares_part
from binmetrics_spark.drift.estimates import estimates, implied_precision
from binmetrics_spark.drift.findings import DriftFinding, drift_part, with_alerts
from binmetrics_spark.drift.score_shift import familiar_columns, score_distances
from binmetrics_spark.drift.series import ScoreGrid, Series, Threshold, family_of, split_series
from binmetrics_spark.drift.significance import ShareTest
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.drift.wording import Message
from binmetrics_spark.metrics.balance import labelled_rate
from binmetrics_spark.metrics.intervals import Interval, wilson
from binmetrics_spark.metrics.threshold import flagged_rate
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.building import TablePart

# Labels are overdue once later periods have this many labelled rows; fewer could be early by chance.
_LATER_ROWS = 100
_LEAST_OF_A_CLASS = 5
# Placements that are spread evenly make each row of the rarer class worth three trials. DeLong's variance
# may claim more, but in a small sample it is least when the AUC is high by luck.
_MOST_TRIALS_PER_ROW = 3


def examine(
    counts: Counts[Group],
    totals: Counts[Group],
    timelines: Mapping[str, Timeline],
    settings: Settings,
    is_binary: bool = True,
) -> Iterator[TablePart]:
    """Drafts of both tables. `counts` is condensed, and holds all the periods of each of its families."""
    total_of = {
        (total.key.model, total.key.grain): total for total in split_series(totals, timelines, settings)
    }
    families = defaultdict(list)
    for series in sorted(split_series(counts, timelines, settings), key=lambda series: series.key):
        families[family_of(series.key, settings)].append(series)
    # A family is let go once examined, and with it the arrays that its series have cached.
    for series, of_rows in (pair for key in list(families) for pair in _rows_of_each(families.pop(key))):
        yield drift_part(series, list(_findings(series, of_rows, is_binary)))
        if settings.has_labels and is_binary:
            yield shares_part(series, total_of[series.key.model, series.key.grain])


def _findings(series: Series, of_rows: DriftFinding, is_binary: bool) -> Iterator[DriftFinding]:
    settings, model = series.settings, series.key.model
    has_classes = settings.has_labels and is_binary
    of_rate = positive_rate(series) if has_classes else None
    of_data = [of_rows, settings.has_labels and label_coverage(series), of_rate]
    # Models that are columns see the same rows and labels, so only the first raises their alerts.
    is_first = settings.column_of(model) == settings.first_model
    yield from (finding if is_first else replace(finding, is_large=False) for finding in of_data if finding)

    if not is_binary or not settings.models:
        return
    threshold = Threshold.of(settings, model) if settings.has_scores(model) else Threshold.of_decisions()
    yield predicted_positive_rate(series, threshold)
    estimated_rate = np.full(len(series.timeline), np.nan)
    if settings.has_scores(model):
        grid = ScoreGrid.of(series)
        yield from score_distances(series, grid)
        if of_rate:
            yield roc_auc(series)
        if of_rate and (series.lacks_labels & ~series.lacks_weights).any():
            estimated = estimates(series, grid, threshold, of_rate)
            estimated_rate[:] = estimated[0].numbers["value"]
            yield from estimated
    if of_rate:
        yield implied_precision(series, threshold, of_rate, estimated_rate)


def positive_rate(series: Series) -> DriftFinding:
    m, test, late = series.inputs, series.balance, series.lacks_labels
    numbers = _rate_numbers(test, wilson(m.classes, m.class_squares, series.settings.confidence))
    exemptions = {Message.PROVISIONAL: late}
    return with_alerts(
        "positive_rate", series, series.is_present, test.baselines, numbers, test.is_large, exemptions, late
    )


def predicted_positive_rate(series: Series, threshold: Threshold) -> DriftFinding:
    rate, squares = (threshold.flagged(series.inputs.counts.sums[name]) for name in ("weights", "squares"))
    test = series.test(Shares.of_rate(rate, squares), series.is_present & ~series.lacks_weights)
    interval = flagged_rate(series.inputs).interval
    assert interval
    low, high = (end[:, threshold.column] for end in interval)
    numbers = _rate_numbers(test, (low, high)) | {"threshold": threshold.value}
    return with_alerts(
        "predicted_positive_rate",
        series,
        series.is_present,
        test.baselines,
        numbers,
        test.is_large,
        {Message.PROVISIONAL: series.lacks_weights},
        series.lacks_weights,
    )


def _rows_of_each(family: list[Series]) -> Iterator[tuple[Series, DriftFinding]]:
    """A model expects its present share of the segment, and the one with the most rows raises alerts."""
    by_model = np.array([series.rows for series in family])
    whole, periods = rows(family[0], by_model), np.arange(by_model.shape[1])
    # A period without rows goes by the last that had any.
    latest = by_model[:, np.maximum.accumulate(np.where(by_model.any(axis=0), periods, 0))]
    for index, (series, share) in enumerate(zip(family, ratio(latest, latest.sum(axis=0)), strict=True)):
        scaled = {
            name: whole.numbers[name] * share for name in ("expected", "expected_lower", "expected_upper")
        }
        yield (
            series,
            replace(
                whole,
                is_reported=whole.is_reported & (share > 0),
                numbers=whole.numbers | scaled | {"value": series.rows},
                is_large=whole.is_large & (latest.argmax(axis=0) == index),
            ),
        )


def rows(series: Series, by_model: Floats) -> DriftFinding:
    """A segment's history starts with its first rows. Only that period is held against the zeros before."""
    is_present = by_model.any(axis=0)
    first, position = is_present.argmax(), np.arange(len(series.timeline))

    def against(is_usable: Bools) -> DriftFinding:
        test = series.test(Shares.of_count(by_model.sum(axis=0)), is_usable)
        numbers, is_large = _numbers(test, COUNT_TRIALS), test.is_large
        if len(by_model) > 1:  # a rollout leaves the sum as it was, and a shadow model the largest
            largest = series.test(Shares.of_count(by_model.max(axis=0)), is_usable)
            rises = [each.observed.value > each.expected.value for each in (test, largest)]
            is_large = is_large & largest.is_large & (rises[0] == rises[1])
            numbers["p_value"] = np.maximum(test.p_value, largest.p_value)
        is_due = (position > first) & (test.expected.value > 0)
        return with_alerts("rows", series, is_present | is_due, test.baselines, numbers, is_large)

    usual = against(position >= first)
    if not first:
        return usual
    arrival, is_first = against(position < first), position == first
    return replace(
        usual,
        baselines=replace(
            usual.baselines, periods=np.where(is_first, arrival.baselines.periods, usual.baselines.periods)
        ),
        numbers={name: np.where(is_first, arrival.numbers[name], old) for name, old in usual.numbers.items()},
        notes={Message.NEW: is_first} | usual.notes,
        is_large=np.where(is_first, arrival.is_large, usual.is_large),
    )


def label_coverage(series: Series) -> DriftFinding:
    """The latest periods always wait for labels, so only a gap that later periods have overtaken counts."""
    m, late = series.inputs, series.lacks_labels
    sums, kept = m.counts.sums, series.settings.negatives_kept
    rate, squares_rate = labelled_rate(sums["weights"], kept), labelled_rate(sums["squares"], kept**2)
    test = series.test(Shares.of_rate(rate, squares_rate), ~late)
    labelled_later = np.cumsum((series.rows * ~late)[::-1])[::-1]
    # In odds, 99.9% against 99.8% would be a large change.
    least = test.expected.value / series.settings.min_ratio
    numbers = _numbers(test) | _ends(wilson(rate, squares_rate, series.settings.confidence))
    numbers |= {"expected_lower": np.minimum(test.band[0], least), "expected_upper": 1 + 0 * least}
    exemptions = {Message.PROVISIONAL: late & (labelled_later < _LATER_ROWS)}
    is_large = rate.value <= least
    return with_alerts(
        "label_coverage", series, series.is_present, test.baselines, numbers, is_large, exemptions, late
    )


def roc_auc(series: Series) -> DriftFinding:
    m, late = series.inputs, series.lacks_labels
    area, variance, low, high = series.laid_out(series.counts.sums["area"], np.nan).T
    positives, negatives = (ratio(w**2, s) for w, s in zip(m.classes, m.class_squares, strict=True))
    most = _MOST_TRIALS_PER_ROW / (1 / positives + 1 / negatives)
    is_sparse = ~(np.minimum(positives, negatives) >= _LEAST_OF_A_CLASS)
    trials = np.fmin(ratio(area * (1 - area), variance), most)
    test = series.test(Shares(area, np.where(trials > 0, trials, most)), ~late & ~is_sparse)
    numbers = _numbers(test) | _ends((low, high))
    exemptions = {Message.PROVISIONAL: late, Message.TOO_FEW_OF_A_CLASS: is_sparse}
    return with_alerts(
        "roc_auc", series, series.is_present, test.baselines, numbers, test.is_large, exemptions, late
    )


def _numbers(test: ShareTest, scale: float = 1) -> dict[str, Floats | float]:
    names = ("value", "expected", "expected_lower", "expected_upper")
    shares = (test.observed.value, test.expected.value, *test.band)
    return {name: share * scale for name, share in zip(names, shares, strict=True)} | {
        "p_value": test.p_value
    }


def _rate_numbers(test: ShareTest, interval: Interval) -> dict[str, Floats | float]:
    return _numbers(test) | _ends(interval) | familiar_columns(test.observed.table, test.expected.table)


def _ends(interval: Interval) -> dict[str, Floats]:
    return {"ci_lower": interval[0], "ci_upper": interval[1]}
