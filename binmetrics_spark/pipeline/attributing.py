"""The features behind a monitor's incidents. Only the counts of their periods are read, and only once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.groups import Group
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.state import Counts, merge, merge_stream
from binmetrics_spark.drift.attribution.ranking import ranked_features
from binmetrics_spark.drift.attribution.sides import BEFORE, DURING, EVE, FINAL_BEFORE, SIDES, Question
from binmetrics_spark.drift.baselines import WEEKDAYS
from binmetrics_spark.drift.context import Context
from binmetrics_spark.drift.incidents import Incident
from binmetrics_spark.engine.dataset import Collect, Shards, Shuffle
from binmetrics_spark.errors import OutputError
from binmetrics_spark.metrics.balance import is_provisional
from binmetrics_spark.metrics.metric_input import MetricInput
from binmetrics_spark.pipeline.coarsened import Coarsened
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.store.cache import Cached, digest
from binmetrics_spark.store.ledger import Ledger
from binmetrics_spark.tables.naming import read_by_model
from binmetrics_spark.tables.schemas import SCHEMAS

_TABLE = "incident_features"


def incident_features(
    counts: Coarsened, incidents: Sequence[Incident], earlier: Run | None, context: Context
) -> tuple[pa.Table, dict[str, Cached]]:
    """The table, and what to cache. An incident whose counts have left the range keeps its rows."""
    known, cache, plan = SCHEMAS[_TABLE].empty_table(), counts.cache, counts.plan
    if not (plan.features and incidents):
        return known, {}
    with suppress(OutputError):
        known = read_by_model(earlier.tables, context.heads, _TABLE) if earlier else known
    has_rows, questions, cached = {*known["incident_id"].to_pylist()}, [], {}
    for question in _questions(incidents, context):
        periods = {(question.key.grain, at): _TABLE for at in question.periods}
        of_counts = cache.of_weeks(periods, plan.measuring.open_periods)
        cached[key := digest(of_counts, question)] = Cached()
        if key not in cache.items or question.incident_id not in has_rows:
            questions.append(question)
    kept = {incident.id for incident in incidents} - {question.incident_id for question in questions}
    parts = [known.filter(np.isin(known["incident_id"].to_numpy(), [*kept]))]
    parts += _answers(counts.run, counts.ledger, counts.calendar, questions, plan) if questions else []
    return pa.concat_tables(parts).sort_by([("incident_id", "ascending"), ("rank", "ascending")]), cached


def _questions(incidents: Sequence[Incident], context: Context) -> Iterator[Question]:
    """An incident is compared with the reference, or else with as many whole weeks as it lasted."""
    episodes = defaultdict(list)
    for episode in (
        episode for incident in incidents if not incident.is_accepted for episode in incident.episodes
    ):
        episodes[episode[:3]].append(episode)
    for incident in incidents:
        lead = incident.lead
        if incident.is_gone or lead.outlasts_baseline or not (timeline := context.timelines.get(lead.grain)):
            continue
        during, is_usual = timeline.between(lead.first, lead.last), timeline.is_complete.copy()
        for episode in episodes[lead[:3]]:
            is_usual[timeline.between(episode.first, episode.last)] = False
        if timeline.in_reference is None:
            weeks = max(-(-(during.stop - during.start) // (WEEKDAYS * timeline.phases)), 1)
            periods = min(weeks * WEEKDAYS, context.monitoring.baseline_periods) * timeline.phases
            # An incident of a few hours is compared with the same hours.
            is_usual &= np.isin(timeline.phase, timeline.phase[during])
            periods = periods * len(np.unique(timeline.phase[during])) // timeline.phases
            before = np.flatnonzero(is_usual[: during.start])[-periods:]
        else:
            before = np.flatnonzero(timeline.in_reference)
        if len(before) and timeline.periods[during]:
            yield Question(
                incident.id,
                Group(*lead[:3], lead.first),
                lead.signal,
                tuple(
                    sorted({episode.signal for episode in incident.episodes if episode.model == lead.model})
                ),
                tuple(timeline.periods[at] for at in before),
                tuple(timeline.periods[during]),
                tuple(timeline.periods[: during.start][-1:]),
            )


def _answers(
    run: Transaction, ledger: Ledger, calendar: Calendar, questions: Sequence[Question], plan: Plan
) -> list[pa.Table]:
    periods = {(question.key.grain, at) for question in questions for at in question.periods}
    wanted = {
        base: own for base, of_base in calendar.items() if (own := [at for at in of_base if at in periods])
    }
    if not wanted:  # they are all of periods without rows
        return []
    send = partial(_send_sides, questions, plan)
    sent = merge_groups(run.engine, ledger.within(wanted), wanted, plan, send, work_shuffles=True)
    answers = sent.shuffle(min(sent.tasks, len(questions)), in_turn=True).through(
        partial(_answer, questions, plan)
    )
    return run.engine.run(answers, "looking for the features behind the incidents").collected[_TABLE]


def _send_sides(
    questions: Sequence[Question], plan: Plan, merged: Iterator[Counts[Group]]
) -> Iterator[Shuffle]:
    sides_of = defaultdict(list)
    for number, question in enumerate(questions):
        for side, periods in ((BEFORE, question.before), (DURING, question.during), (EVE, question.eve)):
            for period in periods:
                sides_of[question.key._replace(period=period)].append((number, side))

    def targets(is_final: dict[Group, bool], group: Group) -> Iterator[tuple[int, int]]:
        for number, side in sides_of[group]:
            # Under `negatives_kept`, what a row weighs is known only with its label.
            yield from [(number, side)] * (is_final[group] or plan.heads.negatives_kept == 1)
            yield from [(number, FINAL_BEFORE + side)] * (is_final[group] and side != EVE)

    for counts in filter(len, (part.where(sides_of.__contains__) for part in merged)):
        is_final = ~is_provisional(MetricInput(counts, plan.heads, plan.measuring))
        of_groups = partial(targets, dict(zip(counts.keys, is_final.tolist(), strict=True)))
        for pooled in counts.regroup(of_groups, plan.measuring.bins):
            for row, (number, side) in enumerate(pooled.keys):
                yield Shuffle(number, pooled.take(np.array([row])).renamed([side]))


def _answer(questions: Sequence[Question], plan: Plan, received: Shards) -> Iterator[Collect]:
    for number, parts in received:
        question, bins = questions[number], plan.measuring.bins
        pooled = merge([Counts.of([*SIDES], {}), *merge_stream(parts, bins)], bins)
        keys = [question.key._replace(period=str(side)) for side in SIDES]
        if rows := ranked_features(question, pooled.take(np.argsort(pooled.keys)).renamed(keys), plan):
            yield Collect(_TABLE, pa.concat_tables(rows).combine_chunks())
