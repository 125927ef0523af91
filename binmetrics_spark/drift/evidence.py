"""What an episode's own segment and periods show: whether the model held, and whether the traffic did."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import spans, sum_by
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.episodes import Detector, Episode
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import ShareTest

# A one-sided bound at 99%, and a test at 0.05%, since an open incident is judged again every night.
_BOUND, _LEVEL = 2.33, 0.0005
# The first that gives a verdict counts. Recall is there early, and for logged decisions too.
_OF_RANKING = ("roc_auc", "recall")


class _Span(NamedTuple):
    series: int
    start: int
    stop: int


class _Change(NamedTuple):
    """Of one signal over a span, against the baseline from before it."""

    value: float
    expected: float
    change: float  # in log-odds
    noise: float
    is_clear: bool
    is_early: bool  # some of its periods await labels


def with_evidence(
    episodes: Sequence[Episode], series: Series, detectors: Mapping[str, Detector[ShareTest]]
) -> Iterator[Episode]:
    if not episodes:
        return
    of_episodes = [_span_of(episode, series) for episode in episodes]
    changes = {
        signal: _changes(sorted({*of_episodes}), series, detector) for signal, detector in detectors.items()
    }
    least = float(np.log(series.monitoring.min_ratio))
    for episode, span in zip(episodes, of_episodes, strict=True):
        for signal in _OF_RANKING:
            found = changes.get(signal, {}).get(span)
            if found and (has_held := _has_held(found, least)) is not None:
                measure = "early_recall" if found.is_early else signal
                episode = episode._replace(
                    has_held=has_held, measure=measure, measured=found.value, usual=found.expected
                )
                break
        of_rate = changes.get("positive_rate", {}).get(span)
        yield episode._replace(has_rate_moved=_has_moved(of_rate, least, episode) if of_rate else None)


def _has_held(found: _Change, least: float) -> bool | None:
    """That no fall is found does not show that there is none, so a large one must be ruled out."""
    if found.change < 0 and found.is_clear:
        return False
    is_ruled_out = found.noise <= 2 * least and found.change - _BOUND * found.noise > -2 * least
    return True if is_ruled_out and found.change > -least else None


def _has_moved(found: _Change, least: float, episode: Episode) -> bool | None:
    if found.is_clear:
        return True
    is_ruled_out = abs(found.change) + _BOUND * found.noise < max(least, abs(episode.change) / 2)
    return False if is_ruled_out and abs(found.change) < least else None


def _span_of(episode: Episode, series: Series) -> _Span:
    periods = series.timeline.between(episode.first, episode.last)
    return _Span(series.index_of(episode), periods.start, periods.stop)


def _changes(wanted: list[_Span], series: Series, detector: Detector[ShareTest]) -> dict[_Span, _Change]:
    """All spans in one test. Those without a period that can be tested are left out."""
    panel = series.panel
    index, starts, stops = np.transpose(wanted)
    first, end = panel.first_from(index, starts), panel.first_from(index, stops)
    entries, span = spans(first, end - first), np.repeat(np.arange(len(wanted)), end - first)
    if not (is_tested := detector.is_tested[entries]).any():
        return {}
    entries, span = entries[is_tested], span[is_tested]
    restart = series.restarts(detector.signal)
    baselines = Baselines.of(panel, detector.is_usable, series.monitoring, entries, restart, starts[span])
    each = detector.test(np.arange(len(panel)), baselines)
    if not len(known := np.flatnonzero(each.has_p_value)):
        return {}
    entries, span = entries[known], span[known]
    found, firsts = np.unique(span, return_index=True)
    pooled = each.take(known).pooled(lambda values: sum_by(span, values, len(wanted))[span]).take(firsts)
    value, expected, _, change, noise, p_value, is_large = pooled.deviations
    is_early = np.isin(found, span[series.lacks_labels[entries]])
    columns = (value, expected, change, noise, is_large & (p_value <= _LEVEL), is_early)
    return {
        wanted[at]: _Change(*row)
        for at, *row in zip(found.tolist(), *(column.tolist() for column in columns), strict=True)
    }
