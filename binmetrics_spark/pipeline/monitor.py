"""The monitor job: merged counts are shuffled into whole series, and their findings into whole periods."""

import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import bundles, order_by_code, rows_by_code
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.counts.scan_stats import InputSummary, rows_by_subject, validate
from binmetrics_spark.counts.state import MERGE_BYTES, Counts
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.drift.alerts import conclude
from binmetrics_spark.drift.clock import LabelClock, deadline_of
from binmetrics_spark.drift.coarsening import totals_of
from binmetrics_spark.drift.context import Context
from binmetrics_spark.drift.episodes import Episode
from binmetrics_spark.drift.findings import group_codes, sorting_order
from binmetrics_spark.drift.grouping import Grouping
from binmetrics_spark.drift.incident_rows import ALERT_COLUMNS, CAUSE_COLUMNS, incidents_of, incidents_part
from binmetrics_spark.drift.incidents import Incident
from binmetrics_spark.drift.series import Threshold, family_of
from binmetrics_spark.drift.signals import Total, examine, totals_by_series
from binmetrics_spark.drift.strays import without_strays
from binmetrics_spark.drift.timeline import Deadline, build_timelines
from binmetrics_spark.drift.trace import Trace
from binmetrics_spark.engine.dataset import Collect, Collected, Dataset, Shards, Shuffle, pickled
from binmetrics_spark.engine.merge_tree import shard_of
from binmetrics_spark.errors import OutputError, SettingsError, quoted, some, warn
from binmetrics_spark.heads import ALL_CLASSES, Heads
from binmetrics_spark.pipeline.attributing import incident_features
from binmetrics_spark.pipeline.blocks import Blocks, blocks_of
from binmetrics_spark.pipeline.coarsened import Coarsened
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.pipeline.updating import ledger_of, needing_counts
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.tables.building import TablePart
from binmetrics_spark.tables.naming import Naming
from binmetrics_spark.tables.reading import Where
from binmetrics_spark.tables.schemas import SCHEMAS

# A task works through its shards one at a time. Each shard is sent the totals, so they cannot be many.
_SHARDS_PER_TASK, _MOST_TASKS = 8, 256
# About the result rows of one period of one series, which can weigh several times more than its counts.
_PERIOD_BYTES = 4 << 10
# Smaller shards are concluded together, since each has a fixed cost.
_CONCLUDED_BYTES = 2 << 20
_EPISODES, _ALERTS, _TRACE = "episodes", "alerts", "trace"
_ORDER = ("grain", "period", "model", "segment", "slicing", "feature")


@needing_counts()
def monitor(run: Transaction, evaluation: Run, earlier: Run | None, plan: Plan) -> Run:
    """`plan` has the monitor's settings, laid over the evaluation's. `earlier` is its last run."""
    ledger, plan = ledger_of(evaluation), replace(plan, open_periods=_open_periods(evaluation))
    deadline = deadline_of(plan, evaluation.row["started_at"], datetime.now(UTC))
    summary = validate(ledger.stats, evaluation.plan)
    calendar = without_strays(summary.calendar, ledger.stats, plan, deadline.read_at)
    summary = replace(summary, calendar=calendar, gaps=ledger.gaps(calendar, plan))
    ledger, counted = ledger.within(calendar), replace(plan, is_multi_label=summary.is_multi_label)
    segments = _segments(evaluation)
    plan = counted if summary.is_binary else _with_classes(counted, ledger, segments * len(calendar))
    context = _context(evaluation, summary, plan, deadline, segments)
    run.naming = Naming.of(plan.heads, summary.is_binary)
    cached = run.cache(
        ledger, calendar, plan.settings, (summary.is_binary, summary.is_multi_label, context.projected_grain)
    )
    run.weeks, grouping = blocks_of(context), Grouping(context)
    coarsened = Coarsened.of(run, cached, ledger, calendar, counted)

    known = _earlier_incidents(earlier, plan.heads)
    # With no earlier run to name them, they must be found first.
    if _unknown_ids(known, earlier, plan.settings):
        drafts = _drafts(run, coarsened, grouping.knowing(known))
        found = drafts.through(lambda items: (item for item in items if isinstance(item, Collect)))
        episodes = run.engine.run(found, "finding the incidents").collected[_EPISODES]
        known = grouping.incidents(chain(*episodes), known)
    _accept_or_reopen(known, earlier, plan.settings)
    blocks = Blocks(run, cached, grouping.knowing(known))
    collected = _write_drift(run, coarsened, blocks, plan)
    incidents = grouping.incidents(chain(*collected[_EPISODES]), known)
    features, explained = incident_features(coarsened, incidents, earlier, context)
    cached.save(coarsened.in_cache | blocks.to_cache() | explained, collected)
    rows = _write_incidents(
        run, incidents, features, collected, blocks.context, bool(plan.segmenting.segment)
    )
    failures = rows.filter(rows["open"])["message"].to_pylist() if plan.settings.fail_on_alert else []
    return run.commit(plan, source_run_id=evaluation.row["run_id"], failures=failures)


def _write_drift(run: Transaction, coarsened: Coarsened, blocks: Blocks, plan: Plan) -> Collected:
    """Only the tests show whether later periods have changed an old block, so they may be repeated."""
    while True:
        drafts = _drafts(run, coarsened.without_histograms(blocks.without_histograms), blocks.context)
        tables = drafts.shuffle(drafts.tasks).through(partial(_conclude_periods, plan))
        collected = run.write_tables(tables, "looking for drift")
        if blocks.confirm(Trace.join(collected[_TRACE])):
            run.complete_tables(["drift", "drift_causes", "feature_drift"])
            return collected
        run.discard_tables()


def _drafts(run: Transaction, coarsened: Coarsened, context: Context) -> Dataset[Shuffle | Collect]:
    periods = (
        (context.segments + 1) * (len(context.heads.names) or 1) * sum(map(len, context.timelines.values()))
    )
    tasks = min(run.engine.tasks_for(coarsened.nbytes + periods * _PERIOD_BYTES), _MOST_TASKS)
    shards = tasks * _SHARDS_PER_TASK
    first, *others = coarsened.datasets(context, partial(_send_series, shards, context.heads))
    return first.shuffle(tasks, *others).through(partial(_test_series, shards, context))


def _open_periods(evaluation: Run) -> frozenset[Period]:
    if (texts := evaluation.row.get("open_periods")) is None and evaluation.plan.joining.label_time:
        raise SettingsError(
            "this evaluation does not say which of its periods are final. Run `evaluate` again"
        )
    return frozenset((grain, period) for grain, _, period in (text.partition("=") for text in texts or ()))


def _segments(evaluation: Run) -> int:
    """Of all models together, for the head that has the most."""
    rows = evaluation.tables.read("class_balance", {"grain": [ALL]}, ["head", "segment"])
    by_head = Counter(rows.filter(rows["segment"].to_numpy() != ALL)["head"].to_pylist())
    return _rounded_up(max(by_head.values(), default=0))


def _with_classes(plan: Plan, ledger: Ledger, groups: int) -> Plan:
    """Those of logged decisions: the largest, as far as `max_groups` has room."""
    rows = rows_by_subject(ledger.stats, "label")
    largest = sorted(rows.keys() - {ALL_CLASSES}, key=lambda name: (-rows[name], name))
    classes = sorted(largest[: plan.limits.max_groups // groups])
    if left_out := rows.keys() - {*classes}:
        warn(
            "the share of %s is not watched for drift, because that would exceed `max_groups`. Evaluate "
            "again with a higher one",
            some(map(quoted, sorted(left_out))),
        )
    return plan.changed(classes=tuple(classes))


def _context(
    evaluation: Run, summary: InputSummary, plan: Plan, deadline: Deadline, segments: int
) -> Context:
    Threshold.of(
        plan.heads, plan.monitoring, plan.heads.first_model
    )  # refuses an unknown one before any task starts
    timelines = build_timelines(summary.calendar, plan, deadline)
    clock = LabelClock.of(plan, timelines, evaluation.row["as_of"], evaluation.row["started_at"])
    if plan.joining.label_time and not clock:
        finest = "hour" if LabelWindow.of(plan.joining).hourly else "day"
        warn(
            "there is no early warning for periods that wait for labels. For that, add the grain %s to the "
            "evaluation",
            quoted(finest),
        )
    return Context(
        timelines,
        plan.monitoring,
        plan.heads,
        plan.measuring,
        summary.is_binary or bool(plan.heads.classes),
        segments,
        clock,
        summary.gaps,
        plan.features,
        has_classes_from_pairs=not summary.is_binary and bool(plan.heads.classes),
    )


def _rounded_up(segments: int) -> int:
    """To two digits, so that among thousands a new one does not change the level of every old test."""
    step: int = 10 ** max(len(str(segments)) - 2, 0)
    return max(-(-segments // step) * step, 1)


def _earlier_incidents(earlier: Run | None, heads: Heads) -> list[Incident]:
    try:
        return (
            incidents_of(earlier.tables.read("incidents", None, None), earlier.plan.heads, heads)
            if earlier
            else []
        )
    except OutputError as error:
        warn("%s, so incidents may get new ids, and accepted ones must be accepted again", error)
        return []


def _unknown_ids(known: list[Incident], earlier: Run | None, settings: Settings) -> set[str]:
    """An id may stay in a file of settings after its incident has left the range."""
    before = (*earlier.plan.settings.accept, *earlier.plan.settings.reopen) if earlier else ()
    return {*settings.accept, *settings.reopen} - {incident.id for incident in known} - {*before}


def _accept_or_reopen(known: list[Incident], earlier: Run | None, settings: Settings) -> None:
    if unknown := sorted(_unknown_ids(known, earlier, settings)):
        name = "accept" if unknown[0] in settings.accept else "reopen"
        still_open = some(incident.id for incident in known if incident.is_open) or "none"
        raise SettingsError(
            f"`{name}` names {quoted(unknown[0])}, and there is no such incident. The open ones are: "
            f"{still_open}"
        )
    for incident in known:
        incident.is_accepted |= incident.is_open and incident.id in settings.accept
        if incident.is_accepted and incident.id in settings.reopen:
            incident.is_accepted, incident.is_open = False, True


def _write_incidents(
    run: Transaction,
    incidents: list[Incident],
    features: pa.Table,
    collected: Collected,
    context: Context,
    is_sliced: bool,
) -> pa.Table:
    alerts = [SCHEMAS["drift"].empty_table().select(ALERT_COLUMNS), *collected[_ALERTS]]
    for grain, timeline in context.timelines.items():
        if incidents and (reused := timeline.periods[: timeline.reused]):
            where: Where = {"alert": [True], "grain": [grain], "period": reused}
            alerts.append(run.read("drift", where, ALERT_COLUMNS))
    causes = SCHEMAS["drift_causes"].empty_table()
    if is_sliced and any(
        (incident.lead.segment, incident.lead.signal) == (ALL, "positive_rate") for incident in incidents
    ):
        causes = run.read("drift_causes", {"segment": [ALL]}, CAUSE_COLUMNS)
    part = incidents_part(incidents, pa.concat_tables(alerts), causes, features, Grouping(context))
    if incidents:
        run.write_rows([part, *[TablePart("incident_features", features)] * bool(len(features))])
    return part.rows


def _send_series(shards: int, heads: Heads, counts: Counts[Group]) -> Iterator[Shuffle]:
    totals, shard_of_family = totals_of(counts), cache(partial(shard_of, shards=shards))
    for_all = pickled(totals)  # once, and a task opens only those of one shard
    shard_of_row = np.array([shard_of_family(family_of(group, heads)) for group in counts.keys])
    order, offsets = order_by_code(shard_of_row, shards)
    for shard, rows in enumerate(np.split(order, offsets[1:-1])):
        if len(rows) or len(totals):
            yield Shuffle(shard, (counts.take(rows), for_all))


def _test_series(shards: int, context: Context, received: Shards) -> Iterator[Shuffle | Collect]:
    episodes: list[Episode] = []
    total_of: dict[tuple[str, str], Total] = {}
    # Every task tests the totals, but their trace is that of the one which has the segment `all`.
    context, of_totals = replace(context, trace=Trace()), replace(context, trace=Trace())

    def of_shards() -> Iterator[list[Counts[Group]]]:
        for _, bodies in received:
            parts, totals = zip(*bodies, strict=True)
            if filled := [counts for counts in parts if len(counts)]:
                if not total_of:  # every shard is sent the same
                    total_of.update(totals_by_series(Counts.concat([*map(pickle.loads, totals)]), of_totals))
                yield filled

    def drafts() -> Iterator[TablePart]:
        for bundle in bundles(of_shards(), lambda parts: sum(part.nbytes for part in parts), MERGE_BYTES):
            for found in examine(Counts.concat([*chain(*bundle)]), total_of, context):
                if isinstance(found, Episode):
                    episodes.append(found)
                else:
                    yield found

    for bundle in bundles(drafts(), lambda draft: draft.rows.nbytes, MERGE_BYTES):
        for name in dict.fromkeys(draft.name for draft in bundle):
            rows = pa.concat_tables(draft.rows for draft in bundle if draft.name == name).combine_chunks()
            yield from _send_periods(TablePart(name, rows), shards)
    yield Collect(_EPISODES, episodes)
    yield Collect(_TRACE, context.trace)


def _send_periods(draft: TablePart, shards: int) -> Iterator[Shuffle]:
    keys = ["model", "grain", "period"]
    period_of_row = group_codes(draft.rows, *keys)
    periods = draft.rows.select(keys).take(np.unique(period_of_row, return_index=True)[1]).to_pylist()
    shard_of_period = np.array([shard_of(period, shards) for period in periods], np.int64)
    for shard, rows in rows_by_code(shard_of_period[period_of_row], shards):
        yield Shuffle(shard, TablePart(draft.name, draft.rows.take(rows)))


def _conclude_periods(plan: Plan, received: Shards) -> Iterator[TablePart | Collect]:
    of_shards = ([*drafts] for _, drafts in received)
    for bundle in bundles(
        of_shards, lambda drafts: sum(draft.rows.nbytes for draft in drafts), _CONCLUDED_BYTES
    ):
        for part in conclude(chain(*bundle), plan):
            if part.name == "drift":
                yield Collect(_ALERTS, part.rows.select(ALERT_COLUMNS).filter(part.rows["alert"]))
            order = sorting_order(part.rows, *(name for name in _ORDER if name in part.rows.column_names))
            yield TablePart(part.name, part.rows.take(order))
