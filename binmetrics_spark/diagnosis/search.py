"""The search: a table of counts for each feature and each pair, and the slices of it that look worst.

A table holds, for each half of the rows and a few bands of scores, the events that came and those that the
scores expect. An event is a row of the class that its score makes the less likely, which is near Poisson.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, kl_div

from binmetrics_spark.counts.arrays import Bools, Floats, edges_reached, ratio, sum_by
from binmetrics_spark.counts.compiled import loaded_loops
from binmetrics_spark.counts.losses import EPSILON
from binmetrics_spark.diagnosis.features import FURTHER_COMPARISON, Axis, Bins, Feature
from binmetrics_spark.diagnosis.observations import CONFIRM, SEARCH, Condition, Observations, Slice
from binmetrics_spark.metrics.recalibration import Correction, Outcomes, logits_of
from binmetrics_spark.plan import Searching

# Of each model. With all rows, they fill the 64 bits of `Observations.memberships`.
MOST_CANDIDATES = 63
# Bands end at these shares of the expected events, and at even odds.
_BAND_SHARES = (0.15, 0.45, 0.75)
# What the best of many slices gains by chance: from one free ratio, and from each further one.
_FIRST_RATIO, _FURTHER_RATIO = 1.0, 1.3
# Scores that are off by more than this overall are also searched as corrected.
_FAR_OFF = 1.5
_PICKS_OF_A_PAIR = 4
# Single features have few tables, and so can afford more false starts: they pay this part of a penalty.
_PENALTY_ALONE = 0.6
# Equal rows have equal hashes. A slice with more than this in one half is searched and tested whole.
_LOPSIDED = 2 / 3
_LENIENCY = 0.8  # of `min_odds_ratio`'s logarithm, since bands are a coarse measure
_FORMS = 4  # of conditions, each of which has the same part of the error rate
_LEAST_EXPECTED = 1e-9  # above the rounding of differences of running sums
_ONE_PLACE = Axis(np.array([0, 1]), np.array([[0, 1]]), np.zeros(1))


@dataclass(frozen=True)
class Reference:
    """The scores that a model's rows are held to."""

    model: str
    correction: Correction | None
    is_far_off: bool
    band_edges: tuple[float, ...]
    dispersions: tuple[float, ...]  # of each band's events: their variance over their mean

    @classmethod
    def all_of(cls, model: str, whole: Outcomes) -> list[Self]:
        """Where scores are far off everywhere, a slice's harm would tell only of its size."""
        if whole.saving.odds_ratio(whole.information) <= _FAR_OFF:
            return [cls._of(model, whole, None, False)]
        return [cls._of(model, whole, None, True), cls._of(model, whole, whole.correction, False)]

    @classmethod
    def _of(cls, model: str, whole: Outcomes, correction: Correction | None, is_far_off: bool) -> Self:
        rows = whole.corrected(correction or Correction())
        order, events = np.argsort(rows.logits), np.minimum(*rows.expected)
        ends = np.searchsorted(np.cumsum(events[order]), np.multiply(_BAND_SHARES, events.sum()))
        # Rounded, so that the order in which sums were taken plays no part.
        edges = np.unique([*expit(rows.logits[order[ends]].round(2) + 0.01), 0.5])
        band, size = edges_reached(expit(rows.logits), edges), len(edges) + 1
        dispersions = rows.dispersions(whole)
        found = ratio(sum_by(band, rows.variances * dispersions, size), sum_by(band, events, size))
        found = np.where(np.isnan(found), dispersions.max(), found)
        return cls(model, correction, is_far_off, tuple(edges.tolist()), tuple(found.tolist()))


class Table(NamedTuple):
    reference: Reference
    features: tuple[str, ...]  # one or two

    def axes(self, features: Mapping[str, Feature]) -> list[Axis]:
        if len(self.features) == 1:
            return [features[self.features[0]].axis_alone, _ONE_PLACE]
        return [features[name].axis_in_pairs for name in self.features]

    def shape(self, features: Mapping[str, Feature]) -> tuple[int, ...]:
        """[came, expected] x halves x bands x the places of each axis."""
        places = (len(axis.cuts) - 1 for axis in self.axes(features))
        return (2, 2, len(self.reference.dispersions), *places)


class Candidate(NamedTuple):
    model: str
    conditions: Slice
    merit: float
    # For one that was found in both halves: among how many slices, in effect. Else None.
    rivals: float | None


def tables_of(references: Iterable[Reference], names: list[str]) -> list[Table]:
    sets = [*combinations(names, 1), *combinations(names, 2)]
    return [Table(reference, features) for reference in references for features in sets]


def count_tables(
    rows: Observations, tables: list[Table], features: Mapping[str, Feature], sums: dict[int, Floats]
) -> None:
    """Adds to the `sums` of the model's tables, by their number."""
    own = {number: table for number, table in enumerate(tables) if table.reference.model == rows.model}
    alone = {name: _places(features[name].axis_alone, bins) for name, bins in rows.bins.items()}
    in_pairs = {name: _places(features[name].axis_in_pairs, bins) for name, bins in rows.bins.items()}
    columns = [*alone.values(), np.zeros(len(rows.halves), np.uint16), *in_pairs.values()]
    names = list(rows.bins)
    for reference in dict.fromkeys(table.reference for table in own.values()):
        scores = rows.probabilities
        if reference.correction:
            scores = expit(reference.correction.applied(logits_of(scores)))
        bands = len(reference.dispersions)
        layers = rows.halves * np.uint8(bands) + edges_reached(scores, np.array(reference.band_edges)).view(
            "u1"
        )
        events = np.flatnonzero(rows.is_positive != (scores >= 0.5))
        expected = np.maximum(np.minimum(scores, 1 - scores), EPSILON)
        came = rows.weights.values[events] if rows.weights else np.ones(len(events))
        sides = (
            (layers[events], [column.take(events) for column in columns], came),
            (layers, columns, expected * rows.weights.values if rows.weights else expected),
        )
        for number, table in (
            (number, table) for number, table in own.items() if table.reference == reference
        ):
            if number not in sums:
                sums[number] = np.zeros(table.shape(features))
            at = [names.index(name) for name in table.features]
            first, second = (at[0], len(names)) if len(at) == 1 else (len(names) + 1 + index for index in at)
            for total, (layer, places, values) in zip(sums[number], sides, strict=True):
                add_to_table(
                    layer, places[first], places[second], values, total.reshape(-1, *total.shape[2:])
                )


def add_to_table(layers: NDArray[np.uint8], first: Bins, second: Bins, values: Floats, table: Floats) -> None:
    if loops := loaded_loops():
        loops.add_to_table(*map(loops.frozen, (layers, first, second, values)), table)
        return
    cells = np.multiply(layers, table.shape[1], dtype=np.int64)
    cells += first
    cells *= table.shape[2]
    cells += second
    table += sum_by(cells, values, table.size).reshape(table.shape)


def search_table(
    table: Table, sums: Floats, features: Mapping[str, Feature], searching: Searching
) -> Iterator[Candidate]:
    """The worst slice, then the worst of the rows that it leaves, and so on while any is beyond chance."""
    reference, axes = table.reference, table.axes(features)
    sums = sums / np.array(reference.dispersions)[:, None, None]
    is_high = np.array([0, *reference.band_edges]) >= 0.5
    penalties = axes[0].penalties[:, None] + axes[1].penalties
    penalties[1:, 1:] += FURTHER_COMPARISON
    picks, part = (_PICKS_OF_A_PAIR, 1.0) if len(table.features) > 1 else (MOST_CANDIDATES, _PENALTY_ALONE)
    for _ in range(picks):
        came, expected = _of_each_slice(sums, axes)
        is_lopsided = np.maximum(*expected).sum(axis=0) > _LOPSIDED * expected.sum(axis=(0, 1))
        came, expected = (sums[SEARCH] + is_lopsided * sums[CONFIRM] for sums in (came, expected))
        harms = _harms(came, expected, is_high)
        # Rounded, so that of two conditions on the same rows the first wins, and not the last digit.
        merits = (harms - part * penalties).astype(np.float32)
        best = np.unravel_index(merits.argmax(), merits.shape)
        if merits[best] <= 0 or (reference.is_far_off and not any(best)):
            return
        runs = [axis.conditions[at].tolist() for axis, at in zip(axes, best, strict=True)]
        conditions = tuple(
            Condition(name, *run) for name, run, at in zip(table.features, runs, best, strict=False) if at
        )
        own_came, own_expected = came[:, best[0], best[1]], expected[:, best[0], best[1]]
        is_slight = (
            2 * harms[best] < own_expected.sum() * (_LENIENCY * math.log(searching.min_odds_ratio)) ** 2
        )
        if is_slight or not conditions:  # no weak spot, so its rows are searched on, against their own level
            level = (own_came + 1) / (own_expected + 1)
            sums[1][_cells(axes, runs)] *= level[:, None, None]
            continue
        rivals = _FORMS**2 * math.exp(penalties[best]) if is_lopsided[best] else None
        yield Candidate(reference.model, conditions, float(np.float32(harms[best] - penalties[best])), rivals)
        wider = [features[name].widened(*run) for name, run in zip(table.features, runs, strict=False)]
        sums[_cells(axes, [*wider, runs[1]][:2])] = 0


def shortlist(found: Iterable[Candidate], tables: int) -> list[Candidate]:
    """Of one model: the best first, and each slice once."""
    chosen: dict[Slice, Candidate] = {}
    for candidate in sorted(found, key=lambda candidate: (-candidate.merit, candidate.conditions)):
        rivals = candidate.rivals and candidate.rivals * tables
        chosen.setdefault(candidate.conditions, candidate._replace(rivals=rivals))
    return list(chosen.values())[:MOST_CANDIDATES]


def _places(axis: Axis, bins: Bins) -> Bins:
    return bins if len(axis.cuts) == axis.cuts[-1] + 1 else axis.place_of_bin.take(bins)


def _cells(axes: list[Axis], runs: Iterable[Iterable[int]]) -> tuple[object, ...]:
    places = (np.searchsorted(axis.cuts, list(run)) for axis, run in zip(axes, runs, strict=True))
    return (..., *(slice(*ends) for ends in places))


def _of_each_slice(sums: Floats, axes: list[Axis]) -> Floats:
    """The last two dimensions go from places to conditions."""
    for axis in axes:
        first, end = np.searchsorted(axis.cuts, axis.conditions.T)
        running = np.zeros((*sums.shape[:-2], sums.shape[-2] + 1, sums.shape[-1]))
        np.cumsum(sums, axis=-2, out=running[..., 1:, :])
        sums = (running[..., end, :] - running[..., first, :]).swapaxes(-1, -2)
    return sums


def _harms(came: Floats, expected: Floats, is_high: Bools) -> Floats:
    """The loss that one ratio for each side of even odds would save, or one for each band, beyond chance."""
    came, expected = np.maximum(came, 0), np.maximum(expected, _LEAST_EXPECTED)
    sides = (kl_div(came[side].sum(axis=0), expected[side].sum(axis=0)) for side in (~is_high, is_high))
    by_band = kl_div(came, expected).sum(axis=0) - _FURTHER_RATIO * (len(is_high) - 2)
    return np.asarray(np.maximum(sum(sides), by_band) - _FIRST_RATIO)
