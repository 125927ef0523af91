"""The positive rate of a series: final where its labels are in, and projected where they are still coming."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Ints
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.rows import Status
from binmetrics_spark.drift.baselines import Baselines, Shares
from binmetrics_spark.drift.episodes import Episode, restarts
from binmetrics_spark.drift.feed import Feed
from binmetrics_spark.drift.projection import Projection
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import ShareTest
from binmetrics_spark.drift.watch import chart_key


@dataclass(frozen=True)
class Balance:
    series: Series
    feed: Feed | None = None
    projection: Projection | None = None

    @classmethod
    def of(cls, series: Series, total: Feed | None) -> Self:
        """A segment goes by the feed of its model's total, unless its own has stalled for longer."""
        clock, (_, segment, grain, _) = series.watch.label_clock, series.key
        if not (clock and total):
            return cls(series)
        feed = Feed.of(series, clock) if grain == clock.grain and segment != ALL else total
        through, steps = (
            min(total.through, feed.through if feed.expected else total.through),
            clock.steps[grain],
        )
        if not (series.settings.positives_only and clock.window is not None):
            # Enough labels for `min_label_coverage` may have come, and yet few of the positives.
            may_change = (
                series.settings.positives_only or series.inputs.counts.sums["rows"][:, Status.UNLABELLED] > 0
            )
            series = replace(series, is_cut_short=may_change & (steps + total.longest_delay > through))
        elif feed.is_stalled or total.is_stalled:  # `as_of` closes periods whether their labels came or not
            series = replace(series, is_cut_short=steps + clock.window > through)
        if grain != clock.grain:
            return cls(series)
        return cls(series, feed, Projection(series, through - steps) if series.watch.is_binary else None)

    @cached_property
    def is_projected(self) -> Bools:
        return self.projection.is_open if self.projection else np.zeros(len(self.series.timeline), bool)

    @property
    def projected(self) -> ShareTest:
        """With projections for the open periods."""
        return self._followed[0]

    @cached_property
    def final(self) -> ShareTest:
        """The test whose baselines the estimates and the causes share."""
        if not self.is_projected.any():
            return self.projected
        return ShareTest.of(self._shares, self.projected.baselines, self.series.settings)

    @property
    def episodes(self) -> list[Episode]:
        return self._followed[1]

    @cached_property
    def _shares(self) -> Shares:
        series = self.series
        shares = Shares.of_rate(series.inputs.classes, series.inputs.class_squares)
        # So that a period without labels has the band that its labels will be held to.
        return shares._replace(
            trials=np.where(np.isnan(shares.trials) & series.is_present, series.rows, shares.trials)
        )

    @cached_property
    def _followed(self) -> tuple[ShareTest, list[Episode]]:
        series, timeline = self.series, self.series.timeline
        # An accepted level serves at once, or the early warning would be off until its periods close.
        accepted = series.watch.accepted.get(chart_key(series.key, "positive_rate", series.settings), ())
        restart = restarts(timeline, accepted)
        is_new = (restart > 0) & (
            np.arange(len(timeline)) < restart + series.settings.baseline_periods * timeline.lanes
        )
        chart = series.chart("positive_rate", self._shares, ~series.lacks_labels)
        usable, tested = chart.is_usable | (self.is_projected & is_new), chart.is_tested | self.is_projected
        return series.follow(replace(chart, test=self._test, is_usable=usable, is_tested=tested))

    def _test(self, view: Ints, baselines: Baselines) -> ShareTest:
        closed = baselines.without(self.is_projected[view][baselines.members])
        final = ShareTest.of(self._shares.take(view), closed, self.series.settings)
        return self.projection.added_to(final, view, baselines) if self.projection else final
