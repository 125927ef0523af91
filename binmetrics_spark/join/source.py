"""Predictions with their labels, as one source. Every scan of it, first or second, gets the same join."""

from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from binmetrics_spark.counts.label_window import AFTER_ALL, BEFORE_ALL, LabelWindow
from binmetrics_spark.counts.periods import Calendar, PeriodRule
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.errors import InputError, counted, log
from binmetrics_spark.filesystems.paths import StoragePath
from binmetrics_spark.join.checksums import Checksums, Scope
from binmetrics_spark.join.figures import figures_of, warn_of_repeats
from binmetrics_spark.join.finality import finality_of, last_final_step, require_a_match, review_lost_labels
from binmetrics_spark.join.ids import ids_of, shown
from binmetrics_spark.join.index import LabelIndex
from binmetrics_spark.join.labelling import Join
from binmetrics_spark.join.retention import first_complete_step
from binmetrics_spark.join.statistics import JoinStatistics
from binmetrics_spark.join.table import Labels, labels_of, profile_labels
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
from binmetrics_spark.store.ledger import Entry, LabelStamp, Ledger

# About how much larger rows are in a shuffle than in Parquet.
_DECODED = 3


class LabelledSource(WrappingSource):
    def __init__(self, engine: Engine, predictions: Source, labels: Source) -> None:
        super().__init__(predictions)
        self._engine, self._label_source = engine, labels
        self._reuses_counts, self._lack_late_labels = False, set[str]()
        joining = self.plan.joining
        window = LabelWindow.of(joining)
        with _about_labels(), labels.reading():
            self.profile = profile = profile_labels(engine, labels, window)
            self._labels = labels.batches(labels.in_range).map(
                partial(labels_of, labels.plan, window, profile.numeric)
            )
            is_small = profile.nbytes <= joining.probe_megabytes * 2**20
            parts = engine.collect(self._labels) if is_small else []
        self._index = LabelIndex.of(Labels.concat(parts, profile.numeric), window) if is_small else None
        self.label_spellings = {text.strip() for text in profile.spellings if text}
        self._statistics: JoinStatistics | None = None  # of the last scan
        if not is_small:
            log.info("joining by a shuffle, because the labels exceed `probe_megabytes`")
        # The watermark is never the wall clock: a feed that has stalled must not close any day.
        self.window = window if joining.as_of else replace(window, as_of=max(profile.instants, default=None))

    def batches(
        self, partitions: Collection[str], plan: Plan | None = None, without: Container[DataFile] = ()
    ) -> Dataset[Batch]:
        join = Join(plan or self.plan, self.window, self.profile.numeric)
        predictions = self._inner.batches(partitions, plan, without)
        if self._index is not None:
            return join.by_probing(predictions, self._index)
        size = _DECODED * sum(file.size for file in files_of(self, partitions, without))
        # A frame's size is unknown, and it is taken to have a row for each label.
        tasks = max(
            self._engine.tasks_for(self.profile.nbytes + (size or self.profile.nbytes)), predictions.tasks
        )
        return join.by_shuffle(predictions, self._labels, self.profile.nbytes, tasks)

    @contextmanager
    def reading(self) -> Iterator[None]:
        labels = self._label_source.reading() if self._index is None else nullcontext()
        with labels, self._inner.reading():
            yield

    def aggregators(self) -> list[EntryAggregator[Any]]:
        indexed_ids = None if self._index is None else len(self._index.ids)
        self._statistics = JoinStatistics(self.plan.timing, indexed_ids)
        return [self._statistics, *self._inner.aggregators()]

    def reusable(self, stored: dict[str, Entry]) -> tuple[dict[str, Entry], list[str]]:
        stored, _ = self._inner.reusable(stored)
        before = {
            name: entry.labels
            for name, entry in stored.items()
            if entry.labels and entry.labels.numeric == self.profile.numeric
        }
        kept, to_relabel, hourly = {}, [], PeriodRule(self.plan.timing).hourly
        for name, entry in self.stamped({name: stored[name] for name in before}).items():
            then, now = before[name], entry.labels
            assert now
            window_then = replace(self.window, first_step=then.first_step)
            is_same = now.counted == then.counted
            is_same &= self._labelled_periods(entry, then.closed_through) == self._labelled_periods(entry)
            is_same &= all(
                window_then.lacks_labels(at) == self.window.lacks_labels(at) for at in entry.periods
            )
            # Counts by the hour serve a run by the day, but its labels by age would not fit their cells.
            if is_same and (now.placed == then.placed or entry.hourly == hourly):
                if now.placed != then.placed:
                    to_relabel.append(name)
                elif now.joined != then.joined:
                    entry = replace(entry, labels=now._replace(joined=None))
                    self._lack_late_labels.add(name)
                kept[name] = entry
        if reopened := len(stored) - len(kept):
            log.info("recounting %s with new labels or newly closed periods", counted(reopened, "partition"))
        self._reuses_counts = bool(kept)
        return kept, to_relabel

    def stamped(self, fresh: dict[str, Entry]) -> dict[str, Entry]:
        window, profile, fresh = self.window, self.profile, self._inner.stamped(fresh)
        scopes = {name: self._scopes(entry) for name, entry in fresh.items()}
        wanted = list({scope: None for own in scopes.values() for scope in own if scope})
        checksums = Checksums(wanted)
        if wanted and self._index is not None:
            checksums.add(self._indexed_labels)
        elif wanted:
            aggregate(self._engine, self._labels, [checksums], "looking for new labels")
        of_scope = {None: 0} | dict(zip(wanted, checksums.state.tolist(), strict=True))
        oldest = window.step_at(min(profile.instants)) if profile.instants else BEFORE_ALL
        shared = (profile.numeric, oldest, window.as_of, window.closed_through)

        def stamp(name: str) -> LabelStamp:
            counted, placed, joined = (of_scope[scope] for scope in scopes[name])
            return LabelStamp(
                *shared,
                counted,
                placed,
                window.first_step,
                None if name in self._lack_late_labels else joined,
            )

        return {name: replace(entry, labels=stamp(name)) for name, entry in fresh.items()}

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
        figures = figures_of(self, self.window, ledger, calendar, self._label_counts(), self._reuses_counts)
        return found._replace(
            columns={**found.columns, **figures, "labels_snapshot": self._label_source.snapshot}
        )

    def _label_counts(self) -> tuple[int, int]:
        """All labels, and the newest."""
        (labels, newest), without_id = self._index_sizes(), self.profile.without_id
        newest += sum(without_id[step] for step in without_id if step >= self.window.newest_from)
        return labels + without_id.total(), newest

    def _index_sizes(self) -> tuple[int, int]:
        """Without repeats, which in a large table come to light only in its shuffle."""
        if self._index is not None:
            return self._index.sizes(self.window)
        if not (statistics := self._statistics):
            statistics = JoinStatistics(self.plan.timing, None)
            nothing = self.batches([]).map(lambda batch: Scanned(batch, None))
            aggregate(self._engine, nothing, [statistics], "checking the labels")
        return statistics.state.labels

    def _labelled_periods(self, entry: Entry, closed_through: int | None = None) -> set[str]:
        """Those whose rows take their labels."""
        if not self.plan.heads.positives_only:
            return entry.periods
        return {period for period in entry.periods if self.window.is_closed(period, closed_through)}

    def _scopes(self, entry: Entry) -> list[Scope | None]:
        """For the checksums of a `LabelStamp`."""
        placed = self._scope(entry, entry.periods)
        return [
            self._scope(entry, self._labelled_periods(entry)),
            placed,
            placed and placed._replace(last_step=AFTER_ALL),
        ]

    def _scope(self, entry: Entry, periods: set[str]) -> Scope | None:
        if not (entry.fingerprint and entry.ids and periods):  # a frame's counts are never reused
            return None
        return Scope(entry.ids, max(self.window.last_step(self.window.step_of(at)) for at in periods))

    def _example_id(self) -> str:
        """Of a prediction, as its file has it. It takes a scan of its own, and so is for messages."""
        plan = self.plan

        def first(batches: Iterator[Batch]) -> Iterator[str]:
            ids = (ids_of(batch, plan.joining.id_columns, plan.limits).drop_null() for batch in batches)
            return (shown(some[0].as_py()) for some in islice(filter(len, ids), 1))

        batches = self._inner.batches(self.in_range[-1:])
        return next(iter(self._engine.collect(batches.through(first))), "NULL")

    @cached_property
    def _indexed_labels(self) -> Labels:
        assert self._index is not None
        return self._index.labels


def with_labels(
    engine: Engine, predictions: Source, frame: Any, output: StoragePath | None, use_hadoop: bool
) -> Source:
    """`frame` holds the labels, unless the settings say where they are."""
    plan = predictions.plan
    if not plan.joins_labels:
        return predictions
    # A frame has only one reader, whichever was chosen for the predictions.
    of_labels = (plan if frame is None else plan.changed(reader="auto")).of_labels
    with _about_labels():
        labels = open_source("", engine, frame, output, of_labels, use_hadoop)
    return LabelledSource(engine, predictions, labels)


@contextmanager
def _about_labels() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"in `labels`, {error}") from None
