"""What every job does after its first scan: check how the rows were read, validate them, and apply limits."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from binmetrics_spark.counts.groups import ALL
from binmetrics_spark.counts.labels import distinct_classes, warn_of_spellings
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.scan_stats import (
    InputSummary,
    add_stats,
    require_few_groups,
    spellings_by_model,
    validate,
)
from binmetrics_spark.counts.stretches import Period
from binmetrics_spark.engine.dataset import Engine, Shuffle, Slot
from binmetrics_spark.engine.merge_tree import slot_of
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.settings import Inferred, Settings
from binmetrics_spark.sources.labels.retention import first_complete_step
from binmetrics_spark.sources.labels.source import LabelledSource
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.count_files import Chunk, read_chunks
from binmetrics_spark.store.manifest import Manifest

_CELLS = "cells"  # in place of a grain
_PERIOD_SLOTS = 256


class MisreadError(Exception):
    """The scan went by a guess that its own statistics refute, so the job must start again."""

    def __init__(self, inferred: Inferred, why: str) -> None:
        self.inferred, self.why = inferred, why


def review_scan(run: Transaction, source: Source, manifest: Manifest) -> InputSummary:
    settings, stats = source.settings, manifest.stats
    by_model = spellings_by_model(stats)
    of_table = source.survey.spellings if isinstance(source, LabelledSource) else ()
    labels = {*by_model.pop(None, ()), *(text.strip() for text in of_table if text)}
    inferred = Inferred(distinct_classes(labels, by_model.values(), settings), _labels_from(source, manifest))
    if run.is_guessing and inferred != settings.inferred:
        is_of_labels = inferred.labels_from != settings.inferred.labels_from
        what = "where the labels begin" if is_of_labels else "which spellings are classes of their own"
        raise MisreadError(inferred, f"the scan has shown {what}")
    summary = validate(stats, settings)
    warn_of_spellings(labels, by_model.values(), settings)
    _limit_groups(run.engine, manifest, summary.calendar, settings)
    return summary


def _labels_from(source: Source, manifest: Manifest) -> int | None:
    if not (isinstance(source, LabelledSource) and source.settings.positives_only):
        return None
    present = add_stats(found.stats for found in manifest.partitions.values() if not found.expired)
    return first_complete_step(present, source.survey, source.window)


def _limit_groups(engine: Engine, manifest: Manifest, calendar: Calendar, settings: Settings) -> None:
    """Of all tasks and nights together. They are counted only if there are enough cells to make too many."""
    manifest = manifest.within(calendar)
    periods_of_a_cell = max(max(map(len, calendar.values())) - 1, 1)
    if sum(found.cells for found in manifest.partitions.values()) * periods_of_a_cell <= settings.max_groups:
        return

    def by_period(chunks: Iterator[Chunk]) -> Iterator[Shuffle]:
        for chunk in chunks:
            series = defaultdict(set)
            for cell in chunk.counts.keys:
                series[cell.period].add((cell.model, cell.segment))
            for base in series.keys() & calendar.keys():
                for period in [(_CELLS, base), *(its for its in calendar[base] if its[0] != ALL)]:
                    yield Shuffle(slot_of(period, _PERIOD_SLOTS), (period, series[base]))

    def count(slot: Slot) -> Counter[bool]:
        series: dict[Period, set[tuple[str, str]]] = defaultdict(set)
        groups: Counter[bool] = Counter()
        for period, found in slot[1]:
            series[period] |= found
        for (grain, _), found in series.items():
            groups[grain == _CELLS] += len(found)
        return groups

    tasks = engine.tasks_for(sum(manifest.chunk_sizes.values()))
    sent = read_chunks(engine, manifest, tasks, settings).through(by_period)
    found = engine.collect(sent.shuffle(tasks, in_turn=True).map(count), "counting the groups")
    require_few_groups(max(sum(found, Counter[bool]()).values(), default=0), settings)
