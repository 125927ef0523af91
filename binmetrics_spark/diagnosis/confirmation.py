"""Testing the candidates on the half of the rows that the search did not see.

Each is judged on the rows that no spot before it has, so that a fault is not found again in the slices that
overlap it. For that, a candidate's rows are counted by their owner: the first candidate that has them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, sum_by
from binmetrics_spark.diagnosis.features import Feature
from binmetrics_spark.diagnosis.observations import CONFIRM, Observations, Slice, widened
from binmetrics_spark.diagnosis.search import Candidate
from binmetrics_spark.metrics.recalibration import LOGIT_LIMIT, SUMS, Correction, Outcomes, Saving, logits_of
from binmetrics_spark.settings import Settings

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
    """Adds, for each candidate and lastly for all rows, to `SUMS` x owners x halves x bins of scores."""
    slices = [*(candidate.conditions for candidate in candidates), ()]
    inside, near = (rows.memberships(its) for its in (slices, [widened(its, features) for its in slices]))
    owners = np.frexp((near & -near).astype(np.float32))[1] - 1  # the lowest bit
    bins = (logits_of(rows.probabilities) + LOGIT_LIMIT) * _BINS_PER_LOGIT
    cells = (2 * owners + rows.halves) * _BINS + np.clip(bins, 0, _BINS - 1, out=bins).astype(np.int64)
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
        sums[rows.model, index] = sums.get((rows.model, index), 0) + found


def confirm(
    candidates: Sequence[Candidate], parts: Sequence[Floats], tests: int, settings: Settings, is_last: bool
) -> Confirmed:
    """One model's spots. `tests` is how many slices of all models share the error rate (Bonferroni).

    If this `is_last`, a spot also takes all rows of any rejected candidate that owns some of its own.
    """
    test, level = _Tests(Outcomes.of(parts[-1].sum(axis=(1, 2))), settings), 1 - settings.confidence
    is_free, is_sound = np.ones(len(parts), bool), np.zeros(len(parts), bool)
    spots: dict[int, Spot] = {}
    for index, candidate in enumerate(candidates):
        is_own = is_free[: index + 1]
        own, left = parts[index][:, is_own].sum(axis=1), parts[-1][:, is_free].sum(axis=1)
        # Both halves together must agree, or one could be too high by chance and the other too low.
        tested = [(own.sum(axis=1), left.sum(axis=1))]
        tested += [] if candidate.rivals else [(own[:, CONFIRM], left[:, CONFIRM])]
        off, adjustment = [test.is_off(rows) for rows, _ in tested], tests * (candidate.rivals or 1)
        apart = max(test.is_apart(*its, follows_spots=bool(spots)) for its in tested)
        if (p_adjusted := max(*off, apart) * adjustment) <= level:
            rows, whole = Outcomes.of(tested[0][0]), Outcomes.of(parts[index].sum(axis=(1, 2)))
            overlaps = bool(parts[index][:, ~is_own].any())
            spots[index] = Spot(candidate.conditions, p_adjusted, rows, whole, overlaps)
            is_own &= ~(_owners(parts[index]) & is_last)
            is_free[index] = False
        else:
            is_sound[index] = apart * adjustment <= level < off[0]

    # The remainder is no find of the search, so it is tested on both halves.
    remainder, kept = parts[-1][:, is_free & ~is_sound].sum(axis=(1, 2)), list(spots)
    if (p_adjusted := test.is_off(remainder) * tests) <= level:
        rows, sound = Outcomes.of(remainder), np.flatnonzero(is_sound).tolist()
        other_spots, sound_slices = (tuple(candidates[at].conditions for at in its) for its in (kept, sound))
        if 2 * rows.information > test.everyone.information:
            spots = {index: _relative(spot, rows.correction) for index, spot in spots.items()}
        spots[len(candidates)] = Spot((), p_adjusted, rows, rows, other_spots=other_spots, sound=sound_slices)
        kept = sorted([*spots, *sound])
    users = np.zeros(len(parts), int)
    for index in kept:
        users[: index + 1] += _owners(parts[index])
    users[kept] = 0
    again = [its for index, its in enumerate(candidates) if index in kept] if users.max() > 1 else []
    return Confirmed(list(spots.values()), again)


class _Tests(NamedTuple):
    """Each takes arrays of `SUMS` x bins, and gives a p-value."""

    everyone: Outcomes
    settings: Settings

    def is_off(self, own: Floats) -> float:
        rows = Outcomes.of(own)
        return self._p_value(rows.saving, rows.information, rows)

    def is_apart(self, own: Floats, among: Floats, follows_spots: bool) -> float:
        """Whether the scores need another correction than those of the other rows that they are `among`."""
        rows, both = Outcomes.of(own), Outcomes.of(among)
        others = Outcomes.of(np.where(among - own > _ROUNDING * among, among - own, 0))
        if follows_spots and others.information < _FEW_OTHERS * rows.information:
            return 0.0
        total = max(rows.saving.total + others.saving.total - both.saving.total, 0)
        # Where all rows need one stretch, the best shifts differ only because the scores do.
        by_shift = min(max(rows.saving.by_shift + others.saving.by_shift - both.saving.by_shift, 0), total)
        first, second = (side.corrected(both.correction).information for side in (rows, others))
        return self._p_value(Saving(by_shift, total - by_shift), first * second / (first + second or 1), rows)

    def _p_value(self, saving: Saving, information: float, rows: Outcomes) -> float:
        """Among billions of rows any error is significant, so a small one counts as none."""
        if saving.odds_ratio(information) <= self.settings.min_odds_ratio:
            return 1.0
        return saving.p_value(rows.dispersion(self.everyone))


def _owners(part: Floats) -> Bools:
    return np.asarray(part.any(axis=(0, 2, 3)))


def _relative(spot: Spot, overall: Correction) -> Spot:
    """Only if the spot shares the remainder's error."""
    if (own := spot.own.corrected(overall)).saving.total >= spot.own.saving.total:
        return spot
    return spot._replace(own=own, whole=spot.whole.corrected(overall), is_relative=True)
