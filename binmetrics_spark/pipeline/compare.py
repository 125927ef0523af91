"""Each challenger against the first score. The paired test ranks every row twice: once for each model."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Floats, offsets_of
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.histogram import Histograms
from binmetrics_spark.counts.membership import labelled_rows_by_group
from binmetrics_spark.counts.paired import Side, paired, without_unscored
from binmetrics_spark.counts.ranges import changed_between_scans, plan_ranges
from binmetrics_spark.counts.rows import Rows, Status
from binmetrics_spark.counts.state import Counts, merge, merge_stream
from binmetrics_spark.errors import DamagedCountsError, InputError, log
from binmetrics_spark.metrics.curve import Curve
from binmetrics_spark.metrics.dominance import compare_curves
from binmetrics_spark.metrics.placements import PairedRows, place_rows, sum_placements
from binmetrics_spark.pipeline.cluster import Note, Routed, Slots, task_index
from binmetrics_spark.pipeline.counted import Counted
from binmetrics_spark.pipeline.counting import count_partitions
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.rescan import Rescan, periods_of
from binmetrics_spark.pipeline.running import Job
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.layout import RunFolders
from binmetrics_spark.store.manifest import load_manifest
from binmetrics_spark.tables.comparison_rows import comparison_table
from binmetrics_spark.tables.reading import matching

_ROW_BYTES = 32


def compare(job: Job, source: Source) -> None:
    settings, cluster = source.settings, job.cluster

    def prepare(rows: Rows) -> tuple[Rows, Rows]:
        scored = without_unscored(rows)
        return scored, paired(scored, settings, with_differences=True)

    with source.reading():
        scan = count_partitions(cluster, source, source.in_range, None, prepare)
        counted = Counted(settings, scan.partitions, scan.frame)
        flow = merge_groups(
            cluster, counted, lambda merged: _pairs(merged, settings), lambda group: group[1:]
        )
        pairs = sorted(flow.finish("merging the counts").notes["pair"], key=lambda pair: pair[0].keys)
        if not any(len(its.low) for _, _, ranges in pairs for its in ranges.values()):
            raise InputError("no labelled row has both the first score and another")
        rescan = Rescan(
            cluster, source, counted, lambda rows: paired(without_unscored(rows), settings, False)
        )
        placed = _place(
            rescan, rescan.refine({side: its for *_, ranges in pairs for side, its in ranges.items()})
        )
    challengers = merge([*(counts for counts, _, _ in pairs), *placed], settings.bins)
    if (challengers.sum("placed_rows") != challengers.labelled_rows).any():
        raise changed_between_scans()
    parts = list(comparison_table(challengers, [dominance for _, dominance, _ in pairs], settings))
    cluster.write(parts)
    _warn_of_expired_history(job)
    job.facts |= {
        **scan.facts,
        "files_rescanned": rescan.files_read,
        "failures": _failures(pa.concat_tables(part.rows for part in parts), settings),
    }


def _pairs(merged: Iterator[Counts[Group]], settings: Settings) -> Iterator[Note]:
    """For each challenger's group: its sums, how the curves lie, and both sides' score ranges."""
    for counts in merged:
        row_of = {group: row for row, group in enumerate(counts.keys)}
        for group in (group for group in counts.keys if not Side.of(group.model).is_baseline):
            sides = {side: counts.labelled.group(row_of[side]) for side in (group, _side(group, True))}
            outside = sum(np.count_nonzero((its.low < 0) | (its.high > 1)) for its in sides.values())
            sums = counts.take(np.array([row_of[group]])).sums | {
                "outside_unit_interval": np.array([outside * 1.0])
            }
            dominance = compare_curves(*map(Curve.of, sides.values()))
            ranges = {
                side: plan_ranges(its, settings.range_rows) for side, its in sides.items() if len(its.low)
            }
            yield Note("pair", (Counts.of([_named(group)], sums), dominance, ranges))


def _place(rescan: Rescan, ranges: Mapping[Group, Histograms]) -> list[Counts[Group]]:
    settings, calendar = rescan.source.settings, rescan.calendar
    routes = _Routes(ranges, settings.range_rows)

    def by_baseline(batches: Iterator[Rows]) -> Iterator[Routed]:
        for rows in batches:
            for name in settings.score[1:]:
                old, new = (rows.models[Side(name, is_baseline).model] for is_baseline in (True, False))
                assert old.scores is not None
                assert new.scores is not None
                both = PairedRows(old.scores, new.scores, new.status == Status.POSITIVE, rows.weights)
                for group, members in labelled_rows_by_group(rows, Side(name, True).model, calendar, ranges):
                    yield from routes.send(group, both.take(members))

    def by_challenger(slots: Slots) -> Iterator[Routed]:
        for group, rows, places in routes.placed(slots):
            yield from routes.send(_side(group, False), rows._replace(scores=rows.carried, carried=places))

    def add_up(slots: Slots) -> Iterator[Note]:
        sums = (
            Counts.of([_named(g)], sum_placements(rows, places)) for g, rows, places in routes.placed(slots)
        )
        return (Note("sums", counts) for counts in merge_stream(sums, settings.bins))

    tasks = rescan.cluster.tasks_for(sum(its.sum("rows").sum() for its in ranges.values()) * _ROW_BYTES / 2)
    flow = rescan.cluster.start(rescan.rows(periods_of(ranges)), by_baseline)
    flow = flow.then(tasks, by_challenger, in_turn=True).then(tasks, add_up, in_turn=True)
    return flow.finish("ranking the rows").notes["sums"]


class _Routes:
    """A slot for each score range. One score with very many rows needs no sorting, and gets several."""

    def __init__(self, ranges: Mapping[Group, Histograms], range_rows: int) -> None:
        self.ranges, self.groups, self.turn = ranges, list(ranges), 0
        whole = Histograms.concat(list(ranges.values()))
        self.first_range = dict(zip(ranges, whole.offsets.tolist(), strict=False))
        self.group_of_range = whole.group_of_bin
        self.widths = np.where(whole.low == whole.high, np.ceil(whole.sum("rows") / range_rows), 1).astype(
            int
        )
        self.first_slot = offsets_of(self.widths)

    def send(self, group: Group, rows: PairedRows) -> Iterator[Routed]:
        self.turn += 1
        for index, part in rows.cut(self.ranges[group]):
            at = self.first_range[group] + index
            yield Routed(int(self.first_slot[at] + (task_index() + self.turn) % self.widths[at]), part)

    def placed(self, slots: Slots) -> Iterator[tuple[Group, PairedRows, Floats]]:
        for slot, parts in slots:
            at = int(np.searchsorted(self.first_slot, slot, side="right")) - 1
            group, rows = self.groups[self.group_of_range[at]], PairedRows.concat(list(parts))
            yield group, rows, place_rows(rows, self.ranges[group], at - self.first_range[group])


def _side(group: Group, is_baseline: bool) -> Group:
    return group._replace(model=Side(Side.of(group.model).challenger, is_baseline).model)


def _named(group: Group) -> Group:
    return group._replace(model=Side.of(group.model).challenger)


def _warn_of_expired_history(job: Job) -> None:
    if job.cluster.run and (earlier := job.earlier.get("evaluate")):
        with suppress(DamagedCountsError):  # the next evaluation deals with that
            index = load_manifest(RunFolders(job.cluster.run.output, earlier["run_id"]))
            if any(partition.expired for partition in index.partitions.values()):
                log.warning("the comparison needs rows, so it leaves out the partitions that have expired")


def _failures(comparison: pa.Table, settings: Settings) -> list[str]:
    """Only the totals can fail a run. One that cannot be tested does not pass."""
    if (margin := settings.fail_margin) is None:
        return []
    failures = []
    rows = comparison.filter(matching({"metric": ["roc_auc"], "segment": [ALL], "period": [ALL]})).to_pylist()
    totals = {row["model"]: row for row in rows}
    for model in settings.score[1:]:
        row = totals.get(model, {"ci_upper": None, "note": "no row has both scores"})
        if row["ci_upper"] is None:
            failures.append(f"{model} cannot be compared with {settings.score[0]}: {row['note']}")
        elif row["ci_upper"] < -margin:
            failures.append(
                f"{model} is worse than {row['baseline']} by more than {margin:g}: the ROC AUC differs by "
                f"{row['difference']:.4g} ({row['ci_lower']:.4g} to {row['ci_upper']:.4g})"
            )
    return failures
