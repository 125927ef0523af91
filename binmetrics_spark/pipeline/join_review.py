"""What became of the labels in a run: its refusals, its warnings, and its columns of `runs`."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from binmetrics_spark.counts.label_window import UNDATED
from binmetrics_spark.counts.periods import Calendar, day_of
from binmetrics_spark.counts.scan_stats import EARLY, LATE, MATCHED
from binmetrics_spark.errors import InputError, OutputError, counted, log, quoted, some
from binmetrics_spark.sources.labels.source import LabelledSource
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.manifest import Manifest, Partition


class JoinReview(NamedTuple):
    open_periods: set[tuple[str, str]]  # (grain, period)
    columns: dict[str, Any]


def review_join(source: Source, manifest: Manifest, calendar: Calendar) -> JoinReview:
    if not isinstance(source, LabelledSource):
        return JoinReview(set(), {})
    window, present = source.window, [found for found in manifest.partitions.values() if not found.expired]
    closed = {period for period in calendar if window.is_closed(period)} - _expired_open(
        source, manifest, calendar
    )
    _require_a_match(source, manifest, bool(closed))
    _warn_of_missing_labels(source, present, closed)
    matched, late, early = (_total(present, kind, calendar) for kind in (MATCHED, LATE, EARLY))
    if early:
        log.warning(
            "the label of %s is dated before the prediction, and counts at age 0. "
            "Check `label_time` and `timezone`",
            counted(early, "row"),
        )
    final = max(closed, key=window.step_of) if closed and window.length is not None else None
    columns = {
        "labels_matched": matched,
        "labels_late": late,
        "labels_unmatched": max(source.label_count - matched - late, 0),
        "as_of": None if window.as_of is None else window.local_time(window.as_of),
        "final_through": final and (final if window.hourly else day_of(final)),
    }
    return JoinReview({pair for period in calendar.keys() - closed for pair in calendar[period]}, columns)


def review_lost_labels(
    source: LabelledSource, earlier: Mapping[str, Partition], fresh: Mapping[str, Partition]
) -> None:
    """A label table that is kept for less time than the predictions would turn old positives negative."""
    lost = []
    for name in sorted(earlier.keys() & fresh.keys()):
        before, now = earlier[name], fresh[name]
        if before.labels and now.labels and before.labels.oldest < now.labels.oldest:
            began = min(map(source.window.step_of, now.periods), default=now.labels.oldest)
            has_fewer = _total([now], MATCHED, now.periods) < _total([before], MATCHED, now.periods)
            lost += [name or "."] * (
                has_fewer and began < now.labels.oldest and before.fingerprint == now.fingerprint
            )
    if not lost:
        return
    problem = f"the oldest labels have left `labels`, so {counted(len(lost), 'partition')} ({some(lost, 3)})"
    if source.settings.keep_expired:
        raise OutputError(
            f"{problem} would lose labels that were counted. Restore them, let those predictions expire too, "
            f"or count them as they are with --forget {quoted(lost[0])}"
        )
    log.warning("%s lost labels that were counted. Leave them out with --since", problem)


def _expired_open(source: LabelledSource, manifest: Manifest, calendar: Calendar) -> set[str]:
    periods = {
        period
        for found in manifest.partitions.values()
        if found.expired and found.labels
        for period in found.periods & calendar.keys()
        if not source.window.is_closed(period, found.labels.closed_through)
    }
    if periods:
        log.warning(
            "%s expired while still open (%s), so no later label can be placed and the figures stay "
            "provisional. Keep predictions for longer than `label_window`",
            counted(len(periods), "period"),
            some(sorted(periods), 3),
        )
    return periods


def _require_a_match(source: LabelledSource, manifest: Manifest, is_any_closed: bool) -> None:
    settings, survey = source.settings, source.survey
    if any(key.kind in (MATCHED, LATE) for key in manifest.stats):
        return
    if not (survey.examples or survey.without_id):
        log.warning("no label is known%s", f" as of {settings.as_of}" if settings.as_of else "")
        return
    example = next(iter(survey.examples), "NULL")
    problem = (
        f"no label matches a prediction. Column {quoted(','.join(settings.id_columns))} has ids such as "
        f"{source.example_id()}, and {quoted(','.join(settings.label_id_columns))} in `labels` has {example}"
    )
    # The labels of a few recent days may all be still to come.
    if is_any_closed or not (settings.since or settings.until):
        raise InputError(f"{problem}. Check --id and --label-id, and how each side spells its ids")
    log.warning("%s", problem)


def _warn_of_missing_labels(source: LabelledSource, present: Iterable[Partition], closed: set[str]) -> None:
    """Of periods that count as all negative, or nearly so, because the labels do not cover their window."""
    window, instants = source.window, source.survey.instants
    if not (source.settings.positives_only and instants and window.length is not None):
        return
    oldest, newest = map(window.step_at, instants)
    periods = sorted(closed & {period for found in present for period in found.periods})
    last_steps = {period: window.last_step(window.step_of(period)) for period in periods}
    if before := [period for period in periods if UNDATED < last_steps[period] < oldest]:
        log.warning(
            "the labels begin after the window of %s (%s), whose rows are all negative. "
            "Leave them out with --since",
            counted(len(before), "period"),
            some(before, 3),
        )
    if after := [period for period in periods if last_steps[period] > newest]:
        log.warning(
            "`as_of` closes %s (%s) whose window ends after the newest label. If the labels have stalled, "
            "positives count as negative",
            counted(len(after), "period"),
            some(after, 3),
        )


def _total(partitions: Iterable[Partition], kind: str, periods: Container[str]) -> int:
    stats = (pair for found in partitions for pair in found.stats.items())
    return sum(count.rows for key, count in stats if key.kind == kind and key.period in periods)
