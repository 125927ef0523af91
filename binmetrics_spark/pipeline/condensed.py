"""The groups of all periods as the monitor needs them. Those of unchanged stretches are not merged again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from binmetrics_spark.counts.groups import ALL, Cell, Group
from binmetrics_spark.counts.scan_stats import InputSummary
from binmetrics_spark.counts.state import MERGE_BYTES, Counts, in_pieces
from binmetrics_spark.counts.stretches import periods_in, stretches_of
from binmetrics_spark.drift.condensing import condense
from binmetrics_spark.drift.watch import Watch
from binmetrics_spark.engine.dataset import Collected, Dataset, share_out
from binmetrics_spark.errors import DamagedCountsError, OutputChangedError
from binmetrics_spark.pipeline.fingerprints import Fingerprints
from binmetrics_spark.pipeline.merging import merge_groups
from binmetrics_spark.pipeline.transaction import Transaction
from binmetrics_spark.store.count_files import load_chunk
from binmetrics_spark.store.manifest import Manifest
from binmetrics_spark.store.paths import StoragePath
from binmetrics_spark.store.stretch_index import (
    StretchIndex,
    load_index,
    save_index,
    store_chunk,
    stored_chunks,
)


@dataclass(frozen=True)
class Condensed:
    datasets: list[Dataset[Any]]
    kept: StretchIndex

    @classmethod
    def of(
        cls,
        run: Transaction,
        manifest: Manifest,
        summary: InputSummary,
        watch: Watch,
        send: Callable[[Counts[Group]], Iterable[Any]],
        may_reuse: bool,
    ) -> Self:
        """Every group passes through `send` once."""
        engine, folders, settings = run.engine, run.folders, watch.settings
        projected_grain = watch.label_clock.grain if watch.label_clock else None
        stretches, keys = stretches_of(periods_in(summary.calendar)), {}
        if folders and isinstance(manifest.home, StoragePath):
            keys = Fingerprints(manifest, summary, settings, projected_grain).by_name(stretches)
            bases = manifest.growing_periods(summary.calendar)
            growing = {stretches[period] for base in bases for period in summary.calendar[base]}
            keys = {name: key for name, key in keys.items() if name not in growing}
        index = load_index(run.previous) if run.previous and may_reuse else {}
        kept = {key: index[key] for key in keys.values() if key in index}
        calendar = {
            base: wanted
            for base, periods in summary.calendar.items()
            if (wanted := [its for its in periods if its[0] != ALL and keys.get(stretches[its]) not in kept])
        }

        def condense_and_send(merged: Iterator[Counts[Group]]) -> Iterator[Any]:
            condensed = (condense(counts, settings, projected_grain) for counts in merged)
            for counts in in_pieces(condensed, MERGE_BYTES):
                key_of_row = np.array([keys.get(stretches[group[2:]], "") for group in counts.keys])
                for key in filter(None, np.unique(key_of_row).tolist()):
                    assert folders
                    yield store_chunk(folders, key, _as_cells(counts.take(np.flatnonzero(key_of_row == key))))
                yield from send(counts)

        def load_and_send(output: StoragePath, chunks: Iterator[str]) -> Iterator[Any]:
            for counts in in_pieces((_loaded(output, chunk) for chunk in chunks), MERGE_BYTES):
                yield from send(counts)

        datasets = [
            merge_groups(
                engine,
                manifest.within(calendar),
                calendar,
                settings,
                condense_and_send,
                stretches=stretches,
                work_shuffles=True,
            )
        ]
        if sizes := {chunk: size for stretch in kept.values() for chunk, size in stretch.chunks.items()}:
            assert folders
            shares = share_out(list(sizes), list(sizes.values()), engine.tasks_for(sum(sizes.values())))
            datasets.append(Dataset.of(shares).through(partial(load_and_send, folders.output)))
        return cls(datasets, kept)

    def save(self, run: Transaction, collected: Collected) -> None:
        if run.folders and (index := self.kept | stored_chunks(collected)):
            save_index(run.folders, index)


def _as_cells(counts: Counts[Group]) -> Counts[Cell]:
    """The grain takes the partition's place."""
    return counts.renamed(
        [Cell(grain, model, -1, segment, period) for model, segment, grain, period in counts.keys]
    )


def _loaded(output: StoragePath, chunk: str) -> Counts[Group]:
    try:
        counts = load_chunk(output, chunk)
    except DamagedCountsError as error:  # unlike an evaluation's counts, these can be made again at once
        raise OutputChangedError(str(error)) from None
    return counts.renamed(
        [Group(model, segment, grain, period) for grain, model, _, segment, period in counts.keys]
    )
