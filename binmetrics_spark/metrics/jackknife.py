"""What rows that share a `unit` do to any value's noise, by leaving out one bucket of units at a time.

The buckets' histograms are coarse. So their variance is only set against that of independent rows in the same
bins, and this design effect then widens the interval that the fine histogram gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from binmetrics_spark.counts.arrays import WEIGHT_ROUNDING, Floats, Ints, offsets_of, ratio
from binmetrics_spark.counts.buckets import units_name
from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.hashing import BUCKETS, NO_UNIT
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.rows import FIRST_INVALID, Status
from binmetrics_spark.counts.state import BUCKET_BINS, Buckets, ClassPairs, Counts
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.areas import roc_slack
from binmetrics_spark.metrics.intervals import Design
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.metrics.registry import Metric

OF_UNLABELLED_TOO = ("flagged_rate", "label_coverage")
_GROUPS_AT_ONCE, _THRESHOLDS_AS_LARGE_AS_BINS = 256, 16
_LABELLED_KINDS = 2 * Status.UNLABELLED
_NO_SPREAD = 1e-9  # as a design effect: only rounding


@dataclass(frozen=True)
class Jackknife:
    """Of some groups. Their buckets may lack rows, as those of history do, and then nothing is known."""

    m: MetricInput

    @cached_property
    def whole(self) -> MetricInput:
        """The sum of each group's buckets."""
        buckets, keys = self._buckets, self.m.counts.keys
        # Each group also gets a part of zeros, since some have no other.
        zeros = {name: np.zeros((1, *values.shape[1:])) for name, values in self.m.counts.sums.items()}
        parts = Counts.concat([buckets.parts, Counts.of([0], zeros)])
        rows = np.insert(np.arange(len(buckets.parts)), buckets.offsets[1:], len(buckets.parts))
        return self._as_input(parts.added(keys, rows, buckets.sizes + 1, BUCKET_BINS))

    @cached_property
    def left_out(self) -> MetricInput:
        """A row for each group and bucket: the group without that bucket. Rows without a unit always stay."""
        whole, has_unit = self.whole.counts, np.flatnonzero(self._buckets.numbers != NO_UNIT)
        rest = whole.take(np.repeat(np.arange(len(whole)), BUCKETS))
        parts = self._buckets.parts.take(has_unit)
        rows = (self._buckets.owners * BUCKETS + self._buckets.numbers)[has_unit]
        sums = rest.sums | {name: _less(rest.sums[name], rows, values) for name, values in parts.sums.items()}
        pairs = [*rest.class_pairs]
        for row, own in () if self.m.is_binary else zip(rows.tolist(), parts.class_pairs, strict=True):
            pairs[row] = _pairs_without(pairs[row], own)
        labelled = _bins_without(rest.labelled, rows, parts.labelled)
        return self._as_input(replace(Counts.of(rest.keys, sums, labelled), class_pairs=pairs))

    def design(self, metric: Metric) -> Design:
        left_out, variance = metric.value(self.left_out), metric.noise(self.whole).variance
        return design_of(
            left_out, variance, self.sizes, metric.name in OF_UNLABELLED_TOO, self.hidden(metric)
        )

    def hidden(self, metric: Metric) -> Floats | float:
        """About what share of its variance lies in the order inside bins, as when outliers use them up."""
        return np.nan_to_num(2 * roc_slack(self.whole.corners)) ** 2 if metric.is_binned else 0.0

    def of_ranks(self) -> tuple[Floats, Floats]:
        """The rank sum of all rows' scores, left out and as a variance. Units move a distribution most so."""
        whole, parts = self.whole.all_scores, self._buckets.parts
        weights, group = whole.sum("positives") + whole.sum("negatives"), whole.group_of_bin
        # Each group adds one, so that the running sum keeps its digits whatever the groups weigh.
        shares = ratio(weights, whole.total(weights)[group])
        ranks = np.cumsum(shares) - shares / 2 - np.cumsum(whole.sizes > 0)[group] + 1 / 2
        totals, squares = np.zeros((2, len(parts)))
        for bins in (parts.labelled.as_logged, parts.unlabelled):
            own = ranks[_places(whole, self._buckets.owners, bins)]
            totals += bins.total(own * (bins.sum("positives") + bins.sum("negatives")))
            squares += bins.total(own**2 * (bins.sum("positive_squares") + bins.sum("negative_squares")))
        left_out = self._by_bucket(totals)[:, :BUCKETS] * BUCKETS / (1 - BUCKETS)
        return left_out.ravel(), self._by_bucket(squares).sum(axis=1)

    def _by_bucket(self, values: Floats) -> Floats:
        """From a value for each part, to groups x [each bucket, no unit] x any further axes."""
        table = np.zeros((len(self.m.counts), NO_UNIT + 1, *values.shape[1:]))
        table[self._buckets.owners, self._buckets.numbers] = values
        return table

    @cached_property
    def sizes(self) -> Floats:
        """[Weights, squares] x groups x [each bucket, no unit] x kinds of row.

        The kinds are negative, positive and unlabelled, each first as passed and then as flagged.
        """
        shape = FIRST_INVALID, self.m.heads.most_thresholds + 1
        by_threshold = (self._buckets.parts.sum(name, *shape) for name in ("weights", "squares"))
        sums = (np.add.reduceat(each, [0, 1], axis=2).reshape(-1, 2 * FIRST_INVALID) for each in by_threshold)
        is_known = self.m.counts.sum(units_name(self.m.heads)) == 0
        return np.where(is_known[:, None, None], np.array([*map(self._by_bucket, sums)]), np.nan)

    @cached_property
    def _buckets(self) -> Buckets:
        return self.m.counts.buckets or Buckets(np.zeros(len(self.m.counts) + 1, np.int64), Counts.of([], {}))

    def _as_input(self, counts: Counts[Group]) -> MetricInput:
        return MetricInput(counts, self.m.heads, self.m.measuring, self.m.is_binary)


def design_of(
    left_out: Floats,
    variance: Floats,
    sizes: Floats,
    of_unlabelled_too: bool = False,
    hidden: Floats | float = 0.0,
) -> Design:
    """From a value's `left_out` rows, its variance if rows were independent, and the buckets' `sizes`."""
    values = np.moveaxis(left_out.reshape(len(variance), BUCKETS, *variance.shape[1:]), 1, 0)
    of_sizes = _of_sizes(*sizes[..., : None if of_unlabelled_too else _LABELLED_KINDS])
    without_unit, unit_rows, freedom = (each.reshape(-1, *[1] * (variance.ndim - 1)) for each in of_sizes)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = (values - values.mean(axis=0)) ** 2
        effect = ratio((BUCKETS - 1) * spread.mean(axis=0), variance) + without_unit
        effect = np.maximum(effect, without_unit > 0)  # all the noise may lie in those rows
        # Satterthwaite's, where a few buckets make all that the units add to the rows' own variance.
        of_spread = (3 * _effective_number(spread) - 2) * ratio(effect, np.maximum(effect - 1, 0)) ** 2
    # Where no bucket shows any noise, as for a rate of 0, or bins hide it, a unit's rows may be all alike.
    effect = np.where(np.isfinite(effect) & (effect > _NO_SPREAD), effect, unit_rows)
    effect += hidden * np.maximum(unit_rows - effect, 0)
    of_spread = np.where(np.isfinite(values).all(axis=0), of_spread, 0)
    return Design(effect, np.where(np.isnan(freedom), np.nan, np.fmin(freedom, of_spread)))


def design_of_alike(sizes: Floats) -> Design:
    """Of a value that is the same for all labelled rows of a unit."""
    return Design(*_of_sizes(*sizes[..., :_LABELLED_KINDS])[1:])


def _of_sizes(weights: Floats, squares: Floats) -> tuple[Floats, Floats, Floats]:
    """For each group: the share of its rows without a unit, the rows of a row's unit, and the freedom."""
    each, alone = weights[:, :NO_UNIT].sum(axis=2), squares[:, NO_UNIT].sum(axis=1)
    # Each of those is a unit of its own, and adds its part of the variance. Any kind may decide that.
    without_unit = np.fmax.reduce(ratio(squares[:, NO_UNIT], squares.sum(axis=1)), axis=1)
    # Buckets differ in size by chance, the more so the larger their units are.
    unit_rows = np.maximum(ratio(BUCKETS * each.var(axis=1, ddof=1) + alone, squares.sum(axis=(1, 2))), 1)
    # Carter, Schnepel and Steigerwald's effective number of clusters.
    clusters = _effective_number(each.T**2) * (1 + ratio(alone, (each**2).sum(axis=1))) ** 2
    return without_unit, unit_rows, np.where(each.any(axis=1), np.minimum(clusters, BUCKETS) - 1, np.inf)


def _effective_number(shares: Floats) -> Floats:
    """Along the first axis: all of them if they are equal, and 1 if one is everything."""
    return ratio(1, (ratio(shares, shares.sum(axis=0)) ** 2).sum(axis=0))


def in_parts(groups: int, heads: Heads) -> list[Ints]:
    """A few groups at a time, since each takes the room of all its buckets."""
    step = max(_GROUPS_AT_ONCE // (1 + heads.most_thresholds // _THRESHOLDS_AS_LARGE_AS_BINS), 1)
    return np.split(np.arange(groups), range(step, groups, step))


def unit_designs(m: MetricInput, metrics: Sequence[Metric], for_drift: bool) -> dict[str, Floats]:
    """For drift, the "scores" get one too, and each gets a `pattern`: which buckets pull it up and down."""
    jackknife, sums = Jackknife(m), {}
    designs = {metric.name: jackknife.design(metric) for metric in metrics}
    if for_drift:
        left_out = {metric.name: metric.value(jackknife.left_out) for metric in metrics}
        left_out["scores"], variance = jackknife.of_ranks()
        designs["scores"] = design_of(left_out["scores"], variance, jackknife.sizes, of_unlabelled_too=True)
        sums = {f"design_pattern_{name}": _pattern(values) for name, values in left_out.items()}
    return sums | {f"design_{name}": np.stack(design, axis=-1) for name, design in designs.items()}


def _pattern(left_out: Floats) -> Floats:
    """The last axis has the buckets. Its length is 1, or 0 where they show nothing."""
    values = np.moveaxis(left_out.reshape(-1, BUCKETS, *left_out.shape[1:]), 1, -1)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = values - values.mean(axis=-1, keepdims=True)
        length = np.linalg.norm(spread, axis=-1, keepdims=True)
        return np.where(length > WEIGHT_ROUNDING * np.abs(values[..., :1]), ratio(spread, length), 0)


def _less(totals: Floats, rows: Ints, parts: Floats) -> Floats:
    """Exactly 0 where a part is the whole, so that what is undefined without it stays so."""
    rest = totals.copy()
    with np.errstate(invalid="ignore"):
        np.subtract.at(rest, rows, parts)
    return np.where(np.abs(rest) <= WEIGHT_ROUNDING * np.abs(totals), 0, rest)


def _pairs_without(whole: ClassPairs, part: ClassPairs) -> ClassPairs:
    rest = whole | {pair: (whole[pair][0] - own[0], whole[pair][1] - own[1]) for pair, own in part.items()}
    return {pair: sums for pair, sums in rest.items() if sums[0] > WEIGHT_ROUNDING * whole[pair][0]}


def _places(whole: Histograms, rows: Ints, parts: Histograms) -> Ints:
    """The bin of the whole in which each bin of its parts lies. `rows` has each part's group."""
    # Complex numbers are ordered by their real part first.
    starts, lows = whole.group_of_bin + 1j * whole.low, rows[parts.group_of_bin] + 1j * parts.low
    return np.searchsorted(starts, lows, side="right") - 1


def _bins_without(whole: Histograms, rows: Ints, parts: Histograms) -> Histograms:
    at = _places(whole, rows, parts)
    sums = {name: _less(values, at, parts.sum(name)) for name, values in whole.sums.items()}
    kept = sums["negatives"] + sums["positives"] > 0
    offsets = offsets_of(kept.view(np.int8))[whole.offsets]
    return Histograms(offsets, whole.low[kept], whole.high[kept], {name: v[kept] for name, v in sums.items()})
