"""The positive rate of each series: final where its labels are in, and projected where they are to come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Ints
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.episodes import Chart, Episode, restarts
from binmetrics_spark.drift.feed import Feed
from binmetrics_spark.drift.projection import Projection
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.shares import Shares
from binmetrics_spark.drift.significance import ShareTest


@dataclass(frozen=True)
class Balance:
    series: Series
    feeds: Sequence[Feed] = ()  # of each series, at the grain that is projected
    projection: Projection | None = None

    @classmethod
    def of(cls, series: Series, totals: Sequence[Feed]) -> Self:
        """A segment goes by the feed of its model's total, unless its own has stalled for longer."""
        clock, grain, stack = series.watch.label_clock, series.timeline.grain, series.stack
        if not (clock and totals):
            return cls(series)
        own = Feed.of_each(series, clock) if grain == clock.grain else totals
        pairs = [
            (total if key.segment == ALL else feed, total)
            for key, feed, total in zip(series.keys, own, totals, strict=True)
        ]
        reached = [
            min(total.through, feed.through) if feed.expected else total.through for feed, total in pairs
        ]
        through, steps = np.array(reached)[stack.series], clock.steps[grain][stack.position]
        # The evaluation has seen to it for the total, but it does not know of a segment that stalls alone.
        is_alone = np.array([feed.is_stalled and feed.through < total.through for feed, total in pairs])
        series = replace(series, is_cut_short=is_alone[stack.series] & (steps + clock.wait > through))
        if grain != clock.grain:
            return cls(series)
        projection = Projection(series, through - steps) if series.watch.is_binary else None
        return cls(series, [feed for feed, _ in pairs], projection)

    @cached_property
    def is_projected(self) -> Bools:
        return self.projection.is_open if self.projection else np.zeros(len(self.series.stack), bool)

    @property
    def projected(self) -> ShareTest:
        """With projections for the open periods."""
        return self._followed[0]

    @cached_property
    def final(self) -> ShareTest:
        """The test whose baselines the estimates and the causes share."""
        if not self.is_projected.any():
            return self.projected
        return ShareTest.against(self._shares, self.projected.baselines, self.series.monitoring)

    @property
    def episodes(self) -> list[Episode]:
        return self._followed[1]

    @cached_property
    def _shares(self) -> Shares:
        series = self.series
        shares = Shares.of_rate(series.inputs.classes, series.inputs.class_squares, series.stack)
        # So that a period without labels has the band that its labels will be held to.
        return shares._replace(
            trials=np.where(np.isnan(shares.trials) & series.is_present, series.rows, shares.trials)
        )

    @cached_property
    def _followed(self) -> tuple[ShareTest, list[Episode]]:
        return self.series.follow(self.chart)

    @cached_property
    def chart(self) -> Chart[ShareTest]:
        series, stack, watch = self.series, self.series.stack, self.series.watch
        # An accepted level serves at once, or the early warning would be off until its periods close.
        restart = restarts(stack, watch.by_series(watch.accepted, series.keys, "positive_rate"))
        is_new = (restart > 0) & (
            stack.position < restart + series.monitoring.baseline_periods * stack.timeline.lanes
        )
        chart = series.chart("positive_rate", self._shares, ~series.lacks_labels)
        usable, tested = chart.is_usable | (self.is_projected & is_new), chart.is_tested | self.is_projected
        return replace(chart, test=self._test, is_usable=usable, is_tested=tested)

    def _test(self, view: Ints, baselines: Baselines) -> ShareTest:
        closed = baselines.without(self.is_projected[view][baselines.members.entry])
        final = ShareTest.of(self._shares.take(view), closed, self.series.monitoring)
        return self.projection.added_to(final, view, baselines) if self.projection else final
