"""The two sides of a comparison, each counted as a model of its own."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats
from binmetrics_spark.counts.groups import Cell, Group
from binmetrics_spark.counts.kernel import Kernel, bin_sums, cells_of
from binmetrics_spark.counts.losses import LOSSES, probabilities
from binmetrics_spark.counts.rows import ModelRows, Rows, Status, rows_where
from binmetrics_spark.counts.score_pairs import pairs_of
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.heads import Heads

# Two models may differ by far less than the usual bins of a bucket are wide.
_PAIRED_BUCKET_BINS = 512


class Side(NamedTuple):
    """One of the two scores of a comparison, counted as a model of its own."""

    challenger: str
    is_baseline: bool

    @property
    def model(self) -> str:
        return json.dumps(self)

    @classmethod
    def of(cls, model: str) -> "Side":
        return cls(*json.loads(model))


def without_unscored(rows: Rows, names: Collection[str]) -> Rows:
    """A NULL score of these models is no fault: a challenger often sees only part of the traffic."""

    def without(model: ModelRows) -> ModelRows:
        is_unscored = model.status == Status.NULL_SCORE
        return replace(model, status=np.where(is_unscored, np.int8(Status.IGNORED), model.status))

    return replace(rows, models={name: without(m) if name in names else m for name, m in rows.models.items()})


def paired(rows: Rows, heads: Heads, with_terms: bool) -> Rows:
    """Each side has the labelled rows that both scored; or all of its own, if they are unpaired."""
    baseline, *challengers = heads.scored_models
    models, is_needed = {}, _checks_propensity(rows, heads)
    for challenger in challengers:
        old, new = rows.models[baseline], rows.models[challenger]
        if challenger not in heads.unpaired:
            status = np.maximum(old.status, new.status)
            terms = _terms(new, old, status == Status.POSITIVE, heads) if with_terms else {}
            old, new = replace(old, status=status), replace(new, status=status, baseline=old, terms=terms)
        for is_baseline, model in ((True, old), (False, new)):
            is_needless = (model.status == Status.UNLABELLED.value) & ~is_needed
            status = np.where(is_needless, np.int8(Status.IGNORED), model.status)
            models[Side(challenger, is_baseline).model] = replace(model, status=status)
    return replace(rows, models=models)


class PairedKernel(Kernel):
    """Of `paired` rows. A challenger's cells also get the joint histogram of both scores."""

    @property
    def bucket_bins(self) -> int:
        return _PAIRED_BUCKET_BINS if self.plan.heads.paired_challengers else super().bucket_bins

    def add(self, rows: Rows) -> Iterator[Counts[Cell]]:
        yield from super().add(rows)
        if rows.buckets is None:
            yield from self._pairs(rows)

    def add_histograms(self, item: Rows, counted: Sequence[Counts[Cell]]) -> Iterator[Counts[Cell]]:
        yield from super().add_histograms(item, counted)
        yield from self._pairs(item)

    def _pairs(self, rows: Rows) -> Iterator[Counts[Cell]]:
        for name, model in rows.models.items():
            if not model.baseline:
                continue
            known = rows_where(model.status <= Status.POSITIVE.value)
            new, old = model.scores, model.baseline.scores
            assert new is not None
            assert old is not None
            is_positive = model.status[known] == Status.POSITIVE.value
            sums = bin_sums(old[known], is_positive, rows.weights and rows.weights.take(known))
            sums = {kind: values for kind, values in sums.items() if kind not in ("score_sum", "rows")}
            for _, keys, cell in cells_of(rows, [name], known):
                pairs = pairs_of(cell, len(keys), old[known], new[known], sums, self.plan.measuring.bins)
                yield replace(Counts.of(keys, {}), score_pairs=pairs).take(np.flatnonzero(pairs.sizes))


def _checks_propensity(rows: Rows, heads: Heads) -> Bools:
    """Which rows without a label show whether those that were let through can stand for the blocked."""
    if heads.propensity and heads.positives_only and rows.weights:
        return np.asarray(rows.weights.is_hidden)
    return np.array(bool(heads.propensity))


def _terms(new: ModelRows, old: ModelRows, is_positive: Bools, heads: Heads) -> dict[str, Floats]:
    """Per row: the change in each loss and in the probability, and the sum of the two probabilities."""
    assert new.scores is not None
    assert old.scores is not None
    after, before = probabilities(new.scores, heads), probabilities(old.scores, heads)
    label = is_positive.astype(np.float64)
    changes = {name: loss(after, label) - loss(before, label) for name, loss in LOSSES.items()}
    return changes | {"score_change": after - before, "score_total": after + before}


def side_of(group: Group, is_baseline: bool) -> Group:
    return group._replace(model=Side(Side.of(group.model).challenger, is_baseline).model)


def of_challenger(group: Group) -> Group:
    return group._replace(model=Side.of(group.model).challenger)
