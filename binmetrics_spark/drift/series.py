"""The counts of a block of series: those of one column of scores and one grain, along their timeline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, bundles, ratio
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.baselines import WEEKDAYS, Baselines
from binmetrics_spark.drift.context import Context
from binmetrics_spark.drift.episodes import Detector, Episode, T, restarts
from binmetrics_spark.drift.panel import Located, Panel, with_predecessors
from binmetrics_spark.drift.significance import Shares, ShareTest
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.errors import SettingsError, some
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics import METRICS
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.confusion import Confusion, Rate
from binmetrics_spark.metrics.curve import dot
from binmetrics_spark.metrics.intervals import Interval
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.threshold import flagged_rows, most_usual
from binmetrics_spark.plan import Monitoring
from binmetrics_spark.spelling import all_digits

# Series x periods. Enough to spread the cost of each NumPy call, while the score grid stays a few megabytes.
BLOCK_PERIODS = 1 << 13
# So many bins take about the room of a period on that grid.
_BINS_PER_PERIOD = 128
# A bin often ends exactly on a quantile, and which groups share its batch must not decide on which side.
LEVEL_ROUNDING = 3e-10


@dataclass(frozen=True)
class Series:
    """Arrays have one value for each key of the counts, which are the entries of the panel."""

    keys: list[Group]  # one for each series, by segment and then by model
    counts: Counts[Group]
    panel: Panel
    context: Context
    is_cut_short: Bools | bool = False  # final in the evaluation, but the labels of its segment have stalled

    @property
    def timeline(self) -> Timeline:
        return self.panel.timeline

    @property
    def monitoring(self) -> Monitoring:
        return self.context.monitoring

    @property
    def heads(self) -> Heads:
        return self.context.heads

    @property
    def has_scores(self) -> bool:
        return self.heads.has_scores(self.keys[0].model)

    @property
    def is_binary(self) -> bool:
        return self.context.is_binary and not self.heads.is_of_all_classes(self.keys[0].model)

    @cached_property
    def inputs(self) -> MetricInput:
        return MetricInput(self.counts, self.heads, self.context.measuring)

    @cached_property
    def weight(self) -> Floats:
        """Of all valid rows, labelled or not."""
        return np.asarray(self.counts.as_logged.sums["weights"].sum(axis=(1, 2)))

    @cached_property
    def rows(self) -> Floats:
        if self.heads.weight and self.heads.weight_kind == "frequency":
            return self.weight
        return np.asarray(self.counts.sums["rows"].sum(axis=1))

    @cached_property
    def trials_per_weight(self) -> Floats:
        """How many unweighted rows a unit of weight is worth."""
        return np.nan_to_num(ratio(self.weight, self.counts.as_logged.sums["squares"].sum(axis=(1, 2))))

    @cached_property
    def points(self) -> list[Histograms]:
        """The labelled and the unlabelled bins as only their middle and weight, which are cheaper to copy."""
        return [_as_points(self.counts.labelled), _as_points(self.counts.unlabelled)]

    @cached_property
    def is_present(self) -> Bools:
        return self.rows > 0

    @cached_property
    def lacks_labels(self) -> Bools:
        return is_provisional(self.inputs) | (self.is_cut_short & self.is_present)

    @property
    def lacks_weights(self) -> Bools:
        """Under `negatives_kept`, what a row weighs is known only with its label."""
        return self.lacks_labels & (self.heads.negatives_kept < 1)

    def design_effect(
        self, name: str, is_measured: Bools | bool = True, at: "Threshold | None" = None
    ) -> Floats:
        """By what factor `unit` and `propensity` raise the noise of a metric's change in each period.

        Units that were there before add nothing to a change. They show as the same pattern of buckets.
        One period tells the factor roughly, and a rate of 0 not at all, so it is at least the usual one.
        """
        if f"design_{name}" not in self.counts.sums:
            return np.ones(len(self.panel))
        own = np.asarray(self.inputs.design(name).effect)
        pattern = self.counts.sum(f"design_pattern_{name}", *own.shape[1:], 1)
        own, pattern = (at.picked(own), at.picked(pattern)) if at else (own, pattern)
        before = self.panel.total_before(pattern, self.monitoring.baseline_periods * self.timeline.phases)
        explained = ratio(np.maximum(dot(pattern, before), 0) ** 2, np.maximum(dot(before, before), 1))
        own = np.where(is_measured, np.maximum(own * (1 - np.nan_to_num(explained)), 1), np.nan)
        usual = ratio(*map(self.panel.total_until, (np.nan_to_num(np.log(own)), ~np.isnan(own))))
        return np.asarray(np.fmax(own, np.exp(np.nan_to_num(usual))))

    @cached_property
    def score_effect(self) -> Floats:
        return self.design_effect("scores")

    def shares(self, name: str, rate: Rate, squares: Rate, at: "Threshold | None" = None) -> Shares:
        """Of the metric of that name."""
        value, trials = Shares.of_rate(rate, squares, self.panel)
        return Shares(value, trials / self.design_effect(name, (value > 0) & (value < 1), at))

    def interval(self, name: str, at: "Threshold | None" = None) -> Interval:
        low, high = METRICS[name].interval(self.inputs)
        return (at.picked(low), at.picked(high)) if at else (low, high)

    def detector(self, signal: str, shares: Shares, is_usable: Bools) -> Detector[ShareTest]:
        def test(view: Ints, baselines: Baselines) -> ShareTest:
            found = ShareTest.of(shares.take(view), baselines, self.monitoring)
            return replace(found, is_of_quality=signal in ("roc_auc", "precision", "recall"))

        is_usable = is_usable & ~np.isnan(shares.value)
        return Detector(
            signal, test, lambda _, test: test.deviations, is_usable, is_usable, is_cumulative=True
        )

    def restarts(self, signal: str) -> Ints:
        return restarts(self.panel, self.context.by_series(self.context.accepted, self.keys, signal))

    def follow(self, detector: Detector[T]) -> tuple[T, list[Episode]]:
        """An episode ends with its series, as when a model is retired."""
        test, episodes = self.context.follow(self.keys, self.panel, detector)
        oldest = np.flatnonzero(~self.timeline.is_late)[-1] - WEEKDAYS * self.timeline.phases
        return test, [
            episode._replace(is_open=False)
            if self.panel.position[self.entries_of(episode)[-1]] < oldest
            else episode
            for episode in episodes
        ]

    def entry_at(self, episode: Episode, period: str) -> int:
        own = self.entries_of(episode)
        return int(own[np.searchsorted(self.panel.position[own], self.timeline.position[period])])

    def entries_of(self, episode: Episode) -> Ints:
        return self.panel.entries_of(self.index_of(episode))

    def index_of(self, episode: Episode) -> int:
        return self._index[episode.model, episode.segment]

    @cached_property
    def _index(self) -> dict[tuple[str, str], int]:
        return {key[:2]: series for series, key in enumerate(self.keys)}


def bin_weights(histograms: Histograms) -> Floats:
    """As logged."""
    return histograms.sum("logged_positives") + histograms.sum("logged_negatives")


def _as_points(histograms: Histograms) -> Histograms:
    low, high = histograms.low, histograms.high
    middle = low if high is low else low + (high / 2 - low / 2)
    return Histograms(histograms.offsets, middle, middle, {"weights": bin_weights(histograms)})


def family_of(group: Group, heads: Heads) -> tuple[str, str, str]:
    """The series that are examined together: the values of `model_column` share a segment's traffic."""
    return heads.column_of(group.model), group.segment, group.grain


def split_series(counts: Counts[Group], context: Context) -> Iterator[Series]:
    """In blocks of whole families. Groups on no timeline, such as the total of all time, are left out."""
    of_features = counts.features.bins.sizes if counts.features else 0
    bins = (counts.labelled.sizes + counts.unlabelled.sizes + of_features).tolist()

    def size(family: list[Located]) -> float:
        in_use = sum(bins[row] for series in family for at, row in series.pairs if at >= series.launch)
        return len(family) * len(context.timelines[family[0].key.grain]) + in_use / _BINS_PER_PERIOD

    for families in _families(counts, context):
        for block in bundles(families, size, BLOCK_PERIODS):
            yield _as_panel(counts, [series for family in block for series in family], context)


def single_series(counts: Counts[Group], context: Context) -> Iterator[Series]:
    every = (series for families in _families(counts, context) for family in families for series in family)
    return (_as_panel(counts, [series], context) for series in every)


def _located(counts: Counts[Group], context: Context) -> list[Located]:
    positions = {grain: timeline.position for grain, timeline in context.timelines.items()}
    pairs: dict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
    for row, (model, segment, grain, period) in enumerate(counts.keys):
        if grain in positions and period in positions[grain]:
            pairs[model, segment, grain].append((positions[grain][period], row))
    return [Located(Group(*key, ALL), sorted(located)) for key, located in sorted(pairs.items())]


def _families(counts: Counts[Group], context: Context) -> Iterator[list[list[Located]]]:
    """By column of scores and grain."""
    families: dict[tuple[str, str], dict[str, list[Located]]] = defaultdict(lambda: defaultdict(list))
    for series in _located(counts, context):
        column, segment, grain = family_of(series.key, context.heads)
        families[column, grain][segment].append(series)
    rows = counts.sums["rows"].sum(axis=1)
    for (_, grain), by_segment in sorted(families.items()):
        yield [
            with_predecessors(by_segment[segment], rows, context.timelines[grain], context.monitoring)
            for segment in sorted(by_segment)
        ]


def _as_panel(counts: Counts[Group], block: list[Located], context: Context) -> Series:
    position, rows = np.array([*zip(*(pair for series in block for pair in series.pairs), strict=True)])
    keys, launch = [series.key for series in block], np.array([series.launch for series in block])
    index = np.repeat(np.arange(len(block)), [len(series.pairs) for series in block])
    index_of: dict[tuple[str | None, str], int] = {key[:2]: at for at, key in enumerate(keys)}
    predecessor = np.array([index_of.get((series.predecessor, series.key.segment), -1) for series in block])
    panel = Panel(context.timelines[keys[0].grain], len(block), index, position, launch, predecessor)
    counts = counts.take(rows)
    if launch.any():
        # Another model's scores may have another scale.
        labelled, unlabelled = (
            bins.only(~panel.is_borrowed) for bins in (counts.labelled, counts.unlabelled)
        )
        counts = replace(counts, labelled=labelled, unlabelled=unlabelled)
    return Series(keys, counts, panel, context)


class Threshold(NamedTuple):
    """The one threshold that is watched. Several would raise the same alert several times."""

    column: Ints | int
    value: Floats | float  # NaN for logged decisions

    @classmethod
    def of(cls, heads: Heads, monitoring: Monitoring, model: str) -> Self:
        own, wanted = heads.thresholds_of(model), monitoring.production_threshold
        known = sorted({threshold for of_model in heads.thresholds.values() for threshold in of_model})
        if wanted is not None and wanted not in known:
            raise SettingsError(
                f"production_threshold {all_digits(wanted)} is not one of the evaluation's thresholds: "
                f"{some(map(all_digits, known))}. Choose one, or evaluate again with it"
            )
        chosen = wanted if wanted is not None and wanted in own else most_usual(own)
        return cls(own.index(chosen), chosen)

    @classmethod
    def of_entries(cls, series: Series) -> Self:
        """Each value of `model_column` may have its own."""
        if not series.has_scores:
            return cls(0, np.nan)
        models = [key.model for key in series.counts.keys]
        of_model = {model: cls.of(series.heads, series.monitoring, model) for model in {*models}}
        columns, values = zip(*map(of_model.__getitem__, models), strict=True)
        return cls(np.array(columns), np.array(values, np.float64))

    def flagged(self, sums: Floats) -> Rate:
        """Of all valid rows, labelled or not, from the kernel's `weights` or `squares`."""
        return Rate(*map(self.picked, flagged_rows(sums)))

    def confusion(self, sums: Floats) -> Confusion:
        return Confusion(*map(self.picked, vars(Confusion.at_thresholds(sums)).values()))

    def picked(self, table: Floats) -> Floats:
        return np.asarray(table[np.arange(len(table)), self.column])


def quantile_levels(steps: int) -> Floats:
    """Rare classes live in the tails, so those are cut finer than the even steps."""
    tail = np.geomspace(1e-6, 1 / steps, steps // 5, endpoint=False)
    return np.concatenate([tail, np.arange(1, steps) / steps, 1 - tail[::-1]])
