"""Which stored counts still hold for today's labels and today's clock."""

from collections.abc import Mapping
from dataclasses import replace

from binmetrics_spark.counts.label_window import BEFORE_ALL, LabelWindow
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.errors import counted, log
from binmetrics_spark.sources.labels.checksums import Scope
from binmetrics_spark.sources.labels.source import LabelledSource
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.manifest import LabelStamp, Partition


def with_same_labels(source: Source, stored: dict[str, Partition]) -> tuple[dict[str, Partition], list[str]]:
    """Those that need no recount, and the names of those among them whose arrivals must be renewed."""
    if not isinstance(source, LabelledSource):
        return stored, []
    before = {
        name: found.labels
        for name, found in stored.items()
        if found.labels and found.labels.numeric == source.survey.numeric
    }
    kept, to_place, hourly = {}, [], PeriodRule(source.settings).hourly
    for name, found in stamped(source, {name: stored[name] for name in before}).items():
        assert found.labels
        then = _counted_periods(found, source, before[name].closed_through)
        is_same = found.labels.counted == before[name].counted and then == _counted_periods(found, source)
        window_then = replace(source.window, first_step=before[name].first_step)
        is_same &= all(window_then.lacks_labels(at) == source.window.lacks_labels(at) for at in found.periods)
        has_arrivals = found.labels.placed != before[name].placed
        # Counts by the hour serve a run by the day, but its arrivals would not fit their cells.
        if is_same and not (has_arrivals and found.hourly != hourly):
            kept[name] = found
            to_place += [name] * has_arrivals
    if reopened := len(stored) - len(kept):
        log.info("recounting %s with new labels or newly closed periods", counted(reopened, "partition"))
    return kept, to_place


def stamped(source: LabelledSource, partitions: Mapping[str, Partition]) -> dict[str, Partition]:
    """Each with the stamp that it would get if it were counted now."""
    window, survey = source.window, source.survey
    scopes = {
        name: [_scope(found, periods, window) for periods in (_counted_periods(found, source), found.periods)]
        for name, found in partitions.items()
    }
    wanted = list({scope: None for pair in scopes.values() for scope in pair if scope})
    checksums: dict[Scope | None, int] = {None: 0, **dict(zip(wanted, source.checksums(wanted), strict=True))}
    oldest = window.step_at(min(survey.instants)) if survey.instants else BEFORE_ALL
    shared = (survey.numeric, oldest, window.as_of, window.closed_through)
    return {
        name: replace(
            partitions[name],
            labels=LabelStamp(*shared, checksums[pair[0]], checksums[pair[1]], window.first_step),
        )
        for name, pair in scopes.items()
    }


def _counted_periods(
    partition: Partition, source: LabelledSource, closed_through: int | None = None
) -> set[str]:
    """Those whose rows take their labels."""
    if not source.settings.positives_only:
        return partition.periods
    return {period for period in partition.periods if source.window.is_closed(period, closed_through)}


def _scope(partition: Partition, periods: set[str], window: LabelWindow) -> Scope | None:
    if not (partition.fingerprint and partition.ids and periods):  # a frame's counts are never reused
        return None
    return Scope(partition.ids, max(window.last_step(window.step_of(period)) for period in periods))
