"""The counts of one model, segment and grain, laid out along the timeline."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.drift.rule import ShareTest
from binmetrics_spark.drift.shares import Shares
from binmetrics_spark.drift.timeline import Timeline
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.settings import Settings


@dataclass(frozen=True)
class Series:
    counts: Counts[Group]
    positions: Ints  # of each key of the counts
    timeline: Timeline
    settings: Settings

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
        return is_provisional(self.inputs)

    @cached_property
    def balance(self) -> ShareTest:
        """The test of the positive rate, whose baselines the estimates and the causes share."""
        shares = Shares.of_rate(self.inputs.classes, self.inputs.class_squares)
        # So that a period without labels has the band that its labels will be held to.
        trials = np.where(np.isnan(shares.trials) & self.is_present, self.rows, shares.trials)
        return self.test(Shares(shares.value, trials), ~self.lacks_labels)

    def test(self, shares: Shares, is_usable: Bools) -> ShareTest:
        return ShareTest.of(shares, is_usable, self.timeline, self.settings)

    def laid_out(self, values: Floats, absent: float) -> Floats:
        result = np.full((len(self.timeline), *values.shape[1:]), absent, np.float64)
        result[self.positions] = values
        return result


def split_series(
    counts: Counts[Group], timelines: Mapping[str, Timeline], settings: Settings
) -> Iterator[Series]:
    """Groups that are on no timeline, such as the total over all periods, are left out."""
    members: dict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
    for row, (model, segment, grain, period) in enumerate(counts.keys):
        if grain in timelines and period in timelines[grain].position:
            members[model, segment, grain].append((timelines[grain].position[period], row))
    for (_, _, grain), pairs in members.items():
        positions, rows = np.array(sorted(pairs)).T
        yield Series(counts.take(rows), positions, timelines[grain], settings)
