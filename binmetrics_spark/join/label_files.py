"""Which files of labels a run reads: the new ones, and those with labels for the days that it counts.

Of the others it has the profiles that an earlier run made.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

from binmetrics_spark.counts.label_window import AFTER_ALL, BEFORE_ALL, LabelWindow
from binmetrics_spark.counts.labels import validate_classes
from binmetrics_spark.counts.scan_stats import refuse_above
from binmetrics_spark.engine.aggregation import aggregate
from binmetrics_spark.engine.dataset import Dataset, Engine
from binmetrics_spark.errors import InputError, log
from binmetrics_spark.join.checksums import Checksums, Scope
from binmetrics_spark.join.index import LabelIndex
from binmetrics_spark.join.table import LabelProfile, LabelProfiler, Labels, labels_of, outcomes_of
from binmetrics_spark.sources.listing import DataFile, fingerprint
from binmetrics_spark.sources.source import Source, files_of
from binmetrics_spark.store.cache import Memo, digest, shaping_settings

_BY_STEP = "labels_by_step"


@dataclass(frozen=True)
class RecentLabels:
    """All labels from `first_step` on, and any older ones in the same files. The newest are always there."""

    first_step: int
    is_whole: bool
    nbytes: int
    parts: Dataset[Labels]
    # Where they are few enough for the driver.
    held: Labels | None
    index: LabelIndex | None


class LabelFiles:
    def __init__(self, engine: Engine, source: Source, memo: Memo) -> None:
        """It refuses a table that would give a wrong number."""
        self._engine, self._source, self.window = engine, source, LabelWindow.of(source.plan.joining)
        plan, files = source.plan, files_of(source, source.in_range)
        shared = digest(shaping_settings(plan.settings), plan.inferred.distinct_classes, plan.column_types)
        keys = {file: digest(shared, fingerprint([file])) for file in files}
        stored = {file: LabelProfile.of_json(facts) for file in files if (facts := memo.get(keys[file]))}
        self._old = {file: found for file, found in stored.items() if self._is_all_known(found)}
        self._old = {} if plan.settings.full else self._old
        new = self._profiles([file for file in files if file not in self._old])
        self.profile, self._recent = LabelProfile(), list[RecentLabels]()
        for file in files:
            found = self._old.get(file) or new.pop(str(file.location), LabelProfile())
            self.profile.add(found)
            if self._is_all_known(found):
                memo.put(keys[file], found.as_json())
        for of_frame in new.values():
            self.profile.add(of_frame)
        self._validate()
        before, now = Counter(dict(memo.get(_BY_STEP) or ())), self.profile.usable
        memo.put(_BY_STEP, [*now.items()])
        # Since the run before.
        self.steps_with_more, self.first_step_with_fewer = (
            sorted(now - before),
            min(before - now, default=AFTER_ALL),
        )
        self.outcomes = outcomes_of(self.profile, plan.heads)
        # The watermark is never the wall clock: a feed that has stalled must not close any day.
        newest = self.window.as_of if plan.joining.as_of else max(self.profile.instants, default=None)
        self.window = replace(self.window, as_of=newest)

    @property
    def may_skip(self) -> bool:
        """Whether it is worth finding out which steps are needed."""
        return bool(self._old) and not any(recent.is_whole for recent in self._recent)

    def since(self, first_step: int) -> RecentLabels:
        if not self._recent or not (self._recent[0].is_whole or self._recent[0].first_step <= first_step):
            self._recent = [self._read(min(first_step, self.window.newest_from))]
        return self._recent[0]

    def checksum(self, first_step: int, last_step: int) -> int:
        """Of the labels of these steps."""
        steps, totals = self._running_checksums
        start, stop = bisect_left(steps, first_step), bisect_right(steps, last_step)
        return (totals[max(start, stop)] - totals[start]) % 2**64

    def checksums_by_id(self, scopes: Sequence[Scope]) -> list[int]:
        checksums = Checksums(scopes, self.window, self.outcomes)
        if scopes and (recent := self.since(min(scope.first_step for scope in scopes))).held:
            checksums.add(recent.held)
        elif scopes:
            aggregate(self._engine, recent.parts, [checksums], "looking for new labels")
        return [*map(int, checksums.state)]

    @cached_property
    def _running_checksums(self) -> tuple[list[int], list[int]]:
        steps = sorted(self.profile.checksums)
        return steps, [0, *accumulate(self.profile.checksums[step] for step in steps)]

    def _is_all_known(self, profile: LabelProfile) -> bool:
        """Then the profile is the same under any later `as_of`."""
        return self.window.as_of is None or all(at <= self.window.as_of for at in profile.instants)

    def _profiles(self, files: Sequence[DataFile]) -> dict[str, LabelProfile]:
        source, nbytes = self._source, sum(file.size for file in files)
        if self._old and not files:
            return {}
        profiler, optional = (
            LabelProfiler(source.plan, self.window, nbytes),
            source.plan.reading.optional_columns,
        )
        with about_labels(), source.reading():
            batches = source.batches(source.in_range, without=self._old)
            aggregate(self._engine, batches, [profiler], "reading the labels")
            source.review_blank(pair for pair in profiler.state[1] if pair[0] not in optional)
        return profiler.state[0]

    def _validate(self) -> None:
        plan, classes = self._source.plan, self.profile.classes
        with about_labels():
            if not self.profile.rows:
                raise InputError("the table has no rows")
            refuse_above("max_classes", len(classes), "it has", "label values", plan.limits)
            if plan.heads.positives_only:  # here, because the join turns its values into the two classes
                validate_classes(classes, {}, plan.heads)

    def _read(self, first_step: int) -> RecentLabels:
        source, numeric = self._source, self.profile.numeric
        skipped = {
            file: found.nbytes
            for file, found in self._old.items()
            if max(found.checksums, default=BEFORE_ALL) < first_step
        }
        nbytes = self.profile.nbytes - sum(skipped.values())
        with about_labels(), source.reading():
            parts = source.batches(source.in_range, without=skipped).map(
                partial(labels_of, source.plan, self.window, numeric, self.outcomes)
            )
            is_small = nbytes <= source.plan.joining.probe_megabytes * 2**20
            held = Labels.concat(self._engine.collect(parts) if nbytes else [], numeric) if is_small else None
        if not held:
            log.info("joining by a shuffle, because the labels exceed `probe_megabytes`")
        index = LabelIndex.of(held, self.window, self.outcomes) if held else None
        return RecentLabels(first_step, not skipped, nbytes, parts, held, index)


@contextmanager
def about_labels() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"in `labels`, {error}") from None
