"""What became of the labels, as far as this run can know: stored counts hold no ids."""

import math
from collections import defaultdict
from typing import NamedTuple

from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.counts.periods import Calendar
from binmetrics_spark.counts.scan_stats import (
    IN_DAYS,
    IN_PARTITIONS,
    LATE,
    MATCHED,
    NEWEST,
    REPEATED,
    rows_by_day,
    rows_by_period,
    rows_by_subject,
)
from binmetrics_spark.errors import counted, some, warn
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.ledger import Ledger

# How unlikely by chance it must be that ids repeat only on some days.
_LEVEL = 0.01


class LabelTotals(NamedTuple):
    at_most: int
    is_exact: bool  # only if every file was read, since a repeated label counts once
    newest: int


def figures_of(
    source: Source,
    window: LabelWindow,
    ledger: Ledger,
    calendar: Calendar,
    totals: LabelTotals,
    reuses_counts: bool,
) -> dict[str, int]:
    """Columns of `runs`."""
    plan, (labels, is_exact, newest), stats = source.plan, totals, ledger.stats
    periods = {key.period for key in stats}
    found = sum(rows_by_period(ledger.present_stats, periods, kind).total() for kind in (MATCHED, LATE))
    if (reuses_counts or ledger.history) and (
        found > labels or rows_by_period(stats, periods, IN_PARTITIONS) or _share_ids(ledger)
    ):
        return {}  # a label whose id is in several partitions may have counted for each
    figures = {"labels_matched": rows_by_period(stats, calendar, MATCHED).total()}
    if plan.joining.label_time:
        by_step = rows_by_subject(stats, NEWEST)
        matched = sum(by_step[step] for step in by_step if int(step) >= window.newest_from)
        figures |= {"newest_labels": newest, "newest_labels_matched": matched}
    # A closed period is not read again for a label that comes too late.
    is_outdated = any(
        entry.expired or (entry.labels and entry.labels.joined is None) for entry in ledger.entries
    )
    if is_outdated and window.length is not None and plan.joining.label_time:
        return figures
    figures["labels_late"] = rows_by_period(stats, calendar, LATE).total()
    has_unread = ledger.history or source.files_pruned or plan.timing.since or plan.timing.until
    has_dropped = any(entry.filtered for entry in ledger.entries) or plan.heads.paired_models
    if is_exact and (found == labels or not (has_unread or has_dropped)):
        figures["labels_unmatched"] = labels - found
    return figures


def _share_ids(ledger: Ledger) -> bool:
    """Whether some partitions do, which no run need have read together. A folder's history has its sample."""
    by_folder = defaultdict[str, set[int]](set)
    for entry in ledger.entries:
        by_folder[entry.folder].update(entry.id_sample)
    return sum(map(len, by_folder.values())) > len(set().union(*by_folder.values()))


def warn_of_repeats(ledger: Ledger, calendar: Calendar) -> None:
    """Where an id names a user, and not a prediction, it repeats on all days alike, or across days."""
    stats = {key: count for key, count in ledger.present_stats.items() if key.period in calendar}
    repeated, ids = rows_by_day(stats, REPEATED), rows_by_day(stats, MATCHED, LATE)
    share = sum(ids[day] for day in repeated) / max(ids.total(), 1)
    if not share or repeated.total() <= rows_by_day(stats, IN_DAYS).total():
        return
    # If repeats were equally likely on every day, this bounds the chance that they all fall on so few.
    choices = math.comb(len({*ids, *repeated}), len(repeated))
    if math.log(choices) + repeated.total() * math.log(share) < math.log(_LEVEL):
        warn(
            "some ids have several rows on %s (%s), and on no other day. If a write was retried, those "
            "rows are counted twice. Give --deduplicate to count them once",
            counted(len(repeated), "day"),
            some(sorted(repeated)),
        )
