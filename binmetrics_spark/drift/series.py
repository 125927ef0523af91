"""The counts of one model, segment and grain along the timeline: at one threshold, and on one score grid."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.baselines import WEEKDAYS, Baselines, Shares
from binmetrics_spark.drift.episodes import Chart, Episode, T
from binmetrics_spark.drift.significance import ShareTest
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.drift.watch import Watch
from binmetrics_spark.errors import SettingsError, some
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.intervals import Interval
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.threshold import flagged_rows, most_usual
from binmetrics_spark.settings import Settings
from binmetrics_spark.spelling import all_digits

# About this many bins, from evenly spaced periods, are enough to place the quantiles.
_SAMPLE_BINS = 1 << 16


@dataclass(frozen=True)
class Series:
    counts: Counts[Group]
    positions: Ints  # of each key of the counts
    watch: Watch
    is_cut_short: Bools | bool = False  # not provisional in the evaluation, but short of positives

    @property
    def timeline(self) -> Timeline:
        return self.watch.timelines[self.key.grain]

    @property
    def settings(self) -> Settings:
        return self.watch.settings

    @property
    def key(self) -> Group:
        return self.counts.keys[0]

    @cached_property
    def inputs(self) -> MetricInput:
        """The sums of every period of the timeline, zero where it has no rows. It has no histograms."""
        sums = {name: self.laid_out(self.counts.sums[name], 0) for name in ("rows", "weights", "squares")}
        model, segment, grain, _ = self.key
        keys = [Group(model, segment, grain, period) for period in self.timeline.periods]
        return MetricInput(Counts.of(keys, sums), self.settings)

    @cached_property
    def rows(self) -> Floats:
        sums = self.inputs.counts.sums
        if self.settings.weight and self.settings.weight_kind == "frequency":
            return np.asarray(sums["weights"].sum(axis=(1, 2)))
        return np.asarray(sums["rows"].sum(axis=1))

    @cached_property
    def is_present(self) -> Bools:
        return self.rows > 0

    @cached_property
    def lacks_labels(self) -> Bools:
        return is_provisional(self.inputs) | (self.is_cut_short & self.is_present)

    @property
    def lacks_weights(self) -> Bools:
        """Under `negatives_kept`, what a row weighs is known only with its label."""
        return self.lacks_labels & (self.settings.negatives_kept < 1)

    def chart(self, signal: str, shares: Shares, is_usable: Bools) -> Chart[ShareTest]:
        def test(view: Ints, baselines: Baselines) -> ShareTest:
            return ShareTest.of(shares.take(view), baselines, self.settings)

        is_usable = is_usable & ~np.isnan(shares.value)
        return Chart(signal, test, lambda _, test: test.deviations, is_usable, is_usable, is_cumulative=True)

    def follow(self, chart: Chart[T]) -> tuple[T, list[Episode]]:
        """An episode ends with its series, as when a model is retired. One of `rows` is about just that."""
        test, episodes = self.watch.follow(self.key, chart)
        newest = np.flatnonzero(~self.timeline.is_late)[-1]
        if chart.signal != "rows" and newest - self.positions[-1] > WEEKDAYS * self.timeline.lanes:
            episodes = [episode._replace(is_open=False) for episode in episodes]
        return test, episodes

    def laid_out(self, values: Floats, absent: float) -> Floats:
        result = np.full((len(self.timeline), *values.shape[1:]), absent, np.float64)
        result[self.positions] = values
        return result


def family_of(group: Group, settings: Settings) -> tuple[str, str, str]:
    """The series that are examined together: the values of `model_column` share a segment's traffic."""
    return settings.column_of(group.model), group.segment, group.grain


def split_series(counts: Counts[Group], watch: Watch) -> Iterator[Series]:
    """Groups that are on no timeline, such as the total over all periods, are left out."""
    timelines = watch.timelines
    members: dict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
    for row, (model, segment, grain, period) in enumerate(counts.keys):
        if grain in timelines and period in timelines[grain].position:
            members[model, segment, grain].append((timelines[grain].position[period], row))
    for pairs in members.values():
        positions, rows = np.array(sorted(pairs)).T
        yield Series(counts.take(rows), positions, watch)


class Threshold(NamedTuple):
    """The one threshold that is watched. Several would raise the same alert several times."""

    column: int
    value: float  # NaN for logged decisions

    @classmethod
    def of(cls, settings: Settings, model: str) -> Self:
        own, wanted = settings.thresholds_of(model), settings.production_threshold
        known = sorted({threshold for its in settings.thresholds.values() for threshold in its})
        if wanted is not None and wanted not in known:
            raise SettingsError(
                f"production_threshold {all_digits(wanted)} is not one of the evaluation's thresholds: "
                f"{some(map(all_digits, known))}. Choose one, or evaluate again with it"
            )
        chosen = wanted if wanted is not None and wanted in own else most_usual(own)
        return cls(own.index(chosen), chosen)

    @classmethod
    def of_decisions(cls) -> Self:
        return cls(0, np.nan)

    def flagged(self, sums: Floats) -> Rate:
        """Of all valid rows, labelled or not, from the kernel's `weights` or `squares`."""
        return Rate(*(side[:, self.column] for side in flagged_rows(sums)))

    def ends(self, interval: Interval) -> Interval:
        return interval[0][:, self.column], interval[1][:, self.column]

    def confusion(self, sums: Floats) -> Confusion:
        return Confusion(*(cell[:, self.column] for cell in vars(Confusion.at_thresholds(sums)).values()))


class ScoreGrid(NamedTuple):
    """Weights, as periods x cells in ascending order of score. On one grid, periods can be compared."""

    positives: Floats
    negatives: Floats
    scored: Floats  # labelled or not

    @classmethod
    def of(cls, series: Series) -> Self:
        labelled, unlabelled = series.counts.labelled, series.counts.unlabelled
        edges = _edges(labelled, unlabelled)
        positives, negatives = _on_grid(labelled, edges, "positives", "negatives")
        (unknown,) = _on_grid(unlabelled, edges, "negatives")
        tables = (positives, negatives, positives + negatives + unknown)
        return cls(*(series.laid_out(table, 0) for table in tables))

    def in_trials(self, series: Series) -> Floats:
        """`scored`, scaled to as many unweighted rows as each period's are worth."""
        weights, squares = (
            series.inputs.counts.sums[name].sum(axis=(1, 2)) for name in ("weights", "squares")
        )
        return np.nan_to_num(self.scored * ratio(weights, squares)[:, None])


def quantile_levels(steps: int) -> Floats:
    """Rare classes live in the tails, so those are cut finer than the even steps."""
    tail = np.geomspace(1e-6, 1 / steps, steps // 5, endpoint=False)
    return np.concatenate([tail, np.arange(1, steps) / steps, 1 - tail[::-1]])


def mid_ranks(weights: Floats) -> Floats:
    """The share of the weight below the middle of each cell."""
    return ratio(np.cumsum(weights, axis=-1) - weights / 2, weights.sum(axis=-1, keepdims=True))


def _edges(labelled: Histograms, unlabelled: Histograms) -> Floats:
    stride = 1 + (len(labelled.low) + len(unlabelled.low)) // _SAMPLE_BINS
    periods = np.arange(len(labelled))[::-stride]
    sample = Histograms.concat([labelled.take(periods), unlabelled.take(periods)])
    if not len(sample.low):
        return np.empty(0)
    order = np.argsort(sample.low)
    low = sample.low[order]
    running = np.cumsum((sample.sum("positives") + sample.sum("negatives"))[order])
    edges = low[np.searchsorted(running, quantile_levels(100) * running[-1])]
    # A score that many rows share gets a cell to itself.
    distinct, repeats = np.unique(edges, return_counts=True)
    return np.union1d(distinct, np.nextafter(distinct[repeats > 1], np.inf))


def _on_grid(histograms: Histograms, edges: Floats, *names: str) -> list[Floats]:
    groups, cells = len(histograms), len(edges) + 1
    middle = histograms.low + (histograms.high / 2 - histograms.low / 2)
    code = histograms.group_of_bin * cells + np.searchsorted(edges, middle, side="right")
    return [sum_by(code, histograms.sum(name), groups * cells).reshape(groups, cells) for name in names]
