"""The positive rate of each series: final where its labels are in, and projected where they are to come.

The projection is the chain ladder: it goes by an open period's labels so far, and by the usual delays.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, pdtr

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.arrivals import FLAGGED, SCORED
from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.label_window import WHOLE_STEP, silent_steps
from binmetrics_spark.counts.state import AGE_BINS
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.clock import LabelClock
from binmetrics_spark.drift.episodes import Detector, Episode
from binmetrics_spark.drift.panel import replaced
from binmetrics_spark.drift.series import Series, Threshold
from binmetrics_spark.drift.significance import Shares, ShareTest, Variation
from binmetrics_spark.metrics.balance import labelled_rate
from binmetrics_spark.metrics.intervals import Interval, critical_z

# Older labels are left out on both sides, which bounds the memory.
_MOST_AGES = 120
# A stall opens an incident, so it takes more evidence than calling a period provisional does.
_LEAST_EXPECTED = 15
_WIDE_VARIATION = 0.3  # in log-odds


class Feed(NamedTuple):
    through: int
    is_stalled: bool = False
    arrived: float = 0  # since then
    expected: float = 0

    @classmethod
    def of_each(cls, series: Series, clock: LabelClock) -> list[Self]:
        """Each step's labels, for whichever period, against those that the usual delays would bring."""
        by_age, panel = series.counts.arrivals, series.panel
        last = max(clock.newest, min(clock.due, clock.newest + _MOST_AGES))
        is_kept = (by_age.low >= 0) & (by_age.low < _MOST_AGES)
        ages = int(by_age.low[is_kept].max(initial=0)) + 1
        cell = by_age.group_of_bin * ages + by_age.low.astype(np.int64)
        arrived = sum_by(cell[is_kept], by_age.sum("rows")[is_kept], len(panel) * ages).reshape(-1, ages)
        baselines = Baselines.of(panel, ~series.lacks_labels & arrived.any(axis=1), series.monitoring)
        baselines = baselines.by_weekday()
        usual = baselines.alike(arrived) / np.maximum(baselines.alike(series.rows), 1)[:, None]
        expected = usual * (series.rows * baselines.is_enough)[:, None]

        # From here on, the last step comes first.
        back = last - (clock.steps[clock.grain][panel.position][:, None] + np.arange(ages))
        width = len(series.timeline) + _MOST_AGES + 1
        is_past = (back >= 0) & (back < width)
        cell = (back + width * panel.series[:, None])[is_past]
        came, due = (
            sum_by(cell, values[is_past], panel.count * width).reshape(-1, width)
            for values in (arrived, expected)
        )
        return [cls._of(*pair, last, clock) for pair in zip(came, due, strict=True)]

    @classmethod
    def _of(cls, came: Floats, due: Floats, last: int, clock: LabelClock) -> Self:
        whole = clock.newest - (not clock.is_whole)
        # Labels with a date and no time cannot say how much of their day has passed, but their number can.
        newest = last - clock.newest
        whole = clock.newest if due[newest] and came[newest] >= WHOLE_STEP * due[newest] else whole
        unripe = last - max(min(clock.due, last), whole)
        came, due = came[unripe:], due[unripe:]
        if not (silent := silent_steps(came, due, _LEAST_EXPECTED)):
            return cls(whole)
        through = min(last - unripe - silent, whole)
        return cls(through, silent >= clock.patience, float(came[:silent].sum()), float(due[:silent].sum()))

    @property
    def p_value(self) -> float:
        return float(pdtr(self.arrived, self.expected))


@dataclass(frozen=True)
class Projection:
    series: Series
    ages: Ints  # that each period's labels have reached; negative if they have not begun

    @cached_property
    def is_open(self) -> Bools:
        """Only the latest periods wait for labels. Earlier ones that lack them are overdue."""
        late = self.series.lacks_labels
        is_followed = self.series.panel.total_from(self.series.is_present & ~late) > 0
        return late & ~is_followed & (self.ages >= 0)

    def added_to(self, final: ShareTest, view: Ints, baselines: Baselines) -> ShareTest:
        """`final`, with the open periods' projections: each tested against its baseline at the same age."""
        if not len(periods := np.flatnonzero(self.is_open[view[baselines.tested]])):
            return final
        copied, test_of_copy, apart = baselines.take(periods).apart()
        own, entries = view[baselines.tested[periods]], view[copied]
        seen = np.add(*self._seen(entries, self.ages[own][test_of_copy])) / self._trials[entries].clip(1e-300)
        early = self._test_apart(Shares(seen.clip(0, 1), self._trials[entries]), apart)
        now, before, usual = early.observed, early.expected, early.usual

        # The same test in the scale of the final rate: as many trials as carry the same information.
        developed = self._developed[own]
        rate, centre = self._rate(before.inside / developed, own), before.inside
        inflation = ratio(1 - centre, np.maximum(1 - centre / developed / self._coverage[own], 1e-3)) ** 2
        worth = ratio(centre * (1 - centre), inflation * rate * (1 - rate))

        observed, expected = (
            Shares(self._rate(shares.value / developed, own), shares.trials * worth)
            for shares in (now, before)
        )
        return _merged(
            final, periods, observed, expected, Variation(usual.variance * inflation, usual.freedom)
        )

    def with_early_recall(self, final: ShareTest, view: Ints, baselines: Baselines) -> ShareTest:
        """`final`, with the recall among each open period's first positives, and the usual at that age."""
        if not len(periods := np.flatnonzero(self.is_open[view[baselines.tested]])):
            return final
        copied, test_of_copy, apart = baselines.take(periods).apart()
        ages = self.ages[view[baselines.tested[periods]]][test_of_copy]
        flagged, scored = (
            values.round(6) for values in self._by_age(self._running_flagged, view[copied], ages)
        )
        shares = Shares(ratio(flagged, scored).clip(0, 1), np.where(scored > 0, scored, np.nan))
        early = ShareTest.of(
            shares, apart.without((scored <= 0)[apart.members.entry]), self.series.monitoring
        )
        return _merged(final, periods, early.observed, early.expected, early.usual)

    @cached_property
    def interval(self) -> Interval:
        """For the rate that the period closes with: the totals of which its labels are a likely part."""
        own, (test, withdrawn) = np.flatnonzero(self.is_open), self._development
        share, developed = test.expected.inside, self._developed[own]
        seen = np.add(*self._seen(own, self.ages[own]))
        of_each = share * (1 - share) + withdrawn
        of_all = ratio(of_each, test.expected.trials) + (share * (1 - share)) ** 2 * test.usual.variance
        critical = critical_z(self.series.monitoring.confidence) ** 2
        # The roots of (seen - total x developed)^2 = critical x (total x of_each + total^2 x of_all).
        square, linear = developed**2 - critical * of_all, 2 * seen * developed + critical * of_each
        larger = linear + np.sqrt(np.maximum(linear**2 - 4 * square * seen**2, 0))
        totals = ratio(2 * seen**2, larger), np.where(square <= 0, np.inf, ratio(larger, 2 * square))
        low, high = np.full((2, len(self.ages)), np.nan)
        low[own], high[own] = (self._rate(total / self._trials[own], own) for total in totals)
        return low, high

    @cached_property
    def _closed(self) -> Baselines:
        """Whatever their level, so that neither an incident nor its acceptance hides the delays."""
        series = self.series
        return Baselines.of(series.panel, series.is_present & ~series.lacks_labels, series.monitoring)

    @cached_property
    def _development(self) -> tuple[ShareTest, Floats]:
        """For open periods: the share of the final positives that has usually come, and of false ones."""
        own = np.flatnonzero(self.is_open)
        entries, test_of_copy, apart = self._closed.take(own).apart()
        lasting, withdrawn = self._seen(entries, self.ages[own][test_of_copy])
        final, _ = self._seen(entries, np.full(len(entries), AGE_BINS - 2))
        apart = apart.without((final == 0)[apart.members.entry])
        test = self._test_apart(Shares(ratio(lasting, final), final), apart)
        return test, ratio(test.baselines.alike(withdrawn), test.expected.trials)

    def _test_apart(self, shares: Shares, apart: Baselines) -> ShareTest:
        """A baseline that varies widely may have a weekly pattern."""
        test = ShareTest.of(shares, apart, self.series.monitoring)
        if (is_uneven := test.usual.variance > _WIDE_VARIATION**2).any():
            return ShareTest.of(shares, apart.by_weekday(is_uneven), self.series.monitoring)
        return test

    @cached_property
    def _developed(self) -> Floats:
        """The labels so far for each final positive. NaN where none has usually come yet."""
        (test, withdrawn), result = self._development, np.full(len(self.ages), np.nan)
        result[self.is_open] = test.expected.value + withdrawn
        return np.where(result > 0, result, np.nan)

    def _seen(self, entries: Ints, ages: Ints) -> tuple[Floats, Floats]:
        """The positives that each entry showed at that age: lasting, and withdrawn since."""
        lasting, withdrawn = self._by_age(self._running_positives, entries, ages)
        return lasting, np.maximum(withdrawn, 0)

    def _by_age(self, running: list[Floats], entries: Ints, ages: Ints) -> list[Floats]:
        """Each of these sums up to that age, in typical positives."""
        by_age, series = self.series.counts.arrivals, self.series.panel.series[entries]
        keys = by_age.group_of_bin * AGE_BINS + by_age.low.astype(np.int64) + 1
        start = by_age.offsets[entries] + series
        stop = np.searchsorted(keys, entries * AGE_BINS + ages.clip(max=AGE_BINS - 2) + 2) + series
        return [(sums[stop] - sums[start]) / self._positive_weight[entries] for sums in running]

    @cached_property
    def _running_positives(self) -> list[Floats]:
        by_age = self.series.counts.arrivals
        return [self._running(by_age.sum(name)) for name in ("positive_weight", "withdrawn_weight")]

    @cached_property
    def _running_flagged(self) -> list[Floats]:
        """The positives that meet the watched threshold, and all of which that is known."""
        by_age, watched = self.series.counts.arrivals, Threshold.of_entries(self.series).column
        column = np.broadcast_to(watched, len(by_age))[by_age.group_of_bin]
        flagged = np.zeros(len(column))
        for index in np.unique(column[column < len(FLAGGED)]).tolist():
            flagged += by_age.sum(FLAGGED[index]) * (column == index)
        return [self._running(flagged), self._running(by_age.sum(SCORED) * (column < len(FLAGGED)))]

    def _running(self, values: Floats) -> Floats:
        """Each series starts from a zero of its own, so that a heavy one costs the next no digits."""
        starts = self.series.counts.arrivals.offsets[self.series.panel.offsets[:-1]]
        cuts = (starts + np.arange(len(starts)))[1:]
        return np.concatenate([part.cumsum() for part in np.split(np.insert(values, starts, 0), cuts)])

    @cached_property
    def _positive_weight(self) -> Floats:
        """That of a typical one of the series, so that neither weights nor shared units add observations."""
        m, total = self.series.inputs, self.series.panel.total
        weight = np.nan_to_num(ratio(total(m.class_squares.hits), total(m.classes.hits)), nan=1)
        return weight * _design_effect(self.series)

    @cached_property
    def _logged(self) -> tuple[Floats, Floats]:
        """The weight of the labelled rows and of all, as the log has them."""
        rate = labelled_rate(self.series.counts.sums["weights"], self.series.heads.negatives_kept)
        return rate.hits, rate.hits + rate.misses

    @cached_property
    def _trials(self) -> Floats:
        return self._logged[1] / self._positive_weight

    @cached_property
    def _coverage(self) -> Floats:
        return ratio(*map(self._closed.alike, self._logged))

    def _rate(self, share: Floats, entries: Ints) -> Floats:
        """From the positives' share of all logged rows."""
        odds = logit(np.clip(share / self._coverage[entries], 0, 1))
        return np.asarray(expit(odds + np.log(self.series.heads.negatives_kept)))


def _design_effect(series: Series) -> Floats:
    return series.design_effect("positive_rate", np.all(series.inputs.classes, axis=0))


def _merged(
    final: ShareTest, periods: Ints, observed: Shares, expected: Shares, usual: Variation
) -> ShareTest:
    """With other figures for these of its periods."""

    def merged(old: Floats, new: Floats) -> Floats:
        return replaced(old, periods, new)

    return replace(
        final,
        observed=Shares(*map(merged, final.observed, observed)),
        expected=Shares(*map(merged, final.expected, expected)),
        usual=Variation(*map(merged, final.usual, usual)),
    )


@dataclass(frozen=True)
class Balance:
    series: Series
    feeds: Sequence[Feed] = ()  # of each series, at the grain that is projected
    projection: Projection | None = None

    @classmethod
    def of(cls, series: Series, totals: Sequence[Feed]) -> Self:
        """A segment goes by the feed of its model's total, unless its own has stalled for longer."""
        clock, grain, panel = series.context.label_clock, series.timeline.grain, series.panel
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
        through, steps = np.array(reached)[panel.series], clock.steps[grain][panel.position]
        # The evaluation has seen to it for the total, but it does not know of a segment that stalls alone.
        is_alone = np.array([feed.is_stalled and feed.through < total.through for feed, total in pairs])
        series = replace(series, is_cut_short=is_alone[panel.series] & (steps + clock.wait > through))
        if grain != clock.grain:
            return cls(series)
        projection = Projection(series, through - steps) if series.is_binary else None
        return cls(series, [feed for feed, _ in pairs], projection)

    @cached_property
    def is_projected(self) -> Bools:
        return self.projection.is_open if self.projection else np.zeros(len(self.series.panel), bool)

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
        shares = series.shares("positive_rate", series.inputs.classes, series.inputs.class_squares)
        # So that a period without labels has the band that its labels will be held to.
        trials = series.rows / _design_effect(series)
        return shares._replace(
            trials=np.where(np.isnan(shares.trials) & series.is_present, trials, shares.trials)
        )

    @cached_property
    def _followed(self) -> tuple[ShareTest, list[Episode]]:
        return self.series.follow(self.detector)

    @cached_property
    def detector(self) -> Detector[ShareTest]:
        series, panel = self.series, self.series.panel
        # An accepted level serves at once, or the early warning would be off until its periods close.
        restart = series.restarts("positive_rate")
        length = series.monitoring.baseline_periods * panel.timeline.phases
        is_new = (restart > 0) & (panel.position < restart + length)
        detector = series.detector("positive_rate", self._shares, ~series.lacks_labels)
        usable = detector.is_usable | (self.is_projected & is_new)
        tested = detector.is_tested | self.is_projected
        return replace(detector, test=self._test, is_usable=usable, is_tested=tested)

    def _test(self, view: Ints, baselines: Baselines) -> ShareTest:
        closed = baselines.without(self.is_projected[view][baselines.members.entry])
        final = ShareTest.of(self._shares.take(view), closed, self.series.monitoring)
        return self.projection.added_to(final, view, baselines) if self.projection else final
