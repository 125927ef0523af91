"""Stage one: every signal of whole series, a block at a time, and each segment on its own."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.balance import Balance, Feed
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.causes import shares_part
from binmetrics_spark.drift.context import Context, alerting_column
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.estimates import estimates, implied_precision, where_recall_moved
from binmetrics_spark.drift.evidence import with_evidence
from binmetrics_spark.drift.features import feature_parts
from binmetrics_spark.drift.findings import DriftFinding, drift_part, ends, share_numbers, with_alerts
from binmetrics_spark.drift.score_shift import familiar_columns, score_distances
from binmetrics_spark.drift.series import Series, Threshold, single_series, split_series
from binmetrics_spark.drift.significance import COUNT_TRIALS, Shares, ShareTest
from binmetrics_spark.drift.volume import label_coverage, rows
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.intervals import Interval, kish_rows, wilson
from binmetrics_spark.metrics.threshold import precision, recall
from binmetrics_spark.tables.building import TablePart

_LEAST_OF_A_CLASS = 5
# Placements that are spread evenly make each row of the rarer class worth three trials. DeLong's variance
# may claim more, but in a small sample it is least when the AUC is high by luck.
_MOST_TRIALS_PER_ROW = 3


class Total(NamedTuple):
    """What every series needs of the segment `all`."""

    balance: Balance
    feeds: list[Feed]  # its one, at the grain that is projected, or none


def totals_by_series(totals: Counts[Group], context: Context) -> dict[tuple[str, str], Total]:
    """By model and grain."""
    found = {
        (series.keys[0].model, series.timeline.grain): series for series in single_series(totals, context)
    }
    clock, feeds = context.label_clock, defaultdict[str, list[Feed]](list)
    for (model, grain), series in found.items():
        if clock and grain == clock.grain:
            feeds[model] = Feed.of_each(series, clock)
    return {key: Total(Balance.of(series, feeds[key[0]]), feeds[key[0]]) for key, series in found.items()}


def examine(
    counts: Counts[Group], total_of: Mapping[tuple[str, str], Total], context: Context
) -> Iterator[TablePart | Episode]:
    """Drafts of the tables. `counts` is coarsened, and holds all the periods of each of its families."""
    for series in split_series(counts, context):
        grain = series.timeline.grain
        balance = Balance.of(
            series, [feed for key in series.keys for feed in total_of[key.model, grain].feeds]
        )
        findings = list(_findings(balance))
        yield drift_part(series, findings)
        yield from feature_parts(series)
        for finding in findings:
            context.trace.add_pending(finding.panel, finding.is_pending)
        episodes = [episode for finding in findings for episode in finding.episodes]
        detectors = {finding.signal: finding.detector for finding in findings if finding.detector}
        yield from with_evidence(episodes, balance.series, detectors)
        if context.heads.has_labels and series.is_binary:
            for model in sorted({key.model for key in series.keys}):
                yield shares_part(series, model, total_of[model, grain].balance)


def _findings(balance: Balance) -> Iterator[DriftFinding]:
    series = balance.series
    heads, is_binary = series.heads, series.is_binary
    of_rate = positive_rate(balance) if heads.has_labels and is_binary else None
    of_data = [
        rows(series),
        label_coverage(series, balance.feeds) if heads.has_labels else None,
        of_rate,
        projected_positive_rate(balance) if balance.is_projected.any() else None,
    ]
    # Models that are columns see the same rows and labels, so only the first raises their alerts.
    column = heads.column_of(series.keys[0].model)
    for found in filter(None, of_data):
        is_first = column == alerting_column(found.signal, column, heads)
        yield found if is_first else replace(found, is_large=False, episodes=())

    if not is_binary or not heads.models:
        return
    threshold = Threshold.of_entries(series)
    if not series.context.has_classes_from_pairs:  # which leave out the unlabelled rows
        yield predicted_positive_rate(series, threshold)
    of_scores = score_distances(series) if series.has_scores else []
    if not of_rate:
        yield from of_scores
        return
    of_recall = list(_recalls(balance, threshold))
    yield from (_precision(series, threshold), *of_recall, *of_scores)
    shifted_rate = np.full(len(series.panel), np.nan)
    if series.has_scores:
        yield roc_auc(series)
        if not heads.lower_is_positive and not np.isnan(series.counts.sums["score_sum"]).all():
            yield calibration_ratio(series, threshold)
        has_recall_moved = where_recall_moved(series, of_recall[0].episodes)
        # Without `propensity`, no labels tell what the scores of blocked rows mean.
        is_of_all_scores = heads.propensity or not heads.blocked
        if is_of_all_scores and (series.lacks_labels & ~series.lacks_weights & series.panel.gets_rows).any():
            estimated, shifted_rate = estimates(balance, threshold, of_rate, has_recall_moved)
            yield from estimated
    yield implied_precision(balance, threshold, of_rate, shifted_rate)


def positive_rate(balance: Balance) -> DriftFinding:
    """Its episodes run on through the projected periods."""
    series = balance.series

    def noted(episode: Episode) -> Episode:
        first, last = (
            balance.is_projected[series.entry_at(episode, at)] for at in (episode.first, episode.last)
        )
        note = Reason.PROJECTED if first else Reason.PARTLY_PROJECTED
        return episode._replace(note=note.name) if last else episode

    episodes = [*map(noted, balance.episodes)]
    interval = series.interval("positive_rate")
    found = _of_rate("positive_rate", series, balance.final, episodes, interval, series.lacks_labels)
    return replace(found, detector=balance.detector)


def projected_positive_rate(balance: Balance) -> DriftFinding:
    assert balance.projection
    test = balance.projected
    numbers = share_numbers(test) | ends(balance.projection.interval)
    exemptions = {Reason.TOO_YOUNG: np.isnan(test.observed.value) & test.baselines.is_enough}
    return _of_open_periods("projected_positive_rate", balance, test, numbers, exemptions, Reason.PROJECTED)


def _of_open_periods(
    signal: str,
    balance: Balance,
    test: ShareTest,
    numbers: dict[str, Floats | float],
    exemptions: dict[Reason, Bools],
    reason: Reason,
) -> DriftFinding:
    panel, is_open = balance.series.panel, balance.is_projected
    found = with_alerts(signal, panel, is_open, test.baselines, numbers, test.is_large, exemptions, True)
    notes = {note: where for note, where in found.notes.items() if note != Reason.NEW_MODEL}
    return replace(found, notes=notes | {reason: is_open}, is_estimated=True)


def predicted_positive_rate(series: Series, threshold: Threshold) -> DriftFinding:
    signal, interval = "predicted_positive_rate", series.interval("flagged_rate", threshold)
    rate, squares = (threshold.flagged(series.counts.as_logged.sums[name]) for name in ("weights", "squares"))
    shares = series.shares("flagged_rate", rate, squares, threshold)
    followed = series.follow(series.detector(signal, shares, ~series.lacks_weights))
    return _of_rate(signal, series, *followed, interval, series.lacks_weights, threshold)


def _precision(series: Series, threshold: Threshold) -> DriftFinding:
    detector = series.detector("precision", _at_threshold(precision, series, threshold), ~series.lacks_labels)
    interval = series.interval("precision", threshold)
    return _of_rate("precision", series, *series.follow(detector), interval, series.lacks_labels, threshold)


def _recalls(balance: Balance, threshold: Threshold) -> Iterator[DriftFinding]:
    """The final one, whose episodes run on through the open periods, and the early one of those."""
    series, projection, is_open = balance.series, balance.projection, balance.is_projected
    shares = _at_threshold(recall, series, threshold)
    closed = series.detector("recall", shares, ~series.lacks_labels)

    def test(view: Ints, baselines: Baselines) -> ShareTest:
        final = closed.test(view, baselines)
        return projection.with_early_recall(final, view, baselines) if projection else final

    detector = replace(closed, test=test, is_tested=closed.is_tested | is_open)
    early, episodes = series.follow(detector)
    episodes = [
        episode._replace(note=Reason.EARLY.name)
        if is_open[series.entry_at(episode, episode.first)]
        else episode
        for episode in episodes
    ]
    final = early
    if is_open.any():
        final = replace(ShareTest.against(shares, early.baselines, series.monitoring), is_of_quality=True)
    interval = series.interval("recall", threshold)
    found = _of_rate("recall", series, final, episodes, interval, series.lacks_labels, threshold)
    yield replace(found, detector=detector)
    if is_open.any():
        seen = Rate(*early.observed.table.T)
        numbers = share_numbers(early) | ends(wilson(seen, seen, series.monitoring.confidence))
        is_unknown = np.isnan(early.observed.value + early.expected.value) & early.baselines.is_enough
        numbers["threshold"], exemptions = threshold.value, {Reason.TOO_FEW_OF_A_CLASS: is_unknown}
        yield _of_open_periods("early_recall", balance, early, numbers, exemptions, Reason.EARLY)


def _at_threshold(formula: Callable[[Confusion], Rate], series: Series, threshold: Threshold) -> Shares:
    rate, squares = (
        formula(threshold.confusion(series.counts.sums[name])) for name in ("weights", "squares")
    )
    return series.shares(formula.__name__, rate, squares, threshold)


def _of_rate(
    signal: str,
    series: Series,
    test: ShareTest,
    episodes: list[Episode],
    interval: Interval,
    late: Bools,
    threshold: Threshold | None = None,
) -> DriftFinding:
    numbers = (
        share_numbers(test) | ends(interval) | familiar_columns(test.observed.table, test.expected.table)
    )
    numbers["threshold"] = threshold.value if threshold else np.nan
    return _finding(
        signal, series, test, episodes, numbers, late, {Reason.TOO_FEW_ROWS: np.isnan(test.observed.value)}
    )


def _finding(
    signal: str,
    series: Series,
    test: ShareTest,
    episodes: list[Episode],
    numbers: dict[str, Floats | float],
    late: Bools,
    exemptions: dict[Reason, Bools],
) -> DriftFinding:
    """For the periods with rows. Those that are `late` are provisional, and not tested."""
    exemptions = {Reason.PROVISIONAL: late} | exemptions
    return with_alerts(
        signal,
        series.panel,
        series.is_present,
        test.baselines,
        numbers,
        test.is_large,
        exemptions,
        late,
        episodes,
    )


def roc_auc(series: Series) -> DriftFinding:
    m, late = series.inputs, series.lacks_labels
    area, variance, low, high = series.counts.sums["area"].T
    positives, negatives = map(kish_rows, m.classes, m.class_squares)
    most = _MOST_TRIALS_PER_ROW / (1 / positives + 1 / negatives)
    is_sparse = ~(np.minimum(positives, negatives) >= _LEAST_OF_A_CLASS)
    trials = np.fmin(ratio(area * (1 - area), variance), most)
    shares = Shares(area, np.where(trials > 0, trials, most) / series.design_effect("roc_auc", ~is_sparse))
    detector = series.detector("roc_auc", shares, ~late & ~is_sparse)
    test, episodes = series.follow(detector)
    numbers = share_numbers(test) | ends((low, high))
    found = _finding("roc_auc", series, test, episodes, numbers, late, {Reason.TOO_FEW_OF_A_CLASS: is_sparse})
    return replace(found, detector=detector)


def calibration_ratio(series: Series, threshold: Threshold) -> DriftFinding:
    """The positives are tested as a count, with the sum of the scores as its exposure, and shown inverted."""
    m, late = series.inputs, series.lacks_labels
    exposure = series.counts.sums["score_sum"]
    of_rate = Shares.of_rate(m.classes, m.class_squares, series.panel)
    trials = COUNT_TRIALS * ratio(exposure, m.labelled_weight) * of_rate.trials
    trials /= series.design_effect("calibration_ratio", m.classes.hits > 0)
    # Scores that are all but 0 have no ratio that a share of the trials can hold.
    has_ratio = exposure * COUNT_TRIALS > 2 * m.classes.hits
    shares = Shares(np.where(has_ratio, ratio(m.classes.hits, exposure) / COUNT_TRIALS, np.nan), trials)
    # Another threshold says that the model before had another scale.
    panel, cuts = series.panel, np.asarray(threshold.value)
    detector = series.detector(
        "calibration_ratio", shares, ~late & (cuts == cuts[panel.offsets[1:] - 1][panel.series])
    )
    test, episodes = series.follow(
        replace(detector, shown=lambda share: float(ratio(1, share * COUNT_TRIALS)))
    )
    numbers = share_numbers(test, COUNT_TRIALS)
    inverse_of = {
        "value": "value",
        "expected": "expected",
        "expected_lower": "expected_upper",
        "expected_upper": "expected_lower",
    }
    numbers |= {name: ratio(1, numbers[other]) for name, other in inverse_of.items()}
    is_sparse = np.isnan(numbers["value"] + numbers["expected"]) & test.baselines.is_enough
    found = _finding(
        detector.signal, series, test, episodes, numbers, late, {Reason.TOO_FEW_OF_A_CLASS: is_sparse}
    )
    is_known = ~np.isnan(exposure)
    is_awaited = late & ~is_known & (panel.total_until(is_known & ~panel.is_borrowed) > 0)
    return replace(found, is_reported=found.is_reported & (is_known | is_awaited))
