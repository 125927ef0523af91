"""Predictions with their labels, as one source. Every scan of it, first or second, gets the same join."""

from bisect import bisect_left
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple

from binmetrics_spark.counts.label_window import AFTER_ALL, BEFORE_ALL
from binmetrics_spark.counts.periods import Calendar, PeriodRule
from binmetrics_spark.counts.scan_stats import TOO_EARLY_LABELS
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.errors import counted, log
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.join.checksums import Scope
from binmetrics_spark.join.figures import LabelTotals, figures_of, warn_of_repeats
from binmetrics_spark.join.finality import finality_of, last_final_step, require_a_match, review_lost_labels
from binmetrics_spark.join.ids import ids_of, shown
from binmetrics_spark.join.label_files import LabelFiles, RecentLabels, about_labels
from binmetrics_spark.join.labelling import Join
from binmetrics_spark.join.retention import first_complete_step
from binmetrics_spark.join.statistics import JoinStatistics
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.batch import Batch
from binmetrics_spark.sources.listing import DataFile
from binmetrics_spark.sources.opening import open_source
from binmetrics_spark.sources.source import (
    EntryAggregator,
    Finality,
    Scanned,
    Source,
    WrappingSource,
    files_of,
)
from binmetrics_spark.store.cache import Memo
from binmetrics_spark.store.ledger import Entry, IdRange, LabelStamp, Ledger

# About how much larger rows are in a shuffle than in Parquet.
_DECODED = 3


class _Answers(NamedTuple):
    """Of a join by a shuffle, which a second scan starts from."""

    partitions: frozenset[str]  # those that it has all rows of
    columns: frozenset[str]
    shares: Any  # of the tasks that asked
    shards: Dataset[Any]


class LabelledSource(WrappingSource):
    def __init__(self, engine: Engine, predictions: Source, labels: Source, memo: Memo) -> None:
        super().__init__(predictions)
        self._engine, self._label_source = engine, labels
        self._reuses_counts, self._lack_late_labels, self._id_ranges = False, set[str](), list[IdRange]()
        self._with_early_labels = set[str]()
        self._files = LabelFiles(engine, labels, memo)
        self.profile, self.window = self._files.profile, self._files.window
        self.label_spellings = {text.strip() for text in self.profile.spellings if text}
        # Those of the last scan.
        self._recent: RecentLabels | None = None
        self._statistics: JoinStatistics | None = None
        self._answers: _Answers | None = None

    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        plan, size = plan or self.plan, sum(file.size for file in files_of(self, partitions, without))
        join = Join(plan, self.window, self.profile.numeric, self._files.outcomes, size)
        predictions, kept = self._inner.batches(partitions, plan, without), self._answers
        if not (
            kept
            and not without
            and kept.partitions >= {*partitions}
            and kept.columns >= {*plan.reading.columns}
        ):
            self._recent = recent = self._files.since(self._first_step(partitions, without))
            if recent.index:
                return join.by_probing(predictions, recent.index)
            self._release()
            shards = self._shuffled(join, predictions, recent, partitions, without)
            whole = frozenset(() if without else partitions)
            self._answers = kept = _Answers(
                whole, frozenset(plan.reading.columns), predictions.origin, shards
            )
        reread = replace(predictions, origin=kept.shares).by_task() if self._inner.repeats_rows else None
        return kept.shards.through(partial(join.with_answers, reread, frozenset(partitions)))

    @contextmanager
    def reading(self) -> Iterator[None]:
        is_shuffled = self.profile.nbytes > self.plan.joining.probe_megabytes * 2**20
        try:
            with self._label_source.reading() if is_shuffled else nullcontext(), self._inner.reading():
                yield
        finally:
            self._release()

    def aggregators(self) -> list[EntryAggregator[Any]]:
        index = self._recent and self._recent.index
        self._statistics = JoinStatistics(self.plan.timing, len(index.ids) if index else None)
        return [self._statistics, *self._inner.aggregators()]

    def reusable(self, stored: dict[str, Entry]) -> tuple[dict[str, Entry], list[str]]:
        stored, _ = self._inner.reusable(stored)
        before = {
            name: entry.labels
            for name, entry in stored.items()
            if entry.labels and entry.labels.numeric == self.profile.numeric
        }
        self._id_ranges = [ids for name in before if (ids := stored[name].ids)]
        stamps = {name: self._stamp(stored[name], then) for name, then in before.items()}
        # Labels of its days have changed, but perhaps none within its range of ids.
        doubtful = (name for name, then in before.items() if then.by_id and not stamps[name].by_id)
        stamps |= self._with_checksums_by_id({name: stored[name] for name in doubtful}, stamps)
        to_check = self._with_changed_early_labels({name: stored[name] for name in before})
        kept, to_relabel, hourly = {}, [], PeriodRule(self.plan.timing).hourly
        for name, then in before.items():
            entry, now = stored[name], stamps[name]
            window_then = replace(self.window, first_step=then.first_step)
            is_same, has_same_ages = now.is_like(then)
            has_same_ages &= name not in to_check
            is_same &= self._labelled_periods(entry, then.closed_through) == self._labelled_periods(entry)
            is_same &= all(
                window_then.lacks_labels(at) == self.window.lacks_labels(at) for at in entry.periods
            )
            # Counts by the hour serve a run by the day, but its labels by age would not fit their cells.
            if is_same and (has_same_ages or entry.hourly == hourly):
                if not has_same_ages:
                    to_relabel.append(name)
                elif now.joined != then.joined:
                    now = now._replace(joined=None)
                    self._lack_late_labels.add(name)
                kept[name] = replace(entry, labels=now)
        if reopened := len(stored) - len(kept):
            log.info(
                "recounting %s with new labels, or whose wait for labels is over",
                counted(reopened, "partition"),
            )
        self._reuses_counts = bool(kept)
        return kept, to_relabel

    def stamped(self, fresh: dict[str, Entry]) -> dict[str, Entry]:
        fresh = self._inner.stamped(fresh)
        stamps = {name: self._stamp(entry) for name, entry in fresh.items()}
        ranges = [*self._id_ranges, *(entry.ids for entry in fresh.values() if entry.ids)]
        # Random ids give every partition nearly the whole range, which is then not worth reading labels for.
        first_end = min((ids.high for ids in ranges), default=None)
        last_start = max((ids.low for ids in ranges), default=None)
        narrow = {
            name: entry
            for name, entry in fresh.items()
            if entry.fingerprint and entry.ids and (entry.ids.low > first_end or entry.ids.high < last_start)
        }
        stamps |= self._with_checksums_by_id(narrow, stamps)
        stamps |= {name: stamps[name]._replace(joined=None) for name in self._lack_late_labels & fresh.keys()}
        return {name: replace(entry, labels=stamps[name]) for name, entry in fresh.items()}

    def review_recount(self, before: Mapping[str, Entry], now: Mapping[str, Entry]) -> None:
        review_lost_labels(self.plan, self.window, before, now)

    def labels_from(self, ledger: Ledger) -> int | None:
        if not self.plan.heads.positives_only:
            return None
        return first_complete_step(ledger.present_stats, self.profile, self.window)

    def finality(self, ledger: Ledger, calendar: Calendar) -> Finality:
        require_a_match(self.plan, self.window, self.profile, ledger, calendar, self._example_id)
        through = last_final_step(self._engine, self.plan, self.window, self.profile, ledger, calendar)
        found = finality_of(self.plan, self.window, ledger, calendar, through)
        warn_of_repeats(ledger, calendar)
        figures = figures_of(self, self.window, ledger, calendar, self._totals(), self._reuses_counts)
        return found._replace(
            columns={**found.columns, **figures, "labels_snapshot": self._label_source.snapshot}
        )

    def _with_changed_early_labels(self, entries: Mapping[str, Entry]) -> set[str]:
        """Labels dated too early change no count, but a run must warn of them while they are there."""
        files, changed, scopes = self._files, set[str](), {}
        for name, entry in entries.items():
            first = max(
                map(self.window.first_step_for, map(self.window.step_of, entry.periods)), default=BEFORE_ALL
            )
            if any(key.kind == TOO_EARLY_LABELS for key in entry.stats):
                self._with_early_labels.add(name)
                changed |= {name} if files.first_step_with_fewer < first else set()
            if entry.ids and (earlier := bisect_left(files.steps_with_more, first)):
                scopes[name] = Scope(entry.ids, files.steps_with_more[0], files.steps_with_more[earlier - 1])
        changed |= {*compress(scopes, files.checksums_by_id([*scopes.values()]))}
        self._with_early_labels |= changed
        return changed

    def _first_step(self, partitions: Collection[str], without: Container[DataFile]) -> int:
        """Of the labels that these files can take."""
        if not (self._files.may_skip and self._with_early_labels.isdisjoint(partitions)):
            return BEFORE_ALL
        if partitions and self.window.first_step_for(0) == BEFORE_ALL:
            return BEFORE_ALL
        periods = self._inner.periods(self._engine, partitions, without)
        return self._steps(periods)[0]

    def _shuffled(
        self,
        join: Join,
        predictions: Dataset[Batch],
        labels: RecentLabels,
        partitions: Collection[str],
        without: Container[DataFile],
    ) -> Dataset[Any]:
        if self._inner.repeats_rows:
            only_ids = self._inner.batches(partitions, join.plan.of_ids, without)
            predictions, size = replace(only_ids, origin=predictions.origin), 0
        else:  # a frame's size is unknown, and it is taken to have a row for each label
            size = _DECODED * sum(file.size for file in files_of(self, partitions, without)) or labels.nbytes
        tasks = max(self._engine.tasks_for(labels.nbytes + size), predictions.tasks)
        return join.answers(predictions, self._inner.repeats_rows, labels.parts, labels.nbytes, tasks)

    def _release(self) -> None:
        if self._answers:
            self._engine.release(self._answers.shards)
        self._answers = None

    def _totals(self) -> LabelTotals:
        """Without repeats, which in a large table come to light only in its shuffle."""
        if not (statistics := self._statistics):
            nothing, statistics = self.batches([]), JoinStatistics(self.plan.timing, None)
            if self._recent and not self._recent.index:
                scanned = nothing.map(lambda batch: Scanned(batch, None))
                aggregate(self._engine, scanned, [statistics], "checking the labels")
        assert self._recent
        labels, newest = self._recent.index.sizes if self._recent.index else statistics.state.labels
        without_id = self.profile.without_id
        newest += sum(without_id[step] for step in without_id if step >= self.window.newest_from)
        if not self._recent.is_whole:
            return LabelTotals(self.profile.rows, False, newest)
        return LabelTotals(labels + without_id.total(), True, newest)

    def _stamp(self, entry: Entry, then: LabelStamp | None = None) -> LabelStamp:
        """It takes over the checksums by id for as long as those of all ids hold."""
        window, instants = self.window, self.profile.instants
        counted, placed = (self._steps(own) for own in (self._labelled_periods(entry), entry.periods))
        spans = (counted, placed, (placed[0], AFTER_ALL))
        checksums = [self._files.checksum(*steps) if entry.ids else 0 for steps in spans]
        oldest = window.step_at(min(instants)) if instants else BEFORE_ALL
        stamp = LabelStamp(
            self.profile.numeric, oldest, window.as_of, window.closed_through, checksums[0], checksums[1]
        )
        by_id = then.by_id if then and (then.counted, then.placed) == (stamp.counted, stamp.placed) else None
        return stamp._replace(first_step=window.first_step, joined=checksums[2], by_id=by_id)

    def _with_checksums_by_id(
        self, entries: Mapping[str, Entry], stamps: Mapping[str, LabelStamp]
    ) -> dict[str, LabelStamp]:
        scopes = [
            Scope(entry.ids, *self._steps(periods))
            for entry in entries.values()
            for periods in (self._labelled_periods(entry), entry.periods)
            if entry.ids
        ]
        found = self._files.checksums_by_id(scopes)
        return {
            name: stamps[name]._replace(by_id=found[2 * at : 2 * at + 2]) for at, name in enumerate(entries)
        }

    def _steps(self, periods: Iterable[str]) -> tuple[int, int]:
        """The first and the last whose labels count for any of them."""
        steps = [*map(self.window.step_of, periods)]
        first = min(map(self.window.first_step_for, steps), default=AFTER_ALL)
        return first, max(map(self.window.last_step, steps), default=BEFORE_ALL)

    def _labelled_periods(self, entry: Entry, closed_through: int | None = None) -> set[str]:
        """Those whose rows take their labels."""
        if not self.plan.heads.positives_only:
            return entry.periods
        return {period for period in entry.periods if self.window.is_closed(period, closed_through)}

    def _example_id(self) -> str:
        """Of a prediction, as its file has it. It takes a scan of its own, and so is for messages."""
        plan = self.plan

        def first(batches: Iterator[Batch]) -> Iterator[str]:
            ids = (ids_of(batch, plan.joining.id_columns, plan.limits).drop_null() for batch in batches)
            return (shown(some[0].as_py()) for some in islice(filter(len, ids), 1))

        batches = self._inner.batches(self.in_range[-1:])
        return next(iter(self._engine.collect(batches.through(first))), "NULL")


def with_labels(
    engine: Engine, predictions: Source, frame: Any, output: StoragePath | None, use_hadoop: bool, memo: Memo
) -> Source:
    """`frame` holds the labels, unless the settings say where they are."""
    plan = predictions.plan
    if not plan.joins_labels:
        return predictions
    # A frame has only one reader, whichever was chosen for the predictions.
    of_labels = (plan if frame is None else plan.changed(reader="auto")).of_labels
    with about_labels():
        labels = open_source(engine, frame, output, of_labels, use_hadoop)
    return LabelledSource(engine, predictions, labels, memo)
