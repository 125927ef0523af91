"""From the last run's ledger to tonight's: count what has changed, and keep what has left the input."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from binmetrics_spark.counts.aggregators import aggregators_of
from binmetrics_spark.counts.arrivals import LabelAges
from binmetrics_spark.counts.restating import lacking_models, lacking_slicings
from binmetrics_spark.counts.rows import Rows, Status
from binmetrics_spark.counts.scan_stats import (
    LISTED,
    MODEL,
    NO_AMOUNT,
    OF_THE_JOIN,
    rows_by_day,
    rows_by_subject,
)
from binmetrics_spark.diagnosis.profile import IdCheck
from binmetrics_spark.errors import DamagedCountsError, OutputError, counted, log, some, warn
from binmetrics_spark.heads import Heads
from binmetrics_spark.pipeline.counting import Profiler, Stored, scan, uncounted
from binmetrics_spark.pipeline.transaction import Run, Transaction
from binmetrics_spark.plan import Plan
from binmetrics_spark.settings import Settings
from binmetrics_spark.sources.listing import DataFile, fingerprint, stamp_of
from binmetrics_spark.sources.source import EntryAggregator, Source, files_of, may_be_in_range
from binmetrics_spark.sources.where.filtering import may_match
from binmetrics_spark.store.history import TOP_FOLDER, Tonight, with_history, without_forgotten
from binmetrics_spark.store.ledger import STALE, Entry, Ledger, load_ledger
from binmetrics_spark.store.result_tables import FolderTables
from binmetrics_spark.store.signature import Signature
from binmetrics_spark.store.state_files import damaged_state_files


class Update(NamedTuple):
    whole: Ledger  # to be stored
    shown: Ledger  # the counts of the results
    columns: dict[str, Any]  # of `runs`


class _Work(NamedTuple):
    reused: dict[str, Entry]  # a partition that is also to be counted has only gained files
    to_count: list[Entry]
    counted_files: set[DataFile]  # of those that have gained files
    to_relabel: Collection[str]  # reused ones whose open periods have new labels


def updated_ledger(run: Transaction, source: Source) -> Update:
    plan, listed = source.plan, uncounted(source, source.partitions)
    earlier = _earlier_ledger(run, plan.settings)
    damaged = set() if run.trusts_counts or not earlier.entries else damaged_state_files(run.engine, earlier)
    last = {entry.partition: entry for entry in earlier.present if not entry.set_aside}
    work = _work(source, listed, last, damaged)
    stamps = {file for entry in earlier.entries for file in entry.listing}
    to_read = files_of(source, (entry.partition for entry in work.to_count), work.counted_files)
    profiler = Profiler(plan, frozenset(str(file.location) for file in to_read if stamp_of(file) in stamps))
    cells = [Stored(aggregator, run.folders) for aggregator in aggregators_of(plan)]
    # One night's rows cannot tell an id, and a feature that breaks is for `monitor` to report.
    checks = [IdCheck(plan)] if plan.features and not work.reused else []
    fresh = scan(run, source, work.to_count, [profiler, *cells, *checks], without=work.counted_files)
    entries, probed = _with_fresh_counts(
        run, source, work, fresh.entries, [Stored(LabelAges(plan), run.folders)]
    )
    source.review_recount(last, entries)

    unread = {name for name in listed.keys() - entries.keys() if may_match(name, plan.reading)}
    files = {file for entry in listed.values() for file in entry.listing}
    signature = Signature.of(plan, source.places)
    tonight = Tonight(
        run.run_id, plan, signature, [*entries.values()], unread, files, profiler.state.written_to
    )
    stored = [
        entry
        for entry in earlier.entries
        if entry.expired
        or entry.partition not in listed
        or entry.partition in entries
        or (entry.partition in unread and damaged.isdisjoint(entry.state_files))
    ]
    whole = run.compacted(Ledger(with_history(stored, tonight), fresh.home), damaged)
    shown = shown_part(whole, plan)
    _require_intact(shown.history, damaged)
    _tell_of_gaps(shown, last.values(), plan)
    return Update(whole, shown, profiler.columns | _files_columns(shown, len(to_read), probed))


def compared_ledger(
    run: Transaction,
    source: Source,
    aggregators: Sequence[EntryAggregator[Any]],
    validated: Callable[[Rows], Rows],
    earlier: Ledger,
) -> tuple[Ledger, dict[str, Any]]:
    """For `compare`, which has counts of its own and keeps no history. Also its columns of `runs`."""
    heads, profiler = source.plan.heads, Profiler(source.plan)
    sides = ascii([heads.scored_models, sorted(heads.unpaired), heads.unit])
    listed = {
        name: replace(entry, reading=entry.reading + sides)
        for name, entry in uncounted(source, source.partitions).items()
    }
    work = _work(source, listed, {entry.partition: entry for entry in earlier.entries}, set())
    to_read = files_of(source, (entry.partition for entry in work.to_count), work.counted_files)
    fresh = scan(run, source, work.to_count, [profiler, *aggregators], None, work.counted_files, validated)
    entries, probed = _with_fresh_counts(run, source, work, fresh.entries, [])
    ledger = run.compacted(Ledger([entries[name] for name in sorted(entries)], fresh.home), set())
    return ledger, profiler.columns | _files_columns(ledger, len(to_read), probed)


def _files_columns(ledger: Ledger, read: int, probed: int) -> dict[str, int]:
    return {"files_read": read, "files_reused": ledger.files - read, "files_probed": probed}


def _earlier_ledger(run: Transaction, settings: Settings) -> Ledger:
    ledger = run.earlier_ledger(settings)
    if settings.keep_expired and not settings.period:
        warn(
            "rows that are deleted from the input drop out of the results. To keep their counts, give "
            "--period"
        )
    if settings.forget and ledger.entries:
        return replace(ledger, entries=without_forgotten(ledger.entries, settings.forget))
    return ledger


def shown_part(ledger: Ledger, plan: Plan) -> Ledger:
    """Each day once, and of the partitions that may be in range."""
    entries = (
        entry
        for entry in ledger.entries
        if not entry.set_aside and may_be_in_range(entry.folder, plan.timing)
    )
    shown = (_without_faults(entry.shown, plan.heads) if entry.expired else entry.shown for entry in entries)
    return replace(ledger, entries=sorted(shown, key=lambda entry: entry.partition))


def ledger_of(evaluation: Run) -> Ledger:
    if evaluation.ledger:
        return evaluation.ledger
    assert isinstance(evaluation.tables, FolderTables)
    return shown_part(load_ledger(evaluation.tables.run, evaluation.plan.settings), evaluation.plan)


@contextmanager
def needing_counts() -> Iterator[None]:
    """Surrounds a job that reads an evaluation's counts and has no rows to recount them from."""
    try:
        yield
    except DamagedCountsError as error:
        raise OutputError(f"{error}. Run `evaluate` again, which recounts them") from None


def _work(source: Source, listed: Mapping[str, Entry], last: Mapping[str, Entry], damaged: set[str]) -> _Work:
    reused, old_files, reasons = {}, {}, Counter[str]()
    for name in () if source.plan.settings.full else last.keys() & source.in_range:
        stored, wanted, known = last[name], listed[name], {*last[name].listing}
        if wanted.files > stored.files and wanted.hourly == stored.hourly:
            old_files[name] = [file for file in source.partitions[name] if stamp_of(file) in known]
        expected = fingerprint(old_files[name]) if name in old_files else wanted.fingerprint
        if not stored.fingerprint or stored.fingerprint != expected:
            continue
        if reason := _why_recount(stored, wanted, damaged):
            reasons[reason] += 1
        else:
            listing = stored.listing if name in old_files else wanted.listing
            reused[name] = replace(stored, signature=wanted.signature, listing=listing, hidden=())
    for reason, partitions in reasons.items():
        tell = warn if "damaged" in reason else log.info
        tell("recounting %s %s", counted(partitions, "partition"), reason)
    reused, to_relabel = source.reusable(reused)
    to_count = [listed[name] for name in source.in_range if name not in reused or name in old_files]
    counted_files = {file for name in reused.keys() & old_files.keys() for file in old_files[name]}
    return _Work(reused, to_count, counted_files, to_relabel)


def _why_recount(stored: Entry, wanted: Entry, damaged: set[str]) -> str | None:
    changed = stored.signature.changes(wanted.signature)
    if changed == ["threshold"] and _has_same_thresholds(stored, wanted.signature.plan.heads):
        changed = []
    reasons = {
        f"because these settings changed: {some(changed)}": changed,
        "because the grain changed to hours": wanted.hourly and not stored.hourly,
        "whose stored counts predate a metric": {*wanted.sums} - {*stored.sums},
        "whose rows are now read differently": stored.reading != wanted.reading,
        "whose stored counts are damaged": damaged & stored.state_files.keys(),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _has_same_thresholds(stored: Entry, now: Heads) -> bool:
    """One model's new threshold leaves the days without that model alone."""
    then = stored.signature.plan.heads
    models = filter(now.has_scores, rows_by_subject(stored.stats, MODEL) if now.is_long else now.models)
    return (
        not now.classes
        and then.most_thresholds == now.most_thresholds
        and all(then.thresholds_of(model) == now.thresholds_of(model) for model in models)
    )


def _with_shared_ids(fresh: Iterable[Entry], reused: Mapping[str, Entry]) -> Iterator[str]:
    """The partitions whose new files may repeat a day's ids. The join must see those beside the old ones."""
    for new in fresh:
        old = reused.get(new.partition)
        if not (old and old.ids and new.ids and old.ids.overlaps(new.ids)):
            continue
        if rows_by_day(old.stats, LISTED).keys() & rows_by_day(new.stats, LISTED).keys():
            yield new.partition


def _with_fresh_counts(
    run: Transaction, source: Source, work: _Work, fresh: Sequence[Entry], by_age: Sequence[Stored]
) -> tuple[dict[str, Entry], int]:
    """Of every partition in range; and how many reused files were read for new labels."""
    whole = {entry.partition: entry.with_counts_of(work.reused.get(entry.partition)) for entry in fresh}
    entries = work.reused | source.stamped(whole)
    if reused := len(entries) - len(fresh):
        log.info("reusing the stored counts of %s", counted(reused, "partition"))
    # New labels for an open day are counted by their age. Its scores are not counted again.
    to_relabel = [
        replace(
            entry.without_state_files(entry.by_age),
            stats={key: rows for key, rows in entry.stats.items() if key.kind not in OF_THE_JOIN},
        )
        for entry in map(
            entries.__getitem__, sorted({*work.to_relabel, *_with_shared_ids(fresh, work.reused)})
        )
    ]
    plan = source.plan.without("group", "unit", "amount", "feature")
    relabelled = scan(run, source, to_relabel, by_age, plan, doing="adding new labels to")
    return entries | {entry.partition: entry for entry in relabelled.entries}, relabelled.files


def _without_faults(entry: Entry, heads: Heads) -> Entry:
    """Nobody can mend the rows of history. Its decisions count only if they are of tonight's column."""
    then = entry.signature.plan
    dropped = {*Status.__members__, NO_AMOUNT}
    dropped |= {"prediction"} if then.heads.prediction != heads.prediction else set()
    return replace(entry, stats={key: rows for key, rows in entry.stats.items() if key.kind not in dropped})


def _require_intact(history: Iterable[Entry], damaged: set[str]) -> None:
    lost = sorted({entry.folder or TOP_FOLDER for entry in history if damaged & entry.state_files.keys()})
    if lost:
        raise OutputError(
            f"the history of {counted(len(lost), 'partition')} ({some(lost, 3)}) is damaged. "
            "Restore the folder `counts`, or discard that part with --forget PARTITION"
        )


def _tell_of_gaps(shown: Ledger, last: Collection[Entry], plan: Plan) -> None:
    """In the night of the change. From then on, the notes in the tables do."""

    def lacking(entries: Collection[Entry]) -> set[str]:
        found = {"hour"} if "hour" in plan.timing.grain and not all(one.hourly for one in entries) else set()
        for then in (signature.plan for signature in {entry.signature for entry in entries}):
            found |= lacking_models(then.heads, plan.heads)
            found |= {*map(",".join, lacking_slicings(then.segmenting, plan.segmenting))}
        return found

    if added := lacking(shown.history) & lacking([entry for entry in last if entry.fingerprint != STALE]):
        warn(
            "the figures by %s cover only the days in the input, because older days were counted before "
            "you added them. Compare them with other figures period by period",
            some(sorted(added)),
        )
