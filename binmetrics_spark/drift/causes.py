"""Splits a change of the overall positive rate into a change of segment mix and one within segments."""

from collections import defaultdict
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Floats, Ints, at_least, offsets_of, ratio, sum_by
from binmetrics_spark.counts.groups import ALL, Group, segment_values
from binmetrics_spark.drift.balance import Balance
from binmetrics_spark.drift.findings import amended, equals, group_codes, keyed_part, numbers
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.wording import CAUSE_SIGNALS, Row, split_sentence
from binmetrics_spark.plan import Segmenting
from binmetrics_spark.tables.building import Keys, TablePart, texts

_PERIOD = ("model", "grain", "period")
_period_of = itemgetter(*_PERIOD)
# What the sentences read, since each cell that becomes a Python object is dear.
_OF_LEADERS = [*_PERIOD, "slicing", "segment", "share", "expected_share", "contribution"]
_OF_SIGNALS = [*_PERIOD, "signal", "threshold", "value", "p_value"]
_OF_SIGNALS += ["expected", "expected_lower", "expected_upper"]


def shares_part(series: Series, model: str, balance: Balance) -> TablePart:
    """A segment's share and rate, now and over the baseline of the total, so that the parts add up to it."""
    test, total, whole = balance.final, balance.series, balance.series.inputs.labelled_weight
    own = np.flatnonzero([key.model == model for key in series.keys])
    # The total's entries x the model's series.
    share, positives = (
        ratio(
            series.panel.laid_out(weight * ~series.panel.is_borrowed)[own][:, total.panel.position], whole
        ).T
        for weight in (series.inputs.labelled_weight, series.inputs.classes.hits)
    )
    trials, alike = test.observed.trials[:, None], test.baselines.alike
    expected_share, expected_positives = (
        ratio(alike(values * trials), alike(trials)) for values in (share, positives)
    )
    is_wanted = ~total.lacks_labels & total.panel.is_complete
    is_wanted &= total.panel.gets_rows & ~test.baselines.is_borrowed
    is_shown = is_wanted[:, None] & (share + expected_share > 0)
    if (uncounted := series.context.is_uncounted(series.keys)[own][:, total.panel.position].T).any():
        is_shown &= ~uncounted & (test.baselines.whole(uncounted.astype(float)) == 0)
    index, entry = np.nonzero(is_shown.T)
    return keyed_part(
        "drift_causes",
        series,
        own[index],
        total.panel.position[entry],
        slicing=texts([",".join(segment_values(series.keys[at].segment)) or ALL for at in own], index),
        share=share[entry, index],
        expected_share=expected_share[entry, index],
        positive_rate=ratio(positives, share)[entry, index],
        expected_rate=ratio(expected_positives, expected_share)[entry, index],
    )


def split_changes(shares: pa.Table, drift: pa.Table, segmenting: Segmenting) -> pa.Table:
    """Each segment's row, and an `all` row for each slicing. Without slicings that row has no split."""
    # By name, so that neither the sums' last digits nor tied ranks show the order of arrival.
    order = np.asarray(pc.sort_indices(shares["segment"]))
    shares = shares.take(order[~equals(shares, "segment", ALL)[order]] if segmenting.segment else order)
    group = group_codes(shares, *_PERIOD, "slicing")
    groups = int(group.max()) + 1
    share, expected_share = numbers(shares, "share"), numbers(shares, "expected_share")
    rate, expected_rate = numbers(shares, "positive_rate"), numbers(shares, "expected_rate")
    # A segment that is new, or gone, has no change of rate: all that it does is a change of mix.
    rate, expected_rate = (
        np.where(share > 0, rate, expected_rate),
        np.where(expected_share > 0, expected_rate, rate),
    )
    overall, expected = (
        sum_by(group, share * rate, groups),
        sum_by(group, expected_share * expected_rate, groups),
    )

    # Kitagawa's midpoints leave no remainder. Measuring from the overall rate changes no sum, and makes a
    # growing segment push the rate up only if its own is above average.
    mix_effect = (share - expected_share) * (rate + expected_rate - (overall + expected)[group]) / 2
    rate_effect = (rate - expected_rate) * (share + expected_share) / 2
    contribution = mix_effect + rate_effect
    # Rounding must not decide the direction where the rate is just as expected.
    rank = _ranks(np.where(at_least(overall, expected)[group], -contribution, contribution), group)
    segments = amended(
        shares, mix_effect=mix_effect, rate_effect=rate_effect, contribution=contribution, rank=rank
    )

    firsts = np.flatnonzero(rank == 1)
    leaders, whole = segments.take(firsts[np.argsort(group[firsts])]), np.ones(groups)
    totals = {"share": whole, "expected_share": whole, "positive_rate": overall, "expected_rate": expected}
    totals["contribution"] = overall - expected
    if segmenting.segment:
        totals |= {
            "mix_effect": sum_by(group, mix_effect, groups),
            "rate_effect": sum_by(group, rate_effect, groups),
        }
    rows = _total_rows(totals, leaders, drift)
    return pa.concat_tables([rows, segments]) if segmenting.segment else rows


def _total_rows(totals: dict[str, Floats], leaders: pa.Table, drift: pa.Table) -> pa.Table:
    """`leaders` has the first segment by rank for each of the totals."""
    of_total = drift.select(_OF_SIGNALS).filter(pa.array(equals(drift, "segment", ALL)))
    signals: dict[tuple[str, ...], dict[str, Row]] = defaultdict(dict)
    for row in of_total.filter(pc.is_in(of_total["signal"], pa.array(CAUSE_SIGNALS))).to_pylist():
        signals[_period_of(row)][row["signal"]] = row
    keys, sentences = [], []
    for total, leader in zip(
        pa.table(totals).to_pylist(), leaders.select(_OF_LEADERS).to_pylist(), strict=True
    ):
        model, grain, period = _period_of(leader)
        keys.append(Group(model, ALL, grain, period))
        sentences.append(split_sentence(total, leader, signals[model, grain, period]))
    slicing = leaders["slicing"].combine_chunks()
    part = Keys(keys).part("drift_causes", np.arange(len(keys)), slicing=slicing, message=sentences, **totals)
    return part.rows


def _ranks(values: Floats, group: Ints) -> Ints:
    """From 1 for each group's lowest value. Ties keep their order."""
    order = np.lexsort((values, group))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - offsets_of(np.bincount(group))[group[order]] + 1
    return ranks
