"""How far the labels have come: which periods are final, and what to refuse or warn of."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from binmetrics_spark.counts.arrays import Floats, Ints, ratio, sum_by
from binmetrics_spark.counts.groups import ALL, Cell
from binmetrics_spark.counts.label_window import (
    AFTER_ALL,
    BEFORE_ALL,
    UNDATED,
    WHOLE_STEP,
    LabelWindow,
    silent_steps,
)
from binmetrics_spark.counts.periods import Calendar, day_of
from binmetrics_spark.counts.scan_stats import EARLY, LISTED, TOO_EARLY_LABELS, rows_by_day, rows_by_period
from binmetrics_spark.counts.state import Counts
from binmetrics_spark.counts.weeks import periods_in
from binmetrics_spark.engine.dataset import Engine
from binmetrics_spark.errors import InputError, OutputError, counted, quoted, some, warn
from binmetrics_spark.join.table import LabelProfile
from binmetrics_spark.plan import Joining, Plan
from binmetrics_spark.sources.source import Finality
from binmetrics_spark.store.history import TOP_FOLDER
from binmetrics_spark.store.ledger import Entry, LabelStamp, Ledger
from binmetrics_spark.store.state_files import read_state_files

# The usual delays are those of the four windows before the newest label, within these limits.
_FEWEST_STEPS, _MOST_STEPS = 56, 1000
# Where this many labels were due, the chance that none comes is 5%.
_LEAST_DUE = 3
_NEARLY_ALL = 0.99


def last_final_step(
    engine: Engine, plan: Plan, window: LabelWindow, profile: LabelProfile, ledger: Ledger, calendar: Calendar
) -> int:
    """Labels must have come through its window or, without one, for as long as nearly all positives take."""
    if not (plan.joining.label_time and plan.timing.period):
        return AFTER_ALL
    if not profile.instants or window.as_of is None or window.as_of < min(profile.instants):
        return BEFORE_ALL
    clock, newest = (window.step_at(window.as_of), window.step_at(min(max(profile.instants), window.as_of)))
    size = _MOST_STEPS if window.length is None else min(max(4 * window.length, _FEWEST_STEPS), _MOST_STEPS)
    step_of = {period: window.step_of(period) for period in calendar}
    first = min(newest, max(step_of.values())) - size
    place = {period: step - first for period, step in step_of.items() if step != UNDATED and step >= first}
    if not (found := _labels_by_age(engine, plan, ledger, place)).size:  # `compare` counts none
        return newest - (window.length or 0)

    (at, age), (labels, positives) = found[:2].astype(np.int64), found[2:]
    width = min(clock - first, 3 * size) + 1
    sizes = rows_by_period(ledger.stats, calendar)
    rows = _totals(np.array([*place.values()]), np.array([sizes[period] for period in place], float), width)
    came = _totals(at + age, labels, width)
    # Each age's labels, for each row that had reached it when the last label came.
    reached = np.cumsum(rows[: np.flatnonzero(came).max(initial=0) + 1])[::-1][:size]
    due = np.convolve(rows, np.nan_to_num(ratio(_totals(age, labels, len(reached)), reached)))[:width]
    is_whole = window.part_of_step(window.as_of) >= WHOLE_STEP or came[-1] >= WHOLE_STEP * due[-1] > 0
    silent = silent_steps(came[::-1], due[::-1], _LEAST_DUE)
    # Labels that come in weekly batches have not stalled until one of those is missing.
    gaps = np.diff(np.flatnonzero(came))
    has_stalled = silent >= (np.median(gaps) if len(gaps) else 1)
    through = first + width - 1 - silent if has_stalled else clock - (not is_whole)
    if window.length is not None:
        return through - window.length
    # The older half of the periods have had the time to show how long their positives take.
    is_older = at <= np.median(np.unique(at))
    running = np.cumsum(_totals(age[is_older], positives[is_older], width))
    return through - int(np.searchsorted(running, _NEARLY_ALL * running[-1]))


def _labels_by_age(engine: Engine, plan: Plan, ledger: Ledger, place: dict[str, int]) -> Floats:
    """[Place of the period, age, labels, weight of the positives] x entries."""
    wanted = [
        entry.without_state_files(entry.state_files.keys() - entry.by_age)
        for entry in ledger.entries
        if entry.by_age and entry.periods & place.keys()
    ]

    def added_up(state_files: Iterator[Counts[Cell]]) -> Iterator[Floats]:
        for counts in state_files:
            counts = counts.where(lambda cell: cell.slicing == 0 and cell.period in place)
            by_age = counts.arrivals
            at = np.array([place[cell.period] for cell in counts.keys])[by_age.group_of_bin]
            pairs, pair = np.unique([at, by_age.low], axis=1, return_inverse=True)
            sums = [
                sum_by(pair.ravel(), by_age.sum(name), pairs.shape[1]) for name in ("rows", "positive_weight")
            ]
            yield np.vstack([pairs, *sums])[:, pairs[1] >= 0]

    if not wanted:
        return np.empty((4, 0))
    ledger = replace(ledger, entries=wanted)
    tasks = engine.tasks_for(sum(ledger.state_file_sizes.values()))
    state_files = read_state_files(engine, ledger, tasks, plan)
    return np.hstack(engine.collect(state_files.through(added_up), "checking how far the labels have come"))


def _totals(place: Ints, values: Floats, size: int) -> Floats:
    return sum_by(place[place < size], values[place < size], size)


def finality_of(
    plan: Plan, window: LabelWindow, ledger: Ledger, calendar: Calendar, through: int
) -> Finality:
    """`through` is the last step whose labels have had their time."""
    present = ledger.present
    closed = {at for at in calendar if window.is_closed(at)} - _review_history(window, ledger, calendar)
    _warn_of_missing_labels(window, present, closed)
    if early := rows_by_period(ledger.present_stats, calendar, EARLY).total():
        warn(
            "the label of %s is dated before the prediction, and counts as if it came at once. Check "
            "`label_time` and `timezone`",
            counted(early, "row"),
        )
    if too_early := rows_by_period(ledger.present_stats, calendar, TOO_EARLY_LABELS).total():
        warn("%s", _too_early(too_early))
    short = sorted(period for period in closed if window.step_of(period) > max(through, UNDATED))
    if short and window.length is not None:
        warn(
            "the labels seem to have stalled, so %s (%s) may lack positives. Those figures are not final, "
            "although `label_window` has passed. Check the job that writes the labels",
            counted(len(short), "period"),
            _span(short),
        )
    is_dated = window.length is not None or through != AFTER_ALL
    final = [period for period in closed - {*short} if is_dated and window.step_of(period) != UNDATED]
    final.sort(key=window.step_of)
    waiting = sorted(calendar.keys() - closed | {*short})
    open_periods = periods_in({base: calendar[base] for base in waiting})
    # With `positives_only`, a period that has not closed adds no label to the total.
    is_total_final = plan.heads.positives_only and not short
    columns = {
        "as_of": None if window.as_of is None else window.local_time(window.as_of),
        "final_through": last_of(final, plan.joining),
    }
    provisional = frozenset(period for period in open_periods if not (is_total_final and period[0] == ALL))
    return Finality(frozenset(open_periods), provisional, final, bool(closed), columns)


def last_of(final: Sequence[str], joining: Joining) -> str | None:
    """As `final_through` spells it."""
    return (final[-1] if LabelWindow.of(joining).hourly else day_of(final[-1])) if final else None


def review_lost_labels(
    plan: Plan, window: LabelWindow, earlier: Mapping[str, Entry], read: Mapping[str, Entry]
) -> None:
    """A label table that is kept for less time than the predictions takes counted positives with it."""
    rows, has_expired = Counter[str](), False
    for name in sorted(earlier.keys() & read.keys()):
        before, now = earlier[name], read[name]
        if (
            before.stats is now.stats
            or not (before.labels and now.labels)
            or (plan.joining.as_of and _is_later(before.labels, window))
        ):
            continue
        if before.signature.conflicts(now.signature, True):
            continue
        fewer, shrunk = (
            rows_by_day(before.stats, *kinds) - rows_by_day(now.stats, *kinds)
            for kinds in ([LISTED], ["label", "ignored"])
        )
        lost = sum(number for day, number in fewer.items() if day not in shrunk)
        rows += {name or TOP_FOLDER: lost}
        # As opposed to a correction, which may delete any label.
        has_expired |= before.labels.oldest < now.labels.oldest
    if not rows:
        return
    problem = f"{counted(rows.total(), 'row')} in {some(rows, 3)} had a label that is no longer in `labels`"
    if plan.settings.keep_expired and has_expired:
        raise OutputError(
            f"{problem}, and its oldest labels are gone too. Restore them, delete those predictions too, or "
            f"give up their labels with --forget {' '.join(map(quoted, rows))}"
        )
    warn("%s. If old labels are deleted before their predictions, leave those days out with --since", problem)


def _is_later(stamp: LabelStamp, window: LabelWindow) -> bool:
    """Whether its clock was ahead of this run's."""
    return stamp.as_of is not None and window.as_of is not None and stamp.as_of > window.as_of


def _review_history(window: LabelWindow, ledger: Ledger, calendar: Calendar) -> set[str]:
    """Expired periods cannot follow the clock. Returns those that were still open."""
    still_open, ahead = set[str](), set[str]()
    for found in ledger.entries:
        if found.expired and found.labels:
            periods = found.periods & calendar.keys()
            still_open |= {
                period for period in periods if not window.is_closed(period, found.labels.closed_through)
            }
            if _is_later(found.labels, window):
                ahead |= {
                    period for period in periods if window.length is None or not window.is_closed(period)
                }
    if still_open:
        warn(
            "%s left the input while still waiting for labels (%s), so the figures there stay provisional. "
            "Keep predictions for longer than `label_window`",
            counted(len(still_open), "period"),
            some(sorted(still_open), 3),
        )
    if ahead:
        warn(
            "the stored counts of %s (%s) may include labels from after `as_of`, and the rows are no "
            "longer in the input. To replay an earlier date, use another --output",
            counted(len(ahead), "period"),
            some(sorted(ahead), 3),
        )
    return still_open


def require_a_match(
    plan: Plan,
    window: LabelWindow,
    profile: LabelProfile,
    ledger: Ledger,
    calendar: Calendar,
    example_id: Callable[[], str],
) -> None:
    joining, present = plan.joining, ledger.present
    periods = {period for found in present for period in found.periods} & calendar.keys()
    if not periods or rows_by_period(ledger.present_stats, calendar, LISTED):
        return
    if not (profile.examples or profile.without_id):
        warn(
            "no label is known%s, so there are no metrics that need one. Check --labels and --as-of",
            f" as of {joining.as_of}" if joining.as_of else "",
        )
        return
    if too_early := rows_by_period(ledger.present_stats, calendar, TOO_EARLY_LABELS).total():
        raise InputError(f"no label counts for a prediction: {_too_early(too_early)}")
    example = next(iter(profile.examples), "NULL")
    problem = (
        f"no label matches a prediction. Column {quoted(','.join(joining.id_columns))} has ids such as "
        f"{example_id()}, and {quoted(','.join(joining.label_id_columns))} in `labels` has {example}"
    )
    # Where older days are left out, the labels of a few recent ones may all be still to come.
    is_narrowed = plan.timing.since or plan.timing.until or periods != calendar.keys()
    if any(map(window.is_closed, periods)) or not is_narrowed:
        raise InputError(f"{problem}. Check --id and --label-id, and how each side spells its ids")
    warn("%s", problem)


def _too_early(rows: int) -> str:
    return (
        f"the label of {counted(rows, 'row')} is dated before the prediction by more than a week and more "
        "than `label_window`, and does not count. Check `label_time`, or give a longer window"
    )


def _warn_of_missing_labels(window: LabelWindow, present: Iterable[Entry], closed: set[str]) -> None:
    periods = sorted(closed & {period for found in present for period in found.periods})
    if lacking := [period for period in periods if window.lacks_labels(period)]:
        warn(
            "the rows of %s (%s) are left unlabelled, because `labels` begins too late for them: their "
            "positives may have been deleted, or never collected. Restore those, or give a later --since",
            counted(len(lacking), "period"),
            _span(lacking),
        )


def _span(periods: Sequence[str]) -> str:
    return " to ".join(dict.fromkeys([periods[0], periods[-1]]))
