"""Testing the candidates on the half of the rows that the search did not see.

Each is judged on the rows that no spot before it has, so that a fault is not found again in the slices that
overlap it. For that, a candidate's rows are counted by their owner: the first candidate that has them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Floats, sum_by
from binmetrics_spark.diagnosis.features import Feature
from binmetrics_spark.diagnosis.observations import CONFIRM, SEARCH, Observations, Slice, widened
from binmetrics_spark.diagnosis.search import Candidate
from binmetrics_spark.metrics.recalibration import LOGIT_LIMIT, SUMS, Correction, Outcomes, Saving, logits_of
from binmetrics_spark.settings import Settings

_BOTH = [SEARCH, CONFIRM]
_BINS_PER_LOGIT = 4
_BINS = 2 * LOGIT_LIMIT * _BINS_PER_LOGIT
# Other rows with less than this share of a candidate's information are too few to compare it with.
_FEW_OTHERS = 0.05


class Spot(NamedTuple):
    conditions: Slice
    p_adjusted: float
    own: Outcomes  # of both halves, without the rows of the spots that were confirmed before it
    whole: Outcomes
    overlaps: bool
    is_relative: bool = False  # its outcomes have the correction that all rows need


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
    candidates: Sequence[Candidate], parts: Sequence[Floats], tests: int, settings: Settings
) -> list[Spot]:
    """One model's spots. `tests` is how many slices of all models share the error rate (Bonferroni)."""
    everyone = Outcomes.of(parts[-1].sum(axis=(1, 2)))
    is_free, spots = np.ones(len(parts), bool), list[Spot]()
    for index, candidate in enumerate([*candidates, None]):
        own = parts[index][:, is_free[: index + 1]].sum(axis=1)
        left = parts[-1][:, is_free].sum(axis=1)
        # All rows are no find of the search, so they too are tested on both halves.
        rivals = candidate.rivals if candidate else 1
        # Both halves together must agree, or one could be too high by chance and the other too low.
        p_value = max(
            _p_value(
                own[:, halves].sum(axis=1),
                left[:, halves].sum(axis=1) if candidate else None,
                bool(spots),
                everyone,
                settings,
            )
            for halves in ([_BOTH] if rivals else [[CONFIRM], _BOTH])
        )
        if (p_adjusted := p_value * tests * (rivals or 1)) <= 1 - settings.confidence:
            rows = Outcomes.of(own.sum(axis=1))
            whole = Outcomes.of(parts[index].sum(axis=(1, 2)))
            overlaps = bool(parts[index][:, ~is_free[: index + 1]].any())
            spots.append(Spot(candidate.conditions if candidate else (), p_adjusted, rows, whole, overlaps))
            is_free[index] = False
    if spots and not spots[-1].conditions:
        spots[:-1] = [_relative(spot, spots[-1].own.correction) for spot in spots[:-1]]
    return spots


def may_repeat(spots: Sequence[Spot], candidates: Sequence[Candidate], parts: Sequence[Floats]) -> bool:
    """Whether a rejected candidate owns rows of two spots, which then may have both been judged on them."""
    confirmed = {spot.conditions for spot in spots}
    is_spot = np.array(
        [its in confirmed for its in (*(candidate.conditions for candidate in candidates), ())]
    )
    users = np.zeros(len(parts), int)
    for index in np.flatnonzero(is_spot).tolist():
        users[: index + 1] += parts[index].any(axis=(0, 2, 3))
    return bool((users[~is_spot] > 1).any())


def _p_value(
    own: Floats, among: Floats | None, follows_spots: bool, everyone: Outcomes, settings: Settings
) -> float:
    """The scores must be off, and off otherwise than in the other rows that it is `among`."""
    rows = Outcomes.of(own)
    if not _matters(rows.saving, rows.information, settings):
        return 1.0
    dispersion = rows.dispersion(everyone)
    if among is None:
        return rows.saving.p_value(dispersion)
    others, both = Outcomes.of(np.where(among - own > 1e-9 * among, among - own, 0)), Outcomes.of(among)
    if follows_spots and others.information < _FEW_OTHERS * rows.information:
        return rows.saving.p_value(dispersion)
    by_shift = max(rows.saving.by_shift + others.saving.by_shift - both.saving.by_shift, 0)
    apart = Saving(by_shift, max(rows.saving.total + others.saving.total - both.saving.total - by_shift, 0))
    first, second = (side.corrected(both.correction).information for side in (rows, others))
    if not _matters(apart, first * second / (first + second or 1), settings):
        return 1.0
    return max(rows.saving.p_value(dispersion), apart.p_value(dispersion))


def _matters(saving: Saving, information: float, settings: Settings) -> bool:
    """Among billions of rows, any error is significant."""
    return saving.odds_ratio(information) > settings.min_odds_ratio


def _relative(spot: Spot, overall: Correction) -> Spot:
    return spot._replace(
        own=spot.own.corrected(overall), whole=spot.whole.corrected(overall), is_relative=True
    )
