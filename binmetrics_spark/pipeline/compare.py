"""Each challenger against the baseline. The paired test ranks every row twice: once for each model."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.paired import Side, of_challenger, paired, side_of, without_unscored
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.rows import Rows
from binmetrics_spark.counts.scan_stats import rows_in, validate
from binmetrics_spark.counts.state import Counts, merge
from binmetrics_spark.engine.dataset import Collect, Engine
from binmetrics_spark.errors import DamagedCountsError, InputError, SettingsError, log, quoted
from binmetrics_spark.exact.placements import placement_sums
from binmetrics_spark.exact.ranges import changed_between_scans, plan_ranges
from binmetrics_spark.exact.rescan import Rescan
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.differences import missed_variance
from binmetrics_spark.metrics.dominance import Dominance, compare_curves
from binmetrics_spark.pipeline.counting import count_partitions
from binmetrics_spark.pipeline.join_review import review_join
from binmetrics_spark.pipeline.log_review import review_log
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import Manifest, load_manifest
from binmetrics_spark.tables.comparison_rows import comparison_table
from binmetrics_spark.tables.reading import matching


def compare(run: Transaction, source: Source, verify_counts: bool) -> Run:
    """It builds on no stored counts, so there are none to verify."""
    settings, engine = source.settings, run.engine
    _require_matching_thresholds(settings)
    with source.reading():
        prepare = partial(_for_counting, settings)
        manifest = count_partitions(engine, source, source.in_range, None, prepare, with_arrivals=False)
        summary = validate(manifest.stats, settings)
        of_log = review_log(run, source, manifest, summary)
        join = review_join(source, manifest, summary.calendar)
        if settings.positives_only and settings.label_window and not join.columns["final_through"]:
            raise InputError("no period has closed yet, so no row has a label to compare the scores on")
        pairs = _merge_pairs(engine, manifest, summary.calendar, settings)
        rescan = Rescan(engine, source, manifest, summary, partial(_for_ranking, settings))
        ranges = rescan.refine({side: its for pair in pairs for side, its in pair.ranges.items()})
        challengers = merge([*(pair.sums for pair in pairs), *placement_sums(rescan, ranges)], settings.bins)
    if (challengers.sum("placed_rows") != challengers.labelled_rows).any():
        raise changed_between_scans()
    parts = list(comparison_table(challengers, [pair.dominance for pair in pairs], settings))
    run.write_rows(parts)
    _warn_of_expired_history(run)
    return run.commit(
        settings,
        failures=_failures(pa.concat_tables(part.rows for part in parts), settings),
        reader=source.reader,
        kernel=manifest.kernel,
        rows_read=sum(settings.paired_models.values()) if settings.paired_models else rows_in(manifest.stats),
        files_read=manifest.files,
        files_rescanned=rescan.files_read,
        **join.columns,
        **of_log,
    )


class _Pair(NamedTuple):
    """One group of a challenger, beside the baseline's."""

    sums: Counts[Group]
    dominance: Dominance
    ranges: dict[Group, Histograms]  # of both sides' scores


def _require_matching_thresholds(settings: Settings) -> None:
    baseline, *challengers = settings.scored_models
    for model in challengers:
        if len(settings.thresholds_of(baseline)) not in (1, len(settings.thresholds_of(model))):
            raise SettingsError(
                f"`threshold` is compared in order, so {quoted(model)} needs as many as {quoted(baseline)}, "
                "unless the baseline has one"
            )


def _for_counting(settings: Settings, rows: Rows) -> tuple[Rows, Rows]:
    scored = without_unscored(rows, rows.models)
    return scored, paired(scored, settings, with_differences=True)


def _for_ranking(settings: Settings, rows: Rows) -> Rows:
    return paired(without_unscored(rows, rows.models), settings, with_differences=False)


def _merge_pairs(engine: Engine, manifest: Manifest, calendar: Calendar, settings: Settings) -> list[_Pair]:
    work = partial(_pairs, settings=settings)
    merged = merge_groups(engine, manifest, calendar, settings, work, family=lambda group: group[1:])
    pairs: list[_Pair] = engine.run(merged, "merging the counts").collected["pair"]
    if not any(pair.ranges for pair in pairs):
        advice = ". Check --id" if settings.model_column else ""
        raise InputError(f"no labelled row has both the baseline's score and another{advice}")
    return sorted(pairs, key=lambda pair: pair.sums.keys)


def _pairs(merged: Iterator[Counts[Group]], settings: Settings) -> Iterator[Collect]:
    for counts in merged:
        row_of = {group: row for row, group in enumerate(counts.keys)}
        for group in (group for group in counts.keys if not Side.of(group.model).is_baseline):
            sides = {side: counts.labelled.group(row_of[side]) for side in (group, side_of(group, True))}
            outside = sum(np.count_nonzero((its.low < 0) | (its.high > 1)) for its in sides.values())
            curves = list(map(Curve.of, sides.values()))
            sums = counts.take(np.array([row_of[group]])).sums | {
                "outside_unit_interval": np.array([outside * 1.0]),
                "missed_variance": missed_variance(curves),
            }
            dominance = compare_curves(curves[0], curves[1], settings.confidence)
            ranges = {
                side: plan_ranges(its, settings.range_rows) for side, its in sides.items() if len(its.low)
            }
            yield Collect("pair", _Pair(Counts.of([of_challenger(group)], sums), dominance, ranges))


def _warn_of_expired_history(run: Transaction) -> None:
    if run.output and (earlier := run.earlier.get("evaluate")):
        with suppress(DamagedCountsError):  # the next evaluation deals with that
            manifest = load_manifest(RunFolders(run.output, earlier["run_id"]))
            if any(partition.expired for partition in manifest.partitions.values()):
                log.warning("the comparison needs rows, so it leaves out the partitions that have expired")


def _failures(comparison: pa.Table, settings: Settings) -> list[str]:
    """Only the totals can fail a run. One that cannot be tested does not pass."""
    if (margin := settings.fail_margin) is None:
        return []
    failures = []
    rows = comparison.filter(matching({"metric": ["roc_auc"], "segment": [ALL], "period": [ALL]})).to_pylist()
    totals = {row["model"]: row for row in rows}
    for model in settings.scored_models[1:]:
        row = totals.get(model, {"ci_upper": None, "note": "no row has both scores"})
        if row["ci_upper"] is None:
            failures.append(f"{model} cannot be compared with {settings.first_model}: {row['note']}")
        elif row["ci_upper"] < -margin:
            failures.append(
                f"{model} is worse than {row['baseline']} by more than {margin:g}: the ROC AUC differs by "
                f"{row['difference']:.4g} ({row['ci_lower']:.4g} to {row['ci_upper']:.4g})"
            )
    return failures
