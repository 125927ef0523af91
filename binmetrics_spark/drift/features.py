"""The table `feature_drift`. Features get the tests of the other signals, but they open no episodes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, at_least, ratio
from binmetrics_spark.drift.baselines import Baselines
from binmetrics_spark.drift.distributions import LEAST_SHARE, NULL, Distributions
from binmetrics_spark.drift.feature_changes import change_of
from binmetrics_spark.drift.findings import keyed_part, note_codes, reason_columns, untested
from binmetrics_spark.drift.score_shift import DECILES, proportions, psi_test
from binmetrics_spark.drift.series import Series
from binmetrics_spark.drift.significance import Shares, ShareTest, find_spikes
from binmetrics_spark.drift.wording import Reason
from binmetrics_spark.tables.building import TablePart

_LEVELS = np.arange(1, DECILES) / DECILES


def feature_parts(series: Series) -> Iterator[TablePart]:
    """Drafts, as `findings.drift_part` makes them. The periods of a block share their bins."""
    panel = series.panel
    for index, name in enumerate(series.context.features):
        # History may predate the feature, and so may the first days of a week.
        is_counted = series.is_present & at_least(
            series.counts.sums["feature_weights"][:, index], series.weight
        )
        if not len(tested := np.flatnonzero(is_counted & panel.gets_rows)):
            continue
        baselines = Baselines.of(panel, is_counted & ~series.lacks_weights, series.monitoring, tested)
        for block in np.unique(panel.block[tested]):
            yield from _part(
                series, name, baselines.take(np.flatnonzero(panel.block[tested] == block)).trimmed()
            )


def _part(series: Series, name: str, baselines: Baselines) -> Iterator[TablePart]:
    panel, members, tested = series.panel, baselines.members, baselines.tested
    entries = np.union1d(members.entry, tested)
    series.context.trace.add_histograms(panel, entries, np.full(len(entries), panel.position[tested].max()))
    if not (stored := series.counts.features and series.counts.features.take(entries)):
        return  # the trace has the monitor test again, with the histograms
    members = replace(members, entry=entries.searchsorted(members.entry), weekday=members.weekday[entries])
    baselines = replace(baselines, members=members, tested=(rows := entries.searchsorted(tested)))
    # A series' first period has no baseline to place its edges.
    grid = np.unique(panel.series[entries], return_inverse=True)[1]
    is_member = np.isin(np.arange(len(entries)), members.entry)
    guide, per_weight = is_member | ~np.isin(grid, grid[is_member]), series.trials_per_weight[entries]
    found = Distributions.of(name, stored, grid, [guide], _LEVELS, per_weight)
    table, effect, sizes = found.table() * per_weight[:, None], series.score_effect[entries], found.sizes

    trials = table.sum(axis=1) / effect
    of_nulls = Shares(proportions(table)[:, NULL], trials)
    spikes = find_spikes(of_nulls, members) | find_spikes(Shares(_overlap(table, grid), trials), members)
    baselines = baselines.without(spikes)
    observed, expected = table[rows], baselines.alike(table)
    numbers, is_sparse = psi_test(observed, expected, table / effect[:, None], baselines, series.monitoring)
    nulls = ShareTest.against(of_nulls, baselines, series.monitoring)
    now, before, sizes_before = proportions(observed), proportions(expected), baselines.alike(sizes)

    exemptions = {Reason.PROVISIONAL: series.lacks_weights[tested], Reason.TOO_FEW_ROWS: is_sparse}
    notes = untested(panel.take(tested), baselines, exemptions)
    is_large = np.array([numbers["psi"] >= series.monitoring.min_psi, nulls.is_large])
    is_large[1] &= np.abs(now - before)[:, NULL] >= LEAST_SHARE
    p_value = _either(np.array([numbers["p_value"], nulls.p_value]), is_large)
    p_value[np.logical_or.reduce([*notes.values()])] = np.nan
    may_alert = is_large.any(axis=0) & (p_value <= series.monitoring.false_discovery_rate)
    reasons = reason_columns(note_codes(notes))
    messages = reasons["message"].to_pylist()
    for at in np.flatnonzero(may_alert):
        both = np.array([sizes[rows[at]], sizes_before[at]])
        messages[at] = change_of(found, rows[at], now[at], before[at], both).sentence
    yield keyed_part(
        "feature_drift",
        series,
        panel.series[tested],
        panel.position[tested],
        feature=pa.repeat(name, len(tested)),
        null_rate=now[:, NULL],
        expected_null_rate=before[:, NULL],
        psi=numbers["psi"],
        p_value=p_value,
        alert=pa.array(may_alert),
        message=messages,
        reason=reasons["reason"],
        **found.listed(rows, now, before),
    )


def _overlap(table: Floats, grid: Ints) -> Floats:
    """The share of each row's weight that lies as that of its whole grid does. A spike has little."""
    starts = np.flatnonzero(np.diff(grid, prepend=-1))
    usual = proportions(np.add.reduceat(table, starts))[grid]
    return np.asarray(
        ratio(np.minimum(table, usual * table.sum(axis=1, keepdims=True)).sum(axis=1), table.sum(axis=1))
    )


def _either(p_values: Floats, is_large: Bools) -> Floats:
    """Of tests x periods, by Bonferroni's rule. Where a change is large, only those that are large count."""
    counted = np.where(is_large | ~is_large.any(axis=0), p_values, np.nan)
    return np.asarray(np.minimum(len(p_values) * np.fmin.reduce(counted), 1))
