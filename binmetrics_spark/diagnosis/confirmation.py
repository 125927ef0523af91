"""Testing the candidates on the half of the rows that the search did not see.

Each is judged on the rows that no spot before it has, so that a fault is not found again in the slices that
overlap it. For that, a candidate's rows are counted by their owner: the first candidate that has them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, sum_by
from binmetrics_spark.diagnosis.features import Feature
from binmetrics_spark.diagnosis.observations import CONFIRM, Observations, Slice, contains, widened
from binmetrics_spark.diagnosis.search import Candidate
from binmetrics_spark.diagnosis.units import BucketTerms, design_of_saving
from binmetrics_spark.metrics.intervals import LEAST_FREEDOM
from binmetrics_spark.metrics.recalibration import LOGIT_LIMIT, SUMS, Correction, Outcomes, Saving, logits_of
from binmetrics_spark.plan import Plan

_ROUNDING = 1e-9
_BINS_PER_LOGIT = 4
_BINS = 2 * LOGIT_LIMIT * _BINS_PER_LOGIT
# Other rows with less than this share of a candidate's information are too few to compare it with.
_FEW_OTHERS = 0.05


class Spot(NamedTuple):
    """A slice, or with no `conditions` the remainder: the rows of no other spot and no sound slice."""

    conditions: Slice
    p_adjusted: float
    own: Outcomes  # of both halves, without the rows of the spots that were confirmed before it
    whole: Outcomes
    overlaps: bool = False
    is_relative: bool = False  # its outcomes have the correction that the remainder needs
    other_spots: tuple[Slice, ...] = ()
    sound: tuple[Slice, ...] = ()

    @property
    def without(self) -> tuple[Slice, ...]:
        return self.other_spots + self.sound


class Confirmed(NamedTuple):
    spots: list[Spot]
    # If a rejected candidate owned rows on which two were judged: those to count and judge again.
    again: list[Candidate]


def count_parts(
    rows: Observations,
    candidates: Sequence[Candidate],
    features: Mapping[str, Feature],
    sums: dict[tuple[str, int], Floats],
) -> None:
    """Adds, for each candidate and lastly for all rows, to `SUMS` x owners x halves x bins of scores.

    With `unit`, the sums of `BucketTerms` follow the bins, so that they are added up in the same ways.
    """
    slices = [*(candidate.conditions for candidate in candidates), ()]
    inside, near = (
        rows.memberships(variant)
        for variant in (slices, [widened(conditions, features) for conditions in slices])
    )
    owners = np.frexp((near & -near).astype(np.float32))[1] - 1  # the lowest bit
    bins = (logits_of(rows.probabilities) + LOGIT_LIMIT) * _BINS_PER_LOGIT
    places, by_bucket = 2 * owners + rows.halves, BucketTerms.of(rows)
    cells = places * _BINS + np.clip(bins, 0, _BINS - 1, out=bins).astype(np.int64)
    in_any = np.flatnonzero(inside != 1 << len(candidates))
    inside = inside.take(in_any)
    for index in range(len(slices)):
        members = in_any[inside & np.uint64(1 << index) > 0] if slices[index] else slice(None)
        cell, size = cells[members], (index + 1) * 2 * _BINS
        by_class, scores = cell + size * rows.is_positive[members], rows.probabilities[members]
        weights = rows.weights and rows.weights.take(members)
        classes = sum_by(by_class, weights.values if weights else None, 2 * size)
        squares = sum_by(by_class, weights.squares, 2 * size) if weights else classes
        score_sums = sum_by(cell, scores * weights.values if weights else scores, size)
        found = np.concatenate([classes, squares, score_sums]).reshape(len(SUMS), -1, 2, _BINS)
        if by_bucket:
            of_buckets = by_bucket.sums(members, places[members], 2 * (index + 1))
            found = np.concatenate([found, of_buckets.reshape(*found.shape[:-1], -1)], axis=-1)
        sums[rows.model, index] = sums.get((rows.model, index), 0) + found


def confirm(
    candidates: Sequence[Candidate], parts: Sequence[Floats], tests: int, plan: Plan, is_last: bool
) -> Confirmed:
    """One model's spots. `tests` is how many slices of all models share the error rate (Bonferroni).

    If this `is_last`, a spot also takes all rows of any rejected candidate that owns some of its own.
    """
    confirmation = _Confirmation(candidates, parts, tests, plan)
    for index in range(len(candidates)):
        confirmation.test_candidate(index, is_last)
    confirmation.test_remainder()
    return Confirmed(list(confirmation.spots.values()), confirmation.to_test_again())


def has_enough_units(parts: Sequence[Floats]) -> bool:
    """Whether any slice of one model's rows could be confirmed."""
    sums = parts[-1].sum(axis=(1, 2))
    rows = _outcomes(sums)
    return design_of_saving(sums[:, _BINS:], rows, rows)[1] >= LEAST_FREEDOM


class _Confirmation:
    """Arrays of rows are `SUMS` x bins. The last part is of all rows, and its number the remainder's."""

    def __init__(
        self, candidates: Sequence[Candidate], parts: Sequence[Floats], tests: int, plan: Plan
    ) -> None:
        self.candidates, self.parts, self.tests, self.plan = candidates, parts, tests, plan
        self.everyone, self.level = _outcomes(parts[-1].sum(axis=(1, 2))), 1 - plan.searching.confidence
        self.spots: dict[int, Spot] = {}
        self.sound: list[int] = []  # those that differ from the other rows by being right
        self.is_free = np.ones(len(parts), bool)  # by owner

    def test_candidate(self, index: int, takes_owners: bool) -> None:
        part, rivals, is_free = self.parts[index], self.candidates[index].rivals, self.is_free[: index + 1]
        own, left = part[:, is_free].sum(axis=1), self.parts[-1][:, self.is_free].sum(axis=1)
        # Both halves together must agree, or one could be too high by chance and the other too low.
        tested = [(own.sum(axis=1), left.sum(axis=1))]
        tested += [] if rivals else [(own[:, CONFIRM], left[:, CONFIRM])]
        off, adjustment = [self._p_off(rows) for rows, _ in tested], self.tests * (rivals or 1)
        apart = max(self._p_apart(*test, may_stand_alone=bool(self.spots)) for test in tested)
        if (p_adjusted := max(*off, apart) * adjustment) <= self.level:
            self._accept(index, p_adjusted)
            is_free &= ~(_owners(part) & takes_owners)
            is_free[index] = False
        elif apart * adjustment <= self.level < off[0]:
            self.sound.append(index)

    def test_remainder(self) -> None:
        """It is no find of the search, so it is tested on both halves."""
        owners = np.setdiff1d(np.flatnonzero(self.is_free), np.array(self.sound, int))
        remainder = self.parts[-1][:, owners].sum(axis=(1, 2))
        if (p_adjusted := self._p_off(remainder) * self.tests) > self.level:
            self.sound = []
            return
        rows = _outcomes(remainder)
        if 2 * rows.information > self.everyone.information:
            self.spots = {index: _relative(spot, rows.correction) for index, spot in self.spots.items()}
        others, sound = (
            tuple(self.candidates[at].conditions for at in listed) for listed in (self.spots, self.sound)
        )
        self.spots[len(self.candidates)] = Spot((), p_adjusted, rows, rows, other_spots=others, sound=sound)

    def to_test_again(self) -> list[Candidate]:
        kept, users = [*self.spots, *self.sound], np.zeros(len(self.parts), int)
        for index in kept:
            users[: index + 1] += _owners(self.parts[index])
        users[kept] = 0
        return [
            candidate for index, candidate in enumerate(self.candidates) if index in kept and users.max() > 1
        ]

    def _accept(self, index: int, p_adjusted: float) -> None:
        conditions, by_owner = self.candidates[index].conditions, self.parts[index].sum(axis=2)
        is_own = self.is_free[: index + 1].copy()
        for at in [at for at, spot in self.spots.items() if contains(conditions, spot.conditions)]:
            own = by_owner[:, is_own].sum(axis=1)
            # If the same error goes on around an earlier spot, that was only a part of it.
            if self._p_apart(own, own + by_owner[:, at], may_stand_alone=False) > self.level:
                is_own[at], p_adjusted = True, min(p_adjusted, self.spots.pop(at).p_adjusted)
        rows, whole = (_outcomes(table.sum(axis=1)) for table in (by_owner[:, is_own], by_owner))
        self.spots[index] = Spot(conditions, p_adjusted, rows, whole, bool(by_owner[:, ~is_own].any()))

    def _p_off(self, own: Floats) -> float:
        """For scores that need no correction."""
        rows = _outcomes(own)
        return self._p_value(rows.saving, rows.information, rows, *self._design(own, rows))

    def _p_apart(self, own: Floats, among: Floats, may_stand_alone: bool) -> float:
        """For scores that need the same correction as those of the other rows that they are `among`."""
        rows, both = _outcomes(own), _outcomes(among)
        others = _outcomes(rest := np.where(among - own > _ROUNDING * among, among - own, 0))
        if may_stand_alone and others.information < _FEW_OTHERS * rows.information:
            return 0.0
        total = max(rows.saving.total + others.saving.total - both.saving.total, 0)
        # Where all rows need one slope, the best shifts differ only because the scores do.
        by_shift = min(max(rows.saving.by_shift + others.saving.by_shift - both.saving.by_shift, 0), total)
        first, second = (side.corrected(both.correction).information for side in (rows, others))
        saving, both_sides = Saving(by_shift, total - by_shift), first + second or 1
        # The side with less information makes most of the noise.
        (own_effects, own_freedom), (effects, freedom) = self._design(own, rows), self._design(rest, others)
        effects = effects + (own_effects - effects) * second / both_sides
        return self._p_value(saving, first * second / both_sides, rows, effects, min(own_freedom, freedom))

    def _design(self, sums: Floats, rows: Outcomes) -> tuple[Floats, float]:
        return design_of_saving(sums[:, _BINS:], rows, self.everyone)

    def _p_value(
        self, saving: Saving, information: float, rows: Outcomes, effects: Floats, freedom: float
    ) -> float:
        """Among billions of rows any error is significant, so a small one counts as none."""
        if saving.odds_ratio(information) <= self.plan.searching.min_odds_ratio or freedom < LEAST_FREEDOM:
            return 1.0
        return saving.p_value(Saving(*(effects * rows.dispersion(self.everyone)).tolist()), freedom)


def _outcomes(sums: Floats) -> Outcomes:
    return Outcomes.of(sums[:, :_BINS])


def _owners(part: Floats) -> Bools:
    return np.asarray(part.any(axis=(0, 2, 3)))


def _relative(spot: Spot, overall: Correction) -> Spot:
    """Only if the spot shares the remainder's error."""
    if (own := spot.own.corrected(overall)).saving.total >= spot.own.saving.total:
        return spot
    return spot._replace(own=own, whole=spot.whole.corrected(overall), is_relative=True)
