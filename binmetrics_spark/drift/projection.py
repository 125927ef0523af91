"""The chain ladder: an open period's final positive rate, from its labels so far and the usual delays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio
from binmetrics_spark.counts.arrivals import FLAGGED, SCORED
from binmetrics_spark.counts.state import AGE_BINS
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.series import Series, Threshold
from binmetrics_spark.drift.shares import Shares
from binmetrics_spark.drift.significance import ShareTest, Variation
from binmetrics_spark.metrics.balance import labelled_rate
from binmetrics_spark.metrics.intervals import Interval, critical_z

_WIDE_VARIATION = 0.3  # in log-odds


@dataclass(frozen=True)
class Projection:
    series: Series
    ages: Ints  # that each period's labels have reached; negative if they have not begun

    @cached_property
    def is_open(self) -> Bools:
        """Only the latest periods wait for labels. Earlier ones that lack them are overdue."""
        late = self.series.lacks_labels
        is_followed = self.series.stack.total_from(self.series.is_present & ~late) > 0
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
        stretch = ratio(1 - centre, np.maximum(1 - centre / developed / self._coverage[own], 1e-3)) ** 2
        worth = ratio(centre * (1 - centre), stretch * rate * (1 - rate))

        observed, expected = (
            Shares(self._rate(shares.value / developed, own), shares.trials * worth)
            for shares in (now, before)
        )
        return _merged(final, periods, observed, expected, Variation(usual.variance * stretch, usual.freedom))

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
        return Baselines.of(series.stack, series.is_present & ~series.lacks_labels, series.monitoring)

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
        by_age, series = self.series.counts.arrivals, self.series.stack.series[entries]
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
        starts = self.series.counts.arrivals.offsets[self.series.stack.offsets[:-1]]
        cuts = (starts + np.arange(len(starts)))[1:]
        return np.concatenate([part.cumsum() for part in np.split(np.insert(values, starts, 0), cuts)])

    @cached_property
    def _positive_weight(self) -> Floats:
        """That of a typical one of the series, so that sampling weights add no observations."""
        m, total = self.series.inputs, self.series.stack.total
        return np.nan_to_num(ratio(total(m.class_squares.hits), total(m.classes.hits)), nan=1)

    @cached_property
    def _logged(self) -> tuple[Floats, Floats]:
        """The weight of the labelled rows and of all, as the log has them."""
        rate = labelled_rate(self.series.counts.sums["weights"], self.series.head.negatives_kept)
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
        return np.asarray(expit(odds + np.log(self.series.head.negatives_kept)))


def _merged(
    final: ShareTest, periods: Ints, observed: Shares, expected: Shares, usual: Variation
) -> ShareTest:
    """With other figures for these of its periods."""

    def merged(old: Floats, new: Floats) -> Floats:
        result = old.copy()
        result[periods] = new
        return result

    return replace(
        final,
        observed=Shares(*map(merged, final.observed, observed)),
        expected=Shares(*map(merged, final.expected, expected)),
        usual=Variation(*map(merged, final.usual, usual)),
    )
