"""A/B tests: which challengers served other rows than the baseline, and whether the split looks fair."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from binmetrics_spark.counts.arrays import Hashes, ratio
from binmetrics_spark.counts.categorical import cross
from binmetrics_spark.counts.groups import ALL, Group
from binmetrics_spark.counts.periods import PeriodRule
from binmetrics_spark.counts.rows import Status, rows_where
from binmetrics_spark.counts.scan_stats import (
    ScanStats,
    add_stats,
    by_partition,
    rows_by_subject,
    stats_by_origin,
)
from binmetrics_spark.counts.weeks import Period
from binmetrics_spark.errors import quoted, warn
from binmetrics_spark.heads import Heads
from binmetrics_spark.metrics.intervals import kish_rows, student_p_value
from binmetrics_spark.metrics.jackknife import Jackknife, design_of_alike
from binmetrics_spark.plan import Plan
from binmetrics_spark.sources.listing import stamp_of
from binmetrics_spark.sources.source import EntryAggregator, Scanned, Source
from binmetrics_spark.spelling import percent
from binmetrics_spark.store.cache import Memo, digest, shaping_settings
from binmetrics_spark.store.ledger import Entry, Ledger

# Two arms share a few rows by accident, as when a request is sent again.
_MOST_SHARED = 0.01
_SAMPLE_UNITS = 4096
# Of the test of the mix, for all segments and periods together. It runs every night.
_LEVEL = 0.01
_SCORED, _WITH_BASELINE, _UNPAIRED = "scored", "with_baseline", "unpaired"


class UnpairedError(Exception):
    """The scan took other challengers for unpaired than these, so the job must start again."""

    def __init__(self, models: frozenset[str]) -> None:
        self.models = models


class _Scored(NamedTuple):
    stats: ScanStats
    units: dict[str, Hashes]  # the smallest hashes, which are the same sample of units for every model


class Overlap(EntryAggregator[_Scored]):
    """How many rows, and which units, each model shares with the baseline."""

    def __init__(self, plan: Plan) -> None:
        self.state, self._plan = _Scored({}, {}), plan

    def add(self, item: Scanned) -> None:
        if not (rows := item.rows):
            return
        heads, found, origins = self._plan.heads, _Scored({}, {}), cross(rows.partition, rows.period)
        scored = {name: model.status != Status.IGNORED.value for name, model in rows.models.items()}
        for name, own in scored.items():
            for kind, chosen in ((_SCORED, own), (_WITH_BASELINE, own & scored[heads.first_model])):
                found.stats.update(
                    stats_by_origin(kind, origins.take(rows_where(chosen)).rows_by_value(), name)
                )
            if heads.unpaired and rows.units is not None:
                in_range = rows.period.pruned().expand(PeriodRule(self._plan.timing).in_range, np.bool_)
                wanted = (
                    own & in_range & (rows.units != 0) & (rows.units <= _last(self.state.units.get(name)))
                )
                found.units[name] = pa.array(rows.units[wanted]).unique().to_numpy()
        self.merge(found)

    def merge(self, other: _Scored) -> None:
        add_stats([other.stats], into=self.state.stats)
        self.state.units.update(_joined(self.state.units, other.units))

    def record(self, entries: Sequence[Entry]) -> list[Entry]:
        stats = by_partition(self.state.stats)
        return [replace(entry, stats=entry.stats | stats[entry.partition]) for entry in entries]


def guess_unpaired(memo: Memo, heads: Heads) -> frozenset[str]:
    """As the run before found, so that its counts fit."""
    return frozenset(memo.get(_UNPAIRED) or ()) & {*heads.scored_models[1:]}


def require_pairs(memo: Memo, ledger: Ledger, plan: Plan) -> None:
    """Raises unless the scan has paired just the challengers that share rows with the baseline."""
    heads, in_range = plan.heads, cache(PeriodRule(plan.timing).in_range)
    stats = {key: count for key, count in ledger.stats.items() if in_range(key.period)}
    rows, shared = (
        heads.paired_models or rows_by_subject(stats, _SCORED),
        rows_by_subject(stats, _WITH_BASELINE),
    )
    unpaired = frozenset(
        model
        for model in heads.scored_models[1:]
        if shared[model] < _MOST_SHARED * min(rows[model], rows[heads.first_model])
    )
    if heads.paired_models:  # rows that were not paired by id cannot show that they could have been
        unpaired |= heads.unpaired
    else:
        memo.put(_UNPAIRED, sorted(unpaired))
    if unpaired != heads.unpaired:
        raise UnpairedError(unpaired)


def _joined(*samples: Mapping[str, Hashes]) -> dict[str, Hashes]:
    return {
        name: np.unique(np.concatenate([each[name] for each in samples if name in each]))[:_SAMPLE_UNITS]
        for name in dict.fromkeys(chain(*samples))
    }


def _last(sample: Hashes | None) -> np.uint64:
    """Up to which hash it has every unit."""
    return sample[-1] if sample is not None and len(sample) == _SAMPLE_UNITS else ~np.uint64(0)


class Split(NamedTuple):
    """Of one group's labelled rows between two arms."""

    group: Group
    weight: float
    share: float  # the challenger's
    units: float  # their effective number
    freedom: float


def splits_of(groups: list[Group], sides: Sequence[Jackknife]) -> Iterator[Split]:
    """Of the segments and of the periods, but not of each segment in each period."""
    model, baseline = (side.m for side in sides)
    weight, squares = (
        model.labelled_weight + baseline.labelled_weight,
        np.sum([*model.class_squares, *baseline.class_squares], axis=0),
    )
    design = design_of_alike(sides[0].sizes + sides[1].sizes)
    columns = (
        weight,
        ratio(model.labelled_weight, weight),
        kish_rows(weight, squares * design.effect),
        design.freedom,
    )
    found = map(Split, groups, *(np.asarray(column).tolist() for column in columns))
    return (split for split in found if ALL in (split.group.segment, split.group.grain))


class Arms(NamedTuple):
    """What the warnings about an A/B test's units go by. A night adds its new rows to it."""

    units: Mapping[str, Hashes]
    splits: list[Split]

    def remember(self, memo: Memo, ledger: Ledger, plan: Plan) -> None:
        if self.units:
            units = {name: hashes.tolist() for name, hashes in self.units.items()}
            memo.put(_key_of(ledger, plan), [units, self.splits])

    def updated(self, units: Mapping[str, Hashes], splits: Iterable[Split], old: Container[Period]) -> Self:
        """`old` are the periods that were not computed again."""
        kept = [split for split in self.splits if split.group[2:] in old]
        return type(self)(_joined(self.units, units), [*kept, *splits])

    def review(self, plan: Plan) -> None:
        _warn_of_shared_units(self.units, plan.heads)
        _warn_of_mix(self.splits, plan)


def recalled(memo: Memo, earlier: Ledger, source: Source) -> tuple[Ledger, Arms]:
    """What tonight can build on. With units, nothing once a row has changed or left the range.

    A sample of units cannot drop those of some rows, so it must then be drawn again from all.
    """
    plan = source.plan
    if not (plan.heads.unit and plan.heads.unpaired):
        return earlier, Arms({}, [])
    files = {(name, stamp_of(file)) for name in source.in_range for file in source.partitions[name]}
    has_all = all((entry.partition, stamp) in files for entry in earlier.entries for stamp in entry.listing)
    if plan.settings.full or not (has_all and (facts := memo.get(_key_of(earlier, plan)))):
        return Ledger([], None), Arms({}, [])
    units = {name: np.array(hashes, np.uint64) for name, hashes in facts[0].items()}
    return earlier, Arms(units, [Split(Group(*group), *rest) for group, *rest in facts[1]])


def _key_of(ledger: Ledger, plan: Plan) -> str:
    in_range = PeriodRule(plan.timing).in_range
    rows = [(e.partition, e.fingerprint, sorted(filter(in_range, e.periods))) for e in ledger.entries]
    return digest(shaping_settings(plan.settings), plan.heads.scored_models, sorted(rows))


def _warn_of_shared_units(units: Mapping[str, Hashes], heads: Heads) -> None:
    for model in sorted(heads.unpaired & units.keys()):
        own, other = units[model], units[heads.first_model]
        own = own[own <= _last(other)]
        if shared := np.isin(own, other).sum():
            warn(
                "the arms of the A/B test overlap: about %s of the values of %s that %s served also have "
                "rows of %s. The intervals allow for that, but what one model did may have changed the "
                "other's rows. Check how the traffic was split",
                *(
                    percent(shared / len(own)),
                    quoted(heads.unit or ""),
                    quoted(model),
                    quoted(heads.first_model),
                ),
            )


def _warn_of_mix(splits: Iterable[Split], plan: Plan) -> None:
    """Had units been sent to the arms at random, each would have about the same share of every group."""
    by_model = {model: list[Split]() for model in plan.heads.unpaired}
    for split in sorted(splits):
        by_model[split.group.model].append(split)
    for model, found in sorted(by_model.items()):
        total = next((split for split in found if split.group[1:] == (ALL, ALL, ALL)), None)
        if not (total and (parts := [split for split in found if 0 < split.weight < total.weight])):
            continue
        weight, share, units, freedom = np.array([split[1:] for split in parts]).T
        variance = total.share * (1 - total.share) * (1 - weight / total.weight) / units
        p_values = np.nan_to_num(
            student_p_value(ratio(share - total.share, np.sqrt(variance)), freedom), nan=1
        )
        if p_values.min() * len(parts) < _LEVEL:
            worst = parts[p_values.argmin()]
            place = worst.group.period if worst.group.segment == ALL else worst.group.segment
            warn(
                "the traffic was not split evenly between the models: %s has %s of the labelled rows of "
                "%s, and %s of all. Its difference from %s may come from that. Check the split, and "
                "compare the models within single %s",
                *(quoted(model), percent(worst.share), place, percent(total.share)),
                *(quoted(plan.heads.first_model), "periods" if worst.group.segment == ALL else "segments"),
            )
