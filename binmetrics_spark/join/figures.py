"""What became of the labels, as far as this run can know: stored counts hold no ids."""

import math
from collections import Counter
from collections.abc import Sequence, Set

from binmetrics_spark.counts.label_window import LabelWindow
from binmetrics_spark.counts.periods import Calendar, day_of
from binmetrics_spark.counts.scan_stats import (
    IN_DAYS,
    IN_PARTITIONS,
    LATE,
    MATCHED,
    NEWEST,
    REPEATED,
    rows_by_period,
    rows_by_subject,
)
from binmetrics_spark.errors import counted, some, warn
from binmetrics_spark.sources.source import Source
from binmetrics_spark.store.ledger import Ledger

# How unlikely by chance it must be that ids repeat only on some days.
_LEVEL = 0.01


def figures_of(
    source: Source,
    window: LabelWindow,
    ledger: Ledger,
    calendar: Calendar,
    sizes: tuple[int, int],
    scans: Sequence[Set[str]],
) -> dict[str, int | None]:
    """Columns of `runs`. `sizes` counts all labels and the newest, and `scans` has what each joined whole."""
    plan, (labels, newest), stats = source.plan, sizes, ledger.stats
    periods, present = {key.period for key in stats}, {entry.partition for entry in ledger.present}
    found = sum(rows_by_period(ledger.present_stats, periods, kind).total() for kind in (MATCHED, LATE))
    is_one_scan = not ledger.history and any(scan >= present for scan in scans)
    if not is_one_scan and (found > labels or rows_by_period(stats, periods, IN_PARTITIONS)):
        return {}  # a label whose id is in several partitions may have counted for each
    # A closed period is not read again for a label that comes too late.
    knows_late = found == labels or window.length is None or not plan.joining.label_time
    knows_late |= not ledger.history and present <= set().union(*scans)
    is_unread = ledger.history or source.files_pruned or plan.timing.since or plan.timing.until
    is_dropped = any(entry.filtered for entry in ledger.entries) or plan.heads.paired_models
    by_step = rows_by_subject(stats, NEWEST)
    return {
        "labels_matched": rows_by_period(stats, calendar, MATCHED).total(),
        "labels_late": rows_by_period(stats, calendar, LATE).total() if knows_late else None,
        "labels_unmatched": labels - found
        if found == labels or (knows_late and not (is_unread or is_dropped))
        else None,
    } | (
        {
            "newest_labels": newest,
            "newest_labels_matched": sum(
                by_step[step] for step in by_step if int(step) >= window.newest_from
            ),
        }
        if plan.joining.label_time
        else {}
    )


def warn_of_repeats(ledger: Ledger, calendar: Calendar) -> None:
    """Where an id names a user, and not a prediction, it repeats on all days alike, or across days."""

    def by_day(*kinds: str) -> Counter[str]:
        found = Counter[str]()
        for kind in kinds:
            for period, number in rows_by_period(ledger.present_stats, calendar, kind).items():
                found[day_of(period)] += number
        return found

    repeated, ids = by_day(REPEATED), by_day(MATCHED, LATE)
    if repeated.total() <= by_day(IN_DAYS).total() or not (
        share := sum(ids[day] for day in repeated) / ids.total()
    ):
        return
    choices = math.comb(len({*ids, *repeated}), len(repeated))
    if math.log(choices) + repeated.total() * math.log(share) < math.log(_LEVEL):
        warn(
            "ids have several rows on %s (%s), and on no other. If a write was retried, those rows count "
            "twice: give --deduplicate",
            counted(len(repeated), "day"),
            some(sorted(repeated)),
        )
