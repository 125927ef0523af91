"""Splits a change of the overall positive rate into a change of segment mix and one within segments."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from binmetrics_spark.counts.arrays import Floats, Ints, offsets_of, ratio, sum_by
from binmetrics_spark.counts.groups import ALL, Group, segment_values
from binmetrics_spark.drift.balance import Balance
from binmetrics_spark.drift.columns import amended, equals, group_codes, numbers
from binmetrics_spark.drift.findings import keyed_part
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.wording import cause_sentence
from binmetrics_spark.settings import Settings
from binmetrics_spark.tables.building import TablePart, part_of_records, texts

_PERIOD = ("model", "grain", "period")


def shares_part(series: Series, model: str, balance: Balance) -> TablePart:
    """A segment's share and rate, now and over the baseline of the total, so that the parts add up to it."""
    test, total, whole = balance.final, balance.series, balance.series.inputs.labelled_weight
    own = np.flatnonzero([key.model == model for key in series.keys])
    # The total's entries x the model's series.
    share, positives = (
        ratio(series.stack.laid_out(weight)[own][:, total.stack.position], whole).T
        for weight in (series.inputs.labelled_weight, series.inputs.classes.hits)
    )
    expected_share, expected_positives = (
        test.baselines.mean_alike(values, test.observed.trials[:, None]) for values in (share, positives)
    )
    is_shown = (~total.lacks_labels & total.stack.is_complete)[:, None] & (share + expected_share > 0)
    index, entry = np.nonzero(is_shown.T)
    return keyed_part(
        "drift_causes",
        series,
        own[index],
        total.stack.position[entry],
        slicing=texts([",".join(segment_values(series.keys[at].segment)) or ALL for at in own], index),
        share=share[entry, index],
        expected_share=expected_share[entry, index],
        positive_rate=ratio(positives, share)[entry, index],
        expected_rate=ratio(expected_positives, expected_share)[entry, index],
    )


def split_changes(shares: pa.Table, drift: pa.Table, settings: Settings) -> pa.Table:
    """Each segment's row, and an `all` row for each slicing. Without slicings that row has no split."""
    if settings.segment:
        shares = shares.filter(pa.array(~equals(shares, "segment", ALL)))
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
    rank = _ranks(
        np.where((overall < expected)[group], contribution, -contribution), group, shares["segment"]
    )
    segments = amended(
        shares, mix_effect=mix_effect, rate_effect=rate_effect, contribution=contribution, rank=rank
    )

    of_total = (
        drift.filter(pa.array(equals(drift, "segment", ALL))).drop_columns("segment_values").to_pylist()
    )
    signals: dict[tuple[str, ...], dict[str, dict[str, float]]] = {}
    for row in of_total:
        signals.setdefault(tuple(row[name] for name in _PERIOD), {})[row["signal"]] = row
    mix_effects, rate_effects = sum_by(group, mix_effect, groups), sum_by(group, rate_effect, groups)
    totals = []
    for index, leader in zip(group[rank == 1], segments.filter(pa.array(rank == 1)).to_pylist(), strict=True):
        record = {
            "slicing": leader["slicing"],
            "share": 1.0,
            "expected_share": 1.0,
            "positive_rate": overall[index],
            "expected_rate": expected[index],
            "contribution": overall[index] - expected[index],
        }
        if settings.segment:
            record |= {"mix_effect": mix_effects[index], "rate_effect": rate_effects[index]}
        model, grain, period = (leader[name] for name in _PERIOD)
        record["message"] = cause_sentence(record, leader, signals[model, grain, period], settings)
        totals.append((Group(model, ALL, grain, period), record))
    return pa.concat_tables(
        [part_of_records("drift_causes", totals).rows, *([segments] * bool(settings.segment))]
    )


def _ranks(values: Floats, group: Ints, names: pa.ChunkedArray) -> Ints:
    """From 1 for each group's lowest value. Ties go by name, so that no order of arrival shows."""
    keys = pa.table({"group": group, "value": values, "name": names})
    order = np.asarray(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - offsets_of(np.bincount(group))[group[order]] + 1
    return ranks
